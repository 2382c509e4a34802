#include "tests/compiler/reference.hpp"

#include "base/fail.hpp"
#include "compiler/element.hpp"

#include <algorithm>
#include <cmath>
#include <optional>

namespace baregpu::test {
namespace {

using namespace compiler;

template <typename Number> std::optional<bool> compare(Op op, Number a, Number b) {
  switch (op) {
  case Op::less: return a < b;
  case Op::less_equal: return a <= b;
  case Op::equal: return a == b;
  case Op::not_equal: return a != b;
  default: return std::nullopt;
  }
}

double real_result(Op op, double a, double b) {
  switch (op) {
  case Op::negate: return -a;
  case Op::abs: return std::abs(a);
  case Op::floor: return std::floor(a);
  case Op::trunc: return std::trunc(a);
  case Op::round: return std::nearbyint(a);
  case Op::round_tf32:
    return a == 0 ? a : std::ldexp(std::nearbyint(std::ldexp(a, 10 - std::ilogb(a))), std::ilogb(a) - 10);
  case Op::add: return a + b;
  case Op::subtract: return a - b;
  case Op::multiply: return a * b;
  case Op::divide: return a / b;
  case Op::maximum: return std::isnan(b) || b > a ? b : a;
  case Op::minimum: return std::isnan(b) || b < a ? b : a;
  default: fail(ErrorKind::unsupported, "the reference has no {} on floats", to_string(op));
  }
}

__extension__ using Wide = __int128;

Wide integer_result(Op op, Wide a, Wide b, int width) {
  const bool shifts_out = b < 0 || b >= width;
  switch (op) {
  case Op::negate: return -a;
  case Op::abs: return a < 0 ? -a : a;
  case Op::add: return a + b;
  case Op::subtract: return a - b;
  case Op::multiply: return static_cast<std::uint64_t>(a) * static_cast<std::uint64_t>(b);
  case Op::divide: return b == 0 ? 0 : a / b;
  case Op::remainder: return b == 0 ? 0 : a % b;
  case Op::maximum: return std::max(a, b);
  case Op::minimum: return std::min(a, b);
  case Op::bit_and: return a & b;
  case Op::bit_or: return a | b;
  case Op::bit_xor: return a ^ b;
  case Op::shift_left: return shifts_out ? 0 : a << b;
  case Op::shift_right: return a >> (shifts_out ? 64 : b);
  default: fail(ErrorKind::unsupported, "the reference has no {} on integers", to_string(op));
  }
}

Wide whole(std::uint64_t bits, DType dtype) {
  return is_signed_integer(dtype) ? Wide{integer_of_bits(bits, dtype)} : Wide{bits};
}

std::uint64_t operate(Op op, DType dtype, std::uint64_t a, std::uint64_t b) {
  if (is_float(dtype)) {
    const double x = real_of_bits(a, dtype);
    const double y = real_of_bits(b, dtype);
    return is_comparison(op) ? *compare(op, x, y) : bits_of_real(real_result(op, x, y), dtype);
  }
  if (is_comparison(op)) return *compare(op, whole(a, dtype), whole(b, dtype)) ? 1 : 0;
  return bits_of_integer(
      static_cast<std::int64_t>(integer_result(op, whole(a, dtype), whole(b, dtype), bit_width(dtype))), dtype);
}

Integers position_of(std::int64_t flat, const Integers& shape) {
  Integers position(shape.size());
  for (std::size_t axis = shape.size(); axis-- > 0; flat /= shape[axis]) position[axis] = flat % shape[axis];
  return position;
}

/// -1 if the position is outside.
std::int64_t flat_of(const Integers& position, const Integers& shape) {
  std::int64_t flat = 0;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (position[axis] < 0 || position[axis] >= shape[axis]) return -1;
    flat = (flat * shape[axis]) + position[axis];
  }
  return flat;
}

class Reference {
public:
  Reference(const Graph& graph, const std::vector<Elements>& parameters, const Integers& symbols) : graph_(graph) {
    for (NodeId id = 0; id < graph.size(); ++id) {
      const Node& node = graph[id];
      if (node.op == Op::parameter) {
        values.push_back(parameters[node.attributes[0]]);
      } else if (node.op == Op::symbol) {
        values.push_back({static_cast<std::uint64_t>(symbols[node.attributes[1]])});
      } else if (node.op == Op::reduce || node.op == Op::scan || node.op == Op::scatter) {
        values.push_back(combine(node));
      } else if (node.op == Op::attention) {
        values.push_back(attend(node));
      } else {
        Elements result(node.size());
        for (std::int64_t i = 0; i < node.size(); ++i) result[i] = element(node, i);
        values.push_back(std::move(result));
      }
    }
  }

  std::vector<Elements> values;

private:
  bool is_live(const Node& node, const Integers& position) const {
    for (std::size_t axis = 0; axis < position.size(); ++axis) {
      if (node.length(axis) != no_node && position[axis] >= static_cast<std::int64_t>(values[node.length(axis)][0]))
        return false;
    }
    return true;
  }

