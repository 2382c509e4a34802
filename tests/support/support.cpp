#include "tests/support/support.hpp"

#include <cstdlib>

namespace baregpu::test {

void check_error(ErrorKind kind, std::string_view text, FunctionRef<void()> action) {
  INFO("expected ", to_string(kind), " containing: ", text);
  try {
    action();
  } catch (const Error& error) {
    const std::string_view message = error.what();
    INFO("got: ", message);
    CHECK(to_string(error.kind()) == to_string(kind));
    CHECK(message.find(text) != std::string_view::npos);
    return;
  }
  FAIL_CHECK("nothing was thrown");
}

std::string real_firmware_directory() {
  const char* inputs = std::getenv("BAREGPU_TEST_INPUTS");
  REQUIRE_MESSAGE(inputs != nullptr, "set BAREGPU_TEST_INPUTS to the folder that scripts/inputs filled");
  return std::string(inputs) + "/firmware";
}

} // namespace baregpu::test
