#include "base/fail.hpp"
#include "base/file.hpp"
#include "cli/device_command.hpp"
#include "runtime/target.hpp"
#include "tensor/onnx/interpreter.hpp"

#include <baregpu/npy.hpp>

#include <nlohmann/json.hpp>

#include <algorithm>

namespace baregpu::cli {
namespace {

/// NAME.npy, with %XX for what a file's name cannot hold. Different names stay different.
std::string file_name_for(const std::string& output) {
  constexpr std::size_t max_name_bytes = 255;
  std::string name;
  for (const char letter : output) {
    const auto code = static_cast<unsigned char>(letter);
    name += letter == '/' || letter == '%' || code < ' ' ? fmt::format("%{:02X}", code) : std::string(1, letter);
  }
  name += ".npy";
  if (name.size() > max_name_bytes)
    fail(ErrorKind::bad_input, "the output '{}' needs a file name of more than {} bytes", output, max_name_bytes);
  return name;
}

/// NumPy has no bf16 or fp8. An f32 holds them exactly.
DType stored_type(DType dtype) {
  return dtype == DType::bf16 || dtype == DType::f8e4m3 || dtype == DType::f8e5m2 ? DType::f32 : dtype;
}

class RunCommand final : public DeviceCommand {
  void declare_more(Arguments& arguments) override {
    arguments.required("model", path_, "An ONNX file");
    arguments.repeated("--input", input_texts_, "NAME=FILE.npy");
    arguments.required("--output-dir", folder_, "Gets NAME.npy for each output");
  }

  void prepare() override {
    if (folder_.empty()) fail(ErrorKind::usage, "--output-dir is empty");
    model_ = onnx::load_model(path_);
    onnx::check_model(model_);
    for (const std::string& text : input_texts_) load_input(text);
    onnx::check_inputs(model_, inputs_);
    for (const onnx::Port& port : model_.graph.outputs)
      output_paths_.push_back(folder_ + '/' + file_name_for(port.name));
    create_directories(folder_);
  }

  void load_input(const std::string& text) {
    std::size_t sign = text.find('=');
    if (sign == std::string::npos) fail(ErrorKind::usage, "--input {}: expected NAME=FILE.npy", text);
    // Both the name and the path may hold the sign.
    for (const onnx::Port& port : model_.graph.inputs) {
      if (text.starts_with(port.name + '=')) sign = std::max(sign, port.name.size());
    }
    const std::string name = text.substr(0, sign);
    if (inputs_.contains(name)) fail(ErrorKind::usage, "the input '{}' is given twice", name);
    HostArray array = load_npy(text.substr(sign + 1));
    inputs_[name] = {array.dtype, array.shape, std::make_shared<const Bytes>(std::move(array.bytes))};
  }

  std::vector<HostArray> compute(const Device& device) {
    const onnx::Inputs inputs = std::move(inputs_);
    std::vector<HostArray> arrays;
    for (onnx::Value& value : onnx::run_model(model_, inputs, device)) {
      const DType dtype = stored_type(value.dtype());
      if (dtype != value.dtype()) value = astype(value.on(device), dtype);
      arrays.push_back({dtype, value.shape(), value.bytes()});
    }
    return arrays;
  }

  void run_on(runtime::Target& target, Output& output) override {
    const Device device = target.boot();
    const std::vector<HostArray> arrays = compute(device);
    device.close();
    Json& written = output.fields()["outputs"] = Json::array();
    for (std::size_t index = 0; index < arrays.size(); ++index) {
      const HostArray& array = arrays[index];
      save_npy(output_paths_[index], array);
      written.push_back({{"name", model_.graph.outputs[index].name}, {"path", output_paths_[index]}});
      output.say("wrote {}: {}{}", output_paths_[index], to_string(array.dtype), onnx::shape_text(array.shape));
    }
  }

  std::string path_;
  std::vector<std::string> input_texts_;
  std::string folder_;

  onnx::Model model_;
  onnx::Inputs inputs_;
  std::vector<std::string> output_paths_;
};

} // namespace

std::unique_ptr<Command> make_run() { return std::make_unique<RunCommand>(); }

} // namespace baregpu::cli
