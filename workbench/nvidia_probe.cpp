#include "base/bits.hpp"
#include "base/fail.hpp"
#include "drivers/nv/chip.hpp"
#include "drivers/nv/resources.hpp"
#include "drivers/nv/signpost.hpp"
#include "hw/nv/methods.hpp"
#include "hw/nv/registers.hpp"
#include "workbench/drivers.hpp"
#include "workbench/nvidia_sensors.hpp"
#include "workbench/shared_function.hpp"

namespace baregpu::workbench {
namespace {

using namespace hw::nv;

/// How far into VRAM the signpost is looked for. GSP keeps little or nothing at the start.
constexpr std::uint64_t signpost_range = 64_MiB;

constexpr std::string_view falcon_status_names[] = {"NV_PMC_BOOT_42",
                                                    "NV_PGC6_AON_SECURE_SCRATCH_GROUP_05_0_GFW_BOOT",
                                                    "NV_USABLE_FB_SIZE_IN_MB",
                                                    "NV_PFB_PRI_MMU_WPR2_ADDR_LO",
                                                    "NV_PFB_PRI_MMU_WPR2_ADDR_HI",
                                                    "gsp.NV_PFALCON_FALCON_MAILBOX0",
                                                    "gsp.NV_PFALCON_FALCON_MAILBOX1",
                                                    "gsp.NV_PFALCON_FALCON_CPUCTL",
                                                    "gsp.NV_PRISCV_RISCV_CPUCTL",
                                                    "sec2.NV_PFALCON_FALCON_MAILBOX0",
                                                    "sec2.NV_PFALCON_FALCON_CPUCTL"};
constexpr std::string_view fsp_status_names[] = {"NV_PMC_BOOT_42",
                                                 "NV_THERM_I2CS_SCRATCH_FSP_BOOT_COMPLETE",
                                                 "NV_USABLE_FB_SIZE_IN_MB",
                                                 "NV_PFB_PRI_MMU_WPR2_ADDR_LO",
                                                 "NV_PFB_PRI_MMU_WPR2_ADDR_HI",
                                                 "NV_PFSP_FALCON_COMMON_SCRATCH_GROUP_2(0)",
                                                 "gsp.NV_PFALCON_FALCON_MAILBOX0",
                                                 "gsp.NV_PFALCON_FALCON_MAILBOX1",
                                                 "gsp.NV_PRISCV_RISCV_CPUCTL"};

class NvidiaProbe final : public Probe {
public:
  explicit NvidiaProbe(std::shared_ptr<SharedFunction> function)
      : function_(std::move(function)), card_(std::make_unique<bus::ForwardingFunction>(function_)),
        chip_(nv::identify(card_)) {}

  Identity identity() const override { return {"nvidia", chip_.name}; }

  CardState find_state() override {
    try {
      nv::wait_for_board_firmware(card_, chip_);
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::timeout) throw;
      is_stalled_ = true;
      return CardState::stalled;
    }
    is_stalled_ = false;
    if (!nv::is_wpr2_up(card_)) return CardState::cold;
    return find_signpost() ? CardState::dirty : CardState::foreign;
  }

  const runtime::RegisterMap& registers() override {
    if (registers_.all().empty()) registers_ = runtime::RegisterMap::nvidia(chip_.family.architecture);
    return registers_;
  }

  std::uint32_t read(const NamedRegister& named, const std::optional<Bank>& bank) override {
    return card_.read(checked_offset(named, bank));
  }

  void write(const NamedRegister& named, const std::optional<Bank>& bank, std::uint32_t value) override {
    card_.write(checked_offset(named, bank), value);
    card_.check_link();
  }

  bool is_poison(std::uint32_t value) const override { return nv::Card::is_poison(value); }

  std::span<const std::string_view> status_registers() const override {
    if (has_fsp()) return fsp_status_names;
    return falcon_status_names;
  }

  PageWalker page_tables(const SpaceChoice& choice) override {
    if (choice.vmid != 0) fail(ErrorKind::usage, "an NVIDIA card has no VMIDs: choose its page tables by their root");
    if (choice.root && *choice.root % 4_KiB != 0)
      fail(ErrorKind::usage, "a page directory starts at a multiple of 4096");
    if (choice.root && !shows_vram()) fail(ErrorKind::unsupported, "BAR1 does not show VRAM by its physical addresses");
    const Place root{Place::Space::vram, choice.root ? *choice.root : signpost().root_directory};
    return {nvidia_address_space(chip_.traits.mmu_version, root),
            [this](Place place, MutableBytes out) { return read_memory(place, out); }};
  }

  Dialect dialect() const override { return {.family = &chip_.family}; }

  std::vector<Ring> rings() override {
    const nv::Signpost found = signpost();
    return {ring_of("compute", found.compute), ring_of("copy", found.copy)};
  }

  std::vector<Version> hardware_versions() override {
    const nv::Family& family = chip_.family;
    return {{"sm", std::to_string(family.sm), "card"},
            {"mmu", std::to_string(chip_.traits.mmu_version), "card"},
            {"compute class", fmt::format("{:#x}", family.compute_class), "card"}};
  }

