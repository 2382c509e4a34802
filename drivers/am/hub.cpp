#include "drivers/am/hub.hpp"

#include "base/bits.hpp"
#include "drivers/am/hub_registers.hpp"
#include "hw/amd/soc.hpp"
#include "hw/regs/gc.hpp"
#include "hw/regs/mmhub.hpp"

namespace baregpu::am {

struct Hub::Layout {
  HubRegisters names;
  std::uint32_t uncached;
  /// The reset value of L2_CNTL3.
  std::uint32_t cache_defaults;
  bool translates_further = false;
  const Field* enable_atc = nullptr;
  const Register* l2_control5 = nullptr;
  /// Set where the hub may be power-gated in the middle of an invalidation unless a semaphore is held, and has a
  /// private cache that must be invalidated as well.
  const Field* invalidate_private_cache = nullptr;
};

namespace {

using namespace hw::amd::soc;

namespace graphics {
using namespace hw::amd::gc;
constexpr Hub::Layout cdna3{.names = BAREGPU_HUB_REGISTERS(VM, MC_VM, VM_L2_PROTECTION_FAULT_STATUS),
                            .uncached = gfx9::MTYPE_UC,
                            .cache_defaults = 0x80100007,
                            .translates_further = true,
                            .enable_atc = &MC_VM_MX_L1_TLB_CNTL__ATC_EN};
constexpr Hub::Layout rdna3{.names = BAREGPU_HUB_REGISTERS(GCVM, GCMC_VM, GCVM_L2_PROTECTION_FAULT_STATUS),
                            .uncached = gfx11::MTYPE_UC,
                            .cache_defaults = 0x80120007,
                            .l2_control5 = &regGCVM_L2_CNTL5};
constexpr Hub::Layout rdna4{.names = BAREGPU_HUB_REGISTERS(GCVM, GCMC_VM, GCVM_L2_PROTECTION_FAULT_STATUS_LO32),
                            .uncached = gfx12::MTYPE_UC,
                            .cache_defaults = 0x80120007,
                            .l2_control5 = &regGCVM_L2_CNTL5};
} // namespace graphics

namespace others {
using namespace hw::amd::mmhub;
constexpr const Field* private_cache = &MMVM_L2_BANK_SELECT_RESERVED_CID2__RESERVED_CACHE_PRIVATE_INVALIDATION;
constexpr Hub::Layout cdna3{.names = BAREGPU_HUB_REGISTERS(VM, MC_VM, VM_L2_PROTECTION_FAULT_STATUS),
                            .uncached = gfx9::MTYPE_UC,
                            .cache_defaults = 0x80100007,
                            .translates_further = true,
                            .enable_atc = &MC_VM_MX_L1_TLB_CNTL__ATC_EN};
constexpr Hub::Layout rdna3{.names = BAREGPU_HUB_REGISTERS(MMVM, MMMC_VM, MMVM_L2_PROTECTION_FAULT_STATUS),
                            .uncached = gfx11::MTYPE_UC,
                            .cache_defaults = 0x80100007,
                            .l2_control5 = &regMMVM_L2_CNTL5,
                            .invalidate_private_cache = private_cache};
constexpr Hub::Layout rdna4{.names = BAREGPU_HUB_REGISTERS(MMVM, MMMC_VM, MMVM_L2_PROTECTION_FAULT_STATUS_LO32),
                            .uncached = gfx12::MTYPE_UC,
                            .cache_defaults = 0x80100007,
                            .l2_control5 = &regMMVM_L2_CNTL5,
                            .invalidate_private_cache = private_cache};
} // namespace others

// Reset values that amdgpu writes back.
constexpr std::uint32_t l2_control4_defaults = 0xc1;
constexpr std::uint32_t l2_control5_defaults = 0x3fe0;

constexpr unsigned invalidation_engines = 18;

void write_pair(const Registers& registers, const HubRegisters::Pair& pair, std::uint64_t value) {
  registers.write64(pair.low, pair.high, value);
}

std::uint32_t with_all_set(const Registers& registers, std::span<const Field* const> fields, std::uint32_t word) {
  for (const Field* field : fields) word = registers.encode({{*field, 1}}, word);
  return word;
}

} // namespace

Hub::Hub(Link& link, const Registers& registers, Kind kind, Generation generation)
    : link_(link), registers_(registers),
      layout_(kind == Kind::gc ? by_generation(generation, graphics::cdna3, graphics::rdna3, graphics::rdna4)
                               : by_generation(generation, others::cdna3, others::rdna3, others::rdna4)) {}

void Hub::set_apertures(const Card& card, const HubSetup& setup) const {
  const HubRegisters& names = layout_.names;
  // A range whose bottom is above its top is off.
  registers_.write(names.agp_base, 0);
  registers_.write(names.agp_bottom, 0xffffff);
  registers_.write(names.agp_top, 0);
  write_pair(registers_, names.identity_low, low_mask(36));
  write_pair(registers_, names.identity_high, 0);
  write_pair(registers_, names.identity_offset, 0);

  registers_.write(names.aperture_low, low32(card.aperture_start() >> 18));
  registers_.write(names.aperture_high, low32(card.aperture_last() >> 18));
  write_pair(registers_, names.default_page, setup.default_page >> 12);
  write_pair(registers_, names.dummy_page, setup.dummy_page >> 12);
  registers_.update({{names.migration_retry, 1}});
}

void Hub::enable_caches(const HubSetup& setup) const {
  const HubRegisters& names = layout_.names;
  const bool further = layout_.translates_further;
  constexpr std::uint32_t translate_outside_aperture = 3;
  std::uint32_t l1 = registers_.read(*names.enable_l1.owner);
  if (layout_.enable_atc != nullptr) l1 = registers_.encode({{*layout_.enable_atc, 1}}, l1);
  registers_.write({{names.enable_l1, 1},
                    {names.access_mode, translate_outside_aperture},
                    {names.advanced_model, 1},
                    {names.unmapped_access, 0},
                    {names.aperture_memory_type, layout_.uncached}},
                   l1);

  registers_.update({{names.enable_l2, 1},
                     {names.fragment_processing, further},
                     {names.dummy_in_host, setup.dummy_page_is_host},
                     {names.tag_generation, 0},
                     {names.pde_classification, 0},
                     {names.identity_mode, 1},
                     {names.identity_fragment, 0}});
  registers_.update({{names.clear_l1, 1}, {names.clear_l2, 1}});
  registers_.write({{names.bank_select, further ? 12U : 9U}, {names.big_fragment, further ? 9U : 6U}},
                   layout_.cache_defaults);
  // Page tables are in VRAM, and not at physical host addresses.
  registers_.write({{names.directories_in_host, 0}, {names.tables_in_host, 0}}, l2_control4_defaults);
  if (layout_.l2_control5 != nullptr) registers_.write(*layout_.l2_control5, l2_control5_defaults);
}

void Hub::enable_context(const HubSetup& setup) const {
  const HubRegisters& names = layout_.names;
  constexpr std::uint64_t valid = 1;
  write_pair(registers_, names.table_base, setup.root_table | valid);
  write_pair(registers_, names.table_start, first_mapped_address.value >> 12);
  write_pair(registers_, names.table_end, last_mapped_address.value >> 12);

  // Nothing is paged in on demand, so a fault is never retried: it is reported and the access is dropped.
  const bool further = layout_.translates_further;
  registers_.write({{names.enable_context, 1},
                    {names.depth, further ? 2U : 3U},
                    {names.block_size, further ? 9U : 0U},
                    {names.retry, 0},
                    {names.retry_others, 0}},
                   with_all_set(registers_, names.context_fault_actions, registers_.read(*names.enable_context.owner)));
  registers_.write({{names.crash_on_fault, 0}, {names.crash_on_retry, 0}},
                   with_all_set(registers_, names.hub_fault_actions, registers_.read(*names.clear_fault.owner)));
}

void Hub::start(const Card& card, const HubSetup& setup) const {
  set_apertures(card, setup);
  enable_caches(setup);
  enable_context(setup);

  const std::uint64_t first = registers_.address(layout_.names.first_range_low);
  const std::uint64_t stride = registers_.address(layout_.names.second_range_low) - first;
  for (unsigned engine = 0; engine < invalidation_engines; ++engine) {
    // Every invalidation covers all addresses.
    link_.write(first + (engine * stride), 0xffffffff);
    link_.write(first + (engine * stride) + 1, 0x1f);
  }
}

void Hub::invalidate_tlb() const {
  const HubRegisters& names = layout_.names;
  const Field* private_cache = layout_.invalidate_private_cache;
  if (private_cache != nullptr) {
    // Reading the semaphore takes it.
    const auto take = [&] { return (registers_.read(names.invalidate_semaphore) & 1) != 0; };
    if (!try_poll(link_.clock(), 100ms, take)) {
      // This engine is the host's alone, so the holder was a driver that died. amdgpu waits as long, and goes on.
      registers_.write(names.invalidate_semaphore, 0);
      link_.wait(1s, "the memory hub's invalidation semaphore", take);
    }
  }
  registers_.write({{names.invalidate_spaces, 1}}, with_all_set(registers_, names.invalidate_what, 0));
  link_.wait(1s, "a TLB invalidation", [&] { return (registers_.read(names.invalidated_spaces) & 1) != 0; });
  if (private_cache != nullptr) {
    registers_.write(names.invalidate_semaphore, 0);
    registers_.update({{*private_cache, 1}});
    registers_.read(*private_cache);
  }
}

std::optional<HubFault> Hub::take_fault() const {
  const HubRegisters& names = layout_.names;
  // The first read may come before the status has been updated.
  registers_.read(*names.fault_client.owner);
  const std::uint32_t status = registers_.read(*names.fault_client.owner);
  if (status == 0) return std::nullopt;

  const std::uint32_t low = registers_.read(names.fault_page.low);
  const std::uint64_t page = join32(registers_.read(names.fault_page.high), low);
  registers_.update({{names.clear_fault, 1}});
  return HubFault{.page = {page << 12},
                  .status = status,
                  .client = registers_.decode(names.fault_client, status),
                  .write = registers_.decode(names.fault_is_write, status) != 0};
}

} // namespace baregpu::am
