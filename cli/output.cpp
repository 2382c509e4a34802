#include "cli/command.hpp"

#include <nlohmann/json.hpp>

#include <cstdio>

namespace baregpu::cli {

Output::Output(bool as_json) : as_json_(as_json), fields_(std::make_unique<Json>(Json{{"ok", true}})) {}
Output::~Output() = default;

void Output::say_line(std::string_view line) const {
  if (as_json_) return;
  fmt::print("{}\n", line);
  std::fflush(stdout);
}

void Output::report_success() {
  if (as_json_) print_json();
}

void Output::report_failure(std::string_view kind, std::string_view message) {
  if (!as_json_) {
    fmt::print(stderr, "baregpu: {}\n", message);
    return;
  }
  fields()["ok"] = false;
  fields()["error"] = {{"kind", kind}, {"message", message}};
  print_json();
}

void Output::print_json() {
  // File names and device replies need not be UTF-8.
  fmt::print("{}\n", fields_->dump(2, ' ', false, Json::error_handler_t::replace));
}

} // namespace baregpu::cli
