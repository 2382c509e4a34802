#pragma once

namespace baregpu {

/// A base for interfaces and resource owners: others hold their address, so they are neither copied nor moved.
class Pinned {
public:
  Pinned(const Pinned&) = delete;
  Pinned& operator=(const Pinned&) = delete;

protected:
  Pinned() = default;
  ~Pinned() = default;
};

} // namespace baregpu
