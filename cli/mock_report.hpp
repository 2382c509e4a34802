#pragma once

#include "cli/command.hpp"
#include "mock/core/report.hpp"

namespace baregpu::cli {

/// Prints a mock's findings, and sets the fields `violations`, `warnings` and `fidelity`.
void show_report(Output& output, const mock::Report& report);

inline constexpr const char* fidelity_help =
    "On a mock, say what the run used that is exact, approximate or unmodelled";
/// For people; the JSON object always has it.
void say_fidelity(Output& output, const mock::Report& report);
/// ErrorKind::check_failed, with the first violation, if there is any.
void require_no_violation(const mock::Report& report);

} // namespace baregpu::cli
