#include "base/fail.hpp"
#include "tensor/models/template.hpp"

#include <algorithm>
#include <cctype>
#include <optional>

namespace baregpu::models::jinja {
namespace {

constexpr std::uint64_t max_cost = 1 << 21;
constexpr std::string_view spaces = " \t\n\v\f\r";

std::string to_json(const Value& value, Budget& budget) {
  if (value.is(Value::Kind::text)) return quote_json(value.as_text(""));
  if (value.is(Value::Kind::boolean)) return value.is_true() ? "true" : "false";
  if (value.is_number()) return to_text(value, budget);
  if (!value.is_set()) return "null";
  std::string members;
  for (std::size_t i = 0; i < value.items().size(); ++i) {
    budget.spend(value.items()[i]);
    if (i > 0) members += ", ";
    if (value.is(Value::Kind::object)) members += quote_json(value.keys()[i]) + ": ";
    members += to_json(value.items()[i], budget);
  }
  return value.is(Value::Kind::object) ? "{" + members + "}" : "[" + members + "]";
}

bool are_equal(const Value& a, const Value& b, Budget& budget) {
  return a.kind() == b.kind() && to_json(a, budget) == to_json(b, budget);
}

bool contains(const Value& container, const Value& part, Budget& budget) {
  if (container.is(Value::Kind::text))
    return container.as_text("").find(part.as_text("what 'in' looks for")) != std::string::npos;
  return std::ranges::any_of(items_of(container), [&](const Value& item) { return are_equal(item, part, budget); });
}

Value operate_on_integers(std::string_view name, std::int64_t a, std::int64_t b) {
  if (name == "<") return Value::boolean(a < b);
  if (name == "<=") return Value::boolean(a <= b);
  if (name == ">") return Value::boolean(a > b);
  if (name == ">=") return Value::boolean(a >= b);
  if (std::max(a, b) > INT32_MAX || std::min(a, b) < INT32_MIN)
    fail(ErrorKind::bad_input, "an operand of {} is past the limit of 32 bits", name);
  if (name == "+") return Value::integer(a + b);
  if (name == "-") return Value::integer(a - b);
  if (name == "*") return Value::integer(a * b);
  if (b == 0) fail(ErrorKind::bad_input, "division by zero");
  const std::int64_t remainder = ((a % b) + b) % b;
  return Value::integer(name == "%" ? remainder : (a - remainder) / b);
}

bool passes(std::string_view test, const Value& subject, const Value& argument, Budget& budget) {
  if (test == "defined") return !subject.is(Value::Kind::undefined);
  if (test == "undefined") return subject.is(Value::Kind::undefined);
  if (test == "none") return subject.is(Value::Kind::null);
  if (test == "string") return subject.is(Value::Kind::text);
  if (test == "mapping") return subject.is(Value::Kind::object);
  if (test == "number" || test == "integer") return subject.is_number();
  if (test == "boolean") return subject.is(Value::Kind::boolean);
  if (test == "true" || test == "false")
    return subject.is(Value::Kind::boolean) && subject.is_true() == (test == "true");
  if (test == "iterable" || test == "sequence")
    return subject.kind() >= Value::Kind::text || subject.is(Value::Kind::undefined);
  if (test == "even" || test == "odd") return (subject.as_integer(test) % 2 == 0) == (test == "even");
  if (test == "equalto" || test == "eq" || test == "==") return are_equal(subject, argument, budget);
  if (test == "ne" || test == "!=") return !are_equal(subject, argument, budget);
  if (test == "in") return contains(argument, subject, budget);
  fail(ErrorKind::unsupported, "the test {} is not supported", test);
}

Value joined(std::span<const Value> items, const Value& separator, Budget& budget) {
  std::string text;
  for (const Value& item : items) {
    if (&item != items.data()) text += to_text(separator, budget);
    text += to_text(item, budget);
  }
  return Value::text(std::move(text));
}

std::vector<Value> split_text(std::string_view text, const Value& separator) {
  const bool at_spaces = !separator.is_set();
  const std::string mark = at_spaces ? " " : separator.as_text("a separator");
  if (mark.empty()) fail(ErrorKind::bad_input, "a separator is empty");
  std::vector<Value> parts;
  while (true) {
    const std::size_t at = at_spaces ? text.find_first_of(spaces) : text.find(mark);
    if (!at_spaces || !text.substr(0, at).empty()) parts.push_back(Value::text(std::string(text.substr(0, at))));
    if (at == std::string_view::npos) return parts;
    text.remove_prefix(at + mark.size());
  }
}

Value stripped(std::string text, std::string_view name, const Value& characters) {
  const std::string_view set = characters.is_set() ? characters.as_text(name) : spaces;
  if (name != "lstrip") text.resize(text.find_last_not_of(set) + 1);
  if (name != "rstrip") text.erase(0, text.find_first_not_of(set));
  return Value::text(std::move(text));
}

Value in_case(std::string text, std::string_view name) {
  bool starts_word = true;
  for (char& character : text) {
    const auto byte = static_cast<unsigned char>(character);
    const bool is_upper = name == "upper" || (name != "lower" && starts_word);
    character = static_cast<char>(is_upper ? std::toupper(byte) : std::tolower(byte));
    starts_word = name == "title" && std::isspace(byte) != 0;
  }
  return Value::text(std::move(text));
}

std::optional<Value> filter_text(std::string_view name, const Value& subject, const Arguments& arguments,
                                 Budget& budget) {
  const auto text = [&] { return to_text(subject, budget); };
  const Value first = arguments.get(0);
  if (name == "string") return Value::text(text());
  if (name == "trim" || name == "strip" || name == "lstrip" || name == "rstrip") return stripped(text(), name, first);
  if (name == "upper" || name == "lower" || name == "title" || name == "capitalize") return in_case(text(), name);
  if (name == "startswith") return Value::boolean(text().starts_with(first.as_text("a prefix")));
  if (name == "endswith") return Value::boolean(text().ends_with(first.as_text("a suffix")));
  if (name == "split" && arguments.positional.size() <= 1) return Value::list(split_text(text(), first));
  if (name == "replace" && arguments.positional.size() == 2)
    return joined(split_text(text(), first), arguments.get(1), budget);
  return std::nullopt;
}

/// select, reject, selectattr and rejectattr.
Value selected(std::string_view name, const Value& subject, const Arguments& arguments, Budget& budget) {
  const bool by_attribute = name.ends_with("attr");
  const Value test = arguments.get(by_attribute ? 1 : 0);
  const Value operand = arguments.get(by_attribute ? 2 : 1);
  Value result = Value::list();
  for (const Value& item : items_of(subject)) {
    const Value tested = by_attribute ? item_of(item, arguments.get(0)) : item;
    const bool holds = test.is_set() ? passes(test.as_text("a test"), tested, operand, budget) : tested.is_true();
    if (holds == name.starts_with("select")) result.append(item);
  }
  return result;
}

std::optional<Value> filter_items(std::string_view name, const Value& subject, const Arguments& arguments,
                                  Budget& budget) {
  if (name == "length" || name == "count") return Value::integer(std::ssize(items_of(subject)));
  if (name == "list" || name == "keys") return Value::list(items_of(subject));
  if (name == "values") return Value::list({subject.items().begin(), subject.items().end()});
  if (name == "first") return item_of(subject, Value::integer(0));
  if (name == "last") return item_of(subject, Value::integer(-1));
  if (name == "reverse") return slice_of(subject, {}, {}, Value::integer(-1));
  if (name == "join" && arguments.named.keys().empty()) return joined(items_of(subject), arguments.get(0), budget);
  if (name == "select" || name == "reject" || name == "selectattr" || name == "rejectattr")
    return selected(name, subject, arguments, budget);
  const Value& attribute = arguments.named["attribute"];
  if (name != "items" && (name != "map" || !attribute.is_set())) return std::nullopt;
  Value result = Value::list();
  for (const Value& item : items_of(subject)) {
    const Value found = name == "map" ? item_of(item, attribute) : item_of(subject, item);
    budget.spend(found);
    result.append(name == "map" ? found : Value::list({item, found}));
  }
  return result;
}

} // namespace

void Budget::spend(const Value& result) {
  const auto text_cost = [](const Value& value) {
    return value.is(Value::Kind::text) ? value.as_text("").size() / 16 : 0;
  };
  spent_ += 1 + result.items().size() + text_cost(result);
  for (const Value& item : result.items()) spent_ += text_cost(item);
  if (spent_ > max_cost) fail(ErrorKind::bad_input, "its work is past the limit of {} steps", max_cost);
}

Value Arguments::get(std::size_t position, std::string_view name) const {
  return position < positional.size() ? positional[position] : named[name];
}

std::string to_text(const Value& value, Budget& budget) {
  budget.spend(value);
  switch (value.kind()) {
  case Value::Kind::undefined: return "";
  case Value::Kind::null: return "None";
  case Value::Kind::boolean: return value.is_true() ? "True" : "False";
  case Value::Kind::integer: return std::to_string(value.as_integer(""));
  case Value::Kind::text: return value.as_text("");
  default: fail(ErrorKind::unsupported, "printing a list, a mapping or a fraction is not supported");
  }
}

std::vector<Value> items_of(const Value& value) {
  if (value.is(Value::Kind::list) || value.is(Value::Kind::undefined))
    return {value.items().begin(), value.items().end()};
  std::vector<Value> items;
  for (const std::string& key : value.keys()) items.push_back(Value::text(key));
  if (value.is(Value::Kind::object)) return items;
  const std::string& text = value.as_text("what is looped over");
  if (text.size() > max_cost) fail(ErrorKind::bad_input, "its work is past the limit of {} steps", max_cost);
  for (std::size_t at = 0, end = 0; at < text.size(); at = end) {
    for (end = at + 1; (text[end] & 0xc0) == 0x80;) ++end;
    items.push_back(Value::text(text.substr(at, end - at)));
  }
  return items;
}

Value item_of(const Value& container, const Value& key) {
  if (key.is(Value::Kind::text)) return container[key.as_text("")];
  if (!container.is(Value::Kind::list) && !container.is(Value::Kind::text)) return {};
  const std::vector<Value> items = items_of(container);
  std::int64_t index = key.as_integer("an index");
  if (index < 0) index += std::ssize(items);
  return index >= 0 && index < std::ssize(items) ? items[index] : Value();
}

Value slice_of(const Value& container, const Value& start, const Value& stop, const Value& step) {
  const std::vector<Value> items = items_of(container);
  const std::int64_t size = std::ssize(items);
  const std::int64_t stride = step.is_set() ? std::clamp(step.as_integer("a step"), -size - 1, size + 1) : 1;
  if (stride == 0) fail(ErrorKind::bad_input, "a slice's step is 0");
  const std::int64_t low = stride > 0 ? 0 : -1;
  const auto bound = [&](const Value& value, bool is_low_if_absent) {
    if (!value.is_set()) return is_low_if_absent ? low : size + low;
    const std::int64_t index = value.as_integer("a slice's bound");
    return std::clamp(index < 0 ? index + size : index, low, size + low);
  };
  const std::int64_t end = bound(stop, stride < 0);
  std::vector<Value> kept;
  for (std::int64_t i = bound(start, stride > 0); stride > 0 ? i < end : i > end; i += stride) kept.push_back(items[i]);
  if (!container.is(Value::Kind::text)) return Value::list(std::move(kept));
  std::string text;
  for (const Value& character : kept) text += character.as_text("");
  return Value::text(std::move(text));
}

Value operate(std::string_view name, const Value& a, const Value& b, Budget& budget) {
  if (name == "==" || name == "!=" || name == "in") return Value::boolean(passes(name, a, b, budget));
  if (name == "~") return Value::text(to_text(a, budget) + to_text(b, budget));
  if (name == "+" && a.is(Value::Kind::text))
    return Value::text(a.as_text("") + b.as_text("what is added to a string"));
  if (name == "+" && a.is(Value::Kind::list)) {
    Value both = Value::list(items_of(a));
    for (const Value& item : b.as_list("what is added to a list")) both.append(item);
    return both;
  }
  return operate_on_integers(name, a.as_integer("an operand"), b.as_integer("an operand"));
}

Value apply_filter(std::string_view name, const Value& subject, const Arguments& arguments, Budget& budget) {
  if (name.starts_with("is ")) return Value::boolean(passes(name.substr(3), subject, arguments.get(0), budget));
  if (name == "safe") return subject;
  if (name == "tojson" && !arguments.named["indent"].is_set()) return Value::text(to_json(subject, budget));
  if (name == "default" || name == "d") {
    const bool is_absent =
        subject.is(Value::Kind::undefined) || (arguments.get(1, "boolean").is_true() && !subject.is_true());
    return is_absent ? arguments.get(0, "default_value") : subject;
  }
  if (name == "get") {
    const Value found = item_of(subject, arguments.get(0));
    return found.is(Value::Kind::undefined) ? arguments.get(1).otherwise(Value::null()) : found;
  }
  if (const auto result = filter_text(name, subject, arguments, budget)) return *result;
  if (const auto result = filter_items(name, subject, arguments, budget)) return *result;
  fail(ErrorKind::unsupported, "the filter or method {} is not supported, or not with these arguments", name);
}

} // namespace baregpu::models::jinja
