#include "mock/core/card_function.hpp"

#include "base/bits.hpp"
#include "base/fail.hpp"
#include "base/text.hpp"
#include "drivers/bus/host_memory.hpp"
#include "mock/core/sparse_memory.hpp"

#include <linux/pci_regs.h>

namespace baregpu::mock {
namespace {

constexpr std::uint64_t largest_dma_buffer = 64_GiB;

} // namespace

class CardFunction::BarHandler final : public bus::WindowHandler {
public:
  BarHandler(CardFunction& function, unsigned index) : function_(function), index_(index) {}
  void read(std::uint64_t offset, MutableBytes out) override { function_.access().read_bar(index_, offset, out); }
  void write(std::uint64_t offset, ByteView data) override { function_.access().write_bar(index_, offset, data); }

private:
  CardFunction& function_;
  unsigned index_;
};

class CardFunction::Memory final : public bus::DmaBuffer, public bus::HostMemory {
public:
  Memory(CardFunction& function, MutableBytes memory, bus::DmaLayout layout, std::unique_ptr<SparseMemory> owned = {})
      : function_(function), memory_(memory), owned_(std::move(owned)) {
    segments_ = function.card_.host().map({
        .memory = memory,
        .writable = !function.card_.options().has_fault("dma-read-only"),
        .owner = &function,
        .scattered = layout == bus::DmaLayout::scattered,
    });
  }
  ~Memory() override {
    if (!function_.killed_) function_.card_.host().unmap(segments_.front().address);
  }

  bus::Window window() override { return bus::Window::over_memory(memory_.data(), memory_.size()); }
  std::span<const bus::DmaSegment> segments() const override { return segments_; }
  MutableBytes host_bytes() override { return memory_; }

private:
  CardFunction& function_;
  MutableBytes memory_;
  std::unique_ptr<SparseMemory> owned_;
  std::vector<bus::DmaSegment> segments_;
};

CardFunction::CardFunction(Card& card, std::string name) : card_(card), name_(std::move(name)) {}
CardFunction::~CardFunction() { kill(); }

void CardFunction::kill() {
  if (std::exchange(killed_, true)) return;
  card_.host().revoke(this);
  card_.release();
}

Card& CardFunction::reach() {
  if (killed_) fail(ErrorKind::device_lost, "{} was taken from this driver", name_);
  return card_;
}

Card& CardFunction::access() {
  if (accesses_left_ && (*accesses_left_)-- <= 1) kill();
  return reach();
}

bus::BusLimits CardFunction::limits() const {
  return {.interrupts = !card_.options().has_fault("no-interrupts"), .shared_bus = &card_.host()};
}

std::uint32_t CardFunction::read_config(std::uint32_t offset, unsigned size) {
  return access().read_config(offset, size);
}

void CardFunction::write_config(std::uint32_t offset, unsigned size, std::uint32_t value) {
  access().write_config(offset, size, value);
}

bus::Window CardFunction::map_bar(unsigned index) {
  const bus::BarInfo info = reach().bar(index);
  if (info.size == 0) fail(ErrorKind::unreachable, "{} has no BAR {}", name_, index);
  if (!bars_.at(index)) bars_[index] = std::make_unique<BarHandler>(*this, index);
  return bus::Window::through(*bars_[index], info.size);
}

bool CardFunction::resize_bar(unsigned index) { return reach().resize_bar(index); }

std::unique_ptr<bus::DmaBuffer> CardFunction::allocate_dma(std::uint64_t size, bus::DmaLayout layout) {
  reach();
  if (size > largest_dma_buffer) {
    fail(ErrorKind::out_of_memory, "{} of DMA memory is more than a mock host gives at once ({})", format_size(size),
         format_size(largest_dma_buffer));
  }
  auto owned = std::make_unique<SparseMemory>(align_up(std::max<std::uint64_t>(size, 1), bus::dma_page_size));
  const MutableBytes memory = owned->bytes();
  return std::make_unique<Memory>(*this, memory, layout, std::move(owned));
}

std::unique_ptr<bus::DmaBuffer> CardFunction::map_dma(MutableBytes memory, bus::DmaLayout layout) {
  return std::make_unique<Memory>(*this, memory, layout);
}

void CardFunction::enable_interrupts() {
  if (limits().interrupts) write_config(ConfigSpace::msi_capability + PCI_MSI_FLAGS, 2, PCI_MSI_FLAGS_ENABLE);
}

bool CardFunction::wait_for_interrupt(Duration timeout) {
  Card& card = reach();
  return try_poll(clock(), timeout, [&] { return card.take_interrupts() != 0; });
}

bool CardFunction::reset(bus::ResetMethod method) { return reach().reset_and_restore(method); }

} // namespace baregpu::mock
