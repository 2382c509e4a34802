"""Kernels compiled by clang give the same results on the AMD mocks as on the host."""

import amdgcn
import pytest
from portable_kernels import CASES, KERNELS, RANDOM_CASE, build_for_amd, build_for_host, check
from random_kernel import random_kernel


@pytest.fixture(scope="module")
def varied_on_host(tmp_path_factory):
    return build_for_host(KERNELS / "varied.c", tmp_path_factory.mktemp("host"))


def builds():
    yield pytest.param("gfx1100", "-O2")
    yield pytest.param("gfx1100", "-O0", marks=pytest.mark.slow)
    for chip in amdgcn.CHIPS[1:]:
        yield pytest.param(chip, "-O2", marks=pytest.mark.slow)
        yield pytest.param(chip, "-O0", marks=pytest.mark.release)
    for chip in amdgcn.CHIPS:
        yield pytest.param(chip, "-O3 -g -munsafe-fp-atomics", marks=pytest.mark.release)
    for chip in amdgcn.CHIPS[:2]:
        yield pytest.param(chip, "-Os -mwavefrontsize64", marks=pytest.mark.release)


@pytest.mark.parametrize(("chip", "flags"), builds())
def test_varied_kernels(baregpu, varied_on_host, tmp_path, chip, flags):
    program = build_for_amd(KERNELS / "varied.c", tmp_path, chip, flags)
    for name, case in CASES.items():
        check(baregpu, chip, program, varied_on_host, name, case)


@pytest.mark.slow
def test_varied_kernels_without_avx2(baregpu, varied_on_host, tmp_path, monkeypatch):
    monkeypatch.setenv("BAREGPU_PORTABLE", "1")
    test_varied_kernels(baregpu, varied_on_host, tmp_path, "gfx1100", "-O2")


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.release) for seed in range(1, 60))])
def test_random_kernels(baregpu, tmp_path, seed):
    (source := tmp_path / "random.c").write_text(random_kernel(seed))
    host = build_for_host(source, tmp_path)
    for chip in amdgcn.CHIPS:
        flags = ["-O2", "-O1 -mwavefrontsize64", "-O3", "-O0"][seed % 4]
        if seed > 0:
            # With halves of registers, clang 22 reads the wrong one in some of these f16 copysigns and vectors.
            flags += " -Xclang -target-feature -Xclang -real-true16"
        check(baregpu, chip, build_for_amd(source, tmp_path, chip, flags), host, "random_kernel", RANDOM_CASE)
