#pragma once

#include "cli/command.hpp"
#include "mock/core/report.hpp"

namespace baregpu::cli {

/// Prints a mock's findings, and sets the fields `violations`, `warnings` and `fidelity`.
void show_report(Output& output, const mock::Report& report);
/// ErrorKind::check_failed, with the first violation, if there is any.
void require_no_violation(const mock::Report& report);

} // namespace baregpu::cli
