#include "drivers/nv/boot_data.hpp"

#include "base/bits.hpp"
#include "hw/nv/gsp.hpp"
#include "hw/nv/registers.hpp"

#include <array>
#include <linux/pci_regs.h>

namespace baregpu::nv {
namespace {

using namespace hw::nv;

constexpr std::uint64_t page_size = LIBOS_MEMORY_REGION_RADIX_PAGE_SIZE;
constexpr std::uint64_t log_size = 64_KiB;

std::unique_ptr<bus::DmaBuffer> build_radix3(const Card& card, ByteView image) {
  // The number of pages in the root, the two levels below it, and the image.
  std::array<std::uint64_t, 4> counts{};
  counts[3] = ceil_div(image.size(), page_size);
  for (int level = 2; level >= 0; --level)
    counts[level] = ceil_div(counts[level + 1] * sizeof(std::uint64_t), page_size);
  const std::uint64_t table_pages = counts[0] + counts[1] + counts[2];

  auto buffer = card.function().allocate_dma((table_pages + counts[3]) * page_size, bus::DmaLayout::scattered);
  const std::vector<std::uint64_t> pages = page_addresses(*buffer);
  std::uint64_t first = 0;
  for (int level = 0; level < 3; ++level) {
    const auto listed = std::span(pages).subspan(first + counts[level], counts[level + 1]);
    buffer->window().write(first * page_size, std::as_bytes(listed));
    first += counts[level];
  }
  buffer->window().write(table_pages * page_size, image);
  return buffer;
}

/// A log starts with its write position, and then lists its own pages.
BootBuffer make_log(const Card& card) {
  BootBuffer log(card, log_size);
  for (std::uint64_t page = 0; page < log_size / page_size; ++page) {
    log.window().write64((page + 1) * sizeof(std::uint64_t), log.address() + (page * page_size));
  }
  return log;
}

Bytes region_entry(std::string_view name, const BootBuffer& buffer) {
  namespace entry_of = LibosMemoryRegionInitArgument;
  std::uint64_t id = 0;
  for (const char letter : name) id = (id << 8) | static_cast<unsigned char>(letter);
  Bytes entry(entry_of::size_of);
  entry_of::id8.write(entry, id);
  entry_of::pa.write(entry, buffer.address());
  entry_of::size.write(entry, buffer.window().size());
  entry_of::kind.write(entry, LIBOS_MEMORY_REGION_CONTIGUOUS);
  entry_of::loc.write(entry, LIBOS_MEMORY_REGION_LOC_SYSMEM);
  return entry;
}

std::uint64_t heap_size(const Chip& chip, std::uint64_t vram_bytes) {
  return GSP_FW_HEAP_PARAM_OS_SIZE_LIBOS3_BAREMETAL + chip.traits.base_heap_bytes +
         align_up(GSP_FW_HEAP_PARAM_SIZE_PER_GB_FB * ceil_div(vram_bytes, 1_GiB), 1_MiB) +
         align_up(GSP_FW_HEAP_PARAM_CLIENT_ALLOC_SIZE, 1_MiB);
}

Bytes system_info(const Card& card, const Chip& chip) {
  constexpr std::uint64_t highest_user_address = 0x7fff'ffff'f000;
  bus::PciFunction& function = card.function();
  Bytes info(GspSystemInfo::size_of);
  GspSystemInfo::gpuPhysAddr.write(info, function.bar(card.bars().registers).address.value);
  GspSystemInfo::gpuPhysFbAddr.write(info, function.bar(card.bars().vram).address.value);
  GspSystemInfo::gpuPhysInstAddr.write(info, function.bar(card.bars().instance).address.value);
  GspSystemInfo::b64bBar0Supported.write(info, card.bars().vram == 2);
  GspSystemInfo::maxUserVa.write(info, highest_user_address);
  GspSystemInfo::pciConfigMirrorBase.write(info, chip.traits.config_mirror);
  GspSystemInfo::pciConfigMirrorSize.write(info, NV_PCFG_SIZE);
  GspSystemInfo::PCIDeviceID.write(info, function.read_config(PCI_VENDOR_ID, 4));
  GspSystemInfo::PCISubDeviceID.write(info, function.read_config(PCI_SUBSYSTEM_VENDOR_ID, 4));
  GspSystemInfo::PCIRevisionID.write(info, function.read_config(PCI_REVISION_ID, 1));
  // As in a virtual machine, the bridges above the card are not ours to manage.
  GspSystemInfo::bIsPassthru.write(info, 1);
  GspSystemInfo::hostPageSize.write(info, bus::dma_page_size);
  return info;
}

/// The two keys that nouveau also sets, so that a bus reset works on a card that GSP has run on.
Bytes registry() {
  namespace entry_of = PACKED_REGISTRY_TABLE::entries;
  constexpr std::string_view keys[] = {"RMForcePcieConfigSave", "RMSecBusResetEnable"};
  Bytes table(PACKED_REGISTRY_TABLE::size_of + (std::size(keys) * PACKED_REGISTRY_ENTRY::size_of));
  for (std::uint32_t index = 0; index < std::size(keys); ++index) {
    entry_of::nameOffset[index].write(table, table.size());
    entry_of::type[index].write(table, REGISTRY_TABLE_ENTRY_TYPE_DWORD);
    entry_of::data[index].write(table, 1);
    entry_of::length[index].write(table, sizeof(std::uint32_t));
    append(table, text_bytes(keys[index]));
    table.emplace_back();
  }
  PACKED_REGISTRY_TABLE::size.write(table, table.size());
  PACKED_REGISTRY_TABLE::numEntries.write(table, std::size(keys));
  return table;
}

} // namespace

BootData::BootData(const Card& card, const Chip& chip, const fw::GspFirmware& firmware, const MessageQueues& queues)
    : image_(build_radix3(card, firmware.image)), signature_(card, firmware.signature),
      bootloader_(card, firmware.bootloader.image), libos_arguments_(card, page_size),
      app_version_(firmware.bootloader.app_version), wpr_description_(GspFwWprMeta::size_of) {
  Bytes list;
  // libos takes the first region as the log for its own start.
  for (const std::string_view name : {"LOGINIT", "LOGINTR", "LOGRM", "LOGMNOC", "LOGKRNL"}) {
    append(list, region_entry(name, regions_.emplace_back(make_log(card))));
  }
  Bytes arguments(GSP_ARGUMENTS_CACHED::size_of);
  queues.describe(arguments);
  GSP_ARGUMENTS_CACHED::bDmemStack.write(arguments, 1);
  append(list, region_entry("RMARGS", regions_.emplace_back(card, arguments)));
  libos_arguments_.window().write(0, list);

  namespace meta = GspFwWprMeta;
  const MutableBytes out = wpr_description_;
  meta::magic.write(out, GSP_FW_WPR_META_MAGIC);
  meta::revision.write(out, GSP_FW_WPR_META_REVISION);
  meta::sysmemAddrOfRadix3Elf.write(out, image_->segments().front().address.value);
  meta::sizeOfRadix3Elf.write(out, firmware.image.size());
  meta::sysmemAddrOfBootloader.write(out, bootloader_.address());
  meta::sizeOfBootloader.write(out, firmware.bootloader.image.size());
  meta::bootloaderCodeOffset.write(out, firmware.bootloader.code_offset);
  meta::bootloaderDataOffset.write(out, firmware.bootloader.data_offset);
  meta::bootloaderManifestOffset.write(out, firmware.bootloader.manifest_offset);
  meta::sysmemAddrOfSignature.write(out, signature_.address());
  meta::sizeOfSignature.write(out, align_up(firmware.signature.size(), 256));
  meta::gspFwHeapSize.write(out, heap_size(chip, vram_size(card)));
  meta::nonWprHeapSize.write(out, chip.traits.unprotected_heap_bytes);
  meta::frtsSize.write(out, 1_MiB);
}

void queue_first_messages(const Card& card, const Chip& chip, MessageQueues& queues) {
  queues.send(NV_VGPU_MSG_FUNCTION_GSP_SET_SYSTEM_INFO, system_info(card, chip));
  queues.send(NV_VGPU_MSG_FUNCTION_SET_REGISTRY, registry());
}

} // namespace baregpu::nv
