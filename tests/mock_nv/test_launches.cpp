// Launches with no assembler: the "machine code" is noise, which the mock only hashes.
#include "base/hash.hpp"
#include "hw/nv/qmd.hpp"
#include "hw/nv_trailer.hpp"
#include "tests/mock_nv/bench.hpp"

#include <fmt/core.h>

#include <set>

using namespace baregpu;
using namespace baregpu::test;
using namespace baregpu::hw::nv;
namespace header = hw::nv_trailer::header;

namespace {

constexpr std::uint64_t out = ChannelBench::data;
constexpr std::uint64_t program = out + 64_KiB;
constexpr std::uint64_t trailer = program + 256;

/// Stores `value` plus the block's width plus a constant.
std::string kernel_text(int constant) {
  return fmt::format(R"(.version 7.0
.target sm_80
.address_size 64
.visible .entry put(.param .u64 out, .param .u32 value) {{
  .reg .u32 %v, %n; .reg .u64 %out;
  ld.param.u64 %out, [out];
  ld.param.u32 %v, [value];
  mov.u32 %n, %ntid.x;
  add.u32 %v, %v, %n;
  add.u32 %v, %v, {};
  st.global.u32 [%out], %v;
  ret;
}})",
                     constant);
}

struct LaunchBench : ChannelBench {
  explicit LaunchBench(std::string_view chip = "ga102") : ChannelBench(chip) { upload(0); }

  void upload(int constant) {
    const std::string text = kernel_text(constant);
    const Bytes code = Random(constant).bytes(208);
    Bytes bytes(header::size);
    std::ranges::copy(text_bytes(hw::nv_trailer::tag), bytes.begin());
    append(bytes, text_bytes("put" + text));
    store(bytes, header::code_sha256, sha256(code));
    const std::pair<std::uint32_t, std::size_t> fields[] = {{header::version, 1},
                                                            {header::total_size, bytes.size()},
                                                            {header::code_size, code.size()},
                                                            {header::architecture, 86},
                                                            {header::register_count, 16},
                                                            {header::parameter_base, 0x160},
                                                            {header::name, header::size},
                                                            {header::name + 4, 3},
                                                            {header::ptx, header::size + 3},
                                                            {header::ptx + 4, text.size()}};
    for (const auto& [offset, value] : fields) store(bytes, offset, low32(value));
    poke(program, code);
    poke(trailer, bytes);
  }

  static std::uint64_t qmd_at(unsigned slot) { return out + ((slot + 1) * 4_KiB); }
  static std::uint64_t bank_at(unsigned slot) { return qmd_at(slot) + 256; }

  void set(unsigned slot, hw::Bits field, std::uint64_t value) {
    auto qmd = peek<std::array<std::byte, 256>>(qmd_at(slot));
    field.write(MutableBytes(qmd), value);
    poke(qmd_at(slot), qmd);
  }

  /// Writes a QMD and its constants, and gives the methods that launch it.
  Words prepare(unsigned slot, std::uint32_t value, std::uint64_t target = out) {
    poke(bank_at(slot), object_bytes(std::array{1, 1, 1}));
    poke(bank_at(slot) + 0x160, object_bytes(target));
    poke(bank_at(slot) + 0x168, object_bytes(value));
    const std::pair<hw::Bits, std::uint64_t> fields[] = {
        {NVC6C0_QMDV03_00_QMD_MAJOR_VERSION, 3},
        {NVC6C0_QMDV03_00_PROGRAM_ADDRESS_LOWER, program},
        {NVC6C0_QMDV03_00_CTA_RASTER_WIDTH, 1},
        {NVC6C0_QMDV03_00_CTA_RASTER_HEIGHT, 1},
        {NVC6C0_QMDV03_00_CTA_RASTER_DEPTH, 1},
        {NVC6C0_QMDV03_00_CTA_THREAD_DIMENSION0, 1},
        {NVC6C0_QMDV03_00_CTA_THREAD_DIMENSION1, 1},
        {NVC6C0_QMDV03_00_CTA_THREAD_DIMENSION2, 1},
        {NVC6C0_QMDV03_00_REGISTER_COUNT_V, 16},
        {NVC6C0_QMDV03_00_MIN_SM_CONFIG_SHARED_MEM_SIZE, 3},
        {NVC6C0_QMDV03_00_TARGET_SM_CONFIG_SHARED_MEM_SIZE, 3},
        {NVC6C0_QMDV03_00_MAX_SM_CONFIG_SHARED_MEM_SIZE, 26},
        {NVC6C0_QMDV03_00_CONSTANT_BUFFER_VALID(0), 1},
        {NVC6C0_QMDV03_00_CONSTANT_BUFFER_ADDR_LOWER(0), bank_at(slot)},
        {NVC6C0_QMDV03_00_CONSTANT_BUFFER_SIZE_SHIFTED4(0), 0x17},
    };
    for (const auto& [field, setting] : fields) set(slot, field, setting);
    return methods(1, 0x2b4, {low32(qmd_at(slot) >> 8)}) + methods(1, 0x2c0, {3});
  }
};

const Words wait_for_idle = methods(1, 0x110, {0});
const Words invalidate_caches = methods(1, 0x1698, {0x1011});

} // namespace

