"""The operations that are timed beside PyTorch, with their shapes, and how each side runs them."""

import ctypes
import json
import math
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float32]
Shape = tuple[int, ...]

# As in workload.cpp.
SAMPLE_SECONDS = 0.02
SAMPLE_COUNT = 7


@dataclass(frozen=True)
class Workload:
    operation: str
    size: str
    shapes: tuple[Shape, ...]
    # None for work that memory bounds.
    flops: float | None = None

    @property
    def label(self) -> str:
        return f"`{self.operation}`, {self.size}" if self.size else self.operation

    @property
    def data_bytes(self) -> int:
        return 4 * sum(map(math.prod, self.shapes))

    def rate(self, seconds: float) -> str:
        if self.flops is not None:
            return f"{self.flops / seconds / 1e9:.0f} GFLOPS"
        moved = self.data_bytes + 4 * math.prod(self.shapes[0])
        return f"{moved / seconds / 1e9:.0f} GB/s"

    def operands(self) -> tuple[list[Array], list[Array]]:
        """Two sets that differ in their first array. Runs take them by turns."""
        random = np.random.default_rng(1)
        other, *arrays = (4 * random.random(shape, np.float32) - 2 for shape in (self.shapes[0], *self.shapes))
        if self.operation == "layers":
            arrays[1] /= len(arrays[1])
        return arrays, [other, *arrays[1:]]


def spell(*sizes: int) -> str:
    return " × ".join(map(str, sizes))


def matmul(m: int, k: int, n: int, operation: str = "a @ b", batch: Shape = ()) -> Workload:
    left = (k, m) if operation.startswith("a.T") else (m, k)
    right = (n, k) if operation.endswith("b.T") else (k, n)
    size = "".join(f"{count} of " for count in batch) + spell(m, k, n)
    return Workload(operation, size, (batch + left, batch + right), 2 * math.prod(batch) * m * k * n)


def conv(batch: int, channels: int, filters: int, side: int, stride: int = 1) -> Workload:
    return Workload(
        "conv" if stride == 1 else f"conv, stride {stride}",
        f"{batch} of {side}², {channels} to {filters} channels",
        ((batch, channels, side, side), (filters, channels, 3, 3)),
        2 * 9 * batch * channels * filters * math.ceil(side / stride) ** 2,
    )


def attention(heads: int, length: int, depth: int, causal: bool = False) -> Workload:
    return Workload(
        "causal attention" if causal else "attention",
        f"{heads} heads of {spell(length, depth)}",
        ((1, heads, length, depth),) * 3,
        (2 if causal else 4) * heads * length**2 * depth,
    )


def streamed(operation: str, *shapes: Shape) -> Workload:
    return Workload(operation, spell(*shapes[0]), shapes)


def layer_norm(rows: int, width: int) -> Workload:
    return streamed("layer norm", (rows, width), (width,), (width,))


TABLES = {
    "matmul": [
        matmul(1023, 1021, 1025),
        matmul(257, 129, 513),
        matmul(67, 73, 71),
        matmul(3, 2048, 2048),
        matmul(8, 1024, 1024),
        matmul(32, 1024, 4096),
        matmul(4096, 512, 3),
        matmul(1024, 1024, 8),
        matmul(2048, 512, 24),
        matmul(2048, 3, 512),
        matmul(1024, 8, 1024),
        matmul(512, 32, 2048),
        matmul(16, 65536, 16),
        matmul(512, 512, 512, "a.T @ b"),
        matmul(2048, 1024, 16, "a.T @ b"),
        matmul(100, 4096, 300, "a.T @ b"),
        matmul(512, 512, 512, "a @ b.T"),
        matmul(4, 2048, 2048, "a @ b.T"),
        matmul(16, 2048, 2048, "a @ b.T"),
        matmul(128, 768, 3072, "a @ b.T"),
        matmul(1000, 800, 600, "a.T @ b.T"),
        matmul(16, 16, 16, batch=(512,)),
        matmul(64, 64, 64, batch=(64,)),
        matmul(197, 197, 64, batch=(12,)),
        matmul(512, 64, 512, "a @ b.T", batch=(12,)),
    ],
    "conv": [
        conv(1, 3, 64, 224, stride=2),
        conv(32, 3, 16, 32),
        conv(1, 64, 64, 56),
        conv(1, 64, 128, 56, stride=2),
        conv(8, 128, 128, 28),
        conv(8, 128, 256, 28, stride=2),
        conv(1, 256, 256, 14),
        conv(8, 512, 512, 7),
    ],
    "attention": [
        attention(12, 512, 64),
        attention(12, 512, 64, causal=True),
        attention(48, 197, 64),
        attention(4, 2048, 64),
        attention(4, 2048, 64, causal=True),
        attention(8, 1024, 128, causal=True),
    ],
    "memory": [
        streamed("-a", (4096, 1024)),
        streamed("softmax", (4096, 1024)),
        streamed("softmax", (32, 50257)),
        streamed("softmax", (32768, 64)),
        streamed("softmax", (65536, 10)),
        streamed("softmax down columns", (1024, 1024)),
        layer_norm(4096, 768),
        layer_norm(128, 4096),
        layer_norm(32768, 64),
        streamed("relu(a * b + c)", *[(4096, 1024)] * 3),
        streamed("relu(a * b + c)", *[(128, 128)] * 3),
        streamed("silu(a) * b", *[(512, 4096)] * 2),
        streamed("gelu(a + b)", (512, 3072), (3072,)),
        streamed("sigmoid(a) * tanh(b) + c", *[(256, 1024)] * 3),
    ],
}


