// An input is PTX text. Its kernel "k" is decoded, and runs for a while on two pages of memory.
#include "base/bits.hpp"
#include "base/fail.hpp"
#include "fuzz/parser_targets.hpp"
#include "mock/ptx/engine.hpp"

namespace baregpu::fuzz {
namespace {

namespace ptx = mock::ptx;

constexpr std::uint64_t memory_start = 0x5'0000'0000;
constexpr std::uint64_t instruction_budget = 300;

/// Each page is an allocation of its own, so that a sanitizer sees an access that runs past its end.
class TwoPages final : public ptx::GlobalMemory {
public:
  std::byte* page(std::uint64_t address, ptx::Access /*access*/) override {
    const std::uint64_t index = (address - memory_start) / ptx::page_size;
    return index < pages_.size() ? pages_[index].data() : nullptr;
  }

private:
  std::array<Bytes, 2> pages_{Bytes(ptx::page_size), Bytes(ptx::page_size)};
};

void run_ptx(ByteView input) {
  const std::unique_ptr<ptx::Module> module = ptx::load_module(as_text(input));
  if (!module->find_kernel("k")) fail(ErrorKind::bad_input, "there is no kernel k");
  Bytes parameters(64);
  store(parameters, 0, memory_start);
  const std::unique_ptr<ptx::Grid> grid = module->start(
      {.kernel = "k", .parameters = parameters, .grid = {2, 1, 1}, .block = {64, 1, 1}, .shared_bytes = 1024});
  TwoPages memory;
  for (int slice = 0; slice < 2; ++slice) {
    const ptx::Progress progress = grid->run(memory, instruction_budget);
    if (progress.finished || progress.fault) break;
  }
  module->approximated();
}

constexpr std::string_view prologue = R"(.version 8.4
.target sm_90
.address_size 64
.visible .entry k(.param .u64 p) {
.reg .b16 %h<4>; .reg .b32 t, %r<9>; .reg .b64 base, %rd<4>; .reg .pred %p<3>;
.shared .align 16 .b8 s[512];
ld.param.u64 base, [p];
mov.u32 t, %tid.x;
)";

struct Sample {
  std::string_view body;
  std::string_view after = {};
};

constexpr Sample samples[] = {
    {R"(mad.wide.u32 %rd0, t, 4, base;
add.cc.u32 %r0, t, -1;
madc.hi.cc.u32 %r1, %r0, t, 0x7fffffff;
sub.sat.s32 %r1, %r1, t;
mul.hi.s64 %rd1, %rd0, -3;
mul24.lo.s32 %r2, t, t;
div.s64 %rd2, %rd1, -1;
rem.s32 %r2, %r1, t;
abs.s32 %r2, %r2;
neg.s16 %h0, 7;
min.relu.s32 %r2, %r2, t;
max.u16x2 %r2, %r2, t;
sad.u32 %r3, t, %r1, 1;
dp4a.u32.s32 %r3, t, %r1, %r2;
dp2a.lo.s32.s32 %r3, t, %r1, %r2;
vadd4.u32.u32.u32.sat %r3, t, %r1, %r2;
vabsdiff.s32.s32.s32 %r3, t, %r1;
st.global.u32 [%rd0], %r3;)"},
    {R"(bfe.s32 %r0, t, t, 40;
bfi.b64 %rd0, base, base, t, 9;
bfind.shiftamt.u32 %r1, t;
brev.b32 %r1, t;
popc.b64 %r1, base;
clz.b32 %r1, t;
fns.b32 %r1, t, 0, 1;
bmsk.clamp.b32 %r1, t, 3;
szext.wrap.s32 %r1, t, 3;
prmt.b32.f4e %r2, t, %r1, 0x3210;
lop3.b32 %r2, t, %r1, %r0, 0x96;
shf.l.wrap.b32 %r2, t, %r1, 33;
shr.s64 %rd1, base, t;
shl.b16 %h0, 1, t;
xor.b32 %r2, %r2, (1 << 4) + (7 / 2) * -3;
cnot.b32 %r2, t;
mov.b64 {%r0, %r1}, base;
mov.b32 %r0, {%h0, %h1};)"},
    {R"(cvt.rn.f32.u32 %r0, t;
fma.rz.ftz.sat.f32 %r1, %r0, 0f3f800000, 1.5;
div.rm.f64 %rd0, 0d4000000000000000, 3.0;
sqrt.rp.f32 %r1, %r0;
rcp.approx.ftz.f64 %rd1, %rd0;
ex2.approx.f32 %r1, %r0;
tanh.approx.bf16x2 %r1, %r0;
fma.rn.relu.f16x2 %r1, t, t, %r0;
min.NaN.xorsign.abs.f32 %r1, %r0, %r1;
copysign.f32 %r1, %r0, %r1;
testp.subnormal.f32 %p0, t;
setp.ltu.and.f16x2 %p1|%p2, t, t, !%p0;
set.ge.u32.f64 %r2, %rd0, %rd1;
selp.b32 %r2, t, 1, %p1;
slct.u32.f32 %r2, t, 1, %r0;
cvt.rzi.s64.f16 %rd1, %h0;
cvt.rn.satfinite.e4m3x2.f32 %h0, %r0, %r1;
cvt.rna.tf32.f32 %r2, %r0;
cvt.sat.s8.s32 %r2, t;
cvt.pack.sat.u8.s32.b32 %r2, t, t, 0;)"},
    {R"(.local .align 8 .b8 l[64]; .reg .b128 q; .reg .v2 .b32 v;
cvta.local.u64 %rd0, l;
st.v2.u32 [%rd0+8], v;
isspacep.shared %p0, %rd0;
ld.global.nc.b128 q, [base];
mov.b128 {%rd1, %rd2}, q;
ld.const.s8 %r0, [c+1];
st.shared.v4.u32 [s+16], {1, 2, t, 4};
ld.volatile.global.v2.u16 {%h0, _}, [base+4092];
atom.shared.cas.b64 %rd1, [s], 0, 1;
atom.acq_rel.gpu.global.inc.u32 %r0, [base], 5;
red.global.add.noftz.f16x2 [base+4], t;
fence.sc.sys;
stacksave.u64 %rd2;
alloca.u64 %rd3, 32, 16;
stackrestore.u64 %rd2;
prefetch.global.L2 [base];)",
     ".const .b8 c[2][2] = {{1, 2}, {3}};\n.extern .shared .align 16 .b8 dynamic[];\n"},
    {R"(.loc 1 7 3
{ .param .b64 a; st.param.b64 [a], g; call (%r0), f, (a); }
mov.u64 %rd0, f;
shape: .callprototype (.reg .b32 _) _ (.param .b64 _);
{ .param .b64 a; st.param.b64 [a], base; call.uni (%r0), %rd0, (a), shape; }
and.b32 %r1, t, 1;
targets: .branchtargets again, done;
brx.idx %r1, targets;
again: sub.u32 t, t, 9;
.pragma "nounroll";
setp.gt.s32 %p0, t, 0;
@%p0 bra again;
nanosleep.u32 10;
done: @!%p0 exit;
trap;)",
     R"(.file 1 "k.cu"
.global .u64 g[2] = {f, generic(g) + 8};
.func (.reg .b32 r) f(.param .b64 x) { .reg .b64 y; ld.param.b64 y, [x]; ld.u32 r, [y]; ret; }
.section .debug_str { .b8 0 }
)"},
    {R"(shfl.sync.bfly.b32 %r0|%p0, t, 1, 31, -1;
vote.sync.ballot.b32 %r1, !%p0, -1;
match.all.sync.b32 %r1|%p1, t, -1;
redux.sync.max.s32 %r1, t, -1;
elect.sync %r1|%p1, -1;
activemask.b32 %r2;
mov.u32 %r2, %lanemask_lt;
mov.u64 %rd0, %clock64;
mov.u32 %r2, %nctaid.y;
bar.warp.sync -1;
bar.red.popc.u32 %r1, 0, %p1;
barrier.sync.aligned 1, 64;
bar.arrive 3, 64;)"},
    {R"(cp.async.cg.shared.global [s], [base], 16, 5;
cp.async.commit_group;
cp.async.wait_group 0;
setp.eq.u32 %p0, t, 0;
@%p0 mbarrier.init.shared.b64 [s+32], 64;
bar.sync 0;
@%p0 mbarrier.expect_tx.shared.b64 [s+32], 16;
@%p0 cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [s+64], [base], 16, [s+32];
mbarrier.arrive.shared.b64 %rd0, [s+32];
wait: mbarrier.try_wait.shared.b64 %p1, [s+32], %rd0;
@!%p1 bra wait;
cp.async.bulk.global.shared::cta.bulk_group [base], [s+64], 16;
cp.async.bulk.commit_group;
cp.async.bulk.wait_group 0;)"},
    {R"(stmatrix.sync.aligned.m8n8.x1.shared.b16 [s], {t};
ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%r0, %r1}, [s];
movmatrix.sync.aligned.m8n8.trans.b16 %r2, t;
mma.sync.aligned.m16n8k8.row.col.f16.f16.f16.f16 {%r0, %r1}, {%r0, %r1}, {%r2}, {%r0, %r1};
mma.sync.aligned.m8n8k32.row.col.satfinite.s32.s4.u4.s32 {%r0, %r1}, {t}, {%r2}, {%r0, %r1};
mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%rd0, %rd1}, {%rd2}, {%rd3}, {%rd0, %rd1};
wmma.load.a.sync.aligned.row.m16n16k16.s8 {%r0, %r1}, [base], 16;
wmma.store.d.sync.aligned.col.m16n16k16.global.f16 [base], {%r0, %r1, %r2, %r3}, 16;)"},
};

std::vector<Bytes> ptx_seeds() {
  std::vector<Bytes> seeds;
  for (const Sample& sample : samples) {
    seeds.push_back(copy_bytes(text_bytes(fmt::format("{}{}\n}}\n{}", prologue, sample.body, sample.after))));
  }
  return seeds;
}

} // namespace

Target ptx_target() {
  return {"ptx", "PTX text, parsed, decoded and run by the mocks' engine", ptx_seeds, run_ptx, {ErrorKind::bad_input},
          4_KiB};
}

} // namespace baregpu::fuzz
