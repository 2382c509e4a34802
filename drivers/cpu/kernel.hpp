#pragma once

#include "drivers/cpu/mapping.hpp"
#include "hcq/backend.hpp"

#include <optional>

namespace baregpu::cpu {

/// A function of a relocatable, position-independent ELF object, which is called once for each workgroup.
class HostKernel final : public hcq::LoadedKernel, public std::enable_shared_from_this<HostKernel> {
public:
  using Function = void (*)(const std::uint64_t* arguments, std::uint32_t x, std::uint32_t y, std::uint32_t z,
                            void* shared);

  HostKernel(ByteView object, std::string_view function_name);

  Function function() const { return function_; }

private:
  std::optional<Mapping> code_;
  Function function_ = nullptr;
};

} // namespace baregpu::cpu
