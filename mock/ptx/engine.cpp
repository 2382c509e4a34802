// Modules and grids: where variables live, and which blocks run when.
#include "mock/ptx/machine.hpp"

#include <algorithm>
#include <set>

namespace baregpu::mock::ptx {
namespace {

constexpr u64 max_private_bytes = 256_MiB;
constexpr u32 max_shared_bytes = 1_MiB;
constexpr u32 max_threads = 1024;
/// Blocks that wait for each other must be resident together, as far as this much host memory allows.
constexpr u64 max_resident_bytes = 512_MiB;
constexpr u64 max_block_bytes = 1_GiB;
/// A block that has run this long may be waiting without any sign of it.
constexpr s64 steps_per_block_turn = 16'000'000;

u64 bytes_per_block(const Program& program, const Launch& launch) {
  const u64 warps = ceil_div(u64{launch.block[0]} * launch.block[1] * launch.block[2], warp_size);
  const u64 warp_bytes = sizeof(Warp) + (4 * u64{program.register_words}) + (u64{program.frame_size} * warp_size);
  return launch.shared_bytes + (warps * warp_bytes);
}

class RunningGrid final : public Grid {
public:
  RunningGrid(Machine&& machine, std::shared_ptr<Bytes> own) : machine_(std::move(machine)), own_(std::move(own)) {
    const Dim3& grid = machine_.launch.grid;
    total_ = u64{grid[0]} * grid[1] * grid[2];
    shuffle_ = machine_.random.below(shuffled_blocks);
    max_resident_ = std::max<u64>(1, max_resident_bytes / bytes_per_block(machine_.program, machine_.launch));
  }

  Progress run(GlobalMemory& memory, u64 budget) override {
    const s64 given = static_cast<s64>(std::clamp<u64>(budget, 1, INT64_MAX));
    s64 left = given;
    machine_.pages.attach(memory, *own_);
    try {
      while (!fault_ && left > 0 && !is_finished()) advance(left);
    } catch (const Stopped& stopped) {
      fault_ = stopped.fault;
    }
    return {.finished = !fault_ && is_finished(),
            .instructions = static_cast<u64>(given - left),
            .fault = fault_,
            .findings = std::exchange(machine_.findings, {}),
            .traffic = machine_.traffic};
  }

private:
  /// Blocks start nearly in order, as on a card, which kernels that wait for earlier blocks rely on.
  static constexpr u64 shuffled_blocks = 8;

  bool is_finished() const { return resident_.empty() && started_ == total_; }

  void admit() {
    if (!spare_) {
      spare_ = std::make_unique<Block>();
      create_block(*spare_, machine_);
    }
    const Dim3& grid = machine_.launch.grid;
    const u64 index = started_ < align_down(total_, shuffled_blocks) ? started_ ^ shuffle_ : started_;
    ++started_;
    start_block(*spare_, {low32(index % grid[0]), low32(index / grid[0] % grid[1]), low32(index / grid[0] / grid[1])});
    resident_.push_front(std::move(spare_));
  }

  void advance(s64& budget) {
    if (resident_.empty()) admit();
    const s64 before = budget;
    const Turn turn = run_block(*resident_.front(), budget);
    turn_steps_ += before - budget;
    if (turn == Turn::out_of_time && turn_steps_ < steps_per_block_turn) return;
    turn_steps_ = 0;
    std::unique_ptr<Block> block = std::move(resident_.front());
    resident_.pop_front();
    if (turn == Turn::blocked) {
      spare_ = std::move(block);
      stalled_turns_ = 0;
      return;
    }
    resident_.push_back(std::move(block));
    // Another block starts once a good part of the resident ones have had a turn and none has finished.
    if (++stalled_turns_ * 8 < resident_.size() || started_ == total_ || resident_.size() >= max_resident_) return;
    stalled_turns_ = 0;
    admit();
  }

  Machine machine_;
  std::shared_ptr<Bytes> own_;
  std::deque<std::unique_ptr<Block>> resident_;
  std::unique_ptr<Block> spare_;
  std::optional<Fault> fault_;
  u64 total_ = 0;
  u64 started_ = 0;
  u64 shuffle_ = 0;
  u64 max_resident_ = 1;
  u64 stalled_turns_ = 0;
  s64 turn_steps_ = 0;
};

void check_launch(const Launch& launch, const Program& program) {
  const auto [x, y, z] = launch.block;
  if (std::min({x, y, z}) == 0 || std::max({x, y, z}) > max_threads || x * y * z > max_threads) {
    fail(ErrorKind::bad_input, "a block has 1 to {} threads, not {}x{}x{}", max_threads, x, y, z);
  }
  if (launch.grid[0] > INT32_MAX || launch.grid[1] > UINT16_MAX || launch.grid[2] > UINT16_MAX) {
    fail(ErrorKind::bad_input, "a grid has at most {}x{}x{} blocks", INT32_MAX, UINT16_MAX, UINT16_MAX);
  }
  if (launch.parameters.size() < program.parameter_bytes) {
    fail(ErrorKind::bad_input, "{} takes {} bytes of parameters, and was given {}", launch.kernel,
         program.parameter_bytes, launch.parameters.size());
  }
  if (std::max(launch.shared_bytes, program.static_shared_bytes) > max_shared_bytes ||
      bytes_per_block(program, launch) > max_block_bytes) {
    fail(ErrorKind::bad_input, "a block of {} needs more memory than any card has", launch.kernel);
  }
}

class ParsedModule final : public Module {
public:
  explicit ParsedModule(std::string_view text) : text_(text), syntax_(parse(text_)) {}

