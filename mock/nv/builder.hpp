#pragma once

#include "base/bits.hpp"
#include "base/bytes.hpp"

#include <initializer_list>

namespace baregpu::mock::nv {

/// Lays out a file from front to back.
class Builder {
public:
  Builder& u8(std::initializer_list<std::uint64_t> values) { return put(values, 1); }
  Builder& u16(std::initializer_list<std::uint64_t> values) { return put(values, 2); }
  Builder& u32(std::initializer_list<std::uint64_t> values) { return put(values, 4); }
  Builder& u64(std::initializer_list<std::uint64_t> values) { return put(values, 8); }
  Builder& text(std::string_view text) { return add(text_bytes(text)); }
  Builder& add(ByteView more) {
    append(bytes_, more);
    return *this;
  }
  Builder& pad_to(std::uint64_t offset) {
    bytes_.resize(std::max<std::uint64_t>(offset, bytes_.size()));
    return *this;
  }
  Builder& align(std::uint64_t alignment) { return pad_to(align_up(size(), alignment)); }

  std::uint64_t size() const { return bytes_.size(); }
  Bytes take() { return std::move(bytes_); }

private:
  Builder& put(std::initializer_list<std::uint64_t> values, std::size_t width) {
    for (const std::uint64_t value : values) add(object_bytes(value).first(width));
    return *this;
  }

  Bytes bytes_;
};

} // namespace baregpu::mock::nv
