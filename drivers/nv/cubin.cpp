#include "drivers/nv/cubin.hpp"

#include "base/bits.hpp"
#include "base/fail.hpp"
#include "base/function_ref.hpp"
#include "base/hash.hpp"
#include "base/text.hpp"
#include "hw/nv_trailer.hpp"

#include <algorithm>
#include <elf.h>

namespace baregpu::nv {
namespace {

namespace trailer_format = hw::nv_trailer;

// NVIDIA publishes no header for the records of .nv.info; the names are those that cuobjdump prints.
constexpr std::uint8_t EIFMT_SVAL = 4; // The 16-bit value is the size of a payload that follows.
constexpr std::uint8_t EIATTR_MAX_THREADS = 0x05;
constexpr std::uint8_t EIATTR_PARAM_CBANK = 0x0a;
constexpr std::uint8_t EIATTR_EXTERNS = 0x0f;
constexpr std::uint8_t EIATTR_REQNTID = 0x10;
constexpr std::uint8_t EIATTR_FRAME_SIZE = 0x11;
constexpr std::uint8_t EIATTR_MIN_STACK_SIZE = 0x12;
constexpr std::uint8_t EIATTR_KPARAM_INFO = 0x17;
constexpr std::uint8_t EIATTR_REGCOUNT = 0x2f;
constexpr std::uint8_t EIATTR_EXPLICIT_CLUSTER = 0x3e;
constexpr std::uint8_t EIATTR_KPARAM_INFO_V2 = 0x45;
constexpr std::uint8_t EIATTR_NUM_BARRIERS = 0x4c;
constexpr std::uint8_t STO_CUDA_ENTRY = 0x10;

constexpr std::uint32_t R_CUDA_64 = 2;
constexpr std::uint32_t R_CUDA_G64 = 4;
constexpr std::uint32_t R_CUDA_ABS32_LO_32 = 0x38;
constexpr std::uint32_t R_CUDA_ABS32_HI_32 = 0x39;

constexpr std::uint64_t max_image_size = 1_GiB;
constexpr std::uint64_t max_bank_size = 64_KiB;
constexpr std::uint32_t bank_count = 8;
constexpr std::uint32_t max_parameter_count = 8192;
constexpr std::uint64_t section_alignment = 256;
/// The instruction prefetcher runs past the end of the code, and must find mapped memory there.
constexpr std::uint64_t prefetch_slack = 4_KiB;
/// Stands in for the depth of a recursion, which the assembler cannot know.
constexpr std::uint32_t recursion_stack_size = 4_KiB;

using AttributeVisitor = FunctionRef<void(std::uint8_t attribute, std::uint16_t value, const ByteReader& payload)>;

void for_each_attribute(const ElfSection* section, AttributeVisitor visit) {
  if (section == nullptr) return;
  const ByteReader records(section->bytes, std::string(section->name));
  for (std::uint64_t at = 0; at < records.size();) {
    const std::uint16_t value = records.u16(at + 2);
    const std::uint64_t payload_size = records.u8(at) == EIFMT_SVAL ? value : 0;
    visit(records.u8(at + 1), value, records.part(at + 4, payload_size, "a kernel attribute"));
    at += 4 + payload_size;
  }
}

bool is_entry(const ElfSymbol& symbol) { return symbol.type == STT_FUNC && (symbol.other & STO_CUDA_ENTRY) != 0; }

/// N for ".nv.constantN", which the module shares, and for this kernel's own ".nv.constantN.KERNEL".
std::optional<std::uint32_t> bank_of(const ElfSection& section, std::string_view kernel) {
  constexpr std::string_view prefix = ".nv.constant";
  if (!section.name.starts_with(prefix)) return std::nullopt;
  const std::string_view rest = section.name.substr(prefix.size());
  const std::size_t dot = rest.find('.');
  if (dot != std::string_view::npos && rest.substr(dot + 1) != kernel) return std::nullopt;
  const auto index = parse_unsigned(rest.substr(0, dot));
  if (!index) return std::nullopt;
  if (*index >= bank_count || section.size > max_bank_size) {
    fail(ErrorKind::bad_input, "{} does not fit a constant bank", section.name);
  }
  return low32(*index);
}

/// Appends the variable parts of a trailer after its header.
class TrailerWriter {
public:
  void set(std::uint32_t field, std::uint64_t value) { store(bytes, field, low32(value)); }

