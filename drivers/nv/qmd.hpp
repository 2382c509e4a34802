#pragma once

#include "hcq/encoding.hpp"
#include "hw/bits.hpp"

#include <array>

namespace baregpu::nv {

/// A value that a QMD stores without its low `shift` bits, in one field or split over two.
struct QmdField {
  hw::Bits low{};
  hw::Bits high{};
  unsigned shift = 0;

  void write(MutableBytes qmd, std::uint64_t value) const;
  /// For a value that may be a slot. `qmd` is an offset into the encoding's data.
  void place(hcq::Encoding& out, std::uint32_t qmd, hcq::Value value) const;
};

struct QmdBank {
  hw::Bits valid;
  hw::Bits invalidate;
  QmdField address;
  QmdField size;
};

struct QmdSetting {
  hw::Bits field;
  std::uint32_t value;
};

/// One version of the launch descriptor (queue meta data).
struct QmdLayout {
  static constexpr std::uint32_t alignment = 256;

  std::uint32_t size;
  /// What is the same in every launch.
  std::span<const QmdSetting> settings;
  hw::Bits sass_version;
  QmdField program;
  QmdField prefetch_address;
  hw::Bits prefetch_size;
  hw::Bits register_count;
  hw::Bits barrier_count;
  QmdField local_size;
  QmdField shared_size;
  hw::Bits min_shared_configuration;
  hw::Bits target_shared_configuration;
  hw::Bits max_shared_configuration;
  std::array<QmdField, 3> grid;
  std::array<hw::Bits, 3> block;
  QmdBank (*bank)(unsigned index);
};

extern const QmdLayout qmd_v3;
extern const QmdLayout qmd_v4;
extern const QmdLayout qmd_v5;

} // namespace baregpu::nv
