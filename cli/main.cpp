#include "base/text.hpp"
#include "cli/command.hpp"

#include <baregpu/error.hpp>

#include <CLI/CLI.hpp>

#include <algorithm>
#include <span>

namespace baregpu::cli {
namespace {

int exit_status(ErrorKind kind) {
  switch (kind) {
  case ErrorKind::check_failed: return 1;
  case ErrorKind::usage:
  case ErrorKind::bad_input:
  case ErrorKind::firmware:
  case ErrorKind::io:
  case ErrorKind::unsupported: return 2;
  case ErrorKind::out_of_memory:
  case ErrorKind::timeout:
  case ErrorKind::device_fault:
  case ErrorKind::device_lost:
  case ErrorKind::unreachable: break;
  }
  return 3;
}

class ParserArguments final : public Arguments {
public:
  ParserArguments(CLI::App& parser, std::span<char*> words) : parser_(parser), words_(words) {}

  void flag(const std::string& name, bool& target, const std::string& help) override {
    parser_.add_flag_callback(name, [&target] { target = true; }, help);
  }
  void required(const std::string& name, std::string& target, const std::string& help) override {
    add(name, help, [&target](const std::string& text) { target = text; })->required();
  }
  void optional(const std::string& name, std::optional<std::string>& target, const std::string& help) override {
    add(name, help, [&target](const std::string& text) { target = text; });
  }
  void number(const std::string& name, std::uint64_t& target, const std::string& help) override {
    const auto store = [&target, name](const std::string& text) {
      const auto value = parse_unsigned(text);
      if (!value) throw CLI::ValidationError(name, "'" + text + "' is not a whole number");
      target = *value;
    };
    add(name, help, store)->type_name("NUMBER")->default_str(std::to_string(target));
  }
  void repeated(const std::string& name, std::vector<std::string>& target, const std::string& help) override {
    parser_.add_option(name, target, help);
  }
  void command_line(const std::string& name, std::vector<std::string>& target, const std::string& help) override {
    // CLI11 would take a word such as "[a,b]" for a list.
    const auto store = [&target, words = words_](const CLI::results_t& parsed) {
      const auto mark = std::find(words.begin(), words.end(), std::string_view("--"));
      target = mark == words.end() ? parsed : CLI::results_t(mark + 1, words.end());
      return true;
    };
    parser_.add_option(name, store, help)->expected(1, -1)->allow_extra_args();
  }

private:
  CLI::Option* add(const std::string& name, const std::string& help,
                   const std::function<void(const std::string&)>& store) {
    return parser_.add_option_function<std::string>(name, store, help);
  }

  CLI::App& parser_;
  std::span<char*> words_;
};

/// The program's commands, bound to one parser.
class CommandLine {
public:
  explicit CommandLine(std::span<char*> words) : words_(words) {
    root_.set_version_flag("--version", "baregpu " BAREGPU_VERSION);
    add_json_flag(root_);
    for (const CommandEntry& entry : all_commands()) add(entry);
  }

  /// The command to run; null if help or the version was asked for, and has been printed.
  Command* parse() {
    try {
      root_.parse(static_cast<int>(words_.size()), words_.data());
    } catch (const CLI::Success& request) {
      root_.exit(request);
      return nullptr;
    } catch (const CLI::ParseError& error) {
      throw Error(ErrorKind::usage, std::string(error.what()) + " (see --help)");
    }
    for (const auto& [parser, command] : commands_) {
      if (parser->parsed()) return command.get();
    }
    throw Error(ErrorKind::usage, "name a command (see --help)");
  }

private:
  static void add_json_flag(CLI::App& parser) {
    parser.add_flag_callback("--json", [] {}, "Print one JSON object");
    parser.require_subcommand(0, 1);
  }

  void add(const CommandEntry& entry) {
    const auto words = split(entry.name, ' ');
    CLI::App* parent = words.size() == 1 ? &root_ : root_.get_subcommand(std::string(words.front()));
    CLI::App* parser = parent->add_subcommand(std::string(words.back()), std::string(entry.summary));
    add_json_flag(*parser);
    if (entry.make == nullptr) return;
    commands_.emplace_back(parser, entry.make());
    ParserArguments arguments(*parser, words_);
    commands_.back().second->declare(arguments);
  }

  std::span<char*> words_;
  CLI::App root_{"GPU drivers in user space, with mock GPUs to test them on", "baregpu"};
  std::vector<std::pair<CLI::App*, std::unique_ptr<Command>>> commands_;
};

/// Looked for apart from the parser, so that a usage error is reported as JSON too.
bool wants_json(std::span<char*> words) {
  const auto end = std::find(words.begin(), words.end(), std::string_view("--"));
  return std::find(words.begin(), end, std::string_view("--json")) != end;
}

int run(int argc, char** argv) {
  const std::span words(argv, argc);
  Output output(wants_json(words));
  const auto failed = [&](ErrorKind kind, std::string_view message) {
    output.report_failure(to_string(kind), message);
    return output.failure_status().value_or(exit_status(kind));
  };
  try {
    CommandLine line(words);
    if (Command* command = line.parse()) {
      command->run(output);
      output.report_success();
    }
    return 0;
  } catch (const Error& error) {
    return failed(error.kind(), error.what());
  } catch (const std::bad_alloc&) {
    return failed(ErrorKind::out_of_memory, "the host is out of memory");
  } catch (const std::system_error& error) {
    return failed(ErrorKind::io, error.what());
  }
}

} // namespace
} // namespace baregpu::cli

int main(int argc, char** argv) { return baregpu::cli::run(argc, argv); }
