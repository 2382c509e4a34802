#include "base/fail.hpp"
#include "base/text.hpp"
#include "tensor/models/catalog.hpp"

#include <baregpu/weights.hpp>

#include <algorithm>
#include <array>
#include <utility>

namespace baregpu {
namespace models {
namespace {

struct TypeName {
  std::string_view name;
  DType dtype;
};

constexpr std::array<TypeName, 15> type_names{{
    {"BOOL", DType::boolean},
    {"I8", DType::i8},
    {"U8", DType::u8},
    {"I16", DType::i16},
    {"U16", DType::u16},
    {"I32", DType::i32},
    {"U32", DType::u32},
    {"I64", DType::i64},
    {"U64", DType::u64},
    {"F16", DType::f16},
    {"BF16", DType::bf16},
    {"F32", DType::f32},
    {"F64", DType::f64},
    {"F8_E4M3", DType::f8e4m3},
    {"F8_E5M2", DType::f8e5m2},
}};

constexpr std::string_view metadata_key = "__metadata__";

StoredTensor read_entry(const std::string& name, const Value& entry, const InputFile& file, std::uint64_t data_start) {
  const std::string& type_name = entry["dtype"].as_text("the dtype of tensor " + name);
  const auto* type = std::ranges::find(type_names, type_name, &TypeName::name);
  if (type == type_names.end()) fail(ErrorKind::unsupported, "tensor {} has the unknown dtype {}", name, type_name);
  StoredTensor tensor{.path = file.path(), .encoding = {.dtype = type->dtype}};
  const std::string size_name = "a size in the shape of tensor " + name;
  for (const Value& size : entry["shape"].as_list("the shape of tensor " + name))
    tensor.shape.push_back(size.as_integer(size_name));
  tensor.size = stored_size(name, tensor.shape, tensor.encoding);

  const auto offsets = entry["data_offsets"].as_list("data_offsets of tensor " + name);
  if (offsets.size() != 2) fail(ErrorKind::bad_input, "data_offsets of tensor {} is not a pair", name);
  const std::int64_t begin = offsets[0].as_integer("the first offset of tensor " + name);
  const std::int64_t end = offsets[1].as_integer("the last offset of tensor " + name);
  if (begin < 0 || end < begin || std::cmp_not_equal(end - begin, tensor.size)) {
    fail(ErrorKind::bad_input, "the offsets {} to {} of tensor {} do not span the {} bytes that its shape needs", begin,
         end, name, tensor.size);
  }
  tensor.offset = data_start + begin;
  return tensor;
}

/// Symbolic links are followed wherever they lead, since a Hugging Face cache is made of them.
void require_inside_folder(std::string_view shard, std::string_view index) {
  if (shard.starts_with('/') || shard.find('\0') != std::string_view::npos ||
      std::ranges::count(split(shard, '/'), "..") != 0) {
    fail(ErrorKind::bad_input, "{}: the path of shard {} leaves the model's folder", index, shard);
  }
}

} // namespace

Catalog read_safetensors(const InputFile& file) {
  std::uint64_t header_size = 0;
  file.read(0, writable_object_bytes(header_size));
  if (header_size == load<std::uint64_t>(text_bytes("version ")))
    fail(ErrorKind::bad_input, "{} is a Git LFS pointer, not the weights", file.path());
  if (header_size > max_text_size) {
    fail(ErrorKind::bad_input, "{}: the safetensors header's length, {} bytes, is past the limit of {}", file.path(),
         header_size, max_text_size);
  }
  const std::uint64_t data_start = sizeof(header_size) + header_size;
  if (data_start > file.size()) fail(ErrorKind::bad_input, "{} is truncated inside its header", file.path());
  const Value header = parse_json(file.text(sizeof(header_size), header_size), "the header of " + file.path());
  try {
    Catalog catalog;
    for (std::size_t i = 0; i < header.keys().size(); ++i) {
      const std::string& name = header.keys()[i];
      if (name != metadata_key) add_tensor(catalog, name, read_entry(name, header.items()[i], file, data_start));
    }
    check_placement(catalog, file.size());
    return catalog;
  } catch (const Error& error) {
    throw error.within(file.path());
  }
}

Catalog read_safetensors_index(const std::string& path) {
  const Value homes = read_json(path)["weight_map"];
  if (!homes.is(Value::Kind::object)) fail(ErrorKind::bad_input, "{} has no weight_map", path);
  const std::string folder = path.substr(0, path.rfind('/') + 1);
  std::map<std::string, Catalog> shards;
  Catalog catalog;
  for (std::size_t i = 0; i < homes.keys().size(); ++i) {
    const std::string& name = homes.keys()[i];
    const std::string& shard = homes.items()[i].as_text(fmt::format("{}: the shard of tensor {}", path, name));
    require_inside_folder(shard, path);
    if (!shards.contains(shard)) shards[shard] = read_safetensors(InputFile(folder + shard));
    const auto found = shards[shard].find(name);
    if (found == shards[shard].end()) fail(ErrorKind::bad_input, "{}{} lacks tensor {}", folder, shard, name);
    add_tensor(catalog, name, found->second);
  }
  return catalog;
}

} // namespace models

void save_safetensors(const std::string& path, const std::map<std::string, Tensor>& tensors) {
  if (tensors.contains(std::string(models::metadata_key)))
    fail(ErrorKind::usage, "a tensor in a safetensors file cannot be named {}", models::metadata_key);
  // With the widest types first, every tensor is aligned and there are no gaps, which the format forbids.
  std::vector<const std::pair<const std::string, Tensor>*> entries;
  for (const auto& entry : tensors) entries.push_back(&entry);
  std::ranges::stable_sort(entries, std::greater(), [](const auto* entry) { return size_of(entry->second.dtype()); });

  std::vector<std::string> members;
  std::vector<std::uint64_t> offsets{0};
  for (const auto* entry : entries) {
    const auto& [name, tensor] = *entry;
    std::vector<std::string> sizes;
    for (const std::int64_t size : tensor.shape()) sizes.push_back(std::to_string(size));
    const std::uint64_t begin = offsets.back();
    offsets.push_back(begin + (tensor.size() * size_of(tensor.dtype())));
    const auto* type = std::ranges::find(models::type_names, tensor.dtype(), &models::TypeName::dtype);
    members.push_back(fmt::format(R"({}:{{"dtype":"{}","shape":[{}],"data_offsets":[{},{}]}})",
                                  models::quote_json(name), type->name, join(sizes, ","), begin, offsets.back()));
  }
  std::string header = "{" + join(members, ",") + "}";
  header.resize(align_up(header.size(), 8), ' ');

  Bytes data(offsets.back());
  for (std::size_t i = 0; i < entries.size(); ++i)
    entries[i]->second.read(std::span(data).subspan(offsets[i], offsets[i + 1] - offsets[i]));
  const std::uint64_t header_size = header.size();
  write_file(path, {object_bytes(header_size), text_bytes(header), data});
}

} // namespace baregpu
