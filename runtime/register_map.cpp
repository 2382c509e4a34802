#include "runtime/register_map.hpp"

#include "fw/amd_discovery.hpp"
#include "hw/names/nv_registers.hpp"
#include "hw/nv/falcon.hpp"
#include "hw/nv/registers.hpp"

#include <fmt/core.h>

namespace baregpu::runtime {
namespace {

/// Its registers have their offsets in the block, as yet.
std::vector<std::pair<hw::amd::Location, NamedRegister>> describe_block(const hw::amd::RegisterTable& table) {
  std::vector<std::pair<hw::amd::Location, NamedRegister>> registers;
  for (const hw::amd::Register* each : table.registers()) {
    NamedRegister named{.name = each->name};
    for (const hw::amd::Field* field : table.fields(*each)) named.fields.push_back({field->name, table.bits(*field)});
    registers.emplace_back(table.location(*each), std::move(named));
  }
  return registers;
}

} // namespace

void RegisterMap::add(NamedRegister named) {
  const auto [place, is_new] = by_offset_.emplace(named.offset, registers_.size());
  if (!is_new && named.fields.size() > registers_[place->second].fields.size()) place->second = registers_.size();
  registers_.push_back(std::move(named));
}

void RegisterMap::add(std::span<const hw::Symbol> table, std::string_view unit, std::uint64_t base) {
  for (const hw::WordLayout& word : hw::group_by_word(table)) {
    const hw::Symbol& symbol = word.symbol;
    for (std::uint32_t index = 0; index < std::max(symbol.count, 1U); ++index) {
      add({std::string(unit), symbol.stride == 0 ? std::string(symbol.name) : fmt::format("{}({})", symbol.name, index),
           base + symbol.value + (index * symbol.stride), word.fields});
    }
  }
}

RegisterMap RegisterMap::amd(const fw::Discovery& discovery) {
  RegisterMap map;
  for (const hw::amd::Block block : hw::amd::all_blocks) {
    const auto instances = discovery.instances(hardware_id(block));
    if (instances.empty() || !hw::amd::RegisterTable::exists(block, instances.front().version)) continue;
    const auto registers = describe_block({block, instances.front().version});
    for (const fw::IpBlock& instance : instances) {
      const std::string unit =
          fmt::format("{}{}", to_string(block), instances.size() > 1 ? fmt::format("[{}]", instance.instance) : "");
      for (const auto& [location, named] : registers) {
        if (location.base_index >= instance.bases.size()) continue;
        map.add({unit, named.name, (std::uint64_t{instance.bases[location.base_index]} + location.offset) * 4,
                 named.fields});
      }
    }
  }
  return map;
}

RegisterMap RegisterMap::nvidia(std::optional<std::uint32_t> architecture) {
  using namespace hw::nv;
  using namespace hw::nv::names;
  const auto is = [&](std::uint32_t wanted) { return architecture.value_or(wanted) == wanted; };
  RegisterMap map;
  map.add(identity_registers);
  map.add(island_registers);
  map.add(memory_registers);
  map.add(bind_registers);
  map.add(fuse_registers);
  map.add(engine_registers);
  map.add(function_registers, "", NV_VIRTUAL_FUNCTION_FULL_PHYS_OFFSET_BASE);
  map.add(falcon_registers, "gsp", NV_PGSP_BASE);
  map.add(falcon_memory_registers, "gsp", NV_PGSP_FBIF_BASE);
  map.add(falcon2_registers, "gsp", NV_FALCON2_GSP_BASE);
  if (is(NV_PMC_BOOT_42_ARCHITECTURE_GA100) || is(NV_PMC_BOOT_42_ARCHITECTURE_AD100)) {
    map.add(falcon_registers, "sec2", NV_PSEC_BASE);
    map.add(falcon_memory_registers, "sec2", NV_PSEC_FBIF_BASE);
    map.add(falcon2_registers, "sec2", NV_FALCON2_SEC_BASE);
  }
  if (is(NV_PMC_BOOT_42_ARCHITECTURE_AD100)) map.add(scrubber_registers);
  if (is(NV_PMC_BOOT_42_ARCHITECTURE_GH100) || is(NV_PMC_BOOT_42_ARCHITECTURE_GB200)) {
    map.add(hopper_registers);
    map.add(hopper_function_registers, "", NV_VIRTUAL_FUNCTION_FULL_PHYS_OFFSET_BASE);
  }
  if (is(NV_PMC_BOOT_42_ARCHITECTURE_GH100)) map.add(gh100_registers);
  if (is(NV_PMC_BOOT_42_ARCHITECTURE_GB200)) map.add(gb202_registers);
  return map;
}

const NamedRegister* RegisterMap::at(std::uint64_t offset) const {
  const auto found = by_offset_.find(offset);
  return found == by_offset_.end() ? nullptr : &registers_[found->second];
}

} // namespace baregpu::runtime
