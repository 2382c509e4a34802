// Command streams for a booted mock: the driver's own packets, damaged or not, and made-up packets and shader code.
#include "base/bits.hpp"
#include "base/log.hpp"
#include "fuzz/device/liar.hpp"
#include "fuzz/device/programs.hpp"
#include "fuzz/device/targets.hpp"
#include "fuzz/input.hpp"
#include "hcq/access.hpp"
#include "hcq/engine.hpp"
#include "hw/amd/pm4.hpp"
#include "hw/amd/sdma_packets.hpp"
#include "hw/nv/methods.hpp"
#include "runtime/target.hpp"

#include <algorithm>
#include <numeric>

namespace baregpu::fuzz {
namespace {

/// Record::kind modulo 16.
enum class CommandRecord : std::uint8_t {
  // What the driver encodes.
  move,
  release,
  poll,
  timestamp,
  barrier,
  // Words of the input's own.
  header,
  word,
  address,
  zeros,
  bit,
  // Damage to what has been encoded so far: the ring's words, or the data that they point to.
  edit_words,
  edit_data,
  /// Ends a submission, and names the queue of the next.
  submit,
  // These apply to the kernel, wherever they stand.
  shader_words,
  edit_kernel,
  private_memory,
};
constexpr std::size_t command_record_kinds = 16;

constexpr std::string_view chips[] = {"gfx1100", "gfx1201", "gfx942", "ad102", "gb202",
                                      "gfx1200", "gfx950",  "ga102",  "gh100"};
constexpr std::uint64_t arena_size = 16_KiB;
constexpr std::size_t aql_packet_words = 16;
constexpr std::size_t most_submissions = 4;

/// A stream may rightly ask for hours of work. These bound it: each step of the mock does little and takes long,
/// and the wait ends after a few hundred of them.
constexpr std::string_view slow_steps = ",fault=slow@500";
constexpr std::string_view short_steps = ",fault=endless-after@200";
constexpr Duration command_patience = 30ms;

CommandRecord kind_of(const Record& record) { return static_cast<CommandRecord>(record.kind % command_record_kinds); }

class CommandRun : Pinned {
public:
  explicit CommandRun(ByteView input) : records_(records_of(input)), device_(boot(Input(input).pick(chips))) {}

  void run() {
    load_kernel();
    for (const Buffer& arena : arenas_) arena.write(Bytes(arena_size));
    device_.synchronize();

    std::span<const Record> rest = records_;
    Queue queue = Queue::compute;
    for (std::size_t count = 0; count < most_submissions; ++count) {
      const auto end = std::ranges::find(rest, CommandRecord::submit, kind_of);
      submit(queue, {rest.begin(), end});
      if (end == rest.end()) break;
      queue = end->how % 2 == 0 ? Queue::compute : Queue::copy;
      rest = {end + 1, rest.end()};
    }
    try {
      device_.synchronize(command_patience);
    } catch (const Error& error) {
      log(LogLevel::info, "the stream ended with {}: {}", to_string(error.kind()), error.what());
      device_.recover();
    }
  }

private:
  Device boot(std::string_view chip) {
    const bool is_amd = chip.starts_with("gfx");
    const auto target = runtime::Target::find(fmt::format("mock:{}{}{}", chip, slow_steps, is_amd ? short_steps : ""));
    auto function = target->open_function();
    const bus::BusLimits limits = function->limits();
    return target->boot(with_lies(std::move(function), liar_, limits));
  }

  void load_kernel() {
    KernelTraits traits;
    for (const Record& each : records_) {
      if (kind_of(each) == CommandRecord::private_memory) traits.private_bytes = 4 * small_number(each.where);
      if (kind_of(each) == CommandRecord::edit_kernel)
        liar_.add(Subject::upload, {.how = each.how, .word = each.word, .value = each.value});
      if (kind_of(each) != CommandRecord::shader_words) continue;
      traits.more_code.push_back(each.value);
      if (each.how % 4 >= 1) traits.more_code.push_back((std::uint32_t{each.word} << 16) | each.when);
      if (each.how % 4 == 3) traits.more_code.push_back(each.where);
    }
    try {
      kernel_ = device_.load(make_program(device_.info(), traits), kernel_name);
    } catch (const Error& error) {
      // Without NVIDIA's assembler, the other commands are still worth running.
      if (error.kind() != ErrorKind::unsupported) throw;
    }
  }

