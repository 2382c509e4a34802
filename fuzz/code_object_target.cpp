// An input is a kind of object and an ELF file with the kernel "k". It is loaded and relocated, and never run.
#include "base/bits.hpp"
#include "drivers/am/code_object.hpp"
#include "drivers/cpu/kernel.hpp"
#include "drivers/cpu/relocation.hpp"
#include "drivers/nv/cubin.hpp"
#include "fuzz/elf_writer.hpp"
#include "fuzz/input.hpp"
#include "fuzz/parser_targets.hpp"

namespace baregpu::fuzz {
namespace {

enum ObjectKind : std::uint8_t { amd_object, amd_metadata, cubin, host_object, object_kinds };

/// A short file may rightly ask for a gigabyte of zeros. Filling that would only slow the search.
constexpr std::uint64_t largest_image = 1_MiB;
constexpr std::uint64_t load_address = 0x7f00'0000'0000;
constexpr hw::amd::IpVersion gfx1100{11, 0, 0};

void check_image_size(ByteView file) {
  if (ElfFile::has_magic(file)) const ElfImage image(ElfFile(file), largest_image);
}

void run_amd_object(ByteView file) {
  check_image_size(file);
  const am::CodeObject code(file, "k", am::chip_for(gfx1100));
  const Bytes image = code.image_at(load_address);
  if (image.size() != code.image_size() || code.entry_offset() >= image.size()) {
    report_finding("the entry point lies outside the image");
  }
}

void run_cubin(ByteView file) {
  const nv::KernelImage kernel(file, "k", "the PTX", 90);
  if (kernel.size() > largest_image) return;
  if (!fits_within(kernel.code_offset(), kernel.code_size(), kernel.link(load_address).size())) {
    report_finding("the code lies outside the image");
  }
}

void run_host(ByteView file) {
  check_image_size(file);
  const cpu::HostKernel kernel(file, "k");
}

void run_code_object(ByteView bytes) {
  Input input(bytes);
  const auto kind = input.take<std::uint8_t>();
  const ByteView file = input.take_rest();
  switch (kind % object_kinds) {
  case amd_object: return run_amd_object(file);
  case amd_metadata: am::parse_metadata(file); return;
  case cubin: return run_cubin(file);
  default: return run_host(file);
  }
}

Elf64_Shdr loaded(std::uint64_t flags = 0, std::uint64_t address = 0) {
  return {.sh_type = SHT_PROGBITS, .sh_flags = SHF_ALLOC | flags, .sh_addr = address, .sh_addralign = 256};
}

Elf64_Sym symbol(std::uint8_t type, std::uint16_t section, std::uint64_t value = 0) {
  return {.st_info = type, .st_shndx = section, .st_value = value, .st_size = 8};
}

Elf64_Rela relocation(std::uint64_t offset, std::uint64_t symbol, std::uint32_t type, std::int64_t addend = 0) {
  return {offset, ELF64_R_INFO(symbol, type), addend};
}

/// As MessagePack.
std::string metadata() {
  const auto text = [](std::string_view word) { return static_cast<char>(0xa0 + word.size()) + std::string(word); };
  const std::string argument = "\x84" + text(".value_kind") + text("global_buffer") + text(".offset") + "\x08" +
                               text(".size") + "\xd0\x08" + text(".pointee_align") + "\xcc\x04";
  return "\x81" + text("amdhsa.kernels") + "\x91\x85" + text(".symbol") + text("k.kd") + text(".args") + "\x91" +
         argument + text(".max_flat_workgroup_size") + "\xcd\x01\x01" + text(".reqd_workgroup_size") +
         "\x93\x01\x02\x03" + text(".other") + "\x94\xc0\xc3\xca\x3f\x80\x01\x01\xc4\x01\x01";
}

Bytes amd_seed(bool is_linked) {
  constexpr std::uint32_t rel64 = 5;
  Elf64_Ehdr header{.e_type = static_cast<Elf64_Half>(is_linked ? ET_DYN : ET_REL),
                    .e_machine = EM_AMDGPU,
                    .e_flags = am::chip_for(gfx1100).elf_machine};
  header.e_ident[EI_OSABI] = 64;
  header.e_ident[EI_ABIVERSION] = 3;
  ElfWriter elf(header);

  const std::string description = metadata();
  Bytes note = copy_bytes(object_bytes(Elf64_Nhdr{7, low32(description.size()), 32}));
  append(note, text_bytes({"AMDGPU\0\0", 8}));
  append(note, text_bytes(description));
  elf.add_section(".note", {.sh_type = SHT_NOTE}, note);

  const std::uint64_t code_address = is_linked ? 256 : 0;
  const std::uint16_t data = elf.add_section(".rodata", loaded(), Bytes(64));
  const std::uint16_t code = elf.add_section(".text", loaded(SHF_EXECINSTR, code_address), Bytes(16));
  const std::uint32_t entry = elf.add_symbol("k", symbol(STT_FUNC, code, code_address));
  const std::uint32_t descriptor = elf.add_symbol("k.kd", symbol(STT_OBJECT, data));
  elf.add_relocations(is_linked ? 0 : data, {relocation(16, entry, rel64, 16)});
  std::vector<Elf64_Rela> in_code;
  for (const std::uint32_t type : {1, 2, 3, 8, 9, 10, 11, 13})
    in_code.push_back(relocation(code_address, descriptor, type));
  elf.add_relocations(code, in_code);
  return elf.finish();
}

/// A record of a cubin's .nv.info, with a payload.
void add_attribute(Bytes& records, std::uint32_t attribute, std::initializer_list<std::uint32_t> words) {
  append(records, object_bytes(low32(4 | (attribute << 8) | (4 * words.size() << 16))));
  append(records, std::as_bytes(std::span(words)));
}

Bytes cubin_seed() {
  ElfWriter elf({.e_type = ET_EXEC, .e_machine = EM_CUDA});
  const std::uint16_t code = elf.add_section(".text.k", loaded(SHF_EXECINSTR), Bytes(32));
  const std::uint16_t callee = elf.add_section(".text.f", loaded(SHF_EXECINSTR), Bytes(16));
  const std::uint16_t constants = elf.add_section(".nv.constant3", loaded(), Bytes(16));
  const std::uint16_t globals = elf.add_section(".nv.global", {.sh_type = SHT_NOBITS, .sh_size = 16}, {});
  elf.add_section(".nv.constant0.k", {.sh_type = SHT_NOBITS, .sh_size = 0x170}, {});
  elf.add_section(".nv.shared.k", {.sh_type = SHT_NOBITS, .sh_size = 2048}, {});

  Elf64_Sym entry = symbol(STT_FUNC, code);
  entry.st_other = 0x10;
  const std::uint32_t kernel = elf.add_symbol("k", entry);
  const std::uint32_t function = elf.add_symbol("f", symbol(STT_FUNC, callee));
  const std::uint32_t variable = elf.add_symbol("g", symbol(STT_OBJECT, globals));
  const std::uint32_t external = elf.add_symbol("__assertfail", symbol(STT_FUNC, SHN_UNDEF));
  elf.add_symbol("c", symbol(STT_OBJECT, constants));
  elf.add_relocations(code, {relocation(0, function, 0x38), relocation(16, function, 0x39)});
  elf.add_relocations(constants, {relocation(8, variable, 2)});

  Bytes module;
  add_attribute(module, 0x2f, {kernel, 32});         // Registers.
  add_attribute(module, 0x11, {kernel, 16});         // The frame's size.
  add_attribute(module, 0x12, {kernel, UINT32_MAX}); // The stack's, which is unknown.
  elf.add_section(".nv.info", {.sh_type = SHT_LOPROC}, module);
  Bytes own;
  add_attribute(own, 0x0a, {0, 0x160});           // Where the parameters start.
  add_attribute(own, 0x17, {0, 0, 8 << 18});      // One parameter,
  add_attribute(own, 0x45, {0, 0x8'0001, 4});     // and another in the newer form.
  add_attribute(own, 0x05, {256, 1, 1});          // The largest block.
  add_attribute(own, 0x10, {64, 1, 1});           // The required one.
  add_attribute(own, 0x0f, {external});           // What it calls outside the module.
  append(own, object_bytes(low32(0x0001'4c02U))); // One barrier.
  elf.add_section(".nv.info.k", {.sh_type = SHT_LOPROC}, own);
  return elf.finish();
}

Bytes host_seed() {
  ElfWriter elf({.e_type = ET_REL, .e_machine = cpu::host_machine});
  const std::uint16_t code = elf.add_section(".text", loaded(SHF_EXECINSTR), Bytes(32));
  const std::uint16_t data = elf.add_section(".data.rel.ro", loaded(SHF_WRITE), Bytes(16));
  const std::uint32_t entry = elf.add_symbol("k", symbol(STT_FUNC, code));
  const std::uint32_t table = elf.add_symbol("table", symbol(STT_OBJECT, data));
  const std::uint32_t sine = elf.add_symbol("sinf", symbol(STT_NOTYPE, SHN_UNDEF));
  const bool is_x86 = cpu::host_machine == EM_X86_64;
  elf.add_relocations(code, {relocation(0, table, is_x86 ? R_X86_64_PC32 : R_AARCH64_ADR_PREL_PG_HI21),
                             relocation(8, sine, is_x86 ? R_X86_64_PLT32 : R_AARCH64_CALL26),
                             relocation(16, sine, is_x86 ? R_X86_64_GOTPCREL : R_AARCH64_ADR_GOT_PAGE)});
  elf.add_relocations(data, {relocation(0, entry, is_x86 ? R_X86_64_64 : R_AARCH64_ABS64)});
  return elf.finish();
}

std::vector<Bytes> code_object_seeds() {
  return {make_seed({amd_object}, amd_seed(false)), make_seed({amd_object}, amd_seed(true)),
          make_seed({amd_metadata}, text_bytes(metadata())), make_seed({cubin}, cubin_seed()),
          make_seed({host_object}, host_seed())};
}

} // namespace

Target code_object_target() {
  return {"code-object",
          "AMD code objects with their metadata, cubins and the host's objects",
          code_object_seeds,
          run_code_object,
          {ErrorKind::bad_input, ErrorKind::unsupported},
          8_KiB};
}

} // namespace baregpu::fuzz
