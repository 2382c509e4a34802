#include "base/bits.hpp"
#include "base/fail.hpp"
#include "drivers/am/gpu.hpp"
#include "fw/amd_discovery.hpp"
#include "fw/amd_firmware.hpp"
#include "fw/source.hpp"
#include "hw/amd/smu.hpp"
#include "hw/regs/gc.hpp"
#include "workbench/amd_faults.hpp"
#include "workbench/drivers.hpp"
#include "workbench/shared_function.hpp"

#include <algorithm>

namespace baregpu::workbench {
namespace {

using namespace hw::amd::gc;
using am::Generation;
using am::Registers;

constexpr std::uint32_t vmid_count = 16;

constexpr std::string_view status_names[] = {
    "MP0_SMN_C2PMSG_33",   "MP0_SMN_C2PMSG_35",   "MP0_SMN_C2PMSG_64",   "MP0_SMN_C2PMSG_81",
    "MPASP_SMN_C2PMSG_33", "MPASP_SMN_C2PMSG_35", "MPASP_SMN_C2PMSG_64", "MPASP_SMN_C2PMSG_81",
    "MP1_SMN_C2PMSG_66",   "MP1_SMN_C2PMSG_82",   "MP1_SMN_C2PMSG_90",   "IH_RB_RPTR",
    "IH_RB_WPTR",          "GRBM_STATUS",         "GRBM_STATUS2",        "CP_STAT",
    "CP_CPC_STATUS",       "CP_CPF_STATUS",       "COMPUTE_PGM_LO",      "COMPUTE_PGM_HI",
    "SDMA0_STATUS_REG",    "SDMA_STATUS_REG",     "SCRATCH_REG6",        "SCRATCH_REG7"};

/// Of the first micro-engine, as each generation's sw_init has them.
struct QueueCounts {
  std::uint32_t pipes;
  std::uint32_t queues;
};
constexpr QueueCounts cdna3_queues{4, 8};
constexpr QueueCounts rdna3_queues{4, 4};
constexpr QueueCounts rdna4_queues{2, 4};

bool belongs_to_a_queue(std::string_view name) {
  return name.starts_with("CP_HQD_") || name.starts_with("CP_MQD_") || name.starts_with("COMPUTE_") ||
         name == "SPI_COMPUTE_QUEUE_RESET";
}

void with_bank(const Registers& gc, const Bank& bank, FunctionRef<void()> action) {
  gc.write({{GRBM_GFX_CNTL__MEID, bank.engine},
            {GRBM_GFX_CNTL__PIPEID, bank.pipe},
            {GRBM_GFX_CNTL__QUEUEID, bank.queue},
            {GRBM_GFX_CNTL__VMID, bank.vmid}});
  action();
  gc.write(regGRBM_GFX_CNTL, 0);
}

std::uint64_t read_pair(const Registers& block, const am::Register& low, const am::Register& high) {
  const std::uint32_t first = block.read(low);
  return join32(block.read(high), first);
}

std::optional<Ring> selected_compute_ring(const Registers& gc, const Bank& bank) {
  const std::uint64_t address = read_pair(gc, regCP_HQD_PQ_BASE, regCP_HQD_PQ_BASE_HI) << 8;
  if (address == 0) return std::nullopt;
  Ring ring{.name = fmt::format("compute {}.{}.{}", bank.engine, bank.pipe, bank.queue),
            .format = gc.read(CP_HQD_AQL_CONTROL__CONTROL0) != 0 ? PacketFormat::aql : PacketFormat::pm4,
            .active = gc.read(CP_HQD_ACTIVE__ACTIVE) != 0,
            .vmid = gc.read(CP_HQD_VMID__VMID),
            .address = address,
            .size = std::uint64_t{2} << std::min(gc.read(CP_HQD_PQ_CONTROL__QUEUE_SIZE), 31U)};
  ring.read = gc.read(regCP_HQD_PQ_RPTR) % ring.size;
  ring.write = read_pair(gc, regCP_HQD_PQ_WPTR_LO, regCP_HQD_PQ_WPTR_HI);
  return ring;
}

/// `queue` starts the names of its registers. All queues have their fields where the `model` queue has.
std::optional<Ring> copy_ring(const Registers& engine, std::string name, std::string_view queue,
                              std::string_view model) {
  const auto find = [&](std::string_view prefix, std::string_view suffix) -> const am::Register& {
    return *engine.table().find(fmt::format("{}_{}", prefix, suffix));
  };
  const auto read64 = [&](const std::string& low) {
    return read_pair(engine, find(queue, low), find(queue, low + "_HI"));
  };
  const std::uint64_t address = read64("RB_BASE") << 8;
  const std::uint32_t control = engine.read(find(queue, "RB_CNTL"));
  const auto field = [&](std::string_view wanted) {
    return engine.decode(*engine.table().find(find(model, "RB_CNTL"), wanted), control);
  };
  if (address == 0 || field("RB_SIZE") == 0) return std::nullopt;
  Ring ring{.name = std::move(name),
            .format = PacketFormat::sdma,
            .active = field("RB_ENABLE") != 0,
            .vmid = field("RB_VMID"),
            .address = address,
            .size = std::uint64_t{1} << field("RB_SIZE")};
  ring.read = read64("RB_RPTR") / 4 % ring.size;
  ring.write = read64("RB_WPTR") / 4;
  return ring;
}

class AmdProbe final : public Probe {
public:
  explicit AmdProbe(std::shared_ptr<SharedFunction> function) : function_(std::move(function)), card_(*function_) {}

