#include "base/fail.hpp"
#include "base/text.hpp"
#include "fuzz/target.hpp"

namespace baregpu::fuzz {

const std::vector<Target>& all_targets() {
  static const std::vector<Target> all = [] {
    std::vector<Target> targets = parser_targets();
    for (Target& target : device_targets()) targets.push_back(std::move(target));
    return targets;
  }();
  return all;
}

const Target& find_target(std::string_view name) {
  std::vector<std::string> names;
  for (const Target& target : all_targets()) {
    if (target.name == name) return target;
    names.emplace_back(target.name);
  }
  fail(ErrorKind::usage, "there is no fuzz target '{}'; the targets are {}", name, join(names, ", "));
}

} // namespace baregpu::fuzz
