#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace baregpu::models {

/// The most values in one JSON file or GGUF header, and their deepest nesting.
constexpr std::uint64_t max_values = 1 << 22;
constexpr std::size_t max_nesting = 64;

/// What JSON, GGUF metadata and chat templates are made of. Copies of a list or an object share its items.
class Value {
public:
  enum class Kind { undefined, null, boolean, integer, real, text, list, object };

  Value() = default;
  static Value null();
  static Value boolean(bool truth);
  static Value integer(std::int64_t number);
  static Value real(double number);
  static Value text(std::string characters);
  static Value list(std::vector<Value> items = {});
  static Value object();

  Kind kind() const { return kind_; }
  bool is(Kind kind) const { return kind_ == kind; }
  /// Neither undefined nor null.
  bool is_set() const { return kind_ > Kind::null; }
  bool is_number() const { return kind_ == Kind::integer || kind_ == Kind::real; }
  bool is_text(std::string_view text) const { return kind_ == Kind::text && text_ == text; }
  /// As in Python.
  bool is_true() const;

  // Another kind is ErrorKind::bad_input, which blames `name`.
  std::int64_t as_integer(std::string_view name) const;
  double as_real(std::string_view name) const;
  const std::string& as_text(std::string_view name) const;
  std::span<const Value> as_list(std::string_view name) const;

  /// A list's items or an object's values; otherwise empty.
  std::span<const Value> items() const;
  std::span<const std::string> keys() const;
  /// Undefined unless this is an object with that key. The search is linear, and the last of equal keys wins.
  const Value& operator[](std::string_view key) const;
  /// This value if it is set, or else the other.
  Value otherwise(const Value& other) const;

  void append(Value item);
  void append(std::string key, Value item);
  void set(std::string_view key, Value item);

private:
  struct Items;
  explicit Value(Kind kind) : kind_(kind) {}

  Kind kind_ = Kind::undefined;
  std::int64_t integer_ = 0;
  double real_ = 0;
  std::string text_;
  std::shared_ptr<Items> items_;
};

/// Parses an object. A byte-order mark is skipped. Errors blame `name`.
Value parse_json(std::string_view text, std::string_view name);
Value read_json(const std::string& path);
/// A JSON string, with its quotes.
std::string quote_json(std::string_view text);

} // namespace baregpu::models
