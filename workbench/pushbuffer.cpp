// What NVIDIA's channels read: GPFIFO entries, the pushbuffers that they point to, and launch descriptors.
#include "base/bits.hpp"
#include "drivers/nv/family.hpp"
#include "drivers/nv/qmd.hpp"
#include "hw/names/methods.hpp"
#include "hw/nv/methods.hpp"
#include "workbench/packet_decoder.hpp"

#include <fmt/core.h>

#include <map>

namespace baregpu::workbench {
namespace {

using namespace hw::nv;

/// Methods below this are the host's, on every subchannel.
constexpr std::uint32_t first_engine_method = 0x100;
/// The last byte of a class says what it is for.
constexpr std::uint32_t compute_kind = 0xc0;
constexpr std::uint32_t copy_kind = 0xb5;
/// Where NVIDIA's, Mesa's and baregpu's drivers all put these engines, for a pushbuffer that does not say.
constexpr std::uint32_t usual_compute_subchannel = 1;
constexpr std::uint32_t usual_copy_subchannel = 4;

struct Method {
  std::string name;
  std::vector<hw::FieldLayout> fields;
};

using Methods = std::map<std::uint32_t, Method>;

Methods methods_of(std::span<const hw::Symbol> table) {
  Methods methods;
  for (hw::WordLayout& word : hw::group_by_word(table)) {
    const std::string_view name = word.symbol.name.substr(word.symbol.name.find('_') + 1);
    methods.emplace(low32(word.symbol.value), Method{std::string(name), std::move(word.fields)});
  }
  return methods;
}

const Method* find_method(const PacketDecoder& decoder, std::uint32_t subchannel, std::uint32_t offset) {
  static const Methods host = methods_of(hw::nv::names::host_methods);
  static const Methods compute = methods_of(hw::nv::names::compute_methods);
  static const Methods copy = methods_of(hw::nv::names::copy_methods);
  const std::uint32_t kind = decoder.subchannel_classes.at(subchannel) & 0xff;
  const Methods* methods = nullptr;
  if (offset < first_engine_method) {
    methods = &host;
  } else if (kind == compute_kind || (kind == 0 && subchannel == usual_compute_subchannel)) {
    methods = &compute;
  } else if (kind == copy_kind || (kind == 0 && subchannel == usual_copy_subchannel)) {
    methods = &copy;
  }
  return methods != nullptr && methods->contains(offset) ? &methods->at(offset) : nullptr;
}

void describe_launch(PacketDecoder& decoder, Packet& parent, std::uint64_t address) {
  if (decoder.dialect().family == nullptr) return;
  const nv::QmdLayout& layout = decoder.dialect().family->qmd;
  auto words = decoder.fetch(parent, address, layout.size / 4);
  if (!words) return;
  const Words qmd = *words;
  const auto read = [&](const nv::QmdField& field) {
    const std::uint64_t high = field.high.width == 0 ? 0 : field.high.read(qmd) << field.low.width;
    return (high | field.low.read(qmd)) << field.shift;
  };
  parent.children.push_back({.address = address,
                             .name = "QMD",
                             .words = *words,
                             .fields = {{"PROGRAM_ADDRESS", read(layout.program)},
                                        {"GRID_WIDTH", read(layout.grid[0])},
                                        {"GRID_HEIGHT", read(layout.grid[1])},
                                        {"GRID_DEPTH", read(layout.grid[2])},
                                        {"CTA_THREAD_DIMENSION0", layout.block[0].read(qmd)},
                                        {"CTA_THREAD_DIMENSION1", layout.block[1].read(qmd)},
                                        {"CTA_THREAD_DIMENSION2", layout.block[2].read(qmd)},
                                        {"REGISTER_COUNT", layout.register_count.read(qmd)},
                                        {"SHARED_MEMORY_SIZE", read(layout.shared_size)},
                                        {"CONSTANT_BUFFER_0_ADDRESS", read(layout.bank(0).address)}}});
}

void add_method(PacketDecoder& decoder, Packet& packet, std::uint32_t subchannel, std::uint32_t offset,
                std::uint32_t data) {
  const Method* method = find_method(decoder, subchannel, offset);
  const std::string name = method != nullptr ? method->name : fmt::format("METHOD_{:#x}", offset);
  if (packet.name.empty()) packet.name = name;
  if (offset == NVC56F_SET_OBJECT) decoder.subchannel_classes.at(subchannel) = NVC56F_SET_OBJECT_NVCLASS.get(data);
  const bool has_one_value = method == nullptr || method->fields.size() <= 1;
  packet.fields.push_back({name, data});
  if (method == nullptr) return;
  for (hw::FieldValue& field : decode_fields(method->fields, data)) {
    if (has_one_value) {
      packet.fields.back().meaning = field.meaning;
    } else if (field.value != 0) {
      field.name = fmt::format("{}.{}", name, field.name);
      packet.fields.push_back(std::move(field));
    }
  }
  if (name == "SEND_PCAS_A") describe_launch(decoder, packet, std::uint64_t{data} << 8);
}

std::size_t pushbuffer_length(const Dialect& /*dialect*/, Words words) {
  const std::uint32_t header = words[0];
  switch (NVC56F_DMA_SEC_OP.get(header)) {
  case NVC56F_DMA_SEC_OP_INC_METHOD:
  case NVC56F_DMA_SEC_OP_NON_INC_METHOD:
  case NVC56F_DMA_SEC_OP_ONE_INC: return 1 + NVC56F_DMA_METHOD_COUNT.get(header);
  case NVC56F_DMA_SEC_OP_IMMD_DATA_METHOD:
  case NVC56F_DMA_SEC_OP_END_PB_SEGMENT: return 1;
  case NVC56F_DMA_SEC_OP_GRP0_USE_TERT: return header == NVC56F_DMA_NOP || NVC56F_DMA_TERT_OP.get(header) != 0 ? 1 : 0;
  default: return 0;
  }
}

void describe_pushbuffer(PacketDecoder& decoder, Packet& packet) {
  const std::uint32_t header = packet.words[0];
  const std::uint32_t operation = NVC56F_DMA_SEC_OP.get(header);
  if (operation == NVC56F_DMA_SEC_OP_END_PB_SEGMENT) {
    packet.name = "END_PB_SEGMENT";
    return;
  }
  if (operation == NVC56F_DMA_SEC_OP_GRP0_USE_TERT) {
    constexpr std::string_view names[] = {"NOP", "SET_SUB_DEV_MASK", "STORE_SUB_DEV_MASK", "USE_SUB_DEV_MASK"};
    packet.name = names[NVC56F_DMA_TERT_OP.get(header)];
    if (header != NVC56F_DMA_NOP) packet.fields.push_back({"SUBDEVICE_MASK", NVC56F_DMA_SUBDEVICE_MASK.get(header)});
    return;
  }
  const std::uint32_t subchannel = NVC56F_DMA_METHOD_SUBCHANNEL.get(header);
  std::uint32_t offset = 4 * NVC56F_DMA_METHOD_ADDRESS.get(header);
  packet.fields.push_back({"SUBCHANNEL", subchannel});
  if (operation == NVC56F_DMA_SEC_OP_IMMD_DATA_METHOD) {
    add_method(decoder, packet, subchannel, offset, NVC56F_DMA_IMMD_DATA.get(header));
  }
  for (std::size_t at = 1; at < packet.words.size(); ++at) {
    add_method(decoder, packet, subchannel, offset, packet.words[at]);
    if (operation == NVC56F_DMA_SEC_OP_INC_METHOD || (operation == NVC56F_DMA_SEC_OP_ONE_INC && at == 1)) offset += 4;
  }
  if (packet.name.empty()) packet.name = "NOP";
}

std::size_t gpfifo_length(const Dialect& /*dialect*/, Words /*words*/) { return NVC56F_GP_ENTRY__SIZE / 4; }

void describe_gpfifo(PacketDecoder& decoder, Packet& packet) {
  const std::uint32_t low = packet.words[0];
  const std::uint32_t high = packet.words[1];
  const std::uint32_t length = NVC56F_GP_ENTRY1_LENGTH.get(high);
  if (length == 0) {
    packet.name = "GP_CONTROL";
    packet.fields = {{"OPCODE", NVC56F_GP_ENTRY1_OPCODE.get(high)}, {"OPERAND", low}};
    return;
  }
  const std::uint64_t address = join32(NVC56F_GP_ENTRY1_GET_HI.get(high), low32(low & NVC56F_GP_ENTRY0_GET.mask()));
  packet.name = "GP_ENTRY";
  packet.fields = {{"GET", address}, {"LENGTH", length}, {"SYNC", NVC56F_GP_ENTRY1_SYNC.get(high)}};
  decoder.follow(packet, PacketFormat::pushbuffer, address, length);
}

} // namespace

const PacketReader gpfifo_reader{gpfifo_length, describe_gpfifo};
const PacketReader pushbuffer_reader{pushbuffer_length, describe_pushbuffer};

} // namespace baregpu::workbench
