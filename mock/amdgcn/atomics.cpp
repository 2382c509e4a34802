#include "base/bits.hpp"
#include "base/text.hpp"
#include "mock/amdgcn/access.hpp"
#include "mock/amdgcn/builder.hpp"
#include "mock/amdgcn/floats.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

namespace baregpu::amdgcn {
namespace {

using Update = u64 (*)(u64 old, u64 data, u64 second);

struct Named {
  std::string_view name;
  Update update;
};

/// Values arrive zero-extended, and the result is cut to size.
constexpr auto unsigned_updates = std::to_array<Named>({
    {"add", [](u64 old, u64 data, u64) { return old + data; }},
    {"sub", [](u64 old, u64 data, u64) { return old - data; }},
    {"rsub", [](u64 old, u64 data, u64) { return data - old; }},
    {"inc", [](u64 old, u64 data, u64) { return old >= data ? 0 : old + 1; }},
    {"dec", [](u64 old, u64 data, u64) { return old == 0 || old > data ? data : old - 1; }},
    {"min", [](u64 old, u64 data, u64) { return std::min(old, data); }},
    {"max", [](u64 old, u64 data, u64) { return std::max(old, data); }},
    {"and", [](u64 old, u64 data, u64) { return old & data; }},
    {"or", [](u64 old, u64 data, u64) { return old | data; }},
    {"xor", [](u64 old, u64 data, u64) { return old ^ data; }},
    {"mskor", [](u64 old, u64 data, u64 second) { return (old & ~data) | second; }},
    {"wrap", [](u64 old, u64 data, u64 second) { return old >= data ? old - data : old + second; }},
    {"csub", [](u64 old, u64 data, u64) { return old >= data ? old - data : 0; }},
    {"cond", [](u64 old, u64 data, u64) { return old >= data ? old - data : old; }},
    {"swap", [](u64, u64 data, u64) { return data; }},
    {"cmpswap", [](u64 old, u64 data, u64 expected) { return old == expected ? data : old; }},
});

template <typename T> T as(u64 bits) {
  return std::bit_cast<T>(static_cast<std::conditional_t<sizeof(T) == 4, u32, u64>>(bits));
}
template <typename T> u64 memory_bits_of(T value) {
  return std::bit_cast<std::conditional_t<sizeof(T) == 4, u32, u64>>(value);
}

template <typename T> Update typed_update(std::string_view name) {
  if (name == "min")
    return [](u64 old, u64 data, u64) { return as<T>(data) < as<T>(old) || std::isnan(as<T>(old)) ? data : old; };
  if (name == "max")
    return [](u64 old, u64 data, u64) { return as<T>(data) > as<T>(old) || std::isnan(as<T>(old)) ? data : old; };
  if constexpr (std::is_floating_point_v<T>) {
    if (name == "add") return [](u64 old, u64 data, u64) { return memory_bits_of(as<T>(old) + as<T>(data)); };
    if (name == "cmpswap")
      return [](u64 old, u64 data, u64 expected) { return as<T>(old) == as<T>(expected) ? data : old; };
  }
  unsupported();
}

template <SmallFloat Format> u64 add_halves(u64 old, u64 data, u64 /*second*/) {
  const auto sum = [&](unsigned shift) {
    return narrow(Format, double{widen(Format, old >> shift)} + widen(Format, data >> shift)) << shift;
  };
  return sum(0) | sum(16);
}

} // namespace

Atomic atomic_named(std::string_view name) {
  const auto words = split(name, '_');
  std::string_view verb = words[0];
  const std::string_view type = words.back();
  bool is_signed = type[0] == 'i' && words.size() > 1;
  if (verb.size() == 4 && (verb.ends_with("min") || verb.ends_with("max"))) {
    is_signed = verb[0] == 's';
    verb.remove_prefix(1);
  }
  if (verb.starts_with("storexchg") || verb.starts_with("wrxchg")) verb = "swap";
  if (verb.starts_with("cmpst")) verb = "cmpswap";
  if (contains(name, "sub_clamp")) verb = "csub";

  Atomic atomic{.bytes = type.ends_with("64") || type == "x2" ? 8U : 4U,
                .exchanges = verb.ends_with("swap"),
                .has_second = verb == "cmpswap" || verb == "mskor" || verb == "wrap"};
  const auto* plain = std::ranges::find(unsigned_updates, verb, &Named::name);
  if (verb == "pk")
    atomic.update = type == "f16" ? add_halves<SmallFloat::f16> : add_halves<SmallFloat::bf16>;
  else if (type == "f32")
    atomic.update = typed_update<float>(verb);
  else if (type == "f64")
    atomic.update = typed_update<double>(verb);
  else if (is_signed)
    atomic.update = atomic.bytes == 8 ? typed_update<i64>(verb) : typed_update<i32>(verb);
  else if (plain != unsigned_updates.end() && !contains(name, "_gs_"))
    atomic.update = plain->update;
  else
    unsupported();
  return atomic;
}

} // namespace baregpu::amdgcn
