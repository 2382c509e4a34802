#include "fw/amd_discovery.hpp"

#include "base/bits.hpp"
#include "base/fail.hpp"
#include "hw/amd/discovery.hpp"

#include <algorithm>

namespace baregpu::fw {
namespace {

using namespace hw::amd;
using namespace hw::amd::discovery;

// By the index in the binary's list of tables.
constexpr std::string_view table_names[TOTAL_TABLES] = {"ip_discovery", "gc_info",   "harvest_info",
                                                        "vcn_info",     "mall_info", "nps_info"};

ByteView region(ByteView bytes, std::uint64_t offset, std::uint64_t size, std::string_view what) {
  if (!fits_within(offset, size, bytes.size())) {
    fail(ErrorKind::bad_input, "discovery: {} is truncated: {} bytes at {} do not fit in {}", what, size, offset,
         bytes.size());
  }
  return bytes.subspan(offset, size);
}

void check_sum(ByteView bytes, std::uint32_t stated, std::string_view what) {
  std::uint16_t sum = 0;
  for (const std::byte byte : bytes) sum += static_cast<std::uint8_t>(byte);
  if (sum != stated) {
    fail(ErrorKind::bad_input, "discovery: the checksum of {} is {:#06x}, not the stated {:#06x}", what, sum, stated);
  }
}

/// Checks the binary as a whole, and returns its table_info array.
ByteView table_list(ByteView bytes) {
  const ByteView header = region(bytes, 0, binary_header_v2::size_of, "the header");
  if (!is_amd_discovery(header)) {
    fail(ErrorKind::bad_input, "discovery: the signature is {:#010x}, not {:#010x}",
         binary_header::binary_signature.read(header), BINARY_SIGNATURE);
  }
  const ByteView binary = region(bytes, 0, binary_header::binary_size.read(header), "the binary");
  const std::uint32_t major = binary_header::version_major.read32(header);
  if (major > 2) fail(ErrorKind::bad_input, "discovery: version {} of the binary is not supported", major);
  const hw::Member list = major == 2 ? binary_header_v2::table_list::whole : binary_header::table_list::whole;
  const std::uint64_t count = major == 2 ? binary_header_v2::num_tables.read(header) : list.count();
  const ByteView entries = region(binary, list.offset, count * table_info::size_of, "the list of tables");
  check_sum(binary.subspan(binary_header::binary_size.offset), binary_header::binary_checksum.read32(header),
            "the binary");
  return entries;
}

/// Checks one table as amdgpu does, by the size in the table's own header, and returns that size.
std::uint64_t checked_size(ByteView bytes, std::uint32_t index, ByteView info) {
  const std::string_view name = table_names[index];
  const std::uint64_t offset = table_info::offset.read(info);
  // Every table starts with its signature, and none is shorter than this.
  const ByteView header = region(bytes, offset, gpu_info_header::size_of, name);
  std::uint32_t signature = 0;
  std::uint64_t size = 0;
  switch (index) {
  case IP_DISCOVERY:
    signature = DISCOVERY_TABLE_SIGNATURE;
    size = ip_discovery_header::size.read(header);
    break;
  case GC:
    signature = GC_TABLE_ID;
    size = gpu_info_header::size.read(header) & 0xffff;
    break;
  case HARVEST_INFO:
    signature = HARVEST_TABLE_SIGNATURE;
    size = harvest_table::size_of;
    break;
  default: // The others are not used, so a card may have them as it likes.
    return std::min<std::uint64_t>(table_info::size.read(info), bytes.size() - offset);
  }
  if (load<std::uint32_t>(header) != signature) {
    fail(ErrorKind::bad_input, "discovery: the signature of {} is {:#010x}, not {:#010x}", name,
         load<std::uint32_t>(header), signature);
  }
  check_sum(region(bytes, offset, size, name), table_info::checksum.read32(info), name);
  return size;
}

IpBlock read_block(ByteView entry, std::uint32_t table_version, bool wide_bases) {
  const auto byte = [&](const hw::Member& member) { return static_cast<std::uint8_t>(member.read(entry)); };
  IpBlock block{.hardware_id = static_cast<std::uint16_t>(ip::hw_id.read(entry)),
                .instance = byte(ip::number_instance),
                .version = {byte(ip::major), byte(ip::minor), byte(ip::revision)}};
  // The top two bits of VCN's revision say whether it can encode and decode.
  if (block.hardware_id == VCN_HWID) block.version.revision &= 0x3f;
  if (table_version >= 3) {
    block.variant = byte(ip_v3::variant);
    block.sub_revision = byte(ip_v3::sub_revision);
  }
  for (std::uint32_t index = 0; index < ip::num_base_address.read(entry); ++index) {
    block.bases.push_back(wide_bases ? ip_v4::base_address_64[index].read(entry) & low_mask(30)
                                     : ip::base_address[index].read(entry));
  }
  return block;
}

void read_ip_table(ByteView bytes, const Part& table, Discovery& result) {
  namespace fields = ip_discovery_header;
  const ByteView header = region(bytes, table.offset, fields::size_of, "the IP table");
  result.version = fields::version.read32(header);
  const bool wide_bases = fields::base_addr_64_bit.read(header) != 0;
  const std::uint32_t dies = fields::num_dies.read32(header);
  if (dies > fields::die_info::whole.count()) fail(ErrorKind::bad_input, "discovery: {} dies are too many", dies);
  for (std::uint32_t die = 0; die < dies; ++die) {
    std::uint64_t offset = fields::die_info::die_offset[die].read(header);
    const ByteView die_bytes = region(bytes, offset, die_header::size_of, "a die's header");
    if (const std::uint32_t id = die_header::die_id.read32(die_bytes); id != die) {
      fail(ErrorKind::bad_input, "discovery: die {} calls itself {}", die, id);
    }
    offset += die_header::size_of;
    for (std::uint64_t left = die_header::num_ips.read(die_bytes); left > 0; --left) {
      const std::uint64_t bases = ip::num_base_address.read(region(bytes, offset, ip::size_of, "a die's list"));
      const std::uint64_t size = ip::size_of + (bases * (wide_bases ? ip_v4::base_address_64 : ip::base_address).size);
      result.blocks.push_back(read_block(region(bytes, offset, size, "a die's list"), result.version, wide_bases));
      result.blocks.back().die = static_cast<std::uint16_t>(die);
      offset += size;
    }
  }
}

GcInfo read_gc_info(ByteView table) {
  const std::uint32_t major =
      gpu_info_header::version_major.read32(region(table, 0, gpu_info_header::size_of, "gc_info"));
  // Minor versions only append members.
  if (major == 1) {
    namespace info = gc_info_v1_0;
    table = region(table, 0, info::size_of, "gc_info");
    return {.shader_engines = info::gc_num_se.read32(table),
            .arrays_per_engine = info::gc_num_sa_per_se.read32(table),
            .compute_units_per_array =
                2 * (info::gc_num_wgp0_per_sa.read32(table) + info::gc_num_wgp1_per_sa.read32(table)),
            .wave_size = info::gc_wave_size.read32(table),
            .max_waves_per_simd = info::gc_max_waves_per_simd.read32(table),
            .max_scratch_slots_per_cu = info::gc_max_scratch_slots_per_cu.read32(table),
            .lds_kib = info::gc_lds_size.read32(table)};
  }
  if (major != 2) fail(ErrorKind::bad_input, "discovery: version {} of gc_info is not supported", major);
  namespace info = gc_info_v2_0;
  table = region(table, 0, info::size_of, "gc_info");
  return {.shader_engines = info::gc_num_se.read32(table),
          .arrays_per_engine = info::gc_num_sh_per_se.read32(table),
          .compute_units_per_array = info::gc_num_cu_per_sh.read32(table),
          .wave_size = info::gc_wave_size.read32(table),
          .max_waves_per_simd = info::gc_max_waves_per_simd.read32(table),
          .max_scratch_slots_per_cu = info::gc_max_scratch_slots_per_cu.read32(table),
          .lds_kib = info::gc_lds_size.read32(table)};
}

void mark_harvested(ByteView table, std::vector<IpBlock>& blocks) {
  namespace list = harvest_table::list;
  for (std::uint32_t index = 0; index < list::whole.count(); ++index) {
    const std::uint32_t hardware_id = list::hw_id[index].read32(table);
    const std::uint32_t instance = list::number_instance[index].read32(table);
    if (hardware_id == 0) return;
    for (IpBlock& block : blocks) block.harvested |= block.hardware_id == hardware_id && block.instance == instance;
  }
}

} // namespace

std::vector<IpBlock> Discovery::instances(std::uint16_t hardware_id) const {
  std::vector<IpBlock> result;
  for (const IpBlock& block : blocks) {
    if (block.hardware_id != hardware_id || block.harvested) continue;
    // As in amdgpu, a later entry for the same instance replaces the earlier.
    const auto place = std::ranges::lower_bound(result, block.instance, {}, &IpBlock::instance);
    if (place != result.end() && place->instance == block.instance) {
      *place = block;
    } else {
      result.insert(place, block);
    }
  }
  return result;
}

bool is_amd_discovery(ByteView bytes) {
  return bytes.size() >= binary_header::binary_signature.size &&
         binary_header::binary_signature.read(bytes) == BINARY_SIGNATURE;
}

Discovery parse_amd_discovery(ByteView bytes) {
  const ByteView list = table_list(bytes);
  bytes = bytes.first(std::min<std::size_t>(bytes.size(), 128_KiB)); // A table's offset and size have 16 bits each.
  Discovery result;
  for (std::uint32_t index = 0; index < TOTAL_TABLES && index < list.size() / table_info::size_of; ++index) {
    const ByteView info = list.subspan(index * table_info::size_of, table_info::size_of);
    const std::uint64_t offset = table_info::offset.read(info);
    if (offset == 0 || (index > HARVEST_INFO && !fits_within(offset, gpu_info_header::size_of, bytes.size()))) continue;
    const Part table{std::string(table_names[index]), offset, checked_size(bytes, index, info)};
    result.tables.push_back(table);
    if (index == IP_DISCOVERY) read_ip_table(bytes, table, result);
    if (index == GC) result.gc = read_gc_info(bytes.subspan(offset));
    if (index == HARVEST_INFO) mark_harvested(bytes.subspan(offset), result.blocks);
  }
  if (result.blocks.empty()) fail(ErrorKind::bad_input, "discovery: no hardware block is listed");
  return result;
}

Description describe_amd_discovery(ByteView bytes) {
  const Discovery found = parse_amd_discovery(bytes);
  Description description{"amd-discovery", found.tables};
  const auto add = [&](std::string_view name, std::string value) {
    description.details.push_back({std::string(name), std::move(value)});
  };
  add("table_version", std::to_string(found.version));
  add("blocks", std::to_string(found.blocks.size()));
  add("harvested", std::to_string(std::ranges::count(found.blocks, true, &IpBlock::harvested)));
  for (const Block block : all_blocks) {
    const std::vector<IpBlock> instances = found.instances(hardware_id(block));
    if (instances.empty()) continue;
    add(to_string(block), to_string(instances.front().version));
    if (instances.size() > 1) add(fmt::format("{}_instances", to_string(block)), std::to_string(instances.size()));
  }
  if (found.gc) {
    add("shader_engines", std::to_string(found.gc->shader_engines));
    add("arrays_per_engine", std::to_string(found.gc->arrays_per_engine));
    add("compute_units_per_array", std::to_string(found.gc->compute_units_per_array));
  }
  return description;
}

} // namespace baregpu::fw
