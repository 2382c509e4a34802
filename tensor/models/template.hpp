#pragma once

#include "tensor/models/value.hpp"

/// The part of Jinja that chat templates use, set up as transformers does it. Debian has no C++ library for this.
namespace baregpu::models::jinja {

/// A statement or an expression. The comments give `text` and then the children.
struct Node {
  enum class Kind {
    sequence,  ///< Statements.
    print,     ///< A value.
    branch,    ///< A condition, what follows if it holds, and what if not. Also an expression.
    loop,      ///< A list of variables, the items, a condition, the body, and what follows if there were no items.
    assign,    ///< A variable or an item, and a value.
    macro,     ///< Its name; a list of keywords with their defaults, and the body.
    jump,      ///< "break" or "continue".
    constant,  ///< Has `value`.
    variable,  ///< Its name.
    list,      ///< Items.
    object,    ///< Keys and values, in turn.
    item,      ///< A container and a key.
    slice,     ///< A container, start, stop and step.
    operation, ///< The operator; one operand or two.
    keyword,   ///< An argument's name; its value.
    call,      ///< The name of a function; its arguments.
    filter,    ///< The name of a filter, method or test; its subject and its arguments.
  };

  Kind kind = Kind::constant;
  std::string text;
  std::vector<Node> children;
  Value value;
  int height = 0;
};

Node parse(std::string_view source);
std::string render(std::string_view source, const Value& variables);

/// Stops a template that would run for long, or fill the memory.
class Budget {
public:
  /// A step costs 1, and so does each item or 16 bytes of its result.
  void spend(const Value& result);

private:
  std::uint64_t spent_ = 0;
};

struct Arguments {
  std::vector<Value> positional;
  Value named = Value::object();

  Value get(std::size_t position, std::string_view name = {}) const;
};

// Python's meanings.
std::string to_text(const Value& value, Budget& budget);
std::vector<Value> items_of(const Value& value);
Value item_of(const Value& container, const Value& key);
Value slice_of(const Value& container, const Value& start, const Value& stop, const Value& step);
Value operate(std::string_view name, const Value& a, const Value& b, Budget& budget);
/// A filter, a method, or a test, whose name starts with "is ".
Value apply_filter(std::string_view name, const Value& subject, const Arguments& arguments, Budget& budget);

} // namespace baregpu::models::jinja
