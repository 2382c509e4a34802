#pragma once

#include "drivers/am/link.hpp"
#include "hw/amd_registers.hpp"

#include <initializer_list>

namespace baregpu::am {

using hw::amd::Field;
using hw::amd::IpVersion;
using hw::amd::Register;

struct Setting {
  const Field& field;
  std::uint64_t value;
};

/// Fields of one register.
using Settings = std::initializer_list<Setting>;

/// The registers of one instance of one hardware block.
class Registers {
public:
  Registers(Link& link, hw::amd::RegisterTable table, std::uint32_t instance, std::vector<std::uint64_t> bases);

  IpVersion version() const { return table_.version(); }
  /// As the discovery table numbers it, harvested instances included.
  std::uint32_t instance() const { return instance_; }
  const hw::amd::RegisterTable& table() const { return table_; }

  /// In dwords.
  std::uint64_t address(const Register& reg) const;
  /// `word` with these fields replaced.
  std::uint32_t encode(Settings settings, std::uint32_t word = 0) const;
  std::uint32_t decode(const Field& field, std::uint32_t word) const { return table_.bits(field).get(word); }

  std::uint32_t read(const Register& reg) const { return link_->read(address(reg)); }
  std::uint32_t read(const Field& field) const { return decode(field, read(*field.owner)); }
  void write(const Register& reg, std::uint32_t value) const { link_->write(address(reg), value); }
  void write64(const Register& low, const Register& high, std::uint64_t value) const;
  /// The other fields are written as they are in `word`.
  void write(Settings settings, std::uint32_t word = 0) const;
  /// Keeps every bit that is not named.
  void update(Settings settings) const;

  void wait(const Field& field, std::uint32_t value, Duration timeout, std::string_view what) const;

private:
  Link* link_;
  hw::amd::RegisterTable table_;
  std::uint32_t instance_;
  std::vector<std::uint64_t> bases_;
};

} // namespace baregpu::am
