#include "compiler/pipeline.hpp"

#include "base/fail.hpp"
#include "base/profile.hpp"
#include "compiler/disk_cache.hpp"
#include "compiler/llvm.hpp"
#include "compiler/llvm_writer.hpp"
#include "compiler/lower.hpp"

namespace baregpu::compiler {
namespace {

/// Such as "matmul_64_64_32": what a fault report or a profile calls the kernel.
std::string name_of(const Kernel& kernel) {
  std::string name = kernel.reductions().empty() ? "map" : "reduce";
  if (as_contraction(kernel)) name = "matmul";
  if (kernel.is_attention()) name = "attention";
  if (kernel.store != Kernel::Store::assign) name = kernel.store == Kernel::Store::scan ? "scan" : "scatter";
  for (const Axis& axis : kernel.axes) name += fmt::format("_{}", axis.size);
  return name;
}

Program lower_tuned(const Kernel& kernel, const Target& target, const Tuning& tuning) {
  if (kernel.is_attention())
    return target.is_gpu() ? lower_gpu_attention(kernel, target) : lower_cpu_attention(kernel, target, tuning);
  if (!tuning.is_staged()) return lower_rows(kernel, target, tuning);
  return target.is_gpu() ? lower_gpu_tiles(kernel, target, tuning) : lower_cpu_tiles(kernel, target, tuning);
}

std::string search_key(const Kernel& kernel, const Target& target, int width) {
  return fmt::format("{}\nwidth {}\n{}", to_string(target), width, to_string(kernel));
}

} // namespace

Schedule schedule(const Graph& graph) {
  const profile::Span span("compile", "schedule");
  verify(graph);
  const Graph split = split_reductions(graph);
  verify(split);
  Fusion fusion = fuse(split);
  for (Step& step : fusion.steps) {
    if (!step.kernel) continue;
    simplify_axes(*step.kernel);
    step.kernel = clone(*step.kernel);
    verify(*step.kernel);
  }
  return plan_memory(split, std::move(fusion));
}

Program lower(const Kernel& kernel, const Target& target, const Transforms& transforms) {
  const std::optional<Tuning> tuning = apply_transforms(kernel, target, transforms);
  if (!tuning) fail(ErrorKind::usage, "the transforms \"{}\" do not suit {}", to_string(transforms), name_of(kernel));
  Program program = lower_tuned(clone(kernel), target, *tuning);
  verify(program);
  return program;
}

Binary compile(const Kernel& kernel, const Target& target, const Transforms& transforms, Caching caching) {
  const std::string name = name_of(kernel);
  const profile::Span span("compile", name);
  const Program program = legalize(lower(kernel, target, transforms), target);
  verify(program);
  Binary binary{.name = name, .launch = program.launch};
  const std::string module = render_llvm(program, target, binary.name);
  // The module's text is the key, so no change to the stages above can meet a stale entry.
  const std::string key = target.architecture + '\n' + module;
  std::optional<Bytes> cached = caching == Caching::on_disk ? disk_cache::find("kernels", key) : std::nullopt;
  binary.was_cached = cached.has_value();
  binary.program = cached ? std::move(*cached) : run_llvm(module, target, LlvmOutput::program);
  if (caching == Caching::on_disk && !binary.was_cached) disk_cache::save("kernels", key, binary.program);
  return binary;
}

std::string to_llvm(const Kernel& kernel, const Target& target, const Transforms& transforms) {
  return render_llvm(legalize(lower(kernel, target, transforms), target), target, name_of(kernel));
}

std::string to_assembly(const Kernel& kernel, const Target& target, const Transforms& transforms) {
  return std::string(as_text(run_llvm(to_llvm(kernel, target, transforms), target, LlvmOutput::assembly)));
}

std::optional<Transforms> find_searched(const Kernel& kernel, const Target& target, int width) {
  const std::optional<Bytes> text = disk_cache::find("searches", search_key(kernel, target, width));
  std::optional<Transforms> transforms = text ? parse_transforms(as_text(*text)) : std::nullopt;
  return transforms && apply_transforms(kernel, target, *transforms) ? transforms : std::nullopt;
}

void save_searched(const Kernel& kernel, const Target& target, int width, const Transforms& transforms) {
  disk_cache::save("searches", search_key(kernel, target, width), text_bytes(to_string(transforms)));
}

} // namespace baregpu::compiler
