#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace baregpu::mock {

struct Finding {
  std::string name; ///< The rule, in words joined by dashes, such as "dma-unmapped".
  std::string message;
  std::uint64_t count = 1;
};

enum class Fidelity { exact, approximate, unmodelled };

/// What a mock has to say about its driver. It stays small however long the run: repeats are only counted.
class Report {
public:
  Report() = default;
  Report(std::vector<Finding> violations, std::vector<Finding> warnings)
      : violations_(std::move(violations)), warnings_(std::move(warnings)) {}

  /// Hardware would fail here. Recording it does not throw: the model goes on to fail as the card would.
  template <typename... Args>
  void violation(std::string_view name, fmt::format_string<Args...> format, Args&&... args) {
    add(violations_, name, format, fmt::make_format_args(args...));
  }

  /// The driver departs from the vendor's sequence, but is known or likely to work.
  template <typename... Args> void warning(std::string_view name, fmt::format_string<Args...> format, Args&&... args) {
    add(warnings_, name, format, fmt::make_format_args(args...));
  }

  /// Records that the run used a feature, and how well the model does it. Not for hot paths.
  void used(std::string_view feature, Fidelity fidelity);

  const std::vector<Finding>& violations() const { return violations_; }
  const std::vector<Finding>& warnings() const { return warnings_; }
  const std::map<std::string, Fidelity, std::less<>>& features() const { return features_; }
  bool has_violation(std::string_view name) const;
  bool has_warning(std::string_view name) const;

  /// The violations, one "name: message" a line. Empty if there are none.
  std::string describe_violations() const;

private:
  static void add(std::vector<Finding>& findings, std::string_view name, fmt::string_view format,
                  fmt::format_args args);

  std::vector<Finding> violations_;
  std::vector<Finding> warnings_;
  std::map<std::string, Fidelity, std::less<>> features_;
};

std::string_view to_string(Fidelity fidelity);

} // namespace baregpu::mock
