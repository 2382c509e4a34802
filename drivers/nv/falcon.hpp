#pragma once

#include "drivers/nv/card.hpp"
#include "fw/nv_firmware.hpp"

namespace baregpu::nv {

/// A signed program in memory that a falcon can fetch it from.
struct StagedProgram {
  StagedProgram(const Card& card, std::string_view name, const fw::SignedProgram& program)
      : name(name), layout(program.layout), image(card, program.image) {}

  std::string_view name;
  fw::FalconLayout layout;
  BootBuffer image;
};

/// One of the card's microcontrollers. Each has a falcon core and a RISC-V core, and runs one at a time.
class Falcon {
public:
  /// What GSP's firmware puts in mailbox 0 when it has suspended itself.
  static constexpr std::uint32_t suspended = 0x8000'0000;

  static Falcon gsp(const Card& card);
  static Falcon sec2(const Card& card);

  /// Resets the engine and selects its falcon core.
  void reset() const;
  /// Resets the engine so that it next starts the RISC-V core's boot ROM.
  void reset_into_riscv() const;
  /// Lets it fetch from physical addresses with no channel bound.
  void allow_physical_dma() const;
  void start() const;
  void wait_for_halt(std::string_view what) const;

  /// Resets the engine, runs a program until it halts, and returns mailbox 0.
  std::uint32_t run(const StagedProgram& program, std::optional<std::uint64_t> mailboxes = std::nullopt) const;

  void set_mailboxes(std::uint64_t value) const;
  std::uint32_t mailbox0() const;
  std::uint32_t mailbox1() const;
  /// The version that the fuses demand of a program's signature.
  std::uint32_t fuse_version(std::uint32_t ucode_id) const;
  /// Tells the RISC-V core its bootloader's version, and checks that it runs.
  void confirm_riscv_running(std::uint32_t app_version) const;

private:
  struct Bases {
    std::string_view name;
    std::uint32_t falcon;
    std::uint32_t riscv;
    std::uint32_t fetch_interface;
    std::uint32_t engine_reset;
    std::uint32_t version_fuses;
  };

  Falcon(const Card& card, const Bases& bases) : card_(card), bases_(bases) {}

  void pulse_reset() const;
  void fetch(std::uint64_t base, std::uint32_t source, std::uint32_t destination, std::uint32_t size,
             std::uint32_t command) const;
  void wait_for(std::uint32_t address, hw::Bits field, std::uint32_t value, std::string_view what) const;

  const Card& card_;
  Bases bases_;
};

} // namespace baregpu::nv
