// Trains a small convolutional network on Fashion-MNIST (Debian's dataset-fashion-mnist).
//
//   fashion_mnist [--data DIR] [--epochs N] [--batch N] [--steps N] [DEVICE...]
//
// Each batch is shared among the devices, and among the ranks when it runs under mpirun. With --steps it stops after
// that many, printing each loss, and tests nothing.
#include <baregpu/autograd.hpp>
#include <baregpu/distributed.hpp>
#include <baregpu/jit.hpp>
#include <baregpu/nn.hpp>
#include <baregpu/open.hpp>
#include <baregpu/random.hpp>

#include <zlib.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <deque>
#include <map>
#include <numeric>
#include <random>

using namespace baregpu;

namespace {

constexpr std::int64_t side = 28;
constexpr std::int64_t pixels = side * side;

struct Network {
  explicit Network(Tensor key)
      : first(key, 1, 16, {3, 3}), second(key, 16, 32, {3, 3}), hidden(key, 32 * 5 * 5, 128), classes(key, 128, 10) {}

  Tensor operator()(const Tensor& images) const {
    Tensor x = contiguous((images / 255 - 0.286) / 0.353);
    x = relu(max_pool(first(x), {2, 2}));
    x = relu(max_pool(second(x), {2, 2}));
    return classes(relu(hidden(flatten(x, 1))));
  }

  nn::Variables parameters() { return nn::parameters_of(first, second, hidden, classes); }

  nn::Conv first;
  nn::Conv second;
  nn::Linear hidden;
  nn::Linear classes;
};

/// One device's copy of the network. All start alike and take the same steps.
struct Replica {
  explicit Replica(const Device& device) : network(rng::key(1, device)), optimizer(network.parameters(), 0) {}

  Network network;
  nn::AdamW optimizer;
};

std::vector<std::uint8_t> read_idx(const std::string& path, std::size_t header_size, std::size_t size) {
  std::vector<std::uint8_t> bytes(header_size + size);
  gzFile file = gzopen(path.c_str(), "rb");
  const bool is_whole = file != nullptr && gzfread(bytes.data(), bytes.size(), 1, file) == 1;
  gzclose(file);
  if (!is_whole) throw Error(ErrorKind::io, "cannot read " + path + ": install dataset-fashion-mnist, or give --data");
  bytes.erase(bytes.begin(), bytes.begin() + static_cast<std::ptrdiff_t>(header_size));
  return bytes;
}

struct Examples {
  Examples(const std::string& prefix, std::size_t count)
      : images(read_idx(prefix + "-images-idx3-ubyte.gz", 16, count * pixels)),
        labels(read_idx(prefix + "-labels-idx1-ubyte.gz", 8, count)), order(count) {
    std::iota(order.begin(), order.end(), 0);
  }

  /// The images and the labels of `count` examples.
  std::vector<Tensor> batch(std::int64_t first, std::int64_t count, const Device& device) const {
    std::vector<std::uint8_t> some_images;
    std::vector<std::uint8_t> some_labels;
    for (const std::int64_t index : std::span(order).subspan(first, count)) {
      some_images.insert(some_images.end(), images.begin() + (index * pixels), images.begin() + ((index + 1) * pixels));
      some_labels.push_back(labels[index]);
    }
    return {Tensor::from(some_images, {count, 1, side, side}, device), Tensor::from(some_labels, {count}, device)};
  }

  std::vector<std::uint8_t> images;
  std::vector<std::uint8_t> labels;
  std::vector<std::int64_t> order;
};

class Trainer {
public:
  Trainer(const std::vector<Device>& devices, std::int64_t ranks) : ranks_(ranks) {
    nn::Variables state;
    for (const Device& device : devices) {
      for (Tensor* variable : replicas_.emplace_back(device).optimizer.state()) state.push_back(variable);
    }
    // MPI runs between the two, on the host.
    differentiate_.emplace([this](std::span<const Tensor> batches) { return differentiate(batches); }, state);
    update_.emplace([this](std::span<const Tensor> gradients) { return update(gradients); }, state);
  }

  const Network& network() const { return replicas_[0].network; }

  /// Takes images and labels for each device in turn, and gives the loss.
  float step(const std::vector<Tensor>& batches, double learning_rate) {
    std::vector<Tensor> sums = (*differentiate_)(batches);
    if (ranks_ > 1) std::ranges::transform(sums, sums.begin(), mpi::all_reduce);
    for (Replica& replica : replicas_) replica.optimizer.set_learning_rate(learning_rate);
    (*update_)(sums);
    return sums.back().item<float>();
  }

private:
  /// For each parameter and then for the loss, the mean over the devices, on each of them.
  std::vector<Tensor> differentiate(std::span<const Tensor> batches) {
    const auto share = 1.0 / static_cast<double>(ranks_ * replicas_.size());
    std::vector<std::vector<Tensor>> parts;
    for (std::size_t index = 0; index < replicas_.size(); ++index) {
      Network& network = replicas_[index].network;
      const auto loss = [&] {
        return share * nn::cross_entropy(network(batches[2 * index]), batches[(2 * index) + 1]);
      };
      auto [value, results] = value_and_grad(loss, network.parameters());
      results.push_back(value);
      parts.resize(results.size());
      for (std::size_t result = 0; result < results.size(); ++result) parts[result].push_back(results[result]);
    }
    std::vector<Tensor> sums;
    for (const std::vector<Tensor>& each : parts) std::ranges::copy(all_reduce(each), std::back_inserter(sums));
    return sums;
  }

