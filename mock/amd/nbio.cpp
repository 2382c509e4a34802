#include "mock/amd/nbio.hpp"

#include "base/bits.hpp"
#include "hw/regs/nbio.hpp"
#include "hw/regs/smuio.hpp"
#include "mock/amd/compute_die.hpp"
#include "mock/amd/interrupt_ring.hpp"
#include "mock/amd/psp.hpp"
#include "mock/amd/sdma.hpp"

#include <algorithm>

namespace baregpu::mock::amd {
namespace {

using namespace hw::amd::nbio;

/// HDP_MEM_COHERENCY_FLUSH_CNTL, which is also where the remapping points after a reset.
constexpr std::uint32_t hdp_flush_address = 0x385c / 4;
/// amdgpu's MMIO_REG_HOLE_OFFSET.
constexpr std::uint32_t register_hole = 0x7f000;
constexpr std::uint32_t vram_aperture_bit = 0x8000'0000;
/// In the upper half of an indirect address, beside the number of the I/O die.
constexpr std::uint32_t cross_die_bit = 4;

} // namespace

std::uint64_t Doorbell::after(std::uint64_t previous) const {
  return is_64_bit ? value : previous + static_cast<std::int32_t>(low32(value) - low32(previous));
}

Nbio::Nbio(Asic& asic)
    : asic_(asic), unit_(asic.registers.unit(Block::nbio)),
      flush_remap_(unit_.cell(regBIF_BX0_REMAP_HDP_MEM_FLUSH_CNTL)) {
  unit_.status(regRCC_DEV0_EPF0_RCC_CONFIG_MEMSIZE);
  define_vram_window();
  define_indirect(regBIF_BX_PF0_RSMU_INDEX, nullptr, regBIF_BX_PF0_RSMU_DATA);
  define_indirect(regBIF_BX0_PCIE_INDEX, &regBIF_BX0_PCIE_INDEX_HI, regBIF_BX0_PCIE_DATA);
  define_indirect(regBIF_BX0_PCIE_INDEX2, &regBIF_BX0_PCIE_INDEX2_HI, regBIF_BX0_PCIE_DATA2);
  define_flushes();

  Unit& smuio = asic.registers.unit(Block::smuio);
  Cell& low = smuio.status(hw::amd::smuio::regGOLDEN_TSC_COUNT_LOWER);
  Cell& high = smuio.status(hw::amd::smuio::regGOLDEN_TSC_COUNT_UPPER);
  low.before_read = [this, &low] { low.value = low32(asic_.timestamp()); };
  high.before_read = [this, &high] { high.value = high32(asic_.timestamp()); };
}

void Nbio::finish_board_boot() {
  unit_.value(regRCC_DEV0_EPF0_RCC_CONFIG_MEMSIZE) = low32(asic_.vram.size() / 1_MiB);
  unit_.set(BIF_BX0_BIF_FB_EN__FB_READ_EN, 1);
  unit_.set(BIF_BX0_BIF_FB_EN__FB_WRITE_EN, 1);
}

void Nbio::leave_as_amdgpu_does() { flush_remap_.value = register_hole; }

void Nbio::define_vram_window() {
  Cell& data = unit_.cell(regBIF_BX_PF0_MM_DATA);
  const auto offset = [this]() -> std::optional<std::uint64_t> {
    const std::uint32_t index = unit_.value(regBIF_BX_PF0_MM_INDEX);
    if ((index & vram_aperture_bit) != 0) {
      return (std::uint64_t{unit_.value(regBIF_BX_PF0_MM_INDEX_HI)} << 31) | (index & ~vram_aperture_bit & ~3U);
    }
    asic_.report.violation("vram-window", "MM_DATA is used while MM_INDEX ({:#x}) does not select VRAM", index);
    return std::nullopt;
  };
  data.before_read = [this, &data, offset] {
    if (const auto at = offset()) read_vram(*at, writable_object_bytes(data.value));
  };
  data.after_write = [this, &data, offset](std::uint32_t) {
    if (const auto at = offset()) write_vram(*at, object_bytes(data.value));
  };
}

bool Nbio::reaches_die(std::uint32_t route) {
  if ((route & ~3U) == cross_die_bit && route % 4 < asic_.memory_hubs.size()) return true;
  asic_.report.violation("harvested-die", "an indirect access is routed ({:#x}) to no I/O die that is present", route);
  asic_.card.drop_link();
  return false;
}

void Nbio::define_indirect(const Register& index, const Register* index_high, const Register& data) {
  Cell& cell = unit_.cell(data);
  const auto access = [this, &cell, &index, index_high](bool is_write) {
    const std::uint32_t address = unit_.value(index) / 4;
    const std::uint32_t route = index_high == nullptr ? 0 : unit_.value(*index_high);
    if (route != 0) {
      if (!reaches_die(route)) return;
      std::uint32_t& remote = remote_registers_[join32(route % 4, address)];
      if (is_write) {
        remote = cell.value;
        log_access(fmt::format("write nbio.{} {:#x} {:#x}", route % 4, address, cell.value));
      } else {
        cell.value = remote;
      }
    } else if (indirect_depth_ > 0) {
      asic_.report.violation("indirect-loop", "{} points at another data register", index.name);
    } else {
      ++indirect_depth_;
      if (is_write) {
        write_register(address, cell.value);
      } else {
        cell.value = asic_.registers.read(address);
      }
      --indirect_depth_;
    }
  };
  cell.before_read = [access] { access(false); };
  cell.after_write = [access](std::uint32_t) { access(true); };
}

void Nbio::define_flushes() {
  flush_remap_.value = hdp_flush_address * 4;
  asic_.registers.cell(hdp_flush_address).after_write = [this](std::uint32_t) { asic_.vram.flush(); };
  Cell& request = unit_.cell(regBIF_BX_PF0_GPU_HDP_FLUSH_REQ);
  Cell& done = unit_.status(regBIF_BX_PF0_GPU_HDP_FLUSH_DONE);
  request.after_write = [this, &request, &done](std::uint32_t) {
    if (request.value != 0) asic_.vram.flush();
    done.value |= request.value;
  };
}

void Nbio::write_register(std::uint32_t address, std::uint32_t value) {
  asic_.registers.write(address == flush_remap_.value / 4 ? hdp_flush_address : address, value);
}

bool Nbio::reaches_vram(std::uint64_t offset, std::uint64_t size, const Field& enable) {
  if (unit_.get(enable) == 0) {
    asic_.report.violation("vram-not-ready", "VRAM is touched before the on-board boot ends, or with BIF_FB_EN clear");
    return false;
  }
  if (fits_within(offset, size, asic_.vram.size())) return true;
  asic_.report.violation("outside-vram", "the CPU touches {} bytes at {:#x}, past the end of VRAM", size, offset);
  return false;
}

void Nbio::read_vram(std::uint64_t offset, MutableBytes out) {
  if (reaches_vram(offset, out.size(), BIF_BX0_BIF_FB_EN__FB_READ_EN)) return asic_.vram.host_read(offset, out);
  std::ranges::fill(out, std::byte{0xff});
}

void Nbio::write_vram(std::uint64_t offset, ByteView data) {
  if (reaches_vram(offset, data.size(), BIF_BX0_BIF_FB_EN__FB_WRITE_EN) &&
      asic_.psp->allows_write(offset, data.size(), "the CPU")) {
    asic_.vram.host_write(offset, data);
  }
}

void Nbio::write_doorbell(std::uint64_t offset, ByteView data) {
  if (data.size() != 4 && data.size() != 8) {
    asic_.report.violation("unaligned-register", "{} bytes at {:#x} are not one doorbell", data.size(), offset);
    return;
  }
  // A bridge may split the write. The lower half rings.
  if (offset % 8 == 4 && data.size() == 4 && !asic_.interrupts->has_doorbell(low32(offset / 4))) return;
  const bool is_64_bit = data.size() == 8;
  const Doorbell doorbell{low32(offset / 4), is_64_bit ? load<std::uint64_t>(data) : load<std::uint32_t>(data),
                          is_64_bit};
  if (is_access_log_on()) log_access(fmt::format("doorbell {:#x} {:#x}", doorbell.index, doorbell.value));
  if (unit_.get(RCC_DEV0_EPF0_RCC_DOORBELL_APER_EN__BIF_DOORBELL_APER_EN) == 0 ||
      (!asic_.generation.is_rdna && unit_.value(regBIFC_DOORBELL_ACCESS_EN_PF) == 0)) {
    asic_.report.violation("doorbell-aperture-off", "doorbell {:#x} rings, but the aperture is off", doorbell.index);
    return;
  }
  if (asic_.interrupts->ring(doorbell)) return;
  asic_.vram.note_doorbell();
  bool is_claimed = false;
  for (const auto& die : asic_.dies) is_claimed |= die->ring(doorbell);
  for (const auto& engine : asic_.copy_engines) is_claimed |= engine->ring(doorbell);
  if (!is_claimed) asic_.report.violation("doorbell-unclaimed", "no active queue has doorbell {:#x}", doorbell.index);
}

bool Nbio::refuse(std::uint32_t index, std::string_view reason) {
  asic_.report.violation("doorbell-not-routed", "doorbell {:#x} is lost: {}", index, reason);
  return false;
}

bool Nbio::port_passes(unsigned port, std::optional<std::uint32_t> index) {
  Port& entry = ports_.at(port);
  if (entry.control == nullptr) {
    const Register& reg =
        unit_.named(fmt::format("{}S2A_DOORBELL_ENTRY_{}_CTRL", asic_.generation.doorbell_prefix, port));
    const auto field = [&](std::string_view name) {
      return unit_.bits(reg, fmt::format("S2A_DOORBELL_PORT{}_{}", port, name));
    };
    entry = {&unit_.cell(reg), field("ENABLE"), field("RANGE_OFFSET"), field("RANGE_SIZE")};
  }
  const std::uint32_t control = entry.control->value;
  return entry.enable.get(control) != 0 && (!index || *index - entry.offset.get(control) < entry.size.get(control));
}

bool Nbio::entry_passes(unsigned entry, std::uint32_t index) {
  const std::uint32_t control = unit_.value(regDOORBELL0_CTRL_ENTRY_0, entry);
  return index - unit_.bits(DOORBELL0_CTRL_ENTRY_0__BIF_DOORBELL0_RANGE_OFFSET_ENTRY).get(control) <
         unit_.bits(DOORBELL0_CTRL_ENTRY_0__BIF_DOORBELL0_RANGE_SIZE_ENTRY).get(control);
}

bool Nbio::routes_to_compute(std::uint32_t index, unsigned die) {
  if (asic_.generation.is_rdna) {
    return (port_passes(0, {}) && port_passes(3, {})) ||
           refuse(index, "S2A doorbell ports 0 and 3 are not both enabled");
  }
  const std::uint32_t fence = unit_.value(regXCC_DOORBELL_FENCE);
  const std::uint32_t absent = low32(low_mask(asic_.spec.compute_dies) & ~low_mask(asic_.dies.size()));
  if ((fence & absent) != absent) return refuse(index, "XCC_DOORBELL_FENCE leaves a harvested die unfenced");
  return extract_bits(fence, die, 1) == 0 || refuse(index, "XCC_DOORBELL_FENCE fences its die off");
}

bool Nbio::routes_to_sdma(std::uint32_t index, unsigned engine) {
  if (asic_.generation.is_rdna) return port_passes(2, index) || refuse(index, "S2A doorbell port 2 does not cover it");
  if (!entry_passes(engine + 1, index)) return refuse(index, "its engine's DOORBELL0_CTRL_ENTRY does not cover it");
  const unsigned port = std::array{1U, 2U, 5U, 6U}[engine % sdma_per_io_die];
  const unsigned io_die = engine / sdma_per_io_die;
  const std::uint32_t address = unit_.address(regS2A_DOORBELL_ENTRY_0_CTRL) + port;
  const bool is_enabled = io_die == 0 ? port_passes(port, {}) : remote_registers_[join32(io_die, address)] % 2 != 0;
  return is_enabled || refuse(index, "its engine's S2A doorbell port is off");
}

bool Nbio::routes_to_interrupts(std::uint32_t index) {
  return (asic_.generation.is_rdna ? port_passes(1, index) : entry_passes(0, index)) ||
         refuse(index, "the interrupt ring's doorbell range does not cover it");
}

} // namespace baregpu::mock::amd
