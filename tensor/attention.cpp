#include "tensor/axes.hpp"

#include <baregpu/ops.hpp>

#include <algorithm>
#include <cmath>

namespace baregpu {
namespace {

/// [..., heads, a, b] as [..., groups, heads / groups, a, b].
Tensor in_groups(const Tensor& x, std::int64_t groups) {
  Shape shape = x.shape();
  shape.insert(shape.end() - 2, x.shape(-3) / groups);
  shape[shape.size() - 4] = groups;
  return reshape(x, shape);
}

} // namespace

Tensor attention(const Tensor& query, const Tensor& key, const Tensor& value, const AttentionOptions& options) {
  if (query.rank() < 2 || key.rank() != query.rank() || key.shape(-1) != query.shape(-1)) {
    tensor::fail_operands("attention", "the queries and keys differ in rank or depth", query, key);
  }
  if (value.rank() != key.rank() || value.shape(-2) != key.shape(-2)) {
    tensor::fail_operands("attention", "the keys and values differ in rank or length", key, value);
  }
  const std::int64_t groups = key.rank() > 2 ? key.shape(-3) : 1;
  const bool is_grouped = groups > 1 && query.shape(-3) > groups;
  if (is_grouped && query.shape(-3) % groups != 0)
    tensor::fail_operands("attention", "the heads do not form groups", query, key);
  const auto multiply = [&](const Tensor& a, const Tensor& b, DType dtype) {
    return is_grouped ? flatten(matmul(in_groups(a, groups), in_groups(b, groups), {dtype}), -4, -3)
                      : matmul(a, b, {dtype});
  };

  const double scale = options.scale.value_or(1 / std::sqrt(static_cast<double>(query.shape(-1))));
  const auto masked = [&](Tensor scores) {
    if (options.causal) {
      scores = where(tensor::positions_in(scores, scores.rank() - 1) <= tensor::positions_in(scores, scores.rank() - 2),
                     scores, -INFINITY);
    }
    if (const Tensor& mask = options.mask; mask.defined()) {
      scores = mask.dtype() == DType::boolean ? where(mask, scores, -INFINITY) : scores + mask;
    }
    return scores;
  };
  const Tensor scores =
      masked(multiply(query, transpose(key), tensor::widened(tensor::as_float(query)).dtype()) * scale);
  const DType dtype = tensor::as_float(value).dtype();
  Tensor composed = multiply(astype(softmax(scores), dtype), value, dtype);
  const bool mask_adds_axes =
      scores.rank() != query.rank() || scores.shape(-2) != query.shape(-2) || scores.shape(-1) != key.shape(-2);
  if (mask_adds_axes || composed.size() == 0 || tensor::is_tracked(composed) ||
      !tensor::can_fuse_attention(query, key, value))
    return composed;

  // The composition has checked the operands and found the batch's shape. It is never computed.
  const auto batched = [&](const Tensor& x) {
    Shape shape = composed.shape();
    std::copy(x.shape().end() - 2, x.shape().end(), shape.end() - 2);
    if (!is_grouped || x.shape(-3) == shape.end()[-3]) return broadcast_to(x, shape);
    shape.end()[-3] /= groups;
    shape.insert(shape.end() - 3, groups);
    return flatten(broadcast_to(in_groups(x, groups), shape), -4, -3);
  };
  const Tensor bias = astype(masked(zeros(scores.shape(), DType::f32, query.device())), DType::f32);
  return tensor::fused_attention(batched(query), batched(key), batched(value), batched(bias), scale, options.causal);
}

} // namespace baregpu
