#include "drivers/bus/shared_segment.hpp"

#include "base/fail.hpp"

#include <linux/futex.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cctype>

namespace baregpu::bus::remote {

void Bell::ring() {
  ++rings_;
  if (sleeping_ != 0) ::syscall(SYS_futex, &rings_, FUTEX_WAKE, INT32_MAX, nullptr, nullptr, 0);
}

void Bell::wait(std::uint32_t rings_seen, Duration timeout) {
  // An answer usually comes sooner than a sleep and a wake-up would take.
  const Duration start = host_clock().now();
  while (host_clock().now() - start < 5us) {
    if (rings_ != rings_seen) return;
  }
  const timespec limit{timeout / 1s, (timeout % 1s).count()};
  sleeping_ = 1;
  ::syscall(SYS_futex, &rings_, FUTEX_WAIT, rings_seen, &limit, nullptr, 0);
  sleeping_ = 0;
}

std::size_t ByteRing::put(ByteView data) {
  const std::uint64_t position = written_;
  const std::uint64_t room = capacity - std::min(position - read_, capacity);
  const std::size_t count = std::min({data.size(), room, capacity - (position % capacity)});
  std::copy_n(data.begin(), count, &bytes_[position % capacity]);
  written_ = position + count;
  return count;
}

std::size_t ByteRing::take(MutableBytes out) {
  const std::uint64_t position = read_;
  const std::size_t count = std::min({out.size(), written_ - position, capacity - (position % capacity)});
  std::copy_n(&bytes_[position % capacity], count, out.begin());
  read_ = position + count;
  return count;
}

std::string segment_name(std::string_view name) {
  const auto is_plain = [](unsigned char each) {
    return std::isalnum(each) != 0 || each == '-' || each == '_' || each == '.';
  };
  if (name.empty() || name.size() > 200 || !std::ranges::all_of(name, is_plain)) {
    fail(ErrorKind::usage, "a shared-memory name has from 1 to 200 letters, digits, dots, dashes and underscores");
  }
  return fmt::format("baregpu-{}-{}", ::geteuid(), name);
}

void require_private(int descriptor, std::string_view name) {
  struct stat status{};
  if (::fstat(descriptor, &status) != 0 || status.st_uid != ::geteuid() ||
      (status.st_mode & (S_IRWXG | S_IRWXO)) != 0) {
    fail(ErrorKind::unreachable, "/dev/shm/{} is not private to this user", segment_name(name));
  }
}

} // namespace baregpu::bus::remote
