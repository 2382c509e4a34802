#pragma once

#include "base/function_ref.hpp"
#include "fw/manifest.hpp"

#include <map>

namespace baregpu::fw {

/// The address of the pinned linux-firmware release's tree.
std::string default_fetch_url();

/// Fills a folder with pinned files. A file appears there only whole, and only with the pinned hash.
class Fetcher {
public:
  /// `url` is the root of a linux-firmware tree.
  Fetcher(std::string url, std::string directory);

  /// False if the file was there already. A wrong hash is ErrorKind::firmware, a failed transfer ErrorKind::io.
  bool fetch(const Pin& pin, FunctionRef<void(std::uint64_t)> progress);

private:
  Bytes contents_of(const Pin& pin, FunctionRef<void(std::uint64_t)> progress) const;

  std::string url_;
  std::string directory_;
  std::map<std::string_view, std::string> paths_; ///< By hash: chips share large files.
};

} // namespace baregpu::fw
