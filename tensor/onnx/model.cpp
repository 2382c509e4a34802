// The parser. Field numbers are those of the standard's onnx.proto.
#include "tensor/onnx/model.hpp"

#include "base/fail.hpp"
#include "base/pinned.hpp"
#include "base/text.hpp"
#include "tensor/models/input_file.hpp"
#include "tensor/npy.hpp"
#include "tensor/onnx/external_data.hpp"

#include <protozero/pbf_reader.hpp>

#include <algorithm>
#include <array>
#include <sys/mman.h>

namespace baregpu::onnx {
namespace {

using Reader = protozero::pbf_reader;
using Wire = protozero::pbf_wire_type;

constexpr std::uint64_t max_file_bytes = INT32_MAX;
constexpr std::uint64_t max_fields = 4'000'000;
/// Smaller constants, which shapes and axes are, are kept on the host.
constexpr std::uint64_t smallest_streamed = 4_KiB;

struct ElementType {
  std::string_view name;
  std::optional<DType> dtype;
};

/// By TensorProto.DataType.
constexpr ElementType element_types[] = {
    {"undefined"},
    {"float", DType::f32},
    {"uint8", DType::u8},
    {"int8", DType::i8},
    {"uint16", DType::u16},
    {"int16", DType::i16},
    {"int32", DType::i32},
    {"int64", DType::i64},
    {"string"},
    {"bool", DType::boolean},
    {"float16", DType::f16},
    {"double", DType::f64},
    {"uint32", DType::u32},
    {"uint64", DType::u64},
    {"complex64"},
    {"complex128"},
    {"bfloat16", DType::bf16},
    {"float8e4m3fn", DType::f8e4m3},
    {"float8e4m3fnuz"},
    {"float8e5m2", DType::f8e5m2},
    {"float8e5m2fnuz"},
    {"uint4"},
    {"int4"},
    {"float4e2m1"},
    {"float8e8m0"},
    {"uint2"},
    {"int2"},
};

constexpr std::uint32_t varint(std::uint32_t field) { return protozero::tag_and_type(field, Wire::varint); }
constexpr std::uint32_t fixed32(std::uint32_t field) { return protozero::tag_and_type(field, Wire::fixed32); }
constexpr std::uint32_t fixed64(std::uint32_t field) { return protozero::tag_and_type(field, Wire::fixed64); }
/// A string, a message or a packed list.
constexpr std::uint32_t sized(std::uint32_t field) { return protozero::tag_and_type(field, Wire::length_delimited); }

ByteView get_bytes(Reader& reader) {
  const protozero::data_view view = reader.get_view();
  return text_bytes({view.data(), view.size()});
}

/// One occurrence of a repeated integer, which may be packed.
template <typename Visit> void each_integer(Reader& reader, const Visit& visit) {
  if (reader.wire_type() == Wire::varint) return visit(reader.get_int64());
  for (const std::int64_t value : reader.get_packed_int64()) visit(value);
}

std::string get_domain(Reader& reader) {
  std::string domain = reader.get_string();
  if (domain == "ai.onnx") domain.clear();
  return domain;
}

/// The elements of a TensorProto that are in the message itself, whichever field has them.
Bytes inline_elements(Reader reader, std::size_t element_size, std::uint64_t expected) {
  Bytes bytes;
  while (bytes.size() <= expected && reader.next()) {
    switch (reader.tag_and_type()) {
    case sized(4): // float_data, raw_data and double_data
    case sized(9):
    case sized(10): append(bytes, get_bytes(reader)); break;
    case fixed32(4): append(bytes, object_bytes(reader.get_fixed32())); break;
    case fixed64(10): append(bytes, object_bytes(reader.get_fixed64())); break;
    case varint(5): // int32_data, which also has the bits of narrow floats, int64_data and uint64_data
    case sized(5):
    case varint(7):
    case sized(7):
    case varint(11):
    case sized(11):
      each_integer(reader, [&](std::int64_t value) {
        if (bytes.size() <= expected) append(bytes, object_bytes(value).first(element_size));
      });
      break;
    default: reader.skip();
    }
  }
  if (bytes.size() != expected)
    fail(ErrorKind::bad_input, "it has {} bytes of data, but its shape needs {}", bytes.size(), expected);
  return bytes;
}

/// The elements of a TensorProto if one field has them as they are laid out in memory; otherwise empty.
ByteView plain_elements(Reader reader) {
  ByteView bytes;
  while (reader.next()) {
    const std::uint32_t field = reader.tag_and_type();
    if (bytes.empty() && (field == sized(4) || field == sized(9) || field == sized(10))) {
      bytes = get_bytes(reader);
    } else if (std::ranges::count(std::array{4U, 5U, 7U, 9U, 10U, 11U}, reader.tag()) != 0) {
      return {};
    } else {
      reader.skip();
    }
  }
  return bytes;
}

Bytes read_part(const FilePart& part) {
  Bytes bytes(part.size);
  models::InputFile(part.path).read(part.offset, bytes);
  return bytes;
}

/// A whole file, of which only the pages that are looked at are read.
class MappedFile : Pinned {
public:
  explicit MappedFile(const std::string& path) {
    const models::InputFile file(path);
    size_ = file.size();
    if (size_ > max_file_bytes)
      fail(ErrorKind::bad_input, "{} is longer than the limit of {} bytes", path, max_file_bytes);
    if (size_ == 0) return;
    start_ = ::mmap(nullptr, size_, PROT_READ, MAP_PRIVATE, file.descriptor(), 0);
    if (start_ == MAP_FAILED) fail(ErrorKind::io, "cannot map {}: {}", path, describe_errno(errno));
    ::madvise(start_, size_, MADV_RANDOM);
  }
  ~MappedFile() {
    if (size_ != 0) ::munmap(start_, size_);
  }

