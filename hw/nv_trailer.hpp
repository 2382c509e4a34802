#pragma once

#include <cstdint>
#include <string_view>

/// The trailer that follows every NVIDIA kernel's machine code in device memory; see docs/nvidia-driver.md.
/// The format is this project's own. Numbers are byte offsets of little-endian fields, 32 bits wide unless noted.
namespace baregpu::hw::nv_trailer {

inline constexpr std::string_view tag = "baregpu.nv.ptx\r\n";
inline constexpr std::uint32_t current_version = 1;
/// The trailer starts at the first multiple of this, counted from the program address, that is past the code.
inline constexpr std::uint32_t alignment = 256;
inline constexpr std::uint32_t max_code_size = 64 << 20;

namespace header {
inline constexpr std::uint32_t tag = 0; ///< 16 bytes
inline constexpr std::uint32_t version = 16;
inline constexpr std::uint32_t total_size = 20;
inline constexpr std::uint32_t code_size = 24;
inline constexpr std::uint32_t architecture = 28; ///< 86 for sm_86
inline constexpr std::uint32_t code_sha256 = 32;  ///< 32 bytes
inline constexpr std::uint32_t register_count = 64;
inline constexpr std::uint32_t barrier_count = 68;
inline constexpr std::uint32_t shared_size = 72;     ///< Static shared memory, with the reserved part.
inline constexpr std::uint32_t shared_reserved = 76; ///< The part of it that lies before the PTX's variables.
inline constexpr std::uint32_t stack_size = 80;      ///< Local memory for each thread.
inline constexpr std::uint32_t parameter_base = 84;  ///< Where the parameters start in constant bank 0.
inline constexpr std::uint32_t name = 88;            ///< A span of bytes.
inline constexpr std::uint32_t ptx = 96;             ///< A span of bytes.
inline constexpr std::uint32_t parameters = 104;     ///< A span of `parameter` records, in declaration order.
inline constexpr std::uint32_t banks = 112;          ///< A span of `bank` records.
inline constexpr std::uint32_t variables = 120;      ///< A span of `variable` records.
inline constexpr std::uint32_t size = 128;
} // namespace header

namespace span {
inline constexpr std::uint32_t offset = 0; ///< From the trailer's start.
inline constexpr std::uint32_t count = 4;
} // namespace span

namespace parameter {
inline constexpr std::uint32_t offset = 0; ///< From parameter_base.
inline constexpr std::uint32_t length = 4;
inline constexpr std::uint32_t size = 8;
} // namespace parameter

/// A constant bank that the machine code reads.
namespace bank {
inline constexpr std::uint32_t index = 0;
inline constexpr std::uint32_t length = 4;
inline constexpr std::uint32_t size = 8;
} // namespace bank

/// A .global or .const variable of the module.
namespace variable {
inline constexpr std::uint32_t name = 0;    ///< A span of bytes.
inline constexpr std::uint32_t address = 8; ///< 64 bits: its device address.
inline constexpr std::uint32_t length = 16;
inline constexpr std::uint32_t bank = 20; ///< The constant bank that holds it, or no_bank for .global.
inline constexpr std::uint32_t size = 24;
inline constexpr std::uint32_t no_bank = UINT32_MAX;
} // namespace variable

} // namespace baregpu::hw::nv_trailer
