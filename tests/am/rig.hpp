#pragma once

#include "base/bits.hpp"
#include "runtime/target.hpp"
#include "tests/support/buffers.hpp"
#include "tests/support/support.hpp"

#include <baregpu/command_list.hpp>

#include <map>

namespace baregpu::test {

inline constexpr const char* amd_chips[] = {"gfx1100", "gfx1200", "gfx1201", "gfx942", "gfx950"};

/// A mock, and what the boot stages said of it.
struct Mock {
  /// `name` is what follows "mock:".
  explicit Mock(const std::string& name, const OpenOptions& options = {}, std::shared_ptr<mock::Host> host = nullptr);

  Device boot();
  std::string violations() const { return target->report()->describe_violations(); }

  std::shared_ptr<runtime::Target> target;
  std::map<std::string, std::string, std::less<>> stages;
};

/// kernels.c, compiled by clang with these further options.
ByteView compile(const DeviceInfo& info, const std::string& options = "");
/// Checks that data goes in, through a kernel and out again.
void check_computes(const Device& device);

bool contains(std::string_view text, std::string_view piece);

} // namespace baregpu::test
