#include "workbench/drivers.hpp"

#include "drivers/am/gpu.hpp"
#include "drivers/nv/resources.hpp"
#include "hcq/access.hpp"
#include "hcq/engine.hpp"

namespace baregpu::workbench {

am::Gpu* amd_driver(const Device& device) { return dynamic_cast<am::Gpu*>(&hcq::Access::inner(device)->backend()); }

nv::Resources* nvidia_driver(const Device& device) {
  nv::Resources* resources = nv::resources_of(hcq::Access::inner(device)->backend());
  return resources != nullptr && resources->gsp() != nullptr ? resources : nullptr;
}

} // namespace baregpu::workbench
