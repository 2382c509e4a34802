#include "drivers/am/code_object.hpp"

#include "base/bits.hpp"
#include "base/fail.hpp"
#include "base/text.hpp"

#include <algorithm>
#include <utility>

namespace baregpu::am {
namespace {

// From LLVM's BinaryFormat/ELF.h and ELFRelocs/AMDGPU.def.
constexpr std::uint16_t machine_amdgpu = 224;
constexpr std::uint8_t abi_amdhsa = 64;
constexpr std::uint32_t metadata_note = 32;

enum Relocation : std::uint32_t {
  none = 0,
  abs32_low = 1,
  abs32_high = 2,
  abs64 = 3,
  rel32 = 4,
  rel64 = 5,
  abs32 = 6,
  got_rel = 7,
  got_rel32_low = 8,
  got_rel32_high = 9,
  rel32_low = 10,
  rel32_high = 11,
  relative64 = 13,
};

constexpr std::uint64_t largest_image = 1_GiB;
constexpr std::uint64_t code_alignment = 256;
/// Instructions are fetched ahead of the last one.
constexpr std::uint64_t prefetch_margin = 1_KiB;

bool uses_offset_table(const ElfRelocation& relocation) {
  return relocation.type == got_rel || relocation.type == got_rel32_low || relocation.type == got_rel32_high;
}

ElfFile open_for(ByteView bytes, const Chip& chip) {
  if (!ElfFile::has_magic(bytes)) {
    const bool bundle = as_text(bytes).starts_with("__CLANG_OFFLOAD_BUNDLE__");
    fail(ErrorKind::bad_input, "a {} runs AMD code objects, and this is {}", chip.architecture,
         bundle ? "an offload bundle: compile with --no-gpu-bundle-output" : "not an ELF file");
  }
  ElfFile file(bytes);
  if (!file.is_64_bit() || file.machine() != machine_amdgpu) {
    fail(ErrorKind::bad_input, "a {} runs AMD code objects, and this ELF file is for machine {}", chip.architecture,
         file.machine());
  }
  const std::uint32_t machine = file.flags() & 0xff;
  if (machine != chip.elf_machine && machine != chip.generic_machine) {
    fail(ErrorKind::bad_input, "the code object is for {}, but the device is a {}", describe_elf_machine(machine),
         chip.architecture);
  }
  const unsigned version = file.abi_version() + 2;
  if (file.os_abi() != abi_amdhsa || version < 3 || version > 6) {
    fail(ErrorKind::bad_input, "the code object is not for amdgcn-amd-amdhsa in a version from 3 to 6");
  }
  return file;
}

} // namespace

CodeObject::CodeObject(ByteView bytes, std::string_view kernel_name, const Chip& chip)
    : file_(open_for(bytes, chip)), image_(file_, largest_image), relocations_(file_.relocations()) {
  // An unlinked file may count on a global offset table, which is built after its sections.
  const auto table_entries = static_cast<std::uint64_t>(std::ranges::count_if(relocations_, uses_offset_table));
  image_size_ = align_up(image_.bytes().size(), 8) + (8 * table_entries) + prefetch_margin;
  find_kernel(kernel_name);
  find_metadata(kernel_name);
}

void CodeObject::find_kernel(std::string_view name) {
  constexpr std::string_view suffix = ".kd";
  std::vector<std::string> others;
  std::optional<std::uint64_t> offset;
  for (const ElfSymbol& symbol : file_.symbols()) {
    if (!symbol.name.ends_with(suffix)) continue;
    const std::string_view kernel = symbol.name.substr(0, symbol.name.size() - suffix.size());
    if (kernel == name) offset = image_.offset_of(symbol);
    if (others.size() < 20) others.emplace_back(kernel);
  }
  if (!offset) {
    fail(ErrorKind::bad_input, "the code object has no kernel '{}'; it has {}", name,
         others.empty() ? "none" : join(others, ", "));
  }

  // In an unlinked file the entry is a relocation, and it is the same at any address.
  const Bytes image = image_at(0);
  const ByteReader bytes = ByteReader(image, "the code object").part(*offset, 64, "the kernel descriptor");
  descriptor_offset_ = *offset;
  descriptor_ = {.shared_bytes = bytes.u32(0),
                 .private_bytes = bytes.u32(4),
                 .argument_bytes = bytes.u32(8),
                 .entry_offset = bytes.u64(16),
                 .rsrc1 = bytes.u32(48),
                 .rsrc2 = bytes.u32(52),
                 .rsrc3 = bytes.u32(44),
                 .properties = bytes.u16(56)};
  if (entry_offset() >= image_.bytes().size() || entry_offset() % code_alignment != 0 || *offset % 64 != 0) {
    fail(ErrorKind::bad_input, "kernel '{}' has a misplaced descriptor or entry point", name);
  }
}

void CodeObject::find_metadata(std::string_view name) {
  const std::string symbol = fmt::format("{}.kd", name);
  for (const ElfNote& note : file_.notes()) {
    if (note.owner != "AMDGPU" || note.type != metadata_note) continue;
    for (KernelMetadata& kernel : parse_metadata(note.description)) {
      if (kernel.symbol == symbol) metadata_ = std::move(kernel);
    }
  }
}

Bytes CodeObject::image_at(std::uint64_t address) const {
  Bytes image = copy_bytes(image_.bytes());
  std::uint64_t table_end = align_up(image.size(), 8);
  image.resize(image_size_);
  for (const ElfRelocation& relocation : relocations_) {
    const std::optional<std::uint64_t> place = image_.offset_of(relocation);
    if (!place || relocation.type == none) continue;

    std::uint64_t target = address;
    if (relocation.type != relative64) target += image_.offset_of(relocation.symbol);
    if (uses_offset_table(relocation)) {
      store(image, table_end, target);
      target = address + std::exchange(table_end, table_end + 8);
    }
    const std::uint64_t absolute = target + static_cast<std::uint64_t>(relocation.addend);
    const std::uint64_t relative = absolute - (address + *place);
    switch (relocation.type) {
    case abs64:
    case relative64: store(image, *place, absolute); break;
    case abs32:
    case abs32_low: store(image, *place, low32(absolute)); break;
    case abs32_high: store(image, *place, high32(absolute)); break;
    case rel64: store(image, *place, relative); break;
    case rel32:
    case rel32_low:
    case got_rel:
    case got_rel32_low: store(image, *place, low32(relative)); break;
    case rel32_high:
    case got_rel32_high: store(image, *place, high32(relative)); break;
    default: fail(ErrorKind::bad_input, "the code object has a relocation of the unknown type {}", relocation.type);
    }
  }
  return image;
}

} // namespace baregpu::am
