// An input is a use and the text of a trace. For a comparison, a form feed parts two traces.
#include "base/bits.hpp"
#include "base/fail.hpp"
#include "drivers/bus/replay_function.hpp"
#include "drivers/bus/staging.hpp"
#include "drivers/bus/trace_compare.hpp"
#include "drivers/bus/trace_import.hpp"
#include "drivers/bus/tracing_function.hpp"
#include "fuzz/exercise.hpp"
#include "fuzz/input.hpp"
#include "fuzz/parser_targets.hpp"
#include "fuzz/scratch.hpp"
#include "mock/amd/spec.hpp"
#include "mock/chips.hpp"
#include "mock/core/card_function.hpp"
#include "runtime/trace_decoder.hpp"

namespace baregpu::fuzz {
namespace {

using bus::TraceRecord;
using bus::TraceStep;

enum Use : std::uint8_t { show, convert, compare, replay_calls, replay_staging, use_count };

std::vector<TraceStep> read_steps(ByteView text, runtime::TraceDecoder* decoder = nullptr) {
  std::vector<TraceStep> steps;
  bus::PollFolder folder([&](TraceStep step) { steps.push_back(std::move(step)); });
  bus::read_any_trace(write_scratch("trace", text), [&](const TraceRecord& each, std::uint64_t line) {
    if (decoder != nullptr) decoder->observe(each);
    folder.add(each, line);
  });
  folder.finish();
  return steps;
}

void run_show(ByteView text) {
  runtime::TraceDecoder decoder;
  for (const TraceStep& step : read_steps(text, &decoder)) {
    const std::string line = describe(step.record) + decoder.decode(step.record);
    if (line.find_first_of("\n\x1b") != std::string::npos) report_finding("a control code would reach the terminal");
  }
}

/// Whatever `trace import` writes must read back as the same steps.
void run_convert(ByteView text) {
  const std::string path = scratch_folder() + "/converted";
  clear_scratch();
  std::vector<TraceRecord> records;
  bus::TraceWriter writer(path);
  bus::read_any_trace(write_scratch("trace", text), [&](const TraceRecord& each, std::uint64_t /*line*/) {
    writer.write(records.emplace_back(each));
  });
  writer.flush();
  try {
    bus::TraceReader reader(path);
    for (const TraceRecord& written : records) {
      const std::optional<TraceRecord> read = reader.next();
      if (!read || read->time != written.time || describe(*read) != describe(written)) {
        report_finding(fmt::format("'{}' does not read back", describe(written)));
      }
    }
  } catch (const Error& error) {
    report_finding(fmt::format("a converted trace is refused: {}", error.what()));
  }
}

void run_compare(ByteView texts) {
  const std::size_t cut = std::min(as_text(texts).find('\f'), texts.size());
  const std::vector<TraceStep> first = read_steps(texts.first(cut));
  const std::vector<TraceStep> second = read_steps(texts.subspan(std::min(cut + 1, texts.size())));
  std::array common{first.size(), second.size()};
  for (const bus::TraceDifference& difference : bus::compare_traces(first, second)) {
    if (difference.index >= (difference.is_in_first ? first : second).size())
      report_finding("a difference has no step");
    --common.at(difference.is_in_first ? 0 : 1);
  }
  if (common[0] != common[1]) report_finding("the traces have different numbers of steps in common");
}

void use_staging(bus::PciFunction& function) {
  const auto stream = function.open_staging();
  Bytes data(8);
  if (auto* slots = dynamic_cast<bus::SlotStream*>(stream.get())) {
    slots->send(0, data);
    slots->receive(slots->slot_count() - 1, data);
    return;
  }
  const auto start = [](std::span<const bus::PacedStream::Step> /*steps*/) {};
  const auto check = [] {};
  auto& paced = dynamic_cast<bus::PacedStream&>(*stream);
  paced.upload(data, {start, check});
  paced.download(data, {start, check});
}

void run_replay(ByteView text, void (*driver)(bus::PciFunction&)) {
  bus::ReplayFunction replay(write_scratch("trace", text));
  driver(replay);
  replay.require_finished();
}

void run_trace(ByteView bytes) {
  Input input(bytes);
  const auto use = input.take<std::uint8_t>();
  const ByteView text = input.take_rest();
  switch (use % use_count) {
  case show: return run_show(text);
  case convert: return run_convert(text);
  case compare: return run_compare(text);
  case replay_calls: return run_replay(text, exercise);
  default: return run_replay(text, use_staging);
  }
}

std::string trace_text(void (*fill)(bus::TraceWriter&)) {
  const std::string path = scratch_folder() + "/recorded";
  bus::TraceWriter writer(path);
  fill(writer);
  writer.flush();
  return std::string(as_text(read_file(path, 1_MiB)));
}

void trace_exercise(bus::TraceWriter& writer) {
  const auto card = mock::make_card("gfx1100");
  bus::TracingFunction function(std::make_shared<mock::CardFunction>(*card),
                                [&](const TraceRecord& each) { writer.write(each); });
  function.mark_stage("start");
  exercise(function);
}

/// From which the decoder learns where AMD's registers are.
void trace_discovery(bus::TraceWriter& writer) {
  const mock::amd::Spec& spec = mock::amd::specs()[0];
  auto instances = list_instances(spec, false);
  std::erase_if(instances, [](const auto& each) { return each.block != hw::amd::Block::osssys; });
  writer.write(bus::transfer_record(bus::TraceKind::bar_read, 0, 0, build_discovery_table(spec, instances)));
  const std::uint64_t ring_control = (instances.at(0).bases.at(0) + std::uint64_t{0x80}) * 4;
  writer.write({.kind = bus::TraceKind::bar_write, .target = 5, .offset = ring_control, .size = 4, .value = 0x43});
}

constexpr std::string_view mmiotrace = R"(VERSION 20070824
PCIDEV 0300 10de2204 10 f6000000 e000000c 0 f000000c 0 e001 0 1000000 10000000 0 2000000 0 80 0 nouveau
MAP 12.000001 1 0xf6000000 0xffffc90000000000 0x1000000 0x0 0
R 4 12.000345 1 0xf6000000 0xb72000a1 0x0 0
R 4 12.000346 1 0xf6000000 0xb72000a1 0x0 0
MARK 12.5 loading
W 1 13.000000 1 0xf6110040 0x1 0x0 0
UNKNOWN 13.1 1 0xf6000004 0f,ae,f0 0x0 0
)";

constexpr std::string_view amdgpu_events = R"(# tracer: nop
 modprobe-12 [001] ..... 7.000001: amdgpu_device_rreg: 0x744c, 0x00000de3, 0x00005ff0
 modprobe-12 [001] ..... 7.000002: amdgpu:amdgpu_device_wreg: 0x744c, 0x00016063, 0x00000001
)";

