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

std::array<std::uint32_t, 3> axes(Dim3 size) { return {size.x, size.y, size.z}; }
std::uint64_t volume(Dim3 size) { return std::uint64_t{size.x} * size.y * size.z; }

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
  for (const QmdSetting& setting : layout.settings) setting.field.write(qmd_, setting.value);
  layout.sass_version.write(qmd_, family_.sass_version);
  layout.program.write(qmd_, address);
  layout.prefetch_address.write(qmd_, address);
  layout.prefetch_size.write(qmd_, std::min(size >> 8, layout.prefetch_size.max()));
  layout.register_count.write(qmd_, needs_.register_count);
  layout.barrier_count.write(qmd_, needs_.barrier_count);
  layout.local_size.write(qmd_, local_bytes());
  layout.max_shared_configuration.write(qmd_, shared_configuration(family_, UINT32_MAX));

  // Launches reuse the addresses of bank 0, so the constant cache may hold an earlier one's.
  const QmdBank bank0 = layout.bank(0);
  bank0.valid.write(qmd_, 1);
  bank0.invalidate.write(qmd_, 1);
  bank0.size.write(qmd_, needs_.bank0_size);
  for (const KernelNeeds::Bank& bank : needs_.banks) {
    const QmdBank fields = layout.bank(bank.index);
    fields.valid.write(qmd_, 1);
    fields.address.write(qmd_, image_.address() + bank.offset);
    fields.size.write(qmd_, bank.size);
  }
}

/// Each quarter of an SM has 16,384 registers, which it gives to whole warps in units of 256.
std::uint32_t Program::warp_limit() const {
  return std::min<std::uint32_t>(warps_per_sm_, 4 * (16384 / align_up(needs_.register_count * warp_size, 256)));
}

void Program::check_shape(const hcq::Dispatch& dispatch) const {
  const auto block = axes(dispatch.block);
  for (std::size_t axis = 0; axis < 3; ++axis) {
    if (block[axis] == 0 || block[axis] > max_block[axis]) {
      fail(ErrorKind::usage, "a block's {} is from 1 to {}, not {}", "xyz"[axis], max_block[axis], block[axis]);
    }
    if (dispatch.grid[axis].is_constant() && dispatch.grid[axis].constant > max_grid[axis]) {
      fail(ErrorKind::usage, "a grid's {} is at most {}, not {}", "xyz"[axis], max_grid[axis],
           dispatch.grid[axis].constant);
    }
  }
  const auto limit = std::min<std::uint64_t>({max_block_threads, needs_.max_threads, warp_limit() * warp_size});
  if (volume(dispatch.block) > limit) {
    fail(ErrorKind::usage, "'{}' runs in blocks of at most {} threads, not {}", name, limit, volume(dispatch.block));
  }
  if (const auto& required = needs_.required_block; required && *required != block) {
    fail(ErrorKind::usage, "'{}' requires a block of {},{},{}", name, (*required)[0], (*required)[1], (*required)[2]);
  }
}

std::uint32_t Program::add_bank0(hcq::Encoding& out, const hcq::Dispatch& dispatch) const {
  const hw::NvBank0& layout = family_.bank0;
  const std::uint32_t bank = out.add_data(align_up(needs_.bank0_size, 16), bank_alignment);
  const auto block = axes(dispatch.block);
  for (std::uint32_t axis = 0; axis < 3; ++axis) {
    out.set_data(bank + layout.block + (4 * axis), {block[axis]}, 4);
    out.set_data(bank + layout.grid + (4 * axis), dispatch.grid[axis], 4);
  }
  out.set_data(bank + layout.shared_window, {shared_window}, 8);
  out.set_data(bank + layout.local_window, {local_window}, 8);
  out.set_data(bank + layout.stack_top, {hw::nv_stack_top}, 4);
  if (layout.dynamic_shared_size) out.set_data(bank + *layout.dynamic_shared_size, {dispatch.shared_bytes}, 4);

  for (std::size_t index = 0; index < needs_.parameters.size(); ++index) {
    const auto [offset, size] = needs_.parameters[index];
    if (size > 8 || !std::has_single_bit(size) || offset % size != 0) {
      fail(ErrorKind::usage, "parameter {} of '{}' is a structure of {} bytes; pass a pointer to it", index, name,
           size);
    }
    out.set_data(bank + needs_.parameter_base + offset, dispatch.arguments[index], size);
  }
  return bank;
}

void Program::describe_shared_memory(MutableBytes qmd, const hcq::Dispatch& dispatch) const {
  const std::uint64_t own = align_up(needs_.shared_size - needs_.shared_reserved, 16) + dispatch.shared_bytes;
  if (own > family_.max_shared_bytes()) {
    fail(ErrorKind::usage, "'{}' would use {} bytes of shared memory; the limit is {}", name, own,
         family_.max_shared_bytes());
  }
  const std::uint64_t bytes = align_up(own + Family::system_shared_bytes, 256);
  const std::uint64_t resident_blocks = warp_limit() / ceil_div(volume(dispatch.block), warp_size);
  family_.qmd.shared_size.write(qmd, bytes);
  family_.qmd.min_shared_configuration.write(qmd, shared_configuration(family_, bytes));
  family_.qmd.target_shared_configuration.write(qmd, shared_configuration(family_, bytes * resident_blocks));
}

hcq::Value Program::describe_launch(hcq::Encoding& out, const hcq::Dispatch& dispatch) const {
  check_shape(dispatch);
  const QmdLayout& layout = family_.qmd;
  const std::uint32_t bank0 = add_bank0(out, dispatch);
  const std::uint32_t offset = out.add_data(layout.size, QmdLayout::alignment);
  const MutableBytes qmd = out.data().subspan(offset, layout.size);
  std::copy_n(qmd_.begin(), layout.size, qmd.begin());
  describe_shared_memory(qmd, dispatch);
  const auto block = axes(dispatch.block);
  for (std::size_t axis = 0; axis < 3; ++axis) {
    layout.block[axis].write(qmd, block[axis]);
    layout.grid[axis].place(out, offset, dispatch.grid[axis]);
  }
  layout.bank(0).address.place(out, offset, hcq::Encoding::data_address(bank0));
  return hcq::Encoding::data_address(offset);
}

} // namespace baregpu::nv
