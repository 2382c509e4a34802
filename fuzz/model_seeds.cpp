#include "fuzz/model_seeds.hpp"

#include "base/bits.hpp"
#include "base/text.hpp"

#include <fmt/core.h>
#include <protozero/pbf_writer.hpp>

namespace baregpu::fuzz {
namespace {

/// Every size is 2, but for GPT-2's joined query, key and value.
struct Weight {
  std::string_view name;
  std::uint64_t rows = 0; ///< 0 for a vector.
  std::uint64_t columns = 2;

  std::uint64_t elements() const { return std::max<std::uint64_t>(rows, 1) * columns; }
};

constexpr std::uint64_t vocabulary = 8;

constexpr Weight gpt2_weights[] = {
    {"wte", vocabulary},    {"wpe", 64},         {"ln_f"},
    {"h.0.ln_1"},           {"h.0.ln_2"},        {"h.0.attn.c_attn", 2, 6},
    {"h.0.attn.c_proj", 2}, {"h.0.mlp.c_fc", 2}, {"h.0.mlp.c_proj", 2},
};
constexpr Weight llama_weights[] = {
    {"embed_tokens", vocabulary},     {"norm"},
    {"layers.0.input_layernorm"},     {"layers.0.post_attention_layernorm"},
    {"layers.0.self_attn.q_proj", 2}, {"layers.0.self_attn.k_proj", 2},
    {"layers.0.self_attn.v_proj", 2}, {"layers.0.self_attn.o_proj", 2},
    {"layers.0.mlp.gate_proj", 2},    {"layers.0.mlp.up_proj", 2},
    {"layers.0.mlp.down_proj", 2},
};
constexpr Weight gguf_weights[] = {
    {"token_embd", vocabulary}, {"output_norm"},       {"rope_freqs", 0, 1}, {"blk.0.attn_norm"},
    {"blk.0.ffn_norm"},         {"blk.0.attn_q", 2},   {"blk.0.attn_k", 2},  {"blk.0.attn_v", 2},
    {"blk.0.attn_output", 2},   {"blk.0.ffn_gate", 2}, {"blk.0.ffn_up", 2},  {"blk.0.ffn_down", 2},
};

class GgufWriter {
public:
  template <typename T> void put(T value) { append(bytes, object_bytes(value)); }
  void put(std::string_view text) {
    put<std::uint64_t>(text.size());
    append(bytes, text_bytes(text));
  }

  template <typename T> void add(std::string_view key, T value) {
    start(key, type_of(value));
    put(value);
  }
  template <typename T> void add_list(std::string_view key, std::initializer_list<T> values) {
    start(key, 9);
    put(type_of(T{}));
    put<std::uint64_t>(values.size());
    for (const T value : values) put(value);
  }

  Bytes bytes;
  std::uint64_t key_count = 0;

private:
  static std::uint32_t type_of(int /*value*/) { return 5; }
  static std::uint32_t type_of(float /*value*/) { return 6; }
  static std::uint32_t type_of(bool /*value*/) { return 7; }
  static std::uint32_t type_of(std::string_view /*value*/) { return 8; }

  void start(std::string_view key, std::uint32_t type) {
    ++key_count;
    put(key);
    put(type);
  }
};

/// A Protocol Buffers message. Its field numbers are those of onnx.proto.
struct Protobuf {
  Protobuf& text(std::uint32_t field, const std::string& value) {
    protozero::pbf_writer(bytes).add_string(field, value);
    return *this;
  }
  Protobuf& number(std::uint32_t field, std::int64_t value) {
    protozero::pbf_writer(bytes).add_int64(field, value);
    return *this;
  }
  Protobuf& real(std::uint32_t field, float value) {
    protozero::pbf_writer(bytes).add_float(field, value);
    return *this;
  }
  Protobuf& part(std::uint32_t field, const Protobuf& value) { return text(field, value.bytes); }

