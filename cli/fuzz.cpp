#include "base/bits.hpp"
#include "base/fail.hpp"
#include "base/file.hpp"
#include "base/hash.hpp"
#include "base/text.hpp"
#include "cli/command.hpp"
#include "cli/fuzz_messages.hpp"
#include "fuzz/search.hpp"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <cctype>
#include <cstring>

namespace baregpu::cli {
namespace {

constexpr std::uint64_t default_runs = 1000;
constexpr std::uint64_t most_seconds = 1'000'000'000;
constexpr std::uint64_t longest_input = 256_MiB;
constexpr Duration shrinking_time = 30s;

std::string shell_word(std::string_view text) {
  const auto is_plain = [](unsigned char each) {
    return std::isalnum(each) != 0 || std::strchr("/._-", each) != nullptr;
  };
  if (std::ranges::all_of(text, is_plain)) return std::string(text);
  std::string word = "'";
  for (const char each : text) word += each == '\'' ? std::string("'\\''") : std::string(1, each);
  return word + "'";
}

class Fuzz final : public Command {
public:
  void declare(Arguments& arguments) override {
    arguments.flag("--list", lists_, "List the targets");
    arguments.optional("--target", target_name_, "What to fuzz: one of the list, or messages");
    arguments.number("--seed", seed_, "Chooses the inputs");
    arguments.number("--runs", runs_, "How many inputs to try; 0 for 1000, or with --seconds for no limit");
    arguments.number("--seconds", seconds_, "Stop after this long; 0 for no limit");
    arguments.number("--timeout", timeout_, "The CPU seconds after which one input counts as a hang");
    arguments.optional("--input", input_path_, "Run only this file, such as a saved finding");
    arguments.optional("--output-dir", output_folder_, "Where to save a finding, if not in the current folder");
    messages_.declare(arguments);
  }

  void run(Output& output) override {
    if (lists_) return list(output);
    if (!target_name_) fail(ErrorKind::usage, "give a --target; `baregpu fuzz --list` shows them");
    if (timeout_ == 0 || std::max(timeout_, seconds_) > most_seconds) {
      fail(ErrorKind::usage, "--timeout is at least 1, and it and --seconds are at most {}", most_seconds);
    }
    if (output_folder_ && output_folder_->empty()) fail(ErrorKind::usage, "the name of the output folder is empty");
    if (*target_name_ == MessageSearch::name) return send_messages(output);
    if (messages_.has_options()) fail(ErrorKind::usage, "only --target messages works on a device");
    const fuzz::Target& target = fuzz::find_target(*target_name_);
    output.fields()["target"] = target.name;
    if (input_path_) {
      repeat(target, output);
    } else {
      search(target, output);
    }
  }

private:
  fuzz::Limits limits() const { return {.time = std::chrono::seconds(timeout_)}; }

  static void list(Output& output) {
    Json& list = output.fields()["targets"] = Json::array();
    for (const fuzz::Target& target : fuzz::all_targets()) {
      output.say("{:<12} {}", target.name, target.description);
      list.push_back({{"name", target.name}, {"description", target.description}});
    }
    output.say("With --device, the target {} sends mutated SMU, PSP and GSP messages to it.", MessageSearch::name);
  }

  /// 0 for no limit.
  std::uint64_t most_runs() const { return runs_ == 0 && seconds_ == 0 ? default_runs : runs_; }

  void send_messages(Output& output) const {
    if (input_path_) fail(ErrorKind::usage, "messages come from --seed; `baregpu msg` sends a single one");
    output.fields()["target"] = MessageSearch::name;
    messages_.run({seed_, most_runs(), seconds_, output_folder_.value_or(".")}, output);
  }

  void repeat(const fuzz::Target& target, Output& output) const {
    const fuzz::Outcome outcome = fuzz::run_one(target, read_file(*input_path_, longest_input), limits());
    add_counts(outcome, output);
    if (outcome.finding) report(*outcome.finding, *input_path_, input_command(*input_path_), output);
    output.say("{}: the input is {}, with no finding", target.name, outcome.accepted != 0 ? "accepted" : "refused");
  }

  void search(const fuzz::Target& target, Output& output) const {
    fuzz::Search options{.seed = seed_, .limits = limits()};
    if (seconds_ != 0) options.duration = std::chrono::seconds(seconds_);
    if (most_runs() != 0) options.runs = most_runs();
    output.fields()["seed"] = seed_;
    const fuzz::Outcome outcome = fuzz::search(target, options);
    add_counts(outcome, output);
    const double cpu_seconds = output.fields()["cpu_seconds"];
    const double rate = static_cast<double>(outcome.accepted) / std::max(cpu_seconds, 1e-6);
    output.fields()["accepted_per_second"] = rate;
    output.say("{}: {} inputs, {} accepted, in {:.2f} CPU seconds ({:.0f} accepted a second): {}", target.name,
               outcome.runs, outcome.accepted, cpu_seconds, rate,
               outcome.finding ? "the last one fails" : "no finding");
    if (!outcome.finding) return;

    const std::optional<fuzz::Finding> shrunk = fuzz::shrink(target, *outcome.finding, limits(), shrinking_time);
    const fuzz::Finding& finding = shrunk ? *shrunk : *outcome.finding;
    const std::string folder = output_folder_.value_or(".");
    const std::string path = fmt::format("{}/fuzz-{}-{:08x}.bin", folder, target.name, crc32_of(finding.input));
    create_directories(folder);
    write_file(path, finding.input);
    if (!shrunk) {
      output.say("Saved as {}. It fails only after the inputs before it.", path);
      report(finding, path, command(fmt::format("--seed {} --runs {}", seed_, outcome.runs)), output);
    }
    output.say("Shrunk from {} to {} bytes, and saved as {}", outcome.finding->input.size(), finding.input.size(),
               path);
    report(finding, path, input_command(path), output);
  }

  static void add_counts(const fuzz::Outcome& outcome, Output& output) {
    output.fields()["runs"] = outcome.runs;
    output.fields()["accepted"] = outcome.accepted;
    output.fields()["cpu_seconds"] = std::chrono::duration<double>(outcome.cpu_time).count();
    output.fields()["findings"] = Json::array();
  }

  std::string command(std::string_view rest) const {
    const bool has_timeout = limits().time != fuzz::Limits().time;
    return fmt::format("baregpu fuzz --target {} {}{}", *target_name_, rest,
                       has_timeout ? fmt::format(" --timeout {}", timeout_) : "");
  }
  std::string input_command(const std::string& path) const { return command("--input " + shell_word(path)); }

  [[noreturn]] static void report(const fuzz::Finding& finding, const std::string& path, const std::string& command,
                                  Output& output) {
    output.fields()["findings"].push_back({{"kind", to_string(finding.failure)},
                                           {"message", finding.message},
                                           {"output", finding.output},
                                           {"file", path},
                                           {"size", finding.input.size()},
                                           {"command", command}});
    if (!finding.output.empty()) output.say("{}", trim(finding.output));
    output.say("To repeat it: {}", command);
    fail(ErrorKind::check_failed, "{}: {}", to_string(finding.failure), finding.message);
  }

  bool lists_ = false;
  std::optional<std::string> target_name_;
  std::uint64_t seed_ = 0;
  std::uint64_t runs_ = 0;
  std::uint64_t seconds_ = 0;
  std::uint64_t timeout_ = fuzz::Limits().time / 1s;
  std::optional<std::string> input_path_;
  std::optional<std::string> output_folder_;
  MessageSearch messages_;
};

} // namespace

std::unique_ptr<Command> make_fuzz() { return std::make_unique<Fuzz>(); }

} // namespace baregpu::cli
