#include "drivers/cpu/relocation.hpp"

#include "base/bits.hpp"
#include "base/fail.hpp"

#include <elf.h>

namespace baregpu::cpu {
namespace {

std::uint64_t address_in(MutableBytes code, std::uint64_t offset) {
  return reinterpret_cast<std::uintptr_t>(code.data()) + offset;
}

void store_distance(MutableBytes code, const Relocation& relocation, std::uint64_t target) {
  const auto distance = static_cast<std::int64_t>(target + relocation.addend - address_in(code, relocation.place));
  if (distance != static_cast<std::int32_t>(distance)) {
    fail(ErrorKind::bad_input, "the object refers to something out of its reach: compile with -fPIC");
  }
  store(code, relocation.place, static_cast<std::int32_t>(distance));
}

[[noreturn]] void fail_unknown(const Relocation& relocation) {
  fail(ErrorKind::bad_input, "the object has a relocation of type {}: compile with -fPIC", relocation.type);
}

} // namespace

#if defined(__x86_64__)

const std::uint16_t host_machine = EM_X86_64;

void relocate(MutableBytes code, const Relocation& relocation) {
  constexpr std::uint64_t jump_through_link = 0xfffffff2'25ff; // jmp *-14(%rip)
  const std::uint64_t link = address_in(code, relocation.link);
  store(code, relocation.link, relocation.target);
  store(code, relocation.link + 8, jump_through_link);
  const bool is_local = relocation.target - address_in(code, 0) < code.size();
  switch (relocation.type) {
  case R_X86_64_64: store(code, relocation.place, relocation.target + relocation.addend); break;
  case R_X86_64_PC32: store_distance(code, relocation, relocation.target); break;
  case R_X86_64_PLT32: store_distance(code, relocation, is_local ? relocation.target : link + 8); break;
  case R_X86_64_GOTPCREL:
  case R_X86_64_GOTPCRELX:
  case R_X86_64_REX_GOTPCRELX: store_distance(code, relocation, link); break;
  default: fail_unknown(relocation);
  }
}

#elif defined(__aarch64__)

const std::uint16_t host_machine = EM_AARCH64;

void relocate(MutableBytes code, const Relocation& relocation) {
  constexpr std::uint64_t jump_through_link = 0xd61f0200'58ffffd0; // ldr x16, .-8; br x16
  const std::uint64_t link = address_in(code, relocation.link);
  const std::uint64_t place = address_in(code, relocation.place);
  const std::uint64_t target = relocation.target + relocation.addend;
  store(code, relocation.link, target);
  store(code, relocation.link + 8, jump_through_link);

  const auto set = [&](unsigned shift, unsigned width, std::uint64_t value) {
    const std::uint64_t kept = load<std::uint32_t>(code, relocation.place) & ~(low_mask(width) << shift);
    store(code, relocation.place, low32(kept | ((value & low_mask(width)) << shift)));
  };
  const auto set_page = [&](std::uint64_t address) {
    const std::uint64_t pages = (address >> 12) - (place >> 12);
    set(29, 2, pages);
    set(5, 19, pages >> 2);
  };
  const auto set_offset = [&](std::uint64_t address, unsigned scale) { set(10, 12, (address & 0xfff) >> scale); };

  switch (relocation.type) {
  case R_AARCH64_ABS64: store(code, relocation.place, target); break;
  case R_AARCH64_PREL32: store_distance(code, relocation, relocation.target); break;
  case R_AARCH64_CALL26:
  case R_AARCH64_JUMP26: set(0, 26, (link + 8 - place) >> 2); break;
  case R_AARCH64_ADR_PREL_PG_HI21: set_page(target); break;
  case R_AARCH64_ADR_GOT_PAGE: set_page(link); break;
  case R_AARCH64_LD64_GOT_LO12_NC: set_offset(link, 3); break;
  case R_AARCH64_ADD_ABS_LO12_NC:
  case R_AARCH64_LDST8_ABS_LO12_NC: set_offset(target, 0); break;
  case R_AARCH64_LDST16_ABS_LO12_NC: set_offset(target, 1); break;
  case R_AARCH64_LDST32_ABS_LO12_NC: set_offset(target, 2); break;
  case R_AARCH64_LDST64_ABS_LO12_NC: set_offset(target, 3); break;
  case R_AARCH64_LDST128_ABS_LO12_NC: set_offset(target, 4); break;
  default: fail_unknown(relocation);
  }
}

#endif

} // namespace baregpu::cpu
