#include "base/bits.hpp"
#include "drivers/nv/message_queue.hpp"
#include "hw/nv/gsp.hpp"
#include "tests/nv/rig.hpp"

using namespace baregpu;
using namespace baregpu::test;

namespace {

/// Boots, and returns what the driver said about the state in which it found the card.
std::string boot_and_work(runtime::Target& target) {
  std::string found;
  check_works(target.boot([&](std::string_view stage, std::string_view detail) {
    if (stage == "board") found = detail;
  }));
  return found;
}

void check_boot_error(const std::string& device, ErrorKind kind, std::string_view text) {
  CAPTURE(device);
  check_error(kind, text, [&] { mock_target(device)->boot(); });
}

} // namespace

TEST_CASE("each chip boots with no warning, and a clean close leaves nothing to reset") {
  for (const std::string& chip : nvidia_chips) {
    CAPTURE(chip);
    const auto target = mock_target(chip);
    CHECK(boot_and_work(*target).ends_with("found idle"));
    CHECK(boot_and_work(*target).ends_with("found idle"));
    for (const mock::Finding& warning : target->report()->warnings())
      FAIL_CHECK(warning.name << ": " << warning.message);
  }
}

TEST_CASE("a card with WPR2 up is reset, by the first method that works") {
  for (const std::string& chip : nvidia_chips) {
    CAPTURE(chip);
    CHECK(boot_and_work(*mock_target(chip + ",start=wpr2")).ends_with("function-level reset removed it"));
    CHECK(boot_and_work(*mock_target(chip + ",start=wpr2,fault=flr-ignored")).ends_with("bus reset removed it"));
    CHECK(boot_and_work(*mock_target(chip + ",start=wpr2,fault=flr-hangs")).ends_with("bus reset removed it"));
    check_boot_error(chip + ",start=wpr2,fault=reset-kills", ErrorKind::device_lost, "");
  }
}

TEST_CASE("boards, fuses and hosts that differ all boot") {
  for (const std::string options :
       {"fault=old-fuses", "fault=rom-ifr@1", "fault=rom-ifr@2", "fault=rom-ifr@3", "fault=rom-varied,seed=2",
        "fault=rom-varied,seed=3", "fault=rom-varied,seed=4", "fault=decode-off", "fault=no-resize", "bar=32M"}) {
    CAPTURE(options);
    check_works(mock_target("ad102," + options)->boot());
  }
}

TEST_CASE("a boot that fails names its stage and its cause") {
  for (const std::string& chip : nvidia_chips) {
    check_boot_error(chip + ",fault=boot-stall", ErrorKind::timeout, "after the boot stage 'firmware'");
    check_boot_error(chip + ",fault=boot-stall", ErrorKind::timeout, "poison value 0xbad");
    check_boot_error(chip + ",fault=gsp-boot-error", ErrorKind::device_fault, "GSP reports: ");
    check_boot_error(chip + ",fault=gsp-hang@2", ErrorKind::timeout, "GSP's reply to listing the engines");
    check_boot_error(chip + ",fault=gsp-bad-checksum@3", ErrorKind::device_fault, "wrong checksum");
    check_boot_error(chip + ",fault=bars-unassigned", ErrorKind::unreachable, "is unassigned");
    check_boot_error(chip + ",fault=link-drop-on-vram@1", ErrorKind::device_lost, "link is down");
  }
  check_boot_error("gh100,fault=fsp-error", ErrorKind::device_fault, "FSP refused the chain of trust with error");
}

TEST_CASE("messages of up to 16 elements cross the ends of both rings") {
  using namespace hw::nv;
  namespace layout = GSP_ARGUMENTS_CACHED::messageQueueInitArguments;
  const auto target = mock_target("gh100");
  const nv::Card card(target->open_function());
  card.set_bus_master(true);
  nv::MessageQueues queues(card);
  Bytes arguments(GSP_ARGUMENTS_CACHED::size_of);
  queues.describe(arguments);

  // Stands for a GSP that echoes: the reply ring becomes a copy of the command ring, with all of that read.
  const auto page = [&](std::uint64_t index) {
    const auto at = [&](std::uint64_t address) {
      return MutableBytes(target->card()->dma_pointer({address}, mock::DmaAccess::write), 4_KiB);
    };
    return at(load<std::uint64_t>(at(layout::sharedMemPhysAddr.read(arguments)), 8 * index));
  };
  const std::uint64_t commands = layout::cmdQueueOffset.read(arguments) / 4_KiB;
  const std::uint64_t replies = layout::statQueueOffset.read(arguments) / 4_KiB;
  const auto echo = [&] {
    for (std::uint64_t index = 0; index < replies - commands; ++index) {
      std::memcpy(page(replies + index).data(), page(commands + index).data(), 4_KiB);
    }
    store(page(replies), msgqTxHeader::rxHdrOff.read(page(replies)), msgqTxHeader::writePtr.read32(page(commands)));
  };

  Random random(1);
  for (std::uint32_t round = 0; round < 40; ++round) {
    const Bytes payload = random.bytes(random.below(GSP_MSG_QUEUE_ELEMENT_SIZE_MAX - GSP_MSG_QUEUE_ELEMENT::size_of));
    queues.send(round, payload);
    CHECK(!queues.receive());
    echo();
    const auto message = queues.receive();
    REQUIRE(message);
    CHECK(message->function == round);
    CHECK((message->payload == payload));
  }
  const Bytes large(60_KiB);
  for (int count = 0; count < 3; ++count) queues.send(0, large);
  check_error(ErrorKind::timeout, "room in GSP's command queue", [&] { queues.send(0, large); });
}
