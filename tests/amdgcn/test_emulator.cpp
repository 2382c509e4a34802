// The emulator's interface. What instructions compute is checked in tests/outside, with LLVM's help.
#include "base/random.hpp"
#include "mock/amdgcn/builder.hpp"
#include "tests/support/support.hpp"

#include <set>

namespace baregpu::amdgcn {
namespace {

/// 64 KiB at address 0, in pages that lie in reverse order on the host. Code is at its start.
class Pages final : public Memory {
public:
  static constexpr u64 size = 1 << 16;
  static constexpr u64 page = 1 << 12;

  u32& word(u64 address) { return words_[((size - page - (address / page * page)) + (address % page)) / 4]; }

  void load(const std::vector<u32>& code) {
    for (std::size_t index = 0; index < code.size(); ++index) word(4 * index) = code[index];
  }

  std::optional<Extent> translate(u64 address, Access /*access*/) override {
    if (address >= size) return {};
    return Extent{address / page * page, page, reinterpret_cast<std::byte*>(&word(address / page * page))};
  }

private:
  std::vector<u32> words_ = std::vector<u32>(size / 4);
};

constexpr u32 results = 0x1f80;
constexpr u32 s_endpgm = 0xbfb00000;

/// Stores `value` at s[0:1] + 4 * (64 * workgroup + thread), across the end of a page.
std::vector<u32> store_kernel(u32 value) {
  return {
      0xd6460000, 0x04010c02, // v_lshl_add_u32 v0, s2, 6, v0
      0x30000082,             // v_lshlrev_b32 v0, 2, v0
      0x7e0202ff, value,      // v_mov_b32 v1, value
      0xdc6a0000, 0x00000100, // global_store_b32 v0, v1, s[0:1]
      s_endpgm,
  };
}

Dispatch store_dispatch(u32 groups) {
  return {.rsrc2 = 2 << 1 | 1 << 7, .user_data = {results}, .groups = {groups, 1, 1}, .block = {64, 1, 1}};
}

TEST_CASE("a dispatch resumes where its budget ended, and its last workgroup may be partial") {
  Pages memory;
  memory.load(store_kernel(7));
  Dispatch dispatch = store_dispatch(100);
  dispatch.last_block[0] = 5;
  Emulator emulator(Isa::rdna3);
  const auto execution = emulator.start(dispatch);
  unsigned calls = 1;
  while (execution->run(memory, 20) == Progress::running) ++calls;
  CHECK(calls > 20);
  CHECK(execution->counters().global_written_bytes == 4 * ((99 * 64) + 5));
  for (u32 index = 0; index < 100 * 64; ++index)
    REQUIRE(memory.word(results + (4 * index)) == (index < (99 * 64) + 5 ? 7 : 0));
}

TEST_CASE("code that has changed is decoded again") {
  Pages memory;
  Emulator emulator(Isa::rdna3);
  for (const u32 value : {1U, 2U}) {
    memory.load(store_kernel(value));
    CHECK(emulator.start(store_dispatch(1))->run(memory, 1000) == Progress::finished);
    CHECK(memory.word(results) == value);
  }
}

TEST_CASE("a fault names its thread and address") {
  Pages memory;
  memory.load(store_kernel(1));
  Emulator emulator(Isa::rdna3);
  const auto execution = emulator.start(store_dispatch(225));
  REQUIRE(execution->run(memory, 100000) == Progress::faulted);
  CHECK(execution->fault().message ==
        "page fault writing 0x10000: global_store_b32 at 0x14 (entry+0x14), workgroup (224, 0, 0), thread (32, 0, 0)");
}

TEST_CASE("registers that hardware could not launch are refused") {
  Pages memory;
  Emulator emulator(Isa::rdna3);
  for (const Dispatch& dispatch : {Dispatch{.block = {33, 32, 1}}, Dispatch{.block = {0, 1, 1}},
                                   Dispatch{.rsrc2 = 129 << 15}, Dispatch{.rsrc2 = 1, .scratch_wave_bytes = 256}}) {
    const auto execution = emulator.start(dispatch);
    REQUIRE(execution->run(memory, 1) == Progress::faulted);
    CHECK(execution->fault().kind == FaultKind::bad_dispatch);
  }
}

/// Appends an instruction that the emulator accepts. Sparse bits give small registers and offsets.
void add_random_instruction(Random& random, const Target& target, std::vector<u32>& code) {
  for (;;) {
    std::array<u32, 4> words{};
    for (u32& word : words) word = random.next() & (random.below(2) == 0 ? random.next() : ~0U);
    words[0] |= random.next() & 0xffff0000;
    try {
      const Instruction instruction = decode(target.isa, [&](unsigned index) { return words.at(index); });
      Block block{.target = target};
      Builder builder(block, instruction);
      lower(builder, instruction);
      code.insert(code.end(), words.begin(), words.begin() + (instruction.size / 4));
      return;
    } catch (const Stop&) {
      continue;
    }
  }
}

TEST_CASE("random code never harms the host") {
  Random random(1);
  std::set<std::string> stopped_in;
  for (unsigned round = 0; round < 600; ++round) {
    const auto isa = static_cast<Isa>(round % 4);
    const u8 wave_size = is_cdna(isa) || random.below(2) == 0 ? 64 : 32;
    std::vector<u32> code;
    while (code.size() < 40)
      add_random_instruction(random, {isa, wave_size, static_cast<u16>(is_cdna(isa) ? 512 : 256), 256}, code);
    Pages memory;
    memory.load(code);
    Emulator emulator(isa);
    const auto execution = emulator.start({.rsrc1 = wave_size - 1U + (static_cast<u32>(random.below(256)) << 12),
                                           .rsrc2 = 1 | 1 << 15,
                                           .rsrc3 = 63,
                                           .block = {70, 1, 1},
                                           .wave_size = wave_size,
                                           .scratch_base = 0x8000,
                                           .scratch_wave_bytes = 4096,
                                           .scratch_waves = 4});
    if (execution->run(memory, 500) == Progress::faulted) stopped_in.insert(execution->fault().site.instruction);
  }
  CHECK(stopped_in.size() > 20);
}

} // namespace
} // namespace baregpu::amdgcn
