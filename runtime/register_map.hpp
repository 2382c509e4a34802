#pragma once

#include "hw/symbol.hpp"

#include <map>

namespace baregpu::fw {
struct Discovery;
}

namespace baregpu::runtime {

struct NamedRegister {
  /// Such as "gc", "mmhub[1]" or "sec2". Empty for an NVIDIA register that exists once.
  std::string unit;
  std::string name;
  /// In bytes, from the start of the register BAR. AMD's may lie past its end.
  std::uint64_t offset = 0;
  std::vector<hw::FieldLayout> fields = {};

  std::string full_name() const { return unit.empty() ? name : unit + "." + name; }
};

/// The registers of one card that baregpu has names for.
class RegisterMap {
public:
  RegisterMap() = default;
  /// Leaves out harvested instances.
  static RegisterMap amd(const fw::Discovery& discovery);
  /// `architecture` is as in NV_PMC_BOOT_42. Without it, the map has every chip's registers.
  static RegisterMap nvidia(std::optional<std::uint32_t> architecture);

  std::span<const NamedRegister> all() const { return registers_; }
  /// Where several names share an offset, that with the most fields. Null if there is none.
  const NamedRegister* at(std::uint64_t offset) const;

private:
  void add(NamedRegister named);
  void add(std::span<const hw::Symbol> table, std::string_view unit = {}, std::uint64_t base = 0);

  std::vector<NamedRegister> registers_;
  std::map<std::uint64_t, std::size_t> by_offset_;
};

} // namespace baregpu::runtime
