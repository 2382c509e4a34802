// The PTX engine alone: faults, scheduling and damaged text. tests/outside/test_ptx_*.py check results.
#include "base/random.hpp"
#include "base/text.hpp"
#include "mock/ptx/engine.hpp"
#include "tests/support/support.hpp"

#include <fmt/core.h>

namespace baregpu::mock::ptx {
namespace {

/// Two pages that are not neighbours on the host, with a multiple of 4 GiB between them on the device.
class TwoPages final : public GlobalMemory {
public:
  static constexpr std::uint64_t start = (std::uint64_t{5} << 32) - page_size;

  std::byte* page(std::uint64_t address, Access /*access*/) override {
    return address - start < 2 * page_size ? pages_[(address - start) / page_size].data() : nullptr;
  }
  std::uint32_t word(std::size_t index) const { return load<std::uint32_t>(pages_[index / 1024], index % 1024 * 4); }

private:
  std::array<Bytes, 2> pages_{Bytes(page_size), Bytes(page_size)};
};

/// `body` starts on line 2, with the thread's number in t and the address of its word in `mine`.
std::string kernel(std::string_view body) {
  return fmt::format(
      ".version 8.0 .target sm_80 .address_size 64 .entry k(.param .u64 p) {{ "
      ".reg .b32 t, %r<9>; .reg .b64 base, mine, %rd<9>; .reg .pred %p<9>; .shared .align 16 .b8 s[512]; "
      "ld.param.u64 base, [p]; mov.u32 t, %tid.x; mad.wide.u32 mine, t, 4, base;\n{}\n}}",
      body);
}

struct Run {
  explicit Run(const std::string& text, std::uint32_t threads = 64, std::uint64_t budget = 1'000'000)
      : module(load_module(text)) {
    const std::uint64_t address = TwoPages::start;
    grid = module->start({.kernel = "k", .parameters = copy_bytes(object_bytes(address)), .block = {threads, 1, 1}});
    progress = grid->run(memory, budget);
  }

