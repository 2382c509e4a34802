#include "drivers/pci/known_gpus.hpp"

#include <algorithm>
#include <array>

namespace baregpu::pci {
namespace {

constexpr std::uint16_t amd = 0x1002;
constexpr std::uint16_t nvidia = 0x10de;

// From the PCI ID database and tinygrad's lists. Virtual functions and the MI300A are left out.
constexpr auto known_gpus = std::to_array<KnownGpu>({
    {amd, 0x7448, 0x745e, "gfx1100"},       {amd, 0x7470, 0x747e, "gfx1101"},  {amd, 0x7480, 0x7499, "gfx1102"},
    {amd, 0x74a1, 0x74a9, "gfx942", false}, {amd, 0x7550, 0x7551, "gfx1201"},  {amd, 0x7590, 0x7590, "gfx1200"},
    {amd, 0x75a0, 0x75a8, "gfx950", false}, {nvidia, 0x2200, 0x223f, "ga102"}, {nvidia, 0x2300, 0x233f, "gh100"},
    {nvidia, 0x2400, 0x247f, "ga103"},      {nvidia, 0x2480, 0x24ff, "ga104"}, {nvidia, 0x2500, 0x257f, "ga106"},
    {nvidia, 0x2580, 0x25ff, "ga107"},      {nvidia, 0x2680, 0x26ff, "ad102"}, {nvidia, 0x2700, 0x277f, "ad103"},
    {nvidia, 0x2780, 0x27ff, "ad104"},      {nvidia, 0x2800, 0x287f, "ad106"}, {nvidia, 0x2880, 0x28ff, "ad107"},
    {nvidia, 0x2b80, 0x2bff, "gb202"},      {nvidia, 0x2c00, 0x2c7f, "gb203"}, {nvidia, 0x2d00, 0x2d7f, "gb206"},
    {nvidia, 0x2d80, 0x2dff, "gb207"},      {nvidia, 0x2f00, 0x2f7f, "gb205"},
});

} // namespace

const KnownGpu* find_known_gpu(std::uint16_t vendor, std::uint16_t device, std::uint32_t class_code) {
  constexpr std::uint32_t display = 0x03;
  constexpr std::uint32_t accelerator = 0x12;
  if (class_code >> 16 != display && class_code >> 16 != accelerator) return nullptr;
  const auto* const found = std::ranges::find_if(known_gpus, [&](const KnownGpu& each) {
    return each.vendor == vendor && device >= each.first_device && device <= each.last_device;
  });
  return found == known_gpus.end() ? nullptr : found;
}

} // namespace baregpu::pci
