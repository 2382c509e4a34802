#include "tests/mock_nv/bench.hpp"

#include "base/text.hpp"
#include "mock/chips.hpp"

#include <algorithm>

namespace baregpu::test {

using namespace mock::nv;

ChannelBench::ChannelBench(std::string_view chip)
    : card(mock::make_card(chip)), model(*std::ranges::find(models(), chip.substr(0, 5), &Model::name)),
      memory(*card, model.vram_size()) {
  for (std::uint64_t address = ring; address < 32_MiB; address += 2_MiB) map(address, address, 21);
  const auto group = std::make_shared<ChannelGroup>(board, engines_of(model).front());
  for (const ContextBufferNeed& need : context_buffer_needs()) {
    if (!need.is_global) group->buffers[need.id] = {in_vram(30_MiB), 30_MiB};
  }
  fifo.on_fault = [this](const ChannelFault& fault) { faults.push_back(fault); };
  channel = fifo.open({.id = 1,
                       .group = group,
                       .space = std::make_shared<AddressSpace>(AddressSpace{in_vram(0)}),
                       .ring = ring,
                       .ring_entries = 8,
                       .userd = in_vram(userd)});
  channel->add_object(model.compute_class);
  channel->add_object(model.copy_class);
  channel->set_scheduled(true);
}

void ChannelBench::map(std::uint64_t address, std::uint64_t physical, unsigned shift, std::uint64_t flags) {
  // Version 3 keeps an address in place; version 2 has it four bits lower.
  const unsigned lowered = model.has_fsp() ? 0 : 4;
  const auto table_in = [&](std::uint64_t slot) {
    if (peek<std::uint64_t>(slot) == 0) {
      poke(slot, object_bytes((std::exchange(next_table, next_table + 4_KiB) >> lowered) | 2));
    }
    return align_down(peek<std::uint64_t>(slot), 256) << lowered;
  };
  std::uint64_t slot = model.has_fsp() ? table_in(0) : 0;
  slot += 8 * extract_bits(address, 47, 9);
  slot = table_in(slot) + (8 * extract_bits(address, 38, 9));
  slot = table_in(slot) + (8 * extract_bits(address, 29, 9));
  if (shift <= 21) slot = table_in(slot) + (16 * extract_bits(address, 21, 8));
  if (shift <= 16) slot = table_in(slot + (shift == 12 ? 8 : 0)) + (8 * extract_bits(address, shift, 21 - shift));
  poke(slot, object_bytes((physical >> lowered) | flags | 1));
}

void ChannelBench::run(const Words& words) {
  poke(pushbuffer, std::as_bytes(std::span(words)));
  poke(ring + (8 * put), object_bytes(pushbuffer | (std::uint64_t{words.size()} << 42)));
  put = (put + 1) % 8;
  poke(userd + 0x8c, object_bytes(put));
  fifo.ring(fifo.token_of(*channel));
  card->host().clock().sleep(1s);
}

std::string ChannelBench::violations() const {
  std::vector<std::string> names;
  for (const mock::Finding& finding : card->report().violations()) names.push_back(finding.name);
  return join(names, " ");
}

Words methods(std::uint32_t subchannel, std::uint32_t first, const Words& data) {
  return Words{(1U << 29) | low32(data.size() << 16) | (subchannel << 13) | (first / 4)} + data;
}

Words operator+(Words first, const Words& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Words semaphore(std::uint64_t address, std::uint64_t value, std::uint32_t execute) {
  return methods(0, 0x5c, {low32(address), high32(address), low32(value), high32(value), execute});
}

} // namespace baregpu::test
