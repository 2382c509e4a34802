#pragma once

#include "drivers/bus/trace.hpp"
#include "mock/core/card_function.hpp"

namespace baregpu::mock {

/// Acts as the drivers that a trace was recorded from. A model is deterministic, so on a card that is set up alike
/// this rebuilds the state that the traced one had, with no help from the model.
class Playback : Pinned {
public:
  explicit Playback(Card& card) : card_(card) {}
  /// A driver that is still open is killed.
  ~Playback() { close(); }

  /// ErrorKind::check_failed if the card answers a read otherwise than it did.
  void play(const bus::TraceRecord& record);
  /// Whether a record of this kind can change a card.
  static bool matters(bus::TraceKind kind);

private:
  void call(const bus::TraceRecord& record);
  void transfer(const bus::TraceRecord& record);
  void close();

  Card& card_;
  Duration opened_at_{};
  std::optional<CardFunction> function_;
  std::map<std::uint32_t, std::unique_ptr<bus::DmaBuffer>> buffers_;
  std::map<std::uint32_t, std::unique_ptr<bus::StagingStream>> streams_;
};

} // namespace baregpu::mock
