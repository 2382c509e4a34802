#pragma once

#include "base/random.hpp"
#include "compiler/target.hpp"
#include "tensor/primitives.hpp"
#include "tensor/statistics.hpp"
#include "tests/support/support.hpp"

#include <baregpu/jit.hpp>
#include <baregpu/open.hpp>

namespace baregpu::test {

/// Opens BAREGPU_DEVICE with an empty kernel cache, and fails the test if closing it does.
class Rig {
public:
  Rig();
  ~Rig();

  /// Whole numbers from `low` to `high`.
  Tensor integers(Shape shape, DType dtype, int low = -3, int high = 3);
  std::uint64_t launches_of(const Tensor& x) const;
  tensor::Statistics statistics() const { return tensor::statistics(device); }

  /// Checks tensors against the reference evaluator, by default bit for bit but for the sign of zero. They are computed
  /// with the heuristics' transforms, and then `variations` more times with random ones.
  void check(const std::vector<Tensor>& outputs, int variations = 0, double tolerance = 0);

  TemporaryFolder cache;
  Device device = open_device();
  Random random{1};
  /// What check() compiles for.
  compiler::Target target;
};

} // namespace baregpu::test
