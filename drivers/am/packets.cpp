#include "drivers/am/packets.hpp"

#include "base/bits.hpp"
#include "hw/amd/pm4.hpp"
#include "hw/amd/soc.hpp"

namespace baregpu::am {

namespace gfx9 = hw::amd::pm4::gfx9;
using namespace hw::amd::pm4::gfx10;

namespace pm4 {

struct Caches {
  /// Whether ACQUIRE_MEM names the caches in a last word, GCR_CNTL, instead of its first.
  bool has_gcr;
  std::uint32_t shader_data;
  std::uint32_t everything;
  std::uint32_t write_back;
};

namespace {

using hw::amd::soc::gfx11::CACHE_FLUSH_AND_INV_TS_EVENT;
using hw::amd::soc::gfx11::CS_PARTIAL_FLUSH;
static_assert(CACHE_FLUSH_AND_INV_TS_EVENT == hw::amd::soc::gfx9::CACHE_FLUSH_AND_INV_TS_EVENT &&
              CACHE_FLUSH_AND_INV_TS_EVENT == hw::amd::soc::gfx12::CACHE_FLUSH_AND_INV_TS_EVENT);

constexpr std::uint32_t cdna_shader_data = gfx9::PACKET3_ACQUIRE_MEM_CP_COHER_CNTL_SH_KCACHE_ACTION_ENA(1) |
                                           gfx9::PACKET3_ACQUIRE_MEM_CP_COHER_CNTL_TCL1_ACTION_ENA(1);
constexpr Caches cdna3_caches{
    .has_gcr = false,
    .shader_data = cdna_shader_data,
    .everything = cdna_shader_data | gfx9::PACKET3_ACQUIRE_MEM_CP_COHER_CNTL_SH_ICACHE_ACTION_ENA(1) |
                  gfx9::PACKET3_ACQUIRE_MEM_CP_COHER_CNTL_TC_ACTION_ENA(1) |
                  gfx9::PACKET3_ACQUIRE_MEM_CP_COHER_CNTL_TC_WB_ACTION_ENA(1),
    .write_back = gfx9::EOP_TC_WB_ACTION_EN | gfx9::EOP_TC_NC_ACTION_EN,
};

constexpr std::uint32_t rdna_shader_data = PACKET3_ACQUIRE_MEM_GCR_CNTL_GLK_INV(1) |
                                           PACKET3_ACQUIRE_MEM_GCR_CNTL_GLV_INV(1) |
                                           PACKET3_ACQUIRE_MEM_GCR_CNTL_GL1_INV(1);
constexpr std::uint32_t rdna_everything =
    rdna_shader_data | PACKET3_ACQUIRE_MEM_GCR_CNTL_GLI_INV(1) | PACKET3_ACQUIRE_MEM_GCR_CNTL_GLM_INV(1) |
    PACKET3_ACQUIRE_MEM_GCR_CNTL_GLM_WB(1) | PACKET3_ACQUIRE_MEM_GCR_CNTL_GL2_INV(1) |
    PACKET3_ACQUIRE_MEM_GCR_CNTL_GL2_WB(1);
constexpr std::uint32_t bypass_l2 = PACKET3_RELEASE_MEM_CACHE_POLICY(3);
constexpr std::uint32_t rdna_write_back = PACKET3_RELEASE_MEM_GCR_SEQ | PACKET3_RELEASE_MEM_GCR_GL2_WB | bypass_l2;
constexpr Caches rdna3_caches{true, rdna_shader_data, rdna_everything,
                              rdna_write_back | PACKET3_RELEASE_MEM_GCR_GLM_WB | PACKET3_RELEASE_MEM_GCR_GLM_INV};
constexpr Caches rdna4_caches{true, rdna_shader_data, rdna_everything, rdna_write_back};

void end_of_pipe(WordWriter out, std::uint32_t cache_actions, std::uint32_t selects, hcq::Value address,
                 hcq::Value value) {
  constexpr std::uint32_t end_of_pipe_index = 5;
  out.words({header(PACKET3_RELEASE_MEM, release_words - 1),
             cache_actions | EVENT_TYPE(CACHE_FLUSH_AND_INV_TS_EVENT) | EVENT_INDEX(end_of_pipe_index), selects});
  out.address(address);
  out.word(value);
  out.words({0, 0});
}

void acquire(WordWriter out, const Caches& caches, std::uint32_t actions) {
  // After the actions come the size and the start of the range, which is all memory, and how often to poll.
  out.words({header(PACKET3_ACQUIRE_MEM, caches.has_gcr ? 7 : 6), caches.has_gcr ? 0 : actions, 0xffffffff, 0xffffff, 0,
             0, 10});
  if (caches.has_gcr) out.words({actions});
}

} // namespace

const Caches& caches_of(Generation generation) {
  return by_generation(generation, cdna3_caches, rdna3_caches, rdna4_caches);
}

std::uint32_t header(std::uint32_t opcode, std::uint32_t body_words) { return PACKET3(opcode, body_words - 1); }
std::uint32_t packet_words(std::uint32_t header) { return low32(extract_bits(header, 16, 14)) + 2; }

void poll(WordWriter out, hcq::Value address, hcq::Value value, hcq::Compare compare) {
  constexpr std::uint32_t interval = 4;
  out.words(
      {header(PACKET3_WAIT_REG_MEM, 6), WAIT_REG_MEM_MEM_SPACE(1) | WAIT_REG_MEM_FUNCTION(poll_function(compare))});
  out.address(address);
  out.word(value);
  out.words({0xffffffff, interval});
}

void flush_hdp(WordWriter out, const HdpHandshake& hdp) {
  constexpr std::uint32_t write_then_wait = 1;
  constexpr std::uint32_t interval = 0x20;
  out.words({header(PACKET3_WAIT_REG_MEM, 6),
             WAIT_REG_MEM_OPERATION(write_then_wait) | WAIT_REG_MEM_FUNCTION(poll_function(hcq::Compare::equal)),
             hdp.request, hdp.done, hdp.compute_bit, hdp.compute_bit, interval});
}

void release(WordWriter out, const Caches& caches, hcq::Value address, hcq::Value value, bool interrupt) {
  constexpr std::uint32_t low_32_bits = 1;
  constexpr std::uint32_t after_write_confirm = 2;
  const std::uint32_t selects =
      PACKET3_RELEASE_MEM_DATA_SEL(low_32_bits) | PACKET3_RELEASE_MEM_INT_SEL(interrupt ? after_write_confirm : 0);
  end_of_pipe(out, caches.write_back, selects, address, value);
}

void timestamp(WordWriter out, hcq::Value address) {
  constexpr std::uint32_t gpu_clock = 3;
  end_of_pipe(out, 0, PACKET3_RELEASE_MEM_DATA_SEL(gpu_clock), address, {});
}

void wait_for_dispatches(WordWriter out) {
  constexpr std::uint32_t partial_flush_index = 4;
  out.words({header(PACKET3_EVENT_WRITE, 1), EVENT_TYPE(CS_PARTIAL_FLUSH) | EVENT_INDEX(partial_flush_index)});
}

void invalidate_shader_caches(WordWriter out, const Caches& caches) { acquire(out, caches, caches.shader_data); }
void invalidate_all_caches(WordWriter out, const Caches& caches) { acquire(out, caches, caches.everything); }

} // namespace pm4

namespace aql {
namespace {

// From the HSA runtime's hsa.h.
constexpr std::uint32_t vendor_type = 0;
constexpr std::uint32_t dispatch_type = 2;
constexpr std::uint32_t barrier_bit = 1U << 8;
constexpr std::uint32_t system_scope = 2;
constexpr std::uint32_t ordered = barrier_bit | (system_scope << 9) | (system_scope << 11);

} // namespace

void dispatch(WordWriter out, const Kernel& kernel, const hcq::Dispatch& dispatch, const Kernel::Launch& launch) {
  const Dim3 block = dispatch.block;
  out.words({dispatch_type | ordered | (dimensions_of(dispatch) << 16), block.x | (block.y << 16), block.z});
  out.word(dispatch.grid[0], {.scale = block.x});
  out.word(dispatch.grid[1], {.scale = block.y});
  out.word(dispatch.grid[2], {.scale = block.z});
  const std::uint64_t descriptor = kernel.descriptor_address();
  out.words({kernel.private_bytes(), launch.shared_bytes, low32(descriptor), high32(descriptor)});
  out.address(launch.arguments);
  // A reserved member, and no completion signal.
  out.words({0, 0, 0, 0});
}

void run_pm4(WordWriter out, hcq::Value address, std::uint32_t word_count) {
  constexpr std::uint32_t pm4_format = 1;
  constexpr std::uint32_t remaining_words = 10;
  out.words({vendor_type | ordered | (pm4_format << 16), pm4::header(PACKET3_INDIRECT_BUFFER, 3)});
  out.address(address);
  out.words({word_count | INDIRECT_BUFFER_VALID, remaining_words, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0});
}

bool is_dispatch(std::uint32_t first_word) { return (first_word & 0xff) == dispatch_type; }

bool is_empty_dispatch(std::span<const std::uint32_t> packet) {
  return is_dispatch(packet[0]) && (packet[3] == 0 || packet[4] == 0 || packet[5] == 0);
}

} // namespace aql

} // namespace baregpu::am
