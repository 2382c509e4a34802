#include "base/bits.hpp"
#include "base/fail.hpp"
#include "drivers/am/gfx.hpp"
#include "drivers/am/packets.hpp"
#include "drivers/am/queues.hpp"
#include "hw/amd/pm4.hpp"
#include "hw/regs/gc.hpp"

#include <algorithm>

namespace baregpu::am {
namespace {

using namespace hw::amd::gc;
using namespace hw::amd::pm4::gfx10;
using hcq::Encoding;
using hcq::Value;

constexpr std::uint32_t compute_ring_bytes = 256_KiB;

WordWriter commands(Encoding& out) { return {out, WordWriter::Area::commands}; }
WordWriter data(Encoding& out) { return {out, WordWriter::Area::data}; }

/// For a chip with one compute die. The driver itself sets the registers of each dispatch.
class Pm4Queue final : public ComputeQueue {
public:
  Pm4Queue(Card& card, Gmc& gmc, Health& health, Doorbell doorbell)
      : ComputeQueue(card, gmc, health, doorbell, {.name = "compute", .bytes = compute_ring_bytes, .unit_bytes = 4}),
        gc_(card.gc().front()), caches_(pm4::caches_of(card.chip().generation)),
        // RDNA3's firmware starts the waves of AQL dispatches privileged, and compilers count on it.
        extra_rsrc1_(gc_.encode({{COMPUTE_PGM_RSRC1__PRIV, card.chip().generation == Generation::rdna3}})),
        initiator_(gc_.encode(
            {{COMPUTE_DISPATCH_INITIATOR__COMPUTE_SHADER_EN, 1}, {COMPUTE_DISPATCH_INITIATOR__FORCE_START_AT_000, 1}})),
        wave32_(gc_.encode({{COMPUTE_DISPATCH_INITIATOR__CS_W32_EN, 1}})),
        shared_size_(gc_.table().bits(COMPUTE_PGM_RSRC2__LDS_SIZE)),
        user_registers_(gc_.table().bits(COMPUTE_PGM_RSRC2__USER_SGPR)) {}

  void poll(Encoding& out, Value address, Value value, hcq::Compare compare) override {
    pm4::poll(commands(out), address, value, compare);
    if (hdp_) pm4::flush_hdp(commands(out), *hdp_);
  }
  void release(Encoding& out, Value address, Value value, bool interrupt) override {
    pm4::release(commands(out), caches_, address, value, interrupt && interrupts_);
  }
  void timestamp(Encoding& out, Value address) override { pm4::timestamp(commands(out), address); }

  void barrier(Encoding& out) override {
    // Straight after a dispatch there is no news from outside the shaders, so the L2 and the code can stay.
    const bool between_dispatches = ends_with_dispatch(out.words());
    pm4::wait_for_dispatches(commands(out));
    if (between_dispatches) {
      pm4::invalidate_shader_caches(commands(out), caches_);
    } else {
      pm4::invalidate_all_caches(commands(out), caches_);
    }
  }

  void dispatch(Encoding& out, const hcq::Dispatch& dispatch) override {
    const auto& kernel = static_cast<const Kernel&>(dispatch.kernel);
    const KernelDescriptor& descriptor = kernel.descriptor();
    const Kernel::Launch launch = kernel.prepare(out, dispatch, ring_.descriptor().address());
    constexpr std::uint32_t shared_granule = 512;

    const std::uint64_t entry = kernel.entry_address() >> 8;
    set(out, program_, low32(entry), high32(entry));
    set(out, resources_, descriptor.rsrc1 | extra_rsrc1_,
        shared_size_.set(descriptor.rsrc2, ceil_div(launch.shared_bytes, shared_granule)));
    set(out, resources3_, descriptor.rsrc3);
    set(out, limits_, 0U);
    set(out, restart_, 0U, 0U, 0U);
    set(out, start_, 0U, 0U, 0U, dispatch.block.x, dispatch.block.y, dispatch.block.z);
    begin_set(out, scratch_size_, 1);
    out.word(Value{0, scratch_size_slot});
    begin_set(out, scratch_base_, 2);
    out.word(Value{0, scratch_address_slot}, {.from = 8});
    out.word(Value{0, scratch_address_slot}, {.from = 40});
    set_user_registers(out, kernel, dispatch, launch);

    out.word(dispatch_header());
    for (const Value& count : dispatch.grid) out.word(count);
    out.word(initiator_ | (kernel.wave_size() == 32 ? wave32_ : 0));
  }

