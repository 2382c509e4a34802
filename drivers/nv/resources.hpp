#pragma once

#include "drivers/nv/family.hpp"
#include "hcq/backend.hpp"

namespace baregpu::nv {

class Gsp;

struct Gpu {
  std::string name;
  const Family* family = nullptr;
  std::uint64_t memory_bytes = 0;
  std::uint32_t sm_count = 0;
  std::uint32_t sms_per_tpc = 0;
  std::uint32_t warps_per_sm = 0;
  /// Of the whole design, fused-off ones included.
  std::uint32_t max_tpc_count = 0;
};

/// How the host starts work on a channel.
struct ChannelPort {
  bus::Window userd;
  std::uint32_t token = 0;
};

struct ChannelPorts {
  ChannelPort compute;
  ChannelPort copy;
};

/// Memory and channels, from whoever manages the card's objects: GSP itself, or NVIDIA's kernel driver.
/// Everything that is put into those channels is the same for both.
class Resources : Pinned {
public:
  /// GPFIFO entries, launch descriptors and Ampere's semaphores hold no more than this.
  static constexpr unsigned address_bits = 40;
  static constexpr std::uint32_t ring_entries = 16384;

  /// Stops all DMA, as hcq::Backend's destructor must.
  virtual ~Resources() = default;

  virtual const Gpu& gpu() const = 0;
  virtual Clock& clock() = 0;
  virtual std::unique_ptr<hcq::Allocation> allocate(std::uint64_t size, hcq::Use use) = 0;
  /// As hcq::Backend::map_peer.
  virtual std::unique_ptr<hcq::Allocation> map_peer(hcq::Allocation& /*other*/) { return nullptr; }
  virtual hcq::Staging staging() = 0;
  virtual void flush_host_access() = 0;

  /// Starts two empty channels on GPFIFO rings at these addresses. Both have a copy object, and the first also has a
  /// compute object.
  virtual ChannelPorts open_channels(std::uint64_t compute_ring, std::uint64_t copy_ring) = 0;
  /// Stops and frees them, whatever they are doing, and forgets their fault.
  virtual void close_channels() = 0;
  virtual void ring_doorbell(std::uint32_t token) = 0;

  /// What stopped the channels, if anything has. ErrorKind::device_lost if the card is gone.
  virtual std::optional<std::string> fault() = 0;
  /// Gives everything back. DMA has stopped even if it throws.
  virtual void close() = 0;

  /// For tools. A card that NVIDIA's kernel driver manages gives neither.
  virtual Gsp* gsp() { return nullptr; }
  virtual std::optional<std::uint64_t> free_vram() { return std::nullopt; }
};

/// Puts queues and a kernel loader on top of the resources.
std::unique_ptr<hcq::Backend> make_backend(std::unique_ptr<Resources> resources);
/// Null unless make_backend() made it.
Resources* resources_of(hcq::Backend& backend);

} // namespace baregpu::nv