TEST_CASE("a QMD runs its kernel, then its release, then its dependent") {
  LaunchBench bench;
  const Words first = bench.prepare(0, 10);
  bench.prepare(1, 20, out + 16);
  bench.set(0, NVC6C0_QMDV03_00_RELEASE0_ENABLE, 1);
  bench.set(0, NVC6C0_QMDV03_00_RELEASE0_STRUCTURE_SIZE, 2);
  bench.set(0, NVC6C0_QMDV03_00_RELEASE0_ADDRESS_LOWER, out + 16);
  bench.set(0, NVC6C0_QMDV03_00_RELEASE0_PAYLOAD64B, 1);
  bench.set(0, NVC6C0_QMDV03_00_RELEASE0_PAYLOAD_UPPER, 9);
  bench.set(0, NVC6C0_QMDV03_00_DEPENDENT_QMD0_ENABLE, 1);
  bench.set(0, NVC6C0_QMDV03_00_DEPENDENT_QMD0_ACTION, 1);
  bench.set(0, NVC6C0_QMDV03_00_DEPENDENT_QMD0_POINTER, LaunchBench::qmd_at(1) >> 8);
  bench.run(first);
  CHECK(bench.violations() == "");
  CHECK(bench.peek(out) == 11);
  CHECK(bench.peek<std::uint64_t>(out + 16) == join32(9, 21));
}

TEST_CASE("launches keep their order only with a wait between them") {
  for (const bool waits : {false, true}) {
    std::set<std::uint32_t> last_writers;
    for (int seed = 0; seed < 12; ++seed) {
      LaunchBench bench(fmt::format("ga102,seed={}", seed));
      bench.run(bench.prepare(0, 10) + (waits ? wait_for_idle : Words{}) + bench.prepare(1, 20));
      last_writers.insert(bench.peek(out));
    }
    CHECK(last_writers == (waits ? std::set{21U} : std::set{11U, 21U}));
  }
}

TEST_CASE("new code or constants at an old address need their cache invalidated") {
  for (const bool invalidates : {false, true}) {
    for (const bool changes_code : {false, true}) {
      LaunchBench bench;
      bench.run(bench.prepare(0, 10));
      if (changes_code) bench.upload(5);
      bench.run((invalidates ? invalidate_caches : Words{}) + bench.prepare(0, changes_code ? 10 : 15));
      CHECK(bench.violations() == (invalidates    ? ""
                                   : changes_code ? "stale-instruction-cache"
                                                  : "stale-constant-cache"));
      CHECK(bench.peek(out) == (invalidates ? 16 : 11));
    }
  }
}

TEST_CASE("a QMD that does not suit the chip or the kernel is refused") {
  const std::tuple<hw::Bits, std::uint64_t, std::string_view> cases[] = {
      {NVC6C0_QMDV03_00_QMD_MAJOR_VERSION, 2, "qmd-version"},
      {NVC6C0_QMDV03_00_CTA_THREAD_DIMENSION1, 1025, "qmd-shape"},
      {NVC6C0_QMDV03_00_CTA_THREAD_DIMENSION0, 2, "launch-values"},
      {NVC6C0_QMDV03_00_REGISTER_COUNT_V, 15, "qmd-registers"},
      {NVC6C0_QMDV03_00_SHARED_MEMORY_SIZE, 101_KiB, "qmd-shared-memory"},
      {NVC6C0_QMDV03_00_SHADER_LOCAL_MEMORY_HIGH_SIZE, 16, "local-memory"},
      {NVC6C0_QMDV03_00_CONSTANT_BUFFER_VALID(0), 0, "qmd-constant-bank"},
      {NVC6C0_QMDV03_00_CONSTANT_BUFFER_SIZE_SHIFTED4(0), 0x16, "qmd-constant-bank"},
      {NVC6C0_QMDV03_00_PROGRAM_ADDRESS_LOWER, program - 256, "kernel-hash"},
      {NVC6C0_QMDV03_00_PROGRAM_ADDRESS_LOWER, 31_MiB, "kernel-trailer"},
      {NVC6C0_QMDV03_00_PROGRAM_ADDRESS_UPPER, 1, "page-fault"},
  };
  for (const auto& [field, value, violation] : cases) {
    LaunchBench bench;
    const Words launch = bench.prepare(0, 10);
    bench.set(0, field, value);
    bench.run(launch);
    CHECK(bench.violations() == violation);
    CHECK(bench.peek(out) == 0);
  }
}

TEST_CASE("code that does not match its trailer, or needs more than its QMD grants, is refused") {
  const std::tuple<std::uint64_t, std::uint32_t, std::string_view> cases[] = {
      {program + 64, 1, "kernel-hash"},
      {trailer + header::version, 2, "kernel-trailer"},
      {trailer + header::architecture, 89, "kernel-architecture"},
      {trailer + header::barrier_count, 1, "qmd-barriers"},
      {trailer + header::shared_size, 4, "qmd-shared-memory"},
      {trailer + header::stack_size, 4, "qmd-local-memory"},
      {trailer + header::ptx + 4, 1 << 20, "malformed-data"},
      {trailer + header::ptx + 4, 100, "ptx-refused"},
  };
  for (const auto& [address, value, violation] : cases) {
    LaunchBench bench;
    bench.poke(address, object_bytes(value));
    bench.run(bench.prepare(0, 10));
    CHECK(bench.violations() == violation);
  }
}

TEST_CASE("a kernel's page fault names the kernel, the line and the address") {
  LaunchBench bench;
  bench.run(bench.prepare(0, 10, 64_GiB + 8));
  REQUIRE(bench.faults.size() == 1);
  CHECK(bench.faults[0].xid == 31);
  CHECK(bench.faults[0].page_fault->address == 64_GiB + 8);
  CHECK(bench.faults[0].message.starts_with("kernel put, PTX line 11"));
}
