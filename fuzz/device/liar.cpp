#include "fuzz/device/liar.hpp"

#include "base/bits.hpp"
#include "base/fail.hpp"
#include "drivers/bus/forwarding_function.hpp"
#include "hw/amd/discovery.hpp"
#include "hw/nv/gsp.hpp"
#include "hw/nv/registers.hpp"

#include <algorithm>

namespace baregpu::fuzz {
namespace {

constexpr std::uint64_t for_ever = UINT64_MAX;
constexpr std::array<std::uint64_t, 16> durations{1, 1, 1, 1,  1,  1,        1,        1,
                                                  2, 3, 4, 12, 64, for_ever, for_ever, for_ever};

std::uint16_t byte_sum(ByteView bytes) {
  std::uint16_t sum = 0;
  for (const std::byte byte : bytes) sum += static_cast<std::uint8_t>(byte);
  return sum;
}

bool is_discovery_table(ByteView bytes) {
  return bytes.size() > hw::amd::discovery::binary_header::size_of &&
         load<std::uint32_t>(bytes) == hw::amd::BINARY_SIGNATURE;
}

void seal_discovery_table(MutableBytes table) {
  namespace header = hw::amd::discovery::binary_header;
  for (std::uint32_t index = 0; index < header::table_list::whole.count(); ++index) {
    const std::uint64_t offset = header::table_list::offset[index].read(table);
    const std::uint64_t size = header::table_list::size[index].read(table);
    if (!fits_within(offset, size, table.size())) continue;
    header::table_list::checksum[index].write(table, byte_sum(table.subspan(offset, size)));
  }
  const std::uint64_t start = header::binary_size.offset;
  const std::uint64_t end = std::clamp<std::uint64_t>(header::binary_size.read(table), start, table.size());
  header::binary_checksum.write(table, byte_sum(table.subspan(start, end - start)));
}

namespace element = hw::nv::GSP_MSG_QUEUE_ELEMENT;
namespace rpc = hw::nv::rpc_message_header_v03_00;

/// 0 unless `bytes` are the first element of a message.
std::uint64_t gsp_message_size(ByteView bytes) {
  if (bytes.size() != hw::nv::GSP_MSG_QUEUE_ELEMENT_SIZE_MIN) return 0;
  const ByteView header = element::rpc::whole.view(bytes);
  if (rpc::signature.read(header) != hw::nv::NV_VGPU_MSG_SIGNATURE_VALID) return 0;
  return element::rpc::whole.offset + rpc::length.read(header);
}

void seal_gsp_message(MutableBytes message) {
  const std::uint64_t stated = element::rpc::whole.offset + rpc::length.read(element::rpc::whole.view(message));
  element::checkSum.write(message, 0);
  std::uint64_t sum = 0;
  for (std::uint64_t offset = 0; offset < std::min<std::uint64_t>(stated, message.size()); offset += 8) {
    sum ^= load<std::uint64_t>(message, offset);
  }
  element::checkSum.write(message, high32(sum) ^ low32(sum));
}

class LyingBar final : public bus::WindowHandler {
public:
  LyingBar(bus::Window inner, Liar& liar, bool is_vram) : inner_(inner), liar_(liar), is_vram_(is_vram) {}

  void write(std::uint64_t offset, ByteView data) override { inner_.write(offset, data); }

  void read(std::uint64_t offset, MutableBytes out) override {
    inner_.read(offset, out);
    if (!is_vram_) {
      const bool is_rom = offset - hw::nv::NV_PROM_DATA(0) < 1_MiB;
      liar_.tell(is_rom ? Subject::rom : Subject::registers, offset, out);
      return;
    }
    if (is_discovery_table(out) && liar_.tell(Subject::sealed, 0, out)) seal_discovery_table(out);
    liar_.tell(Subject::vram, offset, out);
  }

private:
  bus::Window inner_;
  Liar& liar_;
  bool is_vram_;
};

class LyingMemory final : public bus::DmaBuffer, private bus::WindowHandler {
public:
  LyingMemory(std::unique_ptr<bus::DmaBuffer> inner, Liar& liar)
      : inner_(std::move(inner)), window_(inner_->window()), liar_(liar) {}

