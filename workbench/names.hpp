#pragma once

#include <string>
#include <string_view>

/// Matching what people type against the vendors' names. Case never counts.
namespace baregpu::workbench {

std::string upper_case(std::string_view text);
/// Whether `typed` is all of `name`, or all that follows one of its underscores or dots.
bool is_tail_of(std::string_view typed, std::string_view name);
/// A pattern with * or ? must match a whole name or such a tail; any other may lie anywhere in it.
bool matches(std::string_view pattern, std::string_view name);

} // namespace baregpu::workbench
