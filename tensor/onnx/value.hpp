#pragma once

#include "tensor/onnx/model.hpp"

namespace baregpu::onnx {

/// What flows along an edge of a graph. One that starts on the host stays there until a kernel needs it, so that
/// constants and shapes can be read without waiting for the device.
class Value {
public:
  /// An input that is left out.
  Value() = default;
  Value(const Tensor& tensor);
  Value(DType dtype, Shape shape, std::shared_ptr<const Bytes> bytes);
  explicit Value(const Constant& constant);
  static Value of_integers(const Shape& elements, Shape shape);
  static Value of_weight(const Tensor& tensor);
  /// The sum of `terms` over some axes, which remembers them.
  static Value of_sum(Value sum, const Tensor& terms, const Axes& axes);
  /// `wide` as that type. If it is a narrower float, the operators that ask for wide() still get all the bits.
  static Value rounded(const Tensor& wide, DType dtype);

  bool defined() const { return tensor_ != nullptr; }
  bool is_on_host() const { return bytes_ != nullptr; }
  /// Whether it is on the host or came straight from a file, so that reading it waits for no kernel.
  bool is_known() const { return is_on_host() || is_weight_; }
  DType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  int rank() const { return static_cast<int>(shape_.size()); }
  std::int64_t size() const;

  const Tensor& on(const Device& device) const;
  /// In f32 if it is a narrower float.
  Tensor wide(const Device& device) const;
  Value without_extra_bits() const;
  Value reshaped(Shape shape) const;
  /// The logarithm of wide(). That of a sum keeps the terms that adding them to 1 would round away.
  Tensor logarithm(const Device& device) const;

  // These wait for a value that is not on the host.
  Bytes bytes() const;
  Shape integers() const;
  std::vector<double> reals() const;

private:
  template <typename T> std::vector<T> elements() const;

  DType dtype_ = DType::f32;
  Shape shape_;
  std::shared_ptr<const Bytes> bytes_;
  std::shared_ptr<Tensor> tensor_; ///< Shared by copies, so that they upload once.
  Tensor unrounded_;
  bool is_weight_ = false;
  Tensor terms_;
  Axes summed_axes_;
};

/// log(sum(terms)) with the axes kept. Terms that are exactly 1, as the largest of a softmax's is, are counted apart,
/// so that a result near 0 keeps its digits.
Tensor log_of_sum(const Tensor& terms, const Axes& axes);
/// ErrorKind::unsupported for a type that tensors do not have.
DType require_dtype(std::int64_t element_type);
/// ErrorKind::bad_input if a size is negative or the product is absurd.
std::int64_t product(std::span<const std::int64_t> sizes);
/// Such as "[2, ?, 4]".
std::string shape_text(const Shape& shape);

} // namespace baregpu::onnx
