#include "drivers/am/boot.hpp"
#include "drivers/am/gpu.hpp"
#include "tests/am/rig.hpp"

using namespace baregpu;
using namespace baregpu::test;

namespace {

void check_boots(Mock& mock) {
  const Device device = mock.boot();
  check_computes(device);
  device.close();
}

void check_boots(const std::string& name) {
  CAPTURE(name);
  Mock mock(name);
  check_boots(mock);
}

void check_refused(const std::string& name, ErrorKind kind, std::string_view text) {
  CAPTURE(name);
  Mock mock(name);
  check_error(kind, text, [&] { mock.boot(); });
}

void check_start_states(const OpenOptions& options) {
  for (const std::string chip : amd_chips) {
    for (const std::string start : {"cold", "warm", "dirty", "amdgpu", "psp-only", "smu-only"}) {
      CAPTURE(chip);
      CAPTURE(start);
      Mock mock(fmt::format("{},start={}", chip, start), options);
      check_boots(mock);
      const bool resets_when_dirty = chip.starts_with("gfx1");
      CHECK(mock.stages.contains("reset") ==
            (start == "amdgpu" || start == "psp-only" || (start == "dirty" && resets_when_dirty)));

      // Whatever it was, it is clean now.
      check_boots(mock);
      CHECK(mock.stages["state"] == "warm");
      CHECK(mock.stages["psp"] == "still running");
    }
  }
}

} // namespace

TEST_CASE("every chip boots from every state, and leaves the card warm") { check_start_states({}); }

TEST_SUITE("slow") {
  TEST_CASE("every chip boots from every state on real firmware") { check_start_states({real_firmware_directory()}); }
}

TEST_CASE("a warm boot that is cut short is followed by a reset") {
  Mock mock("gfx942,start=warm");
  const auto interrupt = [](std::string_view stage, std::string_view /*detail*/) {
    if (stage == "gfx") throw Error(ErrorKind::io, "interrupted");
  };
  check_error(ErrorKind::io, "interrupted", [&] { mock.target->boot(interrupt); });
  check_boots(mock);
  CHECK(mock.stages.contains("reset"));
}

TEST_CASE("hung firmware ends in a boot or a refusal that names the cause") {
  for (const std::string start : {"psp-hung", "smu-hung", "hung"}) check_boots("gfx1100,start=" + start);
  check_boots("gfx942,start=psp-hung");
  check_boots("gfx1201,start=amdgpu,fault=mode1-ignored");
  check_refused("gfx942,start=smu-hung", ErrorKind::device_fault, "SMU, which a mode-1 reset needs, does not answer");
  check_refused("gfx950,start=amdgpu,fault=mode1-ignored", ErrorKind::device_fault, "outlived a mode-1 reset");
}

TEST_CASE("cards and hosts with quirks boot") {
  for (const std::string quirk :
       {"decode-off", "no-interrupts", "slow-boot", "kicker", "aspm", "psp-status", "tmr-size", "dirty-vram"}) {
    check_boots("gfx1100,fault=" + quirk);
  }
  check_boots("gfx1100,start=amdgpu,fault=flr-hangs");
  check_boots("gfx1100,fault=rlc-1");
  check_boots("gfx1101");
  check_boots("gfx1102");
  check_boots("gfx1201,fault=kicker");
  check_boots("gfx950,fault=harvested");
  check_boots("gfx942,start=amdgpu,fault=reset-kills");
}

TEST_CASE("what a card cannot be given, or cannot mean, is refused with the numbers") {
  check_refused("gfx1100,fault=bars-unassigned", ErrorKind::unreachable, "BAR 0 is unassigned");
  check_refused("gfx1100,fault=tmr-size@0", ErrorKind::device_fault,
                "TMR of 0x0 bytes, and can be given from 1 to 0x40000000");
  check_refused("gfx1100,fault=tmr-size@0xffffffff", ErrorKind::device_fault, "TMR of 0xffffffff bytes");
  check_refused("gfx1100,fault=clock-levels", ErrorKind::device_fault, "255 levels");
  check_refused("gfx1100,fault=link-drop-on-vram@2", ErrorKind::device_lost, "link is down");
}

