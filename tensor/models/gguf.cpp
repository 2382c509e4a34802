#include "base/fail.hpp"
#include "tensor/models/catalog.hpp"

#include <algorithm>

namespace baregpu::models {
namespace {

constexpr std::string_view magic = "GGUF";
constexpr std::uint64_t max_keys = 1 << 16;
constexpr std::uint64_t max_axes = 4;

enum class ValueType : std::uint32_t { u8, i8, u16, i16, u32, i32, f32, boolean, string, array, u64, i64, f64 };

Encoding encoding_of(std::uint32_t type, std::string_view tensor) {
  switch (type) {
  case 0: return {.dtype = DType::f32};
  case 1: return {.dtype = DType::f16};
  case 2: return {Quantisation::q4_0};
  case 6: return {Quantisation::q5_0};
  case 8: return {Quantisation::q8_0};
  case 12: return {Quantisation::q4_k};
  case 14: return {Quantisation::q6_k};
  case 24: return {.dtype = DType::i8};
  case 25: return {.dtype = DType::i16};
  case 26: return {.dtype = DType::i32};
  case 27: return {.dtype = DType::i64};
  case 28: return {.dtype = DType::f64};
  case 30: return {.dtype = DType::bf16};
  default: break;
  }
  static const std::map<std::uint32_t, std::string_view> names{
      {3, "Q4_1"},   {7, "Q5_1"},    {9, "Q8_1"},     {10, "Q2_K"},   {11, "Q3_K"},
      {13, "Q5_K"},  {15, "Q8_K"},   {16, "IQ2_XXS"}, {17, "IQ2_XS"}, {18, "IQ3_XXS"},
      {19, "IQ1_S"}, {20, "IQ4_NL"}, {21, "IQ3_S"},   {22, "IQ2_S"},  {23, "IQ4_XS"},
  };
  fail(ErrorKind::unsupported, "tensor {} has the unsupported type {} ({})", tensor, type,
       names.contains(type) ? names.at(type) : "unknown");
}

/// Reads the header from front to back.
class Cursor {
public:
  explicit Cursor(const InputFile& file) : file_(file) {}

  std::uint64_t position() const { return position_; }

  template <typename T> T next() { return load<T>(text_bytes(take(sizeof(T)))); }
  std::string text() { return std::string(take(next<std::uint64_t>())); }

  template <typename T> std::uint64_t count(std::string_view what, std::uint64_t limit) {
    const std::uint64_t number = next<T>();
    if (number > limit) fail(ErrorKind::bad_input, "the {} count {} is past the limit of {}", what, number, limit);
    return number;
  }

  Value value(ValueType type, std::size_t depth) {
    switch (type) {
    case ValueType::u8: return Value::integer(next<std::uint8_t>());
    case ValueType::i8: return Value::integer(next<std::int8_t>());
    case ValueType::u16: return Value::integer(next<std::uint16_t>());
    case ValueType::i16: return Value::integer(next<std::int16_t>());
    case ValueType::u32: return Value::integer(next<std::uint32_t>());
    case ValueType::i32: return Value::integer(next<std::int32_t>());
    case ValueType::u64:
    case ValueType::i64: return Value::integer(next<std::int64_t>());
    case ValueType::f32: return Value::real(next<float>());
    case ValueType::f64: return Value::real(next<double>());
    case ValueType::boolean: return Value::boolean(next<std::uint8_t>() != 0);
    case ValueType::string: return Value::text(text());
    case ValueType::array: return array(depth);
    }
    fail(ErrorKind::bad_input, "the metadata has the unknown type {}", static_cast<std::uint32_t>(type));
  }

private:
  Value array(std::size_t depth) {
    if (depth == max_nesting) fail(ErrorKind::bad_input, "array nesting is past the limit of {}", max_nesting);
    const auto type = next<ValueType>();
    const std::uint64_t length = count<std::uint64_t>("array item", values_left_);
    values_left_ -= length;
    Value list = Value::list();
    for (std::uint64_t i = 0; i < length; ++i) list.append(value(type, depth + 1));
    return list;
  }

