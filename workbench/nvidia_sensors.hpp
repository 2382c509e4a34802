#pragma once

#include "drivers/nv/card.hpp"
#include "workbench/probe.hpp"

namespace baregpu::workbench {

/// The page of host memory in which GSP publishes clocks, temperatures and power, as it does for nvidia-smi.
/// It must stay until GSP has stopped.
class NvidiaSensors {
public:
  explicit NvidiaSensors(const nv::Card& card);

  /// Has GSP start, and waits for its first readings. If it refuses, there are none.
  void start(Mailbox& gsp);
  void add_to(Readings& readings) const;

private:
  const nv::Card& card_;
  nv::BootBuffer page_;
};

} // namespace baregpu::workbench
