// An input is a format and a file. For a folder it is several files, parted by form feeds. No model is run.
#include "base/fail.hpp"
#include "base/text.hpp"
#include "fuzz/input.hpp"
#include "fuzz/model_seeds.hpp"
#include "fuzz/parser_targets.hpp"
#include "fuzz/scratch.hpp"
#include "tensor/models/language_model.hpp"
#include "tensor/npy.hpp"
#include "tensor/onnx/interpreter.hpp"

namespace baregpu::fuzz {
namespace {

enum Format : std::uint8_t {
  npy,
  safetensors,
  gguf,
  onnx_model,
  config,
  tokenizer,
  chat_template,
  folder,
  format_count
};

/// In the order of an input's pieces. A file whose piece is empty is left out.
constexpr std::string_view folder_files[] = {"tokenizer_config.json",
                                             "tokenizer.json",
                                             "vocab.json",
                                             "merges.txt",
                                             "config.json",
                                             "model.safetensors.index.json",
                                             "generation_config.json",
                                             "special_tokens_map.json",
                                             "chat_template.jinja"};

constexpr std::string_view prompt = "ab  <s> ba's 123!\né́ 😀";

/// Both formats that name other files join the name to their own folder, so only this could lead out of it.
void refuse_parent_folders(ByteView file) {
  for (const std::string_view text : {"..", "\\u002"}) {
    if (as_text(file).find(text) != std::string_view::npos) fail(ErrorKind::bad_input, "it may name another folder");
  }
}

void run_npy(ByteView file) {
  const HostArray array = tensor::parse_npy(copy_bytes(file));
  if (array.bytes.size() != tensor::array_bytes(array.dtype, array.shape))
    report_finding("an array does not fit its shape");
}

/// Keeps the header's length true while the header changes, unless the input has it far off.
void run_safetensors(Bytes file) {
  const std::size_t last_brace = as_text(file).rfind('}');
  if (last_brace != std::string_view::npos && last_brace >= 8 && load<std::uint64_t>(file) < 64_KiB) {
    store<std::uint64_t>(file, 0, last_brace + 1 - 8);
  }
  for (const auto& [name, tensor] : models::read_safetensors(models::InputFile(write_scratch("weights", file)))) {
    if (!fits_within(tensor.offset, tensor.size, file.size())) report_finding("a tensor lies outside its file");
  }
}

void run_onnx(ByteView file) {
  refuse_parent_folders(file);
  clear_scratch();
  write_scratch("data", Bytes(64));
  onnx::check_model(onnx::load_model(write_scratch("model.onnx", file)));
}

void run_config(ByteView file) {
  static const models::Catalog stored =
      models::read_safetensors(models::InputFile(write_scratch("weights", safetensors_seed())));
  models::architecture_from_config(models::parse_json(as_text(file), "config.json"), stored);
}

void use_tokenizer(const models::Tokenizer& tokenizer) {
  models::Utf8Stream stream;
  std::string text;
  for (const models::Token token : tokenizer.encode(prompt, true)) text += stream.push(tokenizer.decode(token));
  if (!models::is_utf8(text + stream.finish())) report_finding("decoded text is not UTF-8");
}

void use_model(const std::string& path) {
  const models::LanguageModel model = models::read_language_model(path);
  use_tokenizer(model.tokenizer);
  models::encode_prompt(model, models::chat_prompt(model, std::nullopt, "ab"), false);
}

void write_folder(ByteView files) {
  clear_scratch();
  const auto pieces = split(as_text(files), '\f');
  for (std::size_t index = 0; index < std::min(pieces.size(), std::size(folder_files)); ++index) {
    if (!pieces[index].empty()) write_scratch(folder_files[index], text_bytes(pieces[index]));
  }
}

void run_tokenizer(ByteView files) {
  write_folder(files);
  const models::Value settings = models::parse_json(split(as_text(files), '\f')[0], "the settings");
  use_tokenizer(models::read_tokenizer(scratch_folder(), settings));
}

void run_template(ByteView file) {
  models::LanguageModel model;
  model.chat_template = models::Value::text(std::string(as_text(file)));
  models::chat_prompt(model, "Be brief.", std::string(prompt));
}

void run_folder(ByteView files) {
  static const Bytes weights = safetensors_seed();
  refuse_parent_folders(files);
  write_folder(files);
  const bool has_index = file_exists(scratch_folder() + "/model.safetensors.index.json");
  write_scratch(has_index ? "shard" : "model.safetensors", weights);
  use_model(scratch_folder());
}

void run_model(ByteView bytes) {
  Input input(bytes);
  const auto format = input.take<std::uint8_t>();
  const ByteView file = input.take_rest();
  switch (format % format_count) {
  case npy: return run_npy(file);
  case safetensors: return run_safetensors(copy_bytes(file));
  case gguf: return use_model(write_scratch("model.gguf", file));
  case onnx_model: return run_onnx(file);
  case config: return run_config(file);
  case tokenizer: return run_tokenizer(file);
  case chat_template: return run_template(file);
  default: return run_folder(file);
  }
}

/// Big-endian and in Fortran's order, with the longer length field.
std::string unusual_npy() {
  const std::string header = "{'descr': '>i2', 'fortran_order': True, 'shape': (2, 1, 3), }\n";
  return std::string("\x93NUMPY\x02\0", 8) + std::string(as_text(object_bytes(low32(header.size())))) + header +
         std::string(12, 'x');
}

std::vector<Bytes> model_seeds() {
  std::vector<Bytes> seeds{make_seed({safetensors}, safetensors_seed()), make_seed({gguf}, gguf_seed(false)),
                           make_seed({gguf}, gguf_seed(true)), make_seed({onnx_model}, onnx_seed())};
  const auto add = [&](Format format, std::string_view text) {
    seeds.push_back(make_seed({format}, text_bytes(text)));
  };
  add(npy, tensor::npy_header(DType::f32, Shape{2, 2}) + std::string(16, 'x'));
  add(npy, unusual_npy());
  add(config, gpt2_config_seed);
  add(config, llama_config_seed);
  for (const std::string_view text : template_seeds()) add(chat_template, text);

  const std::string vocabulary_and_merges =
      fmt::format("{}\f#version\r\na b\n", R"({"a":2,"b":3,"ab":4,"<|endoftext|>":5})");
  add(tokenizer, fmt::format("{{}}\f{}", byte_level_tokenizer_seed));
  add(tokenizer, fmt::format("{}\f{}", settings_seed, sentencepiece_tokenizer_seed));
  add(tokenizer, fmt::format("{}\f\f{}", settings_seed, vocabulary_and_merges));
  add(folder, fmt::format("{}\f\f{}\f{}\f{}\f{}\f{}", settings_seed, vocabulary_and_merges, gpt2_config_seed,
                          index_seed(), R"({"eos_token_id":1})", R"({"pad_token":"a"})"));
  return seeds;
}

} // namespace

Target model_target() {
  // A file that another names may be missing, and a model may lack a template or room for the prompt.
  return {"model",   "safetensors, GGUF, ONNX, .npy, configurations, tokenizers and chat templates",  model_seeds,
          run_model, {ErrorKind::bad_input, ErrorKind::unsupported, ErrorKind::io, ErrorKind::usage}, 4_KiB};
}

} // namespace baregpu::fuzz
