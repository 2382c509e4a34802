#include "mock/amd/vram.hpp"

#include "base/bits.hpp"

#include <algorithm>

namespace baregpu::mock::amd {
namespace {

constexpr std::uint64_t page_size = 4_KiB;
constexpr std::uint64_t chunk_size = 2_MiB;
/// Far more than a card holds, so that a missing flush is not hidden by later writes.
constexpr std::uint64_t most_held = 2_MiB;

/// tinygrad never flushes before a doorbell over USB, where one write follows another after 60 us or more, and cards
/// work. So HDP empties itself in less than that.
constexpr Duration drain_time = 40us;

/// For up to a page.
bool is_zero(const std::byte* bytes, std::uint64_t size) {
  static constexpr std::byte zeros[page_size]{};
  return std::memcmp(bytes, zeros, size) == 0;
}

} // namespace

Vram::Vram(Card& card, std::uint64_t size) : card_(card), memory_(size), touched_(ceil_div(size, chunk_size)) {}

void Vram::clear() {
  held_.clear();
  held_size_ = 0;
  memory_.zero(0, size());
  touched_.assign(touched_.size(), false);
}

Vram::HeldWrites::const_iterator Vram::first_held(std::uint64_t offset) const {
  const auto next = held_.upper_bound(offset);
  if (next == held_.begin()) return next;
  const auto before = std::prev(next);
  return before->first + before->second.bytes.size() > offset ? before : next;
}

void Vram::soil(std::uint64_t offset, std::uint64_t size) {
  if (noise_.empty()) return;
  for (std::uint64_t chunk = offset / chunk_size; chunk * chunk_size < offset + size; ++chunk) {
    if (touched_[chunk]) continue;
    touched_[chunk] = true;
    for (std::uint64_t done = 0; done < chunk_size; done += noise_.size()) {
      std::memcpy(&memory_.bytes()[(chunk * chunk_size) + done], noise_.data(), noise_.size());
    }
  }
}

void Vram::host_read(std::uint64_t offset, MutableBytes out) {
  soil(offset, out.size());
  std::memcpy(out.data(), view(offset), out.size());
  const std::uint64_t end = offset + out.size();
  for (auto held = first_held(offset); held != held_.end() && held->first < end; ++held) {
    const std::uint64_t from = std::max(offset, held->first);
    const std::uint64_t to = std::min(end, held->first + held->second.bytes.size());
    std::memcpy(&out[from - offset], &held->second.bytes[from - held->first], to - from);
  }
}

bool Vram::is_idle() const { return card_.now() - last_write_ >= drain_time; }

void Vram::note_doorbell() {
  ++doorbells_;
  if (is_idle()) last_idle_doorbell_ = doorbells_;
}

void Vram::host_write(std::uint64_t offset, ByteView data) {
  last_write_ = card_.now();
  soil(offset, data.size());
  if (held_size_ + data.size() > most_held) {
    flush();
    const std::uint64_t spilled = data.size() - std::min<std::uint64_t>(data.size(), most_held / 2);
    store(offset, data.first(spilled));
    offset += spilled;
    data = data.subspan(spilled);
  }
  while (!data.empty()) {
    const auto next = held_.upper_bound(offset);
    const auto before = next == held_.begin() ? held_.end() : std::prev(next);
    const std::uint64_t before_end = before == held_.end() ? 0 : before->first + before->second.bytes.size();
    ByteView piece = data;
    if (offset < before_end) {
      piece = data.first(std::min(data.size(), before_end - offset));
      std::memcpy(&before->second.bytes[offset - before->first], piece.data(), piece.size());
    } else {
      if (next != held_.end()) piece = data.first(std::min(data.size(), next->first - offset));
      if (before != held_.end() && offset == before_end && before->second.doorbells == doorbells_) {
        append(before->second.bytes, piece);
      } else {
        held_.emplace_hint(next, offset, Held{copy_bytes(piece), doorbells_});
      }
      held_size_ += piece.size();
    }
    offset += piece.size();
    data = data.subspan(piece.size());
  }
}

void Vram::flush() {
  for (const auto& [offset, held] : held_) store(offset, held.bytes);
  held_.clear();
  held_size_ = 0;
}

std::byte* Vram::writable(std::uint64_t offset, std::uint64_t size) {
  soil(offset, size);
  for (std::uint64_t chunk = offset / chunk_size; chunk * chunk_size < offset + size; ++chunk) touched_[chunk] = true;
  return &memory_.bytes()[offset];
}

void Vram::store(std::uint64_t offset, ByteView data) {
  soil(offset, data.size());
  while (!data.empty()) {
    const std::uint64_t size = std::min(data.size(), page_size - (offset % page_size));
    const bool is_unchanged =
        is_zero(data.data(), size) && (!touched_[offset / chunk_size] || is_zero(view(offset), size));
    if (!is_unchanged) std::memmove(writable(offset, size), data.data(), size);
    offset += size;
    data = data.subspan(size);
  }
}

void Vram::copy(std::uint64_t to, std::uint64_t from, std::uint64_t size) {
  while (size > 0) {
    const std::uint64_t piece = std::min({size, chunk_size - (from % chunk_size), chunk_size - (to % chunk_size)});
    if (touched_[from / chunk_size]) {
      store(to, {view(from), piece});
    } else if (touched_[to / chunk_size]) {
      memory_.zero(to, piece);
    }
    to += piece;
    from += piece;
    size -= piece;
  }
}

const Vram::Held* Vram::find_stale(std::uint64_t offset, std::uint64_t size) const {
  for (auto held = first_held(offset); held != held_.end() && held->first < offset + size; ++held) {
    const std::uint64_t from = std::max(offset, held->first);
    const std::uint64_t to = std::min(offset + size, held->first + held->second.bytes.size());
    if (std::memcmp(view(from), &held->second.bytes[from - held->first], to - from) != 0) return &held->second;
  }
  return nullptr;
}

bool Vram::is_stale(std::uint64_t offset, std::uint64_t size) const { return find_stale(offset, size) != nullptr; }

void Vram::check_flushed(std::uint64_t offset, std::uint64_t size, std::string_view who) {
  soil(offset, size);
  const Held* held = find_stale(offset, size);
  if (held == nullptr) return;
  const bool has_rung = held->doorbells != doorbells_;
  if (has_rung ? held->doorbells < last_idle_doorbell_ : is_idle()) {
    card_.report().warning("hdp-not-flushed", "{} finds a write to VRAM at {:#x} only because time has passed", who,
                           offset);
    flush();
  } else if (has_rung) {
    card_.report().violation("hdp-not-flushed",
                             "{} uses VRAM at {:#x}, but a write to it through the BAR is still in HDP", who, offset);
  } else {
    card_.report().warning("hdp-race", "{} uses VRAM at {:#x} while it is being written through the BAR", who, offset);
  }
}

Range Vram::split_at_held(Range range, std::uint64_t offset) const {
  const auto next = held_.upper_bound(offset);
  if (next != held_.end()) range.end = std::min(range.end, next->first);
  if (next == held_.begin()) return range;
  const auto& [start, held] = *std::prev(next);
  const std::uint64_t end = start + held.bytes.size();
  if (end <= offset) return {std::max(range.start, end), range.end};
  return {std::max(range.start, start), std::min(range.end, end)};
}

} // namespace baregpu::mock::amd
