// A wrapper around the bus takes one step at a time out of the driver's work, and the mock has to name what is missing.
#include "base/bits.hpp"
#include "drivers/bus/forwarding_function.hpp"
#include "hw/nv/falcon.hpp"
#include "hw/nv/gsp.hpp"
#include "hw/nv/methods.hpp"
#include "hw/nv/registers.hpp"
#include "hw/nv/rm.hpp"
#include "mock/nv/resource_manager.hpp"
#include "runtime/target.hpp"
#include "tests/support/support.hpp"

#include <baregpu/command_list.hpp>

#include <linux/pci_regs.h>

using namespace baregpu;
using namespace baregpu::hw::nv;

namespace {

enum class Kind {
  write,      ///< Writes to a register are lost.
  wait,       ///< A register reads as `value`, so a wait on it ends at once.
  bus_master, ///< It is never turned on.
  rpc,        ///< An RPC, with `value` as its class or control, is replaced by one that does nothing.
  method,     ///< A method of the compute engine is replaced by padding.
};

struct Omission {
  std::string_view step;
  std::string_view violation;
  std::string_view card;
  Kind kind;
  std::uint32_t number = 0;
  std::uint32_t value = 0;
  /// How many times the step is let through first.
  unsigned spared = 0;
};

class Dropper final : public bus::ForwardingFunction {
public:
  Dropper(runtime::Target& target, const Omission& omission, unsigned& seen)
      : ForwardingFunction(target.open_function()), omission_(omission), seen_(seen) {}

  bus::Window map_bar(unsigned index) override {
    const bus::Window inner = ForwardingFunction::map_bar(index);
    return bus::Window::through(*bars_.emplace_back(std::make_unique<Bar>(*this, inner, index == 0)), inner.size());
  }

  void write_config(std::uint32_t offset, unsigned size, std::uint32_t value) override {
    if (offset == PCI_COMMAND && (value & PCI_COMMAND_MASTER) != 0 && drops(Kind::bus_master, 0)) return;
    ForwardingFunction::write_config(offset, size, value);
  }

  std::unique_ptr<bus::DmaBuffer> allocate_dma(std::uint64_t size, bus::DmaLayout layout) override {
    auto buffer = ForwardingFunction::allocate_dma(size, layout);
    if (size == 4_KiB + (2 * ring_size)) commands_ = buffer->window().part(4_KiB, ring_size);
    return buffer;
  }

private:
  static constexpr std::uint64_t ring_size = 256_KiB;

  struct Bar final : bus::WindowHandler {
    Bar(Dropper& its_owner, bus::Window window, bool registers)
        : owner(its_owner), inner(window), has_registers(registers) {}

    void read(std::uint64_t offset, MutableBytes out) override {
      inner.read(offset, out);
      if (has_registers && owner.drops(Kind::wait, offset)) store(out, 0, owner.omission_.value);
    }

    void write(std::uint64_t offset, ByteView data) override {
      if (has_registers && owner.drops(Kind::write, offset)) return;
      if (has_registers && offset == NV_PGSP_QUEUE_HEAD(0)) owner.edit_last_rpc();
      inner.write(offset, has_registers ? data : owner.without_method(data));
    }

    Dropper& owner;
    bus::Window inner;
    bool has_registers;
  };

  bool drops(Kind kind, std::uint64_t number) {
    return kind == omission_.kind && number == omission_.number && ++seen_ > omission_.spared;
  }

  Bytes without_method(ByteView data) {
    Bytes words = copy_bytes(data);
    for (std::uint64_t offset = 0; offset + 4 <= words.size(); offset += 4) {
      const auto header = load<std::uint32_t>(words, offset);
      const std::uint64_t size = 4 * (1 + NVC56F_DMA_INCR_COUNT.get(header));
      if (NVC56F_DMA_INCR_OPCODE.get(header) == NVC56F_DMA_INCR_OPCODE_VALUE && size <= 12 &&
          NVC56F_DMA_INCR_SUBCHANNEL.get(header) == 1 && drops(Kind::method, 4 * NVC56F_DMA_INCR_ADDRESS.get(header))) {
        std::ranges::fill(slice(MutableBytes(words), offset, size), std::byte{});
      }
    }
    return words;
  }

