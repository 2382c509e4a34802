#include "tensor/models/template.hpp"

#include "base/fail.hpp"

#include <array>
#include <ctime>
#include <map>
#include <utility>

namespace baregpu::models::jinja {
namespace {

using Kind = Node::Kind;

constexpr int max_depth = 256;
/// No template can spell this as an attribute.
constexpr std::string_view namespace_mark = " namespace";

Value local_time(const std::string& format) {
  const std::time_t now = std::time(nullptr);
  std::tm parts{};
  ::localtime_r(&now, &parts);
  std::array<char, 256> text{};
  return Value::text({text.data(), std::strftime(text.data(), text.size(), format.c_str(), &parts)});
}

Value loop_state(const std::vector<Value>& items, std::int64_t index) {
  const std::int64_t count = std::ssize(items);
  Value state = Value::object();
  state.append("index0", Value::integer(index));
  state.append("index", Value::integer(index + 1));
  state.append("revindex0", Value::integer(count - index - 1));
  state.append("revindex", Value::integer(count - index));
  state.append("length", Value::integer(count));
  state.append("first", Value::boolean(index == 0));
  state.append("last", Value::boolean(index + 1 == count));
  if (index > 0) state.append("previtem", items[index - 1]);
  if (index + 1 < count) state.append("nextitem", items[index + 1]);
  return state;
}

class Renderer {
public:
  explicit Renderer(const Value& variables) : scopes_{variables, Value::object()} {}

  /// A statement's value is the text that it prints.
  Value evaluate(const Node& node) {
    if (++depth_ > max_depth) fail(ErrorKind::bad_input, "its recursion is past the limit of {}", max_depth);
    Value value = node.kind < Kind::constant ? statement(node) : expression(node);
    budget_.spend(value);
    --depth_;
    return value;
  }

private:
  std::string printed(const Node& node) { return to_text(evaluate(node), budget_); }

  Value statement(const Node& node) {
    const std::vector<Node>& parts = node.children;
    switch (node.kind) {
    case Kind::sequence: {
      std::string text;
      for (std::size_t i = 0; i < parts.size() && jump_.empty(); ++i) text += printed(parts[i]);
      return Value::text(std::move(text));
    }
    case Kind::print: return evaluate(parts[0]);
    case Kind::branch: return evaluate(parts[evaluate(parts[0]).is_true() ? 1 : 2]);
    case Kind::loop: return loop(node);
    case Kind::assign: assign(parts[0], evaluate(parts[1])); break;
    case Kind::macro: macros_[node.text] = &node; break;
    default: jump_ = node.text; break;
    }
    return {};
  }

  Value expression(const Node& node) {
    const auto operand = [&](std::size_t index) { return evaluate(node.children[index]); };
    switch (node.kind) {
    case Kind::variable: return look_up(node.text);
    case Kind::list: return Value::list(arguments_of(node, 0).positional);
    case Kind::object: {
      Value object = Value::object();
      for (std::size_t i = 0; i < node.children.size(); i += 2) object.set(operand(i).as_text("a key"), operand(i + 1));
      return object;
    }
    case Kind::item: return item_of(operand(0), operand(1));
    case Kind::slice: return slice_of(operand(0), operand(1), operand(2), operand(3));
    case Kind::operation: {
      Value left = operand(0);
      if (node.text == "not") return Value::boolean(!left.is_true());
      if (node.text != "and" && node.text != "or") return operate(node.text, left, operand(1), budget_);
      if (left.is_true() == (node.text == "or")) return left;
      return operand(1);
    }
    case Kind::keyword: return operand(0);
    case Kind::call: return call(node.text, arguments_of(node, 0));
    case Kind::filter: return apply_filter(node.text, operand(0), arguments_of(node, 1), budget_);
    default: return node.value;
    }
  }

  Arguments arguments_of(const Node& node, std::size_t first) {
    Arguments arguments;
    for (const Node& child : std::span(node.children).subspan(first)) {
      if (child.kind == Kind::keyword) {
        arguments.named.append(child.text, evaluate(child));
      } else {
        arguments.positional.push_back(evaluate(child));
      }
    }
    return arguments;
  }

  Value look_up(const std::string& name) const {
    for (std::size_t i = scopes_.size(); i-- > 0;) {
      if (const Value& value = scopes_[i][name]; !value.is(Value::Kind::undefined)) return value;
    }
    // Templates ask whether this function is defined.
    return name == "strftime_now" ? Value::boolean(true) : Value();
  }

