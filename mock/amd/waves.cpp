#include "mock/amd/waves.hpp"

#include "base/bits.hpp"
#include "base/log.hpp"
#include "hw/amd/interrupts.hpp"
#include "mock/amd/compute_die.hpp"
#include "mock/amd/interrupt_ring.hpp"
#include "mock/amdgcn/source_line.hpp"

namespace baregpu::mock::amd {
namespace {

constexpr std::uint64_t slice = 2'000'000;
constexpr std::uint64_t instructions_per_nanosecond = 64;
/// A card would run an endless kernel for seconds before its driver gave up, which is too much to emulate. So once one
/// workgroup has run this long, it goes on in small slices that each take much time.
constexpr std::uint64_t usual_endless_after = 150'000'000;
constexpr std::uint64_t endless_slice = 2'000;
constexpr Duration endless_slice_time = 100ms;

// From kfd_int_process_v11.c.
constexpr std::uint32_t error_encoding = 2;
constexpr std::uint32_t illegal_instruction_error = 1;
constexpr std::uint32_t memory_violation_error = 2;

constexpr std::uint64_t injected_fault_address = 0xdead'0000'0000;

/// "kernel NAME at FILE:LINE", as far as that is known. The kernel starts at `entry`.
std::string describe_source(const KernelSource* kernel, std::uint64_t entry, const amdgcn::Site& site) {
  if (kernel == nullptr) return "a kernel";
  const auto line = amdgcn::source_line(kernel->program, kernel->name, static_cast<std::int64_t>(site.pc - entry));
  return fmt::format("kernel {}{}", kernel->name, line ? " at " + *line : "");
}

class KernelMemory final : public amdgcn::Memory {
public:
  KernelMemory(Asic& asic, Hub& hub, unsigned vmid, std::uint64_t entry)
      : hub_(hub), vmid_(vmid), buffers_(asic.board.buffers), history_(asic.order.compute), entry_(entry),
        kernel_(buffers_.kernel_at(entry)) {}

  std::optional<amdgcn::Extent> translate(std::uint64_t address, Access access) override {
    const std::optional<amdgcn::Extent> mapped = Port(hub_, client(access)).extent(address, access);
    if (!mapped || access == Access::execute) return mapped;
    const BufferChecker::Region region = buffers_.region(address);
    // While a copy may be racing, each page is asked for and so sampled.
    const std::uint64_t page = align_down(address, 4_KiB);
    const std::uint64_t start = std::max({mapped->address, region.start, history_.has_rival() ? page : 0});
    const std::uint64_t end = history_.has_rival() ? std::min(region.end, page + 4_KiB) : region.end;
    return amdgcn::Extent{.address = start,
                          .size = std::min(mapped->size - (start - mapped->address), end - start),
                          .host = mapped->host + (start - mapped->address),
                          .written = region.written == nullptr ? nullptr : region.written + (start - region.start),
                          .is_flawed = region.is_flawed};
  }

  void note_access(std::uint64_t address, Access access, const amdgcn::Site& site) override {
    const auto who = [kernel = kernel_, entry = entry_, site] {
      return fmt::format("{} ({})", describe_source(kernel.get(), entry, site), amdgcn::describe(site, entry));
    };
    history_.note_access(who, address, 1, access == Access::write);
  }

  Complaint explain(std::uint64_t address, Access access) override {
    return buffers_.explain(address, access == Access::write);
  }

