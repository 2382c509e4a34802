#include "drivers/cpu/kernel.hpp"

#include "base/bits.hpp"
#include "base/elf.hpp"
#include "base/fail.hpp"
#include "drivers/cpu/relocation.hpp"

#include <algorithm>
#include <dlfcn.h>
#include <elf.h>
#include <map>

namespace baregpu::cpu {
namespace {

constexpr std::uint64_t image_limit = 64_MiB;

/// Compilers call the C library, libm and their own run-time library even where the source does not.
std::uint64_t library_address(std::string_view name) {
  static const std::array libraries{::dlopen("libm.so.6", RTLD_NOW), ::dlopen("libgcc_s.so.1", RTLD_NOW)};
  for (void* library : libraries) {
    if (library == nullptr) continue;
    if (void* address = ::dlsym(library, std::string(name).c_str())) return reinterpret_cast<std::uintptr_t>(address);
  }
  fail(ErrorKind::bad_input, "the object needs the symbol {}, which the C and maths libraries do not have", name);
}

void require_host_object(const ElfFile& file) {
  if (!file.is_64_bit() || file.machine() != host_machine) {
    fail(ErrorKind::bad_input, "the object is for ELF machine {}, and this host is machine {}", file.machine(),
         host_machine);
  }
  if (file.type() != ET_REL) fail(ErrorKind::bad_input, "the cpu device loads unlinked objects: compile with -c -fPIC");
  for (const ElfSection& section : file.sections()) {
    const bool is_variable = (section.flags & SHF_ALLOC) != 0 && (section.flags & SHF_WRITE) != 0;
    if (is_variable && section.size > 0 && !section.name.starts_with(".data.rel.ro")) {
      fail(ErrorKind::bad_input, "a cpu kernel cannot have variables of its own, as section {} holds", section.name);
    }
  }
}

} // namespace

HostKernel::HostKernel(ByteView object, std::string_view function_name) {
  name = function_name;
  takes_any_arguments = true;
  const ElfFile file(object);
  require_host_object(file);
  const ElfImage image(file, image_limit);

  const std::vector<ElfSymbol> symbols = file.symbols();
  const auto entry = std::ranges::find_if(symbols, [&](const ElfSymbol& symbol) {
    return symbol.name == function_name && symbol.type == STT_FUNC && symbol.section != SHN_UNDEF;
  });
  if (entry == symbols.end()) fail(ErrorKind::bad_input, "the object has no function named {}", function_name);

  // Links follow the image, one for each target: an instruction pair must agree on which it uses.
  const std::vector<ElfRelocation> relocations = file.relocations();
  std::map<std::pair<std::uint64_t, std::int64_t>, std::uint64_t> links;
  const std::uint64_t first_link = align_up(image.bytes().size(), link_size);
  code_.emplace(first_link + ((relocations.size() + 1) * link_size));
  std::ranges::copy(image.bytes(), code_->bytes().begin());
  for (const ElfRelocation& relocation : relocations) {
    const auto place = image.offset_of(relocation);
    if (!place) continue;
    const ElfSymbol& symbol = relocation.symbol;
    const std::uint64_t target =
        symbol.section == SHN_UNDEF ? library_address(symbol.name) : code_->address() + image.offset_of(symbol);
    const std::uint64_t link =
        links.try_emplace({target, relocation.addend}, first_link + (links.size() * link_size)).first->second;
    relocate(code_->bytes(), {relocation.type, *place, target, relocation.addend, link});
  }
  code_->make_executable();
  function_ = reinterpret_cast<Function>(code_->address() + image.offset_of(*entry));
}

} // namespace baregpu::cpu
