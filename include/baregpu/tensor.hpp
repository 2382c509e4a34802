#pragma once

#include <baregpu/device.hpp>
#include <baregpu/dtype.hpp>

#include <initializer_list>
#include <optional>
#include <type_traits>

/// Tensors and their basic operations. A mismatch of shapes, types or devices throws ErrorKind::usage at the call.
/// Axes may be negative, and then count from the end.
namespace baregpu {

namespace tensor {
struct Access;
struct Node;
} // namespace tensor

using Shape = std::vector<std::int64_t>;
using Axes = std::vector<int>;

/// The element type that a C++ arithmetic type stands for.
template <typename T> constexpr DType dtype_of() {
  static_assert(std::is_arithmetic_v<T> && sizeof(T) <= 8);
  constexpr bool is_signed = std::is_signed_v<T>;
  if (std::is_same_v<T, bool>) return DType::boolean;
  if (std::is_floating_point_v<T>) return sizeof(T) == 4 ? DType::f32 : DType::f64;
  if (sizeof(T) == 1) return is_signed ? DType::i8 : DType::u8;
  if (sizeof(T) == 2) return is_signed ? DType::i16 : DType::u16;
  if (sizeof(T) == 4) return is_signed ? DType::i32 : DType::u32;
  return is_signed ? DType::i64 : DType::u64;
}

/// An immutable array on a device, computed when it is first needed. A cheap handle, safe to use from any thread.
class Tensor {
public:
  /// A handle to nothing, which can only be assigned to or tested.
  Tensor() = default;

  /// Copies elements in C order from the host.
  static Tensor from_bytes(std::span<const std::byte> bytes, Shape shape, DType dtype, const Device& device);
  template <typename T> static Tensor from(std::span<const T> values, Shape shape, const Device& device) {
    return from_bytes(std::as_bytes(values), std::move(shape), dtype_of<T>(), device);
  }
  template <typename T> static Tensor from(const std::vector<T>& values, Shape shape, const Device& device) {
    return from(std::span<const T>(values), std::move(shape), device);
  }
  /// Uses a buffer of `device` without copying it. Its address is a multiple of 16. baregpu never writes to it.
  static Tensor from_buffer(Buffer buffer, Shape shape, DType dtype, const Device& device);

  bool defined() const noexcept { return node_ != nullptr; }
  DType dtype() const;
  const Device& device() const;
  /// An axis of symbolic length counts with its capacity; see prefix() in <baregpu/jit.hpp>.
  const Shape& shape() const;
  std::int64_t shape(int axis) const;
  int rank() const;
  /// The number of elements.
  std::int64_t size() const;

