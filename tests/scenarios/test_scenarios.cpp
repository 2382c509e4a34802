// What the drivers must do in each scenario of docs/scenarios.md, on every chip that has it.
#include "mock/chips.hpp"
#include "mock/field_scenarios.hpp"
#include "tests/am/rig.hpp"

#include <baregpu/mock.hpp>

#include <algorithm>

using namespace baregpu;
using namespace baregpu::test;

namespace {

struct Scene {
  Device boot() {
    return target->boot(
        [this](std::string_view stage, std::string_view detail) { story += fmt::format("{}: {}\n", stage, detail); });
  }

  void works() {
    const Device device = boot();
    check_computes(device);
    device.close();
  }

  /// The error must be of that kind and say all these things.
  static std::string fails(ErrorKind kind, std::initializer_list<std::string_view> texts, FunctionRef<void()> action) {
    std::string message;
    try {
      action();
      FAIL_CHECK("nothing failed");
    } catch (const Error& error) {
      message = error.what();
      CHECK_MESSAGE(error.kind() == kind, message);
      for (const std::string_view text : texts) CHECK_MESSAGE(contains(message, text), message);
    }
    return message;
  }

  std::string refused(ErrorKind kind, std::initializer_list<std::string_view> texts) {
    return fails(kind, texts, [&] { boot(); });
  }

  bool is_amd() const { return chip.starts_with("gfx"); }
  bool is_cdna() const { return chip.starts_with("gfx9"); }
  mock::Card& card() const { return *target->card(); }

