#define DOCTEST_CONFIG_IMPLEMENT
#include <doctest/doctest.h>

#include <algorithm>
#include <string_view>

int main(int argc, char** argv) {
  doctest::Context context(argc, argv);
  // The longer suites run only when a filter asks for cases, so that a plain `meson test` needs no downloads.
  const bool filtered = std::any_of(argv + 1, argv + argc, [](std::string_view argument) {
    return argument.starts_with("-t") || argument.starts_with("--test-");
  });
  if (!filtered) context.addFilter("test-suite-exclude", "slow,release");
  return context.run();
}
