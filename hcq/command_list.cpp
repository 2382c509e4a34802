#include "base/bits.hpp"
#include "base/fail.hpp"
#include "hcq/access.hpp"
#include "hcq/backend.hpp"

#include <algorithm>

namespace baregpu {
namespace {

using hcq::Access;
using hcq::Script;
using hcq::Value;
using Verb = Script::Verb;

constexpr std::uint64_t slot_limit = 1 << 20;

template <typename T> std::uint32_t keep(std::vector<std::shared_ptr<T>>& kept, const std::shared_ptr<T>& object) {
  if (kept.empty() || kept.back() != object) kept.push_back(object);
  return low32(kept.size() - 1);
}

/// Keeps the buffer that an operand names, or counts its slot.
void note(Script& script, const Operand& operand) {
  if (const Buffer* buffer = Access::buffer_of(operand)) {
    if (!*buffer) fail(ErrorKind::usage, "a command names a Buffer that was never allocated");
    keep(script.blocks, Access::inner(*buffer));
  } else if (const std::uint64_t needed = Access::slots_needed(operand); needed > script.user_slot_count) {
    if (needed > slot_limit) fail(ErrorKind::usage, "slot {} is past the limit of {} slots", needed - 1, slot_limit);
    script.user_slot_count = low32(needed);
  }
}

[[gnu::always_inline]] inline Value take(Script& script, const Operand& operand) {
  if (Access::buffer_of(operand) != nullptr || Access::slots_needed(operand) != 0) note(script, operand);
  return Access::value_of(operand);
}

/// An operand that is the address of `size` bytes.
Value take_address(Script& script, const Operand& operand, std::string_view verb, std::uint64_t size,
                   std::uint64_t alignment) {
  const Value value = take(script, operand);
  if (const Buffer* buffer = Access::buffer_of(operand); buffer != nullptr && buffer->size() < size) {
    fail(ErrorKind::usage, "a {} of {} bytes does not fit a buffer of {}", verb, size, buffer->size());
  }
  if (value.is_constant() && value.constant % alignment != 0) {
    fail(ErrorKind::usage, "a {} needs a multiple of {} as its address, not {:#x}", verb, alignment, value.constant);
  }
  return value;
}

} // namespace

CommandList::CommandList() : script_(std::make_unique<Script>()) {}
CommandList::CommandList(CommandList&&) noexcept = default;
CommandList& CommandList::operator=(CommandList&&) noexcept = default;
CommandList::~CommandList() = default;

CommandList& CommandList::wait(const Signal& signal, Operand value) {
  script_->commands.push_back({Verb::wait, {take(*script_, value)}, keep(script_->timelines, Access::inner(signal))});
  return *this;
}

CommandList& CommandList::signal(const Signal& signal, Operand value) {
  script_->commands.push_back({Verb::signal, {take(*script_, value)}, keep(script_->timelines, Access::inner(signal))});
  return *this;
}

CommandList& CommandList::dispatch(const Kernel& kernel, const Launch& launch, std::span<const Operand> arguments) {
  Script& script = *script_;
  const auto& loaded = Access::inner(kernel);
  if (!loaded->takes_any_arguments && arguments.size() != loaded->parameters.size()) {
    fail(ErrorKind::usage, "kernel {} takes {} arguments, but was given {}", loaded->name, loaded->parameters.size(),
         arguments.size());
  }
  if (launch.block.x == 0 || launch.block.y == 0 || launch.block.z == 0) {
    fail(ErrorKind::usage, "kernel {} was given a block with no threads", loaded->name);
  }
  const std::array grid{take(script, launch.grid.x), take(script, launch.grid.y), take(script, launch.grid.z)};
  for (const Value& count : grid) {
    if (!count.is_constant()) continue;
    if (count.constant == 0) return *this;
    if (count.constant > UINT32_MAX) {
      fail(ErrorKind::usage, "kernel {} was given a grid of {}, which is past 32 bits", loaded->name, count.constant);
    }
  }
  const std::uint32_t first = low32(script.arguments.size());
  for (const Operand& argument : arguments) script.arguments.push_back(take(script, argument));
  script.commands.push_back({Verb::dispatch, grid, keep(script.kernels, loaded), launch.block, launch.shared_bytes,
                             first, low32(arguments.size())});
  return *this;
}

CommandList& CommandList::dispatch(const Kernel& kernel, const Launch& launch,
                                   std::initializer_list<Operand> arguments) {
  return dispatch(kernel, launch, std::span(arguments));
}

CommandList& CommandList::barrier() {
  script_->commands.push_back({Verb::barrier});
  return *this;
}

CommandList& CommandList::copy(Operand destination, Operand source, std::uint64_t size) {
  if (size == 0) return *this;
  const Value to = take_address(*script_, destination, "copy", size, 1);
  const Value from = take_address(*script_, source, "copy", size, 1);
  const std::uint64_t distance = std::max(to.constant, from.constant) - std::min(to.constant, from.constant);
  if (to.slot == from.slot && distance < size) {
    fail(ErrorKind::usage, "a copy of {} bytes overlaps itself: its ranges start {} bytes apart", size, distance);
  }
  script_->commands.push_back({Verb::copy, {to, from, Value{size}}});
  return *this;
}

CommandList& CommandList::write(Operand address, Operand value) {
  script_->commands.push_back({Verb::write, {take_address(*script_, address, "write", 4, 4), take(*script_, value)}});
  return *this;
}

CommandList& CommandList::poll(Operand address, Operand value) {
  script_->commands.push_back({Verb::poll, {take_address(*script_, address, "poll", 4, 4), take(*script_, value)}});
  return *this;
}

CommandList& CommandList::timestamp(Operand address) {
  script_->commands.push_back({Verb::timestamp, {take_address(*script_, address, "timestamp", 16, 32)}});
  return *this;
}

void CommandList::clear() {
  script_->commands.clear();
  script_->arguments.clear();
  script_->blocks.clear();
  script_->kernels.clear();
  script_->timelines.clear();
  script_->user_slot_count = 0;
}

} // namespace baregpu