  void edit_last_rpc() {
    namespace header = rpc_message_header_v03_00;
    namespace control = rpc_gsp_rm_control_v03_00;
    namespace alloc = rpc_gsp_rm_alloc_v03_00;
    const bus::Window slot = commands_.part(4_KiB * (1 + next_slot_), 4_KiB);
    next_slot_ = commands_.read32(msgqTxHeader::writePtr.offset);
    Bytes record(slot.size());
    slot.read(0, record);
    const MutableBytes rpc = GSP_MSG_QUEUE_ELEMENT::rpc::whole.writable_view(record);
    const MutableBytes payload = MutableBytes(record).subspan(GSP_MSG_QUEUE_ELEMENT::size_of);
    const std::uint32_t function = header::function.read32(rpc);
    const bool is_control = function == NV_VGPU_MSG_FUNCTION_GSP_RM_CONTROL;
    const bool is_alloc = function == NV_VGPU_MSG_FUNCTION_GSP_RM_ALLOC;
    const std::uint32_t subject = is_control ? control::cmd.read32(payload)
                                  : is_alloc ? alloc::hClass.read32(payload)
                                             : 0;
    if (subject != omission_.value || !drops(Kind::rpc, function)) return;

    using Resources = mock::nv::ResourceManager;
    if (is_control) {
      control::hClient.write(payload, Resources::internal_client);
      control::hObject.write(payload, Resources::internal_subdevice);
      control::cmd.write(payload, NV2080_CTRL_CMD_INTERNAL_BUS_FLUSH_WITH_SYSMEMBAR);
      control::paramsSize.write(payload, 0);
    } else if (is_alloc) {
      alloc::hClient.write(payload, Resources::internal_client);
      alloc::hParent.write(payload, Resources::internal_device);
      alloc::hObject.write(payload, seen_);
      alloc::hClass.write(payload, NV20_SUBDEVICE_0);
      alloc::paramsSize.write(payload, NV2080_ALLOC_PARAMETERS::size_of);
      header::length.write(rpc, header::length.read(rpc) + NV2080_ALLOC_PARAMETERS::size_of);
    } else {
      header::function.write(rpc, NV_VGPU_MSG_FUNCTION_NOP);
    }
    std::uint32_t sum = GSP_MSG_QUEUE_ELEMENT::checkSum.read32(record);
    for (std::uint64_t offset = 0; offset < record.size(); offset += 4) sum ^= load<std::uint32_t>(record, offset);
    GSP_MSG_QUEUE_ELEMENT::checkSum.write(record, sum);
    slot.write(0, record);
  }

  const Omission& omission_;
  unsigned& seen_;
  std::vector<std::unique_ptr<Bar>> bars_;
  bus::Window commands_;
  std::uint32_t next_slot_ = 0;
};

constexpr std::string_view indexed_stack = R"(
.version 7.0
.target sm_80
.address_size 64
.visible .entry pick(.param .u64 out, .param .u32 index) {
  .local .align 4 .u32 table[64];
  .reg .u32 %i; .reg .u64 %at, %out;
  ld.param.u64 %out, [out];
  ld.param.u32 %i, [index];
  mov.u64 %at, table;
  mad.wide.u32 %at, %i, 4, %at;
  st.local.u32 [%at], %i;
  ld.local.u32 %i, [table+20];
  st.global.u32 [%out], %i;
  ret;
})";

/// Boots, copies, computes and closes. The result is that of a kernel which should give 5.
std::uint32_t work(runtime::Target& target, const Omission& omission, unsigned& seen) {
  const Device device = target.boot(std::make_unique<Dropper>(target, omission, seen));
  std::uint32_t result = 5;
  for (int round = 0; round < 2; ++round) {
    const Buffer out = device.allocate(4_KiB);
    out.write(object_bytes(result));
    if (omission.kind == Kind::method) {
      device.submit(Queue::compute,
                    CommandList().dispatch(device.load(text_bytes(indexed_stack), "pick"), {}, {out, 5}));
    }
    out.read(writable_object_bytes(result));
  }
  device.close();
  return result;
}

