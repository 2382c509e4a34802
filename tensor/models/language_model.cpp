#include "tensor/models/language_model.hpp"

#include "base/fail.hpp"
#include "tensor/models/template.hpp"

namespace baregpu::models {
namespace {

Value read_optional_json(const std::string& path) { return file_exists(path) ? read_json(path) : Value::object(); }

/// One id, a list of them, or none.
void add_end_tokens(LanguageModel& model, const Value& ids) {
  if (ids.is_set() && !ids.is(Value::Kind::list)) model.end_tokens.push_back(ids.as_integer("eos_token_id"));
  for (const Value& id : ids.items()) model.end_tokens.push_back(id.as_integer("eos_token_id"));
}

Catalog read_folder_weights(const std::string& folder) {
  const std::string single = folder + "/model.safetensors";
  if (file_exists(single)) return read_safetensors(InputFile(single));
  if (file_exists(single + ".index.json")) return read_safetensors_index(single + ".index.json");
  fail(ErrorKind::bad_input, "{} has neither model.safetensors nor model.safetensors.index.json", folder);
}

Value find_chat_template(const std::string& folder, const Value& settings) {
  if (const std::string path = folder + "/chat_template.jinja"; file_exists(path)) return Value::text(read_text(path));
  for (const Value& entry : settings["chat_template"].items()) {
    if (entry["name"].is_text("default")) return entry["template"];
  }
  return settings["chat_template"];
}

LanguageModel from_folder(const std::string& folder) {
  const Value config = read_json(folder + "/config.json");
  const Value settings = read_optional_json(folder + "/tokenizer_config.json");
  const Value generation = read_optional_json(folder + "/generation_config.json");
  const Value special = read_optional_json(folder + "/special_tokens_map.json");
  const Catalog stored = read_folder_weights(folder);
  LanguageModel model;
  try {
    model.architecture = architecture_from_config(config, stored);
    add_end_tokens(model, generation["eos_token_id"].otherwise(config["eos_token_id"]));
    if (const Value id = generation["bos_token_id"].otherwise(config["bos_token_id"]); id.is_set())
      model.start_token = id.as_integer("bos_token_id");
  } catch (const Error& error) {
    throw error.within(folder);
  }
  model.tokenizer = read_tokenizer(folder, settings);
  model.chat_template = find_chat_template(folder, settings);
  for (const char* name : {"bos_token", "eos_token", "unk_token", "pad_token"}) {
    const Value token = settings[name].otherwise(special[name]);
    if (token.is_set()) model.special_tokens.append(name, token["content"].otherwise(token));
  }
  return model;
}

LanguageModel from_gguf(const Gguf& gguf) {
  const Value& metadata = gguf.metadata;
  LanguageModel model{.architecture = architecture_from_gguf(gguf), .tokenizer = gguf_tokenizer(metadata)};
  for (const char* end : {"eos", "eot", "eom"})
    add_end_tokens(model, metadata[fmt::format("tokenizer.ggml.{}_token_id", end)]);
  if (const Value& id = metadata["tokenizer.ggml.bos_token_id"]; id.is_set())
    model.start_token = id.as_integer("bos_token_id");
  model.chat_template = metadata["tokenizer.chat_template"];
  const auto pieces = metadata["tokenizer.ggml.tokens"].items();
  for (const std::string name : {"bos_token", "eos_token"}) {
    const std::int64_t id = metadata["tokenizer.ggml." + name + "_id"].otherwise(Value::integer(-1)).as_integer(name);
    if (id >= 0 && id < std::ssize(pieces)) model.special_tokens.append(name, pieces[id]);
  }
  return model;
}

} // namespace

LanguageModel read_language_model(const std::string& path) {
  if (is_folder(path)) return from_folder(path);
  const InputFile file(path);
  if (!is_gguf(file))
    fail(ErrorKind::bad_input, "{} is not a model's folder, and lacks the magic of a GGUF file", path);
  const Gguf gguf = read_gguf(file);
  try {
    return from_gguf(gguf);
  } catch (const Error& error) {
    throw error.within(path);
  }
}

std::string chat_prompt(const LanguageModel& model, const std::optional<std::string>& system, const std::string& user) {
  if (!model.chat_template.is_set()) fail(ErrorKind::usage, "this model has no chat template");
  Value messages = Value::list();
  const auto add_message = [&](const char* role, const std::string& content) {
    Value message = Value::object();
    message.append("role", Value::text(role));
    message.append("content", Value::text(content));
    messages.append(message);
  };
  if (system) add_message("system", *system);
  add_message("user", user);

  Value variables = Value::object();
  variables.append("messages", messages);
  variables.append("add_generation_prompt", Value::boolean(true));
  variables.append("tools", Value::null());
  variables.append("documents", Value::null());
  for (const std::string& name : model.special_tokens.keys()) variables.append(name, model.special_tokens[name]);
  try {
    return jinja::render(model.chat_template.as_text("it"), variables);
  } catch (const Error& error) {
    throw error.within("the chat template");
  }
}

std::vector<Token> encode_prompt(const LanguageModel& model, std::string_view text, bool with_markers) {
  const Architecture& architecture = model.architecture;
  const auto checked = [&](std::int64_t token) {
    if (token < 0 || token >= architecture.vocabulary)
      fail(ErrorKind::bad_input, "token {} is outside the model's vocabulary of {}", token, architecture.vocabulary);
    return static_cast<Token>(token);
  };
  std::vector<Token> tokens = model.tokenizer.encode(text, with_markers);
  for (const Token token : tokens) checked(token);
  if (tokens.empty() && !model.start_token)
    fail(ErrorKind::usage, "the prompt is empty, and the model has no start token");
  if (tokens.empty()) tokens.push_back(checked(*model.start_token));
  if (std::ssize(tokens) > architecture.context) {
    fail(ErrorKind::usage, "the prompt has {} tokens, past the model's context limit of {}", tokens.size(),
         architecture.context);
  }
  return tokens;
}

} // namespace baregpu::models
