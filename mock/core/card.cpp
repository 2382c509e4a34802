#include "mock/core/card.hpp"

#include "base/bits.hpp"
#include "base/fail.hpp"

#include <linux/pci_regs.h>

#include <algorithm>

namespace baregpu::mock {
namespace {

constexpr Duration read_time = 1us;
constexpr Duration write_time = 100ns;
constexpr Duration reset_time = 100ms;
/// What a root port gives for the vendor and device IDs while a function asks it to retry.
constexpr std::uint32_t retry_status = 0xffff0001;
/// DMA into a BAR can ring a doorbell that starts more DMA.
constexpr unsigned deepest_dma = 8;

CardDescription with_options(CardDescription description, const Options& options) {
  for (BarDescription& bar : description.bars) {
    if (bar.largest_size != 0 && options.bar) bar.size = bar.largest_size = *options.bar;
  }
  if (options.has_fault("flr-hangs")) description.function_level_reset = ResetEffect::hangs;
  if (options.has_fault("flr-ignored")) description.function_level_reset = ResetEffect::ignored;
  if (options.has_fault("reset-kills")) {
    description.function_level_reset = description.secondary_bus_reset = ResetEffect::kills;
  }
  return description;
}

const BarDescription* vram_bar(const CardDescription& description) {
  const auto bar = std::ranges::find_if(description.bars, [](const auto& each) { return each.largest_size != 0; });
  return bar == description.bars.end() ? nullptr : &*bar;
}

/// Bounded, so that adding it to the time cannot overflow.
Duration microseconds(std::uint64_t count) {
  return std::chrono::microseconds(std::min(count, std::uint64_t{1} << 50));
}

void fill_ones(MutableBytes out) { std::ranges::fill(out, std::byte{0xff}); }

std::uint64_t rest_of_page(bus::BusAddress address, std::uint64_t size) {
  return std::min(size, bus::dma_page_size - (address.value % bus::dma_page_size));
}

class Nesting : Pinned {
public:
  explicit Nesting(unsigned& depth) : depth_(++depth) {}
  ~Nesting() { --depth_; }

private:
  unsigned& depth_;
};

} // namespace

Card::Card(CardDescription description, CardSetup setup)
    : setup_(std::move(setup)), description_(with_options(std::move(description), options())), config_(description_),
      random_(options().seed), first_lost_access_(options().fault_number("link-drop", 1)),
      vram_writes_left_(options().fault_number("link-drop-on-vram", 1)) {
  if (!options().has_fault("bars-unassigned")) {
    for (const BarDescription& bar : description_.bars) {
      config_.set_bar_address(bar.index, host().place_bar(bar.size, bar.is_64_bit));
    }
  }
  config_.set_command(PCI_COMMAND_MEMORY, !options().has_fault("decode-off"));
  if (const auto time = options().fault_number("link-drop-at-time", 0)) {
    host().clock().schedule(&link_up_, microseconds(*time), [this] { drop_link(); });
  }
  host().plug(*this);
}

Card::~Card() {
  cancel_events();
  host().clock().cancel(&link_up_);
  host().unplug(*this);
}

bool Card::count_access() {
  ++accesses_;
  if (link_up_ && first_lost_access_ && accesses_ >= *first_lost_access_) drop_link();
  return link_up_;
}

void Card::drop_link() {
  link_up_ = false;
  cancel_events();
}

bool Card::is_valid_config_access(std::uint32_t offset, unsigned size) {
  if ((size == 1 || size == 2 || size == 4) && offset % size == 0 && offset < ConfigSpace::size) return true;
  report_.violation("bad-config-access", "{} bytes at {:#x} are not one aligned access in config space", size, offset);
  return false;
}

std::uint32_t Card::read_config(std::uint32_t offset, unsigned size) {
  host().clock().sleep(read_time);
  const std::uint32_t ones = low32(low_mask(std::min(size, 4U) * 8));
  if (!count_access() || !is_valid_config_access(offset, size)) return ones;
  if (!is_ready()) return offset == PCI_VENDOR_ID && size >= 2 ? retry_status & ones : ones;
  return config_.read(offset, size);
}

void Card::write_config(std::uint32_t offset, unsigned size, std::uint32_t value) {
  host().clock().sleep(read_time);
  if (!count_access() || !is_valid_config_access(offset, size) || !is_ready()) return;
  config_.write(offset, size, value);
  was_bus_master_ |= config_.is_bus_master();
  on_config_changed();
  constexpr std::uint32_t control = ConfigSpace::express_capability + PCI_EXP_DEVCTL;
  const std::uint32_t written = low32(value & low_mask(size * 8)) << (offset % 4 * 8);
  if (offset / 4 == control / 4 && (written & PCI_EXP_DEVCTL_BCR_FLR) != 0) {
    start_reset(bus::ResetMethod::function_level);
  }
}

bool Card::decodes(unsigned index, std::uint64_t offset, std::uint64_t size) {
  const bus::BarInfo info = bar(index);
  if (!is_ready() || !config_.decodes_memory()) return false;
  if (!fits_within(offset, size, info.size)) {
    report_.violation("outside-bar", "{} bytes at {:#x} lie outside BAR {} of {:#x} bytes", size, offset, index,
                      info.size);
    return false;
  }
  return info.address.value != 0;
}

void Card::read_bar(unsigned index, std::uint64_t offset, MutableBytes out) {
  host().clock().sleep(read_time);
  if (count_access() && decodes(index, offset, out.size())) {
    on_read(index, offset, out);
  } else {
    fill_ones(out);
  }
}

void Card::write_bar(unsigned index, std::uint64_t offset, ByteView data) {
  host().clock().sleep(write_time);
  if (!count_access() || !decodes(index, offset, data.size())) return;
  on_write(index, offset, data);
  if (!vram_writes_left_) return;
  const BarDescription* vram = vram_bar(description_);
  if (vram != nullptr && vram->index == index && (*vram_writes_left_)-- <= 1) drop_link();
}

bool Card::resize_bar(unsigned index) {
  const BarDescription* vram = vram_bar(description_);
  if (vram == nullptr || vram->index != index || !is_ready()) return false;
  if (bar(index).size == vram->largest_size) return !options().bar;
  if (options().has_fault("no-resize") || bar(index).address.value == 0) return false;
  config_.set_bar_size(*vram, vram->largest_size);
  config_.set_bar_address(index, host().place_bar(vram->largest_size, vram->is_64_bit));
  return true;
}

ResetEffect Card::effect_of(bus::ResetMethod method) const {
  return method == bus::ResetMethod::function_level ? description_.function_level_reset
                                                    : description_.secondary_bus_reset;
}

bool Card::start_reset(bus::ResetMethod method) {
  const ResetEffect effect = effect_of(method);
  if (effect == ResetEffect::absent) return false;
  const bool is_hung = ready_at_ == Duration::max();
  if (!link_up_ || (is_hung && method == bus::ResetMethod::function_level)) return true;
  if (effect == ResetEffect::kills) {
    report_.violation("fatal-reset", "this card does not survive a generic PCI reset");
    drop_link();
    return true;
  }
  config_ = ConfigSpace(description_);
  ready_at_ = effect == ResetEffect::hangs ? Duration::max() : now() + reset_time;
  if (effect == ResetEffect::ignored) return true;
  was_bus_master_ = false;
  cancel_events();
  if (effect == ResetEffect::works) on_reset(method);
  return true;
}

bool Card::reset_and_restore(bus::ResetMethod method) {
  if (effect_of(method) == ResetEffect::absent) return false;
  if (!saved_config_) saved_config_ = config_;
  start_reset(method);
  host().clock().sleep(reset_time);
  if (!link_up_) fail(ErrorKind::device_lost, "the card did not come back after a reset");
  poll(host().clock(), 60s, "the card to answer after a reset", [&] { return is_ready(); });
  config_ = *std::exchange(saved_config_, std::nullopt);
  was_bus_master_ |= config_.is_bus_master();
  on_config_changed();
  return true;
}

void Card::release() {
  config_.set_command(PCI_COMMAND_MASTER, false);
  config_.write(ConfigSpace::msi_capability + PCI_MSI_FLAGS, 2, 0);
  interrupts_ = 0;
  on_config_changed();
}

void Card::after(Duration delay, std::function<void()> action) {
  if (const auto least = options().fault_number("slow", 1000)) delay = std::max(delay, microseconds(*least));
  if (link_up_) host().clock().schedule(this, delay, std::move(action));
}

void Card::after(Duration shortest, Duration longest, std::function<void()> action) {
  after(Duration(random_.between(shortest.count(), longest.count())), std::move(action));
}

void Card::when_memory_may_change(std::function<void()> action) {
  if (link_up_) host().clock().watch(this, std::move(action));
}

void Card::cancel_events() { host().clock().cancel(this); }

void Card::raise_interrupt() {
  if (link_up_ && config_.is_bus_master() && config_.has_msi_enabled()) ++interrupts_;
}

std::byte* Card::dma_pointer(bus::BusAddress address, DmaAccess access) {
  if (!link_up_ || !config_.is_bus_master()) return nullptr;
  if (const Host::Page page = host().find_page(address); page.pointer != nullptr) {
    return (access == DmaAccess::write ? page.writable : page.readable) ? page.pointer : nullptr;
  }
  const auto target = host().find_bar(address);
  if (!target || !target->card->decodes(target->bar, target->offset, 1)) return nullptr;
  return target->card->bar_pointer(target->bar, target->offset);
}

std::optional<Host::BarTarget> Card::route_dma(bus::BusAddress address, DmaAccess access, std::string_view who) {
  if (!link_up_) return std::nullopt;
  const std::string_view verb = access == DmaAccess::write ? "write" : "read";
  const Host::Page page = host().find_page(address);
  const auto target = host().find_bar(address);
  if (page.revoked) {
    report_.warning("dma-revoked", "{} tried to {} {:#x}, the memory of an earlier owner", who, verb, address.value);
  } else if (!config_.is_bus_master() && was_bus_master_) {
    report_.warning("dma-cut-off", "{} tried to {} {:#x} after bus mastering was turned off", who, verb, address.value);
  } else if (!config_.is_bus_master()) {
    report_.violation("bus-master-off", "{} tried to {} {:#x}, but bus mastering is off", who, verb, address.value);
  } else if (page.pointer != nullptr) {
    report_.violation("dma-denied", "the IOMMU does not let {} {} {:#x}", who, verb, address.value);
  } else if (!target) {
    report_.violation("dma-unmapped", "{} tried to {} {:#x}, which is not mapped for DMA", who, verb, address.value);
  } else if (dma_depth_ >= deepest_dma) {
    report_.violation("dma-loop", "{}'s DMA to {:#x} causes more DMA without end", who, address.value);
  } else if (target->card->decodes(target->bar, target->offset, 1)) {
    return target;
  }
  return std::nullopt;
}

bool Card::dma_read(bus::BusAddress address, MutableBytes out, std::string_view who) {
  while (!out.empty()) {
    const MutableBytes piece = out.first(rest_of_page(address, out.size()));
    if (const std::byte* memory = dma_pointer(address, DmaAccess::read)) {
      std::memmove(piece.data(), memory, piece.size());
    } else if (const auto target = route_dma(address, DmaAccess::read, who)) {
      const Nesting nesting(dma_depth_);
      target->card->on_read(target->bar, target->offset, piece);
    } else {
      fill_ones(out);
      return false;
    }
    address = address + piece.size();
    out = out.subspan(piece.size());
  }
  return true;
}

bool Card::dma_write(bus::BusAddress address, ByteView data, std::string_view who) {
  while (!data.empty()) {
    const ByteView piece = data.first(rest_of_page(address, data.size()));
    if (std::byte* memory = dma_pointer(address, DmaAccess::write)) {
      std::memmove(memory, piece.data(), piece.size());
    } else if (const auto target = route_dma(address, DmaAccess::write, who)) {
      const Nesting nesting(dma_depth_);
      target->card->on_write(target->bar, target->offset, piece);
    } else {
      return false;
    }
    address = address + piece.size();
    data = data.subspan(piece.size());
  }
  return true;
}

} // namespace baregpu::mock
