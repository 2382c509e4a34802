#pragma once

#include <optional>
#include <string>

/// Every environment variable that baregpu reads. An empty variable counts as unset.
namespace baregpu::environment {

/// BAREGPU_DEVICE: the device to use when none is named.
std::optional<std::string> default_device();

/// BAREGPU_LOG: "error", "warning", "info" or "debug".
std::optional<std::string> log_level();

/// BAREGPU_THREADS: how many threads the `cpu` device uses.
std::optional<std::string> threads();

/// BAREGPU_LLVM: the path of libLLVM.
std::optional<std::string> llvm_library();

/// BAREGPU_STRICT_FIRMWARE: anything but "0" refuses firmware whose hash is not the pinned one.
std::optional<std::string> strict_firmware();

/// BAREGPU_SYSTEM_ROOT: a folder that stands for / when PCI devices are looked for, in /sys, /dev and /run.
std::optional<std::string> system_root();

/// SUDO_UID: the user who ran sudo.
std::optional<std::string> invoking_user();
/// BAREGPU_PTXAS: the path of ptxas or of libnvJitLink.
std::optional<std::string> ptx_assembler();

/// BAREGPU_PORTABLE: if set, the AMD emulator does without AVX2, as on a host that lacks it.
std::optional<std::string> portable_emulator();

/// PATH.
std::optional<std::string> program_path();

/// "baregpu" under XDG_CACHE_HOME, or else under ~/.cache. Not created.
std::optional<std::string> cache_directory();

/// XDG_RUNTIME_DIR.
std::optional<std::string> runtime_directory();

} // namespace baregpu::environment
