#pragma once

#include "mock/nv/kernel.hpp"

namespace baregpu::mock::nv {

/// One channel's state in the compute engine. Launches that nothing orders run in a seeded order, as they may overlap
/// on a card.
class ComputeEngine {
public:
  ComputeEngine(Board board, ShaderCaches& caches);

  /// False if the method must wait until the engine is idle.
  bool execute(std::uint32_t method, std::uint32_t data);
  bool is_idle() const { return waiting_.empty() && !running_; }
  /// Does some of the work, and gives the time until the next step is due.
  Duration step(VirtualMemory& memory, QueueHistory& history);

private:
  struct Running {
    Qmd qmd;
    std::shared_ptr<const Kernel> kernel;
    std::unique_ptr<ptx::Grid> grid; ///< Null once it has finished.
    std::uint64_t instructions = 0;
    bool is_hung = false;
  };

  void invalidate(bool instructions, bool constants, bool data);
  void launch(VirtualMemory& memory, std::uint64_t qmd_address);
  void inject_faults();
  void check_resources(const Qmd& qmd, const Kernel& kernel) const;
  void check_local_memory(VirtualMemory& memory, const Qmd& qmd) const;
  void check_launch_values(ByteView bank, const Kernel& kernel, const ptx::Launch& launch) const;
  Duration run(VirtualMemory& memory, QueueHistory& history);
  std::uint64_t address(std::uint32_t upper_method) const;

  Board board_;
  ShaderCaches& caches_;
  std::map<std::uint32_t, std::uint32_t> state_;
  /// The addresses of QMDs. Each is read only when its turn comes.
  std::vector<std::uint64_t> waiting_;
  std::optional<Running> running_;
  bool is_data_cache_stale_ = false;
};

} // namespace baregpu::mock::nv
