// The packets of AMD's copy engines.
#include "base/bits.hpp"
#include "hw/amd/sdma_packets.hpp"
#include "hw/names/packets.hpp"
#include "workbench/packet_decoder.hpp"

#include <algorithm>
#include <cctype>

namespace baregpu::workbench {
namespace {

using namespace hw::amd::sdma_packets::v6;

struct Kind {
  std::uint32_t operation;
  std::uint32_t sub_operation;
  std::string_view name; ///< As in SDMA_PKT_*.
};

/// A name that continues another comes before it.
constexpr Kind kinds[] = {
    {SDMA_OP_NOP, 0, "NOP"},
    {SDMA_OP_COPY, SDMA_SUBOP_COPY_LINEAR_SUB_WIND, "COPY_LINEAR_SUBWIN"},
    {SDMA_OP_COPY, SDMA_SUBOP_COPY_LINEAR, "COPY_LINEAR"},
    {SDMA_OP_WRITE, SDMA_SUBOP_WRITE_LINEAR, "WRITE_UNTILED"},
    {SDMA_OP_INDIRECT, 0, "INDIRECT"},
    {SDMA_OP_FENCE, 0, "FENCE"},
    {SDMA_OP_TRAP, 0, "TRAP"},
    {SDMA_OP_SEM, 0, "SEMAPHORE"},
    {SDMA_OP_POLL_REGMEM, 0, "POLL_REGMEM"},
    {SDMA_OP_POLL_REGMEM, SDMA_SUBOP_VM_INVALIDATION, "VM_INVALIDATION"},
    {SDMA_OP_COND_EXE, 0, "COND_EXE"},
    {SDMA_OP_ATOMIC, 0, "ATOMIC"},
    {SDMA_OP_CONST_FILL, 0, "CONSTANT_FILL"},
    {SDMA_OP_PTEPDE, SDMA_SUBOP_PTEPDE_GEN, "WRITE_INCR"},
    {SDMA_OP_TIMESTAMP, SDMA_SUBOP_TIMESTAMP_SET, "TIMESTAMP_SET"},
    {SDMA_OP_TIMESTAMP, SDMA_SUBOP_TIMESTAMP_GET_GLOBAL, "TIMESTAMP_GET_GLOBAL"},
    {SDMA_OP_TIMESTAMP, SDMA_SUBOP_TIMESTAMP_GET, "TIMESTAMP_GET"},
    {SDMA_OP_SRBM_WRITE, 0, "SRBM_WRITE"},
    {SDMA_OP_PRE_EXE, 0, "PRE_EXE"},
    {SDMA_OP_GCR_REQ, 0, "GCR_REQ"},
};

struct Field {
  std::string_view name;
  hw::Bits bits;
};

struct Layout {
  std::size_t length = 0; ///< 0 if this version has no such packet.
  std::vector<Field> fields;
};

using Layouts = std::array<Layout, std::size(kinds)>;

/// A field is called SDMA_PKT_, its packet, its word, and in lower case its own name. An address is in two fields,
/// whose names end in the bits that they hold, and is put together again.
Layouts sort_fields(std::span<const hw::Symbol> table) {
  constexpr std::string_view prefix = "SDMA_PKT_";
  Layouts layouts;
  for (const hw::Symbol& symbol : table) {
    const std::string_view rest = symbol.name.substr(prefix.size());
    const auto* kind = std::ranges::find_if(kinds, [&](const Kind& each) { return rest.starts_with(each.name); });
    Layout& layout = layouts.at(kind - std::begin(kinds));
    const auto is_lower = [](unsigned char letter) { return std::islower(letter) != 0; };
    const std::string_view name(std::ranges::find_if(rest, is_lower), rest.end());
    layout.length = std::max<std::size_t>(layout.length, symbol.bits.word() + 1);
    if (constexpr std::string_view upper_half = "_63_32"; name.ends_with(upper_half)) {
      layout.fields.back() = {name.substr(0, name.size() - upper_half.size()),
                              hw::Bits::range(symbol.bits.shift + 31, symbol.bits.shift - 32)};
    } else {
      layout.fields.push_back({name, symbol.bits});
    }
  }
  return layouts;
}

std::pair<const Kind*, const Layout*> identify(const Dialect& dialect, std::uint32_t header) {
  static const Layouts version4 = sort_fields(hw::amd::names::sdma_v4_fields);
  static const Layouts version6 = sort_fields(hw::amd::names::sdma_v6_fields);
  const Layouts& layouts = dialect.graphics_core.major == 9 ? version4 : version6;
  for (std::size_t index = 0; index < layouts.size(); ++index) {
    const Kind& kind = kinds[index];
    if (kind.operation == SDMA_PKT_NOP_HEADER_op.get(header) &&
        kind.sub_operation == SDMA_PKT_NOP_HEADER_sub_op.get(header) && layouts[index].length != 0) {
      return {&kind, &layouts[index]};
    }
  }
  return {};
}

std::size_t sdma_length(const Dialect& dialect, Words words) {
  const auto [kind, layout] = identify(dialect, words[0]);
  if (kind == nullptr) return 0;
  if (kind->operation == SDMA_OP_NOP) return 1 + SDMA_PKT_NOP_HEADER_count.get(words[0]);
  if (kind->operation == SDMA_OP_WRITE && words.size() >= layout->length) {
    return layout->length + SDMA_PKT_WRITE_UNTILED_DW_3_count.read(words) + 1;
  }
  // As in sdma_v7_0_emit_copy_buffer, this bit adds a word about compression.
  const bool has_extra_word = dialect.graphics_core.major == 12 && kind->name == "COPY_LINEAR" &&
                              SDMA_PKT_COPY_LINEAR_HEADER_cpv.get(words[0]) != 0;
  return layout->length + (has_extra_word ? 1 : 0);
}

void describe_sdma(PacketDecoder& decoder, Packet& packet) {
  const Words words = packet.words;
  const auto [kind, layout] = identify(decoder.dialect(), words[0]);
  packet.name = kind->name;
  for (const Field& field : layout->fields) {
    const std::uint64_t value = field.bits.read(words);
    // Most of the narrow fields are options that are rarely used.
    if (value != 0 || (field.bits.width > 16)) packet.fields.push_back({std::string(field.name), value});
  }
  if (kind->operation == SDMA_OP_WRITE) packet.fields.push_back({"data0", words[layout->length]});
  if (kind->operation == SDMA_OP_INDIRECT) {
    decoder.follow(packet, PacketFormat::sdma, join32(words[2], words[1]),
                   SDMA_PKT_INDIRECT_IB_SIZE_ib_size.read(words));
  }
}

} // namespace

const PacketReader sdma_reader{sdma_length, describe_sdma};

} // namespace baregpu::workbench
