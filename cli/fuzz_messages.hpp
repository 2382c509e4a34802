#pragma once

#include "cli/command.hpp"

#include <baregpu/open.hpp>

namespace baregpu::cli {

/// `baregpu fuzz --target messages`, which works on a device and not on inputs.
class MessageSearch {
public:
  static constexpr std::string_view name = "messages";

  /// What it shares with the other targets.
  struct Plan {
    std::uint64_t seed = 0;
    std::uint64_t runs = 0;    ///< 0 for no limit.
    std::uint64_t seconds = 0; ///< 0 for no limit.
    std::string folder;
  };

  void declare(Arguments& arguments);
  /// Whether any of its own options was given.
  bool has_options() const;
  void run(const Plan& plan, Output& output) const;

private:
  std::optional<std::string> device_;
  std::optional<std::string> journal_path_;
  std::optional<std::string> trace_path_;
  std::vector<std::string> patterns_;
  OpenOptions options_;
  bool allows_writes_ = false;
};

} // namespace baregpu::cli
