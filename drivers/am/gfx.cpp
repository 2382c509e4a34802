#include "drivers/am/gfx.hpp"

#include "base/bits.hpp"
#include "hw/amd/doorbells.hpp"
#include "hw/amd/mqd.hpp"
#include "hw/amd/soc.hpp"
#include "hw/regs/gc.hpp"
#include "hw/regs/nbio.hpp"

#include <bit>

namespace baregpu::am {

using namespace hw::amd;
using namespace hw::amd::gc;

struct Gfx::Layout {
  void (*apply_golden_settings)(const Card&, const Registers&);
  std::uint32_t (*memory_config)(const Registers&);
  /// Whether the command processors are RS64 cores that the RLC loads and the driver points at their entry.
  bool rs64;
  /// Whether a soft reset of the command processor is safe. Where it is not, resetting the pipes does as much.
  bool soft_reset;
  bool aql;
  std::uint32_t doorbells_per_die;
  std::uint32_t last_doorbell;
  std::uint32_t descriptor_size;
  std::span<const hw::Member> engine_masks;
  std::uint32_t preload_size;
  std::uint32_t idle_threshold;
  std::uint32_t idle_poll_count;
};

namespace {

constexpr std::uint32_t descriptor_stride = 4_KiB;
constexpr std::uint32_t end_of_pipe_bytes = 4_KiB;
constexpr std::uint32_t address_spaces = 16;
constexpr std::uint32_t compute_engine = 1;
constexpr std::uint32_t graphics_pipes = 2;
constexpr std::uint32_t compute_pipes = 4;
/// The MEC's firmware gives no sign when it has finished starting.
constexpr Duration engine_start_time = 50ms;

/// Which copy of the registers that exist once for each pipe, queue or address space is meant.
struct Bank {
  std::uint32_t engine = 0;
  std::uint32_t pipe = 0;
  std::uint32_t address_space = 0;
};

/// The first queue of the MEC's first pipe.
constexpr Bank our_queue{.engine = compute_engine};

void with_bank(const Registers& gc, Bank bank, FunctionRef<void()> action) {
  gc.write({{GRBM_GFX_CNTL__MEID, bank.engine},
            {GRBM_GFX_CNTL__PIPEID, bank.pipe},
            {GRBM_GFX_CNTL__VMID, bank.address_space}});
  action();
  gc.write(regGRBM_GFX_CNTL, 0);
}

/// Holds the RLC's power management off while `action` runs.
void in_safe_mode(const Registers& gc, FunctionRef<void()> action) {
  gc.write({{RLC_SAFE_MODE__CMD, 1}, {RLC_SAFE_MODE__MESSAGE, 1}});
  gc.wait(RLC_SAFE_MODE__CMD, 0, 1s, "the RLC to enter safe mode");
  action();
  gc.write({{RLC_SAFE_MODE__CMD, 1}, {RLC_SAFE_MODE__MESSAGE, 0}});
}

/// Sets those of the fields, all of one register, that this version has.
void update_present(const Registers& gc, Settings settings) {
  const Register& reg = *settings.begin()->field.owner;
  if (!gc.table().has(reg)) return;
  std::uint32_t word = gc.read(reg);
  for (const Setting& setting : settings) {
    if (gc.table().has(setting.field)) word = gc.encode({setting}, word);
  }
  gc.write(reg, word);
}

void golden_cdna3(const Card& /*card*/, const Registers& gc) {
  gc.write(regGB_ADDR_CONFIG, 0x2a114042);
  gc.update({{TCP_UTCL1_CNTL2__SPARE, 1}});
}

void golden_rdna3(const Card& /*card*/, const Registers& gc) {
  gc.write(regTCP_CNTL, gc.read(regTCP_CNTL) | 0x20000000);
}

void golden_rdna4(const Card& card, const Registers& gc) {
  if (card.nbio().read(nbio::RCC_STRAP0_RCC_DEV0_EPF0_STRAP0__STRAP_ATI_REV_ID_DEV0_F0) != 0) return;
  gc.write(regGL2C_CTRL5, (gc.read(regGL2C_CTRL5) & ~0x70U) | 0x20);
}

std::uint32_t memory_config_cdna3(const Registers& gc) {
  // F8_MODE selects the 8-bit formats that compilers assume for gfx942.
  return gc.encode({{SH_MEM_CONFIG__ALIGNMENT_MODE, soc::gfx9::SH_MEM_ALIGNMENT_MODE_UNALIGNED},
                    {SH_MEM_CONFIG__RETRY_DISABLE, 1},
                    {SH_MEM_CONFIG__F8_MODE, gc.version().minor == 4}});
}

std::uint32_t memory_config_rdna(const Registers& gc) {
  return gc.encode({{SH_MEM_CONFIG__ADDRESS_MODE, soc::gfx11::SH_MEM_ADDRESS_MODE_64},
                    {SH_MEM_CONFIG__ALIGNMENT_MODE, soc::gfx11::SH_MEM_ALIGNMENT_MODE_UNALIGNED},
                    {SH_MEM_CONFIG__INITIAL_INST_PREFETCH, 3}});
}

constexpr hw::Member cdna3_masks[] = {v9_mqd::compute_static_thread_mgmt_se0, v9_mqd::compute_static_thread_mgmt_se1,
                                      v9_mqd::compute_static_thread_mgmt_se2, v9_mqd::compute_static_thread_mgmt_se3};
constexpr hw::Member rdna3_masks[] = {
    v11_compute_mqd::compute_static_thread_mgmt_se0, v11_compute_mqd::compute_static_thread_mgmt_se1,
    v11_compute_mqd::compute_static_thread_mgmt_se2, v11_compute_mqd::compute_static_thread_mgmt_se3,
    v11_compute_mqd::compute_static_thread_mgmt_se4, v11_compute_mqd::compute_static_thread_mgmt_se5,
    v11_compute_mqd::compute_static_thread_mgmt_se6, v11_compute_mqd::compute_static_thread_mgmt_se7};
constexpr hw::Member rdna4_masks[] = {
    v12_compute_mqd::compute_static_thread_mgmt_se0, v12_compute_mqd::compute_static_thread_mgmt_se1,
    v12_compute_mqd::compute_static_thread_mgmt_se2, v12_compute_mqd::compute_static_thread_mgmt_se3,
    v12_compute_mqd::compute_static_thread_mgmt_se4, v12_compute_mqd::compute_static_thread_mgmt_se5,
    v12_compute_mqd::compute_static_thread_mgmt_se6, v12_compute_mqd::compute_static_thread_mgmt_se7};

/// From here on a queue's descriptor (MQD) is an image of its registers, from CP_MQD_BASE_ADDR up.
constexpr std::uint64_t register_image = v9_mqd::cp_mqd_base_addr_lo.offset;
static_assert(v11_compute_mqd::cp_mqd_base_addr_lo.offset == register_image &&
              v12_compute_mqd::cp_mqd_base_addr_lo.offset == register_image);
static_assert(v11_compute_mqd::compute_pipelinestat_enable.offset == v9_mqd::compute_pipelinestat_enable.offset &&
              v12_compute_mqd::compute_pipelinestat_enable.offset == v9_mqd::compute_pipelinestat_enable.offset);

constexpr Gfx::Layout cdna3_gfx{.apply_golden_settings = golden_cdna3,
                                .memory_config = memory_config_cdna3,
                                .rs64 = false,
                                .soft_reset = true,
                                .aql = true,
                                .doorbells_per_die = AMDGPU_DOORBELL_LAYOUT1_XCC_RANGE,
                                .last_doorbell = AMDGPU_DOORBELL_LAYOUT1_USERQUEUE_END,
                                .descriptor_size = v9_mqd::size_of,
                                .engine_masks = cdna3_masks,
                                .preload_size = 0x53,
                                .idle_threshold = 0x2710,
                                .idle_poll_count = 0x3345};
constexpr Gfx::Layout rdna3_gfx{.apply_golden_settings = golden_rdna3,
                                .memory_config = memory_config_rdna,
                                .rs64 = true,
                                .soft_reset = true,
                                .last_doorbell = AMDGPU_NAVI10_DOORBELL_USERQUEUE_END,
                                .descriptor_size = v11_compute_mqd::size_of,
                                .engine_masks = rdna3_masks,
                                .preload_size = 0x55,
                                .idle_threshold = 0x36,
                                .idle_poll_count = 0x90};
constexpr Gfx::Layout rdna4_gfx{.apply_golden_settings = golden_rdna4,
                                .memory_config = memory_config_rdna,
                                .rs64 = true,
                                .soft_reset = false,
                                .last_doorbell = AMDGPU_NAVI10_DOORBELL_USERQUEUE_END,
                                .descriptor_size = v12_compute_mqd::size_of,
                                .engine_masks = rdna4_masks,
                                .preload_size = 0x55,
                                .idle_threshold = 0x36,
                                .idle_poll_count = 0x90};

void set_entry_point(const Registers& gc, std::uint32_t engine, std::uint32_t pipes, const Register& low,
                     const Register& high, std::uint64_t address) {
  for (std::uint32_t pipe = 0; pipe < pipes; ++pipe) {
    with_bank(gc, {.engine = engine, .pipe = pipe}, [&] { gc.write64(low, high, address >> 2); });
  }
}

void reset_graphics_pipes(const Registers& gc) {
  for (const std::uint32_t level : {1, 0}) {
    gc.update({{CP_ME_CNTL__PFP_PIPE0_RESET, level},
               {CP_ME_CNTL__PFP_PIPE1_RESET, level},
               {CP_ME_CNTL__ME_PIPE0_RESET, level},
               {CP_ME_CNTL__ME_PIPE1_RESET, level}});
  }
}

void run_rs64_mec(const Registers& gc, bool run) {
  gc.update({{CP_MEC_RS64_CNTL__MEC_INVALIDATE_ICACHE, !run},
             {CP_MEC_RS64_CNTL__MEC_PIPE0_RESET, !run},
             {CP_MEC_RS64_CNTL__MEC_PIPE1_RESET, !run},
             {CP_MEC_RS64_CNTL__MEC_PIPE2_RESET, !run},
             {CP_MEC_RS64_CNTL__MEC_PIPE3_RESET, !run},
             {CP_MEC_RS64_CNTL__MEC_PIPE0_ACTIVE, run},
             {CP_MEC_RS64_CNTL__MEC_PIPE1_ACTIVE, run},
             {CP_MEC_RS64_CNTL__MEC_PIPE2_ACTIVE, run},
             {CP_MEC_RS64_CNTL__MEC_PIPE3_ACTIVE, run},
             {CP_MEC_RS64_CNTL__MEC_HALT, !run}});
}

void run_f32_mec(const Registers& gc, bool run) {
  gc.write({{CP_MEC_CNTL__MEC_INVALIDATE_ICACHE, !run},
            {CP_MEC_CNTL__MEC_ME1_PIPE0_RESET, !run},
            {CP_MEC_CNTL__MEC_ME1_PIPE1_RESET, !run},
            {CP_MEC_CNTL__MEC_ME1_PIPE2_RESET, !run},
            {CP_MEC_CNTL__MEC_ME1_PIPE3_RESET, !run},
            {CP_MEC_CNTL__MEC_ME2_PIPE0_RESET, !run},
            {CP_MEC_CNTL__MEC_ME2_PIPE1_RESET, !run},
            {CP_MEC_CNTL__MEC_ME1_HALT, !run},
            {CP_MEC_CNTL__MEC_ME2_HALT, !run}});
}

} // namespace

Gfx::Gfx(Card& card, Soc& soc, Gmc& gmc, const Firmware& firmware)
    : card_(card), soc_(soc), gmc_(gmc),
      layout_(by_generation(card.chip().generation, cdna3_gfx, rdna3_gfx, rdna4_gfx)), pfp_start_(firmware.pfp_start),
      me_start_(firmware.me_start), mec_start_(firmware.mec_start),
      descriptors_(gmc.vram().allocate(descriptor_stride * card.gc().size(), mm::Reach::visible)) {}

bool Gfx::uses_aql() const { return layout_.aql; }

void Gfx::wait_until_loaded() {
  if (!layout_.rs64) return;
  const Registers& gc = card_.gc().front();
  card_.link.wait(5s, "the RLC to load the graphics core's firmware", [&] {
    return gc.read(regCP_STAT) == 0 && gc.read(RLC_RLCS_BOOTLOAD_STATUS__BOOTLOAD_COMPLETE) == 1;
  });
}

void Gfx::configure_die(const Registers& gc, std::uint32_t index) {
  layout_.apply_golden_settings(card_, gc);
  gc.update({{GRBM_CNTL__READ_TIMEOUT, 0xff}});
  for (std::uint32_t space = 0; space < address_spaces; ++space) {
    with_bank(gc, {.address_space = space}, [&] {
      gc.write(regSH_MEM_CONFIG, layout_.memory_config(gc));
      gc.write({{SH_MEM_BASES__SHARED_BASE, shared_aperture_high >> 16},
                {SH_MEM_BASES__PRIVATE_BASE, private_aperture_high >> 16}});
    });
  }

  gc.update({{RLC_CNTL__RLC_ENABLE_F32, 1}});
  gc.update({{RLC_SRM_CNTL__SRM_ENABLE, 1}, {RLC_SRM_CNTL__AUTO_INCR_ADDR, 1}});
  // Performance monitoring belongs to no address space in use.
  gc.update({{RLC_SPM_MC_CNTL__RLC_SPM_VMID, address_spaces - 1}});

  const std::uint32_t first_doorbell = index * layout_.doorbells_per_die;
  gc.write(regCP_MEC_DOORBELL_RANGE_LOWER, low32(Doorbell{first_doorbell}.offset()));
  gc.write(regCP_MEC_DOORBELL_RANGE_UPPER, low32(Doorbell{first_doorbell + layout_.last_doorbell}.offset()));
}

void Gfx::configure() {
  std::uint32_t index = 0;
  for (const Registers& gc : card_.gc()) configure_die(gc, index++);
  soc_.route_compute_doorbells();
}

void Gfx::start_engines() {
  for (const Registers& gc : card_.gc()) {
    if (layout_.rs64) {
      set_entry_point(gc, 0, graphics_pipes, regCP_PFP_PRGRM_CNTR_START, regCP_PFP_PRGRM_CNTR_START_HI, pfp_start_);
      set_entry_point(gc, 0, graphics_pipes, regCP_ME_PRGRM_CNTR_START, regCP_ME_PRGRM_CNTR_START_HI, me_start_);
      reset_graphics_pipes(gc);
      set_entry_point(gc, compute_engine, compute_pipes, regCP_MEC_RS64_PRGRM_CNTR_START,
                      regCP_MEC_RS64_PRGRM_CNTR_START_HI, mec_start_);
    }
    const auto run_mec = layout_.rs64 ? run_rs64_mec : run_f32_mec;
    run_mec(gc, false);
    card_.link.delay(50us);
    run_mec(gc, true);
  }
  card_.link.delay(engine_start_time);
}

void Gfx::restart_engines() {
  if (layout_.soft_reset) {
    for (const std::uint32_t level : {1, 0}) {
      for (const Registers& gc : card_.gc()) {
        gc.write({{GRBM_SOFT_RESET__SOFT_RESET_CP, level}, {GRBM_SOFT_RESET__SOFT_RESET_CPC, level}});
      }
      card_.link.delay(level == 1 ? Duration(50ms) : 50us);
    }
  }
  start_engines();
}

void Gfx::enable_clock_gating() {
  for (const Registers& gc : card_.gc()) {
    in_safe_mode(gc, [&] {
      update_present(gc, {{RLC_CGTT_MGCG_OVERRIDE__GFXIP_CGCG_OVERRIDE, 0},
                          {RLC_CGTT_MGCG_OVERRIDE__GFXIP_CGLS_OVERRIDE, 0},
                          {RLC_CGTT_MGCG_OVERRIDE__GFXIP_MGCG_OVERRIDE, 0},
                          {RLC_CGTT_MGCG_OVERRIDE__GFXIP_MGLS_OVERRIDE, 0},
                          {RLC_CGTT_MGCG_OVERRIDE__GFXIP_FGCG_OVERRIDE, 0},
                          {RLC_CGTT_MGCG_OVERRIDE__GFXIP_REP_FGCG_OVERRIDE, 0},
                          {RLC_CGTT_MGCG_OVERRIDE__GFXIP_REPEATER_FGCG_OVERRIDE, 0},
                          {RLC_CGTT_MGCG_OVERRIDE__GRBM_CGTT_SCLK_OVERRIDE, 0},
                          {RLC_CGTT_MGCG_OVERRIDE__RLC_CGTT_SCLK_OVERRIDE, 0},
                          // Keeps the clock that timestamps count running.
                          {RLC_CGTT_MGCG_OVERRIDE__PERFMON_CLOCK_STATE, 1}});
      gc.update({{RLC_CGCG_CGLS_CTRL__CGCG_EN, 1},
                 {RLC_CGCG_CGLS_CTRL__CGCG_GFX_IDLE_THRESHOLD, layout_.idle_threshold},
                 {RLC_CGCG_CGLS_CTRL__CGLS_EN, 1},
                 {RLC_CGCG_CGLS_CTRL__CGLS_REP_COMPANSAT_DELAY, 0xf}});
      gc.update({{CP_RB_WPTR_POLL_CNTL__POLL_FREQUENCY, 0x100},
                 {CP_RB_WPTR_POLL_CNTL__IDLE_POLL_COUNT, layout_.idle_poll_count}});
      // These tell the RLC when the engines are busy.
      gc.update({{CP_INT_CNTL__CNTX_BUSY_INT_ENABLE, 1},
                 {CP_INT_CNTL__CNTX_EMPTY_INT_ENABLE, 1},
                 {CP_INT_CNTL__CMP_BUSY_INT_ENABLE, 1},
                 {CP_INT_CNTL__GFX_IDLE_INT_ENABLE, layout_.rs64}});
      update_present(gc, {{SDMA0_RLC_CGCG_CTRL__CGCG_INT_ENABLE, 1}});
      if (card_.sdma_engine_count() > 1) update_present(gc, {{SDMA1_RLC_CGCG_CTRL__CGCG_INT_ENABLE, 1}});
    });
  }
}

Bytes Gfx::describe_queue(const Registers& gc, std::uint32_t index, const Ring& ring) const {
  Bytes mqd(layout_.descriptor_size);
  const auto put = [&](const Register& reg, std::uint64_t value) {
    store(mqd, register_image + (4 * (gc.address(reg) - gc.address(regCP_MQD_BASE_ADDR))), low32(value));
  };
  const auto put64 = [&](const Register& low, const Register& high, std::uint64_t value) {
    put(low, value);
    put(high, value >> 32);
  };
  const auto set = [&](Settings settings, std::uint32_t word = 0) {
    put(*settings.begin()->field.owner, gc.encode(settings, word));
  };

  v9_mqd::header.write(mqd, 0xc0310800);
  v9_mqd::compute_pipelinestat_enable.write(mqd, 1);
  for (const hw::Member& mask : layout_.engine_masks) mask.write(mqd, 0xffffffff);

  put64(regCP_MQD_BASE_ADDR, regCP_MQD_BASE_ADDR_HI,
        card_.aperture_address(descriptors_.address() + (index * descriptor_stride)));
  put64(regCP_HQD_PQ_BASE, regCP_HQD_PQ_BASE_HI, ring.address() >> 8);
  put64(regCP_HQD_PQ_RPTR_REPORT_ADDR, regCP_HQD_PQ_RPTR_REPORT_ADDR_HI, ring.read_pointer_address());
  put64(regCP_HQD_PQ_WPTR_POLL_ADDR, regCP_HQD_PQ_WPTR_POLL_ADDR_HI, ring.write_pointer_address());
  put64(regCP_HQD_EOP_BASE_ADDR, regCP_HQD_EOP_BASE_ADDR_HI, end_of_pipe_->address() >> 8);
  // Both sizes are given as n in 2^(n+1) dwords.
  set({{CP_HQD_EOP_CONTROL__EOP_SIZE, std::countr_zero(end_of_pipe_bytes / 8)}});
  // UNORD_DISPATCH stays clear: it would let dispatches start out of order.
  std::uint32_t control = gc.encode({{CP_HQD_PQ_CONTROL__QUEUE_SIZE, low32(std::countr_zero(ring.bytes() / 8))},
                                     {CP_HQD_PQ_CONTROL__RPTR_BLOCK_SIZE, 5}});
  if (layout_.aql) {
    // Every die reads the one ring, and the first reports how far they have got.
    control = gc.encode({{CP_HQD_PQ_CONTROL__SLOT_BASED_WPTR, 2},
                         {CP_HQD_PQ_CONTROL__QUEUE_FULL_EN, 1},
                         {CP_HQD_PQ_CONTROL__WPP_CLAMP_EN, 1},
                         {CP_HQD_PQ_CONTROL__NO_UPDATE_RPTR, index != 0}},
                        control);
    set({{CP_HQD_AQL_CONTROL__CONTROL0, 1}});
    v9_mqd::compute_current_logic_xcc_id.write(mqd, index);
    v9_mqd::compute_tg_chunk_size.write(mqd, 1);
    v9_mqd::cp_mqd_stride_size.write(mqd, descriptor_stride);
  }
  put(regCP_HQD_PQ_CONTROL, control);
  set({{CP_HQD_PQ_DOORBELL_CONTROL__DOORBELL_OFFSET, ring.doorbell().dword()},
       {CP_HQD_PQ_DOORBELL_CONTROL__DOORBELL_EN, 1},
       {CP_HQD_PQ_DOORBELL_CONTROL__DOORBELL_BIF_DROP, layout_.aql}});
  set({{CP_HQD_PERSISTENT_STATE__PRELOAD_REQ, 1}, {CP_HQD_PERSISTENT_STATE__PRELOAD_SIZE, layout_.preload_size}});
  set({{CP_HQD_QUANTUM__QUANTUM_EN, 1}, {CP_HQD_QUANTUM__QUANTUM_SCALE, 1}, {CP_HQD_QUANTUM__QUANTUM_DURATION, 1}});
  set({{CP_HQD_PIPE_PRIORITY__PIPE_PRIORITY, 2}});
  set({{CP_HQD_QUEUE_PRIORITY__PRIORITY_LEVEL, 15}});
  set({{CP_HQD_IB_CONTROL__MIN_IB_AVAIL_SIZE, 3}});
  set({{CP_MQD_CONTROL__PRIV_STATE, 1}});
  constexpr std::uint32_t sets_dispatch_pointer = 1U << 14;
  put(regCP_HQD_HQ_STATUS0, sets_dispatch_pointer);
  return mqd;
}

void Gfx::start_queue(const Ring& ring) {
  if (!end_of_pipe_) end_of_pipe_ = gmc_.allocate(end_of_pipe_bytes, hcq::Use::visible);
  std::vector<Bytes> descriptors;
  for (const Registers& gc : card_.gc()) {
    const auto index = low32(descriptors.size());
    descriptors_.window().write(index * descriptor_stride, descriptors.emplace_back(describe_queue(gc, index, ring)));
  }
  gmc_.publish();

  auto mqd = descriptors.begin();
  for (const Registers& gc : card_.gc()) {
    gc.update({{CP_PQ_WPTR_POLL_CNTL__EN, 0}});
    with_bank(gc, our_queue, [&] {
      const std::uint64_t first = gc.address(regCP_MQD_BASE_ADDR);
      const Register& last = layout_.aql ? regCP_HQD_AQL_DISPATCH_ID_HI : regCP_HQD_PQ_WPTR_HI;
      for (std::uint64_t address = first; address <= gc.address(last); ++address) {
        card_.link.write(address, load<std::uint32_t>(*mqd, register_image + (4 * (address - first))));
      }
      gc.write({{CP_HQD_EOP_RPTR__INIT_FETCHER, 1}});
      gc.write({{CP_HQD_ACTIVE__ACTIVE, 1}});
    });
    gc.update({{CP_PQ_STATUS__DOORBELL_ENABLE, 1}});
    gc.update({{CP_ME1_PIPE0_INT_CNTL__TIME_STAMP_INT_ENABLE, 1},
               {CP_ME1_PIPE0_INT_CNTL__OPCODE_ERROR_INT_ENABLE, 1},
               {CP_ME1_PIPE0_INT_CNTL__PRIV_REG_INT_ENABLE, 1}});
    ++mqd;
  }
}

bool Gfx::stop_queue(Stop how) {
  constexpr std::uint32_t drain_pipe = 1;
  constexpr std::uint32_t reset_waves = 2;
  const auto has_stopped = [&](const Registers& gc, Duration timeout) {
    return try_poll(card_.link.clock(), timeout, [&] { return gc.read(CP_HQD_ACTIVE__ACTIVE) == 0; });
  };
  // All dies are asked before any is waited for, since they wait for each other.
  for (const Registers& gc : card_.gc()) {
    with_bank(gc, our_queue, [&] {
      // A request to a queue that is not active is never answered, and would meet the next one. So a request that a
      // dead owner left gets time to take effect, or it might do so between our look and our own request.
      const Duration grace = gc.read(CP_HQD_DEQUEUE_REQUEST__DEQUEUE_REQ) != 0 ? 10ms : 0ms;
      if (has_stopped(gc, grace)) return;
      gc.write(regCP_HQD_DEQUEUE_REQUEST, how == Stop::drain ? drain_pipe : reset_waves);
      if (how == Stop::kill_waves) gc.write(regSPI_COMPUTE_QUEUE_RESET, 1);
    });
  }
  bool stopped = true;
  for (const Registers& gc : card_.gc()) {
    with_bank(gc, our_queue, [&] {
      const Duration timeout = stopped ? Duration(1s) : 1ms;
      if (has_stopped(gc, timeout)) {
        gc.write(regCP_HQD_DEQUEUE_REQUEST, 0);
        gc.write(regCP_HQD_PQ_DOORBELL_CONTROL, 0);
      } else {
        stopped = false;
      }
    });
  }
  return stopped;
}

mm::GpuAddress Gfx::last_kernel() {
  const Registers& gc = card_.gc().front();
  std::uint64_t address = 0;
  with_bank(gc, our_queue, [&] {
    const std::uint32_t low = gc.read(regCOMPUTE_PGM_LO);
    address = join32(gc.read(regCOMPUTE_PGM_HI), low) << 8;
  });
  return {address};
}

} // namespace baregpu::am
