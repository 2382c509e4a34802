#pragma once

#include "mock/nv/board.hpp"

namespace baregpu::mock::nv {

/// GSP's side of the page of host memory in which it publishes clocks, temperatures and power.
class Sensors : Pinned {
public:
  explicit Sensors(Board board) : board_(board) {}

  /// False if the control is not one of the two that set this up.
  bool control(std::uint32_t command, ByteView parameters);
  void stop() { page_ = 0; }

private:
  void schedule();
  void publish();

  Board board_;
  std::uint64_t page_ = 0; ///< A bus address, or 0 for none.
  std::uint64_t wanted_ = 0;
  Duration interval_{};
  bool is_scheduled_ = false;
};

} // namespace baregpu::mock::nv
