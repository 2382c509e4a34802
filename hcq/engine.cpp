#include "hcq/engine.hpp"

#include "base/bits.hpp"
#include "base/fail.hpp"
#include "base/profile.hpp"
#include "base/text.hpp"
#include "hcq/access.hpp"
#include "hcq/kernel_tracker.hpp"

#include <algorithm>

namespace baregpu::hcq {

/// The device's clock as a wait sees it: the backend idles, and other threads get their turn.
class Engine::WaitClock final : public Clock {
public:
  WaitClock(Engine& engine, bool share_lock) : engine_(engine), share_lock_(share_lock) {}

  Duration now() override { return engine_.backend_->clock().now(); }
  void sleep(Duration duration) override { engine_.backend_->clock().sleep(duration); }
  void idle(Duration waited, Duration remaining) override {
    engine_.backend_->idle(waited, engine_.has_peers() ? std::min(remaining, peer_interval) : remaining);
    if (!share_lock_) return;
    engine_.lock_.let_others_in();
    engine_.require_usable();
  }

private:
  Engine& engine_;
  bool share_lock_;
};

Engine::Engine(std::unique_ptr<Backend> backend, std::function<void()> after_close)
    : after_close_(std::move(after_close)), backend_(std::move(backend)), info_(backend_->info()) {
  memory_.emplace(*backend_, progress_, std::min(info_.memory_bytes / 8, 1_GiB));
  cells_.emplace(*backend_, progress_);
  profiler_ = make_profiler(*this);
  for (const Queue kind : all_queues) queues_[static_cast<std::size_t>(kind)].emplace(*this, kind);
}

void Engine::require_usable() const {
  if (failure_) throw Error(*failure_);
  if (!open_) fail(ErrorKind::usage, "{} is closed", info_.name);
}

void Engine::check_health() {
  try {
    backend_->check_health();
  } catch (const Error& error) {
    const std::string more = observer() && error.kind() == ErrorKind::device_fault ? observer()->explain_fault() : "";
    if (more.empty()) throw;
    fail(error.kind(), "{}; {}", error.what(), more);
  }
}

void Engine::remember(const Error& error) {
  const bool lost = error.kind() == ErrorKind::device_lost;
  if (lost ? !failure_ || failure_->kind() != ErrorKind::device_lost
           : !failure_ && error.kind() == ErrorKind::device_fault) {
    failure_ = error;
  }
}

MemoryPool::Handle Engine::allocate(std::uint64_t size, Use use) {
  if (size > (std::uint64_t{1} << 48)) {
    fail(ErrorKind::out_of_memory, "{} cannot allocate {}", info_.name, format_size(size));
  }
  if (const auto cached = memory_->reuse(size, use)) return *cached;
  if (memory_->has_waiting()) {
    refresh();
    if (const auto cached = memory_->reuse(size, use)) return *cached;
  }
  try {
    return memory_->allocate(size, use);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::out_of_memory) throw;
  }
  relay();
  if (memory_->has_waiting() && !ledger_.waits_for_host()) finish(progress_.submitted, false);
  memory_->collect();
  memory_->trim();
  return memory_->allocate(size, use);
}

void Engine::free(MemoryPool::Handle entry) noexcept {
  const std::lock_guard guard(lock_);
  if (open_) memory_->free(entry);
}

Transfer& Engine::transfer() {
  if (!transfer_) transfer_ = make_transfer(*this);
  return *transfer_;
}

void Engine::write(MemoryPool::Handle entry, std::uint64_t address, ByteView data) {
  if (observer()) observer()->written(address, data.size());
  const bus::Window window = entry->allocation->window();
  if (window.size() == 0) {
    transfer().upload(address, data);
    note_upload();
    return;
  }
  finish(progress_.submitted, true);
  window.write(address - entry->allocation->address(), data);
  backend_->flush_host_access();
}

