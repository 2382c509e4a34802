#include "runtime/deferring_function.hpp"

#include <unordered_map>
#include <utility>

namespace baregpu::runtime {

class DeferringFunction::Bar final : public bus::WindowHandler {
public:
  Bar(DeferringFunction& function, bus::Window window) : function_(function), window_(window) {}

  void read(std::uint64_t offset, MutableBytes out) override {
    ++function_.reads_;
    const bool is_register = out.size() == sizeof(std::uint32_t);
    if (function_.is_deferring_ && is_register) {
      if (const auto known = last_values_.find(offset); known != last_values_.end())
        return store(out, 0, known->second);
    }
    function_.deliver();
    window_.read(offset, out);
    if (is_register) last_values_[offset] = load<std::uint32_t>(out, 0);
  }

  void write(std::uint64_t offset, ByteView data) override {
    if (!function_.is_deferring_) return window_.write(offset, data);
    function_.writes_.push_back({&window_, offset, data.size()});
    const std::size_t start = std::exchange(function_.written_size_, function_.written_size_ + data.size());
    if (function_.written_size_ > function_.written_.size()) function_.written_.resize(2 * function_.written_size_);
    std::memcpy(&function_.written_[start], data.data(), data.size());
  }

private:
  DeferringFunction& function_;
  bus::Window window_;
  std::unordered_map<std::uint64_t, std::uint32_t> last_values_;
};

DeferringFunction::DeferringFunction(std::shared_ptr<PciFunction> inner) : ForwardingFunction(std::move(inner)) {}
DeferringFunction::~DeferringFunction() = default;

std::uint64_t DeferringFunction::defer(FunctionRef<void()> action) {
  reads_ = 0;
  is_deferring_ = true;
  try {
    action();
  } catch (...) {
    is_deferring_ = false;
    throw;
  }
  is_deferring_ = false;
  flush();
  return reads_;
}

bus::Window DeferringFunction::map_bar(unsigned index) {
  const bus::Window window = ForwardingFunction::map_bar(index);
  return bus::Window::through(*bars_.emplace_back(std::make_unique<Bar>(*this, window)), window.size());
}

void DeferringFunction::flush() {
  // What the call costs on a card.
  if (is_deferring_) return bus::release_barrier();
  deliver();
  ForwardingFunction::flush();
}

void DeferringFunction::deliver() {
  ByteView rest = written_;
  for (const Write& write : writes_) {
    write.window->write(write.offset, rest.first(write.size));
    rest = rest.subspan(write.size);
  }
  writes_.clear();
  written_size_ = 0;
}

} // namespace baregpu::runtime
