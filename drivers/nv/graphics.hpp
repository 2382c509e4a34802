#pragma once

#include "drivers/nv/inventory.hpp"
#include "drivers/nv/memory.hpp"
#include "drivers/nv/objects.hpp"
#include "drivers/nv/signpost.hpp"

namespace baregpu::nv {

/// The graphics engine, which also runs compute: its context buffers, and the channels that feed it.
/// It owns memory that GSP uses, so it is made before the first call and destroyed after GSP has let go.
class Graphics : Pinned {
public:
  Graphics(Gsp& gsp, const Chip& chip, const Inventory& inventory, MemoryManager& memory)
      : gsp_(gsp), chip_(chip), inventory_(inventory), memory_(memory) {}

  /// Has GSP make the golden context, of which every later one is a copy, and gives it our page tables.
  void set_up();
  ChannelPorts open_channels(std::uint64_t compute_ring, std::uint64_t copy_ring);
  void close_channels();
  void free_objects();

private:
  struct ChannelRequest {
    std::uint32_t id = 0;
    std::uint64_t ring = 0;
    std::uint32_t entries = 0;
    std::uint32_t address_space = 0; ///< A handle, as is the next. One of the two is given.
    std::uint32_t context_share = 0;
    bool privileged = false;
  };

  /// What a group of channels needs for as long as it exists.
  struct Holdings {
    std::vector<mm::VramBlock> blocks;
    std::vector<std::unique_ptr<Mapping>> mappings;
  };

  struct OpenChannel {
    RmObject object;
    ChannelPort port;
    mm::VramAddress userd;
  };

  void make_golden_context();
  void lend_page_tables(const RmClient& client);
  void set_page_directory(const RmClient& client);
  OpenChannel create_channel(const RmObject& parent, const ChannelRequest& request, Holdings& holdings);
  void promote_context(const RmClient& client, const RmObject& channel, bool golden, Holdings& holdings);

  Gsp& gsp_;
  const Chip& chip_;
  const Inventory& inventory_;
  MemoryManager& memory_;
  std::optional<RmClient> golden_client_;
  std::optional<RmClient> client_;
  std::optional<RmObject> group_;
  mm::VramBlock signpost_;
  Holdings golden_holdings_;
  Holdings holdings_;
  std::map<std::uint32_t, std::uint64_t> shared_buffers_; ///< GPU addresses by id.
};

} // namespace baregpu::nv
