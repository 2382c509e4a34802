#include "mock/nv/wpr.hpp"

#include "base/bits.hpp"
#include "hw/nv/gsp.hpp"

namespace baregpu::mock::nv {
namespace {

namespace meta = GspFwWprMeta;

constexpr std::string_view loader = "the GSP loader";
constexpr std::uint64_t least_heap = std::uint64_t{GSP_FW_HEAP_SIZE_OVERRIDE_LIBOS3_BAREMETAL_MIN_MB} << 20;

void check_radix3(Memory& memory, std::uint64_t root, ByteView image) {
  constexpr std::uint64_t entries = page_size / 8;
  const auto follow = [&](std::uint64_t table, std::uint64_t index) {
    const auto address = memory.load<std::uint64_t>(in_host(table + (8 * index)), loader);
    if (address == 0 || address % page_size != 0) {
      refuse("radix3-table", "entry {} of the table at {:#x} is {:#x}, which is no page", index, table, address);
    }
    return address;
  };
  const std::uint64_t middle = follow(root, 0);
  for (std::uint64_t page = 0; page * page_size < image.size(); ++page) {
    const std::uint64_t address = follow(follow(middle, page / entries), page % entries);
    const ByteView rest = image.subspan(page * page_size);
    if (!memory.holds(in_host(address), rest.first(std::min(page_size, rest.size())), loader)) {
      refuse("gsp-image", "page {} of the radix-3 table does not hold that page of .fwimage", page);
    }
  }
}

void expect(std::string_view name, std::uint64_t value, std::uint64_t expected) {
  if (value != expected) refuse("wpr-metadata", "{} is {:#x}, but must be {:#x}", name, value, expected);
}

/// Reads the metadata, and checks the files that it points to.
Bytes read_metadata(Board board, const Firmware& firmware, Physical address) {
  Bytes bytes = board.memory.read(address, meta::size_of, loader);
  expect("magic", meta::magic.read(bytes), GSP_FW_WPR_META_MAGIC);
  expect("revision", meta::revision.read(bytes), GSP_FW_WPR_META_REVISION);
  expect("verified", meta::verified.read(bytes), 0);
  expect("frtsSize", meta::frtsSize.read(bytes), frts_size);

  const Bootloader bootloader = firmware.bootloader();
  expect("sizeOfBootloader", meta::sizeOfBootloader.read(bytes), bootloader.image.size());
  expect("bootloaderCodeOffset", meta::bootloaderCodeOffset.read(bytes), bootloader.code_offset);
  expect("bootloaderDataOffset", meta::bootloaderDataOffset.read(bytes), bootloader.data_offset);
  expect("bootloaderManifestOffset", meta::bootloaderManifestOffset.read(bytes), bootloader.manifest_offset);
  if (!board.memory.holds(in_host(meta::sysmemAddrOfBootloader.read(bytes)), bootloader.image, loader)) {
    refuse("gsp-bootloader", "sysmemAddrOfBootloader does not lead to this chip's bootloader, in one piece");
  }

  const GspImage gsp = firmware.gsp();
  expect("sizeOfRadix3Elf", meta::sizeOfRadix3Elf.read(bytes), gsp.image.size());
  expect("sizeOfSignature", meta::sizeOfSignature.read(bytes), align_up(gsp.signature.size(), 256));
  if (!board.memory.holds(in_host(meta::sysmemAddrOfSignature.read(bytes)), gsp.signature, loader)) {
    refuse("gsp-signature", "sysmemAddrOfSignature does not lead to {}", board.model.signature_section);
  }
  check_radix3(board.memory, meta::sysmemAddrOfRadix3Elf.read(bytes), gsp.image);

  const std::uint64_t heap = meta::gspFwHeapSize.read(bytes);
  if (heap < least_heap || heap > 2_GiB) refuse("wpr-layout", "GSP cannot run in a heap of {:#x} bytes", heap);
  const std::uint64_t outer_heap = meta::nonWprHeapSize.read(bytes);
  if (outer_heap < (board.model.has_fsp() ? 2_MiB : 1_MiB) || outer_heap > 1_GiB) {
    refuse("wpr-layout", "GSP cannot run with nonWprHeapSize {:#x}", outer_heap);
  }
  return bytes;
}

} // namespace

void Wpr2::raise(const WprLayout& layout) {
  layout_ = layout;
  board_.memory.reserve_from(layout.reserved_start);
}

void Wpr2::drop() {
  layout_ = {};
  board_.memory.reserve_from(board_.model.vram_size());
}

WprLayout check_driver_layout(Board board, const Firmware& firmware, Physical metadata, std::uint64_t frts) {
  const Bytes bytes = read_metadata(board, firmware, metadata);
  expect("fbSize", meta::fbSize.read(bytes), board.model.vram_size());
  expect("frtsOffset", meta::frtsOffset.read(bytes), frts);

  struct Region {
    std::string_view name;
    std::uint64_t start, size, alignment;
  };
  const std::array<Region, 9> regions{{
      {"gspFwRsvdStart", meta::gspFwRsvdStart.read(bytes), 0, 1_MiB},
      {"nonWprHeapOffset", meta::nonWprHeapOffset.read(bytes), meta::nonWprHeapSize.read(bytes), 1_MiB},
      {"gspFwWprStart", meta::gspFwWprStart.read(bytes), meta::size_of, 128_KiB},
      {"gspFwHeapOffset", meta::gspFwHeapOffset.read(bytes), meta::gspFwHeapSize.read(bytes), 1_MiB},
      {"gspFwOffset", meta::gspFwOffset.read(bytes), meta::sizeOfRadix3Elf.read(bytes), 64_KiB},
      {"bootBinOffset", meta::bootBinOffset.read(bytes), meta::sizeOfBootloader.read(bytes), 4_KiB},
      {"frtsOffset", frts, frts_size, 4_KiB},
      {"gspFwWprEnd", meta::gspFwWprEnd.read(bytes), 0, 128_KiB},
      {"vgaWorkspaceOffset", meta::vgaWorkspaceOffset.read(bytes), meta::vgaWorkspaceSize.read(bytes), 1},
  }};
  std::uint64_t end_of_last = 0;
  for (const Region& region : regions) {
    if (region.start % region.alignment != 0) {
      refuse("wpr-layout", "{} is {:#x}, not a multiple of {:#x}", region.name, region.start, region.alignment);
    }
    if (region.start < end_of_last || !fits_within(region.start, region.size, board.model.vram_size())) {
      refuse("wpr-layout", "{} at {:#x} overlaps the region below, or leaves VRAM", region.name, region.start);
    }
    end_of_last = region.start + region.size;
  }
  return {meta::gspFwRsvdStart.read(bytes), meta::gspFwWprStart.read(bytes), frts, meta::gspFwWprEnd.read(bytes)};
}

WprLayout choose_layout(Board board, const Firmware& firmware, Physical metadata, std::uint64_t frts) {
  const Bytes bytes = read_metadata(board, firmware, metadata);
  const std::uint64_t above = meta::vgaWorkspaceSize.read(bytes) + meta::pmuReservedSize.read(bytes);
  if (!fits_within(frts + frts_size, above, board.model.vram_size())) {
    refuse("wpr-layout", "FRTS at {:#x} leaves no room for the {:#x} bytes of the PMU and VGA above it", frts, above);
  }
  const std::uint64_t contents =
      meta::sizeOfBootloader.read(bytes) + meta::sizeOfRadix3Elf.read(bytes) + meta::gspFwHeapSize.read(bytes);
  const std::uint64_t start = align_down(frts - contents, 1_MiB) - 1_MiB;
  return {align_down(start - meta::nonWprHeapSize.read(bytes), 1_MiB), start, frts, frts + frts_size};
}

WprLayout usual_layout(const Model& model) {
  const std::uint64_t top = model.vram_size();
  return {top - 195_MiB, top - 194_MiB, top - 2_MiB, top - 1_MiB};
}

} // namespace baregpu::mock::nv
