#include "base/bits.hpp"
#include "base/hash.hpp"
#include "base/random.hpp"
#include "fw/amd_discovery.hpp"
#include "fw/amd_firmware.hpp"
#include "fw/manifest.hpp"
#include "tests/support/support.hpp"

#include <algorithm>
#include <filesystem>

using namespace baregpu;
using fw::AmdFormat;
using fw::AmdPart;
using test::check_error;

namespace {

// The inputs are packed with literal offsets, so that they do not share a mistake with the generated layouts.

void seal_container(Bytes& file) { store(file, 28, crc32_of(ByteView(file).subspan(32))); }

Bytes container(std::uint32_t major, std::uint32_t minor, std::uint32_t header_size,
                const std::vector<std::uint32_t>& own_words) {
  std::vector<std::uint32_t> words{1280, header_size, major | (minor << 16), 11, 5, 1024, 256, 0};
  words.insert(words.end(), own_words.begin(), own_words.end());
  words.resize(64);
  Bytes file = copy_bytes(std::as_bytes(std::span(words)));
  append(file, Random(3).bytes(1024));
  seal_container(file);
  return file;
}

Bytes two_set_sos() { return container(2, 1, 40, {4, 2, 1, 5, 0, 100, 99, 5, 100, 8, 1, 4, 200, 300, 3, 4, 500, 524}); }

std::uint16_t byte_sum(ByteView bytes) {
  std::uint16_t sum = 0;
  for (const std::byte byte : bytes) sum += static_cast<std::uint8_t>(byte);
  return sum;
}

void seal_discovery(Bytes& file, std::size_t list) {
  for (std::size_t entry = list; entry < list + 24; entry += 8) {
    const auto offset = load<std::uint16_t>(file, entry);
    const auto size = load<std::uint16_t>(file, entry + 4);
    if (fits_within(offset, size, file.size())) store(file, entry + 2, byte_sum(ByteView(file).subspan(offset, size)));
  }
  store(file, 8, byte_sum(ByteView(file).subspan(10)));
}

/// Two dies with a GC 9.4.3 each, of which the second is harvested. Version 2 of the binary has 64-bit bases.
Bytes discovery(std::uint16_t binary_version) {
  const bool wide = binary_version == 2;
  Bytes file(440);
  const auto put = [&]<typename T>(std::size_t offset, std::initializer_list<T> values) {
    for (const T value : values) store(file, std::exchange(offset, offset + sizeof(T)), value);
  };
  const auto u8 = [&](std::size_t offset, std::initializer_list<std::uint8_t> values) { put(offset, values); };
  const auto u16 = [&](std::size_t offset, std::initializer_list<std::uint16_t> values) { put(offset, values); };
  const auto u32 = [&](std::size_t offset, std::initializer_list<std::uint32_t> values) { put(offset, values); };
  u16(0, {0x1407, 0x2821, binary_version, 0, 0, 440, 3});
  u16(wide ? 16 : 12, {64, 0, 144, 0, 208, 0, 88, 0, 304, 0, 136, 0});
  u16(64, {0x5049, 0x5344, 4, 144, 0, 0, 2, 0, 144, 1, 176});
  u8(142, {wide});
  for (const std::uint8_t die : {0, 1}) {
    const std::size_t start = 144 + (32 * die);
    u16(start, {die, 1, 11});
    u8(start + 6, {die, 2, 9, 4, 3, 0x21});
    u32(start + 12, {0x2000, 0xa000, 0xc000b000, 7});
  }
  u32(208, {0x4347, wide ? 2U : 1U, 88, 4, 10, 1, 0, 0, 0, 0, 0, 0, 0, 0, 64, 8, 32, 64, 0, 2});
  u32(304, {0x56524148, 0, 11 | (1 << 16)});
  seal_discovery(file, wide ? 16 : 12);
  return file;
}

bool is_refused(ByteView bytes) {
  try {
    const fw::Description description = fw::describe(bytes);
    for (const fw::Part& part : description.parts) REQUIRE(fits_within(part.offset, part.size, bytes.size()));
    return false;
  } catch (const Error& error) {
    REQUIRE(error.kind() == ErrorKind::bad_input);
    return true;
  }
}

void check_truncations(ByteView bytes, std::size_t step) {
  for (std::size_t size = 0; size < bytes.size(); size += size < 600 ? 1 : step) REQUIRE(is_refused(bytes.first(size)));
  REQUIRE(is_refused(bytes.first(bytes.size() - 1)));
}

void check_bit_flips(Bytes bytes, std::size_t first, Random& random, int count) {
  for (int round = 0; round < count; ++round) {
    std::byte& victim = bytes[random.between(first, bytes.size() - 1)];
    const auto bit = static_cast<std::byte>(1 << random.below(8));
    victim ^= bit;
    REQUIRE(is_refused(bytes));
    victim ^= bit;
  }
}

/// Damage behind a correct checksum may be accepted, but only with every part inside the file.
void check_sealed_damage(const Bytes& original, std::size_t extent, Random& random, int count, void (*seal)(Bytes&)) {
  int refused = 0;
  for (int round = 0; round < count; ++round) {
    Bytes bytes = original;
    for (int hit = 0; hit < 3; ++hit) bytes[random.below(extent)] = static_cast<std::byte>(random.next());
    seal(bytes);
    refused += is_refused(bytes) ? 1 : 0;
  }
  CHECK(refused > 0);
}

fw::Source holding(const Bytes& bytes) {
  return fw::Source::supplied("memory", [bytes](const std::string&) { return bytes; });
}

std::string_view format_by_name(const std::string& name) {
  const std::pair<std::string_view, std::string_view> marks[] = {{"discovery", "amd-discovery"},
                                                                 {"_sos", "amd-sos"},
                                                                 {"_ta.", "amd-ta"},
                                                                 {"_ta_", "amd-ta"},
                                                                 {"_asd", "amd-ta"},
                                                                 {"_toc", "amd-toc"},
                                                                 {"smu_", "amd-smu"},
                                                                 {"smc", "amd-smu"},
                                                                 {"sdma", "amd-sdma"},
                                                                 {"_imu", "amd-imu"},
                                                                 {"_rlc", "amd-rlc"},
                                                                 {"_mes", "amd-mes"},
                                                                 {"_me", "amd-gfx"},
                                                                 {"_pfp", "amd-gfx"},
                                                                 {"_ce", "amd-gfx"}};
  for (const auto& [mark, format] : marks) {
    if (name.find(mark) != std::string::npos) return format;
  }
  return "amd-ucode";
}

} // namespace

