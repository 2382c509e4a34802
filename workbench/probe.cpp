#include "workbench/probe.hpp"

#include "workbench/shared_function.hpp"

#include <fmt/core.h>

namespace baregpu::workbench {
namespace {

constexpr std::pair<std::string_view, std::string_view> states[] = {
    {"cold", "no driver's firmware runs"},
    {"clean", "baregpu closed it, and its firmware still runs"},
    {"dirty", "baregpu had it, and died or met a fault"},
    {"foreign", "left by another driver, or by a boot that did not finish"},
    {"stalled", "its on-board firmware has not finished"},
    {"booted", "by this command"},
};

} // namespace

std::string_view to_string(CardState state) { return states[static_cast<std::size_t>(state)].first; }
std::string_view describe(CardState state) { return states[static_cast<std::size_t>(state)].second; }

std::optional<std::string> read_outside_vram(const SharedFunction& function, Place place, MutableBytes out) {
  if (place.space == Place::Space::peer) return fmt::format("{:#x} is on another card", place.address);
  if (function.read_dma({place.address}, out)) return std::nullopt;
  return fmt::format("bus address {:#x} is in the host memory of an owner that has gone", place.address);
}

} // namespace baregpu::workbench
