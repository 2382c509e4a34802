#pragma once

#include "mock/core/card.hpp"
#include "mock/core/sparse_memory.hpp"

namespace baregpu::mock::nv {

inline constexpr std::uint64_t page_size = 4096;

enum class Aperture { vram, host };

struct Physical {
  Aperture aperture = Aperture::vram;
  std::uint64_t address = 0;

  friend auto operator<=>(const Physical&, const Physical&) = default;
  friend Physical operator+(Physical start, std::uint64_t offset) { return {start.aperture, start.address + offset}; }
};

inline Physical in_vram(std::uint64_t address) { return {Aperture::vram, address}; }
inline Physical in_host(std::uint64_t address) { return {Aperture::host, address}; }

/// VRAM and the bus, as the chip's units reach them. An access that fails is a Refusal; `who` names the unit.
class Memory : Pinned {
public:
  Memory(Card& card, std::uint64_t vram_size);

  void read(Physical from, MutableBytes out, std::string_view who);
  void write(Physical to, ByteView data, std::string_view who);
  Bytes read(Physical from, std::uint64_t size, std::string_view who);
  template <typename T> T load(Physical from, std::string_view who) {
    T value{};
    read(from, writable_object_bytes(value), who);
    return value;
  }
  /// Costs next to nothing where neither side is VRAM that has ever been written.
  void copy(Physical to, Physical from, std::uint64_t size, std::string_view who);
  /// Zeroes a range of VRAM, as cheaply.
  void clear(std::uint64_t address, std::uint64_t size);
  /// Whether memory holds these bytes.
  bool holds(Physical at, ByteView expected, std::string_view who);
  /// Valid to the end of the 4 KiB page, until the current event ends.
  std::byte* pointer(Physical at, DmaAccess access, std::string_view who);
  /// Reads a word if that can be done without a complaint, for the mock's own checks.
  std::optional<std::uint32_t> peek32(Physical at);

  /// VRAM from `start` up belongs to firmware. Its size ends that.
  void reserve_from(std::uint64_t start) { reserved_start_ = start; }
  std::uint64_t reserved_start() const { return reserved_start_; }
  /// Refuses a range that is not all the driver's VRAM.
  void check_vram(std::uint64_t address, std::uint64_t size, std::string_view who) const;

private:
  static constexpr std::uint64_t chunk_size = 64 << 10;

  MutableBytes vram(std::uint64_t address, std::uint64_t size, DmaAccess access, std::string_view who);

  Card& card_;
  SparseMemory vram_;
  std::vector<bool> written_; ///< By chunk.
  std::uint64_t reserved_start_;
};

} // namespace baregpu::mock::nv
