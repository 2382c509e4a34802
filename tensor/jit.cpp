#include "base/fail.hpp"
#include "tensor/plan.hpp"

#include <algorithm>
#include <array>

namespace baregpu {
namespace tensor {
namespace {

using Kind = compiler::Storage::Kind;
using StoragePointer = std::shared_ptr<Storage>;

/// Each holds recordings and memory of its own, so the one that was used longest ago makes way.
constexpr std::size_t max_captures = 64;
constexpr int none = -1;

/// The inputs and then the state of one call, and the distinct symbols among them and their lengths.
struct Arguments {
  std::vector<const Tensor*> tensors;
  std::vector<Tensor> symbols;
  /// Everything but the devices that a capture depends on.
  compiler::Integers signature;

  int place_of_symbol(const Tensor& symbol) const {
    const auto found = std::ranges::find_if(symbols, [&](const Tensor& other) { return Access::same(symbol, other); });
    return found == symbols.end() ? none : static_cast<int>(found - symbols.begin());
  }

  void add_symbol(const Tensor& symbol) {
    if (symbol.defined() && place_of_symbol(symbol) == none) symbols.push_back(symbol);
    signature.push_back(symbol.defined() ? place_of_symbol(symbol) : none);
    signature.push_back(symbol.defined() ? node_of(symbol).attributes[0] : 0);
  }

  void add(const Tensor& tensor) {
    const Node& node = node_of(tensor);
    tensors.push_back(&tensor);
    signature.insert(signature.end(),
                     {static_cast<std::int64_t>(node.dtype), std::ssize(node.shape), std::ssize(node.lengths)});
    signature.insert(signature.end(), node.shape.begin(), node.shape.end());
    add_symbol(node.op == Op::symbol ? tensor : Tensor());
    for (const Tensor& length : node.lengths) add_symbol(length);
  }

  void clear() {
    tensors.clear();
    symbols.clear();
    signature.clear();
  }
};

/// Stand-ins for a call's arguments, which have their shapes and no values.
struct Placeholders {
  std::vector<Tensor> tensors;
  Arguments places;

  explicit Placeholders(const Arguments& arguments) {
    const auto abstract = [](Op op, const Node& like, compiler::Integers attributes) {
      Tensor tensor = make_leaf(op, like.dtype, like.shape, like.device, std::move(attributes));
      node_of(tensor).is_abstract = true;
      return tensor;
    };
    for (const Tensor& symbol : arguments.symbols)
      places.symbols.push_back(abstract(Op::symbol, node_of(symbol), node_of(symbol).attributes));
    const auto stand_in = [&](const Tensor& symbol) {
      return symbol.defined() ? places.symbols[arguments.place_of_symbol(symbol)] : Tensor();
    };
    for (const Tensor* argument : arguments.tensors) {
      const Node& node = node_of(*argument);
      tensors.push_back(node.op == Op::symbol ? stand_in(*argument) : abstract(Op::parameter, node, {}));
      for (const Tensor& length : node.lengths) node_of(tensors.back()).lengths.push_back(stand_in(length));
    }
  }
};

/// A symbol of the graph: one of the call's, or one that the function made or found.
struct SymbolSource {
  int argument = none;
  Tensor fixed;

