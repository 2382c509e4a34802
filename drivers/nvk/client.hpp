#pragma once

#include "drivers/bus/kernel_driver.hpp"
#include "hw/member.hpp"

namespace baregpu::nvk {

/// An open device node.
class Node : Pinned {
public:
  /// ErrorKind::unreachable, with the likely remedy.
  Node(bus::KernelDriver& driver, std::string path);
  ~Node() { driver_.close(descriptor_); }

  int descriptor() const { return descriptor_; }
  /// One of the resource manager's ioctls, whose numbers hold the size. `what` names the step in an error.
  void escape(std::uint32_t number, MutableBytes argument, std::string_view what) const;
  void ioctl(std::uint32_t request, MutableBytes argument, std::string_view what) const;

private:
  bus::KernelDriver& driver_;
  std::string path_;
  int descriptor_;
};

/// The structures that differ between the driver's branches. Each has only grown at its end.
struct Branch {
  std::string_view prefix;
  std::uint32_t address_space_size;
  std::uint32_t schedule_size;
  std::uint32_t memory_info_size;
};

/// ErrorKind::out_of_memory, device_lost or device_fault, unless the status is NV_OK.
void check_status(std::uint64_t status, std::string_view what);

/// A client of the kernel's resource manager. Closing it frees every object that it made.
class Client : Pinned {
public:
  explicit Client(bus::KernelDriver& driver);

  const Node& node() const { return control_; }
  const std::string& version() const { return version_; }
  const Branch& branch() const { return branch_; }
  std::uint32_t root() const { return root_; }

  /// Returns the new object's handle.
  std::uint32_t create(std::uint32_t parent, std::uint32_t class_id, MutableBytes parameters, std::string_view what);
  void control(std::uint32_t object, std::uint32_t command, MutableBytes parameters, std::string_view what) const;
  void free(std::uint32_t parent, std::uint32_t object, std::string_view what) const;

private:
  Node control_;
  std::string version_;
  const Branch& branch_;
  std::uint32_t root_ = 0;
  std::uint32_t next_handle_ = 0xba5e'0000;
};

} // namespace baregpu::nvk
