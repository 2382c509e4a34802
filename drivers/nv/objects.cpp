#include "drivers/nv/objects.hpp"

#include "base/fail.hpp"
#include "hw/nv/gsp.hpp"
#include "hw/nv/rm.hpp"

namespace baregpu::nv {
namespace {

using namespace hw::nv;

// The host chooses handles. They need only differ within a client.
constexpr std::uint32_t device_handle = 0xba5e'0001;
constexpr std::uint32_t subdevice_handle = 0xba5e'0002;
constexpr std::uint32_t address_space_handle = 0xba5e'0003;

RmObject create_device(const RmObject& root) {
  Bytes parameters(NV0080_ALLOC_PARAMETERS::size_of);
  NV0080_ALLOC_PARAMETERS::hClientShare.write(parameters, root.handle());
  return root.create(device_handle, NV01_DEVICE_0, parameters, "creating the device object");
}

RmObject create_address_space(const RmObject& device, std::uint32_t flags) {
  Bytes parameters(NV_VASPACE_ALLOCATION_PARAMETERS::size_of);
  NV_VASPACE_ALLOCATION_PARAMETERS::index.write(parameters, NV_VASPACE_ALLOCATION_INDEX_GPU_NEW);
  NV_VASPACE_ALLOCATION_PARAMETERS::flags.write(parameters, flags);
  return device.create(address_space_handle, FERMI_VASPACE_A, parameters, "creating an address space");
}

} // namespace

/// Each request has a status of its own, which says more than the message's.
Bytes RmObject::call(std::uint32_t function, Bytes header, std::uint64_t status_offset, ByteView parameters,
                     std::string_view what) const {
  const std::size_t header_size = header.size();
  Bytes request = std::move(header);
  append(request, parameters);
  const GspMessage reply = gsp_->exchange(function, request, what);
  const std::uint32_t status =
      reply.payload.size() < header_size ? 0 : load<std::uint32_t>(reply.payload, status_offset);
  if (status != NV_OK || reply.result != NV_OK) gsp_->fail_with_status(what, status != NV_OK ? status : reply.result);
  return {reply.payload.begin() + std::min(header_size, reply.payload.size()), reply.payload.end()};
}

RmObject RmObject::create_client(Gsp& gsp, std::uint32_t handle) {
  Bytes parameters(NV0000_ALLOC_PARAMETERS::size_of);
  NV0000_ALLOC_PARAMETERS::hClient.write(parameters, handle);
  NV0000_ALLOC_PARAMETERS::processID.write(parameters, UINT32_MAX); // The kernel's.
  return RmObject(gsp, handle, 0).create(handle, NV01_ROOT, parameters, "creating a client");
}

RmObject RmObject::create(std::uint32_t handle, std::uint32_t class_id, ByteView parameters,
                          std::string_view what) const {
  namespace rpc = rpc_gsp_rm_alloc_v03_00;
  Bytes header(rpc::size_of);
  rpc::hClient.write(header, client_);
  rpc::hParent.write(header, handle_);
  rpc::hObject.write(header, handle);
  rpc::hClass.write(header, class_id);
  rpc::paramsSize.write(header, parameters.size());
  call(NV_VGPU_MSG_FUNCTION_GSP_RM_ALLOC, std::move(header), rpc::status.offset, parameters, what);
  return {*gsp_, client_, handle};
}

Bytes RmObject::control(std::uint32_t command, ByteView parameters, std::string_view what) const {
  namespace rpc = rpc_gsp_rm_control_v03_00;
  Bytes header(rpc::size_of);
  rpc::hClient.write(header, client_);
  rpc::hObject.write(header, handle_);
  rpc::cmd.write(header, command);
  rpc::paramsSize.write(header, parameters.size());
  Bytes result = call(NV_VGPU_MSG_FUNCTION_GSP_RM_CONTROL, std::move(header), rpc::status.offset, parameters, what);
  if (result.size() < parameters.size()) fail(ErrorKind::device_fault, "GSP's reply to {} is cut short", what);
  return result;
}

void RmObject::free(std::string_view what) const {
  namespace rpc = rpc_free_v03_00::params;
  Bytes header(rpc_free_v03_00::size_of);
  rpc::hRoot.write(header, client_);
  rpc::hObjectOld.write(header, handle_);
  call(NV_VGPU_MSG_FUNCTION_FREE, std::move(header), rpc::status.offset, {}, what);
}

RmClient::RmClient(Gsp& gsp, std::uint32_t handle, std::uint32_t address_space_flags)
    : root(RmObject::create_client(gsp, handle)), device(create_device(root)),
      subdevice(device.create(subdevice_handle, NV20_SUBDEVICE_0, Bytes(NV2080_ALLOC_PARAMETERS::size_of),
                              "creating the subdevice object")),
      address_space(create_address_space(device, address_space_flags)) {}

} // namespace baregpu::nv
