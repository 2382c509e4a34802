#pragma once

#include "compiler/graph.hpp"
#include "tensor/primitives.hpp"

#include <baregpu/jit.hpp>

#include <mutex>

/// What a Tensor refers to. Only the core of the library looks inside; operations use primitives.hpp.
namespace baregpu::tensor {

/// The memory of one or more tensors.
struct Storage {
  Buffer buffer;
  /// Set once the user has the Buffer, after which nobody may write to it.
  bool is_exposed = false;
};

struct Node {
  Node(Op operation, DType type, Shape sizes, Device place);
  Node(const Node&) = delete;
  Node& operator=(const Node&) = delete;
  /// Does not recurse, however long a chain it ends.
  ~Node();

  Op op;
  DType dtype;
  Shape shape;
  std::int64_t size;
  Device device;
  compiler::Integers attributes;
  /// Empty, or for each axis its symbol or a null handle.
  std::vector<Tensor> lengths;
  std::int64_t symbol_value = 0;
  std::shared_ptr<const CustomKernel> custom;
  std::shared_ptr<const GradientRecord> record;
  bool is_tracked = false;
  /// Whether it depends on the inputs of a Jit that was being captured, and so has no value.
  bool is_abstract = false;

  // The rest is guarded by graph_mutex(). Computing a tensor sets its storage and, unless it is tracked, drops its
  // sources.
  std::vector<Tensor> sources;
  std::shared_ptr<Storage> storage;
  /// The last Trace that met this node, and its place there.
  std::uint64_t trace = 0;
  int place = 0;

  std::uint64_t bytes() const { return static_cast<std::uint64_t>(size) * size_of(dtype); }
};

/// Held while tensors are traced, compiled and submitted.
std::mutex& graph_mutex();

struct Access {
  /// ErrorKind::usage for a null handle.
  static Node& node(const Tensor& tensor) {
    if (!tensor.node_) fail_undefined();
    return *tensor.node_;
  }
  static Tensor handle(std::shared_ptr<Node> node) {
    Tensor tensor;
    tensor.node_ = std::move(node);
    return tensor;
  }
  static long handles(const Tensor& tensor) { return tensor.node_.use_count(); }
  static bool same(const Tensor& a, const Tensor& b) { return a.node_ == b.node_; }

  static const Tensor* tensor(const TensorOrScalar& operand) { return operand.tensor_; }
  static const Scalar& scalar(const TensorOrScalar& operand) { return operand.scalar_; }
  static DType dtype(const Scalar& scalar) { return scalar.dtype_; }
  static std::uint64_t bits(const Scalar& scalar, DType dtype);

private:
  [[noreturn]] static void fail_undefined();
};

inline Node& node_of(const Tensor& tensor) { return Access::node(tensor); }

/// ErrorKind::usage, blaming `name`, for a negative size or a shape past the limits.
void check_shape(std::string_view name, const Shape& shape);
Tensor make_leaf(Op op, DType dtype, Shape shape, const Device& device, compiler::Integers attributes = {});

} // namespace baregpu::tensor
