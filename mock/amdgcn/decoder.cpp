#include "base/bits.hpp"
#include "base/text.hpp"
#include "mock/amdgcn/instruction.hpp"
#include "mock/amdgcn/opcodes.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace baregpu::amdgcn {

void stop(FaultKind kind, std::string cause) { throw Stop{kind, std::move(cause)}; }

namespace {

constexpr std::array<std::string_view, 17> format_names{
    "[sop1]", "[sop2]",  "[sopc]", "[sopk]", "[sopp]", "[smem]",    "[vop1]",   "[vop2]",  "[vopc]",
    "[vop3]", "[vop3p]", "[vopd]", "[ds]",   "[flat]", "[scratch]", "[global]", "[buffer]"};

using Names = std::array<std::vector<std::string_view>, format_names.size()>;

Names parse_names(std::string_view text) {
  Names names;
  std::size_t format = 0;
  for (const std::string_view line : split(trim(text), '\n')) {
    for (const std::string_view word : split(line, ' ')) {
      if (word[0] == '[')
        format = std::ranges::find(format_names, word) - format_names.begin();
      else if (word[0] <= '9')
        names[format].resize(*parse_unsigned(word));
      else
        names[format].push_back(word);
    }
  }
  return names;
}

template <const char* const& Text> const Names& parsed_once() {
  static const Names names = parse_names(Text);
  return names;
}

const Names& names_of(Isa isa) {
  switch (isa) {
  case Isa::rdna3: return parsed_once<rdna3_opcodes>();
  case Isa::rdna4: return parsed_once<rdna4_opcodes>();
  case Isa::cdna3: return parsed_once<cdna3_opcodes>();
  default: return parsed_once<cdna4_opcodes>();
  }
}

constexpr u16 dpp8_marker = 233;
constexpr u16 dpp8_inactive_marker = 234;
constexpr u16 sdwa_marker = 249;
constexpr u16 dpp16_marker = 250;

class Decoder {
public:
  Decoder(Isa isa, FunctionRef<u32(unsigned)> word) : isa_(isa), cdna_(is_cdna(isa)), word_(word) { take(); }

  Instruction run() {
    if (field(31, 31) == 0)
      short_vector();
    else if (field(31, 30) == 0b10)
      scalar();
    else if (cdna_)
      long_cdna();
    else
      long_rdna();
    return out_;
  }

private:
  u32 take() {
    const u32 next = word_(count_);
    words_.at(count_++) = next;
    out_.size = 4 * count_;
    return next;
  }

  /// Bits are numbered through all the dwords, as in the manuals. No field crosses two.
  u32 field(unsigned high, unsigned low) const { return extract_bits(words_[low / 32], low % 32, high - low + 1); }
  bool flag(unsigned position) const { return field(position, position) != 0; }
  i32 signed_field(unsigned high, unsigned low) const {
    const unsigned spare = 31 - (high - low);
    return static_cast<i32>(field(high, low) << spare) >> spare;
  }
  u16 vgpr(unsigned low, bool accumulator = false) const {
    return (accumulator ? operand::agpr : operand::vgpr) + field(low + 7, low);
  }

  /// M0 and NULL changed places after GFX10, and CDNA has no NULL.
  u16 code(unsigned high, unsigned low) const {
    const u16 value = field(high, low);
    return cdna_ && (value == operand::null || value == operand::m0) ? value ^ 1 : value;
  }

  [[noreturn]] void illegal() const {
    stop(FaultKind::illegal_instruction, fmt::format("illegal instruction {:#010x}", words_[0]));
  }

  std::string_view name(Format format, unsigned opcode) const {
    const auto& names = names_of(isa_)[static_cast<std::size_t>(format)];
    if (opcode >= names.size() || names[opcode].empty()) illegal();
    return names[opcode];
  }

  void identify(Format format, unsigned opcode) {
    out_.format = format;
    out_.name = name(format, opcode);
  }

  static bool implies_literal(std::string_view name) {
    return contains(name, "mk_f") || contains(name, "ak_f") || contains(name, "_imm32_");
  }

  void take_literal() {
    const bool named = std::ranges::count(out_.src, operand::literal) > 0 || out_.second_src[0] == operand::literal;
    if (named || implies_literal(out_.name) || implies_literal(out_.second_name)) out_.literal = take();
  }

