#pragma once

#include "base/bits.hpp"
#include "mock/nv/resource_manager.hpp"
#include "tests/support/support.hpp"

namespace baregpu::test {

using Words = std::vector<std::uint32_t>;

/// The mock's MMU and one channel, with no driver and no firmware. Entries and methods are written as numbers from
/// NVIDIA's manuals, so that the generated tables are checked too.
struct ChannelBench {
  /// Mapped one to one, in 2 MiB pages.
  static constexpr std::uint64_t ring = 16_MiB;
  static constexpr std::uint64_t pushbuffer = ring + 4_KiB;
  static constexpr std::uint64_t userd = ring + 1_MiB;
  static constexpr std::uint64_t data = 18_MiB;

  explicit ChannelBench(std::string_view chip = "ga102");

  /// `shift` is 12, 16, 21 or 29. `flags` go into the entry.
  void map(std::uint64_t address, std::uint64_t physical, unsigned shift, std::uint64_t flags = 0);
  void poke(std::uint64_t address, ByteView bytes) { memory.write(mock::nv::in_vram(address), bytes, "the test"); }
  template <typename T = std::uint32_t> T peek(std::uint64_t address) {
    return memory.load<T>(mock::nv::in_vram(address), "the test");
  }
  /// Submits one segment, and lets a second pass.
  void run(const Words& words);
  /// The names of the violations so far, joined by spaces.
  std::string violations() const;

  std::unique_ptr<mock::Card> card;
  const mock::nv::Model& model;
  mock::nv::Memory memory;
  mock::BufferChecker buffers;
  mock::nv::Board board{*card, model, memory, buffers};
  mock::nv::Mmu mmu{board};
  mock::nv::Fifo fifo{board, mmu};
  std::shared_ptr<mock::nv::Channel> channel;
  std::vector<mock::nv::ChannelFault> faults;
  std::uint64_t next_table = 4_KiB;
  std::uint32_t put = 0;
};

/// An incrementing run of methods.
Words methods(std::uint32_t subchannel, std::uint32_t first, const Words& data);
Words operator+(Words first, const Words& second);
Words semaphore(std::uint64_t address, std::uint64_t value, std::uint32_t execute);

} // namespace baregpu::test
