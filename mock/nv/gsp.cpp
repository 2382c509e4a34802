#include "mock/nv/gsp.hpp"

#include "base/bits.hpp"
#include "base/log.hpp"
#include "hw/nv/gsp.hpp"
#include "hw/nv/registers.hpp"
#include "hw/nv/rm.hpp"

#include <algorithm>

namespace baregpu::mock::nv {
namespace {

constexpr std::string_view gsp = "GSP";
constexpr std::uint32_t processor_suspended = 0x80000000;
constexpr std::uint32_t no_channel = UINT32_MAX;
constexpr std::uint32_t whole_group = 1;
/// What GSP takes for itself below the heap that the driver gave it. Only the static information tells of it.
constexpr std::uint64_t own_allocations = 32_MiB;

constexpr std::uint64_t libos_id(std::string_view name) {
  std::uint64_t id = 0;
  for (const char letter : name) id = (id << 8) | static_cast<unsigned char>(letter);
  return id;
}

void write_text(MutableBytes structure, const hw::Member& member, std::string_view text) {
  std::ranges::copy(text_bytes(text.substr(0, member.count() - 1)), member.writable_view(structure).begin());
}

void expect_size(const Message& message, std::uint64_t size) {
  if (message.payload.size() < size) {
    refuse(NV_ERR_INVALID_PARAM_STRUCT, "rpc-size", "RPC {} has {} bytes, but needs {}", message.function,
           message.payload.size(), size);
  }
}

/// How long a command says that it is, whatever its first record holds.
std::uint64_t whole_size(const Message& message) {
  namespace control = rpc_gsp_rm_control_v03_00;
  if (message.payload.size() != MessageQueues::longest_payload) return message.payload.size();
  switch (message.function) {
  case NV_VGPU_MSG_FUNCTION_GSP_RM_CONTROL: return control::size_of + control::paramsSize.read(message.payload);
  case NV_VGPU_MSG_FUNCTION_SET_REGISTRY: return PACKED_REGISTRY_TABLE::size.read(message.payload);
  default: return message.payload.size();
  }
}

} // namespace

void Gsp::later(Duration shortest, Duration longest, void (Gsp::*job)()) {
  board_.card.after(shortest, longest, [this, job, epoch = epoch_] {
    if (epoch != epoch_) return;
    if (const auto refusal = attempt(board_.report(), [&] { (this->*job)(); })) stop(*refusal);
  });
}

/// Says why, if the queues still work, and answers no more.
void Gsp::stop(const Refusal& refusal) {
  const bool was_starting = phase_ != Phase::ready;
  phase_ = Phase::failed;
  ++epoch_;
  if (!queues_ || refusal.rule.empty()) return;
  attempt(board_.report(), [&] {
    send_error_log(GSP_ERROR, 0, no_channel, refusal.message);
    if (was_starting) send({NV_VGPU_MSG_EVENT_GSP_INIT_DONE, NV_ERR_INVALID_STATE, 0, Bytes(4)});
  });
}

void Gsp::start(std::uint64_t arguments) {
  ++epoch_;
  phase_ = Phase::starting;
  arguments_ = arguments;
  queues_.reset();
  partial_.reset();
  is_serving_ = is_backlogged_ = false;
  falcon_.set_riscv_active(true);
  falcon_.set_mailbox(0);
  board_.report().used("firmware containers and images", Fidelity::exact);
  board_.report().used("GSP firmware", Fidelity::approximate);
  // Long enough for a host on a slow link to see the core running before it suspends itself.
  later(300ms, 400ms, &Gsp::initialise);
}

void Gsp::start_abandoned() {
  phase_ = Phase::failed;
  falcon_.set_riscv_active(true);
  wpr_.raise(usual_layout(board_.model));
  on_ready();
}

Bytes Gsp::read_arguments() {
  namespace region = LibosMemoryRegionInitArgument;
  const Bytes list = board_.memory.read(in_host(arguments_), page_size, gsp);
  std::map<std::uint64_t, std::uint64_t> addresses;
  for (ByteView rest = list; !rest.empty() && region::id8.read(rest) != 0; rest = rest.subspan(region::size_of)) {
    if (region::kind.read(rest) != LIBOS_MEMORY_REGION_CONTIGUOUS ||
        region::loc.read(rest) != LIBOS_MEMORY_REGION_LOC_SYSMEM || region::size.read(rest) < page_size) {
      refuse("libos-arguments", "region {:#x} is not at least a page of contiguous host memory",
             region::id8.read(rest));
    }
    const std::uint64_t address = addresses[region::id8.read(rest)] = region::pa.read(rest);
    board_.memory.load<std::uint8_t>(in_host(address + region::size.read(rest) - 1), gsp);
  }
  for (const std::string_view name : {"LOGINIT", "LOGINTR", "LOGRM", "RMARGS"}) {
    if (!addresses.contains(libos_id(name))) refuse("libos-arguments", "the list at {:#x} lacks {}", arguments_, name);
  }
  if (region::id8.read(list) != libos_id("LOGINIT")) refuse("libos-arguments", "LOGINIT must come first");
  // A log starts with its write pointer. The real one is encoded against an ELF file that is not published.
  board_.memory.write(in_host(addresses[libos_id("LOGINIT")]), object_bytes(std::uint64_t{0}), gsp);
  return board_.memory.read(in_host(addresses[libos_id("RMARGS")]), GSP_ARGUMENTS_CACHED::size_of, gsp);
}

void Gsp::initialise() {
  queues_.emplace(board_, read_arguments());
  const auto expect = [&](std::uint32_t function, std::string_view name) {
    std::optional<Message> message = receive();
    if (!message || message->function != function) {
      refuse("boot-rpc-missing", "{} must be queued before GSP starts", name);
    }
    return std::move(message->payload);
  };
  take_system_info(expect(NV_VGPU_MSG_FUNCTION_GSP_SET_SYSTEM_INFO, "GSP_SET_SYSTEM_INFO"));
  take_registry(expect(NV_VGPU_MSG_FUNCTION_SET_REGISTRY, "SET_REGISTRY"));

  if (board_.model.has_fsp()) {
    for (const int engaging : {1, 0})
      send({NV_VGPU_MSG_EVENT_GSP_LOCKDOWN_NOTICE, 0, 0, Bytes(1, std::byte(engaging))});
    later(2ms, 4ms, &Gsp::finish_starting);
    return;
  }
  phase_ = Phase::sequencing;
  sequencer_.emplace(board_, falcon_);
  send({NV_VGPU_MSG_EVENT_GSP_RUN_CPU_SEQUENCER, 0, 0, Sequencer::commands()});
  board_.card.after(50us, [this, epoch = epoch_] {
    if (epoch != epoch_) return;
    falcon_.set_mailbox(processor_suspended);
    falcon_.set_riscv_active(false);
    is_parked_ = true;
  });
  is_parked_ = false;
}

void Gsp::take_system_info(ByteView payload) {
  namespace info = GspSystemInfo;
  if (payload.size() != info::size_of) {
    refuse("rpc-size", "GSP_SET_SYSTEM_INFO has {} bytes, not {}", payload.size(), info::size_of);
  }
  for (const auto& [member, bar] :
       {std::pair{info::gpuPhysAddr, 0U}, std::pair{info::gpuPhysFbAddr, board_.model.vram_bar()},
        std::pair{info::gpuPhysInstAddr, board_.model.instance_bar()}}) {
    if (member.read(payload) == 0) refuse("system-info", "the system information lacks the address of BAR {}", bar);
    // Under a hypervisor they are the guest's.
    if (member.read(payload) != board_.card.bar(bar).address.value) {
      board_.report().warning("system-info", "the system information has another address for BAR {}", bar);
    }
  }
  const std::uint32_t mirror = board_.model.has_fsp() ? NV_EP_PCFGM_BASE : NV_PCFG_BASE;
  if (info::pciConfigMirrorBase.read(payload) != mirror) {
    refuse("system-info", "this chip's config space is mirrored at {:#x}", mirror);
  }
}

void Gsp::take_registry(ByteView payload) {
  namespace table = PACKED_REGISTRY_TABLE;
  const ByteReader reader(payload, "the registry");
  if (table::size.read(payload) > payload.size()) refuse("rpc-size", "the registry is longer than its RPC");
  for (std::uint32_t index = 0; index < table::numEntries.read(payload); ++index) {
    const std::string_view name = reader.c_string(table::entries::nameOffset[index].read(payload));
    if (table::entries::type[index].read(payload) != REGISTRY_TABLE_ENTRY_TYPE_DWORD) {
      reader.view(table::entries::data[index].read(payload), table::entries::length[index].read(payload));
    }
    log(LogLevel::debug, "mock GSP: registry key {}", name);
  }
}

void Gsp::on_falcon_reset() {
  if (phase_ == Phase::sequencing) {
    if (is_parked_) return;
    board_.report().violation("sequencer-skipped", "GSP was reset before REG_POLL could have seen it suspend");
  }
  if (phase_ == Phase::ready) board_.report().warning("gsp-reset-running", "GSP was reset with no unload RPC");
  if (is_running()) phase_ = Phase::off;
  ++epoch_;
}

void Gsp::resume() {
  sequencer_->check_resume();
  if (!falcon_.awaits_riscv_boot()) refuse("gsp-not-in-riscv", "GSP must be reset into its RISC-V core to resume");
  if (falcon_.mailboxes() != arguments_) refuse("libos-arguments", "GSP's mailboxes must hold their address again");
  phase_ = Phase::starting;
  falcon_.set_riscv_active(true);
  falcon_.set_mailbox(0);
  later(2ms, 4ms, &Gsp::finish_starting);
}

void Gsp::finish_starting() {
  if (board_.card.options().has_fault("gsp-boot-error")) {
    send_journal_record(NV2080_NOCAT_JOURNAL_REC_TYPE_ASSERT, "ASSERT", NV_ERR_TIMEOUT, "memory training timed out");
    stop({"gsp-boot-error", "GSP could not initialise the frame buffer"});
    return;
  }
  board_.memory.reserve_from(wpr_.layout().reserved_start - own_allocations);
  resources_.start();
  phase_ = Phase::ready;
  on_ready();
  send({NV_VGPU_MSG_EVENT_GSP_INIT_DONE, 0, 0, Bytes(4)});
  ring();
}

void Gsp::ring() {
  if (phase_ != Phase::ready || std::exchange(is_serving_, true)) return;
  later(20us, 200us, &Gsp::serve);
}

std::optional<Message> Gsp::receive() {
  while (std::optional<Message> record = queues_->receive()) {
    const bool continues = record->function == NV_VGPU_MSG_FUNCTION_CONTINUATION_RECORD;
    if (continues != partial_.has_value()) refuse("rpc-continuation", "a continuation record is missing or stray");
    if (continues) {
      append(partial_->payload, record->payload);
    } else {
      partial_size_ = whole_size(*record);
      if (partial_size_ > 16_MiB) refuse("rpc-size", "RPC {} claims {} bytes", record->function, partial_size_);
      partial_ = std::move(record);
    }
    if (partial_->payload.size() >= partial_size_) {
      log(LogLevel::debug, "mock GSP: rpc {}", partial_->function);
      return std::exchange(partial_, std::nullopt);
    }
  }
  return std::nullopt;
}

void Gsp::serve() {
  is_serving_ = false;
  while (phase_ == Phase::ready) {
    std::optional<Message> message = receive();
    if (!message) return;
    if (++served_ == board_.card.options().fault_number("gsp-hang", 1)) {
      phase_ = Phase::failed;
      return;
    }
    if (const auto refusal = attempt(board_.report(), [&] { handle(*message); })) {
      message->result = refusal->code != 0 ? refusal->code : NV_ERR_INVALID_ARGUMENT;
    }
    send(*message);
  }
}

void Gsp::handle(Message& message) {
  const MutableBytes payload = message.payload;
  switch (message.function) {
  case NV_VGPU_MSG_FUNCTION_GSP_RM_ALLOC: {
    namespace rpc = rpc_gsp_rm_alloc_v03_00;
    message.result =
        resources_.allocate({rpc::hClient.read32(payload), rpc::hObject.read32(payload)}, rpc::hParent.read32(payload),
                            rpc::hClass.read32(payload), slice(payload, rpc::size_of, rpc::paramsSize.read(payload)));
    rpc::status.write(payload, message.result);
    return;
  }
  case NV_VGPU_MSG_FUNCTION_GSP_RM_CONTROL: {
    // A control that fails is still an RPC that worked.
    namespace rpc = rpc_gsp_rm_control_v03_00;
    rpc::status.write(payload, resources_.control({rpc::hClient.read32(payload), rpc::hObject.read32(payload)},
                                                  rpc::cmd.read32(payload),
                                                  slice(payload, rpc::size_of, rpc::paramsSize.read(payload))));
    return;
  }
  case NV_VGPU_MSG_FUNCTION_FREE: {
    namespace rpc = rpc_free_v03_00::params;
    message.result = resources_.free({rpc::hRoot.read32(payload), rpc::hObjectOld.read32(payload)});
    return;
  }
  case NV_VGPU_MSG_FUNCTION_SET_PAGE_DIRECTORY: {
    namespace rpc = rpc_set_page_directory_v1E_05;
    message.result =
        resources_.control({rpc::hClient.read32(payload), rpc::hDevice.read32(payload)},
                           NV0080_CTRL_CMD_DMA_SET_PAGE_DIRECTORY, rpc::params::whole.writable_view(payload));
    return;
  }
  case NV_VGPU_MSG_FUNCTION_GET_GSP_STATIC_INFO:
    expect_size(message, GspStaticConfigInfo::size_of);
    message.payload = static_info();
    return;
  case NV_VGPU_MSG_FUNCTION_UNLOADING_GUEST_DRIVER:
    expect_size(message, rpc_unloading_guest_driver_v1F_07::size_of);
    resources_.stop();
    phase_ = Phase::starting;
    later(200us, 400us, &Gsp::finish_unloading);
    return;
  default: refuse(NV_ERR_NOT_SUPPORTED, "unknown-rpc", "the mock has no RPC {}", message.function);
  }
}

Bytes Gsp::static_info() const {
  namespace info = GspStaticConfigInfo;
  namespace region = info::fbRegionInfoParams::fbRegion;
  const std::uint64_t size = board_.model.vram_size();
  const WprLayout& layout = wpr_.layout();
  const std::array<std::uint64_t, 4> edges{0, board_.memory.reserved_start(), layout.reserved_start, size};
  Bytes bytes(info::size_of);
  info::fbRegionInfoParams::numFBRegions.write(bytes, edges.size() - 1);
  for (std::uint32_t index = 0; index + 1 < edges.size(); ++index) {
    const bool is_free = index == 0;
    region::base[index].write(bytes, edges[index]);
    region::limit[index].write(bytes, edges[index + 1] - 1);
    region::reserved[index].write(bytes, is_free ? 0 : edges[index + 1] - edges[index]);
    region::supportCompressed[index].write(bytes, is_free);
    region::supportISO[index].write(bytes, is_free);
  }
  info::fb_length.write(bytes, size);
  write_text(bytes, info::gpuNameString, board_.model.product);
  write_text(bytes, info::gpuShortNameString, board_.model.name);
  info::bar1PdeBase.write(bytes, edges[1]);
  info::bar2PdeBase.write(bytes, edges[1] + page_size);
  info::hInternalClient.write(bytes, ResourceManager::internal_client);
  info::hInternalDevice.write(bytes, ResourceManager::internal_device);
  info::hInternalSubdevice.write(bytes, ResourceManager::internal_subdevice);
  info::fwWprLayoutOffset::nonWprHeapOffset.write(bytes, layout.reserved_start);
  info::fwWprLayoutOffset::frtsOffset.write(bytes, layout.frts);
  return bytes;
}

void Gsp::finish_unloading() {
  phase_ = Phase::unloaded;
  falcon_.set_mailbox(processor_suspended);
  on_unloaded();
}

void Gsp::send(const Message& message) {
  if (++sent_ == board_.card.options().fault_number("gsp-bad-checksum", 1)) queues_->damage_next_message();
  queues_->send(message);
  if (!is_backlogged_) flush();
}

void Gsp::flush() {
  is_backlogged_ = !queues_->flush();
  if (is_backlogged_) later(1ms, 1ms, &Gsp::flush);
}

void Gsp::send_journal_record(std::uint32_t type, std::string_view source, std::uint64_t code, std::string_view text) {
  namespace record = NV2080CtrlNocatJournalInsertRecord;
  Bytes bytes(record::size_of);
  record::timestamp.write(bytes, board_.card.now().count());
  record::recType.write(bytes, type);
  write_text(bytes, record::source, source);
  record::errorCode.write(bytes, code);
  write_text(bytes, record::faultingEngine, text);
  send({NV_VGPU_MSG_EVENT_GSP_POST_NOCAT_RECORD, 0, 0, bytes});
}

void Gsp::send_error_log(std::uint32_t xid, std::uint32_t runlist, std::uint32_t channel, std::string_view text) {
  namespace entry = rpc_os_error_log_v17_00;
  Bytes bytes(entry::size_of);
  entry::exceptType.write(bytes, xid);
  entry::runlistId.write(bytes, runlist);
  entry::chid.write(bytes, channel);
  write_text(bytes, entry::errString, text);
  send({NV_VGPU_MSG_EVENT_OS_ERROR_LOG, 0, 0, bytes});
}

void Gsp::report_fault(const ChannelFault& fault) {
  if (phase_ != Phase::ready) return;
  const auto refusal = attempt(board_.report(), [&] {
    if (fault.is_replayable) {
      send({NV_VGPU_MSG_EVENT_MMU_FAULT_QUEUED});
      return;
    }
    send_error_log(fault.xid, fault.engine.runlist, fault.channel, fault.message);
    namespace event = rpc_rc_triggered_v17_02;
    Bytes bytes(event::size_of);
    event::nv2080EngineType.write(bytes, fault.engine.type);
    event::chid.write(bytes, fault.channel);
    event::exceptType.write(bytes, fault.xid);
    event::scope.write(bytes, whole_group);
    if (fault.page_fault) {
      event::mmuFaultAddrLo.write(bytes, low32(fault.page_fault->address));
      event::mmuFaultAddrHi.write(bytes, high32(fault.page_fault->address));
      event::mmuFaultType.write(bytes, fault.page_fault->type);
    }
    send({NV_VGPU_MSG_EVENT_RC_TRIGGERED, 0, 0, bytes});
  });
  if (refusal) stop(*refusal);
}

void Gsp::audit() {
  const bool is_ready = phase_ == Phase::ready;
  audits_unrung_ = is_ready && !is_serving_ && queues_->has_commands() ? audits_unrung_ + 1 : 0;
  if (audits_unrung_ == 2) board_.report().violation("rpc-doorbell-missing", "an RPC waits, but GSP was not told");
  audits_backlogged_ = is_ready && is_backlogged_ ? audits_backlogged_ + 1 : 0;
  if (audits_backlogged_ == 2) board_.report().violation("status-queue-full", "nothing makes room for GSP's messages");
}

void Gsp::on_dma_unmap(std::uint64_t address, std::uint64_t size) {
  if (!is_running() || !queues_ || !queues_->overlaps(address, size)) return;
  // A card that has left the bus can neither write nor be told to stop.
  const bool can_write = board_.card.is_link_up() && board_.card.config().is_bus_master();
  if (can_write && !board_.card.host().find_page({address}).revoked) {
    board_.report().violation("queues-freed", "GSP's queues were freed while it could still write to them");
  }
  queues_.reset();
  phase_ = Phase::failed;
  ++epoch_;
}

} // namespace baregpu::mock::nv
