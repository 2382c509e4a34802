#include "mock/amd/port.hpp"

#include "base/bits.hpp"
#include "mock/amd/nbio.hpp"
#include "mock/amd/psp.hpp"

#include <algorithm>

namespace baregpu::mock::amd {
namespace {

/// What a kernel may write is no longer known to be zero, so it gets memory in pieces of this size.
constexpr std::uint64_t kernel_window = 16_MiB;

} // namespace

Port::Piece Port::resolve(std::uint64_t address, std::uint64_t size, Access access) {
  const std::optional<Translation> run = hub_.translate(client_, address, access, {address, address + size});
  if (!run) throw Halt();
  const std::uint64_t skipped = address - run->address;
  const Piece piece{run->place + skipped, std::min(size, run->size - skipped)};
  if (access == Access::write && !piece.place.is_system) {
    if (!owner(piece.place).psp->allows_write(piece.place.address, piece.size, client_.name)) throw Halt();
    // The held write would land on top of this one.
    owner(piece.place).vram.check_flushed(piece.place.address, piece.size, client_.name);
  }
  return piece;
}

void Port::read(const Piece& piece, MutableBytes out) {
  if (piece.place.is_system) {
    if (!asic_.card.dma_read({piece.place.address}, out, client_.name)) throw Halt();
    return;
  }
  owner(piece.place).vram.check_flushed(piece.place.address, out.size(), client_.name);
  std::memcpy(out.data(), owner(piece.place).vram.view(piece.place.address), out.size());
}

void Port::write(const Piece& piece, ByteView data) {
  if (!piece.place.is_system) return owner(piece.place).vram.store(piece.place.address, data);
  // A write to a GPU's VRAM BAR waits in its HDP, like one from the CPU.
  const auto bar = asic_.card.host().find_bar({piece.place.address});
  Asic* peer = bar && bar->bar == 0 ? asic_.board.asic_of(*bar->card) : nullptr;
  if (peer != nullptr && asic_.card.config().is_bus_master() &&
      fits_within(bar->offset, data.size(), bar->card->bar(0).size)) {
    peer->nbio->write_vram(bar->offset, data);
    // Whoever reads it next has been told by a signal that it is there.
    return peer->vram.note_doorbell();
  }
  if (!asic_.card.dma_write({piece.place.address}, data, client_.name)) throw Halt();
}

void Port::read(std::uint64_t address, MutableBytes out) {
  while (!out.empty()) {
    const Piece piece = resolve(address, out.size(), Access::read);
    read(piece, out.first(piece.size));
    address += piece.size;
    out = out.subspan(piece.size);
  }
}

bool Port::read_through_hdp(std::uint64_t address, MutableBytes out) {
  bool was_held = false;
  while (!out.empty()) {
    const Piece piece = resolve(address, out.size(), Access::read);
    if (!piece.place.is_system && owner(piece.place).vram.is_stale(piece.place.address, piece.size)) {
      owner(piece.place).vram.flush();
      was_held = true;
    }
    read(piece, out.first(piece.size));
    address += piece.size;
    out = out.subspan(piece.size);
  }
  return was_held;
}

void Port::write(std::uint64_t address, ByteView data) {
  asic_.board.buffers.note_written(address, data.size());
  while (!data.empty()) {
    const Piece piece = resolve(address, data.size(), Access::write);
    write(piece, data.first(piece.size));
    address += piece.size;
    data = data.subspan(piece.size);
  }
}

void Port::copy(std::uint64_t to, std::uint64_t from, std::uint64_t size) {
  asic_.board.buffers.note_written(to, size);
  std::array<std::byte, 4_KiB> bounce;
  while (size > 0) {
    const Piece source = resolve(from, size, Access::read);
    const Piece target = resolve(to, source.size, Access::write);
    if (!source.place.is_system)
      owner(source.place).vram.check_flushed(source.place.address, target.size, client_.name);
    if (source.place.is_system) {
      for (std::uint64_t done = 0; done < target.size; done += bounce.size()) {
        const MutableBytes part = MutableBytes(bounce).first(std::min(bounce.size(), target.size - done));
        read({source.place + done}, part);
        write({target.place + done}, part);
      }
    } else if (target.place.is_system || target.place.peer != source.place.peer) {
      write(target, {owner(source.place).vram.view(source.place.address), target.size});
    } else {
      owner(source.place).vram.copy(target.place.address, source.place.address, target.size);
    }
    to += target.size;
    from += target.size;
    size -= target.size;
  }
}

void Port::fill(std::uint64_t address, std::uint32_t pattern, std::uint64_t size) {
  const std::vector<std::uint32_t> words(ceil_div(std::min(size, 64_KiB), 4), pattern);
  const ByteView bytes = std::as_bytes(std::span(words));
  for (std::uint64_t done = 0; done < size; done += bytes.size()) {
    write(address + done, bytes.first(std::min(bytes.size(), size - done)));
  }
}

std::optional<amdgcn::Extent> Port::system_extent(const Translation& run, std::uint64_t address, Access access) {
  const std::uint64_t page = align_down(address, bus::dma_page_size);
  const bus::BusAddress target{run.place.address + (page - run.address)};
  const DmaAccess kind = access == Access::write ? DmaAccess::write : DmaAccess::read;
  if (std::byte* memory = asic_.card.dma_pointer(target, kind)) return amdgcn::Extent{page, bus::dma_page_size, memory};
  // Let the bus say why. What is no plain memory cannot be handed to a kernel either.
  std::uint32_t word = 0;
  if (asic_.card.dma_read(target, writable_object_bytes(word), client_.name)) {
    asic_.report.violation("dma-denied", "{} cannot use the bus address {:#x} as memory", client_.name, target.value);
  }
  return std::nullopt;
}

std::optional<amdgcn::Extent> Port::extent(std::uint64_t address, Access access) {
  const std::uint64_t window = align_down(address, kernel_window);
  const Range wanted{window, window + (kernel_window - 1)};
  const std::optional<Translation> run = hub_.translate(client_, address, access, wanted);
  if (!run) return std::nullopt;
  if (run->place.is_system) return system_extent(*run, address, access);

  Asic& holder = owner(run->place);
  const std::uint64_t offset = run->place.address + (address - run->address);
  Range range{offset - std::min(address - run->address, address - window),
              offset + std::min(run->size - (address - run->address), kernel_window - (address - window))};
  range = holder.vram.split_at_held(range, offset);
  const std::uint64_t size = range.end - range.start;
  holder.vram.check_flushed(range.start, size, client_.name);
  if (access == Access::write && !holder.psp->allows_write(range.start, size, client_.name)) return std::nullopt;
  // The emulator writes only to extents that it asked to write.
  std::byte* memory = holder.vram.writable(range.start, access == Access::write ? size : 0);
  return amdgcn::Extent{address - (offset - range.start), size, memory};
}

} // namespace baregpu::mock::amd
