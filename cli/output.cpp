#include "base/fail.hpp"
#include "cli/command.hpp"

#include <nlohmann/json.hpp>

#include <cstdio>

namespace baregpu::cli {
namespace {

/// A write that fails leaves its mark on the stream, and is reported when the command has ended.
void print_line(std::string_view line) {
  std::fwrite(line.data(), 1, line.size(), stdout);
  std::fputc('\n', stdout);
  std::fflush(stdout);
}

bool is_output_lost() { return std::ferror(stdout) != 0; }

} // namespace

Output::Output(bool as_json) : as_json_(as_json), fields_(std::make_unique<Json>(Json{{"ok", true}})) {}
Output::~Output() = default;

void Output::say_line(std::string_view line) const {
  if (!as_json_) print_line(line);
}

void Output::report_success() {
  if (as_json_) print_json();
  if (is_output_lost()) fail(ErrorKind::io, "cannot write to standard output");
}

void Output::report_failure(std::string_view kind, std::string_view message) {
  if (as_json_ && !is_output_lost()) {
    fields()["ok"] = false;
    fields()["error"] = {{"kind", kind}, {"message", message}};
    print_json();
  }
  if (!as_json_ || is_output_lost()) fmt::print(stderr, "baregpu: {}\n", message);
}

void Output::print_json() {
  // File names and device replies need not be UTF-8.
  print_line(fields_->dump(2, ' ', false, Json::error_handler_t::replace));
}

} // namespace baregpu::cli
