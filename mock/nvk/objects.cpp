#include "mock/nvk/objects.hpp"

#include "base/bits.hpp"
#include "hw/nv/ioctl.hpp"
#include "hw/nv/methods.hpp"
#include "hw/nv/mmu.hpp"
#include "hw/nv/rm.hpp"

#include <algorithm>
#include <bit>

namespace baregpu::mock::nvk {
namespace {

// Where the branches agree, which is everywhere but in Branch, the layouts of 570 serve.
namespace abi = r570;

void describe(MutableBytes descriptor, Physical start, std::uint64_t size) {
  NV_MEMORY_DESC_PARAMS::base.write(descriptor, start.address);
  NV_MEMORY_DESC_PARAMS::size.write(descriptor, size);
  NV_MEMORY_DESC_PARAMS::addressSpace.write(descriptor, start.aperture == Aperture::vram ? ADDR_FBMEM : ADDR_SYSMEM);
}

void expect_parent(const Objects::Object& parent, std::uint32_t object_class) {
  if (parent.object_class == object_class) return;
  refuse(NV_ERR_INVALID_OBJECT_PARENT, "rm-handle", "the parent must be of class {:#x}", object_class);
}

} // namespace

MutableBytes user_memory(std::uint64_t pointer, std::uint64_t size) {
  if (pointer == 0 && size != 0) refuse("ioctl-pointer", "a null pointer stands for {} bytes", size);
  return {reinterpret_cast<std::byte*>(pointer), size};
}

void check_status(std::uint32_t status) {
  if (status != NV_OK) refuse(status, "", "GSP refused");
}

Objects::Objects(Board board, const Branch& branch, Heap& heap, Mmu& mmu, Fifo& fifo)
    : board_(board), branch_(branch), heap_(heap), fifo_(fifo), gsp_(board, mmu, fifo) {
  gsp_.start();
  gsp_.assume_golden_context();
}

Objects::Object& Objects::find(Handle handle) {
  const auto found = objects_.find(handle);
  if (found == objects_.end()) {
    refuse(NV_ERR_INVALID_OBJECT_HANDLE, "rm-handle", "client {:#x} has no object {:#x}", handle.client, handle.object);
  }
  return found->second;
}

std::shared_ptr<Allocation> Objects::find_memory(Handle handle) {
  const Object& object = find(handle);
  if (!object.memory) refuse(NV_ERR_OBJECT_NOT_FOUND, "rm-handle", "object {:#x} is not memory", handle.object);
  return object.memory;
}

bool Objects::is_user_mode_class(std::uint32_t object_class) const {
  return object_class == TURING_USERMODE_A || object_class == AMPERE_USERMODE_A ||
         (object_class == HOPPER_USERMODE_A && board_.model.has_fsp()) ||
         (object_class == BLACKWELL_USERMODE_A && board_.model.generation == Generation::blackwell);
}

std::uint32_t Objects::parameter_size(std::uint32_t object_class) const {
  if (gsp_.is_channel_class(object_class)) return abi::NV_CHANNEL_ALLOC_PARAMS::size_of;
  if (object_class == board_.model.compute_class) return NV_GR_ALLOCATION_PARAMETERS::size_of;
  if (object_class == board_.model.copy_class) return NVB0B5_ALLOCATION_PARAMETERS::size_of;
  switch (object_class) {
  case NV01_ROOT:
  case NV01_ROOT_CLIENT: return sizeof(std::uint32_t);
  case NV01_DEVICE_0: return abi::NV0080_ALLOC_PARAMETERS::size_of;
  case NV20_SUBDEVICE_0: return abi::NV2080_ALLOC_PARAMETERS::size_of;
  case FERMI_VASPACE_A: return branch_.address_space_size;
  case KEPLER_CHANNEL_GROUP_A: return abi::NV_CHANNEL_GROUP_ALLOCATION_PARAMETERS::size_of;
  case FERMI_CONTEXT_SHARE_A: return abi::NV_CTXSHARE_ALLOCATION_PARAMETERS::size_of;
  case GT200_DEBUGGER: return abi::NV83DE_ALLOC_PARAMETERS::size_of;
  case abi::NV01_MEMORY_SYSTEM:
  case abi::NV01_MEMORY_LOCAL_USER: return abi::NV_MEMORY_ALLOCATION_PARAMS::size_of;
  }
  if (is_user_mode_class(object_class)) return 0;
  refuse(NV_ERR_INVALID_CLASS, "unknown-class", "the mock of {} has no class {:#x}", board_.model.name, object_class);
}

std::uint32_t Objects::allocate(Handle handle, std::uint32_t parent, std::uint32_t object_class, std::uint64_t pointer,
                                std::uint32_t size) {
  const MutableBytes parameters = user_memory(pointer, pointer == 0 ? 0 : parameter_size(object_class));
  if (size != 0 && size != parameter_size(object_class)) {
    refuse(NV_ERR_INVALID_PARAM_STRUCT, "rm-parameter-size", "driver {} reads {} bytes for class {:#x}, not {}",
           branch_.version, parameter_size(object_class), object_class, size);
  }
  if (handle.object == 0) handle.object = next_handle_++;
  if (object_class == NV01_ROOT || object_class == NV01_ROOT_CLIENT) handle.client = handle.object;
  if (objects_.contains(handle))
    refuse(NV_ERR_INSERT_DUPLICATE_NAME, "rm-handle", "the handle {:#x} is not free", handle.object);
  objects_.emplace(handle, create(handle, parent, object_class, parameters));
  return handle.object;
}

Objects::Object Objects::create(Handle handle, std::uint32_t parent, std::uint32_t object_class,
                                MutableBytes parameters) {
  Object object{object_class, parent};
  if (object_class == abi::NV01_MEMORY_SYSTEM || object_class == abi::NV01_MEMORY_LOCAL_USER) {
    expect_parent(find({handle.client, parent}), NV01_DEVICE_0);
    object.memory = allocate_memory(object_class, parameters);
    return object;
  }
  if (is_user_mode_class(object_class)) {
    expect_parent(find({handle.client, parent}), NV20_SUBDEVICE_0);
    return object;
  }
  if (object_class == GT200_DEBUGGER) {
    namespace given = abi::NV83DE_ALLOC_PARAMETERS;
    expect_parent(find({handle.client, parent}), NV01_DEVICE_0);
    check_parameter_size(parameters, given::size_of);
    const Handle debugged{given::hAppClient.read32(parameters), given::hClass3dObject.read32(parameters)};
    if (find(debugged).object_class != board_.model.compute_class)
      refuse(NV_ERR_INVALID_OBJECT, "rm-handle", "a debugger needs a compute object");
    object.debugged_channel = gsp_.channel_of({debugged.client, find(debugged).parent}).setup().id;
    return object;
  }

  Bytes passed = copy_bytes(parameters);
  if (handle.client == handle.object) {
    object = {NV01_ROOT_CLIENT};
    passed.assign(NV0000_ALLOC_PARAMETERS::size_of, {});
  } else if (object_class == NV01_DEVICE_0 && abi::NV0080_ALLOC_PARAMETERS::deviceId.read(passed) != device_instance) {
    refuse(NV_ERR_INVALID_DEVICE, "rm-device", "deviceId must be the deviceInstance that GET_ID_INFO gives");
  } else if (object_class == FERMI_VASPACE_A) {
    // UVM cancels a fault that it cannot serve, and so the channel is torn down either way.
    const hw::Member flags = abi::NV_VASPACE_ALLOCATION_PARAMETERS::flags;
    flags.write(passed, flags.read(passed) & ~std::uint64_t{NV_VASPACE_ALLOCATION_FLAGS_ENABLE_PAGE_FAULTING});
    passed.resize(NV_VASPACE_ALLOCATION_PARAMETERS::size_of);
  } else if (gsp_.is_channel_class(object_class)) {
    object.holds = complete_channel(handle.client, passed);
  }
  check_status(gsp_.allocate(handle, parent, object_class, passed));
  object.is_known_to_gsp = true;
  return object;
}

std::shared_ptr<Allocation> Objects::allocate_memory(std::uint32_t object_class, MutableBytes parameters) {
  namespace given = abi::NV_MEMORY_ALLOCATION_PARAMS;
  const std::uint32_t attributes = given::attr.read32(parameters);
  const std::uint32_t owner = given::owner.read32(parameters);
  const bool is_vram = object_class == abi::NV01_MEMORY_LOCAL_USER;
  if (owner == 0 || owner == UINT32_MAX) refuse(NV_ERR_INVALID_OWNER, "rm-memory", "memory needs an owner");
  if (is_vram != (abi::NVOS32_ATTR_LOCATION.get(attributes) == abi::NVOS32_ATTR_LOCATION_VIDMEM)) {
    refuse("rm-memory", "the location in attr is not that of class {:#x}", object_class);
  }
  const std::uint64_t asked = given::size.read(parameters);
  const std::uint64_t alignment = given::alignment.read(parameters);
  if (asked == 0 || given::internalflags.read(parameters) != 0 || (alignment != 0 && !std::has_single_bit(alignment))) {
    refuse("rm-memory", "memory cannot have {} bytes aligned to {}, or internal flags", asked, alignment);
  }
  if (asked > 1024_GiB || alignment > 1024_GiB) refuse(NV_ERR_NO_MEMORY, "", "there is no such memory");
  const std::uint32_t page_kind = abi::NVOS32_ATTR_PAGE_SIZE.get(attributes);
  const std::uint64_t page = page_kind == abi::NVOS32_ATTR_PAGE_SIZE_HUGE  ? huge_page
                             : page_kind == abi::NVOS32_ATTR_PAGE_SIZE_BIG ? 64_KiB
                                                                           : page_size;
  const std::uint64_t size = align_up(asked, page);
  const bool is_cached =
      abi::NVOS32_ATTR2_GPU_CACHEABLE.get(given::attr2.read32(parameters)) == abi::NVOS32_ATTR2_GPU_CACHEABLE_YES;
  auto memory = is_vram ? heap_.allocate_vram(size, std::max(page, alignment)) : heap_.allocate_host(size, is_cached);
  given::size.write(parameters, size);
  given::limit.write(parameters, size - 1);
  return memory;
}

/// Adds the physical memory that GSP needs to know of.
std::vector<std::shared_ptr<Allocation>> Objects::complete_channel(std::uint32_t client, MutableBytes parameters) {
  namespace given = NV_CHANNEL_ALLOC_PARAMS;
  static_assert(given::size_of == r570::NV_CHANNEL_ALLOC_PARAMS::size_of &&
                given::size_of == r580::NV_CHANNEL_ALLOC_PARAMS::size_of);
  constexpr std::uint64_t userd_size = Nvc56fControl::size_of;
  const auto state = heap_.allocate_vram(page_size + method_buffer_size);
  const auto userd = find_memory({client, given::hUserdMemory[0].read32(parameters)});
  const std::uint64_t offset = given::userdOffset[0].read(parameters);
  if (offset % userd_size != 0 || !fits_within(offset, userd_size, userd->size)) {
    refuse(NV_ERR_INVALID_ADDRESS, "channel-memory", "USERD cannot lie at {:#x} in its memory", offset);
  }
  board_.memory.write(userd->start + offset, Bytes(userd_size), "the kernel driver");
  describe(given::instanceMem::whole.writable_view(parameters), state->start, page_size);
  describe(given::ramfcMem::whole.writable_view(parameters), state->start, page_size);
  describe(given::mthdbufMem::whole.writable_view(parameters), state->start + page_size, method_buffer_size);
  describe(given::userdMem::whole.writable_view(parameters), userd->start + offset, userd_size);
  given::errorNotifierMem::addressSpace.write(parameters, ADDR_UNKNOWN);
  std::vector holds{state, userd};
  if (const std::uint32_t handle = given::hObjectError.read32(parameters); handle != 0) {
    const auto& notifier = holds.emplace_back(find_memory({client, handle}));
    describe(given::errorNotifierMem::whole.writable_view(parameters), notifier->start, notifier->size);
  }
  return holds;
}

void Objects::free(Handle handle) {
  if (find(handle).is_known_to_gsp) check_status(gsp_.free(handle));
  forget(handle);
}

void Objects::forget(Handle handle) {
  std::vector<Handle> children;
  for (const auto& [each, object] : objects_) {
    if (each.client == handle.client && object.parent == handle.object) children.push_back(each);
  }
  for (const Handle child : children) forget(child);
  objects_.erase(handle);
}

bool Objects::has_compute_object(const ChannelGroup& group) {
  return std::ranges::any_of(objects_, [&](const auto& entry) {
    return entry.second.object_class == board_.model.compute_class && &gsp_.group_of(entry.first) == &group;
  });
}

void Objects::check_schedulable(Handle handle) {
  const ChannelGroup& group = gsp_.group_of(handle);
  for (const auto& [each, object] : objects_) {
    if (!gsp_.is_channel_class(object.object_class) || &gsp_.group_of(each) != &group) continue;
    if (group.engine.type == NV2080_ENGINE_TYPE_GR0 && !object.is_context_bound) {
      refuse(NV_ERR_INVALID_STATE, "channel-not-registered", "channel {:#x} must be registered with UVM first",
             each.object);
    }
  }
}

bool Objects::describe_card(std::uint32_t command, MutableBytes parameters) {
  switch (command) {
  case abi::NV2080_CTRL_CMD_MC_GET_ARCH_INFO: {
    namespace answer = abi::NV2080_CTRL_MC_GET_ARCH_INFO_PARAMS;
    check_parameter_size(parameters, answer::size_of);
    answer::architecture.write(parameters, align_down(board_.model.chip_id, 16));
    answer::implementation.write(parameters, board_.model.chip_id % 16);
    answer::revision.write(parameters, board_.card.description().revision);
    return true;
  }
  case abi::NV2080_CTRL_CMD_GPU_GET_GID_INFO: {
    namespace answer = abi::NV2080_CTRL_GPU_GET_GID_INFO_PARAMS;
    check_parameter_size(parameters, answer::size_of);
    // The flag's value is already in place.
    if (answer::flags.read(parameters) != abi::NV2080_GPU_CMD_GPU_GET_GID_FLAGS_FORMAT_BINARY) {
      refuse(NV_ERR_NOT_SUPPORTED, "unknown-control", "the mock gives the UUID only in binary, which UVM takes");
    }
    answer::length.write(parameters, gpu_uuid.size());
    std::ranges::copy(text_bytes(gpu_uuid), answer::data.writable_view(parameters).begin());
    return true;
  }
  case abi::NV2080_CTRL_CMD_GR_GET_INFO: {
    namespace list = abi::NV2080_CTRL_GR_GET_INFO_PARAMS;
    namespace item = abi::NV2080_CTRL_GR_INFO;
    check_parameter_size(parameters, list::size_of);
    const MutableBytes items =
        user_memory(list::grInfoList.read(parameters), list::grInfoListSize.read(parameters) * item::size_of);
    for (std::uint64_t at = 0; at < items.size(); at += item::size_of) {
      item::data.at(at).write(items, graphics_property(board_.model, item::index.at(at).read32(items)));
    }
    return true;
  }
  case abi::NV2080_CTRL_CMD_FB_GET_INFO_V2: {
    namespace list = r580::NV2080_CTRL_FB_GET_INFO_V2_PARAMS;
    check_parameter_size(parameters, branch_.memory_info_size);
    for (std::uint32_t index = 0; index < list::fbInfoListSize.read(parameters); ++index) {
      const std::uint32_t asked = list::fbInfoList::index[index].read32(parameters);
      if (asked != abi::NV2080_CTRL_FB_INFO_INDEX_HEAP_SIZE && asked != abi::NV2080_CTRL_FB_INFO_INDEX_RAM_SIZE) {
        refuse(NV_ERR_NOT_SUPPORTED, "unknown-control", "the mock has no property {} of VRAM", asked);
      }
      const std::uint64_t bytes =
          asked == abi::NV2080_CTRL_FB_INFO_INDEX_HEAP_SIZE ? heap_.vram_size() : board_.model.vram_size();
      list::fbInfoList::data[index].write(parameters, bytes / 1_KiB);
    }
    return true;
  }
  default: return false;
  }
}

void Objects::read_page_fault(std::uint32_t channel, MutableBytes parameters) const {
  namespace list = abi::NV83DE_CTRL_DEBUG_READ_MMU_FAULT_INFO_PARAMS;
  check_parameter_size(parameters, list::size_of);
  const bool is_recorded = last_fault_ && last_fault_->channel == channel && last_fault_->page_fault;
  list::count.write(parameters, is_recorded ? 1 : 0);
  if (!is_recorded) return;
  const PageFault& fault = *last_fault_->page_fault;
  list::mmuFaultInfoList::faultAddress[0].write(parameters, fault.address);
  list::mmuFaultInfoList::faultType[0].write(parameters, fault.type);
  list::mmuFaultInfoList::accessType[0].write(parameters, fault.is_write ? NV_PFAULT_ACCESS_TYPE_VIRT_WRITE
                                                                         : NV_PFAULT_ACCESS_TYPE_VIRT_READ);
}

void Objects::control(Handle handle, std::uint32_t command, MutableBytes parameters) {
  const std::uint32_t object_class = find(handle).object_class;
  if (object_class == NV20_SUBDEVICE_0 && describe_card(command, parameters)) return;
  if (object_class == NV01_ROOT_CLIENT && command == abi::NV0000_CTRL_CMD_GPU_GET_ID_INFO_V2) {
    namespace answer = abi::NV0000_CTRL_GPU_GET_ID_INFO_V2_PARAMS;
    check_parameter_size(parameters, answer::size_of);
    if (answer::gpuId.read(parameters) != gpu_id) refuse("rm-device", "gpuId must be the gpu_id that CARD_INFO gives");
    answer::deviceInstance.write(parameters, device_instance);
    answer::subDeviceInstance.write(parameters, 0);
    return;
  }
  if (object_class == GT200_DEBUGGER && command == abi::NV83DE_CTRL_CMD_DEBUG_READ_MMU_FAULT_INFO) {
    read_page_fault(find(handle).debugged_channel, parameters);
    return;
  }
  switch (command) {
  case NVA06C_CTRL_CMD_GPFIFO_SCHEDULE:
  case NVA06F_CTRL_CMD_GPFIFO_SCHEDULE:
    check_parameter_size(parameters, branch_.schedule_size);
    check_schedulable(handle);
    check_status(gsp_.control(handle, command, parameters.first(NVA06F_CTRL_GPFIFO_SCHEDULE_PARAMS::size_of)));
    return;
  case NVC36F_CTRL_CMD_GPFIFO_GET_WORK_SUBMIT_TOKEN:
    check_parameter_size(parameters, abi::NVC36F_CTRL_CMD_GPFIFO_GET_WORK_SUBMIT_TOKEN_PARAMS::size_of);
    abi::NVC36F_CTRL_CMD_GPFIFO_GET_WORK_SUBMIT_TOKEN_PARAMS::workSubmitToken.write(
        parameters, fifo_.token_of(gsp_.channel_of(handle)));
    return;
  case NVA06C_CTRL_CMD_BIND:
  case NVA06F_CTRL_CMD_BIND: check_status(gsp_.control(handle, command, parameters)); return;
  default:
    refuse(NV_ERR_NOT_SUPPORTED, "unknown-control", "the mock lets a process use no control {:#x} here", command);
  }
}

} // namespace baregpu::mock::nvk
