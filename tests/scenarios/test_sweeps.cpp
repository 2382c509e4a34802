// The link drops, or the driver's process dies, at one access after another of a boot and its close.
#include "mock/core/card_function.hpp"
#include "mock/usb/bridge.hpp"
#include "tests/am/rig.hpp"

#include <algorithm>
#include <set>

using namespace baregpu;
using namespace baregpu::test;
using bus::TraceKind;
using runtime::Target;

namespace {

const std::string nvidia_chips[] = {"ga102", "ad102", "gh100", "gb202"};

bool is_access(const bus::TraceRecord& record, bool is_bridged) {
  constexpr std::array direct{TraceKind::config_read, TraceKind::config_write, TraceKind::bar_read,
                              TraceKind::bar_write};
  return is_bridged ? record.kind == TraceKind::usb : std::ranges::count(direct, record.kind) != 0;
}

struct Survey {
  /// Numbers of accesses, as the card counts them. Of those in a stage that are all alike, the first and the last.
  std::vector<std::uint64_t> moments;
  std::uint64_t last_of_boot = 0;
};

Survey survey(const std::string& name) {
  const auto target = Target::find(name);
  const mock::Card& card = *target->card();
  using Likeness = std::tuple<unsigned, TraceKind, std::uint64_t, std::uint64_t, std::uint64_t, Bytes>;
  std::map<Likeness, std::pair<std::uint64_t, std::uint64_t>> spans;
  unsigned stage = 0;
  target->trace_to([&](const bus::TraceRecord& record) {
    stage += record.kind == TraceKind::stage ? 1 : 0;
    if (!is_access(record, target->bridge() != nullptr)) return;
    const Likeness likeness{stage, record.kind, record.target, record.offset, record.value, record.data};
    spans.try_emplace(likeness, card.access_count(), 0).first->second.second = card.access_count();
  });
  Survey result;
  try {
    const Device device = target->boot();
    result.last_of_boot = card.access_count();
    device.close();
  } catch (const Error& error) {
    REQUIRE_MESSAGE(error.kind() == ErrorKind::unsupported, std::string(error.what()));
    result.last_of_boot = card.access_count();
  }
  std::set<std::uint64_t> moments;
  for (const auto& [likeness, span] : spans) moments.insert({span.first, span.second});
  result.moments.assign(moments.begin(), moments.end());
  return result;
}

using Tally = std::map<std::string_view, std::uint64_t>;

bool is_refused_behind_bridge(const Target& target, const Error& error) {
  return target.bridge() != nullptr && error.kind() == ErrorKind::unsupported && contains(error.what(), "GSP boots");
}

void drop_the_link(const std::string& name, std::uint64_t access, std::uint64_t last_of_boot, Tally& tally) {
  const auto target = Target::find(fmt::format("{},fault=link-drop@{}", name, access));
  bool has_booted = false;
  try {
    const Device device = target->boot();
    has_booted = true;
    device.close();
    FAIL_CHECK("the loss of the link went unnoticed");
  } catch (const Error& error) {
    const std::string message = error.what();
    INFO(message);
    CHECK(error.kind() == ErrorKind::device_lost);
    CHECK((contains(message, "link") || contains(message, "did not come back after a reset")));
    // Behind the bridge, a boot's last writes are still in flight when it returns.
    const std::uint64_t in_flight = target->bridge() != nullptr ? 32 : 0;
    CHECK((has_booted ? access + in_flight > last_of_boot : access <= last_of_boot));
    CHECK((has_booted || contains(message, "stage") || contains(message, "enumeration")));
    ++tally[has_booted ? "lost after it" : "lost in the boot"];
  }
  CHECK(target->report()->describe_violations() == "");
  CHECK(target.use_count() == 1);
}

void boot_and_die(Target& target, std::uint64_t access) {
  if (mock::UsbBridge* bridge = target.bridge()) {
    target.trace_to([&](const bus::TraceRecord&) {
      if (target.card()->access_count() >= access) bridge->kill_connection();
    });
    target.boot().close();
  } else {
    auto function = std::make_unique<mock::CardFunction>(*target.card());
    function->kill_at_access(access);
    target.boot(std::move(function)).close();
  }
}

void kill_the_owner(const std::string& name, std::uint64_t access, Tally& tally) {
  const auto target = Target::find(name);
  try {
    boot_and_die(*target, access);
  } catch (const Error& error) {
    // A process that is killed says nothing, so it matters little what this driver said.
    CHECK_MESSAGE(error.kind() != ErrorKind::check_failed, std::string(error.what()));
  }
  if (target->bridge() != nullptr) target->trace_to([](const bus::TraceRecord&) {});
  try {
    const Device device = target->boot();
    check_computes(device);
    device.close();
    ++tally["booted after a kill"];
  } catch (const Error& error) {
    CHECK_MESSAGE((is_refused_behind_bridge(*target, error) || contains(error.what(), "the card cannot be reset: ")),
                  std::string(error.what()));
    ++tally["refused after a kill"];
  }
  CHECK(target->report()->describe_violations() == "");
  CHECK(target.use_count() == 1);
}

/// Tries `count` moments, evenly spread, or else all.
void sweep(const std::string& name, std::optional<std::size_t> count = {}) {
  const Survey found = survey(name);
  const std::size_t total = found.moments.size();
  REQUIRE(total > 10);
  const std::size_t tries = std::min(count.value_or(total), total);
  Tally tally;
  for (std::size_t index = 0; index < tries; ++index) {
    const std::uint64_t access = found.moments[((2 * index) + 1) * total / (2 * tries)];
    INFO(name, " at access ", access);
    drop_the_link(name, access, found.last_of_boot, tally);
    kill_the_owner(name, access, tally);
  }
  if (count) return;
  std::string line = fmt::format("{}: {} of {} accesses", name, total, found.moments.back());
  for (const auto& [outcome, times] : tally) line += fmt::format(", {} {}", times, outcome);
  fmt::print(stderr, "{}\n", line);
}

void sweep_chips(const std::string& bus, std::optional<std::size_t> count) {
  for (const std::string& chip : nvidia_chips) sweep(bus + chip, count);
  for (const std::string chip : amd_chips) sweep(bus + chip, count);
}

/// These boots begin with a reset.
void sweep_other_starts(std::optional<std::size_t> count) {
  for (const std::string name : {"gfx1100,start=amdgpu", "gfx1201,start=amdgpu,bar=256M", "gfx942,start=amdgpu",
                                 "ga102,start=wpr2", "gb202,start=wpr2"}) {
    sweep("mock:" + name, count);
  }
}

} // namespace

TEST_CASE("a link that drops is a lost device, and a card outlives its driver, at some accesses") {
  sweep_chips("mock:", 4);
  sweep_chips("mock-usb:", 4);
  sweep_other_starts(4);
}

TEST_CASE("the same at more accesses" * doctest::test_suite("slow")) {
  sweep_chips("mock:", 31);
  sweep_chips("mock-usb:", 31);
  sweep_other_starts(31);
}

TEST_CASE("an owner may die at any point of stopping eight dies' queues" * doctest::test_suite("slow")) {
  const Survey found = survey("mock:gfx942");
  Tally tally;
  for (const std::uint64_t access : found.moments) {
    CAPTURE(access);
    if (access > found.last_of_boot) kill_the_owner("mock:gfx942", access, tally);
  }
  CHECK(tally["booted after a kill"] > 50);
}

TEST_SUITE("release") {
  TEST_CASE("the same at each access of a cold boot") { sweep_chips("mock:", std::nullopt); }
  TEST_CASE("the same at each access behind the bridge") { sweep_chips("mock-usb:", std::nullopt); }
  TEST_CASE("the same at each access of a boot with a reset") { sweep_other_starts(std::nullopt); }
}
