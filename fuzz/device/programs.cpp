#include "fuzz/device/programs.hpp"

#include "base/bits.hpp"
#include "base/fail.hpp"
#include "drivers/am/code_object.hpp"
#include "fuzz/elf_writer.hpp"

namespace baregpu::fuzz {
namespace {

using Words = std::vector<std::uint32_t>;
using Descriptor = am::KernelDescriptor;

/// What clang 22 makes of `*pointer = 7`, cut in two where the pointer has arrived.
struct AmdTemplate {
  Words load;
  Words store;
  std::uint32_t generic_machine;
  std::uint32_t rsrc1;
  std::uint16_t properties;
};

AmdTemplate amd_template(std::string_view architecture) {
  // With 32 vector registers, and on CDNA 48 scalar ones, so that random code finds some.
  if (architecture.starts_with("gfx9")) {
    return {{0xc0060000, 0, 0x7e000280, 0x7e020287, 0xbf8cc07f}, {0xdc708000, 0x100, 0xbf810000}, 0x5f, 0x00af0143, 0};
  }
  if (architecture.starts_with("gfx11")) {
    return {{0xf4040000, 0xf8000000, 0xca100080, 0x87, 0xbf89fc07},
            {0xdc6a0000, 0x100, 0xbfb00000},
            0x54,
            0xe0af0003,
            Descriptor::wave32};
  }
  return {{0xf4002000, 0xf8000000, 0xca100080, 0x87, 0xbfc70000},
          {0xee068000, 0x00800000, 0, 0xbfb00000},
          0x59,
          0xe00f0003,
          Descriptor::wave32};
}

/// The little of MessagePack that the metadata needs.
class Packer {
public:
  Packer& map(std::size_t count) { return byte(0x80 | count); }
  Packer& list(std::size_t count) { return byte(0x90 | count); }
  Packer& number(std::size_t value) { return byte(value); }
  Packer& text(std::string_view value) {
    append(byte(0xa0 | value.size()).bytes, text_bytes(value));
    return *this;
  }

