#include "drivers/nvk/open.hpp"

#include "base/bits.hpp"
#include "base/fail.hpp"
#include "base/log.hpp"
#include "drivers/nv/status.hpp"
#include "drivers/nvk/allocation.hpp"
#include "hw/nv/ioctl.hpp"
#include "hw/nv/methods.hpp"
#include "hw/nv/rm.hpp"

#include <utility>

namespace baregpu::nvk {
namespace {

namespace rm = hw::nv;
using namespace hw::nv::r570;

constexpr std::uint64_t first_address = 64_GiB;
/// Far from the rings and signals, so that a kernel which overruns its buffer faults and does not corrupt those.
constexpr std::uint64_t first_buffer_address = first_address + 128_GiB;
constexpr std::uint64_t doorbell_window_size = 64_KiB;
constexpr std::uint64_t context_range_size = 64_MiB;

void try_or_log(FunctionRef<void()> step) {
  try {
    step();
  } catch (const Error& error) {
    log(LogLevel::info, "{}", error.what());
  }
}

/// A channel, with the memory that the kernel driver wants for it.
struct Channel {
  Channel(Card& card, mm::AddressPool& addresses)
      : userd(card, addresses, 4_KiB, hcq::Use::commands), error_notifier(card, addresses, 4_KiB, hcq::Use::signals),
        context_range(addresses.reserve(context_range_size)) {
    userd.window().zero(0, rm::Nvc56fControl::size_of);
    error_notifier.window().zero(0, rm::NvNotification::size_of);
  }

  Allocation userd;
  Allocation error_notifier;
  mm::AddressRange context_range;
  std::uint32_t registered_handle = 0;
};

class KernelResources final : public nv::Resources {
public:
  KernelResources(std::unique_ptr<bus::KernelDriver> driver, std::uint32_t index)
      : driver_(std::move(driver)), card_(*driver_, index),
        addresses_({first_address}, first_buffer_address - first_address),
        buffer_addresses_({first_buffer_address}, (std::uint64_t{1} << address_bits) - first_buffer_address) {
    const std::uint32_t usermode =
        card_.client().create(card_.subdevice(), gpu().family->sm >= 90 ? rm::HOPPER_USERMODE_A : rm::TURING_USERMODE_A,
                              {}, "finding the doorbell");
    doorbell_mapping_ = card_.map_from_card(usermode, doorbell_window_size, 0);
    doorbell_ = doorbell_mapping_->window();
  }

  ~KernelResources() override {
    try {
      close();
    } catch (const std::exception& error) {
      log(LogLevel::info, "while dropping {}: {}", gpu().name, error.what());
    }
  }

  std::string describe() { return fmt::format("version {}, {}", card_.client().version(), gpu().name); }

  const nv::Gpu& gpu() const override { return card_.gpu(); }
  Clock& clock() override { return driver_->clock(); }

  std::unique_ptr<hcq::Allocation> allocate(std::uint64_t size, hcq::Use use) override {
    return std::make_unique<Allocation>(card_, use == hcq::Use::device ? buffer_addresses_ : addresses_, size, use);
  }

  hcq::Staging staging() override {
    if (!staging_) staging_.emplace(card_, addresses_);
    return {&*staging_, staging_->address()};
  }

  void flush_host_access() override { bus::memory_barrier(); }

  nv::ChannelPorts open_channels(std::uint64_t compute_ring, std::uint64_t copy_ring) override {
    Client& client = card_.client();
    Bytes group(NV_CHANNEL_GROUP_ALLOCATION_PARAMETERS::size_of);
    NV_CHANNEL_GROUP_ALLOCATION_PARAMETERS::hVASpace.write(group, card_.address_space());
    NV_CHANNEL_GROUP_ALLOCATION_PARAMETERS::engineType.write(group, rm::NV2080_ENGINE_TYPE_GRAPHICS);
    group_ = client.create(card_.device(), rm::KEPLER_CHANNEL_GROUP_A, group, "creating the channel group");

    Bytes share(NV_CTXSHARE_ALLOCATION_PARAMETERS::size_of);
    NV_CTXSHARE_ALLOCATION_PARAMETERS::hVASpace.write(share, card_.address_space());
    NV_CTXSHARE_ALLOCATION_PARAMETERS::flags.write(share, rm::NV_CTXSHARE_ALLOCATION_FLAGS_SUBCONTEXT_ASYNC);
    const std::uint32_t context = client.create(group_, rm::FERMI_CONTEXT_SHARE_A, share, "creating the subcontext");

    const nv::ChannelPorts ports{open_channel(context, compute_ring, Queue::compute),
                                 open_channel(context, copy_ring, Queue::copy)};
    Bytes schedule(client.branch().schedule_size);
    NVA06F_CTRL_GPFIFO_SCHEDULE_PARAMS::bEnable.write(schedule, 1);
    client.control(group_, rm::NVA06C_CTRL_CMD_GPFIFO_SCHEDULE, schedule, "scheduling the channels");
    return ports;
  }

  void close_channels() override {
    for (const auto& channel : channels_) {
      // Freeing the group is what stops DMA, so a failure here must not prevent it.
      const auto handle = std::exchange(channel->registered_handle, 0);
      if (handle != 0) try_or_log([&] { card_.unregister_channel(handle); });
    }
    if (group_ != 0) card_.client().free(card_.device(), std::exchange(group_, 0), "freeing the channels");
    channels_.clear();
  }

