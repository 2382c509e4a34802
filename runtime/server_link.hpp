#pragma once

#include "drivers/pci/remote_function.hpp"
#include "mock/core/report.hpp"

#include <baregpu/device.hpp>

namespace baregpu::runtime {

/// The way to a card that another process serves. It connects at once, to learn what is served, and lets go of the
/// card with each function that it gives out.
class ServerLink : public std::enable_shared_from_this<ServerLink>, Pinned {
public:
  /// `name` starts with "shm:" or "remote:".
  explicit ServerLink(std::string name);

  /// Nothing unless the server is baregpu's, and so serves a mock.
  const std::optional<std::string>& chip() const { return chip_; }
  bool has_stand_in_firmware() const { return stand_in_; }
  /// The server's own --firmware, if it runs on this machine.
  const std::optional<std::string>& firmware_directory() const { return firmware_directory_; }

  std::unique_ptr<bus::PciFunction> open_function();
  /// For a device that was booted through the latest function.
  void share_buffers(const Device& device);
  /// What the mock has seen of the latest function. Null if the server is not baregpu's.
  const mock::Report* report();

private:
  void connect();

  std::string name_;
  std::unique_ptr<pci::RemoteFunction> connection_;
  bool is_lent_ = false;
  std::optional<std::string> chip_;
  bool stand_in_ = false;
  std::optional<std::string> firmware_directory_;
  mock::Report report_;
};

} // namespace baregpu::runtime
