#include "hcq/counter.hpp"

#include "base/bits.hpp"
#include "base/fail.hpp"

#include <algorithm>

namespace baregpu::hcq {
namespace {

constexpr std::uint64_t cell_stride = 64;
constexpr std::uint32_t above_every_value = 0x7fffffff;

std::uint64_t epoch_of(std::uint64_t value) { return value >> Counter::epoch_bits; }
std::uint32_t contents_for(std::uint64_t value) { return low32(value & low_mask(Counter::epoch_bits)) + 1; }

} // namespace

Cell CellPool::take(std::uint32_t value) {
  if (!used_.empty() && progress_.has_passed(used_.front().second)) {
    fresh_.push_back(used_.front().first);
    used_.pop_front();
  }
  if (fresh_.empty()) {
    Allocation& page = *pages_.emplace_back(backend_.allocate(4_KiB, Use::signals));
    for (std::uint64_t offset = 0; offset < 4_KiB; offset += cell_stride) {
      fresh_.push_back({page.window().part(offset, sizeof value), page.address() + offset});
    }
  }
  const Cell cell = fresh_.back();
  fresh_.pop_back();
  cell.window.write32(0, value);
  return cell;
}

void CellPool::fail_damaged(const Cell& cell, std::uint32_t contents) {
  // The likeliest cause is a lost link, which the driver can name.
  backend_.check_health();
  fail(ErrorKind::device_fault, "the signal at {:#x} was overwritten with {:#x}", cell.address, contents);
}

Counter::Counter(CellPool& pool, std::uint64_t initial_value)
    : pool_(pool), known_(initial_value), epochs_{{epoch_of(initial_value), pool.take(contents_for(initial_value))}} {}

std::uint64_t Counter::read() {
  for (std::size_t index = epochs_.size(); index-- > 0;) {
    const Epoch& epoch = epochs_[index];
    const std::uint32_t contents = epoch.cell.window.read32(0);
    if (contents == 0) continue;
    if (contents > contents_for(UINT64_MAX)) pool_.fail_damaged(epoch.cell, contents);
    advance((epoch.number << epoch_bits) + contents - 1);
    break;
  }
  return known_;
}

void Counter::raise(std::uint64_t value) {
  cell_for(value).window.write32(0, contents_for(value));
  pool_.flush();
  advance(value);
}

void Counter::advance(std::uint64_t value) {
  known_ = std::max(known_, value);
  while (epochs_.front().number < epoch_of(known_)) {
    epochs_.front().cell.window.write32(0, above_every_value);
    pool_.flush();
    pool_.give_back(epochs_.front().cell);
    epochs_.erase(epochs_.begin());
  }
}

const Cell& Counter::cell_for(std::uint64_t value) {
  const std::uint64_t number = epoch_of(value);
  auto place = std::ranges::find_if(epochs_, [&](const Epoch& epoch) { return epoch.number >= number; });
  if (place == epochs_.end() || place->number != number) place = epochs_.insert(place, {number, pool_.take(0)});
  return place->cell;
}

Counter::Target Counter::for_signal(std::uint64_t value) { return {cell_for(value).address, contents_for(value)}; }

Counter::Target Counter::for_wait(std::uint64_t value) {
  return value <= known_ ? Target{epochs_.front().cell.address, 0} : for_signal(value);
}

void Counter::release_waiters() {
  for (const Epoch& epoch : epochs_) epoch.cell.window.write32(0, above_every_value);
  pool_.flush();
}

void Counter::give_back_cells() {
  for (const Epoch& epoch : epochs_) pool_.give_back(epoch.cell);
  epochs_.clear();
}

} // namespace baregpu::hcq
