#include "tensor/npy.hpp"

#include "base/bits.hpp"
#include "base/fail.hpp"
#include "base/file.hpp"
#include "base/text.hpp"

#include <algorithm>
#include <array>

namespace baregpu {
namespace tensor {
namespace {

constexpr std::string_view magic = "\x93NUMPY";
constexpr std::uint64_t header_limit = 1_MiB;
constexpr std::uint64_t size_limit = std::uint64_t{1} << 48;
constexpr std::size_t rank_limit = 64;

constexpr std::array<std::pair<std::string_view, DType>, 12> type_codes{{
    {"b1", DType::boolean},
    {"i1", DType::i8},
    {"u1", DType::u8},
    {"i2", DType::i16},
    {"u2", DType::u16},
    {"i4", DType::i32},
    {"u4", DType::u32},
    {"i8", DType::i64},
    {"u8", DType::u64},
    {"f2", DType::f16},
    {"f4", DType::f32},
    {"f8", DType::f64},
}};

struct Header {
  std::optional<std::string_view> descr;
  std::optional<bool> fortran_order;
  std::optional<std::vector<std::int64_t>> shape;
};

/// Reads the Python dictionary that describes the array.
class HeaderParser {
public:
  explicit HeaderParser(std::string_view text) : rest_(text) {}

