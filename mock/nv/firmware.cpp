#include "mock/nv/firmware.hpp"

#include "base/elf.hpp"
#include "mock/nv/refusal.hpp"

namespace baregpu::mock::nv {
namespace {

/// The wrapper that nouveau/extract-firmware-nouveau.py puts around booters and bootloaders.
struct Wrapped {
  std::uint32_t header;
  ByteReader payload;
};

Wrapped unwrap(const ByteReader& file) {
  if (file.u32(0) != 0x10de) refuse("firmware-damaged", "{} does not start with NVIDIA's magic number", file.name());
  return {file.u32(12), file.part(file.u32(16), file.u32(20), file.name())};
}

ByteView section(const ByteReader& file, std::string_view name) {
  const ElfFile elf(file.bytes());
  const ElfSection* found = elf.find_section(name);
  if (found == nullptr) refuse("firmware-damaged", "{} has no section {}", file.name(), name);
  return found->bytes;
}

} // namespace

std::vector<std::string_view> firmware_names(const Model& model) {
  if (model.has_fsp()) return {"gsp", "bootloader", "fmc"};
  std::vector<std::string_view> names{"gsp", "bootloader", "booter_load", "booter_unload"};
  if (model.generation == Generation::ada) names.emplace_back("scrubber");
  return names;
}

ByteReader Firmware::file(std::string_view name) const {
  const std::string path = model_.firmware_path(name);
  const auto found = files_.find(path);
  if (found == files_.end()) refuse("firmware-unknown", "the mock was not given {}, so it cannot check it", path);
  return {found->second, path};
}

SecureProgram Firmware::secure_program(std::string_view name) const {
  const ByteReader bytes = file(name);
  const auto [header, payload] = unwrap(bytes);
  const auto header_word = [&, start = header](std::uint64_t index) { return bytes.u32(start + (4 * index)); };
  const std::uint64_t metadata = header_word(4);
  const std::uint64_t layout = header_word(7);
  const std::uint32_t data_offset = bytes.u32(layout + 8);
  const std::uint32_t code_offset = bytes.u32(layout + 20);

  SecureProgram program{
      .name = std::string(name),
      .code = copy_bytes(payload.view(code_offset, bytes.u32(layout + 24))),
      .code_address = code_offset,
      .data = copy_bytes(payload.view(data_offset, bytes.u32(layout + 12))),
      .signature_offset = bytes.u32(header_word(2)) - data_offset,
      .ucode_id = bytes.u32(metadata + 8),
      .engine_mask = bytes.u32(metadata + 4),
  };
  const std::uint32_t count = bytes.u32(header_word(6));
  if (count == 0 || count > 16) refuse("firmware-damaged", "{} claims {} signatures", bytes.name(), count);
  // The file has the newest first.
  const std::uint64_t size = header_word(1) / count;
  for (std::uint32_t index = count; index-- > 0;) {
    program.signatures.push_back(copy_bytes(bytes.view(header_word(0) + (index * size), size)));
  }
  return program;
}

GspImage Firmware::gsp() const {
  const ByteReader bytes = file("gsp");
  return {section(bytes, ".fwimage"), section(bytes, model_.signature_section)};
}

Bootloader Firmware::bootloader() const {
  const ByteReader bytes = file("bootloader");
  const auto [descriptor, payload] = unwrap(bytes);
  return {.image = payload.bytes(),
          .code_offset = bytes.u32(descriptor + 48),
          .data_offset = bytes.u32(descriptor + 40),
          .manifest_offset = bytes.u32(descriptor + 32)};
}

FmcImage Firmware::fmc() const {
  const ByteReader bytes = file("fmc");
  return {section(bytes, "image"), section(bytes, "hash"), section(bytes, "signature"), section(bytes, "publickey")};
}

} // namespace baregpu::mock::nv
