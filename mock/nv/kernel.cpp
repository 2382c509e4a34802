#include "mock/nv/kernel.hpp"

#include "base/bits.hpp"
#include "base/hash.hpp"
#include "hw/nv_trailer.hpp"

#include <baregpu/error.hpp>

#include <algorithm>

namespace baregpu::mock::nv {
namespace {

namespace trailer = hw::nv_trailer;
namespace header = trailer::header;

/// More than the real caches hold.
constexpr std::size_t most_entries = 4096;

std::uint64_t find_trailer(VirtualMemory& memory, std::uint64_t program) {
  if (program % 128 != 0) refuse("kernel-alignment", "a program cannot start at {:#x}", program);
  memory.translate(program, DmaAccess::read);
  try {
    for (std::uint64_t offset = trailer::alignment; offset <= trailer::max_code_size; offset += trailer::alignment) {
      if (memory.holds(program + offset, text_bytes(trailer::tag))) return offset;
    }
  } catch (const Refusal& refusal) {
    if (!refusal.page_fault) throw;
  }
  refuse("kernel-trailer", "the code at {:#x} has no trailer, and the mock does not decode machine code", program);
}

/// The records that a span in the header points to.
ByteReader span_at(const ByteReader& from, std::uint64_t field, std::uint64_t record_size = 1) {
  return from.part(from.u32(field + trailer::span::offset), from.u32(field + trailer::span::count) * record_size,
                   from.name());
}

void check_architecture(const Kernel& kernel, std::uint32_t architecture, const Model& model) {
  const std::uint32_t parameter_base = model.generation == Generation::blackwell ? 0x380
                                       : model.generation == Generation::hopper  ? 0x210
                                                                                 : 0x160;
  if (architecture / 10 != model.compute_capability / 10 || architecture > model.compute_capability) {
    refuse("kernel-architecture", "{} is code for sm_{}, not sm_{}", kernel.name, architecture,
           model.compute_capability);
  }
  if (kernel.parameter_base != parameter_base) {
    refuse("kernel-architecture", "this chip's code has its parameters at {:#x}", parameter_base);
  }
}

void read_banks(Kernel& kernel, const ByteReader& from) {
  const ByteReader banks = span_at(from, header::banks, trailer::bank::size);
  for (std::uint64_t record = 0; record < banks.size(); record += trailer::bank::size) {
    kernel.banks[banks.u32(record + trailer::bank::index)] = banks.u32(record + trailer::bank::length);
  }
  const std::optional<ptx::KernelNeeds> needs = kernel.module->find_kernel(kernel.name);
  if (!needs) refuse("kernel-trailer", "the trailer's PTX has no kernel {}", kernel.name);
  kernel.banks[0] = kernel.parameter_base + needs->parameter_bytes;

  const ByteReader variables = span_at(from, header::variables, trailer::variable::size);
  for (std::uint64_t record = 0; record < variables.size(); record += trailer::variable::size) {
    const std::uint64_t name = record + trailer::variable::name;
    const ByteView text =
        from.view(variables.u32(name + trailer::span::offset), variables.u32(name + trailer::span::count));
    kernel.variables.push_back({std::string(as_text(text)), variables.u64(record + trailer::variable::address)});
  }
}

} // namespace

std::shared_ptr<ptx::Module> ShaderCaches::module_of(std::string_view text) {
  if (const auto known = modules_.find(text); known != modules_.end()) {
    if (auto module = known->second.lock()) return module;
  }
  std::erase_if(modules_, [](const auto& entry) { return entry.second.expired(); });
  try {
    std::shared_ptr<ptx::Module> module = ptx::load_module(text);
    modules_.emplace(text, module);
    return module;
  } catch (const Error& error) {
    refuse("ptx-refused", "the mock cannot run this PTX: {}", error.what());
  }
}

std::shared_ptr<const Kernel> ShaderCaches::read_kernel(VirtualMemory& memory, std::uint64_t address) {
  const std::uint64_t start = find_trailer(memory, address);
  const auto version = memory.load<std::uint32_t>(address + start + header::version);
  const auto size = memory.load<std::uint32_t>(address + start + header::total_size);
  if (version != trailer::current_version || size > 256_MiB) {
    refuse("kernel-trailer", "the mock does not know a trailer of version {} and {} bytes", version, size);
  }
  auto kernel = std::make_shared<Kernel>();
  kernel->image = memory.read(address, start + size);
  const ByteReader from(ByteView(kernel->image).subspan(start), "a kernel's trailer");
  kernel->name = as_text(span_at(from, header::name).bytes());
  const std::uint32_t code_size = from.u32(header::code_size);
  if (align_up(code_size, trailer::alignment) != start ||
      sha256(ByteView(kernel->image).first(code_size)) != from.at<Sha256>(header::code_sha256)) {
    refuse("kernel-hash", "the code at {:#x} is not that which the trailer of {} describes", address, kernel->name);
  }
  kernel->registers = from.u32(header::register_count);
  kernel->barriers = from.u32(header::barrier_count);
  kernel->shared_size = from.u32(header::shared_size);
  kernel->shared_reserved = from.u32(header::shared_reserved);
  kernel->stack_size = from.u32(header::stack_size);
  kernel->parameter_base = from.u32(header::parameter_base);
  check_architecture(*kernel, from.u32(header::architecture), board_.model);

  const std::string_view text = as_text(span_at(from, header::ptx).bytes());
  const auto mentions = [&](std::string_view word) { return text.find(word) != std::string_view::npos; };
  kernel->reads_block_size = mentions("%ntid");
  kernel->reads_grid_size = mentions("%nctaid");
  kernel->reads_windows = mentions("cvta.shared") || mentions("cvta.local");
  kernel->module = module_of(text);
  read_banks(*kernel, from);
  return kernel;
}

std::shared_ptr<const Kernel> ShaderCaches::fetch_kernel(VirtualMemory& memory, std::uint64_t address) {
  if (code_.size() > most_entries) code_.clear();
  Code& code = code_[address];
  if (!code.kernel || !memory.holds(address, code.kernel->image)) {
    const std::shared_ptr<const Kernel> fresh = read_kernel(memory, address);
    if (code.kernel && code.epoch == instruction_epoch_) {
      refuse("stale-instruction-cache", "{} replaced {} at {:#x}, and the instruction cache was not invalidated",
             fresh->name, code.kernel->name, address);
    }
    code.kernel = fresh;
  }
  code.epoch = instruction_epoch_;
  return code.kernel;
}

Bytes ShaderCaches::fetch_constants(VirtualMemory& memory, const ConstantBank& bank, std::uint32_t size) {
  if (constants_.size() > most_entries) constants_.clear();
  Bytes fresh = memory.read(bank.address, size);
  Bytes& held = constants_[bank.address];
  const std::size_t common = std::min(held.size(), fresh.size());
  if (!bank.invalidates && !std::equal(held.begin(), held.begin() + common, fresh.begin())) {
    refuse("stale-constant-cache", "the constants at {:#x} changed, and their cache was not invalidated", bank.address);
  }
  held = fresh;
  return fresh;
}

} // namespace baregpu::mock::nv
