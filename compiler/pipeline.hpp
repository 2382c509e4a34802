#pragma once

#include "base/bytes.hpp"
#include "compiler/program.hpp"
#include "compiler/schedule.hpp"
#include "compiler/tuning.hpp"

/// The whole compiler: schedule() a graph, then choose or search transforms for each kernel, and compile() it.
namespace baregpu::compiler {

Schedule schedule(const Graph& graph);

/// ErrorKind::usage if the transforms do not suit the kernel.
Program lower(const Kernel& kernel, const Target& target, const Transforms& transforms);

/// A kernel that is ready for Device::load.
struct Binary {
  std::string name;
  Bytes program;
  LaunchShape launch;
  bool was_cached = false;
};

enum class Caching { on_disk, none };

Binary compile(const Kernel& kernel, const Target& target, const Transforms& transforms,
               Caching caching = Caching::on_disk);
std::string to_llvm(const Kernel& kernel, const Target& target, const Transforms& transforms);
std::string to_assembly(const Kernel& kernel, const Target& target, const Transforms& transforms);

/// The result of an earlier beam search of this width, from the disk cache.
std::optional<Transforms> find_searched(const Kernel& kernel, const Target& target, int width);
void save_searched(const Kernel& kernel, const Target& target, int width, const Transforms& transforms);

} // namespace baregpu::compiler
