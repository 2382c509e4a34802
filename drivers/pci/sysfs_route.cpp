#include "base/bits.hpp"
#include "base/fail.hpp"
#include "base/text.hpp"
#include "drivers/bus/host_memory.hpp"
#include "drivers/pci/linux_function.hpp"

#include <fcntl.h>
#include <linux/mman.h>
#include <linux/pci_regs.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

// The route for machines with no IOMMU. The card is given physical addresses, and nothing stops it using others.
namespace baregpu::pci {
namespace {

constexpr std::uint64_t huge_page_size = 2_MiB;

FileDescriptor open_or_fail(const std::string& path, int flags) {
  FileDescriptor file(::open(path.c_str(), flags | O_CLOEXEC));
  if (!file) fail(ErrorKind::unreachable, "cannot open {}: {} (this route needs root)", path, describe_errno(errno));
  return file;
}

class LockedBuffer final : public bus::DmaBuffer, public bus::HostMemory {
public:
  LockedBuffer(SharedMapping memory, std::uint64_t size, int pagemap) : memory_(std::move(memory)), size_(size) {
    const MutableBytes bytes = memory_.bytes();
    if (::mlock(bytes.data(), bytes.size()) != 0) {
      fail(ErrorKind::out_of_memory, "cannot lock {}: {}", format_size(bytes.size()), describe_errno(errno));
    }
    // khugepaged would move the pages.
    ::madvise(bytes.data(), bytes.size(), MADV_NOHUGEPAGE);
    read_addresses(pagemap);
  }

  bus::Window window() override { return bus::Window::over_memory(memory_.bytes().data(), size_); }
  std::span<const bus::DmaSegment> segments() const override { return segments_; }
  MutableBytes host_bytes() override { return memory_.bytes().first(size_); }

private:
  void read_addresses(int pagemap) {
    const std::uint64_t page_size = ::sysconf(_SC_PAGESIZE);
    Bytes entries(ceil_div(size_, page_size) * sizeof(std::uint64_t));
    const std::uint64_t first = reinterpret_cast<std::uintptr_t>(memory_.bytes().data()) / page_size;
    if (::pread(pagemap, entries.data(), entries.size(), static_cast<off_t>(first * 8)) != std::ssize(entries)) {
      fail(ErrorKind::unreachable, "cannot read /proc/self/pagemap: {}", describe_errno(errno));
    }
    for (std::uint64_t offset = 0; offset < size_; offset += page_size) {
      // Bit 63 says that the page is present. The frame number, in bits 0 to 54, is 0 without CAP_SYS_ADMIN.
      const auto entry = load<std::uint64_t>(entries, offset / page_size * 8);
      const bus::BusAddress address{extract_bits(entry, 0, 55) * page_size};
      if (entry >> 63 == 0 || address.value == 0) {
        fail(ErrorKind::unreachable, "the kernel hides physical addresses from this process (this route needs root)");
      }
      if (segments_.empty() || segments_.back().address + segments_.back().size != address) {
        segments_.push_back({address, 0});
      }
      segments_.back().size += std::min(page_size, size_ - offset);
    }
  }

  SharedMapping memory_;
  std::uint64_t size_;
  std::vector<bus::DmaSegment> segments_;
};

class SysfsRoute final : public LinuxFunction {
public:
  SysfsRoute(const SysfsFunction& function, bool may_reset)
      : LinuxFunction(function, may_reset), config_(open_or_fail(function.path("config"), O_RDWR)),
        pagemap_(open_or_fail("/proc/self/pagemap", O_RDONLY)) {
    set_config_file(config_.get(), 0);
    if (function.number("enable") == 0) write_attribute(function.path("enable"), "1");
    // An owner that died may have left the card writing to pages that now belong to others.
    let_go();
  }

  ~SysfsRoute() override { let_go(); }

  bus::BusLimits limits() const override { return {.dma_bytes = lockable_memory()}; }

  bool resize_bar(unsigned index) override {
    if (sysfs().largest_bar_size(index) == bar(index).size) return true;
    return !has_mapped_bar() && sysfs().grow_bar(index);
  }

  std::unique_ptr<bus::DmaBuffer> allocate_dma(std::uint64_t size, bus::DmaLayout layout) override {
    const bool needs_huge_page = layout == bus::DmaLayout::contiguous && whole_pages(size) > whole_pages(1);
    SharedMapping memory = needs_huge_page
                               ? SharedMapping(-1, 0, align_up(size, huge_page_size), MAP_HUGETLB | MAP_HUGE_2MB)
                               : SharedMapping(-1, 0, whole_pages(size));
    if (!memory) {
      fail(ErrorKind::out_of_memory, "cannot allocate {}: {}{}", format_size(size), describe_errno(errno),
           needs_huge_page ? "; contiguous memory needs huge pages (sysctl vm.nr_hugepages=16)" : "");
    }
    size = align_up(std::max<std::uint64_t>(size, 1), bus::dma_page_size);
    auto buffer = std::make_unique<LockedBuffer>(std::move(memory), size, pagemap_.get());
    if (layout == bus::DmaLayout::contiguous && buffer->segments().size() != 1) {
      fail(ErrorKind::out_of_memory, "without an IOMMU there is no {} of contiguous memory", format_size(size));
    }
    return buffer;
  }

  void enable_interrupts() override {}

  bool wait_for_interrupt(Duration timeout) override {
    flush();
    clock().sleep(timeout);
    return false;
  }

private:
  SharedMapping mmap_bar(unsigned index, std::uint64_t size) override {
    return {open_or_fail(sysfs().path(fmt::format("resource{}", index)), O_RDWR | O_SYNC).get(), 0, size};
  }

  bool reset_now(bus::ResetMethod method) override {
    const bool on_bus = method == bus::ResetMethod::secondary_bus;
    const auto methods = reset_methods();
    if (!methods) return !on_bus && try_write_attribute(sysfs().path("reset"), "1") == 0;
    if (try_write_attribute(sysfs().path("reset_method"), on_bus ? "bus" : "flr") != 0) return false;
    const bool worked = try_write_attribute(sysfs().path("reset"), "1") == 0;
    write_attribute(sysfs().path("reset_method"), join(*methods, " "));
    return worked;
  }

  FileDescriptor config_;
  FileDescriptor pagemap_;
};

} // namespace

std::unique_ptr<bus::PciFunction> open_through_sysfs(const SysfsFunction& function, bool may_reset) {
  if (const std::string driver = function.driver(); !driver.empty()) {
    fail(ErrorKind::unreachable, "{0} has the driver {1}; run `sudo baregpu bind {0} --sysfs` first",
         function.address(), driver);
  }
  if (function.is_translated()) {
    fail(ErrorKind::unreachable, "an IOMMU translates the addresses of {}, so use VFIO", function.address());
  }
  if (read_attribute(system_path("/proc/sys/vm/compact_unevictable_allowed")) == "1") {
    fail(ErrorKind::unreachable,
         "the kernel may move locked pages under the card; run `sysctl vm.compact_unevictable_allowed=0` first");
  }
  return std::make_unique<SysfsRoute>(function, may_reset);
}

} // namespace baregpu::pci
