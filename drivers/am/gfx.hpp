#pragma once

#include "drivers/am/firmware.hpp"
#include "drivers/am/ring.hpp"

namespace baregpu::am {

/// The top 32 bits of the flat addresses through which kernels reach shared and private memory.
inline constexpr std::uint32_t shared_aperture_high = 0x0001'0000;
inline constexpr std::uint32_t private_aperture_high = 0x0002'0000;

/// The graphics core, as far as compute needs it: the RLC, the compute micro-engine (MEC) and one hardware queue,
/// which is bound straight to the MEC with no scheduler in between.
class Gfx : Pinned {
public:
  Gfx(Card& card, Soc& soc, Gmc& gmc, const Firmware& firmware);

  /// Whether the queue takes AQL packets, which the MEC spreads over several dies, instead of PM4.
  bool uses_aql() const;

  /// Waits until the firmware has powered the core up.
  void wait_until_loaded();
  void configure();
  void start_engines();
  /// Starts the engines afresh after they have run. The queue must have been told to stop.
  void restart_engines();
  void enable_clock_gating();

  void start_queue(const Ring& ring);
  enum class Stop { drain, kill_waves };
  /// False if the queue is still active.
  bool stop_queue(Stop how);

  /// The entry point of the kernel that the queue started last.
  mm::GpuAddress last_kernel();

  struct Layout;

private:
  void configure_die(const Registers& gc, std::uint32_t index);
  Bytes describe_queue(const Registers& gc, std::uint32_t index, const Ring& ring) const;

  Card& card_;
  Soc& soc_;
  Gmc& gmc_;
  const Layout& layout_;
  std::uint64_t pfp_start_;
  std::uint64_t me_start_;
  std::uint64_t mec_start_;
  mm::VramBlock descriptors_;
  std::unique_ptr<Mapping> end_of_pipe_;
};

} // namespace baregpu::am
