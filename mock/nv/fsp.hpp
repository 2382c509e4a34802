#pragma once

#include "mock/nv/gsp.hpp"

namespace baregpu::mock::nv {

/// How GSP is started on Hopper and Blackwell: FSP takes a chain-of-trust message and runs the FMC, which makes WPR2
/// and loads GSP.
class Fsp : Pinned {
public:
  Fsp(Board board, Falcon& gsp_falcon, Gsp& gsp, Wpr2& wpr);

  /// By address in BAR0. Nothing, or false, if the register is not one of these.
  std::optional<std::uint32_t> read(std::uint32_t address);
  bool write(std::uint32_t address, std::uint32_t value);
  /// While FSP loads the FMC, nobody else can reach GSP's registers.
  bool holds_gsp() const { return holds_gsp_; }

private:
  std::uint32_t& next_word(bool is_write);
  void take_message(std::uint32_t tail);
  void check_chain_of_trust(ByteView payload);
  void reply(std::uint32_t type, std::uint32_t error);
  void run_fmc(std::uint64_t parameters, std::uint64_t frts);

  Board board_;
  Firmware firmware_;
  Falcon& gsp_falcon_;
  Gsp& gsp_;
  Wpr2& wpr_;
  std::array<std::uint32_t, 256> memory_{};
  /// The memory's port, and the heads and tails of both queues.
  std::map<std::uint32_t, std::uint32_t> registers_;
  bool holds_gsp_ = false;
};

} // namespace baregpu::mock::nv
