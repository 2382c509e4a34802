#include "mock/amd/registers.hpp"

#include "base/bits.hpp"
#include "base/fail.hpp"
#include "base/log.hpp"

#include <algorithm>
#include <mutex>

namespace baregpu::mock::amd {
namespace {

std::string describe(std::string_view verb, const Cell& cell, std::uint32_t address, std::uint32_t value) {
  if (cell.reg == nullptr) return fmt::format("{} unknown {:#x} {:#x}", verb, address, value);
  const Unit& unit = *cell.unit;
  const std::string bank = unit.bank_of ? unit.bank_of(cell) : "";
  std::string line = fmt::format("{} {} {}{} {:#x}", verb, unit.name(), cell.reg->name, bank, value);
  for (const Field* field : unit.table().fields(*cell.reg)) {
    line += fmt::format(" {}={:#x}", field->name, unit.bits(*field).get(value));
  }
  return line;
}

struct Listed {
  std::uint32_t address;
  std::uint32_t unit;
  const Register* reg;
};

/// Sorting thousands of registers would be much of a boot's time, so each layout of units is listed once.
const std::vector<Listed>& list_by_address(const std::deque<Unit>& units) {
  std::vector<std::uint32_t> layout;
  for (const Unit& unit : units) {
    const Instance& each = unit.instance();
    const IpVersion version = each.version;
    layout.insert(layout.end(),
                  {static_cast<std::uint32_t>(each.block), version.major, version.minor, version.revision});
    layout.insert(layout.end(), each.bases.begin(), each.bases.end());
  }
  static std::mutex mutex;
  static std::map<std::vector<std::uint32_t>, std::vector<Listed>> lists;
  const std::lock_guard guard(mutex);
  std::vector<Listed>& list = lists[layout];
  if (!list.empty()) return list;
  for (std::uint32_t index = 0; index < units.size(); ++index) {
    for (const Register* reg : units[index].table().registers())
      list.push_back({units[index].address(*reg), index, reg});
  }
  std::ranges::stable_sort(list, {}, &Listed::address);
  return list;
}

} // namespace

bool is_access_log_on() { return log_enabled(LogLevel::debug); }
void log_access(std::string_view line) { log(LogLevel::debug, "access: {}", line); }

Unit::Unit(RegisterFile& file, const Instance& instance)
    : file_(file), instance_(instance), table_(instance.block, instance.version) {}

std::string Unit::name() const { return fmt::format("{}.{}", to_string(instance_.block), instance_.number); }

const Register& Unit::named(std::string_view name) const {
  const Register* reg = table_.find(name);
  if (reg == nullptr) fail(ErrorKind::unsupported, "{} has no register {}", this->name(), name);
  return *reg;
}

hw::Bits Unit::bits(const Register& reg, std::string_view field_name) const {
  const Field* field = table_.find(reg, field_name);
  if (field == nullptr) fail(ErrorKind::unsupported, "{} has no field {}", reg.name, field_name);
  return bits(*field);
}

std::uint32_t Unit::address(const Register& reg) const {
  const hw::amd::Location location = table_.location(reg);
  return instance_.bases.at(location.base_index) + location.offset;
}

Cell& Unit::cell(const Register& reg, std::uint32_t step) {
  Cell& found = file_.cell(address(reg) + step);
  found.unit = this;
  return found;
}

Cell& Unit::status(const Register& reg, std::uint32_t initial) {
  Cell& found = cell(reg);
  found.value = initial;
  found.read_only = true;
  return found;
}

void Unit::seed_reserved_bits(const Register& reg, Random& random) {
  std::uint32_t reserved = ~0U;
  for (const Field* field : table_.fields(reg)) reserved &= ~low32(bits(*field).mask());
  Cell& seeded = cell(reg);
  seeded.reserved_ones = reserved & (low32(random.next()) | std::bit_floor(reserved));
  seeded.value |= seeded.reserved_ones;
}

RegisterFile::RegisterFile(Card& card, const std::vector<Instance>& instances) : card_(card) {
  for (const Instance& instance : instances) {
    // From version 6 on, SDMA's registers belong to the graphics block.
    if (!hw::amd::RegisterTable::exists(instance.block, instance.version)) continue;
    units_.emplace_back(*this, instance);
  }
  const std::vector<Listed>& listed = list_by_address(units_);
  known_.reserve(listed.size());
  for (const Listed& each : listed) known_.push_back({each.address, &units_[each.unit], each.reg});
  cells_.reserve(known_.size());
}

Unit& RegisterFile::unit(Block block, unsigned number) {
  const auto found = std::ranges::find_if(
      units_, [&](const Unit& each) { return each.instance().block == block && each.instance().number == number; });
  BAREGPU_ASSERT(found != units_.end());
  return *found;
}

Cell& RegisterFile::cell(std::uint32_t address) {
  const auto [entry, is_new] = cells_.try_emplace(address);
  if (is_new) {
    const auto known = std::ranges::lower_bound(known_, address, {}, &Known::address);
    if (known != known_.end() && known->address == address) {
      entry->second.unit = known->unit;
      entry->second.reg = known->reg;
    }
  }
  return entry->second;
}

bool RegisterFile::reaches(const Cell& cell, std::uint32_t address, bool is_write) {
  if (cell.unit == nullptr) {
    if (cell.before_read || cell.after_write) return true;
    card_.report().used("other registers", Fidelity::unmodelled);
    card_.report().warning("unknown-register", "the register at dword {:#x} is not modelled", address);
    return true;
  }
  if (cell.unit->instance().harvested && cell.unit->instance().block == Block::sdma) {
    // tinygrad does this on cards.
    card_.report().warning("harvested-die", "{} is harvested, and amdgpu would not touch it", cell.unit->name());
    return false;
  }
  if (cell.unit->instance().harvested) {
    card_.report().violation("harvested-die", "{} is harvested, and touching its register {:#x} wedges the chip",
                             cell.unit->name(), address);
    card_.drop_link();
    return false;
  }
  return !cell.unit->admits || cell.unit->admits(cell, is_write);
}

std::uint32_t RegisterFile::read(std::uint32_t address) {
  Cell& target = cell(address);
  if (!reaches(target, address, false)) return card_.is_link_up() ? 0 : ~0U;
  if (target.before_read) target.before_read();
  if (is_access_log_on()) log_access(describe("read", target, address, target.value));
  return target.value;
}

void RegisterFile::write(std::uint32_t address, std::uint32_t value) {
  Cell& target = cell(address);
  if (is_access_log_on()) log_access(describe("write", target, address, value));
  if (!reaches(target, address, true) || target.read_only) return;
  if (const std::uint32_t lost = target.reserved_ones & ~value) {
    card_.report().violation("reserved-bits", "a write to {} clears the reserved bits {:#x}", target.reg->name, lost);
  }
  const std::uint32_t previous = std::exchange(target.value, value);
  if (target.after_write) target.after_write(previous);
}

} // namespace baregpu::mock::amd
