#include "drivers/am/kernel.hpp"

#include "base/bits.hpp"
#include "base/fail.hpp"
#include "drivers/am/gfx.hpp"

#include <algorithm>

namespace baregpu::am {
namespace {

using Source = Kernel::Source;

constexpr std::uint64_t most_argument_bytes = 64_KiB;
constexpr std::uint64_t dynamic_stack_bytes = 8_KiB;

struct HiddenArgument {
  std::string_view kind;
  Source source;
  std::uint32_t axis = 0;
};

/// The others are left zero, which is right for offsets and remainders, and means "none" for the runtime's services.
constexpr HiddenArgument hidden_arguments[] = {
    {"hidden_block_count_x", Source::group_count, 0},
    {"hidden_block_count_y", Source::group_count, 1},
    {"hidden_block_count_z", Source::group_count, 2},
    {"hidden_group_size_x", Source::block_size, 0},
    {"hidden_group_size_y", Source::block_size, 1},
    {"hidden_group_size_z", Source::block_size, 2},
    {"hidden_grid_dims", Source::dimensions},
    {"hidden_dynamic_lds_size", Source::dynamic_shared_bytes},
    {"hidden_private_base", Source::private_aperture},
    {"hidden_shared_base", Source::shared_aperture},
    {"hidden_queue_ptr", Source::queue},
};

std::array<std::uint32_t, 3> axes_of(Dim3 block) { return {block.x, block.y, block.z}; }

void put(hcq::Encoding& out, std::uint32_t offset, hcq::Value value, std::uint32_t size) {
  if ((size == 4 || size == 8) && offset % 4 == 0) {
    out.set_data(offset, value, size);
    return;
  }
  // A small value, or a piece of a packed structure.
  for (std::uint32_t byte = 0; byte < size; ++byte) {
    const std::uint32_t at = offset + byte;
    out.set_data_bits(
        at - (at % 4), value,
        {.from = static_cast<std::uint8_t>(8 * byte), .width = 8, .to = static_cast<std::uint8_t>(8 * (at % 4))});
  }
}

} // namespace

std::uint32_t dimensions_of(const hcq::Dispatch& dispatch) {
  const auto is_flat = [&](std::size_t axis) {
    return axes_of(dispatch.block)[axis] == 1 && dispatch.grid[axis].is_constant() && dispatch.grid[axis].constant == 1;
  };
  if (!is_flat(2)) return 3;
  return is_flat(1) ? 1 : 2;
}

Kernel::Kernel(const Device& device, const CodeObject& code, std::string_view kernel_name, const Chip& chip)
    : descriptor_(code.descriptor()), max_shared_bytes_(chip.max_shared_bytes), max_block_size_(max_block_size) {
  name = kernel_name;
  if (descriptor_.shared_bytes > max_shared_bytes_ || descriptor_.argument_bytes > most_argument_bytes) {
    fail(ErrorKind::bad_input,
         "kernel '{}' has {} bytes of shared memory and {} of arguments; the limits are {} and {}", name,
         descriptor_.shared_bytes, descriptor_.argument_bytes, max_shared_bytes_, most_argument_bytes);
  }
  if (descriptor_.has(KernelDescriptor::private_segment_buffer) ||
      descriptor_.has(KernelDescriptor::flat_scratch_init)) {
    fail(ErrorKind::bad_input, "kernel '{}' sets up private memory as older chips do, and not as a {} does", name,
         chip.architecture);
  }
  const std::uint64_t stack = descriptor_.has(KernelDescriptor::dynamic_stack) ? dynamic_stack_bytes : 0;
  private_bytes_ = low32(std::min<std::uint64_t>(descriptor_.private_bytes + stack, UINT32_MAX));
  argument_bytes_ = descriptor_.argument_bytes;

  if (const auto& metadata = code.metadata()) {
    for (const ArgumentMetadata& argument : metadata->arguments) add_argument(argument);
    if (metadata->max_block_size != 0) max_block_size_ = std::min(max_block_size_, metadata->max_block_size);
    if (metadata->required_block.size() == 3) required_block_ = metadata->required_block;
  } else {
    takes_any_arguments = true;
  }

  image_ = device.allocate(code.image_size());
  image_.write(code.image_at(image_.address()));
  descriptor_address_ = image_.address() + code.descriptor_offset();
}

void Kernel::add_argument(const ArgumentMetadata& argument) {
  const bool hidden = argument.kind.starts_with("hidden_");
  const bool shared = argument.kind == "dynamic_shared_pointer";
  if (!fits_within(argument.offset, argument.size, most_argument_bytes) || arguments_.size() > most_argument_bytes ||
      (shared && (argument.size > 8 || argument.pointee_alignment - 1 >= max_shared_bytes_))) {
    fail(ErrorKind::bad_input, "kernel '{}' has a misplaced argument: {} bytes at {}", name, argument.size,
         argument.offset);
  }
  argument_bytes_ = std::max(argument_bytes_, low32(argument.offset + argument.size));

  if (hidden) {
    const auto* known = std::ranges::find(hidden_arguments, argument.kind, &HiddenArgument::kind);
    if (known != std::end(hidden_arguments)) {
      arguments_.push_back({known->source, known->axis, low32(argument.offset), std::min(low32(argument.size), 8U)});
    }
    return;
  }
  // An operand has 64 bits, so a larger structure is passed as several.
  const auto kind = argument.kind == "global_buffer" ? KernelParameter::Kind::pointer : KernelParameter::Kind::value;
  for (std::uint64_t done = 0; done < argument.size; done += 8) {
    const auto size = low32(std::min<std::uint64_t>(argument.size - done, 8));
    arguments_.push_back({shared ? Source::shared_offset : Source::value, low32(parameters.size()),
                          low32(argument.offset + done), size, argument.pointee_alignment});
    parameters.push_back({size, kind});
  }
}

void Kernel::check_shape(const hcq::Dispatch& dispatch) const {
  const std::array<std::uint32_t, 3> block = axes_of(dispatch.block);
  const bool axis_too_large = std::ranges::max(block) > max_block_size_;
  const std::uint64_t threads = axis_too_large ? 0 : std::uint64_t{block[0]} * block[1] * block[2];
  if (threads == 0 || threads > max_block_size_) {
    fail(ErrorKind::usage, "kernel '{}' takes blocks of 1 to {} threads, not {}x{}x{}", name, max_block_size_, block[0],
         block[1], block[2]);
  }
  if (!required_block_.empty() && !std::ranges::equal(block, required_block_)) {
    fail(ErrorKind::usage, "kernel '{}' was compiled for blocks of {}x{}x{}, not {}x{}x{}", name, required_block_[0],
         required_block_[1], required_block_[2], block[0], block[1], block[2]);
  }
  for (std::size_t axis = 0; axis < 3; ++axis) {
    if (dispatch.grid[axis].is_constant() && dispatch.grid[axis].constant > UINT32_MAX / block[axis]) {
      fail(ErrorKind::usage, "kernel '{}': {} blocks of {} are more than 2^32 - 1 threads along one axis", name,
           dispatch.grid[axis].constant, block[axis]);
    }
  }
}

Kernel::Launch Kernel::prepare(hcq::Encoding& out, const hcq::Dispatch& dispatch, std::uint64_t queue_address) const {
  check_shape(dispatch);
  // Scalar loads fetch whole cache lines.
  constexpr std::uint32_t line = 64;
  const std::uint64_t size =
      std::max<std::uint64_t>(argument_bytes_, takes_any_arguments ? 8 * dispatch.arguments.size() : 0);
  const std::uint32_t base = out.add_data(low32(align_up(std::max<std::uint64_t>(size, 1), line)), line);
  if (takes_any_arguments) {
    for (std::uint32_t index = 0; index < dispatch.arguments.size(); ++index) {
      out.set_data(base + (8 * index), dispatch.arguments[index], 8);
    }
  }

  std::uint64_t shared_bytes = std::uint64_t{descriptor_.shared_bytes} + dispatch.shared_bytes;
  const auto value_of = [&](const Argument& argument) -> hcq::Value {
    switch (argument.source) {
    case Source::value: return dispatch.arguments[argument.index];
    case Source::shared_offset: {
      // As in OpenCL, the caller gives the size of a __local array, and the kernel gets its place.
      const hcq::Value bytes = dispatch.arguments[argument.index];
      if (!bytes.is_constant()) fail(ErrorKind::usage, "the size of a shared array of '{}' must be a constant", name);
      const std::uint64_t start = align_up(shared_bytes, argument.alignment);
      shared_bytes = start + std::min<std::uint64_t>(bytes.constant, UINT32_MAX);
      return {start};
    }
    case Source::group_count: return dispatch.grid[argument.index];
    case Source::block_size: return {axes_of(dispatch.block)[argument.index]};
    case Source::dimensions: return {dimensions_of(dispatch)};
    case Source::dynamic_shared_bytes: return {shared_bytes - descriptor_.shared_bytes};
    case Source::private_aperture: return {private_aperture_high};
    case Source::shared_aperture: return {shared_aperture_high};
    case Source::queue: return {queue_address};
    }
    return {};
  };
  for (const Argument& argument : arguments_) put(out, base + argument.offset, value_of(argument), argument.size);

  if (shared_bytes > max_shared_bytes_) {
    fail(ErrorKind::usage, "kernel '{}' would need {} bytes of shared memory, of at most {}", name, shared_bytes,
         max_shared_bytes_);
  }
  return {hcq::Encoding::data_address(base), low32(shared_bytes)};
}

} // namespace baregpu::am
