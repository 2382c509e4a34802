#include "mock/core/report.hpp"

#include "base/log.hpp"
#include "base/text.hpp"

#include <algorithm>

namespace baregpu::mock {
namespace {

constexpr std::size_t messages_per_rule = 8;

bool contains(const std::vector<Finding>& findings, std::string_view name) {
  return std::ranges::find(findings, name, &Finding::name) != findings.end();
}

} // namespace

void Report::add(std::vector<Finding>& findings, std::string_view name, fmt::string_view format,
                 fmt::format_args args) {
  std::string message = fmt::vformat(format, args);
  std::size_t of_this_rule = 0;
  for (Finding& finding : findings) {
    if (finding.name == name && (finding.message == message || ++of_this_rule == messages_per_rule)) {
      ++finding.count;
      return;
    }
  }
  log(LogLevel::debug, "mock: {}: {}", name, message);
  findings.push_back({std::string(name), std::move(message)});
}

void Report::used(std::string_view feature, Fidelity fidelity) {
  if (const auto known = features_.find(feature); known != features_.end()) {
    known->second = std::max(known->second, fidelity);
  } else {
    features_.emplace(feature, fidelity);
  }
}

bool Report::has_violation(std::string_view name) const { return contains(violations_, name); }
bool Report::has_warning(std::string_view name) const { return contains(warnings_, name); }

std::string Report::describe_violations() const {
  std::vector<std::string> lines;
  for (const Finding& finding : violations_) lines.push_back(finding.name + ": " + finding.message);
  return join(lines, "\n");
}

std::string_view to_string(Fidelity fidelity) {
  switch (fidelity) {
  case Fidelity::exact: return "exact";
  case Fidelity::approximate: return "approximate";
  case Fidelity::unmodelled: break;
  }
  return "unmodelled";
}

} // namespace baregpu::mock
