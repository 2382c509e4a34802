#include "base/bits.hpp"
#include "base/fail.hpp"
#include "cli/checks.hpp"

#include <baregpu/command_list.hpp>

#include <algorithm>
#include <array>

namespace baregpu::cli {
namespace {

void require_contents(const Buffer& buffer, ByteView expected) {
  Bytes actual(expected.size());
  buffer.read(actual);
  const auto [got, wanted] = std::ranges::mismatch(actual, expected);
  if (got == actual.end()) return;
  fail(ErrorKind::check_failed, "byte {} of {} is {:#04x}, not {:#04x}", got - actual.begin(), actual.size(),
       std::to_integer<int>(*got), std::to_integer<int>(*wanted));
}

Buffer upload(const Device& device, ByteView data) {
  Buffer buffer = device.allocate(data.size());
  buffer.write(data);
  return buffer;
}

std::string copy_both_ways(const Device& device, Random& random) {
  // The largest goes round the staging slots more than once.
  for (const std::uint64_t size : std::array<std::uint64_t, 3>{1, 4099, 3_MiB + 13}) {
    const Bytes data = random.bytes(size);
    require_contents(upload(device, data), data);
  }
  return "1 B to 3 MiB, up and down";
}

std::string copy_on_device(const Device& device, Random& random) {
  constexpr std::uint64_t size = 100'003;
  const Bytes data = random.bytes(size);
  const Buffer source = upload(device, data);
  const Buffer destination = device.allocate(size + 5).slice(5, size);
  device.submit(Queue::copy, CommandList().copy(destination, source, size));
  require_contents(destination, data);
  return fmt::format("{} bytes, unaligned", size);
}

std::string signals_across_queues(const Device& device, Random& random) {
  constexpr std::uint64_t rounds = 8;
  // The timeline passes 2^32 on the way.
  constexpr std::uint64_t start = 4_GiB - rounds;
  const Bytes words = random.bytes(4 * rounds);
  const Buffer mailbox = upload(device, Bytes(4));
  const Buffer collected = upload(device, Bytes(words.size()));
  const Signal turn = device.create_signal(start);

  // Each word is overwritten as soon as the copy queue says that it has taken it.
  CommandList writer;
  CommandList reader;
  for (std::uint64_t round = 0; round < rounds; ++round) {
    const std::uint64_t step = start + 1 + (2 * round);
    writer.wait(turn, step).write(mailbox, load<std::uint32_t>(words, 4 * round)).signal(turn, step + 1);
    reader.wait(turn, step + 1).copy(collected.slice(4 * round, 4), mailbox, 4).signal(turn, step + 2);
  }
  device.submit(Queue::copy, reader);
  device.submit(Queue::compute, writer);
  if (turn.value() != start) fail(ErrorKind::check_failed, "a queue ran before the host let it");
  turn.signal(start + 1);
  turn.wait(start + 1 + (2 * rounds));
  require_contents(collected, words);
  return fmt::format("{} hand-overs between compute and copy", 2 * rounds);
}

std::string timestamps(const Device& device, Random& /*random*/) {
  const Buffer times = upload(device, Bytes(64));
  const Buffer ballast = device.allocate(512_KiB);
  ballast.write(Bytes(256_KiB));
  CommandList list;
  list.timestamp(times).copy(ballast.slice(256_KiB, 256_KiB), ballast, 256_KiB).timestamp(times.slice(32, 16));
  device.submit(Queue::copy, list);
  Bytes stored(times.size());
  times.read(stored);
  const auto before = load<std::uint64_t>(stored, 0);
  const auto after = load<std::uint64_t>(stored, 32);
  if (before == 0 || after <= before) fail(ErrorKind::check_failed, "the clock went from {} to {}", before, after);
  return "the clock rises across a copy";
}

} // namespace

std::span<const Check> queue_checks() {
  static constexpr std::array checks{
      Check{"copies", copy_both_ways},
      Check{"device copy", copy_on_device},
      Check{"signals", signals_across_queues},
      Check{"timestamps", timestamps},
  };
  return checks;
}

} // namespace baregpu::cli
