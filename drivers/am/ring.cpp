#include "drivers/am/ring.hpp"

#include "base/fail.hpp"
#include "drivers/am/health.hpp"

namespace baregpu::am {
namespace {

/// Equal pointers mean an empty ring, so it is never filled to the end.
constexpr std::uint64_t kept_free = 256;

} // namespace

Ring::Ring(Card& card, Gmc& gmc, Health& health, Doorbell doorbell, const Shape& shape)
    : card_(card), gmc_(gmc), health_(health), doorbell_(doorbell), shape_(shape),
      memory_(gmc.allocate(shape.bytes, hcq::Use::signals)),
      descriptor_(gmc.allocate(mm::page_size, hcq::Use::signals)) {
  descriptor_->window().zero(0, mm::page_size);
}

void Ring::reset() {
  written_ = announced_ = consumed_ = 0;
  descriptor_->window().write64(queue_descriptor::read_pointer, 0);
  descriptor_->window().write64(queue_descriptor::write_pointer, 0);
}

bool Ring::has_room(std::uint64_t bytes) const { return written_ - consumed_ + bytes + kept_free <= shape_.bytes; }

void Ring::wait_for_room(std::uint64_t bytes) {
  ring_doorbell();
  card_.link.wait(Signal::default_timeout, fmt::format("room in the {} ring", shape_.name), [&] {
    // Some engines report a position that wraps with the ring, and some one that only rises.
    const std::uint64_t position =
        std::uint64_t{descriptor_->window().read32(queue_descriptor::read_pointer)} * shape_.unit_bytes;
    health_.check();
    consumed_ = std::max(consumed_, written_ - std::min(written_, (written_ - position) % shape_.bytes));
    return has_room(bytes);
  });
}

void Ring::append(std::span<const std::uint32_t> words) {
  const ByteView bytes = std::as_bytes(words);
  BAREGPU_ASSERT(bytes.size() <= shape_.bytes / 2);
  if (!has_room(bytes.size())) wait_for_room(bytes.size());
  const bus::Window window = memory_->window();
  const std::uint64_t offset = written_ % shape_.bytes;
  const std::uint64_t before_end = std::min<std::uint64_t>(bytes.size(), shape_.bytes - offset);
  window.write(offset, bytes.first(before_end));
  if (before_end < bytes.size()) window.write(0, bytes.subspan(before_end));
  written_ += bytes.size();
}

void Ring::ring_doorbell() {
  if (announced_ == written_) return;
  const std::uint64_t pointer = written_ / shape_.unit_bytes;
  // An engine that polls the pointer in memory may start before the doorbell, so all else must be in place first.
  // A pointer in VRAM takes the same path as the rest, and the same flush.
  if (descriptor_->is_in_vram()) {
    gmc_.commit_tables();
    descriptor_->window().write64(queue_descriptor::write_pointer, pointer);
    gmc_.publish();
  } else {
    gmc_.publish();
    descriptor_->window().write64(queue_descriptor::write_pointer, pointer);
  }
  bus::release_barrier();
  card_.doorbells.write64(doorbell_.offset(), shape_.doorbell_names_last ? pointer - 1 : pointer);
  card_.link.function().flush();
  announced_ = written_;
}

} // namespace baregpu::am
