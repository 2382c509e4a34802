#include "hw/amd_registers.hpp"

#include "base/fail.hpp"
#include "hw/amd/discovery.hpp"
#include "hw/regs/gc.hpp"
#include "hw/regs/hdp.hpp"
#include "hw/regs/mmhub.hpp"
#include "hw/regs/mp0.hpp"
#include "hw/regs/mp1.hpp"
#include "hw/regs/nbio.hpp"
#include "hw/regs/osssys.hpp"
#include "hw/regs/sdma.hpp"
#include "hw/regs/smuio.hpp"

#include <algorithm>
#include <cstring>

namespace baregpu::hw::amd {

struct VersionColumn {
  IpVersion version;
  std::uint8_t column;
};

#include "hw/regs/gc.inc"
#include "hw/regs/hdp.inc"
#include "hw/regs/mmhub.inc"
#include "hw/regs/mp0.inc"
#include "hw/regs/mp1.inc"
#include "hw/regs/nbio.inc"
#include "hw/regs/osssys.inc"
#include "hw/regs/sdma.inc"
#include "hw/regs/smuio.inc"

namespace {

struct BlockLists {
  std::string_view name;
  std::uint16_t hardware_id;
  std::span<const VersionColumn> versions;
  std::span<const Register* const> registers;
  std::span<const Field* const> fields;
};

// In the order of Block.
constexpr BlockLists block_lists[] = {
    {"gc", GC_HWID, gc::versions, gc::registers, gc::fields},
    {"hdp", HDP_HWID, hdp::versions, hdp::registers, hdp::fields},
    {"mmhub", MMHUB_HWID, mmhub::versions, mmhub::registers, mmhub::fields},
    {"mp0", MP0_HWID, mp0::versions, mp0::registers, mp0::fields},
    {"mp1", MP1_HWID, mp1::versions, mp1::registers, mp1::fields},
    {"nbio", NBIF_HWID, nbio::versions, nbio::registers, nbio::fields},
    {"osssys", OSSSYS_HWID, osssys::versions, osssys::registers, osssys::fields},
    {"sdma", SDMA0_HWID, sdma::versions, sdma::registers, sdma::fields},
    {"smuio", SMUIO_HWID, smuio::versions, smuio::registers, smuio::fields},
};
static_assert(std::size(block_lists) == std::size(all_blocks));

const BlockLists& lists_of(Block block) { return block_lists[static_cast<std::size_t>(block)]; }

const VersionColumn* find_version(Block block, IpVersion version) {
  for (const VersionColumn& entry : lists_of(block).versions) {
    if (entry.version == version) return &entry;
  }
  return nullptr;
}

/// The generator lists fields in the order of their registers' names.
std::span<const Field* const> fields_named_like(Block block, const Register& reg) {
  const auto is_before = [](const char* left, const char* right) { return std::strcmp(left, right) < 0; };
  return std::ranges::equal_range(lists_of(block).fields, reg.name, is_before,
                                  [](const Field* field) { return field->owner->name; });
}

} // namespace

std::string_view to_string(Block block) { return lists_of(block).name; }
std::uint16_t hardware_id(Block block) { return lists_of(block).hardware_id; }

std::string to_string(IpVersion version, char separator) {
  return fmt::format("{1}{0}{2}{0}{3}", separator, version.major, version.minor, version.revision);
}

RegisterTable::RegisterTable(Block block, IpVersion version) : block_(block), version_(version) {
  const VersionColumn* entry = find_version(block, version);
  if (entry == nullptr) {
    fail(ErrorKind::unsupported, "version {} of the {} block is not supported", to_string(version), to_string(block));
  }
  column_ = entry->column;
}

bool RegisterTable::exists(Block block, IpVersion version) { return find_version(block, version) != nullptr; }

std::vector<IpVersion> RegisterTable::versions(Block block) {
  std::vector<IpVersion> result;
  for (const VersionColumn& entry : lists_of(block).versions) result.push_back(entry.version);
  return result;
}

Location RegisterTable::location(const Register& reg) const {
  if (!has(reg)) {
    fail(ErrorKind::unsupported, "{} {} has no register {}", to_string(block_), to_string(version_), reg.name);
  }
  return reg.columns[column_];
}

Bits RegisterTable::bits(const Field& field) const {
  if (!has(field)) {
    fail(ErrorKind::unsupported, "{} {} has no field {}.{}", to_string(block_), to_string(version_), field.owner->name,
         field.name);
  }
  return field.columns[column_];
}

std::vector<const Register*> RegisterTable::registers() const {
  std::vector<const Register*> result;
  for (const Register* reg : lists_of(block_).registers) {
    if (has(*reg)) result.push_back(reg);
  }
  return result;
}

std::vector<const Field*> RegisterTable::fields(const Register& reg) const {
  std::vector<const Field*> result;
  for (const Field* field : fields_named_like(block_, reg)) {
    if (field->owner == &reg && has(*field)) result.push_back(field);
  }
  std::ranges::stable_sort(result, {}, [&](const Field* field) { return field->columns[column_].shift; });
  return result;
}

const Register* RegisterTable::find(std::string_view name) const {
  for (const std::string_view prefix : {"reg", "mm"}) {
    if (name.starts_with(prefix)) name.remove_prefix(prefix.size());
  }
  if (name.empty()) return nullptr;
  const auto all = lists_of(block_).registers;
  const auto found = std::ranges::partition_point(
      all, [&](const Register* reg) { return std::strncmp(reg->name, name.data(), name.size()) < 0; });
  return found != all.end() && (*found)->name == name && has(**found) ? *found : nullptr;
}

const Register* RegisterTable::find(Location location) const {
  for (const Register* reg : lists_of(block_).registers) {
    if (reg->columns[column_] == location && has(*reg)) return reg;
  }
  return nullptr;
}

const Field* RegisterTable::find(const Register& reg, std::string_view field_name) const {
  for (const Field* field : fields_named_like(block_, reg)) {
    if (field->owner == &reg && field->name == field_name && has(*field)) return field;
  }
  return nullptr;
}

} // namespace baregpu::hw::amd
