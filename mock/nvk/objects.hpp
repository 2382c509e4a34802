#pragma once

#include "mock/nv/resource_manager.hpp"
#include "mock/nvk/heap.hpp"

namespace baregpu::mock::nvk {

/// What differs between the driver's branches, of all that the mock takes.
struct Branch {
  std::string_view version;
  std::uint32_t address_space_size;
  std::uint32_t schedule_size;
  std::uint32_t memory_info_size;
};

// None of these is the card's place in the list, so that a driver cannot mix them up unnoticed.
inline constexpr std::uint32_t gpu_id = 0x100;
inline constexpr std::uint32_t device_instance = 1;
inline constexpr std::uint32_t minor_number = 3;
inline constexpr std::string_view gpu_uuid = "baregpu-mock-gpu";

/// The caller's memory that a pointer in an ioctl leads to.
MutableBytes user_memory(std::uint64_t pointer, std::uint64_t size);

/// The half of the resource manager that runs in the kernel. It keeps memory itself, and completes and passes on to
/// GSP's half what concerns channels. Each failure is a Refusal with a status.
class Objects : Pinned {
public:
  struct Object {
    std::uint32_t object_class = 0;
    std::uint32_t parent = 0;
    std::shared_ptr<Allocation> memory = {};
    /// What a channel uses.
    std::vector<std::shared_ptr<Allocation>> holds = {};
    bool is_known_to_gsp = false;
    bool is_context_bound = false;
    std::uint32_t debugged_channel = 0;
  };

  Objects(Board board, const Branch& branch, Heap& heap, Mmu& mmu, Fifo& fifo);

  /// Gives the handle, which it chooses if that is 0. `size` may be 0, since the class decides how much is read.
  std::uint32_t allocate(Handle handle, std::uint32_t parent, std::uint32_t object_class, std::uint64_t pointer,
                         std::uint32_t size);
  void control(Handle handle, std::uint32_t command, MutableBytes parameters);
  void free(Handle handle);
  /// Keeps a fault for a debugger to read.
  void record(const ChannelFault& fault) { last_fault_ = fault; }

  Object& find(Handle handle);
  bool is_user_mode_class(std::uint32_t object_class) const;
  ResourceManager& gsp() { return gsp_; }
  /// Whether some channel of the group has a compute object, and so the group a context.
  bool has_compute_object(const ChannelGroup& group);

private:
  std::uint32_t parameter_size(std::uint32_t object_class) const;
  Object create(Handle handle, std::uint32_t parent, std::uint32_t object_class, MutableBytes parameters);
  std::shared_ptr<Allocation> allocate_memory(std::uint32_t object_class, MutableBytes parameters);
  std::vector<std::shared_ptr<Allocation>> complete_channel(std::uint32_t client, MutableBytes parameters);
  std::shared_ptr<Allocation> find_memory(Handle handle);
  bool describe_card(std::uint32_t command, MutableBytes parameters);
  void read_page_fault(std::uint32_t channel, MutableBytes parameters) const;
  void check_schedulable(Handle handle);
  void forget(Handle handle);

  Board board_;
  const Branch& branch_;
  Heap& heap_;
  Fifo& fifo_;
  std::map<Handle, Object> objects_;
  /// After the objects, so that channels stop before their memory goes.
  ResourceManager gsp_;
  std::optional<ChannelFault> last_fault_;
  std::uint32_t next_handle_ = 0xcaf00000;
};

/// Throws a status from GSP's half, which has reported it already.
void check_status(std::uint32_t status);

} // namespace baregpu::mock::nvk
