#include "workbench/messages.hpp"

#include "base/bits.hpp"
#include "base/fail.hpp"
#include "base/text.hpp"
#include "drivers/am/gpu.hpp"
#include "drivers/nv/gsp.hpp"
#include "drivers/nv/resources.hpp"
#include "drivers/nv/status.hpp"
#include "hw/amd/psp.hpp"
#include "hw/names/messages.hpp"
#include "hw/nv/gsp.hpp"
#include "workbench/drivers.hpp"
#include "workbench/names.hpp"

#include <algorithm>

namespace baregpu::workbench {
namespace {

using namespace hw::amd::names;
using namespace hw::nv;

constexpr std::string_view processor_names[] = {"psp", "smu", "gsp"};
constexpr std::string_view name_prefixes[] = {"", "PPSMC_MSG_", "GFX_CMD_ID_", "NV_VGPU_MSG_FUNCTION_",
                                              "NV2080_CTRL_CMD_"};

std::vector<MessageKind> kinds_of(std::span<const hw::Symbol> table) {
  std::vector<MessageKind> kinds;
  for (const hw::Symbol& symbol : table) kinds.push_back({symbol.name, low32(symbol.value), symbol.stride});
  return kinds;
}

std::string describe_status(std::span<const hw::Symbol> table, std::uint32_t status) {
  const std::string_view name = name_of(table, status);
  return fmt::format("{} ({:#x})", name.empty() ? "an unknown status" : name, status);
}

std::span<const hw::Symbol> smu_messages(hw::amd::IpVersion version) {
  if (version.major == 14) return smu_14_0_2_messages;
  switch (version.revision) {
  case 6:
  case 14: return smu_13_0_6_messages;
  case 7: return smu_13_0_7_messages;
  case 12: return smu_13_0_12_messages;
  default: return smu_13_0_0_messages;
  }
}

class SmuMailbox final : public Mailbox {
public:
  explicit SmuMailbox(am::Card& card) : card_(card) {}

  std::vector<MessageKind> known() const override {
    std::vector<MessageKind> kinds = kinds_of(smu_messages(card_.mp1().version()));
    for (MessageKind& kind : kinds) kind.payload_size = max_payload_size();
    return kinds;
  }
  std::uint32_t max_payload_size() const override { return 4; }

private:
  Reply exchange(std::uint32_t id, ByteView payload) override {
    std::uint32_t argument = 0;
    std::ranges::copy(payload, writable_object_bytes(argument).begin());
    am::let_smu_finish(card_);
    const am::SmuReply reply = am::ask_smu(card_, id, argument, fmt::format("message {:#x}", id));
    return {reply.accepted, reply.status, describe_status(smu_results, reply.status),
            copy_bytes(object_bytes(reply.result))};
  }

  am::Card& card_;
};

class PspMailbox final : public Mailbox {
public:
  explicit PspMailbox(am::Psp& psp) : psp_(psp) {}

  std::vector<MessageKind> known() const override { return psp_messages(); }
  std::uint32_t max_payload_size() const override { return hw::amd::psp::psp_gfx_cmd_resp::cmd::whole.size; }

private:
  Reply exchange(std::uint32_t id, ByteView payload) override {
    namespace layout = hw::amd::psp::psp_gfx_cmd_resp;
    // A warm boot does without the ring, and so has not set it up.
    if (!has_ring_) psp_.create_ring();
    has_ring_ = true;
    Bytes command(layout::size_of);
    layout::cmd_id.write(command, id);
    std::ranges::copy(payload, layout::cmd::whole.writable_view(command).begin());
    const std::uint32_t status = psp_.try_submit(command, fmt::format("answer command {:#x}", id));
    return {status == hw::amd::psp::TEE_SUCCESS, status, describe_status(psp_results, status),
            copy_bytes(layout::resp::whole.view(command))};
  }

  am::Psp& psp_;
  bool has_ring_ = false;
};

class GspMailbox final : public Mailbox {
public:
  explicit GspMailbox(nv::Gsp& gsp) : gsp_(gsp) {}

  std::vector<MessageKind> known() const override { return gsp_messages(); }
  /// One queue element, less all the headers.
  std::uint32_t max_payload_size() const override { return GSP_MSG_QUEUE_ELEMENT_SIZE_MAX - 256; }

private:
  static Reply reply_of(std::uint32_t status, Bytes payload) {
    return {status == 0, status, status == 0 ? "NV_OK (0x0)" : nv::describe_status(status), std::move(payload)};
  }

  Reply exchange(std::uint32_t id, ByteView payload) override {
    // A control's number starts with the class of its object.
    constexpr std::uint32_t subdevice_class = 0x2080;
    if (id >> 16 == subdevice_class) return control(id, payload);
    nv::GspMessage reply = gsp_.exchange(id, payload, fmt::format("function {}", id));
    return reply_of(reply.result, std::move(reply.payload));
  }

