#include "base/bits.hpp"
#include "drivers/nvk/open.hpp"
#include "hw/nv/ioctl.hpp"
#include "mock/nvk/module.hpp"
#include "tests/nv/rig.hpp"

#include <cerrno>
#include <linux/ioctl.h>
#include <set>

using namespace baregpu;
using namespace baregpu::test;

namespace {

/// Each round breaks the channels in a seeded way, recovers, and runs a kernel that must be correct.
void fault_and_recover(const std::string& chip, int rounds) {
  CAPTURE(chip);
  const auto target = mock_target(chip + ",seed=5");
  const Device device = target->boot();
  const Kernel put = test_kernel(device, "put");
  const Buffer out = device.allocate(4);
  const Buffer bystander = device.allocate(4);
  bystander.write(object_bytes(std::uint32_t{0x600d}));
  Random random(chip.front() + chip[1]);
  for (int round = 0; round < rounds; ++round) {
    CAPTURE(round);
    const std::uint64_t unmapped = 0x7e'0000'0000 + (random.below(1 << 20) * 4_KiB);
    CommandList list;
    for (std::uint64_t count = random.below(3); count > 0; --count) list.dispatch(put, {}, {out, 1}).barrier();
    const auto run = [&](Queue queue, const CommandList& commands) {
      device.submit(queue, commands);
      device.synchronize(2ms);
    };
    switch (random.below(5)) {
    case 0:
      list.dispatch(put, {}, {unmapped, 1});
      check_error(ErrorKind::device_fault, fmt::format("{:#x}", unmapped), [&] { run(Queue::compute, list); });
      break;
    case 1:
      list.dispatch(put, {}, {out, 0xdead});
      check_error(ErrorKind::device_fault, "launched was 'put'", [&] { run(Queue::compute, list); });
      break;
    case 2:
      list.dispatch(put, {}, {out, 0xffff});
      check_error(ErrorKind::timeout, "compute queue", [&] { run(Queue::compute, list); });
      break;
    case 3:
      check_error(ErrorKind::device_fault, fmt::format("{:#x}", unmapped),
                  [&] { run(Queue::copy, CommandList().copy(out, unmapped, 4)); });
      break;
    default: check_error(ErrorKind::timeout, "copy queue", [&] { run(Queue::copy, CommandList().poll(bystander, 1)); });
    }
    device.recover();
    device.submit(Queue::compute, CommandList().dispatch(put, {}, {out, 1000 + round}));
    REQUIRE(word_in(out) == 1000 + round);
    REQUIRE(word_in(bystander) == 0x600d);
  }
  // The mock counts the planted faults as violations, and must have seen no others.
  check_error(ErrorKind::check_failed, "page-fault", [&] { device.close(); });
  for (const mock::Finding& found : target->report()->violations()) {
    const auto says = [&](std::string_view text) { return found.message.find(text) != std::string::npos; };
    CHECK_MESSAGE((found.name == "page-fault" ? says(" 0x7e") : says("the kernel trapped")), found.message);
  }
}

} // namespace

TEST_CASE("a kernel sees its launch, its parameters and the module's variables in every QMD version") {
  for (const std::string& chip : nvidia_chips) {
    CAPTURE(chip);
    const Device device = mock_target(chip)->boot();
    const Buffer out = device.allocate(28);
    const Launch launch{.grid = {1, 2, Slot{0}}, .block = {2, 5, 1}};
    const std::uint64_t slots[] = {3, 0x12345678};
    device.submit(Queue::compute,
                  CommandList().dispatch(test_kernel(device, "report"), launch, {0xab, out, 0xcdef, Slot{1}}), slots);
    const std::uint32_t expected[] = {5, 3, 0xab, 0xcdef, 0x12345678, 30, 7};
    for (std::size_t index = 0; index < std::size(expected); ++index) CHECK(word_in(out, index) == expected[index]);

    const std::uint32_t most = device.info().max_shared_bytes;
    device.submit(Queue::compute,
                  CommandList().dispatch(test_kernel(device, "share"), {.shared_bytes = most}, {out, most - 4}));
    CHECK(word_in(out) == most - 4);
    device.close();
  }
}

TEST_CASE("a launch that the kernel cannot run in is refused, and the device goes on") {
  const Device device = mock_target("ga102")->boot();
  const Buffer out = device.allocate(28);
  const auto refuses = [&](std::string_view text, const Launch& launch) {
    check_error(ErrorKind::usage, text, [&] {
      device.submit(Queue::compute, CommandList().dispatch(test_kernel(device, "report"), launch, {0, out, 0, 0}));
    });
  };
  refuses("at most 64 threads", {.block = {65, 1, 1}});
  refuses("at most 65535", {.grid = {1, 65536, 1}});
  refuses("shared memory", {.shared_bytes = device.info().max_shared_bytes + 1});
  check_works(device);
}

