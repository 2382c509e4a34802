// Fills the templates of the man page and of the shell completions from the program's own table of commands.

#include "base/file.hpp"
#include "base/text.hpp"
#include "cli/command.hpp"
#include "mock/chips.hpp"

#include <algorithm>
#include <cctype>

namespace baregpu::cli {
namespace {

struct Argument {
  enum class Kind { flag, required, optional, repeated, command_line } kind;
  std::string name;
  std::string help;

  bool is_option() const { return name.starts_with('-'); }
  bool takes_value() const { return is_option() && kind != Kind::flag; }
};

struct Described final : Arguments {
  void flag(const std::string& name, bool& /*target*/, const std::string& help) override {
    list.push_back({Argument::Kind::flag, name, help});
  }
  void required(const std::string& name, std::string& /*target*/, const std::string& help) override {
    list.push_back({Argument::Kind::required, name, help});
  }
  void optional(const std::string& name, std::optional<std::string>& /*target*/, const std::string& help) override {
    list.push_back({Argument::Kind::optional, name, help});
  }
  void number(const std::string& name, std::uint64_t& target, const std::string& help) override {
    list.push_back({Argument::Kind::optional, name, fmt::format("{} (default: {})", help, target)});
  }
  void repeated(const std::string& name, std::vector<std::string>& /*target*/, const std::string& help) override {
    list.push_back({Argument::Kind::repeated, name, help});
  }
  void command_line(const std::string& name, std::vector<std::string>& /*target*/, const std::string& help) override {
    list.push_back({Argument::Kind::command_line, name, help});
  }