void Engine::read(MemoryPool::Handle entry, std::uint64_t address, MutableBytes out) {
  // Another thread may have to raise a signal first, and a transfer does not share the lock.
  const bus::Window window = entry->allocation->window();
  if (window.size() != 0 || ledger_.waits_for_host()) finish(progress_.submitted, true);
  if (window.size() == 0) {
    transfer().download(address, out);
  } else {
    backend_->flush_host_access();
    window.read(address - entry->allocation->address(), out);
  }
  // A card that left the bus meanwhile has answered with ones.
  check_health();
}

bool Engine::pull(std::uint64_t destination, const Buffer& source) {
  Engine& owner = *Access::inner(source)->engine;
  if (&owner != this) {
    if (!Peers::instance().map(*this, Access::inner(source))) return false;
    try {
      owner.call([&] {
        owner.finish(owner.progress_.submitted, false);
        owner.backend_->flush_host_access();
      });
    } catch (const Error& error) {
      throw ForeignFailure{error};
    }
  }
  WorkQueue& copier = queue(Queue::copy);
  copier.follow(queue(Queue::compute), progress_.submitted[Queue::compute]);
  thread_local CommandList copy;
  copy.clear();
  copier.submit(Access::inner(copy.copy(destination, source.address(), source.size())), {});
  note_upload();
  // The owner's later work may overwrite the source.
  if (&owner != this) finish(Queue::copy, unseen_upload_);
  return true;
}

void Engine::admit(const Script& script) {
  for (const auto& block : script.blocks) {
    if (block->engine.get() == this || Peers::instance().map(*this, block)) continue;
    fail(ErrorKind::unsupported, "{} cannot reach that buffer of {}; Buffer::copy_from copies between any two devices",
         info_.name, block->engine->info_.name);
  }
  for (const auto& kernel : script.kernels) {
    if (kernel->owner == this) continue;
    fail(ErrorKind::usage, "kernel {} was loaded on {}, not on {}", kernel->name, kernel->owner->info_.name,
         info_.name);
  }
  for (const auto& timeline : script.timelines) {
    if (timeline->engine.get() == this || (is_gpu() && timeline->engine->is_gpu())) continue;
    fail(ErrorKind::unsupported, "{} cannot use a signal of {}: only GPUs share signals", info_.name,
         timeline->engine->info_.name);
  }
}

std::shared_ptr<Timeline> Engine::local(const std::shared_ptr<Timeline>& timeline, bool is_wait) {
  return timeline->engine.get() == this ? timeline : Peers::instance().stand_in(*this, timeline, is_wait);
}

WorkQueue& Engine::prepare(Queue kind) {
  if (kind == Queue::compute && unseen_upload_ != 0) {
    queue(kind).follow(queue(Queue::copy), unseen_upload_);
    unseen_upload_ = 0;
  }
  return queue(kind);
}

void Engine::refresh() {
  Stamp finished = progress_.finished;
  for (const Queue kind : all_queues) {
    if (finished[kind] < progress_.submitted[kind]) finished[kind] = queue(kind).read_finished();
  }
  // After the reads, because work that faulted may still run to its end.
  check_health();
  progress_.finished = finished;
  ledger_.tend();
  if (profiler_) profiler_->collect();
}

void Engine::relay() {
  if (!has_peers()) return;
  Peers::instance().relay(*this);
  require_usable();
}

bool Engine::poll(Duration timeout, bool share_lock, FunctionRef<bool()> done) {
  const profile::Span span("wait", "wait");
  WaitClock clock(*this, share_lock);
  return try_poll(clock, timeout, [&] {
    refresh();
    relay();
    return done();
  });
}

bool Engine::wait(Duration timeout, FunctionRef<bool()> done) { return poll(timeout, true, done); }

std::string Engine::describe_last_kernel() const {
  auto* tracker = dynamic_cast<KernelTracker*>(backend_.get());
  if (tracker == nullptr || progress_.finished[Queue::compute] == progress_.submitted[Queue::compute]) return {};
  const std::string kernel = tracker->last_kernel_started();
  return kernel.empty() ? kernel : "; the last to start was " + kernel;
}

