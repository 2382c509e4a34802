#include "mock/core/playback.hpp"

#include "base/fail.hpp"
#include "base/log.hpp"
#include "drivers/bus/staging.hpp"

namespace baregpu::mock {
namespace {

using bus::TraceKind;

void require_same(const bus::TraceRecord& record, std::uint64_t value) {
  if (value != record.value) {
    fail(ErrorKind::check_failed, "the mock did not repeat itself: {} now gives {:#x}", describe(record), value);
  }
}

bus::ResetMethod method_of(const bus::TraceRecord& record) {
  return record.target != 0 ? bus::ResetMethod::secondary_bus : bus::ResetMethod::function_level;
}

} // namespace

bool Playback::matters(TraceKind kind) {
  return kind != TraceKind::dma_read && kind != TraceKind::staging_receive && kind != TraceKind::time &&
         kind != TraceKind::stage && kind != TraceKind::bar_info && kind != TraceKind::bar_map;
}

void Playback::close() {
  if (function_) function_->kill();
  buffers_.clear();
  streams_.clear();
  function_.reset();
}

void Playback::play(const bus::TraceRecord& record) {
  if (record.kind == TraceKind::open) {
    function_.emplace(card_);
    opened_at_ = card_.now();
  }
  BAREGPU_ASSERT(function_.has_value());
  if (const Duration gap = opened_at_ + record.time - card_.now(); gap > Duration{}) function_->clock().sleep(gap);
  call(record);
}

void Playback::call(const bus::TraceRecord& record) {
  const auto layout = record.offset != 0 ? bus::DmaLayout::contiguous : bus::DmaLayout::scattered;
  switch (record.kind) {
  case TraceKind::close: close(); break;
  case TraceKind::sleep: function_->clock().sleep(Duration(record.size)); break;
  case TraceKind::config_read: require_same(record, function_->read_config(record.offset, record.size)); break;
  case TraceKind::config_write: function_->write_config(record.offset, record.size, record.value); break;
  case TraceKind::bar_resize: require_same(record, function_->resize_bar(record.target)); break;
  case TraceKind::dma_allocate: buffers_[record.target] = function_->allocate_dma(record.size, layout); break;
  case TraceKind::staging_open: streams_[record.target] = function_->open_staging(); break;
  case TraceKind::dma_free:
    buffers_.erase(record.target);
    streams_.erase(record.target);
    break;
  case TraceKind::interrupts_enable: function_->enable_interrupts(); break;
  case TraceKind::interrupt_wait: require_same(record, function_->wait_for_interrupt(Duration(record.size))); break;
  case TraceKind::reset: require_same(record, function_->reset(method_of(record))); break;
  case TraceKind::error:
    // A reset is the one call that changes the card even as it fails.
    try {
      if (record.offset == bus::trace_failed_reset) function_->reset(method_of(record));
    } catch (const Error& error) {
      log(LogLevel::debug, "as before: {}", error.what());
    }
    break;
  default:
    if (record.kind == TraceKind::bar_read || is_transfer_out(record.kind)) transfer(record);
  }
}

void Playback::transfer(const bus::TraceRecord& record) {
  Bytes bytes(record.size);
  if (record.kind == TraceKind::bar_read) {
    card_.read_bar(record.target, record.offset, bytes);
    return require_same(record, transfer_record(record.kind, record.target, record.offset, bytes).value);
  }
  transferred_bytes(record, bytes);
  if (record.kind == TraceKind::bar_write) return card_.write_bar(record.target, record.offset, bytes);
  if (record.kind == TraceKind::dma_write) return buffers_.at(record.target)->window().write(record.offset, bytes);
  static_cast<bus::SlotStream&>(*streams_.at(record.target)).send(record.offset, bytes);
}

} // namespace baregpu::mock
