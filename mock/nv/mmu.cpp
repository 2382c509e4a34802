#include "mock/nv/mmu.hpp"

#include "base/bits.hpp"
#include "hw/nv/mmu.hpp"
#include "hw/nv/rm.hpp"

#include <algorithm>

namespace baregpu::mock::nv {
namespace {

constexpr unsigned small_page_shift = 12;
constexpr unsigned big_page_shift = 16;
constexpr unsigned dual_shift = 21;
constexpr unsigned largest_page_shift = 29;
constexpr unsigned big_table_shift = NV_MMU_VER3_DUAL_PDE_ADDRESS_BIG_SHIFT;

/// Both versions, and both halves of a dual entry, keep the aperture in the same bits.
std::optional<Physical> table_at(std::uint64_t entry, std::uint64_t vram_address, std::uint64_t host_address) {
  switch (NV_MMU_VER2_PDE_APERTURE.get(entry)) {
  case NV_MMU_VER2_PDE_APERTURE_INVALID: return std::nullopt;
  case NV_MMU_VER2_PDE_APERTURE_VIDEO_MEMORY: return in_vram(vram_address);
  default: return in_host(host_address);
  }
}

bool is_page(std::uint64_t entry) { return NV_MMU_VER2_PTE_VALID.get(entry) != 0; }

[[noreturn]] void refuse_page(PageFault fault, std::string_view who, std::string_view why) {
  throw Refusal{
      .rule = "page-fault",
      .message = fmt::format("{} could not {} {:#x}: {}", who, fault.is_write ? "write" : "read", fault.address, why),
      .code = ROBUST_CHANNEL_FIFO_ERROR_MMU_ERR_FLT,
      .page_fault = fault};
}

} // namespace

class Mmu::Walk {
public:
  Walk(Mmu& mmu, Physical root, std::uint64_t address, DmaAccess access, std::string_view who)
      : mmu_(mmu), lines_(mmu.tlb_[root]), is_version_3_(mmu.board_.model.has_fsp()), address_(address),
        access_(access), who_(who) {}

  Translation from(Physical table) {
    unsigned top = is_version_3_ ? 57 : 49;
    if (address_ >> top != 0) fault(NV_PFAULT_FAULT_TYPE_VA_LIMIT_VIOLATION, "it lies past the address space");
    for (const unsigned shift : mmu_.directory_shifts()) {
      const std::uint64_t index = extract_bits(address_, shift, top - shift);
      const Physical slot = table + (index * (shift == dual_shift ? 16 : 8));
      const std::uint64_t entry = fetch(slot, true);
      if (is_page(entry)) {
        if (shift > largest_page_shift) fault(NV_PFAULT_FAULT_TYPE_PDE, "a top directory holds a page entry");
        return page(entry, shift);
      }
      if (shift == dual_shift) return from_dual(entry, fetch(slot + 8, true));
      const std::optional<Physical> next = mmu_.table_under(entry);
      if (!next) break;
      table = *next;
      top = shift;
    }
    fault(NV_PFAULT_FAULT_TYPE_PDE, "its directory entry is not valid");
  }

private:
  [[noreturn]] void fault(std::uint32_t type, std::string_view why) const {
    refuse_page({address_, type, access_ == DmaAccess::write}, who_, why);
  }

  std::uint64_t fetch(Physical slot, bool is_directory) {
    constexpr std::uint64_t line_size = sizeof(Line::entries);
    Memory& memory = mmu_.board_.memory;
    const auto current = memory.load<std::uint64_t>(slot, "the MMU");
    const Physical start{slot.aperture, align_down(slot.address, line_size)};
    const auto [line, is_new] = lines_.try_emplace(start.address | static_cast<std::uint64_t>(slot.aperture));
    if (is_new) line->second = {memory.load<decltype(Line::entries)>(start, "the MMU"), is_directory};
    const std::uint64_t held = line->second.entries[slot.address % line_size / 8];
    if (held != current) {
      mmu_.board_.report().violation("stale-tlb", "{} used {:#x}, whose table entry changed with no TLB invalidation",
                                     who_, address_);
    }
    return held;
  }

