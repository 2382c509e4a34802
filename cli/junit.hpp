#pragma once

#include "base/clock.hpp"

#include <string>
#include <vector>

namespace baregpu::cli {

struct JunitCase {
  std::string name;
  std::string failure_type = {};
  std::string failure = {}; ///< Empty if it passed.
};

struct JunitSuite {
  std::string name;
  Duration time{};
  std::vector<JunitCase> cases = {};
  std::string output = {};
};

/// Writes the XML that CI services read. Bytes that XML cannot hold become U+FFFD.
void write_junit(const std::string& path, const JunitSuite& suite);

} // namespace baregpu::cli
