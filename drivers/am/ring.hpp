#pragma once

#include "drivers/am/gmc.hpp"

namespace baregpu::am {

class Health;

/// The members of the HSA runtime's amd_queue_t that the command processor or kernels read. Every ring keeps its
/// pointers in one.
namespace queue_descriptor {
inline constexpr std::uint32_t write_pointer = 56;
inline constexpr std::uint32_t shared_aperture_high = 64;
inline constexpr std::uint32_t private_aperture_high = 68;
inline constexpr std::uint32_t max_compute_unit = 72;
inline constexpr std::uint32_t max_wave = 76;
inline constexpr std::uint32_t read_pointer = 128;
inline constexpr std::uint32_t read_pointer_offset = 136;
inline constexpr std::uint32_t scratch_ring_size = 140;
inline constexpr std::uint32_t scratch_resource = 144;
inline constexpr std::uint32_t scratch_address = 160;
inline constexpr std::uint32_t scratch_lane_bytes = 176;
inline constexpr std::uint32_t properties = 180;
} // namespace queue_descriptor

/// A circular buffer of commands, its two pointers and its doorbell.
class Ring : Pinned {
public:
  struct Shape {
    std::string_view name;
    std::uint32_t bytes;
    /// What the pointers count.
    std::uint32_t unit_bytes;
    /// An AQL doorbell takes the number of the last packet, the others that of the next.
    bool doorbell_names_last = false;
  };
  Ring(Card& card, Gmc& gmc, Health& health, Doorbell doorbell, const Shape& shape);

  std::uint64_t address() const { return memory_->address(); }
  std::uint32_t bytes() const { return shape_.bytes; }
  Doorbell doorbell() const { return doorbell_; }
  Mapping& descriptor() const { return *descriptor_; }
  std::uint64_t read_pointer_address() const { return descriptor_->address() + queue_descriptor::read_pointer; }
  std::uint64_t write_pointer_address() const { return descriptor_->address() + queue_descriptor::write_pointer; }

  std::uint32_t word_offset() const { return static_cast<std::uint32_t>(written_ % shape_.bytes / 4); }
  std::uint32_t word_count() const { return shape_.bytes / 4; }

  /// Adds whole packets, of at most half the ring, once there is room for them.
  void append(std::span<const std::uint32_t> words);
  /// Lets the engine see what has been appended.
  void ring_doorbell();
  /// Empties the ring, whose engine must have stopped.
  void reset();

private:
  bool has_room(std::uint64_t bytes) const;
  void wait_for_room(std::uint64_t bytes);

  Card& card_;
  Gmc& gmc_;
  Health& health_;
  Doorbell doorbell_;
  Shape shape_;
  std::unique_ptr<Mapping> memory_;
  std::unique_ptr<Mapping> descriptor_;
  // In bytes since the start. `consumed_` is refreshed only when room runs out, since a read may be slow.
  std::uint64_t written_ = 0;
  std::uint64_t announced_ = 0;
  std::uint64_t consumed_ = 0;
};

} // namespace baregpu::am
