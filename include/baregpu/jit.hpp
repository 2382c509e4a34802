#pragma once

#include <baregpu/tensor.hpp>

#include <functional>

/// Capture and replay, symbolic lengths, custom kernels and tuning.
namespace baregpu {

/// An i32 scalar from 0 to `limit` whose value is a kernel argument, so that all values share the same kernels.
/// It takes no device memory, and can be used like any tensor: as a position, in a mask, or as a Jit's input.
Tensor symbol(std::int64_t value, std::int64_t limit, const Device& device);

/// The first `length` entries along an axis, where `length` comes straight from symbol(). The result's shape() shows
/// the symbol's limit, but kernels, reductions and reading stop at its value. The length follows the axis through
/// operations; one that would pad, slice, flip or merge that axis throws.
Tensor prefix(const Tensor& x, int axis, const Tensor& length);

/// The shape with the present value of each symbolic length.
Shape live_shape(const Tensor& x);

/// A function of tensors that is captured at its first call and afterwards replayed as recorded command lists.
/// Inputs of another shape, type or device are captured anew. Tensors that the function takes from elsewhere are
/// captured as constants, and it cannot read a value that depends on its inputs. Used by one thread at a time.
class Jit {
public:
  using Function = std::function<std::vector<Tensor>(std::span<const Tensor> inputs)>;

  /// `state` names the variables that the function reads and assigns to, such as weights or a cache. They must
  /// outlive the Jit. A scatter into one works in place while no other handle holds its old value.
  explicit Jit(Function function, std::vector<Tensor*> state = {});
  Jit(Jit&& other) noexcept;
  Jit& operator=(Jit&& other) noexcept;
  ~Jit();

  /// Replaces `outputs` with the results. The memory of earlier results is used again once they are dropped, so
  /// a steady loop allocates nothing, on the host or the device.
  void run(std::span<const Tensor> inputs, std::vector<Tensor>& outputs);
  std::vector<Tensor> operator()(std::span<const Tensor> inputs);
  std::vector<Tensor> operator()(std::initializer_list<Tensor> inputs);

  /// How often the function has been captured.
  std::size_t captures() const;

private:
  struct State;
  std::unique_ptr<State> state_;
};

/// A kernel of the user's own, from Device::load. Its parameters are the address of the result and then those of the
/// inputs, all in C order. It writes every element of the result.
struct CustomKernel {
  Kernel kernel;
  Dim3 grid;
  Dim3 block;
  std::uint32_t shared_bytes = 0;
};

/// The result of a custom kernel, on the device of its inputs, of which there is at least one.
Tensor apply_kernel(const CustomKernel& kernel, std::vector<Tensor> inputs, Shape shape, DType dtype);

/// With a width above 0, each kernel that is new to this device is tuned by a beam search that times candidates on
/// it. The winners are cached on disk. The default is 0: heuristics alone.
void set_search_width(const Device& device, int width);

enum class CompilerStage { graph, kernels, loops, llvm, assembly };

/// What computing these tensors would compile, as text for people. It computes nothing.
std::string explain(std::span<const Tensor> tensors, CompilerStage stage);

} // namespace baregpu
