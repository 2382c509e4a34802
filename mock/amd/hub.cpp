#include "mock/amd/hub.hpp"

#include "base/bits.hpp"
#include "hw/amd/interrupts.hpp"
#include "mock/amd/interrupt_ring.hpp"

namespace baregpu::mock::amd {
namespace {

constexpr unsigned engine_count = 18;

// Values after a reset, from gc_11_0_0_default.h.
constexpr std::uint32_t context_default = 0x01fffe00;
constexpr std::pair<std::string_view, std::uint32_t> defaults[] = {
    {"VM_L2_CNTL", 0x00080602},
    {"VM_L2_CNTL3", 0x80120007},
    {"VM_L2_CNTL4", 0x000000c1},
    {"VM_L2_PROTECTION_FAULT_CNTL", 0x3ffffffc},
    {"VM_L2_PROTECTION_FAULT_CNTL2", 0x000a0000},
    {"MC_VM_MX_L1_TLB_CNTL", 0x00000501},
};

struct FaultFacts {
  std::string_view interrupt_enable;
  std::uint32_t permission_bit;
  std::string_view cause;
};

/// In the order of FaultKind.
constexpr FaultFacts fault_facts[] = {
    {"RANGE_PROTECTION_FAULT_ENABLE_INTERRUPT", 0, "lies outside the context's range"},
    {"PDE0_PROTECTION_FAULT_ENABLE_INTERRUPT", 1, "has no valid page directory entry"},
    {"VALID_PROTECTION_FAULT_ENABLE_INTERRUPT", 1, "is not mapped"},
    {"READ_PROTECTION_FAULT_ENABLE_INTERRUPT", 2, "is not readable"},
    {"WRITE_PROTECTION_FAULT_ENABLE_INTERRUPT", 4, "is not writable"},
    {"EXECUTE_PROTECTION_FAULT_ENABLE_INTERRUPT", 8, "is not executable"},
};

/// AMDGPU_GMC9_FAULT_SOURCE_DATA_*, in the order of Access.
constexpr std::uint32_t access_flags[] = {0x40, 0x20, 0x10};

} // namespace

Hub::Hub(Asic& asic, Unit& unit) : asic_(asic), unit_(unit), timer_(asic.card) {
  if (asic.generation.is_rdna) prefix_ = unit.instance().block == Block::gc ? "GC" : "MM";
  for (const auto& [name, value] : defaults) unit.value(reg(name)) = value;
  unit.value(reg("MC_VM_FB_LOCATION_BASE")) = low32(vram_base >> 24);
  unit.value(reg("MC_VM_FB_LOCATION_TOP")) = low32((vram_base + hive_span(asic.board) - 1) >> 24);
  if (const Hive& hive = asic.board.hive; hive.size > 1) {
    const Register& control = reg("MC_VM_XGMI_LFB_CNTL");
    unit.status(control, unit.bits(control, "PF_LFB_REGION").make(hive.node) |
                             unit.bits(control, "PF_MAX_REGION").make(hive.size - 1));
    unit.status(reg("MC_VM_XGMI_LFB_SIZE"), low32(hive.segment_size >> 24));
  }

  const Register& l1 = reg("MC_VM_MX_L1_TLB_CNTL");
  const Register& l2 = reg("VM_L2_CNTL");
  const Register& context = reg("VM_CONTEXT0_CNTL");
  unit.seed_reserved_bits(l1, asic.card.random());
  unit.seed_reserved_bits(l2, asic.card.random());
  for (unsigned vmid = 0; vmid < vmid_count; ++vmid) unit.value(context, vmid) = context_default;
  controls_ = {
      .context = &context,
      .root = &reg("VM_CONTEXT0_PAGE_TABLE_BASE_ADDR_LO32"),
      .start = &reg("VM_CONTEXT0_PAGE_TABLE_START_ADDR_LO32"),
      .end = &reg("VM_CONTEXT0_PAGE_TABLE_END_ADDR_LO32"),
      .l1 = &unit.cell(l1),
      .l2 = &unit.cell(l2),
      .aperture_low = &unit.cell(reg("MC_VM_SYSTEM_APERTURE_LOW_ADDR")),
      .aperture_high = &unit.cell(reg("MC_VM_SYSTEM_APERTURE_HIGH_ADDR")),
      .l1_enables = unit.bits(l1, "ENABLE_L1_TLB").make(1) | unit.bits(l1, "ENABLE_ADVANCED_DRIVER_MODEL").make(1),
      .l2_enable = unit.bits(l2, "ENABLE_L2_CACHE").make(1),
      .context_enable = unit.bits(context, "ENABLE_CONTEXT"),
      .depth = unit.bits(context, "PAGE_TABLE_DEPTH"),
      .block_size = unit.bits(context, "PAGE_TABLE_BLOCK_SIZE"),
  };
  define_invalidation();
  define_fault_status();
}

const Register& Hub::reg(std::string_view name) const { return unit_.named(std::string(prefix_).append(name)); }

std::uint64_t Hub::pair(const Register& low, unsigned vmid) {
  return join32(unit_.value(low, (2 * vmid) + 1), unit_.value(low, 2 * vmid));
}

void Hub::define_invalidation() {
  const Register& requests = reg("VM_INVALIDATE_ENG0_REQ");
  const Register& semaphores = reg("VM_INVALIDATE_ENG0_SEM");
  for (unsigned engine = 0; engine < engine_count; ++engine) {
    Cell& request = unit_.cell(requests, engine);
    request.after_write = [this, engine, &request](std::uint32_t) { invalidate(engine, request.value); };
    // Reading takes the semaphore, and gives 1 if it was free.
    Cell& semaphore = unit_.cell(semaphores, engine);
    semaphore.before_read = [this, engine, &semaphore] {
      semaphore.value = extract_bits(held_semaphores_, engine, 1) == 0 ? 1 : 0;
      held_semaphores_ |= 1U << engine;
    };
    semaphore.after_write = [this, engine](std::uint32_t) { held_semaphores_ &= ~(1U << engine); };
  }
  const Register& control = reg("VM_L2_CNTL2");
  unit_.cell(control).after_write = [this, &control](std::uint32_t) {
    const std::uint32_t value = unit_.value(control);
    if (unit_.bits(control, "INVALIDATE_ALL_L1_TLBS").get(value) == 0) return;
    if (unit_.bits(control, "INVALIDATE_L2_CACHE").get(value) == 0) return;
    for (auto& runs : tlb_) runs.clear();
  };
}

void Hub::invalidate(unsigned engine, std::uint32_t request) {
  const Register& format = reg("VM_INVALIDATE_ENG0_REQ");
  std::uint32_t vmids = 0;
  bool is_complete = true;
  for (const Field* field : unit_.table().fields(format)) {
    const std::string_view name = field->name;
    const std::uint32_t value = unit_.bits(*field).get(request);
    if (name == "PER_VMID_INVALIDATE_REQ") vmids = value;
    if (name.starts_with("INVALIDATE_L") && value == 0) is_complete = false;
    if (name == "CLEAR_PROTECTION_FAULT_STATUS_ADDR" && value != 0) clear_fault_status();
  }
  const bool is_enabled = (controls_.l1->value & controls_.l1_enables) == controls_.l1_enables;
  if (!is_enabled) {
    asic_.report.warning("vm-disabled", "{} is asked to invalidate before it is enabled", unit_.name());
  } else if (pair(reg("VM_INVALIDATE_ENG0_ADDR_RANGE_LO32"), engine) == 0) {
    asic_.report.violation("invalidation-range", "engine {} of {} has no address range", engine, unit_.name());
    is_complete = false;
  } else if (!is_complete) {
    asic_.report.warning("partial-invalidation", "the request {:#x} leaves some levels of the TLB as they are",
                         request);
  }
  asic_.report.used("page tables", Fidelity::exact);
  asic_.report.used("TLBs and HDP", Fidelity::approximate);
  asic_.vram.note_doorbell();
  std::uint32_t& acknowledged = unit_.value(reg("VM_INVALIDATE_ENG0_ACK"), engine);
  acknowledged = 0;
  timer_.after(2us, 20us, [this, vmids, is_complete, &acknowledged] {
    for (unsigned vmid = 0; vmid < vmid_count; ++vmid) {
      if (is_complete && extract_bits(vmids, vmid, 1) != 0) tlb_[vmid].clear();
    }
    acknowledged = vmids;
  });
}

void Hub::define_fault_status() {
  unit_.status(reg(fmt::format("VM_L2_PROTECTION_FAULT_STATUS{}", asic_.generation.fault_status_suffix)));
  const Register& control = reg("VM_L2_PROTECTION_FAULT_CNTL");
  unit_.cell(control).after_write = [this, &control](std::uint32_t) {
    const hw::Bits clear = unit_.bits(control, "CLEAR_PROTECTION_FAULT_STATUS_ADDR");
    if (clear.get(unit_.value(control)) != 0) clear_fault_status();
    unit_.value(control) = clear.set(unit_.value(control), 0);
  };
}

void Hub::clear_fault_status() {
  unit_.value(reg(fmt::format("VM_L2_PROTECTION_FAULT_STATUS{}", asic_.generation.fault_status_suffix))) = 0;
  unit_.value(reg("VM_L2_PROTECTION_FAULT_ADDR_LO32")) = 0;
  unit_.value(reg("VM_L2_PROTECTION_FAULT_ADDR_HI32")) = 0;
}

void Hub::raise_fault(const Client& client, std::uint64_t address, Access access, FaultKind kind) {
  using namespace hw::amd;
  const FaultFacts& facts = fault_facts[static_cast<unsigned>(kind)];
  if (client.blame != Client::Blame::told_by_caller) {
    asic_.report.violation(client.blame == Client::Blame::user ? "page-fault" : "vm-fault",
                           "{} touched {:#x}, which {}", client.name, address, facts.cause);
  }

  const std::uint64_t page = extract_bits(address, 12, 36);
  const Register& format = reg(fmt::format("VM_L2_PROTECTION_FAULT_STATUS{}", asic_.generation.fault_status_suffix));
  const auto field = [&](std::string_view name, std::uint32_t value) { return unit_.bits(format, name).make(value); };
  std::uint32_t& status = unit_.value(format);
  if (status != 0) {
    status |= field("MORE_FAULTS", 1);
  } else {
    status = field("PERMISSION_FAULTS", facts.permission_bit) | field("MAPPING_ERROR", facts.permission_bit <= 1) |
             field("CID", client.id) | field("RW", access == Access::write) | field("VMID", client.vmid);
    unit_.value(reg("VM_L2_PROTECTION_FAULT_ADDR_LO32")) = low32(page);
    unit_.value(reg("VM_L2_PROTECTION_FAULT_ADDR_HI32")) = high32(page);
  }

  if (unit_.bits(*controls_.context, facts.interrupt_enable).get(unit_.value(*controls_.context, client.vmid)) == 0) {
    asic_.report.violation("fault-masked", "VMID {} has {} clear, so a fault goes unheard", client.vmid,
                           facts.interrupt_enable);
    return;
  }
  const bool is_graphics = unit_.instance().block == Block::gc;
  const std::uint32_t graphics_client = asic_.generation.is_rdna ? SOC21_IH_CLIENTID_GFX : SOC15_IH_CLIENTID_UTCL2;
  const unsigned number = unit_.instance().number;
  asic_.interrupts->raise({
      .client = is_graphics ? graphics_client : SOC15_IH_CLIENTID_VMC,
      .source = VMC_1_0__SRCID__VM_FAULT,
      .vmid = client.vmid,
      .from_memory_hub = !is_graphics,
      .node = is_graphics ? compute_die_node(number) : 4 * number,
      .data = {low32(page), high32(page) | access_flags[static_cast<unsigned>(access)]},
  });
}

} // namespace baregpu::mock::amd
