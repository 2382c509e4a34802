#pragma once

#include <baregpu/device.hpp>

#include <array>

namespace baregpu::hcq {

/// A number for each queue, which counts its submissions.
struct Stamp {
  std::array<std::uint64_t, 2> values{};

  std::uint64_t& operator[](Queue queue) { return values[static_cast<std::size_t>(queue)]; }
  std::uint64_t operator[](Queue queue) const { return values[static_cast<std::size_t>(queue)]; }
};

inline constexpr std::array all_queues{Queue::compute, Queue::copy};

/// How far a device's queues have come, as far as the host has seen.
struct Progress {
  Stamp submitted;
  Stamp finished;

  bool has_passed(const Stamp& stamp) const {
    return finished.values[0] >= stamp.values[0] && finished.values[1] >= stamp.values[1];
  }
  bool is_idle() const { return has_passed(submitted); }
};

} // namespace baregpu::hcq
