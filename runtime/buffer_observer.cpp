#include "runtime/buffer_observer.hpp"

#include "hcq/observer.hpp"
#include "mock/core/buffer_checker.hpp"

namespace baregpu::runtime {
namespace {

class BufferObserver final : public hcq::Observer {
public:
  explicit BufferObserver(mock::BufferChecker& checker) : checker_(checker) {}
  ~BufferObserver() override { checker_.clear(); }

  void allocated(std::uint64_t address, std::uint64_t size, std::uint64_t capacity) override {
    checker_.add(address, size, capacity, kernel_);
  }
  void written(std::uint64_t address, std::uint64_t size) override { checker_.note_written(address, size); }
  void freed(std::uint64_t address) noexcept override { checker_.note_freed(address); }
  void unmapped(std::uint64_t address) noexcept override { checker_.remove(address); }

  void loading(std::string_view kernel, ByteView program) override {
    kernel_.reset();
    if (!kernel.empty()) kernel_ = std::make_shared<mock::KernelSource>(std::string(kernel), copy_bytes(program));
  }

private:
  mock::BufferChecker& checker_;
  std::shared_ptr<const mock::KernelSource> kernel_;
};

} // namespace

void share_buffers(const Device& device, mock::Card& card) {
  if (auto* checked = dynamic_cast<mock::ChecksBuffers*>(&card))
    hcq::observe(device, std::make_unique<BufferObserver>(checked->buffer_checker()));
}

} // namespace baregpu::runtime
