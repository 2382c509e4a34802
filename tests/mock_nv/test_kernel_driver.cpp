// Requests are written as numbers from NVIDIA's headers, so that the generated layouts are checked too.
#include "mock/nvk/module.hpp"
#include "tests/support/support.hpp"

#include <cerrno>

using namespace baregpu;

namespace {

constexpr std::uint32_t allocate_escape = 0x2b;
constexpr std::uint32_t control_escape = 0x2a;
constexpr std::uint32_t device_class = 0x80;
constexpr std::uint32_t address_space_class = 0x90f1;

/// A process that has opened the nodes and made a client.
struct Process {
  explicit Process(std::string_view options = "gh100")
      : card(mock::nvk::make_card(options, std::make_shared<mock::Host>())) {}

  int escape(int descriptor, std::uint32_t number, MutableBytes argument) const {
    return driver->ioctl(descriptor, (3U << 30) | (argument.size() << 16) | ('F' << 8) | number, argument);
  }

  /// The new handle, or 0.
  std::uint32_t allocate(std::uint32_t parent, std::uint32_t object_class, Bytes parameters) const {
    Bytes request(32);
    store(request, 0, object_class == 0x41 ? 0 : client);
    store(request, 4, parent);
    store(request, 12, object_class);
    store(request, 16, reinterpret_cast<std::uint64_t>(parameters.empty() ? nullptr : parameters.data()));
    store(request, 24, static_cast<std::uint32_t>(parameters.size()));
    REQUIRE(escape(control, allocate_escape, request) == 0);
    return load<std::uint32_t>(request, 28) == 0 ? load<std::uint32_t>(request, 8) : 0;
  }

  std::uint32_t allocate_device(std::uint32_t instance = 1) const {
    Bytes parameters(56);
    store(parameters, 0, instance);
    return allocate(client, device_class, parameters);
  }

  bool saw(std::string_view rule) const { return card->report().has_violation(rule); }

  std::unique_ptr<mock::Card> card;
  std::unique_ptr<bus::KernelDriver> driver = mock::nvk::enter(*card);
  int control = driver->open("/dev/nvidiactl");
  int own_node = driver->open("/dev/nvidia3");
  std::uint32_t client = allocate(0, 0x41, {});
};

} // namespace

TEST_CASE("each branch of the kernel driver takes only its own layouts") {
  for (const auto& [options, right, wrong] : {std::tuple{"gh100,start=570", 48, 56}, {"gh100,start=580", 56, 48}}) {
    const Process process(options);
    const std::uint32_t device = process.allocate_device();
    CHECK(process.allocate(device, address_space_class, Bytes(right)) != 0);
    CHECK(process.card->report().violations().empty());
    CHECK(process.allocate(device, address_space_class, Bytes(wrong)) == 0);
    CHECK(process.saw("rm-parameter-size"));
  }
}

TEST_CASE_FIXTURE(Process, "an ioctl of the wrong size, or on the wrong node, is refused") {
  Bytes request(32);
  CHECK(escape(control, control_escape, MutableBytes(request).first(28)) == -EINVAL);
  CHECK(saw("ioctl-size"));
  CHECK(escape(own_node, control_escape, request) == -EINVAL);
  CHECK(saw("ioctl-node"));
  CHECK(escape(99, control_escape, request) == -EINVAL);
  CHECK(saw("bad-descriptor"));
}

TEST_CASE_FIXTURE(Process, "a device needs its instance number, and its node open") {
  CHECK(allocate_device(0) == 0);
  CHECK(allocate_device() != 0);
  driver->close(own_node);
  CHECK(allocate_device() == 0);
  CHECK(saw("rm-device"));
}

TEST_CASE_FIXTURE(Process, "a descriptor must be prepared before it is mapped") {
  test::check_error(ErrorKind::out_of_memory, "not prepared", [&] { driver->map(own_node, 4096); });
  CHECK(saw("mmap"));
}
