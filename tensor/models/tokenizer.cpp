#include "tensor/models/tokenizer.hpp"

#include "base/bits.hpp"
#include "base/fail.hpp"
#include "base/text.hpp"

#include <algorithm>
#include <array>
#include <queue>

namespace baregpu::models {
namespace {

constexpr Token merged_away = -1;
constexpr std::string_view stripped_spaces = " \t\n\v\f\r";

/// GPT-2 spells each byte as a visible character: itself if it is one in Latin-1, or else the next from U+0100 on.
const std::array<std::string, 256>& byte_spellings() {
  static const auto table = [] {
    std::array<std::string, 256> spellings;
    unsigned next = 0x100;
    for (unsigned byte = 0; byte < spellings.size(); ++byte) {
      const bool is_visible = (byte > 0x20 && byte < 0x7f) || (byte > 0xa0 && byte != 0xad);
      const unsigned code = is_visible ? byte : next++;
      if (code >= 0x80) spellings[byte] += static_cast<char>(0xc0 | (code >> 6));
      spellings[byte] += static_cast<char>(code < 0x80 ? code : 0x80 | (code & 0x3f));
    }
    return spellings;
  }();
  return table;
}

std::string_view take_character(std::string_view& text) {
  std::size_t size = 1;
  while (size < text.size() && (text[size] & 0xc0) == 0x80) ++size;
  const std::string_view character = text.substr(0, size);
  text.remove_prefix(size);
  return character;
}

std::string spell(std::string_view bytes) {
  std::string spelling;
  for (const char byte : bytes) spelling += byte_spellings()[static_cast<unsigned char>(byte)];
  return spelling;
}

std::string unspell(std::string_view spelling) {
  std::string bytes;
  while (!spelling.empty()) {
    const std::string_view character = take_character(spelling);
    const auto* found = std::ranges::find(byte_spellings(), character);
    if (found == byte_spellings().end()) {
      bytes += character;
    } else {
      bytes += static_cast<char>(found - byte_spellings().begin());
    }
  }
  return bytes;
}

} // namespace

void Tokenizer::add_piece(const std::string& text, std::int64_t id) {
  if (id < 0 || id >= max_vocabulary)
    fail(ErrorKind::bad_input, "the token id {} is negative or past the limit of {}", id, max_vocabulary);
  ids_[text] = static_cast<Token>(id);
  pieces_[static_cast<Token>(id)] = text;
}

void Tokenizer::add_token(AddedToken token) {
  if (!token.text.empty() && is_utf8(token.text)) added_.push_back(std::move(token));
}

std::optional<Token> Tokenizer::find(const std::string& piece) const {
  const auto found = ids_.find(piece);
  return found == ids_.end() ? std::nullopt : std::optional(found->second);
}

bool Tokenizer::add_merge(const std::string& left, const std::string& right, double rank) {
  const auto first = find(left);
  const auto second = first ? find(right) : std::nullopt;
  const auto result = second ? find(left + right) : std::nullopt;
  if (result) merges_[join32(*first, *second)] = {rank, *result};
  return result.has_value();
}

std::vector<Token> Tokenizer::encode(std::string_view text, bool with_markers) const {
  if (!is_utf8(text)) fail(ErrorKind::bad_input, "the prompt is not valid UTF-8");
  std::vector<Token> tokens = with_markers ? options_.before : std::vector<Token>();
  std::size_t done = 0;
  for (std::size_t at = 0; at < text.size();) {
    const AddedToken* longest = nullptr;
    for (const AddedToken& token : added_) {
      if (text.substr(at).starts_with(token.text) && (longest == nullptr || token.text.size() > longest->text.size()))
        longest = &token;
    }
    if (longest == nullptr) {
      ++at;
      continue;
    }
    std::string_view plain = text.substr(done, at - done);
    if (longest->strips_left) plain = plain.substr(0, plain.find_last_not_of(stripped_spaces) + 1);
    encode_plain(plain, done == 0, tokens);
    tokens.push_back(longest->id);
    at += longest->text.size();
    if (longest->strips_right) at = std::min(text.find_first_not_of(stripped_spaces, at), text.size());
    done = at;
  }
  encode_plain(text.substr(done), done == 0, tokens);
  if (with_markers) tokens.insert(tokens.end(), options_.after.begin(), options_.after.end());
  return tokens;
}

void Tokenizer::encode_plain(std::string_view text, bool is_first, std::vector<Token>& out) const {
  if (text.empty()) return;
  std::vector<std::string> words{std::string(text)};
  for (const TextStep& step : options_.steps) {
    std::vector<std::string> next;
    for (const std::string& word : words) step(word, is_first && next.empty(), next);
    words = std::move(next);
  }
  for (std::string& word : words) {
    if (options_.is_byte_level) word = spell(word);
    if (const auto whole = options_.prefers_whole_words ? find(word) : std::nullopt) {
      out.push_back(*whole);
    } else {
      merge(characters_of(word), out);
    }
  }
}

std::vector<Token> Tokenizer::characters_of(std::string_view word) const {
  std::vector<Token> symbols;
  while (!word.empty()) {
    const std::string character(take_character(word));
    if (const auto token = find(character)) {
      symbols.push_back(*token);
      continue;
    }
    std::vector<Token> bytes;
    for (const char byte : options_.has_byte_fallback ? character : "") {
      if (const auto token = find(fmt::format("<0x{:02X}>", static_cast<unsigned char>(byte)))) bytes.push_back(*token);
    }
    const bool is_fused = options_.fuses_unknown && !symbols.empty() && symbols.back() == options_.unknown;
    if (bytes.size() == character.size()) {
      symbols.insert(symbols.end(), bytes.begin(), bytes.end());
    } else if (options_.unknown && !is_fused) {
      symbols.push_back(*options_.unknown);
    }
  }
  return symbols;
}

// SentencePiece takes a whole prompt as one word, so the pairs wait in a heap instead of being searched each time.
void Tokenizer::merge(std::vector<Token> symbols, std::vector<Token>& out) const {
  struct Pair {
    Merge merge;
    int left;
    std::uint64_t key;
    bool operator<(const Pair& other) const {
      return merge.rank != other.merge.rank ? merge.rank > other.merge.rank : left > other.left;
    }
  };
  const auto count = static_cast<int>(symbols.size());
  std::vector<int> next(count);
  std::vector<int> previous(count);
  for (int i = 0; i < count; ++i) {
    next[i] = i + 1;
    previous[i] = i - 1;
  }
  const auto key_at = [&](int left) {
    return join32(symbols[left], next[left] == count ? merged_away : symbols[next[left]]);
  };
  std::priority_queue<Pair> pairs;
  const auto offer = [&](int left) {
    if (const auto found = merges_.find(key_at(left)); found != merges_.end())
      pairs.push({found->second, left, found->first});
  };

  for (int i = 0; i < count; ++i) offer(i);
  while (!pairs.empty()) {
    const auto [merge, left, key] = pairs.top();
    pairs.pop();
    if (key != key_at(left)) continue;
    symbols[left] = merge.result;
    symbols[next[left]] = merged_away;
    next[left] = next[next[left]];
    if (next[left] < count) previous[next[left]] = left;
    if (previous[left] >= 0) offer(previous[left]);
    offer(left);
  }
  for (int i = 0; i < count; i = next[i]) out.push_back(symbols[i]);
}

std::string Tokenizer::decode(Token token) const {
  if (const auto added = std::ranges::find(added_, token, &AddedToken::id); added != added_.end())
    return added->is_special ? "" : added->text;
  const auto found = pieces_.find(token);
  if (found == pieces_.end()) return "";
  const std::string& piece = found->second;
  if (options_.is_byte_level) return unspell(piece);
  if (options_.has_byte_fallback && piece.size() == 6 && piece.starts_with("<0x") && piece.ends_with('>')) {
    if (const auto byte = parse_unsigned(piece.substr(1, 4))) return {static_cast<char>(*byte)};
  }
  std::vector<std::string> text;
  replace_step("▁", " ")(piece, false, text);
  return text.front();
}

} // namespace baregpu::models