  void scalar() {
    const unsigned kind = field(29, 23);
    out_.immediate = signed_field(15, 0);
    if (kind == 0x7f) {
      identify(Format::sopp, field(22, 16));
    } else if (kind == 0x7e) {
      identify(Format::sopc, field(22, 16));
      out_.src = {code(7, 0), code(15, 8), operand::none};
    } else if (kind == 0x7d) {
      identify(Format::sop1, field(15, 8));
      out_.dst = code(22, 16);
      if (contains(out_.name, "sendmsg"))
        out_.immediate = static_cast<i32>(field(7, 0));
      else
        out_.src[0] = code(7, 0);
    } else if (kind >= 0x60) {
      identify(Format::sopk, field(27, 23));
      out_.dst = code(22, 16);
    } else {
      identify(Format::sop2, kind);
      out_.dst = code(22, 16);
      out_.src = {code(7, 0), code(15, 8), operand::none};
    }
    take_literal();
  }

  bool writes_scalar() const {
    return out_.name.starts_with("v_cmp") || out_.name.starts_with("v_read") || out_.name.starts_with("v_s_");
  }

  void short_vector() {
    out_.src[0] = code(8, 0);
    out_.has_short_form = true;
    if (field(30, 25) == 0x3f) {
      identify(Format::vop1, field(16, 9));
      out_.dst = writes_scalar() ? code(24, 17) : vgpr(17);
      if (out_.name == "v_accvgpr_mov_b32") {
        out_.dst = vgpr(17, true);
        out_.src[0] = vgpr(0, true);
      }
    } else if (field(30, 25) == 0x3e) {
      identify(Format::vopc, field(24, 17));
      out_.dst = operand::vcc;
      out_.src[1] = vgpr(9);
    } else {
      identify(Format::vop2, field(30, 25));
      out_.dst = vgpr(17);
      out_.src = {out_.src[0], vgpr(9), operand::vcc};
    }
    if (cdna_ && out_.src[0] == sdwa_marker)
      sdwa();
    else if (!dpp(32))
      take_literal();
  }

  /// Takes the dword that starts at bit `at` if the first source says that it holds DPP.
  bool dpp(unsigned at) {
    const u16 marker = out_.src[0];
    const bool eight = !cdna_ && (marker == dpp8_marker || marker == dpp8_inactive_marker);
    if (!eight && marker != dpp16_marker) return false;
    take();
    out_.src[0] = vgpr(at);
    if (eight) {
      out_.dpp = Dpp{.eight = true,
                     .control = field(at + 31, at + 8),
                     .bound_control = true,
                     .fetch_inactive = marker == dpp8_inactive_marker};
      return true;
    }
    out_.dpp = Dpp{.control = field(at + 16, at + 8),
                   .row_mask = static_cast<u8>(field(at + 31, at + 28)),
                   .bank_mask = static_cast<u8>(field(at + 27, at + 24)),
                   .bound_control = flag(at + 19),
                   .fetch_inactive = !cdna_ && flag(at + 18)};
    if (at == 32) short_modifiers(52, 54);
    return true;
  }

  void short_modifiers(unsigned first, unsigned second) {
    out_.neg = field(first, first) | field(second, second) << 1;
    out_.abs = field(first + 1, first + 1) | field(second + 1, second + 1) << 1;
  }

  void sdwa() {
    take();
    Sdwa sdwa{.select = {static_cast<u8>(field(50, 48)), static_cast<u8>(field(58, 56))},
              .sign_extend = {flag(51), flag(59)}};
    out_.src[0] = flag(55) ? code(39, 32) : vgpr(32);
    if (flag(63) && out_.format != Format::vop1) out_.src[1] = code(16, 9);
    short_modifiers(52, 60);
    if (out_.format == Format::vopc) {
      if (flag(47)) out_.dst = code(46, 40);
    } else {
      sdwa.dst_select = field(42, 40);
      sdwa.dst_unused = field(44, 43);
      out_.clamp = flag(45);
      out_.omod = field(47, 46);
    }
    if (std::max({sdwa.select[0], sdwa.select[1], sdwa.dst_select}) > Sdwa::dword) illegal();
    out_.sdwa = sdwa;
  }

  void long_sources() {
    take();
    out_.src = {code(40, 32), code(49, 41), code(58, 50)};
    out_.neg = field(63, 61);
    out_.clamp = flag(15);
    if (!cdna_ && !dpp(64)) take_literal();
    if (cdna_ && std::ranges::count(out_.src, operand::literal) > 0) illegal();
  }