  Translation from_dual(std::uint64_t big_half, std::uint64_t small_half) {
    const std::optional<Physical> big =
        is_version_3_ ? table_at(big_half, NV_MMU_VER3_DUAL_PDE_ADDRESS_BIG.get(big_half) << big_table_shift,
                                 NV_MMU_VER3_DUAL_PDE_ADDRESS_BIG.get(big_half) << big_table_shift)
                      : table_at(big_half, NV_MMU_VER2_DUAL_PDE_ADDRESS_BIG_VID.get(big_half) << big_table_shift,
                                 NV_MMU_VER2_DUAL_PDE_ADDRESS_BIG_SYS.get(big_half) << big_table_shift);
    const std::optional<Physical> small = mmu_.table_under(small_half);
    if (!big && !small) fault(NV_PFAULT_FAULT_TYPE_PDE, "its directory entry is not valid");
    for (const auto& [table, shift] : {std::pair{big, big_page_shift}, std::pair{small, small_page_shift}}) {
      if (!table) continue;
      const std::uint64_t entry = fetch(*table + (8 * extract_bits(address_, shift, dual_shift - shift)), false);
      if (is_page(entry)) return page(entry, shift);
    }
    fault(NV_PFAULT_FAULT_TYPE_PTE, "its page entry is not valid");
  }

  Translation page(std::uint64_t entry, unsigned shift) const {
    const std::uint64_t aperture = NV_MMU_VER2_PTE_APERTURE.get(entry);
    if (aperture == NV_MMU_VER2_PTE_APERTURE_PEER_MEMORY) {
      fault(NV_PFAULT_FAULT_TYPE_UNSUPPORTED_APERTURE, "it is mapped to a peer, and none is set up");
    }
    const bool is_vram = aperture == NV_MMU_VER2_PTE_APERTURE_VIDEO_MEMORY;
    Translation result;
    hw::Bits frame = is_vram ? NV_MMU_VER2_PTE_ADDRESS_VID : NV_MMU_VER2_PTE_ADDRESS_SYS;
    if (is_version_3_) {
      const std::uint64_t flags = NV_MMU_VER3_PTE_PCF.get(entry);
      frame = is_vram ? NV_MMU_VER3_PTE_ADDRESS_VID : NV_MMU_VER3_PTE_ADDRESS_SYS;
      result.is_cached = (flags & NV_MMU_VER3_PTE_PCF_REGULAR_RW_ATOMIC_UNCACHED_ACE) == 0;
      result.is_privileged = (flags & NV_MMU_VER3_PTE_PCF_PRIVILEGE_RW_ATOMIC_CACHED_ACE) != 0;
      result.is_read_only = (flags & NV_MMU_VER3_PTE_PCF_REGULAR_RO_ATOMIC_CACHED_ACE) != 0;
    } else {
      result.is_cached = NV_MMU_VER2_PTE_VOL.get(entry) == 0;
      result.is_privileged = NV_MMU_VER2_PTE_PRIVILEGE.get(entry) != 0;
      result.is_read_only = NV_MMU_VER2_PTE_READ_ONLY.get(entry) != 0;
    }
    const std::uint64_t kind = (is_version_3_ ? NV_MMU_VER3_PTE_KIND : NV_MMU_VER2_PTE_KIND).get(entry);
    if (kind != NV_MMU_PTE_KIND_PITCH && kind != NV_MMU_PTE_KIND_GENERIC_MEMORY) {
      fault(NV_PFAULT_FAULT_TYPE_UNSUPPORTED_KIND, "its kind is neither pitch nor generic");
    }
    const std::uint64_t start = frame.get(entry) << small_page_shift;
    if ((start & low_mask(shift)) != 0) {
      refuse("misaligned-page", "{:#x} lies in a page of 2^{} bytes that starts at {:#x}", address_, shift, start);
    }
    if (result.is_read_only && access_ == DmaAccess::write) fault(NV_PFAULT_FAULT_TYPE_RO_VIOLATION, "it is read-only");
    const std::uint64_t offset = address_ & low_mask(shift);
    result.physical = {is_vram ? Aperture::vram : Aperture::host, start + offset};
    result.length = (std::uint64_t{1} << shift) - offset;
    return result;
  }

