#include "compiler/kernel.hpp"

#include "base/fail.hpp"
#include "compiler/index.hpp"

#include <algorithm>
#include <utility>

namespace baregpu::compiler {
namespace {

constexpr std::size_t max_axes_after_splitting = 24;

std::vector<Expr> nodes_of(const Kernel& kernel) {
  const Expr roots[] = {kernel.value, kernel.index, kernel.guard};
  return nodes_under(roots);
}

void replace(Kernel& kernel, ExprMap replacements) {
  for (Expr* root : {&kernel.value, &kernel.index, &kernel.guard}) {
    *root = substitute(*kernel.pool, *root, replacements);
  }
}

Axis new_axis(Kernel& kernel, std::int64_t size, int loop) { return {kernel.pool->variable(0, size - 1), size, loop}; }

bool split_an_axis(Kernel& kernel) {
  for (const Expr expr : nodes_of(kernel)) {
    if (expr->op != Op::floor_divide && expr->op != Op::modulo) continue;
    for (const auto& [term, factor] : Linear(expr[0]).terms) {
      const auto axis = std::ranges::find(kernel.axes, term, &Axis::variable);
      if (axis == kernel.axes.end() || axis->length || factor < 0 || expr->attributes[0] % factor != 0) continue;
      const std::int64_t inner_size = expr->attributes[0] / factor;
      if (inner_size < 2 || inner_size >= axis->size || axis->size % inner_size != 0) continue;
      const Axis outer = new_axis(kernel, axis->size / inner_size, axis->loop);
      const Axis inner = new_axis(kernel, inner_size, axis->loop);
      replace(kernel, {{axis->variable, (outer.variable * inner_size) + inner.variable}});
      *axis = inner;
      kernel.axes.insert(axis, outer);
      return true;
    }
  }
  return false;
}

/// Whether the two only ever appear as outer * inner.size + inner.
bool are_used_together(const Kernel& kernel, const Axis& outer, const Axis& inner) {
  const auto is_either = [&](Expr expr) { return expr == outer.variable || expr == inner.variable; };
  if (outer.loop != inner.loop || outer.length || inner.length || is_either(kernel.index)) return false;
  return std::ranges::all_of(nodes_of(kernel), [&](Expr expr) {
    if (std::ranges::none_of(expr->operands, is_either)) return true;
    if (expr->op != Op::affine) return false;
    const Linear sum(expr);
    const std::int64_t factor = sum.factor_of(outer.variable);
    return factor % inner.size == 0 && factor / inner.size == sum.factor_of(inner.variable);
  });
}

void merge_axes(Kernel& kernel) {
  std::vector<Axis>& axes = kernel.axes;
  for (std::size_t i = axes.size(); i-- > 1;) {
    if (!are_used_together(kernel, axes[i - 1], axes[i])) continue;
    const Axis merged = new_axis(kernel, axes[i - 1].size * axes[i].size, axes[i].loop);
    replace(kernel, {{axes[i - 1].variable, kernel.pool->index(0)}, {axes[i].variable, merged.variable}});
    axes[i - 1] = merged;
    axes.erase(axes.begin() + static_cast<std::ptrdiff_t>(i));
  }
}

} // namespace

std::vector<Axis> Kernel::axes_of(int loop) const {
  std::vector<Axis> result = axes;
  std::erase_if(result, [&](const Axis& axis) { return axis.loop != loop; });
  return result;
}

std::int64_t point_count(std::span<const Axis> axes) {
  std::int64_t count = 1;
  for (const Axis& axis : axes) count *= axis.size;
  return count;
}

std::vector<bool> row_axes(const Kernel& kernel) {
  const std::vector<Expr> reductions = kernel.reductions();
  const std::vector<Expr> used = nodes_under(reductions);
  std::vector<bool> rows;
  for (const Axis& axis : kernel.axes) {
    rows.push_back(axis.loop == output_loop && (reductions.empty() || std::ranges::count(used, axis.variable) != 0));
  }
  return rows;
}

std::optional<Contraction> as_contraction(const Kernel& kernel) {
  const std::vector<Expr> reductions = kernel.reductions();
  if (reductions.size() != 1) return std::nullopt;
  const Expr sum = reductions[0];
  if (combiner_of(sum) != Op::add || sum[0]->op != Op::multiply || size_of(sum->dtype) < 4) return std::nullopt;

  Contraction result{sum, sum[0][0], sum[0][1]};
  result.k = kernel.axes_of(loop_of(sum));
  bool left_is_innermost = false;
  for (const Axis& axis : kernel.axes_of(output_loop)) {
    const bool in_left = depends_on(result.left, axis.variable);
    const bool in_right = depends_on(result.right, axis.variable);
    if (in_left == in_right) {
      result.batch.push_back(axis);
    } else {
      (in_left ? result.m : result.n).push_back(axis);
      left_is_innermost = in_left;
    }
  }
  if (result.m.empty() || result.n.empty() || result.k.empty()) return std::nullopt;
  if (left_is_innermost) {
    std::swap(result.left, result.right);
    std::swap(result.m, result.n);
  }
  return result;
}

std::optional<ScaledTerms> as_scaled_terms(Expr reduction, const Axis& along) {
  if (combiner_of(reduction) != Op::add || reduction->dtype != DType::f32 || along.length) return std::nullopt;
  ScaledTerms terms;
  std::vector<Expr> factors{reduction[0]};
  for (std::size_t i = 0; i < factors.size(); ++i) {
    const Expr factor = factors[i];
    if (!depends_on(factor, along.variable)) {
      terms.scale = terms.scale ? terms.scale * factor : factor;
    } else if (factor->op == Op::multiply && factors.size() < 8) {
      factors.insert(factors.end(), {factor[0], factor[1]});
    } else if (terms.left) {
      terms.right = terms.right ? terms.right * factor : factor;
    } else {
      terms.left = factor;
    }
  }
  return terms.scale && terms.left ? std::optional(terms) : std::nullopt;
}

void simplify_axes(Kernel& kernel) {
  if (kernel.is_attention()) return;
  // Folding can remove a reduction, and then its loop goes too.
  const std::vector<Expr> reductions = kernel.reductions();
  std::erase_if(kernel.axes, [&](const Axis& axis) {
    return axis.loop > serial_loop && std::ranges::count(reductions, axis.loop, loop_of) == 0;
  });
  while (kernel.axes.size() < max_axes_after_splitting && split_an_axis(kernel)) continue;
  merge_axes(kernel);
}

Kernel clone(const Kernel& kernel) {
  Kernel copy = kernel;
  copy.pool = std::make_shared<ExprPool>();
  ExprMap replacements;
  for (Axis& axis : copy.axes) {
    const Expr variable =
        copy.pool->intern({Op::variable, DType::i64, true, 1, {}, {&axis - copy.axes.data()}, 0, axis.size - 1});
    replacements.emplace(std::exchange(axis.variable, variable), variable);
    if (axis.length) axis.length = substitute(*copy.pool, axis.length, replacements);
  }
  replace(copy, std::move(replacements));
  return copy;
}

void verify(const Kernel& kernel) {
  BAREGPU_ASSERT(kernel.index->is_index && kernel.guard->dtype == DType::boolean);
  BAREGPU_ASSERT(!kernel.value->is_index && kernel.value->dtype == kernel.output.dtype);
  for (const Expr expr : nodes_of(kernel)) {
    BAREGPU_ASSERT(expr->lanes == 1 && expr->pool == kernel.pool.get());
    if (expr->op == Op::variable) BAREGPU_ASSERT(std::ranges::count(kernel.axes, expr, &Axis::variable) == 1);
    if (expr->op == Op::symbol) BAREGPU_ASSERT(expr->attributes[0] < kernel.symbol_count);
    if (expr->op == Op::load)
      BAREGPU_ASSERT(memory_of(expr).number > 0 && memory_of(expr).number < kernel.buffer_count);
    if (expr->op == Op::reduce) BAREGPU_ASSERT(kernel.store == Kernel::Store::assign);
  }
}

std::string to_string(const Kernel& kernel) {
  ExprPrinter printer;
  std::string text = fmt::format("kernel of {} buffers and {} symbols\n", kernel.buffer_count, kernel.symbol_count);
  const auto name = [&](Expr expr) { return printer.name(expr, text, "  "); };
  for (const Axis& axis : kernel.axes) {
    const std::string limit = axis.length ? ", " + name(axis.length) : "";
    const std::string loop = axis.loop > serial_loop ? fmt::format("loop {}", axis.loop) : "in order";
    text += fmt::format("  {} < {}{}: {}\n", name(axis.variable), axis.size, limit,
                        axis.loop == output_loop ? "parallel" : loop);
  }
  const std::string value = name(kernel.value);
  const std::string index = name(kernel.index);
  const std::string guard = is_true(kernel.guard) ? "" : " if " + name(kernel.guard);
  std::string verb = "=";
  if (kernel.store != Kernel::Store::assign) {
    verb = fmt::format("{} {}", kernel.store == Kernel::Store::scan ? "scan" : "scatter", to_string(kernel.combine));
  }
  return text + fmt::format("  buffer0[{} of {}] {} {}{}\n", index, kernel.output.size, verb, value, guard);
}

} // namespace baregpu::compiler
