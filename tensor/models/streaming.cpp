#include "tensor/models/streaming.hpp"

#include "base/fail.hpp"
#include "base/log.hpp"
#include "hcq/staging_slots.hpp"
#include "tensor/models/chunk_reader.hpp"

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <sys/mman.h>
#include <thread>

namespace baregpu::models {
namespace {

constexpr std::uint64_t block_size = ChunkReader::block_size;
constexpr std::uint64_t huge_page_size = 2_MiB;

/// The blocks that the extents touch, in runs of at most `limit` bytes.
std::vector<Extent> chunks_over(std::span<const Extent> extents, std::uint64_t limit) {
  std::vector<Extent> chunks;
  std::uint64_t covered = 0;
  for (const Extent& extent : extents) {
    while (covered < extent.end()) {
      const std::uint64_t offset = std::max(covered, align_down(extent.offset, block_size));
      if (chunks.empty() || offset != covered || chunks.back().size == limit) chunks.push_back({offset, 0});
      Extent& chunk = chunks.back();
      chunk.size = std::min(limit, align_up(extent.end(), block_size) - chunk.offset);
      covered = chunk.end();
    }
  }
  return chunks;
}

/// What a chunk holds of one extent.
struct Piece {
  std::size_t extent;
  std::uint64_t offset_in_extent;
  std::uint64_t offset_in_chunk;
  std::uint64_t size;
};

std::vector<Piece> pieces_in(Extent chunk, std::span<const Extent> extents) {
  std::vector<Piece> pieces;
  std::size_t i = std::ranges::upper_bound(extents, chunk.offset, {}, &Extent::end) - extents.begin();
  for (; i < extents.size() && extents[i].offset < chunk.end(); ++i) {
    const std::uint64_t begin = std::max(extents[i].offset, chunk.offset);
    const std::uint64_t end = std::min(extents[i].end(), chunk.end());
    pieces.push_back({i, begin - extents[i].offset, begin - chunk.offset, end - begin});
  }
  return pieces;
}

/// Faults in fresh memory from its start on. That can take longer than the disk does to fill it, so threads help.
class Prefaulter : Pinned {
public:
  Prefaulter(MutableBytes memory, unsigned threads) : memory_(memory) {
    if (memory.size() < 8 * huge_page_size) return;
    for (unsigned i = 1; i < std::min(threads, 4U); ++i) helpers_.emplace_back([this] { work_until(memory_.size()); });
  }
  ~Prefaulter() { next_ = memory_.size(); }

  /// Returns once some thread has begun on every page before an offset.
  void work_until(std::uint64_t end) {
    while (next_ < std::min(end, memory_.size())) {
      const std::uint64_t offset = next_.fetch_add(huge_page_size);
      // Where this is refused, the read makes the faults.
      if (offset < memory_.size())
        ::madvise(&memory_[offset], std::min(huge_page_size, memory_.size() - offset), MADV_POPULATE_WRITE);
    }
  }

private:
  MutableBytes memory_;
  std::atomic<std::uint64_t> next_ = 0;
  std::vector<std::jthread> helpers_;
};

/// The chunks lie one after another in the allocation, and each tensor stays where the disk put it. One that the file
/// has not aligned moves back a few bytes as it arrives, and may push those before it.
Streamed stream_in_place(const InputFile& file, std::span<const Extent> extents, const Device& device,
                         FunctionRef<void(std::uint64_t)> arrived) {
  constexpr std::uint64_t alignment = 16;
  const std::vector<Extent> chunks = chunks_over(extents, huge_page_size);
  std::vector<std::uint64_t> chunk_places;
  std::vector<std::uint64_t> places(extents.size());
  std::uint64_t total = align_up(alignment * extents.size(), block_size);
  for (const Extent& chunk : chunks) {
    for (const Piece& piece : pieces_in(chunk, extents)) {
      if (piece.offset_in_extent == 0) places[piece.extent] = total + piece.offset_in_chunk;
    }
    chunk_places.push_back(std::exchange(total, total + chunk.size));
  }
  std::uint64_t next_place = total;
  for (std::size_t i = extents.size(); i-- > 0;)
    next_place = places[i] = align_down(std::min(places[i], next_place - extents[i].size), alignment);

  const Buffer arena = device.allocate(total);
  const MutableBytes memory(reinterpret_cast<std::byte*>(arena.address()), total);
  Prefaulter prefaulter(memory, device.info().compute_units);
  ChunkReader reader(file);
  std::size_t started = 0;
  for (std::size_t i = 0; i < chunks.size(); ++i) {
    for (; started < std::min(chunks.size(), i + ChunkReader::max_pending); ++started) {
      prefaulter.work_until(chunk_places[started] + (3 * huge_page_size));
      reader.start(chunks[started].offset, memory.subspan(chunk_places[started], chunks[started].size));
    }
    reader.finish();
    for (const Piece& piece : pieces_in(chunks[i], extents)) {
      const std::uint64_t from = chunk_places[i] + piece.offset_in_chunk;
      const std::uint64_t to = places[piece.extent] + piece.offset_in_extent;
      if (to != from) std::memmove(&memory[to], &memory[from], piece.size);
      arrived(piece.size);
    }
  }
  Streamed result{.method = reader.method()};
  for (std::size_t i = 0; i < extents.size(); ++i) result.buffers.push_back(arena.slice(places[i], extents[i].size));
  return result;
}

/// Stands in for staging memory that a disk cannot write to.
class HostSlots final : public hcq::StagingSlots {
public:
  HostSlots() {
    if (!memory_) throw std::bad_alloc();
    ::madvise(memory_.get(), slot_count() * slot_size(), MADV_HUGEPAGE);
  }