  std::optional<KernelNeeds> find_kernel(std::string_view name) const override {
    const Kernel* kernel = decoded(name);
    if (kernel == nullptr) return std::nullopt;
    return KernelNeeds{kernel->program.parameter_bytes};
  }

  std::unique_ptr<Grid> start(Launch launch) override {
    Kernel* kernel = decoded(launch.kernel);
    if (kernel == nullptr) fail(ErrorKind::bad_input, "the PTX has no kernel {}", launch.kernel);
    check_launch(launch, kernel->program);
    if (!own_ || launch.variables != given_) place_variables(launch.variables);
    // The assembler drops shared variables that are never read, so the launch may ask for less than the PTX declares.
    const u32 shared_bytes =
        std::max(launch.shared_bytes + kernel->program.reserved_shared_bytes, kernel->program.static_shared_bytes);
    const Random random(launch.seed);
    return std::make_unique<RunningGrid>(
        Machine{syntax_, kernel->program, std::move(launch), addresses_, kernel->texts_used, random, shared_bytes},
        own_);
  }

  std::vector<std::string> approximated() const override {
    std::set<std::string> names;
    for (const auto& [name, kernel] : kernels_) {
      for (std::size_t index = 0; index < kernel.texts_used.size(); ++index) {
        if (kernel.texts_used[index]) names.insert(kernel.program.texts[index]);
      }
    }
    return {names.begin(), names.end()};
  }

private:
  struct Kernel {
    Program program;
    std::vector<bool> texts_used;
  };

  Kernel* decoded(std::string_view name) const {
    const auto index = syntax_.function_indices.find(name);
    if (index == syntax_.function_indices.end()) return nullptr;
    const Function& function = syntax_.functions[index->second];
    if (!function.is_kernel || !function.has_body) return nullptr;
    auto found = kernels_.find(function.name);
    if (found == kernels_.end()) {
      found = kernels_.emplace(function.name, Kernel{decode_kernel(syntax_, function)}).first;
      found->second.texts_used.resize(found->second.program.texts.size());
    }
    return &found->second;
  }

  u64 symbol_address(std::string_view name, u32 line) const {
    if (const auto function = syntax_.function_indices.find(name); function != syntax_.function_indices.end()) {
      return function_window + function->second;
    }
    const auto variable = syntax_.variables.find(name);
    if (variable == syntax_.variables.end() || !addresses_.contains(variable->second)) {
      fail_at(line, "{:.80} is no function, and no .global or .const variable", name);
    }
    return addresses_.at(variable->second);
  }

  /// The engine holds the variables that the loader did not place. It also holds those whose initial value has an
  /// address in it, which may be of a function or of another variable that only the engine has.
  void place_variables(const std::vector<Variable>& given) {
    own_.reset();
    addresses_.clear();
    u64 size = 0;
    for (const Declaration& variable : syntax_.declarations) {
      if (variable.space != Space::global && variable.space != Space::constant) continue;
      const auto placed = std::ranges::find(given, variable.name, &Variable::name);
      const auto is_address = [](const InitialValue& value) { return !value.symbol.empty(); };
      if (placed != given.end() && std::ranges::none_of(variable.initial, is_address)) {
        addresses_[&variable] = placed->address;
        continue;
      }
      size = align_up(size, std::max(variable.alignment, 16U));
      addresses_[&variable] = private_window + size;
      size += variable.size;
      if (size > max_private_bytes) fail_at(variable.line, "variables take over {} MiB", max_private_bytes / 1_MiB);
    }
    auto own = std::make_shared<Bytes>(align_up(size, page_size));
    for (const auto& [variable, address] : addresses_) {
      if (address - private_window >= size) continue;
      for (const InitialValue& value : variable->initial) {
        const u64 base = value.symbol.empty() ? 0 : symbol_address(value.symbol, variable->line);
        const u64 bits = (base + value.bits) >> value.shift;
        const MutableBytes to =
            slice(MutableBytes(*own), address - private_window + value.offset, variable->type.bytes());
        std::memcpy(to.data(), &bits, std::min(to.size(), sizeof bits));
      }
    }
    own_ = std::move(own);
    given_ = given;
  }

  std::string text_;
  Syntax syntax_;
  mutable std::map<std::string_view, Kernel> kernels_;
  std::vector<Variable> given_;
  std::map<const Declaration*, u64> addresses_;
  std::shared_ptr<Bytes> own_;
};

} // namespace

std::unique_ptr<Module> load_module(std::string_view text) { return std::make_unique<ParsedModule>(text); }

} // namespace baregpu::mock::ptx
