#include "base/fail.hpp"
#include "base/text.hpp"
#include "tensor/axes.hpp"

#include <baregpu/ops.hpp>

#include <algorithm>
#include <cctype>
#include <utility>

namespace baregpu {
namespace {

/// A tensor with a label for each axis. The axes under "..." are labelled 1, 2, ... from the right.
struct Term {
  Tensor value;
  std::string labels;
};

bool has(std::string_view labels, char label) { return labels.find(label) != std::string_view::npos; }
bool is_letter(char label) { return std::isalpha(static_cast<unsigned char>(label)) != 0; }

std::string parse_labels(std::string_view text, std::int64_t unnamed) {
  std::string labels;
  for (bool dots_seen = false; !text.empty();) {
    if (text.starts_with("...") && !std::exchange(dots_seen, true)) {
      for (std::int64_t label = unnamed; label > 0; --label) labels += static_cast<char>(label);
      text.remove_prefix(3);
      continue;
    }
    if (!is_letter(text[0]) && text[0] != ' ') fail(ErrorKind::usage, "einsum: '{}' is not a letter", text[0]);
    if (text[0] != ' ') labels += text[0];
    text.remove_prefix(1);
  }
  return labels;
}

Term parse_term(std::string_view text, const Tensor& operand) {
  Term term{operand, parse_labels(text, operand.rank() - std::ranges::count_if(text, is_letter))};
  if (std::ssize(term.labels) != operand.rank())
    fail(ErrorKind::usage, "einsum: '{}' does not fit {}", text, tensor::describe(operand));
  // A repeated letter takes the diagonal.
  for (int axis = operand.rank() - 1; axis > 0; --axis) {
    const auto first = static_cast<int>(term.labels.find(term.labels[axis]));
    if (first == axis) continue;
    const Tensor& x = term.value;
    if (x.shape(first) != x.shape(axis))
      fail(ErrorKind::usage, "einsum: '{}' needs equal sizes in {}", text, tensor::describe(operand));
    const Tensor diagonal = broadcast_to(tensor::positions_in(x, first), tensor::with_size(x.shape(), axis, 1));
    term = {squeeze(tensor::gather(x, diagonal, axis), axis), term.labels.erase(axis, 1)};
  }
  return term;
}

/// With no "->": the axes under "...", and then the letters that occur once, in order.
std::string implicit_output(std::string_view inputs) {
  std::string letters;
  std::ranges::copy_if(inputs, std::back_inserter(letters),
                       [&](char label) { return is_letter(label) && std::ranges::count(inputs, label) == 1; });
  std::ranges::sort(letters);
  return "..." + letters;
}

/// With an axis for each of `labels`, which include its own.
Tensor aligned(const Term& term, std::string_view labels) {
  Axes order;
  Shape shape;
  for (const char label : labels) {
    if (has(term.labels, label)) order.push_back(static_cast<int>(term.labels.find(label)));
    shape.push_back(has(term.labels, label) ? term.value.shape(order.back()) : 1);
  }
  return reshape(permute(term.value, order), shape);
}

/// Multiplies one or two terms, and sums over the labels that are not `needed`.
Term contract(std::span<const Term> terms, std::string_view needed) {
  std::string kept;
  std::string summed;
  for (const Term& term : terms) {
    for (const char label : term.labels) {
      if (!has(kept + summed, label)) (has(needed, label) ? kept : summed) += label;
    }
  }
  Tensor product = aligned(terms[0], kept + summed);
  if (terms.size() == 2) {
    const Tensor other = aligned(terms[1], kept + summed);
    if (!tensor::broadcast_shapes(product.shape(), other.shape()))
      tensor::fail_operands("einsum", "a letter has two sizes", terms[0].value, terms[1].value);
    product = product * other;
  }
  Axes axes = tensor::all_axes(product);
  axes.erase(axes.begin(), axes.begin() + std::ssize(kept));
  return {tensor::drop_axes(tensor::reduce(tensor::Op::add, product, axes), axes), kept};
}

} // namespace

Tensor einsum(std::string_view equation, const std::vector<Tensor>& operands) {
  const std::size_t arrow = equation.find("->");
  const std::vector<std::string_view> texts = split(equation.substr(0, arrow), ',');
  if (texts.size() != operands.size())
    fail(ErrorKind::usage, "einsum: '{}' needs {} operands, and has {}", equation, texts.size(), operands.size());
  DType dtype = operands[0].dtype();
  for (const Tensor& operand : operands) {
    if (operand.device() != operands[0].device())
      tensor::fail_operands("einsum", "the devices differ", operands[0], operand);
    dtype = promote_types(dtype, operand.dtype());
  }

  std::vector<Term> terms;
  std::string used;
  for (std::size_t index = 0; index < operands.size(); ++index) {
    used += terms.emplace_back(parse_term(texts[index], tensor::widened(astype(operands[index], dtype)))).labels;
  }
  std::int64_t unnamed = 0;
  while (has(used, static_cast<char>(unnamed + 1))) ++unnamed;
  const std::string output =
      parse_labels(arrow == std::string_view::npos ? implicit_output(equation) : equation.substr(arrow + 2), unnamed);
  for (const char label : output) {
    if (!has(used, label) || std::ranges::count(output, label) > 1)
      fail(ErrorKind::usage, "einsum: the result of '{}' cannot have '{}'", equation, label);
  }

  for (std::size_t next = 1; next < terms.size(); ++next) {
    std::string needed = output;
    for (const Term& later : std::span(terms).subspan(next + 1)) needed += later.labels;
    terms[next] = contract(std::span(terms).subspan(next - 1, 2), needed);
  }
  return astype(aligned(contract(std::span(terms).last(1), output), output), dtype);
}

} // namespace baregpu
