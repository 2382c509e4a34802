#pragma once

#include "mock/nv/fifo.hpp"
#include "mock/nv/sensors.hpp"

namespace baregpu::mock::nv {

struct Handle {
  std::uint32_t client = 0;
  std::uint32_t object = 0;

  friend auto operator<=>(const Handle&, const Handle&) = default;
};

/// The tree of objects that GSP keeps. Calls give an NV_STATUS, and report each failure as a violation.
class ResourceManager : Pinned {
public:
  /// GSP's own objects, which a driver may use for controls.
  static constexpr std::uint32_t internal_client = 0xc2000005;
  static constexpr std::uint32_t internal_device = 0xabcd0080;
  static constexpr std::uint32_t internal_subdevice = 0xabcd2080;

  ResourceManager(Board board, Mmu& mmu, Fifo& fifo) : board_(board), mmu_(mmu), fifo_(fifo), sensors_(board) {}

  void start();
  /// Frees everything.
  void stop() {
    objects_.clear();
    sensors_.stop();
  }

  std::uint32_t allocate(Handle handle, std::uint32_t parent, std::uint32_t object_class, MutableBytes parameters);
  std::uint32_t control(Handle handle, std::uint32_t command, MutableBytes parameters);
  /// With all that lies under it.
  std::uint32_t free(Handle handle);

  // For the half of the resource manager that runs in a kernel driver. These refuse a handle of the wrong kind.
  /// Null for handle 0.
  std::shared_ptr<AddressSpace> find_space(Handle handle);
  /// Of a group, or of anything in one.
  ChannelGroup& group_of(Handle handle);
  Channel& channel_of(Handle channel);
  bool is_channel_class(std::uint32_t object_class) const;
  /// As if the first compute object had been made, which a kernel driver does when it loads.
  void assume_golden_context() { has_golden_context_ = true; }

private:
  enum class Kind {
    client,
    device,
    subdevice,
    address_space,
    group,
    subcontext,
    channel,
    engine_object,
    debugger,
    other
  };

  struct Object {
    Kind kind = Kind::other;
    std::uint32_t parent = 0;
    std::shared_ptr<AddressSpace> space = {};
    std::shared_ptr<ChannelGroup> group = {};
    std::shared_ptr<Channel> channel = {};
  };

  std::uint32_t status_of(std::string_view call, FunctionRef<void()> job);
  Object& find(Handle handle);
  Object& find(Handle handle, Kind kind);
  void erase(Handle handle);
  Engine find_engine(std::uint32_t type) const;

  Object create(Handle parent, std::uint32_t object_class, MutableBytes parameters);
  Object create_channel(Handle parent, MutableBytes parameters);
  std::uint32_t choose_channel_id(std::uint32_t flags) const;
  Physical check_memory(ByteView descriptor, std::uint64_t size, std::uint64_t alignment, std::string_view what);
  Object create_engine_object(Handle parent, std::uint32_t object_class, ByteView parameters);

  void run_control(Handle handle, std::uint32_t command, MutableBytes parameters);
  void set_page_directory(std::uint32_t client, ByteView parameters);
  void share_page_directories(AddressSpace& space, ByteView parameters);
  void promote_context(ByteView parameters);
  void schedule(const ChannelGroup& group, bool is_enabled);

  Board board_;
  Mmu& mmu_;
  Fifo& fifo_;
  Sensors sensors_;
  std::map<Handle, Object> objects_;
  bool has_golden_context_ = false;
};

/// Refuses parameters that are not of this size.
void check_parameter_size(ByteView parameters, std::uint64_t size);

/// By NV2080_CTRL_GR_INFO_INDEX_*. Those that no driver here needs are 0.
std::uint32_t graphics_property(const Model& model, std::uint32_t index);

inline constexpr std::uint32_t method_buffer_size = 0x5000;

} // namespace baregpu::mock::nv