  void use_scratch(const Device& /*device*/, const Scratch& scratch) override {
    scratch_address_ = scratch.memory.address();
    scratch_ring_size_ = scratch.ring_size;
  }
  void fill_slots(std::span<std::uint64_t, hcq::backend_slot_count> slots) override {
    slots[scratch_address_slot - hcq::first_backend_slot] = scratch_address_;
    slots[scratch_size_slot - hcq::first_backend_slot] = scratch_ring_size_;
  }

  bool runs_indirectly(std::size_t word_count) const override { return word_count > ring_.word_count() / 16; }

  void submit(std::span<const std::uint32_t> words, std::uint64_t address) override {
    if (runs_indirectly(words.size())) {
      call(words, address);
    } else {
      ring_.append(words);
    }
    ring_.ring_doorbell();
  }

private:
  // Scratch memory may have grown between the recording of a list and a replay.
  static constexpr std::uint32_t scratch_address_slot = hcq::first_backend_slot;
  static constexpr std::uint32_t scratch_size_slot = hcq::first_backend_slot + 1;

  static std::uint32_t dispatch_header() { return pm4::header(PACKET3_DISPATCH_DIRECT, 4); }

  /// Another packet's operand could equal the header, but none of them ends with an initiator.
  bool ends_with_dispatch(std::span<const std::uint32_t> words) const {
    return words.size() >= 5 && words[words.size() - 5] == dispatch_header() && (words.back() & ~wave32_) == initiator_;
  }

  std::uint32_t offset_of(const Register& reg) const { return low32(gc_.address(reg) - PACKET3_SET_SH_REG_START); }

  static void begin_set(Encoding& out, std::uint32_t first_register, std::size_t count) {
    out.word(PACKET3(PACKET3_SET_SH_REG, low32(count)));
    out.word(first_register);
  }
  template <typename... Words> static void set(Encoding& out, std::uint32_t first_register, Words... values) {
    out.append({PACKET3(PACKET3_SET_SH_REG, sizeof...(values)), first_register, values...});
  }

  void set_user_registers(Encoding& out, const Kernel& kernel, const hcq::Dispatch& dispatch,
                          const Kernel::Launch& launch) {
    const KernelDescriptor& descriptor = kernel.descriptor();
    const std::size_t header = out.words().size();
    begin_set(out, user_data_, 1);
    const std::size_t first = out.words().size();
    if (descriptor.has(KernelDescriptor::dispatch_pointer)) {
      out.address(Encoding::data_address(out.add_data(0, 64)));
      aql::dispatch(data(out), kernel, dispatch, launch);
    }
    if (descriptor.has(KernelDescriptor::queue_pointer)) out.address({ring_.descriptor().address()});
    if (descriptor.has(KernelDescriptor::argument_pointer)) out.address(launch.arguments);
    if (descriptor.has(KernelDescriptor::dispatch_id)) out.address({0});
    if (descriptor.has(KernelDescriptor::private_segment_size)) out.word(kernel.private_bytes());
    // Compilers pad the count, to work around an erratum.
    const std::size_t count = std::clamp(user_registers_.get(descriptor.rsrc2), 1U, 16U);
    while (out.words().size() - first < count) out.word(0);
    out.words()[header] = pm4::header(PACKET3_SET_SH_REG, low32(out.words().size() - first + 1));
  }

