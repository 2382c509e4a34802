#pragma once

#include "mock/nv/kernel.hpp"

namespace baregpu::mock::nv {

/// An engine that channels can run on.
struct Engine {
  std::string name;
  std::uint32_t type = 0; ///< NV2080_ENGINE_TYPE_*
  std::uint32_t runlist = 0;

  /// The compute engine is there, and the copy engines that share its runlist.
  bool is_on_graphics_runlist() const { return runlist == 0; }
};

std::vector<Engine> engines_of(const Model& model);

struct AddressSpace {
  std::optional<Physical> root;
  /// The driver gives it a whole page directory, rather than sharing one with GSP.
  bool is_external = false;
  /// A kernel's page fault waits for the driver to mend it, and does not stop the channel.
  bool replays_faults = false;
};

/// A buffer of the graphics engine's that the driver has promoted.
struct ContextBuffer {
  std::optional<Physical> physical;
  std::optional<std::uint64_t> address;
};

/// What the graphics engine asks for.
struct ContextBufferNeed {
  std::string_view name;
  std::uint32_t id;       ///< NV2080_CTRL_GPU_PROMOTE_CTX_BUFFER_ID_*
  std::uint32_t property; ///< NV0080_CTRL_FIFO_GET_ENGINE_CONTEXT_PROPERTIES_ENGINE_ID_*
  std::uint32_t size;
  bool is_global;
  bool needs_initialising;
  bool needs_mapping;
};

std::span<const ContextBufferNeed> context_buffer_needs();

/// Channels that are scheduled together, share a context and fail together.
struct ChannelGroup {
  ChannelGroup(Board board, Engine its_engine) : engine(std::move(its_engine)), caches(board) {}

  Engine engine;
  std::shared_ptr<AddressSpace> space;
  std::map<std::uint32_t, ContextBuffer> buffers;
  ShaderCaches caches;
  bool has_failed = false;
  std::optional<PageFault> page_fault;
};

/// Refuses a context that lacks a buffer, or has one mapped wrongly. The golden context also needs the global ones.
void check_context(Mmu& mmu, const ChannelGroup& group, const AddressSpace& space, bool is_golden);

} // namespace baregpu::mock::nv
