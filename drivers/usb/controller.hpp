#pragma once

#include "drivers/usb/pipe.hpp"

namespace baregpu::usb {

/// Whether an access may be repeated. A prefetchable BAR promises that; registers do not.
enum class Space { prefetchable, registers };

/// The bridge's controller: its own memory, and the engine that sends PCI Express packets (TLPs).
class Controller : Pinned {
public:
  explicit Controller(Pipe& pipe) : pipe_(pipe) {}

  std::uint8_t read_byte(std::uint16_t address);
  void write_byte(std::uint16_t address, std::uint8_t value);

  bool is_link_up();
  /// Powers the PCI Express side on if its link is down. False if no link comes up.
  bool bring_link_up();

  /// Of function 0 of device 0 on a bus. As a root port does, a read gives all ones if nothing answers, and the
  /// vendor ID 1 while the function asks for a retry.
  std::uint32_t read_config(unsigned bus, std::uint32_t offset, unsigned size);
  void write_config(unsigned bus, std::uint32_t offset, unsigned size, std::uint32_t value);

  /// Of any length and alignment. The card sees one dword at a time, in rising order.
  void read_memory(std::uint64_t address, MutableBytes out, Space space);
  void write_memory(std::uint64_t address, ByteView data, Space space);

private:
  struct Completion {
    std::uint32_t data;
    asm2464::CompletionStatus status;
    asm2464::EngineStatus engine;

    bool is_good() const {
      return engine == asm2464::EngineStatus::done && status == asm2464::CompletionStatus::success;
    }
  };

  static Completion decode(ByteView reply);
  Completion last_completion();
  Completion ask_once(const Request& request, std::string_view what, bool safe_to_repeat);
  Completion ask(const Request& request, std::string_view what, bool safe_to_repeat);
  void read_dword(std::uint64_t address, MutableBytes out, Space space);
  void write_dword(std::uint64_t address, ByteView data, Space space);
  void read_stream(std::uint64_t address, MutableBytes out, Space space);
  void write_stream(std::uint64_t address, ByteView data, Space space);
  void answer_with_ones(MutableBytes out);

  Pipe& pipe_;
};

} // namespace baregpu::usb