def in_pytorch(operation: str) -> Callable[..., Any]:
    import torch

    functional = torch.nn.functional

    def layers(a: object, weights: object, counter: Array) -> object:
        for layer in range(len(counter)):
            a = torch.relu(torch.matmul(a, weights) + 1 / (layer + 2))
        return a

    def steps(a: object, b: object, counter: Array) -> object:
        for _ in range(len(counter)):
            a = torch.mul(a, 0.5) + b
        return a

    functions: dict[str, Callable[..., Any]] = {
        "a @ b": lambda a, b: a @ b,
        "a.T @ b": lambda a, b: a.mT @ b,
        "a @ b.T": lambda a, b: a @ b.mT,
        "a.T @ b.T": lambda a, b: a.mT @ b.mT,
        "conv": lambda a, b: functional.conv2d(a, b, padding=1),
        "conv, stride 2": lambda a, b: functional.conv2d(a, b, stride=2, padding=1),
        "attention": functional.scaled_dot_product_attention,
        "causal attention": lambda *x: functional.scaled_dot_product_attention(*x, is_causal=True),
        "softmax": lambda a: a.softmax(-1),
        "softmax down columns": lambda a: a.softmax(0),
        "layer norm": lambda a, b, c: functional.layer_norm(a, b.shape, b, c),
        "-a": lambda a: -a,
        "relu(a * b + c)": lambda a, b, c: torch.relu(a * b + c),
        "silu(a) * b": lambda a, b: functional.silu(a) * b,
        "gelu(a + b)": lambda a, b: functional.gelu(a + b),
        "sigmoid(a) * tanh(b) + c": lambda a, b, c: a.sigmoid() * b.tanh() + c,
        "layers": layers,
        "steps": steps,
    }
    return functions[operation]


def require_close(workload: Workload, actual: Array, expected: Array) -> None:
    """Sums in another order differ by far less than this, and one wrong term in 65,536 by more."""
    if actual.shape != expected.shape or not np.abs(actual - expected).max() <= 2e-5 * np.abs(expected).max():
        raise SystemExit(f"the results of {workload.label} differ")


def keep_freed_memory() -> None:
    """As baregpu does. Otherwise glibc hands large results back, and PyTorch's time goes on page faults."""
    trim_threshold, mmap_max = -1, -4
    ctypes.CDLL(None).mallopt(trim_threshold, 1 << 30)
    ctypes.CDLL(None).mallopt(mmap_max, 0)


class Trial:
    """One workload on one set of data. Both sides' results are held against PyTorch's first."""

    def __init__(self, workload: Workload) -> None:
        import torch

        keep_freed_memory()
        self.workload = workload
        self.arrays = workload.operands()
        # Cloned, so that they are aligned as PyTorch's own tensors are.
        first = [torch.from_numpy(array).clone() for array in self.arrays[0]]
        self.tensors = first, [torch.from_numpy(self.arrays[1][0]).clone(), *first[1:]]
        self.function = in_pytorch(workload.operation)
        self.expected = [self.function(*tensors).numpy() for tensors in self.tensors]

    def pytorch_seconds(self) -> float:
        results = [self.function(*tensors) for tensors in self.tensors]
        turn = 0

        def run(count: int) -> float:
            nonlocal turn
            begun = time.perf_counter()
            for _ in range(count):
                results[turn] = self.function(*self.tensors[turn])
                turn = 1 - turn
            return (time.perf_counter() - begun) / count

        run(2)
        count = 1 + int(SAMPLE_SECONDS / run(1))
        samples = [run(count) for _ in range(SAMPLE_COUNT)]
        for result, expected in zip(results, self.expected, strict=True):
            require_close(self.workload, result.numpy(), expected)
        return statistics.median(samples)

    def ours(self, build: Path, device: str = "cpu") -> dict[str, float]:
        """Has `seconds`, `first_seconds` with an empty cache, and `memory_bytes`."""
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            for number, array in enumerate(self.arrays[0]):
                np.save(folder / f"{number}.npy", array)
            np.save(folder / "other.npy", self.arrays[1][0])
            command = [str(build / "bench/workload"), device, self.workload.operation, name]
            output = subprocess.check_output(command, env=os.environ | {"XDG_CACHE_HOME": name})
            for turn, expected in enumerate(self.expected):
                require_close(self.workload, np.load(folder / f"result{turn}.npy"), expected)
        figures: dict[str, float] = json.loads(output)
        return figures
