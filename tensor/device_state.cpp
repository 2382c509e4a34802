#include "tensor/device_state.hpp"

#include "base/fail.hpp"
#include "base/log.hpp"
#include "hcq/backend.hpp"
#include "tensor/statistics.hpp"

#include <algorithm>
#include <utility>

namespace baregpu {
namespace tensor {
namespace {

// A program that never repeats a shape or a constant would otherwise grow without end. Past these, a cache starts
// again from empty, and the disk cache makes that cheap.
constexpr std::size_t max_loaded_kernels = 8192;
constexpr std::size_t max_plans = 4096;
constexpr std::size_t max_plan_key_words = std::size_t{1} << 23;

constexpr int max_search_width = 64;

compiler::Target target_of(const DeviceInfo& info) {
  const auto units = static_cast<int>(info.compute_units);
  return info.kind == DeviceKind::cpu ? compiler::host_target(units) : compiler::gpu_target(info.architecture, units);
}

std::int64_t next_id() {
  static std::atomic<std::int64_t> last = 0;
  return ++last;
}

/// Runs the candidates for one kernel on zeroed buffers, with each symbol at its limit.
class Stopwatch {
public:
  Stopwatch(const Device& device, const compiler::Kernel& kernel)
      : device_(device), stamps_(device.allocate(64, Memory::host)) {
    std::vector<std::uint64_t> sizes(kernel.buffer_count, 1);
    std::vector<std::int64_t> symbols(kernel.symbol_count);
    sizes[0] = kernel.output.size * size_of(kernel.output.dtype);
    std::vector<compiler::Expr> roots{kernel.value, kernel.index, kernel.guard};
    for (const compiler::Axis& axis : kernel.axes) {
      if (axis.length) roots.push_back(axis.length);
    }
    for (const compiler::Expr expr : nodes_under(roots)) {
      if (expr->op == Op::symbol) symbols[expr->attributes[0]] = expr->high;
      if (expr->op == Op::load) sizes[memory_of(expr).number] = memory_of(expr).size * size_of(expr->dtype);
    }
    for (const std::uint64_t size : sizes) {
      buffers_.push_back(device.allocate(size));
      buffers_.back().write(Bytes(size));
      arguments_.emplace_back(buffers_.back().address());
    }
    arguments_.insert(arguments_.end(), symbols.begin(), symbols.end());
  }

