#pragma once

#include "base/bytes.hpp"

namespace baregpu::am {

struct ArgumentMetadata {
  std::string kind; ///< ".value_kind", such as "global_buffer" or "hidden_block_count_x".
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
  std::uint64_t pointee_alignment = 1;
};

struct KernelMetadata {
  std::string symbol;
  std::vector<ArgumentMetadata> arguments;
  std::uint64_t max_block_size = 0;          ///< 0 if it is not stated.
  std::vector<std::uint64_t> required_block; ///< Empty if any shape will do.
};

/// Reads the MessagePack of a code object's NT_AMDGPU_METADATA note. Damage is ErrorKind::bad_input.
std::vector<KernelMetadata> parse_metadata(ByteView note);

} // namespace baregpu::am
