#include "drivers/am/registers.hpp"

#include "base/bits.hpp"
#include "base/fail.hpp"

namespace baregpu::am {

Registers::Registers(Link& link, hw::amd::RegisterTable table, std::uint32_t instance, std::vector<std::uint64_t> bases)
    : link_(&link), table_(table), instance_(instance), bases_(std::move(bases)) {}

std::uint64_t Registers::address(const Register& reg) const {
  const hw::amd::Location location = table_.location(reg);
  if (location.base_index >= bases_.size()) {
    fail(ErrorKind::device_fault, "the discovery table gives {} no base address {}, which {} needs",
         to_string(table_.block()), location.base_index, reg.name);
  }
  return bases_[location.base_index] + location.offset;
}

std::uint32_t Registers::encode(Settings settings, std::uint32_t word) const {
  for (const Setting& setting : settings) {
    BAREGPU_ASSERT(setting.field.owner == settings.begin()->field.owner);
    word = table_.bits(setting.field).set(word, setting.value);
  }
  return word;
}

void Registers::write64(const Register& low, const Register& high, std::uint64_t value) const {
  write(low, low32(value));
  write(high, high32(value));
}

void Registers::write(Settings settings, std::uint32_t word) const {
  write(*settings.begin()->field.owner, encode(settings, word));
}

void Registers::update(Settings settings) const { write(settings, read(*settings.begin()->field.owner)); }

void Registers::wait(const Field& field, std::uint32_t value, Duration timeout, std::string_view what) const {
  link_->wait(timeout, what, [&] { return read(field) == value; });
}

} // namespace baregpu::am
