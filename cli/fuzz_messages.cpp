#include "cli/fuzz_messages.hpp"

#include "base/fail.hpp"
#include "base/file.hpp"
#include "base/hash.hpp"
#include "cli/mock_report.hpp"
#include "fuzz/device/messages.hpp"
#include "runtime/target.hpp"
#include "workbench/guard.hpp"

#include <nlohmann/json.hpp>

#include <fcntl.h>
#include <unistd.h>

namespace baregpu::cli {
namespace {

constexpr int journal_version = 1;

/// One JSON object a line, each on the disk before add() returns. It only ever grows, since the run that follows a
/// hung host must not destroy what names the cause.
class Journal : Pinned {
public:
  explicit Journal(std::string path)
      : path_(std::move(path)), file_(::open(path_.c_str(), O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0666)) {
    if (!file_) fail_io();
    // A new file's name is in its folder, which must reach the disk too.
    const std::size_t slash = path_.rfind('/');
    const std::string folder = slash == std::string::npos ? "." : path_.substr(0, slash + 1);
    const FileDescriptor directory(::open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    if (!directory || ::fsync(directory.get()) != 0) fail_io();

    char last = '\n';
    const off_t size = ::lseek(file_.get(), 0, SEEK_END);
    if (size > 0 && ::pread(file_.get(), &last, 1, size - 1) == 1 && last != '\n') write("\n");
  }

  void add(const Json& entry) { write(entry.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n"); }

private:
  [[noreturn]] void fail_io() const {
    fail(ErrorKind::io, "cannot keep the journal {}: {}", path_, describe_errno(errno));
  }

  void write(std::string_view text) {
    while (!text.empty()) {
      const ssize_t written = ::write(file_.get(), text.data(), text.size());
      if (written < 0) fail_io();
      text.remove_prefix(written);
    }
    if (::fdatasync(file_.get()) != 0) fail_io();
  }

  std::string path_;
  FileDescriptor file_;
};

/// A mock calls a senseless message a violation. Those are the fuzzer's purpose, so they are kept apart from any that
/// the driver commits.
class Provocations {
public:
  explicit Provocations(const runtime::Target& target) : target_(target) {}

  void before_message() { before_ = counts(); }
  void after_message() {
    for (const auto& [rule, count] : counts()) {
      if (count > before_[rule]) provoked_[rule] += count - before_[rule];
    }
  }

  /// Nothing unless the target is a mock.
  std::optional<mock::Report> show(Output& output) const {
    const mock::Report* whole = target_.report();
    if (whole == nullptr) return std::nullopt;
    std::map<std::string, std::uint64_t> totals = counts();
    std::vector<mock::Finding> others = whole->violations();
    std::erase_if(others, [&](const mock::Finding& finding) {
      const auto found = provoked_.find(finding.name);
      return found != provoked_.end() && found->second >= totals[finding.name];
    });
    mock::Report rest(std::move(others), whole->warnings());
    for (const auto& [feature, fidelity] : whole->features()) rest.used(feature, fidelity);

    output.fields()["provoked"] = provoked_;
    for (const auto& [rule, count] : provoked_) output.say("provoked: {} ({} times)", rule, count);
    show_report(output, rest);
    return rest;
  }

private:
  std::map<std::string, std::uint64_t> counts() const {
    std::map<std::string, std::uint64_t> by_rule;
    if (const mock::Report* report = target_.report()) {
      for (const mock::Finding& finding : report->violations()) by_rule[finding.name] += finding.count;
    }
    return by_rule;
  }

  const runtime::Target& target_;
  std::map<std::string, std::uint64_t> before_;
  std::map<std::string, std::uint64_t> provoked_;
};

class Sender : Pinned {
public:
  Sender(runtime::Target& target, const std::string& journal_path, Output& output)
      : target_(target), journal_(journal_path), output_(output), provocations_(target) {}

  void run(const MessageSearch::Plan& plan, std::span<const std::string> patterns) {
    journal_.add({{"format", "baregpu-message-journal"},
                  {"version", journal_version},
                  {"device", target_.name()},
                  {"seed", plan.seed}});
    try {
      const Device device = target_.boot();
      send_all(device, plan, patterns);
      close(device);
    } catch (const Error&) {
      summarise();
      throw;
    }
    journal_.add({{"event", "end"}, {"messages", sent_}});
    if (const auto report = summarise()) require_no_violation(*report);
  }

private:
  void send_all(const Device& device, const MessageSearch::Plan& plan, std::span<const std::string> patterns) {
    fuzz::MessageFuzzer fuzzer(device, plan.seed, patterns);
    fuzzer.check_health();
    const Duration end = host_clock().now() + std::chrono::seconds(plan.seconds);
    while ((plan.runs == 0 || sent_ < plan.runs) && (plan.seconds == 0 || host_clock().now() < end)) send_one(fuzzer);
  }

  void send_one(fuzz::MessageFuzzer& fuzzer) {
    const fuzz::Message message = fuzzer.next();
    Json entry{{"event", "send"},           {"number", sent_ + 1},   {"to", to_string(message.processor)},
               {"name", message.kind.name}, {"id", message.kind.id}, {"payload", to_hex(message.payload)}};
    journal_.add(entry);
    ++sent_;
    provocations_.before_message();
    try {
      accepted_ += fuzzer.send(message).accepted ? 1 : 0;
      fuzzer.check_health();
    } catch (const Error& error) {
      provocations_.after_message();
      entry["event"] = "failure";
      entry["error"] = error.what();
      journal_.add(entry);
      entry.erase("event");
      output_.fields()["findings"].push_back(entry);
      throw error.within(fmt::format("the device failed at message {}, {}", sent_, message.kind.name));
    }
    provocations_.after_message();
  }

  /// Closing a mock reports all its violations, which summarise() sorts.
  static void close(const Device& device) {
    try {
      device.close();
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::check_failed) throw error.within("closing the device after the messages");
    }
  }

  std::optional<mock::Report> summarise() {
    output_.fields()["runs"] = sent_;
    output_.fields()["accepted"] = accepted_;
    output_.say("{}: {} sent, {} accepted", MessageSearch::name, sent_, accepted_);
    return provocations_.show(output_);
  }

  runtime::Target& target_;
  Journal journal_;
  Output& output_;
  Provocations provocations_;
  std::uint64_t sent_ = 0;
  std::uint64_t accepted_ = 0;
};

} // namespace

void MessageSearch::declare(Arguments& arguments) {
  arguments.optional("--device", device_, "For messages: where to send them (default: BAREGPU_DEVICE)");
  arguments.optional("--firmware", options_.firmware_directory, "For messages: a linux-firmware tree");
  arguments.optional("--trace", trace_path_, "For messages: record every access to the card in this file");
  arguments.optional("--journal", journal_path_, "For messages: the file that each is added to before it is sent");
  arguments.repeated("--only", patterns_, "For messages: send only those with such a name, even dangerous ones");
  arguments.flag(workbench::allow_writes_flag, allows_writes_, workbench::allow_writes_help);
}

bool MessageSearch::has_options() const {
  return device_ || journal_path_ || trace_path_ || !patterns_.empty() || options_.firmware_directory || allows_writes_;
}

void MessageSearch::run(const Plan& plan, Output& output) const {
  const auto target = runtime::Target::find(device_.value_or(""), options_);
  output.fields()["device"] = target->name();
  workbench::require_writes_allowed(*target, allows_writes_, "fuzzing its firmware");

  std::shared_ptr<bus::TraceWriter> trace;
  if (trace_path_) {
    trace = std::make_shared<bus::TraceWriter>(*trace_path_);
    target->trace_to([trace](const bus::TraceRecord& record) { trace->write(record); });
  }
  if (!journal_path_) create_directories(plan.folder);
  const std::string journal = journal_path_.value_or(plan.folder + "/fuzz-messages.jsonl");
  output.fields()["seed"] = plan.seed;
  output.fields()["journal"] = journal;
  output.fields()["findings"] = Json::array();
  output.say("The journal is {}. If the host hangs, its last line names the message.", journal);
  Sender(*target, journal, output).run(plan, patterns_);
  if (trace) trace->flush();
  if (target->replay() != nullptr) target->replay()->require_no_divergence();
}

} // namespace baregpu::cli
