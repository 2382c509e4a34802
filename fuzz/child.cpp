#include "fuzz/child.hpp"

#include "base/bits.hpp"
#include "base/fail.hpp"
#include "base/socket.hpp"
#include "base/text.hpp"
#include "fuzz/scratch.hpp"

#include <fcntl.h>
#include <malloc.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>

namespace baregpu::fuzz {
namespace {

constexpr int waiting_factor = 6;
constexpr std::size_t longest_output = 8_KiB;

/// What the child has done so far. The input that it is running follows in the same memory.
struct ChildProgress {
  std::uint64_t runs = 0;
  std::uint64_t accepted = 0;
  std::size_t input_size = 0;
  bool has_finished = false;
  std::optional<Failure> failure;
  std::array<char, 1024> message{};
};

/// Memory that a forked child shares, and that so outlasts its crash.
class Shared : Pinned {
public:
  explicit Shared(std::size_t max_size)
      : size_(sizeof(ChildProgress) + max_size),
        memory_(::mmap(nullptr, size_, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0)) {
    if (memory_ == MAP_FAILED) throw std::bad_alloc();
    new (memory_) ChildProgress;
  }
  ~Shared() { ::munmap(memory_, size_); }

  ChildProgress& progress() const { return *static_cast<ChildProgress*>(memory_); }
  MutableBytes input() const {
    return slice(MutableBytes(static_cast<std::byte*>(memory_), size_), sizeof(ChildProgress), progress().input_size);
  }

private:
  std::size_t size_;
  void* memory_;
};

void set_timer(auto which, Duration time) {
  const itimerval value{.it_value = {time / 1s, (time % 1s) / 1us}};
  ::setitimer(which, &value, nullptr);
}

/// glibc counts the few small blocks that it keeps for each thread as in use. Full, they always count the same.
void fill_allocator_cache() {
  for (std::size_t size = 24; size <= 1032; size += 16) {
    std::array<void*, 12> blocks{};
    for (void*& block : blocks) block = ::operator new(size);
    for (void* block : blocks) ::operator delete(block);
  }
}

/// Rises with the bytes that are allocated and with the descriptors that are open.
std::uint64_t resources_held() {
  fill_allocator_cache();
  const struct mallinfo2 heap = ::mallinfo2();
  const FileDescriptor lowest_free(::dup(STDERR_FILENO));
  return heap.uordblks + heap.hblkhd + (static_cast<std::uint64_t>(lowest_free.get()) << 32);
}

class Child {
public:
  Child(const Target& target, const Limits& limits, const Shared& shared)
      : target_(target), limits_(limits), shared_(shared), progress_(shared.progress()) {}

  [[noreturn]] void run_all(const InputSource& next) {
    try {
      bool was_accepted = false;
      while (const std::optional<Bytes> input = next(was_accepted)) {
        progress_.input_size = input->size();
        std::ranges::copy(*input, shared_.input().begin());
        ++progress_.runs;
        const std::uint64_t held = resources_held();
        was_accepted = run(*input);
        progress_.accepted += was_accepted ? 1 : 0;
        if (resources_held() > held) check_for_leak(*input);
      }
    } catch (const std::bad_alloc&) {
      end_with(Failure::memory, "an allocation failed");
    } catch (const std::exception& error) {
      end_with(Failure::exception, error.what());
    } catch (...) {
      end_with(Failure::exception, "an exception of an unknown type");
    }
    progress_.has_finished = true;
    ::_exit(0);
  }

private:
  [[noreturn]] void end_with(Failure failure, std::string_view message) {
    progress_.failure = failure;
    message.copy(progress_.message.data(), progress_.message.size() - 1);
    ::_exit(1);
  }

  bool run(ByteView input) {
    // Only this input's output is of interest.
    if (::lseek(STDERR_FILENO, 0, SEEK_CUR) > 0 && ::ftruncate(STDERR_FILENO, 0) == 0)
      ::lseek(STDERR_FILENO, 0, SEEK_SET);
    set_timer(ITIMER_PROF, limits_.time);
    set_timer(ITIMER_REAL, waiting_factor * limits_.time);
    const bool was_accepted = accepts(target_, input);
    rusage usage{};
    ::getrusage(RUSAGE_SELF, &usage);
    if (usage.ru_maxrss * 1_KiB > limits_.memory) {
      end_with(Failure::memory, fmt::format("it took more than {}", format_size(limits_.memory)));
    }
    return was_accepted;
  }

