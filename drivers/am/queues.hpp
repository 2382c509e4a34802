#pragma once

#include "drivers/am/ring.hpp"
#include "drivers/am/scratch.hpp"

namespace baregpu::am {

/// The encoder of one engine's packets, with the ring that they go to.
class RingQueue : public hcq::QueueBackend {
public:
  Ring& ring() { return ring_; }

protected:
  RingQueue(Card& card, Gmc& gmc, Health& health, Doorbell doorbell, const Ring::Shape& shape)
      : ring_(card, gmc, health, doorbell, shape), interrupts_(card.link.function().limits().interrupts),
        hdp_(hdp_handshake_for_peers(card)) {}

  Ring ring_;
  /// Without them, entries in the interrupt ring would only cost time to drain.
  bool interrupts_;
  /// Done after each poll: what another card wrote before it signalled may still be held in the HDP.
  std::optional<HdpHandshake> hdp_;
};

class ComputeQueue : public RingQueue {
public:
  void copy(hcq::Encoding& out, hcq::Value destination, hcq::Value source, std::uint64_t size) final;
  /// Has work that is submitted from now on use this scratch memory.
  virtual void use_scratch(const Device& device, const Scratch& scratch) = 0;

protected:
  ComputeQueue(Card& card, Gmc& gmc, Health& health, Doorbell doorbell, const Ring::Shape& shape);
};

std::unique_ptr<ComputeQueue> make_pm4_queue(Card& card, Gmc& gmc, Health& health, Doorbell doorbell);
std::unique_ptr<ComputeQueue> make_aql_queue(Card& card, Gmc& gmc, Health& health, Doorbell doorbell);
std::unique_ptr<RingQueue> make_copy_queue(Card& card, Gmc& gmc, Health& health, Doorbell doorbell);

} // namespace baregpu::am
