#pragma once

#include "base/clock.hpp"

#include <atomic>
#include <cstdint>
#include <span>
#include <string>

/// A timeline of the whole process, written as it goes in the Trace Event Format, which Perfetto opens.
namespace baregpu::profile {

/// While one exists the profile is on. There is one at a time.
class Session : Pinned {
public:
  explicit Session(const std::string& path);
  ~Session();

  /// Ends the profile. ErrorKind::io if any of it could not be written.
  void close();

  static bool is_on() { return is_on_.load(std::memory_order_relaxed); }

private:
  static std::atomic<bool> is_on_;
  std::string path_;
};

/// A row of the timeline. Rows of one group are shown together.
struct Track {
  std::uint32_t group = 0;
  std::uint32_t row = 0;
};

struct Detail {
  std::string_view name;
  std::uint64_t value = 0;
};

/// Times are host_clock()'s. The slices of one track must nest.
struct Slice {
  std::string_view category;
  std::string_view name;
  Duration begin{};
  Duration end{};
  std::span<const Detail> details = {};
};

std::uint32_t add_group(std::string_view name);
Track add_track(std::uint32_t group, std::string_view name);

/// These do nothing while the profile is off. The second is for the calling thread's own track.
void add(Track track, const Slice& slice) noexcept;
void add(const Slice& slice) noexcept;

/// A slice of the calling thread that lasts as long as this does. The texts must outlive it.
class Span : Pinned {
public:
  Span(std::string_view category, std::string_view name) : category_(category), name_(name) {
    if (Session::is_on()) begin_ = host_clock().now();
  }
  ~Span() {
    if (begin_ != never) add({category_, name_, begin_, host_clock().now()});
  }

private:
  static constexpr Duration never = Duration::min();

  std::string_view category_;
  std::string_view name_;
  Duration begin_ = never;
};

} // namespace baregpu::profile
