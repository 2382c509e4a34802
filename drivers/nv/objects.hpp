#pragma once

#include "drivers/nv/gsp.hpp"

namespace baregpu::nv {

/// An object of GSP's resource manager. Freeing one frees what was made under it.
class RmObject {
public:
  RmObject(Gsp& gsp, std::uint32_t client, std::uint32_t handle) : gsp_(&gsp), client_(client), handle_(handle) {}
  static RmObject create_client(Gsp& gsp, std::uint32_t handle);

  std::uint32_t client() const { return client_; }
  std::uint32_t handle() const { return handle_; }

  /// `what` names the step in an error.
  RmObject create(std::uint32_t handle, std::uint32_t class_id, ByteView parameters, std::string_view what) const;
  /// Returns the parameters as GSP left them.
  Bytes control(std::uint32_t command, ByteView parameters, std::string_view what) const;
  void free(std::string_view what) const;

private:
  Bytes call(std::uint32_t function, Bytes header, std::uint64_t status_offset, ByteView parameters,
             std::string_view what) const;

  Gsp* gsp_;
  std::uint32_t client_;
  std::uint32_t handle_;
};

/// A client with the objects that stand for the card, and an address space.
struct RmClient {
  RmClient(Gsp& gsp, std::uint32_t handle, std::uint32_t address_space_flags);

  RmObject root;
  RmObject device;
  RmObject subdevice;
  RmObject address_space;
};

} // namespace baregpu::nv
