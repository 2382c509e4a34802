#include "mock/nv/compute_engine.hpp"

#include "base/bits.hpp"
#include "base/log.hpp"
#include "hw/nv/methods.hpp"
#include "hw/nv/rm.hpp"

#include <baregpu/error.hpp>

namespace baregpu::mock::nv {
namespace {

constexpr std::uint64_t instructions_per_step = 200'000;
/// A kernel's time follows its warp instructions. Past this many they cost far more, so that a wait on an endless
/// kernel reaches its deadline within seconds of real time.
constexpr std::uint64_t cheap_instructions = 200'000'000;
constexpr Duration cheap_time = 2ns;
constexpr Duration dear_time = 2us;

/// Where the assembler's code looks in bank 0 for what the driver knows of a launch. NVIDIA does not publish this;
/// it is what other drivers and tools have found.
struct LaunchValues {
  std::uint32_t block, grid, stack_top;
  std::optional<std::uint32_t> windows; ///< Shared, then local.
};

LaunchValues launch_values(Generation generation) {
  if (generation == Generation::blackwell) return {0x360, 0x370, 0x37c, 0x2f0};
  if (generation == Generation::hopper) return {0, 0xc, 0x28, std::nullopt};
  return {0, 0xc, 0x28, 0x18};
}

/// For a site, a fault or a finding.
template <typename Event> std::string describe_thread(const Event& event) {
  return fmt::format("PTX line {}, block ({}, {}, {}), thread ({}, {}, {})", event.line, event.block[0], event.block[1],
                     event.block[2], event.thread[0], event.thread[1], event.thread[2]);
}

class KernelMemory final : public ptx::GlobalMemory {
public:
  KernelMemory(VirtualMemory& memory, BufferChecker& buffers, QueueHistory& history,
               std::shared_ptr<const Kernel> kernel)
      : memory_(memory), buffers_(buffers), history_(history), kernel_(std::move(kernel)) {}

  std::byte* page(std::uint64_t address, ptx::Access access) override {
    const bool writes = access == ptx::Access::write;
    try {
      return memory_.pointer(align_down(address, page_size), writes ? DmaAccess::write : DmaAccess::read);
    } catch (const Refusal& thrown) {
      refusal = thrown;
      return nullptr;
    }
  }

  void note_access(std::uint64_t address, ptx::Access access, const ptx::Site& site) override {
    // The kernel keeps the site's texts alive.
    const auto who = [kernel = kernel_, site] {
      const std::string source =
          site.source_file.empty() ? "" : fmt::format(" at {}:{}", site.source_file, site.source_line);
      return fmt::format("kernel {}{} ({:.120}, {})", kernel->name, source, site.instruction, describe_thread(site));
    };
    history_.note_access(who, address, 1, access == ptx::Access::write);
  }

  ptx::Region region(std::uint64_t address) override {
    const BufferChecker::Region found = buffers_.region(address);
    return {found.start, found.end, found.is_flawed, found.written};
  }

  Complaint explain(std::uint64_t address, ptx::Access access) override {
    return buffers_.explain(address, access == ptx::Access::write);
  }