  const Tensor& in(const Arguments& arguments) const { return argument == none ? fixed : arguments.symbols[argument]; }
};

/// A result or a new value of the state.
struct Output {
  DType dtype;
  Shape shape;
  Device device;
  std::vector<SymbolSource> lengths;
  int storage = none;
  /// The argument that it replaces, if it is state.
  int state = none;
};

/// Where one of the plan's storages comes from at each replay.
struct Binding {
  StoragePointer current;
  /// Constants and temporaries never change, and have no slot.
  int slot = none;
  int argument = none;
  /// A result's memory from earlier replays.
  std::array<StoragePointer, 3> earlier;
  std::size_t oldest = 0;
};

/// Whether a Jit may change this tensor, because the given handle is the only one.
bool is_replaceable(const Tensor& tensor) {
  return tensor.defined() && Access::handles(tensor) == 1 && node_of(tensor).op == Op::parameter &&
         !node_of(tensor).is_abstract;
}

class Capture {
public:
  /// `values` are the function's results, and then the new values of the state at the arguments `changed`.
  Capture(const Arguments& arguments, const Placeholders& placeholders, const std::vector<Tensor>& values,
          const std::vector<int>& changed)
      : signature_(arguments.signature), result_count_(values.size() - changed.size()) {
    for (const Tensor* argument : arguments.tensors) argument_devices_.push_back(argument->device());
    std::vector<Tensor> donated;
    for (const int argument : changed) {
      if (node_of(placeholders.tensors[argument]).op == Op::parameter)
        donated.push_back(placeholders.tensors[argument]);
    }
    Trace trace;
    trace.start_capture(values, donated);
    plan_ = std::make_unique<Plan>(trace);
    devices_ = trace.devices;
    for (const Device& device : devices_) states_.push_back(DeviceState::of(device));

    for (const Tensor* symbol : trace.symbols) symbols_.push_back(source_of(*symbol, placeholders));
    for (std::size_t i = 0; i < values.size(); ++i) {
      const Node& node = node_of(values[i]);
      outputs_.push_back({node.dtype,
                          node.shape,
                          node.device,
                          {},
                          plan_->schedule.outputs[i],
                          i < result_count_ ? none : changed[i - result_count_]});
      for (const Tensor& length : node.lengths) outputs_.back().lengths.push_back(source_of(length, placeholders));
    }
    bind_storages(trace, placeholders);
    record(trace);
  }

  bool matches(const Arguments& arguments) const {
    return signature_ == arguments.signature &&
           std::ranges::equal(argument_devices_, arguments.tensors, {}, {}, &Tensor::device);
  }

  /// `state` holds the variables of the last arguments.
  void replay(const Arguments& arguments, std::span<Tensor* const> state, std::vector<Tensor>& results) {
    try {
      patch(arguments, results);
      submit();
    } catch (...) {
      release();
      throw;
    }
    const std::size_t first_state = arguments.tensors.size() - state.size();
    results.resize(result_count_);
    for (std::size_t i = 0; i < outputs_.size(); ++i) {
      hand_over(outputs_[i], arguments, i < result_count_ ? results[i] : *state[outputs_[i].state - first_state]);
    }
    release();
  }

private:
  [[noreturn]] static void fail_foreign() {
    fail(ErrorKind::usage,
         "a Jit's function used a tensor that is left over from another capture; pass it as an input");
  }

  static SymbolSource source_of(const Tensor& symbol, const Placeholders& placeholders) {
    if (!symbol.defined() || !node_of(symbol).is_abstract) return {none, symbol};
    const int argument = placeholders.places.place_of_symbol(symbol);
    if (argument == none) fail_foreign();
    return {argument};
  }

  void bind_storages(const Trace& trace, const Placeholders& placeholders) {
    const compiler::Schedule& schedule = plan_->schedule;
    std::vector<StoragePointer> arenas;
    for (std::size_t device = 0; device < schedule.arena_bytes.size(); ++device) {
      const std::uint64_t bytes = schedule.arena_bytes[device];
      arenas.push_back(bytes == 0 ? nullptr : plan_->allocate(*states_[device], devices_[device], bytes));
    }
    std::unordered_map<const Node*, int> argument_of;
    for (const Tensor& placeholder : placeholders.tensors)
      argument_of[&node_of(placeholder)] = static_cast<int>(&placeholder - placeholders.tensors.data());

    int slots = static_cast<int>(symbols_.size());
    for (const compiler::Storage& storage : schedule.storages) {
      Binding& binding = bindings_.emplace_back();
      if (storage.kind == Kind::temporary) {
        binding.current =
            std::make_shared<Storage>(Storage{arenas[storage.device]->buffer.slice(storage.place, storage.bytes)});
      } else if (storage.kind == Kind::parameter) {
        const Node* node = trace.parameters[storage.place];
        if (node->is_abstract && !argument_of.contains(node)) fail_foreign();
        if (node->is_abstract) binding.argument = argument_of[node];
        binding.current = node->storage;
      }
      if (!binding.current) binding.slot = slots++;
    }
    slots_.resize(slots);
  }

  void record(const Trace& trace) {
    const auto slot = [](int number) -> Operand { return Slot{static_cast<std::uint32_t>(number)}; };
    const auto storage = [&](int number) {
      return bindings_[number].slot == none ? Operand(bindings_[number].current->buffer.address())
                                            : slot(bindings_[number].slot);
    };
    for (const Plan::Batch& batch : plan_->batches) {
      recordings_.emplace_back();
      if (batch.is_transfer) continue;
      CommandList commands;
      plan_->encode(batch, commands, trace.customs, storage, slot);
      recordings_.back() = devices_[batch.device].record(Queue::compute, commands);
    }
  }

