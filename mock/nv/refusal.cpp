#include "mock/nv/refusal.hpp"

#include <baregpu/error.hpp>

namespace baregpu::mock::nv {

void throw_refusal(std::uint32_t code, std::string_view rule, fmt::string_view format, fmt::format_args args) {
  throw Refusal{std::string(rule), fmt::vformat(format, args), code};
}

std::optional<Refusal> attempt(Report& report, FunctionRef<void()> job) {
  Refusal refusal;
  try {
    job();
    return std::nullopt;
  } catch (const Refusal& thrown) {
    refusal = thrown;
  } catch (const Error& error) {
    refusal = {"malformed-data", error.what()};
  }
  if (!refusal.rule.empty()) report.violation(refusal.rule, "{}", refusal.message);
  return refusal;
}

} // namespace baregpu::mock::nv
