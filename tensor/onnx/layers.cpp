// Matrix products, normalisation and attention.
#include "tensor/onnx/call.hpp"

#include <cmath>

namespace baregpu::onnx {
namespace {

using tensor::narrow;
using tensor::positions_in;
using tensor::widened;

void run_gemm(Call& call) {
  call.ignore("broadcast");
  require(call.value(1).rank() == 2, "a matrix as the second operand");
  const auto operand = [&](int input, std::string_view name) {
    return call.flag(name) && call.value(input).rank() > 1 ? transpose(call.in(input)) : call.in(input);
  };
  const auto scaled = [&](const Tensor& x, std::string_view name) {
    const double factor = call.real(name, 1);
    return factor == 1 ? x : x * factor;
  };
  Tensor result = scaled(matmul(operand(0, "transA"), operand(1, "transB")), "alpha");
  const bool adds = call.real("beta", 1) != 0;
  const Tensor addend = call.has(2) ? scaled(call.in(2), "beta") : Tensor();
  if (adds && addend.defined()) result = result + addend;
  call.give(astype(result, call.value(0).dtype()));
}

void run_matmul(Call& call) {
  // The operands stay narrow, for the tensor cores.
  call.give_rounded(matmul(call.in(0), call.in(1), {call.wide(0).dtype()}));
}

void run_matmul_integer(Call& call) {
  Tensor a = astype(call.in(0), DType::i32);
  Tensor b = astype(call.in(1), DType::i32);
  if (call.has(2)) a = a - (call.value(2).rank() == 1 && a.rank() > 1 ? unsqueeze(call.in(2), 1) : call.in(2));
  if (call.has(3)) b = b - call.in(3);
  call.give(matmul(a, b));
}

void run_einsum(Call& call) {
  std::vector<Tensor> operands;
  for (int input = 0; input < call.input_count(); ++input) operands.push_back(call.in(input));
  call.give(astype(einsum(call.text("equation", ""), operands), call.value(0).dtype()));
}

/// Applies the scale and bias in inputs 1 and 2 to each channel.
void give_per_channel(Call& call, const Tensor& normalized) {
  const int rank = normalized.rank();
  call.give(astype((normalized * along(call.in(1), 1, rank)) + along(call.in(2), 1, rank), call.value(0).dtype()));
}

void run_batch_normalization(Call& call) {
  const Tensor x = widened(call.in(0));
  call.ignore("is_test");
  if (!call.flag("spatial", true)) fail(ErrorKind::unsupported, "spatial = 0 is not supported");
  const bool is_training = call.flag("training_mode");
  const double momentum = call.real("momentum", 0.9);
  Axes others = axes_from(2, x.rank());
  others.push_back(0);
  const Tensor center = is_training ? mean(x, others) : widened(call.in(3));
  const Tensor spread = is_training ? variance(x, others) : widened(call.in(4));
  const Tensor factor = rsqrt(spread + call.real("epsilon", 1e-5));
  give_per_channel(call, (x - along(center, 1, x.rank())) * along(factor, 1, x.rank()));
  if (!is_training) return;
  call.give(astype((call.in(3) * momentum) + (center * (1 - momentum)), call.value(3).dtype()));
  call.give(astype((call.in(4) * momentum) + (spread * (1 - momentum)), call.value(4).dtype()));
}

void run_instance_normalization(Call& call) {
  const Tensor x = widened(call.in(0));
  give_per_channel(call, layer_norm(x, axes_from(2, x.rank()), call.real("epsilon", 1e-5)));
}

void run_group_normalization(Call& call) {
  call.ignore("stash_type");
  const Tensor x = widened(call.in(0));
  if (call.value(1).size() != x.shape(1)) fail(ErrorKind::unsupported, "a scale for each group is not supported");
  give_per_channel(call, group_norm(x, call.integer("num_groups"), call.real("epsilon", 1e-5)));
}

void run_layer_normalization(Call& call) {
  const Tensor x = widened(call.in(0));
  const DType stash = require_dtype(call.integer("stash_type", 1));
  const Axes axes = axes_from(call.axis(-1, x.rank()), x.rank());
  const Tensor center = mean(x, axes, true);
  const Tensor deviation = x - center;
  const Tensor factor = rsqrt(mean(deviation * deviation, axes, true) + call.real("epsilon", 1e-5));
  const Tensor scaled = deviation * factor * call.in(1);
  call.give(astype(call.has(2) ? scaled + call.in(2) : scaled, call.value(0).dtype()));
  call.give(astype(center, stash));
  call.give(astype(factor, stash));
}

void run_rms_normalization(Call& call) {
  call.ignore("stash_type");
  const Tensor x = widened(call.in(0));
  const Tensor normalized = rms_norm(x, axes_from(call.axis(-1, x.rank()), x.rank()), call.real("epsilon", 1e-5));
  call.give(astype(normalized * call.in(1), call.value(1).dtype()));
}

void run_mean_variance_normalization(Call& call) {
  const Tensor x = widened(call.in(0));
  const Axes axes = to_axes(call.integers("axes", {0, 2, 3}), x.rank());
  call.give(astype((x - mean(x, axes, true)) / (sqrt(variance(x, axes, true)) + 1e-9), call.value(0).dtype()));
}

void run_lrn(Call& call) {
  const Tensor x = widened(call.in(0));
  const std::int64_t size = call.integer("size");
  require(x.rank() >= 2 && size > 0 && size <= INT32_MAX, "channels and a positive size");
  const Tensor squares = tensor::window(tensor::pad_axis(x * x, 1, (size - 1) / 2, size / 2), 1, size, 1, 1);
  const Tensor base = call.real("bias", 1) + (call.real("alpha", 1e-4) * mean(squares, {-1}));
  call.give(astype(x / pow(base, call.real("beta", 0.75)), call.value(0).dtype()));
}

/// [batch, heads, length, depth], from that or from [batch, length, heads * depth].
Tensor in_heads(Call& call, int input, std::string_view count_name) {
  const Tensor& x = call.in(input);
  const std::int64_t heads = call.integer(count_name, 0);
  if (x.rank() == 4) return x;
  require(x.rank() == 3 && heads > 0, "four axes, or three and a number of heads");
  return transpose(reshape(x, {x.shape(0), x.shape(1), heads, x.shape(2) / heads}), 1, 2);
}

void give_from_heads(Call& call, const Tensor& result) {
  call.give(astype(call.value(0).rank() == 4 ? result : flatten(transpose(result, 1, 2), 2), call.value(0).dtype()));
}

Tensor repeat_heads(const Tensor& x, std::int64_t heads) {
  require(x.shape(1) > 0 && heads % x.shape(1) == 0, "query heads that form a group for each key head");
  return flatten(broadcast_to(unsqueeze(x, 2), {x.shape(0), x.shape(1), heads / x.shape(1), x.shape(2), x.shape(3)}), 1,
                 2);
}

/// What is added to the scores: minus infinity for a key that a query may not see.
Tensor attention_bias(Call& call, const Tensor& scores) {
  Tensor bias = zeros({1, 1, scores.shape(2), scores.shape(3)}, scores.dtype(), call.device());
  const auto allow_only = [&](const Tensor& is_seen) { bias = where(is_seen, bias, -INFINITY); };
  if (call.has(3)) {
    const Tensor& mask = call.in(3);
    const Shape missing{scores.shape(3) - mask.shape(-1)};
    if (mask.dtype() == DType::boolean) {
      allow_only(pad(mask, {0}, missing));
    } else {
      bias = bias + pad(astype(mask, bias.dtype()), {0}, missing, PadMode::constant, -INFINITY);
    }
  }
  const Tensor keys = astype(positions_in(scores, 3), DType::i64);
  // How far each key lies before each query. The queries follow what is in the cache.
  Tensor distance = positions_in(scores, 2) - keys;
  if (call.has(4)) distance = distance + call.in(4).shape(2);
  if (call.has(6)) {
    require(!call.has(4), "past keys or the lengths of the keys, not both");
    const Tensor lengths = along(call.in(6), 0, 4);
    distance = distance + lengths - scores.shape(2);
    allow_only(keys < lengths);
  }
  if (call.flag("is_causal")) allow_only(distance >= 0);
  if (const std::int64_t left = call.integer("left_window_size", -1); left >= 0) allow_only(distance <= left);
  if (const std::int64_t right = call.integer("right_window_size", -1); right >= 0) allow_only(distance >= -right);
  return bias;
}

void run_attention(Call& call) {
  call.ignore("softmax_precision");
  const Tensor query = in_heads(call, 0, "q_num_heads");
  Tensor key = in_heads(call, 1, "kv_num_heads");
  Tensor value = in_heads(call, 2, "kv_num_heads");
  if (call.has(4)) key = concatenate({call.in(4), key}, 2);
  if (call.has(5)) value = concatenate({call.in(5), value}, 2);
  const DType wide = widened(query).dtype();
  const double scale = call.real("scale", 1 / std::sqrt(static_cast<double>(query.shape(3))));
  const double cap = call.real("softcap", 0);

  // The last output is one of these four stages.
  std::vector<Tensor> stages{matmul(query, transpose(repeat_heads(key, query.shape(1))), {wide}) * scale};
  stages.push_back(cap > 0 ? tanh(stages.back() / cap) * cap : stages.back());
  const Tensor bias = attention_bias(call, stages.back());
  stages.push_back(stages.back() + bias);
  stages.push_back(where(equal(max(bias, {-1}, true), -INFINITY), 0, softmax(stages.back())));
  const std::int64_t shown = call.integer("qk_matmul_output_mode", 0);
  require(shown >= 0 && shown < std::ssize(stages), "qk_matmul_output_mode to be from 0 to 3");
  give_from_heads(call, matmul(stages.back(), widened(repeat_heads(value, query.shape(1)))));
  call.give(key);
  call.give(value);
  call.give(astype(stages[shown], query.dtype()));
}

void run_rotary_embedding(Call& call) {
  const Tensor x = in_heads(call, 0, "num_heads");
  const std::int64_t given = call.integer("rotary_embedding_dim", 0);
  const std::int64_t half = (given == 0 ? x.shape(3) : given) / 2;
  const auto table = [&](int input) {
    const Tensor rows = call.has(3) ? take(call.in(input), call.in(3)) : call.in(input);
    require(rows.rank() == 3, "a row of the tables for each batch and position");
    return unsqueeze(narrow(rows, 2, 0, half), 1);
  };
  const Tensor cosines = table(1);
  const Tensor sines = table(2);
  const bool interleaves = call.flag("interleaved");
  const Tensor first = narrow(x, 3, 0, half, interleaves ? 2 : 1);
  const Tensor second = narrow(x, 3, interleaves ? 1 : half, half, interleaves ? 2 : 1);
  const std::vector turned{(cosines * first) - (sines * second), (sines * first) + (cosines * second)};
  const Tensor rest = slice_axis(x, 3, {.start = 2 * half});
  give_from_heads(call, concatenate({flatten(stack(turned, interleaves ? 4 : 3), 3), rest}, 3));
}

constexpr Operator layer_table[] = {
    {"Attention", run_attention},
    {"BatchNormalization", run_batch_normalization},
    {"Einsum", run_einsum},
    {"Gemm", run_gemm},
    {"GroupNormalization", run_group_normalization},
    {"InstanceNormalization", run_instance_normalization},
    {"LRN", run_lrn},
    {"LayerNormalization", run_layer_normalization},
    {"MatMul", run_matmul},
    {"MatMulInteger", run_matmul_integer},
    {"MeanVarianceNormalization", run_mean_variance_normalization},
    {"RMSNormalization", run_rms_normalization},
    {"RotaryEmbedding", run_rotary_embedding},
};

} // namespace

std::span<const Operator> layer_operators() { return layer_table; }

} // namespace baregpu::onnx
