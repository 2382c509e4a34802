#include "hcq/transfer.hpp"

#include "base/bits.hpp"
#include "base/fail.hpp"
#include "drivers/bus/host_memory.hpp"
#include "drivers/bus/staging.hpp"
#include "hcq/access.hpp"
#include "hcq/engine.hpp"

#include <algorithm>

namespace baregpu::hcq {
namespace {

template <typename Byte> std::span<Byte> piece_at(std::span<Byte> bytes, std::uint64_t offset, std::uint64_t size) {
  return bytes.subspan(offset, std::min(size, bytes.size() - offset));
}

class SlotTransfer final : public Transfer, public StagingSlots {
public:
  SlotTransfer(Engine& engine, bus::SlotStream& stream, std::uint64_t address)
      : engine_(engine), stream_(stream), address_(address), slot_size_(stream.slot_size()),
        users_(stream.slot_count()) {}

  void upload(std::uint64_t address, ByteView data) override {
    follow_compute();
    for (std::uint64_t offset = 0; offset < data.size(); offset += slot_size_) {
      const ByteView piece = piece_at(data, offset, slot_size_);
      const std::size_t slot = std::exchange(next_slot_, (next_slot_ + 1) % users_.size());
      engine_.finish(Queue::copy, users_[slot]);
      stream_.send(slot, piece);
      copy(slot, address + offset, slot_address(slot), piece.size());
    }
  }

  void download(std::uint64_t address, MutableBytes out) override {
    follow_compute();
    const std::uint64_t count = ceil_div(out.size(), slot_size_);
    std::uint64_t started = 0;
    for (std::uint64_t received = 0; received < count; ++received) {
      for (; started < std::min(count, received + users_.size()); ++started) {
        const std::size_t slot = started % users_.size();
        const std::uint64_t offset = started * slot_size_;
        copy(slot, slot_address(slot), address + offset, piece_at(out, offset, slot_size_).size());
      }
      const std::size_t slot = received % users_.size();
      engine_.finish(Queue::copy, users_[slot]);
      stream_.receive(slot, piece_at(out, received * slot_size_, slot_size_));
    }
  }

  StagingSlots* slots() override { return bus::host_bytes_of(stream_).empty() ? nullptr : this; }
  std::size_t slot_count() const override { return users_.size(); }
  std::uint64_t slot_size() const override { return slot_size_; }

  MutableBytes acquire(std::size_t slot) override {
    engine_.finish(Queue::copy, users_[slot]);
    return bus::host_bytes_of(stream_).subspan(slot * slot_size_, slot_size_);
  }

  void send(std::size_t slot, std::uint64_t offset, const Buffer& destination) override {
    BAREGPU_ASSERT(fits_within(offset, destination.size(), slot_size_));
    if (engine_.observer()) engine_.observer()->written(destination.address(), destination.size());
    follow_compute();
    copy(slot, destination.address(), slot_address(slot) + offset, destination.size());
    engine_.note_upload();
  }

private:
  std::uint64_t slot_address(std::size_t slot) const { return address_ + (slot * slot_size_); }

  void follow_compute() {
    engine_.queue(Queue::copy).follow(engine_.queue(Queue::compute), engine_.progress().submitted[Queue::compute]);
  }

  void copy(std::size_t slot, std::uint64_t destination, std::uint64_t source, std::uint64_t size) {
    engine_.queue(Queue::copy).submit_raw([&](QueueBackend& queue, Encoding& out) {
      queue.barrier(out);
      queue.copy(out, {destination}, {source}, size);
    });
    users_[slot] = engine_.progress().submitted[Queue::copy];
  }

  Engine& engine_;
  bus::SlotStream& stream_;
  std::uint64_t address_;
  std::uint64_t slot_size_;
  /// The last submission that uses each slot.
  std::vector<std::uint64_t> users_;
  std::size_t next_slot_ = 0;
};

class PacedTransfer final : public Transfer {
public:
  PacedTransfer(Engine& engine, bus::PacedStream& stream, std::uint64_t address)
      : engine_(engine), stream_(stream), address_(address) {}

  void upload(std::uint64_t address, ByteView data) override {
    in_batches(address, data, &bus::PacedStream::upload, true);
  }
  void download(std::uint64_t address, MutableBytes out) override {
    in_batches(address, out, &bus::PacedStream::download, false);
  }

private:
  using Steps = std::span<const bus::PacedStream::Step>;

  template <typename View, typename Method>
  void in_batches(std::uint64_t address, View bytes, Method move, bool is_upload) {
    // Keeps a list of steps to a few pages.
    constexpr std::uint64_t batch_size = 32_MiB;
    for (std::uint64_t offset = 0; offset < bytes.size(); offset += batch_size) {
      engine_.finish(engine_.progress().submitted, false);
      const auto start = [&](Steps steps) { submit(steps, address + offset, is_upload); };
      const auto check = [&] { engine_.backend().check_health(); };
      (stream_.*move)(piece_at(bytes, offset, batch_size), {start, check});
    }
  }

  void submit(Steps steps, std::uint64_t address, bool is_upload) {
    engine_.queue(Queue::copy).submit_raw([&](QueueBackend& queue, Encoding& out) {
      for (const bus::PacedStream::Step& step : steps) {
        const Value near{address_ + step.offset};
        const Value far{std::exchange(address, address + step.size)};
        queue.poll(out, {address_ + step.ready.offset}, {step.ready.value}, Compare::equal);
        // The staging memory is uncached, so the later steps have nothing stale to drop.
        if (&step == steps.data()) queue.barrier(out);
        queue.copy(out, is_upload ? far : near, is_upload ? near : far, step.size);
        queue.release(out, {address_ + step.done.offset}, {step.done.value}, false);
      }
    });
  }

  Engine& engine_;
  bus::PacedStream& stream_;
  std::uint64_t address_;
};

} // namespace

bool lend_staging(const Device& device, FunctionRef<void(StagingSlots&)> use) {
  Engine& engine = *Access::inner(device);
  return engine.call([&] {
    StagingSlots* slots = engine.transfer().slots();
    if (slots != nullptr) use(*slots);
    return slots != nullptr;
  });
}

std::unique_ptr<Transfer> make_transfer(Engine& engine) {
  const auto [stream, address] = engine.backend().staging();
  if (auto* paced = dynamic_cast<bus::PacedStream*>(stream))
    return std::make_unique<PacedTransfer>(engine, *paced, address);
  return std::make_unique<SlotTransfer>(engine, dynamic_cast<bus::SlotStream&>(*stream), address);
}

} // namespace baregpu::hcq
