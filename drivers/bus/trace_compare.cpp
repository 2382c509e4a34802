#include "drivers/bus/trace_compare.hpp"

#include <algorithm>

namespace baregpu::bus {
namespace {

constexpr std::size_t longest_polling_loop = 16;
/// The search takes memory by the square of this, so traces that differ more are aligned a stretch at a time.
constexpr std::ptrdiff_t most_edits = 1000;

bool is_passive(TraceKind kind) {
  return is_transfer_in(kind) || kind == TraceKind::config_read || kind == TraceKind::interrupt_wait ||
         kind == TraceKind::sleep;
}

bool is_same_place(const TraceRecord& left, const TraceRecord& right) {
  return left.kind == right.kind && left.target == right.target && left.offset == right.offset &&
         (left.size == right.size || left.kind == TraceKind::interrupt_wait);
}

bool is_same(const TraceRecord& left, const TraceRecord& right) {
  const bool has_text = left.kind == TraceKind::stage || left.kind == TraceKind::error;
  return is_same_place(left, right) && left.value == right.value && (!has_text || left.data == right.data);
}

/// Myers' shortest edit script. Row D holds, for each diagonal, how far into `first` D edits can reach.
class Alignment {
public:
  Alignment(std::span<const TraceStep> first, std::span<const TraceStep> second) : first_(first), second_(second) {}

  /// Adds the differences of the next stretch. False once both traces are used up.
  bool advance(std::vector<TraceDifference>& out) {
    rows_.clear();
    std::ptrdiff_t best = 0;
    do {
      best = add_row();
    } while (!is_end(best) && edits() < most_edits);

    const std::size_t start = out.size();
    for (std::ptrdiff_t row = edits(), diagonal = best; row > 0; --row) {
      const bool adds = comes_by_adding(row, diagonal);
      diagonal += adds ? 1 : -1;
      const std::ptrdiff_t x = reach(row - 1, diagonal);
      out.push_back({!adds, static_cast<std::size_t>(adds ? y0_ + x - diagonal : x0_ + x)});
    }
    std::reverse(out.begin() + static_cast<std::ptrdiff_t>(start), out.end());
    const bool has_more = !is_end(best);
    x0_ += reach(edits(), best);
    y0_ += reach(edits(), best) - best;
    return has_more;
  }

private:
  static constexpr std::ptrdiff_t unreachable = -1;

  std::ptrdiff_t edits() const { return std::ssize(rows_) - 1; }
  std::ptrdiff_t first_left() const { return std::ssize(first_) - x0_; }
  std::ptrdiff_t second_left() const { return std::ssize(second_) - y0_; }
  bool is_end(std::ptrdiff_t diagonal) const {
    return reach(edits(), diagonal) == first_left() && first_left() - diagonal == second_left();
  }

  std::ptrdiff_t reach(std::ptrdiff_t row, std::ptrdiff_t diagonal) const {
    return std::abs(diagonal) > row ? unreachable : rows_[row][(diagonal + row) / 2];
  }
  std::ptrdiff_t by_adding(std::ptrdiff_t row, std::ptrdiff_t diagonal) const {
    const std::ptrdiff_t x = reach(row - 1, diagonal + 1);
    return x - diagonal <= second_left() ? x : unreachable;
  }
  std::ptrdiff_t by_removing(std::ptrdiff_t row, std::ptrdiff_t diagonal) const {
    const std::ptrdiff_t x = reach(row - 1, diagonal - 1);
    return x != unreachable && x < first_left() ? x + 1 : unreachable;
  }
  bool comes_by_adding(std::ptrdiff_t row, std::ptrdiff_t diagonal) const {
    return by_adding(row, diagonal) >= by_removing(row, diagonal);
  }

  /// Gives the diagonal that has come furthest.
  std::ptrdiff_t add_row() {
    const std::ptrdiff_t row = std::ssize(rows_);
    rows_.emplace_back();
    std::pair<std::ptrdiff_t, std::ptrdiff_t> best{unreachable, 0};
    for (std::ptrdiff_t diagonal = -row; diagonal <= row; diagonal += 2) {
      std::ptrdiff_t x = row == 0 ? 0 : std::max(by_adding(row, diagonal), by_removing(row, diagonal));
      while (x != unreachable && x < first_left() && x - diagonal < second_left() &&
             is_same(first_[x0_ + x].record, second_[y0_ + x - diagonal].record)) {
        ++x;
      }
      rows_.back().push_back(x);
      if (x != unreachable) best = std::max(best, {(2 * x) - diagonal, diagonal});
    }
    return best.second;
  }

  std::span<const TraceStep> first_;
  std::span<const TraceStep> second_;
  std::ptrdiff_t x0_ = 0;
  std::ptrdiff_t y0_ = 0;
  std::vector<std::vector<std::ptrdiff_t>> rows_;
};

} // namespace

void PollFolder::add(const TraceRecord& record, std::uint64_t line) {
  if (record.kind == TraceKind::time || record.kind == TraceKind::staging_check) return;
  if (!is_passive(record.kind) && record.kind != TraceKind::usb) {
    finish();
    sink_({record, line});
    return;
  }
  const auto latest = std::find_if(reads_.rbegin(), reads_.rend(),
                                   [&](const TraceStep& step) { return is_same_place(step.record, record); });
  if (latest != reads_.rend() && latest->record.value == record.value && latest->record.data == record.data) {
    ++latest->repeats;
    return;
  }
  if (reads_.size() == longest_polling_loop) {
    sink_(std::move(reads_.front()));
    reads_.erase(reads_.begin());
  }
  reads_.push_back({record, line});
}

void PollFolder::finish() {
  for (TraceStep& step : std::exchange(reads_, {})) sink_(std::move(step));
}

std::vector<TraceDifference> compare_traces(std::span<const TraceStep> first, std::span<const TraceStep> second) {
  std::vector<TraceDifference> differences;
  Alignment alignment(first, second);
  for (bool has_more = true; has_more;) has_more = alignment.advance(differences);
  return differences;
}

} // namespace baregpu::bus
