"""Runs `baregpu bench` on the CPU and the same work on its peers, in one run, and prints the ratios."""

import argparse
import json
import os
import statistics
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import numpy as np

T = TypeVar("T")


def median_seconds(sample: Callable[[], float]) -> float:
    """As `baregpu bench` does: one sample to warm up, then the median of at least five."""
    sample()
    samples: list[float] = []
    end = time.monotonic() + 1
    while len(samples) < 5 or time.monotonic() < end:
        samples.append(sample())
    return statistics.median(samples)


def time_chain(start: T, step: Callable[[T], T], steps: int, first: Callable[[T], float], gain: int) -> float:
    """Microseconds a step. Each feeds the next, and the total is checked, so none can come from a cache."""

    def sample() -> float:
        value = start
        begun = time.perf_counter()
        for _ in range(steps):
            value = step(value)
        taken = time.perf_counter() - begun
        if first(value) != first(start) + gain * steps:
            raise SystemExit("a peer's total is wrong")
        return taken

    return 1e6 * median_seconds(sample) / steps


def tinygrad_figures() -> dict[str, float]:
    from tinygrad import Device, Tensor, TinyJit

    def finished(value: Tensor) -> Tensor:
        value.realize()
        Device[Device.DEFAULT].synchronize()
        return value

    def hundred_kernels(value: Tensor) -> Tensor:
        for _ in range(100):
            value = (value + 1).contiguous()
        return value.realize()

    one = Tensor(np.ones(4, np.float32)).realize()
    replay = TinyJit(hundred_kernels)
    return {
        "eager_add_us": time_chain(one, lambda x: finished(x + one), 50, lambda x: x.numpy()[0], 1),
        "replay_100_us": time_chain(one, lambda x: finished(replay(x)), 20, lambda x: x.numpy()[0], 100),
    }


def pytorch_figures() -> dict[str, float]:
    import torch

    one = torch.ones(4)
    return {"eager_add_us": time_chain(one, lambda x: x + one, 2000, lambda x: float(x[0]), 1)}


def openblas_figures() -> dict[str, float]:
    a, b = np.random.default_rng(1).uniform(-1, 1, (2, 1024, 1024)).astype(np.float32)

    def sample() -> float:
        begun = time.perf_counter()
        product = a @ b
        taken = time.perf_counter() - begun
        np.testing.assert_allclose(product[7, :8], (a[7, :, None].astype(float) * b[:, :8]).sum(0), atol=1e-3)
        return taken

    return {"sgemm_1024_gflops": 2 * 1024**3 / 1e9 / median_seconds(sample)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", type=Path, default=Path("build/baregpu"))
    program = parser.parse_args().program
    os.environ.setdefault("DEV", "CPU:LLVM")
    os.environ.setdefault("LLVM_PATH", str(max(Path("/usr/lib").glob("*/libLLVM.so.2*"))))

    ours = json.loads(subprocess.check_output([program, "bench", "--device", "cpu", "--json"]))["results"]
    print(f"{'':20}{'baregpu':>10}  {'peer':20}{'':>10}{'times as fast':>15}")
    for peer, measure in [("OpenBLAS", openblas_figures), ("tinygrad", tinygrad_figures), ("PyTorch", pytorch_figures)]:
        for name, theirs in measure().items():
            ratio = ours[name] / theirs if name.endswith("gflops") else theirs / ours[name]
            print(f"{name:20}{ours[name]:10.4g}  {peer:20}{theirs:10.4g}{ratio:15.4g}")


if __name__ == "__main__":
    main()