  Reply control(std::uint32_t id, ByteView parameters) {
    namespace rpc = rpc_gsp_rm_control_v03_00;
    if (configuration_.empty()) read_configuration();
    Bytes request(rpc::size_of);
    rpc::hClient.write(request, GspStaticConfigInfo::hInternalClient.read(configuration_));
    rpc::hObject.write(request, GspStaticConfigInfo::hInternalSubdevice.read(configuration_));
    rpc::cmd.write(request, id);
    rpc::paramsSize.write(request, parameters.size());
    append(request, parameters);
    const nv::GspMessage reply =
        gsp_.exchange(NV_VGPU_MSG_FUNCTION_GSP_RM_CONTROL, request, fmt::format("control {:#x}", id));
    if (reply.payload.size() < rpc::size_of) {
      if (reply.result == 0) fail(ErrorKind::device_fault, "GSP's reply to control {:#x} is cut short", id);
      return reply_of(reply.result, {});
    }
    const std::uint32_t status = rpc::status.read32(reply.payload);
    return reply_of(status != 0 ? status : reply.result, copy_bytes(ByteView(reply.payload).subspan(rpc::size_of)));
  }

  void read_configuration() {
    Reply reply = exchange(NV_VGPU_MSG_FUNCTION_GET_GSP_STATIC_INFO, Bytes(GspStaticConfigInfo::size_of));
    if (!reply.accepted || reply.payload.size() < GspStaticConfigInfo::size_of) {
      fail(ErrorKind::device_fault, "GSP does not give its configuration: {}", reply.status_name);
    }
    configuration_ = std::move(reply.payload);
  }

  nv::Gsp& gsp_;
  Bytes configuration_;
};

} // namespace

std::string_view to_string(Processor processor) { return processor_names[static_cast<std::size_t>(processor)]; }

Processor parse_processor(std::string_view name) {
  for (const Processor processor : {Processor::psp, Processor::smu, Processor::gsp}) {
    if (upper_case(name) == upper_case(to_string(processor))) return processor;
  }
  fail(ErrorKind::usage, "'{}' is not a processor: AMD cards have psp and smu, and NVIDIA cards have gsp", name);
}

std::vector<MessageKind> psp_messages() { return kinds_of(psp_commands); }

std::vector<MessageKind> gsp_messages() {
  std::vector<MessageKind> kinds = kinds_of(hw::nv::names::gsp_functions);
  for (MessageKind& kind : kinds) {
    if (kind.id == NV_VGPU_MSG_FUNCTION_GET_GSP_STATIC_INFO) kind.payload_size = GspStaticConfigInfo::size_of;
  }
  std::ranges::copy(kinds_of(hw::nv::names::subdevice_controls), std::back_inserter(kinds));
  return kinds;
}

Reply Mailbox::send(std::uint32_t id, ByteView payload) {
  if (payload.size() > max_payload_size()) {
    fail(ErrorKind::usage, "the payload has {} bytes, and this processor takes at most {}", payload.size(),
         max_payload_size());
  }
  return exchange(id, payload);
}

MessageKind find_message(std::span<const MessageKind> kinds, std::string_view text) {
  if (const auto number = parse_unsigned(text)) {
    if (*number > UINT32_MAX) fail(ErrorKind::usage, "a message's number has 32 bits, and {} has more", text);
    const auto found = std::ranges::find(kinds, *number, &MessageKind::id);
    return found == kinds.end() ? MessageKind{.id = low32(*number)} : *found;
  }
  std::vector<std::string> similar;
  for (const MessageKind& kind : kinds) {
    const std::string name = upper_case(kind.name);
    for (const std::string_view prefix : name_prefixes) {
      if (name == std::string(prefix) + upper_case(text)) return kind;
    }
    if (similar.size() < 5 && matches(text, kind.name)) similar.emplace_back(kind.name);
  }
  fail(ErrorKind::usage, "there is no message '{}'{}", text,
       similar.empty() ? "" : "; like it are " + join(similar, ", "));
}

std::unique_ptr<Mailbox> open_mailbox(const Device& device, Processor processor) {
  am::Gpu* amd = amd_driver(device);
  nv::Resources* nvidia = nvidia_driver(device);
  if (processor == Processor::smu && amd != nullptr) return open_smu_mailbox(amd->card());
  if (processor == Processor::psp && amd != nullptr) return std::make_unique<PspMailbox>(amd->psp());
  if (processor == Processor::gsp && nvidia != nullptr) return std::make_unique<GspMailbox>(*nvidia->gsp());
  fail(ErrorKind::usage, "{} has no {} that baregpu can reach", device.info().name, to_string(processor));
}

std::unique_ptr<Mailbox> open_smu_mailbox(am::Card& card) { return std::make_unique<SmuMailbox>(card); }

} // namespace baregpu::workbench
