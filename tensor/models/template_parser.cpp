#include "base/fail.hpp"
#include "tensor/models/template.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <utility>

namespace baregpu::models::jinja {
namespace {

using Kind = Node::Kind;

constexpr std::size_t max_source_size = 1 << 18;
constexpr int max_height = 128;
constexpr std::string_view tag_spaces = " \t\r\n";
constexpr std::string_view digits = "0123456789";
constexpr std::string_view letters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_0123456789";

/// From the loosest binding to the tightest. `not` lies between "and" and the comparisons.
constexpr std::size_t comparison_level = 2;
const std::array<std::vector<std::string_view>, 6> operators{{
    {"or"},
    {"and"},
    {"==", "!=", "<=", ">=", "<", ">", "in"},
    {"+", "-"},
    {"~"},
    {"*", "//", "%"},
}};

void require_shallow(int height) {
  if (height > max_height) fail(ErrorKind::bad_input, "the nesting is past the limit of {}", max_height);
}

void add_child(Node& node, Node child) {
  node.height = std::max(node.height, child.height + 1);
  require_shallow(node.height);
  node.children.push_back(std::move(child));
}

template <typename... Children> Node make(Kind kind, std::string_view text, Children... children) {
  Node node{kind, std::string(text)};
  (add_child(node, std::move(children)), ...);
  return node;
}

Node constant(Value value) { return {.value = std::move(value)}; }

class Parser {
public:
  explicit Parser(std::string_view source) : source_(source), rest_(source) {}

  /// Statements, up to a tag that starts with one of `ends`, whose first word is left unread.
  Node body(std::initializer_list<std::string_view> ends) {
    require_shallow(++depth_);
    Node sequence{Kind::sequence};
    while (true) {
      add_child(sequence, make(Kind::print, "", constant(Value::text(take_data()))));
      if (rest_.empty() && ends.size() != 0) fail_expected(*std::prev(ends.end()));
      if (rest_.empty()) break;
      const char tag = rest_[1];
      rest_.remove_prefix(rest_.substr(2).starts_with('-') || rest_.substr(2).starts_with('+') ? 3 : 2);
      if (tag == '#') {
        skip_comment();
      } else if (tag == '{') {
        add_child(sequence, make(Kind::print, "", expression()));
        close_tag("}}");
      } else if (std::ranges::count(ends, peek()) != 0) {
        break;
      } else {
        add_child(sequence, statement());
      }
    }
    --depth_;
    return sequence;
  }

private:
  [[noreturn]] void fail_expected(std::string_view what) const {
    const auto line = std::ranges::count(source_.substr(0, source_.size() - rest_.size()), '\n') + 1;
    fail(ErrorKind::bad_input, "line {}: expected {} before '{}'", line, what, rest_.substr(0, 20));
  }

  void skip_spaces() { rest_.remove_prefix(std::min(rest_.find_first_not_of(tag_spaces), rest_.size())); }

  std::string take_data() {
    std::size_t size = 0;
    while (size < rest_.size() && (rest_[size] != '{' || rest_.substr(size + 1, 1).find_first_of("{%#") != 0)) ++size;
    const bool starts_line = rest_.size() == source_.size() || source_[source_.size() - rest_.size() - 1] == '\n';
    std::string data(rest_.substr(0, size));
    rest_.remove_prefix(size);
    const std::string_view mark = rest_.substr(std::min<std::size_t>(2, rest_.size()), 1);
    if (mark == "-") {
      data.resize(data.find_last_not_of(tag_spaces) + 1);
    } else if (!rest_.empty() && rest_[1] != '{' && mark != "+") {
      // The indentation of a statement is dropped.
      const std::size_t kept = data.find_last_not_of(" \t") + 1;
      if (kept == 0 ? starts_line : data[kept - 1] == '\n') data.resize(kept);
    }
    return data;
  }

  void skip_comment() {
    const std::size_t end = rest_.find("#}");
    if (end == std::string_view::npos) fail_expected("the end of the comment");
    rest_.remove_prefix(end > 0 && rest_[end - 1] == '-' ? end - 1 : end);
    close_tag("#}");
  }

  void close_tag(std::string_view closer) {
    skip_spaces();
    const bool strips = rest_.starts_with('-');
    const bool keeps = rest_.starts_with('+');
    if (strips || keeps) rest_.remove_prefix(1);
    if (!rest_.starts_with(closer)) fail_expected(closer);
    rest_.remove_prefix(closer.size());
    if (strips) skip_spaces();
    if (closer != "}}" && !keeps && rest_.starts_with('\n')) rest_.remove_prefix(1);
  }

