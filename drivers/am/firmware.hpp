#pragma once

#include "drivers/am/card.hpp"

namespace baregpu::fw {
class Source;
}

namespace baregpu::am {

/// The most that PSP takes at a time.
inline constexpr std::uint64_t largest_firmware_image = std::uint64_t{1} << 20;

struct FirmwareImage {
  std::uint32_t code = 0; ///< A bootloader command or a GFX_FW_TYPE.
  std::string name;       ///< The file and the part, for messages.
  Bytes bytes;
  /// Some PSP firmware reports a failure for an image that it took. That is forgiven where compute does not need it.
  bool essential = true;
};

/// All the firmware that a card needs, checked and in the order of loading.
struct Firmware {
  /// The secure OS comes last.
  std::vector<FirmwareImage> bootloader_stages;
  std::uint32_t secure_os_version = 0;
  std::optional<FirmwareImage> table_of_contents;
  std::optional<FirmwareImage> smu;
  std::vector<FirmwareImage> engines;
  std::optional<FirmwareImage> register_list;

  /// Entry points of the RS64 command processors.
  std::uint64_t pfp_start = 0;
  std::uint64_t me_start = 0;
  std::uint64_t mec_start = 0;

  /// Changes when any image does.
  std::uint32_t fingerprint() const;
};

/// ErrorKind::firmware, with the file's name, if anything is missing or damaged.
Firmware read_firmware(const fw::Source& source, const Card& card);

} // namespace baregpu::am