  Reader reader() const { return {static_cast<const char*>(start_), size_}; }
  std::uint64_t offset_of(ByteView part) const { return part.data() - static_cast<const std::byte*>(start_); }

private:
  void* start_ = nullptr;
  std::size_t size_ = 0;
};

class Parser {
public:
  Parser(const std::string& path, const MappedFile& file) : path_(path), file_(file), external_(path) {}

  Model model(Reader reader) {
    Model model;
    bool has_graph = false;
    while (next(reader)) {
      switch (reader.tag_and_type()) {
      case sized(7):
        model.graph = graph(reader.get_message());
        has_graph = true;
        break;
      case sized(8): opset(reader.get_message(), model.opset); break;
      case sized(25): function(reader.get_message(), model); break;
      default: reader.skip();
      }
    }
    if (!has_graph || model.graph.outputs.empty())
      fail(ErrorKind::bad_input, "truncated, or not an ONNX model: it has no graph with outputs");
    // External data may name the model's own file.
    const auto overlap = std::ranges::adjacent_find(stored_, [](const FilePart& first, const FilePart& second) {
      return first.path == second.path && second.offset < first.offset + first.size;
    });
    if (overlap != stored_.end()) fail(ErrorKind::bad_input, "tensors overlap at offset {}", overlap->offset);
    model.stored = std::move(stored_);
    return model;
  }

  Constant constant(const Reader& message, bool may_stream = true) {
    Constant result;
    bool is_external = false;
    std::map<std::string, std::string> place;
    for (Reader reader = message; reader.next();) {
      switch (reader.tag_and_type()) {
      case varint(1):
      case sized(1): each_integer(reader, [&](std::int64_t size) { add_axis(result.shape, size); }); break;
      case varint(2): result.element_type = reader.get_int32(); break;
      case sized(8): result.name = reader.get_string(); break;
      case sized(13): entry(reader.get_message(), place); break;
      case varint(14): is_external = reader.get_int32() == 1; break;
      default: reader.skip();
      }
    }
    const std::optional<DType> dtype = to_dtype(result.element_type);
    if (!dtype) return result;
    try {
      const std::uint64_t size = tensor::array_bytes(*dtype, result.shape);
      const bool streams = may_stream && size >= smallest_streamed;
      if (is_external && streams) {
        result.stored = external_elements(place, size);
      } else if (is_external) {
        result.bytes = std::make_shared<const Bytes>(read_part(external_elements(place, size)));
      } else if (const ByteView plain = plain_elements(message); streams && plain.size() == size) {
        result.stored = {path_, file_.offset_of(plain), size};
      } else {
        result.bytes = std::make_shared<const Bytes>(inline_elements(message, size_of(*dtype), size));
      }
      if (result.stored) stored_.insert(*result.stored);
    } catch (const Error& error) {
      throw error.within(fmt::format("tensor '{}'", result.name));
    }
    return result;
  }

private:
  void count_field() {
    if (++fields_ > max_fields) fail(ErrorKind::bad_input, "it is past the limit of {} fields", max_fields);
  }

