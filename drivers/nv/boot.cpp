#include "drivers/nv/boot.hpp"

#include "base/bits.hpp"
#include "base/fail.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "drivers/nv/graphics.hpp"
#include "hw/nv/falcon.hpp"
#include "hw/nv/registers.hpp"

#include <utility>

namespace baregpu::nv {
namespace {

/// Whether firmware has been given work by a driver that died, and WPR2 is not up only because that is unfinished.
bool is_being_booted(const Card& card, const Chip& chip) {
  using namespace hw::nv;
  if (chip.traits.boot_path == fw::GspBootPath::fsp) {
    const auto is_busy = [&](std::uint32_t head, std::uint32_t tail) { return card.read(head) != card.read(tail); };
    return is_busy(NV_PFSP_QUEUE_HEAD(0), NV_PFSP_QUEUE_TAIL(0)) || is_busy(NV_PFSP_MSGQ_HEAD(0), NV_PFSP_MSGQ_TAIL(0));
  }
  // NVIDIA's driver also waits for this falcon to halt. One that was reset and never started does not.
  const auto has_halted = [&] {
    return card.read(NV_PGSP_BASE + NV_PFALCON_FALCON_CPUCTL, NV_PFALCON_FALCON_CPUCTL_HALTED) != 0;
  };
  static_cast<void>(try_poll(card.clock(), 2s, has_halted));
  return is_wpr2_up(card);
}

/// A card that we booted, with GSP as its resource manager.
class GspResources final : public Resources {
public:
  explicit GspResources(std::unique_ptr<bus::PciFunction> function)
      : card_(std::move(function)), chip_(identify(card_)) {}

  ~GspResources() override {
    try {
      close();
    } catch (const std::exception& error) {
      log(LogLevel::info, "while dropping {}: {}", chip_.name, error.what());
    }
  }

  void start(const fw::Source& source, const bus::StageObserver& observer) {
    observer("identify", fmt::format("{}, sm_{}", chip_.name, chip_.family.sm));
    stage_gsp(source, observer);
    gsp_->start(observer);

    inventory_ = take_inventory(*gsp_, chip_, vram_size(card_));
    inventory_.gpu.name = card_.function().name();
    memory_.emplace(card_, chip_, inventory_.vram_start, inventory_.vram_end);
    observer("memory", fmt::format("{} free, BAR1 of {}, MMU v{}", format_size(gpu().memory_bytes),
                                   format_size(card_.vram().size()), chip_.traits.mmu_version));
    graphics_.emplace(*gsp_, chip_, inventory_, *memory_).set_up();
    observer("graphics", fmt::format("{} SMs, golden context made", gpu().sm_count));
  }

  const Gpu& gpu() const override { return inventory_.gpu; }
  Clock& clock() override { return card_.clock(); }

  std::unique_ptr<hcq::Allocation> allocate(std::uint64_t size, hcq::Use use) override {
    return memory_->allocate(size, use);
  }

  std::unique_ptr<hcq::Allocation> map_peer(hcq::Allocation& other) override {
    const auto* mapping = dynamic_cast<const Mapping*>(&other);
    return mapping == nullptr ? nullptr : memory_->map_peer(*mapping);
  }

  hcq::Staging staging() override {
    if (!staging_) staging_ = card_.function().open_staging();
    if (!staging_mapping_) staging_mapping_ = memory_->map(staging_->segments());
    return {staging_.get(), staging_mapping_->address()};
  }

  /// BAR1 goes through the L2 cache that the engines use, so only the processor's own buffers need emptying.
  void flush_host_access() override {
    bus::memory_barrier();
    card_.function().flush();
  }

  ChannelPorts open_channels(std::uint64_t compute_ring, std::uint64_t copy_ring) override {
    return graphics_->open_channels(compute_ring, copy_ring);
  }

  void close_channels() override {
    graphics_->close_channels();
    gsp_->clear_fault();
  }

  void ring_doorbell(std::uint32_t token) override {
    card_.write(hw::nv::NV_VIRTUAL_FUNCTION_FULL_PHYS_OFFSET_BASE + hw::nv::NV_VIRTUAL_FUNCTION_DOORBELL, token);
    card_.function().flush();
  }

  std::optional<std::string> fault() override { return gsp_->fault(); }
  Gsp* gsp() override { return &*gsp_; }
  std::optional<std::uint64_t> free_vram() override { return memory_->vram().free_bytes(); }

  void close() override {
    if (!gsp_ || std::exchange(closed_, true)) return;
    try {
      if (graphics_) graphics_->free_objects();
    } catch (const Error& error) {
      // The unload frees what is left, or else the reset does.
      log(LogLevel::info, "while closing {}: {}", chip_.name, error.what());
    }
    if (memory_) memory_->retire();
    gsp_->stop();
  }

private:
  void stage_gsp(const fw::Source& source, const bus::StageObserver& observer) {
    const BootTraits& traits = chip_.traits;
    const fw::GspFirmware firmware(source, traits.firmware_folder, traits.signature_family, traits.boot_path);
    const std::uint64_t dma_bytes = card_.function().limits().dma_bytes;
    if (dma_bytes < firmware.image.size() + 8_MiB) {
      fail(ErrorKind::unsupported, "GSP boots from host memory, and this bus offers only {}", format_size(dma_bytes));
    }
    observer("firmware", fmt::format("{}, image of {}", fw::gsp_version, format_size(firmware.image.size())));

    // An earlier owner's GSP may still be writing to addresses that are about to become ours.
    card_.set_bus_master(false);
    wait_for_board_firmware(card_, chip_);
    std::string found = "found idle";
    if (is_wpr2_up(card_)) {
      found = fmt::format("WPR2 was up, and a {} removed it", reset_card(card_, chip_));
    } else if (is_being_booted(card_, chip_)) {
      found = fmt::format("a boot was under way, and a {} ended it", reset_card(card_, chip_));
    }
    observer("board", fmt::format("{} of VRAM, {}", format_size(vram_size(card_)), found));
    gsp_.emplace(card_, chip_, firmware);
  }

  Card card_;
  Chip chip_;
  std::optional<Gsp> gsp_;
  Inventory inventory_;
  std::optional<MemoryManager> memory_;
  std::optional<Graphics> graphics_;
  std::unique_ptr<bus::StagingStream> staging_;
  std::unique_ptr<Mapping> staging_mapping_;
  bool closed_ = false;
};

} // namespace

std::unique_ptr<hcq::Backend> boot(std::unique_ptr<bus::PciFunction> function, const fw::Source& firmware,
                                   const bus::StageObserver& observer) {
  std::string place = "at the boot stage 'identify'";
  const bus::StageObserver report = [&](std::string_view stage, std::string_view detail) {
    place = fmt::format("after the boot stage '{}'", stage);
    if (observer) observer(stage, detail);
  };
  try {
    auto resources = std::make_unique<GspResources>(std::move(function));
    resources->start(firmware, report);
    auto backend = make_backend(std::move(resources));
    backend->check_health();
    report("channels", "compute and copy");
    return backend;
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::firmware) throw;
    throw error.within(place);
  }
}

} // namespace baregpu::nv