  std::string_view take(std::uint64_t size) {
    if (!fits_within(position_, size, max_text_size))
      fail(ErrorKind::bad_input, "a length of {} takes the header past the limit of {} bytes", size, max_text_size);
    if (!fits_within(position_, size, file_.size()))
      fail(ErrorKind::bad_input, "truncated: the header needs {} bytes at {}, past the file's end", size, position_);
    if (position_ + size > buffer_start_ + buffer_.size()) {
      buffer_start_ = position_;
      buffer_ = file_.text(position_, std::min(std::max(size, 256_KiB), file_.size() - position_));
    }
    position_ += size;
    return std::string_view(buffer_).substr(position_ - size - buffer_start_, size);
  }

  const InputFile& file_;
  std::string buffer_;
  std::uint64_t buffer_start_ = 0;
  std::uint64_t position_ = magic.size();
  std::uint64_t values_left_ = max_values;
};

Gguf parse(const InputFile& file) {
  Cursor cursor(file);
  const auto version = cursor.next<std::uint32_t>();
  if (version != 2 && version != 3)
    fail(ErrorKind::unsupported, "GGUF version {} is not supported, only 2 and 3 in little-endian order", version);
  const std::uint64_t tensor_count = cursor.count<std::uint64_t>("tensor", max_tensors);
  const std::uint64_t key_count = cursor.count<std::uint64_t>("metadata key", max_keys);

  Gguf gguf{.metadata = Value::object()};
  for (std::uint64_t i = 0; i < key_count; ++i) {
    std::string key = cursor.text();
    gguf.metadata.append(std::move(key), cursor.value(cursor.next<ValueType>(), 0));
  }
  if (const Value& parts = gguf.metadata["split.count"]; parts.is_set() && parts.as_integer("split.count") > 1)
    fail(ErrorKind::unsupported, "this is one part of a split GGUF model; merge the parts first");

  for (std::uint64_t i = 0; i < tensor_count; ++i) {
    const std::string name = cursor.text();
    StoredTensor tensor{.path = file.path(), .shape = Shape(cursor.count<std::uint32_t>("dimension", max_axes))};
    // The file lists the innermost axis first.
    for (std::size_t axis = tensor.shape.size(); axis-- > 0;) tensor.shape[axis] = cursor.next<std::int64_t>();
    tensor.encoding = encoding_of(cursor.next<std::uint32_t>(), name);
    tensor.offset = cursor.next<std::uint64_t>();
    tensor.size = stored_size(name, tensor.shape, tensor.encoding);
    add_tensor(gguf.tensors, name, std::move(tensor));
  }

  const std::int64_t alignment =
      gguf.metadata["general.alignment"].otherwise(Value::integer(32)).as_integer("general.alignment");
  if (alignment <= 0 || !std::has_single_bit(static_cast<std::uint64_t>(alignment)))
    fail(ErrorKind::bad_input, "general.alignment is {}, not a power of two", alignment);
  const std::uint64_t data_start = align_up(cursor.position(), alignment);
  for (auto& [name, tensor] : gguf.tensors) {
    if (tensor.offset > UINT64_MAX - data_start) fail(ErrorKind::bad_input, "the offset of tensor {} overflows", name);
    tensor.offset += data_start;
  }
  check_placement(gguf.tensors, file.size());
  for (const auto& [name, tensor] : gguf.tensors) {
    if (tensor.offset % alignment != 0) fail(ErrorKind::bad_input, "the offset of tensor {} is not aligned", name);
  }
  return gguf;
}

} // namespace

bool is_gguf(const InputFile& file) { return file.text(0, magic.size()) == magic; }

Gguf read_gguf(const InputFile& file) {
  try {
    return parse(file);
  } catch (const Error& error) {
    throw error.within(file.path());
  }
}

} // namespace baregpu::models
