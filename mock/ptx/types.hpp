#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace baregpu::mock::ptx {

using u8 = std::uint8_t;
using u16 = std::uint16_t;
using u32 = std::uint32_t;
using u64 = std::uint64_t;
using s32 = std::int32_t;
using s64 = std::int64_t;

enum class Format : u8 { pred, untyped, unsigned_integer, signed_integer, e4m3, e5m2, f16, bf16, tf32, f32, f64 };

struct Type {
  Format format = Format::untyped;
  u8 bits = 32; ///< Of one element.
  u8 count = 1; ///< 2 for packed types, such as f16x2.

  constexpr bool operator==(const Type&) const = default;
  constexpr bool is_float() const { return format >= Format::e4m3; }
  constexpr bool is_signed() const { return format == Format::signed_integer; }
  constexpr bool is_pred() const { return format == Format::pred; }
  constexpr unsigned bytes() const { return ((bits * count) + 7) / 8; }
  /// The 32-bit words that a thread needs for it.
  constexpr unsigned words() const { return (bytes() + 3) / 4; }
};

namespace type {
inline constexpr Type pred{Format::pred, 1};
inline constexpr Type b16{Format::untyped, 16};
inline constexpr Type b32{Format::untyped, 32};
inline constexpr Type b64{Format::untyped, 64};
inline constexpr Type s32{Format::signed_integer, 32};
inline constexpr Type f16{Format::f16, 16};
inline constexpr Type bf16{Format::bf16, 16};
inline constexpr Type f32{Format::f32, 32};
inline constexpr Type f64{Format::f64, 64};
} // namespace type

enum class Space : u8 { generic, reg, global, constant, shared, local, param };

/// Names come without their dot.
std::optional<Type> find_type(std::string_view name);
std::optional<Space> find_space(std::string_view name);

/// The low bits of `value`, extended as an element of `type` is.
constexpr u64 extend(u64 value, Type type) {
  const unsigned unused = type.bits >= 64 ? 0 : 64 - type.bits;
  return type.is_signed() ? static_cast<u64>(static_cast<s64>(value << unused) >> unused) : value << unused >> unused;
}

} // namespace baregpu::mock::ptx
