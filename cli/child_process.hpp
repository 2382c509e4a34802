#pragma once

#include "base/file.hpp"
#include "base/function_ref.hpp"
#include "base/pinned.hpp"

#include <optional>

namespace baregpu::cli {

/// Turns SIGTERM, SIGINT and SIGHUP into a descriptor that becomes readable, for the rest of the program's life.
class StopSignals : Pinned {
public:
  StopSignals();

  int descriptor() const { return descriptor_.get(); }
  /// The number of a signal that has arrived.
  std::optional<int> take() const;

private:
  FileDescriptor descriptor_;
};

struct Ending {
  int status = 0; ///< As a shell gives it: 128 and the signal's number if it was killed.
  std::string description;
};

enum class ChildOutput { shared, to_stderr, dropped };

/// A program started with no shell between. It is killed if it is still running when this is destroyed.
class ChildProcess : Pinned {
public:
  /// `variables` are NAME=VALUE. ErrorKind::usage if the program cannot be started.
  ChildProcess(std::vector<std::string> command, std::vector<std::string> variables, ChildOutput output);
  ~ChildProcess();

  Ending wait();
  /// Calls `work` until the child has ended, and passes signals on to the child meanwhile. `work` returns when the
  /// descriptor that it is given becomes readable.
  Ending wait_while(const StopSignals& signals, FunctionRef<void(int stop)> work);

private:
  std::optional<int> id_;
};

} // namespace baregpu::cli