  void vop3() {
    identify(Format::vop3, field(25, 16));
    long_sources();
    out_.has_short_form = field(25, 16) < (cdna_ ? 0x1c0U : 0x200U);
    out_.dst = writes_scalar() ? code(7, 0) : vgpr(0);
    out_.omod = field(60, 59);
    const std::string_view name = out_.name;
    if (contains(name, "_co_") || contains(name, "div_scale") || name == "v_mad_u64_u32" || name == "v_mad_i64_i32") {
      out_.mask_dst = code(14, 8);
    } else {
      out_.abs = field(10, 8);
      out_.opsel = field(14, 11);
    }
  }

  void vop3p() {
    identify(Format::vop3p, field(22, 16));
    long_sources();
    out_.dst = vgpr(0);
    out_.abs = field(10, 8);
    out_.opsel = field(13, 11);
    out_.opsel_hi = field(60, 59) | field(14, 14) << 2;
    if (out_.name == "v_mfma_ld_scale_b32")
      scaled_mfma();
    else if (contains(out_.name, "mfma"))
      mfma(0);
    else if (out_.name == "v_accvgpr_write_b32")
      out_.dst = vgpr(0, true);
    else if (out_.name == "v_accvgpr_read_b32")
      out_.src[0] = vgpr(32, true);
  }

  void mfma(unsigned at) {
    const bool sparse = out_.name.starts_with("v_smfmac");
    const std::array accumulator{flag(at + 59), flag(at + 60), flag(at + 15) && !sparse};
    for (unsigned index = 0; index < 3; ++index) {
      const u16 source = code(at + 40 + (9 * index), at + 32 + (9 * index));
      out_.src[index] = source >= operand::vgpr && accumulator[index] ? source + 256 : source;
    }
    out_.dst = vgpr(at, flag(at + 15));
    out_.cbsz = field(at + 10, at + 8);
    out_.abid = field(at + 14, at + 11);
    out_.blgp = field(at + 63, at + 61);
    out_.neg = out_.abs = 0;
    out_.clamp = false;
  }

  /// The scales are a prefix to the multiplication that they apply to.
  void scaled_mfma() {
    out_.scale = {out_.src[0], out_.src[1]};
    take();
    take();
    const std::string_view plain = name(Format::vop3p, field(86, 80));
    if (field(95, 87) != 0b110100111 || !plain.ends_with("f8f6f4")) illegal();
    out_.name = contains(plain, "16x16") ? "v_mfma_scale_f32_16x16x128_f8f6f4" : "v_mfma_scale_f32_32x32x64_f8f6f4";
    mfma(64);
  }

  void vopd() {
    identify(Format::vopd, field(25, 22));
    out_.second_name = name(Format::vopd, field(21, 17));
    take();
    out_.dst = vgpr(56);
    out_.src = {code(8, 0), vgpr(9), operand::vcc};
    out_.second_dst = operand::vgpr + (field(55, 49) << 1 | (field(56, 56) ^ 1));
    out_.second_src = {code(40, 32), vgpr(41)};
    take_literal();
  }

  void smem() {
    const bool rdna4 = isa_ == Isa::rdna4;
    identify(Format::smem, rdna4 ? field(18, 13) : field(25, 18));
    take();
    out_.dst = code(12, 6);
    out_.base = field(5, 0) * 2;
    out_.immediate = signed_field(rdna4 ? 55 : 52, 32);
    if (!cdna_ || flag(14)) out_.scalar_offset = code(63, 57);
    if (cdna_ && !flag(17)) {
      out_.immediate = 0;
      if (!flag(14)) out_.scalar_offset = code(38, 32);
    }
  }

  void ds() {
    identify(Format::ds, cdna_ ? field(24, 17) : field(25, 18));
    take();
    const bool accumulator = cdna_ && flag(25);
    out_.gds = flag(cdna_ ? 16 : 17);
    out_.immediate = static_cast<i32>(field(15, 0));
    out_.dst = vgpr(56, accumulator);
    out_.src = {vgpr(32), vgpr(40, accumulator), vgpr(48, accumulator)};
  }

  Format segment(unsigned number) const {
    if (number == 3) illegal();
    return std::array{Format::flat, Format::scratch, Format::global}[number];
  }