  TwoPages memory;
  std::unique_ptr<Module> module;
  std::unique_ptr<Grid> grid;
  Progress progress;
};

TEST_CASE("a fault names its cause, line and thread") {
  struct Case {
    std::string_view body;
    FaultCause cause;
    std::string_view text;
  };
  const Case cases[] = {
      {"ld.global.u32 %r0, [mine + 8000];", FaultCause::unmapped_read, "0x500001000"},
      {"@%p0 red.add.u32 [0], 1;", FaultCause::unmapped_write, "global address 0x0"},
      {"@%p0 ld.global.v2.u32 {%r0, %r1}, [mine + 4];", FaultCause::misaligned, "8 bytes"},
      {"@%p0 st.shared.u8 [s + 512], 1;", FaultCause::out_of_range, "only 512"},
      {".local .b32 l[4]; @%p0 ld.local.u32 %r0, [l + 16];", FaultCause::out_of_range, "local"},
      {"@%p0 ld.param.u64 %rd0, [p + 8];", FaultCause::out_of_range, "parameter"},
      {"@%p0 call mine;", FaultCause::trap, "no function"},
      {"@%p0 trap;", FaultCause::trap, "trapped"},
      {"@%p0 bar.warp.sync -1; bar.sync 0;", FaultCause::deadlock, "wait elsewhere"},
      {"@%p0 frobnicate.sync.u32 %r0;", FaultCause::unsupported, "frobnicate.sync.u32"},
      {"@%p0 add.rz.odd.f32 %r0, %r0, %r0;", FaultCause::unsupported, ".odd"},
  };
  for (const Case& each : cases) {
    CAPTURE(each.body);
    const Run run(kernel(fmt::format("setp.eq.u32 %p0, t, 48;\n{}", each.body)));
    REQUIRE(run.progress.fault);
    const Fault& fault = *run.progress.fault;
    CAPTURE(fault.message);
    CHECK(fault.cause == each.cause);
    CHECK(fault.line == 3);
    CHECK(fault.thread[0] == 48);
    CHECK(fault.message.find(each.text) != std::string::npos);
  }
}

TEST_CASE("an atomic sum needs a first value, which an exchange can give") {
  struct Unwritten final : GlobalMemory {
    std::byte* page(std::uint64_t address, Access access) override { return pages.page(address, access); }
    Region region(std::uint64_t /*address*/) override {
      return {TwoPages::start, TwoPages::start + marks.size(), false, marks.data()};
    }
    mock::Complaint explain(std::uint64_t /*address*/, Access /*access*/) override { return {"uninitialized-read"}; }

    TwoPages pages;
    std::vector<std::uint8_t> marks = std::vector<std::uint8_t>(page_size);
  };
  const auto count_findings = [](std::string_view body) {
    Unwritten memory;
    const auto module = load_module(kernel(body));
    const std::uint64_t address = TwoPages::start;
    const auto grid = module->start({.kernel = "k", .parameters = copy_bytes(object_bytes(address))});
    return grid->run(memory, 1000).findings.size();
  };
  CHECK(count_findings("red.global.add.u32 [mine], 1;") == 1);
  CHECK(count_findings("atom.global.exch.b32 %r0, [mine], 0; red.global.add.u32 [mine], 1;") == 0);
}

TEST_CASE("endless loops stop at the budget, and endless recursion faults") {
  Run loop(kernel("again: bra again;"), 64, 5000);
  CHECK(!loop.progress.finished);
  CHECK(!loop.progress.fault);
  CHECK(loop.grid->run(loop.memory, 7000).instructions == 7000);

  const Run recursion(kernel("call f;") + ".func f { call f; }");
  REQUIRE(recursion.progress.fault);
  CHECK(recursion.progress.fault->message == "call: the stack overflows");
}

TEST_CASE("a run in slices of any length gives the same result") {
  const std::string text = kernel(R"(mov.u32 %r0, 0; mov.u32 %r1, t;
    again: add.u32 %r0, %r0, %r1; sub.u32 %r1, %r1, 1; setp.gt.s32 %p0, %r1, 0; @%p0 bra again;
    bar.sync 0; activemask.b32 %r2; add.u32 %r0, %r0, %r2; st.global.u32 [mine + 4000], %r0;)");
  for (const std::uint64_t budget : {1, 7, 1000}) {
    Run run(text, 64, budget);
    while (!run.progress.finished && !run.progress.fault) run.progress = run.grid->run(run.memory, budget);
    for (std::uint32_t t = 0; t < 64; ++t) CHECK(run.memory.word(1000 + t) == (t * (t + 1) / 2) - 1);
    CHECK(run.progress.traffic.global_written == 256);
  }
}

TEST_CASE("lanes meet again where paths join, whatever the order of the text") {
  const Run run(kernel(R"(and.b32 %r0, t, 3; mov.u32 %r1, 0; bra head;
    done: activemask.b32 %r2; st.global.u32 [mine], %r2; ret;
    join: activemask.b32 %r2; st.global.u32 [mine + 128], %r2; add.u32 %r1, %r1, 1;
    head: setp.gt.u32 %p0, %r1, %r0; @%p0 bra done;
    targets: .branchtargets join, rare, join, rare;
    brx.idx %r0, targets;
    rare: bra join;)"),
                32);
  constexpr std::uint32_t still_looping[] = {0xffffffff, 0xeeeeeeee, 0xcccccccc, 0x88888888};
  for (std::uint32_t t = 0; t < 32; ++t) {
    CHECK(run.memory.word(t) == 0xffffffff);
    CHECK(run.memory.word(32 + t) == still_looping[t % 4]);
  }
}

TEST_CASE("named barriers pass data from one warp to another") {
  const Run run(kernel(R"(shl.b32 %r0, t, 2; setp.ge.u32 %p0, t, 64; @%p0 ret;
    setp.lt.u32 %p0, t, 32; @!%p0 bra consume;
    mov.u32 %r1, s; add.u32 %r1, %r1, %r0; st.shared.u32 [%r1], %r0; bar.arrive 3, 64; ret;
    consume: bar.sync 3, 64; ld.shared.u32 %r2, [%r0 + -128]; st.global.u32 [mine], %r2;)"),
                96);
  CHECK(run.progress.findings.empty());
  for (std::uint32_t t = 0; t < 32; ++t) CHECK(run.memory.word(32 + t) == 4 * t);
}

TEST_CASE("an asynchronous copy lands only when its group is waited for") {
  const Run run(kernel(R"(st.global.v2.u32 [base], {-1, -1}; st.shared.v4.u32 [s], {1, 1, 1, 1};
    cp.async.ca.shared.global [s], [base], 8, 5; cp.async.commit_group;
    cp.async.ca.shared.global [s + 8], [base], 4; cp.async.commit_group;
    cp.async.wait_group 1; .reg .v4 .b32 v; ld.shared.v4.u32 v, [s]; st.global.v4.u32 [base + 16], {v.x, v.y, v.z, v.w};)"),
                1);
  CHECK(run.memory.word(4) == 0xffffffff);
  CHECK(run.memory.word(5) == 0xff);
  CHECK(run.memory.word(6) == 1);
}

TEST_CASE("approximate instructions are listed once they have run") {
  const Run run(kernel("ex2.approx.f32 %r0, 1.5; st.global.f32 [mine], %r0; ret; sin.approx.f32 %r0, %r0;"));
  CHECK(std::bit_cast<float>(run.memory.word(0)) == doctest::Approx(2.828427));
  CHECK(run.module->approximated() == std::vector<std::string>{"ex2.approx.f32"});
}

TEST_CASE("malformed text is refused with its line") {
  const std::pair<std::string, std::string_view> cases[] = {
      {"", "line 1: expected '.version'"},
      {kernel("add.u32 %r0, %r1 %r2;"), "line 2: expected ';', found '%r2'"},
      {kernel("\n\nmov.u32 %r9, 1;"), "line 4: mov.u32: %r9 is not a declared register"},
      {kernel("add.u64 %r0, base, base;"), "%r0 has the wrong type"},
      {kernel("bra nowhere;"), "no label nowhere"},
      {kernel("/* open"), "line 2: a comment never ends"},
      {kernel("mov.u64 base, 99999999999999999999;"), "not a 64-bit number"},
      {kernel(std::string(100, '{')), "nested more than 64 deep"},
      {kernel("mov.u32 t, " + std::string(100'000, '(')), "nested too deeply"},
      {kernel(".local .b8 l[1 << 30]; mov.u64 base, l;"), "l does not fit"},
      {kernel("") + ".global .b8 g[1 << 39];", "variables take over"},
      {kernel("") + ".global .b8 g[2] = {1, 2, 3};", "too many initial values"},
  };
  for (const auto& each : cases)
    test::check_error(ErrorKind::bad_input, each.second, [&] { const Run run(each.first); });
}

TEST_CASE("damaged kernels are refused, fault or run, and never harm the host") {
  const std::string text =
      kernel(R"(.local .b8 l [ 64 ] ; .reg .b128 q ; .reg .v2 .b32 v ;
    cvta.local.u64 %rd0 , l ; st.v2.u32 [ %rd0 + 8 ] , v ; ld.global.b128 q , [ base ] ; mov.b128 { %rd1 , %rd2 } , q ;
    atom.shared.cas.b64 %rd1 , [ s ] , 0 , 1 ; cvt.rzi.s64.f16 %rd1 , t ; bfe.s32 %r0 , t , t , 40 ; div.s64 %rd2 , %rd2 , -1 ;
    shfl.sync.bfly.b32 %r0 | %p0 , t , 1 , 31 , -1 ; setp.lt.and.f16x2 %p1 | %p2 , t , t , ! %p0 ; bar.red.popc.u32 %r1 , 0 , %p1 ;
    ldmatrix.sync.aligned.m8n8.x2.shared.b16 { %r0 , %r1 } , [ s ] ; mbarrier.init.shared.b64 [ s + 16 ] , 64 ;
    mma.sync.aligned.m16n8k8.row.col.f16.f16.f16.f16 { %r0 , %r1 } , { %r0 , %r1 } , { %r2 } , { %r0 , %r1 } ;
    wmma.load.a.sync.aligned.row.m16n16k16.s8 { %r0 , %r1 } , [ base ] , 16 ; cp.async.cg.shared.global [ s ] , [ base ] , 16 ;
    { .param .b64 a ; st.param.b64 [ a ] , g ; call ( %r0 ) , f , ( a ) ; } alloca.u64 %rd3 , 32 , 16 ; cp.async.wait_all ;
    again: sub.u32 t , t , 9 ; setp.gt.s32 %p0 , t , 0 ; @ %p0 bra again ;)") +
      " .global .u64 g [ 2 ] = { f , generic ( g ) + 8 } ; .func ( .reg .b32 r ) f ( .param .b64 x ) "
      "{ .reg .b64 y ; ld.param.b64 y , [ x ] ; ld.u32 r , [ y ] ; ret ; }";
  REQUIRE(Run(text).progress.finished);
  std::vector<std::string> pieces;
  for (const std::string_view word : split(text, ' ')) {
    for (const std::string_view part : split(word, '.')) {
      pieces.push_back((part.data() == word.data() ? " " : ".") + std::string(part));
    }
  }
  Random random(1);
  unsigned started = 0;
  for (int round = 0; round < 3000; ++round) {
    std::vector<std::string> damaged = pieces;
    for (std::uint64_t edits = random.between(1, 2); edits > 0; --edits) {
      std::string& victim = damaged[random.below(pieces.size())];
      const std::string& other = pieces[random.below(pieces.size())];
      victim = other[0] == victim[0] ? other : "";
    }
    try {
      const Run run(join(damaged, ""), 32, 2000);
      ++started;
    } catch (const Error& error) {
      REQUIRE(error.kind() == ErrorKind::bad_input);
    }
  }
  CHECK(started > 100);
}

} // namespace
} // namespace baregpu::mock::ptx
