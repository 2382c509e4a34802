#include "mock/core/queue_order.hpp"

#include <algorithm>
#include <utility>

namespace baregpu::mock {
namespace {

constexpr std::size_t most_accesses = 4096;

std::string_view verb(bool writes) { return writes ? "writes" : "reads"; }

} // namespace

void QueueHistory::note_access(Who who, std::uint64_t address, std::uint64_t size, bool writes) {
  const auto rival = std::ranges::find_if(other_.accesses_, [&](const Access& earlier) {
    return (writes || earlier.writes) && address < earlier.end && earlier.start < address + size;
  });
  if (size != 0 && rival != other_.accesses_.end()) {
    report_.violation("missing-wait", "{} {} {}, which {} {} on the other queue, and neither waits for the other",
                      who(), verb(writes), buffers_.describe(std::max(address, rival->start)), rival->who(),
                      verb(rival->writes));
  }
  if (accesses_.size() == most_accesses) {
    accesses_.pop_front();
    signalled_ -= std::min<std::size_t>(signalled_, 1);
  }
  if (size != 0) accesses_.push_back({std::move(who), address, address + size, writes});
}

void QueueHistory::note_copy(std::uint64_t to, std::uint64_t from, std::uint64_t size) {
  const Who who = [=] { return fmt::format("the copy of {} bytes from {:#x} to {:#x}", size, from, to); };
  note_access(who, from, size, false);
  note_access(who, to, size, true);
}

void QueueHistory::note_wait() {
  const auto ordered = static_cast<std::ptrdiff_t>(std::exchange(other_.signalled_, 0));
  other_.accesses_.erase(other_.accesses_.begin(), other_.accesses_.begin() + ordered);
}

} // namespace baregpu::mock
