#pragma once

#include "tensor/models/value.hpp"

#include <functional>
#include <optional>
#include <unordered_map>

namespace baregpu::models {

using Token = std::int32_t;

constexpr std::int64_t max_vocabulary = 1 << 22;

/// One stage between a text and its words: appends what becomes of `piece`. `is_first` holds at the text's start.
using TextStep = std::function<void(std::string_view piece, bool is_first, std::vector<std::string>& out)>;

/// Makes each match of a regular expression, and each gap between two, a piece of its own.
TextStep split_step(std::string_view pattern);
TextStep replace_step(std::string from, std::string to);
/// "NFC", "NFD", "NFKC" or "NFKD".
TextStep unicode_step(std::string_view form);

/// A token that is found in the text as it stands, before any step.
struct AddedToken {
  std::string text;
  Token id = 0;
  bool is_special = false;
  bool strips_left = false;
  bool strips_right = false;
};

/// Byte-pair encoding, over bytes as in GPT-2 or over characters as in SentencePiece.
class Tokenizer {
public:
  struct Options {
    std::vector<TextStep> steps;
    bool is_byte_level = false;
    /// A character that is no token becomes tokens such as "<0xE2>".
    bool has_byte_fallback = false;
    /// A word that is a token is taken whole, whatever the merges would make of it.
    bool prefers_whole_words = false;
    std::optional<Token> unknown;
    bool fuses_unknown = false;
    /// What goes around a raw prompt.
    std::vector<Token> before;
    std::vector<Token> after;
  };

  Options& options() { return options_; }
  void add_piece(const std::string& text, std::int64_t id);
  void add_token(AddedToken token);
  /// The lowest rank merges first. False if either part or their union is no piece.
  bool add_merge(const std::string& left, const std::string& right, double rank);
  std::optional<Token> find(const std::string& piece) const;

  std::vector<Token> encode(std::string_view text, bool with_markers) const;
  /// A token's bytes, which need not be whole characters. Special tokens, and ids that are no token, have none.
  std::string decode(Token token) const;

private:
  struct Merge {
    double rank;
    Token result;
  };

  void encode_plain(std::string_view text, bool is_first, std::vector<Token>& out) const;
  std::vector<Token> characters_of(std::string_view word) const;
  void merge(std::vector<Token> symbols, std::vector<Token>& out) const;

  Options options_;
  std::unordered_map<std::string, Token> ids_;
  std::unordered_map<Token, std::string> pieces_;
  std::unordered_map<std::uint64_t, Merge> merges_;
  std::vector<AddedToken> added_;
};

/// From tokenizer.json, or else vocab.json and merges.txt. `settings` is tokenizer_config.json.
Tokenizer read_tokenizer(const std::string& folder, const Value& settings);
Tokenizer gguf_tokenizer(const Value& metadata);

bool is_utf8(std::string_view text);

/// Turns bytes that arrive in pieces into whole characters, with U+FFFD for what can never become one.
class Utf8Stream {
public:
  std::string push(std::string_view bytes);
  std::string finish();

private:
  std::string pending_;
};

} // namespace baregpu::models