std::string Engine::describe_unfinished(const Stamp& stamp) const {
  const Queue kind = progress_.finished[Queue::compute] < stamp[Queue::compute] ? Queue::compute : Queue::copy;
  return fmt::format("{} submissions on the {} queue of {}{}", stamp[kind] - progress_.finished[kind],
                     kind == Queue::compute ? "compute" : "copy", info_.name, describe_last_kernel());
}

void Engine::synchronize(Duration timeout) {
  const Stamp stamp = progress_.submitted;
  if (!progress_.is_idle() && !wait(timeout, [&] { return progress_.has_passed(stamp); })) {
    fail_timeout(timeout, describe_unfinished(stamp));
  }
}

void Engine::finish(Queue kind, std::uint64_t submission) {
  Stamp stamp;
  stamp[kind] = std::min(submission, progress_.submitted[kind]);
  finish(stamp, false);
}

void Engine::finish(Stamp stamp, bool share_lock) {
  while (!progress_.has_passed(stamp)) {
    const Stamp before = progress_.finished;
    if (!poll(Signal::default_timeout, share_lock, [&] { return progress_.finished.values != before.values; })) {
      fail_timeout(Signal::default_timeout, describe_unfinished(stamp));
    }
  }
}

void Engine::recover() {
  const std::lock_guard guard(lock_);
  if (!open_ || (failure_ && failure_->kind() == ErrorKind::device_lost)) require_usable();
  try {
    if (!failure_) refresh();
  } catch (const Error& error) {
    remember(error);
    if (error.kind() != ErrorKind::device_fault) throw;
  }
  const Error dropped = failure_.value_or(Error(ErrorKind::timeout, "it had not finished"))
                            .within("recovery dropped the work that was to raise this signal");
  failure_.reset();
  try {
    backend_->recover();
    // What other waves met meanwhile must not be taken for the next fault.
    if (observer()) observer()->explain_fault();
    ledger_.abandon(dropped);
    if (profiler_) profiler_->forget();
    for (const Queue kind : all_queues) queue(kind).restart();
    progress_.finished = progress_.submitted;
  } catch (const Error& error) {
    failure_ = error.within("recovery failed");
    throw Error(*failure_);
  }
}

void Engine::stop() {
  bool healthy = false;
  std::exception_ptr problem;
  try {
    require_usable();
    // Nobody is left to raise a signal, so such a wait would only run into its deadline.
    if (ledger_.waits_for_host()) fail(ErrorKind::usage, "{} was closed while a queue waited for the host", info_.name);
    finish(progress_.submitted, false);
    healthy = true;
    if (has_peers()) Peers::instance().await_users_of(*this);
  } catch (const Error&) {
    problem = std::current_exception();
  }
  try {
    backend_->close(healthy);
  } catch (const Error&) {
    if (!problem) throw;
  }
  if (problem) std::rethrow_exception(problem);
}

void Engine::close() {
  const std::lock_guard guard(lock_);
  if (!open_) return;
  std::exception_ptr problem;
  try {
    stop();
  } catch (const Error&) {
    problem = std::current_exception();
  }
  if (is_gpu()) Peers::instance().remove(*this);
  open_ = false;
  std::exchange(attachments_, {}).clear();
  ledger_.abandon(Error(ErrorKind::usage, "the device was closed"));
  transfer_.reset();
  for (auto& each : queues_) each.reset();
  profiler_.reset();
  cells_.reset();
  memory_.reset();
  backend_.reset();
  const auto after_close = std::exchange(after_close_, {});
  if (problem) std::rethrow_exception(problem);
  if (after_close) after_close();
}

std::shared_ptr<void> Engine::attachment(const void* key, FunctionRef<std::shared_ptr<void>()> create) {
  for (const auto& [owner, state] : attachments_) {
    if (owner == key) return state;
  }
  auto state = create();
  attachments_.emplace_back(key, state);
  return state;
}

} // namespace baregpu::hcq
