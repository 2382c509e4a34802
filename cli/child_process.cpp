#include "cli/child_process.hpp"

#include "base/fail.hpp"
#include "base/socket.hpp"

#include <fcntl.h>
#include <spawn.h>
#include <sys/epoll.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>

namespace baregpu::cli {
namespace {

std::vector<char*> pointers_to(std::vector<std::string>& words) {
  std::vector<char*> pointers;
  for (std::string& word : words) pointers.push_back(word.data());
  pointers.push_back(nullptr);
  return pointers;
}

void add_inherited(std::vector<std::string>& variables) {
  const std::vector<std::string> own = variables;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const std::string_view name = text.substr(0, text.find('=') + 1);
    const auto replaces_it = [&](const std::string& each) { return each.starts_with(name); };
    if (std::ranges::none_of(own, replaces_it)) variables.emplace_back(text);
  }
}

FileDescriptor either_of(int first, int second) {
  FileDescriptor either(::epoll_create1(EPOLL_CLOEXEC));
  for (const int descriptor : {first, second}) {
    epoll_event event{.events = EPOLLIN};
    if (::epoll_ctl(either.get(), EPOLL_CTL_ADD, descriptor, &event) != 0) {
      fail(ErrorKind::io, "cannot watch the command: {}", describe_errno(errno));
    }
  }
  return either;
}

Ending ending_of(int status) {
  if (WIFSIGNALED(status)) return {128 + WTERMSIG(status), fmt::format("was killed by signal {}", WTERMSIG(status))};
  return {WEXITSTATUS(status), fmt::format("exited with status {}", WEXITSTATUS(status))};
}

} // namespace

StopSignals::StopSignals() {
  sigset_t signals;
  ::sigemptyset(&signals);
  for (const int number : {SIGTERM, SIGINT, SIGHUP}) {
    // Blocking a signal would undo nohup.
    struct sigaction action{};
    ::sigaction(number, nullptr, &action);
    if (number != SIGHUP || action.sa_handler != SIG_IGN) ::sigaddset(&signals, number);
  }
  ::pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  descriptor_ = FileDescriptor(::signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK));
  if (!descriptor_) fail(ErrorKind::io, "cannot watch for signals: {}", describe_errno(errno));
}

std::optional<int> StopSignals::take() const {
  signalfd_siginfo info{};
  if (::read(descriptor(), &info, sizeof info) != sizeof info) return std::nullopt;
  return info.ssi_signo;
}

ChildProcess::ChildProcess(std::vector<std::string> command, std::vector<std::string> variables, ChildOutput output) {
  add_inherited(variables);
  // If the parent left this ignored, there would be no status to wait for.
  std::signal(SIGCHLD, SIG_DFL);
  posix_spawn_file_actions_t actions;
  ::posix_spawn_file_actions_init(&actions);
  if (output == ChildOutput::to_stderr) ::posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO);
  if (output == ChildOutput::dropped)
    ::posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
  posix_spawnattr_t attributes;
  sigset_t none;
  ::sigemptyset(&none);
  ::posix_spawnattr_init(&attributes);
  ::posix_spawnattr_setsigmask(&attributes, &none);
  ::posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);

  pid_t id = 0;
  const int error = ::posix_spawnp(&id, command.front().c_str(), &actions, &attributes, pointers_to(command).data(),
                                   pointers_to(variables).data());
  ::posix_spawnattr_destroy(&attributes);
  ::posix_spawn_file_actions_destroy(&actions);
  if (error != 0) fail(ErrorKind::usage, "cannot run {}: {}", command.front(), describe_errno(error));
  id_ = id;
}

ChildProcess::~ChildProcess() {
  if (!id_) return;
  ::kill(*id_, SIGKILL);
  ::waitpid(*id_, nullptr, 0);
}

Ending ChildProcess::wait() {
  int status = 0;
  while (::waitpid(*id_, &status, 0) < 0 && errno == EINTR) {
  }
  id_.reset();
  return ending_of(status);
}

Ending ChildProcess::wait_while(const StopSignals& signals, FunctionRef<void(int stop)> work) {
  const FileDescriptor ended = watch_process(*id_);
  const FileDescriptor stop = either_of(ended.get(), signals.descriptor());
  int status = 0;
  while (::waitpid(*id_, &status, WNOHANG) == 0) {
    work(stop.get());
    if (const auto number = signals.take()) ::kill(*id_, *number);
  }
  id_.reset();
  return ending_of(status);
}

} // namespace baregpu::cli
