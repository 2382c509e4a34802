#include "compiler/llvm.hpp"

#include "base/environment.hpp"
#include "base/fail.hpp"

#include <dlfcn.h>

#include <memory>
#include <utility>

namespace baregpu::compiler {
namespace {

/// The kernels arrive vectorised and tiled, so a few clean-up passes do what -O2 would, in far less time.
constexpr const char* passes = "function(sroa,early-cse,simplifycfg,reassociate,loop-mssa(licm),loop(loop-unroll-full),"
                               "early-cse,instcombine<no-verify-fixpoint>,simplifycfg)";

/// Any of the C API's opaque references.
using Handle = void*;

/// A function of LLVM's C API, which is stable. Declaring the few that are used keeps LLVM out of the build.
template <typename Signature> class Function;
template <typename Result, typename... Args> class Function<Result(Args...)> {
public:
  Function(void* library, const std::string& name)
      : pointer_(reinterpret_cast<Result (*)(Args...)>(dlsym(library, name.c_str()))) {
    if (pointer_ == nullptr)
      fail(ErrorKind::unsupported, "libLLVM lacks {}; install LLVM 22 (Debian: libllvm22)", name);
  }
  Result operator()(Args... args) const { return pointer_(args...); }

private:
  Result (*pointer_)(Args...);
};

void* open_library() {
  if (const auto path = environment::llvm_library()) {
    if (void* library = dlopen(path->c_str(), RTLD_LAZY | RTLD_LOCAL)) return library;
    fail(ErrorKind::unsupported, "cannot load BAREGPU_LLVM: {}; it names LLVM 22's libLLVM (Debian: libllvm22)",
         dlerror());
  }
  for (const char* name :
       {"libLLVM.so.22.1", "libLLVM-22.so", "libLLVM.so.21.1", "libLLVM.so.20.1", "libLLVM.so.19.1"}) {
    if (void* library = dlopen(name, RTLD_LAZY | RTLD_LOCAL)) return library;
  }
  fail(ErrorKind::unsupported,
       "compiling kernels needs LLVM 22: install it (Debian: libllvm22), or set BAREGPU_LLVM to libLLVM");
}

#ifdef __aarch64__
constexpr const char* host_back_end = "AArch64";
constexpr const char* host_triple = "aarch64-unknown-linux-gnu";
#else
constexpr const char* host_back_end = "X86";
constexpr const char* host_triple = "x86_64-unknown-linux-gnu";
#endif

struct Llvm {
  void* library = open_library();
  Function<void(unsigned*, unsigned*, unsigned*)> get_version{library, "LLVMGetVersion"};
  Function<Handle()> create_context{library, "LLVMContextCreate"};
  Function<void(Handle)> dispose_context{library, "LLVMContextDispose"};
  Function<void(Handle, void (*)(Handle, void*), void*)> set_handler{library, "LLVMContextSetDiagnosticHandler"};
  Function<int(Handle)> diagnostic_severity{library, "LLVMGetDiagInfoSeverity"};
  Function<char*(Handle)> describe_diagnostic{library, "LLVMGetDiagInfoDescription"};
  Function<void(char*)> dispose_message{library, "LLVMDisposeMessage"};
  Function<Handle(const char*, std::size_t, const char*)> copy_buffer{library,
                                                                      "LLVMCreateMemoryBufferWithMemoryRangeCopy"};
  Function<const char*(Handle)> buffer_start{library, "LLVMGetBufferStart"};
  Function<std::size_t(Handle)> buffer_size{library, "LLVMGetBufferSize"};
  Function<void(Handle)> dispose_buffer{library, "LLVMDisposeMemoryBuffer"};
  Function<int(Handle, Handle, Handle*, char**)> parse{library, "LLVMParseIRInContext"};
  Function<int(Handle, int, char**)> verify{library, "LLVMVerifyModule"};
  Function<int(const char*, Handle*, char**)> find_target{library, "LLVMGetTargetFromTriple"};
  Function<Handle(Handle, const char*, const char*, const char*, int, int, int)> create_machine{
      library, "LLVMCreateTargetMachine"};
  Function<void(Handle)> dispose_machine{library, "LLVMDisposeTargetMachine"};
  Function<Handle(Handle)> create_layout{library, "LLVMCreateTargetDataLayout"};
  Function<void(Handle)> dispose_layout{library, "LLVMDisposeTargetData"};
  Function<void(Handle, Handle)> set_layout{library, "LLVMSetModuleDataLayout"};
  Function<void(Handle, const char*)> set_triple{library, "LLVMSetTarget"};
  Function<Handle()> create_options{library, "LLVMCreatePassBuilderOptions"};
  Function<void(Handle)> dispose_options{library, "LLVMDisposePassBuilderOptions"};
  Function<Handle(Handle, const char*, Handle, Handle)> run_passes{library, "LLVMRunPasses"};
  Function<char*(Handle)> take_error_message{library, "LLVMGetErrorMessage"};
  Function<void(char*)> dispose_error_message{library, "LLVMDisposeErrorMessage"};
  Function<int(Handle, Handle, int, char**, Handle*)> emit{library, "LLVMTargetMachineEmitToMemoryBuffer"};

