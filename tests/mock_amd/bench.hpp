#pragma once

#include "mock/amd/spec.hpp"
#include "runtime/target.hpp"
#include "tests/hcq/rig.hpp"

namespace baregpu::test {

/// Where a chip's registers lie, by name.
class RegisterNames {
public:
  explicit RegisterNames(std::string_view chip);

  /// The dword address in the first instance of whichever block has the register.
  std::uint32_t address(std::string_view name) const;
  /// The name at an address, in any instance. Empty if it has none.
  std::string_view name_at(std::uint32_t address) const;

private:
  std::map<std::string_view, std::uint32_t> addresses_;
  std::map<std::uint32_t, std::string_view> names_;
};

const RegisterNames& register_names(std::string_view chip);

/// Uploads, runs a kernel and reads back. True if the result is right.
bool computes_rightly(const Device& device);

/// A booted gfx1100 on which a test drives a spare copy queue, compute queue and address space itself.
struct Bench {
  /// Offsets in VRAM that the driver leaves alone.
  static constexpr std::uint64_t copy_ring = 8_GiB;
  static constexpr std::uint64_t compute_ring = copy_ring + 4_KiB;
  static constexpr std::uint64_t descriptor = copy_ring + 8_KiB;
  static constexpr std::uint64_t table = copy_ring + 16_KiB;
  static constexpr std::uint64_t data = copy_ring + 1_MiB;
  /// What turns such an offset into an address of VMID 0.
  static constexpr std::uint64_t aperture = 0x80'0000'0000;
  /// Where `table` maps from, in VMID 1.
  static constexpr std::uint64_t mapped = 1_GiB;

  Bench();
  ~Bench();

  std::uint32_t read(std::string_view name, std::uint32_t step = 0) const;
  void write(std::string_view name, std::uint32_t value, std::uint32_t step = 0) const;
  std::uint32_t peek(std::uint64_t offset) const;
  void poke(std::uint64_t offset, const Words& words, bool flush = true) const;
  void map(unsigned page, std::uint64_t entry) const;
  void invalidate() const;

  /// These wait a millisecond for the packets.
  void run_copy(const Words& packets);
  /// Through an indirect buffer in VMID 1, which takes page 0 of `table`.
  void run_copy_in_vmid_1(const Words& packets);
  void run_compute(const Words& packets);

  /// The names of the violations so far, joined by spaces.
  std::string violations() const;

  std::shared_ptr<runtime::Target> target;
  Device device;
  mock::Card& card;
  std::uint64_t copy_words = 0;
  std::uint64_t compute_words = 0;
};

} // namespace baregpu::test
