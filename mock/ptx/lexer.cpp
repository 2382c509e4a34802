#include "mock/ptx/lexer.hpp"

#include "mock/ptx/float_format.hpp"

#include <bit>
#include <charconv>

namespace baregpu::mock::ptx {
namespace {

constexpr unsigned max_expression_depth = 64;
constexpr std::size_t max_token_size = 64 << 10;

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_' || c == '$'; }

u64 parse_digits(const Token& token, std::string_view digits, int base) {
  u64 value = 0;
  const auto [stop, error] = std::from_chars(digits.begin(), digits.end(), value, base);
  if (error != std::errc{} || stop != digits.end()) fail_at(token.line, "{:.40} is not a 64-bit number", token.text);
  return value;
}

Literal parse_number(const Token& token) {
  std::string_view text = token.text;
  const char prefix = text.size() > 2 && text[0] == '0' ? static_cast<char>(text[1] | 0x20) : '\0';
  if (prefix == 'f' && text.size() == 10) return {Format::f32, parse_digits(token, text.substr(2), 16)};
  if (prefix == 'd' && text.size() == 18) return {Format::f64, parse_digits(token, text.substr(2), 16)};
  if (prefix != 'x' && text.find_first_of(".eE") != std::string_view::npos) {
    double value = 0;
    const auto [stop, error] = std::from_chars(text.begin(), text.end(), value);
    if (error != std::errc{} || stop != text.end()) fail_at(token.line, "{:.40} is not a number", text);
    return {Format::f64, std::bit_cast<u64>(value)};
  }
  if (text.ends_with('U')) text.remove_suffix(1);
  if (prefix == 'x' || prefix == 'b') return {.bits = parse_digits(token, text.substr(2), prefix == 'x' ? 16 : 2)};
  return {.bits = parse_digits(token, text, text[0] == '0' ? 8 : 10)};
}

/// Zero for what is not a binary operator.
unsigned precedence(std::string_view symbol) {
  if (symbol == "*" || symbol == "/") return 6;
  if (symbol == "+" || symbol == "-") return 5;
  if (symbol == "<<" || symbol == ">>") return 4;
  if (symbol == "&") return 3;
  if (symbol == "^") return 2;
  return symbol == "|" ? 1 : 0;
}

u64 evaluate(const Token& operation, u64 left, u64 right) {
  switch (operation.text[0]) {
  case '*': return left * right;
  case '+': return left + right;
  case '-': return left - right;
  case '<': return left << (right & 63);
  case '>': return static_cast<s64>(left) >> (right & 63);
  case '&': return left & right;
  case '^': return left ^ right;
  case '|': return left | right;
  default:
    if (right == 0) fail_at(operation.line, "division by zero");
    return right == UINT64_MAX ? -left : static_cast<s64>(left) / static_cast<s64>(right);
  }
}

} // namespace

u64 Literal::as(Type type) const {
  if (type.is_pred()) return bits != 0 ? UINT32_MAX : 0;
  if (format == Format::signed_integer) {
    if (type != type::f32 && type != type::f64) return bits;
    return narrow(static_cast<double>(static_cast<s64>(bits)), type.format);
  }
  const Format wanted = type.is_float() ? type.format : type.bits == 64 ? Format::f64 : Format::f32;
  return wanted == format ? bits : narrow(widen(bits, format), wanted);
}

Lexer::Lexer(std::string_view text) : text_(text) { next(); }

void Lexer::skip_blanks() {
  for (;;) {
    const char c = at(0);
    if (c == '#' || (c == '/' && at(1) == '/')) {
      position_ = std::min(text_.find('\n', position_), text_.size());
    } else if (c == '/' && at(1) == '*') {
      const std::size_t end = text_.find("*/", position_ + 2);
      if (end == std::string_view::npos) fail_at(line_, "a comment never ends");
      for (; position_ < end + 2; ++position_) line_ += at(0) == '\n';
    } else if (c == ' ' || (c >= '\t' && c <= '\r')) {
      line_ += c == '\n';
      ++position_;
    } else {
      return;
    }
  }
}

void Lexer::scan_name(bool with_dots) {
  bool has_dot = !with_dots;
  for (++position_;; ++position_) {
    if (with_dots && at(0) == '.')
      has_dot = true;
    else if (has_dot && at(0) == ':' && at(1) == ':')
      ++position_;
    else if (!is_letter(at(0)) && !is_digit(at(0)))
      return;
  }
}

void Lexer::scan_number() {
  const bool is_decimal = !is_letter(at(1)) || (at(1) | 0x20) == 'e';
  while (is_letter(at(0)) || is_digit(at(0)) || at(0) == '.') {
    const bool has_sign = is_decimal && (at(0) | 0x20) == 'e' && (at(1) == '-' || at(1) == '+');
    position_ += has_sign ? 2 : 1;
  }
}

Token::Kind Lexer::scan() {
  const char c = at(0);
  // A C string's terminator may end the text.
  if (position_ + (c == '\0') >= text_.size()) return Token::end;
  if (is_digit(c) || (c == '.' && is_digit(at(1)))) {
    scan_number();
    return Token::number;
  }
  if (is_letter(c) || c == '%' || c == '.') {
    scan_name(c != '.');
    return c == '.' ? Token::directive : Token::word;
  }
  if (c == '"') {
    for (++position_; at(0) != '"'; position_ += at(0) == '\\' ? 2 : 1) {
      if (at(0) == '\n' || at(0) == '\0') fail_at(line_, "a string never ends");
    }
    ++position_;
    return Token::string;
  }
  if (c <= ' ' || c > '~') fail_at(line_, "unexpected byte {:#04x}", static_cast<u8>(c));
  position_ += (c == '<' || c == '>') && at(1) == c ? 2 : 1;
  return Token::symbol;
}

Token Lexer::next() {
  const Token taken = token_;
  skip_blanks();
  const std::size_t start = position_;
  const Token::Kind kind = scan();
  if (position_ - start > max_token_size) fail_at(line_, "a token is longer than {} bytes", max_token_size);
  token_ = {kind, text_.substr(start, position_ - start), line_};
  return taken;
}

bool Lexer::accept(std::string_view text) {
  if (token_.text != text) return false;
  next();
  return true;
}

void Lexer::expect(std::string_view text) {
  if (!accept(text)) fail_expected(fmt::format("'{}'", text));
}

Token Lexer::expect(Token::Kind kind, std::string_view what) {
  if (token_.kind != kind) fail_expected(what);
  return next();
}

void Lexer::fail_expected(std::string_view what) const {
  if (token_.kind == Token::end) fail_at(token_.line, "expected {}, but the text ends", what);
  if (token_.kind == Token::string) fail_at(token_.line, "expected {}, found a string", what);
  fail_at(token_.line, "expected {}, found '{:.40}'", what, token_.text);
}

u64 Lexer::count(std::string_view what, u64 limit) {
  const Token token = expect(Token::number, what);
  const Literal value = parse_number(token);
  if (value.format != Format::signed_integer || value.bits > limit) {
    fail_at(token.line, "{} must be an integer up to {}", what, limit);
  }
  return value.bits;
}

Literal Lexer::unary(unsigned depth) {
  if (depth > max_expression_depth) fail_at(token_.line, "an expression is nested too deeply");
  if (accept("+")) return unary(depth + 1);
  if (accept("~")) return {.bits = ~unary(depth + 1).bits};
  if (accept("!")) return {.bits = unary(depth + 1).bits == 0};
  if (accept("WARP_SZ")) return {.bits = 32};
  if (accept("-")) {
    const auto [format, bits] = unary(depth + 1);
    if (format == Format::signed_integer) return {format, -bits};
    return {format, bits ^ (u64{1} << (format == Format::f32 ? 31 : 63))};
  }
  if (!accept("(")) return parse_number(expect(Token::number, "a number"));
  const Literal value = binary(0, depth + 1);
  expect(")");
  return value;
}

Literal Lexer::binary(unsigned least_precedence, unsigned depth) {
  Literal left = unary(depth);
  while (precedence(token_.text) > least_precedence) {
    const Token operation = next();
    const Literal right = binary(precedence(operation.text), depth + 1);
    if (left.format != Format::signed_integer || right.format != Format::signed_integer) {
      fail_at(operation.line, "only integers can be combined with '{}'", operation.text);
    }
    left.bits = evaluate(operation, left.bits, right.bits);
  }
  return left;
}

} // namespace baregpu::mock::ptx
