#include "drivers/nv/assembler.hpp"

#include "base/bits.hpp"
#include "base/clock.hpp"
#include "base/environment.hpp"
#include "base/fail.hpp"
#include "base/file.hpp"
#include "base/hash.hpp"
#include "base/log.hpp"
#include "base/text.hpp"

#include <algorithm>
#include <cerrno>
#include <climits>
#include <csignal>
#include <dlfcn.h>
#include <fcntl.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

namespace baregpu::nv {
namespace {

constexpr std::uint64_t max_ptx_size = 64_MiB;
constexpr std::uint64_t max_cubin_size = 256_MiB;
constexpr Duration ptxas_time_limit = 300s;
constexpr std::size_t max_complaint_size = 2000;

/// PTX that uses one chip's own instructions (".target sm_90a") must be assembled under that name.
std::string target_name(std::string_view ptx, std::uint32_t architecture) {
  const std::string plain = fmt::format("sm_{}", architecture);
  return ptx.find(".target " + plain + "a") == std::string_view::npos ? plain : plain + "a";
}

/// With ".target sm_86, debug", as from nvcc -G, every call needs a relocation that NVIDIA does not document. No
/// debugger can attach here, so the option is dropped.
std::string without_debug_option(std::string_view ptx) {
  constexpr std::string_view option = ", debug";
  std::string text(ptx);
  const std::size_t line = text.find("\n.target");
  const std::size_t found = text.find(option, line);
  if (found != std::string::npos && found < text.find('\n', line + 1)) text.erase(found, option.size());
  return text;
}

[[noreturn]] void fail_refused(std::string_view tool, std::string_view target, std::string_view complaint) {
  fail(ErrorKind::bad_input, "{} refuses the PTX for {}: {}", tool, target,
       trim(complaint.substr(0, max_complaint_size)));
}

/// A file with no name, which a child opens through /proc, so that a crash leaves nothing behind.
class AnonymousFile {
public:
  AnonymousFile() : descriptor_(memfd_create("baregpu-ptxas", MFD_CLOEXEC)) {
    if (!descriptor_) fail(ErrorKind::io, "cannot make a file for ptxas: {}", describe_errno(errno));
  }

  int descriptor() const { return descriptor_.get(); }
  std::string path() const { return fmt::format("/proc/self/fd/{}", descriptor()); }
  Bytes read() const { return read_file(path(), max_cubin_size); }

  void write(std::string_view text) const {
    while (!text.empty()) {
      const ssize_t written = ::write(descriptor(), text.data(), text.size());
      if (written < 0) fail(ErrorKind::io, "cannot write a file for ptxas: {}", describe_errno(errno));
      text.remove_prefix(written);
    }
  }

private:
  FileDescriptor descriptor_;
};

Bytes run_ptxas(const std::string& program, std::string_view ptx, const std::string& target) {
  const AnonymousFile input, output, messages;
  input.write(ptx);
  std::string words[] = {program, "-arch=" + target, "-o", output.path(), input.path()};
  std::vector<char*> arguments;
  for (std::string& word : words) arguments.push_back(word.data());
  arguments.push_back(nullptr);

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  // Duplicating a descriptor onto itself keeps it open in this child only.
  posix_spawn_file_actions_adddup2(&actions, input.descriptor(), input.descriptor());
  posix_spawn_file_actions_adddup2(&actions, output.descriptor(), output.descriptor());
  posix_spawn_file_actions_adddup2(&actions, messages.descriptor(), STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, messages.descriptor(), STDERR_FILENO);
  pid_t child = 0;
  const int error = posix_spawn(&child, program.c_str(), &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) fail(ErrorKind::unsupported, "cannot run {}: {}", program, describe_errno(error));

  int status = 0;
  if (!try_poll(host_clock(), ptxas_time_limit, [&] { return waitpid(child, &status, WNOHANG) != 0; })) {
    kill(child, SIGKILL);
    waitpid(child, &status, 0);
    fail(ErrorKind::bad_input, "ptxas did not finish within {} s", ptxas_time_limit / 1s);
  }
  if (WIFSIGNALED(status)) fail(ErrorKind::bad_input, "ptxas was ended by signal {}", WTERMSIG(status));

  Bytes cubin = output.read();
  if (status == 0 && !cubin.empty()) return cubin;

  std::string complaint(as_text(messages.read()).substr(0, max_complaint_size));
  const std::string prefix = "ptxas " + input.path() + ", ";
  for (auto at = complaint.find(prefix); at != std::string::npos; at = complaint.find(prefix, at)) {
    complaint.erase(at, prefix.size());
  }
  fail_refused("ptxas", target, complaint);
}

/// NVIDIA's run-time linker, which holds the same assembler. The declarations follow nvJitLink.h.
class JitLinker {
public:
  explicit JitLinker(void* library) : library_(library) {}

