#pragma once

#include "base/bytes.hpp"

/// The smallest files that pass as models.
namespace baregpu::fuzz {

/// The weights of both families, for the configurations below.
Bytes safetensors_seed();
/// With a tokenizer of SentencePiece's kind, or else a byte-level one.
Bytes gguf_seed(bool has_scores);
/// Its external data are the first bytes of a file named "data".
Bytes onnx_seed();

/// An index that has the GPT-2 weights in a file named "shard".
std::string index_seed();
extern const std::string_view gpt2_config_seed;
extern const std::string_view llama_config_seed;
extern const std::string_view settings_seed;
extern const std::string_view byte_level_tokenizer_seed;
extern const std::string_view sentencepiece_tokenizer_seed;
std::vector<std::string_view> template_seeds();

} // namespace baregpu::fuzz
