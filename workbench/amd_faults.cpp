#include "workbench/amd_faults.hpp"

#include "base/bits.hpp"
#include "hw/amd/interrupts.hpp"
#include "hw/names/interrupts.hpp"
#include "hw/regs/osssys.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace baregpu::workbench {
namespace {

using namespace hw::amd;

constexpr std::uint64_t vector_size = 32;
constexpr std::uint64_t most_vectors = 256;
/// The vendor's names for interrupts that mean trouble have one of these in them.
constexpr std::string_view bad_news[] = {"ERROR", "FAULT", "ILLEGAL", "INVALID", "ECC", "HOLE", "TIMEOUT", "SRBMWRITE"};

/// From gfxhub_client_ids, where all generations agree.
std::string_view graphics_client(std::uint64_t id) {
  constexpr std::string_view from_fourth[] = {"CPF", "CPC", "CPG", "RLC", "TCP", "SQC_INST", "SQC_DATA"};
  return id - 4 < std::size(from_fourth) ? from_fourth[id - 4] : "";
}

std::string_view after_last(std::string_view name, std::string_view mark) {
  return name.empty() ? name : name.substr(name.rfind(mark) + mark.size());
}

std::string_view source_name(am::Generation generation, std::string_view client, std::uint32_t source) {
  using namespace hw::amd::names;
  std::span<const hw::Symbol> table;
  if (generation == am::Generation::cdna3 && client.starts_with("SDMA")) {
    table = sdma4_sources;
  } else if (client == "GRBM_CP" || client == "GFX" || client == "RLC" || client.ends_with("SH")) {
    table = gfx9_sources;
    if (generation == am::Generation::rdna3) table = gfx11_sources;
    if (generation == am::Generation::rdna4) table = gfx12_sources;
  }
  return after_last(name_of(table, source), "__");
}

/// The layout is that of amdgpu_ih_decode_iv_helper, and of the gmc_v*_0_process_interrupt functions.
std::optional<Fault> decode_vector(am::Generation generation, ByteView vector) {
  const auto word = [&](unsigned index) { return load<std::uint32_t>(vector, 4 * index); };
  const std::uint32_t client_id = word(0) & 0xff;
  const std::uint32_t source = (word(0) >> 8) & 0xff;
  const bool is_cdna = generation == am::Generation::cdna3;
  const std::string_view client = after_last(
      is_cdna ? name_of(names::soc15_clients, client_id) : name_of(names::soc21_clients, client_id), "CLIENTID_");
  Fault fault{.source = "interrupt ring",
              .fields = {{"CLIENT", client_id, std::string(client)}, {"VMID", extract_bits(word(0), 24, 4)}}};
  if (source == UTCL2_1_0__SRCID__FAULT && (client == "UTCL2" || client == "VMC" || client == "GFX")) {
    constexpr std::uint32_t write_flag = 0x20;
    fault.address = join32(word(5) & 0xf, word(4)) << 12;
    fault.description = fmt::format("VM fault{}", (word(5) & write_flag) != 0 ? " on a write" : "");
    return fault;
  }
  const std::string_view name = source_name(generation, client, source);
  // As in amdkfd's handlers, a shader's interrupt is about an error if its encoding is 2.
  const bool is_shader_error =
      name == "SQ_INTERRUPT_ID" && (is_cdna ? extract_bits(word(4), 26, 2) : extract_bits(word(5), 6, 2)) == 2;
  const auto is_in_name = [&](std::string_view part) { return name.find(part) != std::string_view::npos; };
  if (!is_shader_error && std::ranges::none_of(bad_news, is_in_name)) return std::nullopt;
  fault.description = is_shader_error ? "a shader met an error" : name;
  fault.fields.push_back({"DATA0", word(4)});
  fault.fields.push_back({"DATA1", word(5)});
  return fault;
}

} // namespace

const am::Register* find_hub_register(const am::Registers& hub, std::string_view name) {
  for (const std::string_view prefix : {"", "GC", "MM"}) {
    if (const am::Register* found = hub.table().find(fmt::format("{}{}", prefix, name))) return found;
  }
  return nullptr;
}

std::uint64_t read_hub_pair(const am::Registers& hub, std::string_view name) {
  const std::uint32_t low = hub.read(*find_hub_register(hub, fmt::format("{}_LO32", name)));
  return join32(hub.read(*find_hub_register(hub, fmt::format("{}_HI32", name))), low);
}

std::optional<Fault> latched_fault(const am::Registers& hub) {
  const am::Register* status = find_hub_register(hub, "VM_L2_PROTECTION_FAULT_STATUS");
  if (status == nullptr) status = find_hub_register(hub, "VM_L2_PROTECTION_FAULT_STATUS_LO32");
  const std::uint32_t value = hub.read(*status);
  if (value == 0) return std::nullopt;
  Fault fault{fmt::format("{}[{}] hub", to_string(hub.table().block()), hub.instance()), "VM fault, latched",
              read_hub_pair(hub, "VM_L2_PROTECTION_FAULT_ADDR") << 12};
  for (const am::Field* field : hub.table().fields(*status)) {
    hw::FieldValue decoded{field->name, hub.decode(*field, value)};
    if (decoded.name == "CID" && hub.table().block() == Block::gc) decoded.meaning = graphics_client(decoded.value);
    if (decoded.value != 0) fault.fields.push_back(std::move(decoded));
  }
  return fault;
}

std::vector<Fault> reported_faults(am::Card& card) {
  using namespace hw::amd::osssys;
  const am::Registers& ih = card.osssys();
  const std::uint32_t low = ih.read(regIH_RB_BASE);
  const std::uint64_t base = (join32(ih.read(regIH_RB_BASE_HI), low) << 8) - card.aperture_address({0});
  const std::uint64_t end = align_down(std::uint64_t{ih.read(IH_RB_WPTR__OFFSET)} * 4, vector_size);
  // Other drivers keep it in host memory, which has gone with them.
  if (!fits_within(base, end, card.vram_size)) return {};

  Bytes vectors(std::min(end, most_vectors * vector_size));
  if (!vectors.empty()) card.read_vram({base + end - vectors.size()}, vectors);
  std::vector<Fault> faults;
  for (std::size_t at = 0; at < vectors.size(); at += vector_size) {
    auto fault = decode_vector(card.chip().generation, ByteView(vectors).subspan(at, vector_size));
    // Each wave of a kernel reports the same.
    const auto is_repeat = [&] {
      return !faults.empty() && faults.back().description == fault->description &&
             faults.back().address == fault->address;
    };
    if (fault && !is_repeat()) faults.push_back(std::move(*fault));
  }
  return faults;
}

} // namespace baregpu::workbench
