#include "hcq/peers.hpp"

#include "base/fail.hpp"
#include "hcq/engine.hpp"

#include <algorithm>

namespace baregpu::hcq {
namespace {

/// One device's failure must not break the wait on another. It reaches that through the signals that it fails.
void on_behalf_of(Engine& engine, FunctionRef<void()> action) {
  try {
    engine.call(action);
  } catch (const Error&) {
    if (!engine.failure() && engine.is_open()) throw;
  }
}

} // namespace

Peers& Peers::instance() {
  // Never destroyed, because devices in static variables close after it would be.
  static auto* peers = new Peers;
  return *peers;
}

bool Peers::includes(const Engine& engine) const { return std::ranges::count(engines_, &engine) != 0; }

void Peers::add(Engine& engine) {
  if (!includes(engine)) engines_.push_back(&engine);
}

bool Peers::map(Engine& user, const std::shared_ptr<Block>& block) {
  if (!user.is_gpu() || !block->engine->is_gpu()) return false;
  if (std::ranges::any_of(imports_, [&](const Import& each) { return each.user == &user && each.block == block; }))
    return true;
  if (!block->engine->is_open()) fail(ErrorKind::usage, "{} is closed", block->engine->info().name);
  auto imported = user.backend().map_peer(*block->entry->allocation);
  if (!imported) return false;
  imports_.push_back({&user, block, std::move(imported)});
  ++block->importers;
  if (const auto& observer = block->engine->observer())
    observer->written(block->entry->allocation->address(), block->entry->size);
  add(user);
  add(*block->engine);
  return true;
}

std::shared_ptr<Timeline> Peers::stand_in(Engine& user, const std::shared_ptr<Timeline>& origin, bool is_wait) {
  for (const Relay& relay : relays_) {
    if (relay.origin == origin && relay.is_wait == is_wait && relay.stand_in->engine.get() == &user)
      return relay.stand_in;
  }
  auto timeline = std::make_shared<Timeline>(user.shared_from_this(), origin->counter.known());
  timeline->failure = origin->failure;
  timeline->is_shared = origin->is_shared = true;
  relays_.push_back({origin, timeline, is_wait});
  add(user);
  if (origin->engine->is_open()) add(*origin->engine);
  return timeline;
}

void Peers::carry(Timeline& from, Timeline& to) {
  Engine& source = *from.engine;
  Engine& target = *to.engine;
  // A value counts only once its device has been found healthy after it.
  std::uint64_t value = from.failure ? from.counter.known() : 0;
  on_behalf_of(source, [&] {
    const std::uint64_t seen = from.read();
    if (seen <= to.counter.known()) return;
    source.backend().check_health();
    source.backend().flush_host_access();
    value = seen;
  });
  std::optional<Error> failure = from.failure ? from.failure : source.failure();
  if (!failure && !source.is_open()) failure.emplace(ErrorKind::usage, fmt::format("{} is closed", source.info().name));

  on_behalf_of(target, [&] {
    if (!to.failure && value > to.counter.known() && value > to.read()) {
      // What a peer wrote came in through the BAR, as the host's writes do.
      target.backend().flush_host_access();
      to.counter.raise(value);
    }
    if (failure) target.ledger().fail(to, *failure);
  });
}

void Peers::relay(const Engine& caller) {
  for (Engine* engine : engines_) {
    if (engine != &caller && !engine->progress().is_idle()) {
      on_behalf_of(*engine, [&] {
        engine->backend().idle({}, peer_interval);
        engine->refresh();
      });
    }
    engine->ledger().forget_finished();
  }
  std::erase_if(relays_, [](const Relay& relay) {
    // Unused first, so that the last value is carried before the relay goes.
    const bool is_unused = relay.stand_in.use_count() == 1;
    if (!relay.is_wait) {
      carry(*relay.stand_in, *relay.origin);
    } else if (!is_unused) {
      carry(*relay.origin, *relay.stand_in);
    }
    return is_unused;
  });
  drop_imports([](Import& import) {
    if (import.block.use_count() > import.block->importers) return false;
    if (!import.unused_since) import.unused_since = import.user->progress().submitted;
    return import.user->progress().has_passed(*import.unused_since);
  });
}

void Peers::drop_imports(FunctionRef<bool(Import&)> should_drop) {
  std::erase_if(imports_, [&](Import& import) {
    if (!should_drop(import)) return false;
    import.mapping.reset();
    --import.block->importers;
    import.block.reset();
    return true;
  });
}

void Peers::await_users_of(const Engine& owner) {
  relay(owner);
  for (Engine* user : engines_) {
    const auto is_of_owner = [&](const Import& each) {
      return each.user == user && each.block->engine.get() == &owner;
    };
    if (std::ranges::any_of(imports_, is_of_owner))
      on_behalf_of(*user, [&] { user->finish(user->progress().submitted, false); });
  }
}

void Peers::remove(Engine& engine) {
  std::erase(engines_, &engine);
  std::erase_if(relays_, [&](const Relay& relay) { return relay.stand_in->engine.get() == &engine; });
  drop_imports([&](const Import& import) { return import.user == &engine || import.block->engine.get() == &engine; });
}

} // namespace baregpu::hcq
