#pragma once

#include "tensor/models/input_file.hpp"
#include "tensor/models/value.hpp"
#include "tensor/models/weight.hpp"

#include <map>

/// What weights files hold, read from their headers alone and checked against their sizes.
namespace baregpu::models {

constexpr std::uint64_t max_tensors = 1 << 16;

struct StoredTensor {
  std::string path;
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
  Shape shape;
  Encoding encoding;
};

using Catalog = std::map<std::string, StoredTensor>;

struct Gguf {
  Value metadata;
  Catalog tensors;
};

bool is_gguf(const InputFile& file);
Gguf read_gguf(const InputFile& file);
Catalog read_safetensors(const InputFile& file);
/// The tensors of a sharded set, from its ".index.json".
Catalog read_safetensors_index(const std::string& path);

// For the readers.
std::uint64_t stored_size(std::string_view name, const Shape& shape, Encoding encoding);
void add_tensor(Catalog& catalog, const std::string& name, StoredTensor tensor);
/// Refuses tensors that overlap or that pass the end of the file.
void check_placement(const Catalog& catalog, std::uint64_t file_size);

} // namespace baregpu::models
