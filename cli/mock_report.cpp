#include "cli/mock_report.hpp"

#include "base/fail.hpp"

#include <nlohmann/json.hpp>

namespace baregpu::cli {
namespace {

Json show_findings(Output& output, std::string_view label, const std::vector<mock::Finding>& findings) {
  Json list = Json::array();
  for (const mock::Finding& finding : findings) {
    list.push_back({{"name", finding.name}, {"message", finding.message}, {"count", finding.count}});
    output.say("{}: {}: {}{}", label, finding.name, finding.message,
               finding.count > 1 ? fmt::format(" ({} times)", finding.count) : "");
  }
  return list;
}

} // namespace

void show_report(Output& output, const mock::Report& report) {
  output.fields()["violations"] = show_findings(output, "violation", report.violations());
  output.fields()["warnings"] = show_findings(output, "warning", report.warnings());
  Json fidelity{{"exact", Json::array()}, {"approximate", Json::array()}, {"unmodelled", Json::array()}};
  for (const auto& [feature, level] : report.features()) fidelity[std::string(to_string(level))].push_back(feature);
  output.fields()["fidelity"] = std::move(fidelity);
  output.say("The mock saw {} violations and {} warnings.", report.violations().size(), report.warnings().size());
}

void say_fidelity(Output& output, const mock::Report& report) {
  for (const auto wanted : {mock::Fidelity::exact, mock::Fidelity::approximate, mock::Fidelity::unmodelled}) {
    for (const auto& [feature, level] : report.features()) {
      if (level == wanted) output.say("{}: {}", to_string(level), feature);
    }
  }
}

void require_no_violation(const mock::Report& report) {
  if (report.violations().empty()) return;
  const mock::Finding& first = report.violations().front();
  fail(ErrorKind::check_failed, "the mock saw a violation: {}: {}", first.name, first.message);
}

} // namespace baregpu::cli
