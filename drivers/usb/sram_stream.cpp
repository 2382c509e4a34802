#include "drivers/usb/sram_stream.hpp"

#include "base/bits.hpp"

#include <algorithm>

namespace baregpu::usb {
namespace {

using namespace asm2464;

constexpr std::uint64_t half_size = sram.size / 2;
constexpr std::uint64_t mark_size = 4;
constexpr Duration engine_timeout = 10s;

/// The engine raises the fence after each half. The host raises the go flag once it is ready to receive.
constexpr std::uint32_t fence_offset = submission_page_free;
constexpr std::uint32_t go_offset = submission_page_free + 4;
constexpr std::uint64_t flags_start = sram.size;
constexpr std::uint64_t trigger_offset = flags_start + submission_page.size + completion_trigger;

constexpr std::array windows{
    bus::DmaSegment{{sram.bus_address}, sram.size},
    bus::DmaSegment{{submission_page.bus_address}, submission_page.size},
    bus::DmaSegment{{completion_page.bus_address}, completion_page.size},
};

Request arm_request(std::uint64_t offset, std::uint64_t size, std::uint16_t direction) {
  return Request::out(request_sram, (size / sector_size) | direction,
                      (offset / slot_size) | (ceil_div(size, slot_size) << 8));
}

} // namespace

SramStream::SramStream(Pipe& pipe, Controller& controller, std::function<void()> flush)
    : pipe_(pipe), controller_(controller), flush_(std::move(flush)), image_(sram.size) {}

std::span<const bus::DmaSegment> SramStream::segments() const { return windows; }

/// Starts from known contents, at first and after a transfer that broke off.
void SramStream::prepare() {
  flush_();
  if (std::exchange(is_known_, false)) return;
  controller_.write_byte(submission_page.controller_address + fence_offset, fence_ = 0);
  for (std::uint16_t byte = 0; byte < 4; ++byte) {
    controller_.write_byte(submission_page.controller_address + go_offset + byte, go_ = 0);
  }
  send(0, sram.size, [] {});
}

void SramStream::send(std::uint64_t offset, std::uint64_t size, FunctionRef<void()> meanwhile) {
  // Safe to repeat: if it did land, the engine reads the same bytes.
  pipe_.perform("an upload", true, [&] {
    return pipe_.armed_bulk(arm_request(offset, size, 0), bulk_out, std::span(image_).subspan(offset, size), 2s,
                            meanwhile);
  });
}

std::vector<bus::PacedStream::Step> SramStream::plan_upload(ByteView data) {
  constexpr std::uint64_t payload = half_size - mark_size;
  std::vector<Step> steps;
  for (std::uint64_t start = 0; start < data.size(); start += payload) {
    const std::uint64_t index = steps.size();
    const std::uint64_t half = index % 2 * half_size;
    const std::uint64_t size = std::min(payload, data.size() - start);
    const std::uint64_t mark = align_up(size + mark_size, sector_size) - mark_size;
    // The mark differs in every byte from what lies there before, so that no data can be mistaken for it.
    const std::uint32_t before = index < 2         ? load<std::uint32_t>(image_, half + mark)
                                 : mark == payload ? steps[index - 2].ready.value
                                                   : load<std::uint32_t>(data, start - (2 * payload) + mark);
    steps.push_back({{half + mark, ~before}, half, size, {flags_start + fence_offset, ++fence_}});
  }
  return steps;
}

void SramStream::fill(const Step& step, ByteView payload) {
  std::memcpy(&image_[step.offset], payload.data(), step.size);
  store(image_, step.ready.offset, step.ready.value);
}

bool SramStream::has_emptied(const Step& step) {
  const std::uint8_t fence = controller_.read_byte(submission_page.controller_address + fence_offset);
  // The engine is at most one step further.
  return static_cast<std::uint8_t>(fence - step.done.value) <= 1;
}

void SramStream::await_fence(const Step& step, const Engine& engine) {
  poll(pipe_.clock(), engine_timeout, "the copy engine to empty the bridge's SRAM", [&] {
    if (has_emptied(step)) return true;
    engine.check();
    pipe_.clock().sleep(100us);
    return false;
  });
}

void SramStream::upload(ByteView data, const Engine& engine) {
  prepare();
  const std::vector<Step> steps = plan_upload(data);
  engine.start(steps);
  flush_();
  fill(steps.front(), data);
  for (std::size_t index = 0; index < steps.size(); ++index) {
    const Step& step = steps[index];
    data = data.subspan(step.size);
    const bool has_next = index + 1 < steps.size();
    bool is_next_free = index == 0;
    send(step.offset, step.ready.offset + mark_size - step.offset, [&] {
      if (!has_next) return;
      fill(steps[index + 1], data);
      // These reads fit into the time that this half is on the wire, and usually spare a wait after it.
      for (int glance = 0; glance < 4 && !is_next_free; ++glance) is_next_free = has_emptied(steps[index - 1]);
    });
    if (has_next && !is_next_free) await_fence(steps[index - 1], engine);
  }
  is_known_ = true;
}

void SramStream::download(MutableBytes out, const Engine& engine) {
  prepare();
  std::vector<Step> steps;
  for (std::uint64_t start = 0; start < out.size(); start += sram.size) {
    steps.push_back({{flags_start + go_offset, ++go_},
                     0,
                     std::min<std::uint64_t>(sram.size, out.size() - start),
                     {trigger_offset, 0}});
  }
  engine.start(steps);
  flush_();
  for (const Step& step : steps) {
    const MutableBytes wire = std::span(image_).first(align_up(step.size, sector_size));
    const auto go = [&] { controller_.write_byte(submission_page.controller_address + go_offset, step.ready.value); };
    // Not safe to repeat: the engine gives its trigger once.
    pipe_.perform("a download", false, [&] {
      if (pipe_.armed_bulk(arm_request(0, wire.size(), sram_to_host), bulk_in, wire, engine_timeout, go)) return true;
      engine.check();
      return false;
    });
    std::memcpy(out.data(), wire.data(), step.size);
    out = out.subspan(step.size);
  }
  is_known_ = true;
}

} // namespace baregpu::usb
