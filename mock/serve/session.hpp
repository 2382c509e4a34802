#pragma once

#include "base/mapping.hpp"
#include "drivers/bus/remote_protocol.hpp"
#include "drivers/bus/tracing_function.hpp"
#include "mock/core/buffer_checker.hpp"
#include "mock/core/card_function.hpp"
#include "mock/serve/served_card.hpp"

namespace baregpu::mock {

/// One client's side of the remote protocol, as bytes in and bytes out. The client takes the card with its first
/// command that needs it. Destroying the session revokes its DMA and frees the card.
class Session : Pinned {
public:
  /// A client that `shares_memory` runs on this machine as this user.
  Session(ServedCard& served, std::string client, bool shares_memory = false);
  ~Session();

  void receive(ByteView bytes);
  ByteView output() const { return ByteView(output_).subspan(output_sent_); }
  void consume_output(std::size_t count);
  /// False while output is piling up, and after a request that leaves the stream out of step.
  bool wants_input() const;
  /// The connection should be closed once output() is empty.
  bool has_ended() const { return ended_; }

private:
  using Request = bus::remote::Request;

  void run_requests();
  void execute(const Request& request, ByteView payload);
  void execute_extension(const Request& request);
  void note_buffer(const Request& request, ByteView payload);
  void reply(std::uint64_t first = 0, std::uint64_t second = 0, ByteView payload = {});
  void reply_with_time(std::uint64_t first = 0);

  bus::PciFunction& function();
  BufferChecker& buffer_checker();
  bus::Window window_of(const Request& request);
  void pass_time(const Request& request);
  void probe(const Request& request, ByteView payload);
  void claim();
  void allocate(const Request& request);
  void allocate_shared(const Request& request);
  std::uint32_t keep(std::unique_ptr<bus::DmaBuffer> buffer);
  void check_room(std::uint64_t size) const;
  void read(const Request& request);

  ServedCard& served_;
  std::string client_;
  bool shares_memory_;
  Bytes input_;
  Bytes output_;
  std::size_t output_sent_ = 0;
  bool ended_ = false;

  std::shared_ptr<CardFunction> card_function_;
  std::optional<bus::TracingFunction> tracer_;
  std::map<std::uint32_t, bus::Window> bars_;
  std::map<std::uint32_t, std::unique_ptr<bus::DmaBuffer>> buffers_;
  std::uint32_t next_handle_ = 0;
  std::uint64_t allocated_ = 0;
  /// The newest shared buffer's file, which the client opens through /proc.
  FileDescriptor offered_file_;
  Report report_at_start_;

  /// A client that says when it waits lives in virtual time. For any other, time is inferred.
  bool client_keeps_time_ = false;
  Duration last_active_ = host_clock().now();
  std::vector<std::pair<std::uint32_t, std::uint64_t>> recent_reads_;
  Duration polled_for_{};
};

} // namespace baregpu::mock
