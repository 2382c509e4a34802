// An input is a byte that is even to repair the checksums, and an IP discovery table.
#include "base/bits.hpp"
#include "base/hash.hpp"
#include "fuzz/input.hpp"
#include "fuzz/parser_targets.hpp"
#include "hw/amd/discovery.hpp"
#include "mock/amd/spec.hpp"
#include "runtime/trace_decoder.hpp"

namespace baregpu::fuzz {
namespace {

using namespace hw::amd::discovery;

/// Of those bytes of the range that exist.
std::uint16_t sum_of(ByteView table, std::uint64_t start, std::uint64_t end) {
  std::uint16_t sum = 0;
  for (std::uint64_t at = start; at < std::min<std::uint64_t>(end, table.size()); ++at) {
    sum += static_cast<std::uint8_t>(table[at]);
  }
  return sum;
}

void repair_discovery(MutableBytes table) {
  const bool is_version_2 = table.size() >= binary_header::size_of && binary_header::version_major.read(table) == 2;
  const std::uint64_t list =
      (is_version_2 ? binary_header_v2::table_list::whole : binary_header::table_list::whole).offset;
  if (table.size() < list + (TOTAL_TABLES * table_info::size_of)) return;
  for (const std::uint32_t index : {IP_DISCOVERY, GC, HARVEST_INFO}) {
    const MutableBytes info = table.subspan(list + (index * table_info::size_of));
    const std::uint64_t offset = table_info::offset.read(info);
    if (!fits_within(offset, gpu_info_header::size_of, table.size())) continue;
    std::uint64_t size = harvest_table::size_of;
    if (index == IP_DISCOVERY) size = ip_discovery_header::size.read(table.subspan(offset));
    if (index == GC) size = gpu_info_header::size.read(table.subspan(offset)) & 0xffff;
    table_info::checksum.write(info, sum_of(table, offset, offset + size));
  }
  binary_header::binary_checksum.write(
      table, sum_of(table, binary_header::binary_size.offset, binary_header::binary_size.read(table)));
}

void run_discovery(ByteView bytes) {
  Input input(bytes);
  const auto choice = input.take<std::uint8_t>();
  Bytes table = copy_bytes(input.take_rest());
  if (choice % 2 == 0) repair_discovery(table);
  check_description(table);
  // Naming every register costs far more than parsing does.
  if (crc32_of(table) % 64 == 0) runtime::TraceDecoder().use_amd_discovery(table);
}

std::vector<Bytes> discovery_seeds() {
  std::vector<Bytes> seeds;
  for (const mock::amd::Spec& spec : mock::amd::specs()) {
    const bool half_harvested = spec.compute_dies > 1;
    seeds.push_back(make_seed({0}, build_discovery_table(spec, list_instances(spec, half_harvested))));
  }
  return seeds;
}

} // namespace

Target discovery_target() {
  return {"discovery", "AMD's IP discovery table", discovery_seeds, run_discovery, {ErrorKind::bad_input}, 16_KiB};
}

} // namespace baregpu::fuzz