  bool next(Reader& reader) {
    count_field();
    return reader.next();
  }

  static void add_axis(Shape& shape, std::int64_t size) {
    if (shape.size() == max_rank) fail(ErrorKind::bad_input, "a tensor is past the limit of {} axes", max_rank);
    shape.push_back(size);
  }

  void entry(Reader reader, std::map<std::string, std::string>& entries) {
    std::string key;
    std::string value;
    while (next(reader)) {
      switch (reader.tag_and_type()) {
      case sized(1): key = reader.get_string(); break;
      case sized(2): value = reader.get_string(); break;
      default: reader.skip();
      }
    }
    entries[key] = value;
  }

  FilePart external_elements(std::map<std::string, std::string>& place, std::uint64_t size) {
    const auto number = [&](const std::string& key, std::uint64_t absent) {
      const std::optional<std::uint64_t> value = place.contains(key) ? parse_unsigned(place[key]) : absent;
      if (!value) fail(ErrorKind::bad_input, "the external data's {} is '{}'", key, place[key]);
      return *value;
    };
    if (const std::uint64_t length = number("length", size); length != size)
      fail(ErrorKind::bad_input, "the external data's length is {}, but the shape needs {}", length, size);
    return external_.find(place["location"], number("offset", 0), size);
  }

  void opset(Reader reader, std::int64_t& standard_version) {
    std::string domain;
    std::int64_t version = 0;
    while (next(reader)) {
      switch (reader.tag_and_type()) {
      case sized(1): domain = get_domain(reader); break;
      case varint(2): version = reader.get_int64(); break;
      default: reader.skip();
      }
    }
    if (domain.empty()) standard_version = version;
  }

  Attribute attribute(Reader reader) {
    Attribute result;
    while (next(reader)) {
      switch (reader.tag_and_type()) {
      case sized(1): result.name = reader.get_string(); break;
      case fixed32(2):
      case fixed32(7): result.reals.push_back(reader.get_float()); break;
      case sized(7):
        for (const float value : reader.get_packed_float()) result.reals.push_back(value);
        break;
      case varint(3):
      case varint(8):
      case sized(8):
        each_integer(reader, [&](std::int64_t value) {
          count_field();
          result.integers.push_back(value);
        });
        break;
      case sized(4):
      case sized(9): result.texts.push_back(reader.get_string()); break;
      case sized(5): result.constant = constant(reader.get_message()); break;
      case sized(6): result.graph = std::make_shared<const Graph>(graph(reader.get_message())); break;
      case sized(21): result.reference = reader.get_string(); break;
      default: reader.skip();
      }
    }
    return result;
  }

  Node node(Reader reader) {
    Node result;
    while (next(reader)) {
      switch (reader.tag_and_type()) {
      case sized(1): result.inputs.push_back(reader.get_string()); break;
      case sized(2): result.outputs.push_back(reader.get_string()); break;
      case sized(3): result.name = reader.get_string(); break;
      case sized(4): result.type = reader.get_string(); break;
      case sized(5): result.attributes.push_back(attribute(reader.get_message())); break;
      case sized(7): result.domain = get_domain(reader); break;
      case sized(8): result.overload = reader.get_string(); break;
      default: reader.skip();
      }
    }
    if (result.type.empty()) fail(ErrorKind::bad_input, "a node has no operator");
    return result;
  }

