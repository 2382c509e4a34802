#include "base/fail.hpp"
#include "base/text.hpp"
#include "tensor/models/input_file.hpp"
#include "tensor/models/tokenizer.hpp"

#include <cmath>

namespace baregpu::models {
namespace {

constexpr std::string_view gpt2_pattern =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
constexpr std::size_t max_steps = 32;

/// Llama 3 and Qwen 2 differ only in how many digits they take at a time.
std::string llama3_pattern(int digits) {
  return fmt::format(R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{{L}}\p{{N}}]?\p{{L}}+|\p{{N}}{{1,{}}})"
                     R"(| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)",
                     digits);
}

enum class Prefix { always, if_absent, if_absent_at_start };

TextStep prefix_step(std::string prefix, Prefix when) {
  return [prefix = std::move(prefix), when](std::string_view piece, bool is_first, std::vector<std::string>& out) {
    const bool adds = when == Prefix::always || (!piece.starts_with(prefix) && (when == Prefix::if_absent || is_first));
    out.push_back((adds ? prefix : "") + std::string(piece));
  };
}

Token token_id(const Value& value, std::string_view name) {
  const std::int64_t id = value.as_integer(name);
  if (id < 0 || id >= max_vocabulary)
    fail(ErrorKind::bad_input, "{}, {}, is negative or past the limit of {}", name, id, max_vocabulary);
  return static_cast<Token>(id);
}

bool is_on_by_default(const Value& flag) { return !flag.is_set() || flag.is_true(); }

void add_metaspace(Tokenizer::Options& options, const Value& step) {
  const std::string& space = step["replacement"].as_text("Metaspace's replacement");
  if (space != "▁") fail(ErrorKind::unsupported, "Metaspace with the replacement {} is not supported", space);
  options.steps.push_back(replace_step(" ", space));
  const Value& scheme = step["prepend_scheme"];
  if (is_on_by_default(step["add_prefix_space"]) && !scheme.is_text("never"))
    options.steps.push_back(
        prefix_step(space, scheme.is_text("first") ? Prefix::if_absent_at_start : Prefix::if_absent));
  if (is_on_by_default(step["split"])) options.steps.push_back(split_step("▁[^▁]*"));
}

/// Normalisers and pre-tokenizers have different names, so one list serves both.
void add_steps(Tokenizer::Options& options, const Value& step) {
  if (!step.is_set()) return;
  if (options.steps.size() > max_steps) fail(ErrorKind::bad_input, "the steps are past the limit of {}", max_steps);
  const std::string& type = step["type"].as_text("a step's type");
  const Value& pattern = step["pattern"];
  if (type == "Sequence") {
    const Value parts = step["normalizers"].otherwise(step["pretokenizers"]);
    for (const Value& part : parts.as_list("a Sequence's steps")) add_steps(options, part);
  } else if (type == "NFC" || type == "NFD" || type == "NFKC" || type == "NFKD") {
    options.steps.push_back(unicode_step(type));
  } else if (type == "Prepend") {
    options.steps.push_back(prefix_step(step["prepend"].as_text("Prepend's text"), Prefix::always));
  } else if (type == "Replace" && pattern["String"].is_set()) {
    options.steps.push_back(
        replace_step(pattern["String"].as_text("Replace's pattern"), step["content"].as_text("Replace's content")));
  } else if (type == "Split" && pattern["Regex"].is_set() && step["behavior"].is_text("Isolated")) {
    options.steps.push_back(split_step(pattern["Regex"].as_text("Split's pattern")));
  } else if (type == "Digits") {
    options.steps.push_back(split_step(step["individual_digits"].is_true() ? R"(\p{N})" : R"(\p{N}+)"));
  } else if (type == "Metaspace") {
    add_metaspace(options, step);
  } else if (type == "ByteLevel") {
    options.is_byte_level = true;
    if (step["add_prefix_space"].is_true()) options.steps.push_back(prefix_step(" ", Prefix::if_absent));
    if (is_on_by_default(step["use_regex"])) options.steps.push_back(split_step(gpt2_pattern));
  } else {
    fail(ErrorKind::unsupported, "the tokenizer's {} step is not supported", type);
  }
}

void add_markers(Tokenizer::Options& options, const Value& processor) {
  if (!processor.is_set() || processor["type"].is_text("ByteLevel")) return;
  const std::string& type = processor["type"].as_text("the post-processor's type");
  if (type == "Sequence") {
    for (const Value& part : processor["processors"].items()) add_markers(options, part);
    return;
  }
  if (type != "TemplateProcessing") fail(ErrorKind::unsupported, "the post-processor {} is not supported", type);
  constexpr std::size_t max_markers = 64;
  std::vector<Token>* side = &options.before;
  for (const Value& part : processor["single"].items()) {
    if (part["Sequence"].is_set()) {
      side = &options.after;
      continue;
    }
    const std::string& name = part["SpecialToken"]["id"].as_text("a special token's name");
    for (const Value& id : processor["special_tokens"][name]["ids"].items()) side->push_back(token_id(id, name));
    if (side->size() > max_markers) fail(ErrorKind::bad_input, "the markers are past the limit of {}", max_markers);
  }
}

