#pragma once

#include "compiler/pipeline.hpp"
#include "tensor/node.hpp"

#include <baregpu/command_list.hpp>

#include <atomic>

namespace baregpu::tensor {

struct Plan;

struct CompiledKernel {
  Kernel kernel;
  Dim3 grid;
  Dim3 block;
  std::uint32_t shared_bytes = 0;
};

/// What the library keeps for a device until it closes. All but the counters is guarded by graph_mutex().
class DeviceState {
public:
  explicit DeviceState(const DeviceInfo& info);
  static std::shared_ptr<DeviceState> of(const Device& device);

  std::shared_ptr<Storage> allocate(const Device& device, std::uint64_t bytes);
  /// Tunes, compiles and loads a kernel, unless that has been done.
  std::shared_ptr<const CompiledKernel> load(const Device& device, const compiler::Kernel& kernel);
  /// The cached result of a search, or else the heuristics' choice.
  compiler::Transforms known_transforms(const compiler::Kernel& kernel) const;
  void set_search_width(int width);

  /// The plans of the graphs whose first device this is.
  std::shared_ptr<const Plan> find_plan(const compiler::Integers& key) const;
  void add_plan(const compiler::Integers& key, std::shared_ptr<const Plan> plan);

  const compiler::Target target;
  /// Differs between any two states that this process ever makes.
  const std::int64_t id;

  std::atomic<std::uint64_t> launches = 0;
  std::atomic<std::uint64_t> kernels = 0;
  std::atomic<std::uint64_t> compilations = 0;
  std::atomic<std::uint64_t> searches = 0;
  std::atomic<std::uint64_t> allocations = 0;

private:
  struct KeyHash {
    std::size_t operator()(const compiler::Integers& key) const;
  };

  compiler::Transforms search(const Device& device, const compiler::Kernel& kernel);

  int search_width_ = 0;
  std::unordered_map<std::string, std::shared_ptr<const CompiledKernel>> loaded_;
  std::unordered_map<compiler::Integers, std::shared_ptr<const Plan>, KeyHash> plans_;
  std::size_t plan_key_words_ = 0;
};

CompiledKernel load_binary(const Device& device, const compiler::Binary& binary);

template <typename Launchable> Launch launch_of(const Launchable& kernel) {
  return {{kernel.grid.x, kernel.grid.y, kernel.grid.z}, kernel.block, kernel.shared_bytes};
}

} // namespace baregpu::tensor
