#pragma once

#include "tensor/models/catalog.hpp"

namespace baregpu::models {

enum class Family { gpt2, llama };
enum class Activation { gelu, gelu_tanh, relu, silu };

/// A decoder's sizes and choices, whichever format they came from.
struct Architecture {
  Family family = Family::llama;
  Activation activation = Activation::silu;
  std::int64_t vocabulary = 0;
  std::int64_t context = 0;
  std::int64_t layers = 0;
  std::int64_t width = 0;
  std::int64_t hidden = 0;
  std::int64_t heads = 0;
  std::int64_t key_heads = 0;
  std::int64_t depth = 0;
  /// How many positions a query sees, itself included. 0 for all.
  std::int64_t window = 0;
  double epsilon = 0;
  /// The angle for each position, of each pair of a head's elements.
  std::vector<float> frequencies;
  /// Whether the pairs are neighbours, or half a head apart.
  bool rotates_neighbours = false;
  /// Whether a layer's matrices are [in, out], as in Hugging Face's GPT-2.
  bool has_transposed_layers = false;
  bool ties_embeddings = false;
  /// The tensors that it needs, with checked shapes, under GGUF's names.
  Catalog tensors;
};

Architecture architecture_from_config(const Value& config, const Catalog& stored);
Architecture architecture_from_gguf(const Gguf& gguf);

} // namespace baregpu::models
