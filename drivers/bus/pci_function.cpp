#include "drivers/bus/pci_function.hpp"

#include "base/bits.hpp"
#include "drivers/bus/host_memory.hpp"
#include "drivers/bus/staging.hpp"

#include <algorithm>

namespace baregpu::bus {
namespace {

class DmaStaging final : public SlotStream, public HostMemory {
public:
  explicit DmaStaging(PciFunction& function)
      : slot_size_(std::clamp(align_down(function.limits().dma_bytes / (2 * slots), dma_page_size), dma_page_size,
                              largest_slot)),
        memory_(function.allocate_dma(slots * slot_size_, DmaLayout::scattered)) {}

  std::size_t slot_count() const override { return slots; }
  std::uint64_t slot_size() const override { return slot_size_; }
  std::span<const DmaSegment> segments() const override { return memory_->segments(); }
  void send(std::size_t slot, ByteView data) override { window(slot).write(0, data); }
  void receive(std::size_t slot, MutableBytes out) override { window(slot).read(0, out); }
  MutableBytes host_bytes() override { return host_bytes_of(*memory_); }

private:
  // Together well inside the 8 MiB of locked memory that Linux allows an ordinary user by default.
  static constexpr std::size_t slots = 4;
  static constexpr std::uint64_t largest_slot = 512_KiB;

  Window window(std::size_t slot) { return memory_->window().part(slot * slot_size_, slot_size_); }

  std::uint64_t slot_size_;
  std::unique_ptr<DmaBuffer> memory_;
};

} // namespace

std::unique_ptr<StagingStream> PciFunction::open_staging() { return std::make_unique<DmaStaging>(*this); }

} // namespace baregpu::bus
