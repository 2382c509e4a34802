#include "compiler/program.hpp"

#include "base/bits.hpp"
#include "base/fail.hpp"
#include "compiler/element.hpp"
#include "compiler/index.hpp"

#include <algorithm>
#include <unordered_set>

namespace baregpu::compiler {
namespace {

/// Keeps the threads along x below 2^32, which is all that an AMD dispatch packet holds.
constexpr std::int64_t max_groups_x = 1 << 22;
constexpr int cache_line_bytes = 64;

} // namespace

void verify(const Program& program) {
  std::unordered_set<Expr, Expr::Hash> known;
  std::vector<std::vector<Expr>> scopes(1);
  const auto add = [&](Expr expr) {
    if (known.insert(expr).second) scopes.back().push_back(expr);
  };
  const auto check = [&](Expr expr) {
    BAREGPU_ASSERT(expr->op != Op::variable && expr->op != Op::reduce && expr->pool == program.pool.get());
    add(expr);
  };
  for (const Statement& statement : program.statements) {
    for (const Expr operand : statement.operands) walk(operand, [&](Expr expr) { return known.contains(expr); }, check);
    if (statement.source) BAREGPU_ASSERT(known.contains(statement.source));
    if (statement.kind == Statement::Kind::store)
      BAREGPU_ASSERT(statement.operands[1]->dtype == statement.memory.dtype);
    if (statement.kind == Statement::Kind::loop || statement.kind == Statement::Kind::branch) scopes.emplace_back();
    if (statement.variable) add(statement.variable);
    if (statement.kind == Statement::Kind::end) {
      BAREGPU_ASSERT(scopes.size() > 1);
      for (const Expr expr : scopes.back()) known.erase(expr);
      scopes.pop_back();
    }
  }
  BAREGPU_ASSERT(scopes.size() == 1);
}

std::string to_string(const Program& program) {
  const LaunchShape& launch = program.launch;
  std::string text = fmt::format("{} x {} workgroups of {} threads, {} bytes of local memory\n", launch.groups_x,
                                 launch.groups_y, launch.threads, launch.local_bytes);
  ExprPrinter printer;
  std::string indent = "  ";
  for (const Statement& statement : program.statements) {
    const auto name = [&](Expr expr) { return printer.name(expr, text, indent); };
    const std::string variable = statement.variable ? name(statement.variable) : "";
    const std::string first = statement.operands.empty() ? "" : name(statement.operands[0]);
    std::string line;
    switch (statement.kind) {
    case Statement::Kind::loop: line = fmt::format("for {} < {}:", variable, first); break;
    case Statement::Kind::branch: line = fmt::format("if {}:", first); break;
    case Statement::Kind::end: indent.resize(indent.size() - 2); continue;
    case Statement::Kind::define: line = fmt::format("{} = {}", variable, first); break;
    case Statement::Kind::assign: line = fmt::format("{} <- {}", variable, first); break;
    case Statement::Kind::read: line = fmt::format("{} = {}", variable, name(statement.source)); break;
    case Statement::Kind::prefetch: line = fmt::format("prefetch buffer{}[{}]", statement.memory.number, first); break;
    case Statement::Kind::barrier: line = "barrier"; break;
    case Statement::Kind::group_id: line = fmt::format("{} = workgroup {}", variable, "xy"[statement.dimension]); break;
    case Statement::Kind::thread_id: line = variable + " = thread"; break;
    case Statement::Kind::store:
      line = fmt::format("{}{}[{}] = {}", statement.memory.is_local ? "local" : "buffer", statement.memory.number,
                         first, name(statement.operands[1]));
      break;
    }
    text += indent + line + '\n';
    if (line.ends_with(':')) indent += "  ";
  }
  return text;
}

ProgramBuilder::ProgramBuilder(const Kernel& kernel)
    : program_{.pool = kernel.pool, .buffer_count = kernel.buffer_count, .symbol_count = kernel.symbol_count} {}

Expr ProgramBuilder::group(std::int64_t count) {
  const std::int64_t rows = divide_up(count, max_groups_x);
  const std::int64_t sizes[] = {divide_up(count, rows), rows};
  program_.launch.groups_x = static_cast<std::uint32_t>(sizes[0]);
  program_.launch.groups_y = static_cast<std::uint32_t>(sizes[1]);
  Expr places[2];
  for (int dimension = 0; dimension < 2; ++dimension) {
    places[dimension] = program_.pool->variable(0, sizes[dimension] - 1);
    if (sizes[dimension] == 1) continue;
    program_.statements.push_back(
        {.kind = Statement::Kind::group_id, .variable = places[dimension], .dimension = dimension});
  }
  return places[0] + (places[1] * sizes[0]);
}

Expr ProgramBuilder::thread(std::int64_t count) {
  program_.launch.threads = static_cast<std::uint32_t>(count);
  const Expr place = program_.pool->variable(0, count - 1);
  if (count > 1) program_.statements.push_back({Statement::Kind::thread_id, place});
  return place;
}

Memory ProgramBuilder::allocate_local(DType dtype, std::int64_t size) {
  const Memory memory{true, program_.launch.local_bytes, size, dtype};
  program_.launch.local_bytes += static_cast<std::int64_t>(align_up(size * size_of(dtype), 64));
  return memory;
}

void ProgramBuilder::loop(Expr count, FunctionRef<void(Expr)> body) {
  ExprPool& pool = *program_.pool;
  if (count->high <= 1) return branch(less(pool.index(0), count), [&] { body(pool.index(0)); });
  const Expr counter = pool.variable(0, count->high - 1);
  program_.statements.push_back({Statement::Kind::loop, counter, {count}});
  body(counter);
  program_.statements.push_back({Statement::Kind::end});
}

void ProgramBuilder::branch(Expr condition, FunctionRef<void()> body) {
  if (known_value(condition)) {
    if (is_true(condition)) body();
    return;
  }
  program_.statements.push_back({Statement::Kind::branch, {}, {condition}});
  body();
  program_.statements.push_back({Statement::Kind::end});
}

void ProgramBuilder::barrier() { program_.statements.push_back({Statement::Kind::barrier}); }

Expr ProgramBuilder::define(Expr value) {
  const Expr variable = program_.pool->variable(value->dtype, value->lanes);
  program_.statements.push_back({Statement::Kind::define, variable, {value}});
  return variable;
}

Expr ProgramBuilder::assume(Expr index, std::int64_t low, std::int64_t high) {
  if (index->low >= low && index->high <= high) return index;
  const Expr variable = program_.pool->variable(low, high);
  if (low != high) program_.statements.push_back({Statement::Kind::define, variable, {index}});
  return variable;
}

Expr ProgramBuilder::new_register(Expr initial, int lanes) {
  const Expr variable = program_.pool->variable(initial->dtype, lanes);
  assign(variable, initial);
  return variable;
}

void ProgramBuilder::assign(Expr target, Expr value) {
  program_.statements.push_back({Statement::Kind::assign, target, {value}});
}

Expr ProgramBuilder::read(Expr source) {
  const Expr variable = program_.pool->variable(source->dtype, source->lanes);
  program_.statements.push_back({.kind = Statement::Kind::read, .variable = variable, .source = source});
  return variable;
}

Expr ProgramBuilder::load(const Memory& memory, Expr index) {
  return define(program_.pool->load(memory, index, ++loads_));
}

void ProgramBuilder::store(const Memory& memory, Expr index, Expr value) {
  store_if(program_.pool->truth(true), memory, index, value);
}

void ProgramBuilder::store_if(Expr guard, const Memory& memory, Expr index, Expr value) {
  const int lanes = std::max({guard->lanes, index->lanes, value->lanes});
  const Expr start = index->lanes == lanes && guard->lanes == 1 ? consecutive_start(index) : Expr();
  if (start) {
    const Statement statement{
        .kind = Statement::Kind::store, .operands = {start, spread(value, lanes)}, .memory = memory};
    return branch(guard, [&] { program_.statements.push_back(statement); });
  }
  value = define(value);
  for (int lane = 0; lane < lanes; ++lane)
    store_if(lane_of(guard, lane), memory, lane_of(index, lane), lane_of(value, lane));
}

Expr ProgramBuilder::exchange(Expr value, int mask) {
  const auto exchange_word = [&](Expr word) {
    return define(program_.pool->intern({Op::exchange, DType::u32, false, 1, {cast(word, DType::u32)}, {mask}}));
  };
  const DType dtype = value->dtype;
  if (dtype == DType::boolean) return cast(exchange_word(value), dtype);
  const Expr bits = bitcast(value, unsigned_of_size(size_of(dtype)));
  Expr result = cast(exchange_word(bits), bits->dtype);
  if (size_of(dtype) == 8) result = result | (cast(exchange_word(bits >> 32), DType::u64) << 32);
  return bitcast(result, dtype);
}

void ProgramBuilder::prefetch(Expr value) {
  for (const Expr load : nodes_under(value, Op::load)) {
    const Expr start = consecutive_start(load[0]);
    if (!start || load->lanes == 1 || memory_of(load).is_local) continue;
    for (int lane = 0; lane < load->lanes; lane += cache_line_bytes / static_cast<int>(size_of(load->dtype))) {
      program_.statements.push_back(
          {.kind = Statement::Kind::prefetch, .operands = {start + lane}, .memory = memory_of(load)});
    }
  }
}

Expr spread(Expr value, int lanes) { return value->lanes == lanes ? value : pack(std::vector<Expr>(lanes, value)); }

Expr take_lanes(Expr vector, int first, int count, int step) {
  Integers lanes;
  for (int i = 0; i < count; ++i) lanes.push_back(first + (i * step));
  return count == vector->lanes ? vector : shuffle(vector, vector, lanes);
}

Expr fold_lanes(Op combine, Expr vector, int lanes_left) {
  while (vector->lanes > lanes_left) {
    const int half = vector->lanes / 2;
    vector = apply(combine, {take_lanes(vector, 0, half), take_lanes(vector, half, half)});
  }
  return vector;
}

Point Point::operator+(const Point& other) const {
  Point sum{bindings, fresh & other.fresh, live & other.live};
  // Anything else in the maps is the memory of an earlier substitution, made without the other's axes.
  std::erase_if(sum.bindings,
                [](const auto& entry) { return entry.first->op != Op::variable && entry.first->op != Op::reduce; });
  for (const auto& [key, value] : other.bindings) {
    if (key->op == Op::variable && key != value) sum.bindings[key] = value;
  }
  return sum;
}

Space::Space(ExprPool& pool, std::vector<Axis> axes, Integers widths)
    : pool_(&pool), axes_(std::move(axes)), widths_(std::move(widths)) {}

Space Space::along_last(ExprPool& pool, std::vector<Axis> axes, std::int64_t width) {
  Integers widths(axes.size(), 1);
  if (!widths.empty()) widths.back() = width;
  return {pool, std::move(axes), std::move(widths)};
}

Space Space::flat(ExprPool& pool, std::vector<Axis> axes, std::int64_t width) {
  if (axes.size() < 2) return along_last(pool, std::move(axes), width);
  Axis whole{.size = point_count(axes)};
  if (axes[0].length) whole.length = axes[0].length * (whole.size / axes[0].size);
  Space space(pool, {whole}, {width});
  space.parts_ = std::move(axes);
  return space;
}

std::int64_t Space::steps(std::size_t axis) const { return divide_up(axes_[axis].size, widths_[axis]); }

std::int64_t Space::steps() const {
  std::int64_t count = 1;
  for (std::size_t axis = 0; axis < rank(); ++axis) count *= steps(axis);
  return count;
}

Expr Space::live_steps(std::size_t axis) const {
  return axes_[axis].length ? divide_up(axes_[axis].length, widths_[axis]) : pool_->index(steps(axis));
}

Expr Space::live_steps() const { return axes_.empty() ? pool_->index(1) : live_steps(0) * (steps() / steps(0)); }

void Space::bind(Point& point, std::size_t axis, Expr step, Expr offset) const {
  const auto& [variable, size, loop, length] = axes_[axis];
  const std::int64_t width = widths_[axis];
  const Expr wanted = minimum(step, steps(axis) - 1) * width;
  const Expr start = minimum(wanted, std::max<std::int64_t>(size - width, 0));
  const Expr position = size < width ? minimum(offset, size - 1) : start + offset;
  point.fresh = point.fresh & (size < width ? less(offset, size) : less(wanted - start, offset + 1));
  if (length) {
    point.fresh = point.fresh & less(position, length);
    point.live = point.live & less(wanted, length);
  }
  if (variable) point.bindings[variable] = position;
  if (parts_.empty()) return;

  Integers sizes;
  for (const Axis& part : parts_) sizes.push_back(part.size);
  const std::vector<Expr> positions = unflatten(position, sizes);
  for (std::size_t i = 0; i < parts_.size(); ++i) {
    point.bindings[parts_[i].variable] = positions[i];
    if (i > 0 && parts_[i].length) point.fresh = point.fresh & less(positions[i], parts_[i].length);
  }
}

Point Space::at(Expr step, std::span<const Expr> offsets) const {
  const Expr inside = less(step, steps());
  Point point{{}, inside, inside};
  Integers counts;
  for (std::size_t axis = 0; axis < rank(); ++axis) counts.push_back(steps(axis));
  const std::vector<Expr> places = unflatten(minimum(step, steps() - 1), counts);
  for (std::size_t axis = 0; axis < rank(); ++axis) bind(point, axis, places[axis], offsets[axis]);
  return point;
}

Point Space::at(Expr step, Expr offset) const {
  std::vector<Expr> offsets(rank(), pool_->index(0));
  if (!offsets.empty()) offsets.back() = offset;
  return at(step, offsets);
}

int load_cost(Expr value) {
  int cost = 0;
  for (const Expr load : nodes_under(value, Op::load)) {
    const Expr index = load[0];
    if (consecutive_start(index)) {
      cost += 1;
    } else {
      const bool is_strided = std::ranges::all_of(Linear(index).terms, [](const Linear::Term& term) {
        return term.expr->lanes == 1 || term.expr->op == Op::lane;
      });
      cost += index->lanes * (is_strided ? 2 : 5);
    }
  }
  return cost;
}

int load_cost(Expr value, const Space& space) {
  ExprPool& pool = *value->pool;
  return load_cost(space.at(pool.variable(0, space.steps() - 1), pool.lane(static_cast<int>(space.width())))(value));
}

} // namespace baregpu::compiler
