#pragma once

#include "mock/nv/falcon_boot.hpp"
#include "mock/nv/fsp.hpp"

namespace baregpu::mock::nv {

/// An NVIDIA card: its BARs, and the registers that belong to no unit of their own.
class Gpu final : public Card, public ChecksBuffers {
public:
  Gpu(const Model& model, CardSetup setup);

  void on_dma_unmap(bus::BusAddress address, std::uint64_t size) override;

private:
  /// All that a reset puts back.
  struct Units {
    Units(Board board, const Vbios& vbios);

    Mmu mmu;
    Fifo fifo;
    ResourceManager resources;
    Wpr2 wpr;
    Falcon gsp_falcon;
    Gsp gsp;
    std::optional<FalconBoot> falcon_boot;
    std::optional<Fsp> fsp;

    /// The on-board firmware has finished.
    bool has_booted = false;
    bool is_bar1_virtual = false;

    Duration invalidated_at{};
    /// Those that only hold what is written.
    std::map<std::uint32_t, std::uint32_t> plain;
  };

  void on_read(unsigned bar, std::uint64_t offset, MutableBytes out) override;
  void on_write(unsigned bar, std::uint64_t offset, ByteView data) override;
  void on_reset(bus::ResetMethod method) override;
  std::byte* bar_pointer(unsigned bar, std::uint64_t offset) override;

  Board board() { return {*this, model_, memory_, buffer_checker()}; }
  void power_on(bool is_abandoned);
  void audit();
  void check_bar(unsigned bar, std::uint64_t offset, std::uint64_t size);
  std::uint32_t read_register(std::uint32_t address);
  std::optional<std::uint32_t> read_boot_status(std::uint32_t address) const;
  std::uint32_t read_rom(std::uint32_t offset) const;
  void write_register(std::uint32_t address, std::uint32_t value);
  bool write_unit(std::uint32_t address, std::uint32_t value);
  void invalidate_tlb(std::uint32_t command);
  void check_flush_page();

  const Model& model_;
  Memory memory_;
  Vbios vbios_;
  std::optional<Units> units_;
};

} // namespace baregpu::mock::nv
