#include "base/fail.hpp"
#include "drivers/nvk/open.hpp"

#include <cerrno>
#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

namespace baregpu::nvk {
namespace {

class SystemMapping final : public bus::NodeMapping {
public:
  SystemMapping(int descriptor, std::uint64_t size)
      : pointer_(mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0)), size_(size) {
    if (pointer_ == MAP_FAILED) fail(ErrorKind::out_of_memory, "cannot map {} bytes: {}", size, describe_errno(errno));
    madvise(pointer_, size_, MADV_DONTFORK);
  }
  ~SystemMapping() override { munmap(pointer_, size_); }

  bus::Window window() override { return bus::Window::over_mmio(pointer_, size_); }

private:
  void* pointer_;
  std::uint64_t size_;
};

class SystemKernelDriver final : public bus::KernelDriver {
public:
  Clock& clock() override { return host_clock(); }

  int open(const std::string& path) override {
    return retry([&] { return ::open(path.c_str(), O_RDWR | O_CLOEXEC); });
  }

  void close(int descriptor) override { ::close(descriptor); }

  int ioctl(int descriptor, std::uint32_t request, MutableBytes argument) override {
    return retry([&] { return ::ioctl(descriptor, request, argument.data()); });
  }

  std::unique_ptr<bus::NodeMapping> map(int descriptor, std::uint64_t size) override {
    return std::make_unique<SystemMapping>(descriptor, size);
  }

private:
  static int retry(FunctionRef<int()> call) {
    for (;;) {
      const int result = call();
      if (result >= 0) return result;
      if (errno != EINTR) return -errno;
    }
  }
};

} // namespace

std::unique_ptr<bus::KernelDriver> system_kernel_driver() { return std::make_unique<SystemKernelDriver>(); }

} // namespace baregpu::nvk
