#pragma once

#include "tensor/models/architecture.hpp"
#include "tensor/models/tokenizer.hpp"

namespace baregpu::models {

/// All that a model's files say, short of the weights themselves.
struct LanguageModel {
  Architecture architecture;
  Tokenizer tokenizer;
  std::vector<std::int64_t> end_tokens;
  /// What stands for an empty prompt.
  std::optional<std::int64_t> start_token;
  /// Unset if there is none.
  Value chat_template;
  /// The texts that a template may use, such as "bos_token".
  Value special_tokens = Value::object();
};

/// From a Hugging Face folder or a GGUF file.
LanguageModel read_language_model(const std::string& path);

/// A user's message, after the system's if there is one, as the model's chat template writes it.
std::string chat_prompt(const LanguageModel& model, const std::optional<std::string>& system, const std::string& user);

/// The tokens of a prompt, checked against the model's vocabulary and context. `with_markers` adds what the tokenizer
/// puts around raw text, which a chat template writes by itself.
std::vector<Token> encode_prompt(const LanguageModel& model, std::string_view text, bool with_markers);

} // namespace baregpu::models
