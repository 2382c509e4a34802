#pragma once

#include "base/file.hpp"
#include "drivers/bus/dma.hpp"
#include "drivers/pci/sysfs.hpp"

#include <map>

namespace baregpu::pci {

/// A VFIO container that holds one card's group: the addresses that the card can reach, and nothing else.
class IommuDomain : Pinned {
public:
  explicit IommuDomain(const SysfsFunction& function);

  int group() const { return group_.get(); }
  /// Pins whole pages, and maps them at contiguous addresses.
  bus::BusAddress map(MutableBytes memory);
  void unmap(bus::BusAddress address, std::uint64_t size) noexcept;

private:
  void open_group(const SysfsFunction& function);
  void read_permitted_ranges();
  void give_back(std::uint64_t address, std::uint64_t size);
  void take(std::uint64_t address, std::uint64_t size);
  std::uint64_t find_room(std::uint64_t size) const;

  FileDescriptor container_;
  FileDescriptor group_;
  /// The start and the end of each free range.
  std::map<std::uint64_t, std::uint64_t> free_;
  std::uint64_t next_ = 0;
};

} // namespace baregpu::pci
