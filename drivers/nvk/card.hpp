#pragma once

#include "drivers/nv/resources.hpp"
#include "drivers/nvk/client.hpp"

namespace baregpu::nvk {

/// An object of the resource manager, mapped into the process.
class HostMapping : Pinned {
public:
  /// `node` is a node that has mapped nothing yet: each serves one mapping.
  HostMapping(bus::KernelDriver& driver, const Client& client, std::unique_ptr<Node> node, std::uint32_t device,
              std::uint32_t object, std::uint64_t size, std::uint32_t flags);

  bus::Window window() const { return mapping_->window(); }

private:
  std::unique_ptr<bus::NodeMapping> mapping_;
};

/// One card of the kernel driver: its objects, and its address space, whose page tables the UVM driver keeps.
class Card : Pinned {
public:
  Card(bus::KernelDriver& driver, std::uint32_t index);

  Client& client() { return client_; }
  const nv::Gpu& gpu() const { return gpu_; }
  std::uint32_t device() const { return device_; }
  std::uint32_t subdevice() const { return subdevice_; }
  std::uint32_t address_space() const { return address_space_; }

  /// For VRAM and registers; `flags` are NVOS33's. Freeing the object takes the mapping away.
  std::unique_ptr<HostMapping> map_from_card(std::uint32_t object, std::uint64_t size, std::uint32_t flags);
  std::unique_ptr<HostMapping> map_from_host(std::uint32_t object, std::uint64_t size);

  void reserve_addresses(std::uint64_t address, std::uint64_t size) const;
  /// The addresses must have been reserved.
  void map_for_gpu(std::uint64_t address, std::uint64_t size, std::uint32_t memory) const;
  void release_addresses(std::uint64_t address, std::uint64_t size) const;
  /// Has UVM map the channel's context buffers somewhere in this range.
  void register_channel(std::uint32_t channel, std::uint64_t address, std::uint64_t size) const;
  void unregister_channel(std::uint32_t channel) const;

private:
  std::unique_ptr<Node> open_card_node() const;
  void create_device(std::uint32_t gpu_id);
  void describe();
  void start_uvm();
  void create_address_space();
  void call_uvm(std::uint32_t request, MutableBytes parameters, hw::Member status, std::string_view what) const;
  void put_uuid(hw::Member uuid, MutableBytes parameters) const;

  bus::KernelDriver& driver_;
  Client client_;
  std::string card_path_;
  std::unique_ptr<Node> card_node_; ///< The kernel keeps a card initialised only while its node is open.
  Node uvm_;
  Node uvm_process_; ///< Ties UVM to this process's memory for as long as it is open.
  std::uint32_t device_ = 0;
  std::uint32_t subdevice_ = 0;
  std::uint32_t address_space_ = 0;
  Bytes uuid_;
  nv::Gpu gpu_;
};

} // namespace baregpu::nvk
