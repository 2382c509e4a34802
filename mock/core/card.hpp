#pragma once

#include "base/random.hpp"
#include "mock/core/config_space.hpp"
#include "mock/core/host.hpp"
#include "mock/core/options.hpp"
#include "mock/core/report.hpp"

namespace baregpu::mock {

/// The raw bytes of firmware files, by their paths in a linux-firmware tree, such as "amdgpu/psp_13_0_0_sos.bin".
using FirmwareFiles = std::map<std::string, Bytes, std::less<>>;

struct CardSetup {
  std::shared_ptr<Host> host = std::make_shared<Host>();
  Options options;
  /// What the card takes to be genuine. A file that could not be read is absent, and one may be damaged: the driver
  /// is the one to report that, so a model reads these only when it is given firmware.
  std::shared_ptr<const FirmwareFiles> firmware = std::make_shared<FirmwareFiles>();
};

enum class DmaAccess { read, write };

/// A PCI Express card. This class is its bus interface, with the faults that any card can have; a chip's model
/// derives from it. It is found as a host leaves it: BARs assigned, memory decoding on, bus mastering off.
class Card : Pinned {
public:
  virtual ~Card();

  const CardDescription& description() const { return description_; }
  const Options& options() const { return setup_.options; }
  Host& host() { return *setup_.host; }
  Report& report() { return report_; }
  bus::BarInfo bar(unsigned index) const { return config_.bar(index); }

  // What a driver does. Each access takes a little virtual time, in which due events run.

  std::uint32_t read_config(std::uint32_t offset, unsigned size);
  void write_config(std::uint32_t offset, unsigned size, std::uint32_t value);
  void read_bar(unsigned index, std::uint64_t offset, MutableBytes out);
  void write_bar(unsigned index, std::uint64_t offset, ByteView data);

  // What the host does.

  /// Gives a BAR its largest size, and a new address. False if it cannot.
  bool resize_bar(unsigned index);
  /// Starts a reset, which also clears config space. False if the card does not offer the method.
  bool start_reset(bus::ResetMethod method);
  /// Resets as Linux does: saves config space, waits until the card answers, and restores it.
  /// ErrorKind::timeout or ErrorKind::device_lost if it never answers.
  bool reset_and_restore(bus::ResetMethod method);
  /// The driver has closed the card or died: bus mastering and MSI go off, and the chip keeps its state.
  void release();
  /// A range of host memory is about to be unmapped or revoked. A model that keeps pointers drops them here.
  virtual void on_dma_unmap(bus::BusAddress /*address*/, std::uint64_t /*size*/) {}
  /// Takes the count of MSIs sent since the last call.
  std::uint64_t take_interrupts() { return std::exchange(interrupts_, 0); }

  /// Counts one access towards the fault link-drop, for a bridge with accesses of its own. False once it is down.
  bool count_access();
  std::uint64_t access_count() const { return accesses_; }
  /// The card leaves the bus for good, and its pending events are dropped.
  void drop_link();
  bool is_link_up() const { return link_up_; }

  // What the chip's model does.

  const FirmwareFiles& firmware() const { return *setup_.firmware; }
  Random& random() { return random_; }
  ConfigSpace& config() { return config_; }
  Duration now() { return host().clock().now(); }
  /// Runs `action` later, unless the card is reset or leaves the bus first.
  void after(Duration delay, std::function<void()> action);
  /// The same, after a seeded delay in a range.
  void after(Duration shortest, Duration longest, std::function<void()> action);
  /// For an engine that is blocked on memory: runs `action` once, as soon as the driver or any event has had a turn.
  /// Unlike polling with after(), it lets time jump.
  void when_memory_may_change(std::function<void()> action);
  /// Drops every pending action, for resets of the chip's own.
  void cancel_events();
  /// Sends an MSI, if the driver has enabled that and bus mastering.
  void raise_interrupt();

  /// Reaches host memory, or a BAR of any card on the host. A refusal is reported, with `who` as the engine's name,
  /// and gives false; a refused read gives all ones.
  bool dma_read(bus::BusAddress address, MutableBytes out, std::string_view who);
  bool dma_write(bus::BusAddress address, ByteView data, std::string_view who);
  /// A quick path: the byte at `address`, valid to the end of its 4 KiB page and until the current event or access
  /// ends. Null, with no report, where dma_read() or dma_write() must decide.
  std::byte* dma_pointer(bus::BusAddress address, DmaAccess access);

protected:
  Card(CardDescription description, CardSetup setup);

  /// An access that the card decodes, all inside the BAR. It has any length and alignment: Window::write() of a
  /// whole buffer arrives as one call.
  virtual void on_read(unsigned bar, std::uint64_t offset, MutableBytes out) = 0;
  virtual void on_write(unsigned bar, std::uint64_t offset, ByteView data) = 0;
  /// A generic reset that works has begun. Pending events are already dropped.
  virtual void on_reset(bus::ResetMethod method) = 0;
  /// For DMA into a BAR: the byte behind it, if the rest of its 4 KiB page is plain memory.
  virtual std::byte* bar_pointer(unsigned /*bar*/, std::uint64_t /*offset*/) { return nullptr; }
  /// Called after each config write, and after release().
  virtual void on_config_changed() {}

private:
  bool is_valid_config_access(std::uint32_t offset, unsigned size);
  bool decodes(unsigned index, std::uint64_t offset, std::uint64_t size);
  bool is_ready() { return link_up_ && now() >= ready_at_; }
  ResetEffect effect_of(bus::ResetMethod method) const;
  /// One page's worth of DMA: the BAR that it goes to, or nothing after reporting the refusal.
  std::optional<Host::BarTarget> route_dma(bus::BusAddress address, DmaAccess access, std::string_view who);

  CardSetup setup_;
  CardDescription description_;
  ConfigSpace config_;
  /// What the host saved before a reset that has not ended.
  std::optional<ConfigSpace> saved_config_;
  Report report_;
  Random random_;
  std::optional<std::uint64_t> first_lost_access_;
  std::optional<std::uint64_t> vram_writes_left_;
  std::uint64_t accesses_ = 0;
  std::uint64_t interrupts_ = 0;
  unsigned dma_depth_ = 0;
  Duration ready_at_{};
  bool link_up_ = true;
  /// Whether DMA that is blocked was stopped on purpose, rather than never allowed.
  bool was_bus_master_ = false;
};

} // namespace baregpu::mock
