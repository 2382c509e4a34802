#pragma once

#include "mock/core/card.hpp"
#include "mock/nv/model.hpp"

namespace baregpu::mock::nv {

/// A signed program for a falcon, as its boot ROM expects to find it. The mock compares these bytes and never runs
/// them.
struct SecureProgram {
  std::string name;
  Bytes code;
  std::uint32_t code_address = 0; ///< Where the code is tagged, and the boot vector.
  Bytes data;
  std::uint32_t signature_offset = 0; ///< In the data.
  /// By the fuse version that each is good for. Empty for a version that has none.
  std::vector<Bytes> signatures;
  std::uint32_t ucode_id = 0;
  std::uint32_t engine_mask = 0;
  /// The data from here on is the driver's to fill in.
  std::uint32_t arguments_offset = UINT32_MAX;
};

struct GspImage {
  ByteView image;
  ByteView signature;
};

struct Bootloader {
  ByteView image;
  std::uint32_t code_offset = 0;
  std::uint32_t data_offset = 0;
  std::uint32_t manifest_offset = 0;
};

struct FmcImage {
  ByteView image;
  ByteView hash;
  ByteView signature;
  ByteView public_key;
};

/// The files that the card takes to be genuine. Asking for one that is absent or damaged is a Refusal.
class Firmware {
public:
  Firmware(const FirmwareFiles& files, const Model& model) : files_(files), model_(model) {}

  bool has(std::string_view name) const { return files_.contains(model_.firmware_path(name)); }
  /// "booter_load", "booter_unload" or "scrubber".
  SecureProgram secure_program(std::string_view name) const;
  GspImage gsp() const;
  Bootloader bootloader() const;
  FmcImage fmc() const;

private:
  ByteReader file(std::string_view name) const;

  const FirmwareFiles& files_;
  const Model& model_;
};

/// The short names of the files that a chip boots from.
std::vector<std::string_view> firmware_names(const Model& model);

/// Files in the real container formats, whose payloads are noise. They are the same on every run.
FirmwareFiles build_stand_in_firmware(const Model& model);

} // namespace baregpu::mock::nv
