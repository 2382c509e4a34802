#pragma once

#include "hcq/backend.hpp"

#include <baregpu/command_list.hpp>

namespace baregpu::hcq {

/// Moves bytes between the host and memory that has no window. The host fills or empties one staging slot while the
/// copy engine works on the others.
class Transfer : Pinned {
public:
  explicit Transfer(Engine& engine);

  void upload(std::uint64_t address, ByteView data);
  void download(std::uint64_t address, MutableBytes out);

private:
  std::uint64_t slot_address(std::size_t slot) const { return staging_.address + (slot * slot_size_); }
  void copy(std::size_t slot, std::uint64_t destination, std::uint64_t source, std::uint64_t size);

  Engine& engine_;
  Staging staging_;
  std::uint64_t slot_size_;
  /// The last submission that uses each slot.
  std::vector<std::uint64_t> users_;
  std::size_t next_slot_ = 0;
  CommandList list_;
};

} // namespace baregpu::hcq
