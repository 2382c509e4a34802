"""The kernels that test the AMD emulator, compiled to PTX by clang, give the host's results on the NVIDIA mocks."""

import re

import numpy as np
import ptx
import pytest
from portable_kernels import ARCHITECTURES, CASES, KERNELS, RANDOM_CASE, build_for_host, build_ptx, check, planted_bugs
from random_kernel import random_kernel


@pytest.mark.parametrize(
    ("chip", "flags"),
    [
        ("ad102", "-O2"),
        pytest.param("ga102", "-O0 -g", marks=pytest.mark.slow),
        pytest.param("gb202", "-O3", marks=pytest.mark.slow),
        pytest.param("gh100", "-Os", marks=pytest.mark.release),
    ],
)
def test_varied_kernels(baregpu, tmp_path, chip, flags):
    host = build_for_host(KERNELS / "varied.c", tmp_path)
    program = build_ptx(KERNELS / "varied.c", tmp_path, chip, flags)
    for name, case in CASES.items():
        check(baregpu, chip, program, host, name, case)


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.release) for seed in range(1, 60))])
def test_random_kernels(baregpu, tmp_path, seed):
    (source := tmp_path / "random.c").write_text(random_kernel(seed))
    chip, flags = list(ARCHITECTURES)[seed % 4], ["-O2", "-O1", "-O0"][seed % 3]
    program = build_ptx(source, tmp_path, chip, flags)
    check(baregpu, chip, program, build_for_host(source, tmp_path), "random_kernel", RANDOM_CASE)


# The exit status, and what else each report must say.
BUGS = {
    "read_past_the_end": (1, r"\(6, 0, 0\), thread \(127,.*ld\..*offset 3584 of the buffer of 3584 bytes"),
    "write_past_the_end": (1, r"\(6, 0, 0\), thread \(127,.*st\..*offset 3584 of the buffer of 3584 bytes"),
    "past_shared_memory": (3, r"writes 4 bytes at shared address"),
    "race": (1, r"shared address .* with no barrier between"),
    "race_in_one_workgroup": (1, r"block \(6, 0, 0\).*writes shared address .* which thread .* writes"),
    "unwritten_shared_memory": (1, r"thread \(57,.*address 0x118"),
    "barrier_for_some_lanes": (1, r"thread \(1,.*bar"),
    "barrier_for_some_waves": (0, r"thread \(64,.*exited without"),
    "wild_write": (3, r"writes 4 bytes at global address 0x123456789"),
}


@pytest.mark.parametrize("flags", ["-O2 -gline-directives-only", pytest.param("-O0 -g", marks=pytest.mark.slow)])
def test_each_planted_bug_is_named(baregpu, tmp_path, flags):
    program = build_ptx(KERNELS / "bugs.c", tmp_path, "ga102", flags)
    values = np.arange(1, 897, dtype=np.uint32)
    bugs = [bug for bug in planted_bugs() if bug[1] != "missing-waitcnt"]
    assert [name for name, _, _ in bugs] == list(BUGS)
    for name, rule, line in bugs:
        status, details = BUGS[name]
        arguments = [values, values, ptx.Output("u4", 896), "u32:1000"]
        report = ptx.launch(baregpu, program, name, 7, 128, *arguments, status=status)[0]
        found = report["violations" if status else "warnings"]
        assert status == 3 or {each["name"] for each in found} == {rule}
        for expected in (f"kernel {name},", rf"bugs.c:{line}\b", details):
            assert re.search(expected, found[0]["message"])


WIDENED_LOAD = """
.version 8.8
.target sm_80
.address_size 64
.visible .entry third(.param .u64 out, .param .u64 in) {
  .reg .b32 %r<4>;
  .reg .b64 %rd<2>;
  ld.param.u64 %rd0, [out];
  ld.param.u64 %rd1, [in];
  BEFORE
  ld.global.nc.v4.b32 {%r0, %r1, %r2, %r3}, [%rd1];
  st.global.b32 [%rd0], %r2;
  AFTER
  ret;
}
"""


@pytest.mark.parametrize(
    ("before", "after", "violations"),
    [
        ('.pragma "used_bytes_mask 0xfff";', "mov.b32 %r0, %r3;", []),
        ("", "", []),
        ("", "mov.b32 %r0, %r3;", ["out-of-bounds"]),
    ],
)
def test_a_load_that_the_compiler_widened_is_no_overrun(baregpu, tmp_path, before, after, violations):
    (tmp_path / "k.ptx").write_text(WIDENED_LOAD.replace("BEFORE", before).replace("AFTER", after))
    np.save(tmp_path / "in.npy", np.array([5, 6, 7], np.int32))
    arguments = ["--kernel", "third", "--arg", "out:out.npy:i32:1", "--arg", "in:in.npy", "--device", "mock:ad102"]
    report = baregpu.json("launch", "k.ptx", *arguments, cwd=tmp_path, status=len(violations))
    assert [violation["name"] for violation in report["violations"]] == violations
    assert np.load(tmp_path / "out.npy")[0] == 7
