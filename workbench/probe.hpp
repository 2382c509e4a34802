#pragma once

#include "runtime/register_map.hpp"
#include "workbench/messages.hpp"
#include "workbench/page_tables.hpp"
#include "workbench/rings.hpp"

namespace baregpu::fw {
class Source;
}

namespace baregpu::workbench {

using runtime::NamedRegister;
class SharedFunction;

enum class CardState {
  cold,    ///< No driver's firmware runs.
  clean,   ///< baregpu closed it, and left its firmware running.
  dirty,   ///< baregpu had it, and died or met a fault.
  foreign, ///< Another driver left it, or a boot that did not finish.
  stalled, ///< Its on-board firmware has not finished.
  booted,  ///< This process holds it, with all or part of a boot done.
};

std::string_view to_string(CardState state);
/// A few words for people.
std::string_view describe(CardState state);

struct Identity {
  std::string_view vendor; ///< "amd" or "nvidia"
  std::string chip;
};

/// Which copy is meant of an AMD register that exists for each queue or address space.
struct Bank {
  std::uint32_t engine = 1;
  std::uint32_t pipe = 0;
  std::uint32_t queue = 0;
  std::uint32_t vmid = 0;
};

struct SpaceChoice {
  std::uint32_t vmid = 0;            ///< AMD.
  std::optional<std::uint64_t> root; ///< NVIDIA: the page directory in VRAM, if it is not baregpu's.
};

struct Version {
  std::string name;
  std::string version;
  /// "card" if it was read from there; "file" for what a boot would load, or has loaded.
  std::string_view source;
};

struct Fault {
  std::string source;
  std::string description;
  std::optional<std::uint64_t> address = {};
  std::vector<hw::FieldValue> fields = {};
};

/// Whatever the card does not give is empty.
struct Readings {
  std::optional<double> shader_megahertz;
  std::optional<double> memory_megahertz;
  std::optional<double> shader_busy_percent;
  std::optional<double> memory_busy_percent;
  std::optional<double> celsius;
  std::optional<double> memory_celsius;
  std::optional<double> watts;
  std::optional<double> limit_watts;
  std::optional<double> fan_rpm;
  std::optional<std::uint64_t> memory_bytes;
  std::optional<std::uint64_t> visible_bytes;
  std::optional<std::uint64_t> used_bytes;
};

/// Reads a card from its registers and memory, whoever set it up. It changes only the registers that select what
/// is read, except in write(), mailbox(), readings() and reset().
class Probe : Pinned {
public:
  virtual ~Probe() = default;

  virtual Identity identity() const = 0;
  /// Never `booted`.
  virtual CardState find_state() = 0;
  /// Tells it that this process's boot has finished a stage.
  virtual void note_stage(std::string_view /*stage*/) {}

  virtual const runtime::RegisterMap& registers() = 0;
  /// Why touching this register may hang the card as it is now. Empty if it is safe.
  virtual std::string_view hazard(const NamedRegister& /*named*/) { return {}; }
  /// Without a `bank`, a queue's register is that of the first compute queue. ErrorKind::usage if there is no such
  /// register or bank.
  virtual std::uint32_t read(const NamedRegister& named, const std::optional<Bank>& bank) = 0;
  virtual void write(const NamedRegister& named, const std::optional<Bank>& bank, std::uint32_t value) = 0;
  /// Whether the card answered with this in place of a register's value.
  virtual bool is_poison(std::uint32_t /*value*/) const { return false; }
  /// The names of those that say most about a card's health. A chip need not have them all.
  virtual std::span<const std::string_view> status_registers() const = 0;

  /// ErrorKind::unsupported, with the reason, if there are no tables to be found.
  virtual PageWalker page_tables(const SpaceChoice& choice) = 0;
  virtual Dialect dialect() const = 0;
  /// Those that have been set up. ErrorKind::unsupported, with the reason, if they cannot be looked for.
  virtual std::vector<Ring> rings() = 0;

  virtual std::vector<Version> hardware_versions() = 0;
  /// `device` is null unless this process has booted the card, here and below.
  virtual std::vector<Version> firmware_versions(const fw::Source& source, const Device* device) = 0;
  /// Clears none.
  virtual std::vector<Fault> faults(const Device* device) = 0;
  /// Without a device it gives only the sizes of memory.
  virtual Readings readings(const Device* device) = 0;

  /// Empty if the card has no such processor.
  virtual std::vector<MessageKind> messages(Processor processor) = 0;
  /// Null if that processor can be reached only through a booted device.
  virtual std::unique_ptr<Mailbox> mailbox(Processor /*processor*/) { return nullptr; }
  /// Leaves the card cold and says how, or throws. No driver may hold it.
  virtual std::string reset() = 0;
};

std::unique_ptr<Probe> make_amd_probe(std::shared_ptr<SharedFunction> function);
std::unique_ptr<Probe> make_nvidia_probe(std::shared_ptr<SharedFunction> function);

/// What both vendors' probes answer for memory that is not their card's.
std::optional<std::string> read_outside_vram(const SharedFunction& function, Place place, MutableBytes out);

} // namespace baregpu::workbench
