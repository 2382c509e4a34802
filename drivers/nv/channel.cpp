#include "drivers/nv/channel.hpp"

#include "base/bits.hpp"
#include "base/fail.hpp"
#include "drivers/nv/pushbuffer.hpp"
#include "hw/nv/methods.hpp"

namespace baregpu::nv {
namespace {

using namespace hw::nv;

constexpr std::uint64_t ring_bytes = Resources::ring_entries * NVC56F_GP_ENTRY__SIZE;
constexpr std::uint64_t kept_bytes = 4_KiB;
constexpr std::uint32_t quarter_entries = Resources::ring_entries / 4;
constexpr std::uint64_t checkpoint_offset = 0;
constexpr std::uint64_t mark_offset = 16;

} // namespace

Channel::Channel(Resources& resources)
    : resources_(resources), memory_(resources.allocate(ring_bytes + kept_bytes, hcq::Use::commands)),
      progress_(resources.allocate(4_KiB, hcq::Use::signals)), ring_(memory_->window()) {}

std::uint64_t Channel::mark_address() const { return progress_->address() + mark_offset; }
std::uint32_t Channel::mark() const { return progress_->window().read32(mark_offset); }

void Channel::start(ChannelPort port) {
  port_ = port;
  put_ = 0;
  kept_end_ = ring_bytes;
  progress_->window().write32(checkpoint_offset, 0);
  progress_->window().write32(mark_offset, 0);
  for (std::uint32_t number = 0; number < checkpoints_.size(); ++number) {
    hcq::Encoding words;
    host_mark(words, progress_->address() + checkpoint_offset, number);
    checkpoints_[number] = keep(words);
  }
}

Channel::Segment Channel::keep(const hcq::Encoding& words) {
  const Segment segment{memory_->address() + kept_end_, words.words().size()};
  ring_.write(kept_end_, std::as_bytes(words.words()));
  kept_end_ = align_up(kept_end_ + words.words().size_bytes(), 32);
  return segment;
}

void Channel::wait_for_checkpoint(std::uint64_t quarter) {
  // With the checkpoint before last passed, less than three quarters are in use once this one is full.
  poll(resources_.clock(), Signal::default_timeout, "room in a channel's ring", [&] {
    if ((quarter - progress_->window().read32(checkpoint_offset)) % checkpoints_.size() <= 2) return true;
    if (const auto fault = resources_.fault()) fail(ErrorKind::device_fault, "{}", *fault);
    return false;
  });
}

void Channel::append(Segment segment) {
  const auto write = [&](Segment entry) {
    ring_.write64(
        (put_++ % Resources::ring_entries) * NVC56F_GP_ENTRY__SIZE,
        join32(NVC56F_GP_ENTRY1_GET_HI.make(high32(entry.address)) | NVC56F_GP_ENTRY1_LENGTH.make(entry.word_count),
               low32(entry.address)));
  };
  if (put_ != 0 && put_ % quarter_entries == 0) {
    const std::uint64_t quarter = put_ / quarter_entries;
    wait_for_checkpoint(quarter);
    write(checkpoints_[quarter % checkpoints_.size()]);
  }
  write(segment);
}

void Channel::submit(std::uint64_t address, std::size_t word_count) {
  // A second entry could fall behind a checkpoint, in the middle of a method.
  if (word_count > NVC56F_GP_ENTRY1_LENGTH.max()) {
    fail(ErrorKind::usage, "a command list is limited to {} words, and this one has {}", NVC56F_GP_ENTRY1_LENGTH.max(),
         word_count);
  }
  if (word_count == 0) return;
  append({address, word_count});
  // The host may read GPPut at any time, so what it covers must have left the write-combining buffers first.
  bus::memory_barrier();
  port_.userd.write32(Nvc56fControl::GPPut.offset, put_ % Resources::ring_entries);
  bus::release_barrier();
  resources_.ring_doorbell(port_.token);
}

void Channel::submit_set_up(const hcq::Encoding& words) {
  const Segment segment = keep(words);
  submit(segment.address, segment.word_count);
}

} // namespace baregpu::nv