  void submit(Queue queue, std::span<const Record> records) {
    if (records.empty()) return;
    hcq::Engine& engine = *hcq::Access::inner(device_);
    engine.call([&] {
      engine.queue(queue).submit_raw([&](hcq::QueueBackend& backend, hcq::Encoding& out) {
        for (const Record& each : records) {
          if (kind_of(each) > CommandRecord::barrier) {
            add_own(queue, each, out);
            continue;
          }
          finish_packet(queue, out);
          add_drivers(queue, each, backend, out);
        }
        finish_packet(queue, out);
      });
    });
  }

  bool takes_aql(Queue queue) const {
    return queue == Queue::compute && device_.info().architecture.starts_with("gfx9");
  }

  /// An AQL ring holds whole packets only.
  void finish_packet(Queue queue, hcq::Encoding& out) const {
    while (takes_aql(queue) && out.words().size() % aql_packet_words != 0) out.word(0);
  }

  hcq::Value address(std::uint16_t code) const { return {arenas_[code >> 15].address() + (code % arena_size)}; }

  void add_drivers(Queue queue, const Record& each, hcq::QueueBackend& backend, hcq::Encoding& out) const {
    switch (kind_of(each)) {
    case CommandRecord::release: backend.release(out, address(each.where), {each.value}, each.how % 2 != 0); break;
    case CommandRecord::poll: backend.poll(out, address(each.where), {each.value}, hcq::Compare::equal); break;
    case CommandRecord::timestamp: backend.timestamp(out, address(each.where)); break;
    case CommandRecord::barrier: backend.barrier(out); break;
    default:
      if (queue == Queue::copy) {
        backend.copy(out, address(each.where), address(each.when), 1 + small_number(each.word));
      } else if (kernel_) {
        backend.dispatch(out, {.kernel = *hcq::Access::inner(*kernel_),
                               .grid = {{{1 + rare_number(each.when)}, {1}, {1}}},
                               .block = {1U + each.how},
                               .arguments = std::array{address(each.where)}});
      }
    }
  }

  /// For the opcode or method `where`, with `when` words to follow.
  std::uint32_t header(Queue queue, const Record& each) const {
    using namespace hw::nv;
    const std::uint32_t count = each.when % 16;
    if (device_.info().kind == DeviceKind::nvidia) {
      return NVC56F_DMA_INCR_OPCODE.make(NVC56F_DMA_INCR_OPCODE_VALUE) | NVC56F_DMA_INCR_COUNT.make(count) |
             NVC56F_DMA_INCR_SUBCHANNEL.make(each.how % 8) | NVC56F_DMA_INCR_ADDRESS.make(each.where % 1024);
    }
    if (queue == Queue::copy || takes_aql(queue)) return (each.where & 0xf) | (each.value << 16);
    return hw::amd::pm4::gfx10::PACKET3(each.where & 0xff, count);
  }

  void add_own(Queue queue, const Record& each, hcq::Encoding& out) const {
    const MutableBytes words = std::as_writable_bytes(out.words());
    switch (kind_of(each)) {
    case CommandRecord::header: out.word(header(queue, each)); break;
    case CommandRecord::word: out.word(each.value); break;
    case CommandRecord::address:
      // NVIDIA's methods take the high half first.
      out.word(address(each.where), each.how % 2 == 0 ? hcq::Placement{} : hcq::high_word);
      out.word(address(each.where), each.how % 2 == 0 ? hcq::high_word : hcq::Placement{});
      break;
    case CommandRecord::zeros:
      for (unsigned count = 0; count <= each.how % 4U; ++count) out.word(0);
      break;
    case CommandRecord::edit_words: apply_edit(each, words); break;
    case CommandRecord::edit_data: apply_edit(each, out.data()); break;
    case CommandRecord::bit: out.word(1U << (each.value % 32)); break;
    default: break;
    }
  }

