#include "drivers/nv/graphics.hpp"

#include "base/bits.hpp"
#include "base/fail.hpp"
#include "hw/nv/methods.hpp"
#include "hw/nv/registers.hpp"
#include "hw/nv/rm.hpp"

#include <algorithm>

namespace baregpu::nv {
namespace {

using namespace hw::nv;

constexpr std::uint32_t golden_client_handle = 0xc1d0'0000;
constexpr std::uint32_t client_handle = 0xc1d0'0001;
constexpr std::uint32_t group_handle = 0xba5e'0010;
constexpr std::uint32_t context_share_handle = 0xba5e'0011;
constexpr std::uint32_t compute_object_handle = 0xba5e'0012;
constexpr std::uint32_t first_channel_handle = 0xba5e'0100; // The channel's id is added to these two.
constexpr std::uint32_t first_copy_object_handle = 0xba5e'0200;

// GSP keeps channel 0 for itself.
constexpr std::uint32_t golden_channel_id = 1;
constexpr std::uint32_t compute_channel_id = 2;
constexpr std::uint32_t copy_channel_id = 3;

struct ContextBuffer {
  std::uint32_t id;
  std::uint32_t size_index;
  /// Made once, with the golden context.
  bool shared = false;
  /// GSP fills it in, and so is told where it lies in VRAM.
  bool initialised = false;
  bool read_only = false;
};

constexpr ContextBuffer context_buffers[] = {
    {.id = NV2080_CTRL_GPU_PROMOTE_CTX_BUFFER_ID_MAIN,
     .size_index = NV0080_CTRL_FIFO_GET_ENGINE_CONTEXT_PROPERTIES_ENGINE_ID_GRAPHICS,
     .initialised = true},
    {.id = NV2080_CTRL_GPU_PROMOTE_CTX_BUFFER_ID_PATCH,
     .size_index = NV0080_CTRL_FIFO_GET_ENGINE_CONTEXT_PROPERTIES_ENGINE_ID_GRAPHICS_PATCH,
     .initialised = true},
    {.id = NV2080_CTRL_GPU_PROMOTE_CTX_BUFFER_ID_BUFFER_BUNDLE_CB,
     .size_index = NV0080_CTRL_FIFO_GET_ENGINE_CONTEXT_PROPERTIES_ENGINE_ID_GRAPHICS_BUNDLE_CB,
     .shared = true},
    {.id = NV2080_CTRL_GPU_PROMOTE_CTX_BUFFER_ID_PAGEPOOL,
     .size_index = NV0080_CTRL_FIFO_GET_ENGINE_CONTEXT_PROPERTIES_ENGINE_ID_GRAPHICS_PAGEPOOL_GLOBAL,
     .shared = true},
    {.id = NV2080_CTRL_GPU_PROMOTE_CTX_BUFFER_ID_ATTRIBUTE_CB,
     .size_index = NV0080_CTRL_FIFO_GET_ENGINE_CONTEXT_PROPERTIES_ENGINE_ID_GRAPHICS_ATTRIBUTE_CB,
     .shared = true},
    {.id = NV2080_CTRL_GPU_PROMOTE_CTX_BUFFER_ID_RTV_CB_GLOBAL,
     .size_index = NV0080_CTRL_FIFO_GET_ENGINE_CONTEXT_PROPERTIES_ENGINE_ID_GRAPHICS_RTV_CB_GLOBAL,
     .shared = true},
    {.id = NV2080_CTRL_GPU_PROMOTE_CTX_BUFFER_ID_FECS_EVENT,
     .size_index = NV0080_CTRL_FIFO_GET_ENGINE_CONTEXT_PROPERTIES_ENGINE_ID_GRAPHICS_FECS_EVENT,
     .shared = true,
     .initialised = true},
    {.id = NV2080_CTRL_GPU_PROMOTE_CTX_BUFFER_ID_PRIV_ACCESS_MAP,
     .size_index = NV0080_CTRL_FIFO_GET_ENGINE_CONTEXT_PROPERTIES_ENGINE_ID_GRAPHICS_PRIV_ACCESS_MAP,
     .shared = true,
     .initialised = true,
     .read_only = true},
    {.id = NV2080_CTRL_GPU_PROMOTE_CTX_BUFFER_ID_UNRESTRICTED_PRIV_ACCESS_MAP,
     .size_index = NV0080_CTRL_FIFO_GET_ENGINE_CONTEXT_PROPERTIES_ENGINE_ID_GRAPHICS_PRIV_ACCESS_MAP,
     .shared = true,
     .initialised = true,
     .read_only = true},
};

/// 0 if the chip has no such buffer.
std::uint64_t size_of(const ContextBuffer& buffer, const Inventory& inventory) {
  namespace info = NV2080_CTRL_INTERNAL_STATIC_GR_GET_CONTEXT_BUFFERS_INFO_PARAMS::engineContextBuffersInfo::engine;
  const std::uint64_t size = info::size[0][buffer.size_index].read(inventory.context_buffers);
  if (size == UINT32_MAX) return 0;
  // Real ones have about a megabyte, and the host zeroes them through the BAR.
  if (buffer.initialised && size > 64_MiB) {
    fail(ErrorKind::device_fault, "GSP asks for a context buffer of {} bytes", size);
  }
  // The main buffer ends with a header page for each possible subcontext.
  return buffer.id == NV2080_CTRL_GPU_PROMOTE_CTX_BUFFER_ID_MAIN ? align_up(size, 4_KiB) + (64 * 4_KiB) : size;
}

void describe_vram(MutableBytes descriptor, const mm::VramBlock& block, std::uint64_t size) {
  NV_MEMORY_DESC_PARAMS::base.write(descriptor, block.address().value);
  NV_MEMORY_DESC_PARAMS::size.write(descriptor, size);
  NV_MEMORY_DESC_PARAMS::addressSpace.write(descriptor, ADDR_FBMEM);
  NV_MEMORY_DESC_PARAMS::cacheAttrib.write(descriptor, NV_MEMORY_UNCACHED);
}

} // namespace

void Graphics::set_up() {
  signpost_ = memory_.zeroed_vram(sizeof(Signpost), Signpost::alignment);
  make_golden_context();
  client_.emplace(gsp_, client_handle, NV_VASPACE_ALLOCATION_FLAGS_IS_EXTERNALLY_OWNED);
  set_page_directory(*client_);

  // Without this the card stays at idle clocks for the first moments of each burst of work.
  Bytes boost(NV2080_CTRL_PERF_BOOST_PARAMS::size_of);
  NV2080_CTRL_PERF_BOOST_PARAMS::flags.write(
      boost, NV2080_CTRL_PERF_BOOST_FLAGS_CMD.make(NV2080_CTRL_PERF_BOOST_FLAGS_CMD_BOOST_TO_MAX) |
                 NV2080_CTRL_PERF_BOOST_FLAGS_CUDA.make(NV2080_CTRL_PERF_BOOST_FLAGS_CUDA_YES));
  NV2080_CTRL_PERF_BOOST_PARAMS::duration.write(boost, NV2080_CTRL_PERF_BOOST_DURATION_INFINITE);
  client_->subdevice.control(NV2080_CTRL_CMD_PERF_BOOST, boost, "raising the clocks");
}

/// GSP makes the golden context when the first graphics or compute object is created.
void Graphics::make_golden_context() {
  const RmClient& client = golden_client_.emplace(gsp_, golden_client_handle, NV_VASPACE_ALLOCATION_FLAGS_NONE);
  lend_page_tables(client);
  const Mapping& ring = *golden_holdings_.mappings.emplace_back(memory_.allocate(4_KiB, hcq::Use::commands));
  const OpenChannel channel = create_channel(client.device,
                                             {.id = golden_channel_id,
                                              .ring = ring.address(),
                                              .entries = 4_KiB / NVC56F_GP_ENTRY__SIZE,
                                              .address_space = client.address_space.handle(),
                                              .privileged = true},
                                             golden_holdings_);
  promote_context(client, channel.object, true, golden_holdings_);
  channel.object.create(compute_object_handle, chip_.family.compute_class, {}, "making the golden context");
  channel.object.free("freeing the golden context's channel");
}

/// GSP maps buffers of its own in a fixed range, and must be given the directories above that range.
void Graphics::lend_page_tables(const RmClient& client) {
  namespace request = NV90F1_CTRL_VASPACE_COPY_SERVER_RESERVED_PDES_PARAMS;
  const std::span<const mm::Level> levels = memory_.levels();
  const std::size_t last_level =
      std::ranges::find(levels, std::countr_zero(SPLIT_VAS_SERVER_RM_MANAGED_VA_SIZE), &mm::Level::shift) -
      levels.begin();
  const std::vector<mm::VramAddress> tables = memory_.pin_tables({SPLIT_VAS_SERVER_RM_MANAGED_VA_START}, last_level);

  Bytes parameters(request::size_of);
  request::pageSize.write(parameters, SPLIT_VAS_SERVER_RM_MANAGED_VA_SIZE);
  request::virtAddrLo.write(parameters, SPLIT_VAS_SERVER_RM_MANAGED_VA_START);
  request::virtAddrHi.write(parameters, SPLIT_VAS_SERVER_RM_MANAGED_VA_START + SPLIT_VAS_SERVER_RM_MANAGED_VA_SIZE - 1);
  request::numLevelsToCopy.write(parameters, tables.size());
  for (std::uint32_t level = 0; level < tables.size(); ++level) {
    request::levels::physAddress[level].write(parameters, tables[level].value);
    request::levels::size[level].write(parameters, levels[level].entry_bytes << levels[level].index_bits);
    request::levels::aperture[level].write(parameters, GMMU_APERTURE_VIDEO);
    request::levels::pageShift[level].write(parameters, levels[level].shift);
  }
  client.address_space.control(NV90F1_CTRL_CMD_VASPACE_COPY_SERVER_RESERVED_PDES, parameters,
                               "sharing the page directories");
}

void Graphics::set_page_directory(const RmClient& client) {
  namespace request = NV0080_CTRL_DMA_SET_PAGE_DIRECTORY_PARAMS;
  Bytes parameters(request::size_of);
  request::physAddress.write(parameters, memory_.root().value);
  request::numEntries.write(parameters, 1U << memory_.levels().front().index_bits);
  request::flags.write(parameters, NV0080_CTRL_DMA_SET_PAGE_DIRECTORY_FLAGS_APERTURE.make(
                                       NV0080_CTRL_DMA_SET_PAGE_DIRECTORY_FLAGS_APERTURE_VIDMEM));
  request::hVASpace.write(parameters, client.address_space.handle());
  client.device.control(NV0080_CTRL_CMD_DMA_SET_PAGE_DIRECTORY, parameters, "setting the page directory");
}

Graphics::OpenChannel Graphics::create_channel(const RmObject& parent, const ChannelRequest& request,
                                               Holdings& holdings) {
  namespace channel = NV_CHANNEL_ALLOC_PARAMS;
  constexpr std::uint32_t saved_state_size = 512; // The start of the instance block.
  constexpr std::uint32_t ids_per_page = NVOS04_FLAGS_CHANNEL_USERD_INDEX_VALUE.max() + 1;
  Bytes parameters(channel::size_of);
  channel::gpFifoOffset.write(parameters, request.ring);
  channel::gpFifoEntries.write(parameters, request.entries);
  channel::hVASpace.write(parameters, request.address_space);
  channel::hContextShare.write(parameters, request.context_share);
  channel::engineType.write(parameters, NV2080_ENGINE_TYPE_GRAPHICS);
  // The host chooses the channel's id, and passes it as a place in a table of USERD pages.
  channel::flags.write(parameters, NVOS04_FLAGS_PRIVILEGED_CHANNEL.make(request.privileged) |
                                       NVOS04_FLAGS_CHANNEL_USERD_INDEX_VALUE.make(request.id % ids_per_page) |
                                       NVOS04_FLAGS_CHANNEL_USERD_INDEX_PAGE_VALUE.make(request.id / ids_per_page) |
                                       NVOS04_FLAGS_CHANNEL_USERD_INDEX_PAGE_FIXED.make(1));
  channel::internalFlags.write(parameters,
                               NV_KERNELCHANNEL_ALLOC_INTERNALFLAGS_PRIVILEGE.make(
                                   request.privileged ? NV_KERNELCHANNEL_ALLOC_INTERNALFLAGS_PRIVILEGE_ADMIN
                                                      : NV_KERNELCHANNEL_ALLOC_INTERNALFLAGS_PRIVILEGE_USER) |
                                   NV_KERNELCHANNEL_ALLOC_INTERNALFLAGS_ERROR_NOTIFIER_TYPE.make(
                                       NV_KERNELCHANNEL_ALLOC_INTERNALFLAGS_ERROR_NOTIFIER_TYPE_NONE) |
                                   NV_KERNELCHANNEL_ALLOC_INTERNALFLAGS_ECC_ERROR_NOTIFIER_TYPE.make(
                                       NV_KERNELCHANNEL_ALLOC_INTERNALFLAGS_ECC_ERROR_NOTIFIER_TYPE_NONE));

  const auto add_block = [&](hw::Member descriptor, std::uint64_t size) -> const mm::VramBlock& {
    const mm::VramBlock& block = holdings.blocks.emplace_back(memory_.zeroed_vram(size));
    describe_vram(descriptor.writable_view(parameters), block, size);
    return block;
  };
  describe_vram(channel::ramfcMem::whole.writable_view(parameters), add_block(channel::instanceMem::whole, 4_KiB),
                saved_state_size);
  add_block(channel::mthdbufMem::whole, inventory_.method_buffer_size);
  const mm::VramBlock& userd = add_block(channel::userdMem::whole, Nvc56fControl::size_of);

  const std::uint32_t token = chip_.traits.doorbell_bits | NV_CTRL_VF_DOORBELL_VECTOR.make(request.id) |
                              NV_CTRL_VF_DOORBELL_RUNLIST_ID.make(inventory_.graphics_runlist);
  return {
      parent.create(first_channel_handle + request.id, chip_.family.channel_class, parameters, "creating a channel"),
      {userd.window(), token},
      userd.address()};
}

void Graphics::promote_context(const RmClient& client, const RmObject& channel, bool golden, Holdings& holdings) {
  namespace request = NV2080_CTRL_GPU_PROMOTE_CTX_PARAMS;
  namespace entry = request::promoteEntry;
  constexpr std::uint32_t uncached_vram = 4;
  Bytes parameters(request::size_of);
  request::engineType.write(parameters, NV2080_ENGINE_TYPE_GRAPHICS);
  request::hChanClient.write(parameters, client.root.handle());
  request::hObject.write(parameters, channel.handle());

  std::uint32_t count = 0;
  for (const ContextBuffer& buffer : context_buffers) {
    const std::uint64_t size = size_of(buffer, inventory_);
    // The privileged golden channel uses the unrestricted map of registers, and ours the other.
    const std::uint32_t unused_map = golden ? NV2080_CTRL_GPU_PROMOTE_CTX_BUFFER_ID_PRIV_ACCESS_MAP
                                            : NV2080_CTRL_GPU_PROMOTE_CTX_BUFFER_ID_UNRESTRICTED_PRIV_ACCESS_MAP;
    if (size == 0 || (!golden && buffer.id == unused_map)) continue;
    const std::uint32_t index = count++;
    entry::bufferId[index].write(parameters, buffer.id);
    if (buffer.shared && !golden) {
      entry::gpuVirtAddr[index].write(parameters, shared_buffers_.at(buffer.id));
      continue;
    }

    const std::uint64_t page = size >= mm::huge_page_size ? mm::huge_page_size : 64_KiB;
    const bool is_attributes = buffer.id == NV2080_CTRL_GPU_PROMOTE_CTX_BUFFER_ID_ATTRIBUTE_CB;
    const Mapping& mapping = *holdings.mappings.emplace_back(memory_.map(
        buffer.initialised ? memory_.zeroed_vram(size, page) : memory_.vram().allocate(size, mm::Reach::any, page),
        {.read_only = buffer.read_only, .privileged = true},
        is_attributes ? std::max(std::bit_ceil(size), page) : page));
    if (buffer.shared) shared_buffers_[buffer.id] = mapping.address();
    entry::bNonmapped[index].write(parameters, buffer.id == unused_map);
    entry::gpuVirtAddr[index].write(parameters, buffer.id == unused_map ? 0 : mapping.address());
    if (buffer.initialised) {
      entry::bInitialize[index].write(parameters, 1);
      entry::gpuPhysAddr[index].write(parameters, mapping.vram_address().value);
      entry::size[index].write(parameters, size);
      entry::physAttr[index].write(parameters, uncached_vram);
    }
  }
  request::entryCount.write(parameters, count);
  client.subdevice.control(NV2080_CTRL_CMD_GPU_PROMOTE_CTX, parameters, "promoting the context buffers");
}

ChannelPorts Graphics::open_channels(std::uint64_t compute_ring, std::uint64_t copy_ring) {
  Bytes group(NV_CHANNEL_GROUP_ALLOCATION_PARAMETERS::size_of);
  NV_CHANNEL_GROUP_ALLOCATION_PARAMETERS::hVASpace.write(group, client_->address_space.handle());
  NV_CHANNEL_GROUP_ALLOCATION_PARAMETERS::engineType.write(group, NV2080_ENGINE_TYPE_GRAPHICS);
  group_ = client_->device.create(group_handle, KEPLER_CHANNEL_GROUP_A, group, "creating the channel group");

  Bytes share(NV_CTXSHARE_ALLOCATION_PARAMETERS::size_of);
  NV_CTXSHARE_ALLOCATION_PARAMETERS::hVASpace.write(share, client_->address_space.handle());
  NV_CTXSHARE_ALLOCATION_PARAMETERS::flags.write(share, NV_CTXSHARE_ALLOCATION_FLAGS_SUBCONTEXT_ASYNC);
  group_->create(context_share_handle, FERMI_CONTEXT_SHARE_A, share, "creating the subcontext");

  const auto open = [&](std::uint32_t id, std::uint64_t ring) {
    const OpenChannel channel = create_channel(
        *group_, {.id = id, .ring = ring, .entries = Resources::ring_entries, .context_share = context_share_handle},
        holdings_);
    if (id == compute_channel_id) {
      promote_context(*client_, channel.object, false, holdings_);
      channel.object.create(compute_object_handle, chip_.family.compute_class, {}, "creating the compute object");
    }
    channel.object.create(first_copy_object_handle + id, chip_.family.copy_class, {}, "creating a copy object");
    return channel;
  };
  const OpenChannel compute = open(compute_channel_id, compute_ring);
  const OpenChannel copy = open(copy_channel_id, copy_ring);
  signpost_.window().write(0, object_bytes(Signpost{.root_directory = memory_.root().value,
                                                    .compute = {compute_ring, compute.userd.value},
                                                    .copy = {copy_ring, copy.userd.value}}));

  Bytes schedule(NVA06F_CTRL_GPFIFO_SCHEDULE_PARAMS::size_of);
  NVA06F_CTRL_GPFIFO_SCHEDULE_PARAMS::bEnable.write(schedule, 1);
  group_->control(NVA06C_CTRL_CMD_GPFIFO_SCHEDULE, schedule, "scheduling the channels");
  return {compute.port, copy.port};
}

/// GSP preempts the group as it frees it, and resets the engine if the group does not yield.
void Graphics::close_channels() {
  if (!group_) return;
  group_->free("freeing the channels");
  group_.reset();
  holdings_ = {};
}

void Graphics::free_objects() {
  if (signpost_.size() != 0) signpost_.window().write64(0, 0);
  close_channels();
  if (client_) {
    Bytes parameters(NV0080_CTRL_DMA_UNSET_PAGE_DIRECTORY_PARAMS::size_of);
    NV0080_CTRL_DMA_UNSET_PAGE_DIRECTORY_PARAMS::hVASpace.write(parameters, client_->address_space.handle());
    client_->device.control(NV0080_CTRL_CMD_DMA_UNSET_PAGE_DIRECTORY, parameters, "taking back the page directory");
    client_->root.free("freeing the client");
  }
  if (golden_client_) golden_client_->root.free("freeing the golden context's client");
}

} // namespace baregpu::nv
