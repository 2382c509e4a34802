#include "base/bits.hpp"
#include "base/fail.hpp"
#include "base/text.hpp"
#include "mock/core/playback.hpp"
#include "runtime/target.hpp"

#include <baregpu/mock.hpp>

namespace baregpu {
namespace {

constexpr std::uint64_t longest_history = 1_GiB;

std::vector<MockFinding> public_findings(const std::vector<mock::Finding>& findings) {
  std::vector<MockFinding> result;
  for (const mock::Finding& each : findings) result.push_back({each.name, each.message, each.count});
  return result;
}

} // namespace

/// A snapshot is how the card was made and all that was done to it since, which mock::Playback does again.
struct MockSnapshot::History {
  std::string name;
  OpenOptions options;
  std::vector<std::shared_ptr<const bus::TraceRecord>> records = {};
  std::uint64_t bytes = 0;

  void add(const bus::TraceRecord& record) {
    if (!mock::Playback::matters(record.kind)) return;
    bytes += sizeof record + record.data.size();
    if (bytes <= longest_history) {
      records.push_back(std::make_shared<bus::TraceRecord>(record));
    } else {
      records.clear();
    }
  }
};

struct MockGpu::State {
  /// Shared with the card's devices, which may outlive the MockGpu.
  struct Journal {
    MockSnapshot::History history;
    bool is_open = false;
    bool is_replaced = false;
    Duration opened_at{};
  };

  std::shared_ptr<runtime::Target> target;
  std::shared_ptr<Journal> journal;

  static State build(const MockSnapshot::History& history) {
    State state{runtime::Target::find(history.name, history.options), std::make_shared<Journal>(Journal{history})};
    mock::Card& card = *state.target->card();
    mock::Playback playback(card);
    for (const auto& record : history.records) playback.play(*record);

    state.target->trace_to([journal = state.journal, &card](const bus::TraceRecord& record) {
      const bool is_ending = record.kind == bus::TraceKind::close || record.kind == bus::TraceKind::dma_free;
      if (journal->is_replaced && !is_ending) fail(ErrorKind::device_lost, "the mock was restored to a snapshot");
      if (record.kind == bus::TraceKind::open) journal->opened_at = card.now();
      journal->is_open = record.kind != bus::TraceKind::close;
      journal->history.add(record);
    });
    return state;
  }
};

MockGpu::MockGpu(std::string_view chip_and_options, const OpenOptions& options)
    : state_(std::make_shared<State>(State::build({"mock:" + std::string(chip_and_options), options}))) {}

Device MockGpu::open() const {
  if (state_->journal->is_open) fail(ErrorKind::usage, "{} already has an open device", state_->target->name());
  return state_->target->boot();
}

std::vector<MockFinding> MockGpu::violations() const { return public_findings(state_->target->report()->violations()); }
std::vector<MockFinding> MockGpu::warnings() const { return public_findings(state_->target->report()->warnings()); }

MockFidelity MockGpu::fidelity() const {
  MockFidelity result;
  for (const auto& [feature, level] : state_->target->report()->features()) {
    switch (level) {
    case mock::Fidelity::exact: result.exact.push_back(feature); break;
    case mock::Fidelity::approximate: result.approximate.push_back(feature); break;
    case mock::Fidelity::unmodelled: result.unmodelled.push_back(feature); break;
    }
  }
  return result;
}

MockSnapshot MockGpu::snapshot() const {
  const State::Journal& journal = *state_->journal;
  auto history = std::make_shared<MockSnapshot::History>(journal.history);
  if (journal.is_open) {
    history->add({.time = state_->target->card()->now() - journal.opened_at, .kind = bus::TraceKind::close});
  }
  if (history->bytes > longest_history) {
    fail(ErrorKind::unsupported, "a snapshot holds at most {} of writes to the card", format_size(longest_history));
  }
  MockSnapshot snapshot;
  snapshot.history_ = std::move(history);
  return snapshot;
}

void MockGpu::restore(const MockSnapshot& snapshot) const {
  State restored = State::build(*snapshot.history_);
  state_->journal->is_replaced = true;
  *state_ = std::move(restored);
}

} // namespace baregpu
