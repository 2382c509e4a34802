#pragma once

#include "drivers/nv/cubin.hpp"
#include "drivers/nv/qmd.hpp"
#include "drivers/nv/resources.hpp"

namespace baregpu::nv {

/// Generic addresses in these two ranges mean shared and local memory. No buffer lies this high.
inline constexpr std::uint64_t shared_window = 0x7294'0000'0000;
inline constexpr std::uint64_t local_window = 0x7293'0000'0000;

/// A kernel in device memory, with the part of its QMD that no launch changes.
class Program final : public hcq::LoadedKernel {
public:
  /// Assembles the PTX and uploads the kernel with its own copy of the module's variables.
  Program(const Device& device, const Gpu& gpu, ByteView ptx, std::string_view kernel, std::uint32_t number);

  /// Marks its launches, so that a fault can name it.
  std::uint32_t number() const { return number_; }
  /// What each thread needs; 0 if it has no stack.
  std::uint32_t local_bytes() const;

  /// Adds a launch's constant bank 0 and QMD to the data, and returns the address of the QMD.
  hcq::Value describe_launch(hcq::Encoding& out, const hcq::Dispatch& dispatch) const;

private:
  void describe_code(std::uint64_t address, std::uint64_t size);
  std::uint32_t warp_limit() const;
  void check_shape(const hcq::Dispatch& dispatch) const;
  std::uint32_t add_bank0(hcq::Encoding& out, const hcq::Dispatch& dispatch) const;
  void describe_shared_memory(MutableBytes qmd, const hcq::Dispatch& dispatch) const;

  const Family& family_;
  std::uint32_t warps_per_sm_;
  std::uint32_t number_;
  KernelNeeds needs_;
  Buffer image_;
  std::array<std::byte, QmdLayout::max_size> qmd_{};
};

} // namespace baregpu::nv