  /// The least of a few runs, by the device's own clock.
  double seconds(const CompiledKernel& candidate) const {
    CommandList commands;
    commands.timestamp(stamps_)
        .dispatch(candidate.kernel, launch_of(candidate), arguments_)
        .timestamp(stamps_.address() + 32);
    double least = 0;
    double total = 0;
    for (int run = 0; run < 5 && (run < 2 || total < 0.1); ++run) {
      device_.submit(Queue::compute, commands);
      std::uint64_t ticks[8];
      stamps_.read(writable_object_bytes(ticks));
      const double taken =
          static_cast<double>(ticks[4] - ticks[0]) / static_cast<double>(device_.info().timestamp_hertz);
      least = run == 0 ? taken : std::min(least, taken);
      total += taken;
    }
    return least;
  }

private:
  Device device_;
  Buffer stamps_;
  std::vector<Buffer> buffers_;
  std::vector<Operand> arguments_;
};

} // namespace

CompiledKernel load_binary(const Device& device, const compiler::Binary& binary) {
  const compiler::LaunchShape& shape = binary.launch;
  // A GPU's kernel declares its local memory itself.
  const std::int64_t shared_bytes = device.info().kind == DeviceKind::cpu ? shape.local_bytes : 0;
  return {device.load(binary.program, binary.name),
          {shape.groups_x, shape.groups_y},
          {shape.threads},
          static_cast<std::uint32_t>(shared_bytes)};
}

DeviceState::DeviceState(const DeviceInfo& info) : target(target_of(info)), id(next_id()) {}

std::shared_ptr<DeviceState> DeviceState::of(const Device& device) {
  static const char key = 0;
  const auto create = [&]() -> std::shared_ptr<void> { return std::make_shared<DeviceState>(device.info()); };
  return std::static_pointer_cast<DeviceState>(hcq::attachment(device, &key, create));
}

std::shared_ptr<Storage> DeviceState::allocate(const Device& device, std::uint64_t bytes) {
  allocations.fetch_add(1, std::memory_order_relaxed);
  return std::make_shared<Storage>(Storage{device.allocate(bytes)});
}

compiler::Transforms DeviceState::known_transforms(const compiler::Kernel& kernel) const {
  const auto searched = search_width_ > 0 ? find_searched(kernel, target, search_width_) : std::nullopt;
  return searched ? *searched : choose_transforms(kernel, target);
}

compiler::Transforms DeviceState::search(const Device& device, const compiler::Kernel& kernel) {
  if (auto searched = find_searched(kernel, target, search_width_)) return *searched;
  const Stopwatch stopwatch(device, kernel);
  compiler::Transforms best = beam_search(kernel, target, search_width_, [&](const compiler::Transforms& transforms) {
    const double seconds =
        stopwatch.seconds(load_binary(device, compile(kernel, target, transforms, compiler::Caching::none)));
    log(LogLevel::debug, "{:.2f} us with {}", seconds * 1e6, to_string(transforms));
    return seconds;
  });
  ++searches;
  save_searched(kernel, target, search_width_, best);
  return best;
}

std::shared_ptr<const CompiledKernel> DeviceState::load(const Device& device, const compiler::Kernel& kernel) {
  std::string key = to_string(kernel);
  if (const auto found = loaded_.find(key); found != loaded_.end()) return found->second;
  const compiler::Transforms transforms =
      search_width_ > 0 ? search(device, kernel) : choose_transforms(kernel, target);
  const compiler::Binary binary = compile(kernel, target, transforms);
  log(LogLevel::debug, "{} {}: {}", binary.was_cached ? "found" : "compiled", binary.name, to_string(transforms));
  auto loaded = std::make_shared<const CompiledKernel>(load_binary(device, binary));
  ++kernels;
  compilations += binary.was_cached ? 0 : 1;
  if (loaded_.size() >= max_loaded_kernels) loaded_.clear();
  loaded_.emplace(std::move(key), loaded);
  return loaded;
}

void DeviceState::set_search_width(int width) {
  if (width < 0 || width > max_search_width)
    fail(ErrorKind::usage, "the search width {} is not from 0 to {}", width, max_search_width);
  if (std::exchange(search_width_, width) == width) return;
  loaded_.clear();
  plans_.clear();
  plan_key_words_ = 0;
}

std::size_t DeviceState::KeyHash::operator()(const compiler::Integers& key) const {
  return std::hash<std::string_view>()(as_text(std::as_bytes(std::span(key))));
}

std::shared_ptr<const Plan> DeviceState::find_plan(const compiler::Integers& key) const {
  const auto found = plans_.find(key);
  return found == plans_.end() ? nullptr : found->second;
}

void DeviceState::add_plan(const compiler::Integers& key, std::shared_ptr<const Plan> plan) {
  if (plans_.size() >= max_plans || plan_key_words_ > max_plan_key_words) {
    plans_.clear();
    plan_key_words_ = 0;
  }
  plan_key_words_ += key.size();
  plans_[key] = std::move(plan);
}

Statistics statistics(const Device& device) {
  const auto state = DeviceState::of(device);
  return {state->launches, state->kernels, state->compilations, state->searches, state->allocations};
}

} // namespace tensor

void set_search_width(const Device& device, int width) {
  const std::lock_guard guard(tensor::graph_mutex());
  tensor::DeviceState::of(device)->set_search_width(width);
}

} // namespace baregpu
