// Decodes moves, loads, stores and address conversions.
#include "mock/ptx/memory.hpp"

#include <algorithm>

namespace baregpu::mock::ptx {
namespace {

void move_words(Decoder& decoder, Reg to, Reg from, unsigned words) {
  for (unsigned word = 0; word < words; word += 2) {
    decoder.emit(move_handler(std::min(words, 2U)), to + (word * row), {from + (word * row)});
  }
}

Type part_type(Decoder& decoder, Type whole, std::size_t parts) {
  if ((parts != 2 && parts != 4) || whole.bytes() < parts) decoder.malformed("the vector does not fit the type");
  return {Format::untyped, static_cast<u8>(8 * whole.bytes() / parts)};
}

void decode_pack(Decoder& decoder, Type type) {
  const std::size_t count = decoder.operand(1).elements.size();
  const Type part = part_type(decoder, type, count);
  const std::vector<Reg> parts = decoder.members(decoder.operand(1), part, count, false);
  const Reg whole = decoder.temporary(type);
  for (unsigned index = 0; index < count; ++index) {
    const Reg to = whole + (index * part.bits / 32 * row);
    const unsigned shift = index * part.bits % 32;
    if (shift == 0) {
      move_words(decoder, to, parts[index], part.words());
      continue;
    }
    const auto insert = [](u32 low, u32 high, u32 unit) { return (low & (unit - 1)) | (high * unit); };
    decoder.emit(lanes(insert), to, {to, parts[index], decoder.constant(1U << shift)});
  }
  move_words(decoder, decoder.destination(0, type), whole, type.words());
}

void decode_unpack(Decoder& decoder, Type type) {
  const std::size_t count = decoder.operand(0).elements.size();
  const Type part = part_type(decoder, type, count);
  const Reg whole = decoder.source(1, type);
  const std::vector<Reg> parts = decoder.members(decoder.operand(0), part, count, true);
  for (unsigned index = 0; index < count; ++index) {
    const Reg from = whole + (index * part.bits / 32 * row);
    const unsigned shift = index * part.bits % 32;
    if (shift == 0)
      move_words(decoder, parts[index], from, part.words());
    else
      decoder.emit(lanes([](u32 a, u32 by) { return a >> (by & 31); }), parts[index], {from, decoder.constant(shift)});
  }
}

void decode_move(Decoder& decoder) {
  const Type type = decoder.take_type();
  const unsigned count = take_vector(decoder);
  decoder.expect_operands(2);
  if (type.is_pred()) {
    const Handler copy = [](Warp& warp, const Step& step) { warp.write_predicate(step.out, *warp.at(step.in[0])); };
    decoder.apply(copy, type, {type});
    return;
  }
  if (count == 1 && decoder.operand(1).elements.size() > 1) return decode_pack(decoder, type);
  if (count == 1 && decoder.operand(0).elements.size() > 1) return decode_unpack(decoder, type);
  std::vector<Reg> from = decoder.members(decoder.operand(1), type, count, false);
  // The members of a vector may change places.
  for (unsigned index = 0; count > 1 && index < count; ++index) {
    const Reg copy = decoder.temporary(type);
    move_words(decoder, copy, std::exchange(from[index], copy), type.words());
  }
  const std::vector<Reg> to = decoder.members(decoder.operand(0), type, count, true);
  for (unsigned index = 0; index < count; ++index) move_words(decoder, to[index], from[index], type.words());
}

void decode_transfer(Decoder& decoder) {
  const bool is_load = decoder.opcode() != "st";
  const bool may_poll = take_memory_hints(decoder);
  const Space space = decoder.take_space();
  const Type type = decoder.take_type();
  const unsigned count = take_vector(decoder);
  if (decoder.operand_count() != 3) decoder.expect_operands(2); // A third is a cache policy.
  const Address address = decoder.address(decoder.operand(is_load ? 1 : 0), space);
  const std::vector<Reg> regs = decoder.members(decoder.operand(is_load ? 0 : 1), type, count, is_load);
  if (is_load && decoder.used_bytes() != UINT32_MAX) {
    // Compilers widen a load past the end of a buffer, where its alignment keeps it inside the page.
    for (unsigned index = 0; index < regs.size(); ++index) {
      if (extract_bits(decoder.used_bytes(), std::min(index * type.bytes(), 32U), type.bytes()) == 0) continue;
      const Address element{address.space, address.low, address.high, address.offset + (index * type.bytes())};
      emit_transfer(decoder, element, type, {regs[index]}, Use::read);
    }
  } else {
    emit_transfer(decoder, address, type, regs, is_load ? Use::read : Use::write);
  }
  if (is_load && may_poll) decoder.emit([](Warp& warp, const Step&) { ++warp.polls; });
}

void decode_cvta(Decoder& decoder) {
  const bool is_from_generic = decoder.take("to");
  const Space space = decoder.take_space();
  const Type type = decoder.take_type();
  decoder.expect_operands(2);
  if (type.words() != 2) decoder.unsupported("generic addresses have 64 bits");
  const Reg from = decoder.source(1, type);
  const Reg to = decoder.destination(0, type);
  if (space == Space::global || space == Space::constant) return move_words(decoder, to, from, 2);
  const Handler run = is_from_generic ? lanes([](u64 a, u64 window) { return a - window; })
                                      : lanes([](u64 a, u64 window) { return a + window; });
  decoder.emit(run, to, {from, decoder.preset(Preset::window, static_cast<u64>(space))});
}

void decode_is_space(Decoder& decoder) {
  const Space space = decoder.take_space();
  const Handler run = [](Warp& warp, const Step& step) {
    u32 mask = 0;
    for (const unsigned lane : LanesOf{warp.active}) {
      const Space actual = resolve(*warp.machine, {Space::generic, warp.read64(step.in[0], lane)}).space;
      mask |= u32{actual == step.space} << lane;
    }
    warp.write_predicate(step.out, mask);
  };
  decoder.apply(run, type::pred, {type::b64}).space = space;
}

} // namespace

unsigned take_vector(Decoder& decoder) {
  const std::optional<unsigned> choice = decoder.take_one({"v2", "v4", "v8"});
  return choice ? 2U << *choice : 1;
}

bool take_memory_hints(Decoder& decoder) {
  const std::optional<unsigned> ordering = decoder.take_one({"relaxed", "acquire", "release", "acq_rel"});
  // Compilers mark every atomic as relaxed, but such a load or store is one half of a flag.
  const bool is_load_or_store = decoder.opcode() == "ld" || decoder.opcode() == "st";
  if (ordering && (ordering != 0U || is_load_or_store)) decoder.emit(note_own_ordering);
  const bool may_poll = decoder.take_one({"volatile", "cv"}) || ordering;
  while (decoder.take_one({"weak", "mmio", "cta", "cluster", "gpu", "sys", "nc", "ca", "cg", "cs", "lu", "wb", "wt"}) ||
         decoder.take_prefixed("L1::") || decoder.take_prefixed("L2::")) {
  }
  return may_poll;
}

void add_memory_opcodes(Opcodes& opcodes) {
  opcodes["mov"] = decode_move;
  opcodes["ld"] = opcodes["ldu"] = opcodes["st"] = decode_transfer;
  opcodes["cvta"] = decode_cvta;
  opcodes["isspacep"] = decode_is_space;
}

} // namespace baregpu::mock::ptx
