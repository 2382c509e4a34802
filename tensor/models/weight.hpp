#pragma once

#include <baregpu/tensor.hpp>

namespace baregpu::models {

enum class Quantisation { none, q8_0, q4_0, q5_0, q4_k, q6_k };

struct Encoding {
  Quantisation quantisation = Quantisation::none;
  /// The type that the values have once they are unpacked.
  DType dtype = DType::f32;
};

/// The unit in which a row is stored.
struct Block {
  std::int64_t elements;
  std::int64_t bytes;
};

Block block_of(Encoding encoding);

/// A tensor that stays on the device as its file stored it. Each use unpacks what it needs.
class Weight {
public:
  /// `buffer` is null for an empty shape.
  Weight(const Buffer& buffer, Shape shape, Encoding encoding, const Device& device);

  Tensor values() const;
  /// The rows of a matrix at a vector of indices, as f32.
  Tensor rows(const Tensor& indices) const;
  /// x [count, columns] times this matrix's transpose, as f32.
  Tensor project(const Tensor& x) const;

private:
  Shape shape_;
  Quantisation quantisation_ = Quantisation::none;
  /// If quantised, u8 [rows, blocks, bytes].
  Tensor stored_;
};

} // namespace baregpu::models
