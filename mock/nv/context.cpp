#include "mock/nv/context.hpp"

#include "base/bits.hpp"
#include "hw/nv/rm.hpp"

namespace baregpu::mock::nv {

std::vector<Engine> engines_of(const Model& model) {
  const std::uint32_t beside_graphics = model.generation == Generation::blackwell ? 4 : 2;
  std::vector<Engine> engines{{"GR0", NV2080_ENGINE_TYPE_GR0, 0}};
  for (std::uint32_t index = 0; index < beside_graphics + 3; ++index) {
    // Runlists are not numbered as their engines are.
    const std::uint32_t runlist = index < beside_graphics ? 0 : 8 + (2 * index);
    engines.push_back({fmt::format("CE{}", index), NV2080_ENGINE_TYPE_COPY0 + index, runlist});
  }
  return engines;
}

std::span<const ContextBufferNeed> context_buffer_needs() {
  // Which buffers need what is from NVIDIA's driver and nouveau. The sizes come from firmware, so these are made up.
  static constexpr auto needs = std::to_array<ContextBufferNeed>({
      {"main", NV2080_CTRL_GPU_PROMOTE_CTX_BUFFER_ID_MAIN,
       NV0080_CTRL_FIFO_GET_ENGINE_CONTEXT_PROPERTIES_ENGINE_ID_GRAPHICS, 0xa9700, false, true, true},
      {"patch", NV2080_CTRL_GPU_PROMOTE_CTX_BUFFER_ID_PATCH,
       NV0080_CTRL_FIFO_GET_ENGINE_CONTEXT_PROPERTIES_ENGINE_ID_GRAPHICS_PATCH, 0x4000, false, true, true},
      {"bundle", NV2080_CTRL_GPU_PROMOTE_CTX_BUFFER_ID_BUFFER_BUNDLE_CB,
       NV0080_CTRL_FIFO_GET_ENGINE_CONTEXT_PROPERTIES_ENGINE_ID_GRAPHICS_BUNDLE_CB, 0x3000, true, false, true},
      {"page pool", NV2080_CTRL_GPU_PROMOTE_CTX_BUFFER_ID_PAGEPOOL,
       NV0080_CTRL_FIFO_GET_ENGINE_CONTEXT_PROPERTIES_ENGINE_ID_GRAPHICS_PAGEPOOL_GLOBAL, 0x20000, true, false, true},
      {"attribute", NV2080_CTRL_GPU_PROMOTE_CTX_BUFFER_ID_ATTRIBUTE_CB,
       NV0080_CTRL_FIFO_GET_ENGINE_CONTEXT_PROPERTIES_ENGINE_ID_GRAPHICS_ATTRIBUTE_CB, 0x851200, true, false, true},
      {"RTV", NV2080_CTRL_GPU_PROMOTE_CTX_BUFFER_ID_RTV_CB_GLOBAL,
       NV0080_CTRL_FIFO_GET_ENGINE_CONTEXT_PROPERTIES_ENGINE_ID_GRAPHICS_RTV_CB_GLOBAL, 0x80000, true, false, true},
      {"FECS event", NV2080_CTRL_GPU_PROMOTE_CTX_BUFFER_ID_FECS_EVENT,
       NV0080_CTRL_FIFO_GET_ENGINE_CONTEXT_PROPERTIES_ENGINE_ID_GRAPHICS_FECS_EVENT, 0x10000, true, true, true},
      {"access map", NV2080_CTRL_GPU_PROMOTE_CTX_BUFFER_ID_PRIV_ACCESS_MAP,
       NV0080_CTRL_FIFO_GET_ENGINE_CONTEXT_PROPERTIES_ENGINE_ID_GRAPHICS_PRIV_ACCESS_MAP, 0x80000, true, true, false},
  });
  return needs;
}

void check_context(Mmu& mmu, const ChannelGroup& group, const AddressSpace& space, bool is_golden) {
  const std::string_view rule = is_golden ? "golden-context" : "graphics-context";
  if (!space.root) refuse("no-page-directory", "the channel's address space has no page directory");
  for (const ContextBufferNeed& need : context_buffer_needs()) {
    const auto found = group.buffers.find(need.id);
    if (need.is_global && !is_golden && found == group.buffers.end()) continue;
    const ContextBuffer buffer = found == group.buffers.end() ? ContextBuffer{} : found->second;
    if (need.needs_initialising && !buffer.physical && (is_golden || !need.is_global)) {
      refuse(rule, "the {} buffer has not been promoted with its physical address", need.name);
    }
    if (!buffer.address) {
      if (need.needs_mapping) refuse(rule, "the {} buffer has not been promoted with its virtual address", need.name);
      continue;
    }
    for (const std::uint64_t offset : {0U, need.size - 1}) {
      const Physical mapped =
          mmu.translate(*space.root, *buffer.address + offset, DmaAccess::read, "the context").physical;
      if (buffer.physical && mapped != *buffer.physical + offset) {
        refuse(rule, "the {} buffer's virtual address does not lead to its physical one", need.name);
      }
    }
  }
}

} // namespace baregpu::mock::nv
