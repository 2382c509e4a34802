"""Kernels that nvcc compiles from CUDA's own headers and libraries give the results that NumPy does."""

import functools
import math

import numpy as np
import ptx
import pytest
from conftest import ROOT
from ptx import Output

BUILDS = [
    pytest.param(("ga102", "-arch=sm_80 -O3"), id="sm_80"),
    pytest.param(("gh100", "-arch=sm_90 -G"), id="sm_90-debug"),
    pytest.param(("gb202", "-arch=sm_120 -O3 -lineinfo"), id="sm_120", marks=pytest.mark.release),
]
pytestmark = pytest.mark.slow


@pytest.fixture(scope="module", params=BUILDS)
def build(request, tmp_path_factory):
    chip, flags = request.param
    return chip, ptx.compile_cuda(ROOT / "tests/ptx/kernels.cu", tmp_path_factory.mktemp("cuda"), flags)


@pytest.fixture
def run(baregpu, build):
    return functools.partial(ptx.run, baregpu, build[1], chip=build[0])


@pytest.fixture
def generator():
    return np.random.default_rng(5)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 2e-6), (np.float64, 1e-14)])
def test_math_library(run, generator, dtype, tolerance):
    x = generator.standard_normal(200).astype(dtype)
    actual = run(f"math_f{8 * x.itemsize}", 2, 100, x, Output(dtype, 200, 16))
    large, ninefold, y, x = (each.astype(float) for each in (x * 1000000, x * 9, abs(x) + 0.25, x))
    expected = [np.sin(large), np.cos(x), np.tan(x), np.exp(x), np.log(y), y**x, np.tanh(x), list(map(math.erf, x))]
    expected += [np.arctan2(x, y), np.cbrt(x), y**-0.5, np.log1p(y), np.fmod(ninefold, y), np.rint(x * 4), x / y]
    np.testing.assert_allclose(actual.T, [*expected, np.arcsinh(x)], rtol=tolerance)


def test_half_types(run, generator):
    x = generator.integers(-64, 64, (64, 2)).astype(np.float32) / 32
    actual = run("halves", 1, 64, x, Output("f4", 64, 4, 2)).transpose(1, 0, 2)
    np.testing.assert_allclose(actual[:3], [x * x[:, ::-1] - x, np.exp(x), x / (abs(x) + 1)], rtol=1e-3)
    np.testing.assert_allclose(actual[3], x * x + x, atol=0.03)


def test_warp_functions(run, generator):
    x = generator.integers(-1000, 1000, 128, np.int32)
    actual = run("warp_functions", 1, 128, x, Output("i4", 128, 11))
    for index, value in enumerate(x):
        lane, warp, tile = index % 32, x[index & ~31 :][:32], x[index & ~7 :][:8]
        partner = warp[lane ^ 1]
        assert actual[index].tolist() == [
            warp[lane - 3] if lane % 16 >= 3 else value,
            warp[lane + 5] if lane < 27 else value,
            tile[3],
            np.packbits(warp & 1, bitorder="little").view(np.int32)[0],
            np.packbits(warp & 3 == value & 3, bitorder="little").view(np.int32)[0],
            warp[warp & 1 == 1].sum() if value & 1 else warp[warp & 1 == 0].min(),
            3 * partner if partner & 1 else partner + (lane ^ 1),
            tile[: index % 8 + 1].sum(),
            (x > 0).sum() + 1000,
            tile[(tile > 0) == (value > 0)].sum(),
            x[index & ~63 :][:64].sum(),
        ]


def test_cub(run, generator):
    x = generator.integers(-(10**6), 10**6, (3, 512), np.int32)
    np.testing.assert_array_equal(run("sort_and_scan", 3, 128, x, Output("i4", 3, 512)), np.sort(x).cumsum(1))


def test_functions_and_variables(run, generator):
    x = generator.integers(0, 10000, 96, np.int32)
    actual = run("functions_and_variables", 2, 48, x, Output("i8", 96, 5))
    fibonacci, weights = np.array([0, 1, 1, 2, 3, 5, 8, 13, 21, 34, 55, 89]), np.array([[3, -5, 0], [7, 11, 13]])
    expected = [np.where(x & 1, 2 * (x % 12), fibonacci[x % 12]), np.where(x & 2, x * x, x * x // 2)]
    expected += [weights[x & 1, x % 3] * 13 + 2**40, x % 7 * 1000 + x % 100, x % 9 // 2 * 2]
    np.testing.assert_array_equal(actual.T, expected)


def test_threads_that_wait_for_each_other(run):
    assert run("locks", 10, 40, Output("i4", 4)).tolist() == [0, 400, 10, 400**2]


def test_float_atomics(run, generator):
    x = generator.integers(-8, 9, 3 * 64).astype(np.float32)
    assert run("float_atomics", 3, 64, x, Output("f4", 4)).tolist() == [x.sum(), -x.sum(), x.sum(), 3 * 4]


def test_asynchronous_copies(run, generator):
    x = generator.integers(-99, 99, (2, 5, 96)).astype(np.float32)
    actual = run("pipelined", 2, 96, x, Output("f4", 2, 96), "i32:5", shared=2 * 96 * 4)
    np.testing.assert_array_equal(actual, x.sum(1)[:, ::-1] + x[0, 0])


@pytest.mark.parametrize(
    ("name", "operand", "result", "warps"),
    [
        ("f16", "f2", "f4", 4),
        ("f16_sum", "f2", "f2", 4),
        ("bf16", "f4", "f4", 4),
        ("tf32", "f4", "f4", 4),
        ("s8", "i1", "i4", 4),
        ("f64", "f8", "f8", 16),
    ],
)
def test_wmma(run, generator, name, operand, result, warps):
    a, b = generator.integers(-7, 8, (2, 32, 32))
    operands = [each.astype(operand) for each in (a, b)]
    if name == "bf16":
        operands = [(each.view(np.uint32) >> 16).astype(np.uint16) for each in operands]
    np.testing.assert_array_equal(run(f"wmma_{name}", 1, 32 * warps, *operands, Output(result, 32, 32)), b @ a.T + 1)


def test_mma_with_ldmatrix(run, generator):
    a, b = (generator.integers(-9, 9, (16, columns)).astype(np.float16) for columns in (16, 8))
    np.testing.assert_array_equal(run("mma_from_shared", 1, 32, a, b, Output("f4", 16, 8)), a @ b)


def test_failed_assertion(baregpu, build):
    (report,) = ptx.launch(baregpu, build[1], "failed_assertion", 1, 64, "i32:63", chip=build[0], status=3)
    assert "thread (63, 0, 0)" in str(report) and "`threadIdx.x < limit` failed" in str(report)
