#include "drivers/am/gpu.hpp"

#include "base/bits.hpp"
#include "base/fail.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "drivers/am/kernel.hpp"

#include <algorithm>
#include <utility>

namespace baregpu::am {
namespace {

/// Timestamps count the reference clock.
constexpr std::uint64_t timestamp_hertz = 100'000'000;

// The unused part of a ring's descriptor page serves for its test.
constexpr std::uint32_t test_word = 1_KiB;
constexpr std::uint32_t test_data = 2_KiB;

} // namespace

void run_stage(std::string_view name, Link* link, const bus::StageObserver& observer, FunctionRef<std::string()> step) {
  std::string detail;
  try {
    try {
      detail = step();
    } catch (const Error& error) {
      if (link != nullptr && error.kind() != ErrorKind::device_lost) link->check();
      throw;
    }
    // Writes to a card that has gone vanish without a sign.
    if (link != nullptr) link->check();
  } catch (const Error& error) {
    throw error.within(fmt::format("boot stage {}", name));
  }
  if (observer) observer(name, detail);
}

Gpu::Gpu(std::unique_ptr<bus::PciFunction> function, std::unique_ptr<Card> card, const Firmware& firmware)
    : function_(std::move(function)), card_(std::move(card)), interrupts_(function_->limits().interrupts), soc_(*card_),
      gmc_(*card_, soc_), ih_(*card_, gmc_.vram()), psp_(*card_, soc_, gmc_.vram()), smu_(*card_),
      smu_table_(gmc_.vram().allocate(Smu::table_size, mm::Reach::visible)), gfx_(*card_, soc_, gmc_, firmware),
      sdma_(*card_, soc_, smu_), health_(*card_, gmc_, ih_, gfx_) {}

Gpu::~Gpu() {
  try {
    close(false);
  } catch (const Error& error) {
    log(LogLevel::debug, "while closing {}: {}", function_->name(), error.what());
  }
}

void Gpu::start_memory() {
  // The page tables are emptied before the card may use the bus again.
  gmc_.start_mm_hubs();
  dma_enabled_ = true;
  card_->link.set_bus_master(true);
}

void Gpu::revive_smu(const Firmware& firmware) {
  if (!firmware.smu || smu_.is_alive()) return;
  try {
    soc_.start();
    start_memory();
    psp_.create_ring();
    psp_.load_smu_alone(firmware);
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::device_lost) throw;
    log(LogLevel::info, "cannot restart the SMU of {}: {}", function_->name(), error.what());
  }
}

void Gpu::start(const Firmware& firmware, const std::optional<FirmwareMemory>& warm,
                const bus::StageObserver& observer) {
  const auto stage = [&](std::string_view name, FunctionRef<std::string()> step) {
    run_stage(name, &card_->link, observer, step);
  };
  stage("soc", [&] {
    if (warm) erase_marks(*card_);
    soc_.start();
    return fmt::format("NBIO {}", to_string(card_->nbio().version()));
  });
  stage("gmc", [&] {
    start_memory();
    return fmt::format("{} of VRAM within the host's reach",
                       format_size(std::min(card_->vram.size(), card_->vram_size)));
  });
  stage("ih", [&] {
    ih_.start(gmc_.dummy_page());
    return std::string(interrupts_ ? "with MSI" : "polled");
  });
  stage("psp", [&]() -> std::string {
    if (warm) {
      psp_.adopt(*warm);
      return "still running";
    }
    psp_.start_secure_os(firmware);
    psp_.create_ring();
    write_record(*card_, firmware.fingerprint(), psp_.load_firmware(firmware));
    return fmt::format("secure OS {:#x}, {} engine images", firmware.secure_os_version, firmware.engines.size());
  });
  stage("smu", [&] {
    const std::string version =
        warm ? "still running" : fmt::format("firmware {:#x}", smu_.start(smu_table_.address()));
    const std::optional<std::uint32_t> megahertz = smu_.raise_clocks();
    return megahertz ? fmt::format("{}, shaders at {} MHz", version, *megahertz) : version;
  });
  stage("gfx", [&] {
    gfx_.wait_until_loaded();
    gmc_.start_gc_hubs();
    if (warm) {
      gfx_.restart_engines();
    } else {
      gfx_.configure();
      if (card_->gc().size() > 1) psp_.join_compute_dies();
      gfx_.start_engines();
      gfx_.enable_clock_gating();
    }
    return fmt::format("{} compute units", info().compute_units);
  });
  stage("queues", [&] {
    const auto make_compute_queue = gfx_.uses_aql() ? make_aql_queue : make_pm4_queue;
    compute_ = make_compute_queue(*card_, gmc_, health_, soc_.compute_doorbell());
    copy_ = make_copy_queue(*card_, gmc_, health_, Soc::sdma_doorbell(0));
    start_queues();
    mark_in_use(*card_);
    return fmt::format("{} and SDMA {}", gfx_.uses_aql() ? "AQL" : "PM4", to_string(card_->sdma_version()));
  });
}

