#include "fw/nv_firmware.hpp"

#include "base/bits.hpp"
#include "base/elf.hpp"
#include "base/fail.hpp"
#include "base/hash.hpp"
#include "hw/nv/firmware.hpp"

#include <algorithm>

namespace baregpu::fw {
namespace {

using namespace hw::nv;

constexpr std::uint32_t container_magic = 0x10de;
constexpr std::uint32_t falcon_block_size = 256;
constexpr std::string_view signature_prefix = ".fwsignature_";

/// The common header of the files that NVIDIA makes for linux-firmware.
struct BinaryFile {
  explicit BinaryFile(ByteView bytes) : file(bytes, "the NVIDIA container") {
    const ByteView header = file.view(0, nvfw_bin_hdr::size_of);
    if (!is_nvidia_container(bytes) || nvfw_bin_hdr::bin_ver.read(header) != 1) {
      fail(ErrorKind::bad_input, "it does not start as an NVIDIA container of version 1 does");
    }
    header_offset = nvfw_bin_hdr::header_offset.read32(header);
    image = file.view(nvfw_bin_hdr::data_offset.read(header), nvfw_bin_hdr::data_size.read(header));
    if (image.empty()) fail(ErrorKind::bad_input, "its image is empty");
  }

  /// A booter's header starts with the offset of its signatures, and a bootloader's with a small version number.
  bool holds_booter() const { return file.u32(header_offset) >= nvfw_bin_hdr::size_of; }

