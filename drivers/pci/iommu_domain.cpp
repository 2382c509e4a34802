#include "drivers/pci/iommu_domain.hpp"

#include "base/bits.hpp"
#include "base/fail.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "drivers/pci/linux_function.hpp"

#include <fcntl.h>
#include <linux/vfio.h>
#include <sys/ioctl.h>

#include <cerrno>

namespace baregpu::pci {
namespace {

// Below 4 GiB lie the interrupt window and most bridges' windows. Some of a GPU's engines address only 40 bits.
constexpr std::uint64_t lowest_address = 4_GiB;
constexpr std::uint64_t address_limit = std::uint64_t{1} << 40;

} // namespace

IommuDomain::IommuDomain(const SysfsFunction& function) {
  const std::string path = system_path("/dev/vfio/vfio");
  container_ = FileDescriptor(::open(path.c_str(), O_RDWR | O_CLOEXEC));
  if (!container_) fail(ErrorKind::unreachable, "cannot open {}: {}", path, describe_errno(errno));
  if (::ioctl(container_.get(), VFIO_GET_API_VERSION) != VFIO_API_VERSION ||
      ::ioctl(container_.get(), VFIO_CHECK_EXTENSION, VFIO_TYPE1v2_IOMMU) <= 0) {
    fail(ErrorKind::unreachable, "this kernel's VFIO has no type-1 IOMMU; try `modprobe vfio_iommu_type1`");
  }
  open_group(function);
  if (::ioctl(container_.get(), VFIO_SET_IOMMU, VFIO_TYPE1v2_IOMMU) != 0) {
    fail(ErrorKind::unreachable, "VFIO cannot use the IOMMU for {}: {}{}", function.address(), describe_errno(errno),
         errno == EPERM ? "; interrupt remapping is probably off in the firmware or the kernel" : "");
  }
  read_permitted_ranges();

  // A switch without access control would route DMA at these addresses to the BAR, not to the IOMMU.
  for (const FoundGpu& gpu : enumerate_gpus()) {
    for (unsigned index = 0; index < 6; ++index) {
      const bus::BarInfo bar = gpu.function.bar(index);
      if (bar.address.value != 0) take(bar.address.value, bar.size);
    }
  }
}

void IommuDomain::open_group(const SysfsFunction& function) {
  const auto number = function.iommu_group();
  if (!number) fail(ErrorKind::unreachable, "{} has no IOMMU; see `baregpu doctor`", function.address());
  const std::string path = system_path("/dev/vfio/" + *number);
  int error = 0;
  // The kernel is still resetting the card for a while after its last owner has died.
  const auto is_settled = [&] {
    group_ = FileDescriptor(::open(path.c_str(), O_RDWR | O_CLOEXEC));
    error = group_ ? 0 : errno;
    return error != EBUSY;
  };
  if (!try_poll(host_clock(), 3s, is_settled)) {
    fail(ErrorKind::unreachable, "{} is in use by another program, such as a virtual machine", path);
  }
  if (error != 0) {
    fail(ErrorKind::unreachable, "cannot open {}: {}; `sudo baregpu bind {} --user NAME` gives access", path,
         describe_errno(error), function.address());
  }
  vfio_group_status status{.argsz = sizeof status};
  if (::ioctl(group(), VFIO_GROUP_GET_STATUS, &status) != 0 || (status.flags & VFIO_GROUP_FLAGS_VIABLE) == 0) {
    fail(ErrorKind::unreachable, "another driver has a device in IOMMU group {}; see `baregpu doctor`", *number);
  }
  int container = container_.get();
  if (::ioctl(group(), VFIO_GROUP_SET_CONTAINER, &container) != 0) {
    fail(ErrorKind::unreachable, "cannot attach IOMMU group {}: {}", *number, describe_errno(errno));
  }
}

void IommuDomain::read_permitted_ranges() {
  Bytes info(64_KiB);
  store<std::uint32_t>(info, offsetof(vfio_iommu_type1_info, argsz), info.size());
  if (::ioctl(container_.get(), VFIO_IOMMU_GET_INFO, info.data()) != 0) {
    fail(ErrorKind::unreachable, "cannot query the IOMMU: {}", describe_errno(errno));
  }
  for (std::uint32_t offset = load<vfio_iommu_type1_info>(info).cap_offset; offset != 0;) {
    const auto header = load<vfio_info_cap_header>(info, offset);
    if (header.id == VFIO_IOMMU_TYPE1_INFO_CAP_IOVA_RANGE) {
      using Ranges = vfio_iommu_type1_info_cap_iova_range;
      const auto count = load<std::uint32_t>(info, offset + offsetof(Ranges, nr_iovas));
      for (std::uint32_t index = 0; index < count; ++index) {
        const auto range = load<vfio_iova_range>(info, offset + sizeof(Ranges) + (index * sizeof(vfio_iova_range)));
        const std::uint64_t start = std::max<std::uint64_t>(range.start, lowest_address);
        const std::uint64_t end = std::min<std::uint64_t>(range.end, address_limit - 1) + 1;
        if (start < end) give_back(start, end - start);
      }
      return;
    }
    offset = header.next;
  }
  // Kernels before 5.4 do not say. Every IOMMU translates this much.
  give_back(lowest_address, 64_GiB - lowest_address);
}

void IommuDomain::give_back(std::uint64_t address, std::uint64_t size) {
  auto range = free_.emplace(address, address + size).first;
  if (range != free_.begin() && std::prev(range)->second == address) {
    range = std::prev(free_.erase(range));
    range->second = address + size;
  }
  if (const auto next = free_.find(address + size); next != free_.end()) {
    range->second = next->second;
    free_.erase(next);
  }
}

void IommuDomain::take(std::uint64_t address, std::uint64_t size) {
  const std::uint64_t end = address + size;
  for (auto after = free_.lower_bound(end); after != free_.begin() && std::prev(after)->second > address;) {
    const auto [range_start, range_end] = *std::prev(after);
    free_.erase(range_start);
    if (range_start < address) free_.emplace(range_start, address);
    if (range_end > end) free_.emplace(end, range_end);
    after = free_.lower_bound(end);
  }
}

std::uint64_t IommuDomain::find_room(std::uint64_t size) const {
  // Addresses are reused as late as possible, so that a stale one faults. Alignment lets the IOMMU use large pages.
  const std::uint64_t alignment = size >= 2_MiB ? 2_MiB : 64_KiB;
  for (const std::uint64_t from : {next_, std::uint64_t{0}}) {
    for (const auto& [start, end] : free_) {
      const std::uint64_t address = align_up(std::max(start, from), alignment);
      if (fits_within(address, size, end)) return address;
    }
  }
  fail(ErrorKind::out_of_memory, "the IOMMU has no {} of addresses left", format_size(size));
}

bus::BusAddress IommuDomain::map(MutableBytes memory) {
  const std::uint64_t address = find_room(memory.size());
  vfio_iommu_type1_dma_map request{
      .argsz = sizeof request,
      .flags = VFIO_DMA_MAP_FLAG_READ | VFIO_DMA_MAP_FLAG_WRITE,
      .vaddr = reinterpret_cast<std::uintptr_t>(memory.data()),
      .iova = address,
      .size = memory.size(),
  };
  if (::ioctl(container_.get(), VFIO_IOMMU_MAP_DMA, &request) != 0) {
    const int error = errno;
    const std::uint64_t limit = lockable_memory();
    fail(ErrorKind::out_of_memory, "cannot map {} for DMA: {}{}", format_size(memory.size()), describe_errno(error),
         error == ENOMEM && limit != UINT64_MAX
             ? fmt::format("; this user may lock only {} (see `baregpu doctor`)", format_size(limit))
             : "");
  }
  take(address, memory.size());
  next_ = address + memory.size();
  return {address};
}

void IommuDomain::unmap(bus::BusAddress address, std::uint64_t size) noexcept {
  vfio_iommu_type1_dma_unmap request{.argsz = sizeof request, .iova = address.value, .size = size};
  if (::ioctl(container_.get(), VFIO_IOMMU_UNMAP_DMA, &request) == 0) {
    give_back(address.value, size);
  } else {
    log(LogLevel::warning, "cannot unmap DMA memory at {:#x}: {}", address.value, describe_errno(errno));
  }
}

} // namespace baregpu::pci
