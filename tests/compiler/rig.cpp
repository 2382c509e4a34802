#include "tests/compiler/rig.hpp"

#include "compiler/element.hpp"
#include "tensor/plan.hpp"
#include "tests/compiler/reference.hpp"

#include <cmath>

namespace baregpu::test {
namespace {

using compiler::Transforms;

Elements read_elements(const Buffer& buffer, std::int64_t count, DType dtype) {
  Bytes bytes(count * size_of(dtype));
  buffer.read(bytes);
  Elements elements(count);
  for (std::int64_t i = 0; i < count; ++i) std::memcpy(&elements[i], &bytes[i * size_of(dtype)], size_of(dtype));
  return elements;
}

bool is_live(const Tensor& x, std::int64_t flat) {
  const Shape live = live_shape(x);
  for (int axis = x.rank(); axis-- > 0; flat /= x.shape(axis)) {
    if (flat % x.shape(axis) >= live[axis]) return false;
  }
  return true;
}

void compare(const Tensor& x, const Buffer& buffer, const Elements& expected, double tolerance) {
  const Elements actual = read_elements(buffer, x.size(), x.dtype());
  for (std::int64_t i = 0; i < x.size(); ++i) {
    if (actual[i] == expected[i] || !is_live(x, i)) continue;
    const double got = compiler::real_of_bits(actual[i], x.dtype());
    const double wanted = compiler::real_of_bits(expected[i], x.dtype());
    if (is_float(x.dtype()) &&
        (got == wanted || std::abs(got - wanted) < tolerance || (std::isnan(got) && std::isnan(wanted))))
      continue;
    FAIL("element " << i << " of " << tensor::describe(x) << " is " << got << ", not " << wanted);
  }
}

/// A short random walk from the heuristics' choice, or from no transforms at all.
Transforms wander(const compiler::Kernel& kernel, const compiler::Target& target, Random& random) {
  Transforms transforms = random.below(3) == 0 ? Transforms() : choose_transforms(kernel, target);
  for (auto steps = random.between(1, 6); steps > 0; --steps) {
    const std::vector<Transforms> choices = neighbours(kernel, target, transforms);
    if (!choices.empty()) transforms = choices[random.below(choices.size())];
  }
  return transforms;
}

} // namespace

Rig::Rig() : target(tensor::DeviceState::of(device)->target) { setenv("XDG_CACHE_HOME", cache.path().c_str(), 1); }
Rig::~Rig() { CHECK_NOTHROW(device.close()); }

Tensor Rig::integers(Shape shape, DType dtype, int low, int high) {
  Bytes bytes;
  for (std::int64_t i = compiler::product(shape); i > 0; --i) {
    const std::uint64_t bits =
        compiler::bits_of_integer(low + static_cast<std::int64_t>(random.below(high - low + 1)), dtype);
    append(bytes, object_bytes(bits).first(size_of(dtype)));
  }
  return Tensor::from_bytes(bytes, std::move(shape), dtype, device);
}

std::uint64_t Rig::launches_of(const Tensor& x) const {
  const std::uint64_t before = statistics().launches;
  eval(x);
  return statistics().launches - before;
}

void Rig::check(const std::vector<Tensor>& outputs, int variations, double tolerance) {
  constexpr std::uint64_t fence_bytes = 256;
  tensor::Trace trace;
  trace.start_capture(outputs, {});
  const compiler::Graph graph = trace.graph();
  INFO(to_string(graph));
  std::vector<Elements> parameters;
  for (const tensor::Node* node : trace.parameters)
    parameters.push_back(read_elements(node->storage->buffer, node->size, node->dtype));
  compiler::Integers symbols;
  for (const Tensor* symbol : trace.symbols) symbols.push_back(tensor::node_of(*symbol).symbol_value);
  const std::vector<Elements> expected = evaluate_plainly(graph, parameters, symbols);
  const compiler::Schedule schedule = compiler::schedule(graph);

  for (int run = 0; run <= variations; ++run) {
    // Results start as ones, and are followed by more that must stay so.
    const auto fenced = [&](std::uint64_t bytes) {
      Buffer buffer = device.allocate(bytes + fence_bytes);
      buffer.write(Bytes(buffer.size(), std::byte{0xff}));
      return buffer;
    };
    const Buffer arena = fenced(schedule.arena_bytes[0]);
    std::vector<Buffer> buffers;
    for (const compiler::Storage& storage : schedule.storages) {
      using Kind = compiler::Storage::Kind;
      if (storage.kind == Kind::parameter) buffers.push_back(trace.parameters[storage.place]->storage->buffer);
      if (storage.kind == Kind::result) buffers.push_back(fenced(storage.bytes));
      if (storage.kind == Kind::temporary) buffers.push_back(arena.slice(storage.place, storage.bytes));
    }
    std::string story;
    INFO(story);
    for (const compiler::Step& step : schedule.steps) {
      const Transforms transforms =
          run == 0 ? choose_transforms(*step.kernel, target) : wander(*step.kernel, target, random);
      story += to_string(*step.kernel) + "with " + to_string(transforms) + '\n';
      const auto loaded =
          tensor::load_binary(device, compile(*step.kernel, target, transforms, compiler::Caching::none));
      std::vector<Operand> arguments;
      for (const int number : step.buffers) arguments.emplace_back(buffers[number]);
      for (const int number : step.symbols) arguments.emplace_back(symbols[number]);
      device.submit(Queue::compute, CommandList().dispatch(loaded.kernel, tensor::launch_of(loaded), arguments));
      device.synchronize();
    }
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      const int storage = schedule.outputs[i];
      if (outputs[i].size() == 0) continue;
      compare(outputs[i], buffers[storage], expected[graph.outputs[i]], tolerance);
      if (schedule.storages[storage].kind != compiler::Storage::Kind::result) continue;
      const Buffer fence = buffers[storage].slice(schedule.storages[storage].bytes, fence_bytes);
      REQUIRE(read_elements(fence, fence_bytes, DType::u8) == Elements(fence_bytes, 0xff));
    }
  }
}

} // namespace baregpu::test