  ByteReader file;
  std::uint32_t header_offset = 0;
  ByteView image;
};

ByteView section_bytes(const ElfFile& elf, std::string_view name) {
  const ElfSection* section = elf.find_section(name);
  if (section == nullptr || section->bytes.empty()) fail(ErrorKind::bad_input, "it has no section {}", name);
  return section->bytes;
}

Part part_of(ByteView file, std::string name, ByteView part) {
  return {std::move(name), static_cast<std::uint64_t>(part.data() - file.data()), part.size()};
}

Description describe_booter(ByteView bytes) {
  const Booter booter = parse_booter(bytes);
  const FalconLayout& layout = booter.layout;
  return {"nvidia-booter",
          {part_of(bytes, "image", booter.image),
           part_of(bytes, "code", booter.image.subspan(layout.code_offset, layout.code_size)),
           part_of(bytes, "data", booter.image.subspan(layout.data_offset, layout.data_size))},
          {{"ucode_id", std::to_string(layout.ucode_id)}, {"signatures", std::to_string(booter.signature_count)}}};
}

Description describe_gsp(ByteView bytes) {
  const GspImage gsp = parse_gsp(bytes);
  Description description{
      "nvidia-gsp", {part_of(bytes, "fwimage", gsp.image)}, {{"version", std::string(gsp.version)}}};
  for (const auto& [family, signature] : gsp.signatures) {
    description.parts.push_back(part_of(bytes, fmt::format("fwsignature_{}", family), signature));
  }
  return description;
}

} // namespace

void FalconLayout::check(std::uint64_t image_size, std::uint64_t signature_size) const {
  if (code_size == 0 || !fits_within(code_offset, code_size, image_size) ||
      !fits_within(data_offset, data_size, image_size)) {
    fail(ErrorKind::bad_input, "its code or data lies outside its image of {} bytes", image_size);
  }
  if (signature_size == 0 || !fits_within(signature_offset, signature_size, data_size)) {
    fail(ErrorKind::bad_input, "the place for its signature lies outside its data");
  }
  if ((code_offset | data_offset | code_virtual) % falcon_block_size != 0) {
    fail(ErrorKind::bad_input, "its code or data does not start on a block of {} bytes", falcon_block_size);
  }
}

Booter parse_booter(ByteView bytes) {
  namespace secure = nvfw_hs_header_v2;
  namespace loader = nvfw_hs_load_header_v2;
  const BinaryFile container(bytes);
  const ByteReader& file = container.file;
  const ByteView header = file.view(container.header_offset, secure::size_of);
  const ByteView load = file.view(secure::header_offset.read(header), loader::size_of + loader::app::whole.size);
  const ByteReader meta = file.part(secure::meta_data_offset.read(header), secure::meta_data_size.read(header),
                                    "the booter's signing data");
  if (loader::num_apps.read(load) != 1 || file.u32(secure::patch_sig.read(header)) != 0) {
    fail(ErrorKind::bad_input, "it does not hold exactly one application");
  }

  Booter booter{.image = container.image,
                .signatures = file.view(secure::sig_prod_offset.read(header), secure::sig_prod_size.read(header)),
                .signature_count = file.u32(secure::num_sig.read(header))};
  if (booter.signature_count == 0 || booter.signatures.size() % booter.signature_count != 0) {
    fail(ErrorKind::bad_input, "{} bytes are not {} signatures", booter.signatures.size(), booter.signature_count);
  }
  const std::uint32_t data_offset = loader::os_data_offset.read32(load);
  booter.layout = {.code_offset = loader::app::offset[0].read32(load),
                   .code_size = loader::app::size[0].read32(load),
                   .code_virtual = loader::app::offset[0].read32(load),
                   .data_offset = data_offset,
                   .data_size = loader::os_data_size.read32(load),
                   .signature_offset = file.u32(secure::patch_loc.read(header)) - data_offset,
                   .engine_mask = meta.u32(4),
                   .ucode_id = meta.u32(8)};
  booter.layout.check(booter.image.size(), booter.signatures.size() / booter.signature_count);
  return booter;
}

SignedProgram Booter::sign(std::uint32_t fuse_version) const {
  if (signature_count > 1 && fuse_version >= signature_count) {
    fail(ErrorKind::firmware, "the card's fuses ask for version {} of program {}, and firmware {} is signed up to {}",
         fuse_version, layout.ucode_id, gsp_version, signature_count - 1);
  }
  const std::size_t size = signatures.size() / signature_count;
  const std::size_t index = signature_count == 1 ? 0 : signature_count - 1 - fuse_version;
  SignedProgram program{layout, copy_bytes(image)};
  std::ranges::copy(signatures.subspan(index * size, size),
                    program.image.begin() + layout.data_offset + layout.signature_offset);
  return program;
}

Bootloader parse_bootloader(ByteView bytes) {
  namespace desc = RM_RISCV_UCODE_DESC;
  const BinaryFile container(bytes);
  if (container.holds_booter()) fail(ErrorKind::bad_input, "it is not a bootloader");
  // Older releases end the descriptor early.
  const ByteView header = container.file.view(container.header_offset, desc::bIsMonitorEnabled.offset);
  const auto checked = [&](std::string_view what, hw::Member offset, hw::Member size) {
    if (!fits_within(offset.read(header), size.read(header), container.image.size())) {
      fail(ErrorKind::bad_input, "its {} lies outside its image of {} bytes", what, container.image.size());
    }
    return offset.read32(header);
  };
  return {.image = container.image,
          .code_offset = checked("code", desc::monitorCodeOffset, desc::monitorCodeSize),
          .data_offset = checked("data", desc::monitorDataOffset, desc::monitorDataSize),
          .manifest_offset = checked("manifest", desc::manifestOffset, desc::manifestSize),
          .app_version = desc::appVersion.read32(header)};
}

Fmc parse_fmc(ByteView bytes) {
  const ElfFile elf(bytes);
  const Fmc fmc{section_bytes(elf, "image"), section_bytes(elf, "hash"), section_bytes(elf, "signature"),
                section_bytes(elf, "publickey")};
  if (!std::ranges::equal(fmc.hash, sha384(fmc.image))) {
    fail(ErrorKind::bad_input, "its image does not have the SHA-384 that it states");
  }
  if (std::max(fmc.signature.size(), fmc.public_key.size()) > BCRT30_RSA3K_SIG_SIZE) {
    fail(ErrorKind::bad_input, "its signature or key is longer than {} bytes", BCRT30_RSA3K_SIG_SIZE);
  }
  return fmc;
}

GspImage parse_gsp(ByteView bytes) {
  const ElfFile elf(bytes);
  GspImage gsp{.version = ByteReader(section_bytes(elf, ".fwversion"), ".fwversion").c_string(0),
               .image = section_bytes(elf, ".fwimage")};
  for (const ElfSection& section : elf.sections()) {
    if (!section.name.starts_with(signature_prefix) || section.bytes.empty()) continue;
    gsp.signatures.emplace_back(section.name.substr(signature_prefix.size()), section.bytes);
  }
  if (gsp.signatures.empty()) fail(ErrorKind::bad_input, "it has no signature");
  return gsp;
}

bool is_nvidia_container(ByteView bytes) { return bytes.size() >= 4 && load<std::uint32_t>(bytes) == container_magic; }

Description describe_nvidia_container(ByteView bytes) {
  if (BinaryFile(bytes).holds_booter()) return describe_booter(bytes);
  const Bootloader bootloader = parse_bootloader(bytes);
  return {"nvidia-bootloader",
          {part_of(bytes, "image", bootloader.image)},
          {{"code_offset", std::to_string(bootloader.code_offset)},
           {"data_offset", std::to_string(bootloader.data_offset)},
           {"manifest_offset", std::to_string(bootloader.manifest_offset)}}};
}

Description describe_nvidia_elf(ByteView bytes) {
  if (ElfFile(bytes).is_64_bit()) return describe_gsp(bytes);
  const Fmc fmc = parse_fmc(bytes);
  return {"nvidia-fmc",
          {part_of(bytes, "image", fmc.image), part_of(bytes, "hash", fmc.hash),
           part_of(bytes, "signature", fmc.signature), part_of(bytes, "publickey", fmc.public_key)},
          {{"sha384", to_hex(fmc.hash)}}};
}

GspFirmware::GspFirmware(const Source& source, std::string_view folder, std::string_view family, GspBootPath path) {
  const auto read = [&](std::string_view stem, auto parse) {
    const File& file =
        files_.emplace_back(source.load(fmt::format("nvidia/{}/gsp/{}-{}.bin", folder, stem, gsp_version)));
    try {
      auto parsed = parse(file.bytes);
      source.check_hash(file);
      return parsed;
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::bad_input) throw;
      fail(ErrorKind::firmware, "{}: {}; an intact file of version {} is needed", file.origin, error.what(),
           gsp_version);
    }
  };

  bootloader = read("bootloader", parse_bootloader);
  if (path == GspBootPath::fsp) {
    fmc = read("fmc", parse_fmc);
  } else {
    booter_load = read("booter_load", parse_booter);
    booter_unload = read("booter_unload", parse_booter);
  }
  if (path == GspBootPath::falcon_with_scrubber) scrubber = read("scrubber", parse_booter);
  image = read("gsp", [&](ByteView bytes) {
    const GspImage gsp = parse_gsp(bytes);
    if (gsp.version != gsp_version) fail(ErrorKind::bad_input, "it is of version {}", gsp.version);
    const auto found = std::ranges::find(gsp.signatures, family, [](const auto& entry) { return entry.first; });
    if (found == gsp.signatures.end()) fail(ErrorKind::bad_input, "it has no signature for {}", family);
    signature = found->second;
    return gsp.image;
  });
}

} // namespace baregpu::fw
