#pragma once

#include "mock/amdgcn/wave.hpp"

#include <vector>

namespace baregpu::amdgcn {

/// An ALU operation, apart from how its operands are encoded.
struct Operation {
  /// Its mnemonics in all generations, with spaces between. Names without a prefix are the emulator's own.
  std::string_view names;
  /// "result:sources" in the letters of Type. A 'c' after the result is a carry, or SCC. Among the sources, these take
  /// no operand field: 'D' the destination, 'K' the literal, 'L' the lane's number, 'V' VCC, 'S' SCC,
  /// 'T' the truth table in the modifier fields.
  std::string_view signature;
  Handler run;
  /// Replaces `run` in an integer operation with the clamp bit.
  Handler saturating = nullptr;
};

using Operations = std::vector<Operation>;
Operations integer_operations();
Operations float_operations();
Operations conversion_operations();
Operations scalar_operations();

inline Operations joined(std::initializer_list<Operations> groups) {
  Operations all;
  for (const Operations& group : groups) all.insert(all.end(), group.begin(), group.end());
  return all;
}

const Operation* find_operation(std::string_view name);
/// Stops if there is none.
const Operation& operation(std::string_view name);

} // namespace baregpu::amdgcn
