#include "mock/nv/gpu.hpp"

#include "base/bits.hpp"
#include "base/log.hpp"
#include "hw/nv/falcon.hpp"
#include "hw/nv/registers.hpp"

#include <algorithm>
#include <bit>

namespace baregpu::mock::nv {
namespace {

constexpr unsigned register_bar = 0;
constexpr std::uint32_t rom_size = 1_MiB;
constexpr std::uint32_t revision = 0xa1;

// What the chip answers in place of a register's value.
constexpr std::uint32_t not_ready = 0xbadf5108;
constexpr std::uint32_t no_such_register = 0xbadf5040;
constexpr std::uint32_t target_locked = 0xbadf4100;

constexpr std::uint32_t function_base = NV_VIRTUAL_FUNCTION_FULL_PHYS_OFFSET_BASE;
constexpr std::uint32_t bar1_block_low = function_base + NV_VIRTUAL_FUNCTION_PRIV_FUNC_BAR1_BLOCK_LOW_ADDR;
constexpr std::uint32_t bar1_block_high = function_base + NV_VIRTUAL_FUNCTION_PRIV_FUNC_BAR1_BLOCK_HIGH_ADDR;
constexpr std::uint32_t invalidate = function_base + NV_VIRTUAL_FUNCTION_PRIV_MMU_INVALIDATE;
constexpr std::uint32_t invalidate_root_low = function_base + NV_VIRTUAL_FUNCTION_PRIV_MMU_INVALIDATE_PDB;
constexpr std::uint32_t invalidate_root_high = function_base + NV_VIRTUAL_FUNCTION_PRIV_MMU_INVALIDATE_UPPER_PDB;

CardDescription describe(const Model& model) {
  const bool is_for_servers = model.generation == Generation::hopper;
  const std::uint64_t whole_vram = std::bit_ceil(model.vram_size());
  return {.vendor = 0x10de,
          .device = model.pci_device,
          .subsystem_vendor = 0x10de,
          .subsystem_device = 0x1626,
          .revision = revision,
          .class_code = is_for_servers ? 0x030200U : 0x030000U,
          .bars = {{register_bar, model.generation == Generation::blackwell ? 64_MiB : 16_MiB, is_for_servers},
                   {model.vram_bar(), is_for_servers ? whole_vram : 256_MiB, true, whole_vram},
                   {model.instance_bar(), 32_MiB, true}},
          .link_generation = static_cast<std::uint8_t>(model.has_fsp() ? 5 : 4)};
}

RomLayout rom_layout(const Options& options) {
  return {.variation = options.has_fault("rom-varied") ? options.seed + 1 : 0,
          .ifr_version =
              static_cast<unsigned>(std::min<std::uint64_t>(options.fault_number("rom-ifr", 3).value_or(0), 3))};
}

/// The two halves of the address of the page that the chip reads to flush its writes to the host.
std::array<std::uint32_t, 2> flush_page_registers(Generation generation) {
  switch (generation) {
  case Generation::hopper: return {NV_PFB_FBHUB_PCIE_FLUSH_SYSMEM_ADDR_LO, NV_PFB_FBHUB_PCIE_FLUSH_SYSMEM_ADDR_HI};
  case Generation::blackwell: return {NV_PFB_FBHUB0_PCIE_FLUSH_SYSMEM_ADDR_LO, NV_PFB_FBHUB0_PCIE_FLUSH_SYSMEM_ADDR_HI};
  default: return {NV_PFB_NISO_FLUSH_SYSMEM_ADDR, NV_PFB_NISO_FLUSH_SYSMEM_ADDR_HI};
  }
}

} // namespace

Gpu::Units::Units(Board board, const Vbios& vbios)
    : mmu(board), fifo(board, mmu), resources(board, mmu, fifo), wpr(board), gsp_falcon(board, "GSP's falcon", true),
      gsp(board, gsp_falcon, wpr, resources), plain{{invalidate_root_low, 0}, {invalidate_root_high, 0}} {
  for (const std::uint32_t address : flush_page_registers(board.model.generation)) plain[address] = 0;
  fifo.on_fault = [this](const ChannelFault& fault) { gsp.report_fault(fault); };
  gsp_falcon.on_reset = [this] { gsp.on_falcon_reset(); };
  gsp.on_ready = [this] { is_bar1_virtual = true; };
  if (board.model.has_fsp()) {
    fsp.emplace(board, gsp_falcon, gsp, wpr);
    plain[bar1_block_low] = NV_VIRTUAL_FUNCTION_PRIV_FUNC_BAR1_BLOCK_LOW_ADDR_MODE.make(1);
    // The FMC tidies up by itself.
    gsp.on_unloaded = [this, board] {
      board.card.after(500us, [this] {
        wpr.drop();
        gsp_falcon.set_riscv_active(false);
        is_bar1_virtual = false;
      });
    };
  } else {
    falcon_boot.emplace(board, vbios, gsp_falcon, gsp, wpr);
    falcon_boot->on_restored = [this] { is_bar1_virtual = false; };
    gsp.on_unloaded = [this] { gsp_falcon.set_riscv_active(false); };
  }
}

Gpu::Gpu(const Model& model, CardSetup setup)
    : Card(describe(model), std::move(setup)), model_(model), memory_(*this, model.vram_size()),
      vbios_(build_vbios(model, rom_layout(options()))) {
  power_on(options().start == "wpr2");
}

void Gpu::power_on(bool is_abandoned) {
  units_.emplace(board(), vbios_);
  if (is_abandoned) {
    units_->has_booted = true;
    units_->gsp.start_abandoned();
  } else if (!options().has_fault("boot-stall")) {
    after(120ms, 160ms, [this] { units_->has_booted = true; });
  }
  audit();
}

void Gpu::on_reset(bus::ResetMethod /*method*/) { power_on(false); }

void Gpu::audit() {
  units_->gsp.audit();
  units_->fifo.audit();
  after(250ms, [this] { audit(); });
}

void Gpu::on_dma_unmap(bus::BusAddress address, std::uint64_t size) { units_->gsp.on_dma_unmap(address.value, size); }

void Gpu::check_bar(unsigned bar, std::uint64_t offset, std::uint64_t size) {
  if (bar == model_.instance_bar()) refuse("unmodelled-bar", "the mock has nothing behind BAR {}", bar);
  if (bar == register_bar) {
    if (offset % 4 == 0 && size % 4 == 0) return;
    refuse("register-width", "{} bytes at {:#x} are not whole registers", size, offset);
  }
  if (!units_->has_booted) refuse("boot-not-finished", "VRAM was used before the on-board firmware had set it up");
  if (units_->is_bar1_virtual) {
    refuse("bar1-virtual", "GSP has put BAR1 behind page tables of its own, so {:#x} in it leads nowhere", offset);
  }
}

void Gpu::on_read(unsigned bar, std::uint64_t offset, MutableBytes out) {
  const auto refusal = attempt(report(), [&] {
    check_bar(bar, offset, out.size());
    if (bar == model_.vram_bar()) {
      memory_.read(in_vram(offset), out, "the host");
      return;
    }
    for (std::uint64_t done = 0; done < out.size(); done += 4) {
      const std::uint32_t value = read_register(offset + done);
      // The ROM would flood the log.
      const bool is_rom = offset - NV_PROM_DATA(0) < rom_size;
      if (!is_rom) log(LogLevel::debug, "mock BAR0: read {:#x} {:#x}", offset + done, value);
      store(out, done, value);
    }
  });
  if (!refusal) return;
  for (std::size_t index = 0; index < out.size(); ++index) out[index] = object_bytes(no_such_register)[index % 4];
}

void Gpu::on_write(unsigned bar, std::uint64_t offset, ByteView data) {
  attempt(report(), [&] {
    check_bar(bar, offset, data.size());
    if (bar == model_.vram_bar()) {
      memory_.write(in_vram(offset), data, "the host");
      return;
    }
    for (std::uint64_t done = 0; done < data.size(); done += 4) {
      const auto value = load<std::uint32_t>(data, done);
      log(LogLevel::debug, "mock BAR0: write {:#x} {:#x}", offset + done, value);
      write_register(offset + done, value);
    }
  });
}

std::byte* Gpu::bar_pointer(unsigned bar, std::uint64_t offset) {
  if (bar != model_.vram_bar() || offset >= memory_.reserved_start()) return nullptr;
  // A bus master is refused as the host is.
  if (!units_->has_booted || units_->is_bar1_virtual) return nullptr;
  return memory_.pointer(in_vram(offset), DmaAccess::write, "a bus master");
}

/// The registers that answer while the on-board firmware still runs.
std::optional<std::uint32_t> Gpu::read_boot_status(std::uint32_t address) const {
  const bool done = units_->has_booted;
  const WprLayout& wpr = units_->wpr.layout();
  const std::uint32_t fsp_status =
      model_.generation == Generation::hopper ? gh100::NV_THERM_I2CS_SCRATCH : gb202::NV_THERM_I2CS_SCRATCH;
  if (model_.has_fsp() && address == fsp_status)
    return done ? gh100::NV_THERM_I2CS_SCRATCH_FSP_BOOT_COMPLETE_STATUS_SUCCESS : 0;
  switch (address) {
  case NV_PMC_BOOT_0: return (model_.chip_id << NV_PMC_BOOT_0_IMPLEMENTATION.shift) | revision;
  case NV_PMC_BOOT_42:
    return NV_PMC_BOOT_42_CHIP_ID.make(model_.chip_id) | (revision << NV_PMC_BOOT_42_MINOR_REVISION.shift);
  case NV_PFB_PRI_MMU_WPR2_ADDR_LO: return NV_PFB_PRI_MMU_WPR2_ADDR_LO_VAL.make(wpr.start / page_size);
  case NV_PFB_PRI_MMU_WPR2_ADDR_HI:
    return NV_PFB_PRI_MMU_WPR2_ADDR_HI_VAL.make(wpr.end == 0 ? 0 : (wpr.end - 1) / page_size);
  case NV_PGC6_AON_SECURE_SCRATCH_GROUP_05_PRIV_LEVEL_MASK: return done ? 0x8f : 0x8e;
  default: return std::nullopt;
  }
}

std::uint32_t Gpu::read_rom(std::uint32_t offset) const {
  return offset < vbios_.rom.size() ? load<std::uint32_t>(vbios_.rom, offset) : UINT32_MAX;
}

std::uint32_t Gpu::read_register(std::uint32_t address) {
  Units& units = *units_;
  if (const auto value = read_boot_status(address)) return *value;
  if (!units.has_booted) return not_ready;
  if (address - NV_PROM_DATA(0) < rom_size) return read_rom(address - NV_PROM_DATA(0));
  const std::uint32_t mirror = model_.has_fsp() ? NV_EP_PCFGM_BASE : NV_PCFG_BASE;
  if (address - mirror < ConfigSpace::size) return config().read(address - mirror, 4);

  switch (address) {
  case NV_PGC6_AON_SECURE_SCRATCH_GROUP_05_0_GFW_BOOT:
    return NV_PGC6_AON_SECURE_SCRATCH_GROUP_05_0_GFW_BOOT_PROGRESS_COMPLETED;
  case NV_USABLE_FB_SIZE_IN_MB: return model_.vram_mib;
  case NV_FUSE_OPT_SECURE_GSP_DEBUG_DIS: return NV_FUSE_OPT_SECURE_GSP_DEBUG_DIS_DATA_YES;
  case NV_FUSE_STATUS_OPT_DISPLAY: return model_.generation == Generation::hopper ? 1 : 0;
  case NV_PBUS_BIND_STATUS: return 0;
  case NV_PBUS_BAR1_BLOCK: return NV_PBUS_BAR1_BLOCK_MODE.make(units.is_bar1_virtual);

  case invalidate: return NV_VIRTUAL_FUNCTION_PRIV_MMU_INVALIDATE_TRIGGER.make(now() < units.invalidated_at);
  case function_base + NV_VIRTUAL_FUNCTION_TIME_0: return low32(timestamp(*this));
  case function_base + NV_VIRTUAL_FUNCTION_TIME_1: return high32(timestamp(*this));
  }
  if (const auto found = units.plain.find(address); found != units.plain.end()) return found->second;

  std::optional<std::uint32_t> value;
  if (address - NV_PGSP_BASE < Falcon::register_span) {
    if (units.fsp && units.fsp->holds_gsp()) return target_locked;
    if (Sequencer* sequencer = units.gsp.sequencer()) sequencer->observe(address, false);
    value = units.gsp_falcon.read(address - NV_PGSP_BASE);
  } else {
    value = units.fsp ? units.fsp->read(address) : units.falcon_boot->read(address);
  }
  if (!value) refuse("unknown-register", "the mock of {} has no register {:#x} to read", model_.name, address);
  return *value;
}

void Gpu::write_register(std::uint32_t address, std::uint32_t value) {
  Units& units = *units_;
  if (!units.has_booted) {
    refuse("boot-not-finished", "register {:#x} was written before the on-board firmware had finished", address);
  }
  switch (address) {
  case function_base + NV_VIRTUAL_FUNCTION_DOORBELL: units.fifo.ring(value); return;
  case NV_PGSP_QUEUE_HEAD(0): units.gsp.ring(); return;
  case invalidate: invalidate_tlb(value); return;
  case NV_PBUS_BAR1_BLOCK:
  case function_base + NV_VIRTUAL_FUNCTION_PRIV_BAR1_BLOCK:
    // A driver that sets it this way works on Blackwell.
    if (model_.has_fsp()) report().warning("bar1-bind", "NVIDIA's driver uses FUNC_BAR1_BLOCK on this chip");
    units.is_bar1_virtual = NV_PBUS_BAR1_BLOCK_MODE.get(value) != 0;
    return;
  }
  if (const auto found = units.plain.find(address); found != units.plain.end()) {
    found->second = value;
  } else if (model_.has_fsp() && address == bar1_block_high) {
    // The lower half takes effect only now.
    units.is_bar1_virtual =
        NV_VIRTUAL_FUNCTION_PRIV_FUNC_BAR1_BLOCK_LOW_ADDR_MODE.get(units.plain[bar1_block_low]) != 0;
  } else if (!write_unit(address, value)) {
    refuse("unknown-register", "the mock of {} has no register {:#x} to write", model_.name, address);
  }
}

bool Gpu::write_unit(std::uint32_t address, std::uint32_t value) {
  Units& units = *units_;
  if (address == NV_PGSP_FALCON_ENGINE || address == NV_PFSP_QUEUE_HEAD(0)) check_flush_page();
  if (address - NV_PGSP_BASE >= Falcon::register_span) {
    return units.fsp ? units.fsp->write(address, value) : units.falcon_boot->write(address, value);
  }
  if (units.fsp && units.fsp->holds_gsp())
    refuse("gsp-locked", "register {:#x} was written while FSP held GSP", address);
  if (Sequencer* sequencer = units.gsp.sequencer()) sequencer->observe(address, true);
  return units.gsp_falcon.write(address - NV_PGSP_BASE, value);
}

void Gpu::check_flush_page() {
  const auto [low, high] = flush_page_registers(model_.generation);
  const std::uint64_t address = join32(units_->plain[high], units_->plain[low])
                                << (model_.has_fsp() ? 0 : NV_PFB_NISO_FLUSH_SYSMEM_ADDR_SHIFT);
  if (address == 0) {
    report().warning("flush-page-unset", "NVIDIA's driver gives the chip a page to flush with before it starts GSP");
  } else {
    attempt(report(), [&] { memory_.load<std::uint32_t>(in_host(address), "the flush to host memory"); });
  }
}

void Gpu::invalidate_tlb(std::uint32_t command) {
  Units& units = *units_;
  if (NV_VIRTUAL_FUNCTION_PRIV_MMU_INVALIDATE_TRIGGER.get(command) == 0) return;
  units.invalidated_at = now() + 2us;
  after(2us, [] {});
  if (NV_VIRTUAL_FUNCTION_PRIV_MMU_INVALIDATE_HUBTLB_ONLY.get(command) != 0) return;
  if (NV_VIRTUAL_FUNCTION_PRIV_MMU_INVALIDATE_ALL_VA.get(command) == 0) {
    refuse("tlb-invalidation", "the mock invalidates whole address spaces only");
  }
  std::optional<Physical> root;
  if (NV_VIRTUAL_FUNCTION_PRIV_MMU_INVALIDATE_ALL_PDB.get(command) == 0) {
    const std::uint32_t low = units.plain[invalidate_root_low];
    const std::uint64_t frame =
        (std::uint64_t{units.plain[invalidate_root_high]} << NV_VIRTUAL_FUNCTION_PRIV_MMU_INVALIDATE_PDB_ADDR.width) |
        NV_VIRTUAL_FUNCTION_PRIV_MMU_INVALIDATE_PDB_ADDR.get(low);
    root = {NV_VIRTUAL_FUNCTION_PRIV_MMU_INVALIDATE_PDB_APERTURE.get(low) == 0 ? Aperture::vram : Aperture::host,
            frame * page_size};
  }
  units.mmu.invalidate(root, NV_VIRTUAL_FUNCTION_PRIV_MMU_INVALIDATE_CACHE_LEVEL.get(command) !=
                                 NV_VIRTUAL_FUNCTION_PRIV_MMU_INVALIDATE_CACHE_LEVEL_PTE_ONLY);
}

} // namespace baregpu::mock::nv