  /// The next word, number or operator.
  std::string_view peek() {
    skip_spaces();
    if (const std::string_view word = rest_.substr(0, rest_.find_first_not_of(letters)); !word.empty()) return word;
    for (const std::string_view symbol : {"-%}", "+%}", "-}}", "%}", "==", "!=", "<=", ">=", "//"}) {
      if (rest_.starts_with(symbol)) return symbol;
    }
    return rest_.substr(0, 1);
  }

  bool accept(std::string_view token) {
    if (peek() != token) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token)) fail_expected(token);
  }

  std::string_view name() {
    const std::string_view word = peek();
    if (word.find_first_of(letters) != 0) fail_expected("a name");
    rest_.remove_prefix(word.size());
    return word;
  }

  /// Closes the open tag, and parses what follows.
  Node block(std::initializer_list<std::string_view> ends) {
    close_tag("%}");
    return body(ends);
  }

  Node statement() {
    const std::string_view word = name();
    Node node;
    if (word == "if") {
      node = branch();
    } else if (word == "for") {
      node = loop();
    } else if (word == "set") {
      node = make(Kind::assign, "", postfix(primary()));
      const bool is_inline = accept("=");
      add_child(node, is_inline ? expression() : block({"endset"}));
      if (!is_inline) expect("endset");
    } else if (word == "macro") {
      node = macro();
    } else if (word == "generation") {
      node = block({"endgeneration"});
      expect("endgeneration");
    } else if (word == "break" || word == "continue") {
      node = make(Kind::jump, word);
    } else {
      fail(ErrorKind::unsupported, "the statement {} is out of place, or not supported", word);
    }
    close_tag("%}");
    return node;
  }

  Node branch() {
    require_shallow(++depth_);
    Node node = make(Kind::branch, "", expression());
    add_child(node, block({"elif", "else", "endif"}));
    if (accept("elif")) {
      add_child(node, branch());
    } else {
      add_child(node, accept("else") ? block({"endif"}) : Node{Kind::sequence});
      expect("endif");
    }
    --depth_;
    return node;
  }

  Node loop() {
    Node variables = make(Kind::list, "", make(Kind::variable, name()));
    while (accept(",")) add_child(variables, make(Kind::variable, name()));
    expect("in");
    Node node = make(Kind::loop, "", std::move(variables), binary(0));
    add_child(node, accept("if") ? expression() : constant(Value::boolean(true)));
    add_child(node, block({"else", "endfor"}));
    add_child(node, accept("else") ? block({"endfor"}) : Node{Kind::sequence});
    expect("endfor");
    return node;
  }

  Node macro() {
    Node node = make(Kind::macro, name());
    Node parameters{Kind::list};
    expect("(");
    while (another(")", parameters.children.empty())) {
      const std::string_view parameter = name();
      add_child(parameters, make(Kind::keyword, parameter, accept("=") ? expression() : Node()));
    }
    add_child(node, std::move(parameters));
    add_child(node, block({"endmacro"}));
    expect("endmacro");
    return node;
  }

  /// Whether a list with commas goes on. If not, its closing bracket is consumed.
  bool another(std::string_view closer, bool is_first) {
    if (!is_first && peek() != closer) expect(",");
    return !accept(closer);
  }

  Node expression() {
    require_shallow(++depth_);
    Node node = binary(0);
    if (accept("if")) {
      node = make(Kind::branch, "", binary(0), std::move(node));
      add_child(node, accept("else") ? expression() : Node());
    }
    --depth_;
    return node;
  }

  Node binary(std::size_t level) {
    if (level == operators.size()) return filtered();
    int negations = 0;
    while (level == comparison_level && accept("not")) ++negations;
    Node node = binary(level + 1);
    while (true) {
      const bool is_negated = level == comparison_level && accept("not");
      const std::string_view symbol = peek();
      if (is_negated && symbol != "in") fail_expected("in");
      if (std::ranges::count(operators[level], symbol) == 0) break;
      expect(symbol);
      node = make(Kind::operation, symbol, std::move(node), binary(level + 1));
      if (is_negated) node = make(Kind::operation, "not", std::move(node));
    }
    for (; negations > 0; --negations) node = make(Kind::operation, "not", std::move(node));
    return node;
  }