  std::optional<Refusal> refusal;

private:
  VirtualMemory& memory_;
  BufferChecker& buffers_;
  QueueHistory& history_;
  std::shared_ptr<const Kernel> kernel_;
};

/// For a fault or a finding.
template <typename Event> std::string describe(const Event& event, const std::string& kernel) {
  return fmt::format("kernel {}, {}: {}", kernel, describe_thread(event), event.message);
}

Refusal refusal_for(const ptx::Fault& fault, const std::string& kernel, const KernelMemory& memory) {
  const bool is_unmapped =
      fault.cause == ptx::FaultCause::unmapped_read || fault.cause == ptx::FaultCause::unmapped_write;
  Refusal refusal = is_unmapped && memory.refusal ? *memory.refusal : Refusal{"kernel-fault"};
  if (refusal.page_fault) refusal.page_fault->address = fault.address;
  refusal.message = describe(fault, kernel);
  return refusal;
}

} // namespace

ComputeEngine::ComputeEngine(Board board, ShaderCaches& caches) : board_(board), caches_(caches) {
  for (const std::uint32_t method :
       {NVC6C0_NO_OPERATION, NVC6C0_PM_TRIGGER, NVC6C0_INVALIDATE_SKED_CACHES, NVC6C0_SEND_PCAS_A, NVC6C0_SEND_PCAS_B,
        NVC6C0_SET_SHADER_SHARED_MEMORY_WINDOW_A, NVC6C0_SET_SHADER_SHARED_MEMORY_WINDOW_B,
        NVC6C0_SET_SHADER_LOCAL_MEMORY_WINDOW_A, NVC6C0_SET_SHADER_LOCAL_MEMORY_WINDOW_B,
        NVC6C0_SET_SHADER_LOCAL_MEMORY_A, NVC6C0_SET_SHADER_LOCAL_MEMORY_B,
        NVC6C0_SET_SHADER_LOCAL_MEMORY_NON_THROTTLED_A, NVC6C0_SET_SHADER_LOCAL_MEMORY_NON_THROTTLED_B,
        NVC6C0_SET_SHADER_LOCAL_MEMORY_NON_THROTTLED_C}) {
    state_[method] = 0;
  }
}

bool ComputeEngine::execute(std::uint32_t method, std::uint32_t data) {
  switch (method) {
  case NVC6C0_WAIT_FOR_IDLE: return is_idle();
  case NVC6C0_INVALIDATE_SHADER_CACHES:
    if (!is_idle()) return false;
    [[fallthrough]];
  case NVC6C0_INVALIDATE_SHADER_CACHES_NO_WFI:
    invalidate(NVC6C0_INVALIDATE_SHADER_CACHES_INSTRUCTION.get(data) != 0,
               NVC6C0_INVALIDATE_SHADER_CACHES_CONSTANT.get(data) != 0,
               NVC6C0_INVALIDATE_SHADER_CACHES_DATA.get(data) != 0);
    return true;
  case NVC6C0_SEND_SIGNALING_PCAS2_B:
    switch (const std::uint32_t action = NVC6C0_SEND_SIGNALING_PCAS2_B_PCAS_ACTION.get(data)) {
    case NVC6C0_SEND_SIGNALING_PCAS2_B_PCAS_ACTION_SCHEDULE:
    case NVC6C0_SEND_SIGNALING_PCAS2_B_PCAS_ACTION_INVALIDATE_COPY_SCHEDULE:
    case NVC6C0_SEND_SIGNALING_PCAS2_B_PCAS_ACTION_PREFETCH_SCHEDULE:
    case NVC6C0_SEND_SIGNALING_PCAS2_B_PCAS_ACTION_INVALIDATE_PREFETCH_COPY_SCHEDULE:
      waiting_.push_back(std::uint64_t{state_[NVC6C0_SEND_PCAS_A]} << 8);
      return true;
    default: refuse(ROBUST_CHANNEL_GR_CLASS_ERROR, "unknown-method", "the mock has no PCAS action {}", action);
    }
  }
  const auto found = state_.find(method);
  if (found == state_.end()) {
    refuse(ROBUST_CHANNEL_GR_CLASS_ERROR, "unknown-method", "the mock's compute engine has no method {:#x}", method);
  }
  found->second = data;
  return true;
}

void ComputeEngine::invalidate(bool instructions, bool constants, bool data) {
  if (instructions) caches_.invalidate_instructions();
  if (constants) caches_.invalidate_constants();
  if (data) is_data_cache_stale_ = false;
}

std::uint64_t ComputeEngine::address(std::uint32_t upper_method) const {
  return join32(state_.at(upper_method), state_.at(upper_method + 4));
}

Duration ComputeEngine::step(VirtualMemory& memory, QueueHistory& history) {
  if (!running_) {
    std::swap(waiting_[board_.card.random().below(waiting_.size())], waiting_.back());
    const std::uint64_t next = waiting_.back();
    waiting_.pop_back();
    launch(memory, next);
  }
  if (running_->is_hung) return 1s;
  if (running_->grid) return run(memory, history);
  for (const Release& each : running_->qmd.releases) release(board_.card, memory, each);
  if (!running_->qmd.releases.empty()) history.note_signal();
  waiting_.insert(waiting_.end(), running_->qmd.dependents.begin(), running_->qmd.dependents.end());
  running_.reset();
  return 500ns;
}

void ComputeEngine::check_resources(const Qmd& qmd, const Kernel& kernel) const {
  const auto check = [&](std::string_view rule, std::string_view what, std::uint64_t granted, std::uint64_t needed) {
    if (granted < needed) refuse(rule, "{} needs {} {}, but its QMD grants {}", kernel.name, needed, what, granted);
  };
  check("qmd-registers", "registers", qmd.registers, kernel.registers);
  check("qmd-barriers", "barriers", qmd.barriers, kernel.barriers);
  check("qmd-shared-memory", "bytes of shared memory", qmd.shared_size, kernel.shared_size);
  check("qmd-local-memory", "bytes of stack", qmd.stack_size, kernel.stack_size);
  for (const auto& [index, length] : kernel.banks) {
    const bool is_bound = index < qmd.banks.size() && qmd.banks[index];
    check("qmd-constant-bank", fmt::format("bytes in constant bank {}", index), is_bound ? qmd.banks[index]->size : 0,
          std::max(length, 1U));
  }
}

void ComputeEngine::check_local_memory(VirtualMemory& memory, const Qmd& qmd) const {
  if (qmd.local_size == 0) return;
  const std::uint64_t start = address(NVC6C0_SET_SHADER_LOCAL_MEMORY_A);
  const std::uint64_t per_tpc = address(NVC6C0_SET_SHADER_LOCAL_MEMORY_NON_THROTTLED_A);
  const std::uint64_t needed = std::uint64_t{qmd.local_size} * 32 * board_.model.warps_per_sm * sms_per_tpc;
  if (per_tpc < needed || state_.at(NVC6C0_SET_SHADER_LOCAL_MEMORY_NON_THROTTLED_C) == 0) {
    refuse("local-memory", "{} bytes a thread need {} for each TPC, but {} are set", qmd.local_size, needed, per_tpc);
  }
  memory.translate(start, DmaAccess::write);
  memory.translate(start + (per_tpc * board_.model.tpcs) - 1, DmaAccess::write);
}

void ComputeEngine::check_launch_values(ByteView bank, const Kernel& kernel, const ptx::Launch& launch) const {
  const LaunchValues where = launch_values(board_.model.generation);
  const auto lacks = [&](std::string_view what, std::uint32_t offset) {
    refuse("launch-values", "{} reads {} from {:#x} in constant bank 0, where it is not", kernel.name, what, offset);
  };
  if (kernel.reads_block_size && load<ptx::Dim3>(bank, where.block) != launch.block)
    lacks("its block size", where.block);
  if (kernel.reads_grid_size && load<ptx::Dim3>(bank, where.grid) != launch.grid) lacks("its grid size", where.grid);
  const auto stack_top = load<std::uint32_t>(bank, where.stack_top);
  if (kernel.stack_size != 0 && (stack_top < kernel.stack_size || stack_top > 16_MiB))
    lacks("its stack", where.stack_top);
  if (!kernel.reads_windows) return;
  if (launch.shared_window == launch.local_window) refuse("launch-values", "the memory windows were never set");
  using Windows = std::array<std::uint64_t, 2>;
  const Windows windows{launch.shared_window, launch.local_window};
  if (where.windows && load<Windows>(bank, *where.windows) != windows) lacks("the windows", *where.windows);
}

void ComputeEngine::launch(VirtualMemory& memory, std::uint64_t qmd_address) {
  Qmd qmd = read_qmd(memory, qmd_address, board_.model);
  invalidate(qmd.invalidates_instructions, qmd.invalidates_constants, qmd.invalidates_data);
  if (std::exchange(is_data_cache_stale_, true)) {
    board_.report().warning("stale-data-cache", "a kernel may read what the L1 caches kept from an earlier one");
  }
  const std::shared_ptr<const Kernel> kernel = caches_.fetch_kernel(memory, qmd.program);
  check_resources(qmd, *kernel);
  check_local_memory(memory, qmd);
  Bytes bank_0;
  for (const auto& [index, length] : kernel->banks) {
    Bytes bank = caches_.fetch_constants(memory, *qmd.banks[index], length);
    if (index == 0) bank_0 = std::move(bank);
  }
  ptx::Launch launch{.kernel = kernel->name,
                     .parameters = copy_bytes(ByteView(bank_0).subspan(kernel->parameter_base)),
                     .grid = qmd.grid,
                     .block = qmd.block,
                     .shared_bytes = qmd.shared_size - std::min(qmd.shared_size, kernel->shared_reserved),
                     .shared_window = address(NVC6C0_SET_SHADER_SHARED_MEMORY_WINDOW_A),
                     .local_window = address(NVC6C0_SET_SHADER_LOCAL_MEMORY_WINDOW_A),
                     .variables = kernel->variables,
                     .seed = board_.card.random().next()};
  check_launch_values(bank_0, *kernel, launch);
  const bool is_empty = qmd.grid[0] == 0 || qmd.grid[1] == 0 || qmd.grid[2] == 0;
  try {
    running_ = {std::move(qmd), kernel, is_empty ? nullptr : kernel->module->start(std::move(launch))};
  } catch (const Error& error) {
    refuse("ptx-refused", "the mock cannot launch {}: {}", kernel->name, error.what());
  }
  inject_faults();
}

void ComputeEngine::inject_faults() {
  Card& card = board_.card;
  const std::uint64_t number = caches_.count_launch();
  const auto is_due = [&](std::string_view fault) { return card.options().fault_number(fault, 1) == number; };
  if (is_due("link-drop-in-kernel")) card.after(1ns, [&card] { card.drop_link(); });
  // Recovery makes a new channel group, which counts from 1 again. Each fault strikes only once.
  if (is_due("hang") && !board_.report().has_warning("injected-hang")) {
    board_.report().warning("injected-hang", "kernel {} was made endless", running_->kernel->name);
    running_->is_hung = true;
  }
  if (!is_due("illegal-instruction") || board_.report().has_warning("injected-fault")) return;
  const std::string message = fmt::format("kernel {}: an illegal instruction was injected at {:#x}",
                                          running_->kernel->name, running_->qmd.program);
  board_.report().warning("injected-fault", "{}", message);
  board_.buffers.note_fault(message);
  throw Refusal{.message = "illegal instruction"};
}

Duration ComputeEngine::run(VirtualMemory& memory, QueueHistory& history) {
  board_.buffers.settle();
  KernelMemory pages(memory, board_.buffers, history, running_->kernel);
  const ptx::Progress progress = running_->grid->run(pages, instructions_per_step);
  for (const ptx::Finding& finding : progress.findings) {
    const std::string message = describe(finding, running_->kernel->name);
    if (finding.is_error)
      board_.report().violation(finding.rule, "{}", message);
    else
      board_.report().warning(finding.rule, "{}", message);
  }
  if (progress.fault) {
    board_.buffers.note_fault(describe(*progress.fault, running_->kernel->name));
    throw refusal_for(*progress.fault, running_->kernel->name, pages);
  }
  running_->instructions += progress.instructions;
  if (progress.finished) {
    running_->grid.reset();
    const ptx::Traffic& traffic = progress.traffic;
    log(LogLevel::info,
        "dispatch: kernel={} instructions={} matrix={} global_read={} global_written={} shared_read={} "
        "shared_written={} scratch={}",
        running_->kernel->name, running_->instructions, traffic.matrix_instructions, traffic.global_read,
        traffic.global_written, traffic.shared_read, traffic.shared_written, traffic.local);
    board_.report().used("launch descriptors", Fidelity::exact);
    board_.report().used("kernel timing", Fidelity::unmodelled);
    if (traffic.matrix_instructions > 0) board_.report().used("rounding in matrix instructions", Fidelity::approximate);
    board_.report().used("machine code, run as its PTX", Fidelity::approximate);
    for (const std::string& name : running_->kernel->module->approximated())
      board_.report().used(name, Fidelity::approximate);
  }
  return 1us + (progress.instructions * (running_->instructions > cheap_instructions ? dear_time : cheap_time));
}

} // namespace baregpu::mock::nv
