#pragma once

#include "mock/amd/asic.hpp"
#include "mock/amd/timer.hpp"

namespace baregpu::mock::amd {

using amdgcn::Access;

/// Who asks for a translation.
struct Client {
  /// UTCL2's numbers, which fault status shows.
  enum Id : std::uint32_t { other = 0, cpf = 4, cpc = 5, tcp = 8, sqc_instruction = 9, sdma = 13 };
  /// Whose error a fault is. That of a running kernel is reported by the caller, which knows the instruction.
  enum class Blame { driver, user, told_by_caller };

  std::string_view name;
  std::uint32_t id = other;
  unsigned vmid = 0;
  Blame blame = Blame::driver;
};

/// A place in VRAM, or on the bus.
struct Place {
  bool is_system = false;
  std::uint64_t address = 0;
  /// Whose VRAM it is, where that is another chip of the hive. Valid until the current event ends.
  Asic* peer = nullptr;

  Place operator+(std::uint64_t offset) const { return {is_system, address + offset, peer}; }
};

/// GPU addresses that are contiguous in one of them.
struct Translation {
  std::uint64_t address = 0;
  std::uint64_t size = 0;
  Place place;
};

/// A memory hub with its page walker and TLB (UTCL2): the graphics block's, or the one for the rest of the chip.
class Hub : Pinned {
public:
  Hub(Asic& asic, Unit& unit);

  Asic& asic() { return asic_; }

  /// A run that holds `address`, and as much of `wanted` as it can. Nothing after a fault, which has been raised.
  std::optional<Translation> translate(const Client& client, std::uint64_t address, Access access, Range wanted);

  enum class FaultKind { range, directory, invalid, read, write, execute };
  /// Latches the fault and puts it on the interrupt ring.
  void raise_fault(const Client& client, std::uint64_t address, Access access, FaultKind kind);

private:
  static constexpr unsigned vmid_count = 16;

  struct Entry {
    Place place;
    std::uint64_t value = 0;
  };

  /// What the TLB holds: neighbouring entries of one table that map contiguous memory alike.
  struct Run {
    std::uint64_t address = 0;
    std::uint64_t count = 0;
    unsigned shift = 0;
    Entry first;
    std::uint64_t root = 0;
    std::array<Entry, 5> path{};
    unsigned path_length = 0;

    std::uint64_t end() const { return address + (count << shift); }
  };

  /// The registers that every access needs, looked up once.
  struct Controls {
    const Register* context = nullptr;
    const Register* root = nullptr;
    const Register* start = nullptr;
    const Register* end = nullptr;
    const Cell* l1 = nullptr;
    const Cell* l2 = nullptr;
    const Cell* aperture_low = nullptr;
    const Cell* aperture_high = nullptr;
    std::uint32_t l1_enables = 0;
    std::uint32_t l2_enable = 0;
    hw::Bits context_enable, depth, block_size;
  };

  const Register& reg(std::string_view name) const;
  std::uint64_t pair(const Register& low, unsigned vmid);
  void define_invalidation();
  void define_fault_status();
  void invalidate(unsigned engine, std::uint32_t request);
  void clear_fault_status();

  /// Turns physical addresses into offsets in this chip's VRAM or a peer's.
  std::optional<Translation> find_vram(const Client& client, Translation physical, std::uint64_t address);
  std::optional<Translation> through_aperture(const Client& client, std::uint64_t address);
  const Run* find_run(const Client& client, std::uint64_t address, Access access);
  std::optional<Run> walk(const Client& client, std::uint64_t address, Access access);
  bool widen(Run& run, const Client& client, unsigned table_shift);
  bool check_page(const Run& run, const Client& client);
  Range still_mapped(const Run& run, const Client& client, std::uint64_t address, Range wanted);
  std::optional<std::uint64_t> read_entry(Place place, const Client& client);
  /// The entry at a place, or null.
  const std::byte* peek(Place place);
  std::uint64_t own_offset(Place place) const;

  Asic& asic_;
  Unit& unit_;
  Timer timer_;
  std::string_view prefix_;
  Controls controls_;
  std::array<std::map<std::uint64_t, Run>, vmid_count> tlb_;
  std::uint32_t held_semaphores_ = 0;
};

} // namespace baregpu::mock::amd