  /// Memory that nobody holds, or only results that this replay is about to replace.
  StoragePointer result_memory(Binding& binding, const compiler::Storage& wanted, const std::vector<Tensor>& results) {
    for (const StoragePointer& storage : binding.earlier) {
      if (!storage || storage->is_exposed) continue;
      const auto is_replaced = [&](const Tensor& result) {
        return is_replaceable(result) && node_of(result).storage == storage;
      };
      if (storage.use_count() == 1 || storage.use_count() == 1 + std::ranges::count_if(results, is_replaced))
        return storage;
    }
    binding.oldest = (binding.oldest + 1) % binding.earlier.size();
    return binding.earlier[binding.oldest] =
               plan_->allocate(*states_[wanted.device], devices_[wanted.device], wanted.bytes);
  }

  void patch(const Arguments& arguments, const std::vector<Tensor>& results) {
    const std::vector<compiler::Storage>& storages = plan_->schedule.storages;
    for (std::size_t i = 0; i < symbols_.size(); ++i) slots_[i] = node_of(symbols_[i].in(arguments)).symbol_value;
    // Arguments come first: holding them is what keeps their memory from being taken for a result.
    for (Binding& binding : bindings_) {
      if (binding.argument != none) binding.current = node_of(*arguments.tensors[binding.argument]).storage;
    }
    for (std::size_t i = 0; i < bindings_.size(); ++i) {
      Binding& binding = bindings_[i];
      if (storages[i].kind == Kind::result) binding.current = result_memory(binding, storages[i], results);
      if (binding.argument != none && storages[i].overwritten) {
        // Its tensor and this binding hold it, and so may a result that it once was.
        long owners = 2;
        for (const Binding& other : bindings_) owners += std::ranges::count(other.earlier, binding.current);
        const bool is_shared =
            Access::handles(*arguments.tensors[binding.argument]) > 1 || binding.current.use_count() > owners;
        if (is_shared || binding.current->is_exposed) {
          StoragePointer copy = states_[storages[i].device]->allocate(devices_[storages[i].device], storages[i].bytes);
          transfer(copy->buffer, binding.current->buffer, storages[i].bytes);
          binding.current = std::move(copy);
        }
      }
      if (binding.slot != none) slots_[binding.slot] = binding.current->buffer.address();
    }
  }

  void submit() {
    for (std::size_t i = 0; i < recordings_.size(); ++i) {
      const Plan::Batch& batch = plan_->batches[i];
      if (recordings_[i]) {
        recordings_[i]->submit(slots_);
        states_[batch.device]->launches.fetch_add(batch.count, std::memory_order_relaxed);
      } else {
        const std::vector<int>& ends = plan_->schedule.steps[batch.first].buffers;
        transfer(bindings_[ends[0]].current->buffer, bindings_[ends[1]].current->buffer,
                 plan_->schedule.storages[ends[0]].bytes);
      }
    }
  }

  void hand_over(const Output& output, const Arguments& arguments, Tensor& variable) const {
    if (!is_replaceable(variable) || variable.dtype() != output.dtype || variable.shape() != output.shape ||
        variable.device() != output.device) {
      variable = make_leaf(Op::parameter, output.dtype, output.shape, output.device);
    }
    Node& node = node_of(variable);
    node.storage = output.storage == none ? nullptr : bindings_[output.storage].current;
    node.lengths.resize(output.lengths.size());
    for (std::size_t axis = 0; axis < output.lengths.size(); ++axis)
      node.lengths[axis] = output.lengths[axis].in(arguments);
  }

  void release() {
    for (Binding& binding : bindings_) {
      if (binding.slot != none) binding.current.reset();
    }
  }

