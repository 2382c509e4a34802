#pragma once

#include "drivers/am/gfx.hpp"
#include "drivers/am/ih.hpp"

#include <map>

namespace baregpu::am {

/// Turns what the card reports into errors that name the address, the kernel and the cause.
class Health : Pinned {
public:
  Health(Card& card, Gmc& gmc, Ih& ih, Gfx& gfx);

  void name_kernel(mm::GpuAddress entry, const std::string& name) { kernels_[entry] = name; }

  /// Drains the interrupt ring. After a fault it throws ErrorKind::device_fault until forget() is called.
  void check();
  /// Drops the fault and all that has been reported since. The queues must have stopped.
  void forget();

  /// Empty if the queue has started none that was named.
  std::string last_kernel_started();

  struct Sources;

private:
  bool is_page_fault(std::uint32_t client, std::uint32_t source) const;
  std::string_view engine_error(std::uint32_t client, std::uint32_t source) const;
  std::string describe(const Interrupt& interrupt);
  std::string describe_page_fault(mm::GpuAddress page, bool write, const std::optional<Gmc::Fault>& latched);
  std::string describe_kernel();

  Gmc& gmc_;
  Ih& ih_;
  Gfx& gfx_;
  const Sources& sources_;
  std::map<mm::GpuAddress, std::string> kernels_;
  std::string fault_;
};

} // namespace baregpu::am
