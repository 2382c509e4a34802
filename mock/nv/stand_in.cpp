// The layouts are those of linux-firmware's 570.144 files.
#include "base/hash.hpp"
#include "mock/nv/builder.hpp"
#include "mock/nv/firmware.hpp"

#include <elf.h>

namespace baregpu::mock::nv {
namespace {

constexpr std::uint64_t rsa3k_size = 384;
constexpr std::uint32_t booter_ucode_id = 3;
constexpr std::uint32_t scrubber_ucode_id = 13;

struct Section {
  std::string_view name;
  Bytes bytes;
};

Random noise_for(std::string_view name) { return Random(crc32_of(text_bytes(name))); }

Bytes wrap(const Bytes& header, const Bytes& payload) {
  constexpr std::uint64_t header_offset = 24;
  const std::uint64_t payload_offset = header_offset + header.size();
  Builder file;
  file.u32({0x10de, 1, align_up(payload_offset + payload.size(), 256), header_offset, payload_offset, payload.size()});
  return file.add(header).add(payload).take();
}

Bytes secure_program(Random noise, std::uint32_t ucode_id) {
  constexpr std::uint64_t signature_count = 2;
  constexpr std::uint64_t signatures = 60;
  constexpr std::uint64_t patches = signatures + (signature_count * rsa3k_size);
  constexpr std::uint64_t code_offset = 0x100;
  constexpr std::uint64_t code_size = 0x900;
  constexpr std::uint64_t data_offset = code_offset + code_size;
  constexpr std::uint64_t data_size = 0x400;
  constexpr std::uint64_t newest_fuse_version = signature_count - 1;
  constexpr std::uint64_t sec2_engine_mask = 1;
  // The booters' signature lies a little way into their data, and the scrubber's at its start.
  const std::uint64_t signature_offset = data_offset + (ucode_id == booter_ucode_id ? 0x10 : 0);

  Builder header;
  header.u32({signatures, signature_count * rsa3k_size, patches, patches + 4, patches + 8, 12});
  header.u32({patches + 20, patches + 24, 36});
  header.add(noise.bytes(signature_count * rsa3k_size));
  header.u32({signature_offset, 0, newest_fuse_version, sec2_engine_mask, ucode_id, signature_count});
  header.u32({0, code_offset, data_offset, data_size, 1, code_offset, code_size, code_offset, 0});
  return wrap(header.take(), noise.bytes(data_offset + data_size));
}

Bytes bootloader(Random noise) {
  constexpr std::uint64_t size = 0x4000;
  Builder descriptor;
  descriptor.u32({5, 0x3000, 0x880, 0x3880, 0x10, 0, 0, 0}); // Version, bootloader, its parameters, ELF, app version.
  descriptor.u32({0, 0x800, 0x800, 0x1000, 0x1800, 0x1400}); // Manifest, monitor data, monitor code.
  descriptor.u32({1, 0, 0, 0, 0, size, 0});
  return wrap(descriptor.take(), noise.bytes(size));
}

/// An ELF file with its section headers first, then the names, then the sections.
template <typename Header, typename SectionHeader>
Bytes elf_file(Header header, const std::vector<Section>& sections, std::uint32_t flags, bool with_checksums) {
  Builder names;
  names.u8({0}).text(".shstrtab").u8({0});
  std::vector<SectionHeader> headers(2 + sections.size());
  for (std::size_t index = 0; index < sections.size(); ++index) {
    headers[2 + index].sh_name = names.size();
    names.text(sections[index].name).u8({0});
  }

  Builder body;
  body.pad_to(sizeof(Header) + (headers.size() * sizeof(SectionHeader)));
  const auto place = [&](SectionHeader& section, std::uint32_t type, ByteView bytes) {
    section.sh_type = type;
    section.sh_offset = body.align(4).size();
    section.sh_size = bytes.size();
    section.sh_addralign = 1;
    body.add(bytes);
  };
  headers[1].sh_name = 1;
  headers[1].sh_flags = SHF_STRINGS;
  place(headers[1], SHT_STRTAB, names.take());
  for (std::size_t index = 0; index < sections.size(); ++index) {
    SectionHeader& section = headers[2 + index];
    place(section, SHT_PROGBITS, sections[index].bytes);
    section.sh_flags = flags;
    if (with_checksums) section.sh_info = crc32_of(sections[index].bytes);
  }

  std::memcpy(header.e_ident, ELFMAG, SELFMAG);
  header.e_ident[EI_CLASS] = sizeof(Header) == sizeof(Elf64_Ehdr) ? ELFCLASS64 : ELFCLASS32;
  header.e_ident[EI_DATA] = ELFDATA2LSB;
  header.e_ident[EI_VERSION] = header.e_version = EV_CURRENT;
  header.e_shoff = header.e_ehsize = sizeof(Header);
  header.e_shentsize = sizeof(SectionHeader);
  header.e_shnum = headers.size();
  header.e_shstrndx = 1;
  Bytes file = body.take();
  store(file, 0, header);
  std::memcpy(file.data() + sizeof(Header), headers.data(), headers.size() * sizeof(SectionHeader));
  return file;
}

/// One file serves every chip.
Bytes gsp_file() {
  Random noise = noise_for("gsp");
  std::vector<Section> sections{{".fwimage", noise.bytes(132_KiB)},
                                {".fwversion", Builder().text(firmware_version).u8({0}).take()}};
  for (const Model& model : models()) sections.push_back({model.signature_section, noise.bytes(4_KiB)});
  const Elf64_Ehdr header{.e_type = ET_REL, .e_machine = EM_RISCV};
  return elf_file<Elf64_Ehdr, Elf64_Shdr>(header, sections, SHF_WRITE | SHF_ALLOC, false);
}

Bytes fmc_file(Random noise, const Model& model) {
  const bool is_rsa = model.generation == Generation::hopper;
  const Bytes image = noise.bytes(0x4648);
  const std::vector<Section> sections{{"hash", copy_bytes(sha384(image))},
                                      {"signature", noise.bytes(is_rsa ? rsa3k_size : 96)},
                                      {"publickey", noise.bytes(is_rsa ? rsa3k_size : 97)},
                                      {"image", image}};
  return elf_file<Elf32_Ehdr, Elf32_Shdr>({}, sections, SHF_MASKPROC | SHF_MASKOS | SHF_OS_NONCONFORMING | SHF_ALLOC,
                                          true);
}

Bytes stand_in(const Model& model, std::string_view name) {
  const Random noise = noise_for(model.firmware_path(name));
  if (name == "gsp") return gsp_file();
  if (name == "bootloader") return bootloader(noise);
  if (name == "fmc") return fmc_file(noise, model);
  return secure_program(noise, name == "scrubber" ? scrubber_ucode_id : booter_ucode_id);
}

} // namespace

FirmwareFiles build_stand_in_firmware(const Model& model) {
  FirmwareFiles files;
  for (const std::string_view name : firmware_names(model)) files[model.firmware_path(name)] = stand_in(model, name);
  return files;
}

} // namespace baregpu::mock::nv
