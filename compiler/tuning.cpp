#include "compiler/tuning.hpp"

#include "base/fail.hpp"
#include "base/text.hpp"
#include "compiler/lower.hpp"

#include <algorithm>
#include <bit>
#include <set>

namespace baregpu::compiler {
namespace {

using Kind = Transform::Kind;

constexpr std::string_view kind_names[] = {"vectorize", "unroll", "split", "share", "stage", "block", "tensor_core"};
constexpr int max_search_rounds = 6;

bool is_power_of_two(int value) { return std::has_single_bit(static_cast<unsigned>(value)); }

bool suits_rows(const Kernel& kernel, const Target& target, const Tuning& tuning) {
  const std::vector<bool> is_row = row_axes(kernel);
  std::set<int> vector_loops;
  bool has_row_vector = false;
  int rows_together = 1;
  int widest = 1;
  for (std::size_t i = 0; i < kernel.axes.size(); ++i) {
    const Axis& axis = kernel.axes[i];
    const int lanes = std::max(tuning.lanes[i], 1);
    const int width = lanes * tuning.unroll[i];
    if (!is_power_of_two(lanes) || width > axis.size || (tuning.unroll[i] > 1 && !is_row[i])) return false;
    // Only a plain store may be done twice.
    if (kernel.store != Kernel::Store::assign && axis.size % width != 0) return false;
    if (tuning.lanes[i] != 0) {
      if (axis.loop == serial_loop || !vector_loops.insert(axis.loop).second) return false;
      has_row_vector |= is_row[i];
    }
    rows_together *= tuning.unroll[i];
    widest = std::max(widest, lanes);
    if (rows_together > 16) return false;
  }
  if (has_row_vector && vector_loops.size() > 1) return false;
  if (!target.is_gpu()) return tuning.share == 1 && rows_together * widest <= 256;

  if (!is_power_of_two(tuning.split) || !is_power_of_two(tuning.share) || tuning.split > 256) return false;
  if (widest > 16 || rows_together * widest > 32) return false;
  if (tuning.share == 1) return true;
  if (kernel.reductions().empty() || tuning.share > tuning.split || tuning.split < target.wave_size) return false;
  return !has_row_vector || (tuning.share <= 16 && rows_together * widest <= 4);
}

Transforms with(Transforms transforms, Transform added) {
  std::erase_if(transforms, [&](const Transform& old) { return old.kind == added.kind && old.axis == added.axis; });
  if (added.amount > 0) transforms.push_back(added);
  std::ranges::sort(transforms, {}, [](const Transform& each) { return std::pair(each.kind, each.axis); });
  return transforms;
}

} // namespace

std::string to_string(const Transforms& transforms) {
  std::vector<std::string> parts;
  for (const auto& [kind, axis, amount] : transforms) {
    parts.push_back(fmt::format("{} {} {}", kind_names[static_cast<int>(kind)], axis, amount));
  }
  return join(parts, ", ");
}

std::optional<Transforms> parse_transforms(std::string_view text) {
  Transforms transforms;
  if (text.empty()) return transforms;
  for (const std::string_view part : split(text, ',')) {
    const std::vector<std::string_view> words = split(trim(part), ' ');
    if (words.size() != 3) return std::nullopt;
    const auto* name = std::ranges::find(kind_names, words[0]);
    const auto axis = parse_unsigned(words[1]);
    const auto amount = parse_unsigned(words[2]);
    if (name == std::end(kind_names) || !axis || !amount || *axis > INT32_MAX || *amount > INT32_MAX)
      return std::nullopt;
    transforms.push_back({static_cast<Kind>(name - kind_names), static_cast<int>(*axis), static_cast<int>(*amount)});
  }
  return transforms;
}

std::optional<Tuning> apply_transforms(const Kernel& kernel, const Target& target, const Transforms& transforms) {
  Tuning tuning{std::vector<int>(kernel.axes.size(), 0), std::vector<int>(kernel.axes.size(), 1)};
  std::size_t for_contraction = 0;
  for (const auto& [kind, axis, amount] : transforms) {
    const bool on_kernel_axis = kind == Kind::vectorize || kind == Kind::unroll;
    if (axis < 0 || axis >= (on_kernel_axis ? std::ssize(kernel.axes) : 3) || amount < 1 || amount > 4096)
      return std::nullopt;
    for_contraction += kind >= Kind::stage ? 1 : 0;
    switch (kind) {
    case Kind::vectorize: tuning.lanes[axis] = amount; break;
    case Kind::unroll: tuning.unroll[axis] = amount; break;
    case Kind::split: tuning.split = amount; break;
    case Kind::share: tuning.share = amount; break;
    case Kind::stage: tuning.tile[axis] = amount; break;
    case Kind::block: tuning.block[axis] = amount; break;
    case Kind::tensor_core: tuning.tensor_core = true; break;
    }
  }
  if (kernel.is_attention() && !transforms.empty()) {
    const bool suits =
        !target.is_gpu() && for_contraction == transforms.size() && suits_cpu_attention(kernel, target, tuning);
    return suits ? std::optional(tuning) : std::nullopt;
  }
  if (for_contraction == 0) return suits_rows(kernel, target, tuning) ? std::optional(tuning) : std::nullopt;

  const std::optional<Contraction> contraction = as_contraction(kernel);
  const bool is_complete = std::ranges::count(tuning.tile, 0) == 0 && tuning.block[0] != 0 && tuning.block[1] != 0;
  if (!contraction || for_contraction != transforms.size() || !is_complete) return std::nullopt;
  const bool suits =
      target.is_gpu() ? suits_gpu_tiles(*contraction, target, tuning) : suits_cpu_tiles(*contraction, target, tuning);
  return suits ? std::optional(tuning) : std::nullopt;
}

std::vector<Transforms> neighbours(const Kernel& kernel, const Target& target, const Transforms& transforms) {
  std::vector<Transforms> lists;
  for (const auto& [kind, axis, amount] : transforms) {
    if (kind == Kind::tensor_core) continue;
    for (const int changed : {amount * 2, amount / 2}) lists.push_back(with(transforms, {kind, axis, changed}));
  }
  for (int axis = 0; axis < std::ssize(kernel.axes); ++axis) {
    lists.push_back(with(transforms, {Kind::unroll, axis, 2}));
    Transforms moved = transforms;
    std::erase_if(moved, [](const Transform& old) { return old.kind == Kind::vectorize; });
    for (const Transforms& base : {transforms, moved})
      lists.push_back(with(base, {Kind::vectorize, axis, target.vector_bytes / 4}));
  }
  lists.push_back(with(transforms, {Kind::share, 0, 4}));
  lists.push_back(with(transforms, {Kind::split, 0, target.is_gpu() ? 64 : target.units}));
  std::erase_if(lists,
                [&](const Transforms& list) { return list == transforms || !apply_transforms(kernel, target, list); });
  return lists;
}

Transforms beam_search(const Kernel& kernel, const Target& target, int width,
                       FunctionRef<double(const Transforms&)> measure) {
  struct Trial {
    double seconds;
    Transforms transforms;
  };
  const Transforms first = choose_transforms(kernel, target);
  Trial best{measure(first), first};
  std::vector<Trial> beam{best};
  std::set<std::string> tried{to_string(first)};
  for (int round = 0; round < max_search_rounds; ++round) {
    std::vector<Trial> trials;
    for (const Trial& parent : beam) {
      for (Transforms& list : neighbours(kernel, target, parent.transforms)) {
        if (tried.insert(to_string(list)).second) trials.push_back({measure(list), std::move(list)});
      }
    }
    std::ranges::stable_sort(trials, {}, &Trial::seconds);
    // A smaller gain is likely to be noise.
    if (trials.empty() || trials[0].seconds > 0.97 * best.seconds) break;
    best = trials[0];
    trials.resize(std::min<std::size_t>(trials.size(), width));
    beam = std::move(trials);
  }
  return best.transforms;
}

} // namespace baregpu::compiler