void Gpu::start_queues() {
  health_.forget();
  compute_->ring().reset();
  copy_->ring().reset();
  queues_started_ = true;
  gfx_.start_queue(compute_->ring());
  sdma_.start_queue(copy_->ring());
  test_queue(*compute_, "the compute queue's first command");
  test_queue(*copy_, "the copy queue's first command");
}

void Gpu::test_queue(RingQueue& queue, std::string_view name) {
  constexpr std::uint32_t proof = 0x600d600d;
  Mapping& page = queue.ring().descriptor();
  hcq::Encoding commands;
  queue.release(commands, {page.address() + test_word}, {proof}, false);
  static_assert(hcq::data_slot == 0);
  commands.patch(std::array{page.address() + test_data});
  page.window().write32(test_word, 0);
  page.window().write(test_data, commands.data());
  queue.submit(commands.words(), 0);
  card_->link.wait(2s, name, [&] {
    health_.check();
    return page.window().read32(test_word) == proof;
  });
}

DeviceInfo Gpu::info() const {
  const Chip& chip = card_->chip();
  return {.name = function_->name(),
          .kind = DeviceKind::amd,
          .architecture = std::string(chip.architecture),
          .memory_bytes = card_->vram_size,
          .compute_units = low32(card_->shaders().compute_units * card_->gc().size()),
          .wave_size = chip.wave_size,
          .max_block_size = max_block_size,
          .max_shared_bytes = chip.max_shared_bytes,
          .timestamp_hertz = timestamp_hertz};
}

hcq::QueueBackend& Gpu::queue(Queue queue) { return queue == Queue::compute ? *compute_ : *copy_; }

std::unique_ptr<hcq::Allocation> Gpu::allocate(std::uint64_t size, hcq::Use use) { return gmc_.allocate(size, use); }

std::unique_ptr<hcq::Allocation> Gpu::map_peer(hcq::Allocation& other) {
  const auto* mapping = dynamic_cast<const Mapping*>(&other);
  return mapping == nullptr ? nullptr : gmc_.map_peer(*mapping);
}

hcq::Staging Gpu::staging() {
  if (!staging_stream_) staging_stream_ = function_->open_staging();
  if (!staging_mapping_) staging_mapping_ = gmc_.map(staging_stream_->segments());
  return {staging_stream_.get(), staging_mapping_->address()};
}

std::shared_ptr<hcq::LoadedKernel> Gpu::load(const Device& device, ByteView program, std::string_view name) {
  auto kernel = std::make_shared<Kernel>(device, CodeObject(program, name, card_->chip()), name, card_->chip());
  health_.name_kernel({kernel->entry_address()}, kernel->name);

  const std::uint64_t wave_bytes = std::uint64_t{kernel->private_bytes()} * kernel->wave_size();
  if (wave_bytes == 0) return kernel;
  kernel->scratch = scratch_.lock();
  if (!kernel->scratch) scratch_ = kernel->scratch = std::make_shared<Scratch>();
  if (kernel->scratch->wave_bytes < wave_bytes) {
    Scratch larger = allocate_scratch(*card_, device, wave_bytes);
    compute_->use_scratch(device, larger);
    *kernel->scratch = std::move(larger);
  }
  return kernel;
}

void Gpu::idle(Duration waited, Duration remaining) {
  // Waking takes longer than a short kernel does. The sleeps are bounded because not every store interrupts.
  if (!interrupts_ || waited < 1ms) {
    clock().idle(waited, remaining);
  } else {
    function_->wait_for_interrupt(std::min<Duration>({waited / 2, remaining, 20ms}));
  }
}

bool Gpu::stop_queues(bool idle) {
  queues_started_ = false;
  sdma_.stop_queue();
  sdma_.reset_engine();
  if ((idle && gfx_.stop_queue(Gfx::Stop::drain)) || gfx_.stop_queue(Gfx::Stop::kill_waves)) return true;
  gfx_.restart_engines();
  return gfx_.stop_queue(Gfx::Stop::kill_waves);
}

void Gpu::recover() {
  try {
    if (!stop_queues(false)) fail(ErrorKind::timeout, "the compute queue does not stop");
    gfx_.restart_engines();
    start_queues();
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::device_lost) throw;
    queues_started_ = false;
    stop_dma();
    std::string outcome = "the card was reset, which lost its memory, and can be opened again";
    try {
      reset(std::array{card_.get()});
    } catch (const Error& reset_error) {
      outcome = reset_error.what();
    }
    fail(ErrorKind::device_lost, "device lost: recovery failed ({}); {}", error.what(), outcome);
  }
}

void Gpu::stop_dma() {
  gmc_.detach();
  if (std::exchange(dma_enabled_, false)) card_->link.set_bus_master(false);
}

void Gpu::close(bool healthy) {
  const bool was_running = queues_started_;
  try {
    // Lowering the clocks under running engines hangs the card.
    if (was_running && stop_queues(healthy)) {
      smu_.release_clocks();
      if (healthy) {
        health_.check();
        mark_clean(*card_);
      }
    }
  } catch (const Error&) {
    stop_dma();
    throw;
  }
  stop_dma();
  if (was_running) card_->link.check();
}

} // namespace baregpu::am
