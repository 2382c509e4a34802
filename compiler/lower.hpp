#pragma once

#include "compiler/program.hpp"
#include "compiler/tuning.hpp"

/// From kernels to programs. The lowerings add to the kernel's pool.
namespace baregpu::compiler {

/// Any kernel: its rows run in parallel, and each does its reductions and then its stores.
Program lower_rows(const Kernel& kernel, const Target& target, const Tuning& tuning);

/// A contraction as packed panels and register tiles.
bool suits_cpu_tiles(const Contraction& product, const Target& target, const Tuning& tuning);
Program lower_cpu_tiles(const Kernel& kernel, const Target& target, const Tuning& tuning);

/// A contraction as double-buffered tiles in local memory.
bool suits_gpu_tiles(const Contraction& product, const Target& target, const Tuning& tuning);
Program lower_gpu_tiles(const Kernel& kernel, const Target& target, const Tuning& tuning);

/// Attention on the CPU, which holds the scores of one panel of queries and one stretch of keys at a time.
bool suits_cpu_attention(const Kernel& kernel, const Target& target, const Tuning& tuning);
Program lower_cpu_attention(const Kernel& kernel, const Target& target, const Tuning& tuning);

/// Attention on a GPU, whose scores never leave local memory.
Program lower_gpu_attention(const Kernel& kernel, const Target& target);

/// Leaves only what every back end has an instruction for: no transcendentals, no arithmetic on narrow floats, no
/// undefined division or shift, and only loads that are consecutive and inside their memory.
Program legalize(Program program, const Target& target);

/// sum + a * b, fused for floats.
inline Expr multiply_add(Expr a, Expr b, Expr sum) { return is_float(sum->dtype) ? fma(a, b, sum) : sum + (a * b); }

} // namespace baregpu::compiler