  Bytes link(std::string_view ptx, const std::string& target) const {
    constexpr int input_is_ptx = 2;
    const std::string option = "-arch=" + target;
    const char* options[] = {option.c_str()};
    void* handle = nullptr;
    const int refusal = call("Create", &handle, std::uint32_t{1}, &options[0]);
    const auto destroy = [this](void** owned) {
      if (*owned != nullptr) call("Destroy", owned);
    };
    const std::unique_ptr<void*, decltype(destroy)> owner(&handle, destroy);
    if (refusal != 0) fail(ErrorKind::unsupported, "this nvJitLink does not know {}: install a newer one", target);

    const std::string text(ptx);
    if (call("AddData", handle, input_is_ptx, text.c_str(), text.size() + 1, "PTX") != 0 ||
        call("Complete", handle) != 0) {
      const Bytes complaint = result(handle, "GetErrorLog");
      fail_refused("nvJitLink", target, as_text(complaint).substr(0, as_text(complaint).find('\0')));
    }
    return result(handle, "GetLinkedCubin");
  }

private:
  template <typename... Args> int call(const std::string& name, Args... arguments) const {
    // Early releases of CUDA 12 export only names that carry a version.
    void* function = dlsym(library_, ("nvJitLink" + name).c_str());
    if (function == nullptr) function = dlsym(library_, ("__nvJitLink" + name + "_12_0").c_str());
    if (function == nullptr) fail(ErrorKind::unsupported, "the nvJitLink library lacks nvJitLink{}", name);
    return reinterpret_cast<int (*)(Args...)>(function)(arguments...);
  }

  Bytes result(void* handle, const std::string& getter) const {
    std::size_t size = 0;
    if (call(getter + "Size", handle, &size) != 0) return {};
    Bytes bytes(size);
    if (size != 0 && call(getter, handle, bytes.data()) != 0) return {};
    return bytes;
  }

  void* library_;
};

std::optional<std::string> find_ptxas() {
  const std::string path = environment::program_path().value_or("");
  std::vector<std::string_view> folders = split(path, ':');
  char program[PATH_MAX];
  const ssize_t length = readlink("/proc/self/exe", program, sizeof(program));
  const std::string_view own_path(program, std::max<ssize_t>(length, 0));
  folders.push_back(own_path.substr(0, own_path.rfind('/')));
  folders.emplace_back("/usr/local/cuda/bin");
  for (const std::string_view folder : folders) {
    std::string candidate = std::string(folder) + "/ptxas";
    if (!folder.empty() && access(candidate.c_str(), X_OK) == 0) return candidate;
  }
  return std::nullopt;
}

[[noreturn]] void fail_no_assembler(std::string_view reason) {
  fail(ErrorKind::unsupported,
       "NVIDIA kernels need ptxas or nvJitLink, and {}. Install the CUDA toolkit or `pip install nvidia-cuda-nvcc`, "
       "then put ptxas on PATH or name it in BAREGPU_PTXAS",
       reason);
}

Bytes run_assembler(std::string_view ptx, const std::string& target) {
  // Libraries stay loaded: loading one takes longer than assembling a kernel.
  if (const auto chosen = environment::ptx_assembler()) {
    if (!file_exists(*chosen)) fail_no_assembler(fmt::format("BAREGPU_PTXAS names {}, which does not exist", *chosen));
    if (chosen->find("libnvJitLink") == std::string::npos) return run_ptxas(*chosen, ptx, target);
    void* library = dlopen(chosen->c_str(), RTLD_NOW);
    if (library == nullptr) fail_no_assembler(dlerror());
    return JitLinker(library).link(ptx, target);
  }
  if (const auto program = find_ptxas()) return run_ptxas(*program, ptx, target);
  for (const char* name : {"libnvJitLink.so.13", "libnvJitLink.so.12"}) {
    if (void* library = dlopen(name, RTLD_NOW)) return JitLinker(library).link(ptx, target);
  }
  fail_no_assembler("neither was found");
}

/// An entry is the cubin's SHA-256 and then the cubin. The key leaves out the assembler, so that a filled cache
/// serves a machine that has none.
class CubinCache {
public:
  CubinCache(std::string_view ptx, const std::string& target) {
    const auto root = environment::cache_directory();
    if (!root) return;
    folder_ = *root + "/cubins-v1";
    path_ = fmt::format("{}/{}.{}", folder_, to_hex(sha256(text_bytes(ptx))), target);
  }

  std::optional<Bytes> find() const {
    if (path_.empty() || !file_exists(path_)) return std::nullopt;
    try {
      const Bytes entry = read_file(path_, max_cubin_size);
      const auto digest = load<Sha256>(entry);
      const ByteView cubin = ByteView(entry).subspan(digest.size());
      if (sha256(cubin) == digest) return copy_bytes(cubin);
      log(LogLevel::info, "{} is damaged and will be replaced", path_);
    } catch (const Error& error) {
      log(LogLevel::info, "{} will be replaced: {}", path_, error.what());
    }
    return std::nullopt;
  }

  void keep(ByteView cubin) const {
    if (path_.empty()) return;
    try {
      create_directories(folder_);
      write_file(path_, {sha256(cubin), cubin});
    } catch (const Error& error) {
      log(LogLevel::info, "the cubin is not cached: {}", error.what());
    }
  }

private:
  std::string folder_;
  std::string path_;
};

} // namespace

Bytes assemble(std::string_view ptx, std::uint32_t architecture) {
  if (ptx.size() > max_ptx_size) fail(ErrorKind::bad_input, "PTX is limited to {}", format_size(max_ptx_size));
  if (ptx.find('\0') != std::string_view::npos || ptx.find(".version") == std::string_view::npos) {
    fail(ErrorKind::bad_input, "an NVIDIA device loads PTX text, and this program is not PTX");
  }
  const std::string target = target_name(ptx, architecture);
  const CubinCache cache(ptx, target);
  if (auto cached = cache.find()) return std::move(*cached);
  Bytes cubin = run_assembler(without_debug_option(ptx), target);
  cache.keep(cubin);
  return cubin;
}

} // namespace baregpu::nv
