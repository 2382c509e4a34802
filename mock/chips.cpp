#include "mock/chips.hpp"

#include "base/fail.hpp"
#include "base/text.hpp"
#include "mock/amd/chips.hpp"
#include "mock/field_scenarios.hpp"
#include "mock/nv/chips.hpp"

namespace baregpu::mock {

std::span<const Chip> all_chips() {
  static const std::vector<Chip> chips = [] {
    const std::initializer_list<std::vector<Chip>> vendors{amd::chips(), nvidia_chips()};
    std::vector<Chip> all;
    for (const std::vector<Chip>& vendor : vendors) all.insert(all.end(), vendor.begin(), vendor.end());
    return all;
  }();
  return chips;
}

ChipChoice choose_chip(std::string_view text, std::span<const Scenario> more_faults) {
  const std::size_t comma = text.find(',');
  const std::string_view name = text.substr(0, comma);
  const std::string_view options = comma == std::string_view::npos ? "" : text.substr(comma + 1);
  std::vector<std::string> names;
  for (const Chip& chip : all_chips()) {
    names.emplace_back(chip.name);
    if (chip.name != name) continue;
    std::vector<Scenario> faults = chip.faults;
    faults.insert(faults.end(), more_faults.begin(), more_faults.end());
    return {chip, parse_options(expand_scenarios(options, chip, !more_faults.empty()), chip.start_states, faults)};
  }
  fail(ErrorKind::usage, "there is no mock of '{}': the chips are {}", name, join(names, ", "));
}

std::unique_ptr<Card> make_card(std::string_view text, std::shared_ptr<Host> host) {
  const ChipChoice choice = choose_chip(text);
  auto firmware = std::make_shared<const FirmwareFiles>(choice.chip.build_stand_in_firmware());
  return choice.chip.make_card({std::move(host), choice.options, std::move(firmware)});
}

} // namespace baregpu::mock
