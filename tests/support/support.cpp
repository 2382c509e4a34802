#include "tests/support/support.hpp"

#include <cstdlib>
#include <filesystem>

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

TemporaryDirectory::TemporaryDirectory() : path_(std::filesystem::temp_directory_path() / "baregpu-test-XXXXXX") {
  REQUIRE(::mkdtemp(path_.data()) != nullptr);
}

TemporaryDirectory::~TemporaryDirectory() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

} // namespace baregpu::test
