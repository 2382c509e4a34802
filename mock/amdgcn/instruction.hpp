#pragma once

#include "base/function_ref.hpp"
#include "mock/amdgcn/emulator.hpp"

#include <string_view>

namespace baregpu::amdgcn {

using u8 = std::uint8_t;
using u16 = std::uint16_t;
using u32 = std::uint32_t;
using u64 = std::uint64_t;
using i32 = std::int32_t;
using i64 = std::int64_t;

constexpr bool is_cdna(Isa isa) { return isa == Isa::cdna3 || isa == Isa::cdna4; }
constexpr bool contains(std::string_view text, std::string_view part) { return text.find(part) != text.npos; }
constexpr bool bit(u64 value, unsigned position) { return ((value >> position) & 1) != 0; }

/// Ends a dispatch. Whoever catches it knows the instruction and the wave.
struct Stop {
  FaultKind kind;
  std::string cause;
  unsigned lane = 0;
  u64 address = 0;
  Access access = Access::read;
};
[[noreturn]] void stop(FaultKind kind, std::string cause);

enum class Format : u8 {
  sop1,
  sop2,
  sopc,
  sopk,
  sopp,
  smem,
  vop1,
  vop2,
  vopc,
  vop3,
  vop3p,
  vopd,
  ds,
  flat,
  scratch,
  global,
  buffer,
};

/// Operands are numbered as in RDNA's source fields, with the accumulation registers after the vector registers.
namespace operand {
constexpr u16 vcc = 106;
constexpr u16 ttmp = 108;
constexpr u16 null = 124;
constexpr u16 m0 = 125;
constexpr u16 exec = 126;
constexpr u16 zero = 128;
constexpr u16 shared_base = 235;
constexpr u16 private_limit = 238;
constexpr u16 vccz = 251;
constexpr u16 execz = 252;
constexpr u16 scc = 253;
constexpr u16 literal = 255;
constexpr u16 vgpr = 256;
constexpr u16 agpr = 512;
constexpr u16 none = 0xffff;
} // namespace operand

/// Data-parallel primitives: the first source is read from another lane.
struct Dpp {
  bool eight = false; ///< `control` is eight 3-bit lane numbers.
  u32 control = 0;
  u8 row_mask = 15;
  u8 bank_mask = 15;
  bool bound_control = false;
  bool fetch_inactive = false;
};

/// Sub-dword addressing. A selector is one of four bytes, two words, or the dword.
struct Sdwa {
  static constexpr u8 dword = 6;
  std::array<u8, 2> select{dword, dword};
  std::array<bool, 2> sign_extend{};
  u8 dst_select = dword;
  u8 dst_unused = 0; ///< 0 pads with zeros, 1 extends the sign, 2 preserves.
};

/// The fields of one instruction, with the differences between the encodings of the generations removed.
struct Instruction {
  Format format = Format::sopp;
  std::string_view name; ///< LLVM's mnemonic.
  unsigned size = 4;

  u16 dst = operand::none;
  u16 mask_dst = operand::vcc; ///< Where a carry goes.
  /// For memory: the vector address, the data, and the second data.
  std::array<u16, 3> src{operand::none, operand::none, operand::none};
  u32 literal = 0;
  i32 immediate = 0; ///< SIMM16 or a memory offset.

  /// One bit a source. In VOP3P `abs` is NEG_HI; in VOP3 bit 3 of `opsel` is for the destination.
  u8 neg = 0;
  u8 abs = 0;
  u8 opsel = 0;
  u8 opsel_hi = 0;
  u8 omod = 0;
  bool clamp = false;
  bool has_short_form = false; ///< Also exists as VOP1, VOP2 or VOPC.
  std::optional<Dpp> dpp;
  std::optional<Sdwa> sdwa;

  /// The second half of VOPD.
  std::string_view second_name;
  u16 second_dst = operand::none;
  std::array<u16, 2> second_src{};

  u16 base = operand::none; ///< The scalar address or buffer descriptor.
  u16 scalar_offset = operand::none;
  bool returns = false; ///< An atomic hands back the old value.
  bool has_index = false;
  bool has_offset = false;
  bool to_shared = false; ///< A load that writes LDS instead of registers.
  bool gds = false;

  /// MFMA: block broadcast, lane pattern, and the operands that hold block scales.
  u8 cbsz = 0;
  u8 abid = 0;
  u8 blgp = 0;
  std::array<u16, 2> scale{operand::none, operand::none};
};

/// Asks `word` for the dwords of one instruction and no more. Stops if they are not an instruction.
Instruction decode(Isa isa, FunctionRef<u32(unsigned)> word);

} // namespace baregpu::amdgcn
