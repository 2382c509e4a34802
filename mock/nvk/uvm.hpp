#pragma once

#include "mock/nvk/objects.hpp"
#include "mock/nvk/page_tables.hpp"

namespace baregpu::mock::nvk {

/// One process's address space in NVIDIA's unified-memory driver, used for external ranges only.
/// Each failure is a Refusal with a status.
class Uvm : Pinned {
public:
  Uvm(Board board, Mmu& mmu, Heap& heap, Objects& objects)
      : heap_(heap), objects_(objects), tables_(board, mmu, heap) {}
  ~Uvm();

  void register_gpu(ByteView parameters);
  void register_address_space(ByteView parameters);
  void register_channel(ByteView parameters);
  void unregister_channel(ByteView parameters);
  void create_range(ByteView parameters);
  void map(ByteView parameters);
  void free(ByteView parameters);

private:
  struct Mapping {
    std::uint64_t address = 0;
    std::uint64_t size = 0;
    Physical start;
    std::shared_ptr<Allocation> memory;
  };

  struct Range {
    std::uint64_t size = 0;
    std::vector<Mapping> mappings = {};
  };

  struct Registration {
    std::shared_ptr<ChannelGroup> group;
    /// Where its group's context buffers are mapped; nothing for a copy channel.
    std::optional<std::uint64_t> context;
  };

  void check_gpu(ByteView uuid, bool needs_address_space) const;
  Range& add_range(std::uint64_t address, std::uint64_t size);
  void remove_range(std::uint64_t address);
  std::uint64_t map_context(ChannelGroup& group, std::uint64_t address, std::uint64_t room);

  Heap& heap_;
  Objects& objects_;
  PageTables tables_;
  bool has_gpu_ = false;
  std::shared_ptr<AddressSpace> space_;
  std::map<std::uint64_t, Range> ranges_;
  std::map<Handle, Registration> channels_;
};

} // namespace baregpu::mock::nvk