constexpr std::uint32_t gsp = NV_PGSP_BASE;
constexpr std::uint32_t sec2 = NV_PSEC_BASE;
constexpr std::uint32_t function = NV_VIRTUAL_FUNCTION_FULL_PHYS_OFFSET_BASE;
constexpr std::uint32_t control = NV_VGPU_MSG_FUNCTION_GSP_RM_CONTROL;
constexpr std::uint32_t alloc = NV_VGPU_MSG_FUNCTION_GSP_RM_ALLOC;

const Omission omissions[] = {
    {"noticing WPR2", "wpr2-already-up", "ga102,start=wpr2", Kind::wait, NV_PFB_PRI_MMU_WPR2_ADDR_HI},
    {"noticing WPR2 before FSP", "wpr2-already-up", "gb202,start=wpr2", Kind::wait, NV_PFB_PRI_MMU_WPR2_ADDR_HI},
    {"turning bus mastering on", "bus-master-off", "ga102", Kind::bus_master},
    {"resetting GSP's falcon", "falcon-not-reset", "ga102", Kind::write, NV_PGSP_FALCON_ENGINE},
    {"resetting SEC2", "falcon-not-reset", "ga102", Kind::write, NV_PSEC_FALCON_ENGINE},
    {"waiting for the scrub", "falcon-scrubbing", "ga102", Kind::wait, sec2 + NV_PFALCON_FALCON_HWCFG2, 1U << 31},
    {"switching to the falcon core", "falcon-core-not-selected", "ga102", Kind::write,
     NV_FALCON2_GSP_BASE + NV_PRISCV_RISCV_BCR_CTRL},
    {"allowing physical DMA", "falcon-dma-context", "ga102", Kind::write, NV_PGSP_FBIF_BASE + NV_PFALCON_FBIF_CTL},
    {"the DMA aperture", "falcon-dma-context", "ad102", Kind::write, NV_PSEC_FBIF_BASE + NV_PFALCON_FBIF_TRANSCFG(0)},
    {"waiting for room for DMA", "falcon-dma-overrun", "ga102", Kind::wait, gsp + NV_PFALCON_FALCON_DMATRFCMD, 2},
    {"loading the booter", "falcon-code", "ga102", Kind::write, sec2 + NV_PFALCON_FALCON_DMATRFCMD, 0, 3},
    {"reading FWSEC's fuse", "falcon-signature", "ga102", Kind::wait, NV_FUSE_OPT_FPF_GSP_UCODE1_VERSION + (4 * 8)},
    {"reading the booter's fuse", "falcon-signature", "ad102,fault=old-fuses", Kind::wait,
     NV_FUSE_OPT_FPF_SEC2_UCODE1_VERSION + (4 * 2), 1},
    {"the boot vector", "falcon-boot-parameters", "ga102", Kind::write, sec2 + NV_PFALCON_FALCON_BOOTVEC},
    {"the signature's algorithm", "falcon-boot-parameters", "ga102", Kind::write,
     NV_FALCON2_GSP_BASE + NV_PFALCON2_FALCON_MOD_SEL},
    {"switching to the RISC-V core", "gsp-not-in-riscv", "ga102", Kind::write,
     NV_FALCON2_GSP_BASE + NV_PRISCV_RISCV_BCR_CTRL, 0, 1},
    {"the libos arguments' address", "dma-unmapped", "ga102", Kind::write, NV_PGSP_FALCON_MAILBOX1},
    {"the WPR metadata's address", "dma-unmapped", "ga102", Kind::write, sec2 + NV_PFALCON_FALCON_MAILBOX1},
    {"the sequencer's poll", "sequencer-skipped", "ga102", Kind::wait, NV_PGSP_FALCON_MAILBOX0, 0x8000'0000},
    {"the sequencer's writes", "sequencer-skipped", "ga102", Kind::write, NV_PGSP_FALCON_MAILBOX1, 0, 1},
    {"FSP's auto-increment", "fsp-message", "gh100", Kind::write, NV_PFSP_EMEMC(0)},
    {"FSP's queue tail", "fsp-message", "gb202", Kind::write, NV_PFSP_QUEUE_TAIL(0)},
    {"the system information", "boot-rpc-missing", "ga102", Kind::rpc, NV_VGPU_MSG_FUNCTION_GSP_SET_SYSTEM_INFO},
    {"the registry", "boot-rpc-missing", "gh100", Kind::rpc, NV_VGPU_MSG_FUNCTION_SET_REGISTRY},
    {"the RPC doorbell", "rpc-doorbell-missing", "ga102", Kind::write, NV_PGSP_QUEUE_HEAD(0), 0, 4},
    {"taking BAR1 back", "bar1-virtual", "ga102", Kind::write, NV_PBUS_BAR1_BLOCK},
    {"starting BAR1's bind", "bar1-virtual", "gh100", Kind::write,
     function + NV_VIRTUAL_FUNCTION_PRIV_FUNC_BAR1_BLOCK_HIGH_ADDR},
    {"the subdevice", "rm-handle", "ga102", Kind::rpc, alloc, NV20_SUBDEVICE_0},
    {"sharing the directories", "no-page-directory", "gb202", Kind::rpc, control,
     NV90F1_CTRL_CMD_VASPACE_COPY_SERVER_RESERVED_PDES},
    {"promoting the golden context", "golden-context", "ga102", Kind::rpc, control, NV2080_CTRL_CMD_GPU_PROMOTE_CTX},
    {"promoting the channel's context", "graphics-context", "gh100", Kind::rpc, control,
     NV2080_CTRL_CMD_GPU_PROMOTE_CTX, 1},
    {"the page directory", "no-page-directory", "ga102", Kind::rpc, control, NV0080_CTRL_CMD_DMA_SET_PAGE_DIRECTORY},
    {"the copy object", "object-missing", "ga102", Kind::rpc, alloc, AMPERE_DMA_COPY_B},
    {"scheduling the channels", "channel-not-scheduled", "ga102", Kind::rpc, control, NVA06C_CTRL_CMD_GPFIFO_SCHEDULE},
    {"the doorbell", "doorbell-missing", "gb202", Kind::write, function + NV_VIRTUAL_FUNCTION_DOORBELL},
    {"invalidating the TLBs", "stale-tlb", "ga102", Kind::write, function + NV_VIRTUAL_FUNCTION_PRIV_MMU_INVALIDATE},
    {"the local memory's size", "local-memory", "ga102", Kind::method, NVC6C0_SET_SHADER_LOCAL_MEMORY_NON_THROTTLED_A},
    {"the local memory's address", "page-fault", "gb202", Kind::method, NVC6C0_SET_SHADER_LOCAL_MEMORY_A},
    {"booter_unload's arguments", "unload-arguments", "ga102", Kind::write, sec2 + NV_PFALCON_FALCON_MAILBOX0, 0, 1},
};

} // namespace

TEST_CASE("the wrapper does no harm when it drops nothing") {
  const auto target = runtime::Target::find("mock:ga102");
  unsigned seen = 0;
  CHECK(work(*target, {.kind = Kind::method, .number = NVC6C0_WAIT_FOR_IDLE, .spared = UINT32_MAX}, seen) == 5);
  CHECK(seen > 0);
}

TEST_CASE("each step that is left out draws a named violation") {
  for (const Omission& omission : omissions) {
    const auto target = runtime::Target::find("mock:" + std::string(omission.card));
    unsigned seen = 0;
    CAPTURE(omission.step);
    CHECK_THROWS_AS(work(*target, omission, seen), Error);
    CHECK(seen > omission.spared);
    const std::vector<mock::Finding>& violations = target->report()->violations();
    CAPTURE(target->report()->describe_violations());
    CHECK((violations.empty() ? "none" : violations.front().name) == omission.violation);
  }
}
