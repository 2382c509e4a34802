#pragma once

#include "mock/core/buffer_checker.hpp"
#include "mock/nv/memory.hpp"
#include "mock/nv/model.hpp"
#include "mock/nv/refusal.hpp"

namespace baregpu::mock::nv {

/// What every unit of the chip works with. It outlives a reset, as the units do not.
struct Board {
  Card& card;
  const Model& model;
  Memory& memory;
  BufferChecker& buffers;

  Report& report() const { return card.report(); }
};

/// The chip's timer, in nanoseconds. It starts just before its low word wraps.
inline std::uint64_t timestamp(Card& card) { return 0x1234'f000'0000 + card.now().count(); }

} // namespace baregpu::mock::nv
