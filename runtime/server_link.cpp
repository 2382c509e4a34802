#include "runtime/server_link.hpp"

#include "base/fail.hpp"
#include "base/log.hpp"
#include "drivers/bus/forwarding_function.hpp"
#include "mock/serve/report_codec.hpp"
#include "runtime/buffer_observer.hpp"

namespace baregpu::runtime {

ServerLink::ServerLink(std::string name) : name_(std::move(name)) {
  connect();
  chip_ = connection_->property("chip");
  stand_in_ = connection_->property("stand-in").has_value();
  firmware_directory_ = connection_->property("firmware");
}

void ServerLink::connect() {
  const std::string_view address = std::string_view(name_).substr(name_.find(':') + 1);
  auto channel = name_.starts_with("shm:") ? pci::open_shared_memory_channel(address) : pci::open_tcp_channel(address);
  connection_ = std::make_unique<pci::RemoteFunction>(name_, std::move(channel));
}

std::unique_ptr<bus::PciFunction> ServerLink::open_function() {
  if (is_lent_) fail(ErrorKind::unreachable, "{} is held by this process", name_);
  if (!connection_) connect();
  is_lent_ = true;
  const auto disconnect = [self = shared_from_this()](bus::PciFunction*) {
    self->report();
    self->connection_.reset();
    self->is_lent_ = false;
  };
  return std::make_unique<bus::ForwardingFunction>(std::shared_ptr<bus::PciFunction>(connection_.get(), disconnect));
}

void ServerLink::share_buffers(const Device& device) { runtime::share_buffers(device, *connection_); }

const mock::Report* ServerLink::report() {
  if (!chip_) return nullptr;
  try {
    if (const auto bytes = connection_ ? connection_->fetch_report() : std::nullopt)
      report_ = mock::decode_report(*bytes);
  } catch (const Error& error) {
    log(LogLevel::warning, "cannot get the mock's report: {}", error.what());
  }
  return &report_;
}

} // namespace baregpu::runtime