  compiler::Integers signature_;
  std::vector<Device> argument_devices_;
  std::size_t result_count_;
  std::vector<Device> devices_;
  std::vector<std::shared_ptr<DeviceState>> states_;
  std::unique_ptr<Plan> plan_;
  std::vector<SymbolSource> symbols_;
  std::vector<Output> outputs_;
  std::vector<Binding> bindings_;
  /// For each batch; nothing for a transfer.
  std::vector<std::optional<Recording>> recordings_;
  std::vector<std::uint64_t> slots_;
};

} // namespace
} // namespace tensor

using tensor::node_of;

struct Jit::State {
  Function function;
  std::vector<Tensor*> variables;
  /// The one that was used last is last.
  std::vector<std::unique_ptr<tensor::Capture>> captures;
  std::size_t capture_count = 0;
  tensor::Arguments arguments;

  void capture(std::size_t input_count) {
    const tensor::Placeholders placeholders(arguments);
    std::vector<Tensor> held(placeholders.tensors.begin() + static_cast<std::ptrdiff_t>(input_count),
                             placeholders.tensors.end());
    const auto exchange_state = [&] {
      for (std::size_t i = 0; i < variables.size(); ++i) std::swap(*variables[i], held[i]);
    };
    std::vector<Tensor> values;
    exchange_state();
    try {
      values = function(std::span(placeholders.tensors).first(input_count));
    } catch (...) {
      exchange_state();
      throw;
    }
    exchange_state();

    std::vector<int> changed;
    for (std::size_t i = 0; i < variables.size(); ++i) {
      if (tensor::Access::same(held[i], placeholders.tensors[input_count + i])) continue;
      changed.push_back(static_cast<int>(input_count + i));
      values.push_back(held[i]);
    }
    const std::lock_guard guard(tensor::graph_mutex());
    if (captures.size() == tensor::max_captures) captures.erase(captures.begin());
    captures.push_back(std::make_unique<tensor::Capture>(arguments, placeholders, values, changed));
    ++capture_count;
  }

  void compute_arguments() const {
    std::vector<Tensor> pending;
    {
      const std::lock_guard guard(tensor::graph_mutex());
      for (const Tensor* argument : arguments.tensors) {
        const tensor::Node& node = node_of(*argument);
        if (!node.storage && node.op != tensor::Op::symbol && node.size != 0) pending.push_back(*argument);
      }
    }
    if (!pending.empty()) eval(pending);
  }

  void run(std::span<const Tensor> inputs, std::vector<Tensor>& outputs) {
    for (const Tensor& input : inputs) arguments.add(input);
    for (const Tensor* variable : variables) arguments.add(*variable);
    // Inside another capture, or under a gradient, the function becomes part of that graph.
    if (std::ranges::any_of(arguments.tensors,
                            [](const Tensor* x) { return node_of(*x).is_abstract || node_of(*x).is_tracked; })) {
      outputs = function(inputs);
      return;
    }
    compute_arguments();
    const auto found =
        std::find_if(captures.rbegin(), captures.rend(), [&](const auto& each) { return each->matches(arguments); });
    if (found == captures.rend()) {
      capture(inputs.size());
    } else {
      std::rotate(found.base() - 1, found.base(), captures.end());
    }
    const std::lock_guard guard(tensor::graph_mutex());
    captures.back()->replay(arguments, variables, outputs);
  }
};

Jit::Jit(Function function, std::vector<Tensor*> state)
    : state_(std::make_unique<State>(State{std::move(function), state})) {
  std::ranges::sort(state);
  if (!state_->function) fail(ErrorKind::usage, "a Jit needs a function");
  if (std::ranges::count(state, nullptr) != 0 || std::ranges::adjacent_find(state) != state.end()) {
    fail(ErrorKind::usage, "a Jit's state has a null pointer, or names a variable twice");
  }
}

Jit::Jit(Jit&& other) noexcept = default;
Jit& Jit::operator=(Jit&& other) noexcept = default;
Jit::~Jit() = default;

void Jit::run(std::span<const Tensor> inputs, std::vector<Tensor>& outputs) {
  try {
    state_->run(inputs, outputs);
  } catch (...) {
    state_->arguments.clear();
    throw;
  }
  state_->arguments.clear();
}

std::vector<Tensor> Jit::operator()(std::span<const Tensor> inputs) {
  std::vector<Tensor> outputs;
  run(inputs, outputs);
  return outputs;
}

std::vector<Tensor> Jit::operator()(std::initializer_list<Tensor> inputs) {
  return (*this)(std::span(inputs.begin(), inputs.size()));
}

std::size_t Jit::captures() const { return state_->capture_count; }

} // namespace baregpu
