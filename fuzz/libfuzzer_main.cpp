// libFuzzer's entry points, for all targets:
//   baregpu-fuzzer                           lists the targets
//   baregpu-fuzzer --target=NAME --seeds=DIR writes a target's seeds
//   baregpu-fuzzer --target=NAME ...         fuzzes it, with libFuzzer's own arguments
#include "base/fail.hpp"
#include "base/file.hpp"
#include "base/hash.hpp"
#include "fuzz/mutator.hpp"
#include "fuzz/target.hpp"

#include <algorithm>
#include <cstdlib>
#include <optional>

namespace baregpu::fuzz {
namespace {

const Target* chosen = nullptr;

/// libFuzzer ignores arguments that start with two dashes.
std::optional<std::string> option(std::span<char*> arguments, std::string_view prefix) {
  for (const std::string_view argument : arguments) {
    if (argument.starts_with(prefix)) return std::string(argument.substr(prefix.size()));
  }
  return std::nullopt;
}

/// False if there is nothing left for libFuzzer to do.
bool start(std::span<char*> arguments) {
  const std::optional<std::string> name = option(arguments, "--target=");
  if (!name) {
    for (const Target& target : all_targets()) fmt::print("{} {}\n", target.name, target.max_size);
    return false;
  }
  chosen = &find_target(*name);
  const std::optional<std::string> folder = option(arguments, "--seeds=");
  if (!folder) return true;
  create_directories(*folder);
  for (const Bytes& seed : chosen->seeds()) write_file(fmt::format("{}/seed-{:08x}", *folder, crc32_of(seed)), seed);
  return false;
}

} // namespace
} // namespace baregpu::fuzz

// NOLINTBEGIN(readability-identifier-naming, readability-non-const-parameter): libFuzzer declares these.
extern "C" int LLVMFuzzerInitialize(int* count, char*** arguments) {
  if (!baregpu::fuzz::start({*arguments, static_cast<std::size_t>(*count)})) std::exit(0);
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  baregpu::fuzz::accepts(*baregpu::fuzz::chosen, std::as_bytes(std::span(data, size)));
  return 0;
}

extern "C" std::size_t LLVMFuzzerMutate(std::uint8_t* data, std::size_t size, std::size_t max_size);

/// libFuzzer's own changes know what the code compares with. Ours know words, lines and numbers in text.
extern "C" std::size_t LLVMFuzzerCustomMutator(std::uint8_t* data, std::size_t size, std::size_t max_size,
                                               unsigned seed) {
  using namespace baregpu;
  static const fuzz::Mutator mutator(fuzz::chosen->seeds(), fuzz::chosen->max_size, fuzz::chosen->mutate);
  Random random(seed);
  if (random.below(2) == 0) return LLVMFuzzerMutate(data, size, max_size);
  Bytes input = copy_bytes(std::as_bytes(std::span(data, size)));
  mutator.mutate(input, random);
  input.resize(std::min(input.size(), max_size));
  std::ranges::copy(input, reinterpret_cast<std::byte*>(data));
  return input.size();
}
// NOLINTEND(readability-identifier-naming, readability-non-const-parameter)
