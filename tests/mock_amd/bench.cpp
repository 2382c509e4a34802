#include "tests/mock_amd/bench.hpp"

#include "base/log.hpp"
#include "hw/amd/vm.hpp"

#include <algorithm>

namespace baregpu::test {
namespace {

constexpr unsigned vram_bar = 0;
constexpr unsigned doorbell_bar = 2;
constexpr unsigned register_bar = 5;
constexpr std::uint32_t compute_doorbell = 0x20;
constexpr std::uint32_t hdp_flush = 0x385c;

void start_copy_queue(const Bench& bench) {
  bench.write("SDMA1_F32_CNTL", 0);
  bench.write("SDMA1_QUEUE0_RB_BASE", low32((Bench::aperture + Bench::copy_ring) >> 8));
  bench.write("SDMA1_QUEUE0_IB_CNTL", 1);
  bench.write("SDMA1_QUEUE0_RB_CNTL", (10 << 1) | 1);
}

void start_compute_queue(const Bench& bench) {
  Words descriptor(128, ~0U);
  descriptor[0] = 0xc0310800;
  bench.poke(Bench::descriptor, descriptor);
  bench.write("GRBM_GFX_CNTL", (1 << 2) | (3 << 8));
  bench.write("CP_MQD_BASE_ADDR", low32(Bench::aperture + Bench::descriptor));
  bench.write("CP_MQD_BASE_ADDR_HI", high32(Bench::aperture + Bench::descriptor));
  bench.write("CP_HQD_PQ_BASE", low32((Bench::aperture + Bench::compute_ring) >> 8));
  bench.write("CP_HQD_PQ_CONTROL", (1 << 27) | 9);
  bench.write("CP_HQD_PQ_DOORBELL_CONTROL", (1 << 30) | (compute_doorbell << 2));
  bench.write("CP_HQD_ACTIVE", 1);
  bench.write("GRBM_GFX_CNTL", 0);
}

/// One flat table of 512 pages.
void start_address_space(const Bench& bench) {
  bench.write("GCVM_CONTEXT1_PAGE_TABLE_BASE_ADDR_LO32", low32(Bench::table) | 1);
  bench.write("GCVM_CONTEXT1_PAGE_TABLE_BASE_ADDR_HI32", high32(Bench::table));
  bench.write("GCVM_CONTEXT1_PAGE_TABLE_START_ADDR_LO32", Bench::mapped >> 12);
  bench.write("GCVM_CONTEXT1_PAGE_TABLE_END_ADDR_LO32", (Bench::mapped >> 12) + 511);
  bench.write("GCVM_CONTEXT1_CNTL", bench.read("GCVM_CONTEXT1_CNTL") | 1);
}

} // namespace

RegisterNames::RegisterNames(std::string_view chip) {
  const auto specs = mock::amd::specs();
  for (const auto& instance : list_instances(*std::ranges::find(specs, chip, &mock::amd::Spec::name), false)) {
    if (!hw::amd::RegisterTable::exists(instance.block, instance.version)) continue;
    const hw::amd::RegisterTable table(instance.block, instance.version);
    for (const hw::amd::Register* reg : table.registers()) {
      const hw::amd::Location location = table.location(*reg);
      const std::uint32_t address = instance.bases.at(location.base_index) + location.offset;
      addresses_.emplace(reg->name, address);
      names_.emplace(address, reg->name);
    }
  }
}

std::uint32_t RegisterNames::address(std::string_view name) const { return addresses_.at(name); }

std::string_view RegisterNames::name_at(std::uint32_t address) const {
  const auto found = names_.find(address);
  return found == names_.end() ? "" : found->second;
}

const RegisterNames& register_names(std::string_view chip) {
  static std::map<std::string, RegisterNames> all;
  return all.try_emplace(std::string(chip), chip).first->second;
}

bool computes_rightly(const Device& device) {
  const Words input{1, 2, 3, 4, 5, 6, 7, 8, 9};
  const Buffer in = device.allocate(4 * input.size());
  const Buffer out = device.allocate(in.size());
  in.write(std::as_bytes(std::span(input)));
  CommandList commands;
  commands.dispatch(device.load(test_program(device), "step"), {.grid = {input.size()}}, {out, in, 5});
  device.submit(Queue::compute, commands);
  return words_of(out) == Words{8, 11, 14, 17, 20, 23, 26, 29, 32};
}

Bench::Bench() : target(runtime::Target::find("mock:gfx1100")), device(target->boot()), card(*target->card()) {
  start_copy_queue(*this);
  start_compute_queue(*this);
  start_address_space(*this);
}

Bench::~Bench() {
  // Most tests leave violations behind, which a device that is only dropped would log.
  try {
    device.close();
  } catch (const Error& error) {
    log(LogLevel::debug, "{}", error.what());
  }
}

std::uint32_t Bench::read(std::string_view name, std::uint32_t step) const {
  std::uint32_t value = 0;
  card.read_bar(register_bar, 4 * (register_names("gfx1100").address(name) + step), writable_object_bytes(value));
  return value;
}

void Bench::write(std::string_view name, std::uint32_t value, std::uint32_t step) const {
  card.write_bar(register_bar, 4 * (register_names("gfx1100").address(name) + step), object_bytes(value));
}

std::uint32_t Bench::peek(std::uint64_t offset) const {
  std::uint32_t value = 0;
  card.read_bar(vram_bar, offset, writable_object_bytes(value));
  return value;
}

void Bench::poke(std::uint64_t offset, const Words& words, bool flush) const {
  card.write_bar(vram_bar, offset, std::as_bytes(std::span(words)));
  if (flush) card.write_bar(register_bar, hdp_flush, object_bytes(0U));
}

void Bench::map(unsigned page, std::uint64_t entry) const { poke(table + (8 * page), {low32(entry), high32(entry)}); }

void Bench::invalidate() const {
  write("GCVM_INVALIDATE_ENG17_REQ", 0xf80002);
  card.host().clock().sleep(1ms);
}

void Bench::run_copy(const Words& packets) {
  poke(copy_ring + (4 * copy_words), packets);
  copy_words += packets.size();
  write("SDMA1_QUEUE0_RB_WPTR", low32(4 * copy_words));
  write("SDMA1_QUEUE0_RB_WPTR_HI", 0);
  card.host().clock().sleep(1ms);
}

void Bench::run_copy_in_vmid_1(const Words& packets) {
  using namespace hw::amd;
  constexpr std::uint64_t buffer = table + 4_KiB;
  poke(buffer, packets);
  map(0, buffer | AMDGPU_PTE_VALID | AMDGPU_PTE_READABLE);
  run_copy({0, 0, 4 | (1 << 16), mapped, 0, low32(packets.size()), 0, 0});
}

void Bench::run_compute(const Words& packets) {
  poke(compute_ring + (4 * compute_words), packets);
  compute_words += packets.size();
  card.write_bar(doorbell_bar, 4 * compute_doorbell, object_bytes(compute_words));
  card.host().clock().sleep(1ms);
}

std::string Bench::violations() const {
  std::string names;
  for (const mock::Finding& finding : card.report().violations()) names += (names.empty() ? "" : " ") + finding.name;
  return names;
}

} // namespace baregpu::test
