#include "mock/amd/gpu.hpp"

#include "base/bits.hpp"
#include "base/fail.hpp"
#include "hw/amd/discovery.hpp"
#include "mock/amd/nbio.hpp"
#include "mock/amd/psp.hpp"
#include "mock/amd/smu.hpp"

#include <linux/pci_regs.h>

#include <algorithm>
#include <mutex>

namespace baregpu::mock::amd {
namespace {

constexpr unsigned vram_bar = 0;
constexpr unsigned doorbell_bar = 2;
constexpr unsigned register_bar = 5;
constexpr std::uint32_t link_control = ConfigSpace::express_capability + PCI_EXP_LNKCTL;
constexpr std::uint64_t largest_hive = 8;

Variant variant_of(const Options& options) {
  if (options.has_fault("kicker")) return Variant::kicker;
  return options.has_fault("rlc-1") ? Variant::second_rlc : Variant::usual;
}

CardDescription describe(const Spec& spec, const Options& options) {
  const bool is_rdna = spec.generation.is_rdna;
  const Variant variant = variant_of(options);
  const std::array revisions{spec.revision, spec.kicker_revision, spec.second_rlc_revision};
  const std::uint64_t whole_vram = std::bit_ceil(spec.vram_size);
  return {
      .vendor = 0x1002,
      .device = variant == Variant::kicker ? spec.kicker_device_id : spec.device_id,
      .subsystem_vendor = 0x1002,
      .revision = revisions[static_cast<unsigned>(variant)],
      .class_code = is_rdna ? 0x030000U : 0x120000U,
      .bars = {{vram_bar, is_rdna ? 256_MiB : whole_vram, true, whole_vram},
               {doorbell_bar, 2_MiB, true},
               {register_bar, is_rdna ? 1_MiB : 2_MiB}},
      .link_generation = static_cast<std::uint8_t>(spec.versions.gc.major == 11 ? 4 : 5),
      .function_level_reset = is_rdna ? ResetEffect::absent : ResetEffect::kills,
      .secondary_bus_reset = is_rdna ? ResetEffect::works : ResetEffect::kills,
  };
}

class Gpu;

/// The cards of all hosts that are in hives. Each host may have its own thread.
struct Hives {
  std::mutex mutex;
  std::vector<Gpu*> members;
};

Hives& hives() {
  // Never destroyed, since a static object may hold a card.
  static auto* const all = new Hives;
  return *all;
}

class Gpu final : public Card, public ChecksBuffers {
public:
  Gpu(const Spec& spec, CardDescription description, CardSetup setup)
      : Card(std::move(description), std::move(setup)),
        board_{.card = *this,
               .buffers = buffer_checker(),
               .spec = spec,
               .instances = list_instances(spec, options().has_fault("harvested")),
               .catalog = Catalog(spec, variant_of(options()), firmware()),
               .vram = Vram(*this, spec.vram_size),
               .reset = [this] { after(1ns, [this] { ask_for_reset(); }); },
               .hive = join_hive(spec),
               .find_node = [this](unsigned node) { return find_node(node); },
               .asic_of = asic_of} {
    if (options().has_fault("aspm")) config().write(link_control, 2, PCI_EXP_LNKCTL_ASPM_L1);
    if (options().has_fault("dirty-vram")) board_.vram.start_dirty(options().seed);
    // amdgpu reads the size from the VBIOS, or assumes 280 MiB on the boards that have none.
    const std::uint64_t kept = spec.generation.is_rdna ? random().between(16, 64) * 1_MiB : 280_MiB;
    board_.firmware_area = {spec.vram_size - kept, spec.vram_size};
    power_on(std::chrono::milliseconds(
        std::min<std::uint64_t>(options().fault_number("slow-boot", 1500).value_or(0), std::uint64_t{1} << 32)));
    enter_start_state(options().start);
    if (!options().has_fault("hive")) return;
    const std::scoped_lock lock(hives().mutex);
    hives().members.push_back(this);
  }

  ~Gpu() override {
    const std::scoped_lock lock(hives().mutex);
    std::erase(hives().members, this);
  }

private:
  static Asic* asic_of(Card& card) {
    auto* gpu = dynamic_cast<Gpu*>(&card);
    return gpu != nullptr && gpu->is_link_up() && !gpu->in_reset_ ? gpu->asic_.get() : nullptr;
  }

  /// The cards on this host that are in a hive, by node.
  std::vector<Gpu*> hive() {
    const std::scoped_lock lock(hives().mutex);
    std::vector<Gpu*> members;
    for (Gpu* gpu : hives().members) {
      if (&gpu->host() == &host()) members.push_back(gpu);
    }
    return members;
  }

  Asic* find_node(unsigned node) {
    for (Gpu* member : hive()) {
      if (member->board_.hive.node == node) return asic_of(*member);
    }
    return nullptr;
  }

  Hive join_hive(const Spec& spec) {
    const std::uint64_t size = options().fault_number("hive", largest_hive).value_or(1);
    const std::uint64_t node = options().has_fault("hive") ? hive().size() : 0;
    if (size > largest_hive || node >= size) {
      fail(ErrorKind::usage, "a hive has 1 to {} cards, and this would be card {} of {}", largest_hive, node + 1, size);
    }
    return {low32(size), low32(node), std::bit_ceil(spec.vram_size)};
  }

