#pragma once

#include "base/file.hpp"
#include "drivers/bus/pci_function.hpp"

#include <optional>

namespace baregpu::pci {

/// A path such as "/dev/vfio/vfio", under BAREGPU_SYSTEM_ROOT if that is set.
std::string system_path(std::string_view path);
/// A small file's text, trimmed. Nothing if it cannot be read.
std::optional<std::string> read_attribute(const std::string& path);
/// One write, as sysfs wants. Gives the errno value, or 0.
[[nodiscard]] int try_write_attribute(const std::string& path, std::string_view text);
/// The same, but failure is ErrorKind::unreachable.
void write_attribute(const std::string& path, std::string_view text);

/// A PCI function's folder in sysfs. Nothing is cached.
class SysfsFunction {
public:
  /// Takes "0000:03:00.0" or "03:00.0". ErrorKind::usage for anything else, ErrorKind::unreachable if it is absent.
  static SysfsFunction find(std::string_view address);
  explicit SysfsFunction(std::string address) : address_(std::move(address)) {}

  const std::string& address() const { return address_; }
  std::string path(std::string_view attribute) const;
  std::optional<std::string> read(std::string_view attribute) const { return read_attribute(path(attribute)); }
  /// 0 if it is missing.
  std::uint64_t number(std::string_view attribute) const;

  /// Empty if there is none.
  std::string driver() const;
  std::optional<std::string> iommu_group() const;
  /// Whether the device's addresses pass through an IOMMU's tables while no driver has it.
  bool is_translated() const;
  bool is_bridge() const;
  /// Whether there is a bridge above it, whose secondary bus can be reset.
  bool is_behind_bridge() const;

  /// The other functions of the same device, such as a GPU's audio.
  std::vector<SysfsFunction> siblings() const;
  /// Members of its IOMMU group that are neither it nor siblings, and whose drivers keep VFIO from using the group.
  std::vector<SysfsFunction> group_blockers() const;
  /// Whether VFIO can use a group while this member has the driver that it has.
  bool allows_vfio() const;

  bus::BarInfo bar(unsigned index) const;
  /// The largest size on offer. Nothing if the BAR cannot be resized, or the kernel is older than 6.1.
  std::optional<std::uint64_t> largest_bar_size(unsigned index) const;
  /// Needs root, and no driver bound. False if the kernel refuses.
  bool grow_bar(unsigned index) const;

private:
  bool is_same_device(const SysfsFunction& other) const;

  std::string address_;
};

/// Held by the one process that uses a card. The kernel lets go of it when that process ends, however it ends.
class Ownership {
public:
  /// ErrorKind::unreachable, naming the holder, if the card is taken.
  explicit Ownership(const SysfsFunction& function);
  /// "process 1234 (baregpu)", if the card is taken. It only reads.
  static std::optional<std::string> holder(const SysfsFunction& function);

private:
  FileDescriptor lock_;
};

} // namespace baregpu::pci
