#include "tensor/models/catalog.hpp"

#include "base/fail.hpp"

#include <algorithm>

namespace baregpu::models {

std::uint64_t stored_size(std::string_view name, const Shape& shape, Encoding encoding) {
  constexpr std::int64_t max_elements = std::int64_t{1} << 48;
  constexpr std::size_t max_axes = 8;
  if (shape.size() > max_axes) fail(ErrorKind::bad_input, "tensor {} is past the limit of {} axes", name, max_axes);
  std::int64_t count = 1;
  for (const std::int64_t size : shape) {
    if (size < 0 || size > max_elements / count)
      fail(ErrorKind::bad_input, "the shape of tensor {} is negative or overflows the limit of 2^48 elements", name);
    count *= std::max<std::int64_t>(size, 1);
  }
  const Block block = block_of(encoding);
  if ((shape.empty() ? 1 : shape.back()) % block.elements != 0)
    fail(ErrorKind::bad_input, "the rows of tensor {} are not whole blocks of {}", name, block.elements);
  return std::ranges::count(shape, 0) != 0 ? 0 : count / block.elements * block.bytes;
}

void add_tensor(Catalog& catalog, const std::string& name, StoredTensor tensor) {
  if (catalog.size() == max_tensors)
    fail(ErrorKind::bad_input, "the tensor count is past the limit of {}", max_tensors);
  if (!catalog.emplace(name, std::move(tensor)).second) fail(ErrorKind::bad_input, "tensor {} is listed twice", name);
}

void check_placement(const Catalog& catalog, std::uint64_t file_size) {
  std::vector<const Catalog::value_type*> entries;
  for (const auto& entry : catalog) {
    const auto& [name, tensor] = entry;
    if (!fits_within(tensor.offset, tensor.size, file_size)) {
      fail(ErrorKind::bad_input, "truncated, or a bad offset: tensor {} has {} bytes at {}, past the file's end at {}",
           name, tensor.size, tensor.offset, file_size);
    }
    if (tensor.size != 0) entries.push_back(&entry);
  }
  std::ranges::sort(entries, {}, [](const auto* entry) { return entry->second.offset; });
  for (std::size_t i = 1; i < entries.size(); ++i) {
    const auto& [name, before] = *entries[i - 1];
    if (before.offset + before.size > entries[i]->second.offset)
      fail(ErrorKind::bad_input, "the offsets of tensors {} and {} overlap", name, entries[i]->first);
  }
}

} // namespace baregpu::models
