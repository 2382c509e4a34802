#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace baregpu {

static_assert(std::endian::native == std::endian::little, "devices and file formats are read as little-endian");

using Bytes = std::vector<std::byte>;
using ByteView = std::span<const std::byte>;
using MutableBytes = std::span<std::byte>;

inline ByteView text_bytes(std::string_view text) { return std::as_bytes(std::span(text)); }
inline std::string_view as_text(ByteView bytes) { return {reinterpret_cast<const char*>(bytes.data()), bytes.size()}; }
inline Bytes copy_bytes(ByteView bytes) { return {bytes.begin(), bytes.end()}; }

template <typename T> ByteView object_bytes(const T& value) { return std::as_bytes(std::span(&value, 1)); }
template <typename T> MutableBytes writable_object_bytes(T& value) {
  return std::as_writable_bytes(std::span(&value, 1));
}

[[noreturn]] void fail_out_of_bounds(std::uint64_t offset, std::uint64_t size, std::uint64_t limit);

/// `size` bytes at `offset`; ErrorKind::bad_input if they are not all there.
template <typename Byte> std::span<Byte> slice(std::span<Byte> bytes, std::uint64_t offset, std::uint64_t size) {
  if (offset > bytes.size() || size > bytes.size() - offset) fail_out_of_bounds(offset, size, bytes.size());
  return bytes.subspan(offset, size);
}

/// A checked, unaligned, little-endian read.
template <typename T> T load(ByteView bytes, std::uint64_t offset = 0) {
  T value;
  std::memcpy(&value, slice(bytes, offset, sizeof(T)).data(), sizeof(T));
  return value;
}

/// A checked, unaligned, little-endian write.
template <typename T> void store(MutableBytes bytes, std::uint64_t offset, T value) {
  std::memcpy(slice(bytes, offset, sizeof(T)).data(), &value, sizeof(T));
}

void append(Bytes& out, ByteView more);

/// Reads untrusted bytes. A read past the end is ErrorKind::bad_input, and names what was being read.
class ByteReader {
public:
  ByteReader(ByteView bytes, std::string name);

  ByteView bytes() const { return bytes_; }
  std::uint64_t size() const { return bytes_.size(); }
  const std::string& name() const { return name_; }

  ByteView view(std::uint64_t offset, std::uint64_t size) const;
  ByteReader part(std::uint64_t offset, std::uint64_t size, std::string name) const;
  /// The text from `offset` up to a NUL, which must be there.
  std::string_view c_string(std::uint64_t offset) const;

  template <typename T> T at(std::uint64_t offset) const { return load<T>(view(offset, sizeof(T))); }
  std::uint8_t u8(std::uint64_t offset) const { return at<std::uint8_t>(offset); }
  std::uint16_t u16(std::uint64_t offset) const { return at<std::uint16_t>(offset); }
  std::uint32_t u32(std::uint64_t offset) const { return at<std::uint32_t>(offset); }
  std::uint64_t u64(std::uint64_t offset) const { return at<std::uint64_t>(offset); }

private:
  ByteView bytes_;
  std::string name_;
};

} // namespace baregpu
