#include "base/bytes.hpp"

#include "base/bits.hpp"
#include "base/fail.hpp"

#include <utility>

namespace baregpu {

void fail_out_of_bounds(std::uint64_t offset, std::uint64_t size, std::uint64_t limit) {
  fail(ErrorKind::bad_input, "{} bytes at offset {} lie past the end of {} bytes", size, offset, limit);
}

void append(Bytes& out, ByteView more) { out.insert(out.end(), more.begin(), more.end()); }

ByteReader::ByteReader(ByteView bytes, std::string name) : bytes_(bytes), name_(std::move(name)) {}

ByteView ByteReader::view(std::uint64_t offset, std::uint64_t size) const {
  if (!fits_within(offset, size, bytes_.size())) {
    fail(ErrorKind::bad_input, "{} is truncated: it has {} bytes, but {} are needed at offset {}", name_, bytes_.size(),
         size, offset);
  }
  return bytes_.subspan(offset, size);
}

ByteReader ByteReader::part(std::uint64_t offset, std::uint64_t size, std::string name) const {
  if (!fits_within(offset, size, bytes_.size())) {
    fail(ErrorKind::bad_input, "{} is truncated: it has {} bytes, but {} needs {} at offset {}", name_, bytes_.size(),
         name, size, offset);
  }
  return {bytes_.subspan(offset, size), std::move(name)};
}

std::string_view ByteReader::c_string(std::uint64_t offset) const {
  const std::size_t end = as_text(bytes_).find('\0', offset);
  if (end == std::string_view::npos)
    fail(ErrorKind::bad_input, "{} has no terminated text at offset {}", name_, offset);
  return as_text(bytes_).substr(offset, end - offset);
}

} // namespace baregpu
