#pragma once

#include "base/pinned.hpp"

#include <string>

namespace baregpu {

/// A new folder that only this user can enter, and that is removed with all that it holds.
class TemporaryFolder : Pinned {
public:
  TemporaryFolder();
  ~TemporaryFolder();

  const std::string& path() const { return path_; }
  std::string operator/(const std::string& name) const { return path_ + "/" + name; }

private:
  std::string path_;
};

} // namespace baregpu
