#include "drivers/am/scratch.hpp"

#include "base/bits.hpp"
#include "base/fail.hpp"
#include "hw/regs/gc.hpp"

#include <algorithm>

namespace baregpu::am {
namespace {

using namespace hw::amd::gc;

struct Rules {
  std::uint64_t granule;
  /// Whether COMPUTE_TMPRING_SIZE counts the waves of one shader engine, or those of the die.
  bool counts_per_engine;
};
constexpr Rules cdna_rules{1024, false};
constexpr Rules rdna_rules{256, true};

/// All waves of the largest workgroup run on one shader engine, and each needs a slot.
constexpr std::uint64_t fewest_slots_per_engine = 32;

} // namespace

Scratch allocate_scratch(const Card& card, const Device& device, std::uint64_t wave_bytes) {
  const Rules& rules = by_generation(card.chip().generation, cdna_rules, rdna_rules, rdna_rules);
  const Registers& gc = card.gc().front();
  const ShaderLayout& shaders = card.shaders();
  const std::uint64_t granules = ceil_div(wave_bytes, rules.granule);
  const std::uint64_t most_granules = gc.table().bits(COMPUTE_TMPRING_SIZE__WAVESIZE).max();
  if (granules > most_granules) {
    fail(ErrorKind::bad_input, "the kernel needs {} bytes of private memory for each wave, of at most {}", wave_bytes,
         most_granules * rules.granule);
  }
  wave_bytes = granules * rules.granule;

  const std::uint64_t engines = shaders.engines * card.gc().size();
  const std::uint64_t waves_per_count = rules.counts_per_engine ? 1 : shaders.engines;
  const std::uint64_t slots_per_engine =
      std::min({std::uint64_t{shaders.compute_units} / shaders.engines * shaders.scratch_slots_per_unit,
                std::max(card.vram_size / 32 / engines / wave_bytes, fewest_slots_per_engine),
                gc.table().bits(COMPUTE_TMPRING_SIZE__WAVES).max() / waves_per_count});
  return {.memory = device.allocate(slots_per_engine * engines * wave_bytes),
          .wave_bytes = low32(wave_bytes),
          .die_bytes = slots_per_engine * shaders.engines * wave_bytes,
          .ring_size = gc.encode({{COMPUTE_TMPRING_SIZE__WAVES, slots_per_engine * waves_per_count},
                                  {COMPUTE_TMPRING_SIZE__WAVESIZE, granules}})};
}

} // namespace baregpu::am