void add_vocabulary(Tokenizer& tokenizer, const Value& vocabulary) {
  if (vocabulary.keys().empty()) fail(ErrorKind::bad_input, "the vocabulary is missing or empty");
  for (std::size_t i = 0; i < vocabulary.keys().size(); ++i)
    tokenizer.add_piece(vocabulary.keys()[i], vocabulary.items()[i].as_integer("a token's id"));
}

/// Each is "left right", or a list of the two.
void add_merges(Tokenizer& tokenizer, std::span<const Value> merges) {
  for (std::size_t rank = 0; rank < merges.size(); ++rank) {
    std::string left;
    std::string right;
    if (const auto pair = merges[rank].items(); pair.size() == 2) {
      left = pair[0].as_text("a merge");
      right = pair[1].as_text("a merge");
    } else {
      const std::string& line = merges[rank].as_text("a merge");
      left = line.substr(0, line.find(' ', 1));
      right = line.substr(std::min(left.size() + 1, line.size()));
    }
    if (!tokenizer.add_merge(left, right, static_cast<double>(rank)))
      fail(ErrorKind::bad_input, "merge {} names a token that is not in the vocabulary", rank);
  }
}

AddedToken added_token(const Value& entry, const Value& id) {
  return {entry["content"].as_text("an added token's content"), token_id(id, "an added token's id"),
          entry["special"].is_true(), entry["lstrip"].is_true(), entry["rstrip"].is_true()};
}

Tokenizer from_tokenizer_json(const Value& root, const Value& settings) {
  const Value& model = root["model"];
  if (model["type"].is_set() && !model["type"].is_text("BPE"))
    fail(ErrorKind::unsupported, "only BPE tokenizers are supported, not {}",
         model["type"].as_text("the model's type"));
  if (model["continuing_subword_prefix"].is_true() || model["end_of_word_suffix"].is_true())
    fail(ErrorKind::unsupported, "BPE with a subword prefix or suffix is not supported");
  Tokenizer tokenizer;
  add_vocabulary(tokenizer, model["vocab"]);
  add_merges(tokenizer, model["merges"].as_list("merges"));
  for (const Value& entry : root["added_tokens"].items()) tokenizer.add_token(added_token(entry, entry["id"]));

  Tokenizer::Options& options = tokenizer.options();
  options.has_byte_fallback = model["byte_fallback"].is_true();
  options.prefers_whole_words = model["ignore_merges"].is_true();
  options.fuses_unknown = model["fuse_unk"].is_true();
  if (model["unk_token"].is_set()) options.unknown = tokenizer.find(model["unk_token"].as_text("unk_token"));
  add_steps(options, root["normalizer"]);
  add_steps(options, root["pre_tokenizer"]);
  add_markers(options, root["post_processor"]);

  // This class of transformers lets its settings overrule the post-processor.
  if (settings["tokenizer_class"].is_text("LlamaTokenizer") ||
      settings["tokenizer_class"].is_text("LlamaTokenizerFast")) {
    const auto marker = [&](std::string_view name, bool is_wanted) {
      const Value text = settings[name]["content"].otherwise(settings[name]);
      return is_wanted && text.is_set() ? tokenizer.encode(text.as_text(name), false) : std::vector<Token>();
    };
    if (settings["add_bos_token"].is_set()) options.before = marker("bos_token", settings["add_bos_token"].is_true());
    if (settings["add_eos_token"].is_set()) options.after = marker("eos_token", settings["add_eos_token"].is_true());
  }
  return tokenizer;
}

Tokenizer from_vocabulary_and_merges(const Value& vocabulary, std::string_view lines, const Value& settings) {
  Tokenizer tokenizer;
  add_vocabulary(tokenizer, vocabulary);
  std::vector<Value> merges;
  while (!lines.empty()) {
    const std::size_t length = std::min(lines.find_first_of("\r\n"), lines.size());
    // Byte-level pieces spell blanks with other characters.
    const std::string_view line = trim(lines.substr(0, length));
    lines.remove_prefix(std::min(length + 1, lines.size()));
    if (!line.empty() && !line.starts_with("#version")) merges.push_back(Value::text(std::string(line)));
    if (merges.size() > max_values) fail(ErrorKind::bad_input, "the merges are past the limit of {}", max_values);
  }
  add_merges(tokenizer, merges);

  const Value& added = settings["added_tokens_decoder"];
  for (std::size_t i = 0; i < added.keys().size(); ++i) {
    const auto id = parse_unsigned(added.keys()[i]);
    tokenizer.add_token(added_token(added.items()[i], id ? Value::integer(static_cast<std::int64_t>(*id)) : Value()));
  }
  if (const auto end = tokenizer.find("<|endoftext|>")) tokenizer.add_token({"<|endoftext|>", *end, true});

  Tokenizer::Options& options = tokenizer.options();
  options.is_byte_level = true;
  if (settings["add_prefix_space"].is_true()) options.steps.push_back(prefix_step(" ", Prefix::if_absent));
  const bool is_qwen = settings["tokenizer_class"].is_text("Qwen2Tokenizer");
  if (is_qwen) options.steps.push_back(unicode_step("NFC"));
  options.steps.push_back(split_step(is_qwen ? llama3_pattern(1) : gpt2_pattern));
  return tokenizer;
}

