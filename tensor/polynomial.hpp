#pragma once

#include <baregpu/tensor.hpp>

namespace baregpu::tensor {

/// A smooth function on a short interval, as the polynomial that meets it at Chebyshev's points. The coefficients are
/// derived from the host's long double functions, so none is written down.
class Polynomial {
public:
  using Function = long double (*)(long double);

  /// The degrees are those at which f32 and f64 are accurate to their last bit.
  Polynomial(Function function, double low, double high, int f32_degree, int f64_degree);

  Tensor operator()(const Tensor& x) const;

private:
  double middle_;
  std::vector<double> for_f32_;
  std::vector<double> for_f64_;
};

} // namespace baregpu::tensor
