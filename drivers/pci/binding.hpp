#pragma once

#include "drivers/pci/sysfs.hpp"

/// The only code that unbinds a driver.
namespace baregpu::pci {

struct BindOptions {
  /// Leave the card with no driver, for the sysfs route.
  bool for_sysfs = false;
  /// Take it even if it is the boot display.
  bool force = false;
  /// A name or number: who may then open the card, besides root.
  std::optional<std::string> user;
};

struct DriverChange {
  std::string address;
  std::string from; ///< Empty for no driver.
  std::string to;
};

/// Hands a supported GPU and its sibling functions to vfio-pci, with its BARs as large as the host allows, and
/// notes what had them. If a step fails, those before it are undone.
std::vector<DriverChange> bind_card(const SysfsFunction& function, const BindOptions& options);

/// Gives the functions back to the drivers that bind_card() took them from.
std::vector<DriverChange> release_card(const SysfsFunction& function);

} // namespace baregpu::pci
