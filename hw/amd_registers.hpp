#pragma once

#include "hw/bits.hpp"

#include <compare>
#include <string>
#include <string_view>
#include <vector>

/// AMD's registers move between IP versions. The identifiers in hw/regs/ name them; a RegisterTable places them.
namespace baregpu::hw::amd {

/// A hardware block with its own version and base addresses in the discovery table.
/// From SDMA 6 on, SDMA's registers are in `gc`. `nbio` includes its successor NBIF.
enum class Block : std::uint8_t { gc, hdp, mmhub, mp0, mp1, nbio, osssys, sdma, smuio };
inline constexpr Block all_blocks[] = {Block::gc,   Block::hdp,    Block::mmhub, Block::mp0,  Block::mp1,
                                       Block::nbio, Block::osssys, Block::sdma,  Block::smuio};

std::string_view to_string(Block block);
/// The block's *_HWID in the discovery table.
std::uint16_t hardware_id(Block block);

struct IpVersion {
  std::uint8_t major = 0;
  std::uint8_t minor = 0;
  std::uint8_t revision = 0;

  auto operator<=>(const IpVersion&) const = default;
};

/// "11.0.0", or with '_' as in the names of firmware files.
std::string to_string(IpVersion version, char separator = '.');

/// A register's dword address is `offset` plus the block's base number `base_index`.
struct Location {
  static constexpr std::uint32_t absent = 0xffffffff;

  std::uint32_t offset = absent;
  std::uint32_t base_index = 0;

  auto operator<=>(const Location&) const = default;
};

inline constexpr unsigned max_columns = 5;

/// There is one object for each register, so addresses compare them.
struct Register {
  const char* name; ///< Without the "reg" prefix.
  Block block;
  Location columns[max_columns];
};

struct Field {
  const Register* owner;
  const char* name;
  Bits columns[max_columns];
};

/// One block's registers at one IP version. Cheap to copy.
class RegisterTable {
public:
  /// ErrorKind::unsupported if there is no table for this version.
  RegisterTable(Block block, IpVersion version);
  static bool exists(Block block, IpVersion version);
  static std::vector<IpVersion> versions(Block block);

  Block block() const { return block_; }
  IpVersion version() const { return version_; }

  bool has(const Register& reg) const { return reg.block == block_ && reg.columns[column_].offset != Location::absent; }
  bool has(const Field& field) const { return field.owner->block == block_ && field.columns[column_].width != 0; }

  /// ErrorKind::unsupported, by name, for what this version lacks.
  Location location(const Register& reg) const;
  Bits bits(const Field& field) const;

  /// Those that this version has, sorted by name.
  std::vector<const Register*> registers() const;
  /// From the lowest bit up.
  std::vector<const Field*> fields(const Register& reg) const;

  /// Null if there is none. A name may start with "reg" or "mm".
  const Register* find(std::string_view name) const;
  /// The first by name, where several share a location.
  const Register* find(Location location) const;
  const Field* find(const Register& reg, std::string_view field_name) const;

private:
  Block block_;
  IpVersion version_;
  std::uint8_t column_ = 0;
};

} // namespace baregpu::hw::amd
