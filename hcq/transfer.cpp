#include "hcq/transfer.hpp"

#include "base/bits.hpp"
#include "hcq/access.hpp"
#include "hcq/engine.hpp"

#include <algorithm>

namespace baregpu::hcq {

Transfer::Transfer(Engine& engine)
    : engine_(engine), staging_(engine.backend().staging()), slot_size_(staging_.stream->slot_size()),
      users_(staging_.stream->slot_count()) {}

void Transfer::copy(std::size_t slot, std::uint64_t destination, std::uint64_t source, std::uint64_t size) {
  list_.clear();
  list_.copy(destination, source, size);
  engine_.queue(Queue::copy).submit(Access::inner(list_), {});
  users_[slot] = engine_.progress().submitted[Queue::copy];
}

void Transfer::upload(std::uint64_t address, ByteView data) {
  for (std::uint64_t offset = 0; offset < data.size(); offset += slot_size_) {
    const ByteView piece = data.subspan(offset, std::min(slot_size_, data.size() - offset));
    const std::size_t slot = std::exchange(next_slot_, (next_slot_ + 1) % users_.size());
    engine_.finish(Queue::copy, users_[slot]);
    staging_.stream->send(slot, piece);
    copy(slot, address + offset, slot_address(slot), piece.size());
  }
}

void Transfer::download(std::uint64_t address, MutableBytes out) {
  const std::uint64_t count = ceil_div(out.size(), slot_size_);
  const auto piece = [&](std::uint64_t index) {
    return out.subspan(index * slot_size_, std::min(slot_size_, out.size() - (index * slot_size_)));
  };
  std::uint64_t started = 0;
  for (std::uint64_t received = 0; received < count; ++received) {
    for (; started < std::min(count, received + users_.size()); ++started) {
      const std::size_t slot = started % users_.size();
      copy(slot, slot_address(slot), address + (started * slot_size_), piece(started).size());
    }
    const std::size_t slot = received % users_.size();
    engine_.finish(Queue::copy, users_[slot]);
    staging_.stream->receive(slot, piece(received));
  }
}

} // namespace baregpu::hcq
