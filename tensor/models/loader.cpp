#include "tensor/models/loader.hpp"

#include "tensor/models/streaming.hpp"

#include <baregpu/weights.hpp>

#include <algorithm>

namespace baregpu {
namespace models {
namespace {

using Entries = std::vector<const Catalog::value_type*>;

} // namespace

Weights load_catalog(const Catalog& catalog, const Device& device, FunctionRef<void(const LoadProgress&)> report) {
  Weights weights;
  LoadProgress progress;
  std::map<std::string, Entries> files;
  for (const auto& entry : catalog) {
    const auto& [name, tensor] = entry;
    progress.total += tensor.size;
    if (tensor.size == 0) {
      weights.emplace(name, Weight({}, tensor.shape, tensor.encoding, device));
    } else {
      files[tensor.path].push_back(&entry);
    }
  }

  for (auto& [path, entries] : files) {
    std::ranges::sort(entries, {}, [](const auto* entry) { return entry->second.offset; });
    std::vector<Extent> extents;
    for (const auto* entry : entries) extents.push_back({entry->second.offset, entry->second.size});
    const Streamed streamed = stream_to_device(InputFile(path), extents, device, [&](std::uint64_t size) {
      progress.done += size;
      report(progress);
    });
    progress.method = streamed.method;
    report(progress);
    for (std::size_t i = 0; i < entries.size(); ++i) {
      const auto& [name, tensor] = *entries[i];
      weights.emplace(name, Weight(streamed.buffers[i], tensor.shape, tensor.encoding, device));
    }
  }
  return weights;
}

} // namespace models

std::map<std::string, Tensor> load_weights(const std::string& path, const Device& device) {
  using namespace models;
  const InputFile file(path);
  Catalog catalog;
  if (path.ends_with(".json")) {
    catalog = read_safetensors_index(path);
  } else {
    catalog = is_gguf(file) ? read_gguf(file).tensors : read_safetensors(file);
  }
  std::map<std::string, Tensor> tensors;
  for (const auto& [name, weight] : load_catalog(catalog, device, [](const LoadProgress&) {}))
    tensors[name] = weight.values();
  return tensors;
}

} // namespace baregpu
