#pragma once

#include "mock/amd/nbio.hpp"
#include "mock/amd/port.hpp"

namespace baregpu::mock::amd {

using Words = std::span<const std::uint32_t>;

/// What the compute and copy engines share: a ring of packets with indirect buffers, consumed late.
class Queue : Pinned {
public:
  virtual ~Queue() = default;

  const std::string& name() const { return name_; }
  bool is_active() const { return is_active_; }
  /// Whether it has work that it can get on with, or waves that are running.
  bool is_busy() const { return is_active_ && !is_halted_ && is_scheduled_ && !is_waiting_; }
  bool is_halted() const { return is_halted_; }

  /// Pointers count dwords, and never wrap.
  std::uint64_t read_pointer() const { return read_pointer_; }
  std::uint64_t write_pointer() const { return write_pointer_; }
  void submit(std::uint64_t write_pointer);
  /// Tries again, after whatever held the engine has let go.
  void wake();

protected:
  struct Ring {
    std::uint64_t address = 0;
    std::uint64_t words = 0;
    unsigned vmid = 0;
  };

  enum class Step {
    next,    ///< Go on at once.
    pause,   ///< Something happened that the driver can see: go on after take_time()'s delay.
    blocked, ///< Waiting for memory to change.
    idle,
  };

  Queue(Asic& asic, Hub& hub, QueueHistory& history, std::string name);

  void start(const Ring& ring, std::uint64_t read_pointer);
  void stop();
  void clear_halt() { is_halted_ = false; }

  /// May throw Halt.
  virtual Step step() = 0;
  virtual void report_read_pointer() = 0;

  bool has_packet();
  bool is_in_indirect_buffer() const { return !indirect_.empty(); }
  /// The next words, which stay valid until the next call.
  Words peek(std::uint64_t count);
  void consume(std::uint64_t count);
  void call(std::uint64_t address, std::uint64_t words, unsigned vmid, unsigned deepest);
  void leave_indirect_buffer() { indirect_.pop_back(); }
  void take_time(Duration time) { work_time_ += time; }

  /// In the address space of the current packet.
  Port port(std::uint32_t client_id, bool is_user = false);
  Port ring_port(std::uint32_t client_id) { return {hub_, {name_, client_id, ring_.vmid}}; }
  unsigned vmid() const { return indirect_.empty() ? ring_.vmid : indirect_.back().vmid; }
  const Ring& ring() const { return ring_; }

  /// Reads a word that a packet waits on.
  std::uint64_t poll_memory(std::uint64_t address, unsigned size, std::uint32_t client_id);
  /// The comparisons of WAIT_REG_MEM and POLL_REGMEM.
  bool compare(std::uint32_t function, std::uint64_t value, std::uint64_t reference);
  void require_aligned(std::uint64_t address, std::uint64_t alignment, std::string_view what);

  /// Reports a violation, and halts the queue.
  template <typename... Args>
  [[noreturn]] void halt(std::string_view rule, fmt::format_string<Args...> format, Args&&... args) {
    halt_with(rule, fmt::vformat(format, fmt::make_format_args(args...)));
  }

  Asic& asic_;
  Hub& hub_;
  QueueHistory& history_;

private:
  struct IndirectBuffer {
    std::uint64_t address = 0;
    std::uint64_t words = 0;
    unsigned vmid = 0;
  };

  [[noreturn]] void halt_with(std::string_view rule, std::string_view message);
  void schedule(Duration shortest, Duration longest);
  void run();

  std::string name_;
  Timer timer_;
  bool is_slow_;
  Ring ring_;
  std::uint64_t read_pointer_ = 0;
  std::uint64_t write_pointer_ = 0;
  std::uint64_t reported_pointer_ = 0;
  std::vector<IndirectBuffer> indirect_;
  std::vector<std::uint32_t> packet_;
  Duration work_time_{};
  bool is_active_ = false;
  bool is_halted_ = false;
  bool is_scheduled_ = false;
  bool is_waiting_ = false;
};

} // namespace baregpu::mock::amd
