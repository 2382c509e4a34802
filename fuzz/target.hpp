#pragma once

#include "base/random.hpp"

#include <baregpu/error.hpp>

namespace baregpu::fuzz {

/// Code that takes untrusted bytes, wrapped so that libFuzzer, `baregpu fuzz` and the tests can all drive it.
/// A crash, a hang, a leak, runaway memory, or an exception that `refusals` does not name is a finding.
struct Target {
  std::string_view name;
  std::string_view description;
  /// Inputs that get far. They are built, not stored, and are the same on every call.
  std::vector<Bytes> (*seeds)();
  /// Depends on nothing but the input, which never chooses a host or a path outside a temporary folder.
  void (*run)(ByteView input);
  /// The kinds of Error with which `run` may end.
  std::vector<ErrorKind> refusals;
  /// No mutated input is longer.
  std::size_t max_size = 65536;
  /// Takes the place of the general mutations, for an input whose structure they would only break.
  void (*mutate)(Bytes& input, Random& random) = nullptr;
};

/// Firmware, code, model and trace files, and the servers' protocols.
std::vector<Target> parser_targets();
/// Boots in which the input speaks for the device, and command streams for the mocks.
std::vector<Target> device_targets();

const std::vector<Target>& all_targets();
/// ErrorKind::usage, with the names that exist, for an unknown one.
const Target& find_target(std::string_view name);

/// Runs one input. False if the target refused it; any other exception passes through.
bool accepts(const Target& target, ByteView input);

/// Ends the run as a finding, for a result that is wrong although nothing crashed. It is no Error, so nothing under
/// test catches it.
[[noreturn]] void report_finding(const std::string& what);

} // namespace baregpu::fuzz
