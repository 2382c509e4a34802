#pragma once

#include "base/pinned.hpp"

#include <fmt/core.h>
#include <nlohmann/json_fwd.hpp>

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace baregpu::cli {

using Json = nlohmann::ordered_json;

/// Binds a command's arguments to its members. A name without "--" is positional.
/// This keeps CLI11, which is slow to compile, in one file.
class Arguments : Pinned {
public:
  virtual ~Arguments() = default;
  virtual void flag(const std::string& name, bool& target, const std::string& help) = 0;
  virtual void required(const std::string& name, std::string& target, const std::string& help) = 0;
  virtual void optional(const std::string& name, std::optional<std::string>& target, const std::string& help) = 0;
  /// `target` holds the default.
  virtual void number(const std::string& name, std::uint64_t& target, const std::string& help) = 0;
  virtual void repeated(const std::string& name, std::vector<std::string>& target, const std::string& help) = 0;
  /// Another program's command line: the words after "--", exactly as they were given.
  virtual void command_line(const std::string& name, std::vector<std::string>& target, const std::string& help) = 0;
};

/// What a command prints: lines for people as it goes, or with --json one object at the end.
class Output : Pinned {
public:
  explicit Output(bool as_json);
  ~Output();

  bool is_json() const { return as_json_; }
  /// The object's members. Those set before a failure are printed with it.
  Json& fields() { return *fields_; }

  /// Prints a line, except with --json.
  template <typename... Args> void say(fmt::format_string<Args...> format, Args&&... args) const {
    say_line(fmt::format(format, std::forward<Args>(args)...));
  }

  /// For a command that passes on another program's status, in place of the one for its error's kind.
  void set_failure_status(int status) { failure_status_ = status; }
  std::optional<int> failure_status() const { return failure_status_; }

  /// ErrorKind::io if any of the output could not be written.
  void report_success();
  void report_failure(std::string_view kind, std::string_view message);

private:
  void say_line(std::string_view line) const;
  void print_json();

  bool as_json_;
  std::optional<int> failure_status_;
  std::unique_ptr<Json> fields_;
};

/// A command fails by throwing an Error, whose kind decides the exit status.
class Command : Pinned {
public:
  virtual ~Command() = default;
  virtual void declare(Arguments& arguments) = 0;
  virtual void run(Output& output) = 0;
};

struct CommandEntry {
  std::string_view name; ///< "boot", or "fw inspect" for a command in a group.
  std::string_view summary;
  std::unique_ptr<Command> (*make)(); ///< Null for a group, which is listed before its commands.
};

std::span<const CommandEntry> all_commands();

} // namespace baregpu::cli
