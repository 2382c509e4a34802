#pragma once

#include "hw/nv_bank0.hpp"

#include <span>
#include <string>

namespace baregpu::nv {

struct QmdLayout;

/// What command encoding must know about chips that share their classes. Booting them is described in chip.hpp.
struct Family {
  std::string_view name_prefix;
  std::uint32_t architecture; ///< As in NV_PMC_BOOT_42.
  std::uint32_t sm;           ///< 86 for sm_86.
  std::uint32_t sass_version; ///< For the QMD.
  std::uint32_t channel_class;
  std::uint32_t compute_class;
  std::uint32_t copy_class;
  const QmdLayout& qmd;
  const hw::NvBank0& bank0;
  /// The sizes in KiB, rising, that an SM can set aside from its L1 cache as shared memory.
  std::span<const std::uint32_t> shared_configurations;

  /// The hardware keeps this much of each block's shared memory for itself.
  static constexpr std::uint32_t system_shared_bytes = 1024;
  /// Such as "ga104".
  std::string chip_name(std::uint32_t implementation) const;
  std::uint32_t max_shared_bytes() const { return (shared_configurations.back() * 1024) - system_shared_bytes; }
};

/// ErrorKind::unsupported, naming the chip, unless it is a GA10x, AD10x, GH100 or GB20x.
const Family& family_of(std::uint32_t architecture, std::uint32_t implementation);

} // namespace baregpu::nv
