#pragma once

#include <baregpu/open.hpp>

namespace baregpu {

struct MockFinding {
  std::string name; ///< The rule, such as "dma-unmapped".
  std::string message;
  std::uint64_t count = 1;
};

/// The features of the hardware that a run has used, by how well the mock does them.
struct MockFidelity {
  std::vector<std::string> exact;
  std::vector<std::string> approximate;
  std::vector<std::string> unmodelled;
};

/// A mock card's whole state at one moment: registers, memory, pending work, time and findings.
class MockSnapshot {
private:
  friend class MockGpu;
  struct History;
  MockSnapshot() = default;
  std::shared_ptr<const History> history_;
};

/// A mock card for tests in any framework. Like a real card, it outlives the devices that are opened on it.
/// Copies are handles to the same card. Do not call it while another thread uses its device.
class MockGpu {
public:
  /// Takes what follows "mock:" in a device name, such as "gfx1100,seed=7,start=amdgpu,fault=link-drop@120".
  explicit MockGpu(std::string_view chip_and_options, const OpenOptions& options = {});

  /// Boots the card. One device may be open at a time. Closing it after a violation is ErrorKind::check_failed.
  Device open() const;

  /// What would have failed on hardware. Work runs late, so synchronize the device first.
  std::vector<MockFinding> violations() const;
  /// What departs from the vendor's ways, but is known or likely to work.
  std::vector<MockFinding> warnings() const;
  MockFidelity fidelity() const;

  /// ErrorKind::unsupported once more than 1 GiB has been written to the card.
  MockSnapshot snapshot() const;
  /// Makes this the card that the snapshot was taken of, as it was. A device that is open now is lost, and one that
  /// was open then counts as killed: the next open() finds what it left.
  void restore(const MockSnapshot& snapshot) const;

private:
  struct State;
  std::shared_ptr<State> state_;
};

} // namespace baregpu
