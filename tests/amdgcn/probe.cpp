// The emulator as C functions, for tests/outside/amdgcn.py. Each returns text that lasts until the next call.
#include "mock/amdgcn/builder.hpp"

#include <fmt/core.h>

#include <span>

using namespace baregpu::amdgcn;

namespace {

/// GPU addresses are the host's own, but only within the given regions.
class Regions final : public Memory {
public:
  explicit Regions(std::span<const u64> bounds) : bounds_(bounds) {}

  std::optional<Extent> translate(u64 address, Access /*access*/) override {
    for (std::size_t index = 0; index < bounds_.size(); index += 2) {
      if (address - bounds_[index] < bounds_[index + 1])
        return Extent{bounds_[index], bounds_[index + 1], reinterpret_cast<std::byte*>(bounds_[index])};
    }
    return {};
  }

private:
  std::span<const u64> bounds_;
};

const char* reply(std::string text) {
  static std::string kept;
  kept = std::move(text);
  return kept.c_str();
}

} // namespace

/// "NAME SIZE", then the registers that the instruction reads or writes, or "unsupported" or "illegal".
extern "C" const char* amdgcn_describe(unsigned isa, unsigned wave_size, const u32* words) {
  const u16 vgprs = is_cdna(static_cast<Isa>(isa)) ? 512 : 256;
  Block block{.mode = 0xf0, .target = {static_cast<Isa>(isa), static_cast<u8>(wave_size), vgprs, 256}};
  std::string text;
  try {
    const Instruction instruction = decode(block.target.isa, [&](unsigned index) { return words[index]; });
    text = fmt::format("{} {}", instruction.name, instruction.size);
    Builder builder(block, instruction);
    lower(builder, instruction);
  } catch (const Stop& stop) {
    return reply(text + (stop.kind == FaultKind::illegal_instruction ? " illegal" : " unsupported"));
  }
  for (const Effect& effect : block.effects)
    for (unsigned code = effect.first; effect.kind != Effect::wait && code < effect.first + effect.count; ++code)
      text += fmt::format(" {}{}", "sva"[code / 256], code % 256);
  return reply(text);
}

/// A line for the outcome, and one for each finding. `regions` holds an address and a size for each.
extern "C" const char* amdgcn_run(unsigned isa, const Dispatch* dispatch, const u64* regions, unsigned count,
                                  u64 budget) {
  Emulator emulator(static_cast<Isa>(isa));
  Regions memory({regions, 2 * std::size_t{count}});
  const auto execution = emulator.start(*dispatch);
  const Progress progress = execution->run(memory, budget);
  std::string text = progress == Progress::faulted ? "fault: " + execution->fault().message
                                                   : (progress == Progress::finished ? "finished" : "running");
  for (const Finding& finding : execution->take_findings())
    text += fmt::format("\n{}: {}", finding.rule, finding.message);
  return reply(text);
}
