// The public handles. Each call checks its arguments and hands over to the engine.
#include "base/bits.hpp"
#include "base/fail.hpp"
#include "base/log.hpp"
#include "base/profile.hpp"
#include "hcq/access.hpp"
#include "hcq/engine.hpp"

namespace baregpu {

using hcq::Access;

/// What a Recording refers to.
class hcq::Plan {
public:
  std::shared_ptr<Engine> engine;
  Queue queue;
  Script script;
  Program program;
};

namespace {

void require_inside(const Buffer& buffer, std::string_view verb, std::uint64_t offset, std::uint64_t size) {
  if (!buffer) fail(ErrorKind::usage, "cannot {} a Buffer that was never allocated", verb);
  if (!fits_within(offset, size, buffer.size())) {
    fail(ErrorKind::usage, "cannot {} {} bytes at offset {} of a buffer of {}", verb, size, offset, buffer.size());
  }
}

hcq::Use use_of(Memory memory) {
  switch (memory) {
  case Memory::visible: return hcq::Use::visible;
  case Memory::host: return hcq::Use::host;
  case Memory::device: break;
  }
  return hcq::Use::device;
}

/// Tells the observer, if there is one, for how long a kernel is being loaded.
class LoadNotice : Pinned {
public:
  LoadNotice(hcq::Observer* observer, std::string_view kernel, ByteView program) : observer_(observer) {
    if (observer_ != nullptr) observer_->loading(kernel, program);
  }
  ~LoadNotice() {
    if (observer_ != nullptr) observer_->loading({}, {});
  }

private:
  hcq::Observer* observer_;
};

} // namespace

void hcq::observe(const Device& device, std::unique_ptr<Observer> observer) {
  Engine& engine = *Access::inner(device);
  engine.call([&] { engine.observer() = std::move(observer); });
}

Buffer Buffer::slice(std::uint64_t offset, std::uint64_t size) const {
  require_inside(*this, "slice", offset, size);
  return Access::handle(block_, address_ + offset, size);
}

void Buffer::write(std::span<const std::byte> data, std::uint64_t offset) const {
  require_inside(*this, "write", offset, data.size());
  if (data.empty()) return;
  const profile::Span span("transfer", "write");
  block_->engine->call([&] { block_->engine->write(block_->entry, address_ + offset, data); });
}

void Buffer::read(std::span<std::byte> out, std::uint64_t offset) const {
  require_inside(*this, "read", offset, out.size());
  if (out.empty()) return;
  const profile::Span span("transfer", "read");
  block_->engine->call([&] { block_->engine->read(block_->entry, address_ + offset, out); });
}

void Buffer::copy_from(const Buffer& source) const {
  require_inside(source, "copy from", 0, 0);
  require_inside(*this, "copy", 0, source.size());
  if (source.size() == 0 || block_->engine->call([&] { return block_->engine->pull(address_, source); })) return;
  // Kept, so that a replay which crosses devices allocates nothing.
  thread_local Bytes bounce;
  bounce.resize(std::max<std::uint64_t>(bounce.size(), std::min(source.size(), 8_MiB)));
  for (std::uint64_t offset = 0; offset < source.size(); offset += bounce.size()) {
    const MutableBytes piece = std::span(bounce).first(std::min(bounce.size(), source.size() - offset));
    source.read(piece, offset);
    write(piece, offset);
  }
}

std::uint64_t Signal::value() const {
  hcq::Engine& engine = *timeline_->engine;
  return engine.call([&] {
    // A caller who spins on this is waiting, so time has to pass.
    if (!engine.progress().is_idle()) engine.backend().idle({}, 10us);
    engine.relay();
    const std::uint64_t value = timeline_->read();
    engine.refresh();
    return value;
  });
}

void Signal::signal(std::uint64_t value) const {
  hcq::Engine& engine = *timeline_->engine;
  engine.call([&] {
    engine.relay();
    const std::uint64_t now = timeline_->read();
    if (timeline_->failure) throw hcq::ForeignFailure{*timeline_->failure};
    if (value < now) baregpu::fail(ErrorKind::usage, "a signal cannot fall from {} to {}", now, value);
    if (value > now) timeline_->counter.raise(value);
    engine.relay();
  });
}

void Signal::wait(std::uint64_t value, std::chrono::nanoseconds timeout) const {
  hcq::Engine& engine = *timeline_->engine;
  hcq::Timeline& timeline = *timeline_;
  engine.call([&] {
    if (timeline.counter.known() < value) {
      if (!engine.wait(timeout, [&] { return timeline.read() >= value || timeline.failure; })) {
        fail_timeout(timeout, fmt::format("a signal of {} to rise from {} to {}{}", engine.info().name,
                                          timeline.counter.known(), value, engine.describe_last_kernel()));
      }
      engine.refresh();
    }
    if (timeline.will_never_reach(value)) throw hcq::ForeignFailure{*timeline.failure};
  });
}

void Signal::fail(const Error& cause) const {
  hcq::Engine& engine = *timeline_->engine;
  engine.call([&] {
    engine.refresh();
    engine.ledger().fail(*timeline_, cause);
  });
}

const std::string& Kernel::name() const { return kernel_->name; }
std::span<const KernelParameter> Kernel::parameters() const { return kernel_->parameters; }

void Recording::submit(std::span<const std::uint64_t> slots) const {
  hcq::Plan& plan = *plan_;
  plan.engine->call([&] { plan.engine->prepare(plan.queue).submit(plan.program, plan.script, slots); });
}

const DeviceInfo& Device::info() const { return engine_->info(); }

Buffer Device::allocate(std::uint64_t size, Memory memory) const {
  return engine_->call([&] {
    const auto entry = engine_->allocate(size, use_of(memory));
    if (const auto& observer = engine_->observer())
      observer->allocated(entry->allocation->address(), size, entry->size);
    return Access::handle(std::make_shared<hcq::Block>(engine_->shared_from_this(), entry),
                          entry->allocation->address(), size);
  });
}

Signal Device::create_signal(std::uint64_t initial_value) const {
  return engine_->call(
      [&] { return Access::handle(std::make_shared<hcq::Timeline>(engine_->shared_from_this(), initial_value)); });
}

Kernel Device::load(std::span<const std::byte> program, std::string_view kernel_name) const {
  return engine_->call([&] {
    const profile::Span span("load", kernel_name);
    const LoadNotice notice(engine_->observer().get(), kernel_name, program);
    const auto kernel = engine_->backend().load(*this, program, kernel_name);
    kernel->owner = engine_.get();
    // The handle also keeps the engine, so that `owner` never dangles.
    const auto both = std::make_shared<std::pair<std::shared_ptr<hcq::Engine>, std::shared_ptr<hcq::LoadedKernel>>>(
        engine_->shared_from_this(), kernel);
    return Access::handle(std::shared_ptr<hcq::LoadedKernel>(both, kernel.get()));
  });
}

void Device::submit(Queue queue, const CommandList& commands, std::span<const std::uint64_t> slots) const {
  const hcq::Script& script = Access::inner(commands);
  engine_->call([&] {
    engine_->admit(script);
    engine_->prepare(queue).submit(script, slots);
  });
}

Recording Device::record(Queue queue, const CommandList& commands) const {
  auto plan = std::make_shared<hcq::Plan>(hcq::Plan{engine_->shared_from_this(), queue, Access::inner(commands)});
  engine_->call([&] {
    engine_->admit(plan->script);
    engine_->queue(queue).encode(plan->program, plan->script);
  });
  return Access::handle(std::move(plan));
}

void Device::synchronize(std::chrono::nanoseconds timeout) const {
  engine_->call([&] { engine_->synchronize(timeout); });
}

void Device::recover() const { engine_->recover(); }
void Device::close() const { engine_->close(); }

Device hcq::make_device(std::unique_ptr<Backend> backend, std::function<void()> after_close) {
  auto engine = std::make_shared<Engine>(std::move(backend), std::move(after_close));
  // Device handles are counted apart from the buffers and signals that also hold the engine.
  Engine* pointer = engine.get();
  return Access::handle(std::shared_ptr<Engine>(pointer, [engine = std::move(engine)](Engine*) mutable {
    const bool was_reported = engine->failure().has_value();
    try {
      engine->close();
    } catch (const std::exception& error) {
      if (!was_reported) log(LogLevel::warning, "closing {}: {}", engine->info().name, error.what());
    }
    engine.reset();
  }));
}

std::shared_ptr<void> hcq::attachment(const Device& device, const void* key,
                                      FunctionRef<std::shared_ptr<void>()> create) {
  Engine& engine = *Access::inner(device);
  return engine.call([&] { return engine.attachment(key, create); });
}

} // namespace baregpu
