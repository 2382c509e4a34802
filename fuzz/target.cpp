#include "fuzz/target.hpp"

#include "base/fail.hpp"

#include <algorithm>
#include <stdexcept>

namespace baregpu::fuzz {

bool accepts(const Target& target, ByteView input) {
  try {
    target.run(input);
    return true;
  } catch (const Error& error) {
    if (std::ranges::count(target.refusals, error.kind()) != 0) return false;
    report_finding(fmt::format("an error of the unfitting kind {}: {}", to_string(error.kind()), error.what()));
  }
}

void report_finding(const std::string& what) { throw std::logic_error(what); }

} // namespace baregpu::fuzz
