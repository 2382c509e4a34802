#include "base/bits.hpp"
#include "base/fail.hpp"
#include "base/log.hpp"
#include "base/socket.hpp"
#include "base/text.hpp"
#include "drivers/bus/host_memory.hpp"
#include "drivers/pci/iommu_domain.hpp"
#include "drivers/pci/linux_function.hpp"

#include <linux/vfio.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>

#include <cerrno>

namespace baregpu::pci {
namespace {

class PinnedBuffer final : public bus::DmaBuffer, public bus::HostMemory {
public:
  PinnedBuffer(IommuDomain& domain, SharedMapping memory, std::uint64_t size)
      : domain_(domain), memory_(std::move(memory)), segment_{domain.map(memory_.bytes()), size} {}
  ~PinnedBuffer() override { domain_.unmap(segment_.address, memory_.bytes().size()); }

  bus::Window window() override { return bus::Window::over_memory(memory_.bytes().data(), segment_.size); }
  std::span<const bus::DmaSegment> segments() const override { return {&segment_, 1}; }
  MutableBytes host_bytes() override { return memory_.bytes().first(segment_.size); }

private:
  IommuDomain& domain_;
  SharedMapping memory_;
  bus::DmaSegment segment_;
};

/// An ioctl's argument that ends in one descriptor.
template <typename Header> Bytes with_descriptor(Header header, int descriptor) {
  header.argsz = sizeof header + sizeof descriptor;
  Bytes request = copy_bytes(object_bytes(header));
  append(request, object_bytes(descriptor));
  return request;
}

class VfioFunction final : public LinuxFunction {
public:
  VfioFunction(const SysfsFunction& function, bool may_reset)
      : LinuxFunction(function, may_reset), domain_(function),
        device_(::ioctl(domain_.group(), VFIO_GROUP_GET_DEVICE_FD, function.address().c_str())) {
    if (!device_) fail(ErrorKind::unreachable, "VFIO cannot open {}: {}", function.address(), describe_errno(errno));
    set_config_file(device_.get(), region(VFIO_PCI_CONFIG_REGION_INDEX).offset);
    vfio_irq_info msi{.argsz = sizeof msi, .index = VFIO_PCI_MSI_IRQ_INDEX};
    limits_.interrupts = ::ioctl(device_.get(), VFIO_DEVICE_GET_IRQ_INFO, &msi) == 0 && msi.count != 0;
    limits_.dma_bytes = lockable_memory();
  }

  ~VfioFunction() override { let_go(); }

  bus::BusLimits limits() const override { return limits_; }

  /// The kernel resizes only while no driver is bound, so `bind` has done what can be done.
  bool resize_bar(unsigned index) override { return sysfs().largest_bar_size(index) == bar(index).size; }

  std::unique_ptr<bus::DmaBuffer> allocate_dma(std::uint64_t size, bus::DmaLayout /*layout*/) override {
    SharedMapping memory(-1, 0, whole_pages(size));
    if (!memory) fail(ErrorKind::out_of_memory, "cannot allocate {}: {}", format_size(size), describe_errno(errno));
    size = align_up(std::max<std::uint64_t>(size, 1), bus::dma_page_size);
    return std::make_unique<PinnedBuffer>(domain_, std::move(memory), size);
  }

  void enable_interrupts() override {
    if (!limits_.interrupts || interrupt_) return;
    FileDescriptor event(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
    const vfio_irq_set header{
        .flags = VFIO_IRQ_SET_DATA_EVENTFD | VFIO_IRQ_SET_ACTION_TRIGGER, .index = VFIO_PCI_MSI_IRQ_INDEX, .count = 1};
    if (!event || ::ioctl(device_.get(), VFIO_DEVICE_SET_IRQS, with_descriptor(header, event.get()).data()) != 0) {
      log(LogLevel::warning, "{}: cannot enable MSI, so waits will poll: {}", name(), describe_errno(errno));
      limits_.interrupts = false;
      return;
    }
    interrupt_ = std::move(event);
  }

  bool wait_for_interrupt(Duration timeout) override {
    flush();
    // With no descriptor this is a sleep.
    eventfd_t count = 0;
    return wait_for_descriptor(interrupt_.get(), POLLIN, timeout) && ::eventfd_read(interrupt_.get(), &count) == 0;
  }

private:
  vfio_region_info region(unsigned index) {
    vfio_region_info info{.argsz = sizeof info, .index = index};
    if (::ioctl(device_.get(), VFIO_DEVICE_GET_REGION_INFO, &info) != 0) {
      fail(ErrorKind::unreachable, "{}: VFIO has no region {}: {}", name(), index, describe_errno(errno));
    }
    return info;
  }

  SharedMapping mmap_bar(unsigned index, std::uint64_t size) override {
    return {device_.get(), region(VFIO_PCI_BAR0_REGION_INDEX + index).offset, size};
  }

  bool reset_now(bus::ResetMethod method) override {
    // VFIO_DEVICE_RESET uses the kernel's first choice, which may be the bus.
    const auto methods = reset_methods();
    const bool kernel_uses_bus = methods && methods->front() == "bus";
    if (kernel_uses_bus == (method == bus::ResetMethod::secondary_bus)) {
      return ::ioctl(device_.get(), VFIO_DEVICE_RESET) == 0;
    }
    if (method == bus::ResetMethod::function_level) return false;
    const Bytes request = with_descriptor(vfio_pci_hot_reset{.count = 1}, domain_.group());
    return ::ioctl(device_.get(), VFIO_DEVICE_PCI_HOT_RESET, request.data()) == 0;
  }

  IommuDomain domain_;
  FileDescriptor device_;
  FileDescriptor interrupt_;
  bus::BusLimits limits_;
};

} // namespace

std::unique_ptr<bus::PciFunction> open_through_vfio(const SysfsFunction& function, bool may_reset) {
  if (const std::string driver = function.driver(); driver != "vfio-pci") {
    fail(ErrorKind::unreachable, "{} has {}; run `sudo baregpu bind {}` first, or see `baregpu doctor`",
         function.address(), driver.empty() ? "no driver" : "the driver " + driver, function.address());
  }
  return std::make_unique<VfioFunction>(function, may_reset);
}

} // namespace baregpu::pci
