#pragma once

#include "mock/core/card_function.hpp"
#include "mock/core/sparse_memory.hpp"

namespace baregpu::test {

/// The least that can show a bus working: memory behind BAR 0, and behind BAR 5 an engine that copies, late, from
/// one bus address to another.
class ToyCard final : public mock::Card {
public:
  enum Register : std::uint64_t { source = 0, destination = 8, length = 16, done = 24 };

  explicit ToyCard(std::string_view options = "", std::shared_ptr<mock::Host> host = std::make_shared<mock::Host>());

  unsigned resets = 0;

private:
  void on_read(unsigned bar, std::uint64_t offset, MutableBytes out) override;
  void on_write(unsigned bar, std::uint64_t offset, ByteView data) override;
  void on_reset(bus::ResetMethod method) override;
  MutableBytes memory_of(unsigned bar) { return bar == 0 ? vram_.bytes() : MutableBytes(registers_); }

  mock::SparseMemory vram_;
  Bytes registers_;
};

void enable_bus_master(bus::PciFunction& function);
void start_copy(bus::PciFunction& function, bus::BusAddress from, bus::BusAddress to, std::uint64_t size);
void copy_and_wait(bus::PciFunction& function, bus::BusAddress from, bus::BusAddress to, std::uint64_t size);
/// A toy driver: sends a page through VRAM and back, and returns what arrived.
Bytes round_trip(bus::PciFunction& function, ByteView page);

} // namespace baregpu::test
