#include "drivers/nvk/client.hpp"

#include "base/fail.hpp"
#include "drivers/nv/status.hpp"
#include "hw/nv/ioctl.hpp"
#include "hw/nv/rm.hpp"

#include <cerrno>
#include <linux/ioctl.h>

namespace baregpu::nvk {
namespace {

namespace rm = hw::nv;
// Members are named through the earliest branch: they lie at the same offsets in the later ones.
using namespace hw::nv::r570;

constexpr Branch branches[] = {
    {"570.", NV_VASPACE_ALLOCATION_PARAMETERS::size_of, NVA06F_CTRL_GPFIFO_SCHEDULE_PARAMS::size_of,
     NV2080_CTRL_FB_GET_INFO_V2_PARAMS::size_of},
    {"580.", rm::r580::NV_VASPACE_ALLOCATION_PARAMETERS::size_of, rm::r580::NVA06F_CTRL_GPFIFO_SCHEDULE_PARAMS::size_of,
     rm::r580::NV2080_CTRL_FB_GET_INFO_V2_PARAMS::size_of},
};

std::string query_version(const Node& control) {
  Bytes request(nv_ioctl_rm_api_version_t::size_of);
  nv_ioctl_rm_api_version_t::cmd.write(request, NV_RM_API_VERSION_CMD_QUERY);
  control.escape(NV_ESC_CHECK_VERSION_STR, request, "asking for the driver's version");
  const std::string_view text = as_text(nv_ioctl_rm_api_version_t::versionString.view(request));
  return std::string(text.substr(0, text.find('\0')));
}

const Branch& branch_of(std::string_view version) {
  for (const Branch& branch : branches) {
    if (version.starts_with(branch.prefix)) return branch;
  }
  fail(ErrorKind::unreachable, "NVIDIA's kernel driver has the version {}; the branches 570 and 580 are supported",
       version);
}

std::uint64_t pointer_to(MutableBytes bytes) {
  return bytes.empty() ? 0 : reinterpret_cast<std::uintptr_t>(bytes.data());
}

} // namespace

Node::Node(bus::KernelDriver& driver, std::string path)
    : driver_(driver), path_(std::move(path)), descriptor_(driver.open(path_)) {
  if (descriptor_ >= 0) return;
  const int error = -descriptor_;
  std::string_view remedy;
  if (error == ENOENT || error == ENXIO || error == ENODEV) {
    remedy = "; the node is missing: load NVIDIA's kernel driver, and run `nvidia-modprobe -u -c 0`";
  } else if (error == EACCES || error == EPERM) {
    remedy = "; join the node's group, or give the container access to the card";
  }
  fail(ErrorKind::unreachable, "cannot open {}: {}{}", path_, describe_errno(error), remedy);
}

void Node::escape(std::uint32_t number, MutableBytes argument, std::string_view what) const {
  ioctl(_IOC(_IOC_READ | _IOC_WRITE, NV_IOCTL_MAGIC, number, argument.size()), argument, what);
}

void Node::ioctl(std::uint32_t request, MutableBytes argument, std::string_view what) const {
  const int result = driver_.ioctl(descriptor_, request, argument);
  if (result >= 0) return;
  fail(result == -ENOMEM ? ErrorKind::out_of_memory : ErrorKind::device_fault, "{}: {} refused the request: {}", what,
       path_, describe_errno(-result));
}

void check_status(std::uint64_t status, std::string_view what) {
  if (status == rm::NV_OK) return;
  ErrorKind kind = ErrorKind::device_fault;
  if (status == rm::NV_ERR_NO_MEMORY || status == rm::NV_ERR_INSUFFICIENT_RESOURCES) kind = ErrorKind::out_of_memory;
  if (status == rm::NV_ERR_INSUFFICIENT_PERMISSIONS) kind = ErrorKind::unreachable;
  if (status == rm::NV_ERR_GPU_IS_LOST) kind = ErrorKind::device_lost;
  fail(kind, "{} failed with {}", what, nv::describe_status(status));
}

Client::Client(bus::KernelDriver& driver)
    : control_(driver, "/dev/nvidiactl"), version_(query_version(control_)), branch_(branch_of(version_)) {
  root_ = create(0, rm::NV01_ROOT_CLIENT, {}, "creating a client");
}

std::uint32_t Client::create(std::uint32_t parent, std::uint32_t class_id, MutableBytes parameters,
                             std::string_view what) {
  Bytes request(NVOS21_PARAMETERS::size_of);
  NVOS21_PARAMETERS::hRoot.write(request, root_);
  NVOS21_PARAMETERS::hObjectParent.write(request, parent);
  // The kernel chooses a client's handle, and we the others.
  NVOS21_PARAMETERS::hObjectNew.write(request, root_ == 0 ? 0 : next_handle_++);
  NVOS21_PARAMETERS::hClass.write(request, class_id);
  NVOS21_PARAMETERS::pAllocParms.write(request, pointer_to(parameters));
  NVOS21_PARAMETERS::paramsSize.write(request, parameters.size());
  control_.escape(NV_ESC_RM_ALLOC, request, what);
  check_status(NVOS21_PARAMETERS::status.read(request), what);
  return NVOS21_PARAMETERS::hObjectNew.read32(request);
}

void Client::control(std::uint32_t object, std::uint32_t command, MutableBytes parameters,
                     std::string_view what) const {
  Bytes request(NVOS54_PARAMETERS::size_of);
  NVOS54_PARAMETERS::hClient.write(request, root_);
  NVOS54_PARAMETERS::hObject.write(request, object);
  NVOS54_PARAMETERS::cmd.write(request, command);
  NVOS54_PARAMETERS::params.write(request, pointer_to(parameters));
  NVOS54_PARAMETERS::paramsSize.write(request, parameters.size());
  control_.escape(NV_ESC_RM_CONTROL, request, what);
  check_status(NVOS54_PARAMETERS::status.read(request), what);
}

void Client::free(std::uint32_t parent, std::uint32_t object, std::string_view what) const {
  Bytes request(NVOS00_PARAMETERS::size_of);
  NVOS00_PARAMETERS::hRoot.write(request, root_);
  NVOS00_PARAMETERS::hObjectParent.write(request, parent);
  NVOS00_PARAMETERS::hObjectOld.write(request, object);
  control_.escape(NV_ESC_RM_FREE, request, what);
  check_status(NVOS00_PARAMETERS::status.read(request), what);
}

} // namespace baregpu::nvk
