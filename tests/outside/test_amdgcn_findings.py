"""Bugs that a card hides are planted in kernels, and the AMD mocks must name them."""

import re

import amdgcn
import numpy as np
import pytest
from portable_kernels import KERNELS, build_for_amd, planted_bugs

# What else each report must say.
DETAILS = {
    "read_past_the_end": r"reads \w+, offset 3584 of the buffer of 3584 bytes.*global_load.*\(6, 0, 0\), thread \(127,",
    "write_past_the_end": r"writes \w+, offset 3584 of the buffer of 3584 bytes.*global_store.*thread \(127,",
    "past_shared_memory": r"outside the \d+ bytes of shared memory: ds_",
    "race": r"read of shared memory .* another wave's write \(ds_",
    "race_in_one_workgroup": r"write of shared memory at offset 0 .* workgroup \(6, 0, 0\), thread \(64,",
    "unwritten_shared_memory": r"offset 280.*thread \(57,",
    "barrier_for_some_lanes": r"s_barrier.*thread \(1,",
    "barrier_for_some_waves": r"ended without.*s_barrier.*thread \(64,",
    "no_wait": r"uses v\d+ before waiting.*v_not_b32",
    "wild_write": r"page fault writing 0x123456789\w+: global_store",
}


@pytest.mark.parametrize(
    ("chip", "flags"),
    [
        ("gfx1100", "-O2 -g"),
        pytest.param("gfx1200", "-O2 -gdwarf-4 -c", marks=pytest.mark.slow),
        pytest.param("gfx942", "-O1 -g -c -ffunction-sections", marks=pytest.mark.slow),
    ],
)
def test_each_planted_bug_is_named(baregpu, tmp_path, chip, flags):
    program = build_for_amd(KERNELS / "bugs.c", tmp_path, chip, flags)
    np.save(tmp_path / "a.npy", np.arange(1, 897, dtype=np.uint32))
    arguments = [f"in:{tmp_path}/a.npy", f"in:{tmp_path}/a.npy", f"out:{tmp_path}/out.npy:u32:896", "u32:1000"]
    bugs = list(planted_bugs())
    assert [name for name, _, _ in bugs] == list(DETAILS)
    for name, rule, line in bugs:
        report = baregpu.json(
            *("launch", program, "--kernel", name, "--grid", "7", "--block", "128", "--device", f"mock:{chip}"),
            *(f"--arg={argument}" for argument in arguments),
            status=3 if rule.endswith("-fault") else 1,
        )
        found = report["violations"]
        assert {finding["name"] for finding in found} == {rule}
        expected = rf"kernel {name} at \S*bugs.c:{line}: .*{DETAILS[name]}"
        assert any(re.search(expected, finding["message"]) for finding in found), found


LOADS = "global_load_b32 v1, v0, s[0:1]\n global_load_b32 v2, v0, s[0:1]\n"


@pytest.mark.parametrize(
    ("chip", "code", "complaint"),
    [
        ("gfx1100", LOADS + "s_waitcnt vmcnt(1)\n v_not_b32 v3, v1", None),
        ("gfx1100", LOADS + "s_waitcnt vmcnt(1)\n v_not_b32 v3, v2", "uses v2"),
        ("gfx1100", LOADS + "s_waitcnt lgkmcnt(0)\n v_mov_b32 v1, 0", "overwrites v1"),
        ("gfx1100", LOADS + "s_cbranch_execnz 1\n s_waitcnt vmcnt(0)\n v_not_b32 v3, v1", "uses v1"),
        (
            "gfx1100",
            "s_load_b32 s4, s[0:1]\n s_load_b32 s5, s[0:1]\n s_waitcnt lgkmcnt(1)\n s_not_b32 s6, s4",
            "uses s4",
        ),
        ("gfx1200", LOADS + "s_wait_loadcnt_dscnt 0x100\n v_not_b32 v3, v1", None),
        ("gfx1200", "s_load_b32 s4, s[0:1]\n s_wait_dscnt 0\n s_not_b32 s6, s4", "uses s4"),
    ],
)
def test_wait_counts(chip, code, complaint):
    outcome, *findings = amdgcn.run(chip, amdgcn.assemble(chip, code + "\n s_endpgm"), [np.zeros(64, np.uint32)])
    assert outcome == "finished"
    assert [finding.split(" before")[0] for finding in findings] == [f"missing-waitcnt: {complaint}"] * bool(complaint)
