#include "base/random.hpp"
#include "drivers/am/code_object.hpp"
#include "tests/am/rig.hpp"

#include <numeric>

using namespace baregpu;
using namespace baregpu::test;

namespace {

void check_abi(const Device& device, ByteView program) {
  const auto run = [&](std::string_view name, const Launch& launch, std::initializer_list<Operand> arguments) {
    device.submit(Queue::compute, CommandList().dispatch(device.load(program, name), launch, arguments));
  };
  const Buffer out = upload(device, Words(6));
  run("shape", {.grid = {2, 3, 4}, .block = {5, 6, 7}}, {out});
  CHECK((words_of(out) == Words{5, 6, 7, 10, 18, 28}));

  // A structure of 12 bytes is two operands.
  run("mixed", {}, {7, out, 300, join32(2, 1), 3, join32(9, 0)});
  CHECK((words_of(out.slice(0, 16)) == Words{7, 300, 321, 9}));

  run("relocated", {}, {out, 0});
  run("relocated", {}, {out.slice(4, 4), 1});
  CHECK((words_of(out.slice(0, 8)) == Words{14, 49}));

  Words numbers(128);
  std::iota(numbers.begin(), numbers.end(), 0);
  const Buffer data = upload(device, numbers);
  run("reverse", {.block = {128}}, {data, 512, 512});
  std::iota(numbers.rbegin(), numbers.rend(), 1000);
  CHECK((words_of(data) == numbers));
}

} // namespace

TEST_CASE("code objects of each version run, linked or not") {
  const std::pair<const char*, const char*> cases[] = {
      {"gfx1100", ""},
      {"gfx1100", "-mcode-object-version=4 -DLINK"},
      {"gfx1100", "-mcpu=gfx11-generic -mwavefrontsize64"},
      {"gfx1201", "-mcode-object-version=5 -DLINK"},
      {"gfx942", "-DLINK"},
      {"gfx950", "-mcode-object-version=4"},
  };
  for (const auto& [chip, options] : cases) {
    const std::string label = fmt::format("{} {}", chip, options);
    CAPTURE(label);
    const Device device = Mock(chip).boot();
    check_abi(device, compile(device.info(), options));
    device.close();
  }
}

TEST_CASE("scratch memory grows under kernels in flight and under recordings") {
  for (const std::string chip : {"gfx1100", "gfx1201", "gfx942"}) {
    CAPTURE(chip);
    const Device device = Mock(chip).boot();
    const ByteView program = compile(device.info());
    const Launch launch{.grid = {4}, .block = {64}};
    const Buffer first = upload(device, Words(256, 56));
    const Buffer second = upload(device, Words(256, 2040));
    const Buffer third = upload(device, Words(256, 8));
    const Recording little =
        device.record(Queue::compute, CommandList().dispatch(device.load(program, "spill_little"), launch, {Slot{0}}));

    little.submit(std::array{first.address()});
    device.submit(Queue::compute, CommandList().dispatch(device.load(program, "spill_much"), launch, {second}));
    little.submit(std::array{third.address()});
    for (const auto& [buffer, index] : {std::pair(first, 56), {second, 2040}, {third, 8}}) {
      Words expected(256);
      std::iota(expected.begin(), expected.end(), index);
      CHECK((words_of(buffer) == expected));
    }
    device.close();
  }
}

TEST_CASE("wrong code and wrong shapes are refused by name") {
  const Device device = Mock("gfx1100").boot();
  const ByteView program = compile(device.info());
  DeviceInfo other = device.info();
  other.architecture = "gfx942";
  check_error(ErrorKind::bad_input, "is for gfx942, but the device is a gfx1100",
              [&] { device.load(compile(other), "add"); });
  check_error(ErrorKind::bad_input, "not an ELF file", [&] { device.load(text_bytes(".version 8.0"), "add"); });
  check_error(ErrorKind::bad_input, "no kernel 'subtract'; it has add, peek",
              [&] { device.load(program, "subtract"); });

  const auto submit = [&](const Launch& launch) {
    device.submit(Queue::compute, CommandList().dispatch(device.load(program, "add"), launch, {0, 0}));
  };
  check_error(ErrorKind::usage, "thread", [&] { submit({.block = {32, 32, 2}}); });
  check_error(ErrorKind::usage, "shared memory", [&] { submit({.shared_bytes = 65537}); });
  check_error(ErrorKind::usage, "along one axis", [&] { submit({.grid = {1U << 30}, .block = {4}}); });
  check_computes(device);
  device.close();
}

TEST_CASE("a damaged code object is bad input, or loads") {
  const am::Chip& chip = am::chip_for({11, 0, 0});
  const ByteView program = compile({.kind = DeviceKind::amd, .architecture = "gfx1100"});
  Random random(1);
  int refused = 0;
  for (int round = 0; round < 500; ++round) {
    Bytes damaged = copy_bytes(program);
    for (int count = 0; count < 8; ++count)
      damaged[random.below(damaged.size())] = static_cast<std::byte>(random.next());
    try {
      const am::CodeObject code(damaged, "relocated", chip);
      REQUIRE(code.entry_offset() < code.image_size());
    } catch (const Error& error) {
      REQUIRE(error.kind() == ErrorKind::bad_input);
      ++refused;
    }
  }
  CHECK(refused > 50);
  check_error(ErrorKind::bad_input, "nested", [] { am::parse_metadata(Bytes(100'000, std::byte{0x91})); });
}
