#pragma once

#include "drivers/am/card.hpp"
#include "workbench/probe.hpp"

namespace baregpu::workbench {

/// A hub's register, by its name without the prefix that RDNA's hubs have: "VM_L2_CNTL". Null if it has none such.
const am::Register* find_hub_register(const am::Registers& hub, std::string_view name);
/// The pair NAME_LO32 and NAME_HI32.
std::uint64_t read_hub_pair(const am::Registers& hub, std::string_view name);

/// The fault that a hub has latched, which stays latched.
std::optional<Fault> latched_fault(const am::Registers& hub);
/// The errors among the latest entries of the interrupt ring, whether or not a driver has taken them.
std::vector<Fault> reported_faults(am::Card& card);

} // namespace baregpu::workbench
