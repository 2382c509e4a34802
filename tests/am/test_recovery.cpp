#include "base/random.hpp"
#include "runtime/drivers.hpp"
#include "tests/am/rig.hpp"

using namespace baregpu;
using namespace baregpu::test;

namespace {

/// Has an AMD mock take a spinning kernel for a hung one, without first running it for long.
constexpr const char* soon_endless = ",fault=endless-after@1000";

/// Makes a device fail in seeded ways, with other work queued around the failure.
class Saboteur {
public:
  Saboteur(Device device, std::uint64_t seed) : device_(std::move(device)), random_(seed) {}

  void fail_and_recover() {
    for (std::uint64_t count = random_.below(3); count > 0; --count) count_once();
    // Work before the failure has finished, and work behind it may or may not run.
    device_.synchronize();
    const std::uint64_t address = 0x7e'0000'0000 + (random_.below(1 << 20) * 4_KiB);
    const std::string page = fmt::format("{:#x}", address);
    switch (random_.below(is_amd() ? 6 : 5)) {
    case 0: expect(Queue::compute, CommandList().dispatch(add_, {}, {address, 1}), page); break;
    case 1: expect(Queue::compute, CommandList().dispatch(peek_, {}, {spare_, address}), page); break;
    case 2: expect(Queue::copy, CommandList().copy(address, spare_, 4), page); break;
    case 3: expect_hang(Queue::compute, CommandList().dispatch(spin_, {}, {zero_})); break;
    case 4: expect_hang(random_.below(2) == 0 ? Queue::copy : Queue::compute, CommandList().poll(zero_, 1)); break;
    default:
      expect(Queue::compute, CommandList().dispatch(load("illegal"), {}, {}),
             "illegal instruction in kernel 'illegal'");
    }
    device_.recover();
    count_once();
    REQUIRE(words_of(counter_)[0] == count_);
  }

private:
  bool is_amd() const { return device_.info().kind == DeviceKind::amd; }
  Kernel load(std::string_view name) const { return device_.load(compile(device_.info()), name); }

  void count_once() {
    device_.submit(Queue::compute, CommandList().barrier().dispatch(add_, {}, {counter_, 1}));
    ++count_;
  }

  void submit_with_followers(Queue queue, const CommandList& commands) {
    device_.submit(queue, commands);
    for (std::uint64_t count = random_.below(3); count > 0; --count)
      device_.submit(queue, CommandList().write(spare_, 1));
  }
  void expect(Queue queue, const CommandList& commands, std::string_view text) {
    check_error(ErrorKind::device_fault, text, [&] {
      submit_with_followers(queue, commands);
      device_.synchronize();
    });
  }
  void expect_hang(Queue queue, const CommandList& commands) {
    submit_with_followers(queue, commands);
    check_error(ErrorKind::timeout, "queue", [&] { device_.synchronize(200us); });
  }

  Device device_;
  Random random_;
  Kernel add_ = load("add");
  Kernel peek_ = load("peek");
  Kernel spin_ = load("spin");
  Buffer counter_ = upload(device_, {0});
  Buffer zero_ = upload(device_, {0});
  Buffer spare_ = upload(device_, {0});
  std::uint32_t count_ = 0;
};

void sabotage(const std::string& chip, std::uint64_t seed, int failures) {
  const std::string name = fmt::format("{},seed={}{}", chip, seed, chip.starts_with("gfx") ? soon_endless : "");
  CAPTURE(name);
  const Mock mock(name);
  const Device device =
      hcq::make_device(runtime::boot_driver(mock.target->open_function(), mock.target->firmware(), {}));
  Saboteur saboteur(device, seed);
  for (int count = 0; count < failures; ++count) saboteur.fail_and_recover();
  device.close();
  // The mocks count the provoked faults themselves as violations.
  for (const mock::Finding& violation : mock.target->report()->violations()) {
    CHECK_MESSAGE((violation.name == "page-fault" || contains(violation.message, "illegal")), violation.message);
  }
}

} // namespace

TEST_CASE("a fault names the address, the access and the kernel") {
  // With faults-pass the work goes on to signal success, as on a card.
  for (const std::string chip :
       {"gfx1100", "gfx1201", "gfx942", "gfx1100,fault=faults-pass", "gfx950,fault=faults-pass"}) {
    CAPTURE(chip);
    const Device device = Mock(chip).boot();
    const Kernel peek = device.load(compile(device.info()), "peek");
    const Buffer data = upload(device, {1});
    const auto check_fault = [&](Queue queue, const CommandList& commands, std::string_view text) {
      device.submit(queue, commands);
      check_error(ErrorKind::device_fault, text, [&] { device.synchronize(); });
      device.recover();
    };
    check_fault(Queue::compute, CommandList().dispatch(peek, {}, {0x1000, data}),
                "write to the unmapped page at 0x1000 by kernel 'peek'");
    check_fault(Queue::compute, CommandList().dispatch(peek, {}, {data, 0x3456'7890'a000}),
                "read of the unmapped page at 0x34567890a000 by kernel 'peek'");
    check_fault(Queue::copy, CommandList().copy(0x5000, data, 4),
                "write to the unmapped page at 0x5000 by the copy engine");
    check_error(ErrorKind::check_failed, "page-fault", [&] { device.close(); });
  }
}

TEST_CASE("each generation recovers, even from waves that outlive a queue reset") {
  for (const std::string chip : {"gfx1100", "gfx1201", "gfx942"}) {
    sabotage(chip, 1, 10);
    sabotage(chip + ",fault=stuck-waves", 2, 10);
  }
}

TEST_CASE("a queue that nothing stops costs the device, and the card is reset for the next user") {
  for (const std::string chip : {"gfx1100", "gfx942"}) {
    CAPTURE(chip);
    Mock mock(chip + ",fault=wedged-waves" + soon_endless);
    {
      const Device device = mock.boot();
      device.submit(Queue::compute,
                    CommandList().dispatch(device.load(compile(device.info()), "spin"), {}, {upload(device, {0})}));
      check_error(ErrorKind::timeout, "the last to start was kernel 'spin' at 0x", [&] { device.synchronize(1ms); });
      check_error(ErrorKind::device_lost, "the card was reset", [&] { device.recover(); });
    }
    const Device device = mock.boot();
    CHECK(mock.stages["state"] == "cold");
    check_computes(device);
    device.close();
  }
}

TEST_SUITE("slow") {
  TEST_CASE("1,000 seeded faults and hangs across the chips are each followed by a correct kernel") {
    const char* chips[] = {"gfx1100", "gfx1200", "gfx1201", "gfx942", "gfx950", "ga102", "ad102", "gh100", "gb202"};
    for (std::uint64_t seed = 0; seed < 50; ++seed) sabotage(chips[seed % std::size(chips)], seed, 20);
  }
}
