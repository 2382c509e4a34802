// Walks graphs, functions and control flow. Each node adds to a lazy tensor graph, which is computed as a whole.
#include "tensor/onnx/interpreter.hpp"

#include "base/text.hpp"
#include "tensor/onnx/call.hpp"

#include <algorithm>
#include <set>

namespace baregpu::onnx {
namespace {

constexpr std::uint64_t max_steps = 1'000'000;

const Operator* find_operator(std::string_view name) {
  for (const auto group : {elementwise_operators(), movement_operators(), indexing_operators(), reduction_operators(),
                           layer_operators(), image_operators()}) {
    const auto found = std::ranges::find(group, name, &Operator::name);
    if (found != group.end()) return &*found;
  }
  return nullptr;
}

std::string label(const Node& node) {
  return "operator " + full_name(node) + (node.name.empty() ? "" : " (node '" + node.name + "')");
}

void check_operators(const Model& model, const Graph& graph) {
  for (const Node& node : graph.nodes) {
    const std::string name = full_name(node);
    if (!model.functions.contains(name) && name != "If" && name != "Loop" && !find_operator(name))
      fail(ErrorKind::unsupported, "{} is not supported", label(node));
    for (const Attribute& attribute : node.attributes) {
      if (attribute.graph) check_operators(model, *attribute.graph);
    }
  }
}

void check_types(const Graph& graph) {
  std::map<std::string, std::string> unsupported;
  for (const auto* ports : {&graph.inputs, &graph.outputs}) {
    for (const Port& port : *ports) {
      if (port.element_type != 0 && !to_dtype(port.element_type))
        unsupported[port.name] = element_type_name(port.element_type);
      if (!port.is_tensor) unsupported[port.name] = "sequence, map, optional or sparse tensor";
    }
  }
  for (const Constant& constant : graph.initializers) {
    if (!to_dtype(constant.element_type)) unsupported[constant.name] = element_type_name(constant.element_type);
  }
  for (const Node& node : graph.nodes) {
    for (const auto* names : {&node.inputs, &node.outputs}) {
      for (const std::string& name : *names) {
        if (!unsupported.contains(name)) continue;
        fail(ErrorKind::unsupported, "{}: the type of '{}' is not supported: {}", label(node), name, unsupported[name]);
      }
    }
  }
}

void check_input(const Port& port, const Value& value) {
  if (port.element_type != 0 && require_dtype(port.element_type) != value.dtype()) {
    fail(ErrorKind::usage, "the input '{}' is {}, but the model takes {}", port.name, to_string(value.dtype()),
         to_string(require_dtype(port.element_type)));
  }
  const auto fits = [](std::int64_t declared, std::int64_t size) { return declared < 0 || declared == size; };
  if (port.shape && !std::ranges::equal(*port.shape, value.shape(), fits)) {
    fail(ErrorKind::usage, "the input '{}' has the shape {}, but the model takes {}", port.name,
         shape_text(value.shape()), shape_text(*port.shape));
  }
}

struct Scope {
  const Scope* outer = nullptr;
  std::int64_t opset = 0;
  std::span<const Attribute> arguments; ///< Of the enclosing function.
  int depth = 0;
  std::map<std::string, Value> values;

  Scope inner() const { return {this, opset, arguments, depth + 1}; }

  const Value& find(const std::string& name) const {
    for (const Scope* scope = this; scope != nullptr; scope = scope->outer) {
      if (const auto found = scope->values.find(name); found != scope->values.end()) return found->second;
    }
    fail(ErrorKind::bad_input, "'{}' is used before anything defines it", name);
  }

  std::vector<Attribute> attributes_of(const Node& node) const {
    std::vector<Attribute> result;
    for (const Attribute& attribute : node.attributes) {
      if (attribute.reference.empty()) {
        result.push_back(attribute);
      } else if (const auto found = std::ranges::find(arguments, attribute.reference, &Attribute::name);
                 found != arguments.end()) {
        result.emplace_back(*found).name = attribute.name;
      }
    }
    return result;
  }
};

void start_computing(const std::vector<Value>& values, const Device& device) {
  std::vector<Tensor> tensors;
  for (const Value& value : values) {
    if (!value.is_on_host()) tensors.push_back(value.on(device));
  }
  eval(tensors);
}

class Interpreter {
public:
  Interpreter(const Model& model, const Device& device) : model_(model), device_(device), weights_(model, device) {}

  /// `inputs` may be short, or have gaps where an initializer or nothing stands in.
  std::vector<Value> run_graph(const Graph& graph, const std::vector<Value>& inputs, Scope scope) {
    if (scope.depth > max_nesting)
      fail(ErrorKind::bad_input, "functions and graphs are nested past the limit of {}", max_nesting);
    count_step();
    require(inputs.size() <= graph.inputs.size(), "no more inputs than the graph has");
    for (const Constant& constant : graph.initializers) scope.values[constant.name] = weights_.value_of(constant);
    for (std::size_t index = 0; index < graph.inputs.size(); ++index) {
      Value& slot = scope.values[graph.inputs[index].name];
      if (index < inputs.size() && inputs[index].defined()) slot = inputs[index];
    }
    for (const Node& node : graph.nodes) {
      try {
        run_node(node, scope);
      } catch (const Error& error) {
        throw error.within(label(node));
      }
    }
    std::vector<Value> outputs;
    for (const Port& port : graph.outputs) {
      outputs.push_back(scope.find(port.name));
      if (!outputs.back().defined()) fail(ErrorKind::bad_input, "the output '{}' has no value", port.name);
    }
    return outputs;
  }

private:
  void count_step() {
    if (++steps_ > max_steps) fail(ErrorKind::bad_input, "the run is past the limit of {} steps", max_steps);
  }

