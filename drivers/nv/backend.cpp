#include "base/fail.hpp"
#include "base/log.hpp"
#include "drivers/nv/kernel.hpp"
#include "drivers/nv/queues.hpp"
#include "hcq/kernel_tracker.hpp"

#include <algorithm>
#include <utility>

namespace baregpu::nv {
namespace {

class Backend final : public hcq::Backend, public hcq::KernelTracker {
public:
  explicit Backend(std::unique_ptr<Resources> resources)
      : resources_(std::move(resources)), compute_(*resources_), copy_(*resources_) {}

  /// The queues' memory goes before the resources do, so the card must stop first.
  ~Backend() override {
    try {
      close(false);
    } catch (const std::exception& error) {
      log(LogLevel::info, "while dropping {}: {}", resources_->gpu().name, error.what());
    }
  }

  void start() {
    const ChannelPorts ports =
        resources_->open_channels(compute_.channel().ring_address(), copy_.channel().ring_address());
    compute_.start(ports.compute);
    copy_.start(ports.copy);
  }

  Resources& resources() { return *resources_; }

  DeviceInfo info() const override {
    const Gpu& gpu = resources_->gpu();
    return {.name = gpu.name,
            .kind = DeviceKind::nvidia,
            .architecture = fmt::format("sm_{}", gpu.family->sm),
            .memory_bytes = gpu.memory_bytes,
            .compute_units = gpu.sm_count,
            .wave_size = 32,
            .max_block_size = 1024,
            .max_shared_bytes = gpu.family->max_shared_bytes(),
            .timestamp_hertz = 1'000'000'000};
  }

  Clock& clock() override { return resources_->clock(); }

  hcq::QueueBackend& queue(Queue queue) override {
    if (queue == Queue::compute) return compute_;
    return copy_;
  }

  std::unique_ptr<hcq::Allocation> allocate(std::uint64_t size, hcq::Use use) override {
    return resources_->allocate(size, use);
  }

  std::unique_ptr<hcq::Allocation> map_peer(hcq::Allocation& other) override { return resources_->map_peer(other); }

  hcq::Staging staging() override { return resources_->staging(); }

  std::shared_ptr<hcq::LoadedKernel> load(const Device& device, ByteView ptx, std::string_view kernel) override {
    const auto unused = std::ranges::find_if(programs_, &std::weak_ptr<Program>::expired) - programs_.begin();
    if (unused == std::ssize(programs_)) programs_.emplace_back();
    auto program = std::make_shared<Program>(device, resources_->gpu(), ptx, kernel, unused + 1);
    compute_.reserve_local_memory(device, program->local_bytes());
    programs_[unused] = program;
    return program;
  }

  void flush_host_access() override { resources_->flush_host_access(); }

  void check_health() override {
    const auto fault = resources_->fault();
    if (!fault) return;
    const auto program = last_program();
    if (!program) fail(ErrorKind::device_fault, "{}", *fault);
    fail(ErrorKind::device_fault, "{}; the last kernel launched was '{}'", *fault, program->name);
  }

  std::string last_kernel_started() override {
    const auto program = last_program();
    return program ? fmt::format("kernel '{}'", program->name) : "";
  }

  void recover() override {
    resources_->close_channels();
    start();
  }

  void close(bool /*healthy*/) override {
    if (!std::exchange(closed_, true)) resources_->close();
  }

private:
  /// Null if there is none, or it has been unloaded.
  std::shared_ptr<Program> last_program() {
    const std::uint32_t index = compute_.channel().mark() - 1;
    return index < programs_.size() ? programs_[index].lock() : nullptr;
  }

  std::unique_ptr<Resources> resources_;
  ComputeQueue compute_;
  CopyQueue copy_;
  std::vector<std::weak_ptr<Program>> programs_; ///< Each at its number less 1.
  bool closed_ = false;
};

} // namespace

std::unique_ptr<hcq::Backend> make_backend(std::unique_ptr<Resources> resources) {
  auto backend = std::make_unique<Backend>(std::move(resources));
  backend->start();
  return backend;
}

Resources* resources_of(hcq::Backend& backend) {
  auto* ours = dynamic_cast<Backend*>(&backend);
  return ours == nullptr ? nullptr : &ours->resources();
}

} // namespace baregpu::nv
