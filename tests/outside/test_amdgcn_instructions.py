"""Instructions that compilers emit only on request, and how a dispatch ends."""

import amdgcn
import numpy as np
import pytest

LANE = np.arange(64)
# Each program leaves its result in v1, which starts as 1000. v0 is the lane's number, and s[2:3] points to 0, 1, 2...
RESULTS = [
    (
        "gfx1100",
        "v_mov_b32 v1, v0 row_shr:2 bank_mask:0xb",
        np.where((LANE % 16 < 2) | (LANE % 16 // 4 == 2), 1000, LANE - 2),
    ),
    ("gfx1100", "v_add_nc_u32 v1, v0, v1 row_shl:1 bound_ctrl:1", 1000 + np.where(LANE % 16 == 15, 0, LANE + 1)),
    ("gfx1100", "v_mov_b32 v1, v0 dpp8:[7,6,5,4,3,2,1,0]", LANE ^ 7),
    ("gfx1100", "s_mov_b32 s8, 0x76543210\n v_permlanex16_b32 v1, v0, s8, s8", (LANE ^ 16) & ~8),
    ("gfx1100", "v_lshlrev_b32 v2, 3, v0\n ds_permute_b32 v1, v2, v0", np.where(LANE % 2, 0, LANE // 2 + 16)),
    ("gfx1100", "v_mov_b32 v2, v0\n v_dual_mov_b32 v2, v1 :: v_dual_mov_b32 v1, v2", LANE),
    ("gfx1100", "s_round_mode 1\n v_cvt_f32_u32 v1, 0x1000001\n v_cvt_u32_f32 v1, v1", 0x1000002),
    ("gfx1100", "s_denorm_mode 0\n v_mul_f32 v1, 1.0, v1", 0),
    # 1.5 * 683 lies halfway between two f16, and rounding to f32 first would lose the addend that decides.
    ("gfx1100", "v_mov_b32 v2, 0x6156\n v_fma_f16 v1.l, 0x3e00, v2.l, 1", 0x6401),
    ("gfx1200", "v_mov_b32 v2, 448.0\n v_cvt_pk_fp8_f32 v1.h, v2, -1.0 op_sel:[0,0,1]", 0xB87E03E8),
    ("gfx1200", "v_mov_b32 v2, 0x7b00\n v_cvt_f32_bf8 v1, v2 byte_sel:1\n v_cvt_u32_f32 v1, v1", 57344),
    ("gfx1200", "s_mov_b32 s8, 4.0\n v_s_rsq_f32 s8, s8\n s_add_f32 s8, s8, 0.5\n v_mov_b32 v1, s8", 0x3F800000),
    ("gfx942", "v_mov_b32 v2, 240.0\n v_cvt_pk_fp8_f32 v1, v2, -1.0", 0xC07F),
    ("gfx942", "v_mov_b32 v1, v0 row_bcast:15 row_mask:0xa", np.where(LANE // 16 % 2, LANE // 16 * 16 - 1, 1000)),
    ("gfx942", "v_mov_b32 v1, v0 wave_ror:1", (LANE - 1) % 64),
    ("gfx942", "v_add_u32_sdwa v1, sext(v1), v0 dst_sel:WORD_1 src0_sel:BYTE_0", (LANE - 24) % 65536 << 16 | 1000),
    ("gfx942", "v_accvgpr_write_b32 a3, v0\n v_accvgpr_mov_b32 a9, a3\n v_accvgpr_read_b32 v1, a9", LANE),
    ("gfx950", "v_mov_b32 v2, v0\n v_permlane32_swap_b32 v1, v2", np.where(LANE < 32, 1000, LANE - 32)),
    ("gfx950", "v_mov_b32 v2, 12.0\n v_cvt_scalef32_pk_fp4_f32 v1, v2, -1.0, 2.0", 0x397),
    (
        "gfx942",
        "s_mov_b32 m0, 0\n v_lshlrev_b32 v2, 2, v0\n global_load_lds_dword v2, s[2:3] offset:8\n s_waitcnt 0\n"
        "ds_read_b32 v1, v2 offset:8",
        LANE + 2,
    ),
    (
        "gfx1100",
        "s_mov_b64 s[8:9], s[2:3]\n s_mov_b32 s10, 40\n s_mov_b32 s11, 0x30000000\n v_lshlrev_b32 v2, 2, v0\n"
        "buffer_load_b64 v[0:1], v2, s[8:11], 0 offen",
        np.where(LANE < 9, LANE + 1, 0),
    ),
    (
        "gfx1200",
        "s_mov_b32 s8, s2\n s_or_b32 s9, s3, 12 << 16\n s_mov_b32 s10, 5\n s_mov_b32 s11, 0x10000000\n"
        "buffer_load_b32 v1, v0, s[8:11], null idxen offset:4",
        np.where(LANE < 5, 3 * LANE + 1, 0),
    ),
]


@pytest.mark.parametrize(("chip", "code", "expected"), RESULTS, ids=[code.split("\n")[-1] for _, code, _ in RESULTS])
def test_result(chip, code, expected):
    store = "global_store_dword" if chip.startswith("gfx9") else "global_store_b32"
    source = f"v_lshlrev_b32 v9, 2, v0\n v_mov_b32 v1, 1000\n {code}\n s_waitcnt 0\n {store} v9, v1, s[0:1]\n s_endpgm"
    out = np.zeros(amdgcn.native_wave_size(chip), np.uint32)
    buffers = [out, np.arange(256, dtype=np.uint32)]
    assert amdgcn.run(chip, amdgcn.assemble(chip, source), buffers, shared=512) == ["finished"]
    np.testing.assert_array_equal(out, np.broadcast_to(expected, 64)[: len(out)])


@pytest.mark.parametrize(
    ("code", "outcome"),
    [
        ("loop: s_branch loop", "running"),
        ("s_nop 0\n .long 0xffffffff", "fault: illegal instruction 0xffffffff: at"),
        ("s_trap 2", "fault: the kernel trapped with code 2: s_trap"),
        ("s_nop 0", "fault: page fault fetching code from"),
        (
            "v_mov_b32 v1, 0\n global_load_b32 v2, v[0:1], off offset:64",
            "fault: page fault reading 0x40: global_load_b32",
        ),
        ("v_mov_b32 v1, 1 << 20\n global_store_b8 v[0:1], v2, off", "fault: an address outside the 48-bit"),
        ("scratch_store_b32 off, v0, off offset:1024", "fault: past the 1024 bytes of scratch memory"),
        ("global_atomic_add_u32 v0, v0, s[0:1]", "fault: a misaligned atomic operation"),
        ("buffer_load_format_x v0, off, s[0:3], 0", "fault: this instruction is not emulated: buffer_load_format_x"),
    ],
)
def test_how_a_dispatch_ends(code, outcome):
    code = amdgcn.assemble("gfx1100", code)
    assert amdgcn.run("gfx1100", code, [np.zeros(64, np.uint32)], budget=10**5)[0].startswith(outcome)


def test_workgroups_may_wait_for_each_other():
    code = """
        v_mov_b32 v1, 1
        global_atomic_add_u32 v0, v1, s[0:1]
        again: global_load_b32 v1, v0, s[0:1] glc
        s_waitcnt vmcnt(0)
        v_cmp_ne_u32 vcc_lo, 4, v1
        s_cbranch_vccnz again
        s_endpgm"""
    arrived = np.zeros(1, np.uint32)
    assert amdgcn.run("gfx1100", amdgcn.assemble("gfx1100", code), [arrived], groups=4, threads=1) == ["finished"]
