#include "mock/nvk/module.hpp"

#include "base/bits.hpp"
#include "base/fail.hpp"
#include "hw/nv/ioctl.hpp"
#include "hw/nv/rm.hpp"
#include "mock/nv/gpu.hpp"
#include "mock/nvk/uvm.hpp"

#include <linux/ioctl.h>
#include <linux/pci_regs.h>

#include <algorithm>
#include <cerrno>

namespace baregpu::mock::nvk {
namespace {

// Where the branches agree, which is everywhere but in Branch, the layouts of 570 serve.
namespace abi = r570;

constexpr Branch branch_570{"570.144", r570::NV_VASPACE_ALLOCATION_PARAMETERS::size_of,
                            r570::NVA06F_CTRL_GPFIFO_SCHEDULE_PARAMS::size_of,
                            r570::NV2080_CTRL_FB_GET_INFO_V2_PARAMS::size_of};
constexpr Branch branch_580{"580.95.05", r580::NV_VASPACE_ALLOCATION_PARAMETERS::size_of,
                            r580::NVA06F_CTRL_GPFIFO_SCHEDULE_PARAMS::size_of,
                            r580::NV2080_CTRL_FB_GET_INFO_V2_PARAMS::size_of};
constexpr std::uint64_t user_mode_size = 64_KiB;

constexpr Scenario start_states[] = {{"570", "Driver 570.144, as for cold"}, {"580", "Driver 580.95.05"}};
constexpr Scenario faults[] = {
    {"unknown-version", "The driver is of a branch whose layouts are not known"},
    {"no-nodes", "The driver is not loaded"},
    {"no-uvm", "/dev/nvidia-uvm is missing"},
    {"denied", "The user may not open the card's node"},
    {"channel-hang", "A channel stops, and is torn down after 4 s", "the doorbell that is not served, from 1"},
};

enum class Node { control, card, uvm };

/// What NV_ESC_RM_MAP_MEMORY leaves in a descriptor for mmap.
struct MappingContext {
  std::shared_ptr<Allocation> memory; ///< Null for the doorbell's page.
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
};

class Mapping final : public bus::NodeMapping, bus::WindowHandler {
public:
  Mapping(Board board, Fifo& fifo, MappingContext context) : board_(board), fifo_(fifo), context_(std::move(context)) {}

  bus::Window window() override {
    if (!context_.memory || !context_.memory->host) return bus::Window::through(*this, context_.size);
    return bus::Window::over_memory(context_.memory->host->bytes().data() + context_.offset, context_.size);
  }

private:
  void read(std::uint64_t offset, MutableBytes out) override {
    board_.card.host().clock().sleep(1us);
    std::ranges::fill(out, std::byte{0xff});
    if (!board_.card.count_access()) return;
    attempt(board_.report(), [&] {
      if (!context_.memory) refuse("unknown-register", "the mock has no user-mode register {:#x} to read", offset);
      board_.memory.read(context_.memory->start + (context_.offset + offset), out, "the host");
    });
  }

  void write(std::uint64_t offset, ByteView data) override {
    board_.card.host().clock().sleep(100ns);
    if (!board_.card.count_access()) return;
    attempt(board_.report(), [&] {
      if (context_.memory) {
        board_.memory.write(context_.memory->start + (context_.offset + offset), data, "the host");
      } else if (context_.offset + offset == abi::NVC361_NOTIFY_CHANNEL_PENDING && data.size() == 4) {
        fifo_.ring(load<std::uint32_t>(data));
      } else {
        refuse("unknown-register", "the mock has no user-mode register {:#x} to write", offset);
      }
    });
  }

  Board board_;
  Fifo& fifo_;
  MappingContext context_;
};

void expect_size(ByteView argument, std::uint64_t size) {
  if (argument.size() != size) refuse("ioctl-size", "the argument has {} bytes, not {}", argument.size(), size);
}

class Module final : public bus::KernelDriver {
public:
  Module(Card& card, const Model& model)
      : memory_(card, model.vram_size()),
        board_{card, model, memory_, dynamic_cast<ChecksBuffers&>(card).buffer_checker()},
        branch_(card.options().start == "580" ? branch_580 : branch_570) {
    card.config().set_command(PCI_COMMAND_MASTER, true);
    // The channel's error notifier has been written already.
    fifo_.on_fault = [this](const ChannelFault& fault) { objects_.record(fault); };
    board_.report().used("NVIDIA's kernel driver", Fidelity::approximate);
    audit();
  }
  ~Module() override { clock_.cancel(this); }

  Clock& clock() override { return clock_; }

