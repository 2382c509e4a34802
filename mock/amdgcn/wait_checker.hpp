#pragma once

#include "mock/amdgcn/block.hpp"

#include <set>

namespace baregpu::amdgcn {

/// The loads that a wave has issued and not waited for. The emulator completes them at once; a card does not.
struct Pending {
  struct Load {
    u64 pc;
    u16 first;
    u16 count;
    Effect::Kind kind;
    Counter counter;
    u8 followers; ///< Later operations on the same counter, which complete after this one.
    auto operator<=>(const Load&) const = default;
  };
  std::vector<Load> loads;
  bool operator<(const Pending& other) const { return loads < other.loads; }
};

/// Finds registers that are used before the wait that makes their load complete. What a block does to the pending
/// loads depends on nothing else, so it is worked out once and kept in the block.
class WaitChecker {
public:
  WaitChecker() : idle_(&*states_.emplace().first) {}

  const Pending* idle() const { return idle_; }

  void enter(Block& block, Wave& wave) {
    auto& [recent, older] = block.transitions;
    if (recent.first != wave.pending) {
      std::swap(recent, older);
      if (recent.first != wave.pending) recent = {wave.pending, follow(block, wave)};
    }
    wave.pending = recent.second;
  }

private:
  const Pending* follow(const Block& block, Wave& wave);

  std::set<Pending> states_;
  const Pending* idle_;
};

} // namespace baregpu::amdgcn
