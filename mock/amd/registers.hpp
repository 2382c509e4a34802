#pragma once

#include "mock/amd/spec.hpp"
#include "mock/core/card.hpp"

#include <deque>
#include <memory_resource>
#include <unordered_map>

namespace baregpu::mock::amd {

using hw::amd::Field;
using hw::amd::Register;

class RegisterFile;
class Unit;

/// One register's value and side effects. Its address in memory never changes.
struct Cell {
  std::uint32_t value = 0;
  /// Bits outside every field that came up set, and that a write must keep.
  std::uint32_t reserved_ones = 0;
  bool read_only = false;
  Unit* unit = nullptr;
  const Register* reg = nullptr;
  std::function<void()> before_read;
  std::function<void(std::uint32_t previous)> after_write;
};

/// The registers of one instance of a block, as its model sees them: without side effects.
class Unit : Pinned {
public:
  Unit(RegisterFile& file, const Instance& instance);

  const Instance& instance() const { return instance_; }
  const hw::amd::RegisterTable& table() const { return table_; }
  std::string name() const;

  /// For registers whose names differ by a prefix between blocks and generations.
  const Register& named(std::string_view name) const;
  hw::Bits bits(const Register& reg, std::string_view field_name) const;
  hw::Bits bits(const Field& field) const { return table_.bits(field); }

  std::uint32_t address(const Register& reg) const;
  /// `step` reaches the later members of a series.
  Cell& cell(const Register& reg, std::uint32_t step = 0);
  std::uint32_t& value(const Register& reg, std::uint32_t step = 0) { return cell(reg, step).value; }
  std::uint32_t get(const Field& field) { return bits(field).get(value(*field.owner)); }
  void set(const Field& field, std::uint32_t to) { value(*field.owner) = bits(field).set(value(*field.owner), to); }
  /// A read-only register.
  Cell& status(const Register& reg, std::uint32_t initial = 0);
  /// Sets some of the bits that belong to no field, for a register that amdgpu only ever updates.
  void seed_reserved_bits(const Register& reg, Random& random);

  /// Whether a driver's access arrives. If not, a read gives zero.
  std::function<bool(const Cell&, bool is_write)> admits;
  /// Which copy of a banked register is selected, for the log.
  std::function<std::string(const Cell&)> bank_of;

private:
  RegisterFile& file_;
  const Instance& instance_;
  hw::amd::RegisterTable table_;
};

/// Every register of the chip, by dword address.
class RegisterFile : Pinned {
public:
  RegisterFile(Card& card, const std::vector<Instance>& instances);

  Unit& unit(Block block, unsigned number = 0);
  Cell& cell(std::uint32_t address);

  /// Accesses by a driver or a packet.
  std::uint32_t read(std::uint32_t address);
  void write(std::uint32_t address, std::uint32_t value);

private:
  struct Known {
    std::uint32_t address;
    Unit* unit;
    const Register* reg;
  };

  bool reaches(const Cell& cell, std::uint32_t address, bool is_write);

  Card& card_;
  std::deque<Unit> units_;
  std::vector<Known> known_;
  /// Thousands are made at each power-on, and none is ever removed.
  std::pmr::monotonic_buffer_resource cell_memory_;
  std::pmr::unordered_map<std::uint32_t, Cell> cells_{&cell_memory_};
};

/// Adds a line to the access log, which BAREGPU_LOG=debug turns on.
void log_access(std::string_view line);
bool is_access_log_on();

} // namespace baregpu::mock::amd
