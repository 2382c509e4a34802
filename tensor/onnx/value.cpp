#include "tensor/onnx/value.hpp"

#include "base/fail.hpp"
#include "base/text.hpp"
#include "compiler/element.hpp"
#include "tensor/npy.hpp"
#include "tensor/primitives.hpp"

#include <baregpu/ops.hpp>

namespace baregpu::onnx {

Value::Value(const Tensor& tensor)
    : dtype_(tensor.dtype()), shape_(tensor.shape()), tensor_(std::make_shared<Tensor>(tensor)) {}

Value::Value(DType dtype, Shape shape, std::shared_ptr<const Bytes> bytes)
    : dtype_(dtype), shape_(std::move(shape)), bytes_(std::move(bytes)), tensor_(std::make_shared<Tensor>()) {}

Value::Value(const Constant& constant) : Value(require_dtype(constant.element_type), constant.shape, constant.bytes) {}

Value Value::of_integers(const Shape& elements, Shape shape) {
  return {DType::i64, std::move(shape), std::make_shared<const Bytes>(copy_bytes(std::as_bytes(std::span(elements))))};
}

Value Value::of_weight(const Tensor& tensor) {
  Value result(tensor);
  result.is_weight_ = true;
  return result;
}

Value Value::of_sum(Value sum, const Tensor& terms, const Axes& axes) {
  sum.terms_ = terms;
  sum.summed_axes_ = axes;
  return sum;
}

Value Value::rounded(const Tensor& wide, DType dtype) {
  Value result(astype(wide, dtype));
  if (compiler::is_narrow_float(dtype)) result.unrounded_ = wide;
  return result;
}

Tensor Value::wide(const Device& device) const {
  return unrounded_.defined() ? unrounded_ : tensor::widened(on(device));
}

Value Value::without_extra_bits() const { return unrounded_.defined() ? Value(*tensor_) : *this; }

std::int64_t Value::size() const { return product(shape_); }

const Tensor& Value::on(const Device& device) const {
  if (!tensor_->defined()) *tensor_ = Tensor::from_bytes(*bytes_, shape_, dtype_, device);
  return *tensor_;
}

Value Value::reshaped(Shape shape) const {
  if (product(shape) != size())
    fail(ErrorKind::bad_input, "the shape {} cannot become {}", shape_text(shape_), shape_text(shape));
  if (is_on_host()) return {dtype_, std::move(shape), bytes_};
  return reshape(*tensor_, std::move(shape));
}

Tensor Value::logarithm(const Device& device) const {
  return terms_.defined() ? reshape(log_of_sum(terms_, summed_axes_), shape_) : log(wide(device));
}

Bytes Value::bytes() const {
  if (is_on_host()) return *bytes_;
  // A result that is too large is then refused by the device, before the host makes room for it.
  eval(*tensor_);
  return tensor_->to_bytes();
}

template <typename T> std::vector<T> Value::elements() const {
  constexpr std::int64_t limit = 1 << 26;
  if (size() > limit) fail(ErrorKind::bad_input, "a list of {} numbers is past the limit of {}", size(), limit);
  const Bytes stored = bytes();
  std::vector<T> result(size());
  for (std::size_t index = 0; index < result.size(); ++index) {
    std::uint64_t bits = 0;
    std::memcpy(&bits, &stored[index * size_of(dtype_)], size_of(dtype_));
    result[index] = std::bit_cast<T>(
        is_float(dtype_) ? compiler::bits_of_real(compiler::real_of_bits(bits, dtype_), dtype_of<T>())
                         : compiler::bits_of_integer(compiler::integer_of_bits(bits, dtype_), dtype_of<T>()));
  }
  return result;
}

Shape Value::integers() const { return elements<std::int64_t>(); }
std::vector<double> Value::reals() const { return elements<double>(); }

Tensor log_of_sum(const Tensor& terms, const Axes& axes) {
  if (!is_float(terms.dtype())) return log(sum(terms, axes, true));
  const Tensor is_one = equal(terms, 1);
  const Tensor ones = sum(astype(is_one, terms.dtype()), axes, true);
  const Tensor rest = sum(where(is_one, 0, terms), axes, true);
  return where(ones > 0, log1p(rest + (ones - 1)), log(rest));
}

DType require_dtype(std::int64_t element_type) {
  const std::optional<DType> dtype = to_dtype(element_type);
  if (!dtype) fail(ErrorKind::unsupported, "the type {} is not supported", element_type_name(element_type));
  return *dtype;
}

std::int64_t product(std::span<const std::int64_t> sizes) {
  return static_cast<std::int64_t>(tensor::array_bytes(DType::u8, sizes));
}

std::string shape_text(const Shape& shape) {
  std::vector<std::string> sizes;
  for (const std::int64_t size : shape) sizes.push_back(size < 0 ? "?" : std::to_string(size));
  return '[' + join(sizes, ", ") + ']';
}

} // namespace baregpu::onnx
