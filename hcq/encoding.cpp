#include "hcq/encoding.hpp"

#include "base/bits.hpp"
#include "base/fail.hpp"

namespace baregpu::hcq {
namespace {

void insert(std::uint32_t& word, std::uint64_t value, Placement placement) {
  const std::uint32_t mask = low32(low_mask(placement.width) << placement.to);
  word = (word & ~mask) | (low32(((value * placement.scale) >> placement.from) << placement.to) & mask);
}

} // namespace

void Encoding::place(std::vector<std::uint32_t>& area, std::vector<Patch>& patches, const Patch& patch) {
  BAREGPU_ASSERT(patch.index < area.size());
  if (patch.value.is_constant()) {
    insert(area[patch.index], patch.value.constant, patch.placement);
  } else {
    patches.push_back(patch);
  }
}

void Encoding::word(Value value, Placement placement, std::uint32_t other_bits) {
  words_.push_back(other_bits);
  place(words_, word_patches_, {value, placement, low32(words_.size() - 1)});
}

std::uint32_t Encoding::add_data(std::uint32_t size, std::uint32_t alignment) {
  BAREGPU_ASSERT(data_alignment % alignment == 0);
  const std::uint64_t offset = align_up(data().size(), alignment);
  data_.resize(ceil_div(offset + size, sizeof(std::uint32_t)));
  return low32(offset);
}

void Encoding::set_data(std::uint32_t offset, Value value, unsigned size) {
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

void Encoding::set_data_bits(std::uint32_t offset, Value value, Placement placement) {
  BAREGPU_ASSERT(offset % 4 == 0);
  place(data_, data_patches_, {value, placement, offset / 4});
}

void Encoding::patch(std::span<const std::uint64_t> slots) {
  const auto apply = [&](std::vector<std::uint32_t>& area, const std::vector<Patch>& patches) {
    for (const Patch& patch : patches) {
      insert(area[patch.index], slots[patch.value.slot] + patch.value.constant, patch.placement);
    }
  };
  apply(words_, word_patches_);
  apply(data_, data_patches_);
}

void Encoding::clear() {
  words_.clear();
  data_.clear();
  word_patches_.clear();
  data_patches_.clear();
  activities.clear();
}

} // namespace baregpu::hcq
