#include "base/bits.hpp"
#include "base/fail.hpp"
#include "tensor/primitives.hpp"

#include <baregpu/ops.hpp>
#include <baregpu/random.hpp>

#include <array>
#include <cmath>
#include <numbers>

namespace baregpu::rng {
namespace {

using Words = std::array<Tensor, 2>;

/// Threefry-2x32 with 20 rounds (Salmon and others, "Parallel random numbers: as easy as 1, 2, 3"). Each element's
/// counter is its index.
Words threefry(const Tensor& key, const Shape& shape) {
  constexpr std::array rotations{13, 15, 26, 6, 17, 29, 16, 24};
  constexpr std::uint32_t parity = 0x1bd11bda;
  if (key.dtype() != DType::u32 || key.shape() != Shape{2})
    fail(ErrorKind::usage, "rng: {} is not a key", tensor::describe(key));
  const std::vector<Tensor> halves = baregpu::split(key, {1, 1});
  const std::array keys{halves[0], halves[1], halves[0] ^ halves[1] ^ parity};
  const Tensor counter = arange(zeros(shape, DType::u8, key.device()).size(), DType::u64, key.device());

  Words x{astype(counter, DType::u32) + keys[0], astype(shift_right(counter, 32), DType::u32) + keys[1]};
  for (unsigned round = 0; round < 20; ++round) {
    const int rotation = rotations[round % rotations.size()];
    x[0] = x[0] + x[1];
    x[1] = (shift_left(x[1], rotation) | shift_right(x[1], 32 - rotation)) ^ x[0];
    if (round % 4 != 3) continue;
    const unsigned injection = (round / 4) + 1;
    x = {x[0] + keys[injection % 3], x[1] + keys[(injection + 1) % 3] + injection};
  }
  return {reshape(x[0], shape), reshape(x[1], shape)};
}

Tensor joined(const Words& words) {
  return shift_left(astype(words[0], DType::u64), 32) | astype(words[1], DType::u64);
}

/// The top bits of each word, as a fraction below 1.
Tensor fraction(const Tensor& word, int digits, DType dtype) {
  return astype(shift_right(word, static_cast<int>(8 * size_of(word.dtype())) - digits), dtype) *
         std::ldexp(1.0, -digits);
}

int digits_of(DType dtype) {
  switch (dtype) {
  case DType::f64: return 53;
  case DType::f32: return 24;
  case DType::f16: return 11;
  case DType::bf16: return 8;
  case DType::f8e4m3: return 4;
  case DType::f8e5m2: return 3;
  default: fail(ErrorKind::usage, "rng: {} is not a float type", to_string(dtype));
  }
}

} // namespace

Tensor key(std::uint64_t seed, const Device& device) {
  return Tensor::from(std::vector{low32(seed), high32(seed)}, {2}, device);
}

Tensor split(Tensor& key) {
  const Words words = threefry(key, {2});
  key = contiguous(words[0]);
  return contiguous(words[1]);
}

Tensor bits(const Tensor& key, const Shape& shape) { return threefry(key, shape)[0]; }

Tensor uniform(const Tensor& key, const Shape& shape, DType dtype) {
  const Words words = threefry(key, shape);
  if (dtype == DType::f64) return fraction(joined(words), digits_of(dtype), dtype);
  return astype(fraction(words[0], digits_of(dtype), DType::f32), dtype);
}

Tensor normal(const Tensor& key, const Shape& shape, DType dtype) {
  // Box and Muller's transform.
  const DType wide = digits_of(dtype) > 24 ? DType::f64 : DType::f32;
  const int digits = std::min(digits_of(wide), 32);
  const Words words = threefry(key, shape);
  const Tensor radius = sqrt(-2 * log(1 - fraction(words[0], digits, wide)));
  return astype(radius * cos(2 * std::numbers::pi * fraction(words[1], digits, wide)), dtype);
}

Tensor integers(const Tensor& key, const Shape& shape, std::int64_t low, std::int64_t high) {
  if (low >= high) fail(ErrorKind::usage, "rng: there is no integer from {} to below {}", low, high);
  const std::uint64_t count = static_cast<std::uint64_t>(high) - static_cast<std::uint64_t>(low);
  return astype(fmod(joined(threefry(key, shape)), count), DType::i64) + low;
}

Tensor dropout(const Tensor& key, const Tensor& x, double probability) {
  if (!(probability >= 0 && probability <= 1)) fail(ErrorKind::usage, "dropout: {} is not a probability", probability);
  return where(uniform(key, x.shape()) < probability, 0, x * (probability < 1 ? 1 / (1 - probability) : 0));
}

} // namespace baregpu::rng
