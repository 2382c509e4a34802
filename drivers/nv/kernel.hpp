#pragma once

#include "drivers/nv/cubin.hpp"
#include "drivers/nv/qmd.hpp"
#include "drivers/nv/resources.hpp"

namespace baregpu::nv {

/// Generic addresses in these two ranges mean shared and local memory. No buffer lies this high.
inline constexpr std::uint64_t shared_window = 0x7294'0000'0000;
inline constexpr std::uint64_t local_window = 0x7293'0000'0000;

/// A kernel in device memory, and how its launches are described.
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
  struct BlockShape {
    std::array<std::uint32_t, 3> threads;
    std::uint32_t shared_bytes;
    bool operator==(const BlockShape&) const = default;
  };

  void describe_code(std::uint64_t address, std::uint64_t size);
  std::uint32_t warp_limit() const;
  void check_block(const BlockShape& shape) const;
  void check_parameters() const;
  void describe_block(const BlockShape& shape) const;

  const Family& family_;
  std::uint32_t warps_per_sm_;
  std::uint32_t number_;
  KernelNeeds needs_;
  Buffer image_;
  QmdField bank0_address_;
  std::uint32_t qmd_offset_ = 0;
  /// Bank 0 and then the QMD, with all but a launch's grid and arguments. A kernel's block rarely changes, so what
  /// follows from it stays here from one launch to the next.
  mutable Bytes description_;
  mutable std::optional<BlockShape> described_block_;
};

} // namespace baregpu::nv
