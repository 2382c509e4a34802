#pragma once

#include "mock/amd/spec.hpp"
#include "mock/core/card.hpp"

namespace baregpu::mock::amd {

enum class Container { sos, smu, sdma, pfp, me, mec, imu, rlc, mes, mes_kiq };

/// Some boards take files of their own.
enum class Variant { usual, kicker, second_rlc };
std::vector<Variant> list_variants(const Spec& spec);

struct FirmwareFile {
  Container container;
  std::string path;
};

/// The files that amdgpu asks for on this chip, less those of the display, video and trusted applications.
std::vector<FirmwareFile> list_firmware(const Spec& spec, Variant variant);

/// Small files of seeded noise in the real containers.
FirmwareFiles build_stand_ins(const Spec& spec);

/// The id of the MI300X's table in the SMU's file.
inline constexpr std::uint32_t p2s_table_id = 0x50325358;

/// What the PSP takes to be signed by AMD: the payloads of the files that the card was given.
class Catalog {
public:
  /// Leaves out whatever is missing or damaged. `files` must outlive it.
  Catalog(const Spec& spec, Variant variant, const FirmwareFiles& files);

  /// The images for a psp_fw_type. A file may hold a second set, for older boards.
  std::vector<ByteView> boot_images(std::uint32_t type) const;
  /// The image for a psp_gfx_fw_type; empty if there is none.
  ByteView image(std::uint32_t type) const;
  const std::map<std::uint32_t, ByteView>& images() const { return images_; }

  std::uint32_t sos_version() const { return sos_version_; }
  std::uint32_t smu_version() const { return smu_version_; }
  std::uint64_t mec_start() const { return mec_start_; }

private:
  void read(Container container, ByteView file, const Spec& spec);
  void read_sos(ByteView file);
  void read_smu(ByteView file);
  void read_sdma(ByteView file);
  void read_rs64(ByteView file, std::uint32_t code_type, std::uint32_t first_stack_type, unsigned stacks);
  void read_mec(ByteView file, const Spec& spec);
  void read_rlc(ByteView file);
  void add(std::uint32_t type, ByteView file, std::uint64_t offset, std::uint64_t size);

  std::multimap<std::uint32_t, ByteView> boot_images_;
  std::map<std::uint32_t, ByteView> images_;
  std::uint32_t sos_version_ = 1;
  std::uint32_t smu_version_ = 0;
  std::uint64_t mec_start_ = 0;
};

/// A psp_gfx_fw_type as amdgpu spells it.
std::string firmware_type_name(std::uint32_t type);

} // namespace baregpu::mock::amd