  void flat() {
    identify(segment(cdna_ ? field(15, 14) : field(17, 16)), field(24, 18));
    take();
    const bool accumulator = cdna_ && flag(55);
    out_.immediate = out_.format == Format::flat ? static_cast<i32>(field(11, 0)) : signed_field(12, 0);
    out_.returns = flag(cdna_ ? 16 : 14);
    out_.dst = vgpr(56, accumulator);
    out_.src = {vgpr(32), vgpr(40, accumulator), operand::none};
    flat_address(code(54, 48), flag(cdna_ ? 13 : 55));
  }

  void flat_rdna4() {
    identify(segment(field(25, 24)), field(21, 14));
    take();
    take();
    out_.immediate = signed_field(95, 72);
    out_.returns = flag(52);
    out_.dst = vgpr(32);
    out_.src = {vgpr(64), vgpr(55), operand::none};
    flat_address(code(6, 0), flag(49));
  }

  void flat_address(u16 base, bool scratch_has_vector) {
    const bool off = base == operand::null || base == 0x7f;
    if (!off && out_.format != Format::flat) out_.base = base;
    if (out_.format == Format::scratch && !scratch_has_vector) out_.src[0] = operand::none;
    out_.to_shared = contains(out_.name, "_lds_");
  }

  void buffer() {
    identify(Format::buffer, field(cdna_ ? 24 : 25, 18));
    take();
    out_.immediate = static_cast<i32>(field(11, 0));
    out_.returns = flag(14);
    out_.has_offset = flag(cdna_ ? 12 : 54);
    out_.has_index = flag(cdna_ ? 13 : 55);
    out_.to_shared = cdna_ && flag(16);
    out_.dst = vgpr(40, cdna_ && flag(55));
    out_.src = {vgpr(32), out_.dst, operand::none};
    if (!cdna_ && flag(53)) graphics("texture-fail");
    out_.base = field(52, 48) * 4;
    out_.scalar_offset = code(63, 56);
  }

  void buffer_rdna4() {
    if (flag(21)) graphics("typed buffer");
    if (flag(22)) graphics("texture-fail");
    identify(Format::buffer, field(21, 14));
    take();
    take();
    out_.immediate = static_cast<i32>(field(95, 72));
    out_.returns = flag(52);
    out_.has_offset = flag(62);
    out_.has_index = flag(63);
    out_.dst = vgpr(32);
    out_.src = {vgpr(64), out_.dst, operand::none};
    out_.base = field(47, 41);
    out_.scalar_offset = code(6, 0);
  }

  [[noreturn]] void graphics(std::string_view kind) const {
    stop(FaultKind::unsupported, fmt::format("{} instructions are not emulated ({:#010x})", kind, words_[0]));
  }

  void long_cdna() {
    switch (field(31, 26)) {
    case 0b110000: return smem();
    case 0b110100: return field(25, 23) == 7 ? vop3p() : vop3();
    case 0b110110: return ds();
    case 0b110111: return flat();
    case 0b111000: return buffer();
    case 0b111010: graphics("typed buffer");
    default: illegal();
    }
  }

  void long_rdna() {
    const bool rdna4 = isa_ == Isa::rdna4;
    switch (field(31, 26)) {
    case 0b111101: return smem();
    case 0b110101: return vop3();
    case 0b110010: return vopd();
    case 0b110110: return ds();
    case 0b110011: return field(25, 24) == 0 ? vop3p() : graphics("interpolation");
    case 0b110111: return rdna4 ? illegal() : flat();
    case 0b111000: return rdna4 ? illegal() : buffer();
    case 0b111011: return rdna4 ? flat_rdna4() : illegal();
    case 0b110001: return rdna4 ? buffer_rdna4() : illegal();
    case 0b111010: return rdna4 ? illegal() : graphics("typed buffer");
    case 0b111100: return rdna4 ? illegal() : graphics("image");
    case 0b110100:
    case 0b111001: return rdna4 ? graphics("image") : illegal();
    case 0b111110: graphics("export");
    default: illegal();
    }
  }

  Isa isa_;
  bool cdna_;
  FunctionRef<u32(unsigned)> word_;
  std::array<u32, 4> words_{};
  unsigned count_ = 0;
  Instruction out_;
};

} // namespace

Instruction decode(Isa isa, FunctionRef<u32(unsigned)> word) { return Decoder(isa, word).run(); }

} // namespace baregpu::amdgcn