TEST_CASE("a secure OS file has two sets, and may have parts of later types") {
  const Bytes bytes = two_set_sos();
  const fw::AmdFirmware file(holding(bytes), "sos.bin", AmdFormat::sos);
  CHECK(std::ranges::equal(file.part(AmdPart::sos), ByteView(bytes).subspan(256, 100)));
  CHECK(std::ranges::equal(file.part(AmdPart::sos, fw::auxiliary_set), ByteView(bytes).subspan(456, 300)));
  CHECK(file.part(AmdPart::unknown, 99).size() == 8);
  CHECK(file.optional_part(AmdPart::kdb).empty());
  check_error(ErrorKind::firmware, "sos.bin (memory): it has no kdb part", [&] { file.part(AmdPart::kdb); });
}

TEST_CASE("a file of another kind, or of an unknown version, is refused by name") {
  check_error(ErrorKind::firmware, "amd-sos and not of amd-smu",
              [] { const fw::AmdFirmware file(holding(two_set_sos()), "smu.bin", AmdFormat::smu); });
  check_error(ErrorKind::firmware, "version 9.0",
              [] { const fw::AmdFirmware file(holding(container(9, 0, 60, {})), "mec.bin", AmdFormat::gfx); });
}

TEST_CASE("headers of the same version and size are told apart") {
  CHECK(fw::parse_amd_firmware(container(1, 0, 48, {512, 0, 512, 512})).format == AmdFormat::imu);
  CHECK(fw::parse_amd_firmware(container(1, 0, 48, {44, 0, 200, 32})).format == AmdFormat::sdma);
  CHECK(fw::parse_amd_firmware(container(1, 0, 44, {50, 224, 32})).format == AmdFormat::gfx);
  CHECK(fw::parse_amd_firmware(container(1, 0, 44, {0, 1000, 24})).format == AmdFormat::sos);
}

TEST_CASE("damaged containers are refused") {
  Random random(4);
  for (const Bytes& file : {two_set_sos(), container(2, 0, 60, {29, 512, 256, 512, 768, 0, 0}),
                            container(2, 0, 64, {60, 512, 0, 0, 768, 512, 0, 0}), container(1, 0, 44, {50, 224, 32})}) {
    REQUIRE(!is_refused(file));
    check_truncations(file, 1);
    check_bit_flips(file, 28, random, 200);
    check_sealed_damage(file, 104, random, 500, seal_container);
  }
}

