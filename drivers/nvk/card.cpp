#include "drivers/nvk/card.hpp"

#include "base/bits.hpp"
#include "base/fail.hpp"
#include "hw/nv/ioctl.hpp"
#include "hw/nv/rm.hpp"

#include <algorithm>

namespace baregpu::nvk {
namespace {

namespace rm = hw::nv;
using namespace hw::nv::r570;

constexpr std::uint32_t max_cards = 32;

/// The nv_ioctl_card_info_t of a card, counted in the kernel's order.
Bytes find_card(const Client& client, std::uint32_t index) {
  constexpr std::uint32_t entry_size = nv_ioctl_card_info_t::size_of;
  Bytes cards(max_cards * entry_size);
  client.node().escape(NV_ESC_CARD_INFO, cards, "listing the cards");
  std::uint32_t count = 0;
  for (std::uint32_t slot = 0; slot < max_cards; ++slot) {
    const ByteView entry = ByteView(cards).subspan(slot * entry_size, entry_size);
    if (nv_ioctl_card_info_t::valid.read(entry) != 0 && count++ == index) return copy_bytes(entry);
  }
  fail(ErrorKind::unreachable, "there is no card {}: NVIDIA's kernel driver has {}", index, count);
}

std::uint32_t graphics_property(const Client& client, std::uint32_t subdevice, std::uint32_t index) {
  Bytes entry(NV2080_CTRL_GR_INFO::size_of);
  NV2080_CTRL_GR_INFO::index.write(entry, index);
  Bytes parameters(NV2080_CTRL_GR_GET_INFO_PARAMS::size_of);
  NV2080_CTRL_GR_GET_INFO_PARAMS::grInfoListSize.write(parameters, 1);
  NV2080_CTRL_GR_GET_INFO_PARAMS::grInfoList.write(parameters, reinterpret_cast<std::uintptr_t>(entry.data()));
  client.control(subdevice, NV2080_CTRL_CMD_GR_GET_INFO, parameters, "describing the graphics engine");
  const std::uint32_t value = NV2080_CTRL_GR_INFO::data.read32(entry);
  if (value == 0 || value > 256)
    fail(ErrorKind::device_fault, "the driver gives {} for graphics property {}", value, index);
  return value;
}

} // namespace

HostMapping::HostMapping(bus::KernelDriver& driver, const Client& client, std::unique_ptr<Node> node,
                         std::uint32_t device, std::uint32_t object, std::uint64_t size, std::uint32_t flags) {
  namespace request_of = nv_ioctl_nvos33_parameters_with_fd;
  constexpr std::string_view what = "mapping memory into the process";
  Bytes request(request_of::size_of);
  request_of::params::hClient.write(request, client.root());
  request_of::params::hDevice.write(request, device);
  request_of::params::hMemory.write(request, object);
  request_of::params::length.write(request, size);
  request_of::params::flags.write(request, flags);
  request_of::fd.write(request, node->descriptor());
  client.node().escape(NV_ESC_RM_MAP_MEMORY, request, what);
  check_status(request_of::params::status.read(request), what);
  mapping_ = driver.map(node->descriptor(), size);
}

Card::Card(bus::KernelDriver& driver, std::uint32_t index)
    : driver_(driver), client_(driver), uvm_(driver, "/dev/nvidia-uvm"), uvm_process_(driver, "/dev/nvidia-uvm") {
  const Bytes card = find_card(client_, index);
  card_path_ = fmt::format("/dev/nvidia{}", nv_ioctl_card_info_t::minor_number.read(card));
  card_node_ = open_card_node();
  create_device(nv_ioctl_card_info_t::gpu_id.read32(card));
  describe();
  start_uvm();
  create_address_space();
}

std::unique_ptr<Node> Card::open_card_node() const {
  auto node = std::make_unique<Node>(driver_, card_path_);
  Bytes request(nv_ioctl_register_fd_t::size_of);
  nv_ioctl_register_fd_t::ctl_fd.write(request, client_.node().descriptor());
  node->escape(NV_ESC_REGISTER_FD, request, "tying the card's node to the client");
  return node;
}

void Card::create_device(std::uint32_t gpu_id) {
  namespace identity_of = NV0000_CTRL_GPU_GET_ID_INFO_V2_PARAMS;
  Bytes identity(identity_of::size_of);
  identity_of::gpuId.write(identity, gpu_id);
  client_.control(client_.root(), NV0000_CTRL_CMD_GPU_GET_ID_INFO_V2, identity, "identifying the card");

  Bytes device(NV0080_ALLOC_PARAMETERS::size_of);
  NV0080_ALLOC_PARAMETERS::deviceId.write(device, identity_of::deviceInstance.read(identity));
  NV0080_ALLOC_PARAMETERS::hClientShare.write(device, client_.root());
  device_ = client_.create(client_.root(), rm::NV01_DEVICE_0, device, "creating the device object");
  Bytes subdevice(NV2080_ALLOC_PARAMETERS::size_of);
  NV2080_ALLOC_PARAMETERS::subDeviceId.write(subdevice, identity_of::subDeviceInstance.read(identity));
  subdevice_ = client_.create(device_, rm::NV20_SUBDEVICE_0, subdevice, "creating the subdevice object");
}

void Card::describe() {
  Bytes chip(NV2080_CTRL_MC_GET_ARCH_INFO_PARAMS::size_of);
  client_.control(subdevice_, NV2080_CTRL_CMD_MC_GET_ARCH_INFO, chip, "identifying the chip");
  // Here the architecture is followed by a zero digit, to which the implementation can be added.
  const std::uint32_t architecture = NV2080_CTRL_MC_GET_ARCH_INFO_PARAMS::architecture.read32(chip) >> 4;
  const std::uint32_t implementation = NV2080_CTRL_MC_GET_ARCH_INFO_PARAMS::implementation.read32(chip);
  gpu_.family = &nv::family_of(architecture, implementation);
  gpu_.name = gpu_.family->chip_name(implementation);

  const auto property = [&](std::uint32_t index) { return graphics_property(client_, subdevice_, index); };
  gpu_.sms_per_tpc = property(rm::NV2080_CTRL_GR_INFO_INDEX_LITTER_NUM_SM_PER_TPC);
  gpu_.warps_per_sm = property(rm::NV2080_CTRL_GR_INFO_INDEX_MAX_WARPS_PER_SM);
  gpu_.sm_count = gpu_.sms_per_tpc * property(rm::NV2080_CTRL_GR_INFO_INDEX_SHADER_PIPE_SUB_COUNT);
  gpu_.max_tpc_count = property(rm::NV2080_CTRL_GR_INFO_INDEX_LITTER_NUM_GPCS) *
                       property(rm::NV2080_CTRL_GR_INFO_INDEX_LITTER_NUM_TPC_PER_GPC);

  namespace memory_of = NV2080_CTRL_FB_GET_INFO_V2_PARAMS;
  Bytes memory(client_.branch().memory_info_size);
  memory_of::fbInfoListSize.write(memory, 1);
  memory_of::fbInfoList::index[0].write(memory, NV2080_CTRL_FB_INFO_INDEX_HEAP_SIZE);
  client_.control(subdevice_, NV2080_CTRL_CMD_FB_GET_INFO_V2, memory, "asking for the size of VRAM");
  gpu_.memory_bytes = memory_of::fbInfoList::data[0].read(memory) * 1_KiB;

  namespace uuid_of = NV2080_CTRL_GPU_GET_GID_INFO_PARAMS;
  Bytes uuid(uuid_of::size_of);
  uuid_of::flags.write(uuid, NV2080_GPU_CMD_GPU_GET_GID_FLAGS_FORMAT_BINARY);
  client_.control(subdevice_, NV2080_CTRL_CMD_GPU_GET_GID_INFO, uuid, "asking for the card's UUID");
  uuid_ = copy_bytes(uuid_of::data.view(uuid).first(UVM_REGISTER_GPU_PARAMS::gpu_uuid::whole.size));
}

void Card::call_uvm(std::uint32_t request, MutableBytes parameters, hw::Member status, std::string_view what) const {
  uvm_.ioctl(request, parameters, what);
  check_status(status.read(parameters), what);
}

void Card::put_uuid(hw::Member uuid, MutableBytes parameters) const {
  std::ranges::copy(uuid_, uuid.writable_view(parameters).begin());
}

void Card::start_uvm() {
  Bytes start(UVM_INITIALIZE_PARAMS::size_of);
  // A stray GPU address must fault, and not reach the process's own memory.
  UVM_INITIALIZE_PARAMS::flags.write(start, UVM_INIT_FLAGS_DISABLE_HMM);
  call_uvm(UVM_INITIALIZE, start, UVM_INITIALIZE_PARAMS::rmStatus, "starting UVM");

  constexpr std::string_view what = "tying UVM to the process";
  Bytes process(UVM_MM_INITIALIZE_PARAMS::size_of);
  UVM_MM_INITIALIZE_PARAMS::uvmFd.write(process, uvm_.descriptor());
  uvm_process_.ioctl(UVM_MM_INITIALIZE, process, what);
  const std::uint64_t status = UVM_MM_INITIALIZE_PARAMS::rmStatus.read(process);
  if (status != rm::NV_WARN_NOTHING_TO_DO) check_status(status, what);

  Bytes card(UVM_REGISTER_GPU_PARAMS::size_of);
  put_uuid(UVM_REGISTER_GPU_PARAMS::gpu_uuid::whole, card);
  UVM_REGISTER_GPU_PARAMS::rmCtrlFd.write(card, UINT32_MAX); // No descriptor: the whole card, not a MIG partition.
  call_uvm(UVM_REGISTER_GPU, card, UVM_REGISTER_GPU_PARAMS::rmStatus, "registering the card with UVM");
}

void Card::create_address_space() {
  namespace space_of = NV_VASPACE_ALLOCATION_PARAMETERS;
  constexpr std::uint64_t whole_range = 0x1'ffff'fb00'0000; // Nearly 49 bits.
  Bytes space(client_.branch().address_space_size);
  space_of::flags.write(space, rm::NV_VASPACE_ALLOCATION_FLAGS_ENABLE_PAGE_FAULTING |
                                   rm::NV_VASPACE_ALLOCATION_FLAGS_IS_EXTERNALLY_OWNED);
  space_of::vaBase.write(space, 4_KiB);
  space_of::vaSize.write(space, whole_range);
  address_space_ = client_.create(device_, rm::FERMI_VASPACE_A, space, "creating an address space");

  namespace request = UVM_REGISTER_GPU_VASPACE_PARAMS;
  Bytes parameters(request::size_of);
  put_uuid(request::gpuUuid::whole, parameters);
  request::rmCtrlFd.write(parameters, client_.node().descriptor());
  request::hClient.write(parameters, client_.root());
  request::hVaSpace.write(parameters, address_space_);
  call_uvm(UVM_REGISTER_GPU_VASPACE, parameters, request::rmStatus, "giving the address space to UVM");
}

std::unique_ptr<HostMapping> Card::map_from_card(std::uint32_t object, std::uint64_t size, std::uint32_t flags) {
  return std::make_unique<HostMapping>(driver_, client_, open_card_node(), device_, object, size, flags);
}

std::unique_ptr<HostMapping> Card::map_from_host(std::uint32_t object, std::uint64_t size) {
  return std::make_unique<HostMapping>(driver_, client_, std::make_unique<Node>(driver_, "/dev/nvidiactl"), device_,
                                       object, size, 0);
}

void Card::reserve_addresses(std::uint64_t address, std::uint64_t size) const {
  namespace request = UVM_CREATE_EXTERNAL_RANGE_PARAMS;
  Bytes parameters(request::size_of);
  request::base.write(parameters, address);
  request::length.write(parameters, size);
  call_uvm(UVM_CREATE_EXTERNAL_RANGE, parameters, request::rmStatus, "reserving GPU addresses");
}

void Card::map_for_gpu(std::uint64_t address, std::uint64_t size, std::uint32_t memory) const {
  namespace request = UVM_MAP_EXTERNAL_ALLOCATION_PARAMS;
  Bytes parameters(request::size_of);
  request::base.write(parameters, address);
  request::length.write(parameters, size);
  put_uuid(request::perGpuAttributes::gpuUuid::whole[0], parameters);
  request::perGpuAttributes::gpuMappingType[0].write(parameters, UvmGpuMappingTypeReadWriteAtomic);
  request::gpuAttributesCount.write(parameters, 1);
  request::rmCtrlFd.write(parameters, client_.node().descriptor());
  request::hClient.write(parameters, client_.root());
  request::hMemory.write(parameters, memory);
  call_uvm(UVM_MAP_EXTERNAL_ALLOCATION, parameters, request::rmStatus, "mapping memory for the GPU");
}

void Card::release_addresses(std::uint64_t address, std::uint64_t size) const {
  Bytes parameters(UVM_FREE_PARAMS::size_of);
  UVM_FREE_PARAMS::base.write(parameters, address);
  UVM_FREE_PARAMS::length.write(parameters, size);
  call_uvm(UVM_FREE, parameters, UVM_FREE_PARAMS::rmStatus, "releasing GPU addresses");
}

void Card::register_channel(std::uint32_t channel, std::uint64_t address, std::uint64_t size) const {
  namespace request = UVM_REGISTER_CHANNEL_PARAMS;
  Bytes parameters(request::size_of);
  put_uuid(request::gpuUuid::whole, parameters);
  request::rmCtrlFd.write(parameters, client_.node().descriptor());
  request::hClient.write(parameters, client_.root());
  request::hChannel.write(parameters, channel);
  request::base.write(parameters, address);
  request::length.write(parameters, size);
  call_uvm(UVM_REGISTER_CHANNEL, parameters, request::rmStatus, "registering a channel with UVM");
}

void Card::unregister_channel(std::uint32_t channel) const {
  namespace request = UVM_UNREGISTER_CHANNEL_PARAMS;
  Bytes parameters(request::size_of);
  put_uuid(request::gpuUuid::whole, parameters);
  request::hClient.write(parameters, client_.root());
  request::hChannel.write(parameters, channel);
  call_uvm(UVM_UNREGISTER_CHANNEL, parameters, request::rmStatus, "taking a channel from UVM");
}

} // namespace baregpu::nvk