  /// Runs the copy of `words` at `address`, in as many parts as the packet's size field needs.
  void call(std::span<const std::uint32_t> words, std::uint64_t address) {
    while (!words.empty()) {
      std::size_t count = words.size();
      if (count > pm4::most_indirect_words) {
        count = 0;
        while (count + pm4::packet_words(words[count]) <= pm4::most_indirect_words)
          count += pm4::packet_words(words[count]);
      }
      ring_.append(std::array{pm4::header(PACKET3_INDIRECT_BUFFER, 3), low32(address), high32(address),
                              low32(count) | INDIRECT_BUFFER_VALID});
      words = words.subspan(count);
      address += 4 * count;
    }
  }

  const Registers& gc_;
  const pm4::Caches& caches_;
  std::uint32_t extra_rsrc1_;
  std::uint32_t initiator_;
  std::uint32_t wave32_;
  hw::Bits shared_size_;
  hw::Bits user_registers_;
  std::uint32_t program_ = offset_of(regCOMPUTE_PGM_LO);
  std::uint32_t resources_ = offset_of(regCOMPUTE_PGM_RSRC1);
  std::uint32_t resources3_ = offset_of(regCOMPUTE_PGM_RSRC3);
  std::uint32_t limits_ = offset_of(regCOMPUTE_RESOURCE_LIMITS);
  std::uint32_t restart_ = offset_of(regCOMPUTE_RESTART_X);
  std::uint32_t start_ = offset_of(regCOMPUTE_START_X);
  std::uint32_t scratch_size_ = offset_of(regCOMPUTE_TMPRING_SIZE);
  std::uint32_t scratch_base_ = offset_of(regCOMPUTE_DISPATCH_SCRATCH_BASE_LO);
  std::uint32_t user_data_ = offset_of(regCOMPUTE_USER_DATA_0);
  std::uint64_t scratch_address_ = 0;
  std::uint32_t scratch_ring_size_ = 0;
};

/// For a chip with several compute dies, over which the firmware spreads each dispatch. The commands are all AQL
/// packets. What AQL cannot say is a short piece of PM4 among the data, which every die runs.
class AqlQueue final : public ComputeQueue {
public:
  AqlQueue(Card& card, Gmc& gmc, Health& health, Doorbell doorbell)
      : ComputeQueue(card, gmc, health, doorbell,
                     {.name = "compute",
                      .bytes = compute_ring_bytes,
                      .unit_bytes = 4 * aql::packet_words,
                      .doorbell_names_last = true}),
        caches_(pm4::caches_of(card.chip().generation)) {
    constexpr std::uint32_t pointers_are_64_bit = 1U << 1;
    const bus::Window descriptor = ring_.descriptor().window();
    descriptor.write32(queue_descriptor::properties, pointers_are_64_bit);
    descriptor.write32(queue_descriptor::read_pointer_offset, queue_descriptor::read_pointer);
    descriptor.write32(queue_descriptor::max_compute_unit,
                       low32((card.shaders().compute_units * card.gc().size()) - 1));
    descriptor.write32(queue_descriptor::max_wave, card.shaders().waves_per_unit - 1);
  }

  void poll(Encoding& out, Value address, Value value, hcq::Compare compare) override {
    run_pm4(out, [&] {
      pm4::poll(data(out), address, value, compare);
      if (hdp_) pm4::flush_hdp(data(out), *hdp_);
    });
  }
  void release(Encoding& out, Value address, Value value, bool interrupt) override {
    release_on_first_die(out, [&] { pm4::release(data(out), caches_, address, value, interrupt && interrupts_); });
  }
  void timestamp(Encoding& out, Value address) override {
    release_on_first_die(out, [&] { pm4::timestamp(data(out), address); });
  }

  void barrier(Encoding& out) override {
    // The packets' own barriers and fences do all but drop cached code.
    const auto words = out.words();
    if (!words.empty() && aql::is_dispatch(words[words.size() - aql::packet_words])) return;
    run_pm4(out, [&] { pm4::invalidate_all_caches(data(out), caches_); });
  }