  int open(const std::string& path) override {
    const Options& options = board_.card.options();
    const std::map<std::string, Node> nodes{{"/dev/nvidiactl", Node::control},
                                            {fmt::format("/dev/nvidia{}", minor_number), Node::card},
                                            {"/dev/nvidia-uvm", Node::uvm}};
    const auto node = nodes.find(path);
    if (node == nodes.end() || options.has_fault("no-nodes")) return -ENOENT;
    if (node->second == Node::uvm && options.has_fault("no-uvm")) return -ENOENT;
    if (node->second == Node::card && options.has_fault("denied")) return -EACCES;
    files_[next_descriptor_].node = node->second;
    return next_descriptor_++;
  }

  void close(int descriptor) override {
    attempt(board_.report(), [&] {
      for (const std::uint32_t client : file(descriptor).clients) objects_.free({client, client});
      files_.erase(descriptor);
    });
  }

  int ioctl(int descriptor, std::uint32_t request, MutableBytes argument) override {
    clock_.sleep(20us);
    if (!board_.card.count_access()) return -EIO;
    const auto refusal = attempt(board_.report(), [&] {
      File& own = file(descriptor);
      if (own.node == Node::uvm) return uvm_request(own, request, argument);
      if (_IOC_TYPE(request) != abi::NV_IOCTL_MAGIC) refuse("unknown-ioctl", "{:#x} is not one of NVIDIA's", request);
      expect_size(argument, _IOC_SIZE(request));
      escape(own, _IOC_NR(request), argument);
    });
    return refusal ? -EINVAL : 0;
  }

  std::unique_ptr<bus::NodeMapping> map(int descriptor, std::uint64_t size) override {
    MappingContext context;
    const auto refusal = attempt(board_.report(), [&] {
      const File& own = file(descriptor);
      if (!own.mapping) refuse("mmap", "the descriptor was not prepared by NV_ESC_RM_MAP_MEMORY");
      const std::uint64_t prepared = align_up(own.mapping->size, page_size);
      if (own.node == Node::card ? align_up(size, page_size) != prepared : size > prepared) {
        refuse("mmap", "{} bytes were prepared, not {}", prepared, size);
      }
      context = {own.mapping->memory, own.mapping->offset, size};
    });
    if (refusal) fail(ErrorKind::out_of_memory, "mmap failed: {}", refusal->message);
    return std::make_unique<Mapping>(board_, fifo_, std::move(context));
  }

private:
  struct File {
    Node node = Node::control;
    std::vector<std::uint32_t> clients;
    std::optional<MappingContext> mapping;
    bool is_registered = false;
    std::unique_ptr<Uvm> uvm;
  };

  void audit() {
    fifo_.audit();
    clock_.schedule(this, 250ms, [this] { audit(); });
  }

  File& file(int descriptor) {
    const auto found = files_.find(descriptor);
    if (found == files_.end()) refuse("bad-descriptor", "descriptor {} is not open", descriptor);
    return found->second;
  }

  /// The call works, and its structure says how the job went.
  void with_status(MutableBytes argument, std::uint64_t size, const hw::Member& status, FunctionRef<void()> job) {
    expect_size(argument, size);
    const auto refusal = attempt(board_.report(), job);
    status.write(argument, !refusal ? NV_OK : refusal->code != 0 ? refusal->code : NV_ERR_INVALID_ARGUMENT);
  }

  static std::uint32_t client_of(const File& own, std::uint32_t client) {
    if (std::ranges::count(own.clients, client) != 0) return client;
    refuse(NV_ERR_INVALID_CLIENT, "rm-handle", "client {:#x} was not made through this descriptor", client);
  }

  void escape(File& own, std::uint32_t number, MutableBytes argument) {
    if (number == abi::NV_ESC_REGISTER_FD) {
      expect_size(argument, abi::nv_ioctl_register_fd_t::size_of);
      const File& other = file(static_cast<int>(abi::nv_ioctl_register_fd_t::ctl_fd.read32(argument)));
      if (own.is_registered || other.is_registered || other.node != Node::control || &other == &own) {
        refuse("ioctl-node", "a descriptor is registered once, with another one of /dev/nvidiactl");
      }
      own.is_registered = true;
      return;
    }
    if (own.node != Node::control) refuse("ioctl-node", "ioctl {:#x} belongs on /dev/nvidiactl", number);
    switch (number) {
    case abi::NV_ESC_CHECK_VERSION_STR: return check_version(argument);
    case abi::NV_ESC_CARD_INFO: return list_cards(argument);
    case abi::NV_ESC_RM_ALLOC: return allocate(own, argument);
    case abi::NV_ESC_RM_MAP_MEMORY: return prepare_mapping(own, argument);
    case abi::NV_ESC_RM_CONTROL: {
      namespace given = abi::NVOS54_PARAMETERS;
      return with_status(argument, given::size_of, given::status, [&] {
        objects_.control({client_of(own, given::hClient.read32(argument)), given::hObject.read32(argument)},
                         given::cmd.read32(argument),
                         user_memory(given::params.read(argument), given::paramsSize.read(argument)));
      });
    }
    case abi::NV_ESC_RM_FREE: {
      namespace given = abi::NVOS00_PARAMETERS;
      return with_status(argument, given::size_of, given::status, [&] {
        const Handle handle{client_of(own, given::hRoot.read32(argument)), given::hObjectOld.read32(argument)};
        objects_.free(handle);
        if (handle.object == handle.client) std::erase(own.clients, handle.client);
      });
    }
    default: refuse("unknown-ioctl", "the mock has no ioctl {:#x}", number);
    }
  }

