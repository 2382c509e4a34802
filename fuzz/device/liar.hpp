#pragma once

#include "drivers/bus/pci_function.hpp"
#include "drivers/bus/usb_device.hpp"
#include "fuzz/device/record.hpp"

#include <array>
#include <unordered_map>

namespace baregpu::fuzz {

/// What can be falsified between a driver and a mock.
enum class Subject : std::uint8_t {
  config,
  registers,
  vram,
  host_memory,
  /// AMD's discovery table or a message from GSP, whose checksums are then made right again.
  sealed,
  /// NVIDIA's VBIOS.
  rom,
  /// The host's answers: the size of a BAR, and whether it gives memory or a reset.
  host,
  usb_data,
  usb_status,
  /// Not a reply: the blocks that the driver writes to host memory, such as a kernel on its way to the card.
  upload,
};
inline constexpr std::size_t subject_count = static_cast<std::size_t>(Subject::upload) + 1;

/// Decides which replies to falsify. A lie is a Record: `where` numbers the places of its subject in the order of
/// their first use, `when` says how many replies from there stay true, and the high half of `how` how many are false.
class Liar : Pinned {
public:
  void add(Subject subject, const Record& lie) { of(subject).lies.push_back(lie); }
  bool has_lies(Subject subject) { return !of(subject).lies.empty(); }
  /// Applies the lies that are due to a reply from `place`. True if that changed it.
  bool tell(Subject subject, std::uint64_t place, MutableBytes reply);
  bool has_lied() const { return has_lied_; }

private:
  struct Place {
    std::size_t number = 0;
    std::uint64_t replies = 0;
  };
  struct Plan {
    std::vector<Record> lies;
    std::unordered_map<std::uint64_t, Place> places;
  };

  Plan& of(Subject subject) { return plans_[static_cast<std::size_t>(subject)]; }

  std::array<Plan, subject_count> plans_;
  bool has_lied_ = false;
};

/// A function that states `limits`, and passes every reply by the liar, which must outlive it.
std::unique_ptr<bus::PciFunction> with_lies(std::unique_ptr<bus::PciFunction> inner, Liar& liar, bus::BusLimits limits);
std::unique_ptr<bus::UsbDevice> with_lies(std::unique_ptr<bus::UsbDevice> inner, Liar& liar);

} // namespace baregpu::fuzz
