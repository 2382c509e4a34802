#include "runtime/trace_decoder.hpp"

#include "base/bits.hpp"
#include "base/fail.hpp"
#include "base/log.hpp"
#include "fw/amd_discovery.hpp"
#include "hw/amd/discovery.hpp"
#include "runtime/drivers.hpp"

#include <linux/pci_regs.h>

namespace baregpu::runtime {
namespace {

using bus::TraceKind;

struct Named {
  std::string_view name;
  std::uint64_t offset;
};
#define NAMED(constant)                                                                                                \
  Named { #constant, constant }

constexpr Named config_registers[] = {
    NAMED(PCI_VENDOR_ID),       NAMED(PCI_DEVICE_ID),      NAMED(PCI_COMMAND),        NAMED(PCI_STATUS),
    NAMED(PCI_CLASS_REVISION),  NAMED(PCI_BASE_ADDRESS_0), NAMED(PCI_BASE_ADDRESS_1), NAMED(PCI_BASE_ADDRESS_2),
    NAMED(PCI_BASE_ADDRESS_3),  NAMED(PCI_BASE_ADDRESS_4), NAMED(PCI_BASE_ADDRESS_5), NAMED(PCI_SUBSYSTEM_VENDOR_ID),
    NAMED(PCI_CAPABILITY_LIST),
};

#undef NAMED

constexpr unsigned amd_register_bar = 5;
/// A discovery table's header has its size as 16 bits here.
constexpr std::uint64_t table_size_offset = 10;

} // namespace

void TraceDecoder::use_amd_discovery(ByteView table) {
  registers_ = RegisterMap::amd(fw::parse_amd_discovery(table));
  register_bar_ = amd_register_bar;
}

void TraceDecoder::observe(const bus::TraceRecord& record) {
  const bool reads_id = record.kind == TraceKind::config_read && record.offset == PCI_VENDOR_ID;
  if (vendor_ == 0 && (reads_id || record.kind == TraceKind::open)) {
    vendor_ = (reads_id ? record.value : record.size) & 0xffff;
    if (vendor_ == nvidia_vendor) registers_ = RegisterMap::nvidia(std::nullopt);
  }
  if (record.kind == TraceKind::bar_read && registers_.all().empty() && record.size >= 4 && record.size <= 1_MiB) {
    try {
      look_for_discovery(record);
    } catch (const Error& error) {
      log(LogLevel::debug, "not a discovery table: {}", error.what());
      table_.clear();
    }
  }
}

/// Drivers read it from the VRAM BAR, in any pieces, or a word at a time from one data register.
void TraceDecoder::look_for_discovery(const bus::TraceRecord& record) {
  Bytes bytes(record.size);
  transferred_bytes(record, bytes);
  if (load<std::uint32_t>(bytes) == hw::amd::BINARY_SIGNATURE) {
    table_.clear();
    table_bar_ = record.target;
    table_offset_ = record.offset;
  } else if (table_.empty() || record.target != table_bar_ ||
             (record.offset != table_offset_ && record.offset != table_next_offset_)) {
    return;
  }
  append(table_, bytes);
  table_next_offset_ = record.offset + record.size;
  if (table_.size() >= table_size_offset + 2 && table_.size() >= load<std::uint16_t>(table_, table_size_offset)) {
    use_amd_discovery(std::exchange(table_, {}));
  }
}

std::string TraceDecoder::decode(const bus::TraceRecord& record) const {
  if (record.kind == TraceKind::config_read || record.kind == TraceKind::config_write) {
    for (const Named& each : config_registers) {
      if (each.offset == record.offset) return std::string(each.name);
    }
  }
  const bool is_on_bar = record.kind == TraceKind::bar_read || record.kind == TraceKind::bar_write;
  const NamedRegister* found = registers_.at(record.offset);
  if (!is_on_bar || record.target != register_bar_ || found == nullptr) return "";
  std::string text = found->full_name();
  if (record.size != 4) return text;
  for (const hw::FieldLayout& layout : found->fields) {
    const hw::FieldValue field = hw::decode_fields({&layout, 1}, low32(record.value)).front();
    if (field.value != 0 && (layout.bits.width != 32 || !field.meaning.empty())) text += " " + to_string(field);
  }
  return text;
}

} // namespace baregpu::runtime
