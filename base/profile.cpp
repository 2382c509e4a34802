#include "base/profile.hpp"

#include "base/fail.hpp"
#include "base/log.hpp"

#include <nlohmann/json.hpp>

#include <cerrno>
#include <cstdio>
#include <mutex>

namespace baregpu::profile {
namespace {

constexpr std::uint32_t host_group = 1;

/// Bytes that are not UTF-8 become U+FFFD.
std::string quoted(std::string_view text) {
  return nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

std::string microseconds(Duration time) {
  const auto count = std::max(time, Duration{}).count();
  return fmt::format("{}.{:03}", count / 1000, count % 1000);
}

struct Writer {
  std::mutex mutex;
  std::FILE* file = nullptr;
  int first_error = 0;
  Duration origin{};
  /// Groups and rows are numbered as one, since the format takes them for process and thread IDs.
  std::uint32_t last_id = host_group;
  std::uint32_t first_id_of_file = 0;

  void note_error(int error) { first_error = first_error != 0 ? first_error : error; }

  void put(std::string_view text) {
    if (file != nullptr && std::fwrite(text.data(), 1, text.size(), file) != text.size()) note_error(errno);
  }

  void put_name(std::string_view kind, Track track, std::string_view name, std::string_view separator = ",\n") {
    put(fmt::format(R"({}{{"ph":"M","name":"{}","pid":{},"tid":{},"args":{{"name":{}}}}})", separator, kind,
                    track.group, track.row, quoted(name)));
  }

  Track add_track(std::uint32_t group, std::string_view name) {
    const Track track{group, ++last_id};
    put_name("thread_name", track, name);
    return track;
  }

  Track own_track() {
    thread_local Track track;
    if (track.row < first_id_of_file) track = add_track(host_group, "thread");
    return track;
  }

  /// With no track, it is the calling thread's.
  void add(const Track* given, const Slice& slice) noexcept {
    if (!Session::is_on()) return;
    const std::lock_guard guard(mutex);
    try {
      const Track track = given != nullptr ? *given : own_track();
      std::string details;
      for (const Detail& detail : slice.details) {
        details += fmt::format(R"({}"{}":{})", details.empty() ? "" : ",", detail.name, detail.value);
      }
      put(fmt::format(",\n"
                      R"({{"ph":"X","cat":"{}","name":{},"pid":{},"tid":{},"ts":{},"dur":{},"args":{{{}}}}})",
                      slice.category, quoted(slice.name), track.group, track.row, microseconds(slice.begin - origin),
                      microseconds(slice.end - slice.begin), details));
    } catch (const std::exception&) {
      note_error(ENOMEM);
    }
  }
};

Writer& writer() {
  static Writer instance;
  return instance;
}

} // namespace

std::atomic<bool> Session::is_on_ = false;

Session::Session(const std::string& path) : path_(path) {
  Writer& out = writer();
  const std::lock_guard guard(out.mutex);
  BAREGPU_ASSERT(out.file == nullptr);
  out.file = std::fopen(path.c_str(), "we");
  if (out.file == nullptr) fail(ErrorKind::io, "cannot write the profile {}: {}", path, describe_errno(errno));
  out.first_error = 0;
  out.origin = host_clock().now();
  out.first_id_of_file = out.last_id + 1;
  out.put(R"({"otherData":{"format":"baregpu-profile","version":1},"displayTimeUnit":"ns","traceEvents":[)");
  out.put_name("process_name", {host_group}, "host", "\n");
  is_on_ = true;
}

Session::~Session() {
  try {
    close();
  } catch (const std::exception& error) {
    log(LogLevel::warning, "{}", error.what());
  }
}

void Session::close() {
  Writer& out = writer();
  const std::lock_guard guard(out.mutex);
  if (!is_on_.exchange(false)) return;
  out.put("\n]}\n");
  if (std::fclose(std::exchange(out.file, nullptr)) != 0) out.note_error(errno);
  if (out.first_error != 0) {
    fail(ErrorKind::io, "cannot write the profile {}: {}", path_, describe_errno(out.first_error));
  }
}

std::uint32_t add_group(std::string_view name) {
  Writer& out = writer();
  const std::lock_guard guard(out.mutex);
  out.put_name("process_name", {++out.last_id}, name);
  return out.last_id;
}

Track add_track(std::uint32_t group, std::string_view name) {
  const std::lock_guard guard(writer().mutex);
  return writer().add_track(group, name);
}

void add(Track track, const Slice& slice) noexcept { writer().add(&track, slice); }
void add(const Slice& slice) noexcept { writer().add(nullptr, slice); }

} // namespace baregpu::profile
