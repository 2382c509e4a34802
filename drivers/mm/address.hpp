#pragma once

#include <compare>
#include <cstdint>

/// Memory management that both vendors' drivers share. The third kind of address is bus::BusAddress.
namespace baregpu::mm {

inline constexpr std::uint64_t page_size = 4096;
inline constexpr std::uint64_t huge_page_size = std::uint64_t{2} << 20;

/// An address that goes through the GPU's page tables.
struct GpuAddress {
  std::uint64_t value = 0;

  friend auto operator<=>(GpuAddress, GpuAddress) = default;
  friend GpuAddress operator+(GpuAddress address, std::uint64_t offset) { return {address.value + offset}; }
};

/// An offset into the card's own memory, which is also the offset into its VRAM BAR as far as that reaches.
struct VramAddress {
  std::uint64_t value = 0;

  friend auto operator<=>(VramAddress, VramAddress) = default;
  friend VramAddress operator+(VramAddress address, std::uint64_t offset) { return {address.value + offset}; }
};

} // namespace baregpu::mm
