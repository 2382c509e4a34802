#include "tensor/models/value.hpp"

#include "base/fail.hpp"
#include "tensor/models/input_file.hpp"

#include <nlohmann/json.hpp>

namespace baregpu::models {

struct Value::Items {
  std::vector<Value> values;
  std::vector<std::string> keys;
};

namespace {

[[noreturn]] void fail_kind(const Value& value, std::string_view name, std::string_view wanted) {
  if (!value.is_set()) fail(ErrorKind::bad_input, "{} is missing", name);
  fail(ErrorKind::bad_input, "{} is not {}", name, wanted);
}

/// Takes the parser's events, so that the limits apply before memory is spent.
class Builder {
public:
  Value take() { return std::move(root_); }

  bool null() { return add(Value::null()); }
  bool boolean(bool truth) { return add(Value::boolean(truth)); }
  bool number_integer(std::int64_t number) { return add(Value::integer(number)); }
  bool number_unsigned(std::uint64_t number) {
    return add(number > INT64_MAX ? Value::real(static_cast<double>(number)) : Value::integer(number));
  }
  bool number_float(double number, const std::string& /*text*/) { return add(Value::real(number)); }
  bool string(const std::string& text) { return add(Value::text(text)); }
  bool binary(const nlohmann::json::binary_t& /*bytes*/) { return false; }
  bool key(const std::string& text) {
    key_ = text;
    return true;
  }
  bool start_object(std::size_t /*size*/) { return open(Value::object()); }
  bool start_array(std::size_t /*size*/) { return open(Value::list()); }
  bool end_object() { return end_array(); }
  bool end_array() {
    open_.pop_back();
    return true;
  }
  bool parse_error(std::size_t /*position*/, const std::string& /*token*/, const std::exception& error) {
    const std::string_view message = error.what();
    fail(ErrorKind::bad_input, "invalid JSON: {}", message.substr(message.find(']') + 2, 200));
  }

private:
  bool add(Value value) {
    if (++count_ > max_values) fail(ErrorKind::bad_input, "the JSON is past the limit of {} values", max_values);
    if (open_.empty()) {
      root_ = std::move(value);
    } else if (open_.back().is(Value::Kind::list)) {
      open_.back().append(std::move(value));
    } else {
      open_.back().append(key_, std::move(value));
    }
    return true;
  }

  bool open(const Value& container) {
    if (open_.size() == max_nesting) fail(ErrorKind::bad_input, "JSON nesting is past the limit of {}", max_nesting);
    add(container);
    open_.push_back(container);
    return true;
  }

  Value root_;
  std::vector<Value> open_;
  std::string key_;
  std::uint64_t count_ = 0;
};

} // namespace

Value Value::null() { return Value(Kind::null); }

Value Value::boolean(bool truth) {
  Value value(Kind::boolean);
  value.integer_ = truth ? 1 : 0;
  return value;
}

Value Value::integer(std::int64_t number) {
  Value value(Kind::integer);
  value.integer_ = number;
  return value;
}

Value Value::real(double number) {
  Value value(Kind::real);
  value.real_ = number;
  return value;
}

Value Value::text(std::string characters) {
  Value value(Kind::text);
  value.text_ = std::move(characters);
  return value;
}

Value Value::list(std::vector<Value> items) {
  Value value(Kind::list);
  value.items_ = std::make_shared<Items>(Items{std::move(items)});
  return value;
}

Value Value::object() {
  Value value = list();
  value.kind_ = Kind::object;
  return value;
}

bool Value::is_true() const { return integer_ != 0 || real_ != 0 || !text_.empty() || !items().empty(); }

std::int64_t Value::as_integer(std::string_view name) const {
  if (kind_ != Kind::integer) fail_kind(*this, name, "a whole number below 2^63");
  return integer_;
}

double Value::as_real(std::string_view name) const {
  if (!is_number()) fail_kind(*this, name, "a number");
  return kind_ == Kind::real ? real_ : static_cast<double>(integer_);
}

const std::string& Value::as_text(std::string_view name) const {
  if (kind_ != Kind::text) fail_kind(*this, name, "a string");
  return text_;
}

std::span<const Value> Value::as_list(std::string_view name) const {
  if (kind_ != Kind::list) fail_kind(*this, name, "a list");
  return items_->values;
}

std::span<const Value> Value::items() const { return items_ ? items_->values : std::span<const Value>(); }
std::span<const std::string> Value::keys() const { return items_ ? items_->keys : std::span<const std::string>(); }

const Value& Value::operator[](std::string_view key) const {
  static const Value undefined;
  for (std::size_t i = keys().size(); i-- > 0;) {
    if (items_->keys[i] == key) return items_->values[i];
  }
  return undefined;
}

Value Value::otherwise(const Value& other) const { return is_set() ? *this : other; }

void Value::append(Value item) { items_->values.push_back(std::move(item)); }

void Value::append(std::string key, Value item) {
  items_->keys.push_back(std::move(key));
  items_->values.push_back(std::move(item));
}

void Value::set(std::string_view key, Value item) {
  for (std::size_t i = keys().size(); i-- > 0;) {
    if (items_->keys[i] != key) continue;
    items_->values[i] = std::move(item);
    return;
  }
  append(std::string(key), std::move(item));
}

Value parse_json(std::string_view text, std::string_view name) {
  Builder builder;
  try {
    nlohmann::json::sax_parse(text, &builder);
  } catch (const Error& error) {
    throw error.within(name);
  }
  Value root = builder.take();
  if (!root.is(Value::Kind::object)) fail(ErrorKind::bad_input, "{} is not a JSON object", name);
  return root;
}

Value read_json(const std::string& path) { return parse_json(read_text(path), path); }

std::string quote_json(std::string_view text) {
  return nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

} // namespace baregpu::models
