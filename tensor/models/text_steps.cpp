#include "base/fail.hpp"
#include "tensor/models/tokenizer.hpp"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>
#include <utf8proc.h>

#include <array>
#include <cstdlib>

namespace baregpu::models {
namespace {

constexpr std::string_view replacement_character = "\xef\xbf\xbd";
constexpr std::size_t max_piece_size = 1 << 24;

/// The first character of a text: the bytes that it has which are right, and the bytes that it should have.
struct Sequence {
  std::size_t valid;
  std::size_t needed;
};

Sequence first_sequence(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  if (lead < 0x80) return {1, 1};
  if (lead < 0xc2 || lead > 0xf4) return {0, 1};
  Sequence sequence{1, lead < 0xe0 ? 2U : (lead < 0xf0 ? 3U : 4U)};
  // The second byte's range rules out overlong forms, surrogates and what lies past U+10FFFF.
  unsigned low = lead == 0xe0 ? 0xa0 : (lead == 0xf0 ? 0x90 : 0x80);
  unsigned high = lead == 0xed ? 0x9f : (lead == 0xf4 ? 0x8f : 0xbf);
  for (; sequence.valid < std::min(sequence.needed, text.size()); ++sequence.valid) {
    const auto byte = static_cast<unsigned char>(text[sequence.valid]);
    if (byte < low || byte > high) break;
    low = 0x80;
    high = 0xbf;
  }
  return sequence;
}

std::string describe_pcre_error(int code) {
  std::array<char, 200> message{};
  pcre2_get_error_message(code, reinterpret_cast<PCRE2_UCHAR*>(message.data()), message.size());
  return message.data();
}

void split_by(const pcre2_code* code, std::string_view text, std::vector<std::string>& out) {
  const std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> match(pcre2_match_data_create(1, nullptr),
                                                                                  pcre2_match_data_free);
  for (std::size_t done = 0; done < text.size();) {
    // The first search checks the whole text, and checking again would take quadratic time.
    const std::uint32_t flags = PCRE2_NOTEMPTY | (done == 0 ? 0 : PCRE2_NO_UTF_CHECK);
    const int status =
        pcre2_match(code, reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), done, flags, match.get(), nullptr);
    if (status == PCRE2_ERROR_NOMATCH) {
      out.emplace_back(text.substr(done));
      return;
    }
    if (status < 0) fail(ErrorKind::bad_input, "the tokenizer's pattern failed: {}", describe_pcre_error(status));
    const PCRE2_SIZE* span = pcre2_get_ovector_pointer(match.get());
    if (span[0] > done) out.emplace_back(text.substr(done, span[0] - done));
    out.emplace_back(text.substr(span[0], span[1] - span[0]));
    done = span[1];
  }
}

} // namespace

TextStep split_step(std::string_view pattern) {
  int error = 0;
  PCRE2_SIZE offset = 0;
  const std::shared_ptr<pcre2_code> code(pcre2_compile(reinterpret_cast<PCRE2_SPTR>(pattern.data()), pattern.size(),
                                                       PCRE2_UTF | PCRE2_UCP | PCRE2_NEVER_BACKSLASH_C, &error, &offset,
                                                       nullptr),
                                         pcre2_code_free);
  if (!code)
    fail(ErrorKind::bad_input, "the tokenizer's pattern is invalid at {}: {}", offset, describe_pcre_error(error));
  return [code](std::string_view piece, bool, std::vector<std::string>& out) { split_by(code.get(), piece, out); };
}

TextStep replace_step(std::string from, std::string to) {
  if (from.empty()) fail(ErrorKind::bad_input, "the tokenizer replaces an empty string");
  return [from = std::move(from), to = std::move(to)](std::string_view piece, bool, std::vector<std::string>& out) {
    std::string& result = out.emplace_back();
    for (std::size_t at = piece.find(from); at != std::string_view::npos; at = piece.find(from)) {
      result.append(piece.substr(0, at)).append(to);
      piece.remove_prefix(at + from.size());
      if (result.size() > max_piece_size)
        fail(ErrorKind::bad_input, "the tokenizer grows the text past the limit of {} bytes", max_piece_size);
    }
    result.append(piece);
  };
}

TextStep unicode_step(std::string_view form) {
  const auto options =
      static_cast<utf8proc_option_t>(UTF8PROC_STABLE | (form.ends_with('C') ? UTF8PROC_COMPOSE : UTF8PROC_DECOMPOSE) |
                                     (form.starts_with("NFK") ? UTF8PROC_COMPAT : 0));
  return [options](std::string_view piece, bool, std::vector<std::string>& out) {
    utf8proc_uint8_t* result = nullptr;
    const utf8proc_ssize_t size =
        utf8proc_map(reinterpret_cast<const utf8proc_uint8_t*>(piece.data()), std::ssize(piece), &result, options);
    const std::unique_ptr<void, void (*)(void*)> owner(result, std::free);
    if (size < 0) fail(ErrorKind::bad_input, "cannot normalise the text: {}", utf8proc_errmsg(size));
    out.emplace_back(reinterpret_cast<const char*>(result), size);
  };
}

bool is_utf8(std::string_view text) { return Utf8Stream().push(text) == text; }

std::string Utf8Stream::push(std::string_view bytes) {
  pending_ += bytes;
  std::string whole;
  std::string_view rest = pending_;
  while (!rest.empty()) {
    const auto [valid, needed] = first_sequence(rest);
    if (valid < needed && valid == rest.size()) break;
    whole += valid == needed ? rest.substr(0, valid) : replacement_character;
    rest.remove_prefix(std::max<std::size_t>(valid, 1));
  }
  pending_.erase(0, pending_.size() - rest.size());
  return whole;
}

std::string Utf8Stream::finish() {
  std::string rest(pending_.empty() ? "" : replacement_character);
  pending_.clear();
  return rest;
}

} // namespace baregpu::models
