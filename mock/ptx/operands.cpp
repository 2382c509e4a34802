// The part of the decoder that gives names their meaning, and values their registers.
#include "base/text.hpp"
#include "mock/ptx/decoder.hpp"

#include <algorithm>

namespace baregpu::mock::ptx {
namespace {

unsigned pool_of(Type type) { return type.is_pred() ? 0 : type.words(); }

std::optional<u32> component(std::string_view suffix) {
  for (const std::string_view names : {"xyzw", "rgba"}) {
    if (suffix.size() == 1 && names.find(suffix) != std::string_view::npos) return names.find(suffix);
  }
  return std::nullopt;
}

void read_clock(Warp& warp, const Step& step) {
  // Time passes with every look at it, so that waiting for a time is quick.
  warp.machine->clock += 100;
  ++warp.polls;
  for (const unsigned lane : LanesOf{warp.active}) warp.write64(step.out, lane, warp.machine->clock);
}

} // namespace

void Decoder::expect_operands(std::size_t count) const {
  if (operand_count() == count) return;
  // A form that the engine does not know may well take other operands.
  if (!modifiers_.empty()) unsupported();
  malformed(fmt::format("expected {} operands, found {}", count, operand_count()));
}

const Operand& Decoder::operand(std::size_t index) const {
  if (index >= operand_count()) malformed("too few operands");
  return instruction_->operands[index];
}

std::span<const Operand> Decoder::elements(const Operand& operand) {
  if (operand.kind == Operand::list || operand.kind == Operand::pair) return operand.elements;
  return {&operand, 1};
}

u64 Decoder::literal(std::size_t index) const {
  if (operand(index).kind != Operand::literal) malformed(fmt::format("operand {} must be a number", index + 1));
  return operand(index).value.bits;
}

std::optional<Decoder::Name> Decoder::find(std::string_view text) const {
  if (text.empty()) return std::nullopt;
  const std::size_t dot = text.find('.');
  const std::string_view base = text.substr(0, dot);
  const std::size_t digits = base.find_last_not_of("0123456789") + 1;
  const auto in_scope = [&](const Scope& scope) -> std::optional<Name> {
    if (const auto found = scope.names.find(base); found != scope.names.end()) return Name{found->second};
    // The name of a range may itself end in digits.
    for (std::size_t split = std::max(digits, base.size() - std::min<std::size_t>(base.size(), 10));
         split < base.size(); ++split) {
      const auto found = scope.ranges.find(base.substr(0, split));
      if (found == scope.ranges.end()) continue;
      const u64 index = parse_unsigned(base.substr(split)).value_or(UINT64_MAX);
      if (index < found->second->range) return Name{found->second, low32(index * found->second->vector)};
    }
    return std::nullopt;
  };
  for (u32 scope = instruction_->scope;; scope = function_.scopes[scope].parent) {
    if (std::optional<Name> name = in_scope(function_.scopes[scope])) {
      if (dot == std::string_view::npos) return name;
      const std::optional<u32> member = component(text.substr(dot + 1));
      if (!member || *member >= name->declaration->vector) return std::nullopt;
      return Name{name->declaration, name->index + *member};
    }
    if (scope == 0) break;
  }
  const auto found = linker_.syntax.variables.find(text);
  return found == linker_.syntax.variables.end() ? std::nullopt : std::optional(Name{found->second});
}

std::optional<Decoder::Name> Decoder::find_register(const Operand& operand) const {
  const std::optional<Name> name = find(operand.text);
  return name && name->declaration->space == Space::reg ? name : std::nullopt;
}

std::optional<Type> Decoder::register_type(const Operand& operand) {
  const std::optional<Name> name = find_register(operand);
  return name ? std::optional(name->declaration->type) : std::nullopt;
}

Reg Decoder::allocate(Type type) {
  if (std::vector<Reg>& pool = free_[pool_of(type)]; !pool.empty()) {
    const Reg reg = pool.back();
    pool.pop_back();
    return reg;
  }
  const Reg reg = linker_.new_rows(type.words(), function_.line);
  for (unsigned word = 0; word < type.words(); ++word) {
    (type.is_pred() ? routine_.predicates : routine_.rows).push_back(reg + (word * row));
  }
  return reg;
}

void Decoder::release(Reg reg, Type type) { free_[pool_of(type)].push_back(reg); }

Reg Decoder::place(const Name& name) {
  Register& known = registers_[name];
  if (known.reg) return *known.reg;
  const Type type = name.declaration->type;
  // One that may live around a loop cannot take a place that short-lived ones have used.
  std::vector<Reg> set_aside;
  if (!known.is_short_lived) set_aside.swap(free_[pool_of(type)]);
  known.reg = allocate(type);
  if (!known.is_short_lived) set_aside.swap(free_[pool_of(type)]);
  return *known.reg;
}

Reg Decoder::temporary(Type type) { return temporaries_.emplace_back(allocate(type), type).first; }

Reg Decoder::constant(u64 value, unsigned words) {
  if (words == 1) value = low32(value);
  return value == 0 ? fixed::zero : linker_.preset({.value = value, .words = words}, instruction_->line);
}

Reg Decoder::preset(Preset::Kind kind, u64 value) { return linker_.preset({kind, value}, instruction_->line); }

bool Decoder::is_kernel_parameter(const Declaration& variable) const {
  return function_.is_kernel && std::ranges::find(function_.parameters, &variable) != function_.parameters.end();
}

u32 Decoder::frame_offset(const Declaration& variable) {
  if (const auto found = offsets_.find(&variable); found != offsets_.end()) return found->second;
  const u64 offset = align_up(routine_.frame_size, variable.alignment);
  if (offset + variable.size > max_local_bytes) {
    fail_at(variable.line, "{:.80} does not fit in {} KiB of local memory", variable.name, max_local_bytes / 1_KiB);
  }
  routine_.frame_size = offset + variable.size;
  routine_.frame_alignment = std::max(routine_.frame_alignment, variable.alignment);
  return offsets_[&variable] = offset;
}

std::optional<Reg> Decoder::special_register(std::string_view text) {
  const std::size_t dot = text.find('.');
  const std::string_view base = text.substr(0, dot);
  if (const std::optional<u32> axis = dot == std::string_view::npos ? std::nullopt : component(text.substr(dot + 1))) {
    if (*axis == 3) return fixed::zero;
    if (base == "%tid") return preset(Preset::thread_id, *axis);
    if (base == "%ntid") return preset(Preset::block_size, *axis);
    if (base == "%ctaid" || base == "%clusterid") return preset(Preset::block_id, *axis);
    if (base == "%nctaid" || base == "%nclusterid") return preset(Preset::grid_size, *axis);
    if (base == "%cluster_ctaid") return fixed::zero;
    if (base == "%cluster_nctaid") return constant(1, 2);
  }
  struct Special {
    std::string_view name;
    Preset::Kind kind;
    u64 value;
  };
  static constexpr Special specials[] = {
      {"%laneid", Preset::lane_id, 0},
      {"%warpid", Preset::warp_id, 0},
      {"%nwarpid", Preset::constant, 64},
      {"%smid", Preset::constant, 0},
      {"%nsmid", Preset::constant, 1},
      {"%gridid", Preset::constant, 1},
      {"%lanemask_lt", Preset::lane_mask, 0b001},
      {"%lanemask_eq", Preset::lane_mask, 0b010},
      {"%lanemask_le", Preset::lane_mask, 0b011},
      {"%lanemask_gt", Preset::lane_mask, 0b100},
      {"%lanemask_ge", Preset::lane_mask, 0b110},
      {"%total_smem_size", Preset::shared_size, 0},
      {"%dynamic_smem_size", Preset::dynamic_shared_size, 0},
      {"%cluster_ctarank", Preset::constant, 0},
      {"%cluster_nctarank", Preset::constant, 1},
      {"%is_explicit_cluster", Preset::constant, 0},
  };
  for (const Special& special : specials) {
    if (special.name == text) return preset(special.kind, special.value);
  }
  if (text.starts_with("%reserved_smem_offset_")) {
    // Cooperative groups keep their own barriers here. A launch does not ask for it.
    static const Declaration reserved{.name = "reserved", .space = Space::shared, .alignment = 16, .size = 1_KiB};
    program_.reserved_shared_bytes = reserved.size;
    const u64 offset = text.ends_with("_end") || text.ends_with("_cap") ? reserved.size : 0;
    return linker_.preset({Preset::variable, offset, &reserved}, instruction_->line);
  }
  if (text.starts_with("%envreg")) return fixed::zero;
  if (text.starts_with("%clock") || text.starts_with("%globaltimer")) {
    const Reg time = compute(read_clock, type::b64, {});
    return text.ends_with("_hi") ? compute(lanes([](u64 a) { return a >> 32; }), type::b64, {time}) : time;
  }
  if (text.starts_with("%pm") || text.find("_smem_") != std::string_view::npos || text == "%current_graph_exec") {
    unsupported(fmt::format("the engine does not have {:.40}", text));
  }
  return std::nullopt;
}

Reg Decoder::symbol_address(const Operand& operand, const std::optional<Name>& name) {
  if (name) {
    const Address place =
        address({.kind = Operand::address, .text = operand.text, .value = operand.value}, name->declaration->space);
    if (place.low == fixed::zero) return constant(place.offset, 2);
    if (place.offset == 0) return place.low;
    return compute(lanes([](u64 a, u64 b) { return a + b; }), type::b64, {place.low, constant(place.offset, 2)});
  }
  const auto function = linker_.syntax.function_indices.find(operand.text);
  if (function != linker_.syntax.function_indices.end()) return constant(linker_.use_function(function->second), 2);
  if (const std::optional<Reg> special = special_register(operand.text)) return *special;
  malformed(fmt::format("{:.80} is not declared", operand.text));
}

Reg Decoder::source(const Operand& operand, Type type) {
  // Compilers put braces around single values in some instructions.
  if (operand.kind == Operand::list && operand.elements.size() == 1) return source(operand.elements[0], type);
  if (operand.kind != Operand::name && operand.kind != Operand::literal) malformed("expected a register or a number");
  const std::optional<Name> name = find(operand.text);
  if (!name || name->declaration->space != Space::reg) {
    if (type.words() > 2) malformed("expected a register");
    return operand.kind == Operand::literal ? constant(operand.value.as(type), type.words())
                                            : symbol_address(operand, name);
  }
  const Type own = name->declaration->type;
  if (own.is_pred() != type.is_pred() || own.words() < type.words() || (operand.is_negated && !own.is_pred())) {
    malformed(fmt::format("{:.80} has the wrong type", operand.text));
  }
  const Reg reg = place(*name);
  if (operand.is_negated) {
    const Handler invert = [](Warp& warp, const Step& step) { warp.write_predicate(step.out, ~*warp.at(step.in[0])); };
    return compute(invert, type::pred, {reg});
  }
  if (operand.value.bits == 0) return reg;
  if (own.words() == 1) {
    return compute(lanes([](u32 a, u32 b) { return a + b; }), type::b32, {reg, constant(operand.value.bits)});
  }
  return compute(lanes([](u64 a, u64 b) { return a + b; }), own, {reg, constant(operand.value.bits, 2)});
}

Reg Decoder::destination(const Operand& operand, Type type) {
  if (operand.kind == Operand::list && operand.elements.size() == 1) return destination(operand.elements[0], type);
  if (operand.text == "_") return temporary(type);
  if (operand.kind != Operand::name) malformed("expected a register for the result");
  const std::optional<Name> name = find_register(operand);
  if (!name) malformed(fmt::format("{:.80} is not a declared register", operand.text));
  const Type own = name->declaration->type;
  if (own.is_pred() != type.is_pred() || own.words() < type.words()) {
    malformed(fmt::format("{:.80} has the wrong type", operand.text));
  }
  const Reg reg = place(*name);
  written_.push_back(reg);
  if (own.words() == 2 && type.words() == 1) to_extend_.emplace_back(reg, type);
  return reg;
}

std::vector<Reg> Decoder::members(const Operand& operand, Type type, std::size_t count, bool is_written) {
  std::vector<Reg> regs;
  const std::optional<Name> name = find_register(operand);
  if (name && count > 1 && name->declaration->vector == count && name->declaration->type.words() == type.words()) {
    for (u32 member = 0; member < count; ++member) regs.push_back(place({name->declaration, name->index + member}));
    if (is_written) written_.insert(written_.end(), regs.begin(), regs.end());
    return regs;
  }
  if (elements(operand).size() != count) malformed(fmt::format("expected a vector of {}", count));
  for (const Operand& each : elements(operand))
    regs.push_back(is_written ? destination(each, type) : source(each, type));
  return regs;
}

Address Decoder::address(const Operand& operand, Space space) {
  if (operand.kind != Operand::address) malformed("expected an address in brackets");
  if (!operand.elements.empty()) unsupported();
  Address result{.space = space, .offset = operand.value.bits};
  // A function's parameters lie in its frame.
  if (space == Space::param && !function_.is_kernel) result.space = Space::local;
  if (operand.text.empty()) return result;
  const std::optional<Name> name = find(operand.text);
  if (!name) malformed(fmt::format("{:.80} is not declared", operand.text));
  const Declaration& base = *name->declaration;
  if (base.space == Space::reg) {
    result.low = place(*name);
    if (base.type.words() > 1) result.high = result.low + row;
    return result;
  }
  if (space != Space::generic && space != base.space && (space != Space::local || base.space != Space::param)) {
    malformed(fmt::format("{:.80} is in another state space", operand.text));
  }
  result.space = base.space;
  if (is_kernel_parameter(base)) {
    result.offset += offsets_[&base];
  } else if (base.space == Space::local || base.space == Space::param) {
    result = {Space::local, fixed::frame, fixed::zero, result.offset + frame_offset(base)};
  } else {
    result.low = linker_.preset({.kind = Preset::variable, .declaration = &base}, instruction_->line);
    result.high = result.low + row;
  }
  return result;
}

std::pair<u32, bool> Decoder::address_site(const Address& address) {
  const auto [site, is_new] = sites_.try_emplace({address.low, address.space}, program_.address_sites);
  if (is_new) ++program_.address_sites;
  return {site->second, !is_new};
}

Slot Decoder::slot(const Declaration& parameter) {
  if (parameter.space != Space::reg) return {false, frame_offset(parameter), low32(parameter.size)};
  if (parameter.vector != 1 || parameter.type.is_pred()) fail_at(parameter.line, "such a register cannot be passed");
  return {true, place({&parameter}), parameter.type.bytes()};
}

} // namespace baregpu::mock::ptx
