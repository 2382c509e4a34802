// Each axis is resized in turn, as a weighted sum of the entries that a table made on the host names.
#include "tensor/onnx/resize.hpp"

#include <algorithm>
#include <cmath>

namespace baregpu::onnx {
namespace {

constexpr double max_table_entries = 1 << 24;

struct Stretch {
  int axis;
  double from; ///< The input's size.
  double to;   ///< The output's size.
  double scale;
  double crop_start = 0;
  double crop_end = 1;
};

/// Before opset 11 the scales came first and there was no choice of coordinates.
bool is_old(const Call& call) { return call.opset() < 11; }

std::vector<double> reals_of(Call& call, int input) {
  return call.has(input) ? call.value(input).reals() : std::vector<double>();
}

std::vector<Stretch> stretches_of(Call& call) {
  const Value& x = call.value(0);
  const Axes axes = call.attribute("axes") ? to_axes(call.integers("axes"), x.rank()) : axes_from(0, x.rank());
  std::vector<double> scales = reals_of(call, is_old(call) ? 1 : 2);
  if (const Attribute* found = call.attribute("scales")) scales.assign(found->reals.begin(), found->reals.end());
  const std::vector<double> sizes = reals_of(call, 3);
  const std::vector<double> crop = is_old(call) ? std::vector<double>() : reals_of(call, 1);
  const std::string policy = call.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  require((sizes.empty() ? scales : sizes).size() == axes.size(), "a scale or a size for each axis");

  std::vector<Stretch> stretches;
  for (std::size_t index = 0; index < axes.size(); ++index) {
    Stretch stretch{axes[index], static_cast<double>(x.shape()[axes[index]])};
    stretch.scale = sizes.empty() ? scales[index] : sizes[index] / stretch.from;
    // The product is rounded to f32, so that a scale such as 0.7 gives the size that was meant.
    stretch.to = sizes.empty() ? std::floor(static_cast<float>(stretch.from * stretch.scale)) : sizes[index];
    if (crop.size() == 2 * axes.size()) {
      stretch.crop_start = crop[index];
      stretch.crop_end = crop[axes.size() + index];
    }
    stretches.push_back(stretch);
  }
  if (policy == "stretch" || sizes.empty()) return stretches;
  const auto [least, most] = std::ranges::minmax(stretches, {}, &Stretch::scale);
  for (Stretch& stretch : stretches) {
    stretch.scale = policy == "not_larger" ? least.scale : most.scale;
    stretch.to = std::round(stretch.scale * stretch.from);
  }
  return stretches;
}

class Resizer {
public:
  explicit Resizer(Call& call)
      : mode_(call.choice("mode", {"nearest", "linear", "cubic"})),
        coordinates_(is_old(call) ? "asymmetric"
                                  : call.choice("coordinate_transformation_mode",
                                                {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel",
                                                 "align_corners", "asymmetric", "tf_crop_and_resize"})),
        rounding_(is_old(call)
                      ? "floor"
                      : call.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"})),
        cubic_a_(call.real("cubic_coeff_a", -0.75)), outside_value_(call.real("extrapolation_value", 0)),
        antialias_(call.flag("antialias")), excludes_outside_(call.flag("exclude_outside")) {}

  Tensor resize(Tensor x, const std::vector<Stretch>& stretches) const {
    const DType dtype = x.dtype();
    for (const Stretch& stretch : stretches) {
      if (stretch.from == stretch.to && (stretch.scale == 1 || stretch.to == 0) && !crops()) continue;
      require(stretch.scale > 0 && stretch.from > 0 && stretch.to <= max_table_entries, "sizes from 1 to 2^24");
      x = mode_ == "nearest" ? nearest(x, stretch) : interpolated(x, stretch);
    }
    if (crops()) {
      for (const Stretch& stretch : stretches) x = where(inside(x, stretch), x, outside_value_);
    }
    return astype(is_float(dtype) ? x : round(x), dtype);
  }

private:
  bool crops() const { return coordinates_ == "tf_crop_and_resize"; }

  /// Where an entry of the output lies in the input.
  double source(const Stretch& stretch, double place) const {
    const double length = stretch.scale * stretch.from;
    if (coordinates_ == "asymmetric") return place / stretch.scale;
    if (coordinates_ == "align_corners") return stretch.to == 1 ? 0 : place * (stretch.from - 1) / (stretch.to - 1);
    if (crops()) {
      const double fraction = stretch.to == 1 ? 0.5 : place / (stretch.to - 1);
      return std::lerp(stretch.crop_start, stretch.crop_end, fraction) * (stretch.from - 1);
    }
    if (coordinates_ == "pytorch_half_pixel" && stretch.to == 1) return 0;
    const double offset = coordinates_ == "half_pixel_symmetric" ? stretch.from / 2 * (1 - (stretch.to / length)) : 0;
    return offset + ((place + 0.5) / stretch.scale) - 0.5;
  }

  static std::int64_t entry(const Stretch& stretch, double place) {
    return place > 0 ? static_cast<std::int64_t>(std::min(place, stretch.from - 1)) : 0;
  }

  double rounded(double place) const {
    if (rounding_ == "floor") return std::floor(place);
    if (rounding_ == "ceil") return std::ceil(place);
    return rounding_ == "round_prefer_ceil" ? std::floor(place + 0.5) : std::ceil(place - 0.5);
  }

  double filter(double distance) const {
    const double d = std::abs(distance);
    if (mode_ == "linear") return std::max(1 - d, 0.0);
    if (d <= 1) return ((((cubic_a_ + 2) * d) - (cubic_a_ + 3)) * d * d) + 1;
    return d < 2 ? cubic_a_ * (((((d - 5) * d) + 8) * d) - 4) : 0;
  }

  Tensor inside(const Tensor& x, const Stretch& stretch) const {
    std::vector<std::uint8_t> flags(static_cast<std::size_t>(stretch.to));
    for (std::size_t place = 0; place < flags.size(); ++place) {
      const double at = source(stretch, static_cast<double>(place));
      flags[place] = at >= 0 && at <= stretch.from - 1 ? 1 : 0;
    }
    return along(Tensor::from(flags, {std::ssize(flags)}, x.device()), stretch.axis, x.rank()) > 0;
  }

  Tensor nearest(const Tensor& x, const Stretch& stretch) const {
    Shape entries(static_cast<std::size_t>(stretch.to));
    for (std::size_t place = 0; place < entries.size(); ++place)
      entries[place] = entry(stretch, rounded(source(stretch, static_cast<double>(place))));
    return take(x, Tensor::from(entries, {std::ssize(entries)}, x.device()), stretch.axis);
  }

  Tensor interpolated(const Tensor& x, const Stretch& stretch) const {
    const double narrowing = antialias_ ? std::min(stretch.scale, 1.0) : 1;
    const double radius = std::ceil((mode_ == "linear" ? 1 : 2) / narrowing);
    require(2 * radius * std::max(stretch.to, 1.0) <= max_table_entries, "a filter of at most 2^24 weights");
    const auto taps = static_cast<std::int64_t>(2 * radius);
    const auto count = static_cast<std::int64_t>(stretch.to);
    Shape entries;
    std::vector<double> weights;
    for (std::int64_t place = 0; place < count; ++place) {
      const double center = source(stretch, static_cast<double>(place));
      double total = 0;
      for (std::int64_t tap = 0; tap < taps; ++tap) {
        const double at = std::floor(center) - radius + 1 + static_cast<double>(tap);
        const bool is_excluded = excludes_outside_ && (at < 0 || at >= stretch.from);
        entries.push_back(entry(stretch, at));
        total += weights.emplace_back(is_excluded ? 0 : filter((at - center) * narrowing));
      }
      for (double& weight : std::span(weights).last(taps)) weight /= total;
    }
    Shape shape(x.rank() + 1 - stretch.axis, 1);
    shape[0] = count;
    shape[1] = taps;
    const Tensor factors = x.dtype() == DType::f64
                               ? Tensor::from(weights, shape, x.device())
                               : Tensor::from(std::vector<float>(weights.begin(), weights.end()), shape, x.device());
    return sum(take(x, Tensor::from(entries, {count, taps}, x.device()), stretch.axis) * factors, {stretch.axis + 1});
  }

  std::string mode_;
  std::string coordinates_;
  std::string rounding_;
  double cubic_a_;
  double outside_value_;
  bool antialias_;
  bool excludes_outside_;
};

} // namespace

void run_resize(Call& call) { call.give(Resizer(call).resize(call.in(0), stretches_of(call))); }

} // namespace baregpu::onnx
