#include "drivers/bus/tracing_usb.hpp"

#include <algorithm>

namespace baregpu::bus {
namespace {

/// Bulk data is in the trace already, as the BAR or DMA access that it carries.
constexpr std::size_t most_data_kept = 64;

class TracingUsb final : public UsbDevice {
public:
  TracingUsb(std::unique_ptr<UsbDevice> inner, TraceSink sink, Duration start)
      : inner_(std::move(inner)), sink_(std::move(sink)), start_(start) {}

  UsbIdentity identity() const override { return inner_->identity(); }
  Clock& clock() override { return inner_->clock(); }
  std::optional<std::string> open() override { return inner_->open(); }
  void claim() override { inner_->claim(); }
  void submit(UsbTransfer& transfer) override { inner_->submit(transfer); }
  void cancel(UsbTransfer& transfer) noexcept override { inner_->cancel(transfer); }
  bool clear_halt(std::uint8_t endpoint) override { return inner_->clear_halt(endpoint); }

  void wait(UsbTransfer& transfer) override {
    inner_->wait(transfer);
    const std::uint64_t setup = (std::uint64_t{transfer.request_type} << 40) | (std::uint64_t{transfer.request} << 32) |
                                (std::uint64_t{transfer.value} << 16) | transfer.index;
    sink_({
        .time = clock().now() - start_,
        .kind = TraceKind::usb,
        .target = transfer.endpoint,
        .offset = setup,
        .size = transfer.transferred,
        .value = transfer.status == UsbStatus::done ? 0 : static_cast<std::uint64_t>(transfer.status),
        .data = copy_bytes(transfer.data.first(std::min({transfer.transferred, transfer.data.size(), most_data_kept}))),
    });
  }

private:
  std::unique_ptr<UsbDevice> inner_;
  TraceSink sink_;
  Duration start_;
};

} // namespace

std::unique_ptr<UsbDevice> trace_usb(std::unique_ptr<UsbDevice> inner, TraceSink sink, Duration start) {
  return std::make_unique<TracingUsb>(std::move(inner), std::move(sink), start);
}

} // namespace baregpu::bus