  std::vector<Tensor> update(std::span<const Tensor> sums) {
    const std::size_t count = replicas_.size();
    for (std::size_t index = 0; index < count; ++index) {
      std::vector<Tensor> gradients;
      for (std::size_t at = index; at < sums.size() - count; at += count) gradients.push_back(sums[at]);
      replicas_[index].optimizer.step(gradients);
    }
    return {};
  }

  std::int64_t ranks_;
  std::deque<Replica> replicas_;
  std::optional<Jit> differentiate_;
  std::optional<Jit> update_;
};

void show_progress(std::int64_t step, std::int64_t steps, float loss) {
  constexpr int width = 40;
  const std::string bar(width * step / steps, '#');
  std::fprintf(stderr, "\r[%-*s] %ld/%ld  loss %.3f%s", width, bar.c_str(), step, steps, loss,
               step == steps ? "\n" : "");
}

double accuracy(const Network& network, const Examples& tests, const Device& device) {
  constexpr std::int64_t batch = 250;
  std::int64_t right = 0;
  for (std::int64_t first = 0; first < std::ssize(tests.order); first += batch) {
    const std::vector<Tensor> some = tests.batch(first, batch, device);
    right += sum(equal(argmax(network(some[0])), some[1])).item<std::int64_t>();
  }
  return static_cast<double>(right) / static_cast<double>(tests.order.size());
}

void train(std::map<std::string, std::string>& options, const std::vector<Device>& devices) {
  const auto number = [&](const char* name) { return std::strtoll(options[name].c_str(), nullptr, 10); };
  // Open MPI's and MPICH's launchers each set one of these.
  const bool has_ranks = std::getenv("OMPI_COMM_WORLD_SIZE") != nullptr || std::getenv("PMI_SIZE") != nullptr;
  const std::int64_t ranks = has_ranks ? mpi::size() : 1;
  const std::int64_t rank = has_ranks ? mpi::rank() : 0;
  Examples examples(options["--data"] + "/train", 60'000);
  const std::int64_t batch = number("--batch");
  const std::int64_t share = batch / (ranks * std::ssize(devices));
  if (share < 1 || batch > std::ssize(examples.order) || share * ranks * std::ssize(devices) != batch) {
    throw Error(ErrorKind::usage, "--batch must be at most 60000, and divide evenly among the devices and ranks");
  }

  const std::int64_t steps_per_epoch = std::ssize(examples.order) / batch;
  const std::int64_t steps = number("--epochs") * steps_per_epoch;
  const std::int64_t limit = number("--steps");
  Trainer trainer(devices, ranks);
  std::mt19937 shuffler(1); // NOLINT(bugprone-random-generator-seed): every rank needs the same order.
  for (std::int64_t step = 0; step < (limit > 0 ? std::min(limit, steps) : steps); ++step) {
    if (step % steps_per_epoch == 0) std::ranges::shuffle(examples.order, shuffler);
    std::vector<Tensor> batches;
    std::int64_t first = (step % steps_per_epoch * batch) + (rank * batch / ranks);
    for (const Device& device : devices) {
      std::ranges::copy(examples.batch(first, share, device), std::back_inserter(batches));
      first += share;
    }
    const float loss = trainer.step(batches, 3e-3 * static_cast<double>(steps - step) / static_cast<double>(steps));
    if (rank == 0 && limit > 0) std::printf("loss %.7f\n", loss);
    if (rank == 0 && limit == 0) show_progress(step + 1, steps, loss);
  }
  if (rank != 0 || limit > 0) return;
  std::printf("test accuracy %.2f%%\n",
              100 * accuracy(trainer.network(), {options["--data"] + "/t10k", 10'000}, devices[0]));
}

} // namespace

int main(int argc, char** argv) {
  std::map<std::string, std::string> options{
      {"--data", "/usr/share/datasets/fashion-mnist"}, {"--epochs", "2"}, {"--batch", "96"}, {"--steps", "0"}};
  std::vector<std::string> names;
  for (int index = 1; index < argc; ++index) {
    if (const auto option = options.find(argv[index]); option != options.end() && index + 1 < argc) {
      option->second = argv[++index];
    } else {
      names.emplace_back(argv[index]);
    }
  }
  if (names.empty()) names.emplace_back();
  try {
    const std::vector<Device> devices = open_devices(names);
    train(options, devices);
    for (const Device& device : devices) device.close();
  } catch (const Error& error) {
    std::fprintf(stderr, "fashion_mnist: %s\n", error.what());
    return 1;
  }
}
