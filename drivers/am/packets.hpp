#pragma once

#include "drivers/am/kernel.hpp"
#include "drivers/am/soc.hpp"

namespace baregpu::am {

/// Appends 32-bit words to an encoding's commands, or to its data for packets that others point at.
class WordWriter {
public:
  enum class Area { commands, data };
  WordWriter(hcq::Encoding& out, Area area) : out_(out), area_(area) {}

  [[gnu::always_inline]] void words(std::initializer_list<std::uint32_t> values) {
    if (area_ == Area::commands) return out_.append(values);
    out_.append_data(values);
  }
  [[gnu::always_inline]] void word(hcq::Value value, hcq::Placement placement = {}) {
    if (area_ == Area::commands) return out_.word(value, placement);
    out_.data_word(value, placement);
  }
  [[gnu::always_inline]] void address(hcq::Value value) {
    word(value);
    word(value, hcq::high_word);
  }

private:
  hcq::Encoding& out_;
  Area area_;
};

/// The comparison that WAIT_REG_MEM and SDMA's POLL_REGMEM share.
constexpr std::uint32_t poll_function(hcq::Compare compare) { return compare == hcq::Compare::equal ? 3 : 5; }

/// The PM4 packets that both kinds of compute queue use.
namespace pm4 {

/// Cache control differs by generation.
struct Caches;
const Caches& caches_of(Generation generation);

inline constexpr std::uint32_t release_words = 8;
inline constexpr std::uint32_t most_indirect_words = (1U << 20) - 1;

std::uint32_t header(std::uint32_t opcode, std::uint32_t body_words);
std::uint32_t packet_words(std::uint32_t header);

void poll(WordWriter out, hcq::Value address, hcq::Value value, hcq::Compare compare);
void flush_hdp(WordWriter out, const HdpHandshake& hdp);
void release(WordWriter out, const Caches& caches, hcq::Value address, hcq::Value value, bool interrupt);
void timestamp(WordWriter out, hcq::Value address);
void wait_for_dispatches(WordWriter out);
/// Drops what the shaders' own caches hold of data. The L2 is common to them, so it stays.
void invalidate_shader_caches(WordWriter out, const Caches& caches);
void invalidate_all_caches(WordWriter out, const Caches& caches);

} // namespace pm4

namespace aql {

inline constexpr std::uint32_t packet_words = 16;

/// An hsa_kernel_dispatch_packet_t, which starts after all before it have finished and their writes are visible.
void dispatch(WordWriter out, const Kernel& kernel, const hcq::Dispatch& dispatch, const Kernel::Launch& launch);
/// AMD's packet that runs PM4 from memory.
void run_pm4(WordWriter out, hcq::Value address, std::uint32_t word_count);
bool is_dispatch(std::uint32_t first_word);
bool is_empty_dispatch(std::span<const std::uint32_t> packet);

} // namespace aql

} // namespace baregpu::am
