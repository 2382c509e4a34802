#pragma once

#include "drivers/bus/staging.hpp"
#include "drivers/usb/controller.hpp"

#include <functional>

namespace baregpu::usb {

/// Bulk data through the bridge's SRAM, which USB and the card's copy engine both reach quickly.
///
/// An upload fills one half while the engine empties the other. The last dword sent to a half tells the engine that
/// the rest has landed, and the engine's fence tells the host that a half is free. A download uses the whole SRAM
/// from its first slot, which is the only way in which the firmware is known to send it.
class SramStream final : public bus::PacedStream {
public:
  /// `flush` sends the writes to the card that are being held back.
  SramStream(Pipe& pipe, Controller& controller, std::function<void()> flush);

  std::span<const bus::DmaSegment> segments() const override;
  void upload(ByteView data, const Engine& engine) override;
  void download(MutableBytes out, const Engine& engine) override;

private:
  void prepare();
  std::vector<Step> plan_upload(ByteView data);
  void fill(const Step& step, ByteView payload);
  bool has_emptied(const Step& step);
  void await_fence(const Step& step, const Engine& engine);
  void send(std::uint64_t offset, std::uint64_t size, FunctionRef<void()> meanwhile);

  Pipe& pipe_;
  Controller& controller_;
  std::function<void()> flush_;
  /// What the SRAM holds, as far as `is_known_` says so. Transfers go from and to here.
  Bytes image_;
  bool is_known_ = false;
  /// The controller reads and writes a byte at a time, so only the low byte of either flag counts.
  std::uint8_t fence_ = 0;
  std::uint8_t go_ = 0;
};

} // namespace baregpu::usb