  /// Only a namespace can change, so keeping those out of stored values rules out cycles and endless depth.
  void require_plain(const Value& value, std::size_t depth) {
    budget_.spend(value);
    if (depth > max_nesting || (depth > 0 && value[namespace_mark].is_set()))
      fail(ErrorKind::bad_input, "a value holds a namespace, or its nesting is past the limit of {}", max_nesting);
    for (const Value& item : value.items()) require_plain(item, depth + 1);
  }

  void assign(const Node& target, Value value) {
    require_plain(value, target.kind == Kind::variable ? 0 : 1);
    if (target.kind == Kind::variable) {
      scopes_.back().set(target.text, std::move(value));
      return;
    }
    Value owner = target.kind == Kind::item ? evaluate(target.children[0]) : Value();
    if (!owner[namespace_mark].is_set())
      fail(ErrorKind::bad_input, "only a variable or a namespace can be assigned to");
    owner.set(evaluate(target.children[1]).as_text("an attribute"), std::move(value));
  }

  void open_scope(const Node& variables, const Value& item) {
    const std::vector<Value> values = variables.children.size() == 1 ? std::vector{item} : items_of(item);
    if (values.size() != variables.children.size()) fail(ErrorKind::bad_input, "a loop cannot unpack an item");
    Value& scope = scopes_.emplace_back(Value::object());
    for (std::size_t i = 0; i < values.size(); ++i) scope.append(variables.children[i].text, values[i]);
  }

  Value loop(const Node& node) {
    const std::vector<Node>& parts = node.children;
    std::vector<Value> items;
    for (const Value& item : items_of(evaluate(parts[1]))) {
      open_scope(parts[0], item);
      if (evaluate(parts[2]).is_true()) items.push_back(item);
      scopes_.pop_back();
    }
    if (items.empty()) return evaluate(parts[4]);
    std::string text;
    for (std::int64_t i = 0; i < std::ssize(items); ++i) {
      open_scope(parts[0], items[i]);
      scopes_.back().append("loop", loop_state(items, i));
      text += printed(parts[3]);
      scopes_.pop_back();
      if (std::exchange(jump_, {}) == "break") break;
    }
    return Value::text(std::move(text));
  }

  Value call_macro(const Node& macro, const Arguments& arguments) {
    Value scope = Value::object();
    for (const Node& parameter : macro.children[0].children) {
      const Value given = arguments.get(scope.keys().size(), parameter.text);
      scope.append(parameter.text, given.is(Value::Kind::undefined) ? evaluate(parameter) : given);
    }
    // A macro sees the template's variables, and not its caller's.
    std::vector<Value> callers = std::exchange(scopes_, {scopes_[0], scopes_[1], scope});
    Value text = evaluate(macro.children[1]);
    scopes_ = std::move(callers);
    return text;
  }

  Value range(const Arguments& arguments) {
    const bool has_start = arguments.positional.size() > 1;
    const std::int64_t stop = arguments.get(has_start ? 1 : 0).as_integer("a range's end");
    const Value step = arguments.get(2).otherwise(Value::integer(1));
    const bool rises = step.as_integer("a range's step") > 0;
    Value numbers = Value::list();
    for (Value at = has_start ? arguments.get(0) : Value::integer(0);; at = operate("+", at, step, budget_)) {
      const std::int64_t number = at.as_integer("a range's start");
      if (rises ? number >= stop : number <= stop) return numbers;
      budget_.spend(at);
      numbers.append(at);
    }
  }

  Value call(const std::string& name, const Arguments& arguments) {
    if (const auto macro = macros_.find(name); macro != macros_.end()) return call_macro(*macro->second, arguments);
    if (name == "raise_exception") fail(ErrorKind::bad_input, "it says: {}", to_text(arguments.get(0), budget_));
    if (name == "strftime_now") return local_time(arguments.get(0).as_text("a time's format"));
    if (name == "range") return range(arguments);
    if (name != "namespace") fail(ErrorKind::unsupported, "the function {} is not supported", name);
    Value space = arguments.named;
    space.append(std::string(namespace_mark), Value::boolean(true));
    return space;
  }

  /// The given variables, the template's own, and then those of each open loop or macro.
  std::vector<Value> scopes_;
  std::map<std::string, const Node*> macros_;
  std::string jump_;
  Budget budget_;
  int depth_ = 0;
};

} // namespace

std::string render(std::string_view source, const Value& variables) {
  return Renderer(variables).evaluate(parse(source)).as_text("the result");
}

} // namespace baregpu::models::jinja