  Client client(Access access) const {
    return {"a kernel", access == Access::execute ? Client::sqc_instruction : Client::tcp, vmid_,
            Client::Blame::told_by_caller};
  }

private:
  Hub& hub_;
  unsigned vmid_;
  BufferChecker& buffers_;
  QueueHistory& history_;
  std::uint64_t entry_;
  std::shared_ptr<const KernelSource> kernel_;
};

} // namespace

void Waves::launch(const amdgcn::Dispatch& dispatch, unsigned vmid) {
  Launch launch{dispatch, vmid};
  const Options& options = asic_.card.options();
  if (dispatch.die == 0 && !options.faults.empty()) {
    const std::uint64_t number = ++asic_.board.dispatches;
    for (const Fault& fault : options.faults) {
      if (fault.number.value_or(1) != number) continue;
      if (fault.name == "hang") launch.injected = Injected::hang;
      if (fault.name == "vm-fault") launch.injected = Injected::vm_fault;
      if (fault.name == "illegal-instruction") launch.injected = Injected::illegal_instruction;
      if (fault.name == "link-drop-in-kernel") asic_.card.after(1ns, [&card = asic_.card] { card.drop_link(); });
    }
  }
  waiting_.push_back(launch);
}

bool Waves::is_endless() const {
  return running_ && (running_->injected == Injected::hang || instructions_in_group_ >= endless_after_);
}

void Waves::kill() {
  waiting_.clear();
  running_.reset();
  execution_.reset();
  has_faulted_ = false;
}

void Waves::start_next() {
  // Nothing orders dispatches that have no barrier between them.
  std::swap(waiting_[asic_.card.random().below(waiting_.size())], waiting_.back());
  running_ = waiting_.back();
  waiting_.pop_back();
  execution_ = asic_.emulator.start(running_->dispatch);
  instructions_in_group_ = 0;
  endless_after_ = asic_.card.options().fault_number("endless-after", 100'000).value_or(usual_endless_after);
}

void Waves::note_progress(std::uint64_t instructions) {
  const amdgcn::Site site = execution_->position();
  const bool was_endless = is_endless();
  instructions_in_group_ = std::exchange(group_, site.group) == site.group ? instructions_in_group_ + instructions : 0;
  if (is_endless() && !was_endless) {
    asic_.report.warning("endless-kernel", "the kernel at {:#x} does not seem to end; a wave is at {:#x} ({})",
                         running_->dispatch.program, site.pc, site.instruction);
  }
}

void Waves::note_finished() {
  const amdgcn::Counters& counters = execution_->counters();
  asic_.report.used("kernel arithmetic", Fidelity::exact);
  asic_.report.used("kernel timing", Fidelity::unmodelled);
  if (counters.matrix_instructions > 0) asic_.report.used("rounding in matrix instructions", Fidelity::approximate);
  if (counters.transcendental_instructions > 0) asic_.report.used("transcendental instructions", Fidelity::approximate);
  if (!log_enabled(LogLevel::info)) return;
  const auto kernel = asic_.board.buffers.kernel_at(running_->dispatch.program);
  log(LogLevel::info,
      "dispatch: kernel={} instructions={} matrix={} global_read={} global_written={} shared_read={} shared_written={} "
      "scratch={}",
      kernel == nullptr ? "?" : kernel->name, counters.instructions, counters.matrix_instructions,
      counters.global_read_bytes, counters.global_written_bytes, counters.shared_read_bytes,
      counters.shared_written_bytes, counters.scratch_bytes);
}

Duration Waves::run() {
  if (has_faulted_) throw Halt();
  if (!running_) start_next();
  asic_.board.buffers.settle();
  KernelMemory memory(asic_, die_.hub(), running_->vmid, running_->dispatch.program);
  switch (running_->injected) {
  case Injected::nothing: break;
  case Injected::hang: return 10 * endless_slice_time;
  case Injected::illegal_instruction:
    report_injected("an illegal instruction");
    stop_with_error(illegal_instruction_error);
  case Injected::vm_fault:
    report_injected("a page fault");
    die_.hub().raise_fault(memory.client(Access::write), injected_fault_address, Access::write,
                           Hub::FaultKind::invalid);
    has_faulted_ = true;
    throw Halt();
  }

  const bool was_endless = is_endless();
  const std::uint64_t before = execution_->counters().instructions;
  const amdgcn::Progress progress =
      execution_->run(memory, was_endless ? endless_slice : std::min(slice, endless_after_));
  const std::uint64_t instructions = execution_->counters().instructions - before;
  for (const amdgcn::Finding& finding : execution_->take_findings()) {
    asic_.report.violation(finding.rule, "{}", describe(finding.site, finding.message));
  }
  if (progress == amdgcn::Progress::faulted) {
    report(execution_->fault());
    // With the hub's default page on, a card may drop the access and leave only the interrupt to tell of it.
    const bool is_page_fault = execution_->fault().kind == amdgcn::FaultKind::page_fault;
    if (!is_page_fault || !asic_.card.options().has_fault("faults-pass")) stop(execution_->fault());
  }
  if (progress == amdgcn::Progress::running) {
    note_progress(instructions);
    if (was_endless) return endless_slice_time;
  } else {
    note_finished();
    running_.reset();
    execution_.reset();
  }
  return 1us + Duration(instructions / instructions_per_nanosecond);
}

std::string Waves::describe(const amdgcn::Site& site, std::string_view what) const {
  const std::uint64_t entry = running_->dispatch.program;
  return fmt::format("{}: {}", describe_source(asic_.board.buffers.kernel_at(entry).get(), entry, site), what);
}

void Waves::report_injected(std::string_view what) {
  const amdgcn::Site site = execution_->position();
  const std::string message = describe(site, fmt::format("{} was injected at {:#x}", what, site.pc));
  asic_.report.warning("injected-fault", "{}", message);
  asic_.board.buffers.note_fault(message);
}

void Waves::report(const amdgcn::Fault& fault) {
  using amdgcn::FaultKind;
  const std::string_view rule = fault.kind == FaultKind::unsupported    ? "unsupported-instruction"
                                : fault.kind == FaultKind::bad_dispatch ? "bad-dispatch"
                                : fault.kind == FaultKind::page_fault   ? "page-fault"
                                                                        : "kernel-fault";
  const std::string message = describe(fault.site, fault.message);
  asic_.report.violation(rule, "{}", message);
  asic_.board.buffers.note_fault(message);
}

void Waves::stop(const amdgcn::Fault& fault) {
  using amdgcn::FaultKind;
  if (fault.kind != FaultKind::page_fault) {
    stop_with_error(fault.kind == FaultKind::memory_violation ? memory_violation_error : illegal_instruction_error);
  }
  // The hub has raised the interrupt.
  has_faulted_ = true;
  throw Halt();
}

void Waves::stop_with_error(std::uint32_t type) {
  using namespace hw::amd;
  Interrupt interrupt{.source = GFX_11_0_0__SRCID__SQ_INTERRUPT_ID, .vmid = running_->vmid};
  if (asic_.generation.is_rdna) {
    interrupt.client = SOC21_IH_CLIENTID_GFX;
    interrupt.data = {type << 21, error_encoding << 6};
  } else {
    interrupt.client = SOC15_IH_CLIENTID_SE0SH;
    interrupt.node = compute_die_node(die_.number());
    interrupt.data = {error_encoding << 26, type << 4};
  }
  asic_.interrupts->raise(interrupt);
  has_faulted_ = true;
  throw Halt();
}

} // namespace baregpu::mock::amd
