#pragma once

#include "hcq/encoding.hpp"

#include <baregpu/command_list.hpp>

#include <array>

namespace baregpu::hcq {

/// HCQ's own slots follow the backend's, and the user's follow those.
inline constexpr std::uint32_t retire_address_slot = first_backend_slot + backend_slot_count;
inline constexpr std::uint32_t retire_value_slot = retire_address_slot + 1;
/// Where the profile's timestamps go.
inline constexpr std::uint32_t stamps_slot = retire_value_slot + 1;
inline constexpr std::uint32_t first_user_slot = stamps_slot + 1;

/// What a CommandList holds: its commands, before any device has encoded them.
struct Script {
  enum class Verb { wait, signal, dispatch, barrier, copy, write, poll, timestamp };

  struct Command {
    Verb verb;
    /// In the order of CommandList's parameters; a dispatch's are its grid.
    std::array<Value, 3> operands;
    /// Into `timelines` or `kernels`.
    std::uint32_t object = 0;
    Dim3 block;
    std::uint32_t shared_bytes = 0;
    std::uint32_t first_argument = 0;
    std::uint32_t argument_count = 0;
  };

  std::vector<Command> commands;
  std::vector<Value> arguments;
  std::vector<std::shared_ptr<Block>> blocks;
  std::vector<std::shared_ptr<LoadedKernel>> kernels;
  std::vector<std::shared_ptr<Timeline>> timelines;
  std::uint32_t user_slot_count = 0;
};

} // namespace baregpu::hcq