  bus::Window window() override { return bus::Window::through(*this, window_.size()); }
  std::span<const bus::DmaSegment> segments() const override { return inner_->segments(); }

private:
  std::uint64_t place(std::uint64_t offset) const { return segments().front().address.value + offset; }

  void write(std::uint64_t offset, ByteView data) override {
    if (!liar_.has_lies(Subject::upload) || data.size() < 256) return window_.write(offset, data);
    Bytes changed = copy_bytes(data);
    liar_.tell(Subject::upload, place(offset), changed);
    window_.write(offset, changed);
  }

  void read(std::uint64_t offset, MutableBytes out) override {
    window_.read(offset, out);
    if (liar_.has_lies(Subject::sealed) && falsify_message(offset, gsp_message_size(out))) window_.read(offset, out);
    liar_.tell(Subject::host_memory, place(offset), out);
  }

  /// In memory, since the driver reads a long message in pieces. One that wraps round the ring's end stays true.
  bool falsify_message(std::uint64_t offset, std::uint64_t size) {
    const std::uint64_t padded = align_up(size, hw::nv::GSP_MSG_QUEUE_ELEMENT_SIZE_MIN);
    if (size == 0 || !fits_within(offset, padded, window_.size())) return false;
    Bytes message(padded);
    window_.read(offset, message);
    const std::uint64_t which = place(0) + element::seqNum.read(message);
    if (!liar_.tell(Subject::sealed, which, MutableBytes(message).first(size))) return false;
    seal_gsp_message(message);
    window_.write(offset, message);
    return true;
  }

  std::unique_ptr<bus::DmaBuffer> inner_;
  bus::Window window_;
  Liar& liar_;
};

class LyingFunction final : public bus::ForwardingFunction {
public:
  LyingFunction(std::unique_ptr<bus::PciFunction> inner, Liar& liar, bus::BusLimits limits)
      : ForwardingFunction(std::move(inner)), liar_(liar), limits_(limits) {}

  bus::BusLimits limits() const override { return limits_; }

  std::uint32_t read_config(std::uint32_t offset, unsigned size) override {
    std::uint32_t value = ForwardingFunction::read_config(offset, size);
    liar_.tell(Subject::config, offset, writable_object_bytes(value).first(size));
    return value;
  }

  bus::Window map_bar(unsigned index) override {
    const bus::Window whole = ForwardingFunction::map_bar(index);
    auto& handler = *bars_.emplace_back(std::make_unique<LyingBar>(whole, liar_, is_vram(index)));
    std::uint8_t halvings = 0;
    liar_.tell(Subject::host, index, writable_object_bytes(halvings));
    return bus::Window::through(handler, std::max<std::uint64_t>(whole.size() >> (halvings % 32), 16));
  }

  std::unique_ptr<bus::DmaBuffer> allocate_dma(std::uint64_t size, bus::DmaLayout layout) override {
    if (refuses(Request::memory)) fail(ErrorKind::out_of_memory, "the host refuses {} bytes of DMA memory", size);
    return std::make_unique<LyingMemory>(ForwardingFunction::allocate_dma(size, layout), liar_);
  }

  std::unique_ptr<bus::StagingStream> open_staging() override {
    // The default stream takes its memory from allocate_dma(). A bus without any has a stream of its own.
    return limits_.dma_bytes == 0 ? ForwardingFunction::open_staging() : default_staging();
  }

  bool reset(bus::ResetMethod method) override { return !refuses(Request::reset) && ForwardingFunction::reset(method); }

private:
  /// As places of Subject::host, after the BARs.
  enum class Request { memory = 6, reset };

