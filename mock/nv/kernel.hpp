#pragma once

#include "mock/nv/qmd.hpp"

namespace baregpu::mock::nv {

/// What the trailer behind a kernel's machine code says of it. The code itself is hashed, never decoded.
struct Kernel {
  std::string name;
  std::shared_ptr<ptx::Module> module;
  std::uint32_t registers = 0;
  std::uint32_t barriers = 0;
  std::uint32_t shared_size = 0;
  std::uint32_t shared_reserved = 0;
  std::uint32_t stack_size = 0;
  std::uint32_t parameter_base = 0;
  /// Lengths by index. Bank 0 is always there, and ends with the parameters.
  std::map<std::uint32_t, std::uint32_t> banks;
  std::vector<ptx::Variable> variables;
  /// Whether the module's code takes these from bank 0, where the driver must have put them.
  bool reads_block_size = false;
  bool reads_grid_size = false;
  bool reads_windows = false;
  /// The code and the trailer, as they were in memory.
  Bytes image;
};

/// The SMs' instruction and constant caches, which keep what they have fetched until they are invalidated.
class ShaderCaches {
public:
  explicit ShaderCaches(Board board) : board_(board) {}

  std::shared_ptr<const Kernel> fetch_kernel(VirtualMemory& memory, std::uint64_t address);
  Bytes fetch_constants(VirtualMemory& memory, const ConstantBank& bank, std::uint32_t size);
  void invalidate_instructions() { ++instruction_epoch_; }
  void invalidate_constants() { constants_.clear(); }
  /// The number of a launch among those of its channel group, from 1.
  std::uint64_t count_launch() { return ++launches_; }

private:
  struct Code {
    std::shared_ptr<const Kernel> kernel;
    std::uint64_t epoch = 0;
  };

  std::shared_ptr<const Kernel> read_kernel(VirtualMemory& memory, std::uint64_t address);
  std::shared_ptr<ptx::Module> module_of(std::string_view text);

  Board board_;
  std::map<std::uint64_t, Code> code_;
  std::uint64_t instruction_epoch_ = 0;
  std::uint64_t launches_ = 0;
  std::map<std::uint64_t, Bytes> constants_;
  /// Kernels of one module share it.
  std::map<std::string, std::weak_ptr<ptx::Module>, std::less<>> modules_;
};

} // namespace baregpu::mock::nv
