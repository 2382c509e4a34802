#pragma once

#include "mock/amd/hub.hpp"

namespace baregpu::mock::amd {

/// Stops the engine that meets it. The cause has been reported already.
struct Halt : std::exception {};

/// An engine's way to memory, through a hub. An access that fails throws Halt.
class Port {
public:
  Port(Hub& hub, Client client) : hub_(hub), asic_(hub.asic()), client_(client) {}

  void read(std::uint64_t address, MutableBytes out);
  /// For memory that is polled, where a write that HDP holds arrives in the end. Returns whether there was one.
  bool read_through_hdp(std::uint64_t address, MutableBytes out);
  void write(std::uint64_t address, ByteView data);
  void copy(std::uint64_t to, std::uint64_t from, std::uint64_t size);
  void fill(std::uint64_t address, std::uint32_t pattern, std::uint64_t size);

  template <typename T> T read(std::uint64_t address) {
    T value{};
    read(address, writable_object_bytes(value));
    return value;
  }

  /// Host memory for a kernel to work on directly. Nothing, and no Halt, if the access fails.
  std::optional<amdgcn::Extent> extent(std::uint64_t address, Access access);

private:
  struct Piece {
    Place place;
    std::uint64_t size = 0;
  };

  Asic& owner(Place place) { return place.peer != nullptr ? *place.peer : asic_; }
  /// As much of the start of a range as is contiguous.
  Piece resolve(std::uint64_t address, std::uint64_t size, Access access);
  void read(const Piece& piece, MutableBytes out);
  void write(const Piece& piece, ByteView data);
  std::optional<amdgcn::Extent> system_extent(const Translation& run, std::uint64_t address, Access access);

  Hub& hub_;
  Asic& asic_;
  Client client_;
};

} // namespace baregpu::mock::amd
