#pragma once

#include <cstdint>
#include <string>

/// Words for the numbers that NVIDIA's resource manager reports.
namespace baregpu::nv {

/// "NV_ERR_NO_MEMORY (0x51)"
std::string describe_status(std::uint32_t status);
/// "Xid 31 (MMU fault)"
std::string describe_xid(std::uint32_t xid);
/// "no page is mapped"
std::string describe_mmu_fault(std::uint32_t type);

} // namespace baregpu::nv
