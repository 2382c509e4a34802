// PM4, the packets of AMD's command processor.
#include "hw/amd/pm4.hpp"
#include "base/bits.hpp"
#include "base/text.hpp"
#include "hw/names/packets.hpp"
#include "workbench/packet_decoder.hpp"

#include <fmt/core.h>

namespace baregpu::workbench {
namespace {

using namespace hw::amd::pm4::gfx10;

/// The words after the header, in the order of soc15d.h and nvd.h. A word is its fields with '|' between them, or a
/// name for all of it. A name after '@' takes two words, the low one first.
constexpr std::pair<std::uint32_t, std::string_view> bodies[] = {
    {PACKET3_DISPATCH_DIRECT, "DIM_X DIM_Y DIM_Z DISPATCH_INITIATOR"},
    {PACKET3_ATOMIC_MEM, "ATOMIC|COMMAND|CACHE_POLICY @ADDR @SRC_DATA @CMP_DATA LOOP_INTERVAL"},
    {PACKET3_PRED_EXEC, "EXEC_COUNT|VIRTUAL_XCC_ID_SELECT"},
    {PACKET3_WRITE_DATA, "DST_SEL|ADDR_INCR|WR_CONFIRM @DST_ADDR DATA"},
    {PACKET3_WAIT_REG_MEM, "FUNCTION|MEM_SPACE|OPERATION @POLL_ADDR REFERENCE MASK POLL_INTERVAL"},
    {PACKET3_INDIRECT_BUFFER, "@IB_BASE IB_SIZE|CHAIN|VALID|VMID|PRIV"},
    {PACKET3_COPY_DATA, "SRC_SEL|DST_SEL|COUNT_SEL|WR_CONFIRM @SRC @DST"},
    {PACKET3_EVENT_WRITE, "EVENT_TYPE|EVENT_INDEX @ADDRESS"},
    {PACKET3_DMA_DATA, "CONTROL @SRC_ADDR @DST_ADDR COMMAND"},
    {PACKET3_ACQUIRE_MEM, "COHER_CNTL @COHER_SIZE @COHER_BASE POLL_INTERVAL GCR_CNTL"},
    {PACKET3_RELEASE_MEM, "EVENT_CNTL DATA_CNTL @ADDRESS @DATA INT_CTXID"},
};

/// A NOP with this count is one word long, and pads rings.
constexpr std::uint32_t padding_count = 0x3fff;

bool is_cdna(const Dialect& dialect) { return dialect.graphics_core.major == 9; }

std::string_view opcode_name(const Dialect& dialect, std::uint32_t opcode) {
  std::string_view name = is_cdna(dialect) ? name_of(hw::amd::names::pm4_gfx9_opcodes, opcode) : "";
  if (name.empty()) name = name_of(hw::amd::names::pm4_gfx10_opcodes, opcode);
  return name;
}

/// A field of one packet by its name, or else all of the word.
hw::FieldValue read_field(const Dialect& dialect, std::string_view packet, std::string_view name, std::uint32_t word) {
  const std::string whole = fmt::format("{}__{}", packet, name);
  hw::FieldValue field{std::string(name), word};
  // Only CDNA's header describes PRED_EXEC.
  const bool as_cdna = is_cdna(dialect) || packet.ends_with("PRED_EXEC");
  for (const hw::Symbol& symbol : as_cdna ? std::span<const hw::Symbol>(hw::amd::names::pm4_gfx9_fields)
                                          : std::span<const hw::Symbol>(hw::amd::names::pm4_gfx10_fields)) {
    if (!symbol.name.starts_with(whole)) continue;
    const std::string_view rest = symbol.name.substr(whole.size());
    if (rest.empty() && symbol.bits.width != 0) field.value = symbol.bits.get(word);
    if (rest.starts_with("__") && symbol.value == field.value && field.meaning.empty()) field.meaning = rest.substr(2);
  }
  return field;
}

void describe_body(const Dialect& dialect, std::string_view name, std::string_view layout, Packet& packet) {
  std::size_t at = 1;
  for (const std::string_view word : split(layout, ' ')) {
    const bool is_pair = word.starts_with('@');
    if (at + (is_pair ? 1 : 0) >= packet.words.size()) return;
    if (is_pair) {
      packet.fields.push_back({std::string(word.substr(1)), join32(packet.words[at + 1], packet.words[at])});
      ++at;
    } else {
      for (const std::string_view field : split(word, '|'))
        packet.fields.push_back(read_field(dialect, name, field, packet.words[at]));
    }
    ++at;
  }
}

void describe_release(Packet& packet) {
  namespace release = hw::amd::names::pm4_mec_release_mem;
  if (packet.words.size() < 3) return;
  const ByteView bytes = std::as_bytes(std::span(packet.words));
  packet.fields.insert(packet.fields.begin() + 2, {{"EVENT_TYPE", release::bitfields2::event_type.read(bytes)},
                                                   {"DST_SEL", release::bitfields3::dst_sel.read(bytes)},
                                                   {"INT_SEL", release::bitfields3::int_sel.read(bytes)},
                                                   {"DATA_SEL", release::bitfields3::data_sel.read(bytes)}});
  packet.fields.erase(packet.fields.begin() + 1);
}

/// Packets name a register by its address in dwords, which no discovery table moves.
std::string register_name(const Dialect& dialect, std::uint32_t address) {
  const std::uint32_t bases[] = {is_cdna(dialect) ? hw::amd::names::gfx9::GC_BASE__INST0_SEG0
                                                  : hw::amd::names::gfx10::GC_BASE__INST0_SEG0,
                                 hw::amd::names::gfx10::GC_BASE__INST0_SEG1};
  const hw::amd::RegisterTable table(hw::amd::Block::gc, dialect.graphics_core);
  const std::uint32_t index = address >= bases[1] ? 1 : 0;
  const hw::amd::Register* found = table.find(hw::amd::Location{address - bases[index], index});
  return found != nullptr ? found->name : fmt::format("REG_{:#x}", address);
}

void describe_registers(const Dialect& dialect, std::uint32_t first, std::size_t first_word, Packet& packet) {
  for (std::size_t at = first_word; at < packet.words.size(); ++at) {
    packet.fields.push_back({register_name(dialect, low32(first + at - first_word)), packet.words[at]});
  }
}

std::size_t pm4_length(const Dialect& /*dialect*/, Words words) {
  const std::uint32_t count = CP_PACKET_GET_COUNT(words[0]);
  switch (CP_PACKET_GET_TYPE(words[0])) {
  case PACKET_TYPE2: return 1;
  case PACKET_TYPE3: return CP_PACKET3_GET_OPCODE(words[0]) == PACKET3_NOP && count == padding_count ? 1 : count + 2;
  // None of these chips' drivers uses type 0, so such a word is far more likely to be stray data.
  default: return 0;
  }
}

void describe_pm4(PacketDecoder& decoder, Packet& packet) {
  const Dialect& dialect = decoder.dialect();
  if (CP_PACKET_GET_TYPE(packet.words[0]) == PACKET_TYPE2) {
    packet.name = "PACKET2";
    return;
  }
  const std::uint32_t opcode = CP_PACKET3_GET_OPCODE(packet.words[0]);
  const std::string_view name = opcode_name(dialect, opcode);
  if (name.empty()) {
    packet.name = "UNKNOWN";
    packet.problem = fmt::format("PM4 has no opcode {:#x}", opcode);
    return;
  }
  packet.name = name.substr(name.find('_') + 1);
  for (const auto& [candidate, layout] : bodies) {
    if (candidate == opcode) describe_body(dialect, name, layout, packet);
  }
  if (opcode == PACKET3_RELEASE_MEM) describe_release(packet);
  if (opcode == PACKET3_SET_SH_REG || opcode == PACKET3_SET_UCONFIG_REG) {
    const std::uint32_t start = opcode == PACKET3_SET_SH_REG ? PACKET3_SET_SH_REG_START : PACKET3_SET_UCONFIG_REG_START;
    describe_registers(dialect, low32(start + read_field(dialect, name, "REG_OFFSET", packet.words[1]).value), 2,
                       packet);
  }
  if (opcode == PACKET3_INDIRECT_BUFFER && packet.words.size() == 4) {
    decoder.follow(packet, PacketFormat::pm4, align_down(packet.fields[0].value, 4), packet.fields[1].value);
  }
}

} // namespace

const PacketReader pm4_reader{pm4_length, describe_pm4};

} // namespace baregpu::workbench
