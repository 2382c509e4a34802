#pragma once

#include "drivers/bus/trace.hpp"
#include "runtime/register_map.hpp"

namespace baregpu::runtime {

/// Names the registers in a trace, which it must be shown in order. It learns the vendor from the PCI ID, and where
/// AMD's registers are from the discovery table as the traced driver reads it.
class TraceDecoder {
public:
  /// For a trace that starts after the table was read. Damage is ErrorKind::bad_input.
  void use_amd_discovery(ByteView table);
  void observe(const bus::TraceRecord& record);

  /// Such as "gc.CP_HQD_ACTIVE ACTIVE=1", with the fields that are not 0. Empty if the register is not known.
  std::string decode(const bus::TraceRecord& record) const;

private:
  void look_for_discovery(const bus::TraceRecord& record);

  std::uint32_t vendor_ = 0;
  unsigned register_bar_ = 0;
  RegisterMap registers_;
  /// The part of a discovery table that has been read, and where its next bytes would come from.
  Bytes table_;
  std::uint32_t table_bar_ = 0;
  std::uint64_t table_offset_ = 0;
  std::uint64_t table_next_offset_ = 0;
};

} // namespace baregpu::runtime