  std::vector<Argument> list;
};

std::vector<Argument> arguments_of(const CommandEntry& entry) {
  Described described;
  if (entry.make != nullptr) entry.make()->declare(described);
  return described.list;
}

std::string replaced(std::string_view original, std::string_view from, std::string_view to) {
  std::string text(original);
  for (auto at = text.find(from); at != std::string::npos; at = text.find(from, at + to.size())) {
    text.replace(at, from.size(), to);
  }
  return text;
}

/// The program and its groups of commands, each with its full name and what can follow it.
struct Group {
  std::string name;
  std::vector<CommandEntry> members;
};

std::vector<Group> groups() {
  std::vector<Group> all{{"baregpu"}};
  for (const CommandEntry& entry : all_commands()) {
    const auto words = split(entry.name, ' ');
    const std::string parent = words.size() == 1 ? "baregpu" : fmt::format("baregpu {}", words.front());
    std::ranges::find(all, parent, &Group::name)->members.push_back({words.back(), entry.summary});
    if (entry.make == nullptr) all.push_back({fmt::format("baregpu {}", entry.name)});
  }
  return all;
}

std::string roff(std::string_view text) { return replaced(replaced(text, "\\", "\\e"), "-", "\\-"); }

std::string man_usage(const Argument& argument) {
  std::string value = argument.is_option() ? "value" : argument.name;
  std::ranges::transform(value, value.begin(), [](unsigned char letter) { return std::toupper(letter); });
  value = fmt::format("\\fI{}\\fR", roff(value));
  if (argument.kind == Argument::Kind::command_line) return fmt::format("\\fB\\-\\-\\fR {} ...", value);
  std::string usage = argument.is_option() ? fmt::format("\\fB{}\\fR", roff(argument.name)) : value;
  if (argument.takes_value()) usage += " " + value;
  if (argument.kind == Argument::Kind::repeated) usage += " ...";
  return argument.kind == Argument::Kind::required ? usage : "[" + usage + "]";
}

std::string man_commands() {
  std::vector<std::string> lines;
  for (const CommandEntry& entry : all_commands()) {
    if (entry.make == nullptr) continue;
    lines.push_back(fmt::format(".SS baregpu {}\n\\&{}.", roff(entry.name), roff(entry.summary)));
    for (const Argument& argument : arguments_of(entry)) {
      lines.push_back(fmt::format(".TP\n{}\n\\&{}", man_usage(argument), roff(argument.help)));
    }
  }
  return join(lines, "\n");
}

/// A table from each command to its options, or only to those that take a value.
std::vector<std::string> bash_options(bool only_with_value) {
  std::vector<std::string> lines;
  for (const CommandEntry& entry : all_commands()) {
    if (entry.make == nullptr) continue;
    std::vector<std::string> names;
    if (!only_with_value) names = {"--help", "--json"};
    for (const Argument& argument : arguments_of(entry)) {
      if (only_with_value ? argument.takes_value() : argument.is_option()) names.push_back(argument.name);
    }
    lines.push_back(fmt::format("    ['baregpu {}']='{}'", entry.name, join(names, " ")));
  }
  return lines;
}

std::string bash_words() {
  std::vector<std::string> lines = bash_options(false);
  for (const Group& group : groups()) {
    std::string names;
    for (const CommandEntry& member : group.members) names += fmt::format("{} ", member.name);
    lines.push_back(fmt::format("    ['{}']='{}--help'", group.name, names));
  }
  return join(lines, "\n");
}

std::string shell_quoted(std::string_view text) { return "'" + replaced(text, "'", "'\\''") + "'"; }

std::string zsh_specification(const Argument& argument) {
  std::string help = argument.help;
  for (const char special : {'\\', '[', ']', ':'})
    help = replaced(help, std::string{special}, std::string{'\\', special});
  std::string action = argument.name == "chip" ? "compadd -a chips" : "_files";
  if (argument.name == "--device") action = "compadd -a devices";
  const char* many = argument.kind == Argument::Kind::repeated ? "*" : "";
  if (argument.kind == Argument::Kind::command_line) return fmt::format("*::{}:_normal", help);
  if (!argument.is_option()) return fmt::format("{}:{}:{}", many, help, action);
  return fmt::format("{}{}[{}]{}", many, argument.name, help, argument.takes_value() ? ":value:" + action : "");
}

std::string zsh_cases() {
  std::vector<std::string> lines;
  for (const Group& group : groups()) {
    lines.push_back(fmt::format("    '{}') commands=(", group.name));
    for (const CommandEntry& member : group.members) {
      lines.push_back("      " + shell_quoted(fmt::format("{}:{}", member.name, member.summary)));
    }
    lines.emplace_back("    ) ;;");
  }
  for (const CommandEntry& entry : all_commands()) {
    if (entry.make == nullptr) continue;
    lines.push_back(fmt::format("    'baregpu {}') _arguments -S \\", entry.name));
    for (const Argument& argument : arguments_of(entry)) {
      lines.push_back(fmt::format("      {} \\", shell_quoted(zsh_specification(argument))));
    }
    lines.emplace_back("      $common; return ;;");
  }
  return join(lines, "\n");
}

std::string commands_that_take_a_chip() {
  std::vector<std::string> names;
  for (const CommandEntry& entry : all_commands()) {
    const std::vector<Argument> arguments = arguments_of(entry);
    if (arguments.empty() || arguments.front().name != "chip") continue;
    names.push_back("baregpu-" + replaced(entry.name, " ", "-"));
  }
  return join(names, " ");
}

std::string chips(std::string_view prefix) {
  std::vector<std::string> names;
  for (const auto& chip : mock::all_chips()) names.push_back(fmt::format("{}{}", prefix, chip.name));
  return join(names, " ");
}

std::string fill(std::string text, std::string_view version) {
  const std::pair<std::string_view, std::string> values[] = {
      {"@version@", std::string(version)},
      {"@chips@", chips("")},
      {"@devices@", "cpu usb:0 nvidia:0 " + chips("mock:")},
      {"@chip_commands@", commands_that_take_a_chip()},
      {"@man_commands@", man_commands()},
      {"@bash_words@", bash_words()},
      {"@bash_values@", join(bash_options(true), "\n")},
      {"@zsh_cases@", zsh_cases()},
  };
  for (const auto& [name, value] : values) text = replaced(text, name, value);
  return text;
}

} // namespace
} // namespace baregpu::cli

int main(int argc, char** argv) {
  using namespace baregpu;
  if (argc != 3) {
    fmt::print(stderr, "usage: describe_commands TEMPLATE VERSION\n");
    return 2;
  }
  constexpr std::uint64_t max_template_size = 1 << 20;
  fmt::print("{}", cli::fill(std::string(as_text(read_file(argv[1], max_template_size))), argv[2]));
}
