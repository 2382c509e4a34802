// A program of its own, because it replaces operator new.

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

TEST_CASE("a steady replay allocates nothing on the host") {
  const TemporaryDirectory cache;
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
  for (int i = 0; i < 100; ++i) step.run(inputs, outputs);

  const int before = allocations;
  for (int i = 0; i < 900; ++i) step.run(inputs, outputs);
  const int after = allocations;
  CHECK(after == before);
  CHECK(before > 0);
  CHECK(outputs[0].item<float>() == 8000);
}

} // namespace baregpu::test
