#pragma once

#include "drivers/nv/resources.hpp"

namespace baregpu::nv {

/// A GPFIFO: a ring whose entries point to pushbuffers.
///
/// Blackwell does not report how far it has read. So on every chip, each quarter of the ring starts with a checkpoint,
/// a small pushbuffer that stores its number in host memory.
class Channel : Pinned {
public:
  explicit Channel(Resources& resources);

  std::uint64_t ring_address() const { return memory_->address(); }
  /// Begins on a channel that was just opened.
  void start(ChannelPort port);

  void submit(std::uint64_t address, std::size_t word_count);
  /// Submits a copy of the words that stays until the next start(). There is room for a few dozen.
  void submit_set_up(const hcq::Encoding& words);

  /// A word that pushbuffers may store to with host_mark(). start() clears it.
  std::uint64_t mark_address() const;
  std::uint32_t mark() const;

private:
  struct Segment {
    std::uint64_t address = 0;
    std::size_t word_count = 0;
  };

  Segment keep(const hcq::Encoding& words);
  void append(Segment segment);
  void wait_for_checkpoint(std::uint64_t quarter);

  Resources& resources_;
  std::unique_ptr<hcq::Allocation> memory_; ///< The ring, and after it the kept pushbuffers.
  std::unique_ptr<hcq::Allocation> progress_;
  bus::Window ring_;
  ChannelPort port_;
  std::uint64_t kept_end_ = 0;
  std::uint64_t put_ = 0; ///< Entries since start().
  std::array<Segment, 8> checkpoints_;
};

} // namespace baregpu::nv
