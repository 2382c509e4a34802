#include "workbench/stages.hpp"

#include "base/fail.hpp"
#include "base/text.hpp"

#include <algorithm>
#include <exception>

namespace baregpu::workbench {
namespace {

struct Sequence {
  std::string_view chips;
  std::string_view stages;

  /// Nothing if it has no such stage.
  std::optional<std::size_t> position(std::string_view stage) const {
    const auto all = split(stages, ' ');
    const auto found = std::ranges::find(all, stage);
    return found == all.end() ? std::nullopt : std::optional<std::size_t>(found - all.begin());
  }
  std::string_view last() const { return stages.substr(stages.rfind(' ') + 1); }
};

constexpr Sequence sequences[] = {
    {"AMD", "discovery firmware state reset soc gmc ih psp smu gfx queues"},
    {"Ampere and Ada", "identify firmware board fwsec booter gsp memory graphics channels"},
    {"Hopper and Blackwell", "identify firmware board fsp fmc gsp memory graphics channels"},
};

/// The first of the candidates that has the stage.
const Sequence& sequence_with(std::string_view stage, std::span<const Sequence> candidates) {
  std::vector<std::string> lists;
  for (const Sequence& sequence : candidates) {
    if (sequence.position(stage)) return sequence;
    lists.push_back(fmt::format("for {}: {}", sequence.chips, sequence.stages));
  }
  fail(ErrorKind::usage, "the boot has no stage '{}'; the stages are, {}", stage, join(lists, "; "));
}

/// Not an Error, so that no driver takes it for a failure of its own.
struct Stop : std::exception {};

} // namespace

void require_known_stage(std::string_view stage) { sequence_with(stage, sequences); }

std::optional<Device> boot_until(std::string_view stage, FunctionRef<Device(const bus::StageObserver&)> boot,
                                 const bus::StageObserver& observer, FunctionRef<void(std::string_view)> at_stop) {
  // The stages that finish tell which kind of boot it is.
  std::vector<Sequence> possible(std::begin(sequences), std::end(sequences));
  std::exception_ptr failure;
  const auto should_stop = [&](std::string_view finished) {
    std::erase_if(possible, [&](const Sequence& sequence) { return !sequence.position(finished); });
    BAREGPU_ASSERT(!possible.empty());
    const Sequence& sequence = sequence_with(stage, possible);
    return sequence.position(finished) >= sequence.position(stage) && finished != sequence.last();
  };
  try {
    return boot([&](std::string_view finished, std::string_view detail) {
      if (observer) observer(finished, detail);
      try {
        if (!should_stop(finished)) return;
        at_stop(finished);
      } catch (const Error&) {
        failure = std::current_exception();
      }
      throw Stop();
    });
  } catch (const Stop&) {
    if (failure) std::rethrow_exception(failure);
    return std::nullopt;
  }
}

} // namespace baregpu::workbench