  Mmu& mmu_;
  Lines& lines_;
  bool is_version_3_;
  std::uint64_t address_;
  DmaAccess access_;
  std::string_view who_;
};

std::span<const unsigned> Mmu::directory_shifts() const {
  static constexpr std::array<unsigned, 5> shifts{56, 47, 38, largest_page_shift, dual_shift};
  return std::span(shifts).subspan(board_.model.has_fsp() ? 0 : 1);
}

std::optional<Physical> Mmu::table_under(std::uint64_t entry) const {
  if (board_.model.has_fsp()) {
    const std::uint64_t address = NV_MMU_VER3_PDE_ADDRESS.get(entry) << small_page_shift;
    return table_at(entry, address, address);
  }
  return table_at(entry, NV_MMU_VER2_PDE_ADDRESS_VID.get(entry) << small_page_shift,
                  NV_MMU_VER2_PDE_ADDRESS_SYS.get(entry) << small_page_shift);
}

Translation Mmu::translate(Physical root, std::uint64_t address, DmaAccess access, std::string_view who) {
  return Walk(*this, root, address, access, who).from(root);
}

void Mmu::invalidate(std::optional<Physical> root, bool directories_too) {
  for (auto& [each, lines] : tlb_) {
    if (root && each != *root) continue;
    std::erase_if(lines, [&](const auto& line) { return directories_too || !line.second.is_directory; });
  }
}

Translation VirtualMemory::translate(std::uint64_t address, DmaAccess access) {
  const Translation result = mmu_.translate(root_, address, access, who_);
  if (result.is_privileged) {
    refuse_page({address, NV_PFAULT_FAULT_TYPE_PRIV_VIOLATION, access == DmaAccess::write}, who_, "it is privileged");
  }
  return result;
}

template <typename Visit>
void VirtualMemory::each_piece(std::uint64_t address, std::uint64_t size, DmaAccess access, Visit visit) {
  for (std::uint64_t done = 0; done < size;) {
    const Translation page = translate(address + done, access);
    const std::uint64_t length = std::min(size - done, page.length);
    visit(page.physical, done, length);
    done += length;
  }
}

void VirtualMemory::read(std::uint64_t address, MutableBytes out) {
  each_piece(address, out.size(), DmaAccess::read, [&](Physical at, std::uint64_t offset, std::uint64_t length) {
    board_.memory.read(at, out.subspan(offset, length), who_);
  });
}

Bytes VirtualMemory::read(std::uint64_t address, std::uint64_t size) {
  Bytes bytes(size);
  read(address, bytes);
  return bytes;
}

void VirtualMemory::write(std::uint64_t address, ByteView data) {
  board_.buffers.note_written(address, data.size());
  each_piece(address, data.size(), DmaAccess::write, [&](Physical at, std::uint64_t offset, std::uint64_t length) {
    board_.memory.write(at, data.subspan(offset, length), who_);
  });
}

void VirtualMemory::copy(std::uint64_t to, std::uint64_t from, std::uint64_t size) {
  board_.buffers.note_written(to, size);
  each_piece(from, size, DmaAccess::read, [&](Physical source, std::uint64_t start, std::uint64_t run) {
    each_piece(to + start, run, DmaAccess::write, [&](Physical target, std::uint64_t offset, std::uint64_t length) {
      board_.memory.copy(target, source + offset, length, who_);
    });
  });
}

bool VirtualMemory::holds(std::uint64_t address, ByteView expected) {
  while (!expected.empty()) {
    const Translation page = translate(address, DmaAccess::read);
    const std::uint64_t length = std::min(expected.size(), page.length);
    if (!board_.memory.holds(page.physical, expected.first(length), who_)) return false;
    address += length;
    expected = expected.subspan(length);
  }
  return true;
}

std::byte* VirtualMemory::pointer(std::uint64_t address, DmaAccess access) {
  return board_.memory.pointer(translate(address, access).physical, access, who_);
}

void VirtualMemory::check_uncached(std::uint64_t address, std::string_view what) {
  const Translation page = translate(address, DmaAccess::read);
  if (page.physical.aperture == Aperture::host && page.is_cached) {
    refuse("cached-host-memory", "{} at {:#x} is host memory that the GPU may cache, and so see stale", what, address);
  }
}

} // namespace baregpu::mock::nv
