#include "cli/reference.hpp"

#include "base/fail.hpp"
#include "base/half.hpp"

#include <cmath>

namespace baregpu::cli {

Sample::Sample(const Device& device, Random& random, std::int64_t row_count, std::int64_t column_count, DType dtype)
    : rows(row_count), columns(column_count), values(row_count * column_count) {
  Bytes bytes(values.size() * size_of(dtype));
  for (std::size_t index = 0; index < values.size(); ++index) {
    const auto value = static_cast<float>(random.uniform(-1, 1));
    if (dtype == DType::f16) {
      store(bytes, 2 * index, to_f16(value));
      values[index] = f16_to_float(to_f16(value));
    } else {
      store(bytes, 4 * index, value);
      values[index] = value;
    }
  }
  tensor = Tensor::from_bytes(bytes, {rows, columns}, dtype, device);
}

std::vector<double> product_row(const Sample& a, const Sample& b, std::int64_t row) {
  std::vector<double> sums(b.columns);
  for (std::int64_t inner = 0; inner < a.columns; ++inner) {
    for (std::int64_t column = 0; column < b.columns; ++column)
      sums[column] += a.row(row)[inner] * b.row(inner)[column];
  }
  return sums;
}

double require_close(std::span<const float> actual, std::span<const double> expected, double absolute,
                     double relative) {
  if (actual.size() != expected.size()) {
    fail(ErrorKind::check_failed, "the result has {} elements, not {}", actual.size(), expected.size());
  }
  double largest = 0;
  for (std::size_t index = 0; index < actual.size(); ++index) {
    const double error = std::abs(actual[index] - expected[index]);
    // Written so that NaN fails.
    if (!(error <= absolute + (relative * std::abs(expected[index])))) {
      fail(ErrorKind::check_failed, "element {} of {} is {}, not {}", index, actual.size(), actual[index],
           expected[index]);
    }
    largest = std::max(largest, error);
  }
  return largest;
}

} // namespace baregpu::cli