  std::string bytes;
};

Protobuf onnx_port(const std::string& name) {
  const Protobuf shape = Protobuf().part(1, Protobuf().number(1, 2)).part(1, Protobuf().text(2, "n"));
  return Protobuf().text(1, name).part(2, Protobuf().part(1, Protobuf().number(1, 1).part(2, shape)));
}

Protobuf onnx_node(const std::string& type) { return Protobuf().text(1, "x").text(2, "y").text(4, type); }

} // namespace

Bytes safetensors_seed() {
  std::string header = R"({"__metadata__":{"format":"pt"})";
  std::uint64_t end = 0;
  for (const auto weights : {std::span<const Weight>(gpt2_weights), std::span<const Weight>(llama_weights)}) {
    for (const Weight& weight : weights) {
      const std::string rows = weight.rows == 0 ? "" : fmt::format("{},", weight.rows);
      header += fmt::format(R"(,"{}.weight":{{"dtype":"F16","shape":[{}{}],"data_offsets":[{},{}]}})", weight.name,
                            rows, weight.columns, end, end + (2 * weight.elements()));
      end += 2 * weight.elements();
    }
  }
  header += '}';
  Bytes file = copy_bytes(object_bytes<std::uint64_t>(header.size()));
  append(file, text_bytes(header));
  file.resize(file.size() + end);
  return file;
}

std::string index_seed() {
  std::vector<std::string> entries;
  for (const Weight& weight : gpt2_weights) entries.push_back(fmt::format(R"("{}.weight":"shard")", weight.name));
  return fmt::format(R"({{"weight_map":{{{}}}}})", join(entries, ","));
}

Bytes gguf_seed(bool has_scores) {
  using Text = std::string_view;
  GgufWriter file;
  append(file.bytes, text_bytes("GGUF"));
  file.put<std::uint32_t>(3);
  file.put<std::uint64_t>(std::size(gguf_weights));
  const std::size_t key_count_offset = file.bytes.size();
  file.put<std::uint64_t>(0);

  file.add<Text>("general.architecture", "llama");
  file.add("general.alignment", 4);
  file.add("llama.context_length", 64);
  file.add("llama.block_count", 1);
  file.add("llama.embedding_length", 2);
  file.add("llama.feed_forward_length", 2);
  file.add("llama.attention.head_count", 1);
  file.add("llama.attention.layer_norm_rms_epsilon", 1e-5F);
  file.add("llama.rope.scaling.factor", 2.0F);
  file.add<Text>("tokenizer.ggml.model", has_scores ? "llama" : "gpt2");
  file.add_list<Text>("tokenizer.ggml.tokens", {"<unk>", "<s>", "a", "b", "ab", "▁", "Ġ", "<0x21>"});
  file.add_list("tokenizer.ggml.token_type", {2, 3, 1, 1, 1, 1, 1, 6});
  if (has_scores) {
    file.add_list("tokenizer.ggml.scores", {0.0F, 0.0F, -1.0F, -2.0F, -3.0F, -4.0F, -5.0F, 0.0F});
  } else {
    file.add<Text>("tokenizer.ggml.pre", "llama-bpe");
    file.add_list<Text>("tokenizer.ggml.merges", {"a b"});
  }
  file.add("tokenizer.ggml.bos_token_id", 1);
  file.add("tokenizer.ggml.eos_token_id", 1);
  file.add("tokenizer.ggml.add_eos_token", true);
  file.add<Text>("tokenizer.chat_template", "{{ bos_token }}{{ messages[0].content }}");
  store(file.bytes, key_count_offset, file.key_count);

  std::uint64_t end = 0;
  for (const Weight& weight : gguf_weights) {
    file.put(Text(fmt::format("{}.weight", weight.name)));
    file.put<std::uint32_t>(weight.rows == 0 ? 1 : 2);
    file.put(weight.columns);
    if (weight.rows != 0) file.put(weight.rows);
    file.put<std::uint32_t>(0); // F32
    file.put(end);
    end += 4 * weight.elements();
  }
  file.bytes.resize(align_up(file.bytes.size(), 4) + end);
  return std::move(file.bytes);
}

Bytes onnx_seed() {
  const auto tensor = [](const std::string& name, int type) {
    return Protobuf().text(8, name).number(1, 2).number(2, type);
  };
  const auto entry = [](const std::string& key, const std::string& value) {
    return Protobuf().text(1, key).text(2, value);
  };
  const Protobuf opset = Protobuf().text(1, "ai.onnx").number(2, 17);
  const Protobuf branch = Protobuf().part(1, onnx_node("Relu")).part(12, onnx_port("y"));

  Protobuf graph;
  graph.part(1, onnx_node("If").part(5, Protobuf().text(1, "then_branch").part(6, branch)));
  graph.part(1, onnx_node("Transpose").part(5, Protobuf().text(1, "perm").number(3, 1).text(8, "\x01\x02")));
  graph.part(1, onnx_node("Constant").part(5, Protobuf().text(1, "value").part(5, tensor("", 7).text(7, "\x01\x02"))));
  graph.part(1, onnx_node("Block").text(7, "own").part(
                    5, Protobuf().text(1, "scale").real(2, 2).text(7, "four").text(4, "s")));
  graph.part(5, tensor("raw", 10).text(9, "four"));
  graph.part(5, tensor("reals", 1).real(4, 1).real(4, 2));
  graph.part(5, tensor("outside", 2).number(14, 1).part(13, entry("location", "data")).part(13, entry("offset", "4")));
  graph.part(5, tensor("beside", 2).number(14, 1).part(13, entry("location", "./data")).part(13, entry("length", "2")));
  graph.part(11, onnx_port("x")).part(12, onnx_port("y"));

  Protobuf function = Protobuf().text(1, "Block").text(10, "own").text(4, "x").text(5, "y").part(9, opset);
  function.part(7, onnx_node("Elu").part(5, Protobuf().text(1, "alpha").text(21, "scale")));
  function.part(11, Protobuf().text(1, "scale").real(2, 1));
  return copy_bytes(text_bytes(Protobuf().part(7, graph).part(8, opset).part(25, function).bytes));
}

const std::string_view gpt2_config_seed = R"({"model_type":"gpt2","vocab_size":8,"n_positions":64,"n_layer":1,
"n_embd":2,"n_inner":2,"n_head":1,"activation_function":"gelu","bos_token_id":1,"eos_token_id":[1,2]})";

