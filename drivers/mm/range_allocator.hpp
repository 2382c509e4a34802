#pragma once

#include "base/pinned.hpp"
#include "drivers/mm/address.hpp"

#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <utility>

namespace baregpu::mm {

/// Hands out parts of a range of numbers by best fit. The same calls always give the same answers.
class RangeAllocator {
public:
  RangeAllocator(std::uint64_t start, std::uint64_t size);

  /// `size` is above 0. Nothing if no free run holds it at that alignment.
  std::optional<std::uint64_t> allocate(std::uint64_t size, std::uint64_t alignment);
  /// Takes exactly this range. False if any of it is not free.
  bool allocate_at(std::uint64_t start, std::uint64_t size);
  void free(std::uint64_t start, std::uint64_t size);

  std::uint64_t free_bytes() const { return free_bytes_; }
  std::uint64_t largest_free_run() const { return by_size_.empty() ? 0 : by_size_.rbegin()->first; }

private:
  void insert_run(std::uint64_t start, std::uint64_t size);
  void erase_run(std::uint64_t start, std::uint64_t size);

  std::map<std::uint64_t, std::uint64_t> by_start_;
  std::set<std::pair<std::uint64_t, std::uint64_t>> by_size_;
  std::uint64_t free_bytes_ = 0;
};

class AddressPool;

/// Owns GPU addresses, mapped or not.
class AddressRange {
public:
  AddressRange() = default;
  AddressRange(AddressRange&& other) noexcept { *this = std::move(other); }
  AddressRange& operator=(AddressRange&& other) noexcept;
  ~AddressRange();

  GpuAddress start() const { return start_; }
  std::uint64_t size() const { return size_; }

private:
  friend class AddressPool;
  AddressPool* pool_ = nullptr;
  GpuAddress start_;
  std::uint64_t size_ = 0;
};

/// GPU addresses that several cards and threads may draw from, so that a buffer has one address on all of them.
class AddressPool : Pinned {
public:
  AddressPool(GpuAddress start, std::uint64_t size) : ranges_(start.value, size) {}

  /// Aligned for the largest pages that fit in `size`, and followed by an unused page, so that a kernel which runs
  /// off the end faults. ErrorKind::out_of_memory if there is no room.
  AddressRange reserve(std::uint64_t size, std::uint64_t alignment = page_size);

private:
  friend class AddressRange;
  std::mutex mutex_;
  RangeAllocator ranges_;
};

} // namespace baregpu::mm
