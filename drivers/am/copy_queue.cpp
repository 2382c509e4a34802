#include "base/bits.hpp"
#include "base/fail.hpp"
#include "drivers/am/packets.hpp"
#include "drivers/am/queues.hpp"
#include "hw/amd/sdma_packets.hpp"

namespace baregpu::am {
namespace {

// The packets used here are the same in version 4, but for the two members of Dialect.
using namespace hw::amd::sdma_packets::v6;
using hcq::Encoding;
using hcq::Value;

struct Dialect {
  std::uint64_t longest_copy;
  std::uint32_t fence_flags;
};
constexpr std::uint32_t uncached = 3;
constexpr Dialect dialect4{hw::amd::sdma_packets::v4::SDMA_PKT_COPY_LINEAR_COUNT_count.max() + 1, 0};
constexpr Dialect dialect6{SDMA_PKT_COPY_LINEAR_COUNT_count.max() + 1, SDMA_PKT_FENCE_HEADER_mtype.make(uncached)};

/// The largest count of retries means no limit.
constexpr std::uint32_t poll_for_ever = SDMA_PKT_POLL_REGMEM_DW5_interval.within_word().make(4) |
                                        SDMA_PKT_POLL_REGMEM_DW5_retry_count.within_word().make(0xfff);

constexpr std::uint32_t copy_ring_bytes = 128_KiB;
constexpr std::size_t most_direct_words = 1024;
/// An indirect buffer's length, and the end of the packet that calls it, are multiples of this many words.
constexpr std::uint32_t indirect_alignment = 8;

class CopyQueue final : public RingQueue {
public:
  CopyQueue(Card& card, Gmc& gmc, Health& health, Doorbell doorbell)
      : RingQueue(card, gmc, health, doorbell, {.name = "copy", .bytes = copy_ring_bytes, .unit_bytes = 1}),
        dialect_(by_generation(card.chip().generation, dialect4, dialect6, dialect6)) {}

  void poll(Encoding& out, Value address, Value value, hcq::Compare compare) override {
    out.word(SDMA_OP_POLL_REGMEM | SDMA_PKT_POLL_REGMEM_HEADER_mem_poll.make(1) |
             SDMA_PKT_POLL_REGMEM_HEADER_func.make(poll_function(compare)));
    out.address(address);
    out.word(value);
    out.word(0xffffffff);
    out.word(poll_for_ever);
    if (!hdp_) return;
    out.word(SDMA_OP_POLL_REGMEM | SDMA_PKT_POLL_REGMEM_HEADER_hdp_flush.make(1) |
             SDMA_PKT_POLL_REGMEM_HEADER_func.make(poll_function(hcq::Compare::equal)));
    for (const std::uint32_t word : {hdp_->done * 4, hdp_->request * 4, hdp_->sdma_bit, hdp_->sdma_bit, poll_for_ever})
      out.word(word);
  }

  void release(Encoding& out, Value address, Value value, bool interrupt) override {
    out.word(SDMA_OP_FENCE | dialect_.fence_flags);
    out.address(address);
    out.word(value);
    if (interrupt && interrupts_) {
      out.word(SDMA_OP_TRAP);
      out.word(0);
    }
  }

  void timestamp(Encoding& out, Value address) override {
    out.word(SDMA_OP_TIMESTAMP | SDMA_PKT_TIMESTAMP_GET_GLOBAL_HEADER_sub_op.make(SDMA_SUBOP_TIMESTAMP_GET_GLOBAL));
    out.address(address);
  }

  /// The engine finishes the copies before a NOP before it goes on.
  void barrier(Encoding& out) override { out.word(SDMA_OP_NOP); }

  void dispatch(Encoding& /*out*/, const hcq::Dispatch& /*dispatch*/) override {
    fail(ErrorKind::usage, "kernels go on the compute queue");
  }

  void copy(Encoding& out, Value destination, Value source, std::uint64_t size) override {
    for (std::uint64_t done = 0; done < size; done += dialect_.longest_copy) {
      out.word(SDMA_OP_COPY | SDMA_PKT_COPY_LINEAR_HEADER_sub_op.make(SDMA_SUBOP_COPY_LINEAR));
      out.word(low32(std::min(size - done, dialect_.longest_copy) - 1));
      out.word(0);
      out.address(source + done);
      out.address(destination + done);
    }
  }

  bool runs_indirectly(std::size_t word_count) const override { return word_count > most_direct_words; }

  void finish(Encoding& out) override {
    if (!runs_indirectly(out.words().size())) return;
    while (out.words().size() % indirect_alignment != 0) out.word(SDMA_OP_NOP);
    if (out.words().size() > SDMA_PKT_INDIRECT_IB_SIZE_ib_size.max()) {
      fail(ErrorKind::usage, "a list for the copy queue has {} words, of at most {}", out.words().size(),
           SDMA_PKT_INDIRECT_IB_SIZE_ib_size.max());
    }
  }

  void submit(std::span<const std::uint32_t> words, std::uint64_t address) override {
    if (runs_indirectly(words.size())) {
      pad((indirect_alignment - (ring_.word_offset() % indirect_alignment)) % indirect_alignment);
      append_whole(std::array{SDMA_OP_NOP, SDMA_OP_NOP, SDMA_OP_INDIRECT, low32(address), high32(address),
                              low32(words.size()), 0U, 0U});
    } else {
      append_whole(words);
    }
    ring_.ring_doorbell();
  }

private:
  void pad(std::size_t count) {
    static_assert(SDMA_OP_NOP == 0);
    static constexpr std::array<std::uint32_t, most_direct_words> nops{};
    ring_.append(std::span(nops).first(count));
  }

  /// Keeps packets from running over the end of the ring.
  void append_whole(std::span<const std::uint32_t> words) {
    const std::size_t before_end = ring_.word_count() - ring_.word_offset();
    if (words.size() > before_end) pad(before_end);
    ring_.append(words);
  }

  const Dialect& dialect_;
};

} // namespace

std::unique_ptr<RingQueue> make_copy_queue(Card& card, Gmc& gmc, Health& health, Doorbell doorbell) {
  return std::make_unique<CopyQueue>(card, gmc, health, doorbell);
}

} // namespace baregpu::am
