#include "fuzz/mutator.hpp"

#include "base/bits.hpp"
#include "base/fail.hpp"

#include <algorithm>
#include <cctype>
#include <set>

namespace baregpu::fuzz {
namespace {

struct Range {
  std::size_t start = 0;
  std::size_t size = 0;
};

bool is_in_word(std::byte byte) { return std::isalnum(static_cast<int>(byte)) != 0 || byte == std::byte{'_'}; }
bool is_in_line(std::byte byte) { return byte != std::byte{'\n'}; }
bool is_text(std::byte byte) { return std::isprint(static_cast<int>(byte)) != 0 || !is_in_line(byte); }

/// The run of such bytes around a place.
Range run_at(ByteView bytes, std::size_t place, bool (*belongs)(std::byte)) {
  std::size_t start = place;
  std::size_t end = place;
  while (start > 0 && belongs(bytes[start - 1])) --start;
  while (end < bytes.size() && belongs(bytes[end])) ++end;
  return {start, end - start};
}

/// Headers matter most, so half of all places lie near the start.
std::size_t any_place(ByteView bytes, Random& random) {
  const std::size_t reach = random.below(2) == 0 ? bytes.size() : std::size_t{32} << random.below(6);
  return random.below(std::min(reach, bytes.size()) + 1);
}

Range any_range(ByteView bytes, Random& random) {
  const std::size_t start = random.below(bytes.size() + 1);
  return {start, std::min(1 + random.below(std::size_t{4} << random.below(6)), bytes.size() - start)};
}

ByteView view(ByteView bytes, Range range) { return bytes.subspan(range.start, range.size); }

void replace(Bytes& input, Range range, ByteView with) {
  Bytes result = copy_bytes(ByteView(input).first(range.start));
  append(result, with);
  append(result, ByteView(input).subspan(range.start + range.size));
  input = std::move(result);
}

/// A number at which checks of bounds and arithmetic tend to fail.
std::uint64_t edge_value(Random& random, unsigned bits) {
  const std::uint64_t nudge = random.below(3) - 1;
  switch (random.below(4)) {
  case 0: return random.below(40);
  case 1: return 0 - random.below(9);
  case 2: return (std::uint64_t{1} << (bits - 1)) + nudge;
  default: return (std::uint64_t{1} << random.below(bits)) + nudge;
  }
}

void change_number(Bytes& input, Random& random) {
  const std::size_t width = std::size_t{1} << random.below(4);
  const std::size_t place = any_place(input, random);
  if (!fits_within(place, width, input.size())) return;
  const MutableBytes field = MutableBytes(input).subspan(place, width);
  std::uint64_t value = 0;
  std::ranges::copy(field, writable_object_bytes(value).begin());
  switch (random.below(5)) {
  case 0: value ^= std::uint64_t{1} << random.below(8 * width); break;
  case 1: value += random.below(33) - 16; break;
  case 2: value = random.next(); break;
  case 3: value = input.size() - random.below(16); break;
  default: value = edge_value(random, 8 * width);
  }
  std::ranges::copy(object_bytes(value).first(width), field.begin());
}

} // namespace

Mutator::Mutator(std::vector<Bytes> seeds, std::size_t max_size, void (*own_changes)(Bytes&, Random&))
    : seeds_(std::move(seeds)), max_size_(max_size), own_changes_(own_changes) {
  BAREGPU_ASSERT(!seeds_.empty());
  std::set<std::string> words{"0"};
  for (const Bytes& seed : seeds_) {
    for (std::size_t place = 0; place < seed.size();) {
      const Range word = run_at(seed, place, is_in_word);
      if (word.size > 0 && word.size <= 40) words.emplace(as_text(view(seed, word)));
      place = word.start + word.size + 1;
    }
  }
  words_.assign(words.begin(), words.end());
}

void Mutator::mutate(Bytes& input, Random& random) const {
  for (std::uint64_t changes = 1 + (random.below(3) == 0 ? random.below(4) : 0); changes > 0; --changes) {
    const bool has_text = run_at(input, random.below(input.size() + 1), is_text).size >= 16;
    if (own_changes_ != nullptr) {
      own_changes_(input, random);
    } else if (has_text && random.below(4) != 0) {
      change_text(input, random);
    } else {
      change_binary(input, random);
    }
  }
  if (input.size() > max_size_) input.resize(max_size_);
}

void Mutator::change_text(Bytes& input, Random& random) const {
  const auto any_run = [&](ByteView bytes, bool (*belongs)(std::byte)) {
    return run_at(bytes, random.below(bytes.size() + 1), belongs);
  };
  if (random.below(4) == 0) {
    const Bytes& donor = random.below(2) == 0 ? input : seeds_[random.below(seeds_.size())];
    Bytes line = copy_bytes(view(donor, any_run(donor, is_in_line)));
    Range place = any_run(input, is_in_line);
    if (random.below(2) == 0) {
      place.size = 0;
      line.push_back(std::byte{'\n'});
    }
    return replace(input, place, line);
  }
  Range word;
  for (int attempt = 0; attempt < 4 && word.size == 0; ++attempt) word = any_run(input, is_in_word);
  const bool is_number = word.size > 0 && std::isdigit(static_cast<int>(input[word.start])) != 0;
  if (is_number) {
    const std::uint64_t value = edge_value(random, random.below(2) == 0 ? 32 : 64);
    const bool is_signed = random.below(2) == 0;
    return replace(input, word,
                   text_bytes(is_signed ? std::to_string(static_cast<std::int64_t>(value)) : std::to_string(value)));
  }
  // A word that stands nearby is more often of the right kind.
  if (random.below(2) == 0) return replace(input, word, view(input, any_run(input, is_in_word)));
  replace(input, word, text_bytes(words_[random.below(words_.size())]));
}

void Mutator::change_binary(Bytes& input, Random& random) const {
  const Range range = any_range(input, random);
  const Bytes& donor = random.below(2) == 0 ? input : seeds_[random.below(seeds_.size())];
  const ByteView piece = view(donor, any_range(donor, random));
  switch (random.below(16)) {
  case 0: return replace(input, range, {});
  case 1: return replace(input, {range.start, 0}, piece);
  case 2: return replace(input, {range.start, 0}, random.bytes(random.between(1, 16)));
  case 3: return replace(input, {range.start, std::min(piece.size(), input.size() - range.start)}, piece);
  case 4: return input.resize(range.start);
  case 5: {
    // Finds recursion without a limit.
    Bytes repeated;
    for (std::uint64_t count = random.below(512); count > 0; --count) append(repeated, view(input, range));
    return replace(input, {range.start, 0}, repeated);
  }
  default: return change_number(input, random);
  }
}

} // namespace baregpu::fuzz