  void tensor_type(Reader reader, Port& port) {
    while (next(reader)) {
      if (reader.tag_and_type() == varint(1)) {
        port.element_type = reader.get_int32();
      } else if (reader.tag_and_type() == sized(2)) {
        port.shape.emplace();
        for (Reader axes = reader.get_message(); axes.next(1, Wire::length_delimited);) {
          Reader axis = axes.get_message();
          add_axis(*port.shape, axis.next(1, Wire::varint) ? axis.get_int64() : -1);
        }
      } else {
        reader.skip();
      }
    }
  }

  void value_type(Reader reader, Port& port) {
    while (next(reader)) {
      switch (reader.tag_and_type()) {
      case sized(1): tensor_type(reader.get_message(), port); break;
      case sized(4): // A sequence, map, sparse tensor or optional.
      case sized(5):
      case sized(8):
      case sized(9): port.is_tensor = false; [[fallthrough]];
      default: reader.skip();
      }
    }
  }

  Port port(Reader reader) {
    Port result;
    while (next(reader)) {
      switch (reader.tag_and_type()) {
      case sized(1): result.name = reader.get_string(); break;
      case sized(2): value_type(reader.get_message(), result); break;
      default: reader.skip();
      }
    }
    return result;
  }

  Graph graph(Reader reader) {
    if (++depth_ > max_nesting) fail(ErrorKind::bad_input, "graphs are nested past the limit of {}", max_nesting);
    Graph result;
    while (next(reader)) {
      switch (reader.tag_and_type()) {
      case sized(1): result.nodes.push_back(node(reader.get_message())); break;
      case sized(5): result.initializers.push_back(constant(reader.get_message())); break;
      case sized(11): result.inputs.push_back(port(reader.get_message())); break;
      case sized(12): result.outputs.push_back(port(reader.get_message())); break;
      case sized(15): fail(ErrorKind::unsupported, "sparse initializers are not supported");
      default: reader.skip();
      }
    }
    --depth_;
    return result;
  }

  void function(Reader reader, Model& model) {
    Function result;
    Node caller;
    while (next(reader)) {
      switch (reader.tag_and_type()) {
      case sized(1): caller.type = reader.get_string(); break;
      case sized(4): result.body.inputs.push_back({reader.get_string()}); break;
      case sized(5): result.body.outputs.push_back({reader.get_string()}); break;
      case sized(7): result.body.nodes.push_back(node(reader.get_message())); break;
      case sized(9): opset(reader.get_message(), result.opset); break;
      case sized(10): caller.domain = get_domain(reader); break;
      case sized(11): result.defaults.push_back(attribute(reader.get_message())); break;
      case sized(13): caller.overload = reader.get_string(); break;
      default: reader.skip();
      }
    }
    model.functions[full_name(caller)] = std::move(result);
  }

  std::string path_;
  const MappedFile& file_;
  ExternalData external_;
  std::set<FilePart> stored_;
  std::uint64_t fields_ = 0;
  int depth_ = 0;
};

template <typename Parse> auto parse_file(const std::string& path, const Parse& parse) {
  const MappedFile file(path);
  try {
    Parser parser(path, file);
    return parse(parser, file.reader());
  } catch (const protozero::exception& error) {
    fail(ErrorKind::bad_input, "{}: truncated, or not an ONNX file ({})", path, error.what());
  } catch (const Error& error) {
    throw error.within(path);
  }
}

bool is_known(std::int64_t element_type) { return element_type >= 0 && element_type < std::ssize(element_types); }

} // namespace

std::optional<DType> to_dtype(std::int64_t element_type) {
  return is_known(element_type) ? element_types[element_type].dtype : std::nullopt;
}

std::string element_type_name(std::int64_t element_type) {
  return is_known(element_type) ? std::string(element_types[element_type].name) : std::to_string(element_type);
}

std::string full_name(const Node& node) {
  return (node.domain.empty() ? "" : node.domain + '.') + node.type +
         (node.overload.empty() ? "" : ':' + node.overload);
}

Model load_model(const std::string& path) {
  return parse_file(path, [](Parser& parser, const Reader& reader) { return parser.model(reader); });
}

Constant load_constant(const std::string& path) {
  return parse_file(path, [](Parser& parser, const Reader& reader) { return parser.constant(reader, false); });
}

} // namespace baregpu::onnx