TEST_CASE("discovery gives versions, bases, harvesting and the shape of the chip") {
  for (const std::uint16_t version : {1, 2}) {
    Bytes bytes = discovery(version);
    bytes.resize(10_KiB, std::byte{0xff});
    const fw::Discovery found = fw::parse_amd_discovery(bytes);
    REQUIRE(found.blocks.size() == 2);
    CHECK(found.blocks[1].harvested);
    CHECK(found.blocks[1].die == 1);
    const std::vector<fw::IpBlock> usable = found.instances(11);
    REQUIRE(usable.size() == 1);
    CHECK(to_string(usable[0].version) == "9.4.3");
    CHECK(usable[0].variant == 2);
    CHECK((usable[0].bases == std::vector<std::uint32_t>{0x2000, version == 2 ? 0xb000U : 0xa000U}));
    CHECK(found.gc->shader_engines == 4);
    CHECK(found.gc->compute_units_per_array == (version == 2 ? 10 : 22));
    CHECK(found.gc->arrays_per_engine == (version == 2 ? 1 : 2));
    CHECK(found.gc->max_scratch_slots_per_cu == 32);
  }
}

TEST_CASE("damaged discovery tables are refused") {
  Random random(5);
  Bytes bytes = discovery(2);
  check_truncations(bytes, 1);
  check_bit_flips(bytes, 8, random, 500);
  check_sealed_damage(bytes, bytes.size(), random, 3000, [](Bytes& file) { seal_discovery(file, 16); });

  bytes[312] ^= std::byte{1};
  store(bytes, 8, byte_sum(ByteView(bytes).subspan(10)));
  check_error(ErrorKind::bad_input, "checksum of harvest_info", [&] { fw::parse_amd_discovery(bytes); });
  check_error(ErrorKind::bad_input, "signature is 0xffffffff",
              [] { fw::parse_amd_discovery(Bytes(64, std::byte{0xff})); });
}

TEST_SUITE("slow") {
  TEST_CASE("every file of Debian's amdgpu folder is recognised as what its name says") {
    int count = 0;
    for (const auto& entry : std::filesystem::directory_iterator(test::real_firmware_directory() + "/amdgpu")) {
      const std::string name = entry.path().filename();
      CAPTURE(name);
      std::string format;
      CHECK_NOTHROW(format = fw::describe(fw::read_firmware_file(entry.path())).format);
      CHECK(format == format_by_name(name));
      ++count;
    }
    CHECK(count > 500);
  }

  TEST_CASE("the supported chips' files are refused when truncated or damaged") {
    const auto source = fw::Source::directory(test::real_firmware_directory());
    Random random(6);
    for (const fw::Pin& pin : fw::all_pins()) {
      if (!pin.name.starts_with("amdgpu/")) continue;
      const fw::File file = source.load(std::string(pin.name));
      CAPTURE(file.name);
      const fw::AmdLayout layout = fw::parse_amd_firmware(file.bytes);
      const bool has_crc = layout.format != AmdFormat::smu && (layout.format != AmdFormat::rlc || layout.ip_major == 9);
      CHECK(layout.checksum_verified == has_crc);
      check_truncations(file.bytes, 4093);
      if (has_crc) check_bit_flips(file.bytes, 28, random, 20);
      check_sealed_damage(file.bytes, 256, random, 80, seal_container);
    }
  }

  TEST_CASE("Debian's discovery tables hold the versions that amdgpu knows") {
    const auto source = fw::Source::directory(test::real_firmware_directory());
    const std::pair<std::string, std::string> chips[] = {
        {"vega10", "9.0.1"}, {"vega12", "9.2.1"},   {"vega20", "9.4.0"},   {"raven", "9.1.0"},
        {"raven2", "9.2.2"}, {"arcturus", "9.4.1"}, {"aldebaran", "9.4.2"}};
    Random random(7);
    for (const auto& [chip, version] : chips) {
      const Bytes bytes = source.load("amdgpu/" + chip + "_ip_discovery.bin").bytes;
      const fw::IpBlock gc = fw::parse_amd_discovery(bytes).instances(hardware_id(hw::amd::Block::gc)).at(0);
      CHECK(to_string(gc.version) == version);
      CHECK(gc.bases.at(0) == 0x2000); // GC_BASE__INST0_SEG0 in each chip's *_ip_offset.h
      check_truncations(bytes, 1);
      check_bit_flips(bytes, 8, random, 200);
    }
  }
}
