#pragma once

#include "mock/amdgcn/address_cache.hpp"
#include "mock/amdgcn/block.hpp"

#include <unordered_map>

namespace baregpu::amdgcn {

/// Lowers code as it is first reached, and keeps it. Each run compares a block with memory before it trusts it.
class CodeCache {
public:
  /// Ends the life of every block handed out so far.
  void start_run(const Target& target);

  /// The block at the wave's program counter, which came from `previous` if that is not null.
  Block& find(const Wave& wave, Block* previous, AddressCache& memory) {
    if (previous != nullptr)
      for (Block* next : previous->successors)
        if (next != nullptr && next->pc == wave.pc && next->mode == wave.mode) return *next;
    return look_up(wave, previous, memory);
  }

  /// The instruction being lowered when find() stopped; empty if it could not be decoded.
  std::string_view failed_instruction() const { return current_name_; }

private:
  Block& look_up(const Wave& wave, Block* previous, AddressCache& memory);
  void build(Block& block, AddressCache& memory);

  Target target_;
  u64 run_ = 0;
  std::unordered_multimap<u64, Block> blocks_;
  std::string_view current_name_;
};

} // namespace baregpu::amdgcn