  void ring_doorbell(std::uint32_t token) override { doorbell_.write32(NVC361_NOTIFY_CHANNEL_PENDING, token); }

  std::optional<std::string> fault() override {
    for (const auto& channel : channels_) {
      std::array<std::byte, rm::NvNotification::size_of> notice{};
      channel->error_notifier.window().read(0, notice);
      if (rm::NvNotification::status.read(notice) == 0) continue;
      // The status is written last.
      const std::uint32_t xid = channel->error_notifier.window().read32(rm::NvNotification::info32.offset);
      if (xid == rm::ROBUST_CHANNEL_GPU_HAS_FALLEN_OFF_THE_BUS)
        fail(ErrorKind::device_lost, "{}", nv::describe_xid(xid));
      const std::string place = xid == rm::ROBUST_CHANNEL_FIFO_ERROR_MMU_ERR_FLT ? locate_mmu_fault() : "";
      return fmt::format("{} stopped a channel{}; the kernel's log has more", nv::describe_xid(xid), place);
    }
    return std::nullopt;
  }

  void close() override { close_channels(); }

private:
  /// The kernel driver records the faults of kernels, though not of copies, and tells them to a debugger. Ours exists
  /// only afterwards, since an attached one can defer the error notice.
  std::string locate_mmu_fault() {
    namespace list = NV83DE_CTRL_DEBUG_READ_MMU_FAULT_INFO_PARAMS;
    Client& client = card_.client();
    Bytes session(NV83DE_ALLOC_PARAMETERS::size_of);
    NV83DE_ALLOC_PARAMETERS::hAppClient.write(session, client.root());
    NV83DE_ALLOC_PARAMETERS::hClass3dObject.write(session, compute_object_);
    Bytes faults(list::size_of);
    std::uint32_t debugger = 0;
    try_or_log([&] {
      debugger = client.create(card_.device(), rm::GT200_DEBUGGER, session, "attaching a debugger");
      client.control(debugger, NV83DE_CTRL_CMD_DEBUG_READ_MMU_FAULT_INFO, faults, "reading the MMU's faults");
    });
    if (debugger != 0) try_or_log([&] { client.free(card_.device(), debugger, "detaching the debugger"); });
    if (list::count.read(faults) == 0) return "";
    return fmt::format(" at address {:#x}: {}", list::mmuFaultInfoList::faultAddress[0].read(faults),
                       nv::describe_mmu_fault(list::mmuFaultInfoList::faultType[0].read32(faults)));
  }

  nv::ChannelPort open_channel(std::uint32_t context, std::uint64_t ring, Queue queue) {
    Client& client = card_.client();
    Channel& channel = *channels_.emplace_back(std::make_unique<Channel>(card_, addresses_));
    Bytes parameters(NV_CHANNEL_ALLOC_PARAMS::size_of);
    NV_CHANNEL_ALLOC_PARAMS::hObjectError.write(parameters, channel.error_notifier.handle());
    NV_CHANNEL_ALLOC_PARAMS::gpFifoOffset.write(parameters, ring);
    NV_CHANNEL_ALLOC_PARAMS::gpFifoEntries.write(parameters, ring_entries);
    NV_CHANNEL_ALLOC_PARAMS::hContextShare.write(parameters, context);
    NV_CHANNEL_ALLOC_PARAMS::hUserdMemory[0].write(parameters, channel.userd.handle());
    const std::uint32_t handle = client.create(group_, gpu().family->channel_class, parameters, "creating a channel");
    if (queue == Queue::compute)
      compute_object_ = client.create(handle, gpu().family->compute_class, {}, "creating the compute object");
    client.create(handle, gpu().family->copy_class, {}, "creating a copy object");

    namespace token_of = NVC36F_CTRL_CMD_GPFIFO_GET_WORK_SUBMIT_TOKEN_PARAMS;
    Bytes token(token_of::size_of);
    client.control(handle, rm::NVC36F_CTRL_CMD_GPFIFO_GET_WORK_SUBMIT_TOKEN, token, "asking for a doorbell token");
    card_.register_channel(handle, channel.context_range.start().value, context_range_size);
    channel.registered_handle = handle;
    return {channel.userd.window(), token_of::workSubmitToken.read32(token)};
  }

  std::unique_ptr<bus::KernelDriver> driver_;
  Card card_;
  mm::AddressPool addresses_;
  mm::AddressPool buffer_addresses_;
  std::unique_ptr<HostMapping> doorbell_mapping_;
  bus::Window doorbell_;
  std::optional<Staging> staging_;
  std::uint32_t group_ = 0;
  std::uint32_t compute_object_ = 0;
  std::vector<std::unique_ptr<Channel>> channels_;
};

} // namespace

std::unique_ptr<hcq::Backend> open(std::unique_ptr<bus::KernelDriver> driver, std::uint32_t index,
                                   const bus::StageObserver& observer) {
  auto resources = std::make_unique<KernelResources>(std::move(driver), index);
  if (observer) observer("kernel driver", resources->describe());
  auto backend = nv::make_backend(std::move(resources));
  if (observer) observer("channels", "compute and copy");
  return backend;
}

} // namespace baregpu::nvk