  Header parse() {
    Header header;
    expect("{");
    items("}", [&] {
      const std::string_view key = string();
      expect(":");
      if (key == "descr") {
        if (accept("[")) fail(ErrorKind::unsupported, "it holds records, and only plain numbers are supported");
        header.descr = string();
      } else if (key == "fortran_order") {
        header.fortran_order = accept("True");
        if (!*header.fortran_order) expect("False");
      } else if (key == "shape") {
        header.shape = shape();
      } else {
        fail(ErrorKind::bad_input, "its header has the unknown key '{}'", key.substr(0, 40));
      }
    });
    if (!header.descr || !header.fortran_order || !header.shape) {
      fail(ErrorKind::bad_input, "its header lacks one of descr, fortran_order and shape");
    }
    return header;
  }

private:
  bool accept(std::string_view token) {
    rest_ = trim(rest_);
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  [[noreturn]] void fail_expecting(std::string_view what) const {
    fail(ErrorKind::bad_input, "its header is damaged: expected {} before '{}'", what, rest_.substr(0, 20));
  }

  void expect(std::string_view token) {
    if (!accept(token)) fail_expecting(token);
  }

  template <typename Item> void items(std::string_view closer, const Item& item) {
    while (!accept(closer)) {
      item();
      if (!accept(",")) return expect(closer);
    }
  }

  std::string_view string() {
    const std::string_view quote = accept("\"") ? "\"" : "'";
    if (quote == "'") expect(quote);
    const std::string_view text = rest_.substr(0, rest_.find(quote));
    rest_.remove_prefix(text.size());
    expect(quote);
    return text;
  }

  std::vector<std::int64_t> shape() {
    std::vector<std::int64_t> sizes;
    expect("(");
    items(")", [&] {
      const std::string_view digits = rest_.substr(0, rest_.find_first_not_of("0123456789"));
      const auto size = parse_unsigned(digits);
      if (!size || *size > INT64_MAX) fail_expecting("a size");
      if (sizes.size() == rank_limit) fail(ErrorKind::bad_input, "it has more than {} axes", rank_limit);
      sizes.push_back(static_cast<std::int64_t>(*size));
      rest_.remove_prefix(digits.size());
      accept("L"); // Python 2 marked long integers so.
    });
    return sizes;
  }

  std::string_view rest_;
};

DType dtype_named(std::string_view descr) {
  const std::string_view code = descr.substr(std::min(descr.find_first_not_of("<>|="), descr.size()));
  for (const auto& [name, dtype] : type_codes) {
    if (name == code) return dtype;
  }
  fail(ErrorKind::unsupported,
       "its type is '{}', and only booleans, integers and floats of up to 64 bits are supported", descr.substr(0, 40));
}

/// From Fortran order, in which the first axis runs fastest.
Bytes to_c_order(const HostArray& array) {
  const std::size_t width = size_of(array.dtype);
  const std::size_t rank = array.shape.size();
  std::vector<std::uint64_t> strides(rank, width);
  for (std::size_t axis = 1; axis < rank; ++axis) strides[axis] = strides[axis - 1] * array.shape[axis - 1];

  Bytes result(array.bytes.size());
  std::vector<std::int64_t> index(rank);
  std::uint64_t from = 0;
  for (std::size_t to = 0; to < result.size(); to += width) {
    std::memcpy(&result[to], &array.bytes[from], width);
    for (std::size_t axis = rank; axis-- > 0;) {
      from += strides[axis];
      if (++index[axis] < array.shape[axis]) break;
      from -= strides[axis] * std::exchange(index[axis], 0);
    }
  }
  return result;
}

} // namespace

std::uint64_t array_bytes(DType dtype, std::span<const std::int64_t> shape) {
  if (std::ranges::any_of(shape, [](std::int64_t size) { return size < 0; })) {
    fail(ErrorKind::bad_input, "the shape has a negative size");
  }
  if (std::ranges::count(shape, 0) > 0) return 0;
  std::uint64_t total = size_of(dtype);
  for (const std::int64_t size : shape) {
    if (static_cast<std::uint64_t>(size) > size_limit / total) {
      fail(ErrorKind::bad_input, "the shape is past the limit of {}", format_size(size_limit));
    }
    total *= size;
  }
  return total;
}

HostArray parse_npy(Bytes file) {
  if (as_text(file).starts_with("PK")) fail(ErrorKind::bad_input, "it is an .npz archive, not one .npy array");
  if (!as_text(file).starts_with(magic)) fail(ErrorKind::bad_input, "it is not a NumPy .npy file");
  const ByteReader reader(file, "the header");
  const unsigned version = reader.u8(magic.size());
  if (version < 1 || version > 3) fail(ErrorKind::unsupported, "its format version is {}, not 1, 2 or 3", version);
  const std::uint64_t header_start = version == 1 ? 10 : 12;
  const std::uint64_t header_size = version == 1 ? reader.u16(8) : reader.u32(8);
  if (header_size > header_limit) fail(ErrorKind::bad_input, "its header is past {}", format_size(header_limit));
  const Header header = HeaderParser(as_text(reader.view(header_start, header_size))).parse();

  HostArray array{dtype_named(*header.descr), *header.shape};
  const bool big_endian = header.descr->starts_with('>');
  const std::uint64_t start = header_start + header_size;
  const std::uint64_t size = array_bytes(array.dtype, array.shape);
  if (size > file.size() - start) {
    fail(ErrorKind::bad_input, "it is truncated: its shape needs {} bytes, and it holds {}", size, file.size() - start);
  }
  // As in NumPy, what follows the array is ignored: several can be saved to one file.
  file.resize(start + size);
  file.erase(file.begin(), file.begin() + static_cast<std::ptrdiff_t>(start));
  array.bytes = std::move(file);

  if (big_endian) {
    const std::size_t width = size_of(array.dtype);
    for (std::size_t offset = 0; offset < size; offset += width) {
      std::ranges::reverse(std::span(array.bytes).subspan(offset, width));
    }
  }
  if (*header.fortran_order && size > 0) array.bytes = to_c_order(array);
  return array;
}

std::string npy_header(DType dtype, std::span<const std::int64_t> shape) {
  const auto code = std::ranges::find(type_codes, dtype, [](const auto& entry) { return entry.second; });
  if (code == type_codes.end()) fail(ErrorKind::unsupported, "NumPy has no type {}", to_string(dtype));
  if (shape.size() > rank_limit) fail(ErrorKind::unsupported, "NumPy allows at most {} axes", rank_limit);
  std::vector<std::string> sizes;
  for (const std::int64_t size : shape) sizes.push_back(std::to_string(size));
  const std::string text =
      fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}{}), }}", size_of(dtype) == 1 ? '|' : '<',
                  code->first, join(sizes, ", "), shape.size() == 1 ? "," : "");
  const std::uint64_t length = align_up(10 + text.size() + 1, 64) - 10;
  const std::array version_and_length{'\1', '\0', static_cast<char>(length), static_cast<char>(length >> 8)};
  return std::string(magic) + std::string(version_and_length.begin(), version_and_length.end()) + text +
         std::string(length - text.size() - 1, ' ') + '\n';
}

} // namespace tensor

HostArray load_npy(const std::string& path) {
  Bytes file = read_file(path, 64_GiB);
  try {
    return tensor::parse_npy(std::move(file));
  } catch (const Error& error) {
    throw error.within(path);
  }
}

void save_npy(const std::string& path, const HostArray& array) {
  const std::string header = tensor::npy_header(array.dtype, array.shape);
  if (const std::uint64_t size = tensor::array_bytes(array.dtype, array.shape); size != array.bytes.size()) {
    fail(ErrorKind::usage, "{}: the shape needs {} bytes, and the array holds {}", path, size, array.bytes.size());
  }
  write_file(path, {text_bytes(header), array.bytes});
}

} // namespace baregpu