  Identity identity() const override { return {"amd", std::string(card_.chip().architecture)}; }

  CardState find_state() override {
    constexpr CardState states[] = {CardState::cold, CardState::clean, CardState::dirty, CardState::foreign};
    am::BootRecord record;
    const CardState state = states[static_cast<std::size_t>(am::find_state(card_, record))];
    has_graphics_power_ = state == CardState::clean || state == CardState::dirty;
    is_cold_ = state == CardState::cold;
    return state;
  }

  void note_stage(std::string_view stage) override {
    if (stage == "reset") has_graphics_power_ = false;
    if (stage == "gfx") has_graphics_power_ = true;
    if (stage == "reset" || stage == "psp") is_cold_ = stage == "reset";
  }

  const runtime::RegisterMap& registers() override {
    if (registers_.all().empty()) registers_ = runtime::RegisterMap::amd(discovery());
    return registers_;
  }

  std::string_view hazard(const NamedRegister& named) override {
    return named.unit.starts_with("gc") ? graphics_hazard() : std::string_view();
  }

  std::uint32_t read(const NamedRegister& named, const std::optional<Bank>& bank) override {
    std::uint32_t value = 0;
    access(named, bank, [&] { value = card_.link.read(named.offset / 4); });
    return value;
  }

  void write(const NamedRegister& named, const std::optional<Bank>& bank, std::uint32_t value) override {
    access(named, bank, [&] { card_.link.write(named.offset / 4, value); });
    card_.link.check();
  }

  std::span<const std::string_view> status_registers() const override { return status_names; }

  PageWalker page_tables(const SpaceChoice& choice) override {
    if (choice.root) fail(ErrorKind::usage, "an AMD card's registers name its page tables: choose them by VMID");
    if (choice.vmid >= vmid_count) fail(ErrorKind::usage, "the VMIDs are 0 to {}", vmid_count - 1);
    std::vector<const Registers*> hubs{&card_.mmhub().front()};
    if (graphics_hazard().empty()) hubs.insert(hubs.begin(), &card_.gc().front());
    for (const Registers* hub : hubs) {
      if (auto space = address_space(*hub, choice.vmid)) {
        return {std::move(*space), [this](Place place, MutableBytes out) { return read_memory(place, out); }};
      }
    }
    fail(ErrorKind::unsupported, "VMID {} has no page tables in any hub that can be read", choice.vmid);
  }

  Dialect dialect() const override { return {.graphics_core = card_.chip().gc}; }

