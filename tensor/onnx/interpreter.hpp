#pragma once

#include "tensor/onnx/value.hpp"

namespace baregpu::onnx {

using Inputs = std::map<std::string, Value>;

/// Refuses an operator or a declared type that is not supported, by the operator's name. Needs no device.
void check_model(const Model& model);
/// Refuses inputs that are missing, unknown, or not of the declared type and shape.
void check_inputs(const Model& model, const Inputs& inputs);
/// Makes both checks and starts the computation. The results are in the order of the graph's outputs.
std::vector<Value> run_model(const Model& model, const Inputs& inputs, const Device& device);

} // namespace baregpu::onnx