  void check_version(MutableBytes argument) {
    namespace given = abi::nv_ioctl_rm_api_version_t;
    expect_size(argument, given::size_of);
    if (given::cmd.read(argument) != abi::NV_RM_API_VERSION_CMD_QUERY) {
      refuse("unknown-ioctl", "the mock tells its version, and compares none");
    }
    const std::string_view version = board_.card.options().has_fault("unknown-version") ? "999.10.01" : branch_.version;
    const MutableBytes text = given::versionString.writable_view(argument);
    *std::ranges::copy(text_bytes(version), text.begin()).out = std::byte{};
    given::reply.write(argument, abi::NV_RM_API_VERSION_REPLY_RECOGNIZED);
  }

  void list_cards(MutableBytes argument) {
    namespace info = abi::nv_ioctl_card_info_t;
    expect_size(argument, std::max<std::uint64_t>(align_down(argument.size(), info::size_of), info::size_of));
    std::ranges::fill(argument, std::byte{});
    info::valid.write(argument, 1);
    info::pci_info::bus.write(argument, 1);
    info::pci_info::vendor_id.write(argument, board_.card.description().vendor);
    info::pci_info::device_id.write(argument, board_.card.description().device);
    info::gpu_id.write(argument, gpu_id);
    info::minor_number.write(argument, minor_number);
  }

  void allocate(File& own, MutableBytes argument) {
    // The longer form adds access rights, after the members that both have.
    namespace given = abi::NVOS21_PARAMETERS;
    namespace longer = abi::NVOS64_PARAMETERS;
    const bool is_longer = argument.size() == longer::size_of;
    with_status(
        argument, is_longer ? longer::size_of : given::size_of, is_longer ? longer::status : given::status, [&] {
          const std::uint32_t object_class = given::hClass.read32(argument);
          const bool is_client = object_class == NV01_ROOT || object_class == NV01_ROOT_CLIENT;
          const auto is_card = [](const auto& entry) { return entry.second.node == Node::card; };
          if (object_class == NV01_DEVICE_0 && std::ranges::none_of(files_, is_card)) {
            refuse(NV_ERR_INSUFFICIENT_PERMISSIONS, "rm-device", "a process must have the card's own node open");
          }
          const std::uint32_t made = objects_.allocate(
              {is_client ? 0 : client_of(own, given::hRoot.read32(argument)), given::hObjectNew.read32(argument)},
              given::hObjectParent.read32(argument), object_class, given::pAllocParms.read(argument),
              (is_longer ? longer::paramsSize : given::paramsSize).read32(argument));
          given::hObjectNew.write(argument, made);
          if (is_client) own.clients.push_back(made);
        });
  }

  void prepare_mapping(const File& own, MutableBytes argument) {
    namespace outer = abi::nv_ioctl_nvos33_parameters_with_fd;
    namespace given = outer::params;
    with_status(argument, outer::size_of, given::status, [&] {
      const std::uint32_t client = client_of(own, given::hClient.read32(argument));
      const std::uint32_t device = objects_.find({client, given::hDevice.read32(argument)}).object_class;
      const Objects::Object& object = objects_.find({client, given::hMemory.read32(argument)});
      const MappingContext context{object.memory, given::offset.read(argument), given::length.read(argument)};
      const std::uint64_t size = object.memory                                      ? object.memory->size
                                 : objects_.is_user_mode_class(object.object_class) ? user_mode_size
                                                                                    : 0;
      if ((device != NV01_DEVICE_0 && device != NV20_SUBDEVICE_0) || context.size == 0 ||
          context.offset % page_size != 0 || !fits_within(context.offset, context.size, size)) {
        refuse("mmap", "the device has no such object with {:#x} bytes at {:#x}", context.size, context.offset);
      }
      const bool is_host = object.memory && object.memory->host;
      File& target = file(static_cast<int>(outer::fd.read32(argument)));
      if (target.node != (is_host ? Node::control : Node::card)) {
        refuse("ioctl-node", "host memory is mapped through /dev/nvidiactl, and the card's through its own node");
      }
      if (target.mapping) refuse(NV_ERR_STATE_IN_USE, "mmap", "each mapping needs a descriptor of its own");
      if (object.memory && !is_host) heap_.take_bar(*object.memory, align_up(context.size, page_size));
      target.mapping = context;
    });
  }

