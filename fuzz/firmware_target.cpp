// An input is a way of reading, two choices that depend on it, whether to repair checksums, and a file.
#include "base/bits.hpp"
#include "base/elf.hpp"
#include "base/fail.hpp"
#include "base/hash.hpp"
#include "fuzz/elf_writer.hpp"
#include "fuzz/input.hpp"
#include "fuzz/parser_targets.hpp"
#include "fuzz/scratch.hpp"
#include "fw/amd_firmware.hpp"
#include "fw/decompress.hpp"
#include "fw/nv_firmware.hpp"
#include "fw/verify.hpp"
#include "hw/amd/ucode.hpp"
#include "mock/amd/firmware.hpp"
#include "mock/nv/firmware.hpp"

#include <lzma.h>
#include <zstd.h>

#include <set>

namespace baregpu::fuzz {
namespace {

using namespace hw::amd::ucode;
namespace common = common_firmware_header;

enum Way : std::uint8_t { inspect, load_amd, load_nvidia, unpack, find_in_folder, way_count };

constexpr std::string_view suffixes[] = {"", ".zst", ".xz", "/folder"};
constexpr std::string_view nvidia_names[] = {"bootloader", "booter_load", "booter_unload", "scrubber", "fmc", "gsp"};
constexpr std::uint64_t unpacked_limit = 300_KiB;

void repair_firmware(MutableBytes file) {
  if (fw::is_amd_firmware(file)) {
    common::size_bytes.write(file, file.size());
    common::crc32.write(file, crc32_of(file.subspan(common::size_of)));
  } else if (ElfFile::has_magic(file)) {
    const ElfFile elf(file);
    const ElfSection* image = elf.find_section("image");
    const ElfSection* hash = elf.find_section("hash");
    if (image != nullptr && hash != nullptr && hash->bytes.size() == sizeof(Sha384)) {
      store(file, hash->offset, sha384(image->bytes));
    }
  }
}

void run_amd(const Bytes& file, std::uint8_t format, std::uint8_t part) {
  const auto source = fw::Source::supplied("the input", [&](const std::string&) { return file; });
  const fw::AmdFirmware firmware(source, "amdgpu/input.bin",
                                 static_cast<fw::AmdFormat>(format % (static_cast<int>(fw::AmdFormat::other) + 1)));
  for (const fw::AmdLayout::Entry& entry : firmware.layout().entries) {
    if (firmware.optional_part(entry.part, entry.id).empty()) report_finding("a listed part is empty");
  }
  firmware.part(static_cast<fw::AmdPart>(part % (static_cast<int>(fw::AmdPart::unknown) + 1)));
}

const mock::FirmwareFiles& nvidia_stand_ins() {
  static const mock::FirmwareFiles all = [] {
    mock::FirmwareFiles files;
    for (const mock::nv::Model& model : mock::nv::models()) files.merge(mock::nv::build_stand_in_firmware(model));
    return files;
  }();
  return all;
}

/// The input replaces one file of a good set.
void run_nvidia(const Bytes& file, std::string_view replaced, std::uint8_t fuse_version) {
  const bool has_fsp = replaced == "fmc";
  const auto source = fw::Source::supplied("the input", [&](const std::string& name) {
    return name.find(fmt::format("/{}-", replaced)) != std::string::npos ? file : nvidia_stand_ins().at(name);
  });
  const fw::GspFirmware firmware(source, has_fsp ? "gh100" : "ad102", has_fsp ? "gh100" : "ad10x",
                                 has_fsp ? fw::GspBootPath::fsp : fw::GspBootPath::falcon_with_scrubber);
  for (const auto& booter : {firmware.booter_load, firmware.booter_unload, firmware.scrubber}) {
    if (booter) booter->sign(fuse_version);
  }
}

/// As `fw verify` and a driver find it on the disk.
void run_in_folder(const Bytes& file, const fw::Pin& pin, std::uint8_t choices) {
  clear_scratch();
  write_scratch(fmt::format("{}{}", pin.name, suffixes[choices % std::size(suffixes)]), file);
  fw::Source source = fw::Source::directory(scratch_folder());
  source.set_strict((choices & 4) != 0);
  std::vector<std::string> chips;
  if ((choices & 8) == 0) chips.emplace_back(pin.chip);
  for (const fw::FileReport& report : fw::verify(source, chips)) {
    if (report.state == fw::FileState::pinned || (report.state == fw::FileState::damaged && report.problem.empty())) {
      report_finding(fmt::format("{} passes as {}", report.pin.name, to_string(report.state)));
    }
  }
  const fw::File found = source.load(std::string(pin.name));
  if (fw::find_pin(found.bytes) != nullptr) report_finding("a made-up file has a pin");
  source.check_hash(found);
}

void run_firmware(ByteView bytes) {
  Input input(bytes);
  const auto [way, first, second, keeps_checksums] = input.take<std::array<std::uint8_t, 4>>();
  Bytes file = copy_bytes(input.take_rest());
  if (keeps_checksums == 0) repair_firmware(file);
  switch (way % way_count) {
  case inspect: return check_description(file);
  case load_amd: return run_amd(file, first, second);
  case load_nvidia: return run_nvidia(file, nvidia_names[first % std::size(nvidia_names)], second);
  case unpack: return check_description(fw::decompress(std::move(file), unpacked_limit));
  default: return run_in_folder(file, fw::all_pins()[first % fw::all_pins().size()], second);
  }
}

/// The headers that no stand-in file has, around a short payload.
std::vector<Bytes> other_amd_files() {
  struct Header {
    unsigned major;
    unsigned minor;
    std::uint64_t size;
  };
  constexpr Header headers[] = {
      {1, 0, psp_firmware_header_v1_0::size_of}, {1, 0, psp_firmware_header_v1_1::size_of},
      {1, 3, psp_firmware_header_v1_3::size_of}, {2, 1, psp_firmware_header_v2_1::size_of},
      {1, 0, ta_firmware_header_v1_0::size_of},  {2, 0, ta_firmware_header_v2_0::size_of},
      {1, 0, smc_firmware_header_v1_0::size_of}, {2, 0, smc_firmware_header_v2_0::size_of},
      {2, 4, rlc_firmware_header_v2_4::size_of}, {2, 5, rlc_firmware_header_v2_5::size_of},
  };
  std::vector<Bytes> files;
  for (const Header& header : headers) {
    Bytes& file = files.emplace_back(320);
    common::header_version_major.write(file, header.major);
    common::header_version_minor.write(file, header.minor);
    common::header_size_bytes.write(file, header.size);
    common::ucode_array_offset_bytes.write(file, 256);
    common::ucode_size_bytes.write(file, 64);
    repair_firmware(file);
  }
  return files;
}

/// The stand-in's image is too long to mutate well.
Bytes short_gsp_file() {
  ElfWriter elf({.e_type = ET_REL, .e_machine = EM_RISCV});
  elf.add_section(".fwversion", {.sh_type = SHT_PROGBITS}, text_bytes(std::string(fw::gsp_version) + '\0'));
  elf.add_section(".fwimage", {.sh_type = SHT_PROGBITS}, Bytes(16));
  elf.add_section(".fwsignature_ad10x", {.sh_type = SHT_PROGBITS}, Bytes(16));
  return elf.finish();
}

Bytes zstd_of(ByteView file) {
  Bytes packed(ZSTD_compressBound(file.size()));
  packed.resize(ZSTD_compress(packed.data(), packed.size(), file.data(), file.size(), 1));
  return packed;
}

Bytes xz_of(ByteView file) {
  Bytes packed(lzma_stream_buffer_bound(file.size()));
  std::size_t size = 0;
  const lzma_ret status =
      lzma_easy_buffer_encode(0, LZMA_CHECK_NONE, nullptr, reinterpret_cast<const std::uint8_t*>(file.data()),
                              file.size(), reinterpret_cast<std::uint8_t*>(packed.data()), &size, packed.size());
  BAREGPU_ASSERT(status == LZMA_OK);
  packed.resize(size);
  return packed;
}

std::vector<Bytes> firmware_seeds() {
  std::vector<Bytes> seeds;
  std::set<std::string> headers_seen;
  for (const mock::amd::Spec& spec : mock::amd::specs()) {
    for (const auto& [name, file] : mock::amd::build_stand_ins(spec)) {
      const fw::AmdLayout layout = fw::parse_amd_firmware(file);
      const auto format = static_cast<std::size_t>(layout.format);
      if (!headers_seen.insert(fmt::format("{} {}.{}", format, layout.header_major, layout.header_minor)).second)
        continue;
      seeds.push_back(make_seed({inspect, 0, 0, 0}, file));
      seeds.push_back(make_seed({load_amd, format, static_cast<std::size_t>(layout.entries[0].part), 0}, file));
    }
  }
  for (const Bytes& file : other_amd_files()) seeds.push_back(make_seed({inspect, 0, 0, 0}, file));

  for (std::size_t index = 0; index < std::size(nvidia_names); ++index) {
    const std::string_view name = nvidia_names[index];
    const std::string path =
        fmt::format("nvidia/{}/gsp/{}-{}.bin", name == "fmc" ? "gh100" : "ad102", name, fw::gsp_version);
    const Bytes file = name == "gsp" ? short_gsp_file() : nvidia_stand_ins().at(path);
    seeds.push_back(make_seed({inspect, 0, 0, 0}, file));
    seeds.push_back(make_seed({load_nvidia, index, 1, 0}, file));
  }

  const Bytes small = short_gsp_file();
  const std::vector<Bytes> by_suffix{small, zstd_of(small), xz_of(small)};
  for (std::size_t suffix = 0; suffix < by_suffix.size(); ++suffix) {
    seeds.push_back(make_seed({unpack, 0, 0, 1}, by_suffix[suffix]));
    seeds.push_back(make_seed({find_in_folder, 0, suffix, 1}, by_suffix[suffix]));
  }
  return seeds;
}

} // namespace

void check_description(ByteView file) {
  for (const fw::Part& part : fw::describe(file).parts) {
    if (!fits_within(part.offset, part.size, file.size())) {
      report_finding(fmt::format("the part {} lies outside the file", part.name));
    }
  }
}

Target firmware_target() {
  return {"firmware",
          "AMD's and NVIDIA's containers: plain, compressed, and found in a folder",
          firmware_seeds,
          run_firmware,
          {ErrorKind::bad_input, ErrorKind::firmware}};
}

} // namespace baregpu::fuzz
