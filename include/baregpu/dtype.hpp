#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

namespace baregpu {

/// The type of a tensor's elements. Later releases may add types.
enum class DType : std::uint8_t { boolean, i8, u8, i16, u16, i32, u32, i64, u64, f16, bf16, f32, f64, f8e4m3, f8e5m2 };

/// The size of one element in bytes.
std::size_t size_of(DType type) noexcept;
bool is_float(DType type) noexcept;
bool is_signed_integer(DType type) noexcept;

/// The enumerator's name, such as "f32"; "bool" for DType::boolean.
std::string_view to_string(DType type) noexcept;
std::optional<DType> parse_dtype(std::string_view name) noexcept;

} // namespace baregpu