  std::vector<Ring> rings() override {
    if (!graphics_hazard().empty()) fail(ErrorKind::unsupported, "the queues cannot be read: {}", graphics_hazard());
    std::vector<Ring> found;
    const auto add = [&](std::optional<Ring> ring) {
      if (ring) found.push_back(std::move(*ring));
    };
    const Registers& gc = card_.gc().front();
    for (Bank bank; bank.pipe < queue_counts().pipes; ++bank.pipe) {
      for (bank.queue = 0; bank.queue < queue_counts().queues; ++bank.queue) {
        with_bank(gc, bank, [&] { add(selected_compute_ring(gc, bank)); });
      }
    }
    for (const Registers& engine : card_.sdma()) {
      unsigned index = 0;
      for (const std::string_view queue : {"SDMA_GFX", "SDMA_PAGE", "SDMA_RLC0", "SDMA_RLC1"}) {
        add(copy_ring(engine, fmt::format("copy {}.{}", engine.instance(), index++), queue, "SDMA_GFX"));
      }
    }
    if (card_.sdma().empty()) {
      add(copy_ring(gc, "copy 0.0", "SDMA0_QUEUE0", "SDMA0_QUEUE0"));
      add(copy_ring(gc, "copy 0.1", "SDMA0_QUEUE1", "SDMA0_QUEUE0"));
      if (card_.sdma_engine_count() > 1) add(copy_ring(gc, "copy 1.0", "SDMA1_QUEUE0", "SDMA0_QUEUE0"));
    }
    return found;
  }

  std::vector<Version> hardware_versions() override {
    std::vector<Version> versions;
    for (const hw::amd::Block block : hw::amd::all_blocks) {
      const auto instances = discovery().instances(hardware_id(block));
      if (!instances.empty())
        versions.push_back({std::string(to_string(block)), to_string(instances[0].version), "card"});
    }
    return versions;
  }

  std::vector<Version> firmware_versions(const fw::Source& source, const Device* device) override {
    std::vector<Version> versions;
    // Asking would overwrite the last message of an earlier owner, which may be what is being looked for.
    if (device != nullptr) {
      const Reply reply = open_smu_mailbox(card_)->send(hw::amd::smu::v13_0_0::PPSMC_MSG_GetSmuVersion, {});
      if (reply.accepted) versions.push_back({"SMU", fmt::format("{:#x}", load<std::uint32_t>(reply.payload)), "card"});
    }
    // Only the driver knows which files a card takes.
    std::map<std::string, Bytes> files;
    fw::Source recorder = fw::Source::supplied(source.describe(), [&](const std::string& name) -> std::optional<Bytes> {
      auto file = source.find(name);
      return file ? std::optional(files[name] = std::move(file->bytes)) : std::nullopt;
    });
    am::read_firmware(recorder, card_);
    for (const auto& [name, bytes] : files) {
      versions.push_back({name, fmt::format("{:#x}", fw::parse_amd_firmware(bytes).ucode_version), "file"});
    }
    return versions;
  }

  std::vector<Fault> faults(const Device* /*device*/) override {
    std::vector<Fault> found = reported_faults(card_);
    for (const auto hubs : {graphics_hazard().empty() ? card_.gc() : std::span<const Registers>(), card_.mmhub()}) {
      for (const Registers& hub : hubs) {
        if (auto fault = latched_fault(hub)) found.push_back(std::move(*fault));
      }
    }
    return found;
  }

  Readings readings(const Device* device) override {
    Readings result{.memory_bytes = card_.vram_size, .visible_bytes = std::min(card_.vram.size(), card_.vram_size)};
    if (device == nullptr) return result;
    am::Gpu& gpu = *amd_driver(*device);
    const am::Metrics metrics = gpu.read_metrics();
    result.shader_megahertz = metrics.shader_megahertz;
    result.memory_megahertz = metrics.memory_megahertz;
    result.shader_busy_percent = metrics.shader_busy_percent;
    result.memory_busy_percent = metrics.memory_busy_percent;
    // The table has a place for each sensor that a board might have.
    if (metrics.hotspot_celsius != 0) result.celsius = metrics.hotspot_celsius;
    if (metrics.memory_celsius != 0) result.memory_celsius = metrics.memory_celsius;
    result.watts = metrics.power_watts;
    result.limit_watts = metrics.power_limit_watts;
    result.fan_rpm = metrics.fan_rpm;
    result.used_bytes = card_.vram_size - gpu.vram().free_bytes();
    return result;
  }

  std::vector<MessageKind> messages(Processor processor) override {
    if (processor == Processor::gsp) return {};
    return processor == Processor::psp ? psp_messages() : open_smu_mailbox(card_)->known();
  }

  std::unique_ptr<Mailbox> mailbox(Processor processor) override {
    return processor == Processor::smu ? open_smu_mailbox(card_) : nullptr;
  }

  std::string reset() override {
    const unsigned bus_resets = function_->reset_count();
    am::reset(std::array{&card_});
    return function_->reset_count() == bus_resets ? "mode-1 reset" : "bus reset";
  }

private:
  const QueueCounts& queue_counts() const {
    return am::by_generation(card_.chip().generation, cdna3_queues, rdna3_queues, rdna4_queues);
  }

