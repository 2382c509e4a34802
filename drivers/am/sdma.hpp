#pragma once

#include "drivers/am/ring.hpp"
#include "drivers/am/smu.hpp"

namespace baregpu::am {

/// The copy engines. The queue runs on the first that is present.
class Sdma : Pinned {
public:
  Sdma(Card& card, Soc& soc, Smu& smu);

  void start_queue(const Ring& ring);
  void stop_queue();
  /// Drops whatever the stopped queue was in the middle of.
  void reset_engine();

  struct Layout;

private:
  bool is_idle();

  Card& card_;
  Soc& soc_;
  Smu& smu_;
  const Layout& layout_;
  const Registers& engine_;
};

} // namespace baregpu::am
