#pragma once

#include "base/clock.hpp"
#include "base/file.hpp"

namespace baregpu {

// Every socket here is non-blocking and closed on exec. An address is "HOST:PORT", with an IPv6 host in brackets;
// a malformed one is ErrorKind::usage.

/// ErrorKind::io if the address cannot be had. With no host, or only a port, it listens on 127.0.0.1.
FileDescriptor listen_tcp(std::string_view address);
/// Only this user may connect. A socket file that nothing listens on is replaced.
FileDescriptor listen_unix(const std::string& path);
/// Empty if no connection is waiting.
FileDescriptor accept_connection(int listener);
/// ErrorKind::unreachable if that fails.
FileDescriptor connect_tcp(std::string_view address, Duration timeout);

std::string local_address(int socket);
std::string peer_address(int socket);

/// Sleeps until one of poll(2)'s `events`, an error or a hang-up. False if `timeout` passed first.
bool wait_for_descriptor(int descriptor, short events, Duration timeout);

/// Becomes readable when the process ends. Empty if there is no such process.
FileDescriptor watch_process(int process_id);
/// "process 1234 (baregpu)".
std::string describe_process(int process_id);

} // namespace baregpu