  /// Computes the tensor, waits, and copies its elements in C order. `out` must have exactly their size.
  void read(std::span<std::byte> out) const;
  std::vector<std::byte> to_bytes() const;
  /// The elements, converted to T.
  template <typename T> std::vector<T> to_vector() const {
    std::vector<T> values(count_to_read());
    read_as(dtype_of<T>(), std::as_writable_bytes(std::span(values)));
    return values;
  }
  /// The only element, converted to T.
  template <typename T> T item() const {
    T value{};
    read_as(dtype_of<T>(), std::as_writable_bytes(std::span(&value, 1)));
    return value;
  }
  /// Computes the tensor and gives the memory that holds it in C order, to be read only. Null if it is empty.
  Buffer buffer() const;

private:
  friend struct tensor::Access;
  std::size_t count_to_read() const;
  void read_as(DType dtype, std::span<std::byte> out) const;
  std::shared_ptr<tensor::Node> node_;
};

/// A plain number. It takes the type of the tensor that it meets, unless that would lose its kind.
class Scalar {
public:
  template <typename T>
    requires std::is_arithmetic_v<T>
  Scalar(T value) : dtype_(dtype_of<T>()), real_(static_cast<double>(value)) {
    if constexpr (std::is_integral_v<T>) integer_ = static_cast<std::uint64_t>(+value);
  }

private:
  friend struct tensor::Access;
  DType dtype_;
  double real_;
  std::uint64_t integer_ = 0;
};

/// An operand of an elementwise operation. It is made for one call and not stored.
class TensorOrScalar {
public:
  TensorOrScalar(const Tensor& tensor) : tensor_(&tensor) {}
  TensorOrScalar(Scalar scalar) : scalar_(scalar) {}
  template <typename T>
    requires std::is_arithmetic_v<T>
  TensorOrScalar(T value) : scalar_(value) {}

private:
  friend struct tensor::Access;
  const Tensor* tensor_ = nullptr;
  Scalar scalar_ = 0;
};

/// Starts computing tensors, together so that they share work. Device::synchronize() waits for them.
void eval(std::span<const Tensor> tensors);
void eval(std::initializer_list<Tensor> tensors);
void eval(const Tensor& tensor);

Tensor full(Shape shape, Scalar value, DType dtype, const Device& device);
Tensor zeros(Shape shape, DType dtype, const Device& device);
Tensor ones(Shape shape, DType dtype, const Device& device);
/// 0, 1, ... `count` - 1.
Tensor arange(std::int64_t count, DType dtype, const Device& device);

/// Floats become integers by truncation; they saturate, and NaN gives 0.
Tensor astype(const Tensor& x, DType dtype);
Tensor to_device(const Tensor& x, const Device& device);
/// The same values, stored in memory of their own instead of being fused into what uses them.
Tensor contiguous(const Tensor& x);

/// The type of an operation on two tensors, as in PyTorch.
DType promote_types(DType a, DType b);

// These broadcast and promote. At least one operand is a tensor.
Tensor operator+(TensorOrScalar a, TensorOrScalar b);
Tensor operator-(TensorOrScalar a, TensorOrScalar b);
Tensor operator*(TensorOrScalar a, TensorOrScalar b);
/// Integers are divided as f32.
Tensor operator/(TensorOrScalar a, TensorOrScalar b);
Tensor operator<(TensorOrScalar a, TensorOrScalar b);
Tensor operator<=(TensorOrScalar a, TensorOrScalar b);
Tensor operator>(TensorOrScalar a, TensorOrScalar b);
Tensor operator>=(TensorOrScalar a, TensorOrScalar b);
Tensor equal(TensorOrScalar a, TensorOrScalar b);
Tensor not_equal(TensorOrScalar a, TensorOrScalar b);
/// NaN wins.
Tensor maximum(TensorOrScalar a, TensorOrScalar b);
Tensor minimum(TensorOrScalar a, TensorOrScalar b);
Tensor where(const Tensor& condition, TensorOrScalar a, TensorOrScalar b);

Tensor operator-(const Tensor& x);
Tensor abs(const Tensor& x);
// These take integers as f32.
Tensor sqrt(const Tensor& x);
Tensor exp(const Tensor& x);
Tensor log(const Tensor& x);
Tensor sin(const Tensor& x);
Tensor cos(const Tensor& x);

/// One size may be -1, and is then inferred.
Tensor reshape(const Tensor& x, Shape shape);
/// Axis i of the result is axis `order[i]` of x.
Tensor permute(const Tensor& x, const Axes& order);
/// Swaps two axes.
Tensor transpose(const Tensor& x, int first = -2, int second = -1);
Tensor broadcast_to(const Tensor& x, const Shape& shape);

// Reductions, over all axes or the given ones. Narrow floats are summed in f32; bool and integers sum to i64.
Tensor sum(const Tensor& x);
Tensor sum(const Tensor& x, const Axes& axes, bool keep_axes = false);
Tensor mean(const Tensor& x);
Tensor mean(const Tensor& x, const Axes& axes, bool keep_axes = false);
Tensor max(const Tensor& x);
Tensor max(const Tensor& x, const Axes& axes, bool keep_axes = false);
Tensor min(const Tensor& x);
Tensor min(const Tensor& x, const Axes& axes, bool keep_axes = false);

struct MatmulOptions {
  /// The result's type, if not the operands'. Narrow floats are always accumulated in f32.
  std::optional<DType> dtype;
  /// Rounds f32 operands to 10 bits of fraction, which lets NVIDIA's tensor cores multiply them.
  bool tf32 = false;
};

/// As NumPy's: vectors are allowed, and leading axes broadcast.
Tensor matmul(const Tensor& a, const Tensor& b, const MatmulOptions& options = {});
Tensor softmax(const Tensor& x, int axis = -1);

} // namespace baregpu
