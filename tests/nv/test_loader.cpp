#include "base/bits.hpp"
#include "base/environment.hpp"
#include "base/file.hpp"
#include "base/hash.hpp"
#include "drivers/nv/assembler.hpp"
#include "drivers/nv/cubin.hpp"
#include "hw/nv_bank0.hpp"
#include "hw/nv_trailer.hpp"
#include "tests/nv/rig.hpp"

#include <cstdlib>
#include <sys/stat.h>

using namespace baregpu;
using namespace baregpu::test;

namespace {

std::string with_header(std::string_view body) {
  return ".version 7.0\n.target sm_80\n.address_size 64\n" + std::string(body);
}

} // namespace

TEST_CASE("NVIDIA's assembler puts parameters where the driver's tables say") {
  const std::pair<std::uint32_t, hw::NvBank0> targets[] = {
      {86, hw::nv_bank0_sm80}, {89, hw::nv_bank0_sm80}, {90, hw::nv_bank0_sm90}, {120, hw::nv_bank0_sm120}};
  for (const auto& [architecture, bank0] : targets) {
    const Bytes cubin = nv::assemble(nvidia_test_ptx, architecture);
    const nv::KernelNeeds needs = nv::KernelImage(cubin, "report", nvidia_test_ptx, architecture).needs();
    CHECK(needs.parameter_base == bank0.size);
    REQUIRE(needs.parameters.size() == 4);
    CHECK(needs.parameters[1].offset == 8);
    CHECK(needs.parameters[2].size == 2);
    CHECK(needs.parameters[3].offset == 20);
    CHECK(needs.max_threads == 64);
  }
}

TEST_CASE("the image holds the assembler's code unchanged, then the trailer, and pointers are relocated") {
  namespace trailer = hw::nv_trailer;
  const std::string ptx = with_header(R"(
    .visible .global .align 4 .u32 values[3] = {5, 6, 7};
    .visible .global .align 8 .u64 pointer = generic(values) + 4;
    .visible .entry k(.param .u64 out) {
      .reg .u64 %a, %b;
      ld.param.u64 %a, [out]; ld.global.u64 %b, [pointer]; st.global.u64 [%a], %b; ret;
    })");
  const Bytes cubin = nv::assemble(ptx, 90);
  const nv::KernelImage image(cubin, "k", ptx, 90);
  constexpr std::uint64_t base = 0x12'3456'7800;
  const Bytes bytes = image.link(base);
  const ByteView code = ByteView(bytes).subspan(image.code_offset(), image.code_size());
  CHECK(std::ranges::equal(code, ElfFile(cubin).find_section(".text.k")->bytes));

  const ByteView tail = ByteView(bytes).subspan(image.code_offset() + align_up(code.size(), trailer::alignment));
  const auto text = [&](std::uint32_t span) {
    return as_text(
        slice(tail, load<std::uint32_t>(tail, span), load<std::uint32_t>(tail, span + trailer::span::count)));
  };
  CHECK(as_text(tail).starts_with(trailer::tag));
  CHECK((load<Sha256>(tail, trailer::header::code_sha256) == sha256(code)));
  CHECK(text(trailer::header::ptx) == ptx);

  std::map<std::string_view, std::uint64_t> addresses;
  for (std::uint32_t index = 0; index < 2; ++index) {
    const std::uint32_t record =
        load<std::uint32_t>(tail, trailer::header::variables) + (index * trailer::variable::size);
    addresses[text(record + trailer::variable::name)] = load<std::uint64_t>(tail, record + trailer::variable::address);
  }
  CHECK(load<std::uint64_t>(bytes, addresses.at("pointer") - base) == addresses.at("values") + 4);
  CHECK(load<std::uint32_t>(bytes, addresses.at("values") + 4 - base) == 6);
}

TEST_CASE("programs that cannot be loaded say why") {
  const Device device = mock_target("ga102")->boot();
  const auto load_k = [&](const std::string& ptx) { device.load(text_bytes(ptx), "k"); };
  check_error(ErrorKind::bad_input, "is not PTX", [&] { load_k("\177ELF"); });
  check_error(ErrorKind::bad_input, "line 4", [&] { load_k(with_header(".visible .entry k() { nonsense; }")); });
  check_error(ErrorKind::bad_input, "no kernel 'k'; it has: other",
              [&] { load_k(with_header(".visible .entry other() { ret; }")); });
  check_error(ErrorKind::unsupported, "calls vprintf", [&] {
    load_k(with_header(R"(
      .extern .func (.param .b32 r) vprintf(.param .b64 f, .param .b64 a);
      .visible .entry k() {
        .param .b32 r; .param .b64 f; .param .b64 a;
        st.param.b64 [f], 0; st.param.b64 [a], 0; call.uni (r), vprintf, (f, a); ret;
      })"));
  });
  check_works(device);
}

TEST_CASE("a damaged cubin is refused or linked, and never read out of bounds") {
  const Bytes cubin = nv::assemble(nvidia_test_ptx, 86);
  Random random(1);
  int refused = 0;
  for (int round = 0; round < 500; ++round) {
    Bytes damaged = cubin;
    for (int count = 0; count < 8; ++count) damaged[random.below(damaged.size())] = std::byte(random.below(256));
    try {
      const nv::KernelImage image(damaged, "report", nvidia_test_ptx, 86);
      if (image.size() < 1_MiB) image.link(0);
    } catch (const Error& error) {
      CHECK((error.kind() == ErrorKind::bad_input || error.kind() == ErrorKind::unsupported));
      ++refused;
    }
  }
  CHECK(refused > 50);
}

TEST_CASE("a ptxas that dies is not taken for one that refuses the PTX") {
  const TemporaryFolder folder;
  const std::string script = folder / "ptxas";
  write_file(script, text_bytes("#!/bin/sh\nkill -KILL $$\n"));
  REQUIRE(chmod(script.c_str(), 0700) == 0);

  const std::string earlier = environment::ptx_assembler().value_or("");
  setenv("BAREGPU_PTXAS", script.c_str(), 1);
  check_error(ErrorKind::bad_input, "ended by signal 9", [] { nv::assemble(with_header("// Never cached."), 86); });
  setenv("BAREGPU_PTXAS", earlier.c_str(), 1);
}
