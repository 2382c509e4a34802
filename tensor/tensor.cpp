// The handle: making tensors from data, and reading them back.

#include "base/fail.hpp"
#include "compiler/element.hpp"
#include "tensor/device_state.hpp"
#include "tensor/node.hpp"

#include <cstring>

namespace baregpu {

using compiler::format_integers;
using tensor::Node;
using tensor::node_of;
using tensor::Op;

namespace {

constexpr std::size_t max_rank = 32;
constexpr std::int64_t max_elements = std::int64_t{1} << 56;

void require_value(const Tensor& x) {
  if (!node_of(x).is_abstract) return;
  fail(ErrorKind::usage,
       "{} has no value: it depends on the inputs of a Jit as it was captured. Return it from the "
       "function, or name its variable as state",
       tensor::describe(x));
}

Buffer computed(const Tensor& x) {
  require_value(x);
  eval(x);
  const Node& node = node_of(x);
  return node.size == 0 ? Buffer() : node.storage->buffer;
}

/// Copies the corner of an array that symbolic lengths leave.
void copy_corner(ByteView whole, const Shape& capacity, MutableBytes out, const Shape& live, std::size_t element_size) {
  const std::size_t row_bytes = live.back() * element_size;
  for (std::size_t row = 0; row * row_bytes < out.size(); ++row) {
    std::size_t offset = 0;
    std::size_t stride = capacity.back() * element_size;
    std::size_t rest = row;
    for (std::size_t axis = live.size() - 1; axis-- > 0; stride *= capacity[axis]) {
      offset += rest % live[axis] * stride;
      rest /= live[axis];
    }
    std::memcpy(&out[row * row_bytes], &whole[offset], row_bytes);
  }
}

std::uint64_t convert(std::uint64_t bits, DType from, DType to) {
  if (is_float(from) || (from == DType::u64 && is_float(to)))
    return compiler::bits_of_real(compiler::real_of_bits(bits, from), to);
  return compiler::bits_of_integer(compiler::integer_of_bits(bits, from), to);
}

Tensor checked_parameter(std::string_view name, std::uint64_t given, bool may_be_longer, Shape shape, DType dtype,
                         const Device& device) {
  tensor::check_shape(name, shape);
  Tensor result = tensor::make_leaf(Op::parameter, dtype, std::move(shape), device);
  const std::uint64_t needed = node_of(result).bytes();
  if (given < needed || (given > needed && !may_be_longer)) {
    fail(ErrorKind::usage, "{}: {} takes {} bytes, and {} were given", name, tensor::describe(result), needed, given);
  }
  return result;
}

} // namespace

namespace tensor {

Node::Node(Op operation, DType type, Shape sizes, Device place)
    : op(operation), dtype(type), shape(std::move(sizes)), size(compiler::product(shape)), device(std::move(place)) {}

Node::~Node() {
  // The outermost destructor on a thread drops what the others leave in its list.
  thread_local std::vector<Tensor>* orphans = nullptr;
  if (orphans != nullptr) {
    for (Tensor& source : sources) orphans->push_back(std::move(source));
    return;
  }
  orphans = &sources;
  record.reset();
  while (!sources.empty()) {
    const Tensor last = std::move(sources.back());
    sources.pop_back();
  }
  orphans = nullptr;
}

std::mutex& graph_mutex() {
  static std::mutex mutex;
  return mutex;
}

void Access::fail_undefined() { fail(ErrorKind::usage, "a Tensor was used before anything was assigned to it"); }

std::uint64_t Access::bits(const Scalar& scalar, DType dtype) {
  if (is_float(scalar.dtype_)) return compiler::bits_of_real(scalar.real_, dtype);
  return convert(scalar.integer_, scalar.dtype_ == DType::u64 ? DType::u64 : DType::i64, dtype);
}

void check_shape(std::string_view name, const Shape& shape) {
  if (shape.size() > max_rank)
    fail(ErrorKind::usage, "{}: {} axes are more than the limit of {}", name, shape.size(), max_rank);
  std::int64_t count = 1;
  for (const std::int64_t size : shape) {
    if (size < 0) fail(ErrorKind::usage, "{}: the shape {} has a negative size", name, format_integers(shape));
    if (__builtin_mul_overflow(count, std::max<std::int64_t>(size, 1), &count) || count > max_elements) {
      fail(ErrorKind::usage, "{}: the shape {} is past the limit of 2^56 elements", name, format_integers(shape));
    }
  }
}

Tensor make_leaf(Op op, DType dtype, Shape shape, const Device& device, compiler::Integers attributes) {
  auto node = std::make_shared<Node>(op, dtype, std::move(shape), device);
  node->attributes = std::move(attributes);
  return Access::handle(std::move(node));
}

std::string describe(const Tensor& x) {
  return fmt::format("{}{} on {}", to_string(x.dtype()), format_integers(x.shape()), x.device().info().name);
}

} // namespace tensor

Tensor Tensor::from_bytes(std::span<const std::byte> bytes, Shape shape, DType dtype, const Device& device) {
  Tensor result = checked_parameter("from_bytes", bytes.size(), false, std::move(shape), dtype, device);
  if (bytes.empty()) return result;
  result.node_->storage = tensor::DeviceState::of(device)->allocate(device, bytes.size());
  result.node_->storage->buffer.write(bytes);
  return result;
}

Tensor Tensor::from_buffer(Buffer buffer, Shape shape, DType dtype, const Device& device) {
  Tensor result = checked_parameter("from_buffer", buffer.size(), true, std::move(shape), dtype, device);
  if (buffer.address() % 16 != 0)
    fail(ErrorKind::usage, "from_buffer: the address {:#x} is not a multiple of 16", buffer.address());
  if (result.size() == 0) return result;
  // Kernels get bare addresses, so this is the one chance for the device to refuse another's buffer.
  static_cast<void>(device.record(Queue::copy, CommandList().copy(Slot{0}, buffer, 1)));
  result.node_->storage = std::make_shared<tensor::Storage>(tensor::Storage{std::move(buffer), true});
  return result;
}

DType Tensor::dtype() const { return node_of(*this).dtype; }
const Device& Tensor::device() const { return node_of(*this).device; }
const Shape& Tensor::shape() const { return node_of(*this).shape; }
std::int64_t Tensor::shape(int axis) const { return shape()[tensor::normalize_axis("shape", axis, rank())]; }
int Tensor::rank() const { return static_cast<int>(shape().size()); }
std::int64_t Tensor::size() const { return node_of(*this).size; }

Shape live_shape(const Tensor& x) {
  const Node& node = node_of(x);
  Shape shape = node.shape;
  for (std::size_t axis = 0; axis < node.lengths.size(); ++axis) {
    if (!node.lengths[axis].defined()) continue;
    require_value(node.lengths[axis]);
    shape[axis] = node_of(node.lengths[axis]).symbol_value;
  }
  return shape;
}

std::size_t Tensor::count_to_read() const {
  return node_of(*this).lengths.empty() ? size() : compiler::product(live_shape(*this));
}

void Tensor::read(std::span<std::byte> out) const {
  const std::size_t bytes = count_to_read() * size_of(dtype());
  if (out.size() != bytes) {
    fail(ErrorKind::usage, "read: {} takes {} bytes, and there is room for {}", tensor::describe(*this), bytes,
         out.size());
  }
  const Buffer buffer = computed(*this);
  if (out.empty()) return;
  if (node_->lengths.empty()) return buffer.read(out);
  const Shape live = live_shape(*this);
  Bytes whole(node_->bytes() / shape()[0] * live[0]);
  buffer.read(whole);
  copy_corner(whole, shape(), out, live, size_of(dtype()));
}

std::vector<std::byte> Tensor::to_bytes() const {
  // Computed first, so that a tensor too large for its device fails there and not in the host's allocator.
  computed(*this);
  Bytes bytes(count_to_read() * size_of(dtype()));
  read(bytes);
  return bytes;
}

void Tensor::read_as(DType dtype, std::span<std::byte> out) const {
  const std::size_t count = count_to_read();
  if (out.size() != count * size_of(dtype))
    fail(ErrorKind::usage, "item: {} has {} elements, not one", tensor::describe(*this), count);
  const DType stored = this->dtype();
  if (dtype == stored && stored != DType::boolean) return read(out);
  const Bytes bytes = to_bytes();
  for (std::size_t i = 0; i < count; ++i) {
    std::uint64_t bits = 0;
    std::memcpy(&bits, &bytes[i * size_of(stored)], size_of(stored));
    bits = convert(bits, stored, dtype);
    std::memcpy(&out[i * size_of(dtype)], &bits, size_of(dtype));
  }
}

Buffer Tensor::buffer() const {
  Buffer buffer = computed(*this);
  const std::lock_guard guard(tensor::graph_mutex());
  if (buffer) node_->storage->is_exposed = true;
  return buffer;
}

} // namespace baregpu
