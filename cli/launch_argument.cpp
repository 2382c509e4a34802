#include "cli/launch_argument.hpp"

#include "base/bits.hpp"
#include "base/fail.hpp"
#include "base/half.hpp"
#include "base/text.hpp"
#include "tensor/npy.hpp"

#include <charconv>
#include <cmath>

namespace baregpu::cli {
namespace {

DType dtype_named(std::string_view name) {
  const auto dtype = parse_dtype(name);
  if (!dtype) fail(ErrorKind::usage, "'{}' is not a type such as f32, f16, i32, u8 or i64", name);
  return *dtype;
}

std::uint64_t integer_bits(DType dtype, std::string_view text) {
  if (dtype == DType::boolean && (text == "true" || text == "false")) return text == "true" ? 1 : 0;
  const bool negative = text.starts_with('-');
  const auto magnitude = parse_unsigned(text.substr(negative ? 1 : 0));
  if (!magnitude) fail(ErrorKind::usage, "'{}' is not a whole number", text);
  const unsigned width = dtype == DType::boolean ? 1 : 8 * size_of(dtype);
  const bool is_signed = is_signed_integer(dtype);
  const std::uint64_t largest = low_mask(width - (is_signed ? 1 : 0));
  if (*magnitude > (negative ? (is_signed ? largest + 1 : 0) : largest)) {
    fail(ErrorKind::usage, "{} does not fit {}", text, to_string(dtype));
  }
  return negative ? 0 - *magnitude : *magnitude;
}

template <typename Real> Real parse_real(std::string_view text) {
  Real value = 0;
  const auto [end, status] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (status == std::errc::result_out_of_range) fail(ErrorKind::usage, "{} does not fit its type", text);
  if (status != std::errc{} || end != text.data() + text.size()) fail(ErrorKind::usage, "'{}' is not a number", text);
  return value;
}

std::uint64_t real_bits(DType dtype, std::string_view text) {
  if (dtype == DType::f32) return std::bit_cast<std::uint32_t>(parse_real<float>(text));
  const auto value = parse_real<double>(text);
  if (dtype == DType::f64) return std::bit_cast<std::uint64_t>(value);
  if (size_of(dtype) != 2) fail(ErrorKind::usage, "give a scalar of type {} by its bits, as u8", to_string(dtype));
  const std::uint16_t bits = dtype == DType::f16 ? to_f16(value) : to_bf16(value);
  if (std::isfinite(value) && std::isinf(dtype == DType::f16 ? f16_to_float(bits) : bf16_to_float(bits))) {
    fail(ErrorKind::usage, "{} does not fit {}", text, to_string(dtype));
  }
  return bits;
}

/// Takes what follows the last colon off `text`. The path comes first and may hold colons itself.
std::string_view take_last_field(std::string_view& text) {
  const std::size_t colon = text.rfind(':');
  if (colon == std::string_view::npos || colon == 0) fail(ErrorKind::usage, "an output is out:FILE:TYPE:SHAPE");
  const std::string_view field = text.substr(colon + 1);
  text = text.substr(0, colon);
  return field;
}

LaunchArgument parse_output(std::string_view text) {
  HostArray array;
  for (const std::string_view digits : split(take_last_field(text), 'x')) {
    const auto size = parse_unsigned(digits);
    if (!size || *size > INT64_MAX) fail(ErrorKind::usage, "a shape is sizes joined by x, such as 64x64");
    array.shape.push_back(static_cast<std::int64_t>(*size));
  }
  array.dtype = dtype_named(take_last_field(text));
  // Both refuse what could not be saved afterwards.
  tensor::npy_header(array.dtype, array.shape);
  tensor::array_bytes(array.dtype, array.shape);
  return {LaunchArgument::Kind::output, std::string(text), std::move(array)};
}

} // namespace

LaunchArgument parse_launch_argument(std::string_view text) {
  const std::size_t colon = text.find(':');
  const std::string_view head = text.substr(0, colon);
  std::string_view rest = colon == std::string_view::npos ? "" : text.substr(colon + 1);
  if (head == "in" && !rest.empty())
    return {LaunchArgument::Kind::input, std::string(rest), load_npy(std::string(rest))};
  try {
    if (rest.empty()) fail(ErrorKind::usage, "expected in:FILE, out:FILE:TYPE:SHAPE or a scalar such as i32:5");
    if (head == "out") return parse_output(rest);
    const DType dtype = dtype_named(head);
    if (rest.starts_with('+')) rest.remove_prefix(1);
    const std::uint64_t bits = is_float(dtype) ? real_bits(dtype, rest) : integer_bits(dtype, rest);
    return {.kind = LaunchArgument::Kind::scalar, .array = {dtype}, .bits = bits};
  } catch (const Error& error) {
    throw error.within(fmt::format("--arg {}", text));
  }
}

} // namespace baregpu::cli
