#pragma once

#include <baregpu/tensor.hpp>

/// Counter-based random numbers (Threefry-2x32). A key is a tensor, and the same key gives the same numbers on every
/// device. Use a key once, and split it for more.
namespace baregpu::rng {

Tensor key(std::uint64_t seed, const Device& device);
/// Replaces `key`, and returns another that is independent of it.
Tensor split(Tensor& key);

/// As u32.
Tensor bits(const Tensor& key, const Shape& shape);
/// In [0, 1).
Tensor uniform(const Tensor& key, const Shape& shape, DType dtype = DType::f32);
Tensor normal(const Tensor& key, const Shape& shape, DType dtype = DType::f32);
/// From `low` to below `high`, as i64.
Tensor integers(const Tensor& key, const Shape& shape, std::int64_t low, std::int64_t high);
/// Zeroes each element with that probability, and scales the others up to keep the mean.
Tensor dropout(const Tensor& key, const Tensor& x, double probability);

} // namespace baregpu::rng
