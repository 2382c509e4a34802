#pragma once

#include "drivers/bus/staging.hpp"
#include "drivers/mm/range_allocator.hpp"
#include "drivers/nvk/card.hpp"

namespace baregpu::nvk {

/// Memory from the kernel driver, mapped for the GPU and, unless it is for the device alone, into the process.
class Allocation final : public hcq::Allocation {
public:
  Allocation(Card& card, mm::AddressPool& addresses, std::uint64_t size, hcq::Use use);
  ~Allocation() override { release(); }

  std::uint64_t address() const override { return range_.start().value; }
  bus::Window window() override { return window_; }
  std::uint32_t handle() const { return handle_; }

private:
  void release() noexcept;

  Card& card_;
  std::uint64_t size_; ///< In whole pages of the size chosen.
  mm::AddressRange range_;
  std::uint32_t handle_;
  bool reserved_ = false;
  std::unique_ptr<HostMapping> mapping_;
  bus::Window window_;
};

/// Staging slots in host memory that the kernel driver has mapped, so they have no bus addresses that we know.
class Staging final : public bus::SlotStream {
public:
  Staging(Card& card, mm::AddressPool& addresses)
      : memory_(card, addresses, slot_count() * slot_size(), hcq::Use::host) {}

  std::uint64_t address() const { return memory_.address(); }
  std::size_t slot_count() const override { return 4; }
  std::uint64_t slot_size() const override { return mm::huge_page_size; }
  std::span<const bus::DmaSegment> segments() const override { return {}; }
  void send(std::size_t slot, ByteView data) override { memory_.window().write(slot * slot_size(), data); }
  void receive(std::size_t slot, MutableBytes out) override { memory_.window().read(slot * slot_size(), out); }

private:
  Allocation memory_;
};

} // namespace baregpu::nvk
