#pragma once

#include "base/elf.hpp"

#include <array>
#include <map>

namespace baregpu::nv {

/// What one kernel of a cubin needs from a launch. Sizes are in bytes.
struct KernelNeeds {
  struct Parameter {
    std::uint32_t offset = 0; ///< From parameter_base.
    std::uint32_t size = 0;
  };
  /// A constant bank other than 0.
  struct Bank {
    std::uint32_t index = 0;
    std::uint32_t offset = 0; ///< In the image.
    std::uint32_t size = 0;
  };

  std::uint32_t register_count = 0;
  std::uint32_t barrier_count = 0;
  std::uint32_t shared_size = 0;
  std::uint32_t shared_reserved = 0; ///< The part of shared_size that the assembler set aside for the system.
  std::uint32_t stack_size = 0;
  std::uint32_t parameter_base = 0;
  std::uint32_t bank0_size = 0;
  std::uint64_t max_threads = UINT64_MAX;
  std::optional<std::array<std::uint32_t, 3>> required_block;
  std::vector<Parameter> parameters;
  std::vector<Bank> banks;
};

/// One kernel of a cubin, laid out for upload: the module's data, the machine code, and the trailer.
/// It reads the ELF container and its attribute records; the instructions stay opaque. The bytes must outlive it.
class KernelImage {
public:
  KernelImage(ByteView cubin, std::string_view kernel, std::string_view ptx, std::uint32_t architecture);

  const KernelNeeds& needs() const { return needs_; }
  std::uint64_t size() const { return size_; }
  std::uint64_t code_offset() const { return offsets_.at(code_section_); }
  std::uint64_t code_size() const { return elf_.section(code_section_).size; }

  /// The bytes to put at `address`, a multiple of 256.
  Bytes link(std::uint64_t address) const;

private:
  void find_kernel();
  void read_attributes();
  void read_kernel_attribute(std::uint8_t attribute, std::uint16_t value, const ByteReader& payload);
  void lay_out();
  void place(std::uint32_t section);
  void relocate(MutableBytes image, std::uint64_t address) const;
  Bytes trailer(ByteView code, std::uint64_t address) const;

  ElfFile elf_;
  std::vector<ElfSymbol> symbols_;
  std::vector<ElfRelocation> relocations_;
  std::string kernel_;
  std::string_view ptx_;
  std::uint32_t architecture_;
  std::uint32_t symbol_index_ = 0;
  std::uint32_t code_section_ = 0;
  KernelNeeds needs_;
  std::map<std::uint32_t, std::uint64_t> offsets_; ///< Of each section that is uploaded.
  std::uint64_t trailer_offset_ = 0;
  std::uint64_t size_ = 0;
};

} // namespace baregpu::nv
