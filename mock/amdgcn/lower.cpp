#include "base/fail.hpp"
#include "base/text.hpp"
#include "mock/amdgcn/builder.hpp"
#include "mock/amdgcn/operations.hpp"

#include <unordered_map>

/// Finds what serves an instruction: its family by format, and its operation by name.
namespace baregpu::amdgcn {

const Operation* find_operation(std::string_view name) {
  static const auto by_name = [] {
    std::unordered_map<std::string_view, Operation> all(2048);
    for (const auto family : {integer_operations, float_operations, conversion_operations, scalar_operations})
      for (const Operation& each : family())
        for (const std::string_view alias : split(each.names, ' ')) BAREGPU_ASSERT(all.emplace(alias, each).second);
    return all;
  }();
  const auto found = by_name.find(name);
  return found == by_name.end() ? nullptr : &found->second;
}

const Operation& operation(std::string_view name) {
  const Operation* found = find_operation(name);
  if (found == nullptr) unsupported();
  return *found;
}

void unsupported() { stop(FaultKind::unsupported, "this instruction is not emulated"); }

void lower(Builder& builder, const Instruction& instruction) {
  switch (instruction.format) {
  case Format::sop1:
  case Format::sop2:
  case Format::sopc:
  case Format::sopk:
  case Format::sopp:
    if (!lower_control(builder, instruction)) lower_scalar(builder, instruction);
    break;
  case Format::vop1:
  case Format::vop2:
  case Format::vopc:
  case Format::vop3:
  case Format::vopd:
    if (!lower_cross_lane(builder, instruction) && !lower_small_float(builder, instruction))
      lower_vector(builder, instruction);
    break;
  case Format::vop3p:
    if (contains(instruction.name, "wmma") || contains(instruction.name, "mfma"))
      lower_matrix(builder, instruction);
    else if (!lower_small_float(builder, instruction))
      lower_packed(builder, instruction);
    break;
  default:
    if (!lower_cross_lane(builder, instruction)) lower_memory(builder, instruction);
  }
}

} // namespace baregpu::amdgcn
