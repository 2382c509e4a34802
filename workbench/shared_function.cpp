#include "workbench/shared_function.hpp"

namespace baregpu::workbench {

class SharedFunction::Memory final : public bus::DmaBuffer {
public:
  Memory(SharedFunction& function, std::unique_ptr<bus::DmaBuffer> inner)
      : function_(function), inner_(std::move(inner)) {
    function_.buffers_.push_back(inner_.get());
  }
  ~Memory() override { std::erase(function_.buffers_, inner_.get()); }

  bus::Window window() override { return inner_->window(); }
  std::span<const bus::DmaSegment> segments() const override { return inner_->segments(); }

private:
  SharedFunction& function_;
  std::unique_ptr<bus::DmaBuffer> inner_;
};

SharedFunction::SharedFunction(std::unique_ptr<bus::PciFunction> function, bool may_resize)
    : ForwardingFunction(std::move(function)), may_resize_(may_resize) {}

bool SharedFunction::resize_bar(unsigned index) {
  // Whoever asks second finds the BAR mapped already.
  if (!resized_.contains(index)) resized_[index] = may_resize_ && ForwardingFunction::resize_bar(index);
  return resized_[index];
}

std::unique_ptr<bus::DmaBuffer> SharedFunction::allocate_dma(std::uint64_t size, bus::DmaLayout layout) {
  return std::make_unique<Memory>(*this, ForwardingFunction::allocate_dma(size, layout));
}

bool SharedFunction::reset(bus::ResetMethod method) {
  if (before_reset) before_reset();
  const bool done = ForwardingFunction::reset(method);
  reset_count_ += done ? 1 : 0;
  return done;
}

bool SharedFunction::read_dma(bus::BusAddress address, MutableBytes out) const {
  for (bus::DmaBuffer* buffer : buffers_) {
    std::uint64_t offset = 0;
    for (const bus::DmaSegment& segment : buffer->segments()) {
      if (const std::uint64_t within = address.value - segment.address.value; within < segment.size) {
        buffer->window().read(offset + within, out);
        return true;
      }
      offset += segment.size;
    }
  }
  return false;
}

} // namespace baregpu::workbench
