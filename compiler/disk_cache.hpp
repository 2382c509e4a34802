#pragma once

#include "base/bytes.hpp"

#include <optional>

/// Results that are slow to make, in the user's cache folder. An entry that is damaged, unreadable or of another
/// version is a miss, writers never see each other's halves, and a folder that cannot be written only costs time.
namespace baregpu::compiler::disk_cache {

/// `key` is everything that the entry depends on, at any length.
std::optional<Bytes> find(std::string_view folder, std::string_view key);
void save(std::string_view folder, std::string_view key, ByteView contents);

/// Removes the entries that were used longest ago, until the rest fit. save() does this now and then.
void trim(const std::string& directory, std::uint64_t max_size);

} // namespace baregpu::compiler::disk_cache
