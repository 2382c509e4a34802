#include "mock/core/options.hpp"

#include "base/bits.hpp"
#include "base/fail.hpp"
#include "base/text.hpp"

#include <algorithm>
#include <array>
#include <bit>

namespace baregpu::mock {
namespace {

const Scenario& find_scenario(std::string_view kind, std::string_view name, std::span<const Scenario> generic,
                              std::span<const Scenario> own) {
  std::vector<std::string> names;
  for (const auto& list : {generic, own}) {
    for (const Scenario& scenario : list) {
      if (scenario.name == name) return scenario;
      names.emplace_back(scenario.name);
    }
  }
  fail(ErrorKind::usage, "unknown {} '{}': this mock has {}", kind, name, join(names, ", "));
}

std::uint64_t whole_number(std::string_view what, std::string_view text) {
  const auto number = parse_unsigned(text);
  if (!number) fail(ErrorKind::usage, "{} needs a whole number, not '{}'", what, text);
  return *number;
}

std::uint64_t bar_size(std::string_view text) {
  const auto size = parse_size(text);
  if (!size || !std::has_single_bit(*size) || *size < 1_MiB || *size > 512_GiB) {
    fail(ErrorKind::usage, "bar needs a power of two from 1M to 512G, not '{}'", text);
  }
  return *size;
}

Fault parse_fault(std::string_view text, std::span<const Scenario> offered) {
  const std::size_t at = text.find('@');
  const Scenario& scenario = find_scenario("fault", text.substr(0, at), generic_faults(), offered);
  Fault fault{std::string(scenario.name)};
  if (at == std::string_view::npos) return fault;
  if (scenario.number.empty()) fail(ErrorKind::usage, "the fault {} takes no number", scenario.name);
  fault.number = whole_number(scenario.name, text.substr(at + 1));
  return fault;
}

} // namespace

bool Options::has_fault(std::string_view name) const { return fault_number(name, 0).has_value(); }

std::optional<std::uint64_t> Options::fault_number(std::string_view name, std::uint64_t otherwise) const {
  const auto fault = std::ranges::find(faults, name, &Fault::name);
  if (fault == faults.end()) return std::nullopt;
  return fault->number.value_or(otherwise);
}

std::span<const Scenario> generic_faults() {
  static constexpr auto faults = std::to_array<Scenario>({
      {"link-drop", "The card leaves the bus: reads give all ones", "the first access that is lost, from 1"},
      {"link-drop-on-vram", "The link drops after writes to the VRAM BAR", "how many writes arrive"},
      {"link-drop-at-time", "The link drops whatever the driver is doing", "microseconds after power-on"},
      {"link-drop-in-kernel", "The link drops as a dispatch starts", "which dispatch, from 1"},
      {"slow", "Every step of the card's work takes long, so that the driver must wait", "least microseconds a step"},
      {"bars-unassigned", "Config space answers, but the host gave the BARs no addresses"},
      {"decode-off", "The card is found with memory decoding off"},
      {"no-resize", "The host refuses to resize a BAR"},
      {"dma-read-only", "The IOMMU maps host memory for reading only"},
      {"no-interrupts", "The host offers no MSI"},
      {"flr-hangs", "A function-level reset never ends; a bus reset does"},
      {"flr-ignored", "A function-level reset is advertised and does nothing"},
      {"reset-kills", "After any generic reset the card is gone"},
  });
  return faults;
}

Options parse_options(std::string_view text, std::span<const Scenario> start_states, std::span<const Scenario> faults) {
  Options options;
  if (text.empty()) return options;
  std::vector<std::string_view> seen;
  for (const std::string_view option : split(text, ',')) {
    const std::size_t equals = option.find('=');
    if (equals == std::string_view::npos) fail(ErrorKind::usage, "a mock's option is NAME=VALUE, not '{}'", option);
    const std::string_view key = option.substr(0, equals);
    const std::string_view value = option.substr(equals + 1);
    const std::string_view identity = key == "fault" ? option.substr(0, option.find('@')) : key;
    if (std::ranges::count(seen, identity) != 0) fail(ErrorKind::usage, "the option {} is given twice", identity);
    seen.push_back(identity);

    if (key == "seed") {
      options.seed = whole_number(key, value);
    } else if (key == "bar") {
      options.bar = bar_size(value);
    } else if (key == "start") {
      options.start = find_scenario("start state", value, {&cold_start, 1}, start_states).name;
    } else if (key == "fault") {
      options.faults.push_back(parse_fault(value, faults));
    } else {
      fail(ErrorKind::usage, "unknown mock option '{}': there are seed, bar, start and fault, and on a bus scenario",
           key);
    }
  }
  return options;
}

} // namespace baregpu::mock
