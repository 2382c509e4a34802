// The block layouts are ggml's. Each format unpacks to [rows, blocks, ...], where the last axes follow the way that
// the block is packed: then a kernel's inner loop reads neighbouring bytes, and never divides an index.
#include "tensor/models/weight.hpp"

#include "compiler/graph.hpp"
#include "tensor/primitives.hpp"

#include <baregpu/ops.hpp>

namespace baregpu::models {
namespace {

/// Elements of every block from a byte offset on, as i32 or f32 [rows, blocks, shape...].
Tensor field(const Tensor& blocks, DType dtype, std::int64_t offset, Shape shape) {
  const auto width = static_cast<std::int64_t>(size_of(dtype));
  const std::int64_t count = compiler::product(shape);
  const Tensor typed = tensor::reinterpret(blocks, dtype, {blocks.shape(0), blocks.shape(1), blocks.shape(2) / width});
  shape.insert(shape.begin(), {blocks.shape(0), blocks.shape(1)});
  const Tensor part = reshape(slice_axis(typed, 2, {offset / width, (offset / width) + count}), shape);
  return astype(part, is_float(dtype) ? DType::f32 : DType::i32);
}

/// `width` bits of `packed` for each position of `shape`, rising from bit 0 in C order.
Tensor bit_fields(const Tensor& packed, int width, const Shape& shape) {
  const std::int64_t count = compiler::product(shape);
  const Tensor shifts = reshape(arange(count, DType::i32, packed.device()) * width, shape);
  return shift_right(packed, shifts) & ((1 << width) - 1);
}

Tensor unpack_q8_0(const Tensor& blocks) {
  return field(blocks, DType::f16, 0, {1}) * field(blocks, DType::i8, 2, {32});
}

Tensor unpack_q4_0(const Tensor& blocks) {
  const Tensor quants = bit_fields(field(blocks, DType::u8, 2, {1, 16}), 4, {2, 1});
  return field(blocks, DType::f16, 0, {1, 1}) * (quants - 8);
}

Tensor unpack_q5_0(const Tensor& blocks) {
  const Tensor high = bit_fields(field(blocks, DType::u16, 2, {2, 1}), 1, {16});
  const Tensor low = bit_fields(field(blocks, DType::u8, 6, {1, 16}), 4, {2, 1});
  return field(blocks, DType::f16, 0, {1, 1}) * (low + (high * 16) - 16);
}

Tensor unpack_q4_k(const Tensor& blocks) {
  // Eight scales and eight minima have 6 bits each. The last four of each borrow the top bits of the first four.
  const Tensor tails = field(blocks, DType::u8, 12, {2, 2, 1});
  const auto six_bits = [&](std::int64_t offset, const Tensor& tail) {
    const Tensor heads = field(blocks, DType::u8, offset, {2, 2, 1});
    return concatenate({heads & 63, tail + (shift_right(heads, 6) * 16)}, 2);
  };
  const Tensor scales = field(blocks, DType::f16, 0, {1, 1, 1}) * six_bits(4, tails & 15);
  const Tensor minima = field(blocks, DType::f16, 2, {1, 1, 1}) * six_bits(8, shift_right(tails, 4));
  return (scales * bit_fields(field(blocks, DType::u8, 16, {4, 1, 32}), 4, {2, 1})) - minima;
}

Tensor unpack_q6_k(const Tensor& blocks) {
  const Tensor low = bit_fields(field(blocks, DType::u8, 0, {2, 1, 2, 2, 16}), 4, {2, 1, 1, 1});
  const Tensor high = bit_fields(field(blocks, DType::u8, 128, {2, 1, 1, 2, 16}), 2, {2, 2, 1, 1});
  const Tensor scales = field(blocks, DType::i8, 192, {2, 2, 2, 2, 1});
  return field(blocks, DType::f16, 208, {1, 1, 1, 1, 1}) * scales * (low + (high * 16) - 32);
}

Tensor unpack(const Tensor& stored, Quantisation quantisation) {
  switch (quantisation) {
  case Quantisation::q8_0: return unpack_q8_0(stored);
  case Quantisation::q4_0: return unpack_q4_0(stored);
  case Quantisation::q5_0: return unpack_q5_0(stored);
  case Quantisation::q4_k: return unpack_q4_k(stored);
  case Quantisation::q6_k: return unpack_q6_k(stored);
  case Quantisation::none: break;
  }
  return stored;
}

} // namespace

Block block_of(Encoding encoding) {
  switch (encoding.quantisation) {
  case Quantisation::q8_0: return {32, 34};
  case Quantisation::q4_0: return {32, 18};
  case Quantisation::q5_0: return {32, 22};
  case Quantisation::q4_k: return {256, 144};
  case Quantisation::q6_k: return {256, 210};
  case Quantisation::none: break;
  }
  return {1, static_cast<std::int64_t>(size_of(encoding.dtype))};
}

Weight::Weight(const Buffer& buffer, Shape shape, Encoding encoding, const Device& device) : shape_(std::move(shape)) {
  if (!buffer) {
    stored_ = zeros(shape_, encoding.dtype, device);
  } else if (encoding.quantisation == Quantisation::none) {
    stored_ = Tensor::from_buffer(buffer, shape_, encoding.dtype, device);
  } else {
    const Block block = block_of(encoding);
    const std::int64_t blocks = shape_.back() / block.elements;
    const std::int64_t rows = static_cast<std::int64_t>(buffer.size()) / block.bytes / blocks;
    stored_ = Tensor::from_buffer(buffer, {rows, blocks, block.bytes}, DType::u8, device);
    quantisation_ = encoding.quantisation;
  }
}

Tensor Weight::values() const { return reshape(unpack(stored_, quantisation_), shape_); }

Tensor Weight::rows(const Tensor& indices) const {
  return astype(reshape(unpack(take(stored_, indices), quantisation_), {indices.size(), shape_[1]}), DType::f32);
}

Tensor Weight::project(const Tensor& x) const {
  if (quantisation_ == Quantisation::none || x.shape(0) > 1) return matmul(x, transpose(astype(values(), DType::f32)));
  const Tensor matrix = unpack(stored_, quantisation_);
  Shape row = matrix.shape();
  row[0] = 1;
  Axes along_row = tensor::all_axes(matrix);
  along_row.erase(along_row.begin());
  return unsqueeze(sum(matrix * reshape(x, row), along_row), 0);
}

} // namespace baregpu::models
