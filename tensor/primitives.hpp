#pragma once

#include "compiler/op.hpp"

#include <baregpu/tensor.hpp>

/// Builds tensors from the compiler's primitives, whose meanings are in compiler/op.hpp. Nothing here broadcasts,
/// promotes or takes a negative axis, unless it says so. Bad operands are ErrorKind::usage.
namespace baregpu::tensor {

using compiler::Op;

/// The base of whatever autograd attaches to a tensor, such as a custom gradient.
struct GradientRecord {
  virtual ~GradientRecord() = default;
};

/// How a tracked tensor was made. A tensor is tracked if it comes from track(), or is a float with a tracked source.
/// It then keeps its sources even after it has been computed. The view lasts as long as the tensor.
struct Origin {
  const void* identity; ///< Equal for handles to the same tensor.
  Op op;
  std::span<const Tensor> sources;
  std::span<const std::int64_t> attributes;
  const GradientRecord* record;
};

bool is_tracked(const Tensor& x);
Origin origin_of(const Tensor& tracked);
/// The same values as a new, tracked tensor: an Op::identity whose sources are x and then `inputs`. Only x is
/// computed; the inputs are there for the record's rule.
Tensor track(const Tensor& x, std::shared_ptr<const GradientRecord> record = {}, std::vector<Tensor> inputs = {});
/// The same values, not tracked. It lets go of x once it has been computed.
Tensor untracked(const Tensor& x);

// Help for writing operations. `name` is the operation that errors blame.

/// Such as "f32[2, 3] on cpu".
std::string describe(const Tensor& x);
/// Throws "name: problem: f32[2, 3] on cpu and f32[4] on cpu".
[[noreturn]] void fail_operands(std::string_view name, std::string_view problem, const Tensor& a, const Tensor& b);
/// Accepts negative axes.
int normalize_axis(std::string_view name, int axis, int rank);
/// Accepts negative axes, refuses repeats, and sorts.
Axes normalize_axes(std::string_view name, const Axes& axes, int rank);
Axes all_axes(const Tensor& x);
/// Nothing if the two do not broadcast.
std::optional<Shape> broadcast_shapes(const Shape& a, const Shape& b);
/// Two operands with one device, shape and promoted type.
std::pair<Tensor, Tensor> unify(std::string_view name, TensorOrScalar a, TensorOrScalar b);
/// f32 for bool and integers; otherwise x.
Tensor as_float(const Tensor& x);
/// f32 for floats narrower than that; otherwise x.
Tensor widened(const Tensor& x);
/// A constant with the shape, type and device of x.
Tensor constant_like(const Tensor& x, Scalar value);
/// Drops sorted axes of size 1.
Tensor drop_axes(const Tensor& x, const Axes& axes);
/// Whether an axis has a length from prefix().
bool is_symbolic(const Tensor& x, std::size_t axis);
bool has_symbolic_axis(const Tensor& x);
/// Refuses a symbolic axis, for an operation that would take its limit for its length.
void require_fixed(std::string_view name, const Tensor& x, std::size_t axis);
/// For two tensors of one shape.
bool have_same_symbolic_axes(const Tensor& a, const Tensor& b);
/// x, with the symbolic lengths of another tensor of its shape beside its own.
Tensor with_lengths_of(const Tensor& x, const Tensor& like);
/// The number of elements along sorted axes as a scalar, which follows symbolic lengths.
Tensor element_count(const Tensor& x, const Axes& axes, DType dtype);

// The primitives. Op::cast is astype(); reshape(), permute(), broadcast_to(), contiguous() and to_device() are in
// <baregpu/tensor.hpp>, and symbols and custom kernels in <baregpu/jit.hpp>.

/// Each operation on narrow floats rounds its result, so widen first where several follow each other.
Tensor elementwise(Op op, std::vector<Tensor> operands);
Tensor bitcast(const Tensor& x, DType dtype);
/// The bytes of x, which is stored first, as a type and shape of the same total size.
Tensor reinterpret(const Tensor& x, DType dtype, Shape shape);

/// Counts are not negative, and there is one for each axis.
Tensor pad(const Tensor& x, const Shape& before, const Shape& after, Scalar fill);
/// Element i along an axis is x's element `start + i * step`, which must exist.
Tensor strided_slice(const Tensor& x, const Shape& start, const Shape& step, Shape shape);
/// result[..., i, ..., k] = x[..., i * step + k * dilation, ...], for every window that fits.
Tensor window(const Tensor& x, int axis, std::int64_t size, std::int64_t step, std::int64_t dilation);

/// `combine` is add, multiply, maximum or minimum, in x's own type. The sorted axes stay, with size 1.
/// A sum of a product of two broadcast operands is a contraction, and gets tiles and tensor cores: write it as
/// reduce(add, widened(a) * widened(b)), with any movement on a and b but none between the product and the sum.
Tensor reduce(Op combine, const Tensor& x, const Axes& axes);
/// One thread walks each line, so split a long axis in two levels when there are few lines.
Tensor scan(Op combine, const Tensor& x, int axis);

/// result[i, j, k] = x[i, indices[i, j, k], k] for axis 1. The other axes have equal sizes. Indices are integers, and
/// are clamped to the axis. Indices made of arange(), symbols and constants cost no more than a slice.
Tensor gather(const Tensor& x, const Tensor& indices, int axis);
/// `base` with result[i, indices[i, j, k], k] combined with values[i, j, k], in rising order of j; Op::identity
/// replaces. Indices outside the axis are skipped. `unique` promises that no two meet, so that j runs in parallel.
/// It works in place when nothing else needs `base`.
Tensor scatter(Op combine, const Tensor& base, const Tensor& indices, const Tensor& values, int axis, bool unique);

/// Whether fused_attention() takes these: untracked f16, bf16 or f32, with enough queries to fill a tile.
bool can_fuse_attention(const Tensor& query, const Tensor& key, const Tensor& value);
/// softmax(query * key^T * scale + bias) * value as one kernel that never stores the scores. It has no gradient.
/// The shapes are [..., m, d], [..., n, d], [..., n, e] and, in f32, [..., m, n], with equal leading axes. `causal`
/// promises that the bias hides key j from query i for j > i, so that those are skipped.
Tensor fused_attention(const Tensor& query, const Tensor& key, const Tensor& value, const Tensor& bias, double scale,
                       bool causal);

} // namespace baregpu::tensor
