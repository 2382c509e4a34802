#pragma once

#include <cstdint>
#include <optional>

namespace baregpu::hw {

/// Where code from ptxas expects a launch's values in constant bank 0, ahead of its parameters. NVIDIA does not
/// publish this; docs/nvidia-driver.md says where each number comes from.
struct NvBank0 {
  std::uint32_t block;         ///< %ntid, 3 x 32 bits
  std::uint32_t grid;          ///< %nctaid, 3 x 32 bits
  std::uint32_t shared_window; ///< 64 bits
  std::uint32_t local_window;  ///< 64 bits
  std::uint32_t stack_top;
  std::optional<std::uint32_t> dynamic_shared_size;
  std::uint32_t size; ///< Where the parameters start.
};

inline constexpr NvBank0 nv_bank0_sm80{0x0, 0xc, 0x18, 0x20, 0x28, 0x2c, 0x160};
inline constexpr NvBank0 nv_bank0_sm90{0x0, 0xc, 0x18, 0x20, 0x28, 0x2c, 0x210};
inline constexpr NvBank0 nv_bank0_sm120{0x360, 0x370, 0x2f0, 0x2f8, 0x37c, std::nullopt, 0x380};

/// A thread's stack grows down from this far below the end of its 16 MiB of local addresses.
inline constexpr std::uint32_t nv_stack_reserve = 0x240;
inline constexpr std::uint32_t nv_stack_top = 0x1000000 - nv_stack_reserve;

} // namespace baregpu::hw