  Llvm() {
    for (const char* back_end : {host_back_end, "AMDGPU", "NVPTX"}) {
      for (const char* part : {"TargetInfo", "Target", "TargetMC", "AsmPrinter"}) {
        // A back end that this libLLVM lacks is reported when a kernel needs it.
        const std::string name = fmt::format("LLVMInitialize{}{}", back_end, part);
        if (dlsym(library, name.c_str()) != nullptr) Function<void()>(library, name)();
      }
    }
  }

  /// Throws the message of a call that failed, and frees it either way.
  void check(int failed, char*& message, std::string_view step) const {
    const std::string text = message != nullptr ? message : "";
    dispose_message(std::exchange(message, nullptr));
    if (failed != 0) fail(ErrorKind::unsupported, "LLVM could not {}: {}", step, text);
  }
};

const Llvm& llvm() {
  static const Llvm instance;
  return instance;
}

using Owned = std::unique_ptr<void, Function<void(Handle)>>;

/// Without a handler, LLVM ends the process at the first error.
void collect_errors(Handle diagnostic, void* errors) {
  constexpr int severity_error = 0;
  if (llvm().diagnostic_severity(diagnostic) != severity_error) return;
  char* text = llvm().describe_diagnostic(diagnostic);
  *static_cast<std::string*>(errors) += text;
  llvm().dispose_message(text);
}

const char* triple_of(const Target& target) {
  if (!target.is_gpu()) return host_triple;
  return target.family == Target::Family::amd ? "amdgcn-amd-amdhsa" : "nvptx64-nvidia-cuda";
}

/// The oldest PTX that has the processor and the instructions used, so that older assemblers work too.
const char* features_of(const Target& target) {
  if (target.family != Target::Family::nvidia) return "";
  return target.architecture.size() > std::string_view("sm_90").size() ? "+ptx87" : "+ptx78";
}

/// LLVM ends the process when it meets a processor that it does not know.
void require_known_processor(const Target& target) {
  unsigned major = 0;
  llvm().get_version(&major, nullptr, nullptr);
  if (major < 22 && (target.architecture == "gfx950" || target.architecture.starts_with("sm_12"))) {
    fail(ErrorKind::unsupported, "{} needs LLVM 22, and this is LLVM {}: install it (Debian: libllvm22)",
         target.architecture, major);
  }
}

} // namespace

Bytes run_llvm(const std::string& module, const Target& target, LlvmOutput output) {
  constexpr int default_optimisation = 2;
  constexpr int position_independent = 2;
  constexpr int default_code_model = 0;
  constexpr int return_status = 2;
  constexpr int assembly_file = 0;
  constexpr int object_file = 1;

  require_known_processor(target);
  const Llvm& api = llvm();
  char* message = nullptr;
  Handle back_end = nullptr;
  api.check(api.find_target(triple_of(target), &back_end, &message), message, "find its back end");
  const Owned machine(api.create_machine(back_end, triple_of(target), target.architecture.c_str(), features_of(target),
                                         default_optimisation, position_independent, default_code_model),
                      api.dispose_machine);

  std::string errors;
  const Owned context(api.create_context(), api.dispose_context);
  api.set_handler(context.get(), collect_errors, &errors);
  // The parser takes the buffer, and the context owns the module.
  Handle parsed = nullptr;
  api.check(api.parse(context.get(), api.copy_buffer(module.data(), module.size(), "kernel"), &parsed, &message),
            message, "parse a kernel");
  api.set_triple(parsed, triple_of(target));
  api.set_layout(parsed, Owned(api.create_layout(machine.get()), api.dispose_layout).get());
  api.check(api.verify(parsed, return_status, &message), message, "verify a kernel");

  const Owned options(api.create_options(), api.dispose_options);
  if (Handle error = api.run_passes(parsed, passes, machine.get(), options.get())) {
    const std::unique_ptr<char, Function<void(char*)>> text(api.take_error_message(error), api.dispose_error_message);
    fail(ErrorKind::unsupported, "LLVM could not optimise a kernel: {}", text.get());
  }

  const bool is_text = output == LlvmOutput::assembly || target.family == Target::Family::nvidia;
  Handle buffer = nullptr;
  api.check(api.emit(machine.get(), parsed, is_text ? assembly_file : object_file, &message, &buffer), message,
            "compile a kernel");
  const Owned result(buffer, api.dispose_buffer);
  if (!errors.empty())
    fail(ErrorKind::unsupported, "LLVM could not compile a kernel for {}: {}", target.architecture, errors);
  return copy_bytes(text_bytes({api.buffer_start(buffer), api.buffer_size(buffer)}));
}

} // namespace baregpu::compiler
