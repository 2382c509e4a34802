#pragma once

#include "mock/ptx/syntax.hpp"

namespace baregpu::mock::ptx {

struct Token {
  enum Kind : u8 {
    end,
    word,      ///< An identifier or an opcode, dots included.
    directive, ///< A dot and a name.
    number,
    string, ///< With its quotes.
    symbol,
  };
  Kind kind = end;
  std::string_view text;
  u32 line = 1;
};

/// Reads tokens, one ahead, and constant expressions.
class Lexer {
public:
  explicit Lexer(std::string_view text);

  const Token& peek() const { return token_; }
  Token next();
  /// Takes the next token if it is `text`.
  bool accept(std::string_view text);
  void expect(std::string_view text);
  Token expect(Token::Kind kind, std::string_view what);
  [[noreturn]] void fail_expected(std::string_view what) const;

  Literal expression() { return binary(0, 0); }
  /// An integer with no operators, up to `limit`.
  u64 count(std::string_view what, u64 limit);

private:
  char at(std::size_t ahead) const { return position_ + ahead < text_.size() ? text_[position_ + ahead] : '\0'; }
  void skip_blanks();
  Token::Kind scan();
  void scan_name(bool with_dots);
  void scan_number();
  Literal unary(unsigned depth);
  Literal binary(unsigned least_precedence, unsigned depth);

  std::string_view text_;
  std::size_t position_ = 0;
  u32 line_ = 1;
  Token token_;
};

} // namespace baregpu::mock::ptx