const std::string_view llama_config_seed = R"({"model_type":"mistral","vocab_size":8,"num_hidden_layers":1,
"hidden_size":2,"intermediate_size":2,"num_attention_heads":1,"num_key_value_heads":1,"head_dim":2,
"sliding_window":4,"tie_word_embeddings":true,"rms_norm_eps":1e-5,"rope_theta":10000.0,
"rope_scaling":{"rope_type":"llama3","factor":8,"original_max_position_embeddings":64,"low_freq_factor":1,
"high_freq_factor":4}})";

const std::string_view settings_seed = R"({"tokenizer_class":"LlamaTokenizer","add_bos_token":true,
"add_eos_token":false,"bos_token":{"content":"<s>"},"eos_token":"<s>","add_prefix_space":true,
"added_tokens_decoder":{"1":{"content":"<s>","special":true}},
"chat_template":[{"name":"default","template":"{{ eos_token }}{{ messages[-1].content }}"}]})";

const std::string_view byte_level_tokenizer_seed = R"json({"model":{"type":"BPE","ignore_merges":true,
"vocab":{"a":2,"b":3,"ab":4,"Ġ":6},"merges":[["a","b"]]},
"added_tokens":[{"id":1,"content":"<s>","special":true,"lstrip":true,"rstrip":true}],
"normalizer":{"type":"NFKC"},
"pre_tokenizer":{"type":"Sequence","pretokenizers":[{"type":"Digits","individual_digits":true},
{"type":"Split","pattern":{"Regex":"(?i:'s|b+)|[^\\s\\p{L}]{1,3}|\\s+(?!\\S)"},"behavior":"Isolated"},
{"type":"ByteLevel","add_prefix_space":true,"use_regex":false}]},
"post_processor":{"type":"ByteLevel"}})json";

const std::string_view sentencepiece_tokenizer_seed = R"({"model":{"byte_fallback":true,"fuse_unk":true,
"unk_token":"<unk>","vocab":{"<unk>":0,"<s>":1,"a":2,"b":3,"ab":4,"▁":5,"<0x21>":7},"merges":["a b"]},
"normalizer":{"type":"Sequence","normalizers":[{"type":"Prepend","prepend":"▁"},
{"type":"Replace","pattern":{"String":" "},"content":"▁"}]},
"pre_tokenizer":{"type":"Metaspace","replacement":"▁","prepend_scheme":"first","split":true},
"post_processor":{"type":"Sequence","processors":[{"type":"TemplateProcessing",
"single":[{"SpecialToken":{"id":"<s>"}},{"Sequence":{"id":"A"}}],"special_tokens":{"<s>":{"ids":[1]}}}]}})";

std::vector<std::string_view> template_seeds() {
  return {
      R"({# A chat. #}{%- set ns = namespace(count=0) -%}
{% for message in messages if message.role != 'tool' %}
{% if loop.first and message['role'] in ['system', "user"] %}{% set ns.count = ns.count + loop.index0 %}
{% elif not loop.last or tools is not none %}{% continue %}{% else %}{{ '<|\n' ~ message.content | trim }}{% break %}
{% endif %}{% else %}{{ raise_exception('empty') }}{% endfor %})",
      R"({% macro show(x, end='.') %}{{ x | tojson }}{{ end }}{% endmacro %}
{{ show({'a': [1, none, true]}) }}{% for k, v in messages[0].items() %}{{ k | upper }}{% endfor %}
{% set text %}a b{% endset %}{{ text.split(' ')[::-1] | join(', ') }}{{ text[1:-1] + end | string }})",
      R"({{ (7 // 2 - 3 % 2) * -4 }}{{ 1 if 2 <= 3 else 0 }}{{ range(1, 9, 2) | list | reverse | first }}
{{ messages | selectattr('role', 'equalto', 'user') | map(attribute='content') | list | length }}
{{ ' a'.lstrip().replace('a', 'bb').startswith('b') }}{{ missing | default('x') | title }}
{{ messages[0].get('name', 1) is string }}{{ [1, 0] | select | join }}{{ 'a' not in 'abc' }})",
  };
}

} // namespace baregpu::fuzz
