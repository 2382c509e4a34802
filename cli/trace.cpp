#include "base/bits.hpp"
#include "base/fail.hpp"
#include "cli/command.hpp"
#include "drivers/bus/replay_function.hpp"
#include "drivers/bus/trace_compare.hpp"
#include "drivers/bus/trace_import.hpp"
#include "runtime/target.hpp"
#include "runtime/trace_decoder.hpp"

#include <nlohmann/json.hpp>
#include <sys/stat.h>

namespace baregpu::cli {
namespace {

using bus::TraceKind;

constexpr const char* trace_help = "A trace from --trace, from mmiotrace, or of amdgpu's register events";
/// For what must be held in memory. Showing as text, importing and replaying have no limit.
constexpr std::size_t most_steps = 4'000'000;

void check_step_count(std::size_t count, const std::string& path) {
  if (count >= most_steps) fail(ErrorKind::bad_input, "{} has more than {} steps after folding", path, most_steps);
}

/// A command that reads traces for people.
class Reader : public Command {
protected:
  void declare_discovery(Arguments& arguments) {
    arguments.optional("--discovery", discovery_, "An AMD card's discovery table, for a trace that does not read it");
  }

  /// Gives the name of the trace's format.
  std::string_view read_steps(const std::string& path, runtime::TraceDecoder& decoder,
                              const std::function<void(bus::TraceStep)>& sink) const {
    if (discovery_) decoder.use_amd_discovery(read_file(*discovery_, 1_MiB));
    bus::PollFolder folder(sink);
    const auto format = bus::read_any_trace(path, [&](const bus::TraceRecord& record, std::uint64_t line) {
      decoder.observe(record);
      folder.add(record, line);
    });
    folder.finish();
    return format;
  }

private:
  std::optional<std::string> discovery_;
};

std::string step_text(const bus::TraceStep& step, const runtime::TraceDecoder& decoder) {
  const std::string decoded = decoder.decode(step.record);
  return decoded.empty() ? describe(step.record) : fmt::format("{:<34}  {}", describe(step.record), decoded);
}

Json step_json(const bus::TraceStep& step, const std::string& text) {
  const bus::TraceRecord& record = step.record;
  return {
      {"line", step.line},       {"time_ns", record.time.count()}, {"kind", to_string(record.kind)},
      {"target", record.target}, {"offset", record.offset},        {"size", record.size},
      {"value", record.value},   {"repeats", step.repeats},        {"text", text},
  };
}

class Show final : public Reader {
public:
  void declare(Arguments& arguments) override {
    arguments.required("file", path_, trace_help);
    declare_discovery(arguments);
  }

  void run(Output& output) override {
    Json steps = Json::array();
    runtime::TraceDecoder decoder;
    output.fields()["format"] = read_steps(path_, decoder, [&](const bus::TraceStep& step) {
      const std::string text = step_text(step, decoder);
      output.say("{:>12.6f}  {}{}", std::chrono::duration<double>(step.record.time).count(), text,
                 step.repeats > 1 ? fmt::format("  ({} times)", step.repeats) : "");
      if (!output.is_json()) return;
      check_step_count(steps.size(), path_);
      steps.push_back(step_json(step, text));
    });
    output.fields()["steps"] = std::move(steps);
  }

private:
  std::string path_;
};

class Diff final : public Reader {
public:
  void declare(Arguments& arguments) override {
    arguments.required("first", first_, trace_help);
    arguments.required("second", second_, "Another");
    arguments.flag("--writes", only_writes_, "Compare only the writes to config space and BARs");
    declare_discovery(arguments);
  }

