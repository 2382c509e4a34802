#include "base/environment.hpp"

#include <cstdlib>

namespace baregpu::environment {
namespace {

std::optional<std::string> variable(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

} // namespace

std::optional<std::string> default_device() { return variable("BAREGPU_DEVICE"); }
std::optional<std::string> log_level() { return variable("BAREGPU_LOG"); }
std::optional<std::string> threads() { return variable("BAREGPU_THREADS"); }
std::optional<std::string> llvm_library() { return variable("BAREGPU_LLVM"); }
std::optional<std::string> strict_firmware() { return variable("BAREGPU_STRICT_FIRMWARE"); }
std::optional<std::string> system_root() { return variable("BAREGPU_SYSTEM_ROOT"); }
std::optional<std::string> invoking_user() { return variable("SUDO_UID"); }
std::optional<std::string> ptx_assembler() { return variable("BAREGPU_PTXAS"); }
std::optional<std::string> portable_emulator() { return variable("BAREGPU_PORTABLE"); }
std::optional<std::string> program_path() { return variable("PATH"); }
std::optional<std::string> runtime_directory() { return variable("XDG_RUNTIME_DIR"); }

std::optional<std::string> cache_directory() {
  if (const auto cache = variable("XDG_CACHE_HOME")) return *cache + "/baregpu";
  if (const auto home = variable("HOME")) return *home + "/.cache/baregpu";
  return std::nullopt;
}

} // namespace baregpu::environment
