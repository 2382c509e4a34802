#include "drivers/am/health.hpp"

#include "base/bits.hpp"
#include "base/fail.hpp"
#include "hw/amd/interrupts.hpp"

#include <algorithm>

namespace baregpu::am {

using namespace hw::amd;

struct Health::Sources {
  struct EngineError {
    std::uint32_t source;
    std::string_view text;
  };

  std::span<const std::uint32_t> hub_clients;
  std::span<const std::uint32_t> shader_clients;
  std::span<const std::uint32_t> sdma_clients;
  std::span<const EngineError> sdma_errors;
  /// The kind of error in a shader's interrupt; nothing if it is not about an error.
  std::optional<std::uint32_t> (*shader_error)(const Interrupt&);
};

namespace {

using EngineError = Health::Sources::EngineError;

// The command processor's and the shaders' source numbers are the same on all generations.
constexpr std::uint32_t shader_source = GFX_11_0_0__SRCID__SQ_INTERRUPT_ID;
static_assert(shader_source == GFX_9_0__SRCID__SQ_INTERRUPT_ID && shader_source == GFX_12_0_0__SRCID__SQ_INTERRUPT_ID);
static_assert(SOC15_IH_CLIENTID_GRBM_CP == SOC21_IH_CLIENTID_GRBM_CP && SOC15_IH_CLIENTID_VMC == SOC21_IH_CLIENTID_VMC);

constexpr EngineError command_errors[] = {
    {GFX_11_0_0__SRCID__CP_BAD_OPCODE_ERROR, "the command processor met an illegal packet"},
    {GFX_11_0_0__SRCID__CP_PM4_PKT_RSVD_BIT_ERROR, "the command processor met a packet with reserved bits set"},
    {GFX_11_0_0__SRCID__CP_PRIV_REG_FAULT, "the command processor was asked to touch a privileged register"},
    {GFX_11_0_0__SRCID__CP_PRIV_INSTR_FAULT, "the command processor met a privileged packet"},
    {GFX_11_0_0__SRCID__CP_ECC_ERROR, "the command processor had a memory error"},
};
constexpr EngineError cdna_sdma_errors[] = {
    {SDMA0_4_0__SRCID__SDMA_VM_HOLE, "the copy engine was given an address outside the address space"},
    {SDMA0_4_0__SRCID__SDMA_DOORBELL_INVALID, "the copy engine was given an invalid doorbell"},
    {SDMA0_4_0__SRCID__SDMA_SRBMWRITE, "the copy engine met an illegal packet"},
    {SDMA0_4_0__SRCID__SDMA_ECC, "the copy engine had a memory error"},
};
constexpr EngineError rdna_sdma_errors[] = {
    {GFX_11_0_0__SRCID__SDMA_VM_HOLE, "the copy engine was given an address outside the address space"},
    {GFX_11_0_0__SRCID__SDMA_DOORBELL_INVALID, "the copy engine was given an invalid doorbell"},
    {GFX_11_0_0__SRCID__SDMA_SRBMWRITE, "the copy engine met an illegal packet"},
    {GFX_11_0_0__SRCID__SDMA_ECC, "the copy engine had a memory error"},
};

// The layouts are those of amdkfd's interrupt handlers.
constexpr std::uint64_t error_encoding = 2;

std::optional<std::uint32_t> cdna_shader_error(const Interrupt& interrupt) {
  if (extract_bits(interrupt.data[0], 26, 2) != error_encoding) return std::nullopt;
  return low32(extract_bits(interrupt.data[1], 4, 4));
}

std::optional<std::uint32_t> rdna_shader_error(const Interrupt& interrupt) {
  if (extract_bits(interrupt.data[1], 6, 2) != error_encoding) return std::nullopt;
  return low32(extract_bits(interrupt.data[0], 21, 4));
}

constexpr std::uint32_t cdna_hubs[] = {SOC15_IH_CLIENTID_UTCL2, SOC15_IH_CLIENTID_VMC};
constexpr std::uint32_t rdna_hubs[] = {SOC21_IH_CLIENTID_GFX, SOC21_IH_CLIENTID_UTCL2, SOC21_IH_CLIENTID_VMC};
constexpr std::uint32_t cdna_shaders[] = {SOC15_IH_CLIENTID_GRBM_CP, SOC15_IH_CLIENTID_SE0SH, SOC15_IH_CLIENTID_SE1SH,
                                          SOC15_IH_CLIENTID_SE2SH, SOC15_IH_CLIENTID_SE3SH};
constexpr std::uint32_t rdna_core[] = {SOC21_IH_CLIENTID_GRBM_CP, SOC21_IH_CLIENTID_GFX};
constexpr std::uint32_t cdna_sdma[] = {SOC15_IH_CLIENTID_SDMA0, SOC15_IH_CLIENTID_SDMA1, SOC15_IH_CLIENTID_SDMA2,
                                       SOC15_IH_CLIENTID_SDMA3};

constexpr Health::Sources cdna_sources{cdna_hubs, cdna_shaders, cdna_sdma, cdna_sdma_errors, cdna_shader_error};
constexpr Health::Sources rdna_sources{rdna_hubs, rdna_core, rdna_core, rdna_sdma_errors, rdna_shader_error};

bool contains(std::span<const std::uint32_t> list, std::uint32_t value) { return std::ranges::count(list, value) != 0; }

std::string_view find_error(std::span<const EngineError> errors, std::uint32_t source) {
  const auto found = std::ranges::find(errors, source, &EngineError::source);
  return found == errors.end() ? std::string_view() : found->text;
}

std::string_view describe_shader_error(std::uint32_t type) {
  switch (type) {
  case 1: return "trap or illegal instruction";
  case 2: return "memory violation (an address outside every aperture)";
  default: return "uncorrectable memory error";
  }
}

/// The hub's clients that are not shaders.
std::string_view describe_client(const Gmc::Fault& fault) {
  if (fault.hub == Hub::Kind::mm) return "the copy engine";
  switch (fault.details.client) {
  case 4:
  case 5: return "the command processor";
  case 13:
  case 14: return "the copy engine";
  default: return {};
  }
}

} // namespace

Health::Health(Card& card, Gmc& gmc, Ih& ih, Gfx& gfx)
    : gmc_(gmc), ih_(ih), gfx_(gfx),
      sources_(by_generation(card.chip().generation, cdna_sources, rdna_sources, rdna_sources)) {}

bool Health::is_page_fault(std::uint32_t client, std::uint32_t source) const {
  return source == UTCL2_1_0__SRCID__FAULT && contains(sources_.hub_clients, client);
}

std::string_view Health::engine_error(std::uint32_t client, std::uint32_t source) const {
  if (contains(sources_.sdma_clients, client)) {
    if (const std::string_view text = find_error(sources_.sdma_errors, source); !text.empty()) return text;
  }
  return contains(sources_.shader_clients, client) ? find_error(command_errors, source) : std::string_view();
}

std::string Health::last_kernel_started() {
  const mm::GpuAddress entry = gfx_.last_kernel();
  const auto found = kernels_.find(entry);
  return found == kernels_.end() ? "" : fmt::format("kernel '{}' at {:#x}", found->second, entry.value);
}

std::string Health::describe_kernel() {
  const std::string kernel = last_kernel_started();
  return kernel.empty() ? "a kernel" : kernel + ", the last to start";
}

std::string Health::describe_page_fault(mm::GpuAddress page, bool write, const std::optional<Gmc::Fault>& latched) {
  std::string culprit(latched ? describe_client(*latched) : "");
  if (culprit.empty()) culprit = describe_kernel();
  const std::string status = latched ? fmt::format(" (status {:#x})", latched->details.status) : "";
  return fmt::format("VM fault: {} the unmapped page at {:#x} by {}{}", write ? "write to" : "read of", page.value,
                     culprit, status);
}

std::string Health::describe(const Interrupt& interrupt) {
  if (is_page_fault(interrupt.client, interrupt.source)) {
    constexpr std::uint32_t write_flag = 0x20;
    const auto latched = gmc_.take_fault();
    const bool write = (interrupt.data[1] & write_flag) != 0 || (latched && latched->details.write);
    return describe_page_fault({join32(interrupt.data[1] & 0xf, interrupt.data[0]) << 12}, write, latched);
  }
  if (interrupt.source == shader_source) {
    const auto type = sources_.shader_error(interrupt);
    return type ? fmt::format("{} in {}", describe_shader_error(*type), describe_kernel()) : "";
  }
  return std::string(engine_error(interrupt.client, interrupt.source));
}

void Health::check() {
  const auto wanted = [&](std::uint32_t client, std::uint32_t source) {
    return fault_.empty() && (is_page_fault(client, source) || !engine_error(client, source).empty() ||
                              (source == shader_source && contains(sources_.shader_clients, client)));
  };
  const bool complete = ih_.drain(wanted, [&](const Interrupt& interrupt) { fault_ = describe(interrupt); });
  if (!complete && fault_.empty()) {
    // A fault's entry may be among those that were overwritten.
    if (const auto latched = gmc_.take_fault()) {
      fault_ = describe_page_fault(latched->details.page, latched->details.write, latched);
    }
  }
  if (!fault_.empty()) fail(ErrorKind::device_fault, "{}", fault_);
}

void Health::forget() {
  ih_.drain([](std::uint32_t, std::uint32_t) { return false; }, [](const Interrupt&) {});
  gmc_.take_fault();
  fault_.clear();
}

} // namespace baregpu::am