  /// A cache fills up and stays full. A leak goes on growing as the input is run again.
  void check_for_leak(ByteView input) {
    for (const int repeats : {1, 2, 4, 8}) {
      const std::uint64_t held = resources_held();
      for (int repeat = 0; repeat < repeats; ++repeat) run(input);
      if (resources_held() <= held) return;
    }
    end_with(Failure::leak, "each run leaves memory allocated or a descriptor open");
  }

  const Target& target_;
  const Limits& limits_;
  const Shared& shared_;
  ChildProgress& progress_;
};

void prepare_child(int output) {
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  const rlimit no_core{};
  ::setrlimit(RLIMIT_CORE, &no_core);
  for (const int number : {SIGABRT, SIGALRM, SIGBUS, SIGFPE, SIGILL, SIGPROF, SIGSEGV}) std::signal(number, SIG_DFL);
  sigset_t none;
  ::sigemptyset(&none);
  ::sigprocmask(SIG_SETMASK, &none, nullptr);
  ::dup2(output, STDERR_FILENO);
}

/// The mocks reserve far more addresses than they use, so no limit of the kernel's would do.
std::uint64_t resident_bytes(int process) {
  const Bytes text = read_file(fmt::format("/proc/{}/statm", process), 1_KiB);
  return parse_unsigned(split(as_text(text), ' ').at(1)).value_or(0) * ::sysconf(_SC_PAGESIZE);
}

/// False if the process had to be killed.
bool stays_within(int process, std::uint64_t memory) {
  const FileDescriptor ended = watch_process(process);
  while (ended && !wait_for_descriptor(ended.get(), POLLIN, 50ms)) {
    if (resident_bytes(process) <= memory) continue;
    ::kill(process, SIGKILL);
    return false;
  }
  return true;
}

Finding explain_death(int status, const Limits& limits) {
  const double seconds = std::chrono::duration<double>(limits.time).count();
  if (!WIFSIGNALED(status)) return {Failure::crash, fmt::format("it exited with status {}", WEXITSTATUS(status))};
  const int number = WTERMSIG(status);
  if (number == SIGPROF) return {Failure::hang, fmt::format("it ran for more than {:g} s", seconds)};
  if (number == SIGALRM)
    return {Failure::hang, fmt::format("it waited for more than {:g} s", waiting_factor * seconds)};
  return {Failure::crash, fmt::format("it died of signal {} ({})", number, ::strsignal(number))};
}

std::string start_of(int file) {
  std::string text(longest_output, '\0');
  text.resize(std::max<ssize_t>(::pread(file, text.data(), text.size(), 0), 0));
  return text;
}

Duration to_duration(const timeval& time) { return (time.tv_sec * 1s) + (time.tv_usec * 1us); }

} // namespace

std::string_view to_string(Failure failure) {
  constexpr std::string_view names[] = {"crash", "exception", "hang", "leak", "memory"};
  return names[static_cast<std::size_t>(failure)];
}

Outcome run_in_child(const Target& target, std::size_t max_size, const Limits& limits, const InputSource& next) {
  // This also makes the folder, which a child would not remove.
  clear_scratch();
  const Shared shared(max_size);
  const FileDescriptor output(::memfd_create("baregpu-fuzz", MFD_CLOEXEC));
  const int process = output ? ::fork() : -1;
  if (process < 0) fail(ErrorKind::io, "cannot start a process to fuzz in: {}", describe_errno(errno));
  if (process == 0) {
    prepare_child(output.get());
    Child(target, limits, shared).run_all(next);
  }

  const bool stayed_within = stays_within(process, limits.memory);
  int status = 0;
  rusage usage{};
  while (::wait4(process, &status, 0, &usage) < 0 && errno == EINTR) continue;
  const ChildProgress& progress = shared.progress();
  Outcome outcome{progress.runs, progress.accepted, to_duration(usage.ru_utime) + to_duration(usage.ru_stime)};
  if (progress.has_finished) return outcome;

  Finding finding = explain_death(status, limits);
  if (!stayed_within) finding = {Failure::memory, fmt::format("it took more than {}", format_size(limits.memory))};
  if (progress.failure) finding = {*progress.failure, progress.message.data()};
  finding.output = start_of(output.get());
  finding.input = copy_bytes(shared.input());
  outcome.finding = std::move(finding);
  return outcome;
}

} // namespace baregpu::fuzz
