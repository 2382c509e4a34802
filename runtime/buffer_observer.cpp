#include "runtime/buffer_observer.hpp"

#include "base/log.hpp"
#include "hcq/observer.hpp"
#include "mock/core/buffer_checker.hpp"

namespace baregpu::runtime {
namespace {

class BufferObserver final : public hcq::Observer {
public:
  explicit BufferObserver(mock::BufferChecker& checker) : checker_(checker) {}
  ~BufferObserver() override { checker_.clear(); }

  void allocated(std::uint64_t address, std::uint64_t size, std::uint64_t capacity) override {
    checker_.add(address, size, capacity);
  }
  void written(std::uint64_t address, std::uint64_t size) override { checker_.note_written(address, size); }
  void freed(std::uint64_t address) noexcept override { checker_.note_freed(address); }
  void unmapped(std::uint64_t address) noexcept override { checker_.remove(address); }
  void loading(std::string_view kernel, ByteView program) override { checker_.note_loading(kernel, program); }
  std::string explain_fault() override { return checker_.take_fault(); }

private:
  mock::BufferChecker& checker_;
};

class ServedBufferObserver final : public hcq::Observer {
public:
  explicit ServedBufferObserver(pci::RemoteFunction& server) : server_(server) {}

  void allocated(std::uint64_t address, std::uint64_t size, std::uint64_t capacity) override {
    tell({Command::buffer_allocated, 0, 0, address, size, capacity});
  }
  void written(std::uint64_t address, std::uint64_t size) override {
    tell({Command::buffer_written, 0, 0, address, size});
  }
  void freed(std::uint64_t address) noexcept override { tell({Command::buffer_freed, 0, 0, address}); }
  void unmapped(std::uint64_t address) noexcept override { tell({Command::buffer_unmapped, 0, 0, address}); }

  void loading(std::string_view kernel, ByteView program) override {
    Bytes payload = copy_bytes(text_bytes(kernel.substr(0, longest_name)));
    const std::size_t name_size = payload.size();
    // Without the program, reports only lack their source lines.
    if (name_size + program.size() <= bus::remote::longest_transfer) append(payload, program);
    tell({Command::kernel_loading, 0, 0, name_size, payload.size()}, payload);
  }
  std::string explain_fault() override { return server_.explain_fault(); }

private:
  using Command = bus::remote::Command;
  static constexpr std::size_t longest_name = 1 << 16;

  void tell(const bus::remote::Request& request, ByteView payload = {}) noexcept {
    try {
      server_.tell(request, payload);
    } catch (const std::exception& error) {
      // A lost server stays lost, so the driver's next access says so.
      log(LogLevel::debug, "{}", error.what());
    }
  }

  pci::RemoteFunction& server_;
};

} // namespace

void share_buffers(const Device& device, mock::Card& card) {
  if (auto* checked = dynamic_cast<mock::ChecksBuffers*>(&card))
    hcq::observe(device, std::make_unique<BufferObserver>(checked->buffer_checker()));
}

void share_buffers(const Device& device, pci::RemoteFunction& server) {
  if (server.property("buffers")) hcq::observe(device, std::make_unique<ServedBufferObserver>(server));
}

} // namespace baregpu::runtime
