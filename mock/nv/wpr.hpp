#pragma once

#include "mock/nv/board.hpp"
#include "mock/nv/firmware.hpp"

namespace baregpu::mock::nv {

/// What firmware holds at the top of VRAM.
struct WprLayout {
  std::uint64_t reserved_start = 0; ///< The heap outside WPR2 begins here.
  std::uint64_t start = 0;
  std::uint64_t frts = 0;
  std::uint64_t end = 0;
};

inline constexpr std::uint64_t frts_size = 1 << 20;

/// The write-protected region. Once it is up, only a clean unload or a reset takes it down.
class Wpr2 {
public:
  explicit Wpr2(Board board) : board_(board) { drop(); }

  bool is_up() const { return layout_.end != 0; }
  const WprLayout& layout() const { return layout_; }
  void raise(const WprLayout& layout);
  void drop();

private:
  Board board_;
  WprLayout layout_;
};

/// The booter's checks of a GspFwWprMeta whose layout the driver chose, around the FRTS region that FWSEC made.
WprLayout check_driver_layout(Board board, const Firmware& firmware, Physical metadata, std::uint64_t frts);

/// The FMC's checks of one that gives only sizes, and the layout that it makes of them below the FRTS region.
WprLayout choose_layout(Board board, const Firmware& firmware, Physical metadata, std::uint64_t frts);

/// What an earlier owner would have left.
WprLayout usual_layout(const Model& model);

} // namespace baregpu::mock::nv
