// The layout is the one that kernel_gsp_vbios_tu102.c, kernel_gsp_fwsec.c and kernel_gsp_frts_tu102.c read.
#include "mock/nv/vbios.hpp"

#include "mock/nv/builder.hpp"

#include <bit>

namespace baregpu::mock::nv {
namespace {

constexpr std::uint64_t rom_block_size = 512;
constexpr std::uint64_t signature_size = 384;
constexpr std::uint32_t interface_offset = 0x1c;
constexpr std::uint32_t mapper_offset = 0x300;
constexpr std::uint32_t signed_versions = 1 | (1 << fwsec_older_version) | (1 << fwsec_newest_version);
/// Where an image's own headers have ended.
constexpr std::uint64_t image_body = 0x80;

enum class CodeType : std::uint8_t { base = 0, efi = 3, extension = 0xe0 };

std::uint8_t checksum_of(ByteView bytes) {
  std::uint8_t sum = 0;
  for (const std::byte byte : bytes) sum -= std::to_integer<std::uint8_t>(byte);
  return sum;
}

/// The start of a PCI image. The PCI chain ends at the EFI image; only NVIDIA's extension says that more follow.
Builder start_image(const Model& model, CodeType type, std::uint64_t size, bool is_last = false) {
  constexpr std::uint64_t data_structure = 0x40;
  constexpr std::uint64_t last_image = 0x80;
  const bool is_nvidia = type == CodeType::extension;
  const std::uint64_t blocks = size / rom_block_size;
  Builder image;
  image.u16({is_nvidia ? 0x4e56U : 0xaa55U}).u8({blocks}).pad_to(0x18).u16({data_structure}).pad_to(data_structure);
  image.text(is_nvidia ? "NPDS" : "PCIR").u16({0x10de, model.pci_device, 0, 0x18}).u8({0, 0, 0, 3});
  image.u16({blocks, 1}).u8({static_cast<std::uint8_t>(type), type == CodeType::efi || is_last ? last_image : 0});
  image.align(16).text("NPDE").u16({0x101, 0x14, blocks}).u8({is_last ? last_image : 0, 0});
  return image.pad_to(image_body);
}

Bytes finish_image(Builder& image, std::uint64_t size) {
  Bytes bytes = image.pad_to(size).take();
  bytes.back() = std::byte{checksum_of(bytes)};
  return bytes;
}

SecureProgram make_fwsec(Random& noise, std::string name, std::uint64_t code_size) {
  Builder data;
  data.add(noise.bytes(interface_offset));
  data.u8({1, 4, 8, 2}).u32({5, 0x280}).u32({4, mapper_offset}); // The interface table; entry 4 is the DMEM mapper.
  data.pad_to(mapper_offset).text("DMAP").u16({3, 64}).u32({fwsec_arguments_offset, 0x40, 0x440, 0x40});
  SecureProgram program{.name = std::move(name),
                        .code = noise.bytes(code_size),
                        .data = data.pad_to(0x500).take(),
                        .signature_offset = 0x84,
                        .ucode_id = fwsec_ucode_id,
                        .engine_mask = 0x400,
                        .arguments_offset = mapper_offset};
  for (std::uint32_t version = 0; version <= fwsec_newest_version; ++version) {
    program.signatures.push_back(noise.bytes((signed_versions >> version & 1) != 0 ? signature_size : 0));
  }
  return program;
}

/// A version 3 descriptor, its signatures, and the program.
Bytes describe(const SecureProgram& program) {
  constexpr std::uint64_t count = std::popcount(signed_versions);
  Builder out;
  out.u8({1, 3}).u16({44 + (count * signature_size)});
  out.u32({program.code.size() + program.data.size(), program.signature_offset, interface_offset});
  out.u32({0, program.code.size(), program.code_address, 0, program.data.size()});
  out.u16({program.engine_mask}).u8({program.ucode_id, count}).u16({signed_versions, 0});
  for (const Bytes& signature : program.signatures) out.add(signature);
  return out.add(program.code).add(program.data).take();
}

void add_bit_table(Builder& image, std::uint64_t token_size, std::uint64_t ucode_table) {
  constexpr std::uint64_t header_size = 12;
  constexpr std::uint64_t token_count = 3;
  const std::uint64_t data = image.size() + header_size + (token_count * token_size);
  const Bytes header =
      Builder().u16({0xb8ff}).text("BIT").u8({0}).u16({0x100}).u8({header_size, token_size, token_count}).take();
  image.add(header).u8({checksum_of(header)});
  const auto add_token = [&](char id, std::uint64_t version, std::uint64_t size, std::uint64_t pointer) {
    const std::uint64_t end = image.size() + token_size;
    image.u8({static_cast<std::uint8_t>(id), version}).u16({size, pointer}).pad_to(end);
  };
  add_token('B', 2, 8, data);
  add_token('N', 0, 0, 0);
  add_token('p', 2, 4, data + 8);
  image.u32({0x94024200}).u8({0xa1, 0, 0, 0}).u32({ucode_table});
}

Bytes ifr_header(unsigned version) {
  constexpr std::uint64_t fixed_size = 0x24;
  constexpr std::uint64_t total_size = 0x200;
  constexpr std::uint64_t flash_status = 0x400;
  constexpr std::uint64_t first_image = 0x1600;
  Builder header;
  header.text("NVGI").u8({0, version}).u16({fixed_size}).u32({total_size});
  if (version < 3) {
    header.pad_to(fixed_size + 4).u32({first_image});
  } else {
    header.pad_to(total_size).u32({flash_status}).pad_to(flash_status + 4096).text("RFRD").u32({0, first_image});
  }
  return header.pad_to(first_image).take();
}

} // namespace

Vbios build_vbios(const Model& model, const RomLayout& layout) {
  Random noise(model.chip_id + (layout.variation << 12));
  const auto vary = [&](std::uint64_t usual, std::uint64_t step, std::uint64_t choices) {
    return layout.variation == 0 ? usual : usual + (step * noise.below(choices));
  };
  const std::uint64_t base_size = vary(0x1000, rom_block_size, 16);
  const std::uint64_t efi_size = vary(0x600, rom_block_size, 16);
  const std::uint64_t table_image_size = vary(0x200, rom_block_size, 4);
  const std::uint64_t code_size = vary(0x800, 256, 8);
  const Bytes debug_fwsec = describe(make_fwsec(noise, "debug FWSEC", code_size));
  Vbios vbios{.fwsec = make_fwsec(noise, "FWSEC", code_size)};
  const Bytes fwsec = describe(vbios.fwsec);

  // Pointers count as if the extension images came straight after the base image.
  Builder base = start_image(model, CodeType::base, base_size);
  add_bit_table(base.pad_to(vary(0x1b0, 2, 256)), vary(6, 2, 2), base_size + image_body);

  Builder efi = start_image(model, CodeType::efi, efi_size);

  Builder table = start_image(model, CodeType::extension, table_image_size);
  const std::uint64_t entry_size = vary(6, 2, 2);
  const std::uint64_t descriptors = base_size + table_image_size + image_body;
  const auto add_entry = [&](std::uint64_t application, std::uint64_t pointer) {
    const std::uint64_t end = table.size() + entry_size;
    table.u8({application, application == 0 ? 0U : 7U}).u32({pointer}).pad_to(end);
  };
  table.u8({1, 6, entry_size, 4, 1, 48});
  add_entry(0, 0);
  add_entry(0x45, descriptors);
  add_entry(0x85, descriptors + debug_fwsec.size());
  add_entry(0, 0);

  const std::uint64_t programs_size = align_up(image_body + debug_fwsec.size() + fwsec.size() + 1, rom_block_size);
  Builder programs = start_image(model, CodeType::extension, programs_size, true);
  programs.add(debug_fwsec).add(fwsec);

  if (layout.ifr_version != 0) vbios.rom = ifr_header(layout.ifr_version);
  append(vbios.rom, finish_image(base, base_size));
  append(vbios.rom, finish_image(efi, efi_size));
  append(vbios.rom, finish_image(table, table_image_size));
  append(vbios.rom, finish_image(programs, programs_size));
  return vbios;
}

} // namespace baregpu::mock::nv
