#include "hw/amd/discovery.hpp"
#include "mock/amd/spec.hpp"

namespace baregpu::mock::amd {
namespace {

using namespace hw::amd;
using namespace hw::amd::discovery;

std::uint16_t byte_sum(ByteView bytes) {
  std::uint16_t sum = 0;
  for (const std::byte byte : bytes) sum += std::to_integer<std::uint16_t>(byte);
  return sum;
}

Bytes address_table(const Spec& spec, const std::vector<Instance>& instances, std::uint64_t table_offset) {
  Bytes table(ip_discovery_header::size_of + die_header::size_of);
  ip_discovery_header::signature.write(table, DISCOVERY_TABLE_SIGNATURE);
  ip_discovery_header::version.write(table, spec.generation.is_rdna ? 3 : 4);
  ip_discovery_header::num_dies.write(table, 1);
  // Version 4 allows either width, so that the chips differ in it.
  const bool has_wide_bases = spec.isa == amdgcn::Isa::cdna4;
  ip_discovery_header::base_addr_64_bit.write(table, has_wide_bases ? 1 : 0);
  ip_discovery_header::die_info::die_offset[0].write(table, table_offset + ip_discovery_header::size_of);
  die_header::num_ips.at(ip_discovery_header::size_of).write(table, instances.size());
  for (const Instance& instance : instances) {
    Bytes entry(ip_v3::size_of);
    ip_v3::hw_id.write(entry, instance.hardware_id);
    ip_v3::instance_number.write(entry, instance.number);
    ip_v3::num_base_address.write(entry, instance.bases.size());
    ip_v3::major.write(entry, instance.version.major);
    ip_v3::minor.write(entry, instance.version.minor);
    ip_v3::revision.write(entry, instance.version.revision);
    append(table, entry);
    for (const std::uint64_t base : instance.bases) append(table, object_bytes(base).first(has_wide_bases ? 8 : 4));
  }
  ip_discovery_header::size.write(table, table.size());
  return table;
}

Bytes shader_table_header(std::uint64_t size, unsigned major, unsigned minor) {
  Bytes table(size);
  gpu_info_header::table_id.write(table, GC_TABLE_ID);
  gpu_info_header::version_major.write(table, major);
  gpu_info_header::version_minor.write(table, minor);
  gpu_info_header::size.write(table, size);
  return table;
}

Bytes rdna_shader_table(const Spec& spec) {
  namespace info = gc_info_v1_2;
  Bytes table = shader_table_header(info::size_of, 1, 2);
  info::gc_num_se.write(table, spec.shader_engines);
  info::gc_num_sa_per_se.write(table, spec.arrays_per_engine);
  info::gc_num_wgp0_per_sa.write(table, spec.units_per_array / 4);
  info::gc_num_wgp1_per_sa.write(table, (spec.units_per_array / 2) - (spec.units_per_array / 4));
  info::gc_num_gprs.write(table, 1536);
  info::gc_wave_size.write(table, 32);
  info::gc_max_waves_per_simd.write(table, 16);
  info::gc_max_scratch_slots_per_cu.write(table, 32);
  info::gc_lds_size.write(table, spec.lds_kib);
  return table;
}

Bytes cdna_shader_table(const Spec& spec) {
  namespace info = gc_info_v2_1;
  Bytes table = shader_table_header(info::size_of, 2, 1);
  info::gc_num_se.write(table, spec.shader_engines);
  info::gc_num_sh_per_se.write(table, spec.arrays_per_engine);
  info::gc_num_cu_per_sh.write(table, spec.units_per_array);
  info::gc_num_gprs.write(table, 512);
  info::gc_wave_size.write(table, 64);
  info::gc_max_waves_per_simd.write(table, 8);
  info::gc_max_scratch_slots_per_cu.write(table, 32);
  info::gc_lds_size.write(table, spec.lds_kib);
  return table;
}

Bytes harvested_instances(const std::vector<Instance>& instances) {
  Bytes table(harvest_table::size_of);
  harvest_table::header::signature.write(table, HARVEST_TABLE_SIGNATURE);
  unsigned count = 0;
  for (const Instance& instance : instances) {
    // An absent I/O die shows only through its SDMA engines, which is how amdgpu finds it.
    if (!instance.harvested || instance.block == Block::mmhub) continue;
    harvest_table::list::hw_id[count].write(table, instance.hardware_id);
    harvest_table::list::number_instance[count++].write(table, instance.number);
  }
  return table;
}

} // namespace

Bytes build_discovery_table(const Spec& spec, const std::vector<Instance>& instances) {
  Bytes binary(binary_header::size_of);
  const auto add = [&](unsigned index, const Bytes& table) {
    binary_header::table_list::offset[index].write(binary, binary.size());
    binary_header::table_list::size[index].write(binary, table.size());
    binary_header::table_list::checksum[index].write(binary, byte_sum(table));
    append(binary, table);
  };
  add(IP_DISCOVERY, address_table(spec, instances, binary.size()));
  add(GC, spec.generation.is_rdna ? rdna_shader_table(spec) : cdna_shader_table(spec));
  add(HARVEST_INFO, harvested_instances(instances));

  binary_header::binary_signature.write(binary, BINARY_SIGNATURE);
  binary_header::version_major.write(binary, 1);
  binary_header::binary_size.write(binary, binary.size());
  binary_header::binary_checksum.write(binary, byte_sum(ByteView(binary).subspan(binary_header::binary_size.offset)));
  return binary;
}

} // namespace baregpu::mock::amd
