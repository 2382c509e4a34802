"""Kernels compiled by clang give the same results on the AMD mocks as on the host."""

import ctypes
import subprocess
from dataclasses import dataclass

import amdgcn
import numpy as np
import pytest
from conftest import ROOT
from random_kernel import random_kernel

KERNELS = ROOT / "tests/amdgcn/kernels"
# Without contraction both sides round the same operations.
COMMON_FLAGS = ["-w", "-fwrapv", "-fno-math-errno", "-ffp-contract=off", f"-I{KERNELS}"]


@dataclass
class Case:
    dtype: str
    grid: tuple = (4, 1, 1)
    block: tuple = (64, 1, 1)
    n: int = 256
    inputs: int = 4096
    outputs: int = 4096
    output_dtype: str = ""
    random_bits: bool = False
    tolerance: float = 0


CASES = {
    "saxpy": Case("f32", block=(100, 1, 1), n=333),
    "tiled_matmul": Case("f32", grid=(4, 4, 1), block=(16, 16, 1), n=53),
    "stencil_3d": Case("f64", grid=(2, 3, 4), block=(7, 5, 4), n=14),
    "softmax": Case("f32", block=(128, 1, 1), tolerance=1e-6),
    "transcendentals": Case("f32", tolerance=2e-6),
    "divide_f32": Case("f32", grid=(1024, 1, 1), inputs=2**16, outputs=2**17, random_bits=True),
    "divide_f64": Case("f64", grid=(1024, 1, 1), inputs=2**16, outputs=2**17, random_bits=True),
    "divide_integers": Case("u64", grid=(16, 1, 1), n=12345),
    "packed_halves": Case("f16"),
    "histogram": Case("u8", block=(1024, 1, 1), output_dtype="u32"),
    "atomics": Case("i32", block=(96, 1, 1)),
    "private_arrays": Case("u32", grid=(2, 1, 1), n=1000),
    "calls": Case("u32"),
    "collatz": Case("u32"),
    "bitonic_sort": Case("i16", block=(256, 1, 1)),
    "wave_scan": Case("u32", block=(128, 1, 1)),
    "unaligned_records": Case("u8"),
}
RANDOM_CASE = Case("u64", grid=(3, 1, 1), inputs=2**14, outputs=2**16, n=0x9E3779B9)


def numpy_type(name):
    return np.dtype(f"{name[0]}{int(name[1:]) // 8}")


def inputs_for(case):
    generator, dtype = np.random.default_rng(7), numpy_type(case.dtype)
    if dtype.kind == "f" and not case.random_bits:
        return generator.standard_normal((2, case.inputs)).astype(dtype)
    return np.frombuffer(generator.bytes(2 * case.inputs * dtype.itemsize), dtype).reshape(2, -1)


def build_for_gpu(source, folder, chip, flags):
    command = ["clang-22", "--target=amdgcn-amd-amdhsa", f"-mcpu={chip}", "-nogpulib", *COMMON_FLAGS, *flags.split()]
    subprocess.run([*command, source, "-o", folder / "gpu.hsaco"], check=True)
    return folder / "gpu.hsaco"


def build_for_host(source, folder):
    command = [
        "clang-22",
        "-O1",
        "-shared",
        "-fPIC",
        "-fexcess-precision=16",
        *COMMON_FLAGS,
        source,
        "-lm",
        "-o",
        folder / "host.so",
    ]
    subprocess.run(command, check=True)
    return ctypes.CDLL(str(folder / "host.so"))


def run_on_host(library, name, case):
    out = np.zeros(case.outputs, numpy_type(case.output_dtype or case.dtype))
    # Kernels may load vectors of up to 64 bytes, aligned.
    storage = np.zeros(inputs_for(case).nbytes + 64, np.uint8)
    inputs = storage[-storage.ctypes.data % 64 :][: storage.size - 64].reshape(2, -1)
    inputs[:] = inputs_for(case).view(np.uint8)
    pointers = [ctypes.c_void_p(each.ctypes.data) for each in (*inputs, out)]
    library.run_grid(library[name], (ctypes.c_uint32 * 6)(*case.grid, *case.block), *pointers, ctypes.c_uint32(case.n))
    return out


def run_on_mock(baregpu, chip, program, name, case):
    folder = program.parent
    for file, values in zip("ab", inputs_for(case), strict=True):
        np.save(folder / f"{file}.npy", values)
    output = f"out:{folder}/out.npy:{case.output_dtype or case.dtype}:{case.outputs}"
    arguments = [f"in:{folder}/a.npy", f"in:{folder}/b.npy", output, f"u32:{case.n}"]
    report = baregpu.json(
        *("launch", program, "--kernel", name, "--device", f"mock:{chip}"),
        *("--grid", ",".join(map(str, case.grid)), "--block", ",".join(map(str, case.block))),
        *(f"--arg={argument}" for argument in arguments),
    )
    assert report["violations"] == report["warnings"] == []
    return np.load(folder / "out.npy")


def check(baregpu, chip, program, host, name, case):
    expected, actual = run_on_host(host, name, case), run_on_mock(baregpu, chip, program, name, case)
    assert expected.any()
    if case.tolerance:
        np.testing.assert_allclose(actual, expected, rtol=case.tolerance, atol=case.tolerance, err_msg=name)
    else:
        np.testing.assert_array_equal(actual, expected, err_msg=name)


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
    program = build_for_gpu(KERNELS / "varied.c", tmp_path, chip, flags)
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
        check(baregpu, chip, build_for_gpu(source, tmp_path, chip, flags), host, "random_kernel", RANDOM_CASE)
