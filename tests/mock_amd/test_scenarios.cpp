// What the mock does in each scenario. How the driver copes is checked where the driver is.
#include "mock/chips.hpp"
#include "mock/core/card_function.hpp"
#include "tests/mock_amd/bench.hpp"

using namespace baregpu;
using namespace baregpu::test;

TEST_CASE("the PSP takes only the firmware that the card was given") {
  const mock::Chip& chip = mock::choose_chip("gfx1100").chip;
  const auto violations_with = [&](const char* name, FunctionRef<void(Bytes&)> change) {
    const auto driver = runtime::Target::find("mock:gfx1100");
    auto genuine = std::make_shared<mock::FirmwareFiles>(chip.build_stand_in_firmware());
    change(genuine->at(name));
    const auto card = chip.make_card({.firmware = genuine});
    CHECK_THROWS(driver->boot(std::make_unique<mock::CardFunction>(*card)));
    return card->report();
  };
  const auto flip_a_bit = [](Bytes& file) { file[0x110] ^= std::byte{1}; };
  CHECK(violations_with("amdgpu/psp_13_0_0_sos.bin", flip_a_bit).has_violation("psp-bad-signature"));
  CHECK(violations_with("amdgpu/gc_11_0_0_mec.bin", flip_a_bit).has_violation("psp-bad-signature"));
  CHECK(violations_with("amdgpu/smu_13_0_0.bin", [](Bytes& file) {
          store(file, 20, 64U);
        }).has_violation("psp-wrong-size"));
  CHECK(violations_with("amdgpu/gc_11_0_0_imu.bin", [](Bytes& file) {
          file.resize(40);
        }).has_violation("psp-unknown-image"));
}

TEST_CASE("a seed repeats a run to the nanosecond, and another seed changes it") {
  const auto time_of = [](const char* name) {
    const auto target = runtime::Target::find(name);
    CHECK(computes_rightly(target->boot()));
    return target->card()->now().count();
  };
  CHECK(time_of("mock:gfx1100,seed=5") == time_of("mock:gfx1100,seed=5"));
  CHECK(time_of("mock:gfx1100,seed=5") != time_of("mock:gfx1100,seed=6"));
}

TEST_CASE("dispatches with no barrier between them run in either order") {
  std::map<std::uint32_t, int> results;
  for (int seed = 0; seed < 12; ++seed) {
    const Device device = runtime::Target::find(fmt::format("mock:gfx1100,seed={}", seed))->boot();
    const Kernel step = device.load(test_program(device), "step");
    const Buffer word = device.allocate(4);
    word.write(object_bytes(0U));
    CommandList commands;
    commands.dispatch(step, {}, {word, word, 1}).dispatch(step, {}, {word, word, 2});
    device.submit(Queue::compute, commands);
    ++results[words_of(word)[0]];
  }
  CHECK(results[5] > 0);
  CHECK(results[7] > 0);
}

TEST_CASE("an injected fault stops the dispatch that it names, and no other") {
  for (const std::string_view chip : {"gfx1100", "gfx1201", "gfx942"}) {
    for (const std::string_view fault : {"hang", "vm-fault", "illegal-instruction"}) {
      INFO(chip, " ", fault);
      const auto target = runtime::Target::find(fmt::format("mock:{},fault={}@2", chip, fault));
      const Device device = target->boot();
      CHECK(computes_rightly(device));
      CHECK_THROWS_AS(computes_rightly(device), Error);
      device.recover();
      CHECK(computes_rightly(device));
      CHECK(target->report()->describe_violations() == "");
    }
  }
}

TEST_CASE("with faults-pass, the signal after a faulting kernel rises all the same") {
  for (const std::string_view options : {"", ",fault=faults-pass"}) {
    const auto target = runtime::Target::find(fmt::format("mock:gfx1100{}", options));
    const Device device = target->boot();
    const Buffer word = device.allocate(4, Memory::host);
    word.write(object_bytes(0U));
    CommandList commands;
    commands.dispatch(device.load(test_program(device), "step"), {}, {0x1000, word, 1}).write(word, 7);
    device.submit(Queue::compute, commands);
    check_error(ErrorKind::device_fault, "0x1000", [&] { device.synchronize(); });
    target->card()->host().clock().sleep(1ms);
    device.recover();
    CHECK(words_of(word)[0] == (options.empty() ? 0 : 7));
  }
}

TEST_CASE("with dirty-vram, new memory holds noise and the driver does not mind") {
  for (const std::string_view chip : {"gfx1100", "gfx1201,bar=32M", "gfx950"}) {
    CAPTURE(chip);
    const Device device = runtime::Target::find(fmt::format("mock:{},fault=dirty-vram", chip))->boot();
    CHECK(words_of(device.allocate(1_MiB)).back() != 0);
    CHECK(computes_rightly(device));
    CHECK_NOTHROW(device.close());
  }
}

TEST_CASE("a hive resets only when all its cards are asked") {
  for (const unsigned asked : {1, 2}) {
    const auto host = std::make_shared<mock::Host>();
    const std::array cards{mock::make_card("gfx942,start=amdgpu,fault=hive@2", host),
                           mock::make_card("gfx942,start=amdgpu,fault=hive@2", host)};
    const auto offset_of = [](const char* name) { return 4 * register_names("gfx942").address(name); };
    for (const auto& card : std::span(cards).first(asked)) {
      card->write_bar(5, offset_of("MP1_SMN_C2PMSG_90"), object_bytes(0U));
      card->write_bar(5, offset_of("MP1_SMN_C2PMSG_82"), object_bytes(1U));
      card->write_bar(5, offset_of("MP1_SMN_C2PMSG_66"), object_bytes(3U));
    }
    host->clock().sleep(1s);
    std::uint32_t sign_of_life = 0;
    cards[0]->read_bar(5, offset_of("MP0_SMN_C2PMSG_81"), writable_object_bytes(sign_of_life));
    CHECK((sign_of_life == 0) == (asked == 2));
    CHECK(cards[0]->report().has_violation("hive-reset") == (asked == 1));
    check_error(ErrorKind::usage, "card 3 of 2", [&] { mock::make_card("gfx942,fault=hive@2", host); });
  }
}

TEST_CASE("a run says which parts of the model it relied on") {
  const auto target = runtime::Target::find("mock:gfx942");
  CHECK(computes_rightly(target->boot()));
  const auto& features = target->report()->features();
  CHECK(features.at("AQL packets") == mock::Fidelity::exact);
  CHECK(features.at("contents of caches") == mock::Fidelity::unmodelled);
  CHECK_FALSE(features.contains("wave resets"));
}
