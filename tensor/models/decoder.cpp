#include "tensor/models/decoder.hpp"

#include "base/fail.hpp"
#include "tensor/primitives.hpp"

#include <baregpu/ops.hpp>

#include <algorithm>

namespace baregpu::models {
namespace {

/// A prompt goes through in batches of one size, the last padded, so that every prompt shares the same kernels.
constexpr std::int64_t prompt_batch = 32;
/// Fewer tokens than this are not worth a padded batch.
constexpr std::int64_t smallest_batch = 8;

/// A power of two, so that few kernels serve all lengths.
std::int64_t capacity_for(std::int64_t length) {
  return static_cast<std::int64_t>(std::bit_ceil(std::max<std::uint64_t>(length, 256)));
}

Tensor activate(const Tensor& x, Activation activation) {
  switch (activation) {
  case Activation::gelu: return gelu(x);
  case Activation::gelu_tanh: return gelu_tanh(x);
  case Activation::relu: return relu(x);
  case Activation::silu: break;
  }
  return silu(x);
}

/// Writes [count, heads, depth] into the cache, and returns the part of that which is in use.
Tensor append_to(Tensor& cache, const Tensor& entries, const Tensor& positions, const Tensor& length) {
  const Tensor values = transpose(entries, 0, 1);
  const Tensor indices = broadcast_to(unsqueeze(positions, 1), values.shape());
  cache = tensor::scatter(tensor::Op::identity, cache, indices, values, 1, true);
  return prefix(cache, 1, length);
}

} // namespace

Decoder::Decoder(Architecture architecture, Weights weights, std::int64_t length, Device device)
    : model_(std::move(architecture)), weights_(std::move(weights)), device_(std::move(device)),
      capacity_(capacity_for(length)),
      frequencies_(Tensor::from(model_.frequencies, {std::ssize(model_.frequencies)}, device_)), cache_(make_cache()),
      remember_(
          [this](std::span<const Tensor> inputs) {
            through_layers(inputs);
            return std::vector<Tensor>();
          },
          cache_variables()),
      predict_([this](std::span<const Tensor> inputs) { return std::vector{logits(through_layers(inputs))}; },
               cache_variables()) {}

std::vector<Tensor> Decoder::make_cache() const {
  std::vector<Tensor> cache;
  for (std::int64_t i = 0; i < 2 * model_.layers; ++i)
    eval(cache.emplace_back(zeros({model_.key_heads, capacity_, model_.depth}, DType::f32, device_)));
  return cache;
}

std::vector<Tensor*> Decoder::cache_variables() {
  std::vector<Tensor*> variables;
  for (Tensor& part : cache_) variables.push_back(&part);
  return variables;
}

std::vector<float> Decoder::extend(std::span<const Token> tokens) {
  BAREGPU_ASSERT(!tokens.empty() && length_ + std::ssize(tokens) <= std::min(capacity_, model_.context));
  while (tokens.size() > 1) {
    const std::int64_t waiting = std::ssize(tokens) - 1;
    const std::int64_t batch = waiting >= smallest_batch ? prompt_batch : 1;
    const std::int64_t count = std::min(batch, waiting);
    run(remember_, tokens.first(count), batch);
    tokens = tokens.subspan(count);
  }
  return run(predict_, tokens, 1).front().to_vector<float>();
}

// Padding writes to the cache past the real tokens, where nothing looks before a real token has replaced it.
std::vector<Tensor> Decoder::run(Jit& jit, std::span<const Token> tokens, std::int64_t batch) {
  std::vector<Token> padded(tokens.begin(), tokens.end());
  padded.resize(batch);
  const std::int64_t start = length_;
  length_ += std::ssize(tokens);
  return jit(
      {Tensor::from(padded, {batch}, device_), symbol(start, capacity_, device_), symbol(length_, capacity_, device_)});
}

Tensor Decoder::through_layers(std::span<const Tensor> inputs) {
  const Tensor& tokens = inputs[0];
  Place place{.positions = arange(tokens.size(), DType::i32, device_) + inputs[1], .length = inputs[2]};
  Tensor x = weights_.at("token_embd.weight").rows(tokens);
  if (model_.family == Family::gpt2) {
    x = x + weights_.at("position_embd.weight").rows(place.positions);
  } else {
    const Tensor angles = reshape(astype(place.positions, DType::f32), {-1, 1, 1, 1}) * frequencies_;
    place.cosines = contiguous(cos(angles));
    place.sines = contiguous(sin(angles));
  }
  x = contiguous(x);
  for (std::int64_t layer = 0; layer < model_.layers; ++layer) {
    const std::string name = fmt::format("blk.{}.", layer);
    x = contiguous(x + self_attention(contiguous(normalize(x, name + "attn_norm")), layer, place));
    x = contiguous(x + feed_forward(contiguous(normalize(x, name + "ffn_norm")), name));
  }
  return x;
}

Tensor Decoder::self_attention(const Tensor& x, std::int64_t layer, const Place& place) {
  const std::string name = fmt::format("blk.{}.attn_", layer);
  const std::int64_t count = x.shape(0);
  const auto in_heads = [&](const std::string& part) {
    const Tensor heads = reshape(contiguous(linear(x, name + part)), {count, -1, model_.depth});
    return weights_.contains(name + part + "_norm.weight") ? contiguous(normalize(heads, name + part + "_norm"))
                                                           : heads;
  };
  const std::vector<Tensor> parts =
      model_.family == Family::gpt2
          ? split(in_heads("qkv"), Shape(3, model_.heads), 1)
          : std::vector{rotate(in_heads("q"), place), rotate(in_heads("k"), place), in_heads("v")};
  const Tensor keys = append_to(cache_[2 * layer], parts[1], place.positions, place.length);
  const Tensor values = append_to(cache_[(2 * layer) + 1], parts[2], place.positions, place.length);

  // The heads that share a key head become more rows of its queries.
  const std::int64_t group = model_.heads / model_.key_heads;
  const Tensor queries =
      contiguous(reshape(transpose(parts[0], 0, 1), {model_.key_heads, group * count, model_.depth}));
  AttentionOptions options;
  if (count > 1 || model_.window != 0) {
    const Tensor distances = reshape(broadcast_to(place.positions, {group, count}), {-1, 1}) -
                             prefix(arange(capacity_, DType::i32, device_), 0, place.length);
    options.mask = model_.window == 0 ? distances >= 0 : (distances >= 0) & (distances < model_.window);
  }
  const Tensor mixed =
      reshape(contiguous(attention(queries, keys, values, options)), {model_.heads, count, model_.depth});
  return linear(contiguous(reshape(transpose(mixed, 0, 1), {count, -1})), name + "output");
}

/// The result is always in halves: queries and keys only need to agree.
Tensor Decoder::rotate(const Tensor& x, const Place& place) const {
  const std::int64_t pairs = model_.depth / 2;
  const Tensor halves = model_.rotates_neighbours ? transpose(reshape(x, {x.shape(0), -1, pairs, 2}))
                                                  : reshape(x, {x.shape(0), -1, 2, pairs});
  const Tensor signs = reshape((arange(2, DType::f32, device_) * 2) - 1, {2, 1});
  return reshape(contiguous((halves * place.cosines) + (flip(halves, {2}) * signs * place.sines)), x.shape());
}

Tensor Decoder::feed_forward(const Tensor& x, const std::string& layer) const {
  const Tensor up = contiguous(linear(x, layer + "ffn_up"));
  const Tensor hidden = model_.family == Family::gpt2
                            ? activate(up, model_.activation)
                            : activate(contiguous(linear(x, layer + "ffn_gate")), model_.activation) * up;
  return linear(contiguous(hidden), layer + "ffn_down");
}

Tensor Decoder::logits(const Tensor& x) const {
  const Weight& matrix = weights_.at(model_.ties_embeddings ? "token_embd.weight" : "output.weight");
  return with_bias(matrix.project(contiguous(normalize(x, "output_norm"))), "output");
}

Tensor Decoder::linear(const Tensor& x, const std::string& name) const {
  const Weight& matrix = weights_.at(name + ".weight");
  return with_bias(model_.has_transposed_layers ? matmul(x, astype(matrix.values(), DType::f32)) : matrix.project(x),
                   name);
}

Tensor Decoder::normalize(const Tensor& x, const std::string& name) const {
  const Tensor unit =
      model_.family == Family::gpt2 ? layer_norm(x, {-1}, model_.epsilon) : rms_norm(x, {-1}, model_.epsilon);
  return with_bias(unit * astype(weights_.at(name + ".weight").values(), DType::f32), name);
}

Tensor Decoder::with_bias(const Tensor& x, const std::string& name) const {
  const auto bias = weights_.find(name + ".bias");
  return bias == weights_.end() ? x : x + astype(bias->second.values(), DType::f32);
}

} // namespace baregpu::models