/// A GGUF file only names its pre-tokenizer. True if that one starts a prompt with a marker.
bool choose_gguf_steps(Tokenizer::Options& options, const Value& metadata) {
  const std::string name =
      metadata["tokenizer.ggml.pre"].otherwise(Value::text("default")).as_text("tokenizer.ggml.pre");
  const bool is_llama3 = name == "llama-bpe" || name == "llama3" || name == "llama-v3";
  options.is_byte_level = true;
  options.prefers_whole_words = is_llama3;
  if (is_llama3) {
    options.steps = {split_step(llama3_pattern(3))};
  } else if (name == "qwen2" || name == "deepseek-r1-qwen") {
    options.steps = {unicode_step("NFC"), split_step(llama3_pattern(1))};
  } else if (name == "smollm" || name == "starcoder") {
    options.steps = {split_step(R"(\p{N})"), split_step(gpt2_pattern)};
  } else if (name == "gpt-2" || name == "default") {
    options.steps = {split_step(gpt2_pattern)};
  } else {
    fail(ErrorKind::unsupported, "the pre-tokenizer {} is not supported", name);
  }
  return is_llama3;
}

/// SentencePiece lists no merges: any two pieces may join if they make a third, and the best score goes first.
void add_scored_merges(Tokenizer& tokenizer, std::span<const Value> pieces, std::span<const Value> scores) {
  constexpr std::size_t max_piece_size = 512;
  if (scores.size() != pieces.size()) fail(ErrorKind::bad_input, "the tokens and their scores differ in number");
  for (std::size_t id = 0; id < pieces.size(); ++id) {
    const std::string& piece = pieces[id].as_text("a token");
    const double score = scores[id].as_real("a token's score");
    if (piece.size() > max_piece_size || std::isnan(score))
      fail(ErrorKind::bad_input, "token {} has no score or is past the limit of {} bytes", id, max_piece_size);
    for (std::size_t cut = 1; cut < piece.size(); ++cut)
      tokenizer.add_merge(piece.substr(0, cut), piece.substr(cut), -score);
  }
}

} // namespace

Tokenizer read_tokenizer(const std::string& folder, const Value& settings) {
  const bool is_whole = file_exists(folder + "/tokenizer.json");
  const std::string path = folder + (is_whole ? "/tokenizer.json" : "/vocab.json");
  if (!file_exists(path))
    fail(ErrorKind::bad_input, "{} has neither tokenizer.json nor vocab.json and merges.txt", folder);
  const Value root = read_json(path);
  const std::string merges = is_whole ? "" : read_text(folder + "/merges.txt");
  if (!is_whole && trim(merges).empty()) fail(ErrorKind::bad_input, "{}/merges.txt is empty", folder);
  try {
    return is_whole ? from_tokenizer_json(root, settings) : from_vocabulary_and_merges(root, merges, settings);
  } catch (const Error& error) {
    throw error.within(path);
  }
}

Tokenizer gguf_tokenizer(const Value& metadata) {
  enum TokenType : std::uint8_t { unknown = 2, control = 3, user_defined = 4 };
  const auto entry = [&](const std::string& name) -> const Value& { return metadata["tokenizer.ggml." + name]; };
  const std::string& model = entry("model").as_text("tokenizer.ggml.model");
  const auto pieces = entry("tokens").as_list("tokenizer.ggml.tokens");
  const auto types = entry("token_type").items();
  Tokenizer tokenizer;
  Tokenizer::Options& options = tokenizer.options();
  for (Token id = 0; id < std::ssize(pieces); ++id) {
    const std::string& piece = pieces[id].as_text("a token");
    tokenizer.add_piece(piece, id);
    const std::int64_t type = id < std::ssize(types) ? types[id].as_integer("a token's type") : 0;
    if (type == unknown || type == control || type == user_defined)
      tokenizer.add_token({piece, id, type != user_defined});
    if (type == unknown) options.unknown = id;
  }

  bool adds_start = true;
  if (model == "gpt2") {
    adds_start = choose_gguf_steps(options, metadata);
    add_merges(tokenizer, entry("merges").items());
  } else if (model == "llama") {
    options.has_byte_fallback = true;
    if (is_on_by_default(entry("add_space_prefix"))) options.steps.push_back(prefix_step(" ", Prefix::always));
    options.steps.push_back(replace_step(" ", "▁"));
    add_scored_merges(tokenizer, pieces, entry("scores").as_list("tokenizer.ggml.scores"));
  } else {
    fail(ErrorKind::unsupported, "the tokenizer model {} is not supported", model);
  }
  if (entry("add_bos_token").is_set()) adds_start = entry("add_bos_token").is_true();
  if (adds_start) options.before = {token_id(entry("bos_token_id").otherwise(Value::integer(1)), "bos_token_id")};
  if (entry("add_eos_token").is_true()) options.after = {token_id(entry("eos_token_id"), "eos_token_id")};
  return tokenizer;
}

} // namespace baregpu::models
