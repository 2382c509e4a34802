#include "mock/nv/resource_manager.hpp"

#include "base/bits.hpp"
#include "base/log.hpp"
#include "hw/nv/methods.hpp"
#include "hw/nv/rm.hpp"

#include <algorithm>
#include <bit>

namespace baregpu::mock::nv {

void check_parameter_size(ByteView parameters, std::uint64_t size) {
  if (parameters.size() == size) return;
  refuse(NV_ERR_INVALID_PARAM_STRUCT, "rm-parameter-size", "the parameters have {} bytes, not {}", parameters.size(),
         size);
}

void ResourceManager::start() {
  objects_ = {{{internal_client, internal_client}, {Kind::client}},
              {{internal_client, internal_device}, {Kind::device, internal_client}},
              {{internal_client, internal_subdevice}, {Kind::subdevice, internal_device}}};
  has_golden_context_ = false;
}

std::uint32_t ResourceManager::status_of(std::string_view call, FunctionRef<void()> job) {
  log(LogLevel::debug, "mock GSP: {}", call);
  const auto refusal = attempt(board_.report(), [&] {
    try {
      job();
    } catch (Refusal& thrown) {
      thrown.message = fmt::format("{}: {}", call, thrown.message);
      throw;
    }
  });
  if (!refusal) return NV_OK;
  return refusal->code != 0 && !refusal->page_fault ? refusal->code : NV_ERR_INVALID_ARGUMENT;
}

ResourceManager::Object& ResourceManager::find(Handle handle) {
  const auto found = objects_.find(handle);
  if (found == objects_.end()) {
    refuse(NV_ERR_INVALID_OBJECT_HANDLE, "rm-handle", "client {:#x} has no object {:#x}", handle.client, handle.object);
  }
  return found->second;
}

ResourceManager::Object& ResourceManager::find(Handle handle, Kind kind) {
  Object& object = find(handle);
  if (object.kind != kind)
    refuse(NV_ERR_INVALID_OBJECT, "rm-handle", "object {:#x} is of the wrong class", handle.object);
  return object;
}

Engine ResourceManager::find_engine(std::uint32_t type) const {
  for (Engine& engine : engines_of(board_.model)) {
    if (engine.type == type) return std::move(engine);
  }
  refuse("rm-engine", "the mock of {} has no engine of type {:#x}", board_.model.name, type);
}

std::shared_ptr<AddressSpace> ResourceManager::find_space(Handle handle) {
  return handle.object == 0 ? nullptr : find(handle, Kind::address_space).space;
}

ChannelGroup& ResourceManager::group_of(Handle handle) {
  const Object& object = find(handle);
  if (!object.group) refuse(NV_ERR_INVALID_OBJECT, "rm-handle", "object {:#x} is in no channel group", handle.object);
  return *object.group;
}

Channel& ResourceManager::channel_of(Handle channel) { return *find(channel, Kind::channel).channel; }

std::uint32_t ResourceManager::allocate(Handle handle, std::uint32_t parent, std::uint32_t object_class,
                                        MutableBytes parameters) {
  return status_of(fmt::format("alloc {:#x}", object_class), [&] {
    const bool is_client = object_class == NV01_ROOT || object_class == NV01_ROOT_CLIENT;
    if (is_client) handle.object = handle.client;
    if (handle.object == 0 || objects_.contains(handle)) {
      refuse(NV_ERR_INSERT_DUPLICATE_NAME, "rm-handle", "the handle {:#x} is not free", handle.object);
    }
    if (is_client) check_parameter_size(parameters, NV0000_ALLOC_PARAMETERS::size_of);
    Object object = is_client ? Object{Kind::client} : create({handle.client, parent}, object_class, parameters);
    object.parent = is_client ? 0 : parent;
    objects_.emplace(handle, std::move(object));
  });
}

std::uint32_t ResourceManager::free(Handle handle) {
  return status_of("free", [&] {
    find(handle);
    erase(handle);
  });
}

void ResourceManager::erase(Handle handle) {
  std::vector<Handle> children;
  for (const auto& [each, object] : objects_) {
    if (each.client == handle.client && object.parent == handle.object) children.push_back(each);
  }
  for (const Handle child : children) erase(child);
  objects_.erase(handle);
}

bool ResourceManager::is_channel_class(std::uint32_t object_class) const {
  switch (object_class) {
  case AMPERE_CHANNEL_GPFIFO_A: return true;
  case HOPPER_CHANNEL_GPFIFO_A: return board_.model.has_fsp();
  case BLACKWELL_CHANNEL_GPFIFO_A:
  case BLACKWELL_CHANNEL_GPFIFO_B: return board_.model.generation == Generation::blackwell;
  default: return false;
  }
}

ResourceManager::Object ResourceManager::create(Handle parent, std::uint32_t object_class, MutableBytes parameters) {
  const auto expect = [&](Kind parent_kind, std::uint64_t size) -> Object& {
    check_parameter_size(parameters, size);
    return find(parent, parent_kind);
  };
  if (is_channel_class(object_class)) return create_channel(parent, parameters);
  if (object_class == board_.model.compute_class || object_class == board_.model.copy_class) {
    return create_engine_object(parent, object_class, parameters);
  }
  switch (object_class) {
  case NV01_DEVICE_0: expect(Kind::client, NV0080_ALLOC_PARAMETERS::size_of); return {Kind::device};
  case NV20_SUBDEVICE_0: expect(Kind::device, NV2080_ALLOC_PARAMETERS::size_of); return {Kind::subdevice};
  case NV01_MEMORY_VIRTUAL: expect(Kind::device, NV_MEMORY_VIRTUAL_ALLOCATION_PARAMS::size_of); return {Kind::other};
  case FERMI_VASPACE_A: {
    expect(Kind::device, NV_VASPACE_ALLOCATION_PARAMETERS::size_of);
    const std::uint64_t flags = NV_VASPACE_ALLOCATION_PARAMETERS::flags.read(parameters);
    const AddressSpace space{.is_external = (flags & NV_VASPACE_ALLOCATION_FLAGS_IS_EXTERNALLY_OWNED) != 0,
                             .replays_faults = (flags & NV_VASPACE_ALLOCATION_FLAGS_ENABLE_PAGE_FAULTING) != 0};
    return {.kind = Kind::address_space, .space = std::make_shared<AddressSpace>(space)};
  }
  case KEPLER_CHANNEL_GROUP_A: {
    namespace given = NV_CHANNEL_GROUP_ALLOCATION_PARAMETERS;
    expect(Kind::device, given::size_of);
    auto group = std::make_shared<ChannelGroup>(board_, find_engine(given::engineType.read32(parameters)));
    group->space = find_space({parent.client, given::hVASpace.read32(parameters)});
    return {.kind = Kind::group, .group = group};
  }
  case FERMI_CONTEXT_SHARE_A: {
    namespace given = NV_CTXSHARE_ALLOCATION_PARAMETERS;
    const auto& group = expect(Kind::group, given::size_of).group;
    const auto space = find_space({parent.client, given::hVASpace.read32(parameters)});
    return {.kind = Kind::subcontext, .space = space ? space : group->space, .group = group};
  }
  case GT200_DEBUGGER: {
    namespace given = NV83DE_ALLOC_PARAMETERS;
    expect(Kind::device, given::size_of);
    const Handle target{given::hAppClient.read32(parameters), given::hClass3dObject.read32(parameters)};
    return {.kind = Kind::debugger, .group = find(target, Kind::engine_object).group};
  }
  default: refuse(NV_ERR_INVALID_CLASS, "unknown-class", "the mock of {} has no such class", board_.model.name);
  }
}

Physical ResourceManager::check_memory(ByteView descriptor, std::uint64_t size, std::uint64_t alignment,
                                       std::string_view what) {
  namespace memory = NV_MEMORY_DESC_PARAMS;
  const std::uint64_t space = memory::addressSpace.read(descriptor);
  const std::uint64_t base = memory::base.read(descriptor);
  if ((space != ADDR_FBMEM && space != ADDR_SYSMEM) || memory::size.read(descriptor) < size || base % alignment != 0) {
    refuse("channel-memory", "{} needs {:#x} bytes of VRAM or host memory, aligned to {:#x}", what, size, alignment);
  }
  const Physical start{space == ADDR_FBMEM ? Aperture::vram : Aperture::host, base};
  board_.memory.load<std::uint8_t>(start, what);
  board_.memory.load<std::uint8_t>(start + (size - 1), what);
  return start;
}

std::uint32_t ResourceManager::choose_channel_id(std::uint32_t flags) const {
  if (NVOS04_FLAGS_CHANNEL_USERD_INDEX_PAGE_FIXED.get(flags) != 0) {
    const std::uint32_t id =
        (NVOS04_FLAGS_CHANNEL_USERD_INDEX_PAGE_VALUE.get(flags) << NVOS04_FLAGS_CHANNEL_USERD_INDEX_VALUE.width) |
        NVOS04_FLAGS_CHANNEL_USERD_INDEX_VALUE.get(flags);
    if (!fifo_.is_free(id)) refuse(NV_ERR_NO_FREE_FIFOS, "channel-id", "channel {} is not free", id);
    return id;
  }
  for (std::uint32_t id = 0; id < Fifo::channel_count; ++id) {
    if (fifo_.is_free(id)) return id;
  }
  refuse(NV_ERR_NO_FREE_FIFOS, "channel-id", "no channel is free");
}

ResourceManager::Object ResourceManager::create_channel(Handle parent, MutableBytes parameters) {
  namespace given = NV_CHANNEL_ALLOC_PARAMS;
  check_parameter_size(parameters, given::size_of);
  const std::uint32_t engine_type = given::engineType.read32(parameters);
  ChannelSetup setup{.id = choose_channel_id(given::flags.read32(parameters)),
                     .group = find(parent).kind == Kind::device
                                  ? std::make_shared<ChannelGroup>(board_, find_engine(engine_type))
                                  : find(parent, Kind::group).group,
                     .space = find_space({parent.client, given::hVASpace.read32(parameters)}),
                     .ring = given::gpFifoOffset.read(parameters),
                     .ring_entries = given::gpFifoEntries.read32(parameters)};
  if (engine_type != NV2080_ENGINE_TYPE_NULL && find_engine(engine_type).runlist != setup.group->engine.runlist) {
    refuse("rm-engine", "a channel must be on its group's runlist");
  }
  if (setup.space && find(parent).kind == Kind::group) {
    refuse("channel-address-space", "a channel in a group cannot name an address space of its own");
  }
  if (const std::uint32_t share = given::hContextShare.read32(parameters); share != 0) {
    const Object& subcontext = find({parent.client, share}, Kind::subcontext);
    if (subcontext.group != setup.group) refuse("channel-address-space", "the subcontext is another group's");
    setup.space = subcontext.space;
  }
  if (!setup.space) setup.space = setup.group->space;
  if (!setup.space) refuse("channel-address-space", "the channel has no address space");
  if (!std::has_single_bit(setup.ring_entries) || setup.ring_entries < 2 || setup.ring % NVC56F_GP_ENTRY__SIZE != 0) {
    refuse("gpfifo-ring", "a ring cannot have {} entries at {:#x}", setup.ring_entries, setup.ring);
  }
  method_address(high32(setup.ring), low32(setup.ring), board_.model.has_fsp() ? 25 : 8, "a channel's ring pointer");

  check_memory(given::instanceMem::whole.view(parameters), page_size, page_size, "the instance block");
  check_memory(given::ramfcMem::whole.view(parameters), 0x200, page_size, "the saved channel state");
  check_memory(given::mthdbufMem::whole.view(parameters), method_buffer_size, 1, "the method buffer");
  setup.userd = check_memory(given::userdMem::whole.view(parameters), 4, 1, "USERD");
  if (given::errorNotifierMem::addressSpace.read(parameters) != ADDR_UNKNOWN) {
    setup.error_notifier =
        check_memory(given::errorNotifierMem::whole.view(parameters), NvNotification::size_of, 4, "the error notifier");
  }
  return {.kind = Kind::channel, .group = setup.group, .channel = fifo_.open(setup)};
}

ResourceManager::Object ResourceManager::create_engine_object(Handle parent, std::uint32_t object_class,
                                                              ByteView parameters) {
  Channel& channel = *find(parent, Kind::channel).channel;
  const Engine& engine = channel.group().engine;
  if (object_class == board_.model.compute_class) {
    if (!parameters.empty()) check_parameter_size(parameters, NV_GR_ALLOCATION_PARAMETERS::size_of);
    if (!engine.is_on_graphics_runlist()) refuse("rm-engine", "a channel of {} cannot compute", engine.name);
    // The first one makes the image from which every later context starts.
    if (!has_golden_context_) check_context(mmu_, channel.group(), *channel.setup().space, true);
    has_golden_context_ = true;
  } else if (!parameters.empty()) {
    namespace given = NVB0B5_ALLOCATION_PARAMETERS;
    check_parameter_size(parameters, given::size_of);
    // Version 0 counts copy engines, and version 1 all engines.
    const std::uint32_t first = given::version.read(parameters) == 0 ? NV2080_ENGINE_TYPE_COPY0 : 0;
    const Engine wanted = find_engine(first + given::engineType.read32(parameters));
    if (wanted.type == NV2080_ENGINE_TYPE_GR0 || wanted.runlist != engine.runlist) {
      refuse("rm-engine", "a channel of {} cannot copy with {}", engine.name, wanted.name);
    }
  }
  channel.add_object(object_class);
  return {.kind = Kind::engine_object, .group = channel.setup().group};
}

} // namespace baregpu::mock::nv
