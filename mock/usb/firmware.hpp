#pragma once

#include "drivers/bus/usb_device.hpp"
#include "mock/usb/fabric.hpp"

namespace baregpu::mock {

/// What the open firmware of the ASM2464PD does with each request and packet. It keeps no time of its own.
class BridgeFirmware : Pinned {
public:
  /// The next piece of a bulk transfer that the bridge is ready for.
  struct Piece {
    std::size_t size = 0; ///< 0 while the endpoint holds the host off.
    Duration time{};
    bool is_stream = false; ///< The processor moves it, and can do nothing else meanwhile.
  };

  explicit BridgeFirmware(Card& card);
  ~BridgeFirmware();

  /// How long the processor takes over a control request.
  Duration time_for(const bus::UsbTransfer& request) const;
  /// The length of the data stage; nothing if the firmware leaves the request unanswered.
  std::optional<std::size_t> control(const bus::UsbTransfer& request);

  Piece next_piece(std::uint8_t endpoint, std::size_t room);
  /// False if the bridge stopped being ready for it meanwhile. Sets `ended` with the last piece that it expects.
  bool move_piece(std::uint8_t endpoint, MutableBytes data, bool is_stream, bool& ended);
  /// Whether a read of the SRAM is armed, and waits for the card's write.
  bool awaits_trigger() const { return sram_job_.left > 0 && sram_job_.to_host && !sram_job_.triggered; }
  void reset_endpoints();

private:
  struct Job {
    std::uint64_t position = 0;
    std::uint64_t left = 0;
    bool to_host = false;
    bool triggered = false;
  };

  bool is_link_up() const;
  std::byte* memory_at(std::uint32_t address);
  void read_memory(std::uint16_t address, MutableBytes out);
  void start_tlp(const bus::UsbTransfer& request);
  void single_tlp(std::uint8_t type, unsigned byte_enables, std::uint64_t address, std::uint32_t value);
  void complete(Fabric::Reply reply, unsigned size, bool has_data);
  void stream(MutableBytes data);
  void arm_sram(const bus::UsbTransfer& request);
  void map_windows();

  Card& card_;
  Fabric fabric_;
  bool powered_;
  std::optional<std::uint64_t> tlps_until_glitch_;
  std::array<std::byte, hw::asm2464::completion_size> completion_{};
  Job stream_job_;
  Job sram_job_;

  Bytes sram_;
  Bytes submission_page_;
  Bytes completion_page_;
  /// The engine's part of the submission page, as the engine left it.
  Bytes commands_;
  bool windows_mapped_ = false;
};

} // namespace baregpu::mock
