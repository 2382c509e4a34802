#include "fw/nv_vbios.hpp"

#include "base/bits.hpp"
#include "base/fail.hpp"
#include "hw/nv/firmware.hpp"
#include "hw/nv/registers.hpp"

#include <algorithm>
#include <utility>

namespace baregpu::fw {
namespace {

using namespace hw::nv;

constexpr std::uint16_t nvidia_vendor_id = 0x10de;
constexpr std::uint64_t max_prefix_size = 2_MiB;
constexpr std::size_t max_image_count = 64;

/// Checked reads, relative to a base.
class Rom {
public:
  Rom(std::uint64_t size, RomReader read, std::uint64_t base = 0) : size_(size), read_(read), base_(base) {}

  Rom from(std::uint64_t offset) const { return {size_, read_, base_ + offset}; }
  std::uint64_t base() const { return base_; }
  bool has(std::uint64_t offset, std::uint64_t size) const { return fits_within(base_ + offset, size, size_); }

  Bytes bytes(std::uint64_t offset, std::uint64_t size, std::string_view what) const {
    if (!has(offset, size)) {
      fail(ErrorKind::bad_input, "{} at {:#x} lies past the end of the VBIOS, which has {} bytes", what, base_ + offset,
           size_);
    }
    Bytes result(size);
    read_(base_ + offset, result);
    return result;
  }

