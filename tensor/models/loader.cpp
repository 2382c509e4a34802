#include "tensor/models/loader.hpp"

#include "tensor/models/chunk_reader.hpp"

#include <baregpu/weights.hpp>

#include <algorithm>
#include <sys/mman.h>
#include <thread>

namespace baregpu {
namespace models {
namespace {

using Entries = std::vector<const Catalog::value_type*>;

/// One allocation holds a file's tensors, so that small ones waste nothing and all get large pages.
std::vector<Buffer> allocate_together(std::span<const Extent> extents, const Device& device) {
  constexpr std::uint64_t alignment = 256;
  std::uint64_t total = 0;
  for (const Extent& extent : extents) total += align_up(extent.size, alignment);
  const Buffer arena = device.allocate(total);
  std::vector<Buffer> buffers;
  std::uint64_t offset = 0;
  for (const Extent& extent : extents) {
    buffers.push_back(arena.slice(offset, extent.size));
    offset += align_up(extent.size, alignment);
  }
  return buffers;
}

/// Faulting in fresh host memory takes longer than filling it, so another thread runs ahead of the copy to do that.
std::jthread fault_in(std::uint64_t begin, std::uint64_t end) {
  constexpr std::uint64_t step = 2_MiB;
  return std::jthread([=](const std::stop_token& stop) {
    for (std::uint64_t at = align_up(begin, step); at + step <= end && !stop.stop_requested(); at += step) {
      if (::madvise(reinterpret_cast<void*>(at), step, MADV_POPULATE_WRITE) != 0) return;
    }
  });
}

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
    const std::vector<Buffer> buffers = allocate_together(extents, device);
    std::jthread helper;
    if (device.info().kind == DeviceKind::cpu)
      helper = fault_in(buffers.front().address(), buffers.back().address() + buffers.back().size());

    std::size_t next = 0;
    progress.method = read_chunks(InputFile(path), extents, [&](std::uint64_t offset, ByteView chunk) {
      for (; next < extents.size() && extents[next].offset < offset + chunk.size(); ++next) {
        const std::uint64_t begin = std::max(extents[next].offset, offset);
        const std::uint64_t end = std::min(extents[next].end(), offset + chunk.size());
        buffers[next].write(chunk.subspan(begin - offset, end - begin), begin - extents[next].offset);
        progress.done += end - begin;
        if (end < extents[next].end()) break;
      }
      report(progress);
    });
    report(progress);
    for (std::size_t i = 0; i < entries.size(); ++i) {
      const auto& [name, tensor] = *entries[i];
      weights.emplace(name, Weight(buffers[i], tensor.shape, tensor.encoding, device));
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
