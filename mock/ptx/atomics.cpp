// atom and red. Warps take turns on one host thread, so a read followed by a write is already atomic.
#include "mock/ptx/memory.hpp"

#include <algorithm>
#include <cmath>

namespace baregpu::mock::ptx {
namespace {

enum AtomicOperation : u8 {
  atom_add,
  atom_min,
  atom_max,
  atom_and,
  atom_or,
  atom_xor,
  atom_inc,
  atom_dec,
  atom_exch,
  atom_cas
};

u64 update_float(u64 old, u64 b, const Mode& mode, bool flushes) {
  const Format format = mode.type.format;
  const auto read = [&](u64 bits) { return flushes ? flush(widen(bits, format), format) : widen(bits, format); };
  u64 result = 0;
  for (unsigned shift = 0; shift < mode.type.bits * mode.type.count; shift += mode.type.bits) {
    const double x = read(old >> shift);
    const double y = read(b >> shift);
    double value = format == Format::f64 ? x + y : add_to_odd(x, y);
    if (mode.variant != atom_add) value = mode.variant == atom_min ? std::fmin(x, y) : std::fmax(x, y);
    result |= narrow(read(narrow(value, format)), format) << shift;
  }
  return result;
}

u64 update_integer(u64 old, u64 b, const Mode& mode) {
  old = extend(old, mode.type);
  b = extend(b, mode.type);
  const bool is_less = mode.type.is_signed() ? static_cast<s64>(old) < static_cast<s64>(b) : old < b;
  switch (mode.variant) {
  case atom_add: return old + b;
  case atom_min: return is_less ? old : b;
  case atom_max: return is_less ? b : old;
  case atom_and: return old & b;
  case atom_or: return old | b;
  case atom_xor: return old ^ b;
  case atom_inc: return old >= b ? 0 : old + 1;
  default: return old == 0 || old > b ? b : old - 1;
  }
}

/// Step::list holds, for each of Step::count elements, the result and the two operands.
void run_atomic(Warp& warp, const Step& step) {
  using Value = std::array<u32, 4>;
  const Mode& mode = step.mode;
  const unsigned size = mode.type.bytes();
  bool has_changed = false;
  for (const unsigned lane : LanesOf{warp.active}) {
    const auto read = [&](Reg reg) {
      Value value{};
      for (unsigned word = 0; word < mode.type.words(); ++word) value[word] = warp.at(reg + (word * row))[lane];
      return value;
    };
    const Place place = resolve(*warp.machine, place_of(warp, step, lane, size * step.count));
    // These may be how bits get their first values.
    const bool initializes = mode.variant == atom_exch || mode.variant == atom_and || mode.variant == atom_or;
    const bool only_writes = place.space == Space::global && initializes;
    std::byte* memory = locate(warp, step, lane, place, only_writes ? Use::write : Use::atomic);
    if (place.space == Space::shared && initializes) note_unchanged(warp);
    for (std::size_t element = 0; element < step.count; ++element, memory += size) {
      const Reg* regs = &(*step.list)[3 * element];
      Value old{};
      std::memcpy(old.data(), memory, size);
      Value value = read(regs[1]);
      if (mode.variant == atom_cas) {
        value = std::memcmp(old.data(), value.data(), size) == 0 ? read(regs[2]) : old;
      } else if (mode.variant != atom_exch) {
        const u64 a = join32(old[1], old[0]);
        const u64 b = join32(value[1], value[0]);
        // The ISA has f32 additions flush subnormals in global memory, and keep them in shared memory.
        const bool flushes = mode.type == type::f32 && place.space == Space::global;
        const u64 result = mode.type.is_float() ? update_float(a, b, mode, flushes) : update_integer(a, b, mode);
        value = {low32(result), high32(result)};
      }
      has_changed = has_changed || std::memcmp(memory, value.data(), size) != 0;
      std::memcpy(memory, value.data(), size);
      for (unsigned word = 0; word < mode.type.words(); ++word) warp.at(regs[0] + (word * row))[lane] = old[word];
    }
  }
  // A lock that was not won is the surest sign of waiting.
  if (!has_changed) warp.polls += mode.variant >= atom_exch ? 16 : 1;
  if (mode.variant >= atom_exch) note_own_ordering(warp, step);
}

void decode_atomic(Decoder& decoder) {
  take_memory_hints(decoder);
  decoder.take("noftz");
  const Space space = decoder.take_space();
  const u8 operation = decoder.require_one({"add", "min", "max", "and", "or", "xor", "inc", "dec", "exch", "cas"});
  const Type type = decoder.take_type();
  const unsigned count = take_vector(decoder);
  if (type.bits < 16 || (type.bits > 64 && operation < atom_exch) || type.bytes() * count > 16) decoder.unsupported();

  const bool has_result = decoder.opcode() == "atom";
  const std::size_t first = has_result ? 1 : 0;
  const Address address = decoder.address(decoder.operand(first), space);
  const std::vector<Reg> b = decoder.members(decoder.operand(first + 1), type, count, false);
  const std::vector<Reg> c =
      operation == atom_cas ? decoder.members(decoder.operand(first + 2), type, count, false) : b;
  const std::vector<Reg> results =
      has_result ? decoder.members(decoder.operand(0), type, count, true) : std::vector(count, decoder.temporary(type));
  std::vector<Reg> regs;
  for (unsigned index = 0; index < count; ++index) regs.insert(regs.end(), {results[index], b[index], c[index]});
  Step& step = decoder.emit_access(run_atomic, address);
  step.mode = {.type = type, .variant = operation};
  step.count = count;
  step.list = decoder.keep(std::move(regs));
}

} // namespace

void add_atomic_opcodes(Opcodes& opcodes) { opcodes["atom"] = opcodes["red"] = decode_atomic; }

} // namespace baregpu::mock::ptx
