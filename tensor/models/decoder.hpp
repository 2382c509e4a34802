#pragma once

#include "base/pinned.hpp"
#include "tensor/models/architecture.hpp"
#include "tensor/models/loader.hpp"
#include "tensor/models/tokenizer.hpp"

#include <baregpu/jit.hpp>

namespace baregpu::models {

/// Runs a model over one growing sequence. Weights keep their stored type; all arithmetic, and the cache, is f32.
class Decoder : Pinned {
public:
  /// Makes room for `length` tokens.
  Decoder(Architecture architecture, Weights weights, std::int64_t length, Device device);

  /// Appends at least one token, and returns the logits of the next.
  std::vector<float> extend(std::span<const Token> tokens);

private:
  /// Where a batch of tokens stands in the sequence.
  struct Place {
    Tensor positions;
    /// A symbol: the entries of the cache that are in use, with this batch.
    Tensor length;
    Tensor cosines;
    Tensor sines;
  };

  std::vector<Tensor> make_cache() const;
  std::vector<Tensor*> cache_variables();
  std::vector<Tensor> run(Jit& jit, std::span<const Token> tokens, std::int64_t batch);

  Tensor through_layers(std::span<const Tensor> inputs);
  Tensor self_attention(const Tensor& x, std::int64_t layer, const Place& place);
  Tensor feed_forward(const Tensor& x, const std::string& layer) const;
  Tensor rotate(const Tensor& x, const Place& place) const;
  Tensor logits(const Tensor& x) const;
  Tensor linear(const Tensor& x, const std::string& name) const;
  Tensor normalize(const Tensor& x, const std::string& name) const;
  Tensor with_bias(const Tensor& x, const std::string& name) const;

  Architecture model_;
  Weights weights_;
  Device device_;
  std::int64_t capacity_;
  std::int64_t length_ = 0;
  Tensor frequencies_;
  /// Each layer's keys and then its values, as [key heads, capacity, depth].
  std::vector<Tensor> cache_;
  Jit remember_;
  Jit predict_;
};

} // namespace baregpu::models
