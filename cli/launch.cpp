#include "base/bits.hpp"
#include "base/fail.hpp"
#include "base/file.hpp"
#include "base/text.hpp"
#include "cli/device_command.hpp"
#include "cli/launch_argument.hpp"
#include "runtime/target.hpp"
#include "tensor/npy.hpp"

#include <baregpu/command_list.hpp>

#include <nlohmann/json.hpp>

#include <unistd.h>

namespace baregpu::cli {
namespace {

using Kind = LaunchArgument::Kind;

Dim3 parse_dimensions(std::string_view option, const std::optional<std::string>& text) {
  std::array<std::uint32_t, 3> sizes{1, 1, 1};
  if (!text) return {};
  const auto pieces = split(*text, ',');
  for (std::size_t axis = 0; axis < pieces.size(); ++axis) {
    const auto size = parse_unsigned(trim(pieces[axis]));
    if (axis >= sizes.size() || !size || *size == 0 || *size > UINT32_MAX) {
      fail(ErrorKind::usage, "{} {}: expected X,Y,Z, each from 1 to {}", option, *text, UINT32_MAX);
    }
    sizes[axis] = low32(*size);
  }
  return {sizes[0], sizes[1], sizes[2]};
}

void require_writable(const std::string& path) {
  const std::size_t slash = path.rfind('/');
  const std::string folder = slash == std::string::npos ? "." : path.substr(0, slash + 1);
  if (::access(folder.c_str(), W_OK) != 0) fail(ErrorKind::io, "cannot write {}: {}", path, describe_errno(errno));
}

class LaunchCommand final : public DeviceCommand {
  void declare_more(Arguments& arguments) override {
    arguments.required("file", path_, "An AMD code object, PTX, or an object file for the cpu");
    arguments.required("--kernel", kernel_name_, "The kernel's name");
    arguments.optional("--grid", grid_text_, "X,Y,Z workgroups (default 1,1,1)");
    arguments.optional("--block", block_text_, "X,Y,Z threads in each (default 1,1,1)");
    arguments.repeated("--arg", argument_texts_, "in:FILE.npy, out:FILE.npy:TYPE:SHAPE or a scalar such as i32:5");
    arguments.number("--shared", shared_bytes_, "Bytes of shared memory beyond what the kernel declares");
    arguments.number("--timeout", timeout_seconds_, "Seconds after which the kernel counts as hung");
  }

  void prepare() override {
    grid_ = parse_dimensions("--grid", grid_text_);
    block_ = parse_dimensions("--block", block_text_);
    if (shared_bytes_ > UINT32_MAX) fail(ErrorKind::usage, "--shared {} is past 32 bits", shared_bytes_);
    if (timeout_seconds_ > 1'000'000) fail(ErrorKind::usage, "--timeout is past the limit of 1000000 seconds");
    program_ = read_file(path_, 256_MiB);
    for (const std::string& text : argument_texts_) {
      arguments_.push_back(parse_launch_argument(text));
      if (arguments_.back().kind == Kind::output) require_writable(arguments_.back().path);
    }
  }

  void run_on(runtime::Target& target, Output& output) override {
    const Device device = target.boot();
    const Kernel kernel = load(device);
    require_matching_arguments(kernel);

    std::vector<Buffer> buffers(arguments_.size());
    std::vector<Operand> operands;
    for (std::size_t index = 0; index < arguments_.size(); ++index) {
      LaunchArgument& argument = arguments_[index];
      if (argument.kind == Kind::scalar) {
        operands.emplace_back(argument.bits);
        continue;
      }
      buffers[index] = device.allocate(tensor::array_bytes(argument.array.dtype, argument.array.shape));
      argument.array.bytes.resize(buffers[index].size());
      buffers[index].write(argument.array.bytes);
      operands.emplace_back(buffers[index]);
    }

    CommandList list;
    list.dispatch(kernel, {{grid_.x, grid_.y, grid_.z}, block_, low32(shared_bytes_)}, operands);
    device.submit(Queue::compute, list);
    wait_for_kernel(device);
    save_outputs(buffers, output);
    device.close();
  }

  Kernel load(const Device& device) const {
    try {
      return device.load(program_, kernel_name_);
    } catch (const Error& error) {
      throw error.within(path_);
    }
  }

  void require_matching_arguments(const Kernel& kernel) const {
    const auto parameters = kernel.parameters();
    // A wrong count gets its message from the dispatch.
    if (parameters.size() != arguments_.size()) return;
    for (std::size_t index = 0; index < parameters.size(); ++index) {
      const bool is_scalar = arguments_[index].kind == Kind::scalar;
      const std::size_t size = is_scalar ? size_of(arguments_[index].array.dtype) : sizeof(std::uint64_t);
      if (size == parameters[index].size && (is_scalar || parameters[index].kind != KernelParameter::Kind::value))
        continue;
      fail(ErrorKind::usage, "--arg {} is a {} of {} bytes, but parameter {} of {} is a {} of {}",
           argument_texts_[index], is_scalar ? "value" : "pointer", size, index + 1, kernel.name(),
           parameters[index].kind == KernelParameter::Kind::pointer ? "pointer" : "value", parameters[index].size);
    }
  }

  void wait_for_kernel(const Device& device) const {
    try {
      device.synchronize(std::chrono::seconds(timeout_seconds_));
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::timeout) throw;
      // Otherwise closing would wait for it all over again.
      device.recover();
      throw error.within(fmt::format("kernel {} did not finish", kernel_name_));
    }
  }

  void save_outputs(const std::vector<Buffer>& buffers, Output& output) {
    output.fields()["outputs"] = Json::array();
    for (std::size_t index = 0; index < arguments_.size(); ++index) {
      LaunchArgument& argument = arguments_[index];
      if (argument.kind != Kind::output) continue;
      buffers[index].read(argument.array.bytes);
      save_npy(argument.path, argument.array);
      output.fields()["outputs"].push_back(argument.path);
      output.say("wrote {}", argument.path);
    }
  }

  std::string path_;
  std::string kernel_name_;
  std::optional<std::string> grid_text_;
  std::optional<std::string> block_text_;
  std::vector<std::string> argument_texts_;
  std::uint64_t shared_bytes_ = 0;
  std::uint64_t timeout_seconds_ = Signal::default_timeout.count();

  Dim3 grid_;
  Dim3 block_;
  Bytes program_;
  std::vector<LaunchArgument> arguments_;
};

} // namespace

std::unique_ptr<Command> make_launch() { return std::make_unique<LaunchCommand>(); }

} // namespace baregpu::cli
