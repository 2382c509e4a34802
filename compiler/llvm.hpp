#pragma once

#include "base/bytes.hpp"
#include "compiler/target.hpp"

namespace baregpu::compiler {

enum class LlvmOutput {
  program,  ///< What Device::load takes: an ELF object, or PTX text for NVIDIA.
  assembly, ///< Text for people.
};

/// Optimises and compiles a module of LLVM IR. The first call loads libLLVM; ErrorKind::unsupported if there is none.
Bytes run_llvm(const std::string& module, const Target& target, LlvmOutput output);

} // namespace baregpu::compiler
