#pragma once

#include "compiler/graph.hpp"

namespace baregpu::test {

/// A tensor's elements, each as its bits.
using Elements = std::vector<std::uint64_t>;

/// Computes every node of a graph one element at a time, sharing nothing with the compiler but its number formats.
std::vector<Elements> evaluate_plainly(const compiler::Graph& graph, const std::vector<Elements>& parameters,
                                       const compiler::Integers& symbols);

} // namespace baregpu::test
