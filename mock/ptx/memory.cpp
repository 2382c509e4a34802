#include "mock/ptx/memory.hpp"

#include <algorithm>

namespace baregpu::mock::ptx {
namespace {

[[noreturn]] void stop_access(Warp& warp, const Step& step, unsigned lane, const Place& place, Use use,
                              FaultCause cause, std::string_view why) {
  static constexpr std::string_view spaces[] = {"generic", "", "global", "constant", "shared", "local", "parameter"};
  stop(warp, step, lane, cause,
       fmt::format("{} {} bytes at {} address {:#x}, {}", use == Use::read ? "reads" : "writes", place.size,
                   spaces[static_cast<int>(place.space)], place.address, why),
       place.address);
}

void complain(Warp& warp, const Step& step, unsigned lane, u64 address, Access access) {
  // One complaint an instruction is enough, and explaining is slow.
  if (!warp.machine->reported.emplace(step.instruction, "").second) return;
  const Complaint complaint = warp.machine->pages.memory().explain(address, access);
  report(warp, step, lane, complaint.rule, complaint.message);
}

std::byte* locate_global(Warp& warp, const Step& step, unsigned lane, const Place& place, Use use) {
  const Access access = use == Use::read ? Access::read : Access::write;
  const Extent* extent = warp.machine->pages.find(place.address, access);
  if (extent == nullptr) extent = fetch_page(warp, step, lane, place.address, access);
  if (extent == nullptr) {
    if (warp.machine->pages.memory().region(place.address).is_flawed) complain(warp, step, lane, place.address, access);
    stop_access(warp, step, lane, place, use, use == Use::read ? FaultCause::unmapped_read : FaultCause::unmapped_write,
                "which is not mapped for that");
  }
  const u64 offset = place.address - extent->start;
  const u64 inside = std::min<u64>(place.size, extent->size - offset);
  if (extent->is_flawed)
    complain(warp, step, lane, place.address, access);
  else if (inside < place.size)
    complain(warp, step, lane, place.address + inside, access);
  if (extent->written != nullptr) {
    u8* marks = extent->written + offset;
    // A structure's padding may come along with what was written.
    if (use != Use::write && std::all_of(marks, marks + inside, [](u8 mark) { return mark == 0; })) {
      complain(warp, step, lane, place.address, Access::read);
    }
    if (use != Use::read) std::fill_n(marks, inside, 1);
  }
  return extent->host + offset;
}

} // namespace

void note_own_ordering(Warp& warp, const Step& /*step*/) { warp.block->log.has_own_ordering = true; }

const Extent* fetch_page(Warp& warp, const Step& step, unsigned lane, u64 address, Access access) {
  Machine& machine = *warp.machine;
  const Extent* extent = machine.pages.fill(address, access);
  if (extent == nullptr) return nullptr;
  const auto& instruction = *step.instruction;
  const auto file = machine.syntax.files.find(instruction.source.file);
  const bool has_source = instruction.source.line != 0 && file != machine.syntax.files.end();
  machine.pages.memory().note_access(address, access,
                                     {instruction.name, instruction.line, warp.block->id, thread_id(warp, lane),
                                      has_source ? file->second : "", instruction.source.line});
  return extent;
}

std::byte* locate(Warp& warp, const Step& step, unsigned lane, Place place, Use use) {
  Machine& machine = *warp.machine;
  place = resolve(machine, place);
  if ((place.address & (place.size - 1)) != 0) {
    stop_access(warp, step, lane, place, use, FaultCause::misaligned, "which is misaligned");
  }
  const auto within = [&](std::byte* start, u64 size) {
    if (fits_within(place.address, place.size, size)) return start + place.address;
    stop_access(warp, step, lane, place, use, FaultCause::out_of_range, fmt::format("but there are only {}", size));
  };
  if (use != Use::read && (place.space == Space::param || place.space == Space::constant)) {
    stop_access(warp, step, lane, place, use, FaultCause::out_of_range, "which is read-only");
  }
  count_traffic(warp, place.space, use, place.size, 1U << lane);
  if (place.space == Space::local) return within(warp.local_of(lane), warp.at(fixed::stack_top)[lane]);
  if (place.space == Space::param) return within(machine.launch.parameters.data(), machine.launch.parameters.size());
  if (place.space != Space::shared) return locate_global(warp, step, lane, place, use);
  std::byte* bytes = within(warp.block->shared.data(), machine.shared_bytes);
  log_shared(warp, {&step, nullptr, low32(place.address), static_cast<u8>(place.size), static_cast<u8>(warp.index),
                    static_cast<u8>(lane), use});
  return bytes;
}

} // namespace baregpu::mock::ptx
