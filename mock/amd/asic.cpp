#include "mock/amd/asic.hpp"

#include "mock/amd/compute_die.hpp"
#include "mock/amd/interrupt_ring.hpp"
#include "mock/amd/nbio.hpp"
#include "mock/amd/psp.hpp"
#include "mock/amd/sdma.hpp"
#include "mock/amd/smu.hpp"

#include <algorithm>

namespace baregpu::mock::amd {

Asic::Asic(Board& on)
    : board(on), card(on.card), report(card.report()), spec(on.spec), generation(spec.generation), vram(on.vram),
      registers(card, on.instances), emulator(spec.isa) {
  const auto count = [&](Block block) {
    return std::ranges::count_if(on.instances,
                                 [&](const Instance& each) { return each.block == block && !each.harvested; });
  };
  nbio = std::make_unique<Nbio>(*this);
  for (unsigned number = 0; number < count(Block::mmhub); ++number) {
    memory_hubs.push_back(std::make_unique<Hub>(*this, registers.unit(Block::mmhub, number)));
  }
  interrupts = std::make_unique<InterruptRing>(*this);
  psp = std::make_unique<Psp>(*this);
  smu = std::make_unique<Smu>(*this);
  for (unsigned number = 0; number < count(Block::gc); ++number) {
    dies.push_back(std::make_unique<ComputeDie>(*this, number));
  }
  for (unsigned number = 0; number < count(Block::sdma); ++number) {
    copy_engines.push_back(std::make_unique<SdmaEngine>(*this, number));
  }
}

Asic::~Asic() = default;

bool Asic::is_graphics_powered() const {
  return !generation.is_rdna || (psp->has_autoloaded() && smu->has_powered_graphics());
}

std::uint64_t Asic::timestamp() const {
  // Its lower half wraps soon after a boot.
  constexpr std::uint64_t at_power_on = (std::uint64_t{1} << 32) - 30'000'000;
  return at_power_on + static_cast<std::uint64_t>(card.now().count() / 10);
}

bool Asic::has_active_queue() const {
  const auto is_active = [](const auto& part) { return part->has_queue(&Queue::is_active); };
  return std::ranges::any_of(dies, is_active) || std::ranges::any_of(copy_engines, is_active);
}

bool Asic::has_running_work() const {
  const auto is_busy = [](const auto& part) { return part->has_queue(&Queue::is_busy); };
  return std::ranges::any_of(dies, is_busy) || std::ranges::any_of(copy_engines, is_busy);
}

} // namespace baregpu::mock::amd
