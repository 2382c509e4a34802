// AQL, the packets of the HSA runtime's hsa.h. AMD's own kind carries PM4.
#include "base/bits.hpp"
#include "hw/amd/pm4.hpp"
#include "workbench/packet_decoder.hpp"

#include <fmt/core.h>

namespace baregpu::workbench {
namespace {

using namespace hw::amd::pm4::gfx10;

constexpr std::size_t aql_words = 16;
constexpr std::uint64_t pm4_format = 1;
constexpr std::string_view aql_types[] = {"VENDOR_SPECIFIC", "INVALID",        "KERNEL_DISPATCH",
                                          "BARRIER_AND",     "AGENT_DISPATCH", "BARRIER_OR"};
enum AqlType { vendor_specific, invalid, kernel_dispatch, barrier_and, agent_dispatch, barrier_or };

struct AqlMember {
  std::string_view name;
  std::uint16_t offset;
  std::uint16_t size;
};

constexpr AqlMember dispatch_members[] = {
    {"setup", 2, 2},
    {"workgroup_size_x", 4, 2},
    {"workgroup_size_y", 6, 2},
    {"workgroup_size_z", 8, 2},
    {"grid_size_x", 12, 4},
    {"grid_size_y", 16, 4},
    {"grid_size_z", 20, 4},
    {"private_segment_size", 24, 4},
    {"group_segment_size", 28, 4},
    {"kernel_object", 32, 8},
    {"kernarg_address", 40, 8},
};
constexpr AqlMember barrier_members[] = {{"dep_signal0", 8, 8},
                                         {"dep_signal1", 16, 8},
                                         {"dep_signal2", 24, 8},
                                         {"dep_signal3", 32, 8},
                                         {"dep_signal4", 40, 8}};
constexpr AqlMember agent_members[] = {{"type", 2, 2},  {"return_address", 8, 8}, {"arg0", 16, 8},
                                       {"arg1", 24, 8}, {"arg2", 32, 8},          {"arg3", 40, 8}};
constexpr AqlMember vendor_members[] = {{"format", 2, 1}};
constexpr AqlMember completion_members[] = {{"completion_signal", 56, 8}};

void add_members(std::span<const AqlMember> members, Packet& packet) {
  for (const AqlMember& member : members) {
    const hw::Bits bits = hw::Bits::range((8 * (member.offset + member.size)) - 1, 8 * member.offset);
    packet.fields.push_back({std::string(member.name), bits.read(Words(packet.words))});
  }
}

std::size_t aql_length(const Dialect& /*dialect*/, Words /*words*/) { return aql_words; }

/// An engine gives a slot back by marking it invalid, and leaves the rest. This tells the two kinds apart that drivers
/// for compute use.
std::uint32_t former_type(Words words) {
  const bool calls_pm4 = words[1] == PACKET3(PACKET3_INDIRECT_BUFFER, 2);
  if (calls_pm4 && extract_bits(words[0], 16, 8) == pm4_format) return vendor_specific;
  const bool has_kernel = (words[8] | words[9]) != 0;
  return has_kernel && extract_bits(words[0], 16, 2) != 0 ? kernel_dispatch : invalid;
}

void describe_aql(PacketDecoder& decoder, Packet& packet) {
  const std::uint32_t header = packet.words[0];
  const bool is_given_back = (header & 0xff) == invalid;
  const std::uint32_t type = is_given_back ? former_type(packet.words) : header & 0xff;
  if (type >= std::size(aql_types)) {
    packet.name = "UNKNOWN";
    packet.problem = fmt::format("AQL has no packet type {}", type);
    return;
  }
  packet.name = aql_types[type];
  if (type == invalid) return;
  if (is_given_back) {
    packet.note = "its header now says INVALID; the type is judged from the rest";
  } else {
    packet.fields = {{"barrier", extract_bits(header, 8, 1)},
                     {"acquire_fence_scope", extract_bits(header, 9, 2)},
                     {"release_fence_scope", extract_bits(header, 11, 2)}};
  }
  switch (type) {
  case vendor_specific: add_members(vendor_members, packet); break;
  case kernel_dispatch: add_members(dispatch_members, packet); break;
  case agent_dispatch: add_members(agent_members, packet); break;
  default: add_members(barrier_members, packet);
  }
  if (type == vendor_specific && packet.fields.back().value == pm4_format) {
    packet.children = decoder.decode(PacketFormat::pm4, Words(packet.words).subspan(1, 4), packet.address + 4);
  }
  add_members(completion_members, packet);
  // The header's last three bits are reserved, and a dispatch has from one to three dimensions.
  const bool is_sound =
      extract_bits(header, 13, 3) == 0 && (type != kernel_dispatch || extract_bits(header, 16, 2) != 0);
  if (!is_sound) packet.problem = fmt::format("{:#010x} is not a valid header", header);
}

} // namespace

const PacketReader aql_reader{aql_length, describe_aql};

} // namespace baregpu::workbench
