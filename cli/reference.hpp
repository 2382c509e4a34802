#pragma once

#include "base/random.hpp"

#include <baregpu/tensor.hpp>

/// Random inputs, and plain host loops to hold a device's results against.
namespace baregpu::cli {

/// A matrix on both the host and the device. The host's values are exactly those of the device's type.
struct Sample {
  /// Uniform in [-1, 1]; `dtype` is f32 or f16.
  Sample(const Device& device, Random& random, std::int64_t row_count, std::int64_t column_count,
         DType dtype = DType::f32);

  std::span<const double> row(std::int64_t index) const { return std::span(values).subspan(index * columns, columns); }

  std::int64_t rows;
  std::int64_t columns;
  std::vector<double> values;
  Tensor tensor;
};

/// One row of a * b.
std::vector<double> product_row(const Sample& a, const Sample& b, std::int64_t row);

/// Fails the check unless each value is within `absolute` + `relative` * |expected|. Returns the largest error.
double require_close(std::span<const float> actual, std::span<const double> expected, double absolute, double relative);

} // namespace baregpu::cli
