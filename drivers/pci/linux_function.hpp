#pragma once

#include "base/mapping.hpp"
#include "drivers/pci/enumerate.hpp"

#include <map>

namespace baregpu::pci {

/// Opens a card by what follows "pci:" in a device name: an address, then perhaps "via=sysfs" or "reset=allow".
/// It never unbinds a driver.
std::unique_ptr<bus::PciFunction> open_card(std::string_view text);

/// How much this process can lock for DMA, once its soft limit is raised to the hard one.
std::uint64_t lockable_memory();

/// Why opening the card through VFIO could kill it. Nothing if that is safe.
std::optional<std::string> implicit_reset_hazard(const SysfsFunction& function, const KnownGpu& gpu);

/// What the VFIO and the sysfs routes have in common.
class LinuxFunction : public bus::PciFunction {
public:
  std::string name() const final { return "pci:" + sysfs_.address(); }
  Clock& clock() final { return host_clock(); }
  std::uint32_t read_config(std::uint32_t offset, unsigned size) final;
  void write_config(std::uint32_t offset, unsigned size, std::uint32_t value) final;
  bus::BarInfo bar(unsigned index) final { return sysfs_.bar(index); }
  bus::Window map_bar(unsigned index) final;
  bool reset(bus::ResetMethod method) final;

protected:
  LinuxFunction(SysfsFunction function, bool may_reset);

  const SysfsFunction& sysfs() const { return sysfs_; }
  /// Config space is in this file, from this offset on.
  void set_config_file(int descriptor, std::uint64_t offset);
  bool has_mapped_bar() const { return !bars_.empty(); }
  /// Clears bus mastering and unmaps the BARs.
  void let_go() noexcept;
  /// The names in the kernel's reset_method file, in the order that it tries them. Nothing before Linux 5.15.
  std::optional<std::vector<std::string>> reset_methods() const;
  /// Rounds up to the host's pages, which may be larger than a DMA page.
  static std::uint64_t whole_pages(std::uint64_t size);

  virtual SharedMapping mmap_bar(unsigned index, std::uint64_t size) = 0;
  virtual bool reset_now(bus::ResetMethod method) = 0;

private:
  SysfsFunction sysfs_;
  Ownership ownership_;
  bool may_reset_;
  int config_file_ = -1;
  std::uint64_t config_offset_ = 0;
  std::map<unsigned, SharedMapping> bars_;
};

std::unique_ptr<bus::PciFunction> open_through_vfio(const SysfsFunction& function, bool may_reset);
std::unique_ptr<bus::PciFunction> open_through_sysfs(const SysfsFunction& function, bool may_reset);

} // namespace baregpu::pci
