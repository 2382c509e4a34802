#include "hcq/profiler.hpp"

#include "base/bits.hpp"
#include "base/profile.hpp"
#include "hcq/engine.hpp"

#include <algorithm>
#include <deque>

namespace baregpu::hcq {
namespace {

/// Each activity has two timestamps, which must lie this far apart.
constexpr std::uint64_t stamp_size = 32;
constexpr std::uint64_t stamps_page_size = 64_KiB;

struct Submission {
  std::uint64_t number = 0;
  Duration submitted_at{};
  std::vector<Activity> activities;
  std::shared_ptr<Block> page;
  std::uint64_t offset = 0;
};

class TimedQueue final : public QueueBackend {
public:
  TimedQueue(QueueBackend& inner, std::string_view name, std::uint32_t group)
      : track(profile::add_track(group, name)), inner_(inner), name_(name) {}

  void poll(Encoding& out, Value address, Value value, Compare compare) override {
    inner_.poll(out, address, value, compare);
  }
  void release(Encoding& out, Value address, Value value, bool interrupt) override {
    inner_.release(out, address, value, interrupt);
  }
  void timestamp(Encoding& out, Value address) override { inner_.timestamp(out, address); }
  void barrier(Encoding& out) override { inner_.barrier(out); }
  void dispatch(Encoding& out, const Dispatch& dispatch) override {
    timed(out, {dispatch.kernel.name}, [&] { inner_.dispatch(out, dispatch); });
  }
  void copy(Encoding& out, Value destination, Value source, std::uint64_t size) override {
    timed(out, {"copy", size}, [&] { inner_.copy(out, destination, source, size); });
  }
  void fill_slots(std::span<std::uint64_t, backend_slot_count> slots) override { inner_.fill_slots(slots); }
  bool runs_indirectly(std::size_t word_count) const override { return inner_.runs_indirectly(word_count); }
  void finish(Encoding& out) override { inner_.finish(out); }

  void submit(std::span<const std::uint32_t> words, std::uint64_t address) override {
    next.submitted_at = host_clock().now();
    inner_.submit(words, address);
    const profile::Detail details[] = {{"submission", next.number}};
    profile::add({"submit", name_, next.submitted_at, host_clock().now(), details});
    if (!next.activities.empty()) in_flight.push_back(std::move(next));
  }

  const profile::Track track;
  Duration busy_until{};
  Submission next;
  std::deque<Submission> in_flight;

private:
  void timed(Encoding& out, Activity activity, FunctionRef<void()> encode) {
    const Value begin{2 * stamp_size * out.activities.size(), stamps_slot};
    inner_.timestamp(out, begin);
    encode();
    inner_.timestamp(out, begin + stamp_size);
    out.activities.push_back(std::move(activity));
  }

  QueueBackend& inner_;
  std::string_view name_;
};

class DeviceProfiler final : public Profiler {
public:
  explicit DeviceProfiler(Engine& engine)
      : engine_(engine), group_(profile::add_group(engine.info().name)),
        compute_(engine.backend().queue(Queue::compute), "compute", group_),
        copy_(engine.backend().queue(Queue::copy), "copy", group_) {}

  TimedQueue& queue(Queue kind) override { return kind == Queue::compute ? compute_ : copy_; }

  std::uint64_t prepare(Queue kind, const Encoding& encoding) override {
    const std::uint64_t size = 2 * stamp_size * encoding.activities.size();
    if (size != 0 && (!page_ || page_used_ + size > page_->entry->size)) {
      const auto entry = engine_.allocate(std::max(size, stamps_page_size), Use::signals);
      page_ = std::make_shared<Block>(engine_.shared_from_this(), entry);
      page_used_ = 0;
    }
    const std::uint64_t offset = std::exchange(page_used_, page_used_ + size);
    queue(kind).next = {engine_.progress().submitted[kind] + 1, {}, encoding.activities, page_, offset};
    return size != 0 ? page_->entry->allocation->address() + offset : 0;
  }

  void collect() override {
    const Duration now = host_clock().now();
    std::vector<Interval> intervals;
    for (const Queue kind : all_queues) {
      auto& in_flight = queue(kind).in_flight;
      while (!in_flight.empty() && in_flight.front().number <= engine_.progress().finished[kind]) {
        read_stamps(queue(kind), in_flight.front(), intervals);
        in_flight.pop_front();
      }
    }
    if (!intervals.empty()) place(intervals, now);
  }

  void forget() override {
    for (const Queue kind : all_queues) queue(kind).in_flight.clear();
  }

private:
  /// An activity that has run, with its times on the device's clock.
  struct Interval {
    TimedQueue* queue;
    Activity activity;
    std::uint64_t submission;
    Duration submitted_at;
    Duration begin;
    Duration end;
  };

  Duration device_time(std::uint64_t ticks) {
    if (!first_ticks_) first_ticks_ = ticks;
    const auto elapsed = static_cast<double>(static_cast<std::int64_t>(ticks - *first_ticks_));
    const double nanoseconds = elapsed * (1e9 / static_cast<double>(engine_.info().timestamp_hertz));
    // A failing card may store anything.
    return Duration(static_cast<std::int64_t>(std::clamp(nanoseconds, -1e18, 1e18)));
  }

  void read_stamps(TimedQueue& queue, Submission& submission, std::vector<Interval>& intervals) {
    Bytes stamps(2 * stamp_size * submission.activities.size());
    submission.page->entry->allocation->window().read(submission.offset, stamps);
    std::uint64_t offset = 0;
    for (Activity& activity : submission.activities) {
      const Duration begin = device_time(load<std::uint64_t>(stamps, offset));
      const Duration end = std::max(begin, device_time(load<std::uint64_t>(stamps, offset + stamp_size)));
      intervals.push_back({&queue, std::move(activity), submission.number, submission.submitted_at, begin, end});
      offset += 2 * stamp_size;
    }
  }

  /// Work starts after it is submitted and ends before the host sees it done. The offset between the two clocks moves
  /// only as far as those bounds demand, so it comes within a launch's latency of the truth, and follows any drift.
  void place(std::vector<Interval>& intervals, Duration now) {
    std::ranges::stable_sort(intervals, {}, &Interval::begin);
    offset_ = std::min(offset_, now - std::ranges::max_element(intervals, {}, &Interval::end)->end);
    for (const Interval& each : intervals) {
      offset_ = std::max(offset_, std::max(each.submitted_at, each.queue->busy_until) - each.begin);
      const Duration end = each.queue->busy_until = std::min(each.end + offset_, now);
      const bool is_copy = each.queue == &copy_;
      const profile::Detail details[] = {{"submission", each.submission},
                                         {"device_ns", static_cast<std::uint64_t>((each.end - each.begin).count())},
                                         {"bytes", each.activity.bytes}};
      profile::add(each.queue->track, {is_copy ? "copy" : "kernel",
                                       each.activity.name,
                                       std::min(each.begin + offset_, end),
                                       end,
                                       {details, is_copy ? 3U : 2U}});
    }
  }

  Engine& engine_;
  std::uint32_t group_;
  TimedQueue compute_;
  TimedQueue copy_;
  std::shared_ptr<Block> page_;
  std::uint64_t page_used_ = 0;
  std::optional<std::uint64_t> first_ticks_;
  /// The host's time less the device's.
  Duration offset_ = Duration::min();
};

} // namespace

std::unique_ptr<Profiler> make_profiler(Engine& engine) {
  return profile::Session::is_on() ? std::make_unique<DeviceProfiler>(engine) : nullptr;
}

} // namespace baregpu::hcq
