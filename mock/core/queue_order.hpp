#pragma once

#include "mock/core/buffer_checker.hpp"
#include "mock/core/report.hpp"

#include <deque>
#include <functional>

namespace baregpu::mock {

/// What the compute or the copy queue has done to memory, for as long as the other may be racing with it.
///
/// Work counts as ordered if its queue signalled after it, and the other queue then passed a wait or was rung: the host
/// may have seen that signal. So a race can be missed, but what is reported is one.
class QueueHistory : Pinned {
public:
  /// Names what made an access. It is called only for a report, which may come after that work has ended.
  using Who = std::function<std::string()>;

  QueueHistory(Report& report, const BufferChecker& buffers, QueueHistory& other)
      : report_(report), buffers_(buffers), other_(other) {}

  /// Reports "missing-wait" if this conflicts with the other queue's work. A kernel need only give samples.
  void note_access(Who who, std::uint64_t address, std::uint64_t size, bool writes);
  void note_copy(std::uint64_t to, std::uint64_t from, std::uint64_t size);
  /// It has stored something that the host or another queue can wait for, or it has been stopped.
  void note_signal() { signalled_ = accesses_.size(); }
  /// It has passed a wait, or has been rung.
  void note_wait();

  /// Whether an access could conflict with anything now.
  bool has_rival() const { return !other_.accesses_.empty(); }

private:
  struct Access {
    Who who;
    std::uint64_t start = 0;
    std::uint64_t end = 0;
    bool writes = false;
  };

  Report& report_;
  const BufferChecker& buffers_;
  QueueHistory& other_;
  std::deque<Access> accesses_;
  /// How many of them came before the last signal.
  std::size_t signalled_ = 0;
};

/// Finds a missing wait between a card's queues. All queues of one kind count as one.
struct QueueOrder : Pinned {
  QueueOrder(Report& report, const BufferChecker& buffers)
      : compute(report, buffers, copy), copy(report, buffers, compute) {}

  QueueHistory compute;
  QueueHistory copy;
};

} // namespace baregpu::mock