  Elements combine(const Node& node) const {
    const auto op = static_cast<Op>(node.attributes[0]);
    const NodeId input = node.sources.back();
    Elements result =
        node.op == Op::scatter ? values[node.sources[0]] : Elements(node.size(), neutral_bits(op, node.dtype));
    for (std::int64_t i = 0; i < graph_[input].size(); ++i) {
      Integers position = position_of(i, graph_[input].shape);
      if (!is_live(graph_[input], position)) continue;
      if (node.op == Op::reduce) {
        for (const std::int64_t axis : std::span(node.attributes).subspan(1)) position[axis] = 0;
      } else if (node.op == Op::scatter) {
        position[node.attributes[1]] = integer_of_bits(values[node.sources[1]][i], graph_[node.sources[1]].dtype);
      } else if (--position[node.attributes[1]] >= 0) {
        result[i] = result[flat_of(position, node.shape)];
      }
      const std::int64_t target = node.op == Op::scan ? i : flat_of(position, node.shape);
      if (target < 0) continue;
      result[target] =
          op == Op::identity ? values[input][i] : operate(op, node.dtype, result[target], values[input][i]);
    }
    return result;
  }

  std::uint64_t moved(const Node& node, std::int64_t i) const {
    const Integers& shape = graph_[node.sources[0]].shape;
    const Integers& attributes = node.attributes;
    const Integers here = position_of(i, node.shape);
    Integers there = here;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      if (node.op == Op::permute) there[attributes[axis]] = here[axis];
      if (node.op == Op::expand && shape[axis] == 1) there[axis] = 0;
      if (node.op == Op::pad) there[axis] -= attributes[axis];
      if (node.op == Op::slice) there[axis] = attributes[2 * axis] + (here[axis] * attributes[(2 * axis) + 1]);
    }
    if (node.op == Op::window)
      there[attributes[0]] = (here[attributes[0]] * attributes[1]) + (here.back() * attributes[2]);
    if (node.op == Op::gather) {
      const std::int64_t wanted = integer_of_bits(values[node.sources[1]][i], graph_[node.sources[1]].dtype);
      there[attributes[0]] = std::clamp<std::int64_t>(wanted, 0, shape[attributes[0]] - 1);
    }
    const std::int64_t flat = flat_of(there, shape);
    return flat < 0 ? attributes.back() : values[node.sources[0]][flat];
  }

  /// The element of a source that has the batch of `position`.
  double real_at(NodeId source, Integers& position, std::int64_t row, std::int64_t column) const {
    position[position.size() - 2] = row;
    position.back() = column;
    return real_of_bits(values[source][flat_of(position, graph_[source].shape)], graph_[source].dtype);
  }

  /// Scores must be small enough for exp() to take them as they are.
  Elements attend(const Node& node) const {
    const Node& bias = graph_[node.sources[3]];
    const NodeId length = bias.length(node.shape.size() - 1);
    const std::int64_t keys = length == no_node ? bias.shape.back() : static_cast<std::int64_t>(values[length][0]);
    const double scale = real_of_bits(node.attributes[0], DType::f32);
    Elements result;
    for (std::int64_t first = 0; first < node.size(); first += node.shape.back()) {
      Integers here = position_of(first, node.shape);
      const std::int64_t query = here[here.size() - 2];
      std::vector<double> gathered(node.shape.back());
      double total = 0;
      for (std::int64_t key = 0; key < keys; ++key) {
        double score = 0;
        for (std::int64_t k = 0; k < graph_[node.sources[0]].shape.back(); ++k)
          score += real_at(node.sources[0], here, query, k) * real_at(node.sources[1], here, key, k);
        const double weight = std::exp((score * scale) + real_at(node.sources[3], here, query, key));
        total += weight;
        for (std::int64_t i = 0; i < node.shape.back(); ++i)
          gathered[i] += weight * real_at(node.sources[2], here, key, i);
      }
      for (const double sum : gathered) result.push_back(bits_of_real(keys == 0 ? 0 : sum / total, node.dtype));
    }
    return result;
  }

  std::uint64_t element(const Node& node, std::int64_t i) const {
    if (node.op == Op::constant) return node.attributes[0];
    if (node.op == Op::iota) return i;
    if (node.op == Op::gather || (node.op > Op::reshape && is_movement(node.op))) return moved(node, i);
    const DType from = graph_[node.sources[0]].dtype;
    const std::uint64_t first = values[node.sources[0]][i];
    if (node.op == Op::where) return values[node.sources[first != 0 ? 1 : 2]][i];
    if (node.op == Op::cast) {
      if (is_float(from) || is_float(node.dtype)) return bits_of_real(real_of_bits(first, from), node.dtype);
      return bits_of_integer(integer_of_bits(first, from), node.dtype);
    }
    if (node.op == Op::bitcast || !is_elementwise(node.op)) return first;
    return operate(node.op, from, first, values[node.sources.back()][i]);
  }

  const Graph& graph_;
};

} // namespace

std::vector<Elements> evaluate_plainly(const Graph& graph, const std::vector<Elements>& parameters,
                                       const Integers& symbols) {
  return Reference(graph, parameters, symbols).values;
}

} // namespace baregpu::test