  std::string_view graphics_hazard() const {
    if (has_graphics_power_ || card_.chip().generation == Generation::cdna3) return {};
    return is_cold_ ? "the graphics core has no power before its firmware runs"
                    : "the graphics core may be powered down, and reading it then can hang the card";
  }

  /// Without the hubs on absent I/O dies, which the table does not mark.
  const fw::Discovery& discovery() {
    if (discovery_) return *discovery_;
    discovery_ = card_.read_discovery();
    for (fw::IpBlock& block : discovery_->blocks) {
      if (block.hardware_id != hardware_id(hw::amd::Block::mmhub)) continue;
      block.harvested = std::ranges::count(card_.mmhub(), block.instance, &Registers::instance) == 0;
    }
    return *discovery_;
  }

  void access(const NamedRegister& named, const std::optional<Bank>& bank, FunctionRef<void()> action) {
    if (named.offset >> 32 != 0) fail(ErrorKind::usage, "a register's offset has at most 32 bits");
    if (!bank && !belongs_to_a_queue(named.name)) return action();
    const Bank chosen = bank.value_or(Bank{});
    if (chosen.engine > 2 || chosen.pipe >= queue_counts().pipes || chosen.queue >= queue_counts().queues ||
        chosen.vmid >= vmid_count) {
      fail(ErrorKind::usage, "this chip has engines 0 to 2, {} pipes of {} queues, and {} VMIDs", queue_counts().pipes,
           queue_counts().queues, vmid_count);
    }
    for (const Registers& gc : card_.gc()) {
      if (named.unit == "gc" || named.unit == fmt::format("gc[{}]", gc.instance()))
        return with_bank(gc, chosen, action);
    }
    fail(ErrorKind::usage, "only the graphics core's registers have banks");
  }

  std::optional<AddressSpace> address_space(const Registers& hub, std::uint32_t vmid) {
    const std::uint32_t control = hub.read(*find_hub_register(hub, fmt::format("VM_CONTEXT{}_CNTL", vmid)));
    const auto field = [&](std::string_view name) {
      return hub.decode(*hub.table().find(*find_hub_register(hub, "VM_CONTEXT0_CNTL"), name), control);
    };
    const auto address = [&](std::string_view which) {
      return read_hub_pair(hub, fmt::format("VM_CONTEXT{}_PAGE_TABLE_{}_ADDR", vmid, which));
    };
    if (field("ENABLE_CONTEXT") == 0) return std::nullopt;
    const AmdContext context{.generation = card_.chip().generation,
                             .table_base = address("BASE"),
                             .first = (address("START") << 12) & low_mask(48),
                             .last = ((address("END") << 12) & low_mask(48)) | 0xfff,
                             .depth = field("PAGE_TABLE_DEPTH"),
                             .block_size = field("PAGE_TABLE_BLOCK_SIZE"),
                             .vram_base = card_.physical_address({0}),
                             .vram_size = card_.vram_size};
    if (context.last < context.first || context.table_base == 0) return std::nullopt;
    AddressSpace space = amd_address_space(context);
    space.description = fmt::format("VMID {} of the {} hub", vmid, to_string(hub.table().block()));
    if (vmid == 0) {
      space.aperture_start = card_.aperture_address({0});
      space.aperture_size = card_.vram_size;
    }
    return space;
  }

  std::optional<std::string> read_memory(Place place, MutableBytes out) {
    if (place.space != Place::Space::vram) return read_outside_vram(*function_, place, out);
    if (!fits_within(place.address, out.size(), card_.vram_size))
      return fmt::format("{:#x} is past the end of VRAM", place.address);
    card_.read_vram({place.address}, out);
    if (load<std::uint32_t>(out) == UINT32_MAX) card_.link.check();
    return std::nullopt;
  }

  std::shared_ptr<SharedFunction> function_;
  am::Card card_;
  std::optional<fw::Discovery> discovery_;
  runtime::RegisterMap registers_;
  bool has_graphics_power_ = false;
  bool is_cold_ = true;
};

} // namespace

std::unique_ptr<Probe> make_amd_probe(std::shared_ptr<SharedFunction> function) {
  return std::make_unique<AmdProbe>(std::move(function));
}

} // namespace baregpu::workbench