  /// A hive resets only when all of its cards have been asked to.
  void ask_for_reset() {
    if (board_.hive.size == 1) return reset_by_firmware();
    wants_reset_ = true;
    const std::vector<Gpu*> members = hive();
    if (members.size() == board_.hive.size && std::ranges::all_of(members, &Gpu::wants_reset_)) {
      for (Gpu* member : members) member->reset_by_firmware();
      return;
    }
    after(400ms, [this] {
      if (wants_reset_) report().violation("hive-reset", "only part of the XGMI hive was asked to reset");
    });
  }

  void power_on(Duration boot_time) {
    asic_.reset();
    asic_ = std::make_unique<Asic>(board_);
    if (boot_time == Duration{}) return finish_boot();
    after(boot_time, [this] { finish_boot(); });
  }

  void finish_boot() {
    const std::uint64_t offset = board_.spec.vram_size - hw::amd::discovery::DISCOVERY_TMR_OFFSET;
    board_.vram.store(offset, build_discovery_table(board_.spec, board_.instances));
    asic_->nbio->finish_board_boot();
    asic_->psp->finish_board_boot();
  }

  void enter_start_state(std::string_view state) {
    const bool psp_hung = state == "psp-hung" || state == "hung";
    const bool smu_hung = state == "smu-hung" || state == "hung";
    if (state == "psp-only") asic_->psp->start_secure_os();
    if (state == "smu-only") asic_->smu->start();
    if (state != "amdgpu" && !psp_hung && !smu_hung) return;
    asic_->nbio->leave_as_amdgpu_does();
    asic_->psp->leave_as_amdgpu_does();
    asic_->smu->leave_as_amdgpu_does();
    if (psp_hung) asic_->psp->hang();
    if (smu_hung) asic_->smu->hang();
    ++board_.owner;
  }

  void reset_chip() {
    cancel_events();
    board_.vram.clear();
    power_on(std::chrono::milliseconds(random().between(60, 100)));
  }

  void reset_by_firmware() {
    log_access("reset mode1");
    wants_reset_ = false;
    if (options().has_fault("mode1-ignored")) return;
    reset_chip();
    in_reset_ = true;
    after(20ms, 50ms, [this] { in_reset_ = false; });
  }

  void on_reset(bus::ResetMethod /*method*/) override {
    log_access("reset bus");
    in_reset_ = false;
    reset_chip();
  }

  void on_config_changed() override {
    if (was_master_ && !config().is_bus_master()) ++board_.owner;
    was_master_ = config().is_bus_master();
  }

  bool answers(unsigned bar, std::uint64_t offset, std::uint64_t size) {
    if (in_reset_) {
      report().warning("access-in-reset", "the chip is touched during a mode-1 reset, which amdgpu avoids");
      return false;
    }
    if (bar == vram_bar || (offset % 4 == 0 && size % 4 == 0)) return true;
    report().violation("unaligned-register", "{} bytes at {:#x} in BAR {} are not whole registers", size, offset, bar);
    return false;
  }

  void on_read(unsigned bar, std::uint64_t offset, MutableBytes out) override {
    const bool is_dozing =
        (config().read(link_control, 2) & PCI_EXP_LNKCTL_ASPM_L1) != 0 && options().has_fault("aspm");
    if (!answers(bar, offset, out.size()) || bar == doorbell_bar || (is_dozing && random().below(8) == 0)) {
      std::ranges::fill(out, std::byte{0xff});
    } else if (bar == vram_bar) {
      asic_->nbio->read_vram(offset, out);
    } else {
      for (std::uint64_t done = 0; done < out.size(); done += 4) {
        store(out, done, asic_->registers.read(low32((offset + done) / 4)));
      }
    }
  }

  void on_write(unsigned bar, std::uint64_t offset, ByteView data) override {
    if (!answers(bar, offset, data.size())) return;
    if (bar == vram_bar) return asic_->nbio->write_vram(offset, data);
    if (bar == doorbell_bar) return asic_->nbio->write_doorbell(offset, data);
    for (std::uint64_t done = 0; done < data.size(); done += 4) {
      asic_->nbio->write_register(low32((offset + done) / 4), load<std::uint32_t>(data, done));
    }
  }

  std::byte* bar_pointer(unsigned bar, std::uint64_t offset) override {
    if (bar != vram_bar || in_reset_ || offset >= board_.firmware_area.start) return nullptr;
    // A peer comes in through HDP as the CPU does, so it sees the CPU's writes.
    if (board_.vram.is_stale(align_down(offset, bus::dma_page_size), bus::dma_page_size)) board_.vram.flush();
    return board_.vram.writable(offset, 1);
  }

  Board board_;
  std::unique_ptr<Asic> asic_;
  bool in_reset_ = false;
  bool wants_reset_ = false;
  bool was_master_ = false;
};

} // namespace

std::unique_ptr<Card> make_gpu(const Spec& spec, CardSetup setup) {
  CardDescription description = describe(spec, setup.options);
  return std::make_unique<Gpu>(spec, std::move(description), std::move(setup));
}

} // namespace baregpu::mock::amd
