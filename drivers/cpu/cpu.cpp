#include "drivers/cpu/cpu.hpp"

#include "base/environment.hpp"
#include "base/fail.hpp"
#include "base/text.hpp"
#include "drivers/cpu/queue.hpp"

#include <sched.h>
#include <sys/utsname.h>
#include <unistd.h>

namespace baregpu::cpu {
namespace {

unsigned thread_count() {
  constexpr std::uint64_t limit = 1024;
  if (const auto setting = environment::threads()) {
    const auto count = parse_unsigned(*setting);
    if (!count || *count == 0 || *count > limit) {
      fail(ErrorKind::usage, "BAREGPU_THREADS is '{}', but must be a number from 1 to {}", *setting, limit);
    }
    return static_cast<unsigned>(*count);
  }
  cpu_set_t allowed;
  return ::sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
}

class HostAllocation final : public hcq::Allocation {
public:
  explicit HostAllocation(std::uint64_t size) : mapping_(size) {}

  std::uint64_t address() const override { return mapping_.address(); }
  bus::Window window() override { return bus::Window::over_memory(mapping_.bytes().data(), mapping_.bytes().size()); }

private:
  Mapping mapping_;
};

class HostBackend final : public hcq::Backend {
public:
  DeviceInfo info() const override {
    utsname system{};
    ::uname(&system);
    return {
        .name = "cpu",
        .kind = DeviceKind::cpu,
        .architecture = system.machine,
        .memory_bytes = memory_bytes_,
        .compute_units = threads_.thread_count(),
        .max_shared_bytes = HostQueue::max_shared_bytes,
        .timestamp_hertz = 1'000'000'000,
    };
  }

  Clock& clock() override { return host_clock(); }
  hcq::QueueBackend& queue(Queue queue) override { return queue == Queue::compute ? compute_ : copy_; }

  std::unique_ptr<hcq::Allocation> allocate(std::uint64_t size, hcq::Use /*use*/) override {
    // A host that overcommits would agree, and kill the process when the pages are used.
    if (size > memory_bytes_) {
      fail(ErrorKind::out_of_memory, "cpu cannot allocate {}: it has {}", format_size(size),
           format_size(memory_bytes_));
    }
    return std::make_unique<HostAllocation>(size);
  }

  hcq::Staging staging() override { fail(ErrorKind::unsupported, "all of the cpu's memory is reached directly"); }

  std::shared_ptr<hcq::LoadedKernel> load(const Device& /*device*/, ByteView program, std::string_view name) override {
    return std::make_shared<HostKernel>(program, name);
  }

  void flush_host_access() override { resume(); }
  void check_health() override {}
  void recover() override { close(false); }

  void close(bool /*healthy*/) override {
    compute_.drop_parked();
    copy_.drop_parked();
  }

private:
  void resume() {
    while (compute_.resume() || copy_.resume()) {
    }
  }

  std::uint64_t memory_bytes_ = static_cast<std::uint64_t>(::sysconf(_SC_PHYS_PAGES)) * ::sysconf(_SC_PAGESIZE);
  ThreadPool threads_{thread_count()};
  HostQueue compute_{threads_, [this] { resume(); }};
  HostQueue copy_{threads_, [this] { resume(); }};
};

} // namespace

std::unique_ptr<hcq::Backend> open() { return std::make_unique<HostBackend>(); }

} // namespace baregpu::cpu
