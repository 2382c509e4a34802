#include "base/bits.hpp"
#include "drivers/bus/replay_function.hpp"
#include "drivers/bus/trace_compare.hpp"
#include "drivers/bus/tracing_function.hpp"
#include "mock/core/playback.hpp"
#include "tests/mock/toy_card.hpp"
#include "tests/support/support.hpp"

#include <algorithm>

namespace baregpu::test {
namespace {

using bus::TraceKind;

void record(const std::string& path, std::string_view options, FunctionRef<void(bus::PciFunction&)> driver) {
  ToyCard card(options);
  bus::TraceWriter writer(path);
  bus::TracingFunction tracer(std::make_shared<mock::CardFunction>(card),
                              [&](const auto& each) { writer.write(each); });
  driver(tracer);
}

std::vector<bus::TraceStep> random_steps(Random& random, std::size_t count, std::uint64_t variety) {
  std::vector<bus::TraceStep> steps(count);
  for (bus::TraceStep& step : steps) step.record = {.kind = TraceKind::bar_write, .value = random.below(variety)};
  return steps;
}

std::size_t longest_common_length(std::span<const bus::TraceStep> first, std::span<const bus::TraceStep> second) {
  std::vector<std::size_t> row(second.size() + 1);
  for (const bus::TraceStep& step : first) {
    const std::vector<std::size_t> above = row;
    for (std::size_t index = 0; index < second.size(); ++index) {
      const bool is_same = step.record.value == second[index].record.value;
      row[index + 1] = is_same ? above[index] + 1 : std::max(row[index], above[index + 1]);
    }
  }
  return row.back();
}

std::vector<std::uint64_t> kept(std::span<const bus::TraceStep> steps,
                                std::span<const bus::TraceDifference> differences, bool is_first) {
  std::vector<bool> is_dropped(steps.size());
  for (const bus::TraceDifference& each : differences) {
    if (each.is_in_first == is_first) is_dropped.at(each.index) = true;
  }
  std::vector<std::uint64_t> values;
  for (std::size_t index = 0; index < steps.size(); ++index) {
    if (!is_dropped[index]) values.push_back(steps[index].record.value);
  }
  return values;
}

} // namespace

TEST_CASE("a recording stands in for the card, until the driver does something else") {
  const TemporaryFolder folder;
  Bytes page = Random(1).bytes(4_KiB);
  record(folder / "trace", "", [&](bus::PciFunction& function) { round_trip(function, page); });

  bus::ReplayFunction same(folder / "trace");
  CHECK(round_trip(same, page) == page);
  same.require_finished();

  bus::ReplayFunction shorter(folder / "trace");
  enable_bus_master(shorter);
  check_error(ErrorKind::check_failed, "has finished", [&] { shorter.require_finished(); });

  bus::ReplayFunction changed(folder / "trace");
  page[100] ^= std::byte{1};
  check_error(ErrorKind::check_failed, "at line 7: the trace has write buffer 0 0x0",
              [&] { round_trip(changed, page); });
  check_error(ErrorKind::check_failed, "at line 7", [&] { changed.read_config(0, 4); });
}

TEST_CASE("a replay times out and fails where the card did") {
  const TemporaryFolder folder;
  const auto driver = [](bus::PciFunction& function) {
    check_error(ErrorKind::out_of_memory, "DMA", [&] { function.allocate_dma(1024_GiB, bus::DmaLayout::scattered); });
    check_error(ErrorKind::timeout, "copy", [&] { copy_and_wait(function, {}, {}, 0); });
  };
  record(folder / "trace", "fault=link-drop@2", driver);
  bus::ReplayFunction replay(folder / "trace");
  driver(replay);
  replay.require_finished();
}

TEST_CASE("playing a driver's calls back rebuilds the card's state") {
  std::vector<bus::TraceRecord> records;
  ToyCard original("seed=5");
  const Bytes page = Random(1).bytes(4_KiB);
  {
    bus::TracingFunction tracer(std::make_shared<mock::CardFunction>(original),
                                [&](const auto& each) { records.push_back(each); });
    round_trip(tracer, page);
  }
  const auto play_on = [&](ToyCard& card) {
    mock::Playback playback(card);
    for (const bus::TraceRecord& each : records) playback.play(each);
  };
  ToyCard copy("seed=5");
  play_on(copy);
  CHECK(copy.now() == original.now());
  Bytes found(page.size());
  copy.read_bar(0, 1_MiB, found);
  CHECK(found == page);

  ToyCard other("seed=6");
  check_error(ErrorKind::check_failed, "did not repeat", [&] { play_on(other); });
}

TEST_CASE("polling is folded, but a changed answer and a read after a write are kept") {
  std::vector<std::uint64_t> repeats;
  bus::PollFolder folder([&](const bus::TraceStep& step) { repeats.push_back(step.repeats); });
  for (const std::uint64_t value : {0, 0, 0, 1, 0}) {
    folder.add({.kind = TraceKind::bar_read, .value = value}, 0);
    folder.add({.kind = TraceKind::time}, 0);
    folder.add({.kind = TraceKind::config_read}, 0);
  }
  folder.add({.kind = TraceKind::bar_write}, 0);
  folder.add({.kind = TraceKind::bar_read}, 0);
  folder.finish();
  CHECK(repeats == std::vector<std::uint64_t>{3, 5, 1, 1, 1, 1});
}

TEST_CASE("an alignment is a shortest one") {
  Random random(3);
  for (int round = 0; round < 200; ++round) {
    const auto first = random_steps(random, random.below(25), 4);
    const auto second = random_steps(random, random.below(25), 4);
    const auto differences = bus::compare_traces(first, second);
    CHECK(kept(first, differences, true) == kept(second, differences, false));
    CHECK(differences.size() == first.size() + second.size() - (2 * longest_common_length(first, second)));
  }
}

TEST_CASE("traces that differ everywhere are still aligned") {
  Random random(4);
  const auto first = random_steps(random, 900, 100);
  const auto second = random_steps(random, 600, 100);
  const auto differences = bus::compare_traces(first, second);
  CHECK(differences.size() > 1000);
  CHECK(kept(first, differences, true) == kept(second, differences, false));
}

} // namespace baregpu::test
