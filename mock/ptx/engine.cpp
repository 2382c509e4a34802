#include "mock/ptx/engine.hpp"

#include "base/fail.hpp"

namespace baregpu::mock::ptx {

std::unique_ptr<Module> load_module(std::string_view /*text*/) {
  fail(ErrorKind::unsupported, "this build has no PTX engine");
}

} // namespace baregpu::mock::ptx
