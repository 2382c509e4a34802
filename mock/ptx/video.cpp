// The video instructions, which CUDA's SIMD intrinsics such as __vsadu4 become. Operands take no selectors.
#include "mock/ptx/decoder.hpp"

#include <algorithm>

namespace baregpu::mock::ptx {
namespace {

/// The comparisons are in the order of their modifiers.
enum class Video : u8 { eq, ne, lt, le, gt, ge, add, sub, average, difference, min, max, shift_left, shift_right };

/// Flags in a Scalar's last operand.
enum Option : u8 { sums = 1, takes_least = 2, takes_greatest = 4, is_signed = 8, wraps = 16 };

s64 evaluate(s64 a, s64 b, Video operation, u64 options) {
  const s64 by = (options & wraps) != 0 ? b & 31 : std::clamp<s64>(b, 0, 32);
  switch (operation) {
  case Video::eq: return a == b;
  case Video::ne: return a != b;
  case Video::lt: return a < b;
  case Video::le: return a <= b;
  case Video::gt: return a > b;
  case Video::ge: return a >= b;
  case Video::add: return a + b;
  case Video::sub: return a - b;
  case Video::average: return (a + b + (a + b >= 0 ? 1 : 0)) >> 1;
  case Video::difference: return std::abs(a - b);
  case Video::min: return std::min(a, b);
  case Video::max: return std::max(a, b);
  case Video::shift_left: return a << by;
  case Video::shift_right: return a >> by;
  }
  return 0;
}

u64 run_video(u64 a, u64 b, u64 c, u64 options, const Mode& mode) {
  const unsigned bits = mode.type.bits;
  const Type result{(options & is_signed) != 0 ? Format::signed_integer : Format::unsigned_integer, mode.type.bits};
  const s64 largest = low_mask(bits - (result.is_signed() ? 1 : 0));
  u64 packed = 0;
  for (unsigned shift = 0; shift < 32; shift += bits) {
    s64 value = evaluate(extend(a >> shift, mode.type), extend(b >> shift, mode.from), static_cast<Video>(mode.variant),
                         options);
    if (mode.sat) value = std::clamp<s64>(value, result.is_signed() ? ~largest : 0, largest);
    if ((options & takes_least) != 0) value = std::min<s64>(value, extend(c, result));
    if ((options & takes_greatest) != 0) value = std::max<s64>(value, extend(c, result));
    packed |= (value & low_mask(bits)) << shift;
    c += value;
  }
  return (options & sums) != 0 ? c : packed;
}

void decode_video(Decoder& decoder, Video operation) {
  const u8 bits = decoder.opcode().ends_with('4') ? 8 : decoder.opcode().ends_with('2') ? 16 : 32;
  const auto take_element = [&] {
    return Type{decoder.require_one({"u32", "s32"}) == 1 ? Format::signed_integer : Format::unsigned_integer, bits};
  };
  u64 options = operation >= Video::add && take_element().is_signed() ? is_signed : 0;
  if (const std::optional<unsigned> second = decoder.take_one({"add", "min", "max"})) options |= 1U << *second;
  if (decoder.take_one({"clamp", "wrap"}) == 1U) options |= wraps;
  const Mode mode{.type = take_element(),
                  .from = take_element(),
                  .variant = static_cast<u8>(operation),
                  .sat = decoder.take("sat")};
  for (std::size_t index = 0; index < decoder.operand_count(); ++index) {
    if (decoder.operand(index).text.find('.') != std::string_view::npos) decoder.unsupported();
  }
  const Reg c = decoder.operand_count() > 3 ? decoder.source(3, type::b32) : fixed::zero;
  Step& step = decoder.emit(run_scalar, decoder.destination(0, type::b32),
                            {decoder.source(1, type::b32), decoder.source(2, type::b32), c, decoder.constant(options)});
  step.scalar = run_video;
  step.mode = mode;
}

template <Video Which> void decode(Decoder& decoder) { decode_video(decoder, Which); }

} // namespace

void add_video_opcodes(Opcodes& opcodes) {
  opcodes["vadd"] = opcodes["vadd2"] = opcodes["vadd4"] = decode<Video::add>;
  opcodes["vsub"] = opcodes["vsub2"] = opcodes["vsub4"] = decode<Video::sub>;
  opcodes["vavrg2"] = opcodes["vavrg4"] = decode<Video::average>;
  opcodes["vabsdiff"] = opcodes["vabsdiff2"] = opcodes["vabsdiff4"] = decode<Video::difference>;
  opcodes["vmin"] = opcodes["vmin2"] = opcodes["vmin4"] = decode<Video::min>;
  opcodes["vmax"] = opcodes["vmax2"] = opcodes["vmax4"] = decode<Video::max>;
  opcodes["vshl"] = decode<Video::shift_left>;
  opcodes["vshr"] = decode<Video::shift_right>;
  opcodes["vset"] = opcodes["vset2"] = opcodes["vset4"] = [](Decoder& decoder) {
    decode_video(decoder, static_cast<Video>(decoder.require_one({"eq", "ne", "lt", "le", "gt", "ge"})));
  };
}

} // namespace baregpu::mock::ptx