constexpr std::string_view slot_transfers = R"(baregpu-trace 1
0 usb 129 0x0 2 0x2 0102
0 open 1 0x3 0 0x80000 6d6f636b
1 staging-open 0 0x0 4096 0x2 00100000000000000020000000000000
2 staging-send 0 0x0 8 0x0
3 error 0 0x0 0 0x0 74696d656f75743a206c617465
4 dma-free 0 0x0 0 0x0
)";

constexpr std::string_view paced_transfers = R"(baregpu-trace 1
0 open 0 0x1 0 0x80000 6d6f636b
1 staging-open 0 0x0 4096 0x0 00100000000000000010000000000000
2 staging-start 0 0x0 8 0x0 000000000000000001000000000000001000000000000000080000000000000004000000000000000100000000000000
3 staging-check 0 0x0 0 0x0
4 staging-send 0 0x0 8 0x0
5 time 0 0x0 0 0x0
6 staging-receive 0 0x0 8 0x7
7 dma-free 0 0x0 0 0x0
8 close 0 0x0 0 0x0
)";

std::vector<Bytes> trace_seeds() {
  const std::string calls = trace_text(trace_exercise);
  std::vector<Bytes> seeds;
  const auto add = [&](Use use, std::string_view text) { seeds.push_back(make_seed({use}, text_bytes(text))); };
  for (const std::string_view text : {std::string_view(calls), mmiotrace, amdgpu_events, slot_transfers}) {
    add(show, text);
    add(convert, text);
  }
  add(show, trace_text(trace_discovery));
  add(compare, fmt::format("{}\f{}", slot_transfers, paced_transfers));
  add(compare, fmt::format("{0}\f{0}", mmiotrace));
  add(replay_calls, calls);
  add(replay_staging, slot_transfers);
  add(replay_staging, paced_transfers);
  return seeds;
}

} // namespace

Target trace_target() {
  // A replay throws whichever error the trace recorded.
  std::vector<ErrorKind> any_kind;
  for (int kind = 0; kind <= static_cast<int>(ErrorKind::check_failed); ++kind) {
    any_kind.push_back(static_cast<ErrorKind>(kind));
  }
  return {"trace",     "Traces, shown, converted, compared and replayed, and Linux's two formats",
          trace_seeds, run_trace,
          any_kind,    8_KiB};
}

} // namespace baregpu::fuzz
