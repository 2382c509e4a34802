#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace baregpu {

/// The pieces between separators, empty ones included.
std::vector<std::string_view> split(std::string_view text, char separator);
std::string join(const std::vector<std::string>& pieces, std::string_view separator);
std::string_view trim(std::string_view text);

/// A whole decimal or 0x-prefixed number.
std::optional<std::uint64_t> parse_unsigned(std::string_view text);

/// A byte count with an optional binary suffix: "4096", "256M", "24G".
std::optional<std::uint64_t> parse_size(std::string_view text);

/// A byte count for people: "512 B", "1.5 MiB".
std::string format_size(std::uint64_t bytes);

} // namespace baregpu