  std::size_t slot_count() const override { return 8; }
  std::uint64_t slot_size() const override { return huge_page_size; }
  MutableBytes acquire(std::size_t slot) override { return {memory_.get() + (slot * slot_size()), slot_size()}; }
  void send(std::size_t slot, std::uint64_t offset, const Buffer& destination) override {
    destination.write(acquire(slot).subspan(offset, destination.size()));
  }

private:
  std::unique_ptr<std::byte, void (*)(void*)> memory_{
      static_cast<std::byte*>(std::aligned_alloc(slot_size(), slot_count() * slot_size())), std::free};
};

std::vector<Buffer> allocate_together(std::span<const Extent> extents, const Device& device) {
  constexpr std::uint64_t alignment = 256;
  std::uint64_t total = 0;
  for (const Extent& extent : extents) total += align_up(extent.size, alignment);
  const Buffer arena = device.allocate(total);
  std::vector<Buffer> buffers;
  std::uint64_t offset = 0;
  for (const Extent& extent : extents) {
    buffers.push_back(arena.slice(offset, extent.size));
    offset += align_up(extent.size, alignment);
  }
  return buffers;
}

Streamed stream_through_slots(const InputFile& file, std::span<const Extent> extents, const Device& device,
                              FunctionRef<void(std::uint64_t)> arrived) {
  Streamed result{allocate_together(extents, device)};
  const auto stream = [&](hcq::StagingSlots& slots) {
    const std::vector<Extent> chunks = chunks_over(extents, slots.slot_size());
    // The slot that was sent last is left to the copy engine, so that the next read does not wait for it.
    const std::size_t depth = std::clamp<std::size_t>(slots.slot_count() - 1, 1, ChunkReader::max_pending);
    ChunkReader reader(file);
    std::size_t started = 0;
    for (std::size_t i = 0; i < chunks.size(); ++i) {
      for (; started < std::min(chunks.size(), i + depth); ++started)
        reader.start(chunks[started].offset, slots.acquire(started % slots.slot_count()).first(chunks[started].size));
      reader.finish();
      for (const Piece& piece : pieces_in(chunks[i], extents)) {
        const Buffer destination = result.buffers[piece.extent].slice(piece.offset_in_extent, piece.size);
        slots.send(i % slots.slot_count(), piece.offset_in_chunk, destination);
        arrived(piece.size);
      }
    }
    result.method = reader.method();
  };
  if (!hcq::lend_staging(device, stream)) {
    log(LogLevel::info, "a disk cannot write to the staging memory of {}, so the host copies", device.info().name);
    HostSlots slots;
    stream(slots);
  }
  return result;
}

} // namespace

Streamed stream_to_device(const InputFile& file, std::span<const Extent> extents, const Device& device,
                          FunctionRef<void(std::uint64_t)> arrived) {
  if (extents.back().end() > file.size())
    fail(ErrorKind::bad_input, "{} was truncated after its header was read", file.path());
  return device.info().kind == DeviceKind::cpu ? stream_in_place(file, extents, device, arrived)
                                               : stream_through_slots(file, extents, device, arrived);
}

} // namespace baregpu::models
