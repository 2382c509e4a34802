#include "base/bits.hpp"
#include "base/text.hpp"
#include "mock/amdgcn/access.hpp"
#include "mock/amdgcn/builder.hpp"

#include <algorithm>
#include <bit>

/// Lowers scalar, LDS, flat, global, scratch and buffer instructions to the steps of access.hpp.
namespace baregpu::amdgcn {
namespace {

/// What a load or store moves, from a mnemonic in any generation's spelling.
struct Shape {
  unsigned bytes = 0;
  bool is_signed = false;
  bool half_register = false;
  bool high_half = false;

  explicit Shape(std::string_view name) : half_register(contains(name, "_d16")), high_half(contains(name, "_hi")) {
    for (const std::string_view word : split(name, '_')) {
      if (word.starts_with("dword"))
        bytes = word == "dword" ? 4 : 4 * *parse_unsigned(word.substr(6));
      else if (word.ends_with("byte") || word.ends_with("short"))
        bytes = word.ends_with("byte") ? 1 : 2;
      else if (const auto bits = parse_unsigned(word.substr(1)); bits && contains("biu", word.substr(0, 1)))
        bytes = *bits / 8;
      else
        continue;
      is_signed = word[0] == 'i' || word == "sbyte" || word == "sshort";
    }
    if (bytes == 0 || contains(name, "format")) unsupported();
  }

  unsigned words() const { return ceil_div(bytes, 4); }
};

bool only_affects_caches(std::string_view name) {
  return contains(name, "inv") || contains(name, "_wb") || contains(name, "prefetch") || contains(name, "_atc_") ||
         contains(name, "discard") || name == "ds_nop";
}

void lower_scalar_memory(Builder& builder, const Instruction& instruction) {
  const std::string_view name = instruction.name;
  if (name.starts_with("s_mem") && lower_control(builder, instruction)) return;
  const bool buffer = name.starts_with("s_buffer_load");
  if (!buffer && !name.starts_with("s_load")) unsupported();
  const Shape shape(name);
  const u16 offset = instruction.scalar_offset == operand::none ? operand::zero : instruction.scalar_offset;
  const Slot out = builder.sgprs(instruction.dst, shape.words(), {});
  const Slot base = builder.sgprs(instruction.base, buffer ? 4 : 2, Effect::read);
  builder.emit({.run = buffer ? scalar_buffer_load_step : scalar_load_step,
                .out = out,
                .in = {builder.scalar_source(offset, Type::b32), {}, {}, base},
                .option = static_cast<u8>(shape.bytes),
                .immediate = instruction.immediate});
  if (shape.is_signed) builder.assign_scalar(out, shape.bytes == 1 ? "s_sext_i32_i8" : "s_sext_i32_i16", {out});
  const u16 filled = instruction.dst == operand::null ? 0 : shape.words();
  builder.record({.kind = Effect::issue, .counter = Counter::scalar, .first = instruction.dst, .count = filled});
}

class MemoryLowering {
public:
  MemoryLowering(Builder& builder, const Instruction& instruction)
      : builder_(builder), instruction_(instruction), name_(instruction.name), verb_(name_.substr(name_.find('_') + 1)),
        in_shared_(instruction.format == Format::ds) {}

  void lower() {
    if (instruction_.gds || name_.ends_with("_block") || contains(name_, "_tr_")) unsupported();
    if (verb_ == "append" || verb_ == "consume") return count_lanes();
    find_address();
    const std::string_view action = verb_.substr(0, verb_.find('_'));
    if (contains(name_, "2addr") || action == "read2" || action == "write2" || action == "wrxchg2" ||
        action.ends_with("2st64"))
      two_places();
    else if (verb_.starts_with("load") || verb_.starts_with("read"))
      load();
    else if (verb_.starts_with("store_") || verb_.starts_with("write"))
      store();
    else
      atomic();
  }

private:
  Slot lane_times(unsigned factor) {
    return builder_.table([&](unsigned lane) { return factor * lane; });
  }
  Slot m0_field(unsigned width) { return builder_.field(builder_.source(operand::m0, Type::b32), 0, width, false); }
  Slot vector_part(unsigned words) { return builder_.vgprs(instruction_.src[0], words, Effect::read); }

  void find_address() {
    const bool has_base = instruction_.base != operand::none;
    const bool by_lane = contains(name_, "addtid");
    Space space = has_base ? Space::global_offset : Space::global;
    step_.in[3] = builder_.literal(0);
    step_.immediate = instruction_.immediate;
    switch (instruction_.format) {
    case Format::ds:
      space = Space::shared;
      step_.in[0] = by_lane ? builder_.compute("v_add_nc_u32", {m0_field(16), lane_times(4)}) : vector_part(1);
      break;
    case Format::scratch:
      space = Space::scratch;
      step_.in[0] = instruction_.src[0] == operand::none ? builder_.constant(0) : vector_part(1);
      if (has_base) step_.in[3] = builder_.sgprs(instruction_.base, 1, Effect::read);
      break;
    case Format::buffer:
      space = Space::global;
      step_.immediate = 0;
      describe_buffer();
      break;
    default:
      if (instruction_.format == Format::flat) space = Space::flat;
      if (by_lane) space = Space::global_offset;
      step_.in[0] = by_lane ? lane_times(4) : vector_part(has_base ? 1 : 2);
      if (has_base) step_.in[3] = builder_.sgprs(instruction_.base, 2, Effect::read);
    }
    step_.option = static_cast<u8>(space);
  }

