#pragma once

#include "hcq/lock.hpp"
#include "hcq/timeline.hpp"

namespace baregpu::hcq {

/// How long a wait on one device may leave the others untended.
inline constexpr Duration peer_interval = 100us;

/// What the GPUs of this process share: one lock, mappings of each other's memory, and each other's signals.
///
/// A queue never touches another device's signal. It uses a stand-in on its own device, and the host carries values
/// between the two whenever it waits on any of them. That works between any vendors, and with any BAR.
class Peers : Pinned {
public:
  static Peers& instance();

  Lock& lock() { return lock_; }
  bool includes(const Engine& engine) const;

  /// Maps another device's block for `user`, until nothing else holds the block. False if it is out of reach.
  bool map(Engine& user, const std::shared_ptr<Block>& block);
  std::shared_ptr<Timeline> stand_in(Engine& user, const std::shared_ptr<Timeline>& origin, bool is_wait);

  /// Lets the other devices move, and carries values and failures across.
  void relay(const Engine& caller);
  /// Waits for the work of each device that has mapped memory of `owner`.
  void await_users_of(const Engine& owner);
  /// For a device that is closing, once its own queues have stopped.
  void remove(Engine& engine);

private:
  struct Import {
    Engine* user;
    std::shared_ptr<Block> block;
    std::unique_ptr<Allocation> mapping;
    std::optional<Stamp> unused_since;
  };

  struct Relay {
    std::shared_ptr<Timeline> origin;
    std::shared_ptr<Timeline> stand_in;
    bool is_wait;
  };

  void add(Engine& engine);
  static void carry(Timeline& from, Timeline& to);
  void drop_imports(FunctionRef<bool(Import&)> should_drop);

  Lock lock_;
  std::vector<Engine*> engines_;
  std::vector<Import> imports_;
  std::vector<Relay> relays_;
};

} // namespace baregpu::hcq
