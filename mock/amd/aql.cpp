#include "base/bits.hpp"
#include "hw/amd/pm4.hpp"
#include "hw/regs/gc.hpp"
#include "mock/amd/compute_die.hpp"

#include <algorithm>

// Packets and signals are those of the HSA standard; the kernel descriptor and amd_queue_t are in LLVM's AMDGPUUsage.
namespace baregpu::mock::amd {
namespace {

using namespace hw::amd::gc;

enum PacketType : std::uint32_t { vendor = 0, invalid = 1, kernel_dispatch = 2, barrier_and = 3, barrier_or = 5 };
constexpr hw::Bits packet_type{0, 8};
constexpr hw::Bits acquire_scope{9, 2};
constexpr hw::Bits release_scope{11, 2};
constexpr hw::Bits grid_dimensions{16, 2};
constexpr hw::Bits vendor_format{16, 16};
constexpr std::uint32_t pm4_buffer_format = 1;
constexpr hw::Bits completion_signal{56 * 8, 64};
constexpr std::uint64_t signal_value_offset = 8;

namespace dispatch_packet {
constexpr std::uint64_t workgroup_size = 4;
constexpr std::uint64_t grid_size = 12;
constexpr std::uint64_t private_segment_size = 24;
constexpr std::uint64_t group_segment_size = 28;
constexpr std::uint64_t kernel_object = 32;
constexpr std::uint64_t kernarg_address = 40;
} // namespace dispatch_packet

namespace barrier_packet {
constexpr std::uint64_t dep_signal = 8;
constexpr std::uint64_t dep_signal_count = 5;
} // namespace barrier_packet

namespace descriptor {
constexpr std::uint64_t size = 64;
constexpr std::uint64_t entry_offset = 16;
constexpr std::uint64_t rsrc3 = 44;
constexpr std::uint64_t rsrc1 = 48;
constexpr std::uint64_t rsrc2 = 52;
constexpr std::uint64_t properties = 56;
constexpr std::uint64_t preload = 58;
constexpr unsigned wave32_bit = 10;
} // namespace descriptor

namespace amd_queue {
constexpr std::uint64_t read_dispatch_id = 128;
constexpr std::uint64_t compute_tmpring_size = 140;
constexpr std::uint64_t scratch_resource_descriptor = 144;
constexpr std::uint64_t scratch_backing_memory_location = 160;
} // namespace amd_queue

} // namespace

std::uint64_t ComputeQueue::slot_address(std::uint64_t pointer) const {
  return ring().address + (pointer % ring().words * 4);
}

bool ComputeQueue::have_others_caught_up() {
  return std::ranges::all_of(siblings_,
                             [&](const ComputeQueue* other) { return other->finished_pointer_ >= finished_pointer_; });
}

bool ComputeQueue::are_dependencies_met(Words packet, bool needs_all) {
  bool any = false;
  bool all = true;
  for (std::uint64_t index = 0; index < barrier_packet::dep_signal_count; ++index) {
    const auto signal = load<std::uint64_t>(std::as_bytes(packet), barrier_packet::dep_signal + (8 * index));
    if (signal == 0) continue;
    const bool is_met = poll_memory(signal + signal_value_offset, 8, Client::cpc) == 0;
    if (is_met) history_.note_wait();
    any |= is_met;
    all &= is_met;
  }
  return needs_all ? all : any;
}

// Each packet runs to its end on every die before the next starts, as if all had the barrier bit.
Queue::Step ComputeQueue::run_aql() {
  if (aql_packet_) return finish_aql_packet();
  if (!have_others_caught_up()) return Step::blocked;
  const Words packet = peek(aql_packet_words);
  const std::uint32_t type = packet_type.get(packet[0]);
  if (type == invalid) return Step::blocked;
  if ((type == barrier_and || type == barrier_or) && !are_dependencies_met(packet, type == barrier_and))
    return Step::blocked;
  invalidate_caches(false, acquire_scope.get(packet[0]) != 0);
  if (type == kernel_dispatch) dispatch_aql(packet);
  aql_packet_ = {completion_signal.read(packet), release_scope.get(packet[0]) != 0};
  consume(aql_packet_words);
  if (type == vendor && vendor_format.get(packet[0]) == pm4_buffer_format) {
    using namespace hw::amd::pm4::gfx10;
    if (packet[1] != PACKET3(PACKET3_INDIRECT_BUFFER, 2) || (packet[4] & INDIRECT_BUFFER_VALID) == 0) {
      halt("bad-packet", "a vendor packet does not hold a valid INDIRECT_BUFFER");
    }
    call(join32(packet[3], packet[2]), extract_bits(packet[4], 0, 20), vmid(), 1);
  } else if (type != kernel_dispatch && type != barrier_and && type != barrier_or) {
    halt("unknown-packet", "the AQL header {:#010x} is not modelled", packet[0]);
  }
  return Step::next;
}

Queue::Step ComputeQueue::finish_aql_packet() {
  if (!waves_.are_idle()) return drain();
  const AqlPacket packet = *std::exchange(aql_packet_, std::nullopt);
  if (packet.releases) has_unwritten_results_ = false;
  finished_pointer_ = read_pointer();
  if (!have_others_caught_up()) return Step::pause;

  // The last die to finish gives the slot back.
  Port memory = ring_port(Client::cpc);
  memory.write(slot_address(finished_pointer_ - aql_packet_words), object_bytes(std::uint16_t{invalid}));
  memory.write(report_address(), object_bytes(finished_pointer_ / aql_packet_words));
  if (packet.signal != 0) {
    const std::uint64_t address = packet.signal + signal_value_offset;
    memory.write(address, object_bytes(memory.read<std::uint64_t>(address) - 1));
    history_.note_signal();
  }
  return Step::pause;
}

void ComputeQueue::dispatch_aql(Words packet) {
  const ByteView bytes = std::as_bytes(packet);
  Port memory = ring_port(Client::cpc);
  const auto object = load<std::uint64_t>(bytes, dispatch_packet::kernel_object);
  const auto arguments = load<std::uint64_t>(bytes, dispatch_packet::kernarg_address);
  require_aligned(object, descriptor::size, "a kernel descriptor");
  require_aligned(arguments, 8, "a kernel's arguments");
  const auto kernel = memory.read<std::array<std::byte, descriptor::size>>(object);
  const auto properties = load<std::uint16_t>(kernel, descriptor::properties);
  // No register holds the address of the amd_queue_t, but the read pointer is one of its members.
  const std::uint64_t queue = report_address() - amd_queue::read_dispatch_id;

  const std::uint64_t granule = asic_.spec.isa == amdgcn::Isa::cdna4 ? 1280 : 512;
  const std::uint64_t shared = load<std::uint32_t>(bytes, dispatch_packet::group_segment_size);
  if (shared > asic_.spec.lds_kib * 1_KiB) halt("bad-dispatch", "a workgroup cannot have {} bytes of LDS", shared);
  amdgcn::Dispatch dispatch{
      .program = object + load<std::uint64_t>(kernel, descriptor::entry_offset),
      .rsrc1 = load<std::uint32_t>(kernel, descriptor::rsrc1),
      .rsrc2 = unit_.bits(COMPUTE_PGM_RSRC2__LDS_SIZE)
                   .set(load<std::uint32_t>(kernel, descriptor::rsrc2), ceil_div(shared, granule)),
      .rsrc3 = load<std::uint32_t>(kernel, descriptor::rsrc3),
      .wave_size = extract_bits(properties, descriptor::wave32_bit, 1) != 0 ? 32U : 64U,
      .die = siblings_.size() > 1 ? die_.number() : 0,
      .die_count = static_cast<unsigned>(siblings_.size()),
  };
  for (unsigned axis = 0; axis < 3; ++axis) {
    const auto block = load<std::uint16_t>(bytes, dispatch_packet::workgroup_size + (2 * axis));
    const auto grid = load<std::uint32_t>(bytes, dispatch_packet::grid_size + (4 * axis));
    const bool is_beyond_dimensions = axis >= grid_dimensions.get(packet[0]);
    if (block == 0 || grid < block || (is_beyond_dimensions && grid != 1)) {
      halt("bad-dispatch", "an AQL dispatch cannot have {} threads in workgroups of {} on axis {}", grid, block, axis);
    }
    dispatch.block[axis] = block;
    dispatch.groups[axis] = low32(ceil_div(grid, block));
    dispatch.last_block[axis] = grid % block;
  }

  std::uint32_t tmpring_size = 0;
  const auto private_size = load<std::uint32_t>(bytes, dispatch_packet::private_segment_size);
  if (private_size != 0) {
    tmpring_size = memory.read<std::uint32_t>(queue + amd_queue::compute_tmpring_size);
    dispatch.scratch_base = memory.read<std::uint64_t>(queue + amd_queue::scratch_backing_memory_location);
    const std::uint64_t room =
        unit_.bits(COMPUTE_TMPRING_SIZE__WAVESIZE).get(tmpring_size) * asic_.generation.scratch_granule;
    if (room < std::uint64_t{private_size} * dispatch.wave_size) {
      halt("bad-dispatch", "the queue's scratch memory is too small for {} bytes a thread", private_size);
    }
  }

  // The processor fills the user registers that the kernel asks for, in the order of their property bits.
  Bytes user;
  const auto wants = [&](unsigned bit) { return extract_bits(properties, bit, 1) != 0; };
  if (wants(0)) append(user, memory.read<std::array<std::byte, 16>>(queue + amd_queue::scratch_resource_descriptor));
  const std::array<std::uint64_t, 5> pairs{slot_address(read_pointer()), queue, arguments,
                                           read_pointer() / aql_packet_words, dispatch.scratch_base};
  for (unsigned index = 0; index < pairs.size(); ++index) {
    if (wants(index + 1)) append(user, object_bytes(pairs[index]));
  }
  if (wants(6)) append(user, object_bytes(private_size));
  const auto preload = load<std::uint16_t>(kernel, descriptor::preload);
  Bytes preloaded(extract_bits(preload, 0, 7) * 4);
  memory.read(arguments + (extract_bits(preload, 7, 9) * 4), preloaded);
  append(user, preloaded);
  if (user.size() > sizeof(dispatch.user_data))
    halt("bad-dispatch", "the kernel asks for {} user registers", user.size() / 4);
  std::ranges::copy(user, writable_object_bytes(dispatch.user_data).begin());
  launch(dispatch, tmpring_size);
}

} // namespace baregpu::mock::amd
