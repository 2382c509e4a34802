#pragma once

#include "hcq/backend.hpp"
#include "hcq/observer.hpp"
#include "hcq/progress.hpp"

#include <list>
#include <optional>
#include <unordered_map>

namespace baregpu::hcq {

/// Owns every allocation of a device. A freed one waits for the work submitted before, and is then kept for reuse.
class MemoryPool : Pinned {
public:
  struct Entry {
    std::unique_ptr<Allocation> allocation;
    std::uint64_t size;
    Use use;
    Stamp freed_at;
  };
  /// Entries move between lists without being copied, so a handle stays valid until it is freed.
  using Handle = std::list<Entry>::iterator;

  MemoryPool(Backend& backend, const Progress& progress, std::uint64_t cache_limit);

  std::optional<Handle> reuse(std::uint64_t size, Use use);
  Handle allocate(std::uint64_t size, Use use);
  void free(Handle entry) noexcept;

  bool has_waiting() const { return !waiting_.empty(); }
  /// Caches what the queues have finished with.
  void collect();
  /// Gives the cache back to the backend.
  void trim();

  /// May be null.
  std::unique_ptr<Observer> observer;

private:
  Backend& backend_;
  const Progress& progress_;
  std::uint64_t cache_limit_;
  std::uint64_t cached_bytes_ = 0;
  std::list<Entry> live_;
  std::list<Entry> waiting_;
  std::unordered_map<std::uint64_t, std::list<Entry>> cached_;
};

} // namespace baregpu::hcq