  std::vector<Record> records_;
  Liar liar_;
  Device device_;
  std::array<Buffer, 2> arenas_{device_.allocate(arena_size, Memory::visible),
                                device_.allocate(arena_size, Memory::host)};
  std::optional<Kernel> kernel_;
};

/// A packet for each opcode that our driver never sends, with operands that make sense.
std::vector<Record> other_packets(Queue queue) {
  using namespace hw::amd::pm4::gfx10;
  const auto header = [](std::uint32_t opcode, std::uint16_t count = 0) {
    return record(CommandRecord::header, {.where = static_cast<std::uint16_t>(opcode), .when = count});
  };
  const auto word = [](std::uint32_t value) { return record(CommandRecord::word, {.value = value}); };
  const Record address = record(CommandRecord::address, {.where = 64});
  if (queue == Queue::compute) {
    return {header(PACKET3_WRITE_DATA, 3),
            word(WRITE_DATA_DST_SEL(5)),
            address,
            word(1),
            header(PACKET3_COPY_DATA, 4),
            word(0x202),
            address,
            address,
            header(PACKET3_DMA_DATA, 5),
            word(0),
            address,
            address,
            word(16)};
  }
  using namespace hw::amd::sdma_packets::v6;
  return {record(CommandRecord::submit, {.how = 1}),
          header(SDMA_OP_WRITE),
          address,
          word(0),
          word(1),
          header(SDMA_OP_CONST_FILL),
          address,
          word(1),
          word(63)};
}

} // namespace

std::vector<Bytes> command_seeds() {
  const std::array compute{record(CommandRecord::barrier), record(CommandRecord::move),
                           record(CommandRecord::poll, {.where = 8}), record(CommandRecord::release),
                           record(CommandRecord::timestamp)};
  const std::array copy{record(CommandRecord::submit, {.how = 1}), record(CommandRecord::move, {.when = 0x8000}),
                        record(CommandRecord::poll), record(CommandRecord::release), record(CommandRecord::timestamp)};
  // v_mov_b32 v2, 0, which is the same on all three generations.
  const Record instruction = record(CommandRecord::shader_words, {.value = 0x7e040280});
  const std::array shader{record(CommandRecord::barrier), record(CommandRecord::move, {.how = 63}), instruction,
                          instruction, instruction};
  const std::array image{record(CommandRecord::barrier), record(CommandRecord::move),
                         record(CommandRecord::edit_kernel)};

  std::vector<Bytes> seeds;
  for (std::size_t chip = 0; chip < 5; ++chip) {
    seeds.push_back(make_input(chip, compute));
    if (chip != 1) seeds.push_back(make_input(chip, copy));
    seeds.push_back(chips[chip].starts_with("gfx") ? make_input(chip, shader) : make_input(chip, image));
  }
  for (const Queue queue : {Queue::compute, Queue::copy}) seeds.push_back(make_input(0, other_packets(queue)));
  return seeds;
}

void mutate_commands(Bytes& input, Random& random) {
  // A mock stops at the first bad packet, so damage to good ones gets furthest.
  std::vector<std::uint8_t> kinds(command_record_kinds);
  std::iota(kinds.begin(), kinds.end(), 0);
  for (const CommandRecord kind : {CommandRecord::edit_words, CommandRecord::edit_data, CommandRecord::shader_words}) {
    kinds.insert(kinds.end(), 5, static_cast<std::uint8_t>(kind));
  }
  mutate_records(input, random, kinds, 16);
}

void run_commands(ByteView input) { CommandRun(input).run(); }

} // namespace baregpu::fuzz