  bool refuses(Request request) {
    std::uint8_t refusal = 0;
    return liar_.tell(Subject::host, static_cast<std::uint64_t>(request), writable_object_bytes(refusal));
  }

  /// AMD has its registers in BAR 5, and NVIDIA in BAR 0.
  bool is_vram(unsigned index) { return index != (bar(5).size >= 256_KiB ? 5 : 0); }

  // NOLINTNEXTLINE(bugprone-parent-virtual-call): the parent's would bypass this class's memory.
  std::unique_ptr<bus::StagingStream> default_staging() { return PciFunction::open_staging(); }

  Liar& liar_;
  bus::BusLimits limits_;
  std::vector<std::unique_ptr<LyingBar>> bars_;
};

class LyingUsb final : public bus::UsbDevice {
public:
  LyingUsb(std::unique_ptr<bus::UsbDevice> inner, Liar& liar) : inner_(std::move(inner)), liar_(liar) {}

  bus::UsbIdentity identity() const override { return inner_->identity(); }
  Clock& clock() override { return inner_->clock(); }
  std::optional<std::string> open() override { return inner_->open(); }
  void claim() override { inner_->claim(); }
  void submit(bus::UsbTransfer& transfer) override { inner_->submit(transfer); }
  void cancel(bus::UsbTransfer& transfer) noexcept override { inner_->cancel(transfer); }

  bool clear_halt(std::uint8_t endpoint) override {
    std::uint8_t refusal = 0;
    return inner_->clear_halt(endpoint) && !liar_.tell(Subject::usb_status, endpoint, writable_object_bytes(refusal));
  }

  void wait(bus::UsbTransfer& transfer) override {
    inner_->wait(transfer);
    // A reply belongs to the place that the request before it named.
    if (transfer.endpoint == 0 && !transfer.is_to_host() && transfer.data.size() >= sizeof last_address_) {
      last_address_ = load<std::uint64_t>(transfer.data);
    }
    const std::uint64_t place = (last_address_ << 24) ^ (std::uint64_t{transfer.value} << 8) ^ transfer.endpoint;
    if (transfer.is_to_host()) liar_.tell(Subject::usb_data, place, transfer.data.first(transfer.transferred));

    std::uint32_t mishap = 0;
    if (!liar_.tell(Subject::usb_status, place, writable_object_bytes(mishap))) return;
    using enum bus::UsbStatus;
    constexpr std::array statuses{done, done, stalled, stalled, timed_out, failed, cancelled, gone};
    transfer.status = statuses[mishap % statuses.size()];
    transfer.transferred = (mishap / statuses.size()) % (transfer.data.size() + 1);
  }

private:
  std::unique_ptr<bus::UsbDevice> inner_;
  Liar& liar_;
  std::uint64_t last_address_ = 0;
};

} // namespace

bool Liar::tell(Subject subject, std::uint64_t place, MutableBytes reply) {
  Plan& plan = of(subject);
  if (plan.lies.empty()) return false;
  Place& known = plan.places.try_emplace(place, Place{plan.places.size()}).first->second;
  const std::uint64_t earlier = known.replies++;
  bool changed = false;
  for (const Record& lie : plan.lies) {
    if (small_number(lie.where) != known.number) continue;
    const std::uint64_t first = rare_number(lie.when);
    if (earlier >= first && earlier - first < durations[lie.how >> 4]) changed |= apply_edit(lie, reply);
  }
  has_lied_ |= changed;
  return changed;
}

std::unique_ptr<bus::PciFunction> with_lies(std::unique_ptr<bus::PciFunction> inner, Liar& liar,
                                            bus::BusLimits limits) {
  return std::make_unique<LyingFunction>(std::move(inner), liar, limits);
}

std::unique_ptr<bus::UsbDevice> with_lies(std::unique_ptr<bus::UsbDevice> inner, Liar& liar) {
  return std::make_unique<LyingUsb>(std::move(inner), liar);
}

} // namespace baregpu::fuzz
