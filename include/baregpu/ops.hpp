#pragma once

#include <baregpu/tensor.hpp>

/// The operations beyond <baregpu/tensor.hpp>. Where PyTorch has one of the same meaning, they agree.
namespace baregpu {

// Elementwise. Real functions take integers as f32; docs/tensors.md has their error bounds.
Tensor floor(const Tensor& x);
Tensor ceil(const Tensor& x);
Tensor trunc(const Tensor& x);
/// To the nearest even.
Tensor round(const Tensor& x);
Tensor sign(const Tensor& x);
Tensor isnan(const Tensor& x);
Tensor isinf(const Tensor& x);
Tensor clamp(const Tensor& x, TensorOrScalar low, TensorOrScalar high);
/// Rounds the quotient down. Integers divided by 0 give 0, as do their remainders.
Tensor floor_divide(TensorOrScalar a, TensorOrScalar b);
/// Has the divisor's sign.
Tensor remainder(TensorOrScalar a, TensorOrScalar b);
/// Has the dividend's sign.
Tensor fmod(TensorOrScalar a, TensorOrScalar b);
Tensor pow(const Tensor& base, const Tensor& exponent);
Tensor pow(const Tensor& base, double exponent);

Tensor rsqrt(const Tensor& x);
Tensor expm1(const Tensor& x);
Tensor log1p(const Tensor& x);
Tensor log2(const Tensor& x);
Tensor erf(const Tensor& x);
Tensor tan(const Tensor& x);
Tensor asin(const Tensor& x);
Tensor acos(const Tensor& x);
Tensor atan(const Tensor& x);
Tensor atan2(const Tensor& y, const Tensor& x);
Tensor sinh(const Tensor& x);
Tensor cosh(const Tensor& x);
Tensor tanh(const Tensor& x);
Tensor asinh(const Tensor& x);
Tensor acosh(const Tensor& x);
Tensor atanh(const Tensor& x);

Tensor relu(const Tensor& x);
Tensor sigmoid(const Tensor& x);
Tensor silu(const Tensor& x);
Tensor softplus(const Tensor& x);
Tensor gelu(const Tensor& x);
/// GELU's approximation through tanh.
Tensor gelu_tanh(const Tensor& x);

// On integers and bool.
Tensor operator&(TensorOrScalar a, TensorOrScalar b);
Tensor operator|(TensorOrScalar a, TensorOrScalar b);
Tensor operator^(TensorOrScalar a, TensorOrScalar b);
Tensor operator~(const Tensor& x);
/// A count that is negative or past the width shifts every bit out.
Tensor shift_left(TensorOrScalar a, TensorOrScalar count);
Tensor shift_right(TensorOrScalar a, TensorOrScalar count);
/// The same bits as another type of that size.
Tensor bitcast(const Tensor& x, DType dtype);

// Movement.
Tensor squeeze(const Tensor& x, int axis);
Tensor unsqueeze(const Tensor& x, int axis);
/// Merges the axes from `first` to `last`.
Tensor flatten(const Tensor& x, int first = 0, int last = -1);
Tensor flip(const Tensor& x, const Axes& axes);
Tensor roll(const Tensor& x, std::int64_t shift, int axis);
/// Repeats the whole tensor, with a count for each axis.
Tensor tile(const Tensor& x, const Shape& counts);
Tensor concatenate(const std::vector<Tensor>& parts, int axis = 0);
Tensor stack(const std::vector<Tensor>& parts, int axis = 0);
std::vector<Tensor> split(const Tensor& x, const Shape& sizes, int axis = 0);
/// Zeroes what lies above, or below, a diagonal of the last two axes.
Tensor tril(const Tensor& x, std::int64_t diagonal = 0);
Tensor triu(const Tensor& x, std::int64_t diagonal = 0);

enum class PadMode { constant, edge, reflect, wrap };
/// The counts are for the last axes. A negative one crops.
Tensor pad(const Tensor& x, const Shape& before, const Shape& after, PadMode mode = PadMode::constant, Scalar fill = 0);

/// As Python's start:stop:step.
struct Range {
  std::optional<std::int64_t> start;
  std::optional<std::int64_t> stop;
  std::int64_t step = 1;
};

/// The ranges are for the first axes.
Tensor slice(const Tensor& x, const std::vector<Range>& ranges);
Tensor slice_axis(const Tensor& x, int axis, const Range& range);
/// x with that slice replaced by `values`, which broadcast to it.
Tensor assign_slice(const Tensor& x, const std::vector<Range>& ranges, TensorOrScalar values);

// Indexing. A negative index counts from the end. Past the axis, a read is clamped and a write is dropped.

/// Whole entries of an axis, which is replaced by the axes of `indices`.
Tensor take(const Tensor& x, const Tensor& indices, int axis = 0);
/// x with whole entries of an axis replaced: x[indices] = values. Of equal indices, the last wins.
Tensor put(const Tensor& x, const Tensor& indices, const Tensor& values, int axis = 0);
/// result[i, j] = x[i, indices[i, j]] for axis 1.
Tensor gather(const Tensor& x, const Tensor& indices, int axis);
/// x with x[i, indices[i, j]] = values[i, j] for axis 1. Of equal indices, the last wins.
Tensor scatter(const Tensor& x, const Tensor& indices, const Tensor& values, int axis);
Tensor scatter_add(const Tensor& x, const Tensor& indices, const Tensor& values, int axis);
/// Adds a last axis of `count`.
Tensor one_hot(const Tensor& indices, std::int64_t count, DType dtype = DType::f32);

// Reductions.
Tensor prod(const Tensor& x, const Axes& axes, bool keep_axes = false);
Tensor any(const Tensor& x, const Axes& axes, bool keep_axes = false);
Tensor all(const Tensor& x, const Axes& axes, bool keep_axes = false);
/// Divides by the count less `correction`.
Tensor variance(const Tensor& x, const Axes& axes, bool keep_axes = false, int correction = 0);
Tensor logsumexp(const Tensor& x, const Axes& axes, bool keep_axes = false);
Tensor log_softmax(const Tensor& x, int axis = -1);
/// The first such index, as i64. NaN wins.
Tensor argmax(const Tensor& x, int axis = -1, bool keep_axis = false);
Tensor argmin(const Tensor& x, int axis = -1, bool keep_axis = false);
Tensor cumsum(const Tensor& x, int axis = -1);
Tensor cumprod(const Tensor& x, int axis = -1);

struct Sorted {
  Tensor values;
  Tensor indices;
};

/// Stable. NaN counts as the largest value.
Sorted sort(const Tensor& x, int axis = -1, bool descending = false);
Sorted topk(const Tensor& x, std::int64_t count, int axis = -1, bool largest = true);

/// Such as "bij,bjk->bik", with "..." and repeated letters. Operands are contracted from left to right.
Tensor einsum(std::string_view equation, const std::vector<Tensor>& operands);

/// Each list has one entry for every spatial axis, or one for all.
struct ConvOptions {
  Shape stride{1};
  Shape padding{0};
  Shape dilation{1};
  std::int64_t groups = 1;
  /// For conv_transpose: added to the end of the result.
  Shape output_padding{0};
};

/// x is [batch, channels, spatial...] and `weight` is [out channels, channels / groups, kernel...].
Tensor conv(const Tensor& x, const Tensor& weight, const ConvOptions& options = {});
/// `weight` is [channels, out channels / groups, kernel...].
Tensor conv_transpose(const Tensor& x, const Tensor& weight, const ConvOptions& options = {});

struct PoolOptions {
  /// Empty for the window's size.
  Shape stride;
  Shape padding{0};
  Shape dilation{1};
};

/// Over the last axes, one for each size. Equal maxima share the gradient.
Tensor max_pool(const Tensor& x, const Shape& window, const PoolOptions& options = {});
/// Padding counts as zeros.
Tensor avg_pool(const Tensor& x, const Shape& window, const PoolOptions& options = {});

/// To a mean of 0 and a variance of 1. The layers in <baregpu/nn.hpp> add a weight and a bias.
Tensor layer_norm(const Tensor& x, const Axes& axes = {-1}, double epsilon = 1e-5);
Tensor rms_norm(const Tensor& x, const Axes& axes = {-1}, double epsilon = 1e-5);
/// x is [batch, channels, ...].
Tensor group_norm(const Tensor& x, std::int64_t groups, double epsilon = 1e-5);

struct AttentionOptions {
  /// Broadcasts to [..., queries, keys]. A bool mask is true where a key may be seen; any other is added.
  Tensor mask;
  /// Query i sees keys 0 to i.
  bool causal = false;
  /// By default, 1 / sqrt(depth).
  std::optional<double> scale;
};

/// Each is [..., heads, length, depth]. Keys and values may have fewer heads, each shared by a group of queries.
Tensor attention(const Tensor& query, const Tensor& key, const Tensor& value, const AttentionOptions& options = {});

} // namespace baregpu
