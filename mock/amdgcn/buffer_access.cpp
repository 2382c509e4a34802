// The steps that take a buffer descriptor.
#include "base/bits.hpp"
#include "mock/amdgcn/access.hpp"
#include "mock/amdgcn/workgroup.hpp"

#include <algorithm>

namespace baregpu::amdgcn {
namespace {

struct BufferDescriptor {
  explicit BufferDescriptor(const u32* words)
      : base(static_cast<u64>(static_cast<i64>(join32(words[1], words[0]) << 16) >> 16)),
        stride(extract_bits(words[1], 16, 14)), swizzle(words[1] >> 30), records(words[2]),
        index_stride(8U << extract_bits(words[3], 21, 2)), adds_lane(bit(words[3], 23)),
        range_check(extract_bits(words[3], 28, 2)) {}

  u64 base;
  u32 stride;
  u32 swizzle;
  u32 records;
  u32 index_stride;
  bool adds_lane;
  u32 range_check;
};

bool is_in_range(const BufferDescriptor& buffer, bool cdna, bool indexed, u64 index, u64 end) {
  if (cdna) return buffer.adds_lane || (indexed && buffer.stride != 0 ? index < buffer.records : end <= buffer.records);
  const bool structured = index < buffer.records && end <= buffer.stride;
  switch (buffer.range_check) {
  case 0: return structured;
  case 1: return index < buffer.records;
  case 2: return buffer.records != 0;
  default: return buffer.swizzle != 0 && buffer.stride != 0 ? structured : end <= buffer.records;
  }
}

} // namespace

void scalar_buffer_load_step(Wave& wave, const Step& step) {
  const BufferDescriptor buffer(wave.at(step.in[3]));
  const u64 piece = std::min<u8>(step.option, 4);
  const u64 offset = align_down(*wave.at(step.in[0]) + step.immediate, piece);
  const u64 size = u64{std::max(buffer.stride, 1U)} * buffer.records;
  for (unsigned done = 0; done < step.option; done += 4) {
    u32& word = wave.at(step.out)[done / 4] = 0;
    if (fits_within(offset + done, piece, size))
      wave.group->memory().transfer(buffer.base + offset + done, &word, piece, Access::read, step.hint, 0);
  }
  wave.group->counters.global_read_bytes += step.option;
}

void buffer_address_step(Wave& wave, const Step& step) {
  const BufferDescriptor buffer(wave.at(step.in[3]));
  const bool cdna = is_cdna(wave.group->launch().target.isa);
  const bool indexed = step.in[0].bank != Bank::constants;
  const bool swizzled = cdna ? bit(buffer.swizzle, 1) : buffer.swizzle != 0;
  const u64 element = cdna ? 4 : 2U << buffer.swizzle;
  u32 inside = 0;
  for (unsigned lane = 0; lane < row_lanes; ++lane) {
    const u64 index = wave.at(step.in[0])[lane] + (buffer.adds_lane ? (step.half * row_lanes) + lane : 0);
    const u64 offset = low32(wave.at(step.in[1])[lane] + step.immediate);
    u64 position = (index * buffer.stride) + offset;
    if (swizzled) {
      position =
          ((((index / buffer.index_stride) * buffer.stride) + align_down(offset, element)) * buffer.index_stride) +
          ((index % buffer.index_stride) * element) + (offset % element);
    }
    const u64 address = buffer.base + *wave.at(step.in[2]) + position;
    wave.at(step.out)[lane] = low32(address);
    wave.at(step.out.row(1))[lane] = high32(address);
    inside |= u32{is_in_range(buffer, cdna, indexed, index, offset + step.option)} << lane;
  }
  *wave.at(step.flag) = inside & wave.sgprs[step.exec];
}

} // namespace baregpu::amdgcn
