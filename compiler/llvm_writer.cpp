#include "compiler/llvm_writer.hpp"

#include "base/fail.hpp"
#include "base/text.hpp"
#include "compiler/element.hpp"
#include "compiler/index.hpp"
#include "compiler/matrix_unit.hpp"

#include <algorithm>
#include <bit>
#include <numeric>
#include <utility>

namespace baregpu::compiler {
namespace {

using Value = LlvmWriter::Value;

Value i32(std::int64_t number) { return {"i32", 1, std::to_string(number)}; }

/// How an overloaded intrinsic's name spells a type.
std::string suffix(const std::string& element, int lanes) {
  const std::string scalar = element == "float" ? "f32" : (element == "double" ? "f64" : element);
  return lanes == 1 ? scalar : fmt::format("v{}{}", lanes, scalar);
}
std::string suffix(const Value& value) { return suffix(value.element, value.lanes); }

Value literal_vector(const std::string& element, const Integers& numbers) {
  std::vector<std::string> parts;
  for (const std::int64_t number : numbers) parts.push_back(fmt::format("{} {}", element, number));
  return {element, static_cast<int>(numbers.size()), "<" + join(parts, ", ") + ">"};
}

/// A number for each lane, wrapped to the integer type of `like`.
std::string literal_like(const Value& like, std::int64_t number) {
  if (like.element == "i32") number = static_cast<std::int32_t>(number);
  return like.lanes == 1 ? std::to_string(number) : fmt::format("splat ({} {})", like.element, number);
}

/// The spellings of an operation on floats, signed integers and unsigned ones.
struct Spelling {
  Op op;
  std::string_view real;
  std::string_view is_signed;
  std::string_view is_unsigned;
};

constexpr Spelling spellings[] = {
    {Op::add, "fadd", "add", "add"},
    {Op::subtract, "fsub", "sub", "sub"},
    {Op::multiply, "fmul", "mul", "mul"},
    {Op::divide, "fdiv", "sdiv", "udiv"},
    {Op::remainder, "", "srem", "urem"},
    {Op::bit_and, "", "and", "and"},
    {Op::bit_or, "", "or", "or"},
    {Op::bit_xor, "", "xor", "xor"},
    {Op::shift_left, "", "shl", "shl"},
    {Op::shift_right, "", "ashr", "lshr"},
    {Op::less, "fcmp olt", "icmp slt", "icmp ult"},
    {Op::less_equal, "fcmp ole", "icmp sle", "icmp ule"},
    {Op::equal, "fcmp oeq", "icmp eq", "icmp eq"},
    {Op::not_equal, "fcmp une", "icmp ne", "icmp ne"},
    {Op::maximum, "", "llvm.smax", "llvm.umax"},
    {Op::minimum, "", "llvm.smin", "llvm.umin"},
    {Op::abs, "llvm.fabs", "", ""},
    {Op::sqrt, "llvm.sqrt", "", ""},
    {Op::floor, "llvm.floor", "", ""},
    {Op::trunc, "llvm.trunc", "", ""},
    {Op::round, "llvm.rint", "", ""},
    {Op::fma, "llvm.fma", "", ""},
};

std::string_view spell(Op op, DType dtype) {
  const auto* found = std::ranges::find(spellings, op, &Spelling::op);
  BAREGPU_ASSERT(found != std::end(spellings));
  if (is_float(dtype)) return found->real;
  return is_signed_integer(dtype) ? found->is_signed : found->is_unsigned;
}

} // namespace

std::string Value::type() const { return lanes == 1 ? element : fmt::format("<{} x {}>", lanes, element); }

void LlvmWriter::append(fmt::string_view format, fmt::format_args args) {
  body_ += fmt::vformat(format, args);
  body_ += '\n';
}

Value LlvmWriter::start_result(std::string element, int lanes) {
  Value result{std::move(element), lanes, fmt::format("%t{}", results_++)};
  body_ += "  " + result.name + " = ";
  return result;
}

Value LlvmWriter::call(std::string element, int lanes, std::string_view function, const std::vector<Value>& arguments) {
  std::vector<std::string> types;
  std::vector<std::string> operands;
  for (const Value& argument : arguments) {
    types.push_back(argument.type());
    operands.push_back(argument.typed());
  }
  const std::string type = Value{element, lanes}.type();
  declare(fmt::format("declare {} @{}({})", type, function, join(types, ", ")));
  return emit(std::move(element), lanes, "call {} @{}({})", type, function, join(operands, ", "));
}

Value LlvmWriter::value(Expr expr) {
  walk(expr, [&](Expr node) { return values_.contains(node); }, [&](Expr node) { bind(node, compute(node)); });
  return values_.at(expr);
}

void LlvmWriter::bind(Expr variable, Value value) {
  values_[variable] = std::move(value);
  scopes_.back().push_back(variable);
}

void LlvmWriter::close_scope() {
  for (const Expr expr : scopes_.back()) values_.erase(expr);
  scopes_.pop_back();
}

std::string LlvmWriter::element_type(Expr expr) const {
  if (expr->is_index) {
    const bool fits = expr->low > INT32_MIN && expr->high < INT32_MAX;
    return fits && (target_.is_gpu() || expr->lanes > 1) ? "i32" : "i64";
  }
  switch (expr->dtype) {
  case DType::boolean: return "i1";
  case DType::f32: return "float";
  case DType::f64: return "double";
  default: return fmt::format("i{}", bit_width(expr->dtype));
  }
}

Value LlvmWriter::convert(std::string_view instruction, const Value& from, std::string element) {
  if (from.element == element) return from;
  const std::string type = Value{element, from.lanes}.type();
  return emit(std::move(element), from.lanes, "{} {} to {}", instruction, from.typed(), type);
}

Value LlvmWriter::reinterpret(const Value& from, std::string element, int lanes) {
  const std::string type = Value{element, lanes}.type();
  return type == from.type() ? from : emit(std::move(element), lanes, "bitcast {} to {}", from.typed(), type);
}

Value LlvmWriter::broadcast(const Value& scalar, int lanes) {
  if (scalar.lanes == lanes) return scalar;
  if (!scalar.name.starts_with('%')) return {scalar.element, lanes, fmt::format("splat ({})", scalar.typed())};
  const std::string type = Value{scalar.element, lanes}.type();
  const Value first = emit(scalar.element, lanes, "insertelement {} poison, {}, i32 0", type, scalar.typed());
  return emit(scalar.element, lanes, "shufflevector {}, {} poison, <{} x i32> zeroinitializer", first.typed(), type,
              lanes);
}

Value LlvmWriter::index_as(Expr index, const std::string& element, int lanes) {
  if (const auto known = known_value(index)) return {element, lanes, literal_like({element, lanes}, *known)};
  const std::string_view widening = index->low >= 0 ? "zext" : "sext";
  return broadcast(convert(element == "i32" ? "trunc" : widening, value(index), element), lanes);
}

Value LlvmWriter::address(const Memory& memory, Expr index) {
  const int space = memory.is_local ? 3 : 1;
  const std::string pointer = target_.is_gpu() ? fmt::format("ptr addrspace({})", space) : "ptr";
  Value result{pointer, 1, memory.is_local ? "%local" : fmt::format("%buffer{}", memory.number)};
  // With the constant kept apart, neighbouring accesses share the rest and it ends up in the instruction.
  Linear varying(index);
  const std::int64_t constant = std::exchange(varying.constant, 0);
  const std::int64_t bytes =
      (constant * static_cast<std::int64_t>(size_of(memory.dtype))) + (memory.is_local ? memory.number : 0);
  if (!varying.terms.empty()) {
    const Value offset = index_as(varying.build(*index->pool), target_.is_gpu() && memory.is_local ? "i32" : "i64");
    result = emit(pointer, 1, "getelementptr i{}, {}, {}", bit_width(memory.dtype), result.typed(), offset.typed());
  }
  return bytes == 0 ? result : emit(pointer, 1, "getelementptr i8, {}, i64 {}", result.typed(), bytes);
}

std::int64_t LlvmWriter::alignment(const Memory& memory, Expr index) {
  const auto size = static_cast<std::int64_t>(size_of(memory.dtype));
  return size * known_alignment(index, 16 / size);
}

Value LlvmWriter::thread_id() {
  const bool is_amd = target_.family == Target::Family::amd;
  return call("i32", 1, is_amd ? "llvm.amdgcn.workitem.id.x" : "llvm.nvvm.read.ptx.sreg.tid.x", {});
}

Value LlvmWriter::constant(Expr expr) const {
  const std::string element = element_type(expr);
  const auto bits = static_cast<std::uint64_t>(expr->attributes[0]);
  if (expr->dtype == DType::boolean) return {element, 1, bits != 0 ? "true" : "false"};
  if (expr->dtype == DType::f64) return {element, 1, fmt::format("0x{:016X}", bits)};
  if (expr->dtype == DType::f32)
    return {element, 1, fmt::format("bitcast (i32 {} to float)", static_cast<std::int32_t>(bits))};
  return {element, 1, std::to_string(integer_of_bits(bits, signed_of_size(size_of(expr->dtype))))};
}

Value LlvmWriter::affine(Expr expr) {
  const std::string element = element_type(expr);
  std::optional<Value> sum;
  const auto add = [&](const Value& term) {
    if (sum) sum = broadcast(*sum, term.lanes);
    sum = sum ? emit(element, term.lanes, "add {}, {}", sum->typed(), term.name) : term;
  };
  for (const bool vectors : {false, true}) {
    for (std::size_t i = 0; i < expr->operands.size(); ++i) {
      if ((expr[i]->lanes > 1) != vectors) continue;
      const Value term = index_as(expr[i], element, expr[i]->lanes);
      const std::int64_t factor = expr->attributes[i];
      add(factor == 1 ? term : emit(element, term.lanes, "mul {}, {}", term.typed(), literal_like(term, factor)));
    }
  }
  if (expr->attributes.back() != 0) add({element, sum->lanes, literal_like(*sum, expr->attributes.back())});
  return *sum;
}

/// Division, minimum, maximum and comparisons, which need their operands whole.
Value LlvmWriter::index_operation(Expr expr) {
  const Expr second = expr->operands.size() > 1 ? expr[1] : expr->pool->index(expr->attributes[0]);
  const auto fits = [](Expr index) { return index->low > INT32_MIN && index->high < INT32_MAX; };
  const bool divides = expr->op == Op::floor_divide || expr->op == Op::modulo;
  const bool is_narrow = fits(expr[0]) && fits(second) && (target_.is_gpu() || expr->lanes > 1 || divides);
  const Value a = index_as(expr[0], is_narrow ? "i32" : "i64", expr->lanes);
  const Value b = index_as(second, a.element, expr->lanes);
  if (is_comparison(expr->op)) return emit("i1", a.lanes, "{} {}, {}", spell(expr->op, DType::i64), a.typed(), b.name);
  const Value result =
      divides ? emit(a.element, a.lanes, "{} {}, {}", expr->op == Op::modulo ? "urem" : "udiv", a.typed(), b.name)
              : call(a.element, a.lanes, fmt::format("{}.{}", spell(expr->op, DType::i64), suffix(a)), {a, b});
  return convert(is_narrow ? "sext" : "trunc", result, element_type(expr));
}

Value LlvmWriter::cast(Expr expr) {
  const Value from = value(expr[0]);
  const std::string element = element_type(expr);
  const DType narrow_index = from.element == "i32" ? DType::i32 : DType::i64;
  const DType source = expr[0]->is_index ? narrow_index : expr[0]->dtype;
  const DType dtype = expr->dtype;
  const bool is_signed = is_signed_integer(source);
  if (dtype == DType::boolean)
    return emit("i1", from.lanes, "{} {}, zeroinitializer", spell(Op::not_equal, source), from.typed());
  if (source == DType::f16) return convert("fpext", convert("bitcast", from, "half"), element);
  if (dtype == DType::f16) return convert("bitcast", convert("fptrunc", from, "half"), element);
  const bool shrinks = size_of(dtype) < size_of(source);
  if (is_float(source) && is_float(dtype)) return convert(shrinks ? "fptrunc" : "fpext", from, element);
  if (is_float(dtype)) return convert(is_signed ? "sitofp" : "uitofp", from, element);
  if (!is_float(source)) return convert(shrinks ? "trunc" : (is_signed ? "sext" : "zext"), from, element);
  const std::string_view name = is_signed_integer(dtype) ? "fptosi" : "fptoui";
  return call(element, from.lanes, fmt::format("llvm.{}.sat.{}.{}", name, suffix(element, from.lanes), suffix(from)),
              {from});
}

/// llvm.maximum also orders the zeros, which costs several instructions more.
Value LlvmWriter::float_extreme(Expr expr, const Value& a, const Value& b) {
  const auto select = [&](const Value& condition, const Value& other) {
    return emit(a.element, a.lanes, "select {}, {}, {}", condition.typed(), b.typed(), other.typed());
  };
  const Value ordered =
      select(emit("i1", a.lanes, "fcmp {} {}, {}", expr->op == Op::maximum ? "ogt" : "olt", b.typed(), a.name), a);
  return select(emit("i1", a.lanes, "fcmp uno {}, {}", b.typed(), b.name), ordered);
}

Value LlvmWriter::arithmetic(Expr expr) {
  const Op op = expr->op;
  const int lanes = expr->lanes;
  std::vector<Value> operands;
  for (const Expr operand : expr->operands)
    operands.push_back(value(operand, op == Op::where && operands.empty() ? operand->lanes : lanes));
  const Value& a = operands[0];
  const DType dtype = expr[0]->dtype;
  const std::string element = element_type(expr);
  if (op == Op::where)
    return emit(element, lanes, "select {}, {}, {}", a.typed(), operands[1].typed(), operands[2].typed());
  if (op == Op::bitcast) return convert("bitcast", a, element);
  if (is_float(dtype)) {
    if (op == Op::negate) return emit(element, lanes, "fneg {}", a.typed());
    if (op == Op::maximum || op == Op::minimum) return float_extreme(expr, a, operands[1]);
  } else {
    if (op == Op::negate) return emit(element, lanes, "sub {} zeroinitializer, {}", a.type(), a.name);
    if (op == Op::abs) return call(element, lanes, "llvm.abs." + suffix(a), {a, {"i1", 1, "false"}});
  }
  const std::string_view name = spell(op, dtype);
  if (name.starts_with("llvm.")) return call(element, lanes, fmt::format("{}.{}", name, suffix(a)), operands);
  return emit(element, lanes, "{} {}, {}", name, a.typed(), operands[1].name);
}

Value LlvmWriter::load(Expr expr) {
  const Memory memory = memory_of(expr);
  const Value pointer = address(memory, expr[0]);
  const std::int64_t align = alignment(memory, expr[0]);
  const Value stored{expr->dtype == DType::boolean ? "i8" : element_type(expr), expr->lanes, "zeroinitializer"};
  if (expr->operands.size() > 1) {
    const std::string name = fmt::format("llvm.masked.load.{}.p0", suffix(stored));
    return call(stored.element, stored.lanes, name, {pointer, i32(align), value(expr[1], expr->lanes), stored});
  }
  const std::string_view note = expr->attributes[3] == 0 ? ", !invariant.load !{}" : "";
  const Value result =
      emit(stored.element, stored.lanes, "load {}, {}, align {}{}", stored.type(), pointer.typed(), align, note);
  return expr->dtype == DType::boolean ? emit("i1", result.lanes, "icmp ne {}, zeroinitializer", result.typed())
                                       : result;
}

Value LlvmWriter::lanes_operation(Expr expr) {
  const std::string element = element_type(expr);
  if (expr->op == Op::extract)
    return emit(element, 1, "extractelement {}, i32 {}", value(expr[0]).typed(), expr->attributes[0]);
  if (expr->op == Op::shuffle) {
    return emit(element, expr->lanes, "shufflevector {}, {}, {}", value(expr[0]).typed(), value(expr[1]).typed(),
                literal_vector("i32", expr->attributes).typed());
  }
  if (std::ranges::count(expr->operands, expr[0]) == expr->lanes) return value(expr[0], expr->lanes);
  Value vector{element, expr->lanes, "poison"};
  for (int lane = 0; lane < expr->lanes; ++lane) {
    vector =
        emit(element, expr->lanes, "insertelement {}, {}, i32 {}", vector.typed(), value(expr[lane]).typed(), lane);
  }
  return vector;
}

Value LlvmWriter::exchange(Expr expr) {
  const Value word = value(expr[0]);
  const std::int64_t mask = expr->attributes[0];
  if (target_.family == Target::Family::nvidia) {
    return call("i32", 1, "llvm.nvvm.shfl.sync.bfly.i32", {i32(-1), word, i32(mask), i32(31)});
  }
  const Value lane = emit("i32", 1, "and {}, {}", thread_id().typed(), target_.wave_size - 1);
  const Value other = emit("i32", 1, "xor {}, {}", lane.typed(), mask);
  return call("i32", 1, "llvm.amdgcn.ds.bpermute", {emit("i32", 1, "shl {}, 2", other.typed()), word});
}

Value LlvmWriter::amd_matrix_multiply(Expr expr) {
  const DType input = expr[0]->dtype;
  const bool is_cdna = static_cast<MatrixUnit::Layout>(expr->attributes[0]) == MatrixUnit::Layout::cdna;
  std::vector<Value> operands{value(expr[0]), value(expr[1]), value(expr[2])};
  for (Value& operand : std::span(operands).first(2)) {
    if (input == DType::f16) operand = convert("bitcast", operand, "half");
    if (size_of(input) == 1) operand = is_cdna ? reinterpret(operand, "i64", 1) : reinterpret(operand, "i32", 2);
  }
  const std::string_view fp8 = input == DType::f8e4m3 ? "fp8.fp8" : "bf8.bf8";
  if (!is_cdna) {
    const std::string shape = input == DType::f16 ? suffix("f16", operands[0].lanes) : suffix(operands[0]);
    const std::string_view type = size_of(input) == 1 ? fp8 : to_string(input);
    return call("float", 8, fmt::format("llvm.amdgcn.wmma.f32.16x16x16.{}.v8f32.{}", type, shape), operands);
  }
  std::string form = fmt::format("32.{}", fp8);
  if (size_of(input) == 2) form = input == DType::f16 ? "16f16" : "16bf16.1k";
  if (input == DType::f32) form = "4f32";
  operands.insert(operands.end(), 3, i32(0));
  return call("float", 4, "llvm.amdgcn.mfma.f32.16x16x" + form, operands);
}

Value LlvmWriter::nvidia_matrix_multiply(Expr expr) {
  const DType input = expr[0]->dtype;
  std::vector<Value> runs;
  for (int i = 0; i < 3; ++i) runs.push_back(reinterpret(value(expr[i]), "i32", 2));
  std::vector<std::string> arguments;
  const auto add = [&](const Value& vector, int lane) {
    arguments.push_back(emit(vector.element, 1, "extractelement {}, i32 {}", vector.typed(), lane).typed());
  };
  for (int word = 0; word < 4; ++word) add(runs[word % 2], word / 2);
  for (int word = 0; word < 2; ++word) add(runs[2], word);
  for (int word = 0; word < 4; ++word) add(value(expr[3]), word);

  const std::string_view type = input == DType::f32 ? "tf32" : to_string(input);
  const std::string instruction =
      fmt::format("mma.sync.aligned.m16n8k{0}.row.col.f32.{1}.{1}.f32 {2};", input == DType::f32 ? 8 : 16, type,
                  "{$0, $1, $2, $3}, {$4, $5, $6, $7}, {$8, $9}, {$10, $11, $12, $13}");
  const std::string four = "{float, float, float, float}";
  const Value results =
      emit(four, 1, R"(call {} asm "{}", "=f,=f,=f,=f,r,r,r,r,r,r,f,f,f,f"({}) convergent nounwind memory(none))", four,
           instruction, join(arguments, ", "));
  Value vector{"float", 4, "poison"};
  for (int lane = 0; lane < 4; ++lane) {
    const Value result = emit("float", 1, "extractvalue {}, {}", results.typed(), lane);
    vector = emit("float", 4, "insertelement {}, {}, i32 {}", vector.typed(), result.typed(), lane);
  }
  return vector;
}

Value LlvmWriter::compute(Expr expr) {
  switch (expr->op) {
  case Op::constant: return constant(expr);
  case Op::symbol:
    return convert("trunc", {"i64", 1, fmt::format("%symbol{}", expr->attributes[0])}, element_type(expr));
  case Op::lane: {
    Integers lanes(expr->lanes);
    std::iota(lanes.begin(), lanes.end(), 0);
    return literal_vector("i32", lanes);
  }
  case Op::to_index: {
    Value index = value(expr[0], expr->lanes);
    for (const auto& [name, bound] : {std::pair("llvm.smax.", expr->low), std::pair("llvm.smin.", expr->high)}) {
      index = call("i64", index.lanes, name + suffix(index), {index, {"i64", index.lanes, literal_like(index, bound)}});
    }
    return convert("trunc", index, element_type(expr));
  }
  case Op::affine: return affine(expr);
  case Op::cast: return cast(expr);
  case Op::load: return load(expr);
  case Op::pack:
  case Op::extract:
  case Op::shuffle: return lanes_operation(expr);
  case Op::exchange: return exchange(expr);
  case Op::matrix_multiply:
    return target_.family == Target::Family::amd ? amd_matrix_multiply(expr) : nvidia_matrix_multiply(expr);
  default: return expr[0]->is_index ? index_operation(expr) : arithmetic(expr);
  }
}

} // namespace baregpu::compiler
