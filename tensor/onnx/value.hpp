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
  /// `wide` as that type. If it is a narrower float, the operators that ask for wide() still get all the bits.
  static Value rounded(const Tensor& wide, DType dtype);

  bool defined() const { return tensor_ != nullptr; }
  bool is_on_host() const { return bytes_ != nullptr; }
  DType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  int rank() const { return static_cast<int>(shape_.size()); }
  std::int64_t size() const;

  const Tensor& on(const Device& device) const;
  /// In f32 if it is a narrower float.
  Tensor wide(const Device& device) const;
  Value reshaped(Shape shape) const;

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
};

/// ErrorKind::unsupported for a type that tensors do not have.
DType require_dtype(std::int64_t element_type);
/// ErrorKind::bad_input if a size is negative or the product is absurd.
std::int64_t product(std::span<const std::int64_t> sizes);
/// Such as "[2, ?, 4]".
std::string shape_text(const Shape& shape);

} // namespace baregpu::onnx
