#pragma once

#include <baregpu/tensor.hpp>

/// Work on several devices. Their tensors are plain lists with one for each device, and gradients flow through all of
/// these functions but MPI's.
namespace baregpu {

/// Cuts an axis into a part for each device. The first parts are longer by one if it does not divide.
std::vector<Tensor> shard(const Tensor& x, std::span<const Device> devices, int axis = 0);
Tensor unshard(const std::vector<Tensor>& parts, const Device& device, int axis = 0);
std::vector<Tensor> replicate(const Tensor& x, std::span<const Device> devices);
/// The sum on each part's device, with the same bits on all. It goes round a ring, so no device sends more than twice
/// a part's size.
std::vector<Tensor> all_reduce(const std::vector<Tensor>& parts);

/// Across processes. MPI is started at the first call and ended at exit, unless the program does that itself. In a
/// build without MPI, each call is ErrorKind::unsupported.
namespace mpi {

int rank();
int size();
/// The sum over all ranks. It computes x and passes through the host, so it cannot be part of a Jit.
Tensor all_reduce(const Tensor& x);

} // namespace mpi
} // namespace baregpu