  void dispatch(Encoding& out, const hcq::Dispatch& dispatch) override {
    const auto& kernel = static_cast<const Kernel&>(dispatch.kernel);
    aql::dispatch(commands(out), kernel, dispatch, kernel.prepare(out, dispatch, ring_.descriptor().address()));
  }

  void use_scratch(const Device& device, const Scratch& scratch) override {
    // The firmware reads these as it starts a dispatch, and must not find them half changed.
    device.synchronize();
    // A swizzled buffer of 32-bit unsigned elements, indexed by thread in strides of 64, as the HSA runtime makes it.
    constexpr std::uint32_t swizzle = 1U << 31;
    constexpr std::uint32_t format = 0x00ea4fac;
    const std::uint64_t address = scratch.memory.address();
    const std::array resource{low32(address), high32(address) | swizzle,
                              low32(std::min<std::uint64_t>(scratch.die_bytes, UINT32_MAX)), format};
    const bus::Window descriptor = ring_.descriptor().window();
    descriptor.write(queue_descriptor::scratch_resource, object_bytes(resource));
    descriptor.write64(queue_descriptor::scratch_address, address);
    descriptor.write32(queue_descriptor::scratch_lane_bytes, scratch.wave_bytes / 64);
    descriptor.write32(queue_descriptor::scratch_ring_size, scratch.ring_size);
  }

  bool runs_indirectly(std::size_t /*word_count*/) const override { return false; }

  void submit(std::span<const std::uint32_t> words, std::uint64_t /*address*/) override {
    std::size_t start = 0;
    for (std::size_t end = 0; end < words.size(); end += aql::packet_words) {
      // A slot may have made a grid empty, which AQL forbids. Such a dispatch is left out.
      const bool left_out = aql::is_empty_dispatch(words.subspan(end));
      if (!left_out && end - start < ring_.word_count() / 4) continue;
      ring_.append(words.subspan(start, end - start));
      start = left_out ? end + aql::packet_words : end;
    }
    ring_.append(words.subspan(start));
    ring_.ring_doorbell();
  }

private:
  static void run_pm4(Encoding& out, FunctionRef<void()> write_packets) {
    const std::uint32_t start = out.add_data(0, 64);
    write_packets();
    aql::run_pm4(commands(out), Encoding::data_address(start), low32((out.data().size() - start) / 4));
  }

  /// A store from every die could land after a later one from the first.
  static void release_on_first_die(Encoding& out, FunctionRef<void()> write_release) {
    constexpr std::uint32_t first_die = 1U << 24;
    run_pm4(out, [&] {
      data(out).words({pm4::header(PACKET3_PRED_EXEC, 1), first_die | pm4::release_words});
      write_release();
    });
  }

  const pm4::Caches& caches_;
};

} // namespace

ComputeQueue::ComputeQueue(Card& card, Gmc& gmc, Health& health, Doorbell doorbell, const Ring::Shape& shape)
    : RingQueue(card, gmc, health, doorbell, shape) {
  const bus::Window descriptor = ring_.descriptor().window();
  descriptor.write32(queue_descriptor::shared_aperture_high, shared_aperture_high);
  descriptor.write32(queue_descriptor::private_aperture_high, private_aperture_high);
}

void ComputeQueue::copy(Encoding& /*out*/, Value /*destination*/, Value /*source*/, std::uint64_t /*size*/) {
  fail(ErrorKind::usage, "copies go on the copy queue");
}

std::unique_ptr<ComputeQueue> make_pm4_queue(Card& card, Gmc& gmc, Health& health, Doorbell doorbell) {
  return std::make_unique<Pm4Queue>(card, gmc, health, doorbell);
}

std::unique_ptr<ComputeQueue> make_aql_queue(Card& card, Gmc& gmc, Health& health, Doorbell doorbell) {
  return std::make_unique<AqlQueue>(card, gmc, health, doorbell);
}

} // namespace baregpu::am
