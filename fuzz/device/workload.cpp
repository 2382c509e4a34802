#include "fuzz/device/workload.hpp"

#include "base/bits.hpp"
#include "base/random.hpp"
#include "drivers/am/gpu.hpp"
#include "fuzz/device/programs.hpp"
#include "hcq/access.hpp"
#include "hcq/engine.hpp"

#include <baregpu/command_list.hpp>

namespace baregpu::fuzz {
namespace {

/// Enough for any honest work here. A stuck device is polled all this while.
constexpr Duration patience = 200ms;
constexpr std::uint64_t unmapped_address = 0xde'ad00'0000;

Memory memory_of(std::uint32_t choice) { return std::array{Memory::device, Memory::visible, Memory::host}[choice % 3]; }
Queue queue_of(std::uint32_t choice) { return choice % 2 == 0 ? Queue::compute : Queue::copy; }

struct Filled {
  Filled(const Device& device, const Record& details)
      : data(Random(details.value).bytes(1 + (4 * small_number(details.where)) + (details.value % 4))),
        buffer(device.allocate(data.size(), memory_of(details.how))) {
    buffer.write(data);
  }

  bool is_in(const Buffer& other) const {
    Bytes found(data.size());
    other.read(found);
    return found == data;
  }

  Bytes data;
  Buffer buffer;
};

/// In pieces, with the compute queue waiting for it.
bool copy(const Record& details, const Device& device) {
  const Filled source(device, details);
  const Buffer target = device.allocate(source.data.size(), memory_of(details.how / 3));
  const Buffer times = device.allocate(64, Memory::visible);
  const Signal copied = device.create_signal();
  const std::uint64_t piece = ceil_div(source.data.size(), 1 + rare_number(details.when));

  CommandList copies;
  for (std::uint64_t done = 0; done < source.data.size(); done += piece) {
    const std::uint64_t size = std::min(piece, source.data.size() - done);
    copies.copy(target.slice(done, size), source.buffer.slice(done, size), size);
  }
  device.submit(Queue::copy, copies.timestamp(times).signal(copied, 1));
  device.submit(Queue::compute, CommandList().wait(copied, 1).timestamp(times.slice(32, 32)).signal(copied, 2));
  copied.wait(2);
  return source.is_in(target);
}

bool launch(const Record& details, const Device& device) {
  const KernelTraits traits{.private_bytes = 4 * rare_number(details.word),
                            .is_elaborate = (details.how & 1) != 0,
                            .has_metadata = (details.how & 2) == 0};
  const Kernel kernel = device.load(make_program(device.info(), traits), kernel_name);
  const Buffer out = device.allocate(4, memory_of(details.how >> 2));
  std::vector<Operand> arguments(std::max<std::size_t>(kernel.parameters().size(), 1), 4);
  arguments.front() = out;

  // With Record::value, the shape is one that must be refused, or that makes no groups.
  const std::uint32_t odd = details.value >> 4;
  const std::array<Launch, 4> shapes{{{.grid = {Slot{0}}},
                                      {.block = {1025 + odd}},
                                      {.grid = {1, std::uint64_t{odd + 1} << 32}},
                                      {.shared_bytes = low32(1_MiB + odd)}}};
  const bool is_empty = details.value % 16 == 4;
  CommandList list;
  for (std::uint32_t count = 0; count <= rare_number(details.when) % 256; ++count) {
    list.dispatch(kernel, shapes[details.value % 16 < 4 ? details.value % 16 : 0], arguments).barrier();
  }
  device.record(Queue::compute, list).submit(std::array<std::uint64_t, 1>{is_empty ? 0U : 1U});
  if (is_empty || traits.is_elaborate) {
    device.synchronize();
    return true;
  }
  std::uint32_t result = 0;
  out.read(writable_object_bytes(result));
  return result == kernel_result;
}

void fault(const Record& details, const Device& device) {
  if (queue_of(details.how) == Queue::copy) {
    device.submit(Queue::copy, CommandList().copy(device.allocate(4), unmapped_address, 4));
    device.synchronize(patience);
    return;
  }
  // On AMD, the second variant meets an instruction that does not exist.
  const KernelTraits traits{.more_code = std::vector<std::uint32_t>((details.how >> 1) % 2, 0xbfff0000)};
  const Kernel kernel = device.load(make_program(device.info(), traits), kernel_name);
  device.submit(Queue::compute, CommandList().dispatch(kernel, {}, {unmapped_address}));
  device.synchronize(patience);
}

void hang(const Record& details, const Device& device) {
  const Buffer flag = device.allocate(4, Memory::visible);
  flag.write(object_bytes(std::uint32_t{0}));
  device.submit(queue_of(details.how), CommandList().poll(flag, 1));
  device.synchronize(patience);
}

/// Enough submissions, or long enough ones, to go round a ring.
void flood(const Record& details, const Device& device) {
  // Each of eight dies runs every packet, and the code that waits for room is the same.
  const std::uint32_t most_commands = device.info().architecture.starts_with("gfx9") ? 512 : 8192;
  const Buffer word = device.allocate(4, Memory::visible);
  const std::uint32_t length = 1 + (rare_number(details.where) % 256);
  CommandList list;
  for (std::uint32_t count = 0; count < length; ++count) list.write(word, count);
  const std::uint32_t submissions = std::min(2 * (1 + rare_number(details.when)), most_commands / length);
  for (std::uint32_t count = 0; count < submissions; ++count) device.submit(queue_of(details.how), list);
  device.synchronize();
}

/// Device memory in large pages, which cost the host nothing, until there is no more.
void exhaust(const Record& details, const Device& device) {
  const std::uint64_t size = (device.info().memory_bytes / 3) + (2_MiB * small_number(details.where));
  std::vector<Buffer> held;
  for (int count = 0; count < 4; ++count) held.push_back(device.allocate(size));
}

void inspect_card(const Record& details, const Device& device) {
  hcq::Engine& engine = *hcq::Access::inner(device);
  engine.call([&] {
    auto* gpu = dynamic_cast<am::Gpu*>(&engine.backend());
    if (gpu == nullptr) return;
    gpu->set_power_limit(gpu->read_metrics().power_limit_watts - rare_number(details.where));
  });
}

} // namespace

bool perform(Work work, const Record& details, const Device& device) {
  switch (work) {
  case Work::transfer: {
    const Filled filled(device, details);
    return filled.is_in(filled.buffer);
  }
  case Work::copy: return copy(details, device);
  case Work::launch: return launch(details, device);
  case Work::fault: fault(details, device); break;
  case Work::hang: hang(details, device); break;
  case Work::flood: flood(details, device); break;
  case Work::exhaust: exhaust(details, device); break;
  case Work::inspect: inspect_card(details, device); break;
  }
  return true;
}

bool exchange(const Record& details, const Device& first, const Device& second) {
  const Filled source(first, details);
  const Buffer there = second.allocate(source.data.size(), memory_of(details.how / 3));
  const Buffer back = first.allocate(source.data.size());
  there.copy_from(source.buffer);
  back.copy_from(there);
  return source.is_in(back);
}

} // namespace baregpu::fuzz
