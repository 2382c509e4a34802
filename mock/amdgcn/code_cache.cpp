#include "mock/amdgcn/code_cache.hpp"

#include "mock/amdgcn/builder.hpp"
#include "mock/amdgcn/fusion.hpp"

#include <algorithm>
#include <cstring>

namespace baregpu::amdgcn {
namespace {

constexpr std::size_t most_blocks = 8192;
/// These keep a block's constants within reach of a slot's offset.
constexpr unsigned most_instructions = 1024;
constexpr std::size_t most_constants = 1024;

bool is_current(const Block& block, AddressCache& memory) {
  u32 hint = 0;
  const Extent& extent = memory.find(block.pc, Access::execute, hint, 0);
  const u64 offset = block.pc - extent.address;
  const u64 size = block.end - block.pc;
  if (size <= extent.size - offset) return std::memcmp(extent.host + offset, block.code.data(), size) == 0;
  // The next page is only asked for if the code so far is unchanged: new code may end before it.
  for (std::size_t index = 0; index < block.code.size(); ++index) {
    u32 word = 0;
    memory.transfer(block.pc + (4 * index), &word, 4, Access::execute, hint, 0);
    if (word != block.code[index]) return false;
  }
  return true;
}

} // namespace

void CodeCache::start_run(const Target& target) {
  target_ = target;
  ++run_;
  if (blocks_.size() > most_blocks) blocks_.clear();
}

Block& CodeCache::look_up(const Wave& wave, Block* previous, AddressCache& memory) {
  current_name_ = {};
  const auto [first, last] = blocks_.equal_range(wave.pc);
  auto found = std::find_if(
      first, last, [&](const auto& entry) { return entry.second.mode == wave.mode && entry.second.target == target_; });
  if (found != last && found->second.checked_in_run != run_ && !is_current(found->second, memory)) {
    blocks_.erase(found);
    found = last;
  }
  if (found == last) {
    Block block{.pc = wave.pc, .end = wave.pc, .mode = wave.mode, .target = target_};
    build(block, memory);
    fuse_steps(block);
    found = blocks_.emplace(wave.pc, std::move(block));
  }
  Block& block = found->second;
  if (block.checked_in_run != run_) {
    block.checked_in_run = run_;
    block.successors = {};
    block.transitions = {};
  }
  if (previous != nullptr) previous->successors[wave.pc == previous->end ? 0 : 1] = &block;
  return block;
}

void CodeCache::build(Block& block, AddressCache& memory) {
  u32 hint = 0;
  for (bool ended = false;
       !ended && block.instructions < most_instructions && block.constants.size() < most_constants;) {
    const u64 pc = block.end;
    const std::size_t steps = block.steps.size();
    const std::size_t effects = block.effects.size();
    try {
      const Instruction instruction = decode(target_.isa, [&](unsigned index) {
        memory.transfer(pc + (4 * index), &block.code.emplace_back(), 4, Access::execute, hint, 0);
        return block.code.back();
      });
      current_name_ = instruction.name;
      block.end += instruction.size;
      Builder builder(block, instruction);
      lower(builder, instruction);
      ++block.instructions;
      ended = builder.ends_block();
    } catch (const Stop&) {
      // What comes before it runs first; the wave then meets it at the head of a block.
      if (pc == block.pc) throw;
      block.end = pc;
      block.code.resize((pc - block.pc) / 4);
      block.steps.resize(steps);
      block.effects.resize(effects);
      ended = true;
    }
  }
}

} // namespace baregpu::amdgcn
