#pragma once

#include "mock/nv/gsp.hpp"
#include "mock/nv/vbios.hpp"

namespace baregpu::mock::nv {

/// How GSP is started and stopped on Ampere and Ada: what FWSEC, the scrubber and the booters check and do, and the
/// fuses and scratch registers around them.
class FalconBoot : Pinned {
public:
  FalconBoot(Board board, const Vbios& vbios, Falcon& gsp_falcon, Gsp& gsp, Wpr2& wpr);

  /// Called when FWSEC has given the chip back to the VBIOS.
  std::function<void()> on_restored;

  /// By address in BAR0. Nothing, or false, if the register is not one of these.
  std::optional<std::uint32_t> read(std::uint32_t address);
  bool write(std::uint32_t address, std::uint32_t value);

private:
  std::uint32_t fuse_version(std::uint32_t ucode_id) const;
  std::uint64_t vga_workspace() const;
  /// Does `job` after a while and halts the falcon, unless it has been reset meanwhile.
  void run(Falcon& falcon, void (FalconBoot::*job)());
  void run_on_gsp();
  void run_on_sec2();
  void set_up_frts(ByteView command);
  void load_gsp();
  void unload_gsp();

  Board board_;
  const Vbios& vbios_;
  Firmware firmware_;
  Falcon& gsp_falcon_;
  Falcon sec2_;
  Gsp& gsp_;
  Wpr2& wpr_;
  std::array<std::uint32_t, 64> scratch_{};
  bool has_handed_off_ = false;
  bool has_scrubbed_ = false;
  bool has_restored_vbios_ = false;
};

} // namespace baregpu::mock::nv