TEST_CASE("the ring of a channel that reports no read position goes round many times") {
  const Device device = mock_target("gb202")->boot();
  const Buffer out = device.allocate(4);
  const Recording write = device.record(Queue::copy, CommandList().write(out, Slot{0}));
  constexpr std::uint64_t count = 40'000;
  for (std::uint64_t value = 1; value <= count; ++value) write.submit({&value, 1});
  CHECK(word_in(out) == count);
  device.close();
}

TEST_CASE("a channel that GSP gives up on is reported and recovered") {
  const Device device = mock_target("ad102,fault=channel-hang@4")->boot();
  const Buffer out = device.allocate(4, Memory::host);
  check_error(ErrorKind::device_fault, "Xid", [&] {
    device.submit(Queue::compute, CommandList().write(out, 1));
    device.synchronize();
  });
  device.recover();
  check_works(device);
}

TEST_CASE("a card writes another's memory through its BAR, and copies go through the host when that is small") {
  const std::string names[] = {"mock:ad102", "mock:gh100", "mock:gb202,bar=32M"};
  const std::vector<Device> devices = open_devices(names);
  const Buffer far = devices[1].allocate(4);
  const Signal written = devices[1].create_signal();
  devices[0].submit(Queue::compute,
                    CommandList().dispatch(test_kernel(devices[0], "put"), {}, {far, 77}).signal(written, 1));
  written.wait(1);
  const Buffer hidden = devices[2].allocate(4);
  const Buffer back = devices[0].allocate(4);
  hidden.copy_from(far);
  back.copy_from(hidden);
  CHECK(word_in(back) == 77);
  for (const Device& device : devices) device.close();
}

TEST_CASE("seeded faults and hangs are each followed by a correct kernel") {
  for (const std::string& chip : nvidia_chips) fault_and_recover(chip, 10);
}

TEST_CASE("1,000 seeded faults and hangs are each followed by a correct kernel" * doctest::test_suite("slow")) {
  for (const std::string& chip : nvidia_chips) fault_and_recover(chip, 250);
}

TEST_CASE("a debugger that the kernel driver will not answer is detached") {
  using namespace hw::nv::r570;
  struct Refusing final : bus::KernelDriver {
    Clock& clock() override { return inner->clock(); }
    int open(const std::string& path) override { return inner->open(path); }
    void close(int descriptor) override { inner->close(descriptor); }
    std::unique_ptr<bus::NodeMapping> map(int descriptor, std::uint64_t size) override {
      return inner->map(descriptor, size);
    }
    int ioctl(int descriptor, std::uint32_t request, MutableBytes argument) override {
      const auto is = [&](std::uint32_t number) {
        return _IOC_TYPE(request) == NV_IOCTL_MAGIC && _IOC_NR(request) == number;
      };
      if (is(NV_ESC_RM_CONTROL) && NVOS54_PARAMETERS::cmd.read(argument) == NV83DE_CTRL_CMD_DEBUG_READ_MMU_FAULT_INFO) {
        refused = true;
        attached.insert(NVOS54_PARAMETERS::hObject.read32(argument));
        return -EIO;
      }
      if (is(NV_ESC_RM_FREE)) attached.erase(NVOS00_PARAMETERS::hObjectOld.read32(argument));
      return inner->ioctl(descriptor, request, argument);
    }

    std::unique_ptr<bus::KernelDriver> inner;
    std::set<std::uint32_t> attached;
    bool refused = false;
  };

  const auto card = mock::nvk::make_card("gh100", std::make_shared<mock::Host>());
  auto owned = std::make_unique<Refusing>();
  Refusing& driver = *owned;
  driver.inner = mock::nvk::enter(*card);
  const Device device = hcq::make_device(nvk::open(std::move(owned), 0, {}));
  const Kernel put = test_kernel(device, "put");
  constexpr std::uint64_t unmapped = 0x7e'0000'0000;
  check_error(ErrorKind::device_fault, "MMU fault", [&] {
    device.submit(Queue::compute, CommandList().dispatch(put, {}, {unmapped, 1}));
    device.synchronize();
  });
  CHECK(driver.refused);
  CHECK(driver.attached.empty());
}
