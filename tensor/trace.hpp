#pragma once

#include "tensor/node.hpp"

namespace baregpu::tensor {

/// The part of the lazy graph that some tensors still need, in order. Used under graph_mutex().
class Trace {
public:
  /// Traces an evaluation, in the storage of the last trace.
  void start(std::span<const Tensor> outputs);
  /// Traces a graph that will run many times. It has no key, keeps nothing and may overwrite only `donated`.
  void start_capture(std::span<const Tensor> outputs, std::span<const Tensor> donated);
  /// Lets go of every device.
  void clear();

  /// Equal for traces that the same plan computes, given devices in the same order.
  const compiler::Integers& key() const { return key_; }
  compiler::Graph graph() const;

  /// Each in the order of the numbers that graph() gives them.
  std::vector<Node*> parameters;
  std::vector<const Tensor*> symbols;
  std::vector<const CustomKernel*> customs;
  std::vector<Device> devices;
  /// The graph's kept nodes: those that are held from outside the trace, and so may be needed again.
  std::vector<Node*> kept;

private:
  struct Entry {
    const Tensor* tensor;
    /// Its sources in the trace: none if it is computed.
    std::span<const Tensor> sources;
    Op op;
    int device;
    /// Its place among the parameters, symbols or custom kernels.
    int number = 0;
    long references = 0;
    bool is_output = false;
    bool is_kept = false;
    bool is_donated = false;
  };

  void visit(std::span<const Tensor> outputs);
  void visit(const Tensor& root);
  void add(const Tensor& tensor);
  void find_survivors();

  std::uint64_t id_ = 0;
  std::vector<Entry> entries_;
  std::vector<int> outputs_;
  std::vector<std::pair<const Tensor*, std::size_t>> path_;
  compiler::Integers key_;
};

} // namespace baregpu::tensor
