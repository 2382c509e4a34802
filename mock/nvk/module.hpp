#pragma once

#include "drivers/bus/kernel_driver.hpp"
#include "mock/core/card.hpp"

/// A mock of NVIDIA's kernel driver, as a process meets it in /dev, over the NVIDIA mock's objects and engines.
namespace baregpu::mock::nvk {

/// A card for it to own. `text` is an NVIDIA chip with options, such as "gh100,start=580".
std::unique_ptr<Card> make_card(std::string_view text, std::shared_ptr<Host> host);

/// What one process sees of the driver. The card, which holds the report, must outlive it.
std::unique_ptr<bus::KernelDriver> enter(Card& card);

} // namespace baregpu::mock::nvk
