#include "mock/ptx/types.hpp"

#include <utility>

namespace baregpu::mock::ptx {

std::optional<Type> find_type(std::string_view name) {
  using enum Format;
  static constexpr std::pair<std::string_view, Type> types[] = {
      {"b32", {untyped, 32}},
      {"f32", {f32, 32}},
      {"b64", {untyped, 64}},
      {"s32", {signed_integer, 32}},
      {"u32", {unsigned_integer, 32}},
      {"s64", {signed_integer, 64}},
      {"u64", {unsigned_integer, 64}},
      {"pred", {pred, 1}},
      {"f64", {f64, 64}},
      {"b1", {untyped, 1}},
      {"b8", {untyped, 8}},
      {"b16", {untyped, 16}},
      {"b128", {untyped, 128}},
      {"s2", {signed_integer, 2}},
      {"s4", {signed_integer, 4}},
      {"s8", {signed_integer, 8}},
      {"s16", {signed_integer, 16}},
      {"s16x2", {signed_integer, 16, 2}},
      {"u2", {unsigned_integer, 2}},
      {"u4", {unsigned_integer, 4}},
      {"u8", {unsigned_integer, 8}},
      {"u16", {unsigned_integer, 16}},
      {"u16x2", {unsigned_integer, 16, 2}},
      {"f16", {f16, 16}},
      {"f16x2", {f16, 16, 2}},
      {"bf16", {bf16, 16}},
      {"bf16x2", {bf16, 16, 2}},
      {"tf32", {tf32, 32}},
      {"f32x2", {f32, 32, 2}},
      {"e4m3", {e4m3, 8}},
      {"e4m3x2", {e4m3, 8, 2}},
      {"e5m2", {e5m2, 8}},
      {"e5m2x2", {e5m2, 8, 2}},
  };
  for (const auto& [known, type] : types) {
    if (known == name) return type;
  }
  return std::nullopt;
}

std::optional<Space> find_space(std::string_view name) {
  if (name == "reg") return Space::reg;
  if (name == "global") return Space::global;
  if (name == "const") return Space::constant;
  if (name == "local") return Space::local;
  // A cluster is always one block here, so its shared memory is the block's.
  if (name == "shared" || name == "shared::cta" || name == "shared::cluster") return Space::shared;
  if (name == "param" || name == "param::entry" || name == "param::func") return Space::param;
  return std::nullopt;
}

} // namespace baregpu::mock::ptx
