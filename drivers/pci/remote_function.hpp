#pragma once

#include "drivers/bus/pci_function.hpp"
#include "drivers/bus/remote_protocol.hpp"
#include "drivers/pci/channel.hpp"

#include <map>

namespace baregpu::pci {

/// A card that another process serves. With tinygrad's server there are no interrupts, and memory is only reused,
/// never freed. baregpu's server adds both, and keeps the time.
class RemoteFunction final : public bus::PciFunction, private Clock {
public:
  RemoteFunction(std::string name, std::unique_ptr<Channel> channel);
  ~RemoteFunction() override;

  /// What baregpu's server says of its card, such as "chip". Nothing from any other.
  std::optional<std::string> property(std::string_view key) const;
  /// That server's account of this session.
  std::optional<Bytes> fetch_report();
  /// For a server with the property "buffers": a command that has no reply, and what it knows of the last fault.
  void tell(const bus::remote::Request& request, ByteView payload = {}) { post(request, payload); }
  std::string explain_fault();

  std::string name() const override { return name_; }
  bus::BusLimits limits() const override;
  Clock& clock() override { return *this; }
  std::uint32_t read_config(std::uint32_t offset, unsigned size) override;
  void write_config(std::uint32_t offset, unsigned size, std::uint32_t value) override;
  bus::BarInfo bar(unsigned index) override;
  bus::Window map_bar(unsigned index) override;
  bool resize_bar(unsigned index) override;
  std::unique_ptr<bus::DmaBuffer> allocate_dma(std::uint64_t size, bus::DmaLayout layout) override;
  void flush() override;
  void enable_interrupts() override;
  bool wait_for_interrupt(Duration timeout) override;
  bool reset(bus::ResetMethod method) override;

private:
  using Request = bus::remote::Request;
  using Reply = bus::remote::Reply;
  class Handler;
  class Buffer;

  struct Allocation {
    std::uint32_t handle = 0;
    std::uint64_t size = 0;
    std::vector<bus::DmaSegment> segments;
  };

  Duration now() override;
  void sleep(Duration duration) override;
  void idle(Duration waited, Duration remaining) override;

  void claim();
  void probe();
  void post(Request request, ByteView payload = {});
  Reply receive_reply(Duration timeout = Channel::patience);
  Reply call(const Request& request);
  /// For the commands whose replies carry the server's time.
  std::uint64_t timed_call(const Request& request);
  std::uint64_t pass_time(bus::remote::Command command, Duration first, Duration second);
  /// False if the server refuses.
  bool try_call(const Request& request);
  Bytes receive_payload(std::uint64_t size, std::uint64_t limit);
  /// Uses the channel. Once that has failed, the stream is out of step and every later use fails alike.
  void on_channel(FunctionRef<void()> action);
  std::vector<bus::DmaSegment> receive_segments(std::uint64_t table_size, std::uint64_t size);
  void release(Allocation allocation) noexcept;

  std::string name_;
  std::unique_ptr<Channel> channel_;
  std::optional<std::string> loss_;
  Bytes posted_;
  std::uint32_t device_ = 0;
  bool is_extended_ = false;
  std::map<std::string, std::string, std::less<>> properties_;
  Duration server_time_{};
  std::map<unsigned, std::unique_ptr<Handler>> bars_;
  std::vector<Allocation> spare_;
};

} // namespace baregpu::pci
