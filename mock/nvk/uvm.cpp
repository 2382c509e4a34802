#include "mock/nvk/uvm.hpp"

#include "base/bits.hpp"
#include "hw/nv/ioctl.hpp"
#include "hw/nv/rm.hpp"

#include <algorithm>

namespace baregpu::mock::nvk {
namespace {

// These are the same in both branches.
using namespace r570;

constexpr std::uint64_t address_limit = std::uint64_t{1} << 47;

void check_range(std::uint64_t address, std::uint64_t size) {
  if (address == 0 || size == 0 || (address | size) % page_size != 0 || !fits_within(address, size, address_limit)) {
    refuse(NV_ERR_INVALID_ADDRESS, "uvm-range", "{:#x} bytes at {:#x} are not whole pages", size, address);
  }
}

} // namespace

Uvm::~Uvm() {
  for (const auto& [handle, registration] : channels_) registration.group->has_failed = true;
  if (space_) space_->root.reset();
}

void Uvm::check_gpu(ByteView uuid, bool needs_address_space) const {
  if (as_text(uuid) != gpu_uuid || !has_gpu_ || (needs_address_space && !space_)) {
    refuse(NV_ERR_INVALID_DEVICE, "uvm-gpu", "no GPU with that UUID has been registered{}",
           needs_address_space ? ", with an address space" : "");
  }
}

void Uvm::register_gpu(ByteView parameters) {
  if (has_gpu_ || as_text(UVM_REGISTER_GPU_PARAMS::gpu_uuid::whole.view(parameters)) != gpu_uuid) {
    refuse(NV_ERR_INVALID_DEVICE, "uvm-gpu", "the UUID is no GPU's, or that GPU is registered already");
  }
  has_gpu_ = true;
}

void Uvm::register_address_space(ByteView parameters) {
  namespace given = UVM_REGISTER_GPU_VASPACE_PARAMS;
  check_gpu(given::gpuUuid::whole.view(parameters), false);
  const auto space = objects_.gsp().find_space({given::hClient.read32(parameters), given::hVaSpace.read32(parameters)});
  if (space_ || !space || !space->is_external || space->root) {
    refuse(NV_ERR_INVALID_FLAGS, "uvm-address-space", "UVM takes one address space, which must be externally owned");
  }
  space->root = tables_.root();
  space_ = space;
}

Uvm::Range& Uvm::add_range(std::uint64_t address, std::uint64_t size) {
  check_range(address, size);
  const auto next = ranges_.lower_bound(address + size);
  if (next != ranges_.begin() && std::prev(next)->first + std::prev(next)->second.size > address) {
    refuse(NV_ERR_UVM_ADDRESS_IN_USE, "uvm-range", "{:#x} bytes at {:#x} overlap another range", size, address);
  }
  return ranges_[address] = {size};
}

void Uvm::remove_range(std::uint64_t address) {
  for (const Mapping& mapping : ranges_.at(address).mappings)
    tables_.unmap(mapping.address, mapping.size, mapping.start);
  ranges_.erase(address);
}

void Uvm::create_range(ByteView parameters) {
  namespace given = UVM_CREATE_EXTERNAL_RANGE_PARAMS;
  add_range(given::base.read(parameters), given::length.read(parameters));
}

void Uvm::map(ByteView parameters) {
  namespace given = UVM_MAP_EXTERNAL_ALLOCATION_PARAMS;
  namespace attributes = given::perGpuAttributes;
  const std::uint64_t address = given::base.read(parameters);
  const std::uint64_t size = given::length.read(parameters);
  const std::uint64_t offset = given::offset.read(parameters);
  const std::uint32_t type = attributes::gpuMappingType[0].read32(parameters);
  check_range(address, size);
  if (given::gpuAttributesCount.read(parameters) != 1 || type >= UvmGpuMappingTypeCount) {
    refuse("uvm-mapping", "a mapping needs the attributes of the one GPU");
  }
  check_gpu(attributes::gpuUuid::whole[0].view(parameters), true);
  const auto next = ranges_.upper_bound(address);
  const auto range = next == ranges_.begin() ? ranges_.end() : std::prev(next);
  if (range == ranges_.end() || !fits_within(address - range->first, size, range->second.size)) {
    refuse(NV_ERR_INVALID_ADDRESS, "uvm-range", "no external range holds {:#x} bytes at {:#x}", size, address);
  }
  const auto memory = objects_.find({given::hClient.read32(parameters), given::hMemory.read32(parameters)}).memory;
  if (!memory || offset % page_size != 0 || !fits_within(offset, size, memory->size)) {
    refuse(NV_ERR_INVALID_OFFSET, "uvm-mapping", "the object has no {:#x} bytes of memory at {:#x}", size, offset);
  }
  range->second.mappings.push_back({address, size, memory->start + offset, memory});
  tables_.map(address, size, memory->start + offset, memory->is_gpu_cached, type == UvmGpuMappingTypeReadOnly);
}

void Uvm::free(ByteView parameters) {
  const std::uint64_t address = UVM_FREE_PARAMS::base.read(parameters);
  const auto range = ranges_.find(address);
  const bool is_context =
      std::ranges::any_of(channels_, [&](const auto& each) { return each.second.context == address; });
  if (range == ranges_.end() || is_context || range->second.size != UVM_FREE_PARAMS::length.read(parameters)) {
    refuse(NV_ERR_INVALID_ADDRESS, "uvm-range", "no external range of that length starts at {:#x}", address);
  }
  remove_range(address);
}

std::uint64_t Uvm::map_context(ChannelGroup& group, std::uint64_t address, std::uint64_t room) {
  std::uint64_t size = 0;
  for (const ContextBufferNeed& need : context_buffer_needs()) size += align_up(need.size, huge_page);
  if (room < size) refuse(NV_ERR_INVALID_ADDRESS, "uvm-range", "a context needs {:#x} bytes of addresses", size);
  const auto memory = heap_.allocate_vram(size, huge_page);
  add_range(address, size).mappings.push_back({address, size, memory->start, memory});
  tables_.map(address, size, memory->start, true, false);
  std::uint64_t offset = 0;
  for (const ContextBufferNeed& need : context_buffer_needs()) {
    group.buffers[need.id] = {memory->start + offset, address + offset};
    offset += align_up(need.size, huge_page);
  }
  return address;
}

void Uvm::register_channel(ByteView parameters) {
  namespace given = UVM_REGISTER_CHANNEL_PARAMS;
  check_gpu(given::gpuUuid::whole.view(parameters), true);
  const Handle handle{given::hClient.read32(parameters), given::hChannel.read32(parameters)};
  Channel& channel = objects_.gsp().channel_of(handle);
  if (channel.setup().space != space_ || channels_.contains(handle)) {
    refuse(NV_ERR_INVALID_CHANNEL, "uvm-channel", "the channel is in another address space, or registered already");
  }
  Registration registration{channel.setup().group};
  if (channel.group().engine.type == NV2080_ENGINE_TYPE_GR0) {
    if (!objects_.has_compute_object(channel.group())) {
      refuse(NV_ERR_INVALID_STATE, "uvm-channel", "the channel's group has no compute object, and so no context");
    }
    check_range(given::base.read(parameters), given::length.read(parameters));
    for (const auto& [other, known] : channels_) {
      if (known.group == registration.group) registration.context = known.context;
    }
    if (!registration.context) {
      registration.context = map_context(channel.group(), given::base.read(parameters), given::length.read(parameters));
    }
  }
  channels_.emplace(handle, std::move(registration));
  objects_.find(handle).is_context_bound = true;
}

void Uvm::unregister_channel(ByteView parameters) {
  namespace given = UVM_UNREGISTER_CHANNEL_PARAMS;
  check_gpu(given::gpuUuid::whole.view(parameters), true);
  const auto node = channels_.extract({given::hClient.read32(parameters), given::hChannel.read32(parameters)});
  if (!node) refuse(NV_ERR_INVALID_CHANNEL, "uvm-channel", "the channel is not registered");
  const Registration& gone = node.mapped();
  // UVM stops a channel before it lets go of it.
  gone.group->has_failed = true;
  const bool is_shared =
      std::ranges::any_of(channels_, [&](const auto& each) { return each.second.group == gone.group; });
  if (gone.context && !is_shared) remove_range(*gone.context);
}

} // namespace baregpu::mock::nvk
