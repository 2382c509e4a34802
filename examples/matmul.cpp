// Multiplies two matrices from .npy files on any device.
//
//     build/examples/matmul a.npy b.npy c.npy --device mock:gfx1100 --print-code

#include <baregpu/jit.hpp>
#include <baregpu/npy.hpp>
#include <baregpu/open.hpp>

#include <cstdio>

namespace {

struct Options {
  std::vector<std::string> files;
  std::string device;
  bool print_code = false;
};

Options parse(std::span<char*> arguments) {
  Options options;
  for (std::size_t i = 1; i < arguments.size(); ++i) {
    const std::string_view argument = arguments[i];
    if (argument == "--device" && i + 1 < arguments.size()) {
      options.device = arguments[++i];
    } else if (argument == "--print-code") {
      options.print_code = true;
    } else {
      options.files.emplace_back(argument);
    }
  }
  if (options.files.size() != 3) {
    throw baregpu::Error(baregpu::ErrorKind::usage, "usage: matmul A.npy B.npy OUT.npy [--device NAME] [--print-code]");
  }
  return options;
}

void multiply(const Options& options) {
  using namespace baregpu;
  const HostArray a = load_npy(options.files[0]);
  const HostArray b = load_npy(options.files[1]);

  const Device device = open_device(options.device);
  const Tensor product = matmul(Tensor::from_bytes(a.bytes, a.shape, a.dtype, device),
                                Tensor::from_bytes(b.bytes, b.shape, b.dtype, device));
  if (options.print_code) std::fputs(explain({&product, 1}, CompilerStage::assembly).c_str(), stdout);
  const HostArray result{product.dtype(), product.shape(), product.to_bytes()};
  device.close();

  save_npy(options.files[2], result);
}

} // namespace

int main(int argc, char** argv) {
  try {
    multiply(parse(std::span(argv, argc)));
  } catch (const baregpu::Error& error) {
    std::fprintf(stderr, "matmul: %s\n", error.what());
    return 1;
  }
}
