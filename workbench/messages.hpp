#pragma once

#include "base/bytes.hpp"
#include "base/pinned.hpp"

#include <memory>

namespace baregpu {
class Device;
}
namespace baregpu::am {
class Card;
}

namespace baregpu::workbench {

/// AMD's PSP and SMU, and NVIDIA's GSP.
enum class Processor { psp, smu, gsp };

std::string_view to_string(Processor processor);
/// ErrorKind::usage for any other name.
Processor parse_processor(std::string_view name);

struct MessageKind {
  std::string_view name; ///< The vendor's whole name.
  std::uint32_t id = 0;
  /// What its payload must measure, where that is known. Otherwise 0.
  std::uint32_t payload_size = 0;
};

/// By number, or by a name with or without its prefix, in any case. An unknown name is ErrorKind::usage.
MessageKind find_message(std::span<const MessageKind> kinds, std::string_view text);

struct Reply {
  bool accepted = false;
  std::uint32_t status = 0;
  std::string status_name;
  Bytes payload;
};

/// Sends any message to one processor.
///
/// | To  | `id`                                     | Payload                  | Reply's payload        |
/// | SMU | PPSMC_MSG_*                              | The 32-bit argument      | The 32-bit result      |
/// | PSP | GFX_CMD_ID_*                             | psp_gfx_cmd_resp's `cmd` | Its `resp`             |
/// | GSP | NV_VGPU_MSG_FUNCTION_*                   | What follows the header  | The same               |
/// | GSP | NV2080_CTRL_CMD_*, for its own subdevice | The parameters           | Those as GSP left them |
class Mailbox : Pinned {
public:
  virtual ~Mailbox() = default;

  /// Those in the vendor's headers for this chip. The firmware need not take them all.
  virtual std::vector<MessageKind> known() const = 0;
  virtual std::uint32_t max_payload_size() const = 0;

  /// A refusal is a reply. Silence is ErrorKind::timeout, and a payload that is too long ErrorKind::usage.
  Reply send(std::uint32_t id, ByteView payload);

private:
  virtual Reply exchange(std::uint32_t id, ByteView payload) = 0;
};

/// For a device that baregpu's own driver booted, which must outlive the mailbox and be idle during each call.
/// ErrorKind::usage if it has no such processor.
std::unique_ptr<Mailbox> open_mailbox(const Device& device, Processor processor);
/// The SMU needs no driver, whoever started it.
std::unique_ptr<Mailbox> open_smu_mailbox(am::Card& card);

/// What Mailbox::known() gives for the PSP and for GSP, on any chip.
std::vector<MessageKind> psp_messages();
std::vector<MessageKind> gsp_messages();

} // namespace baregpu::workbench