TEST_CASE("behind a small BAR visible memory runs out, and the rest of VRAM still works") {
  Mock mock("gfx1100,bar=32M,fault=no-resize");
  const Device device = mock.boot();
  std::vector<Buffer> visible;
  check_error(ErrorKind::out_of_memory, "BAR of 32", [&] {
    while (visible.size() < 32) visible.push_back(device.allocate(1_MiB, Memory::visible));
  });
  CHECK(visible.size() >= 16);
  const Buffer large = device.allocate(20_GiB);
  const Buffer last = large.slice(large.size() - 8, 8);
  last.write(object_bytes(join32(2, 1)));
  CHECK((words_of(last) == Words{1, 2}));
  check_computes(device);
  device.close();
}

TEST_CASE("each firmware file is checked before anything is sent to the card") {
  for (const std::string chip : {"gfx1100,start=amdgpu", "gfx1201", "gfx942"}) {
    const Mock mock(chip);
    std::uint64_t vram_writes = 0;
    mock.target->trace_to([&](const bus::TraceRecord& record) {
      if (record.kind == bus::TraceKind::bar_write && record.target == am::vram_bar) ++vram_writes;
    });
    std::vector<std::string> names;
    std::string victim;
    bool missing = false;
    const fw::Source source = fw::Source::supplied("a test", [&](const std::string& name) -> std::optional<Bytes> {
      if (victim.empty()) names.push_back(name);
      Bytes bytes = mock.target->firmware().load(name).bytes;
      if (name != victim) return bytes;
      bytes.resize(bytes.size() / 2);
      return missing ? std::nullopt : std::optional(bytes);
    });
    am::boot(mock.target->open_function(), source, {}).reset();
    REQUIRE(names.size() >= 5);
    REQUIRE(vram_writes > 0);

    vram_writes = 0;
    for (const std::string& name : names) {
      victim = name;
      for (const bool absent : {false, true}) {
        missing = absent;
        check_error(ErrorKind::firmware, name, [&] { am::boot(mock.target->open_function(), source, {}); });
      }
    }
    CHECK(vram_writes == 0);
  }
}

TEST_CASE("the SMU reports its metrics and takes a power limit") {
  for (const std::string chip : amd_chips) {
    CAPTURE(chip);
    const Mock mock(chip);
    const auto backend = am::boot(mock.target->open_function(), mock.target->firmware(), {});
    auto& gpu = dynamic_cast<am::Gpu&>(*backend);
    const am::Metrics metrics = gpu.read_metrics();
    CHECK(fits_within(metrics.shader_megahertz - 100, 0, 4000));
    CHECK(fits_within(metrics.hotspot_celsius - 10, 0, 100));
    CHECK(fits_within(metrics.power_watts - 1, 0, metrics.power_limit_watts));
    gpu.set_power_limit(metrics.power_limit_watts - 10);
    CHECK(gpu.read_metrics().power_limit_watts == metrics.power_limit_watts - 10);
    gpu.close(true);
    CHECK(mock.violations() == "");
  }
}

TEST_CASE("a hive is reset as a whole, or not at all") {
  const auto host = std::make_shared<mock::Host>();
  std::vector<Mock> hive;
  for (int node = 0; node < 3; ++node) hive.emplace_back("gfx942,start=amdgpu,fault=hive@3", OpenOptions{}, host);
  check_error(ErrorKind::unreachable, "one of 3 in an XGMI hive", [&] { hive[1].boot(); });

  std::vector<std::unique_ptr<bus::PciFunction>> functions;
  for (const Mock& member : hive) functions.push_back(member.target->open_function());
  for (auto& backend : am::boot_all(std::move(functions), hive[0].target->firmware(), {})) {
    const Device device = hcq::make_device(std::move(backend));
    check_computes(device);
    device.close();
  }
  for (const Mock& member : hive) CHECK(member.violations() == "");
}

TEST_CASE("the firmware's fingerprint covers the table of contents and the register list") {
  for (const auto member : {&am::Firmware::table_of_contents, &am::Firmware::register_list}) {
    am::Firmware first;
    am::Firmware second;
    first.*member = am::FirmwareImage{.bytes = Bytes(4, std::byte{1})};
    second.*member = am::FirmwareImage{.bytes = Bytes(4, std::byte{2})};
    CHECK(first.fingerprint() != second.fingerprint());
  }
}