  Node filtered() {
    const bool is_negative = accept("-");
    Node node = postfix(primary());
    if (is_negative) node = make(Kind::operation, "-", constant(Value::integer(0)), std::move(node));
    while (true) {
      if (accept("|")) {
        node = make(Kind::filter, name(), std::move(node));
        if (accept("(")) add_arguments(node);
      } else if (accept("is")) {
        const bool is_negated = accept("not");
        node = make(Kind::filter, "is " + std::string(name()), std::move(node));
        if (accept("(")) add_arguments(node);
        if (peek().find_first_of("'\"0123456789") == 0) add_child(node, primary());
        if (is_negated) node = make(Kind::operation, "not", std::move(node));
      } else {
        return node;
      }
    }
  }

  void add_arguments(Node& node) {
    for (bool is_first = true; another(")", is_first); is_first = false) {
      Node argument = expression();
      if (argument.kind == Kind::variable && accept("=")) argument = make(Kind::keyword, argument.text, expression());
      add_child(node, std::move(argument));
    }
  }

  Node postfix(Node node) {
    while (true) {
      if (accept(".")) {
        const std::string member(name());
        if (accept("(")) {
          node = make(Kind::filter, member, std::move(node));
          add_arguments(node);
        } else {
          node = make(Kind::item, "", std::move(node), constant(Value::text(member)));
        }
      } else if (accept("[")) {
        node = subscript(std::move(node));
      } else if (node.kind == Kind::variable && accept("(")) {
        node.kind = Kind::call;
        add_arguments(node);
      } else {
        return node;
      }
    }
  }

  Node subscript(Node container) {
    const auto bound = [&] { return peek() == ":" || peek() == "]" ? Node() : expression(); };
    Node node = make(Kind::item, "", std::move(container), bound());
    if (accept(":")) {
      node.kind = Kind::slice;
      add_child(node, bound());
      add_child(node, accept(":") ? bound() : Node());
    }
    expect("]");
    return node;
  }

  Node primary() {
    if (peek() == "'" || peek() == "\"") return quoted();
    if (accept("true") || accept("True")) return constant(Value::boolean(true));
    if (accept("false") || accept("False")) return constant(Value::boolean(false));
    if (accept("none") || accept("None")) return constant(Value::null());
    if (peek().find_first_of(digits) == 0) {
      std::int64_t number = 0;
      const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), number);
      if (error != std::errc()) fail_expected("a number below 2^63");
      rest_.remove_prefix(end - rest_.data());
      return constant(Value::integer(number));
    }
    Node node{Kind::list};
    if (accept("(")) {
      add_child(node, expression());
      if (accept(")")) return std::move(node.children.front());
      while (another(")", false)) add_child(node, expression());
    } else if (accept("[")) {
      while (another("]", node.children.empty())) add_child(node, expression());
    } else if (accept("{")) {
      node.kind = Kind::object;
      while (another("}", node.children.empty())) {
        add_child(node, expression());
        expect(":");
        add_child(node, expression());
      }
    } else {
      node = make(Kind::variable, name());
    }
    return node;
  }

  /// Neighbouring strings are one.
  Node quoted() {
    std::string text;
    while (peek() == "'" || peek() == "\"") {
      std::size_t at = 1;
      for (; at < rest_.size() && rest_[at] != rest_[0]; ++at) {
        const bool is_escape = rest_[at] == '\\' && at + 1 < rest_.size();
        const std::size_t escape = is_escape ? std::string_view("ntr\\'\"").find(rest_[++at]) : 0;
        if (escape == std::string_view::npos)
          fail(ErrorKind::unsupported, "the escape \\{} is not supported", rest_[at]);
        text += is_escape ? "\n\t\r\\'\""[escape] : rest_[at];
      }
      if (at == rest_.size()) fail_expected("a string that ends");
      rest_.remove_prefix(at + 1);
    }
    return constant(Value::text(std::move(text)));
  }

  std::string_view source_;
  std::string_view rest_;
  int depth_ = 0;
};

} // namespace

Node parse(std::string_view source) {
  if (source.size() > max_source_size) fail(ErrorKind::bad_input, "it is past the limit of {} bytes", max_source_size);
  if (source.ends_with('\n')) source.remove_suffix(1);
  return Parser(source).body({});
}

} // namespace baregpu::models::jinja