  void run_node(const Node& node, Scope& scope) {
    count_step();
    std::vector<Value> inputs;
    for (const std::string& name : node.inputs) inputs.push_back(name.empty() ? Value() : scope.find(name));
    const std::vector<Value> outputs = apply(node, std::move(inputs), scope);
    for (std::size_t index = 0; index < node.outputs.size(); ++index) {
      if (node.outputs[index].empty()) continue;
      if (index >= outputs.size()) fail(ErrorKind::unsupported, "output {} is not supported", index);
      scope.values[node.outputs[index]] = outputs[index];
    }
  }

  std::vector<Value> apply(const Node& node, std::vector<Value> inputs, const Scope& scope) {
    const std::string name = full_name(node);
    std::vector<Attribute> attributes = scope.attributes_of(node);
    if (const auto found = model_.functions.find(name); found != model_.functions.end()) {
      const Function& function = found->second;
      attributes.insert(attributes.end(), function.defaults.begin(), function.defaults.end());
      return run_graph(function.body, inputs, {nullptr, function.opset, attributes, scope.depth + 1});
    }
    require(scope.opset > 0, "an opset version: the file may be truncated");
    Call call(node, std::move(inputs), std::move(attributes), scope.opset, weights_);
    if (name == "If") {
      run_if(call, scope);
    } else if (name == "Loop") {
      run_loop(call, scope);
    } else {
      find_operator(name)->run(call);
    }
    return call.finish();
  }

  static const Graph& graph_of(Call& call, std::string_view name) {
    const Attribute* attribute = call.attribute(name);
    if (!attribute || !attribute->graph) fail(ErrorKind::bad_input, "the graph {} is missing", name);
    return *attribute->graph;
  }

  void run_if(Call& call, const Scope& scope) {
    const Graph& if_true = graph_of(call, "then_branch");
    const Graph& if_false = graph_of(call, "else_branch");
    for (const Value& output : run_graph(call.integer_input(0) != 0 ? if_true : if_false, {}, scope.inner()))
      call.give(output);
  }

  void run_loop(Call& call, const Scope& scope) {
    const Graph& body = graph_of(call, "body");
    require(call.has(0) || call.has(1), "a trip count or a condition");
    const std::int64_t trips = call.has(0) ? call.integer_input(0) : INT64_MAX;
    bool goes_on = !call.has(1) || call.integer_input(1) != 0;
    // The condition, then the carried values.
    std::vector<Value> state{Value(DType::boolean, {}, std::make_shared<const Bytes>(1, std::byte{1}))};
    for (int input = 2; input < call.input_count(); ++input) state.push_back(call.value(input));
    const std::size_t carried = state.size();
    require(body.outputs.size() >= carried, "the body to give the condition and each carried value");
    std::vector<std::vector<Tensor>> scans(body.outputs.size() - carried);

    for (std::int64_t trip = 0; trip < trips && goes_on; ++trip) {
      state.insert(state.begin(), Value::of_integers({trip}, {}));
      state = run_graph(body, state, scope.inner());
      start_computing(state, device_);
      for (std::size_t index = 0; index < scans.size(); ++index)
        scans[index].push_back(state[carried + index].on(device_));
      state.resize(carried);
      require(state[0].size() == 1, "one condition");
      goes_on = !call.has(1) || state[0].integers()[0] != 0;
    }
    for (std::size_t index = 1; index < carried; ++index) call.give(state[index]);
    for (std::size_t index = 0; index < scans.size(); ++index)
      call.give(scans[index].empty() ? empty_scan(body.outputs[carried + index]) : stack(scans[index]));
  }

  Tensor empty_scan(const Port& port) const {
    Shape shape{0};
    for (const std::int64_t size : port.shape.value_or(Shape())) shape.push_back(std::max<std::int64_t>(size, 0));
    return zeros(shape, require_dtype(port.element_type), device_);
  }

  const Model& model_;
  const Device& device_;
  Weights weights_;
  std::uint64_t steps_ = 0;
};

} // namespace

void check_model(const Model& model) {
  check_operators(model, model.graph);
  for (const auto& [name, function] : model.functions) {
    check_operators(model, function.body);
    for (const Attribute& attribute : function.defaults) {
      if (attribute.graph) check_operators(model, *attribute.graph);
    }
  }
  check_types(model.graph);
}

void check_inputs(const Model& model, const Inputs& inputs) {
  std::vector<std::string> names;
  for (const Port& port : model.graph.inputs) names.push_back(port.name);
  for (const auto& [name, value] : inputs) {
    if (std::ranges::count(names, name) == 0)
      fail(ErrorKind::usage, "the model has no input '{}'; it has: {}", name, join(names, ", "));
  }
  std::set<std::string_view> defaults;
  for (const Constant& constant : model.graph.initializers) defaults.insert(constant.name);
  for (const Port& port : model.graph.inputs) {
    if (const auto found = inputs.find(port.name); found != inputs.end()) {
      check_input(port, found->second);
    } else if (!defaults.contains(port.name)) {
      fail(ErrorKind::usage, "the input '{}' is missing", port.name);
    }
  }
}

std::vector<Value> run_model(const Model& model, const Inputs& inputs, const Device& device) {
  check_model(model);
  check_inputs(model, inputs);
  std::vector<Value> ordered;
  for (const Port& port : model.graph.inputs)
    ordered.push_back(inputs.contains(port.name) ? inputs.at(port.name) : Value());
  std::vector<Value> outputs = Interpreter(model, device).run_graph(model.graph, ordered, {.opset = model.opset});
  start_computing(outputs, device);
  return outputs;
}

} // namespace baregpu::onnx