  void describe_buffer() {
    const unsigned parts = (instruction_.has_index ? 1 : 0) + (instruction_.has_offset ? 1 : 0);
    const Slot zero = builder_.constant(0);
    const Slot first = parts > 0 ? vector_part(parts) : zero;
    buffer_ = Step{.run = buffer_address_step,
                   .out = builder_.temporary(2),
                   .in = {instruction_.has_index ? first : zero, instruction_.has_offset ? first.row(parts - 1) : zero,
                          builder_.scalar_source(instruction_.scalar_offset, Type::b32),
                          builder_.sgprs(instruction_.base, 4, Effect::read)},
                   .flag = builder_.scalar_temporary(Bank::masks)};
  }

  Space space() const { return static_cast<Space>(step_.option); }

  /// Emits `step` for the bytes at `offset`. In a buffer it leaves out the lanes that are out of range.
  void emit(Step step, unsigned offset, unsigned bytes) {
    if (buffer_) {
      buffer_->immediate = instruction_.immediate + offset;
      buffer_->option = bytes;
      builder_.emit_lanes(*buffer_);
      step.in[0] = buffer_->out;
      step.exec = buffer_->flag.offset;
    } else {
      step.immediate += offset;
    }
    builder_.emit_lanes(step);
  }

  /// Buffers check the range of each dword apart.
  void emit_transfer(Slot rows, unsigned bytes, bool writes, unsigned offset = 0) {
    const unsigned piece = buffer_ ? std::min(bytes, 4U) : bytes;
    for (unsigned done = 0; done < bytes; done += piece) {
      Step step = step_;
      step.run = writes ? store_step(space(), piece) : load_step(space(), piece);
      (writes ? step.in[1] : step.out) = rows.row(done / 4);
      const bool computed = step.in[0].offset < Slot{}.row(temporary_rows).offset;
      if (in_shared_)
        step.hint = std::bit_cast<u32>(builder_.pattern_for(computed ? operand::none : instruction_.src[0]));
      emit(step, offset + done, piece);
    }
  }

  Slot zeroed_temporary(unsigned words) {
    const Slot first = builder_.temporary(0);
    for (unsigned word = 0; word < words; ++word) builder_.compute("v_mov_b32", {builder_.constant(0)});
    return first;
  }

  void copy(Slot to, Slot from, unsigned words) {
    for (unsigned word = 0; word < words; ++word) builder_.assign(to.row(word), "v_mov_b32", {from.row(word)});
  }

  /// Counts the instruction on its wait counters. RDNA counts stores to memory apart, and nothing here needs that.
  void issue(unsigned words, bool loads, bool half_register = false) {
    const bool flat = instruction_.format == Format::flat;
    const Effect::Kind kind = half_register ? Effect::issue_half : (flat ? Effect::issue_flat : Effect::issue);
    if (flat) builder_.record({.kind = Effect::issue, .counter = Counter::shared});
    if (!in_shared_ && !loads && !is_cdna(builder_.isa())) return;
    builder_.record({.kind = kind,
                     .counter = in_shared_ ? Counter::shared : Counter::vector,
                     .first = instruction_.dst,
                     .count = static_cast<u16>(words)});
  }

  void load() {
    const Shape shape(verb_);
    const bool direct = !buffer_ && !shape.is_signed && !shape.half_register && !instruction_.to_shared;
    const Slot out = instruction_.to_shared ? Slot{} : builder_.vgprs(instruction_.dst, shape.words(), {});
    Slot value = direct ? out : zeroed_temporary(shape.words());
    emit_transfer(value, shape.bytes, false);
    if (shape.is_signed) value = builder_.field(value, 0, 8 * shape.bytes, true);
    if (instruction_.to_shared)
      store_by_lane(value, shape.words());
    else if (shape.half_register)
      builder_.insert(out, value, shape.high_half ? 16 : 0, 16);
    else if (!direct)
      copy(out, value, shape.words());
    issue(instruction_.to_shared ? 0 : shape.words(), true, shape.half_register);
  }

