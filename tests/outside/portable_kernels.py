"""Builds the kernels of tests/amdgcn/kernels for either vendor and for the host, and compares their results."""

import ctypes
import re
import subprocess
from dataclasses import dataclass

import numpy as np
from conftest import ROOT

KERNELS = ROOT / "tests/amdgcn/kernels"
# Without contraction both sides round the same operations.
COMMON_FLAGS = ["-w", "-fwrapv", "-fno-math-errno", "-ffp-contract=off", f"-I{KERNELS}"]
ARCHITECTURES = {"ga102": "sm_86", "ad102": "sm_89", "gh100": "sm_90", "gb202": "sm_120"}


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


def build_for_amd(source, folder, chip, flags):
    command = ["clang-22", "--target=amdgcn-amd-amdhsa", f"-mcpu={chip}", "-nogpulib", *COMMON_FLAGS, *flags.split()]
    subprocess.run([*command, source, "-o", folder / "gpu.hsaco"], check=True)
    return folder / "gpu.hsaco"


def build_ptx(source, folder, chip, flags):
    target = ["--target=nvptx64-nvidia-cuda", f"-march={ARCHITECTURES[chip]}", "--cuda-feature=+ptx87"]
    command = ["clang-22", *target, "-S", *COMMON_FLAGS, *flags.split(), source]
    subprocess.run([*command, "-o", folder / "gpu.ptx"], check=True)
    return folder / "gpu.ptx"


def build_for_host(source, folder):
    command = ["clang-22", "-O1", "-shared", "-fPIC", "-fexcess-precision=16", *COMMON_FLAGS]
    subprocess.run([*command, source, "-lm", "-o", folder / "host.so"], check=True)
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


def planted_bugs():
    """The kernel, the rule and the line of each bug in bugs.c."""
    for number, line in enumerate((KERNELS / "bugs.c").read_text().splitlines(), 1):
        if kernel := re.match(r"KERNEL\((\w+)", line):
            name = kernel[1]
        if rule := re.search(r"; +// ([a-z-]+)$", line):
            yield name, rule[1], number
