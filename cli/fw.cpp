#include "base/fail.hpp"
#include "base/hash.hpp"
#include "base/text.hpp"
#include "cli/command.hpp"
#include "fw/fetch.hpp"
#include "fw/formats.hpp"
#include "fw/verify.hpp"
#include "runtime/target.hpp"

#include <nlohmann/json.hpp>

#include <unistd.h>

namespace baregpu::cli {
namespace {

class Inspect final : public Command {
public:
  void declare(Arguments& arguments) override {
    arguments.required("FILE", path_, "A firmware file, discovery table or VBIOS, plain or packed by zstd or xz");
  }

  void run(Output& output) override {
    const Bytes bytes = fw::read_firmware_file(path_);
    const fw::Description description = describe(bytes);
    const std::string digest = to_hex(sha256(bytes));
    const fw::Pin* pin = fw::find_pin(bytes);

    Json& fields = output.fields();
    fields["format"] = description.format;
    fields["size"] = bytes.size();
    fields["sha256"] = digest;
    fields["pinned"] = pin != nullptr;
    fields["details"] = Json::object();
    fields["parts"] = Json::array();
    output.say("{:<24} {}", "format", description.format);
    output.say("{:<24} {}", "size", bytes.size());
    output.say("{:<24} {}", "sha256", digest);
    output.say("{:<24} {}", "pinned", pin != nullptr ? fmt::format("as {}", pin->name) : "no");
    for (const fw::Detail& detail : description.details) {
      fields["details"][detail.name] = detail.value;
      output.say("{:<24} {}", detail.name, detail.value);
    }
    output.say("\n{:<24} {:>10} {:>10}", "part", "offset", "size");
    for (const fw::Part& part : description.parts) {
      fields["parts"].push_back({{"name", part.name}, {"offset", part.offset}, {"size", part.size}});
      output.say("{:<24} {:>#10x} {:>10}", part.name, part.offset, part.size);
    }
  }

private:
  fw::Description describe(ByteView bytes) const {
    try {
      return fw::describe(bytes);
    } catch (const Error& error) {
      fail(ErrorKind::firmware, "{}: {}", path_, error.what());
    }
  }

  std::string path_;
};

class Verify final : public Command {
public:
  void declare(Arguments& arguments) override {
    arguments.optional("--firmware", directory_, "A linux-firmware tree, instead of the system's folders");
    arguments.repeated("--chip", chips_, "Require this chip's files, and check no others");
    arguments.flag("--strict", strict_, "Refuse files whose hash is not the pinned one");
  }

  void run(Output& output) override {
    fw::Source source = runtime::firmware_source(directory_);
    if (strict_) source.set_strict(true);
    output.fields()["release"] = fw::pinned_release();
    Json& files = output.fields()["files"] = Json::array();

    std::vector<std::string> problems;
    std::size_t found = 0;
    std::size_t unpinned = 0;
    for (const fw::FileReport& report : fw::verify(source, chips_)) {
      if (report.state == fw::FileState::missing && report.problem.empty()) continue;
      files.push_back({{"name", report.pin.name}, {"chip", report.pin.chip}, {"state", to_string(report.state)}});
      output.say("{:<8} {:<9} {}", report.pin.chip, to_string(report.state),
                 report.origin.empty() ? report.pin.name : report.origin);
      if (!report.problem.empty()) problems.push_back(report.problem);
      found += 1;
      unpinned += report.state == fw::FileState::unpinned ? 1 : 0;
    }
    if (!problems.empty()) fail(ErrorKind::firmware, "{}", join(problems, "; "));
    if (found == 0) fail(ErrorKind::firmware, "no firmware for a supported chip is in {}", source.describe());
    output.say("{} files are well formed", found);
    if (unpinned != 0) output.say("notice: {} differ from linux-firmware {}", unpinned, fw::pinned_release());
  }

private:
  std::optional<std::string> directory_;
  std::vector<std::string> chips_;
  bool strict_ = false;
};

/// A percentage that redraws itself on a terminal, and is gone afterwards.
class ProgressLine : Pinned {
public:
  explicit ProgressLine(const fw::Pin& pin) : pin_(pin) {}
  ~ProgressLine() {
    if (shown_) std::fputs("\r\x1b[K", stderr);
  }

  void show(std::uint64_t received) {
    const std::uint64_t percent = 100 * received / pin_.size;
    if (!on_terminal_ || shown_ == percent) return;
    shown_ = percent;
    fmt::print(stderr, "\r{:>3}% of {}", percent, pin_.name);
  }

private:
  const fw::Pin& pin_;
  bool on_terminal_ = ::isatty(STDERR_FILENO) != 0;
  std::optional<std::uint64_t> shown_;
};

class Fetch final : public Command {
public:
  void declare(Arguments& arguments) override {
    arguments.repeated("--chip", chips_, "Fetch this chip's files only");
    arguments.optional("--output", directory_, "The tree to fill, instead of the cache");
    arguments.optional("--url", url_, "The root of a linux-firmware tree, instead of " + fw::default_fetch_url());
  }

  void run(Output& output) override {
    const std::vector<fw::Pin> pins = fw::pins_of(chips_);
    if (!directory_) directory_ = fw::fetch_cache_directory();
    if (!directory_) fail(ErrorKind::usage, "there is no cache folder: set XDG_CACHE_HOME or give --output");
    fw::Fetcher fetcher(url_.value_or(fw::default_fetch_url()), *directory_);
    output.fields()["release"] = fw::pinned_release();
    output.fields()["directory"] = *directory_;
    Json& files = output.fields()["files"] = Json::array();
    for (const fw::Pin& pin : pins) {
      const std::string_view state = fetch(fetcher, pin) ? "fetched" : "present";
      files.push_back({{"name", pin.name}, {"chip", pin.chip}, {"state", state}});
      output.say("[{}/{}] {} {} ({})", files.size(), pins.size(), state, pin.name, format_size(pin.size));
    }
    output.say("{} holds {} files of linux-firmware {}", *directory_, pins.size(), fw::pinned_release());
  }

private:
  static bool fetch(fw::Fetcher& fetcher, const fw::Pin& pin) {
    ProgressLine line(pin);
    return fetcher.fetch(pin, [&](std::uint64_t received) { line.show(received); });
  }

  std::vector<std::string> chips_;
  std::optional<std::string> directory_;
  std::optional<std::string> url_;
};

} // namespace

std::unique_ptr<Command> make_fw_inspect() { return std::make_unique<Inspect>(); }
std::unique_ptr<Command> make_fw_verify() { return std::make_unique<Verify>(); }
std::unique_ptr<Command> make_fw_fetch() { return std::make_unique<Fetch>(); }

} // namespace baregpu::cli
