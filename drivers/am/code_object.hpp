#pragma once

#include "base/elf.hpp"
#include "drivers/am/chip.hpp"
#include "drivers/am/metadata.hpp"

namespace baregpu::am {

/// The 64 bytes at a kernel's ".kd" symbol, as LLVM's AMDHSAKernelDescriptor.h lays them out.
struct KernelDescriptor {
  /// The bits of `properties`. The first seven ask for scalar registers, which are filled in this order.
  enum Property : std::uint16_t {
    private_segment_buffer = 1 << 0,
    dispatch_pointer = 1 << 1,
    queue_pointer = 1 << 2,
    argument_pointer = 1 << 3,
    dispatch_id = 1 << 4,
    flat_scratch_init = 1 << 5,
    private_segment_size = 1 << 6,
    wave32 = 1 << 10,
    dynamic_stack = 1 << 11,
  };

  std::uint32_t shared_bytes = 0;
  std::uint32_t private_bytes = 0;
  std::uint32_t argument_bytes = 0;
  std::uint64_t entry_offset = 0; ///< From the descriptor, modulo 2^64.
  std::uint32_t rsrc1 = 0;
  std::uint32_t rsrc2 = 0;
  std::uint32_t rsrc3 = 0;
  std::uint16_t properties = 0;

  bool has(Property property) const { return (properties & property) != 0; }
};

/// One kernel of an AMDHSA code object of version 3 to 6, linked or not. Damage, and code for another architecture,
/// are ErrorKind::bad_input. The bytes must outlive it.
class CodeObject {
public:
  CodeObject(ByteView bytes, std::string_view kernel_name, const Chip& chip);

  const KernelDescriptor& descriptor() const { return descriptor_; }
  /// Empty if the file has no metadata for the kernel, as with some written in assembly.
  const std::optional<KernelMetadata>& metadata() const { return metadata_; }

  std::uint64_t image_size() const { return image_size_; }
  std::uint64_t descriptor_offset() const { return descriptor_offset_; }
  std::uint64_t entry_offset() const { return descriptor_offset_ + descriptor_.entry_offset; }
  /// The memory image, relocated for this address.
  Bytes image_at(std::uint64_t address) const;

private:
  void find_kernel(std::string_view name);
  void find_metadata(std::string_view name);

  ElfFile file_;
  ElfImage image_;
  std::vector<ElfRelocation> relocations_;
  std::uint64_t image_size_ = 0;
  std::uint64_t descriptor_offset_ = 0;
  KernelDescriptor descriptor_;
  std::optional<KernelMetadata> metadata_;
};

} // namespace baregpu::am