  std::string chip;
  std::string name;
  std::shared_ptr<runtime::Target> target = runtime::Target::find(name);
  /// What the boot stages said.
  std::string story;
};

Kernel load(const Device& device, std::string_view name) { return device.load(compile(device.info()), name); }

void works(Scene& scene) { scene.works(); }

void is_lost(Scene& scene) {
  const std::string message = scene.refused(ErrorKind::device_lost, {"link is down", "stage"});
  CHECK(!contains(message, "page"));
}

void names_the_bar(Scene& scene) {
  CHECK(!contains(scene.refused(ErrorKind::unreachable, {"BAR", "is unassigned"}), "link"));
}

template <std::uint64_t BarSize> void stays_inside_the_bar(Scene& scene) {
  const Device device = scene.boot();
  constexpr std::uint64_t piece = BarSize / 16;
  std::vector<Buffer> visible;
  Scene::fails(ErrorKind::out_of_memory, {}, [&] {
    while (visible.size() <= 16) visible.push_back(device.allocate(piece, Memory::visible));
  });
  CHECK(visible.size() >= 4);
  // A write past the BAR would vanish.
  for (const Buffer& buffer : visible) {
    const Buffer last = buffer.slice(piece - 4, 4);
    last.write(object_bytes(low32(buffer.address() >> 12)));
    const Buffer copy = device.allocate(4);
    copy.copy_from(last);
    CHECK(words_of(copy)[0] == low32(buffer.address() >> 12));
  }
  visible.clear();
  check_computes(device);
  device.close();
}

void copies_through_the_host(Scene& scene) {
  const std::vector<Device> devices = open_devices(std::vector{scene.name, scene.name});
  const Buffer source = upload(devices[0], {7, 8});
  const Buffer destination = devices[1].allocate(8);
  Scene::fails(ErrorKind::unsupported, {"cannot reach"},
               [&] { devices[1].submit(Queue::copy, CommandList().copy(destination, source, 8)); });
  destination.copy_from(source);
  CHECK((words_of(destination) == Words{7, 8}));
  for (const Device& device : devices) device.close();
}

void fails_every_waiter_promptly(Scene& scene) {
  const Device device = scene.boot();
  const Buffer data = upload(device, {1, 2});
  const Signal computed = device.create_signal();
  const Signal copied = device.create_signal();
  const Kernel add = load(device, "add");
  device.synchronize();
  const Duration start = scene.card().now();
  const std::string cause = Scene::fails(ErrorKind::device_lost, {"link is down"}, [&] {
    device.submit(Queue::copy, CommandList().wait(computed, 1).copy(data, data.slice(4, 4), 4).signal(copied, 1));
    device.submit(Queue::compute, CommandList().dispatch(add, {}, {data, 1}).signal(computed, 1));
    copied.wait(1);
  });
  Scene::fails(ErrorKind::device_lost, {cause}, [&] { computed.wait(1); });
  Scene::fails(ErrorKind::device_lost, {cause}, [&] { words_of(data); });
  Scene::fails(ErrorKind::device_lost, {cause}, [&] { device.close(); });
  CHECK((scene.card().now() - start < 100ms));
}

void picks_another_reset(Scene& scene) {
  scene.works();
  CHECK(contains(scene.story, scene.is_amd() ? "reset: " : "bus reset removed it"));
}

void spares_the_card(Scene& scene) {
  scene.refused(ErrorKind::device_fault, {"SMU, which a mode-1 reset needs, does not answer", "would be fatal"});
  CHECK(scene.card().is_link_up());
}

void resets_without_the_smu(Scene& scene) { scene.is_cdna() ? spares_the_card(scene) : scene.works(); }

void recovers_from_a_hang(Scene& scene) {
  const Device device = scene.boot();
  Scene::fails(ErrorKind::timeout, {"the last to start was kernel 'add'"}, [&] { check_computes(device); });
  device.recover();
  check_computes(device);
  device.close();
}

void names_the_poison(Scene& scene) { scene.refused(ErrorKind::timeout, {"stage 'firmware'", "poison value 0xbad"}); }
void decodes_gsp_errors(Scene& scene) { scene.refused(ErrorKind::device_fault, {"GSP reports: ", "NV_ERR_"}); }

void refuses_no_tmr(Scene& scene) { scene.refused(ErrorKind::device_fault, {"TMR of 0x0 bytes", "0x40000000"}); }
void refuses_a_huge_tmr(Scene& scene) {
  scene.refused(ErrorKind::device_fault, {"TMR of 0xffffffff bytes", "0x40000000"});
}

void reports_the_denied_write(Scene& scene) {
  CHECK_THROWS_AS(scene.works(), Error);
  const auto& found = scene.card().report().violations();
  REQUIRE(!found.empty());
  CHECK(found[0].name == "dma-denied");
  CHECK(contains(found[0].message, "write 0x"));
}

void cuts_long_writes(Scene& scene) {
  const Device device = scene.boot();
  const Buffer buffer = device.allocate(4_MiB, Memory::visible);
  const Bytes data = Random(1).bytes(4_MiB);
  const Duration start = scene.card().now();
  buffer.write(data);
  Bytes result(data.size());
  const Buffer copy = device.allocate(4_MiB);
  copy.copy_from(buffer);
  copy.read(result);
  CHECK((result == data));
  CHECK((scene.card().now() - start > 1s));
  device.close();
}

void repeats_only_what_is_safe(Scene& scene) {
  unsigned survived_an_error = 0;
  for (unsigned seed = 0; seed < 12; ++seed) {
    Scene run{scene.chip, fmt::format("{},seed={}", scene.name, seed)};
    unsigned errors = 0;
    run.target->trace_to(
        [&](const bus::TraceRecord& each) { errors += each.kind == bus::TraceKind::usb && each.value != 0 ? 1 : 0; });
    try {
      run.works();
      survived_an_error += errors > 0 ? 1 : 0;
    } catch (const Error& error) {
      CHECK_MESSAGE((error.kind() == ErrorKind::device_lost && contains(error.what(), "USB transfer")),
                    std::string(error.what()));
    }
  }
  // The others make so many register accesses, which are never safe to repeat, that few runs get through.
  if (scene.chip == "gfx1100") CHECK(survived_an_error > 0);
}

void names_the_speed(Scene& scene) { scene.refused(ErrorKind::unreachable, {"480 Mbit/s (USB 2)"}); }

void runs_half_precision(Scene& scene) {
  const Device device = scene.boot();
  const Buffer out = device.allocate(16);
  const Launch one_wave{.block = {device.info().wave_size}};
  // 1.5 in each format, and then 2.25.
  device.submit(Queue::compute, CommandList().dispatch(load(device, "halves"), one_wave, {out, 0x3e00, 0x3fc0}));
  CHECK((words_of(out) == Words{36, 36, 0x4080, 0x4010}));
  device.close();
}

void fails_the_wait_at_once(Scene& scene) {
  const Device device = scene.boot();
  const Buffer data = upload(device, {0, 0, 0});
  const auto check_fault = [&](std::string_view kernel, std::span<const Operand> arguments,
                               std::initializer_list<std::string_view> texts) {
    const Signal done = device.create_signal();
    device.submit(Queue::compute,
                  CommandList().dispatch(load(device, kernel), {.grid = {3}}, arguments).signal(done, 1));
    const Duration start = scene.card().now();
    Scene::fails(ErrorKind::device_fault, texts, [&] { done.wait(1); });
    CHECK((scene.card().now() - start < 100ms));
    device.recover();
  };
  check_fault("add", std::array<Operand, 2>{data, 1}, {"kernel add", "illegal instruction", "injected at 0x"});
  CHECK(scene.card().report().violations().empty());
  check_fault("trap_late", std::array<Operand, 1>{data},
              {"kernel trap_late", scene.is_amd() ? "s_trap at 0x" : "PTX line", "(2, 0, 0), thread"});
  check_computes(device);
  Scene::fails(ErrorKind::check_failed, {"kernel-fault"}, [&] { device.close(); });
}

void says_what_was_approximated(Scene& scene) {
  const MockGpu gpu(scene.name.substr(scene.name.find(':') + 1));
  const Device device = gpu.open();
  const auto says_rounding = [&] {
    return std::ranges::count(gpu.fidelity().approximate, "rounding in matrix instructions") != 0;
  };
  check_computes(device);
  CHECK(std::ranges::count(gpu.fidelity().exact, "page tables") == 1);
  CHECK(std::ranges::count(gpu.fidelity().unmodelled, "kernel timing") == 1);
  CHECK(!says_rounding());
  device.submit(Queue::compute, CommandList().dispatch(load(device, "halves"), {.block = {device.info().wave_size}},
                                                       {device.allocate(16), 0, 0}));
  device.close();
  CHECK(says_rounding());
}

struct Outcome {
  void (*check)(Scene&);
  /// The one violation that the scenario itself causes.
  std::string_view violation = {};
};

const std::map<std::string_view, Outcome> outcomes{
    {"dead-link", {is_lost}},
    {"vram-write-drops-link", {is_lost}},
    {"bars-unassigned", {names_the_bar}},
    {"decode-off", {works}},
    {"bar-32m", {stays_inside_the_bar<32_MiB>}},
    {"bar-256m", {stays_inside_the_bar<256_MiB>}},
    {"no-resizable-bar", {copies_through_the_host}},
    {"harvested-dies", {works}},
    {"surprise-removal", {fails_every_waiter_promptly}},
    {"flr-never-ends", {picks_another_reset}},
    {"fatal-reset", {spares_the_card}},
    {"wpr2-stuck", {picks_another_reset}},
    {"psp-alive-smu-alive", {works}},
    {"psp-alive-smu-dead", {resets_without_the_smu}},
    {"psp-dead-smu-alive", {works}},
    {"psp-dead-smu-dead", {resets_without_the_smu}},
    {"endless-kernel", {recovers_from_a_hang}},
    {"boot-poison", {names_the_poison}},
    {"gsp-boot-error", {decodes_gsp_errors}},
    {"tmr-large", {works}},
    {"tmr-zero", {refuses_no_tmr}},
    {"tmr-all-ones", {refuses_a_huge_tmr}},
    {"read-only-dma", {reports_the_denied_write, "dma-denied"}},
    {"usb-slow-path", {cuts_long_writes}},
    {"usb-flaky", {repeats_only_what_is_safe}},
    {"usb2-link", {names_the_speed}},
    {"half-precision", {runs_half_precision}},
    {"kernel-fault", {fails_the_wait_at_once, "kernel-fault"}},
    {"fidelity", {says_what_was_approximated}},
};

/// Gives the number of scenarios that at least one of the chips has.
std::size_t check_scenarios(std::initializer_list<std::string_view> chips) {
  std::size_t count = 0;
  for (const mock::FieldScenario& scenario : mock::field_scenarios()) {
    bool has_run = false;
    for (const std::string_view chip : chips) {
      if (!scenario.options_for(mock::choose_chip(chip).chip)) continue;
      Scene scene{std::string(chip),
                  fmt::format("{}:{},scenario={}", scenario.needs_bridge ? "mock-usb" : "mock", chip, scenario.name)};
      CAPTURE(scene.name);
      const Outcome& outcome = outcomes.at(scenario.name);
      CHECK_NOTHROW(outcome.check(scene));
      for (const mock::Finding& found : scene.card().report().violations()) {
        CHECK_MESSAGE(found.name == outcome.violation, found.message);
      }
      has_run = true;
    }
    count += has_run ? 1 : 0;
  }
  return count;
}

} // namespace