  /// Adds zeroed records, describes them in the span at `field`, and returns the offset of the first.
  std::uint32_t add_span(std::uint32_t field, std::size_t count, std::uint32_t record_size) {
    const std::uint32_t offset = low32(bytes.size());
    bytes.resize(align_up(offset + (count * record_size), 8));
    set(field + trailer_format::span::offset, offset);
    set(field + trailer_format::span::count, count);
    return offset;
  }

  void add_text(std::uint32_t field, std::string_view text) {
    const std::uint32_t offset = add_span(field, text.size(), 1);
    std::ranges::copy(text_bytes(text), bytes.begin() + offset);
  }

  Bytes bytes = Bytes(trailer_format::header::size);
};

} // namespace

KernelImage::KernelImage(ByteView cubin, std::string_view kernel, std::string_view ptx, std::uint32_t architecture)
    : elf_(cubin), symbols_(elf_.symbols()), relocations_(elf_.relocations()), kernel_(kernel), ptx_(ptx),
      architecture_(architecture) {
  if (elf_.machine() != EM_CUDA) fail(ErrorKind::bad_input, "the assembler's output is not a cubin");
  find_kernel();
  read_attributes();
  lay_out();
}

void KernelImage::find_kernel() {
  std::vector<std::string> others;
  for (std::uint32_t index = 0; index < symbols_.size(); ++index) {
    if (!is_entry(symbols_[index])) continue;
    if (symbols_[index].name == kernel_) {
      symbol_index_ = index;
      code_section_ = symbols_[index].section;
      if (code_size() == 0 || code_size() > trailer_format::max_code_size) {
        fail(ErrorKind::bad_input, "the kernel '{}' has {} bytes of code", kernel_, code_size());
      }
      return;
    }
    others.emplace_back(symbols_[index].name);
  }
  fail(ErrorKind::bad_input, "the PTX has no kernel '{}'; it has: {}", kernel_,
       others.empty() ? "none" : join(others, ", "));
}

void KernelImage::read_attributes() {
  std::uint32_t frame_size = 0;
  for_each_attribute(elf_.find_section(".nv.info"), [&](std::uint8_t attribute, auto, const ByteReader& payload) {
    if (payload.size() != 8 || payload.u32(0) != symbol_index_) return;
    if (attribute == EIATTR_REGCOUNT) needs_.register_count = payload.u32(4);
    if (attribute == EIATTR_FRAME_SIZE) frame_size = payload.u32(4);
    if (attribute == EIATTR_MIN_STACK_SIZE) needs_.stack_size = payload.u32(4);
  });
  if (needs_.stack_size == UINT32_MAX) needs_.stack_size = frame_size + recursion_stack_size;
  if (needs_.register_count == 0 || needs_.register_count > 255) {
    fail(ErrorKind::bad_input, "the cubin gives '{}' {} registers", kernel_, needs_.register_count);
  }

  // Assemblers before CUDA 13 keep the number of barriers in the code section's flags.
  needs_.barrier_count = extract_bits(elf_.section(code_section_).flags, 20, 5);
  for_each_attribute(elf_.find_section(".nv.info." + kernel_), [&](auto attribute, auto value, const auto& payload) {
    read_kernel_attribute(attribute, value, payload);
  });

  if (const ElfSection* shared = elf_.find_section(".nv.shared." + kernel_)) {
    needs_.shared_size = low32(std::min<std::uint64_t>(shared->size, UINT32_MAX));
    if (architecture_ >= 90) needs_.shared_reserved = std::min<std::uint32_t>(needs_.shared_size, 1_KiB);
  }
}

void KernelImage::read_kernel_attribute(std::uint8_t attribute, std::uint16_t value, const ByteReader& payload) {
  switch (attribute) {
  case EIATTR_PARAM_CBANK: needs_.parameter_base = payload.u16(4); break;
  case EIATTR_NUM_BARRIERS: needs_.barrier_count = value & 0xff; break;
  case EIATTR_MAX_THREADS: needs_.max_threads = std::uint64_t{payload.u32(0)} * payload.u32(4) * payload.u32(8); break;
  case EIATTR_REQNTID: needs_.required_block = {payload.u32(0), payload.u32(4), payload.u32(8)}; break;
  case EIATTR_KPARAM_INFO:
  case EIATTR_KPARAM_INFO_V2: {
    const std::uint32_t ordinal = payload.u16(4);
    if (ordinal >= max_parameter_count) fail(ErrorKind::bad_input, "'{}' has too many parameters", kernel_);
    if (ordinal >= needs_.parameters.size()) needs_.parameters.resize(ordinal + 1);
    const std::uint32_t size = attribute == EIATTR_KPARAM_INFO ? payload.u32(8) >> 18 : payload.u16(8);
    needs_.parameters[ordinal] = {.offset = payload.u16(6), .size = size};
    break;
  }
  case EIATTR_EXTERNS:
    for (std::uint64_t offset = 0; offset < payload.size(); offset += 4) {
      const std::uint32_t index = payload.u32(offset);
      const std::string_view name = index < symbols_.size() ? symbols_[index].name : "an external function";
      // Its address stays null, so an assertion that fails faults, which is all that it is for.
      if (name == "__assertfail") continue;
      fail(ErrorKind::unsupported, "'{}' calls {}, which only CUDA's own driver provides", kernel_, name);
    }
    break;
  case EIATTR_EXPLICIT_CLUSTER: fail(ErrorKind::unsupported, "'{}' needs thread block clusters", kernel_);
  default: break;
  }
}

void KernelImage::place(std::uint32_t section) {
  const std::uint64_t size = elf_.section(section).size;
  const std::uint64_t offset = align_up(size_, section_alignment);
  if (!fits_within(offset, size, max_image_size)) {
    fail(ErrorKind::bad_input, "the kernel and its variables are limited to {}", format_size(max_image_size));
  }
  offsets_[section] = offset;
  size_ = offset + size;
}

void KernelImage::lay_out() {
  for (std::uint32_t index = 0; index < elf_.sections().size(); ++index) {
    const ElfSection& section = elf_.section(index);
    const auto bank = bank_of(section, kernel_);
    if (bank == 0) {
      needs_.bank0_size = low32(section.size);
    } else if (bank && section.size != 0) {
      place(index);
      needs_.banks.push_back({.index = *bank, .offset = low32(offsets_[index]), .size = low32(section.size)});
    } else if (section.name == ".nv.global" || section.name == ".nv.global.init") {
      place(index);
    }
  }
  // Functions that are called through a pointer or recursively have sections of their own.
  for (const ElfSymbol& symbol : symbols_) {
    const bool has_own_section = symbol.type == STT_FUNC && symbol.section != SHN_UNDEF && symbol.value == 0;
    if (has_own_section && !is_entry(symbol) && symbol.section != code_section_) place(symbol.section);
  }
  place(code_section_);
  trailer_offset_ = code_offset() + align_up(code_size(), trailer_format::alignment);
  size_ = trailer_offset_ + trailer({}, 0).size() + prefetch_slack;

  if (needs_.parameters.empty()) needs_.parameter_base = needs_.bank0_size;
  for (const KernelNeeds::Parameter& parameter : needs_.parameters) {
    if (parameter.size == 0 ||
        !fits_within(needs_.parameter_base + parameter.offset, parameter.size, needs_.bank0_size)) {
      fail(ErrorKind::bad_input, "a parameter of '{}' lies outside its constant bank", kernel_);
    }
  }
}

void KernelImage::relocate(MutableBytes image, std::uint64_t address) const {
  for (const ElfRelocation& relocation : relocations_) {
    const auto section = offsets_.find(relocation.section);
    const auto target = offsets_.find(relocation.symbol.section);
    if (relocation.section == code_section_ && target == offsets_.end()) {
      fail(ErrorKind::unsupported, "'{}' refers to '{}', which the loader cannot provide", kernel_,
           relocation.symbol.name);
    }
    // What is not uploaded belongs to another kernel or to the debug information.
    if (section == offsets_.end() || target == offsets_.end()) continue;
    const MutableBytes bytes = image.subspan(section->second, elf_.section(relocation.section).size);
    const std::uint64_t value = address + target->second + relocation.symbol.value + relocation.addend;
    switch (relocation.type) {
    case R_CUDA_64:
    case R_CUDA_G64: store(bytes, relocation.offset, value); break;
    case R_CUDA_ABS32_LO_32: store(bytes, relocation.offset + 4, low32(value)); break;
    case R_CUDA_ABS32_HI_32: store(bytes, relocation.offset + 4, high32(value)); break;
    default:
      fail(ErrorKind::unsupported, "'{}' refers to '{}' by relocation type {:#x}, which the loader does not know",
           kernel_, relocation.symbol.name, relocation.type);
    }
  }
}

Bytes KernelImage::trailer(ByteView code, std::uint64_t address) const {
  using namespace trailer_format;
  TrailerWriter out;
  std::ranges::copy(text_bytes(trailer_format::tag), out.bytes.begin() + header::tag);
  out.set(header::version, current_version);
  out.set(header::code_size, code.size());
  out.set(header::architecture, architecture_);
  store(out.bytes, header::code_sha256, sha256(code));
  out.set(header::register_count, needs_.register_count);
  out.set(header::barrier_count, needs_.barrier_count);
  out.set(header::shared_size, needs_.shared_size);
  out.set(header::shared_reserved, needs_.shared_reserved);
  out.set(header::stack_size, needs_.stack_size);
  out.set(header::parameter_base, needs_.parameter_base);
  out.add_text(header::name, kernel_);
  out.add_text(header::ptx, ptx_);

  std::uint32_t at = out.add_span(header::parameters, needs_.parameters.size(), parameter::size);
  for (const KernelNeeds::Parameter& entry : needs_.parameters) {
    out.set(at + parameter::offset, entry.offset);
    out.set(at + parameter::length, entry.size);
    at += parameter::size;
  }

  std::vector<KernelNeeds::Bank> banks = needs_.banks;
  banks.insert(banks.begin(), KernelNeeds::Bank{.index = 0, .size = needs_.bank0_size});
  at = out.add_span(header::banks, banks.size(), bank::size);
  for (const KernelNeeds::Bank& entry : banks) {
    out.set(at + bank::index, entry.index);
    out.set(at + bank::length, entry.size);
    at += bank::size;
  }

  std::vector<ElfSymbol> variables = symbols_;
  std::erase_if(variables, [&](const ElfSymbol& symbol) {
    return symbol.type != STT_OBJECT || !offsets_.contains(symbol.section);
  });
  at = out.add_span(header::variables, variables.size(), variable::size);
  for (const ElfSymbol& symbol : variables) {
    out.add_text(at + variable::name, symbol.name);
    store(out.bytes, at + variable::address, address + offsets_.at(symbol.section) + symbol.value);
    out.set(at + variable::length, symbol.size);
    out.set(at + variable::bank, bank_of(elf_.section(symbol.section), kernel_).value_or(variable::no_bank));
    at += variable::size;
  }
  out.set(header::total_size, out.bytes.size());
  return std::move(out.bytes);
}

Bytes KernelImage::link(std::uint64_t address) const {
  Bytes image(size_);
  for (const auto& [section, offset] : offsets_) std::ranges::copy(elf_.section(section).bytes, image.begin() + offset);
  relocate(image, address);
  const Bytes tail = trailer(ByteView(image).subspan(code_offset(), code_size()), address);
  std::ranges::copy(tail, image.begin() + trailer_offset_);
  return image;
}

} // namespace baregpu::nv
