// A program of its own, because it replaces operator new.

#include "runtime/deferring_function.hpp"
#include "runtime/target.hpp"
#include "tensor/plan.hpp"
#include "tests/support/support.hpp"

#include <baregpu/jit.hpp>
#include <baregpu/open.hpp>

#include <atomic>
#include <cstdlib>

namespace {
std::atomic<int> allocations = 0;
}

void* operator new(std::size_t size) {
  ++allocations;
  if (void* memory = std::malloc(size)) return memory;
  throw std::bad_alloc();
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t /*size*/) noexcept { std::free(memory); }

namespace baregpu::test {
namespace {

int allocations_of(int repeats, FunctionRef<void()> action) {
  const int before = allocations;
  for (int i = 0; i < repeats; ++i) action();
  return allocations - before;
}

} // namespace

TEST_CASE("a steady replay allocates nothing on the host") {
  const TemporaryFolder cache;
  setenv("XDG_CACHE_HOME", cache.path().c_str(), 1);
  const Device device = open_device("cpu");
  Tensor total = zeros({4}, DType::f32, device);
  Jit step(
      [&](std::span<const Tensor> in) {
        total = total + contiguous(in[0] * 2);
        return std::vector{sum(total)};
      },
      {&total});
  const std::vector inputs{ones({4}, DType::f32, device)};
  std::vector<Tensor> outputs;
  const auto replay = [&] { step.run(inputs, outputs); };
  CHECK(allocations_of(100, replay) > 0);
  CHECK(allocations_of(900, replay) == 0);
  CHECK(outputs[0].item<float>() == 8000);
}

TEST_CASE("nor does one that crosses devices") {
  const TemporaryFolder cache;
  setenv("XDG_CACHE_HOME", cache.path().c_str(), 1);
  const Device first = open_device("cpu");
  const Device second = open_device("cpu");
  REQUIRE(first != second);
  Jit step([&](std::span<const Tensor> in) { return std::vector{to_device(in[0] * 2, second) + 1}; });
  const std::vector inputs{ones({4}, DType::f32, first)};
  std::vector<Tensor> outputs;
  const auto replay = [&] { step.run(inputs, outputs); };
  allocations_of(100, replay);
  CHECK(allocations_of(500, replay) == 0);
  CHECK(outputs[0].to_vector<float>() == std::vector<float>(4, 3));
}

TEST_CASE("launching and replaying allocate nothing in either driver") {
  const TemporaryFolder cache;
  setenv("XDG_CACHE_HOME", cache.path().c_str(), 1);
  for (const std::string name : {"mock:gfx1100", "mock:gfx942", "mock:ad102"}) {
    CAPTURE(name);
    const auto target = runtime::Target::find(name);
    auto owned = std::make_unique<runtime::DeferringFunction>(target->open_function());
    runtime::DeferringFunction& function = *owned;
    const Device device = target->boot(std::move(owned));

    const std::vector inputs{Tensor::from(std::vector<float>(4, 1), {4}, device)};
    const Tensor doubled = inputs[0] * 2;
    tensor::Trace trace;
    trace.start(std::span(&doubled, 1));
    const auto kernel = tensor::Plan(trace).kernels.at(0);
    const Buffer from = inputs[0].buffer();
    const Buffer to = device.allocate(from.size());
    Jit step([](std::span<const Tensor> in) { return std::vector{in[0] + 2}; });
    std::vector<Tensor> outputs;
    CommandList list;
    const auto work = [&] {
      list.clear();
      device.submit(Queue::compute, list.dispatch(kernel->kernel, tensor::launch_of(*kernel), {to, from}));
      step.run(inputs, outputs);
    };

    // The mock allocates, so it sees the work only afterwards. The earlier rounds let every container reach its size.
    allocations_of(100, work);
    int counted = 0;
    for (int round = 0; round < 3; ++round) {
      device.synchronize();
      function.defer([&] { counted = allocations_of(80, work); });
    }
    CHECK(counted == 0);
    CHECK(outputs[0].to_vector<float>() == std::vector<float>(4, 3));
    device.close();
  }
}

} // namespace baregpu::test
