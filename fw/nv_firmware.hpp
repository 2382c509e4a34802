#pragma once

#include "fw/formats.hpp"
#include "fw/source.hpp"

/// NVIDIA's firmware containers. The parsers throw ErrorKind::bad_input, and return views into their input.
namespace baregpu::fw {

/// GSP's interface changes with every release, and the driver speaks this one's.
inline constexpr std::string_view gsp_version = "570.144";

/// How a signed program is put into a falcon. Offsets are into its image.
struct FalconLayout {
  std::uint32_t code_offset = 0;
  std::uint32_t code_size = 0;
  std::uint32_t code_physical = 0; ///< In IMEM.
  std::uint32_t code_virtual = 0;  ///< Also the entry point.
  std::uint32_t data_offset = 0;
  std::uint32_t data_size = 0;
  std::uint32_t data_physical = 0;    ///< In DMEM.
  std::uint32_t signature_offset = 0; ///< From the start of the data.
  std::uint32_t engine_mask = 0;
  std::uint32_t ucode_id = 0; ///< Names the fuse that chooses the signature.

  /// Checks that the code, the data and the signature's place lie inside an image of this size.
  void check(std::uint64_t image_size, std::uint64_t signature_size) const;
};

/// A falcon program with its signature in place, ready to run.
struct SignedProgram {
  FalconLayout layout;
  Bytes image;
};

/// booter_load, booter_unload or the scrubber.
struct Booter {
  FalconLayout layout;
  ByteView image;
  ByteView signatures; ///< The newest fuse version's first.
  std::uint32_t signature_count = 0;

  /// ErrorKind::firmware if the card's fuses have revoked every signature.
  SignedProgram sign(std::uint32_t fuse_version) const;
};

/// What GSP's boot ROM starts.
struct Bootloader {
  ByteView image;
  std::uint32_t code_offset = 0;
  std::uint32_t data_offset = 0;
  std::uint32_t manifest_offset = 0;
  std::uint32_t app_version = 0;
};

/// The first mutable code, which FSP checks and starts on Hopper and Blackwell.
struct Fmc {
  ByteView image;
  ByteView hash;
  ByteView signature;
  ByteView public_key;
};

struct GspImage {
  std::string_view version;
  ByteView image;
  std::vector<std::pair<std::string_view, ByteView>> signatures; ///< By family, such as "ga10x".
};

Booter parse_booter(ByteView bytes);
Bootloader parse_bootloader(ByteView bytes);
Fmc parse_fmc(ByteView bytes);
GspImage parse_gsp(ByteView bytes);

bool is_nvidia_container(ByteView bytes);
Description describe_nvidia_container(ByteView bytes);
Description describe_nvidia_elf(ByteView bytes);

enum class GspBootPath { falcon, falcon_with_scrubber, fsp };

/// Every file that one chip boots with. They carry no checksum, so each must have its pinned SHA-256.
/// A failure is ErrorKind::firmware, and names the file and the version that is needed.
class GspFirmware {
public:
  /// `folder` is the chip's under nvidia/, and `family` names the signature in the GSP image.
  GspFirmware(const Source& source, std::string_view folder, std::string_view family, GspBootPath path);
  GspFirmware(const GspFirmware&) = delete;
  GspFirmware& operator=(const GspFirmware&) = delete;

  ByteView image;
  ByteView signature;
  Bootloader bootloader;
  std::optional<Booter> booter_load;
  std::optional<Booter> booter_unload;
  std::optional<Booter> scrubber;
  std::optional<Fmc> fmc;

private:
  std::vector<File> files_;
};

} // namespace baregpu::fw
