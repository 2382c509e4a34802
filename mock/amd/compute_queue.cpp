#include "mock/amd/compute_queue.hpp"

#include "base/bits.hpp"
#include "hw/amd/interrupts.hpp"
#include "hw/amd/mqd.hpp"
#include "hw/regs/gc.hpp"
#include "mock/amd/compute_die.hpp"
#include "mock/amd/interrupt_ring.hpp"

namespace baregpu::mock::amd {
namespace {

using namespace hw::amd;
using namespace hw::amd::gc;

constexpr std::uint32_t descriptor_header = 0xc031'0800;
/// CP_HQD_DEQUEUE_REQUEST's type that does not wait for waves. Type 1 drains them.
constexpr std::uint32_t reset_waves_request = 2;

} // namespace

ComputeQueue::ComputeQueue(Asic& asic, ComputeDie& die, QueueSlot slot)
    : Queue(asic, die.hub(), asic.order.compute,
            fmt::format("compute queue {}.{}.{}{}", slot.me, slot.pipe, slot.queue,
                        asic.spec.compute_dies > 1 ? fmt::format(" of die {}", die.number()) : "")),
      die_(die), unit_(die.unit()), slot_(slot), waves_(asic, die), dequeue_timer_(asic.card) {
  // From gc_11_0_0_default.h.
  value(regCP_HQD_PQ_CONTROL) = 0x0030'8509;
  value(regCP_HQD_EOP_CONTROL) = 6;
}

unsigned ComputeQueue::index_of(const Register& reg) const {
  return unit_.address(reg) - unit_.address(regCP_MQD_BASE_ADDR);
}

std::uint32_t& ComputeQueue::state(const Register& reg, unsigned step) {
  return state_.at(unit_.address(reg) - unit_.address(regCOMPUTE_DISPATCH_INITIATOR) + step);
}

std::uint32_t ComputeQueue::read_register(unsigned index) {
  value(regCP_HQD_ACTIVE) = is_active() ? 1 : 0;
  if (is_active()) {
    value(regCP_HQD_PQ_RPTR) = low32(read_pointer() % ring().words);
    value(regCP_HQD_PQ_WPTR_LO) = low32(write_pointer());
    value(regCP_HQD_PQ_WPTR_HI) = high32(write_pointer());
  }
  return registers_.at(index);
}

void ComputeQueue::write_register(unsigned index, std::uint32_t written) {
  const std::uint32_t previous = std::exchange(registers_.at(index), written);
  if (index == index_of(regCP_HQD_ACTIVE)) {
    if (written % 2 != 0 && !is_active()) activate();
    if (written % 2 == 0 && is_active()) {
      if (!waves_.are_idle())
        asic_.report.violation("queue-not-reset", "{} is turned off with waves in flight", name());
      deactivate();
    }
  } else if (index == index_of(regCP_HQD_DEQUEUE_REQUEST)) {
    if (const std::uint32_t type = get(CP_HQD_DEQUEUE_REQUEST__DEQUEUE_REQ)) request_dequeue(type);
  } else if (is_active() && written != previous) {
    for (const Register* fixed : {&regCP_HQD_PQ_BASE, &regCP_HQD_PQ_BASE_HI, &regCP_HQD_PQ_CONTROL, &regCP_HQD_VMID}) {
      if (index == index_of(*fixed))
        asic_.report.violation("queue-active", "{} of the active {} changes", fixed->name, name());
    }
  }
}

void ComputeQueue::activate() {
  if (!waves_.are_idle()) {
    asic_.report.violation("queue-not-reset", "{} is activated while its last waves are still there", name());
  } else {
    clear_halt();
  }
  if (get(CP_HQD_DEQUEUE_REQUEST__DEQUEUE_REQ) != 0) {
    asic_.report.violation("dequeue-while-inactive", "{} is activated with a dequeue request pending", name());
    return;
  }
  if (!asic_.interrupts->is_enabled()) {
    asic_.report.violation("interrupt-ring-off", "{} is activated with no interrupt ring to take its faults", name());
  }
  const Ring ring{join32(value(regCP_HQD_PQ_BASE_HI) & 0xff, value(regCP_HQD_PQ_BASE)) << 8,
                  std::uint64_t{2} << std::min(get(CP_HQD_PQ_CONTROL__QUEUE_SIZE), 31U), get(CP_HQD_VMID__VMID)};
  // The read pointer is only a place in the ring. The write pointer tells which lap it is on.
  const std::uint64_t written = join32(value(regCP_HQD_PQ_WPTR_HI), value(regCP_HQD_PQ_WPTR_LO));
  const std::uint64_t unread = (written - value(regCP_HQD_PQ_RPTR)) % ring.words;
  if (unread > written) {
    asic_.report.violation("ring-overrun", "{} starts with its read pointer past its write pointer", name());
  }
  is_aql_ = value(regCP_HQD_AQL_CONTROL) % 2 != 0;
  has_descriptor_ = false;
  are_caches_stale_ = true;
  aql_packet_.reset();
  finished_pointer_ = written - std::min(unread, written);
  start(ring, finished_pointer_);
  if (unread != 0) submit(written);
}

void ComputeQueue::deactivate() {
  read_register(0);
  stop();
  dequeue_timer_.cancel();
  dequeue_type_ = value(regCP_HQD_DEQUEUE_REQUEST) = 0;
}

void ComputeQueue::request_dequeue(std::uint32_t type) {
  if (!is_active()) {
    asic_.report.violation("dequeue-while-inactive", "{} is asked to dequeue, but it is not active", name());
    return;
  }
  dequeue_type_ = type;
  if (type == reset_waves_request) reset_waves(Force::dequeue);
  try_dequeue();
  wake();
}

void ComputeQueue::try_dequeue() {
  if (dequeue_type_ == 0 || !waves_.are_idle()) return;
  dequeue_timer_.cancel();
  dequeue_timer_.after(20us, 300us, [this] {
    // A halted processor does not serve the request.
    if (die_.is_pipe_running(slot_)) deactivate();
  });
}

void ComputeQueue::reset_waves(Force force) {
  const Options& options = asic_.card.options();
  if (waves_.are_hung() && options.has_fault("wedged-waves")) return;
  if (waves_.are_hung() && options.has_fault("stuck-waves") && force != Force::deep) return;
  // A wave that has faulted is halted, and only the SPI can remove it.
  if (waves_.have_faulted() && force == Force::dequeue) return;
  if (!waves_.are_idle()) asic_.report.used("wave resets", Fidelity::approximate);
  waves_.kill();
  try_dequeue();
}

void ComputeQueue::reset(Force force) {
  reset_waves(force);
  // A wave that nothing can remove keeps its queue.
  if (waves_.are_idle()) deactivate();
}

bool ComputeQueue::ring(const Doorbell& doorbell) {
  if (!is_active() || get(CP_HQD_PQ_DOORBELL_CONTROL__DOORBELL_EN) == 0 ||
      get(CP_HQD_PQ_DOORBELL_CONTROL__DOORBELL_OFFSET) != doorbell.index) {
    return false;
  }
  if (!asic_.nbio->routes_to_compute(doorbell.index, die_.number())) return true;
  if (!is_aql_) {
    submit(doorbell.after(write_pointer()));
  } else if (get(CP_HQD_PQ_CONTROL__SLOT_BASED_WPTR) != 2) {
    asic_.report.violation("bad-queue", "{} takes AQL packets, but SLOT_BASED_WPTR is not 2", name());
  } else {
    // An AQL doorbell names the last packet that was written.
    submit((doorbell.after(write_pointer() / aql_packet_words) + 1) * aql_packet_words);
  }
  return true;
}

void ComputeQueue::load_descriptor() {
  const std::uint64_t address = join32(value(regCP_MQD_BASE_ADDR_HI), value(regCP_MQD_BASE_ADDR));
  std::array<std::byte, 512> descriptor{};
  if (address != 0) Port(hub_, {name(), Client::cpc, get(CP_MQD_CONTROL__VMID)}).read(address, descriptor);
  if (v11_compute_mqd::header.read(descriptor) != descriptor_header) {
    halt("bad-queue", "there is no queue descriptor (MQD) at {:#x}", address);
  }
  // The generations agree on where the first compute registers lie in it.
  state(regCOMPUTE_STATIC_THREAD_MGMT_SE0) = v11_compute_mqd::compute_static_thread_mgmt_se0.read32(descriptor);
  has_descriptor_ = true;
  asic_.report.used(is_aql_ ? "AQL packets" : "PM4 packets", Fidelity::exact);
  asic_.report.used("order and timing of dispatches", Fidelity::approximate);
  asic_.report.used("contents of caches", Fidelity::unmodelled);

  siblings_.clear();
  if (!is_aql_) return;
  for (const auto& die : asic_.dies) {
    ComputeQueue* sibling = die->find_queue(
        [&](const ComputeQueue& other) { return other.is_active() && other.ring().address == ring().address; });
    if (sibling == nullptr)
      halt("bad-queue", "die {} has no queue on this ring, so its workgroups never run", die->number());
    siblings_.push_back(sibling);
  }
  if (siblings_.size() > 1 && v9_mqd::compute_current_logic_xcc_id.read(descriptor) != die_.number()) {
    halt("bad-queue", "its descriptor names die {}", v9_mqd::compute_current_logic_xcc_id.read(descriptor));
  }
}

Queue::Step ComputeQueue::drain() {
  take_time(waves_.run());
  return Step::pause;
}

Queue::Step ComputeQueue::step() {
  if (dequeue_type_ != 0) {
    if (!waves_.are_idle()) return drain();
    try_dequeue();
    return Step::idle;
  }
  if (!has_packet() && !aql_packet_) {
    are_caches_stale_ = true;
    return waves_.are_idle() ? Step::idle : drain();
  }
  if (!die_.can_run(slot_)) return Step::idle;
  if (!has_descriptor_) load_descriptor();
  return is_aql_ && !is_in_indirect_buffer() ? run_aql() : run_pm4();
}

std::uint64_t ComputeQueue::report_address() {
  return join32(value(regCP_HQD_PQ_RPTR_REPORT_ADDR_HI) & 0xffff, value(regCP_HQD_PQ_RPTR_REPORT_ADDR));
}

void ComputeQueue::report_read_pointer() {
  if (is_aql_ || get(CP_HQD_PQ_CONTROL__NO_UPDATE_RPTR) != 0) return;
  const std::uint32_t position = low32(read_pointer() % ring().words);
  ring_port(Client::cpc).write(report_address(), object_bytes(position));
}

void ComputeQueue::invalidate_caches(bool code, bool data) {
  if (code) die_.invalidate_code();
  if (data) are_caches_stale_ = false;
}

void ComputeQueue::launch(amdgcn::Dispatch dispatch, std::uint32_t tmpring_size) {
  if (state(regCOMPUTE_STATIC_THREAD_MGMT_SE0) == 0)
    halt("bad-queue", "COMPUTE_STATIC_THREAD_MGMT enables no compute unit");
  if (!die_.has_shader_memory(vmid())) {
    halt("sh-mem-config", "SH_MEM_CONFIG of VMID {} does not allow the unaligned accesses that compilers emit", vmid());
  }
  if (std::exchange(are_caches_stale_, false)) {
    asic_.report.warning("caches-not-invalidated", "{} dispatches without invalidating the shader caches first",
                         name());
  }
  state(regCOMPUTE_PGM_LO) = low32(dispatch.program >> 8);
  state(regCOMPUTE_PGM_HI) = high32(dispatch.program >> 8);
  die_.check_code(dispatch.program, vmid());
  dispatch.sh_mem_bases = die_.shader_memory_bases(vmid());
  dispatch.scratch_wave_bytes =
      unit_.bits(COMPUTE_TMPRING_SIZE__WAVESIZE).get(tmpring_size) * asic_.generation.scratch_granule;
  // RDNA counts the slots of each shader engine.
  dispatch.scratch_waves = unit_.bits(COMPUTE_TMPRING_SIZE__WAVES).get(tmpring_size) *
                           (asic_.generation.is_rdna ? asic_.spec.shader_engines : 1);
  dispatch.scratch_base += std::uint64_t{dispatch.die} * dispatch.scratch_waves * dispatch.scratch_wave_bytes;
  has_unwritten_results_ = true;
  waves_.launch(dispatch, vmid());
}

void ComputeQueue::raise_end_of_pipe(std::uint32_t context) {
  if (!die_.has_end_of_pipe_interrupt(slot_)) {
    asic_.report.warning("interrupt-masked", "{} asks for an interrupt with TIME_STAMP_INT_ENABLE clear", name());
    return;
  }
  asic_.interrupts->raise({
      .client = SOC15_IH_CLIENTID_GRBM_CP,
      .source = GFX_11_0_0__SRCID__CP_EOP_INTERRUPT,
      .ring = (slot_.queue << 4) | (slot_.me << 2) | slot_.pipe,
      .vmid = vmid(),
      .node = compute_die_node(die_.number()),
      .data = {context},
  });
}

} // namespace baregpu::mock::amd
