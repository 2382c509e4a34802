#include "tensor/models/architecture.hpp"

#include "base/fail.hpp"
#include "compiler/graph.hpp"
#include "tensor/models/tokenizer.hpp"

#include <cmath>
#include <numbers>

namespace baregpu::models {
namespace {

constexpr std::int64_t max_layers = 1024;
constexpr std::int64_t max_size = 1 << 20;
constexpr std::int64_t max_context = 1 << 24;

/// Reads settings whose keys share a prefix.
struct Settings {
  Value values;
  std::string prefix;

  const Value& operator[](const std::string& key) const { return values[prefix + key]; }

  std::int64_t size(const std::string& key, std::optional<std::int64_t> absent = {},
                    std::int64_t limit = max_size) const {
    const std::int64_t value = absent && !(*this)[key].is_set() ? *absent : (*this)[key].as_integer(prefix + key);
    if (value < 1 || value > limit)
      fail(ErrorKind::bad_input, "{}{} is {}, outside the limits of 1 to {}", prefix, key, value, limit);
    return value;
  }

  double real(const std::string& key, std::optional<double> absent = {}) const {
    const double value = absent && !(*this)[key].is_set() ? *absent : (*this)[key].as_real(prefix + key);
    if (!std::isfinite(value) || value < 0) fail(ErrorKind::bad_input, "{}{} cannot be {}", prefix, key, value);
    return value;
  }

  std::string text(const std::string& key, const std::string& absent) const {
    return (*this)[key].otherwise(Value::text(absent)).as_text(prefix + key);
  }

