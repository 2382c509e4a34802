#pragma once

#include "mock/nv/semaphore.hpp"
#include "mock/ptx/engine.hpp"

namespace baregpu::mock::nv {

struct ConstantBank {
  std::uint64_t address = 0;
  std::uint64_t size = 0;
  bool invalidates = false;
};

/// A launch descriptor, whatever its version.
struct Qmd {
  std::uint64_t program = 0;
  ptx::Dim3 grid{};
  ptx::Dim3 block{};
  std::uint32_t registers = 0;
  std::uint32_t barriers = 0;
  std::uint32_t shared_size = 0;
  std::uint32_t local_size = 0; ///< For each thread: the low part and the high part.
  std::uint32_t stack_size = 0; ///< The high part.
  std::array<std::optional<ConstantBank>, 8> banks;
  bool invalidates_instructions = false;
  bool invalidates_constants = false;
  bool invalidates_data = false;
  std::vector<Release> releases;
  /// The descriptors that are launched when this one has finished.
  std::vector<std::uint64_t> dependents;
};

/// Reads one in the chip's version, and refuses what the chip could not launch whatever the program.
Qmd read_qmd(VirtualMemory& memory, std::uint64_t address, const Model& model);

} // namespace baregpu::mock::nv
