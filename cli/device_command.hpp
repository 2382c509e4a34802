#pragma once

#include "cli/command.hpp"

#include <baregpu/open.hpp>

namespace baregpu::runtime {
class Target;
}

namespace baregpu::cli {

/// A command that takes --device and --firmware. On a mock it reports the findings, and fails on a violation.
class DeviceCommand : public Command {
public:
  void declare(Arguments& arguments) final;
  void run(Output& output) final;

protected:
  virtual void declare_more(Arguments& /*arguments*/) {}
  /// Checks what can be checked with no device, so that a mistake costs no boot.
  virtual void prepare() {}
  virtual void run_on(runtime::Target& target, Output& output) = 0;

  const OpenOptions& open_options() const { return options_; }

private:
  std::optional<std::string> device_;
  std::optional<std::string> trace_path_;
  std::optional<std::string> profile_path_;
  bool says_fidelity_ = false;
  OpenOptions options_;
};

/// Prints a stage of a boot, and adds it to `stages`.
void show_stage(Output& output, std::string_view stage, std::string_view detail);
/// Boots, and reports each stage as it ends.
Device boot_showing_stages(runtime::Target& target, Output& output);

} // namespace baregpu::cli
