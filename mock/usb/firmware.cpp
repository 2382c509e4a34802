#include "mock/usb/firmware.hpp"

#include "base/bits.hpp"

#include <algorithm>

namespace baregpu::mock {
namespace {

using namespace hw::asm2464;

// The three rates are those that the firmware's authors measured. The time for a request is an estimate.
constexpr double stream_write_rate = 3.6e6;
constexpr double stream_read_rate = 1.8e6;
constexpr double sram_rate = 700e6;
constexpr Duration request_time = 20us;

/// Stands in the trigger's place until the card writes there.
constexpr std::uint32_t untriggered = 0xa5c3'5a3c;

Duration time_at(double rate, std::size_t size) { return Duration(static_cast<std::int64_t>(1e9 * size / rate)); }

} // namespace

BridgeFirmware::BridgeFirmware(Card& card)
    : card_(card), fabric_(card), powered_(!card.options().has_fault("pcie-off")),
      tlps_until_glitch_(card.options().fault_number("tlp-glitch", 1)), sram_(Random(1).bytes(sram.size)),
      submission_page_(Random(2).bytes(submission_page.size)), completion_page_(completion_page.size) {}

BridgeFirmware::~BridgeFirmware() { card_.host().revoke(this); }

bool BridgeFirmware::is_link_up() const {
  return powered_ && card_.is_link_up() && !card_.options().has_fault("no-card");
}

Duration BridgeFirmware::time_for(const bus::UsbTransfer& request) const {
  if (request.request != request_power || (request.value & 1) == 0) return request_time;
  // The firmware wants three good samples of the link, 100 ms apart, and gives up after twenty.
  return card_.options().has_fault("no-card") ? 2000ms : 400ms;
}

std::optional<std::size_t> BridgeFirmware::control(const bus::UsbTransfer& request) {
  const auto is = [&](std::uint8_t type, std::uint8_t number) {
    return request.request_type == type && request.request == number;
  };
  if (is(vendor_in, request_read)) {
    const MutableBytes out = request.data.first(std::min<std::size_t>(request.data.size(), longest_read));
    read_memory(request.value, out);
    return out.size();
  }
  if (is(vendor_in, request_tlp)) {
    const std::size_t size = std::min(request.data.size(), completion_.size());
    std::copy_n(completion_.begin(), size, request.data.begin());
    return size;
  }
  if (is(vendor_out, request_write)) {
    if (std::byte* place = memory_at(request.value)) *place = static_cast<std::byte>(request.index);
  } else if (is(vendor_out, request_tlp) && request.data.size() == tlp_request_size) {
    start_tlp(request);
  } else if (is(vendor_out, request_sram)) {
    arm_sram(request);
  } else if (is(vendor_out, request_power)) {
    // Either way the card is held in reset for a while.
    if (std::exchange(powered_, (request.value & 1) != 0) && is_link_up())
      card_.start_reset(bus::ResetMethod::secondary_bus);
  } else {
    card_.report().violation("usb-unknown-request", "the firmware has no request {:#04x} of type {:#04x} and length {}",
                             request.request, request.request_type, request.data.size());
    if (!request.data.empty()) return std::nullopt;
  }
  return request.data.size();
}

std::byte* BridgeFirmware::memory_at(std::uint32_t address) {
  for (const auto& [window, memory] :
       {std::pair{sram, &sram_}, {submission_page, &submission_page_}, {completion_page, &completion_page_}}) {
    // The completion page runs into the controller's registers halfway.
    const std::uint32_t visible = memory == &completion_page_ ? 0x800 : 0x1000;
    if (const std::uint32_t offset = address - window.controller_address; offset < visible) return &(*memory)[offset];
  }
  card_.report().violation("usb-unmodelled-register", "the controller's address {:#06x} is not modelled", address);
  return nullptr;
}

void BridgeFirmware::read_memory(std::uint16_t address, MutableBytes out) {
  for (std::byte& byte : out) {
    if (address == link_state_register) {
      byte = static_cast<std::byte>(is_link_up() ? link_up : 0);
    } else if (const std::byte* place = memory_at(address)) {
      byte = *place;
    }
    ++address;
  }
}

void BridgeFirmware::start_tlp(const bus::UsbTransfer& request) {
  const auto address = load<std::uint64_t>(request.data);
  const auto value = load<std::uint32_t>(request.data, 8);
  const std::uint8_t type = request.value & 0xff;
  const unsigned byte_enables = request.value >> 8;
  const auto mode = static_cast<TlpMode>(request.index & 3);
  stream_job_ = {};
  if (mode == TlpMode::single) return single_tlp(type, byte_enables, address, value);
  const bool to_host = mode == TlpMode::stream_read;
  const bool is_stream = to_host || mode == TlpMode::stream_write;
  if (!is_stream || type != (to_host ? tlp_memory : tlp_memory | tlp_has_data) || byte_enables != 0xf ||
      address % 4 != 0) {
    card_.report().violation("usb-bad-stream",
                             "a stream of mode {} has type {:#x}, byte enables {:#x} and address {:#x}", request.index,
                             type, byte_enables, address);
    return;
  }
  stream_job_ = {address, std::uint64_t{value} * 4, to_host};
}

void BridgeFirmware::single_tlp(std::uint8_t type, unsigned byte_enables, std::uint64_t address, std::uint32_t value) {
  const bool is_write = (type & tlp_has_data) != 0;
  const unsigned kind = type & ~tlp_has_data;
  const bool is_config = kind == tlp_config_type_0 || kind == tlp_config_type_1;
  const unsigned first = std::countr_zero(byte_enables) % 4;
  const unsigned size = std::popcount(byte_enables);
  completion_ = {};
  if ((!is_config && kind != tlp_memory) || size == 0 || byte_enables != low_mask(size) << first ||
      byte_enables > 0xf || address % 4 != 0) {
    card_.report().violation("usb-bad-tlp", "a TLP has type {:#x}, byte enables {:#x} and address {:#x}", type,
                             byte_enables, address);
    return store(completion_, completion_engine_status, EngineStatus::error);
  }
  if (!is_config && is_write) {
    // A posted write has no completion to wait for.
    store(completion_, completion_engine_status, EngineStatus::timeout);
    if (is_link_up()) fabric_.write(address + first, object_bytes(value).subspan(first, size));
  } else if (tlps_until_glitch_ && --*tlps_until_glitch_ == 0) {
    store(completion_, completion_engine_status, EngineStatus::error);
  } else if (!is_link_up()) {
    store(completion_, completion_engine_status, EngineStatus::timeout);
  } else if (is_config) {
    complete(fabric_.config(kind == tlp_config_type_1, low32(address), byte_enables,
                            is_write ? std::optional(value) : std::nullopt),
             4, !is_write);
    map_windows();
  } else {
    std::uint32_t data = 0;
    const bool claimed = fabric_.read(address + first, writable_object_bytes(data).subspan(first, size));
    complete({claimed ? CompletionStatus::success : CompletionStatus::unsupported, data}, size, claimed);
  }
}

void BridgeFirmware::complete(Fabric::Reply reply, unsigned size, bool has_data) {
  store(completion_, 0, reply.data);
  store<std::uint8_t>(completion_, completion_header, static_cast<unsigned>(reply.status) << completion_status_shift);
  store<std::uint8_t>(completion_, completion_header + 1, size);
  store<std::uint8_t>(completion_, completion_type, has_data ? 1 : 0);
  store(completion_, completion_engine_status, EngineStatus::done);
}

void BridgeFirmware::stream(MutableBytes data) {
  if (!stream_job_.to_host) {
    if (is_link_up()) fabric_.write(stream_job_.position, data);
  } else if (is_link_up() && fabric_.read(stream_job_.position, data)) {
    complete({.data = load<std::uint32_t>(data, data.size() - 4)}, 4, true);
  } else {
    // The firmware copies its data register whatever the status.
    for (std::size_t at = 0; at < data.size(); ++at) data[at] = completion_[at % 4];
    complete({CompletionStatus::unsupported, load<std::uint32_t>(completion_)}, 4, false);
  }
}

void BridgeFirmware::arm_sram(const bus::UsbTransfer& request) {
  const std::uint64_t size = std::uint64_t{request.value & (sram_to_host - 1U)} * sector_size;
  const std::uint64_t start = std::uint64_t{request.index & 0xffU} * slot_size;
  const std::uint64_t room = std::uint64_t{std::max(request.index >> 8U, 1) * slot_size};
  const bool to_host = (request.value & sram_to_host) != 0;
  sram_job_ = {};
  if (size > room || !fits_within(start, room, sram.size)) {
    card_.report().violation("usb-sram-range", "{} bytes do not fit {} bytes of slots at {:#x}", size, room, start);
    return;
  }
  if (to_host && start != 0)
    card_.report().warning("usb-sram-read-slot", "no read from a slot but the first is known to work");
  sram_job_ = {start, size, to_host};
  // A trigger counts only after the arming.
  store(completion_page_, completion_trigger, untriggered);
  commands_.assign(submission_page_.begin(), submission_page_.begin() + submission_page_free);
}

BridgeFirmware::Piece BridgeFirmware::next_piece(std::uint8_t endpoint, std::size_t room) {
  const bool to_host = endpoint == bulk_in;
  if (stream_job_.left > 0 && stream_job_.to_host == to_host) {
    const std::size_t size = align_down(std::min({stream_job_.left, room, std::size_t{packet_size}}), 4);
    return {size, time_at(to_host ? stream_read_rate : stream_write_rate, size), true};
  }
  sram_job_.triggered |= load<std::uint32_t>(completion_page_, completion_trigger) != untriggered;
  if (sram_job_.to_host != to_host || awaits_trigger()) return {};
  const std::size_t size = std::min({sram_job_.left, room, std::size_t{slot_size}});
  return {size, time_at(sram_rate, size)};
}

bool BridgeFirmware::move_piece(std::uint8_t endpoint, MutableBytes data, bool is_stream, bool& ended) {
  Job& job = is_stream ? stream_job_ : sram_job_;
  if (job.left < data.size() || job.to_host != (endpoint == bulk_in)) return false;
  if (is_stream) {
    stream(data);
  } else if (!std::equal(commands_.begin(), commands_.end(), submission_page_.begin())) {
    card_.report().violation("usb-engine-commands-overwritten",
                             "the start of the page at {:#x} was written during a transfer",
                             submission_page.bus_address);
    job = {};
    return false;
  } else if (job.to_host) {
    std::memcpy(data.data(), &sram_[job.position], data.size());
  } else {
    std::memcpy(&sram_[job.position], data.data(), data.size());
  }
  job.position += data.size();
  job.left -= data.size();
  ended = job.left == 0;
  return true;
}

void BridgeFirmware::reset_endpoints() { stream_job_ = sram_job_ = {}; }

void BridgeFirmware::map_windows() {
  const bool reachable = fabric_.passes_dma(sram.bus_address) && fabric_.passes_dma(completion_page.bus_address);
  if (std::exchange(windows_mapped_, reachable) == reachable) return;
  for (const auto& [window, memory] :
       {std::pair{sram, &sram_}, {submission_page, &submission_page_}, {completion_page, &completion_page_}}) {
    if (reachable) {
      card_.host().map_at({window.bus_address}, {.memory = *memory, .owner = this});
    } else {
      card_.host().unmap({window.bus_address});
    }
  }
}

} // namespace baregpu::mock
