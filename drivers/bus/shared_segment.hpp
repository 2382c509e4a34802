#pragma once

#include "base/bytes.hpp"
#include "base/clock.hpp"

#include <array>
#include <atomic>
#include <string>

/// The shared memory through which a server and a client exchange the remote protocol. Either may be killed at any
/// moment, so it holds no lock, and neither trusts the other's counters.
namespace baregpu::bus::remote {

/// Something to sleep on, across processes.
class Bell {
public:
  /// Read this before testing the condition, and pass it to wait().
  std::uint32_t rings() const { return rings_.load(); }
  void ring();
  void wait(std::uint32_t rings_seen, Duration timeout);

private:
  std::atomic<std::uint32_t> rings_;
  std::atomic<std::uint32_t> sleeping_;
};

/// A queue of bytes with one writer and one reader. Each call moves what it can and returns how much.
class ByteRing {
public:
  std::size_t put(ByteView data);
  std::size_t take(MutableBytes out);
  void clear() { read_ = written_.load(); }

private:
  static constexpr std::uint64_t capacity = 256 << 10;

  std::atomic<std::uint64_t> written_;
  std::atomic<std::uint64_t> read_;
  std::array<std::byte, capacity> bytes_;
};

/// All zeros until the server sets `version`.
struct SharedSegment {
  static constexpr std::uint64_t current_version = 0x6267'7075'0000'0001;

  std::atomic<std::uint64_t> version;
  std::atomic<std::int32_t> server;
  /// The client's process. A client swaps 0 for its own; the server puts 0 back when it has cleaned up.
  std::atomic<std::int32_t> client;
  std::atomic<std::uint32_t> client_has_left;
  /// Rises when the server ends a client's session.
  std::atomic<std::uint32_t> epoch;
  Bell server_bell;
  Bell client_bell;
  ByteRing requests;
  ByteRing replies;
};

/// The name in /dev/shm, which includes the user's ID. ErrorKind::usage if `name` is not a plain word.
std::string segment_name(std::string_view name);
/// ErrorKind::unreachable unless the open segment is this user's, and no one else can use it.
void require_private(int descriptor, std::string_view name);

} // namespace baregpu::bus::remote
