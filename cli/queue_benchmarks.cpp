#include "base/bits.hpp"
#include "base/fail.hpp"
#include "cli/benchmarks.hpp"
#include "cli/reference.hpp"
#include "mock/usb/bridge.hpp"
#include "runtime/deferring_function.hpp"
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

/// The queue is held while the launches are timed, so that none of them runs meanwhile.
double time_while_held(const Device& device, FunctionRef<double()> time_launches) {
  const Signal gate = device.create_signal();
  device.submit(Queue::compute, CommandList().wait(gate, 1));
  const double seconds = time_launches();
  gate.signal(1);
  device.synchronize();
  return seconds;
}

void time_launches(const Bench& bench, const Device& device, runtime::DeferringFunction* function) {
  // Few enough for every ring to hold them.
  constexpr std::uint64_t count = 200;
  const Adder adder(device);
  std::uint64_t launches = 0;
  std::uint64_t reads = 0;
  const auto microseconds_each = [&](FunctionRef<void()> submit) {
    const auto time = [&] {
      if (function == nullptr) return seconds_of(submit);
      double seconds = 0;
      reads = function->defer([&] { seconds = seconds_of(submit); });
      return seconds;
    };
    // The first submissions map memory, which takes the card's real answers.
    submit();
    launches += count;
    return median_of([&] {
      launches += count;
      return 1e6 * time_while_held(device, time) / count;
    });
  };

  CommandList list;
  const double single = microseconds_each([&] {
    for (std::uint64_t launch = 0; launch < count; ++launch) {
      list.clear();
      device.submit(Queue::compute, adder.add_to(list));
    }
  });
  const double reads_each = static_cast<double>(reads) / count;
  list.clear();
  for (std::uint64_t launch = 0; launch < count; ++launch) adder.add_to(list).barrier();
  const Recording recording = device.record(Queue::compute, list);
  const double replayed = microseconds_each([&] { recording.submit(); });
  adder.require_total(launches);

  bench.report("launch_us", single, "encoding and submitting one launch");
  bench.report("replay_launch_us", replayed, "the same for each of 200 recorded launches");
  if (function != nullptr)
    bench.report("bus_reads_per_launch", reads_each, "each adds a round trip on a card, which launch_us leaves out");
}

void launch_cost(const Bench& bench) {
  if (bench.target.bridge() != nullptr) return;
  if (bench.target.card() == nullptr || bench.target.name().starts_with("mock-nvidia:")) {
    if (bench.device().info().kind != DeviceKind::cpu) time_launches(bench, bench.device(), nullptr);
    return;
  }
  const auto fresh = runtime::Target::find(bench.target.name(), bench.options);
  auto owned = std::make_unique<runtime::DeferringFunction>(fresh->open_function());
  runtime::DeferringFunction* function = owned.get();
  const Device device = fresh->boot(std::move(owned));
  time_launches(bench, device, function);
  device.close();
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
