#include "hcq/encoding.hpp"

#include "base/bits.hpp"

#include <algorithm>

namespace baregpu::hcq {

void Encoding::Area::enlarge() { storage.resize(2 * size); }

std::uint32_t Encoding::add_data(std::uint32_t size, std::uint32_t alignment) {
  BAREGPU_ASSERT(alignment <= data_alignment && (alignment & (alignment - 1)) == 0);
  const std::uint64_t offset = (data().size() + alignment - 1) & ~std::uint64_t{alignment - 1};
  const std::size_t added = ceil_div(offset + size, sizeof(std::uint32_t)) - data_.size;
  std::fill_n(data_.grow(added), added, 0);
  return low32(offset);
}

std::uint32_t Encoding::add_data(ByteView words, std::uint32_t alignment) {
  BAREGPU_ASSERT(words.size() % sizeof(std::uint32_t) == 0);
  const std::uint32_t offset = add_data(0, alignment);
  std::memcpy(data_.grow(words.size() / sizeof(std::uint32_t)), words.data(), words.size());
  return offset;
}

void Encoding::place_data(std::uint32_t offset, Value value, unsigned size) {
  if (size == sizeof(std::uint64_t)) {
    set_data_bits(offset, value, {});
    set_data_bits(offset + 4, value, high_word);
    return;
  }
  const std::uint32_t byte = offset % 4;
  BAREGPU_ASSERT(byte + size <= 4);
  set_data_bits(offset - byte, value,
                {.width = static_cast<std::uint8_t>(size * 8), .to = static_cast<std::uint8_t>(byte * 8)});
}

void Encoding::patch(std::span<const std::uint64_t> slots) {
  for (Area* area : {&words_, &data_}) {
    std::uint32_t* words = area->storage.data();
    for (const Patch& patch : area->patches) patch.apply(words, slots[patch.slot]);
  }
}

void Encoding::clear() {
  for (Area* area : {&words_, &data_}) {
    area->size = 0;
    area->patches.clear();
  }
  activities.clear();
}

} // namespace baregpu::hcq
