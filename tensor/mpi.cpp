#include "base/fail.hpp"
#include "tensor/primitives.hpp"

#include <baregpu/distributed.hpp>

#ifdef BAREGPU_HAS_MPI
#define OMPI_SKIP_MPICXX
#define MPICH_SKIP_MPICXX
#include <mpi.h>

#include <algorithm>
#include <cstdlib>

namespace baregpu::mpi {
namespace {

void check(int result, std::string_view call) {
  if (result != MPI_SUCCESS) fail(ErrorKind::unreachable, "{} failed with code {}", call, result);
}

MPI_Comm world() {
  [[maybe_unused]] static const bool started = [] {
    int was_started = 0;
    check(MPI_Initialized(&was_started), "MPI_Initialized");
    if (was_started != 0) return true;
    int level = 0;
    check(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &level), "MPI_Init_thread");
    return std::atexit([] { MPI_Finalize(); }) == 0;
  }();
  return MPI_COMM_WORLD;
}

template <typename T> Tensor sum_as(const Tensor& x, MPI_Datatype type) {
  constexpr std::size_t longest = 1 << 26;
  std::vector<T> values = x.to_vector<T>();
  for (std::size_t start = 0; start < values.size(); start += longest) {
    const auto count = static_cast<int>(std::min(longest, values.size() - start));
    check(MPI_Allreduce(MPI_IN_PLACE, &values[start], count, type, MPI_SUM, world()), "MPI_Allreduce");
  }
  return astype(Tensor::from(values, x.shape(), x.device()), x.dtype());
}

} // namespace

int rank() {
  int number = 0;
  check(MPI_Comm_rank(world(), &number), "MPI_Comm_rank");
  return number;
}

int size() {
  int count = 0;
  check(MPI_Comm_size(world(), &count), "MPI_Comm_size");
  return count;
}

Tensor all_reduce(const Tensor& x) {
  if (!is_float(x.dtype())) return sum_as<std::uint64_t>(x, MPI_UINT64_T);
  return x.dtype() == DType::f64 ? sum_as<double>(x, MPI_DOUBLE) : sum_as<float>(x, MPI_FLOAT);
}

} // namespace baregpu::mpi

#else

namespace baregpu::mpi {

namespace {
[[noreturn]] void fail_absent() {
  fail(ErrorKind::unsupported, "this build has no MPI: install libopenmpi-dev and build with -Dmpi=enabled");
}
} // namespace

int rank() { fail_absent(); }
int size() { fail_absent(); }
Tensor all_reduce(const Tensor& /*x*/) { fail_absent(); }

} // namespace baregpu::mpi

#endif
