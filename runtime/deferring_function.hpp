#pragma once

#include "base/function_ref.hpp"
#include "drivers/bus/forwarding_function.hpp"

namespace baregpu::runtime {

/// Keeps a mock's work out of a measurement of its driver.
class DeferringFunction final : public bus::ForwardingFunction {
public:
  explicit DeferringFunction(std::shared_ptr<PciFunction> inner);
  ~DeferringFunction() override;

  /// While `action` runs, writes to the BARs are only copied to memory, and a register gives what it gave last, so
  /// nothing may be waited for. The card gets the writes afterwards. Returns the number of reads.
  std::uint64_t defer(FunctionRef<void()> action);

  bus::Window map_bar(unsigned index) override;
  void flush() override;

private:
  class Bar;
  struct Write {
    const bus::Window* window;
    std::uint64_t offset;
    std::size_t size;
  };

  void deliver();

  std::vector<std::unique_ptr<Bar>> bars_;
  bool is_deferring_ = false;
  std::vector<Write> writes_;
  Bytes written_;
  std::size_t written_size_ = 0;
  std::uint64_t reads_ = 0;
};

} // namespace baregpu::runtime
