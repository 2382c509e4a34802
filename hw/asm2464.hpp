#pragma once

#include <cstdint>

/// The ASM2464PD bridge under its open firmware. From github.com/tinygrad/asm2464pd-firmware at c5e2090: README.md,
/// handmade/src, src/include/registers.h and pcie/. The place of the fence is the one that tinygrad uses on hardware.
namespace baregpu::hw::asm2464 {

inline constexpr std::uint16_t vendor_id = 0xadd1;
/// tinygrad looks for the same firmware under this one too.
inline constexpr std::uint16_t other_vendor_id = 0x3801;
inline constexpr std::uint16_t product_id = 0x0001;
/// ASMedia's, which the bridge has under its stock firmware.
inline constexpr std::uint16_t stock_vendor_id = 0x174c;
inline constexpr std::uint16_t stock_product_id = 0x2464;
inline constexpr std::uint16_t other_stock_product_id = 0x2463;

inline constexpr std::uint8_t bulk_in = 0x81;
inline constexpr std::uint8_t bulk_out = 0x02;
inline constexpr std::uint32_t packet_size = 1024;

inline constexpr std::uint8_t vendor_out = 0x40;
inline constexpr std::uint8_t vendor_in = 0xc0;

/// wValue is an address in the controller's memory. A write has its one byte in wIndex.
inline constexpr std::uint8_t request_read = 0xe4;
inline constexpr std::uint8_t request_write = 0xe5;
inline constexpr std::uint32_t longest_read = 512;
/// Out: wValue is a TLP's format and type, below its byte enables; wIndex is a TlpMode; the data is a 64-bit address
/// and a 32-bit value or count of dwords. In: the last TLP's completion.
inline constexpr std::uint8_t request_tlp = 0xf0;
/// wValue counts sectors, with `sram_to_host` for that direction. wIndex is the first slot, below the count of slots.
inline constexpr std::uint8_t request_sram = 0xf2;
/// wValue is 1 for on. The firmware answers after trying for up to 2 s to bring the link up.
inline constexpr std::uint8_t request_power = 0xf3;

enum class TlpMode : std::uint16_t { single, stream_write, stream_read };
inline constexpr std::uint8_t tlp_config_type_0 = 0x04;
inline constexpr std::uint8_t tlp_config_type_1 = 0x05;
inline constexpr std::uint8_t tlp_memory = 0x20;
inline constexpr std::uint8_t tlp_has_data = 0x40;
inline constexpr unsigned config_bus_shift = 24;
inline constexpr unsigned config_device_shift = 19;
inline constexpr unsigned config_function_shift = 16;

/// A completion is the data; a big-endian header of status and byte count; a type; and the engine's own status.
inline constexpr std::uint32_t tlp_request_size = 12;
inline constexpr std::uint32_t completion_size = 8;
inline constexpr std::uint32_t completion_header = 4;
inline constexpr unsigned completion_status_shift = 5;
inline constexpr std::uint32_t completion_type = 6;
inline constexpr std::uint32_t completion_engine_status = 7;
enum class CompletionStatus : std::uint8_t { success = 0, unsupported = 1, retry = 2, abort = 4 };
enum class EngineStatus : std::uint8_t { done = 0, error = 1, timeout = 0xff };

inline constexpr std::uint16_t link_state_register = 0xb450;
inline constexpr std::uint8_t link_up = 0x78;

inline constexpr std::uint16_t sram_to_host = 0x8000;
inline constexpr std::uint32_t sector_size = 512;
inline constexpr std::uint32_t slot_size = 0x4000;

/// What a card can reach by DMA, and where its first page lies in the controller's memory.
struct DmaWindow {
  std::uint64_t bus_address;
  std::uint32_t size;
  std::uint16_t controller_address;
};
inline constexpr DmaWindow sram{0x200000, 0x80000, 0xf000};
/// The SRAM engine keeps its commands at the start of this page.
inline constexpr DmaWindow submission_page{0x820000, 0x1000, 0xa000};
inline constexpr std::uint32_t submission_page_free = 0x800;
/// A write to the last dword of the first entry here starts an armed read of the SRAM.
inline constexpr DmaWindow completion_page{0x822000, 0x1000, 0xb800};
inline constexpr std::uint32_t completion_trigger = 12;

} // namespace baregpu::hw::asm2464
