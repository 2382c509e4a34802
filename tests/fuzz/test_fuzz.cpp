// In process, so that the sanitizers see every run. tests/outside/test_fuzz.py tests the command.
#include "base/bits.hpp"
#include "base/file.hpp"
#include "fuzz/mutator.hpp"
#include "fuzz/target.hpp"
#include "tests/support/support.hpp"

#include <cstdlib>
#include <filesystem>

namespace baregpu::fuzz {
namespace {

TEST_CASE("every target accepts seeds, and survives a short pass of mutations") {
  for (const Target& target : all_targets()) {
    CAPTURE(target.name);
    const Mutator mutator(target.seeds(), target.max_size, target.mutate);
    std::size_t accepted = 0;
    for (const Bytes& seed : mutator.seeds()) accepted += accepts(target, seed) ? 1 : 0;
    CHECK(accepted > 0);

    Random random(1);
    const std::size_t runs = target.name.ends_with("boot") ? 10 : 100;
    for (std::size_t run = 0; run < runs; ++run) {
      CAPTURE(run);
      Bytes input = mutator.seeds()[run % mutator.seeds().size()];
      mutator.mutate(input, random);
      REQUIRE(input.size() <= target.max_size);
      CHECK_NOTHROW(accepts(target, input));
    }
  }
}

TEST_CASE("what fuzzing once found stays fixed") {
  const char* findings = std::getenv("BAREGPU_TEST_FINDINGS");
  REQUIRE(findings != nullptr);
  for (const auto& folder : std::filesystem::directory_iterator(findings)) {
    const Target& target = find_target(folder.path().filename().string());
    for (const auto& file : std::filesystem::directory_iterator(folder)) {
      const std::string path = file.path();
      CAPTURE(path);
      CHECK_NOTHROW(accepts(target, read_file(path, 1_MiB)));
    }
  }
}

} // namespace
} // namespace baregpu::fuzz
