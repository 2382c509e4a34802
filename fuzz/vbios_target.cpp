// An input is a fuse version, a byte that is even to repair the checksum, and a flash ROM.
#include "base/bits.hpp"
#include "fuzz/input.hpp"
#include "fuzz/parser_targets.hpp"
#include "fw/nv_vbios.hpp"
#include "mock/nv/vbios.hpp"

namespace baregpu::fuzz {
namespace {

/// Makes the first BIT header, whose last byte is its checksum, sum to zero.
void repair_vbios(MutableBytes rom) {
  constexpr std::size_t size_offset = 8;
  const std::size_t start = as_text(rom).find("\xff\xb8"
                                              "BIT");
  if (!fits_within(start, size_offset + 1, rom.size())) return;
  const auto size = static_cast<std::size_t>(rom[start + size_offset]);
  if (size <= size_offset + 1 || !fits_within(start, size, rom.size())) return;
  std::uint8_t sum = 0;
  for (const std::byte byte : rom.subspan(start, size - 1)) sum -= static_cast<std::uint8_t>(byte);
  store(rom, start + size - 1, sum);
}

void run_vbios(ByteView bytes) {
  Input input(bytes);
  const auto [fuse_version, choice] = input.take<std::array<std::uint8_t, 2>>();
  Bytes rom = copy_bytes(input.take_rest());
  if (choice % 2 == 0) repair_vbios(rom);
  check_description(rom);
  const fw::Vbios vbios = fw::parse_vbios(rom.size(), [&](std::uint64_t offset, MutableBytes out) {
    if (!fits_within(offset, out.size(), rom.size())) report_finding("the parser reads past the end of the ROM");
    std::ranges::copy(ByteView(rom).subspan(offset, out.size()), out.begin());
  });
  vbios.fwsec.for_frts(fuse_version, 1_GiB);
  vbios.fwsec.for_shutdown(fuse_version);
}

std::vector<Bytes> vbios_seeds() {
  std::vector<Bytes> seeds;
  for (const mock::nv::RomLayout layout : {mock::nv::RomLayout{0, 0}, {1, 0}, {0, 2}, {0, 3}}) {
    seeds.push_back(make_seed({mock::nv::fwsec_newest_version, 0}, build_vbios(mock::nv::models()[0], layout).rom));
  }
  return seeds;
}

} // namespace

Target vbios_target() {
  return {"vbios", "NVIDIA's VBIOS, and preparing the FWSEC in it", vbios_seeds, run_vbios, {ErrorKind::bad_input},
          32_KiB};
}

} // namespace baregpu::fuzz
