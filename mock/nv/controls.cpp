// The resource manager's controls.
#include "base/bits.hpp"
#include "hw/nv/mmu.hpp"
#include "hw/nv/rm.hpp"
#include "mock/nv/resource_manager.hpp"

#include <algorithm>

namespace baregpu::mock::nv {
namespace {

void describe_engines(const Model& model, MutableBytes parameters) {
  namespace table = NV2080_CTRL_FIFO_GET_DEVICE_INFO_TABLE_PARAMS;
  check_parameter_size(parameters, table::size_of);
  std::vector<Engine> engines = engines_of(model);
  // It has no runlist, and drivers must pass over it.
  engines.push_back({"SOFTWARE", RM_ENGINE_TYPE_SW, UINT32_MAX});
  std::uint32_t count = 0;
  for (std::uint64_t index = table::baseIndex.read(parameters); index < engines.size(); ++index, ++count) {
    const Engine& engine = engines[index];
    const hw::Member data = table::entries::engineData[count];
    static_assert(RM_ENGINE_TYPE_GR0 == NV2080_ENGINE_TYPE_GR0 && RM_ENGINE_TYPE_COPY0 == NV2080_ENGINE_TYPE_COPY0);
    data[ENGINE_INFO_TYPE_RM_ENGINE_TYPE].write(parameters, engine.type);
    data[ENGINE_INFO_TYPE_RUNLIST].write(parameters, engine.runlist);
    data[ENGINE_INFO_TYPE_IS_HOST_DRIVEN_ENGINE].write(parameters, engine.type != RM_ENGINE_TYPE_SW);
    std::ranges::copy(text_bytes(engine.name), table::entries::engineName[count].writable_view(parameters).begin());
  }
  table::numEntries.write(parameters, count);
  table::bMore.write(parameters, 0);
}

void describe_context_buffers(MutableBytes parameters) {
  namespace info = NV2080_CTRL_INTERNAL_STATIC_GR_GET_CONTEXT_BUFFERS_INFO_PARAMS;
  namespace buffer = info::engineContextBuffersInfo::engine;
  check_parameter_size(parameters, info::size_of);
  for (std::uint32_t index = 0; index < buffer::size[0].count(); ++index)
    buffer::alignment[0][index].write(parameters, page_size);
  for (const ContextBufferNeed& need : context_buffer_needs())
    buffer::size[0][need.property].write(parameters, need.size);
}

void describe_graphics(const Model& model, MutableBytes parameters) {
  namespace info = NV2080_CTRL_INTERNAL_STATIC_GR_GET_INFO_PARAMS;
  namespace list = info::engineInfo::infoList;
  check_parameter_size(parameters, info::size_of);
  for (std::uint32_t index = 0; index < list::index[0].count(); ++index) {
    list::index[0][index].write(parameters, index);
    list::data[0][index].write(parameters, graphics_property(model, index));
  }
}

void describe_tpcs(const Model& model, MutableBytes parameters) {
  namespace info = NV2080_CTRL_INTERNAL_STATIC_GR_GET_FLOORSWEEPING_MASKS_PARAMS;
  namespace masks = info::floorsweepingMasks;
  check_parameter_size(parameters, info::size_of);
  const std::uint32_t gpcs = graphics_property(model, NV2080_CTRL_GR_INFO_INDEX_SHADER_PIPE_COUNT);
  masks::gpcMask[0].write(parameters, low_mask(gpcs));
  masks::physGpcMask[0].write(parameters, low_mask(gpcs));
  for (std::uint32_t gpc = 0; gpc < gpcs; ++gpc) {
    const std::uint32_t tpcs = (model.tpcs + gpc) / gpcs;
    masks::tpcCount[0][gpc].write(parameters, tpcs);
    masks::tpcMask[0][gpc].write(parameters, low_mask(tpcs));
  }
}

/// False if the control is not one that only describes the chip.
bool describe_chip(const Model& model, std::uint32_t command, MutableBytes parameters) {
  switch (command) {
  case NV2080_CTRL_CMD_FIFO_GET_DEVICE_INFO_TABLE: describe_engines(model, parameters); return true;
  case NV2080_CTRL_CMD_INTERNAL_STATIC_KGR_GET_CONTEXT_BUFFERS_INFO: describe_context_buffers(parameters); return true;
  case NV2080_CTRL_CMD_INTERNAL_STATIC_KGR_GET_INFO: describe_graphics(model, parameters); return true;
  case NV2080_CTRL_CMD_INTERNAL_STATIC_KGR_GET_FLOORSWEEPING_MASKS: describe_tpcs(model, parameters); return true;
  case NV2080_CTRL_CMD_CE_GET_FAULT_METHOD_BUFFER_SIZE:
    check_parameter_size(parameters, NV2080_CTRL_CE_GET_FAULT_METHOD_BUFFER_SIZE_PARAMS::size_of);
    NV2080_CTRL_CE_GET_FAULT_METHOD_BUFFER_SIZE_PARAMS::size.write(parameters, method_buffer_size);
    return true;
  default: return false;
  }
}

void describe_fault(const ChannelGroup& group, std::uint32_t command, MutableBytes parameters) {
  if (command == NV83DE_CTRL_CMD_DEBUG_READ_ALL_SM_ERROR_STATES) {
    namespace states = NV83DE_CTRL_DEBUG_READ_ALL_SM_ERROR_STATES_PARAMS;
    check_parameter_size(parameters, states::size_of);
    states::mmuFault::valid.write(parameters, group.page_fault.has_value());
    return;
  }
  namespace faults = NV83DE_CTRL_DEBUG_READ_MMU_FAULT_INFO_PARAMS;
  check_parameter_size(parameters, faults::size_of);
  faults::count.write(parameters, group.page_fault ? 1 : 0);
  if (!group.page_fault) return;
  faults::mmuFaultInfoList::faultAddress[0].write(parameters, group.page_fault->address);
  faults::mmuFaultInfoList::faultType[0].write(parameters, group.page_fault->type);
  faults::mmuFaultInfoList::accessType[0].write(
      parameters, group.page_fault->is_write ? NV_PFAULT_ACCESS_TYPE_VIRT_WRITE : NV_PFAULT_ACCESS_TYPE_VIRT_READ);
}

} // namespace

std::uint32_t graphics_property(const Model& model, std::uint32_t index) {
  switch (index) {
  case NV2080_CTRL_GR_INFO_INDEX_SM_VERSION: return model.sm_version;
  case NV2080_CTRL_GR_INFO_INDEX_MAX_WARPS_PER_SM: return model.warps_per_sm;
  case NV2080_CTRL_GR_INFO_INDEX_MAX_THREADS_PER_WARP: return 32;
  case NV2080_CTRL_GR_INFO_INDEX_LITTER_NUM_GPCS: return model.gpcs;
  case NV2080_CTRL_GR_INFO_INDEX_LITTER_NUM_TPC_PER_GPC: return model.tpcs_per_gpc;
  case NV2080_CTRL_GR_INFO_INDEX_LITTER_NUM_SM_PER_TPC: return sms_per_tpc;
  case NV2080_CTRL_GR_INFO_INDEX_SHADER_PIPE_COUNT: return ceil_div(model.tpcs, model.tpcs_per_gpc);
  case NV2080_CTRL_GR_INFO_INDEX_SHADER_PIPE_SUB_COUNT: return model.tpcs;
  case NV2080_CTRL_GR_INFO_INDEX_MAX_SUBCONTEXT_COUNT: return 64;
  default: return 0;
  }
}

std::uint32_t ResourceManager::control(Handle handle, std::uint32_t command, MutableBytes parameters) {
  return status_of(fmt::format("control {:#x}", command), [&] { run_control(handle, command, parameters); });
}

void ResourceManager::run_control(Handle handle, std::uint32_t command, MutableBytes parameters) {
  const auto expect = [&](Kind kind, std::uint64_t size) -> Object& {
    check_parameter_size(parameters, size);
    return find(handle, kind);
  };
  if (find(handle).kind == Kind::subdevice && describe_chip(board_.model, command, parameters)) return;
  if (find(handle).kind == Kind::subdevice && sensors_.control(command, parameters)) return;
  switch (command) {
  case NV2080_CTRL_CMD_PERF_BOOST:
    expect(Kind::subdevice, NV2080_CTRL_PERF_BOOST_PARAMS::size_of);
    board_.report().used("clocks", Fidelity::unmodelled);
    return;
  case NV2080_CTRL_CMD_INTERNAL_BUS_FLUSH_WITH_SYSMEMBAR: expect(Kind::subdevice, 0); return;
  case NV2080_CTRL_CMD_GPU_PROMOTE_CTX:
    expect(Kind::subdevice, NV2080_CTRL_GPU_PROMOTE_CTX_PARAMS::size_of);
    promote_context(parameters);
    return;
  case NV0080_CTRL_CMD_DMA_SET_PAGE_DIRECTORY:
    expect(Kind::device, NV0080_CTRL_DMA_SET_PAGE_DIRECTORY_PARAMS::size_of);
    set_page_directory(handle.client, parameters);
    return;
  case NV0080_CTRL_CMD_DMA_UNSET_PAGE_DIRECTORY: {
    namespace given = NV0080_CTRL_DMA_UNSET_PAGE_DIRECTORY_PARAMS;
    expect(Kind::device, given::size_of);
    find({handle.client, given::hVASpace.read32(parameters)}, Kind::address_space).space->root.reset();
    return;
  }
  case NV90F1_CTRL_CMD_VASPACE_COPY_SERVER_RESERVED_PDES:
    share_page_directories(
        *expect(Kind::address_space, NV90F1_CTRL_VASPACE_COPY_SERVER_RESERVED_PDES_PARAMS::size_of).space, parameters);
    return;
  case NVA06C_CTRL_CMD_GPFIFO_SCHEDULE:
  case NVA06F_CTRL_CMD_GPFIFO_SCHEDULE: {
    namespace given = NVA06F_CTRL_GPFIFO_SCHEDULE_PARAMS;
    const Kind kind = command == NVA06C_CTRL_CMD_GPFIFO_SCHEDULE ? Kind::group : Kind::channel;
    const ChannelGroup& group = *expect(kind, given::size_of).group;
    schedule(group, given::bEnable.read(parameters) != 0);
    return;
  }
  case NVA06C_CTRL_CMD_BIND:
  case NVA06F_CTRL_CMD_BIND: {
    const Object& object =
        expect(command == NVA06C_CTRL_CMD_BIND ? Kind::group : Kind::channel, NVA06F_CTRL_BIND_PARAMS::size_of);
    if (find_engine(NVA06F_CTRL_BIND_PARAMS::engineType.read32(parameters)).runlist != object.group->engine.runlist) {
      refuse("rm-engine", "a channel of {} cannot move to another runlist", object.group->engine.name);
    }
    return;
  }
  case NVC36F_CTRL_CMD_GPFIFO_GET_WORK_SUBMIT_TOKEN: {
    // GSP gives the channel's number alone. The rest of the token is the kernel driver's to add.
    namespace answer = NVC36F_CTRL_CMD_GPFIFO_GET_WORK_SUBMIT_TOKEN_PARAMS;
    answer::workSubmitToken.write(parameters, expect(Kind::channel, answer::size_of).channel->setup().id);
    return;
  }
  case NV83DE_CTRL_CMD_DEBUG_READ_ALL_SM_ERROR_STATES:
  case NV83DE_CTRL_CMD_DEBUG_READ_MMU_FAULT_INFO:
    describe_fault(*find(handle, Kind::debugger).group, command, parameters);
    return;
  default:
    refuse(NV_ERR_NOT_SUPPORTED, "unknown-control", "the mock has no such control for object {:#x}", handle.object);
  }
}

void ResourceManager::set_page_directory(std::uint32_t client, ByteView parameters) {
  namespace given = NV0080_CTRL_DMA_SET_PAGE_DIRECTORY_PARAMS;
  AddressSpace& space = *find({client, given::hVASpace.read32(parameters)}, Kind::address_space).space;
  const std::uint64_t address = given::physAddress.read(parameters);
  const std::uint64_t entries = board_.model.has_fsp() ? 2 : 4;
  if (address % page_size != 0 || given::numEntries.read(parameters) != entries) {
    refuse("page-directory", "the root directory is page-aligned and has {} entries", entries);
  }
  if (!space.is_external) refuse("page-directory", "the mock takes a directory only for an externally owned space");
  const bool is_vram = NV0080_CTRL_DMA_SET_PAGE_DIRECTORY_FLAGS_APERTURE.get(given::flags.read32(parameters)) ==
                       NV0080_CTRL_DMA_SET_PAGE_DIRECTORY_FLAGS_APERTURE_VIDMEM;
  space.root = {is_vram ? Aperture::vram : Aperture::host, address};
  mmu_.invalidate(space.root);
}

void ResourceManager::share_page_directories(AddressSpace& space, ByteView parameters) {
  namespace given = NV90F1_CTRL_VASPACE_COPY_SERVER_RESERVED_PDES_PARAMS;
  const std::uint64_t start = given::virtAddrLo.read(parameters);
  const std::uint64_t count = given::numLevelsToCopy.read(parameters);
  const std::span<const unsigned> shifts = mmu_.directory_shifts();
  if (space.is_external || count == 0 || count > shifts.size() || given::virtAddrHi.read(parameters) <= start) {
    refuse("reserved-directories", "GSP cannot share {} levels of this address space from {:#x}", count, start);
  }
  if (std::uint64_t{1} << shifts[count - 1] != given::pageSize.read(parameters)) {
    board_.report().warning("reserved-directories", "the levels that GSP is given do not reach down to pageSize");
  }
  std::optional<Physical> root;
  std::optional<Physical> expected;
  for (std::uint32_t level = 0; level < count; ++level) {
    const bool is_vram = given::levels::aperture[level].read(parameters) == GMMU_APERTURE_VIDEO;
    const Physical table{is_vram ? Aperture::vram : Aperture::host, given::levels::physAddress[level].read(parameters)};
    if (level == 0) root = expected = table;
    if (table != expected || given::levels::pageShift[level].read(parameters) != shifts[level]) {
      refuse("reserved-directories", "level {} is not the directory that decodes bit {} of {:#x}", level, shifts[level],
             start);
    }
    const std::uint64_t index = extract_bits(start, shifts[level], 9);
    expected = mmu_.table_under(board_.memory.load<std::uint64_t>(table + (8 * index), "GSP"));
  }
  space.root = root;
  mmu_.invalidate(root);
}

void ResourceManager::promote_context(ByteView parameters) {
  namespace given = NV2080_CTRL_GPU_PROMOTE_CTX_PARAMS;
  namespace entry = given::promoteEntry;
  const Object& target = find({given::hChanClient.read32(parameters), given::hObject.read32(parameters)});
  if ((target.kind != Kind::channel && target.kind != Kind::group) || !target.group->engine.is_on_graphics_runlist() ||
      given::engineType.read(parameters) != NV2080_ENGINE_TYPE_GR0) {
    refuse("graphics-context", "the mock has context buffers for channels of GR0 only");
  }
  for (std::uint32_t index = 0; index < given::entryCount.read(parameters); ++index) {
    const std::uint32_t id = entry::bufferId[index].read32(parameters);
    if (id > NV2080_CTRL_GPU_PROMOTE_CTX_BUFFER_ID_GLOBAL_PRIV_ACCESS_MAP)
      refuse("graphics-context", "there is no buffer {}", id);
    ContextBuffer& buffer = target.group->buffers[id];
    if (entry::bNonmapped[index].read(parameters) == 0) buffer.address = entry::gpuVirtAddr[index].read(parameters);
    if (entry::bInitialize[index].read(parameters) == 0) continue;

    const std::uint64_t size = entry::size[index].read(parameters);
    const auto need = std::ranges::find(context_buffer_needs(), id, &ContextBufferNeed::id);
    if (need != context_buffer_needs().end() && size < need->size) {
      refuse("graphics-context", "the {} buffer has {:#x} bytes, but needs {:#x}", need->name, size, need->size);
    }
    const bool is_vram = extract_bits(entry::physAttr[index].read(parameters), 0, 2) == 0;
    buffer.physical = {is_vram ? Aperture::vram : Aperture::host, entry::gpuPhysAddr[index].read(parameters)};
    if (is_vram) board_.memory.check_vram(buffer.physical->address, size, "a context buffer");
  }
}

void ResourceManager::schedule(const ChannelGroup& group, bool is_enabled) {
  for (const auto& [handle, object] : objects_) {
    if (object.channel && object.group.get() == &group) object.channel->set_scheduled(is_enabled);
  }
}

} // namespace baregpu::mock::nv
