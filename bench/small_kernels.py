"""The peers' side of what `baregpu bench` measures on the CPU."""

import os
import statistics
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


def llvm_path() -> str:
    return os.environ.get("LLVM_PATH") or str(max(Path("/usr/lib").glob("*/libLLVM.so.2*")))


def tinygrad_figures() -> dict[str, float]:
    os.environ.update(DEV="CPU:LLVM", LLVM_PATH=llvm_path())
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