  void uvm_request(File& own, std::uint32_t request, MutableBytes argument) {
    const auto call = [&](std::uint64_t size, const hw::Member& status, void (Uvm::*job)(ByteView)) {
      with_status(argument, size, status, [&] {
        if (!own.uvm) refuse(NV_ERR_ILLEGAL_ACTION, "uvm-not-initialised", "UVM_INITIALIZE must come first");
        (own.uvm.get()->*job)(argument);
      });
    };
    using namespace abi;
    switch (request) {
    case UVM_INITIALIZE:
      return with_status(argument, UVM_INITIALIZE_PARAMS::size_of, UVM_INITIALIZE_PARAMS::rmStatus, [&] {
        if (!own.uvm) own.uvm = std::make_unique<Uvm>(board_, mmu_, heap_, objects_);
      });
    case UVM_MM_INITIALIZE:
      return with_status(argument, UVM_MM_INITIALIZE_PARAMS::size_of, UVM_MM_INITIALIZE_PARAMS::rmStatus, [&] {
        if (own.uvm || !file(static_cast<int>(UVM_MM_INITIALIZE_PARAMS::uvmFd.read32(argument))).uvm) {
          refuse("uvm-not-initialised", "UVM_MM_INITIALIZE goes to a second descriptor, and names the first");
        }
      });
    case UVM_REGISTER_GPU:
      return call(UVM_REGISTER_GPU_PARAMS::size_of, UVM_REGISTER_GPU_PARAMS::rmStatus, &Uvm::register_gpu);
    case UVM_REGISTER_GPU_VASPACE:
      return call(UVM_REGISTER_GPU_VASPACE_PARAMS::size_of, UVM_REGISTER_GPU_VASPACE_PARAMS::rmStatus,
                  &Uvm::register_address_space);
    case UVM_REGISTER_CHANNEL:
      return call(UVM_REGISTER_CHANNEL_PARAMS::size_of, UVM_REGISTER_CHANNEL_PARAMS::rmStatus, &Uvm::register_channel);
    case UVM_UNREGISTER_CHANNEL:
      return call(UVM_UNREGISTER_CHANNEL_PARAMS::size_of, UVM_UNREGISTER_CHANNEL_PARAMS::rmStatus,
                  &Uvm::unregister_channel);
    case UVM_CREATE_EXTERNAL_RANGE:
      return call(UVM_CREATE_EXTERNAL_RANGE_PARAMS::size_of, UVM_CREATE_EXTERNAL_RANGE_PARAMS::rmStatus,
                  &Uvm::create_range);
    case UVM_MAP_EXTERNAL_ALLOCATION:
      return call(UVM_MAP_EXTERNAL_ALLOCATION_PARAMS::size_of, UVM_MAP_EXTERNAL_ALLOCATION_PARAMS::rmStatus, &Uvm::map);
    case UVM_FREE: return call(UVM_FREE_PARAMS::size_of, UVM_FREE_PARAMS::rmStatus, &Uvm::free);
    default: refuse("unknown-ioctl", "the mock's UVM has no request {}", request);
    }
  }

  Memory memory_;
  Board board_;
  const Branch& branch_;
  VirtualClock& clock_ = board_.card.host().clock();
  Mmu mmu_{board_};
  Heap heap_{board_};
  Fifo fifo_{board_, mmu_};
  Objects objects_{board_, branch_, heap_, mmu_, fifo_};
  std::map<int, File> files_;
  int next_descriptor_ = 3;
};

} // namespace

std::unique_ptr<Card> make_card(std::string_view text, std::shared_ptr<Host> host) {
  const std::size_t comma = std::min(text.find(','), text.size());
  const auto model = std::ranges::find(models(), text.substr(0, comma), &Model::name);
  if (model == models().end())
    fail(ErrorKind::usage, "'{}' is not one of the mock NVIDIA chips", text.substr(0, comma));
  const Options options = parse_options(text.substr(std::min(comma + 1, text.size())), start_states, faults);
  return std::make_unique<Gpu>(*model, CardSetup{std::move(host), options});
}

std::unique_ptr<bus::KernelDriver> enter(Card& card) {
  return std::make_unique<Module>(card, *std::ranges::find(models(), card.description().device, &Model::pci_device));
}

} // namespace baregpu::mock::nvk