  Bytes bytes;

private:
  Packer& byte(std::size_t value) {
    bytes.push_back(static_cast<std::byte>(value));
    return *this;
  }
};

struct Argument {
  std::string_view kind;
  std::size_t offset;
  std::size_t size;
};

constexpr Argument elaborate_arguments[] = {
    {"global_buffer", 0, 8},
    {"by_value", 9, 3},
    {"dynamic_shared_pointer", 12, 4},
    {"hidden_block_count_x", 16, 4},
    {"hidden_group_size_y", 20, 2},
    {"hidden_grid_dims", 22, 2},
    {"hidden_dynamic_lds_size", 24, 4},
    {"hidden_private_base", 28, 4},
    {"hidden_shared_base", 32, 4},
    {"hidden_queue_ptr", 40, 8},
};

Bytes metadata_note(const KernelTraits& traits) {
  const auto arguments = std::span(elaborate_arguments).first(traits.is_elaborate ? std::size(elaborate_arguments) : 1);
  Packer pack;
  pack.map(1).text("amdhsa.kernels").list(1).map(traits.is_elaborate ? 4 : 2);
  pack.text(".symbol").text(fmt::format("{}.kd", kernel_name)).text(".args").list(arguments.size());
  for (const Argument& argument : arguments) {
    pack.map(4).text(".value_kind").text(argument.kind).text(".offset").number(argument.offset);
    pack.text(".size").number(argument.size).text(".pointee_align").number(4);
  }
  if (traits.is_elaborate) {
    pack.text(".max_flat_workgroup_size").number(64).text(".reqd_workgroup_size").list(3);
    pack.number(1).number(1).number(1);
  }

  constexpr std::uint32_t amdgpu_metadata = 32;
  Bytes note = copy_bytes(object_bytes(Elf64_Nhdr{7, low32(pack.bytes.size()), amdgpu_metadata}));
  append(note, text_bytes({"AMDGPU\0\0", 8}));
  append(note, pack.bytes);
  return note;
}

/// The descriptor, and the code after it.
Bytes amd_image(const AmdTemplate& kernel, const KernelTraits& traits) {
  constexpr std::uint64_t entry = 256;
  // With other registers asked for, the pointer is not in the first two. So an elaborate kernel ends at once.
  constexpr std::uint16_t more_registers = Descriptor::dispatch_pointer | Descriptor::queue_pointer |
                                           Descriptor::dispatch_id | Descriptor::private_segment_size;
  const std::uint32_t user_registers = traits.is_elaborate ? 9 : 2;
  Bytes image(entry);
  store<std::uint32_t>(image, 0, traits.is_elaborate || !traits.more_code.empty() ? 1_KiB : 0);
  store(image, 4, traits.private_bytes);
  store<std::uint32_t>(image, 8, 8);
  store(image, 16, entry);
  store(image, 48, kernel.rsrc1);
  store<std::uint32_t>(image, 52, (user_registers << 1) | (traits.private_bytes != 0 ? 1 : 0));
  store<std::uint16_t>(image, 56,
                       kernel.properties | Descriptor::argument_pointer | (traits.is_elaborate ? more_registers : 0));
  if (traits.is_elaborate) {
    append(image, object_bytes(kernel.store.back()));
    return image;
  }
  for (const Words* part : {&kernel.load, &traits.more_code, &kernel.store})
    append(image, std::as_bytes(std::span(*part)));
  return image;
}

Bytes amd_code_object(std::string_view architecture, const KernelTraits& traits) {
  constexpr std::uint8_t abi_amdhsa = 64;
  constexpr std::uint8_t version_6 = 4;
  const AmdTemplate kernel = amd_template(architecture);
  Elf64_Ehdr header{.e_type = ET_REL, .e_machine = EM_AMDGPU, .e_flags = kernel.generic_machine};
  header.e_ident[EI_VERSION] = EV_CURRENT;
  header.e_ident[EI_OSABI] = abi_amdhsa;
  header.e_ident[EI_ABIVERSION] = version_6;
  ElfWriter elf(header);
  const std::uint16_t text =
      elf.add_section(".text", {.sh_type = SHT_PROGBITS, .sh_flags = SHF_ALLOC}, amd_image(kernel, traits));
  elf.add_symbol(fmt::format("{}.kd", kernel_name), {.st_shndx = text});
  if (traits.has_metadata) elf.add_section(".note", {.sh_type = SHT_NOTE}, metadata_note(traits));
  return elf.finish();
}

/// Each text costs a run of the assembler and an entry in its cache, so there are only six.
std::string ptx_module(const KernelTraits& traits) {
  const std::uint32_t stack = traits.private_bytes == 0 ? 0 : traits.private_bytes < 256 ? 64 : 1024;
  std::string body = "  ld.param.u64 %out, [out];\n  mov.u32 %v, 7;\n";
  if (stack != 0) {
    body += fmt::format("  .local .align 4 .b8 stack[{}];\n", stack);
    body += "  mov.u32 %i, %tid.x; mov.u32 %base, stack; mad.lo.u32 %i, %i, 4, %base;\n"
            "  st.local.u32 [stack], %v; st.local.u32 [stack+8], %i; ld.local.u32 %v, [%i];\n";
  }
  if (traits.is_elaborate) {
    body += "  .shared .align 4 .u32 tile[8];\n"
            "  ld.const.u32 %i, [table]; st.volatile.shared.u32 [tile], %i; bar.sync 0; st.global.u32 [calls], %i;\n";
  }
  return fmt::format(".version 7.0\n.target sm_80\n.address_size 64\n"
                     ".visible .const .align 4 .u32 table[2] = {{1, 2}};\n"
                     ".visible .global .align 4 .u32 calls = 3;\n"
                     ".visible .entry {}(.param .u64 out{} {{\n"
                     "  .reg .u32 %v, %i, %base; .reg .u64 %out;\n{}"
                     "  st.global.u32 [%out], %v;\n  ret;\n}}\n",
                     kernel_name, traits.is_elaborate ? ", .param .u8 a, .param .u32 b) .reqntid 1, 1, 1" : ")", body);
}

} // namespace

Bytes make_program(const DeviceInfo& device, const KernelTraits& traits) {
  if (device.kind == DeviceKind::amd) return amd_code_object(device.architecture, traits);
  return copy_bytes(text_bytes(ptx_module(traits)));
}

} // namespace baregpu::fuzz
