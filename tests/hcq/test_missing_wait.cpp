// The mocks must notice a race between the queues whichever happens to win it, and nothing else.
#include "tests/hcq/rig.hpp"

#include <baregpu/mock.hpp>

#include <fmt/core.h>

using namespace baregpu;
using namespace baregpu::test;

namespace {

enum class Wait { none, on_queue, on_host };

/// A kernel reads `input` and writes `output`, while a copy moves `from` to `to`. Each is a quarter of one buffer.
struct Plan {
  unsigned input, output, from, to;
  Queue first;
  Wait wait = Wait::none;
};

std::vector<MockFinding> violations_of(std::string_view chip, unsigned seed, const Plan& plan) {
  const MockGpu gpu(fmt::format("{},seed={}", chip, seed));
  const Device device = gpu.open();
  const Kernel step = device.load(test_program(device), "step");
  const Buffer buffer = device.allocate(32_KiB);
  buffer.write(Bytes(buffer.size()));
  const Signal done = device.create_signal();
  // A queue's first submission maps memory, which takes so long that the other queue would finish meanwhile.
  device.submit(Queue::compute, CommandList().dispatch(step, {}, {buffer, buffer, 1}));
  device.synchronize();

  const auto quarter = [&](unsigned index) { return buffer.slice(index * 8_KiB, 8_KiB); };
  for (const Queue queue : {plan.first, plan.first == Queue::copy ? Queue::compute : Queue::copy}) {
    CommandList list;
    if (queue != plan.first && plan.wait == Wait::on_queue) list.wait(done, 1);
    if (queue != plan.first && plan.wait == Wait::on_host) done.wait(1);
    if (queue == Queue::copy) list.copy(quarter(plan.to), quarter(plan.from), 8_KiB);
    if (queue == Queue::compute) list.dispatch(step, {.grid = {4}}, {quarter(plan.output), quarter(plan.input), 1});
    if (queue == plan.first) list.signal(done, 1);
    device.submit(queue, list);
  }
  device.synchronize();
  return gpu.violations();
}

constexpr std::string_view chips[] = {"gfx1100", "gfx942", "ga102", "gb202"};

constexpr Plan races[] = {
    {.input = 1, .output = 2, .from = 0, .to = 1, .first = Queue::copy},
    {.input = 0, .output = 1, .from = 1, .to = 2, .first = Queue::compute},
    {.input = 1, .output = 2, .from = 0, .to = 1, .first = Queue::compute},
    {.input = 0, .output = 2, .from = 1, .to = 2, .first = Queue::copy},
};

} // namespace

TEST_CASE("a missing wait between the queues names the kernel's instruction and thread, the buffer and the copy") {
  for (const std::string_view chip : chips) {
    for (unsigned seed = 0; seed < 8; ++seed) {
      INFO(fmt::format("{}, seed {}", chip, seed));
      const auto found = violations_of(chip, seed, races[seed % 4]);
      const MockFinding race = found.empty() ? MockFinding{} : found[0];
      CHECK(race.name == "missing-wait");
      for (const char* text : {"kernel step at ", "kernels.c:27 (", ", 0, 0), thread (0, 0, 0))",
                               "of the buffer of 32768 bytes", "the copy of 8192 bytes"}) {
        CHECK_MESSAGE(race.message.find(text) != std::string::npos, race.message);
      }
      const bool is_load = races[seed % 4].input == races[seed % 4].to;
      const char* instruction =
          chip.starts_with("gfx") ? (is_load ? "_load_" : "_store_") : (is_load ? "(ld." : "(st.");
      CHECK_MESSAGE(race.message.find(instruction) != std::string::npos, race.message);
    }
  }
}

TEST_CASE("a wait on either the queue or the host mends it") {
  for (const std::string_view chip : chips) {
    for (unsigned seed = 0; seed < 8; ++seed) {
      INFO(fmt::format("{}, seed {}", chip, seed));
      Plan plan = races[seed % 4];
      plan.wait = seed < 4 ? Wait::on_queue : Wait::on_host;
      CHECK(violations_of(chip, seed, plan).empty());
    }
  }
}

TEST_CASE("the queues may read the same memory, and write other parts of one buffer, at once") {
  for (const std::string_view chip : chips) {
    for (unsigned seed = 0; seed < 3; ++seed) {
      INFO(fmt::format("{}, seed {}", chip, seed));
      CHECK(violations_of(chip, seed, {.input = 0, .output = 1, .from = 0, .to = 2, .first = Queue::copy}).empty());
    }
  }
}
