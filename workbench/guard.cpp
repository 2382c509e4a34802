#include "workbench/guard.hpp"

#include "base/fail.hpp"
#include "runtime/target.hpp"

namespace baregpu::workbench {

bool is_real(const runtime::Target& target) { return target.replay() == nullptr && target.report() == nullptr; }

void require_card(const runtime::Target& target) {
  if (target.name() == "cpu") fail(ErrorKind::usage, "cpu is not a card: name one with --device, such as mock:gfx1100");
}

void require_writes_allowed(const runtime::Target& target, bool allowed, std::string_view action) {
  require_card(target);
  if (allowed || !is_real(target)) return;
  fail(ErrorKind::usage, "{} is not a mock, and {} changes it: add {} to go ahead", target.name(), action,
       allow_writes_flag);
}

} // namespace baregpu::workbench
