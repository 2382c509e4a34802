#pragma once

#include "drivers/mm/address_space.hpp"

namespace baregpu::nv {

/// Version 2 has five levels and version 3 six. Both map pages of 4 KiB and 2 MiB here.
const mm::PageTableFormat& page_format(unsigned version);

} // namespace baregpu::nv
