#pragma once

#include "drivers/am/code_object.hpp"
#include "drivers/am/scratch.hpp"
#include "hcq/backend.hpp"

namespace baregpu::am {

/// A kernel in VRAM, and how to pass it its arguments.
class Kernel final : public hcq::LoadedKernel {
public:
  Kernel(const Device& device, const CodeObject& code, std::string_view kernel_name, const Chip& chip);

  const KernelDescriptor& descriptor() const { return descriptor_; }
  std::uint64_t descriptor_address() const { return descriptor_address_; }
  std::uint64_t entry_address() const { return descriptor_address_ + descriptor_.entry_offset; }
  /// For each thread, with room for a stack whose depth the compiler could not tell.
  std::uint32_t private_bytes() const { return private_bytes_; }
  std::uint32_t wave_size() const { return descriptor_.has(KernelDescriptor::wave32) ? 32 : 64; }

  /// Set if the kernel has private memory.
  std::shared_ptr<Scratch> scratch;

  struct Launch {
    hcq::Value arguments;
    std::uint32_t shared_bytes = 0;
  };
  /// Checks the shape of a dispatch and adds its arguments to the data of `out`.
  Launch prepare(hcq::Encoding& out, const hcq::Dispatch& dispatch, std::uint64_t queue_address) const;

  /// What goes into a place among the arguments.
  enum class Source {
    value,
    shared_offset,
    group_count,
    block_size,
    dimensions,
    dynamic_shared_bytes,
    private_aperture,
    shared_aperture,
    queue
  };

private:
  struct Argument {
    Source source;
    std::uint32_t index; ///< Of the parameter or the axis.
    std::uint32_t offset;
    std::uint32_t size;
    std::uint64_t alignment = 1;
  };

  void add_argument(const ArgumentMetadata& argument);
  void check_shape(const hcq::Dispatch& dispatch) const;

  KernelDescriptor descriptor_;
  Buffer image_;
  std::uint64_t descriptor_address_ = 0;
  std::uint32_t private_bytes_ = 0;
  std::uint32_t argument_bytes_ = 0;
  std::uint32_t max_shared_bytes_;
  std::uint64_t max_block_size_;
  std::vector<std::uint64_t> required_block_;
  std::vector<Argument> arguments_;
};

inline constexpr std::uint32_t max_block_size = 1024;

/// From 1 to 3: the last axis along which a dispatch may have more than one thread.
std::uint32_t dimensions_of(const hcq::Dispatch& dispatch);

} // namespace baregpu::am
