#include "compiler/expr.hpp"

#include "base/fail.hpp"
#include "compiler/element.hpp"
#include "compiler/index.hpp"

#include <algorithm>
#include <unordered_set>

namespace baregpu::compiler {
namespace {

int widest(const std::vector<Expr>& operands) {
  int lanes = 1;
  for (const Expr operand : operands) {
    BAREGPU_ASSERT(lanes == 1 || operand->lanes == 1 || operand->lanes == lanes);
    lanes = std::max(lanes, operand->lanes);
  }
  return lanes;
}

Expr make(Op op, DType dtype, std::vector<Expr> operands, Integers attributes = {}) {
  ExprPool& pool = *operands[0]->pool;
  const int lanes = widest(operands);
  return pool.intern({op, dtype, false, lanes, std::move(operands), std::move(attributes)});
}

/// Whether an integer type holds every value of an index.
bool holds(DType dtype, Expr index) {
  if (!is_integer(dtype)) return false;
  const std::int64_t limit = std::int64_t{1} << std::min(bit_width(dtype) - (is_signed_integer(dtype) ? 1 : 0), 40);
  return index->high < limit && index->low >= (is_signed_integer(dtype) ? -limit : 0);
}

/// The index that an integer value is known to equal, or null.
Expr index_behind(Expr value) {
  if (!is_integer(value->dtype)) return {};
  Expr index;
  if (value->op == Op::cast && value[0]->is_index) index = value[0];
  if (const auto known = known_value(value)) index = value->pool->index(*known);
  return index && holds(value->dtype, index) ? index : Expr();
}

/// Keeps integer arithmetic on positions as index arithmetic, so that a gather or a mask made of it stays simple.
Expr fold_as_indices(Op op, Expr left, Expr right) {
  const Expr a = index_behind(left);
  const Expr b = index_behind(right);
  if (!a || !b) return {};
  const auto is_small = [](Expr index) { return known_value(index) && std::abs(index->low) < (1 << 20); };
  const bool is_linear = op == Op::add || op == Op::subtract || op == Op::minimum || op == Op::maximum ||
                         (op == Op::multiply && (is_small(a) || is_small(b)));
  const bool is_floor = (op == Op::divide || op == Op::remainder) && is_small(b) && b->low > 0 && a->low >= 0;
  if (is_comparison(op)) return apply_to_indices(op, a, b);
  return is_linear || is_floor ? cast(apply_to_indices(op, a, b), left->dtype) : Expr();
}

Expr fold_logic(Op op, Expr a, Expr b) {
  if (known_value(a)) std::swap(a, b);
  if (const auto known = known_value(b)) return (*known != 0) == (op == Op::bit_and) ? a : b;
  return a == b ? a : make(op, DType::boolean, {a, b});
}

Expr with_number(Op op, Expr a, std::int64_t b) { return apply(op, {a, integer_like(a, b)}); }

std::string format_affine(Expr sum, const std::vector<std::string>& terms) {
  std::string text;
  for (std::size_t i = 0; i < terms.size(); ++i) {
    text += (i == 0 ? "" : " + ") + terms[i];
    if (sum->attributes[i] != 1) text += fmt::format("*{}", sum->attributes[i]);
  }
  return sum->attributes.back() == 0 ? text : fmt::format("{} + {}", text, sum->attributes.back());
}

/// The name of an expression that needs no line of its own; empty for the others.
std::string short_name(Expr expr) {
  switch (expr->op) {
  case Op::variable: return fmt::format("v{}", expr->attributes[0]);
  case Op::symbol: return fmt::format("s{}<={}", expr->attributes[0], expr->high);
  case Op::lane: return fmt::format("lane{}", expr->lanes);
  case Op::constant:
    if (expr->is_index) return std::to_string(expr->low);
    return fmt::format("{}({:#x})", to_string(expr->dtype), static_cast<std::uint64_t>(expr->attributes[0]));
  default: return {};
  }
}

} // namespace

Memory memory_of(Expr load) {
  return {load->attributes[0] != 0, load->attributes[1], load->attributes[2], load->dtype};
}

Expr ExprPool::intern(ExprNode node) {
  std::uint64_t hash = mix_hash(static_cast<std::uint64_t>(node.op), static_cast<std::uint64_t>(node.dtype) << 8);
  for (const Expr operand : node.operands) hash = mix_hash(hash, operand->id);
  for (const std::int64_t attribute : node.attributes) hash = mix_hash(hash, attribute);
  for (auto [match, end] = by_hash_.equal_range(hash); match != end; ++match) {
    const ExprNode& other = *match->second;
    if (other.op == node.op && other.dtype == node.dtype && other.is_index == node.is_index &&
        other.lanes == node.lanes && other.operands == node.operands && other.attributes == node.attributes) {
      return match->second;
    }
  }
  node.id = static_cast<std::uint32_t>(nodes_.size());
  node.pool = this;
  if (node.op == Op::variable) variables_ = std::max(variables_, node.attributes[0] + 1);
  const Expr expr(&nodes_.emplace_back(std::move(node)));
  by_hash_.emplace(hash, expr);
  return expr;
}

Expr ExprPool::rebuild(Expr original, std::vector<Expr> operands) {
  if (original->pool == this && operands == original->operands) return original;
  const Integers& attributes = original->attributes;
  switch (original->op) {
  case Op::cast: return cast(operands[0], original->dtype);
  case Op::bitcast: return bitcast(operands[0], original->dtype);
  case Op::floor_divide: return floor_divide(operands[0], attributes[0]);
  case Op::modulo: return modulo(operands[0], attributes[0]);
  case Op::to_index: return to_index(operands[0], attributes[0], attributes[1]);
  case Op::load: return load(memory_of(original), operands[0], attributes[3]);
  case Op::extract: return lane_of(operands[0], static_cast<int>(attributes[0]));
  case Op::affine: {
    Linear sum;
    sum.constant = attributes.back();
    for (std::size_t i = 0; i < operands.size(); ++i) sum.add(operands[i], attributes[i]);
    return sum.build(*this);
  }
  default: break;
  }
  if (is_elementwise(original->op)) return apply(original->op, std::move(operands));
  ExprNode copy = *original;
  copy.operands = std::move(operands);
  return intern(std::move(copy));
}

Expr ExprPool::index(std::int64_t value) {
  return intern({Op::constant, DType::i64, true, 1, {}, {value}, value, value});
}

Expr ExprPool::constant(DType dtype, std::uint64_t bits) {
  return intern({Op::constant, dtype, false, 1, {}, {static_cast<std::int64_t>(bits)}});
}

Expr ExprPool::variable(std::int64_t low, std::int64_t high) {
  return low == high ? index(low) : intern({Op::variable, DType::i64, true, 1, {}, {variables_}, low, high});
}

Expr ExprPool::variable(DType dtype, int lanes) {
  return intern({Op::variable, dtype, false, lanes, {}, {variables_}});
}

Expr ExprPool::symbol(std::int64_t number, std::int64_t limit) {
  return intern({Op::symbol, DType::i64, true, 1, {}, {number}, 0, limit});
}

Expr ExprPool::lane(int lanes) {
  return lanes == 1 ? index(0) : intern({Op::lane, DType::i64, true, lanes, {}, {}, 0, lanes - 1});
}

Expr ExprPool::load(const Memory& memory, Expr index, std::int64_t version) {
  return make(Op::load, memory.dtype, {index}, {memory.is_local ? 1 : 0, memory.number, memory.size, version});
}

Expr real_like(Expr like, double value) { return like->pool->constant(like->dtype, bits_of_real(value, like->dtype)); }

Expr integer_like(Expr like, std::int64_t value) {
  if (like->is_index) return like->pool->index(value);
  return like->pool->constant(like->dtype, bits_of_integer(value, like->dtype));
}

std::optional<std::int64_t> known_value(Expr expr) {
  if (expr->op != Op::constant || is_float(expr->dtype)) return std::nullopt;
  return integer_of_bits(expr->attributes[0], expr->dtype);
}

Expr apply(Op op, std::vector<Expr> operands) {
  BAREGPU_ASSERT(std::ssize(operands) == arity(op));
  const Expr last = operands.back();
  if (op == Op::where) {
    if (const auto known = known_value(operands[0])) return operands[*known != 0 ? 1 : 2];
    return operands[1] == last ? last : make(op, last->dtype, std::move(operands));
  }
  const Expr first = operands[0];
  BAREGPU_ASSERT(first->dtype == last->dtype && first->is_index == last->is_index);
  if (last->is_index) return apply_to_indices(op, first, last);
  if (last->dtype == DType::boolean) {
    if (op == Op::add || op == Op::maximum || op == Op::bit_or) return fold_logic(Op::bit_or, first, last);
    if (op == Op::multiply || op == Op::minimum || op == Op::bit_and) return fold_logic(Op::bit_and, first, last);
  }
  if (op == Op::abs && !is_float(last->dtype) && !is_signed_integer(last->dtype)) return last;
  if (arity(op) == 2) {
    if (const Expr folded = fold_as_indices(op, first, last)) return folded;
  }
  return make(op, is_comparison(op) ? DType::boolean : last->dtype, std::move(operands));
}

Expr cast(Expr value, DType dtype) {
  if (!value->is_index) {
    if (value->dtype == dtype) return value;
    if (const Expr index = index_behind(value)) value = index;
  }
  ExprPool& pool = *value->pool;
  if (value->is_index && value->op == Op::constant) return pool.constant(dtype, bits_of_integer(value->low, dtype));
  if (value->op == Op::constant && is_float(value->dtype) && value->dtype != DType::f64) {
    return pool.constant(dtype, bits_of_real(real_of_bits(value->attributes[0], value->dtype), dtype));
  }
  return make(Op::cast, dtype, {value});
}

Expr bitcast(Expr value, DType dtype) {
  if (value->op == Op::bitcast) value = value[0];
  if (value->dtype == dtype) return value;
  if (value->op == Op::constant) return value->pool->constant(dtype, value->attributes[0]);
  return make(Op::bitcast, dtype, {value});
}

Expr to_index(Expr integer, std::int64_t low, std::int64_t high) {
  if (low == high) return integer->pool->index(low);
  if (const Expr index = index_behind(integer)) return minimum(maximum(index, low), high);
  if (integer->dtype == DType::u64) integer = minimum(integer, high);
  return integer->pool->intern(
      {Op::to_index, DType::i64, true, integer->lanes, {cast(integer, DType::i64)}, {low, high}, low, high});
}

Expr pack(std::vector<Expr> scalars) {
  const Expr first = scalars[0];
  const int lanes = static_cast<int>(scalars.size());
  return lanes == 1 ? first : first->pool->intern({Op::pack, first->dtype, false, lanes, std::move(scalars)});
}

Expr shuffle(Expr first, Expr second, Integers lanes) {
  const int count = static_cast<int>(lanes.size());
  if (count == 1) return lane_of(lanes[0] < first->lanes ? first : second, static_cast<int>(lanes[0]) % first->lanes);
  return first->pool->intern({Op::shuffle, first->dtype, false, count, {first, second}, std::move(lanes)});
}

Expr lane_of(Expr vector, int lane) {
  if (vector->lanes == 1) return vector;
  ExprPool& pool = *vector->pool;
  if (vector->op == Op::pack) return vector[lane];
  if (!vector->is_index) return pool.intern({Op::extract, vector->dtype, false, 1, {vector}, {lane}});
  // An index is worked out anew for the lane, which mostly leaves a constant offset.
  ExprMap lanes{{pool.lane(vector->lanes), pool.index(lane)}};
  const auto done = [&](Expr expr) {
    if (expr->lanes == 1 || !expr->is_index) lanes.try_emplace(expr, lane_of(expr, lane));
    return lanes.contains(expr);
  };
  walk(vector, done, [&](Expr expr) { substitute(expr, lanes); });
  return lanes.at(vector);
}

Expr operator+(Expr a, Expr b) { return apply(Op::add, {a, b}); }
Expr operator-(Expr a, Expr b) { return apply(Op::subtract, {a, b}); }
Expr operator*(Expr a, Expr b) { return apply(Op::multiply, {a, b}); }
Expr operator/(Expr a, Expr b) { return apply(Op::divide, {a, b}); }
Expr operator&(Expr a, Expr b) { return apply(Op::bit_and, {a, b}); }
Expr operator|(Expr a, Expr b) { return apply(Op::bit_or, {a, b}); }
Expr operator+(Expr a, std::int64_t b) { return with_number(Op::add, a, b); }
Expr operator-(Expr a, std::int64_t b) { return with_number(Op::subtract, a, b); }
Expr operator*(Expr a, std::int64_t b) { return with_number(Op::multiply, a, b); }
Expr operator/(Expr a, std::int64_t b) { return with_number(Op::divide, a, b); }
Expr operator%(Expr a, std::int64_t b) { return with_number(Op::remainder, a, b); }
Expr operator&(Expr a, std::int64_t b) { return with_number(Op::bit_and, a, b); }
Expr operator<<(Expr a, std::int64_t b) { return with_number(Op::shift_left, a, b); }
Expr operator>>(Expr a, std::int64_t b) { return with_number(Op::shift_right, a, b); }
Expr less(Expr a, Expr b) { return apply(Op::less, {a, b}); }
Expr less(Expr a, std::int64_t b) { return with_number(Op::less, a, b); }
Expr equal(Expr a, Expr b) { return apply(Op::equal, {a, b}); }
Expr minimum(Expr a, Expr b) { return apply(Op::minimum, {a, b}); }
Expr minimum(Expr a, std::int64_t b) { return with_number(Op::minimum, a, b); }
Expr maximum(Expr a, Expr b) { return apply(Op::maximum, {a, b}); }
Expr maximum(Expr a, std::int64_t b) { return with_number(Op::maximum, a, b); }
Expr where(Expr condition, Expr a, Expr b) { return apply(Op::where, {condition, a, b}); }
Expr fma(Expr a, Expr b, Expr c) { return apply(Op::fma, {a, b, c}); }

void walk(Expr root, FunctionRef<bool(Expr)> done, FunctionRef<void(Expr)> visit) {
  if (done(root)) return;
  std::vector<std::pair<Expr, std::size_t>> path{{root, 0}};
  while (!path.empty()) {
    auto& [expr, next] = path.back();
    if (next == expr->operands.size()) {
      visit(expr);
      path.pop_back();
    } else if (const Expr operand = expr[next++]; !done(operand)) {
      path.emplace_back(operand, 0);
    }
  }
}

std::vector<Expr> nodes_under(std::span<const Expr> roots) {
  std::vector<Expr> nodes;
  std::unordered_set<Expr, Expr::Hash> seen;
  const auto visit = [&](Expr expr) {
    seen.insert(expr);
    nodes.push_back(expr);
  };
  for (const Expr root : roots) walk(root, [&](Expr expr) { return seen.contains(expr); }, visit);
  return nodes;
}

std::vector<Expr> nodes_under(Expr root, Op op) {
  std::vector<Expr> nodes = nodes_under({&root, 1});
  std::erase_if(nodes, [&](Expr expr) { return expr->op != op; });
  return nodes;
}

bool depends_on(Expr root, Expr part) { return std::ranges::count(nodes_under({&root, 1}), part) != 0; }

Expr substitute(ExprPool& pool, Expr root, ExprMap& replacements) {
  const auto visit = [&](Expr expr) {
    std::vector<Expr> operands = expr->operands;
    for (Expr& operand : operands) operand = replacements.at(operand);
    replacements.emplace(expr, pool.rebuild(expr, std::move(operands)));
  };
  walk(root, [&](Expr expr) { return replacements.contains(expr); }, visit);
  return replacements.at(root);
}

std::string ExprPrinter::name(Expr expr, std::string& text, std::string_view indent) {
  const auto visit = [&](Expr node) {
    std::string name = short_name(node);
    if (name.empty()) {
      name = fmt::format("%{}", names_.size());
      std::vector<std::string> operands;
      for (const Expr operand : node->operands) operands.push_back(names_.at(operand));
      text += fmt::format("{}{}: {}", indent, name, node->is_index ? "index" : to_string(node->dtype));
      if (node->lanes > 1) text += fmt::format("x{}", node->lanes);
      text += " = ";
      if (node->op == Op::affine) {
        text += format_affine(node, operands);
      } else if (node->op == Op::load) {
        const Memory memory = memory_of(node);
        text += fmt::format("{}{}[{} of {}]", memory.is_local ? "local" : "buffer", memory.number, operands[0],
                            memory.size);
      } else {
        text += to_string(node->op);
        for (const std::string& operand : operands) text += " " + operand;
        if (!node->attributes.empty()) text += " " + format_integers(node->attributes);
      }
      text += '\n';
    }
    names_.emplace(node, std::move(name));
  };
  walk(expr, [&](Expr node) { return names_.contains(node); }, visit);
  return names_.at(expr);
}

} // namespace baregpu::compiler
