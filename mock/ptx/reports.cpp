// Faults and findings, with the instruction and the thread that they belong to.
#include "mock/ptx/machine.hpp"

#include <fmt/core.h>

namespace baregpu::mock::ptx {
namespace {

std::string describe(const Warp& warp, const Step& step, std::string_view why) {
  return fmt::format("{:.120}{}: {}", step.instruction->name, source_of(*warp.machine, step), why);
}

} // namespace

std::string source_of(const Machine& machine, const Step& step) {
  const SourceLine& source = step.instruction->source;
  const auto file = machine.syntax.files.find(source.file);
  return source.line != 0 && file != machine.syntax.files.end() ? fmt::format(" ({}:{})", file->second, source.line)
                                                                : "";
}

void stop(const Warp& warp, const Step& step, unsigned lane, FaultCause cause, std::string_view why, u64 address) {
  throw Stopped{
      {cause, address, step.instruction->line, warp.block->id, thread_id(warp, lane), describe(warp, step, why)}};
}

void report(const Warp& warp, const Step& step, unsigned lane, std::string_view rule, std::string_view why,
            bool is_error) {
  if (!warp.machine->reported.emplace(step.instruction, rule).second) return;
  warp.machine->findings.push_back(
      {rule, is_error, step.instruction->line, warp.block->id, thread_id(warp, lane), describe(warp, step, why)});
}

} // namespace baregpu::mock::ptx