  template <typename T> T at(std::uint64_t offset) const { return load<T>(bytes(offset, sizeof(T), "a header")); }
  std::uint8_t u8(std::uint64_t offset) const { return at<std::uint8_t>(offset); }
  std::uint16_t u16(std::uint64_t offset) const { return at<std::uint16_t>(offset); }
  std::uint32_t u32(std::uint64_t offset) const { return at<std::uint32_t>(offset); }

private:
  std::uint64_t size_;
  RomReader read_;
  std::uint64_t base_;
};

/// Where an image's PCI data structure lies, if an image starts here.
std::optional<std::uint64_t> pci_data_of(const Rom& image) {
  if (!image.has(OFFSETOF_PCI_EXP_ROM_PCI_DATA_STRUCT_PTR, 2)) return std::nullopt;
  const std::uint32_t offset = image.u16(OFFSETOF_PCI_EXP_ROM_PCI_DATA_STRUCT_PTR);
  if (!image.has(offset, OFFSETOF_PCI_DATA_STRUCT_LAST_IMAGE + 1)) return std::nullopt;
  const std::uint32_t signature = image.u32(offset);
  if (signature != PCI_DATA_STRUCT_SIGNATURE && signature != PCI_DATA_STRUCT_SIGNATURE_NV &&
      signature != PCI_DATA_STRUCT_SIGNATURE_NV2) {
    return std::nullopt;
  }
  return offset;
}

bool starts_first_image(const Rom& image) {
  if (!image.has(0, 2)) return false;
  const std::uint32_t signature = image.u16(OFFSETOF_PCI_EXP_ROM_SIG);
  if (signature != PCI_EXP_ROM_SIGNATURE && signature != PCI_EXP_ROM_SIGNATURE_NV &&
      signature != PCI_EXP_ROM_SIGNATURE_NV2) {
    return false;
  }
  const auto data = pci_data_of(image);
  return data && image.u16(*data + OFFSETOF_PCI_DATA_STRUCT_VENDOR_ID) == nvidia_vendor_id;
}

bool has_flash_header(const Rom& rom) {
  return rom.has(0, 12) && rom.u32(NV_PBUS_IFR_FMT_FIXED0) == NV_PBUS_IFR_FMT_FIXED0_SIGNATURE_VALUE;
}

/// Follows the "NVGI" header that a flash chip starts with.
std::optional<std::uint64_t> offset_in_flash_header(const Rom& rom) {
  const auto word = [&](std::uint64_t offset) { return rom.has(offset, 4) ? rom.u32(offset) : 0; };
  if (!has_flash_header(rom)) return std::nullopt;
  const std::uint32_t fixed1 = word(NV_PBUS_IFR_FMT_FIXED1);
  if (NV_PBUS_IFR_FMT_FIXED1_VERSIONSW.get(fixed1) < 3) {
    return word(NV_PBUS_IFR_FMT_FIXED1_FIXED_DATA_SIZE.get(fixed1) + 4);
  }
  const std::uint64_t directory =
      word(NV_PBUS_IFR_FMT_FIXED2_TOTAL_DATA_SIZE.get(word(NV_PBUS_IFR_FMT_FIXED2))) + 4_KiB;
  if (word(directory) != NV_ROM_DIRECTORY_IDENTIFIER) return std::nullopt;
  return word(directory + 8);
}

std::optional<std::uint64_t> find_first_image(const Rom& rom) {
  if (const auto offset = offset_in_flash_header(rom); offset && starts_first_image(rom.from(*offset))) return offset;
  for (std::uint64_t offset = 0; offset <= max_prefix_size && rom.has(offset, 2); offset += 16) {
    if (starts_first_image(rom.from(offset))) return offset;
  }
  return std::nullopt;
}

struct ImageChain {
  std::vector<Part> images;
  std::uint64_t base_image_size = 0;
  /// The falcon tables' pointers are written as if NVIDIA's extension came right after the base image.
  std::uint64_t pointer_shift = 0;
};

ImageChain walk_images(const Rom& rom) {
  ImageChain chain;
  bool seen_extension = false;
  for (std::uint64_t offset = 0;;) {
    const auto data_offset = pci_data_of(rom.from(offset));
    if (!data_offset || chain.images.size() == max_image_count) {
      fail(ErrorKind::bad_input, "the VBIOS's chain of images breaks at {:#x}", rom.base() + offset);
    }
    const Rom data = rom.from(offset + *data_offset);
    const std::uint32_t declared_blocks = data.u16(OFFSETOF_PCI_DATA_STRUCT_IMAGE_LEN);
    std::uint32_t blocks = declared_blocks;
    bool is_last = (data.u8(OFFSETOF_PCI_DATA_STRUCT_LAST_IMAGE) & PCI_LAST_IMAGE) != 0;

    // NVIDIA's own record, where there is one, overrides what the system firmware is told.
    const Rom own = rom.from(offset + align_up(*data_offset + data.u16(OFFSETOF_PCI_DATA_STRUCT_LEN), 16));
    if (own.has(0, OFFSETOF_PCI_DATA_EXT_STRUCT_FLAGS) && own.u32(0) == NV_PCI_DATA_EXT_SIG) {
      const std::uint32_t revision = own.u16(OFFSETOF_PCI_DATA_EXT_STRUCT_REV);
      if (revision == NV_PCI_DATA_EXT_REV_10 || revision == NV_PCI_DATA_EXT_REV_11) {
        blocks = own.u16(OFFSETOF_PCI_DATA_EXT_STRUCT_SUBIMAGE_LEN);
        const bool has_flag = own.u16(OFFSETOF_PCI_DATA_EXT_STRUCT_LEN) > OFFSETOF_PCI_DATA_EXT_STRUCT_LAST_IMAGE;
        is_last = has_flag ? (own.u8(OFFSETOF_PCI_DATA_EXT_STRUCT_LAST_IMAGE) & PCI_LAST_IMAGE) != 0
                           : is_last && blocks >= declared_blocks;
      }
    }

    const std::uint64_t size = blocks * PCI_ROM_IMAGE_BLOCK_SIZE;
    if (size == 0 || !rom.has(offset, size)) {
      fail(ErrorKind::bad_input, "the VBIOS's image at {:#x} is empty or cut short", rom.base() + offset);
    }
    const std::uint32_t type = data.u8(OFFSETOF_PCI_DATA_STRUCT_CODE_TYPE);
    if (type == NV_BCRT_HASH_INFO_BASE_CODE_TYPE_VBIOS_BASE && chain.base_image_size == 0) chain.base_image_size = size;
    if (type == NV_BCRT_HASH_INFO_BASE_CODE_TYPE_VBIOS_EXT && !std::exchange(seen_extension, true) &&
        chain.base_image_size != 0) {
      chain.pointer_shift = offset - chain.base_image_size;
    }
    chain.images.push_back({fmt::format("image_{}", chain.images.size()), rom.base() + offset, size});
    offset += size;
    if (is_last) return chain;
  }
}

std::uint64_t find_bit_table(const Rom& rom, std::uint64_t limit) {
  constexpr std::uint64_t step = 1_KiB;
  for (std::uint64_t start = 0; start < limit; start += step) {
    const Bytes chunk = rom.bytes(start, std::min(step + BIT_HEADER_V1_00::size_of, limit - start), "the base image");
    for (std::uint64_t at = 0; at + BIT_HEADER_V1_00::size_of <= chunk.size(); ++at) {
      const ByteView header = ByteView(chunk).subspan(at);
      if (BIT_HEADER_V1_00::Id.read(header) != BIT_HEADER_ID ||
          BIT_HEADER_V1_00::Signature.read(header) != BIT_HEADER_SIGNATURE) {
        continue;
      }
      std::uint8_t sum = 0;
      for (const std::byte byte : rom.bytes(start + at, BIT_HEADER_V1_00::HeaderSize.read(header), "the BIT header")) {
        sum += static_cast<std::uint8_t>(byte);
      }
      if (sum == 0) return start + at;
    }
  }
  fail(ErrorKind::bad_input, "the VBIOS has no BIT table with a correct checksum");
}

/// The data of the first BIT token with this id and version, if it has at least `size` bytes.
std::optional<Bytes> token_data(const Rom& rom, std::uint64_t table, std::uint32_t id, std::uint32_t version,
                                std::uint32_t size) {
  const Bytes header = rom.bytes(table, BIT_HEADER_V1_00::size_of, "the BIT header");
  const std::uint32_t token_size = BIT_HEADER_V1_00::TokenSize.read32(header);
  if (token_size < BIT_TOKEN_V1_00_SIZE_6) fail(ErrorKind::bad_input, "the BIT's tokens have {} bytes", token_size);
  for (std::uint32_t index = 0; index < BIT_HEADER_V1_00::TokenEntries.read(header); ++index) {
    // A short token has a 16-bit pointer.
    Bytes token =
        rom.bytes(table + BIT_HEADER_V1_00::HeaderSize.read(header) + (index * token_size),
                  token_size < BIT_TOKEN_V1_00_SIZE_8 ? BIT_TOKEN_V1_00_SIZE_6 : BIT_TOKEN_V1_00_SIZE_8, "a BIT token");
    token.resize(BIT_TOKEN_V1_00::size_of);
    if (BIT_TOKEN_V1_00::TokenId.read(token) == id && BIT_TOKEN_V1_00::DataVersion.read(token) == version &&
        BIT_TOKEN_V1_00::DataSize.read(token) >= size) {
      return rom.bytes(BIT_TOKEN_V1_00::DataPtr.read(token), size, "a BIT token's data");
    }
  }
  return std::nullopt;
}

/// Where the descriptor of the production FWSEC lies.
std::uint64_t find_fwsec(const Rom& rom, std::uint64_t table) {
  namespace header_of = FALCON_UCODE_TABLE_HDR_V1;
  namespace entry_of = FALCON_UCODE_TABLE_ENTRY_V1;
  const Bytes header = rom.bytes(table, header_of::size_of, "the falcon table");
  if (header_of::Version.read(header) != FALCON_UCODE_TABLE_HDR_V1_VERSION ||
      header_of::HeaderSize.read(header) < header_of::size_of ||
      header_of::EntrySize.read(header) < entry_of::size_of) {
    fail(ErrorKind::bad_input, "the VBIOS's falcon table has an unknown layout");
  }
  for (std::uint32_t index = 0; index < header_of::EntryCount.read(header); ++index) {
    const Bytes entry =
        rom.bytes(table + header_of::HeaderSize.read(header) + (index * header_of::EntrySize.read(header)),
                  entry_of::size_of, "the falcon table");
    const std::uint32_t application = entry_of::ApplicationID.read32(entry);
    if (application != FALCON_UCODE_ENTRY_APPID_FWSEC_PROD &&
        application != FALCON_UCODE_ENTRY_APPID_FIRMWARE_SEC_LIC) {
      continue;
    }
    const std::uint64_t offset = entry_of::DescPtr.read(entry);
    if (!rom.has(offset, 4)) continue;
    const std::uint32_t word = rom.u32(offset);
    const std::uint32_t version = NV_BIT_FALCON_UCODE_DESC_HEADER_VDESC_VERSION.get(word);
    const std::uint32_t size = NV_BIT_FALCON_UCODE_DESC_HEADER_VDESC_SIZE.get(word);
    const bool is_known = (version == 2 && size >= FALCON_UCODE_DESC_V2::size_of) ||
                          (version == 3 && size >= FALCON_UCODE_DESC_V3::size_of);
    if (NV_BIT_FALCON_UCODE_DESC_HEADER_VDESC_FLAGS_VERSION.get(word) != 0 && is_known) return offset;
  }
  fail(ErrorKind::bad_input, "the VBIOS has no FWSEC with a descriptor of version 2 or 3");
}

Fwsec read_fwsec(const Rom& rom) {
  namespace desc = FALCON_UCODE_DESC_V3;
  const std::uint32_t word = rom.u32(0);
  const Bytes header = rom.bytes(0, NV_BIT_FALCON_UCODE_DESC_HEADER_VDESC_SIZE.get(word), "FWSEC's descriptor");
  Fwsec fwsec{.descriptor_version = NV_BIT_FALCON_UCODE_DESC_HEADER_VDESC_VERSION.get(word),
              .rom_offset = rom.base() + header.size(),
              .image = rom.bytes(header.size(), desc::StoredSize.read(header), "FWSEC's image")};
  if (fwsec.descriptor_version != 3) return fwsec;

  fwsec.layout = {.code_size = desc::IMEMLoadSize.read32(header),
                  .code_physical = desc::IMEMPhysBase.read32(header),
                  .code_virtual = desc::IMEMVirtBase.read32(header),
                  .data_offset = desc::IMEMLoadSize.read32(header),
                  .data_size = desc::DMEMLoadSize.read32(header),
                  .data_physical = desc::DMEMPhysBase.read32(header),
                  .signature_offset = desc::PKCDataOffset.read32(header),
                  .engine_mask = desc::EngineIdMask.read32(header),
                  .ucode_id = desc::UcodeId.read32(header)};
  fwsec.layout.check(align_up(fwsec.image.size(), 256), BCRT30_RSA3K_SIG_SIZE);
  fwsec.interface_offset = desc::InterfaceOffset.read32(header);
  fwsec.signature_versions = desc::SignatureVersions.read32(header);
  fwsec.signatures.assign(header.begin() + desc::size_of, header.end());
  if (fwsec.signatures.size() < desc::SignatureCount.read(header) * BCRT30_RSA3K_SIG_SIZE) {
    fail(ErrorKind::bad_input, "FWSEC's descriptor is too short for its {} signatures",
         desc::SignatureCount.read(header));
  }
  return fwsec;
}

/// The table in FWSEC's data that says where commands go.
MutableBytes find_mapper(MutableBytes data, std::uint32_t interface_offset) {
  namespace header_of = FALCON_APPLICATION_INTERFACE_HEADER_V1;
  namespace entry_of = FALCON_APPLICATION_INTERFACE_ENTRY_V1;
  const ByteView header = slice(data, interface_offset, header_of::size_of);
  for (std::uint64_t index = 0; index < header_of::entryCount.read(header); ++index) {
    const ByteView entry = slice(
        data, std::uint64_t{interface_offset} + header_of::size_of + (index * entry_of::size_of), entry_of::size_of);
    if (entry_of::id.read(entry) == FALCON_APPLICATION_INTERFACE_ENTRY_ID_DMEMMAPPER) {
      return slice(data, entry_of::dmemOffset.read(entry), FALCON_APPLICATION_INTERFACE_DMEM_MAPPER_V3::size_of);
    }
  }
  fail(ErrorKind::bad_input, "FWSEC has no interface for commands");
}

SignedProgram prepare(const Fwsec& fwsec, std::uint32_t fuse_version, std::uint32_t command, ByteView arguments) {
  if (fuse_version >= 16 || extract_bits(fwsec.signature_versions, fuse_version, 1) == 0) {
    fail(ErrorKind::bad_input, "the VBIOS's FWSEC has no signature for the card's fuse version {}", fuse_version);
  }
  SignedProgram program{fwsec.layout, fwsec.image};
  program.image.resize(align_up(program.image.size(), 256));
  const MutableBytes data = MutableBytes(program.image).subspan(fwsec.layout.data_offset, fwsec.layout.data_size);
  const MutableBytes mapper = find_mapper(data, fwsec.interface_offset);
  FALCON_APPLICATION_INTERFACE_DMEM_MAPPER_V3::init_cmd.write(mapper, command);
  const std::uint64_t buffer = FALCON_APPLICATION_INTERFACE_DMEM_MAPPER_V3::cmd_in_buffer_offset.read(mapper);
  std::ranges::copy(arguments, slice(data, buffer, arguments.size()).begin());

  const std::uint64_t index = std::popcount(fwsec.signature_versions & low_mask(fuse_version));
  std::ranges::copy(slice(ByteView(fwsec.signatures), index * BCRT30_RSA3K_SIG_SIZE, BCRT30_RSA3K_SIG_SIZE),
                    data.begin() + fwsec.layout.signature_offset);
  return program;
}

/// Both commands start by telling FWSEC to read the VBIOS from the flash chip.
Bytes command_arguments(std::size_t size) {
  Bytes arguments(size);
  FWSECLIC_READ_VBIOS_DESC::version.write(arguments, 1);
  FWSECLIC_READ_VBIOS_DESC::size.write(arguments, FWSECLIC_READ_VBIOS_DESC::size_of);
  FWSECLIC_READ_VBIOS_DESC::flags.write(arguments, FWSECLIC_READ_VBIOS_STRUCT_FLAGS);
  return arguments;
}

auto reader_of(ByteView bytes) {
  return
      [bytes](std::uint64_t offset, MutableBytes out) { std::copy_n(bytes.begin() + offset, out.size(), out.begin()); };
}

} // namespace

SignedProgram Fwsec::for_frts(std::uint32_t fuse_version, std::uint64_t frts_offset) const {
  namespace region = FWSECLIC_FRTS_CMD::frtsRegionDesc;
  Bytes arguments = command_arguments(FWSECLIC_FRTS_CMD::size_of);
  region::version.write(arguments, 1);
  region::size.write(arguments, region::whole.size);
  region::frtsRegionOffset4K.write(arguments, frts_offset / 4_KiB);
  region::frtsRegionSize.write(arguments, FWSECLIC_FRTS_REGION_SIZE_1MB_IN_4K);
  region::frtsRegionMediaType.write(arguments, FWSECLIC_FRTS_REGION_MEDIA_FB);
  return prepare(*this, fuse_version, FALCON_APPLICATION_INTERFACE_DMEM_MAPPER_V3_CMD_FRTS, arguments);
}

SignedProgram Fwsec::for_shutdown(std::uint32_t fuse_version) const {
  return prepare(*this, fuse_version, FALCON_APPLICATION_INTERFACE_DMEM_MAPPER_V3_CMD_SB,
                 command_arguments(FWSECLIC_READ_VBIOS_DESC::size_of));
}

Vbios parse_vbios(std::uint64_t rom_size, RomReader read) {
  const Rom flash(rom_size, read);
  const auto start = find_first_image(flash);
  if (!start) fail(ErrorKind::bad_input, "the VBIOS has no PCI image of NVIDIA's");
  const Rom rom = flash.from(*start);
  const ImageChain chain = walk_images(rom);
  const std::uint64_t table = find_bit_table(rom, chain.images.front().size);

  Vbios vbios{.images = chain.images};
  if (const auto data = token_data(rom, table, BIT_TOKEN_BIOSDATA, 2, BIT_DATA_BIOSDATA_BINVER::size_of)) {
    const std::uint32_t version = BIT_DATA_BIOSDATA_BINVER::Version.read32(*data);
    vbios.version =
        fmt::format("{:02X}.{:02X}.{:02X}.{:02X}.{:02X}", version >> 24, (version >> 16) & 0xff, (version >> 8) & 0xff,
                    version & 0xff, BIT_DATA_BIOSDATA_BINVER::OemVersion.read(*data));
  }
  const auto falcon = token_data(rom, table, BIT_TOKEN_FALCON_DATA, 2, BIT_DATA_FALCON_DATA_V2::size_of);
  if (!falcon) fail(ErrorKind::bad_input, "the VBIOS has no falcon table, and so no FWSEC");
  const Rom extension = rom.from(chain.pointer_shift);
  const std::uint64_t descriptor = find_fwsec(extension, BIT_DATA_FALCON_DATA_V2::FalconUcodeTablePtr.read(*falcon));
  vbios.fwsec = read_fwsec(extension.from(descriptor));
  return vbios;
}

bool is_nvidia_vbios(ByteView bytes) {
  const auto reader = reader_of(bytes);
  const Rom rom(bytes.size(), reader);
  return has_flash_header(rom) || (rom.has(0, 2) && rom.u16(0) == PCI_EXP_ROM_SIGNATURE) || find_first_image(rom);
}

Description describe_nvidia_vbios(ByteView bytes) {
  const Vbios vbios = parse_vbios(bytes.size(), reader_of(bytes));
  const Fwsec& fwsec = vbios.fwsec;
  Description description{"nvidia-vbios", vbios.images, {}};
  description.parts.push_back({"fwsec", fwsec.rom_offset, fwsec.image.size()});
  if (!vbios.version.empty()) description.details.push_back({"version", vbios.version});
  description.details.push_back({"fwsec_descriptor", std::to_string(fwsec.descriptor_version)});
  description.details.push_back({"fwsec_signatures", std::to_string(fwsec.signatures.size() / BCRT30_RSA3K_SIG_SIZE)});
  return description;
}

} // namespace baregpu::fw
