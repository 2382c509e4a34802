#include "base/bits.hpp"
#include "base/fail.hpp"
#include "cli/benchmarks.hpp"
#include "cli/reference.hpp"
#include "mock/usb/bridge.hpp"
#include "runtime/target.hpp"
#include "tensor/plan.hpp"

#include <array>

namespace baregpu::cli {
namespace {

/// The compiler's kernel for an add, launched by hand on a running total.
class Adder {
public:
  explicit Adder(const Device& device)
      : one_(Tensor::from(std::vector<float>(4, 1), {4}, device)),
        total_(Tensor::from(std::vector<float>(4), {4}, device)), one_buffer_(one_.buffer()),
        total_buffer_(total_.buffer()) {
    const Tensor sum = total_ + one_;
    const std::lock_guard guard(tensor::graph_mutex());
    tensor::Trace trace;
    trace.start(std::span(&sum, 1));
    kernel_ = tensor::Plan(trace).kernels.at(0);
  }

  CommandList& add_to(CommandList& list) const {
    return list.dispatch(kernel_->kernel, tensor::launch_of(*kernel_), {total_buffer_, total_buffer_, one_buffer_});
  }

  void require_total(std::uint64_t count) const {
    require_close(total_.to_vector<float>(), std::vector<double>(4, static_cast<double>(count)), 0, 0);
  }

private:
  Tensor one_;
  Tensor total_;
  Buffer one_buffer_;
  Buffer total_buffer_;
  std::shared_ptr<const tensor::CompiledKernel> kernel_;
};

/// The queue is held while the launches are timed, so that none of them runs or is emulated meanwhile.
double time_while_held(const Device& device, FunctionRef<void()> submit) {
  const Signal gate = device.create_signal();
  device.submit(Queue::compute, CommandList().wait(gate, 1));
  const double seconds = seconds_of(submit);
  gate.signal(1);
  device.synchronize();
  return seconds;
}

void launch_cost(const Bench& bench) {
  constexpr std::uint64_t count = 100;
  const Device& device = bench.device();
  if (device.info().kind == DeviceKind::cpu || bench.target.bridge() != nullptr) return;
  const Adder adder(device);
  std::uint64_t launches = 0;
  CommandList list;
  const double single = median_of([&] {
    launches += count;
    return time_while_held(device, [&] {
      for (std::uint64_t launch = 0; launch < count; ++launch) {
        list.clear();
        device.submit(Queue::compute, adder.add_to(list));
      }
    });
  });
  list.clear();
  for (std::uint64_t launch = 0; launch < count; ++launch) adder.add_to(list).barrier();
  const Recording recording = device.record(Queue::compute, list);
  const double replayed = median_of([&] {
    launches += count;
    return time_while_held(device, [&] { recording.submit(); });
  });
  adder.require_total(launches);
  bench.report("launch_us", 1e6 * single / count,
               "encoding and submitting one launch, with a mock's register handling");
  bench.report("replay_launch_us", 1e6 * replayed / count, "the same for each of 100 recorded launches");
}

/// In megabytes a second each way, by the given clock.
std::pair<double, double> copy_rates(const Device& device, Clock& clock) {
  const Bytes data = Random(1).bytes(32_MiB);
  Bytes result(data.size());
  const Buffer buffer = device.allocate(data.size());
  const auto rate = [&](FunctionRef<void()> copy) {
    return median_of([&] {
      const Duration start = clock.now();
      copy();
      device.synchronize();
      return static_cast<double>(data.size()) / 1e6 / std::chrono::duration<double>(clock.now() - start).count();
    });
  };
  const double upload = rate([&] { buffer.write(data); });
  const double download = rate([&] { buffer.read(result); });
  if (result != data) fail(ErrorKind::check_failed, "what was downloaded differs from what was uploaded");
  return {upload, download};
}

void copies(const Bench& bench) {
  if (bench.target.report() != nullptr) return;
  const auto [upload, download] = copy_rates(bench.device(), host_clock());
  bench.report("upload_mb_s", upload, "32 MiB from the host");
  bench.report("download_mb_s", download, "32 MiB to the host");
}

void usb(const Bench& bench) {
  const mock::UsbBridge* bridge = bench.target.bridge();
  if (bridge == nullptr) return;
  const auto fresh = runtime::Target::find(bench.target.name(), bench.options);
  const std::uint64_t before_boot = fresh->bridge()->transfer_count();
  const Device device = fresh->boot();
  const auto transfers_since = [&](std::uint64_t start) {
    return static_cast<double>(fresh->bridge()->transfer_count() - start);
  };
  bench.report("usb_transfers_per_boot", transfers_since(before_boot), "enumeration included");

  constexpr std::uint64_t count = 100;
  const Adder adder(device);
  const auto launch = [&] {
    CommandList list;
    device.submit(Queue::compute, adder.add_to(list));
  };
  launch();
  const std::uint64_t before_launches = fresh->bridge()->transfer_count();
  for (std::uint64_t index = 0; index < count; ++index) launch();
  bench.report("usb_transfers_per_launch", transfers_since(before_launches) / count, "submitted, and not waited for");
  adder.require_total(count + 1);

  const auto [upload, download] = copy_rates(device, fresh->card()->host().clock());
  bench.report("modelled_upload_mb_s", upload, "modelled, not measured: 32 MiB over a link of 700 MB/s");
  bench.report("modelled_download_mb_s", download, "modelled, not measured: the same, to the host");
  device.close();
}

} // namespace

std::span<const Benchmark> queue_benchmarks() {
  static constexpr std::array benchmarks{Benchmark{"launch", launch_cost}, Benchmark{"copies", copies},
                                         Benchmark{"usb", usb}};
  return benchmarks;
}

} // namespace baregpu::cli
