#include "base/fail.hpp"
#include "tensor/primitives.hpp"

#include <baregpu/distributed.hpp>
#include <baregpu/ops.hpp>

namespace baregpu {
namespace {

std::vector<Tensor> even_parts(const Tensor& x, std::int64_t count, int axis) {
  Shape sizes;
  for (std::int64_t index = 0; index < count; ++index) sizes.push_back((x.shape(axis) + count - 1 - index) / count);
  return split(x, sizes, axis);
}

} // namespace

std::vector<Tensor> shard(const Tensor& x, std::span<const Device> devices, int axis) {
  if (devices.empty()) fail(ErrorKind::usage, "shard: there are no devices");
  std::vector<Tensor> parts = even_parts(x, std::ssize(devices), axis);
  for (std::size_t index = 0; index < parts.size(); ++index) parts[index] = to_device(parts[index], devices[index]);
  return parts;
}

Tensor unshard(const std::vector<Tensor>& parts, const Device& device, int axis) {
  std::vector<Tensor> gathered;
  for (const Tensor& part : parts) gathered.push_back(to_device(part, device));
  return concatenate(gathered, axis);
}

std::vector<Tensor> replicate(const Tensor& x, std::span<const Device> devices) {
  std::vector<Tensor> copies;
  for (const Device& device : devices) copies.push_back(to_device(x, device));
  return copies;
}

std::vector<Tensor> all_reduce(const std::vector<Tensor>& parts) {
  const std::size_t count = parts.size();
  std::vector<std::vector<Tensor>> pieces;
  for (const Tensor& part : parts) {
    if (part.shape() != parts[0].shape() || part.dtype() != parts[0].dtype())
      tensor::fail_operands("all_reduce", "the parts differ", parts[0], part);
    pieces.push_back(even_parts(flatten(part), std::ssize(parts), 0));
  }
  // Each piece goes round once to be summed, starting at a device of its own, and once more to be shared.
  for (std::size_t piece = 0; piece < count; ++piece) {
    Tensor total = pieces[piece][piece];
    for (std::size_t hop = 1; hop + 1 < 2 * count; ++hop) {
      Tensor& own = pieces[(piece + hop) % count][piece];
      total = to_device(total, own.device());
      if (hop < count) total = total + own;
      own = total;
    }
  }
  std::vector<Tensor> sums;
  for (const std::vector<Tensor>& own : pieces) sums.push_back(reshape(concatenate(own), parts[0].shape()));
  return sums;
}

} // namespace baregpu
