#pragma once

#include "drivers/bus/trace.hpp"
#include "mock/core/card.hpp"

namespace baregpu::mock {

/// A card that outlives its drivers, with what every front of the server needs to know of it.
struct ServedCard {
  Card& card;
  std::string chip;
  /// Where its firmware came from. Empty for stand-in firmware.
  std::string firmware_directory = {};
  /// Told of every access, if it is set.
  bus::TraceSink trace = {};
  /// Who holds the card, for the next who asks. Empty if it is free.
  std::string owner = {};
};

/// One way for other processes to reach a card. It accepts drivers from its construction on.
class Server : Pinned {
public:
  virtual ~Server() = default;
  /// A device name, or the path of a socket.
  virtual std::string address() const = 0;
  /// Serves one driver after another until the descriptor `stop` becomes readable.
  virtual void run(int stop) = 0;
};

std::unique_ptr<Server> serve_tcp(ServedCard& served, std::string_view address);
std::unique_ptr<Server> serve_shared_memory(ServedCard& served, const std::string& name);
std::unique_ptr<Server> serve_vfio_user(ServedCard& served, const std::string& socket_path);

} // namespace baregpu::mock
