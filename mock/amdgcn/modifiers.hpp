#pragma once

#include "mock/amdgcn/builder.hpp"

/// The steps that go before and after a vector operation.
namespace baregpu::amdgcn {

/// The name that an instruction's operation is listed under.
std::string operation_name(std::string_view mnemonic);

/// Applies `abs` and then `neg` to the sign of a value of this type.
Slot modify_sign(Builder& builder, Slot value, Type type, bool abs, bool neg);

/// Turns the bits of a source into what operations take: extended, widened, and flushed if the mode says so.
Slot prepare_source(Builder& builder, Slot value, Type type);

/// Whether finish_result has anything to do.
bool result_needs_finishing(const Builder& builder, const Instruction& instruction, Type type);

/// Applies the output modifier, the clamp and the mode to an operation's result, and narrows it to its type.
Slot finish_result(Builder& builder, const Instruction& instruction, Slot value, Type type);

/// Emits the operation itself, in the rounding mode that applies to a result of this type.
void emit_rounded(Builder& builder, const Step& step, Type type);

} // namespace baregpu::amdgcn