  /// The second half of a load into LDS: lanes write one after another from the address in M0.
  void store_by_lane(Slot value, unsigned words) {
    const Slot address = builder_.compute("v_add_nc_u32", {m0_field(18), lane_times(words == 1 ? 4 : 16)});
    builder_.emit_lanes({.run = store_step(Space::shared, 4 * words),
                         .in = {address, value, {}, builder_.literal(0)},
                         .option = static_cast<u8>(Space::shared),
                         .hint = std::bit_cast<u32>(builder_.pattern_for(operand::none)),
                         .immediate = instruction_.immediate});
  }

  void store() {
    const Shape shape(verb_);
    Slot value = builder_.vgprs(instruction_.src[1], shape.words(), shape.bytes < 4 ? Effect::read_half : Effect::read);
    if (shape.high_half) value = builder_.field(value, 16, 16, false);
    emit_transfer(value, shape.bytes, true);
    issue(0, false);
  }

  void emit_atomic(const Atomic& atomic, Slot out, Slot data, Slot second, unsigned offset = 0) {
    Step step = step_;
    step.run = atomic_step;
    step.out = out;
    step.in[1] = data;
    step.in[2] = second;
    step.table = builder_.keep(atomic);
    emit(step, offset, atomic.bytes);
    if (!in_shared_) builder_.block().has_atomics = true;
  }

  void atomic() {
    const Atomic atomic = atomic_named(in_shared_ ? verb_ : verb_.substr(verb_.find('_') + 1));
    const unsigned words = atomic.bytes / 4;
    Slot data = builder_.vgprs(instruction_.src[1], words, Effect::read);
    Slot second = data;
    if (atomic.has_second)
      second = builder_.vgprs(in_shared_ ? instruction_.src[2] : instruction_.src[1] + words, words, Effect::read);
    // Before RDNA3, LDS took the value to compare with first.
    if (verb_.starts_with("cmpst_")) std::swap(data, second);
    const bool returns = in_shared_ ? contains(name_, "_rtn") : instruction_.returns;
    const Slot old = zeroed_temporary(words);
    emit_atomic(atomic, old, data, second);
    if (returns) copy(builder_.vgprs(instruction_.dst, words, {}), old, words);
    issue(returns ? words : 0, returns);
  }

  /// LDS instructions with two offsets, which count elements or 64 of them.
  void two_places() {
    const unsigned words = name_.ends_with("64") ? 2 : 1;
    const unsigned scale = 4 * words * (contains(name_, "st64") || contains(name_, "stride64") ? 64 : 1);
    const auto offset = [&](unsigned side) { return extract_bits(instruction_.immediate, 8 * side, 8) * scale; };
    const auto data = [&](unsigned side) { return builder_.vgprs(instruction_.src[1 + side], words, Effect::read); };
    step_.immediate = 0;
    if (contains(name_, "xchg")) {
      const Slot old = builder_.temporary(2 * words);
      for (unsigned side = 0; side < 2; ++side)
        emit_atomic(atomic_named(verb_), old.row(side * words), data(side), data(side), offset(side));
      copy(builder_.vgprs(instruction_.dst, 2 * words, {}), old, 2 * words);
    } else if (verb_.starts_with("load") || verb_.starts_with("read")) {
      const Slot out = builder_.vgprs(instruction_.dst, 2 * words, {});
      // The half that overwrites the address goes last.
      const unsigned first = instruction_.src[0] < instruction_.dst + words ? 1 : 0;
      for (const unsigned side : {first, 1 - first})
        emit_transfer(out.row(side * words), 4 * words, false, offset(side));
    } else {
      for (unsigned side = 0; side < 2; ++side) emit_transfer(data(side), 4 * words, true, offset(side));
      return issue(0, false);
    }
    issue(2 * words, true);
  }

  /// Adds or subtracts the number of enabled lanes. All of them get the value from before.
  void count_lanes() {
    step_.in = {m0_field(16), {}, {}, builder_.literal(0)};
    step_.immediate = instruction_.immediate;
    step_.option = static_cast<u8>(Space::shared);
    const Slot out = builder_.vgprs(instruction_.dst, 1, {});
    emit_transfer(out, 4, false);
    const Slot one = builder_.constant(1);
    emit_atomic(atomic_named(verb_ == "append" ? "add_u32" : "sub_u32"), builder_.temporary(), one, one);
    issue(1, true);
  }

  Builder& builder_;
  const Instruction& instruction_;
  std::string_view name_;
  std::string_view verb_; ///< The mnemonic without its first word.
  bool in_shared_;
  Step step_;
  std::optional<Step> buffer_;
};

} // namespace

void lower_memory(Builder& builder, const Instruction& instruction) {
  if (only_affects_caches(instruction.name)) {
    const bool counted =
        instruction.format != Format::smem && instruction.format != Format::ds && builder.isa() != Isa::rdna3;
    if (counted) builder.record({.kind = Effect::issue, .counter = Counter::vector});
  } else if (instruction.format == Format::smem) {
    lower_scalar_memory(builder, instruction);
  } else {
    MemoryLowering(builder, instruction).lower();
  }
}

} // namespace baregpu::amdgcn
