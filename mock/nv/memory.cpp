#include "mock/nv/memory.hpp"

#include "base/bits.hpp"
#include "mock/nv/refusal.hpp"

#include <algorithm>
#include <array>

namespace baregpu::mock::nv {
namespace {

std::uint64_t rest_of(std::uint64_t unit, Physical at) { return unit - (at.address % unit); }

/// GCC 12's std::ranges::copy moves bytes one at a time.
void move_bytes(MutableBytes to, ByteView from) {
  if (!from.empty()) std::memmove(to.data(), from.data(), from.size());
}

bool is_zero(ByteView bytes) {
  return bytes.empty() ||
         (bytes[0] == std::byte{0} && std::memcmp(bytes.data(), bytes.data() + 1, bytes.size() - 1) == 0);
}

[[noreturn]] void refuse_dma(Physical at, std::string_view who) {
  refuse("", "{} could not reach bus address {:#x}", who, at.address);
}

} // namespace

Memory::Memory(Card& card, std::uint64_t vram_size)
    : card_(card), vram_(vram_size), written_(ceil_div(vram_size, chunk_size)), reserved_start_(vram_size) {}

void Memory::check_vram(std::uint64_t address, std::uint64_t size, std::string_view who) const {
  if (fits_within(address, size, reserved_start_)) return;
  if (!fits_within(address, size, vram_.size())) {
    refuse("outside-vram", "{} uses {:#x} bytes at {:#x}, past the end of VRAM", who, size, address);
  }
  refuse("firmware-vram", "{} uses {:#x} bytes at {:#x}, but VRAM from {:#x} up belongs to firmware", who, size,
         address, reserved_start_);
}

MutableBytes Memory::vram(std::uint64_t address, std::uint64_t size, DmaAccess access, std::string_view who) {
  check_vram(address, size, who);
  if (access == DmaAccess::write) {
    for (std::uint64_t chunk = address / chunk_size; chunk * chunk_size < address + size; ++chunk)
      written_[chunk] = true;
  }
  return vram_.bytes().subspan(address, size);
}

void Memory::read(Physical from, MutableBytes out, std::string_view who) {
  if (from.aperture == Aperture::vram) {
    move_bytes(out, vram(from.address, out.size(), DmaAccess::read, who));
  } else if (!card_.dma_read({from.address}, out, who)) {
    refuse_dma(from, who);
  }
}

void Memory::write(Physical to, ByteView data, std::string_view who) {
  if (to.aperture == Aperture::vram) {
    // Drivers zero megabytes of context at each boot. Where that changes nothing, the host need not find pages.
    check_vram(to.address, data.size(), who);
    const auto first = written_.begin() + (to.address / chunk_size);
    const auto last = written_.begin() + ceil_div(to.address + data.size(), chunk_size);
    if (std::find(first, last, true) == last && is_zero(data)) return;
    move_bytes(vram(to.address, data.size(), DmaAccess::write, who), data);
  } else if (!card_.dma_write({to.address}, data, who)) {
    refuse_dma(to, who);
  }
}

Bytes Memory::read(Physical from, std::uint64_t size, std::string_view who) {
  Bytes bytes(size);
  read(from, bytes, who);
  return bytes;
}

void Memory::copy(Physical to, Physical from, std::uint64_t size, std::string_view who) {
  if (from.aperture == Aperture::vram) check_vram(from.address, size, who);
  if (to.aperture == Aperture::vram) check_vram(to.address, size, who);
  const bool within_vram = from.aperture == Aperture::vram && to.aperture == Aperture::vram;
  const std::uint64_t unit = within_vram ? chunk_size : page_size;
  for (std::uint64_t done = 0; done < size;) {
    const Physical source = from + done;
    const Physical target = to + done;
    const std::uint64_t length = std::min({size - done, rest_of(unit, source), rest_of(unit, target)});
    if (within_vram && !written_[source.address / chunk_size]) {
      if (written_[target.address / chunk_size]) vram_.zero(target.address, length);
    } else if (source.aperture == Aperture::vram) {
      write(target, vram(source.address, length, DmaAccess::read, who), who);
    } else if (const std::byte* direct = card_.dma_pointer({source.address}, DmaAccess::read)) {
      write(target, {direct, length}, who);
    } else {
      write(target, read(source, length, who), who);
    }
    done += length;
  }
}

void Memory::clear(std::uint64_t address, std::uint64_t size) {
  for (const std::uint64_t end = address + size; address < end;) {
    const std::uint64_t length = std::min(end - address, rest_of(chunk_size, in_vram(address)));
    if (written_[address / chunk_size]) vram_.zero(address, length);
    address += length;
  }
}

bool Memory::holds(Physical at, ByteView expected, std::string_view who) {
  while (!expected.empty()) {
    const std::uint64_t length = std::min(expected.size(), rest_of(page_size, at));
    if (std::memcmp(pointer(at, DmaAccess::read, who), expected.data(), length) != 0) return false;
    at = at + length;
    expected = expected.subspan(length);
  }
  return true;
}

std::byte* Memory::pointer(Physical at, DmaAccess access, std::string_view who) {
  if (at.aperture == Aperture::vram) return vram(at.address, rest_of(page_size, at), access, who).data();
  if (std::byte* direct = card_.dma_pointer({at.address}, access)) return direct;
  // The bus says why not.
  std::array<std::byte, 1> probe{};
  read(at, probe, who);
  if (access == DmaAccess::write) write(at, probe, who);
  refuse("not-memory", "{} uses bus address {:#x} as memory, but registers lie there", who, at.address);
}

std::optional<std::uint32_t> Memory::peek32(Physical at) {
  if (at.address % 4 != 0) return std::nullopt;
  if (at.aperture == Aperture::vram) {
    if (!fits_within(at.address, 4, vram_.size())) return std::nullopt;
    return baregpu::load<std::uint32_t>(vram_.bytes(), at.address);
  }
  const std::byte* direct = card_.dma_pointer({at.address}, DmaAccess::read);
  if (direct == nullptr) return std::nullopt;
  return baregpu::load<std::uint32_t>({direct, 4});
}

} // namespace baregpu::mock::nv
