"""examples/matmul against NumPy, and the kernel cache as separate processes meet it."""

import os
import subprocess

import numpy as np
import pytest
from conftest import BUILD

DEVICES = ["cpu", "mock:gfx1100"]


def command(folder, device, output="c.npy"):
    return [BUILD / "examples/matmul", folder / "a.npy", folder / "b.npy", folder / output, "--device", device]


def save_operands(folder, left, right, dtype):
    random = np.random.default_rng(1)
    a, b = (random.uniform(-4, 4, shape).astype(dtype) for shape in (left, right))
    np.save(folder / "a.npy", a)
    np.save(folder / "b.npy", np.asfortranarray(b))
    return (a.astype(np.float64) @ b.astype(np.float64)).astype(dtype)


def check(path, expected):
    result = np.load(path)
    assert (result.dtype, result.shape) == (expected.dtype, expected.shape)
    tolerance = 2e-3 if expected.dtype == np.float16 else 1e-5
    np.testing.assert_allclose(result, expected, rtol=tolerance, atol=tolerance * 20)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("left", "right", "dtype"),
    [
        ((67, 45), (45, 83), np.float32),
        ((67, 45), (45, 83), np.float16),
        ((2, 1, 9, 17), (3, 17, 11), np.float64),
        ((33,), (33, 5), np.int32),
        ((3, 0), (0, 4), np.float32),
    ],
)
def test_agrees_with_numpy(tmp_path, device, left, right, dtype):
    expected = save_operands(tmp_path, left, right, dtype)
    subprocess.run(command(tmp_path, device), check=True, timeout=120)
    check(tmp_path / "c.npy", expected)


def test_f16_runs_on_wmma(tmp_path):
    expected = save_operands(tmp_path, (37, 21), (21, 50), np.float16)
    arguments = [*command(tmp_path, "mock:gfx1100"), "--print-code"]
    result = subprocess.run(arguments, capture_output=True, text=True, check=True, timeout=120)
    assert "v_wmma_f32_16x16x16_f16" in result.stdout
    check(tmp_path / "c.npy", expected)


def test_a_mismatch_names_both_operands(tmp_path):
    np.save(tmp_path / "a.npy", np.zeros((2, 3), np.float32))
    np.save(tmp_path / "b.npy", np.zeros((4, 5), np.float16))
    result = subprocess.run(command(tmp_path, "cpu"), capture_output=True, text=True, timeout=120)
    assert result.returncode == 1
    assert "f32[2, 3] on cpu and f16[4, 5] on cpu" in result.stderr


def test_the_cache_survives_concurrent_writers_and_damage(tmp_path):
    expected = save_operands(tmp_path, (9, 20), (20, 11), np.float32)
    cached = {**os.environ, "XDG_CACHE_HOME": str(tmp_path / "cache")}
    without_llvm = {**cached, "BAREGPU_LLVM": str(tmp_path / "missing.so")}

    cold = subprocess.run(command(tmp_path, "cpu"), env=without_llvm, capture_output=True, text=True, timeout=120)
    assert "cannot load BAREGPU_LLVM" in cold.stderr
    writers = [subprocess.Popen(command(tmp_path, "cpu", f"{i}.npy"), env=cached) for i in range(4)]
    for i, writer in enumerate(writers):
        assert writer.wait(timeout=120) == 0
        check(tmp_path / f"{i}.npy", expected)

    (entry,) = (tmp_path / "cache/baregpu/kernels").iterdir()
    good = entry.read_bytes()
    for damaged in (b"", good[: len(good) // 2], good[:300] + bytes(200) + good[500:]):
        entry.write_bytes(damaged)
        subprocess.run(command(tmp_path, "cpu"), env=cached, check=True, timeout=120)
        check(tmp_path / "c.npy", expected)
        assert entry.read_bytes() == good

    subprocess.run(command(tmp_path, "cpu"), env=without_llvm, check=True, timeout=120)
    check(tmp_path / "c.npy", expected)


def test_a_cache_that_cannot_be_written_is_no_error(tmp_path):
    expected = save_operands(tmp_path, (9, 20), (20, 11), np.float32)
    environment = {**os.environ, "XDG_CACHE_HOME": str(tmp_path / "a.npy")}
    subprocess.run(command(tmp_path, "cpu"), env=environment, check=True, timeout=120)
    check(tmp_path / "c.npy", expected)
