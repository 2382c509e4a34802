#pragma once

#include <baregpu/device.hpp>

#include <cstdint>
#include <span>
#include <vector>

namespace baregpu::test {

using Words = std::vector<std::uint32_t>;

inline Buffer upload(const Device& device, const Words& words, Memory memory = Memory::device) {
  Buffer buffer = device.allocate(4 * words.size(), memory);
  buffer.write(std::as_bytes(std::span(words)));
  return buffer;
}

inline Words words_of(const Buffer& buffer) {
  Words words(buffer.size() / 4);
  buffer.read(std::as_writable_bytes(std::span(words)));
  return words;
}

} // namespace baregpu::test