  std::vector<Version> firmware_versions(const fw::Source& source, const Device* /*device*/) override {
    std::vector<Version> versions;
    // Only on these chips does NVIDIA's driver read the ROM.
    if (!has_fsp() && !is_stalled_) versions.push_back({"VBIOS", nv::read_vbios(card_).version, "card"});
    // This refuses any other version.
    const nv::BootTraits& traits = chip_.traits;
    const fw::GspFirmware checked(source, traits.firmware_folder, traits.signature_family, traits.boot_path);
    versions.push_back({fmt::format("nvidia/{}/gsp", traits.firmware_folder), std::string(fw::gsp_version), "file"});
    return versions;
  }

  std::vector<Fault> faults(const Device* device) override {
    std::vector<Fault> found;
    if (is_stalled_) found.push_back({"on-board firmware", "it has not finished its boot"});
    if (const auto fault = device == nullptr ? std::nullopt : nvidia_driver(*device)->fault()) {
      found.push_back({"GSP", *fault});
    }
    return found;
  }

  Readings readings(const Device* device) override {
    if (is_stalled_) return {};
    const std::uint64_t size = nv::vram_size(card_);
    Readings result{.memory_bytes = size, .visible_bytes = std::min(card_.vram().size(), size)};
    if (device == nullptr) return result;
    if (!sensors_) sensors_.emplace(card_).start(*open_mailbox(*device, Processor::gsp));
    sensors_->add_to(result);
    // GSP's events would otherwise fill its ring.
    nv::Resources& driver = *nvidia_driver(*device);
    driver.fault();
    result.used_bytes = size - *driver.free_vram();
    return result;
  }

  std::vector<MessageKind> messages(Processor processor) override {
    return processor == Processor::gsp ? gsp_messages() : std::vector<MessageKind>();
  }

  std::string reset() override { return std::string(nv::reset_card(card_, chip_)); }

private:
  bool has_fsp() const { return chip_.traits.boot_path == fw::GspBootPath::fsp; }

  std::uint32_t checked_offset(const NamedRegister& named, const std::optional<Bank>& bank) const {
    if (bank) fail(ErrorKind::usage, "only AMD's registers have banks");
    if (!card_.has_register(named.offset))
      fail(ErrorKind::usage, "{:#x} is past the end of the registers", named.offset);
    return low32(named.offset);
  }

  /// GSP puts BAR1 behind page tables of its own, until a driver takes it back.
  bool shows_vram() const {
    const hw::Bits mode = has_fsp() ? NV_VIRTUAL_FUNCTION_PRIV_FUNC_BAR1_BLOCK_LOW_ADDR_MODE : NV_PBUS_BAR1_BLOCK_MODE;
    return !is_stalled_ && card_.read(chip_.traits.bar1.block, mode) == NV_PBUS_BAR1_BLOCK_MODE_PHYSICAL;
  }

  std::optional<nv::Signpost> find_signpost() const {
    if (!shows_vram() || !nv::is_wpr2_up(card_)) return std::nullopt;
    nv::Signpost found;
    for (std::uint64_t at = 0; at < std::min(card_.vram().size(), signpost_range); at += nv::Signpost::alignment) {
      if (card_.vram().read64(at) != found.tag) continue;
      card_.vram().read(at, writable_object_bytes(found));
      return found;
    }
    card_.check_link();
    return std::nullopt;
  }

  nv::Signpost signpost() const {
    if (const auto found = find_signpost()) return *found;
    fail(ErrorKind::unsupported, "the card has no channels of baregpu's, and only GSP knows where any others are");
  }

  Ring ring_of(std::string name, const nv::Signpost::Channel& channel) {
    constexpr std::uint64_t entry_words = NVC56F_GP_ENTRY__SIZE / 4;
    Bytes userd(Nvc56fControl::size_of);
    if (const auto problem = read_memory({Place::Space::vram, channel.userd}, userd)) {
      fail(ErrorKind::unsupported, "the {} channel cannot be read: {}", name, *problem);
    }
    Ring ring{.name = std::move(name),
              .format = PacketFormat::gpfifo,
              .active = true,
              .address = channel.ring,
              .size = entry_words * nv::Resources::ring_entries};
    ring.write = entry_words * Nvc56fControl::GPPut.read(userd) % ring.size;
    // Blackwell does not report it.
    if (chip_.family.architecture != NV_PMC_BOOT_42_ARCHITECTURE_GB200) {
      ring.read = entry_words * Nvc56fControl::GPGet.read(userd) % ring.size;
    }
    return ring;
  }

  std::optional<std::string> read_memory(Place place, MutableBytes out) {
    if (place.space != Place::Space::vram) return read_outside_vram(*function_, place, out);
    if (!fits_within(place.address, out.size(), std::min(card_.vram().size(), nv::vram_size(card_)))) {
      return fmt::format("{:#x} is past the VRAM that BAR1 shows", place.address);
    }
    card_.vram().read(place.address, out);
    return std::nullopt;
  }

  std::shared_ptr<SharedFunction> function_;
  nv::Card card_;
  nv::Chip chip_;
  runtime::RegisterMap registers_;
  std::optional<NvidiaSensors> sensors_;
  bool is_stalled_ = false;
};

} // namespace

std::unique_ptr<Probe> make_nvidia_probe(std::shared_ptr<SharedFunction> function) {
  return std::make_unique<NvidiaProbe>(std::move(function));
}

} // namespace baregpu::workbench
