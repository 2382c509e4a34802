// Decodes branches, calls, barriers, and the instructions that only order or delay.
#include "mock/ptx/decoder.hpp"
#include "mock/ptx/memory.hpp"

namespace baregpu::mock::ptx {
namespace {

void run_trap(Warp& warp, const Step& step) {
  stop(warp, step, std::countr_zero(warp.active), FaultCause::trap, "the kernel trapped");
}

std::string read_string(Warp& warp, const Step& step, unsigned lane, u64 address) {
  std::string text;
  while (text.size() < 256) {
    const auto c = static_cast<char>(*locate(warp, step, lane, {Space::generic, address++, 1}, Use::read));
    if (c == '\0') break;
    text += c >= ' ' && c <= '~' ? c : '?';
  }
  return text;
}

void run_failed_assertion(Warp& warp, const Step& step) {
  const unsigned lane = std::countr_zero(warp.active);
  stop(warp, step, lane, FaultCause::trap,
       fmt::format("assertion `{}` failed at {}:{}", read_string(warp, step, lane, warp.read64(step.in[0], lane)),
                   read_string(warp, step, lane, warp.read64(step.in[1], lane)), warp.at(step.in[2])[lane]));
}

void decode_barrier(Decoder& decoder) {
  const bool is_aligned = decoder.take("aligned") || decoder.opcode() == "bar";
  if (decoder.take("warp")) {
    decoder.take("sync");
    decoder.expect_operands(1);
    decoder.emit([](Warp&, const Step&) {}, 0, {0, 0, 0, decoder.source(0, type::b32)}).flow = Flow::exchange;
    return;
  }
  Step step{.flow = Flow::barrier};
  BarrierKind kind = BarrierKind::sync;
  if (decoder.take("cluster")) {
    // A cluster is one block, and waiting for all of it at the second half is enough.
    decoder.take_one({"release", "relaxed", "acquire"});
    if (decoder.require_one({"arrive", "wait"}) == 0) return;
  } else {
    decoder.take("cta");
    const unsigned form = decoder.require_one({"sync", "arrive", "red"});
    const bool reduces = form == 2;
    kind = static_cast<BarrierKind>(reduces ? form + decoder.require_one({"popc", "and", "or"}) : form);
    const std::size_t first = reduces ? 1 : 0;
    step.in[0] = decoder.source(first, type::b32);
    if (decoder.operand_count() > 1 + (2 * first)) step.in[1] = decoder.source(first + 1, type::b32);
    if (reduces) {
      decoder.take_type();
      step.in[2] = decoder.source(decoder.operand_count() - 1, type::pred);
      step.out = decoder.destination(0, kind == BarrierKind::count ? type::b32 : type::pred);
      step.run = [](Warp& warp, const Step& own) {
        if (static_cast<BarrierKind>(own.mode.variant) != BarrierKind::count) {
          return warp.write_predicate(own.out, warp.barrier_result != 0 ? all_lanes : 0);
        }
        for (const unsigned lane : LanesOf{warp.active}) warp.at(own.out)[lane] = warp.barrier_result;
      };
    }
  }
  Step& emitted = decoder.emit(step.run, step.out, {step.in[0], step.in[1], step.in[2]});
  emitted.flow = Flow::barrier;
  emitted.immediate = is_aligned;
  emitted.mode.variant = static_cast<u8>(kind);
}

void decode_alloca(Decoder& decoder) {
  const Type type = decoder.take_type();
  const u64 alignment = decoder.operand_count() > 2 ? decoder.literal(2) : 8;
  if (!std::has_single_bit(alignment) || alignment > 8_MiB) decoder.malformed("the alignment is no power of two");
  const Handler run = [](Warp& warp, const Step& step) {
    for (const unsigned lane : LanesOf{warp.active}) {
      const u64 start = align_up(warp.at(fixed::stack_top)[lane], step.immediate);
      set_stack_top(warp, step, lane, start + warp.at(step.in[0])[lane]);
      warp.at(step.out)[lane] = start;
    }
  };
  const Reg size = decoder.source(1, type);
  decoder.emit(run, decoder.destination(0, type::b32), {size}).immediate = alignment;
}

void decode_stack_restore(Decoder& decoder) {
  const Handler run = [](Warp& warp, const Step& step) {
    for (const unsigned lane : LanesOf{warp.active}) {
      const std::vector<CallFrame>& calls = warp.calls[lane];
      const u32 frame_size = calls.empty() ? warp.machine->program.frame_size : calls.back().callee->frame_size;
      const u32 top = warp.at(step.in[0])[lane];
      if (top < warp.at(fixed::frame)[lane] + frame_size) {
        stop(warp, step, lane, FaultCause::out_of_range, "that was never the top of the stack", top);
      }
      set_stack_top(warp, step, lane, top);
    }
  };
  decoder.emit(run, 0, {decoder.source(0, decoder.take_type())});
}

/// Memory is sequentially consistent here and has no caches, so these have nothing to do.
void decode_hint(Decoder& decoder) {
  while (decoder.take_prefixed("")) {
  }
}

} // namespace

u32 Decoder::find_label(std::string_view text) const {
  for (u32 scope = instruction_->scope; scope != 0; scope = function_.scopes[scope].parent) {
    const auto& labels = function_.scopes[scope].labels;
    if (const auto found = labels.find(text); found != labels.end()) return found->second;
  }
  malformed(fmt::format("there is no label {:.80}", text));
}

const std::vector<std::string_view>& Decoder::find_branch_table(std::string_view text) const {
  for (u32 scope = instruction_->scope; scope != 0; scope = function_.scopes[scope].parent) {
    const auto& tables = function_.scopes[scope].branch_tables;
    if (const auto found = tables.find(text); found != tables.end()) return found->second;
  }
  malformed(fmt::format("there is no list of targets {:.80}", text));
}

void Decoder::branch() {
  take("uni");
  expect_operands(1);
  const std::optional<Operand>& guard = instruction_->guard;
  Step& step = emit(nullptr, 0, {guard ? source({.text = guard->text}, type::pred) : fixed::zero});
  step.flow = Flow::branch;
  step.immediate = !guard || guard->is_negated ? all_lanes : 0;
  step.target = find_label(operand(0).text);
  fixups_.push_back({low32(program_.steps.size() - 1), nullptr});
}

void Decoder::branch_by_table() {
  take("uni");
  require_one({"idx"});
  std::vector<u32>& table = program_.lists.emplace_back();
  for (const std::string_view label : find_branch_table(operand(1).text)) table.push_back(find_label(label));
  Step& step = emit(nullptr, 0, {source(0, type::b32)});
  step.flow = Flow::branch_table;
  step.list = &table;
  fixups_.push_back({0, &table});
}

std::vector<Slot> Decoder::slots(const Operand& list, const std::vector<const Declaration*>* formals,
                                 bool are_results) {
  std::vector<Slot> result;
  for (const Operand& each : list.elements) {
    const std::optional<Name> name = find(each.text);
    if (name && name->declaration->space == Space::param) {
      if (is_kernel_parameter(*name->declaration)) unsupported("a kernel's own parameter cannot be passed on");
      result.push_back(slot(*name->declaration));
      continue;
    }
    const bool is_described = formals != nullptr && result.size() < formals->size();
    const Type type = is_described ? (*formals)[result.size()]->type : register_type(each).value_or(type::b32);
    if (type.is_pred()) unsupported();
    result.push_back({true, are_results ? destination(each, type) : source(each, type), type.bytes()});
  }
  return result;
}

void Decoder::call() {
  take("uni");
  const std::size_t position = operand(0).kind == Operand::list ? 1 : 0;
  const Operand& target = operand(position);
  const auto known = linker_.syntax.function_indices.find(target.text);
  const bool is_direct = known != linker_.syntax.function_indices.end() && !find(target.text);
  const Function* callee = is_direct ? &linker_.syntax.functions[known->second] : nullptr;
  if (!is_direct) linker_.use_function_tables();

  Call call{.callee = source(target, type::b64)};
  if (position + 1 < operand_count()) {
    call.arguments = slots(operand(position + 1), is_direct ? &callee->parameters : nullptr, false);
  }
  if (position == 1) call.results = slots(operand(0), is_direct ? &callee->results : nullptr, true);
  if (is_direct && !callee->has_body) return call_runtime(callee->name, call);
  Step& step = emit(nullptr);
  step.flow = Flow::call;
  step.target = program_.calls.size();
  program_.calls.push_back(std::move(call));
}

void Decoder::call_runtime(std::string_view name, const Call& call) {
  const auto argument = [&](std::size_t index, Type type) {
    if (index >= call.arguments.size() || call.arguments[index].size != type.bytes()) malformed("wrong arguments");
    const Slot& from = call.arguments[index];
    if (from.is_register) return from.position;
    const Reg reg = temporary(type);
    emit_transfer(*this, {Space::local, fixed::frame, fixed::zero, from.position}, type, {reg}, Use::read);
    return reg;
  };
  if (name != "__assertfail") unsupported(fmt::format("{:.80} is not defined in the module", name));
  emit(run_failed_assertion, 0, {argument(0, type::b64), argument(1, type::b64), argument(2, type::b32)});
}

void Decoder::leave() {
  take("uni");
  emit(nullptr).flow = function_.is_kernel ? Flow::exit : Flow::leave;
}

void add_control_opcodes(Opcodes& opcodes) {
  opcodes["bra"] = [](Decoder& decoder) { decoder.branch(); };
  opcodes["brx"] = [](Decoder& decoder) { decoder.branch_by_table(); };
  opcodes["call"] = [](Decoder& decoder) { decoder.call(); };
  opcodes["ret"] = [](Decoder& decoder) { decoder.leave(); };
  opcodes["exit"] = [](Decoder& decoder) { decoder.emit(nullptr).flow = Flow::exit; };
  opcodes["trap"] = opcodes["brkpt"] = [](Decoder& decoder) { decoder.emit(run_trap); };
  opcodes["bar"] = opcodes["barrier"] = decode_barrier;
  opcodes["nanosleep"] = [](Decoder& decoder) {
    decoder.take_type();
    const Handler run = [](Warp& warp, const Step& step) {
      warp.machine->clock += warp.at(step.in[0])[std::countr_zero(warp.active)];
      ++warp.polls;
    };
    decoder.emit(run, 0, {decoder.source(0, type::b32)});
  };
  opcodes["membar"] = opcodes["fence"] = [](Decoder& decoder) {
    decode_hint(decoder);
    decoder.emit(note_own_ordering);
  };
  opcodes["alloca"] = decode_alloca;
  opcodes["stackrestore"] = decode_stack_restore;
  opcodes["stacksave"] = [](Decoder& decoder) {
    decoder.take_type();
    decoder.emit(move_handler(1), decoder.destination(0, type::b32), {fixed::stack_top});
  };
  opcodes["createpolicy"] = [](Decoder& decoder) {
    decode_hint(decoder);
    decoder.emit(move_handler(2), decoder.destination(0, type::b64), {fixed::zero});
  };
  for (const std::string_view name :
       {"prefetch", "prefetchu", "applypriority", "discard", "pmevent", "griddepcontrol", "setmaxnreg"}) {
    opcodes[name] = decode_hint;
  }
}

} // namespace baregpu::mock::ptx
