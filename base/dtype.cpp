#include <baregpu/dtype.hpp>

#include <array>

namespace baregpu {
namespace {

enum class Family { boolean, signed_integer, unsigned_integer, floating };

struct Traits {
  std::string_view name;
  std::size_t size;
  Family family;
};

// In the order of DType.
constexpr std::array<Traits, 15> traits{{
    {"bool", 1, Family::boolean},
    {"i8", 1, Family::signed_integer},
    {"u8", 1, Family::unsigned_integer},
    {"i16", 2, Family::signed_integer},
    {"u16", 2, Family::unsigned_integer},
    {"i32", 4, Family::signed_integer},
    {"u32", 4, Family::unsigned_integer},
    {"i64", 8, Family::signed_integer},
    {"u64", 8, Family::unsigned_integer},
    {"f16", 2, Family::floating},
    {"bf16", 2, Family::floating},
    {"f32", 4, Family::floating},
    {"f64", 8, Family::floating},
    {"f8e4m3", 1, Family::floating},
    {"f8e5m2", 1, Family::floating},
}};

const Traits& traits_of(DType type) { return traits[static_cast<std::size_t>(type)]; }

} // namespace

std::size_t size_of(DType type) noexcept { return traits_of(type).size; }
bool is_float(DType type) noexcept { return traits_of(type).family == Family::floating; }
bool is_signed_integer(DType type) noexcept { return traits_of(type).family == Family::signed_integer; }
std::string_view to_string(DType type) noexcept { return traits_of(type).name; }

std::optional<DType> parse_dtype(std::string_view name) noexcept {
  for (std::size_t i = 0; i < traits.size(); ++i) {
    if (traits[i].name == name) return static_cast<DType>(i);
  }
  return std::nullopt;
}

} // namespace baregpu