  bool flag(const std::string& key, bool absent) const {
    return (*this)[key].otherwise(Value::boolean(absent)).is_true();
  }
};

Family family_named(const std::string& name) {
  if (name == "gpt2") return Family::gpt2;
  if (name == "llama" || name == "mistral" || name == "qwen2" || name == "qwen3") return Family::llama;
  fail(ErrorKind::unsupported, "the architecture {} is not supported, only gpt2, llama, mistral, qwen2 and qwen3",
       name);
}

Activation activation_named(const std::string& name) {
  if (name == "silu" || name == "swish") return Activation::silu;
  if (name == "gelu_new" || name == "gelu_fast" || name == "gelu_pytorch_tanh") return Activation::gelu_tanh;
  if (name == "gelu") return Activation::gelu;
  if (name == "relu") return Activation::relu;
  fail(ErrorKind::unsupported, "the activation {} is not supported", name);
}

/// In f32 at each step, as the models were trained.
std::vector<float> rotary_frequencies(std::int64_t depth, double base, const std::string& type,
                                      const Settings& scaling) {
  if (depth % 2 != 0 || base == 0)
    fail(ErrorKind::bad_input, "rotary positions need an even head size and a base above 0");
  std::vector<float> frequencies;
  for (std::int64_t i = 0; i < depth; i += 2)
    frequencies.push_back(1 / std::pow(static_cast<float>(base), static_cast<float>(i) / static_cast<float>(depth)));
  // Dynamic scaling only begins past the trained context, where generation stops.
  if (type == "default" || type == "none" || type == "dynamic") return frequencies;
  if (type != "linear" && type != "llama3")
    fail(ErrorKind::unsupported, "rope scaling of type {} is not supported", type);

  const double factor = scaling.real("factor");
  if (factor == 0) fail(ErrorKind::bad_input, "the rope scaling factor is 0");
  for (float& frequency : frequencies) {
    double kept = 0;
    if (type == "llama3") {
      const double turns = scaling.real("original_max_position_embeddings") * frequency / (2 * std::numbers::pi);
      const double low = scaling.real("low_freq_factor");
      const double high = scaling.real("high_freq_factor");
      kept = turns >= high ? 1 : (turns <= low ? 0 : (turns - low) / (high - low));
    }
    frequency = static_cast<float>(frequency * (kept + ((1 - kept) / factor)));
  }
  return frequencies;
}

void read_gpt2_config(Architecture& model, const Settings& config) {
  if (!config.flag("scale_attn_weights", true) || config.flag("scale_attn_by_inverse_layer_idx", false))
    fail(ErrorKind::unsupported, "only the usual scaling of attention is supported");
  model.activation = activation_named(config.text("activation_function", "gelu_new"));
  model.vocabulary = config.size("vocab_size", 50257, max_vocabulary);
  model.context = config.size("n_positions", 1024, max_context);
  model.layers = config.size("n_layer", 12, max_layers);
  model.width = config.size("n_embd", 768);
  model.hidden = config.size("n_inner", 4 * model.width);
  model.heads = model.key_heads = config.size("n_head", 12);
  model.depth = model.width / model.heads;
  model.epsilon = config.real("layer_norm_epsilon", 1e-5);
  model.has_transposed_layers = true;
}

void read_llama_config(Architecture& model, const Settings& config) {
  if (config.flag("use_sliding_window", false) || config.real("partial_rotary_factor", 1) != 1)
    fail(ErrorKind::unsupported, "use_sliding_window and partial_rotary_factor are not supported");
  model.activation = activation_named(config.text("hidden_act", "silu"));
  model.vocabulary = config.size("vocab_size", {}, max_vocabulary);
  model.context = config.size("max_position_embeddings", 2048, max_context);
  model.layers = config.size("num_hidden_layers", {}, max_layers);
  model.width = config.size("hidden_size");
  model.hidden = config.size("intermediate_size");
  model.heads = config.size("num_attention_heads");
  model.key_heads = config.size("num_key_value_heads", model.heads);
  model.depth = config.size("head_dim", model.width / model.heads);
  model.epsilon = config.real("rms_norm_eps", 1e-6);
  if (config["model_type"].is_text("mistral") && config["sliding_window"].is_set())
    model.window = config.size("sliding_window", {}, max_context);
  const Settings rope{config["rope_scaling"].otherwise(config["rope_parameters"])};
  model.frequencies = rotary_frequencies(model.depth, rope.real("rope_theta", config.real("rope_theta", 10000)),
                                         rope.text("rope_type", rope.text("type", "default")), rope);
}

/// A part of the model, under GGUF's name and Hugging Face's. A norm has one size and a matrix two, as [out, in].
struct Part {
  std::string name;
  std::string hugging_face_name;
  Shape shape;
  bool is_optional = false;
};

std::vector<Part> outer_parts(const Architecture& model) {
  const bool is_gpt2 = model.family == Family::gpt2;
  std::vector<Part> parts{
      {"token_embd", is_gpt2 ? "wte" : "embed_tokens", {model.vocabulary, model.width}},
      {"output_norm", is_gpt2 ? "ln_f" : "norm", {model.width}},
  };
  if (is_gpt2) parts.push_back({"position_embd", "wpe", {model.context, model.width}});
  if (!model.ties_embeddings) parts.push_back({"output", "lm_head", {model.vocabulary, model.width}});
  return parts;
}

std::vector<Part> layer_parts(const Architecture& model) {
  const std::int64_t width = model.width;
  if (model.family == Family::gpt2) {
    return {
        {"attn_norm", "ln_1", {width}},
        {"attn_qkv", "attn.c_attn", {3 * width, width}},
        {"attn_output", "attn.c_proj", {width, width}},
        {"ffn_norm", "ln_2", {width}},
        {"ffn_up", "mlp.c_fc", {model.hidden, width}},
        {"ffn_down", "mlp.c_proj", {width, model.hidden}},
    };
  }
  return {
      {"attn_norm", "input_layernorm", {width}},
      {"attn_q", "self_attn.q_proj", {model.heads * model.depth, width}},
      {"attn_k", "self_attn.k_proj", {model.key_heads * model.depth, width}},
      {"attn_v", "self_attn.v_proj", {model.key_heads * model.depth, width}},
      {"attn_q_norm", "self_attn.q_norm", {model.depth}, true},
      {"attn_k_norm", "self_attn.k_norm", {model.depth}, true},
      {"attn_output", "self_attn.o_proj", {width, model.heads * model.depth}},
      {"ffn_norm", "post_attention_layernorm", {width}},
      {"ffn_gate", "mlp.gate_proj", {model.hidden, width}},
      {"ffn_up", "mlp.up_proj", {model.hidden, width}},
      {"ffn_down", "mlp.down_proj", {width, model.hidden}},
  };
}

/// A checkpoint of the bare model lacks the prefix that one with a head has.
const StoredTensor* find_checked(const Catalog& stored, const std::string& name, const Shape& shape) {
  for (const char* prefix : {"", "model.", "transformer."}) {
    const auto found = stored.find(prefix + name);
    if (found == stored.end()) continue;
    const StoredTensor& tensor = found->second;
    if (tensor.shape != shape) {
      fail(ErrorKind::bad_input, "tensor {} has the shape {}, but the configuration needs {}", found->first,
           compiler::format_integers(tensor.shape), compiler::format_integers(shape));
    }
    if (!is_float(tensor.encoding.dtype) || size_of(tensor.encoding.dtype) < 2)
      fail(ErrorKind::unsupported, "tensor {} has the unsupported type {}", name, to_string(tensor.encoding.dtype));
    return &tensor;
  }
  return nullptr;
}

void select_tensors(Architecture& model, const Catalog& stored, bool has_gguf_names) {
  if (model.heads % model.key_heads != 0 || (model.family == Family::gpt2 && model.heads * model.depth != model.width))
    fail(ErrorKind::bad_input, "{} heads do not divide into the width or the key heads", model.heads);
  const auto select = [&](const Part& part, const std::string& ours, const std::string& theirs, bool is_transposed) {
    const std::string name = ours + part.name;
    const std::string source = has_gguf_names ? name : theirs + part.hugging_face_name;
    const Shape shape = is_transposed ? Shape(part.shape.rbegin(), part.shape.rend()) : part.shape;
    const StoredTensor* weight = find_checked(stored, source + ".weight", shape);
    if (weight == nullptr && !part.is_optional) fail(ErrorKind::bad_input, "tensor {}.weight is missing", source);
    if (weight != nullptr) model.tensors[name + ".weight"] = *weight;
    if (const auto* bias = find_checked(stored, source + ".bias", {part.shape[0]}))
      model.tensors[name + ".bias"] = *bias;
  };
  for (const Part& part : outer_parts(model)) select(part, "", "", false);
  for (std::int64_t layer = 0; layer < model.layers; ++layer) {
    const std::string theirs = fmt::format("{}.{}.", model.family == Family::gpt2 ? "h" : "layers", layer);
    for (const Part& part : layer_parts(model))
      select(part, fmt::format("blk.{}.", layer), theirs, model.has_transposed_layers);
  }
}

/// Llama 3's GGUF files carry their rope scaling as a divisor for each frequency.
void divide_frequencies(Architecture& model, const Catalog& stored) {
  const StoredTensor* tensor = find_checked(stored, "rope_freqs.weight", {model.depth / 2});
  if (tensor == nullptr) return;
  std::vector<float> divisors(model.frequencies.size());
  if (tensor->size != std::span(divisors).size_bytes()) fail(ErrorKind::unsupported, "rope_freqs.weight is not F32");
  InputFile(tensor->path).read(tensor->offset, std::as_writable_bytes(std::span(divisors)));
  for (std::size_t i = 0; i < divisors.size(); ++i) model.frequencies[i] /= divisors[i];
}

} // namespace

Architecture architecture_from_config(const Value& config, const Catalog& stored) {
  Architecture model{.family = family_named(config["model_type"].as_text("model_type"))};
  if (config["quantization_config"].is_set())
    fail(ErrorKind::unsupported, "quantization_config is not supported; quantised models come as GGUF");
  const Settings settings{config};
  model.ties_embeddings = settings.flag("tie_word_embeddings", model.family == Family::gpt2);
  if (model.family == Family::gpt2) {
    read_gpt2_config(model, settings);
  } else {
    read_llama_config(model, settings);
  }
  select_tensors(model, stored, false);
  return model;
}

Architecture architecture_from_gguf(const Gguf& gguf) {
  const std::string& name = gguf.metadata["general.architecture"].as_text("general.architecture");
  Architecture model{.family = family_named(name)};
  const Settings settings{gguf.metadata, name + "."};
  const auto embedding = gguf.tensors.find("token_embd.weight");
  if (embedding == gguf.tensors.end() || embedding->second.shape.size() != 2)
    fail(ErrorKind::bad_input, "the matrix token_embd.weight is missing");
  model.vocabulary = settings.size("vocab_size", embedding->second.shape[0], max_vocabulary);
  model.context = settings.size("context_length", {}, max_context);
  model.layers = settings.size("block_count", {}, max_layers);
  model.width = settings.size("embedding_length");
  model.hidden = settings.size("feed_forward_length");
  model.heads = settings.size("attention.head_count");
  model.key_heads = settings.size("attention.head_count_kv", model.heads);
  model.depth = settings.size("attention.key_length", model.width / model.heads);
  model.ties_embeddings = !gguf.tensors.contains("output.weight");
  if (model.family == Family::gpt2) {
    model.activation = Activation::gelu_tanh;
    model.epsilon = settings.real("attention.layer_norm_epsilon", 1e-5);
  } else {
    if (settings["expert_count"].is_true() || settings.size("rope.dimension_count", model.depth) != model.depth)
      fail(ErrorKind::unsupported, "experts, and rotating only part of a head, are not supported");
    model.epsilon = settings.real("attention.layer_norm_rms_epsilon");
    // Converters reorder the rows of Llama's query and key matrices, but not Qwen's.
    model.rotates_neighbours = !name.starts_with("qwen");
    const Settings scaling{gguf.metadata, name + ".rope.scaling."};
    model.frequencies =
        rotary_frequencies(model.depth, settings.real("rope.freq_base", 10000),
                           scaling.text("type", scaling["factor"].is_true() ? "linear" : "none"), scaling);
    divide_frequencies(model, gguf.tensors);
  }
  select_tensors(model, gguf.tensors, true);
  return model;
}

} // namespace baregpu::models
