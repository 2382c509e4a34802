#include "workbench/session.hpp"

#include "base/fail.hpp"
#include "runtime/drivers.hpp"
#include "runtime/target.hpp"
#include "workbench/guard.hpp"
#include "workbench/shared_function.hpp"
#include "workbench/stages.hpp"

#include <linux/pci_regs.h>

#include <exception>
#include <utility>

namespace baregpu::workbench {
namespace {

/// A replay must make the choices that were made when it was recorded.
bool is_or_replays_a_card(const runtime::Target& target) {
  if (target.replay() == nullptr) return is_real(target);
  const std::string recorded = target.replay()->name();
  return recorded.starts_with("pci:") || recorded.starts_with("usb:");
}

} // namespace

Session::Session(runtime::Target& target, bool writes_allowed)
    : target_(target), may_write_(writes_allowed || !is_or_replays_a_card(target)) {
  require_card(target);
  function_ = std::make_shared<SharedFunction>(target.open_function(), may_write_);
}

bus::PciFunction& Session::function() const { return *function_; }

Probe& Session::probe() {
  if (probe_) return *probe_;
  const std::uint32_t vendor = function_->read_config(PCI_VENDOR_ID, 2);
  if (vendor == 0xffff) fail(ErrorKind::device_lost, "the link is down: config space reads as all ones");
  if (vendor != runtime::amd_vendor && vendor != runtime::nvidia_vendor) {
    fail(ErrorKind::unreachable, "{} is not an AMD or NVIDIA GPU: its vendor is {:04x}", target_.name(), vendor);
  }
  probe_ = vendor == runtime::amd_vendor ? make_amd_probe(function_) : make_nvidia_probe(function_);
  return *probe_;
}

CardState Session::state() {
  if (!state_) state_ = probe().find_state();
  return *state_;
}

void Session::boot(const std::optional<std::string>& until, const bus::StageObserver& observer,
                   FunctionRef<void(bool)> last_look) {
  BAREGPU_ASSERT(may_write_ && !device_);
  state();
  const auto run = [&](const bus::StageObserver& on_stage) {
    return target_.boot(std::make_unique<bus::ForwardingFunction>(function_), on_stage);
  };
  const bus::StageObserver on_stage = [&](std::string_view stage, std::string_view detail) {
    probe_->note_stage(stage);
    if (observer) observer(stage, detail);
  };
  bool has_looked = false;
  const auto look = [&](bool has_failed) {
    if (!std::exchange(has_looked, true)) last_look(has_failed);
  };
  // A driver cleans up while its error is on the way out.
  function_->before_reset = [&] {
    if (std::uncaught_exceptions() > 0) look(true);
  };
  state_ = CardState::booted;
  try {
    device_ = until ? boot_until(*until, run, on_stage, [&](std::string_view) { look(false); }) : run(on_stage);
  } catch (...) {
    function_->before_reset = nullptr;
    throw;
  }
  function_->before_reset = nullptr;
}

void Session::close() {
  if (const auto device = std::exchange(device_, std::nullopt)) device->close();
}

std::string Session::reset() {
  BAREGPU_ASSERT(may_write_ && state() != CardState::booted);
  std::string method = probe().reset();
  state_.reset();
  if (state() != CardState::cold) fail(ErrorKind::device_fault, "after a {}, {}", method, describe(state()));
  return method;
}

std::unique_ptr<Mailbox> Session::mailbox(Processor processor) {
  if (device_) return open_mailbox(*device_, processor);
  if (auto direct = probe().mailbox(processor)) return direct;
  fail(ErrorKind::usage, "the {} can be reached only after a whole boot", to_string(processor));
}

} // namespace baregpu::workbench
