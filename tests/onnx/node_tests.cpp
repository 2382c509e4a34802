// node_tests DEVICE FOLDER...: runs tests of the ONNX standard, and prints "NAME<tab>VERDICT<tab>DETAIL" for each.
#include "base/fail.hpp"
#include "tensor/onnx/interpreter.hpp"

#include <baregpu/open.hpp>

#include <cmath>
#include <cstdio>

using namespace baregpu;

namespace {

void compare(const onnx::Value& actual, const onnx::Value& expected, double relative, double absolute) {
  if (actual.dtype() != expected.dtype() || actual.shape() != expected.shape()) {
    fail(ErrorKind::check_failed, "{}{} instead of {}{}", to_string(actual.dtype()), onnx::shape_text(actual.shape()),
         to_string(expected.dtype()), onnx::shape_text(expected.shape()));
  }
  if (!is_float(actual.dtype())) {
    if (actual.integers() != expected.integers()) fail(ErrorKind::check_failed, "the integers differ");
    return;
  }
  // As in the standard's own runner.
  if (actual.dtype() == DType::bf16) relative = std::max(relative, 0x1p-6);
  const std::vector<double> got = actual.reals();
  const std::vector<double> wanted = expected.reals();
  for (std::size_t i = 0; i < got.size(); ++i) {
    if (got[i] == wanted[i] || (std::isnan(got[i]) && std::isnan(wanted[i]))) continue;
    if (std::isfinite(wanted[i]) && std::abs(got[i] - wanted[i]) <= absolute + (relative * std::abs(wanted[i])))
      continue;
    fail(ErrorKind::check_failed, "element {} is {} instead of {}", i, got[i], wanted[i]);
  }
}

void run_test(const std::string& folder, const Device& device) {
  const onnx::Model model = onnx::load_model(folder + "/model.onnx");
  onnx::check_model(model);
  const auto load = [&](std::string_view kind, std::size_t index) {
    return onnx::Value(onnx::load_constant(fmt::format("{}/{}_{}.pb", folder, kind, index)));
  };
  onnx::Inputs inputs;
  for (std::size_t i = 0; i < model.graph.inputs.size(); ++i) inputs[model.graph.inputs[i].name] = load("input", i);
  const std::vector<onnx::Value> outputs = onnx::run_model(model, inputs, device);
  const std::vector<double> tolerances = load("tolerances", 0).reals();
  for (std::size_t i = 0; i < outputs.size(); ++i)
    compare(outputs[i], load("output", i), tolerances.at(0), tolerances.at(1));
}

} // namespace

int main(int count, char** arguments) {
  if (count < 2) return 2;
  const Device device = open_device(arguments[1]);
  for (const std::string folder : std::span(arguments + 2, count - 2)) {
    std::string verdict = "passed\t";
    try {
      run_test(folder, device);
    } catch (const Error& error) {
      verdict = fmt::format("{}\t{}", to_string(error.kind()), error.what());
    }
    fmt::print("{}\t{}\n", folder.substr(folder.rfind('/') + 1), verdict);
    std::fflush(stdout);
  }
  device.close();
}