  void run(Output& output) override {
    runtime::TraceDecoder first_decoder;
    runtime::TraceDecoder second_decoder;
    const auto first = load_steps(first_, first_decoder);
    const auto second = load_steps(second_, second_decoder);
    const auto differences = bus::compare_traces(first, second);
    Json& list = output.fields()["differences"] = Json::array();
    for (const bus::TraceDifference& each : differences) {
      const bus::TraceStep& step = (each.is_in_first ? first : second)[each.index];
      const std::string text = step_text(step, each.is_in_first ? first_decoder : second_decoder);
      output.say("{} line {:<7} {}", each.is_in_first ? '-' : '+', step.line, text);
      if (!output.is_json()) continue;
      list.push_back(step_json(step, text));
      list.back()["only_in"] = each.is_in_first ? "first" : "second";
    }
    if (!differences.empty()) fail(ErrorKind::check_failed, "the traces differ in {} steps", differences.size());
    output.say("The traces agree in all {} steps.", first.size());
  }

private:
  bool is_compared(TraceKind kind) const {
    if (only_writes_) return kind == TraceKind::bar_write || kind == TraceKind::config_write;
    return kind != TraceKind::open && kind != TraceKind::close && kind != TraceKind::stage &&
           kind != TraceKind::interrupt_wait && kind != TraceKind::usb;
  }

  std::vector<bus::TraceStep> load_steps(const std::string& path, runtime::TraceDecoder& decoder) const {
    std::vector<bus::TraceStep> steps;
    read_steps(path, decoder, [&](bus::TraceStep step) {
      if (!is_compared(step.record.kind)) return;
      check_step_count(steps.size(), path);
      if (step.record.kind != TraceKind::error) step.record.data = Bytes();
      steps.push_back(std::move(step));
    });
    return steps;
  }

  std::string first_;
  std::string second_;
  bool only_writes_ = false;
};

class Import final : public Command {
public:
  void declare(Arguments& arguments) override {
    arguments.required("file", path_, "The text of mmiotrace, or of ftrace with amdgpu's register events");
    arguments.required("--output", output_path_, "The trace to write");
  }

  void run(Output& output) override {
    if (is_same_file(path_, output_path_)) fail(ErrorKind::usage, "--output would overwrite the input");
    // Opened late, so that a file that is no trace leaves the output alone.
    std::optional<bus::TraceWriter> writer;
    std::uint64_t count = 0;
    const auto format = bus::read_any_trace(path_, [&](const bus::TraceRecord& record, std::uint64_t /*line*/) {
      if (!writer) writer.emplace(output_path_);
      writer->write(record);
      ++count;
    });
    if (!writer) fail(ErrorKind::bad_input, "{} has no records", path_);
    writer->flush();
    output.fields()["format"] = format;
    output.fields()["records"] = count;
    output.say("Wrote {} records from {} to {}", count, format, output_path_);
  }

private:
  static bool is_same_file(const std::string& left, const std::string& right) {
    struct stat first{};
    struct stat second{};
    return ::stat(left.c_str(), &first) == 0 && ::stat(right.c_str(), &second) == 0 && first.st_dev == second.st_dev &&
           first.st_ino == second.st_ino;
  }

  std::string path_;
  std::string output_path_;
};

class Replay final : public Command {
public:
  void declare(Arguments& arguments) override {
    arguments.required("file", path_, "A trace from `boot --trace`");
    arguments.optional("--firmware", options_.firmware_directory, "The linux-firmware tree that the boot used");
  }

  void run(Output& output) override {
    const auto target = runtime::Target::find("trace:" + path_, options_);
    std::optional<Error> failure;
    try {
      target
          ->boot(
              [&](std::string_view stage, std::string_view detail) { output.say("boot   {:<14} {}", stage, detail); })
          .close();
    } catch (const Error& error) {
      failure = error;
    }
    bus::ReplayFunction& replay = *target->replay();
    output.fields()["calls"] = replay.calls_matched();
    // Whatever the driver made of a divergence, that is the cause.
    replay.require_no_divergence();
    if (failure) throw Error(*failure);
    replay.require_finished();
    output.say("The driver made the same {} calls.", replay.calls_matched());
  }

private:
  std::string path_;
  OpenOptions options_;
};

} // namespace

std::unique_ptr<Command> make_trace_show() { return std::make_unique<Show>(); }
std::unique_ptr<Command> make_trace_diff() { return std::make_unique<Diff>(); }
std::unique_ptr<Command> make_trace_import() { return std::make_unique<Import>(); }
std::unique_ptr<Command> make_trace_replay() { return std::make_unique<Replay>(); }

} // namespace baregpu::cli