TEST_CASE("the drivers do the right thing in every scenario") {
  CHECK(check_scenarios({"gfx1100", "gfx942", "ad102"}) == outcomes.size());
}

TEST_CASE("the drivers do the right thing on the other chips too" * doctest::test_suite("slow")) {
  CHECK(check_scenarios({"gfx1101", "gfx1102", "gfx1200", "gfx1201", "gfx950", "ga102", "gh100", "gb202"}) ==
        outcomes.size());
}

TEST_CASE("a scenario takes a number and other options, and is refused where it cannot be") {
  const mock::Options options = mock::choose_chip("gfx942,seed=3,scenario=endless-kernel@4,scenario=bar-32m").options;
  CHECK(options.fault_number("hang", 0) == 4);
  CHECK(options.has_fault("stuck-waves"));
  CHECK(options.bar == 32_MiB);
  CHECK(options.seed == 3);
  const auto refused = [](std::string_view name, std::string_view text) {
    check_error(ErrorKind::usage, text, [&] { MockGpu{name}; });
  };
  refused("ad102,scenario=tmr-zero", "ad102 has no scenario 'tmr-zero': it has dead-link, ");
  refused("gfx1100,scenario=", "has no scenario ''");
  refused("gfx1100,scenario=usb-flaky", "use mock-usb:gfx1100");
  refused("gfx1100,scenario=bar-32m@2", "takes no number");
  refused("gfx1100,scenario=dead-link@soon", "needs a whole number");
  refused("gfx1100,scenario=bar-32m,bar=1G", "given twice");
}
