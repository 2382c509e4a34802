#include "drivers/nv/kernel.hpp"

#include "base/bits.hpp"
#include "base/fail.hpp"
#include "drivers/nv/assembler.hpp"

#include <algorithm>

namespace baregpu::nv {
namespace {

constexpr std::uint32_t warp_size = 32;
constexpr std::uint32_t max_stack_size = 512_KiB;
constexpr std::array<std::uint32_t, 3> max_grid = {0x7fff'ffff, 0xffff, 0xffff};
constexpr std::array<std::uint32_t, 3> max_block = {1024, 1024, 64};
constexpr std::uint32_t max_block_threads = 1024;
constexpr std::uint32_t bank_alignment = 256;

std::uint64_t volume(const std::array<std::uint32_t, 3>& size) { return std::uint64_t{size[0]} * size[1] * size[2]; }

/// The smallest split of L1 that holds `bytes`, or else the largest, as a QMD numbers them.
std::uint32_t shared_configuration(const Family& family, std::uint64_t bytes) {
  const auto sizes = family.shared_configurations;
  const auto fitting = std::ranges::lower_bound(sizes, ceil_div(bytes, 1_KiB));
  return ((fitting == sizes.end() ? sizes.back() : *fitting) / 4) + 1;
}

} // namespace

Program::Program(const Device& device, const Gpu& gpu, ByteView ptx, std::string_view kernel, std::uint32_t number)
    : family_(*gpu.family), warps_per_sm_(gpu.warps_per_sm), number_(number) {
  std::string_view text = as_text(ptx);
  if (text.ends_with('\0')) text.remove_suffix(1);
  const Bytes cubin = assemble(text, family_.sm);
  const KernelImage image(cubin, kernel, text, family_.sm);
  needs_ = image.needs();
  name = kernel;
  if (needs_.stack_size > max_stack_size) {
    fail(ErrorKind::unsupported, "'{}' needs {} bytes of local memory a thread; the limit is {}", name,
         needs_.stack_size, max_stack_size);
  }
  if (needs_.parameter_base < family_.bank0.size) {
    fail(ErrorKind::unsupported, "the assembler put the parameters of '{}' at {:#x}, not at {:#x}", name,
         needs_.parameter_base, family_.bank0.size);
  }
  for (const KernelNeeds::Parameter& parameter : needs_.parameters) {
    const bool may_be_pointer = parameter.size == sizeof(std::uint64_t);
    parameters.push_back(
        {parameter.size, may_be_pointer ? KernelParameter::Kind::unknown : KernelParameter::Kind::value});
  }

  image_ = device.allocate(image.size());
  image_.write(image.link(image_.address()));
  describe_code(image_.address() + image.code_offset(), image.code_size());
}

std::uint32_t Program::local_bytes() const {
  return needs_.stack_size == 0 ? 0 : align_up(needs_.stack_size + hw::nv_stack_reserve, 32);
}

void Program::describe_code(std::uint64_t address, std::uint64_t size) {
  const QmdLayout& layout = family_.qmd;
  qmd_offset_ = align_up(needs_.bank0_size, QmdLayout::alignment);
  description_.resize(qmd_offset_ + layout.size);
  store(description_, family_.bank0.shared_window, shared_window);
  store(description_, family_.bank0.local_window, local_window);
  store(description_, family_.bank0.stack_top, hw::nv_stack_top);

  const MutableBytes qmd = std::span(description_).subspan(qmd_offset_);
  for (const QmdSetting& setting : layout.settings) setting.field.write(qmd, setting.value);
  layout.sass_version.write(qmd, family_.sass_version);
  layout.program.write(qmd, address);
  layout.prefetch_address.write(qmd, address);
  layout.prefetch_size.write(qmd, std::min(size >> 8, layout.prefetch_size.max()));
  layout.register_count.write(qmd, needs_.register_count);
  layout.barrier_count.write(qmd, needs_.barrier_count);
  layout.local_size.write(qmd, local_bytes());
  layout.max_shared_configuration.write(qmd, shared_configuration(family_, UINT32_MAX));

  // Launches reuse the addresses of bank 0, so the constant cache may hold an earlier one's.
  const QmdBank bank0 = layout.bank(0);
  bank0_address_ = bank0.address;
  bank0.valid.write(qmd, 1);
  bank0.invalidate.write(qmd, 1);
  bank0.size.write(qmd, needs_.bank0_size);
  for (const KernelNeeds::Bank& bank : needs_.banks) {
    const QmdBank fields = layout.bank(bank.index);
    fields.valid.write(qmd, 1);
    fields.address.write(qmd, image_.address() + bank.offset);
    fields.size.write(qmd, bank.size);
  }
}

/// Each quarter of an SM has 16,384 registers, which it gives to whole warps in units of 256.
std::uint32_t Program::warp_limit() const {
  return std::min<std::uint32_t>(warps_per_sm_, 4 * (16384 / align_up(needs_.register_count * warp_size, 256)));
}

void Program::check_block(const BlockShape& shape) const {
  const auto& block = shape.threads;
  for (std::size_t axis = 0; axis < 3; ++axis) {
    if (block[axis] == 0 || block[axis] > max_block[axis]) {
      fail(ErrorKind::usage, "a block's {} is from 1 to {}, not {}", "xyz"[axis], max_block[axis], block[axis]);
    }
  }
  const auto limit = std::min<std::uint64_t>({max_block_threads, needs_.max_threads, warp_limit() * warp_size});
  if (volume(block) > limit) {
    fail(ErrorKind::usage, "'{}' runs in blocks of at most {} threads, not {}", name, limit, volume(block));
  }
  if (const auto& required = needs_.required_block; required && *required != block) {
    fail(ErrorKind::usage, "'{}' requires a block of {},{},{}", name, (*required)[0], (*required)[1], (*required)[2]);
  }
}

void Program::check_parameters() const {
  for (std::size_t index = 0; index < needs_.parameters.size(); ++index) {
    const auto [offset, size] = needs_.parameters[index];
    if (size > 8 || !std::has_single_bit(size) || offset % size != 0) {
      fail(ErrorKind::usage, "parameter {} of '{}' is a structure of {} bytes; pass a pointer to it", index, name,
           size);
    }
  }
}

void Program::describe_block(const BlockShape& shape) const {
  check_block(shape);
  check_parameters();
  const std::uint64_t own = align_up(needs_.shared_size - needs_.shared_reserved, 16) + shape.shared_bytes;
  if (own > family_.max_shared_bytes()) {
    fail(ErrorKind::usage, "'{}' would use {} bytes of shared memory; the limit is {}", name, own,
         family_.max_shared_bytes());
  }
  const QmdLayout& layout = family_.qmd;
  const MutableBytes qmd = std::span(description_).subspan(qmd_offset_);
  const std::uint64_t bytes = align_up(own + Family::system_shared_bytes, 256);
  const std::uint64_t resident_blocks = warp_limit() / ceil_div(volume(shape.threads), warp_size);
  layout.shared_size.write(qmd, bytes);
  layout.min_shared_configuration.write(qmd, shared_configuration(family_, bytes));
  layout.target_shared_configuration.write(qmd, shared_configuration(family_, bytes * resident_blocks));
  for (std::size_t axis = 0; axis < 3; ++axis) layout.block[axis].write(qmd, shape.threads[axis]);

  const hw::NvBank0& bank0 = family_.bank0;
  store(description_, bank0.block, shape.threads);
  if (bank0.dynamic_shared_size) store(description_, *bank0.dynamic_shared_size, shape.shared_bytes);
  described_block_ = shape;
}

hcq::Value Program::describe_launch(hcq::Encoding& out, const hcq::Dispatch& dispatch) const {
  const BlockShape shape{{dispatch.block.x, dispatch.block.y, dispatch.block.z}, dispatch.shared_bytes};
  if (shape != described_block_) describe_block(shape);
  const std::uint32_t bank0 = out.add_data(description_, bank_alignment);
  const std::uint32_t qmd = bank0 + qmd_offset_;
  for (std::uint32_t axis = 0; axis < 3; ++axis) {
    const hcq::Value count = dispatch.grid[axis];
    if (count.is_constant() && count.constant > max_grid[axis]) {
      fail(ErrorKind::usage, "a grid's {} is at most {}, not {}", "xyz"[axis], max_grid[axis], count.constant);
    }
    out.set_data(bank0 + family_.bank0.grid + (4 * axis), count, 4);
    family_.qmd.grid[axis].place(out, qmd, count);
  }
  for (std::size_t index = 0; index < needs_.parameters.size(); ++index) {
    const auto [offset, size] = needs_.parameters[index];
    out.set_data(bank0 + needs_.parameter_base + offset, dispatch.arguments[index], size);
  }
  bank0_address_.place(out, qmd, hcq::Encoding::data_address(bank0));
  return hcq::Encoding::data_address(qmd);
}

} // namespace baregpu::nv
