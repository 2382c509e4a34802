#include "drivers/cpu/queue.hpp"

#include "base/bits.hpp"
#include "base/fail.hpp"

#include <algorithm>

namespace baregpu::cpu {
namespace {

using hcq::Encoding;
using hcq::Value;

/// A command's first word holds its length in words above its opcode. Addresses take two words.
enum class Opcode : std::uint8_t { poll_equal, poll_at_least, store, timestamp, dispatch, copy };
constexpr std::size_t dispatch_header_words = 7;
constexpr std::size_t argument_limit = 1 << 16;

void begin(Encoding& out, Opcode opcode, std::size_t length) {
  out.word(low32(length << 8) | static_cast<std::uint32_t>(opcode));
}
Opcode opcode_of(std::uint32_t header) { return static_cast<Opcode>(header & 0xff); }
std::size_t length_of(std::uint32_t header) { return header >> 8; }

std::uint64_t number_at(std::span<const std::uint32_t> command, std::size_t index) {
  return join32(command[index + 1], command[index]);
}
template <typename T> T* pointer_at(std::span<const std::uint32_t> command, std::size_t index) {
  return reinterpret_cast<T*>(number_at(command, index));
}

// UBSan would look for a type signature before the code, which a loaded kernel does not have.
#ifdef __clang__
[[clang::no_sanitize("function")]]
#endif
void call(HostKernel::Function function, const std::uint64_t* arguments, Dim3 group, std::byte* shared) {
  function(arguments, group.x, group.y, group.z, shared);
}

} // namespace

void HostQueue::poll(Encoding& out, Value address, Value value, hcq::Compare compare) {
  begin(out, compare == hcq::Compare::equal ? Opcode::poll_equal : Opcode::poll_at_least, 4);
  out.address(address);
  out.word(value);
}

void HostQueue::release(Encoding& out, Value address, Value value, bool /*interrupt*/) {
  begin(out, Opcode::store, 4);
  out.address(address);
  out.word(value);
}

void HostQueue::timestamp(Encoding& out, Value address) {
  begin(out, Opcode::timestamp, 3);
  out.address(address);
}

void HostQueue::dispatch(Encoding& out, const hcq::Dispatch& dispatch) {
  const auto& kernel = static_cast<const HostKernel&>(dispatch.kernel);
  if (dispatch.block.x != 1 || dispatch.block.y != 1 || dispatch.block.z != 1) {
    fail(ErrorKind::usage, "a block on the cpu has one thread, but {} was given {},{},{}", kernel.name,
         dispatch.block.x, dispatch.block.y, dispatch.block.z);
  }
  if (dispatch.shared_bytes > max_shared_bytes || dispatch.arguments.size() > argument_limit) {
    fail(ErrorKind::usage, "{} is past the cpu's limits of {} bytes of shared memory and {} arguments", kernel.name,
         max_shared_bytes, argument_limit);
  }
  // Grown here, so that running never allocates.
  const std::uint64_t shared_size = align_up(dispatch.shared_bytes, 4_KiB) * threads_.thread_count();
  if (shared_size > (shared_ ? shared_->bytes().size() : 0)) shared_.emplace(shared_size);
  if (arguments_.size() < dispatch.arguments.size()) arguments_.resize(dispatch.arguments.size());

  begin(out, Opcode::dispatch, dispatch_header_words + (2 * dispatch.arguments.size()));
  out.address({reinterpret_cast<std::uintptr_t>(&kernel)});
  for (const Value& count : dispatch.grid) out.word(count);
  out.word(dispatch.shared_bytes);
  for (const Value& argument : dispatch.arguments) out.address(argument);
}

void HostQueue::copy(Encoding& out, Value destination, Value source, std::uint64_t size) {
  begin(out, Opcode::copy, 7);
  out.address(destination);
  out.address(source);
  out.address({size});
}

void HostQueue::submit(Words words, std::uint64_t /*address*/) {
  if (parked_.empty()) words = words.subspan(run(words));
  if (!words.empty()) {
    Parked& parked = parked_.emplace_back(Parked{{words.begin(), words.end()}});
    for (; !words.empty(); words = words.subspan(length_of(words[0]))) {
      if (opcode_of(words[0]) != Opcode::dispatch) continue;
      parked.kernels.push_back(pointer_at<const HostKernel>(words, 1)->shared_from_this());
    }
  }
  resume_all_();
}

bool HostQueue::resume() {
  bool ran = false;
  for (; !parked_.empty(); parked_.pop_front()) {
    Parked& parked = parked_.front();
    const std::size_t count = run(Words(parked.words).subspan(parked.done));
    ran |= count > 0;
    parked.done += count;
    if (parked.done < parked.words.size()) break;
  }
  return ran;
}

std::size_t HostQueue::run(Words words) {
  std::size_t done = 0;
  while (done < words.size()) {
    const Words command = words.subspan(done, length_of(words[done]));
    switch (opcode_of(command[0])) {
    case Opcode::poll_equal:
      if (*pointer_at<std::uint32_t>(command, 1) != command[3]) return done;
      break;
    case Opcode::poll_at_least:
      if (*pointer_at<std::uint32_t>(command, 1) < command[3]) return done;
      break;
    case Opcode::store: *pointer_at<std::uint32_t>(command, 1) = command[3]; break;
    case Opcode::timestamp: *pointer_at<std::uint64_t>(command, 1) = host_clock().now().count(); break;
    case Opcode::dispatch: run_dispatch(command); break;
    case Opcode::copy: run_copy(command); break;
    }
    done += command.size();
  }
  return done;
}

void HostQueue::run_dispatch(Words command) {
  const HostKernel::Function function = pointer_at<const HostKernel>(command, 1)->function();
  const std::uint32_t width = command[3];
  const std::uint32_t height = command[4];
  const std::uint64_t count = std::uint64_t{width} * height * command[5];
  const std::uint64_t shared_stride = align_up(command[6], 4_KiB);
  std::byte* shared = shared_ ? shared_->bytes().data() : nullptr;
  for (std::size_t index = dispatch_header_words; index < command.size(); index += 2) {
    arguments_[(index - dispatch_header_words) / 2] = number_at(command, index);
  }
  const std::uint64_t* arguments = arguments_.data();
  if (count <= 1) {
    if (count == 1) call(function, arguments, {0, 0, 0}, shared);
    return;
  }
  threads_.run(count, [&](unsigned thread, std::uint64_t first, std::uint64_t end) {
    std::uint32_t x = low32(first % width);
    std::uint32_t y = low32(first / width % height);
    std::uint32_t z = low32(first / width / height);
    for (std::uint64_t index = first; index < end; ++index) {
      call(function, arguments, {x, y, z}, shared + (thread * shared_stride));
      if (++x < width) continue;
      x = 0;
      if (++y < height) continue;
      y = 0;
      ++z;
    }
  });
}

void HostQueue::run_copy(Words command) {
  constexpr std::uint64_t piece = 1_MiB;
  const std::uint64_t size = number_at(command, 5);
  threads_.run(ceil_div(size, piece), [&](unsigned /*thread*/, std::uint64_t first, std::uint64_t end) {
    const std::uint64_t offset = first * piece;
    std::memmove(pointer_at<std::byte>(command, 1) + offset, pointer_at<const std::byte>(command, 3) + offset,
                 std::min(end * piece, size) - offset);
  });
}

} // namespace baregpu::cpu
