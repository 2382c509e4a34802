// Targets with planted bugs, for tests/outside/test_fuzz.py. The linker takes these tables before the library's.
#include "base/fail.hpp"
#include "fuzz/target.hpp"

#include <fcntl.h>

#include <csignal>
#include <list>

namespace baregpu::fuzz {
namespace {

std::vector<Bytes> seeds() { return {copy_bytes(text_bytes("a first line\nsize 12 and some more words\n"))}; }

/// The seed lacks it, so it takes a mutation.
template <void (*Bug)()> void on_negative_size(ByteView input) {
  if (as_text(input).find("size -") != std::string_view::npos) Bug();
}

void crash() { std::raise(SIGSEGV); }
void break_invariant() { BAREGPU_ASSERT(seeds().empty()); }
void throw_foreign() { seeds().at(7).clear(); }
void throw_unfitting() { fail(ErrorKind::device_lost, "gone"); }
void leak_descriptor() { ::open("/dev/null", O_RDONLY); }

void leak_memory() {
  static std::list<int> kept;
  kept.push_back(0);
}

void exhaust_memory() { seeds()[0].reserve(std::size_t{1} << 60); }

/// Any input but the empty one, so that shrinking soon ends.
void hang(ByteView input) {
  for (volatile bool spins = !input.empty(); spins;) continue;
}

void fail_late(ByteView /*input*/) {
  static int runs = 0;
  if (++runs == 50) crash();
}

} // namespace

std::vector<Target> parser_targets() {
  return {
      {"crash", "", seeds, on_negative_size<crash>},
      {"assertion", "", seeds, on_negative_size<break_invariant>},
      {"foreign", "", seeds, on_negative_size<throw_foreign>},
      {"unfitting", "", seeds, on_negative_size<throw_unfitting>, {ErrorKind::bad_input}},
      {"fitting", "", seeds, on_negative_size<throw_unfitting>, {ErrorKind::device_lost}},
      {"descriptor", "", seeds, on_negative_size<leak_descriptor>},
      {"leak", "", seeds, on_negative_size<leak_memory>},
      {"memory", "", seeds, on_negative_size<exhaust_memory>},
      {"hang", "", seeds, hang},
      {"late", "", seeds, fail_late},
  };
}

std::vector<Target> device_targets() { return {}; }

} // namespace baregpu::fuzz
