"""Measures baregpu and its peers in one run, on the same threads and data, and prints docs/performance.md's tables."""

import argparse
import importlib.metadata
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import decoding
import small_kernels
from workloads import TABLES, Trial, Workload, attention, conv, layer_norm, matmul, streamed

HERE = Path(__file__).resolve().parent
Row = tuple[str, ...]
Rows = Iterator[Row]

# An instruction set, our chip, and the processor that tinygrad's mock emulates.
INSTRUCTION_SETS = [
    ("RDNA3", "gfx1100", "gfx1100"),
    ("RDNA4", "gfx1201", "gfx1201"),
    ("CDNA3", "gfx942", None),
    ("CDNA4", "gfx950", "gfx950"),
    ("PTX", "ad102", None),
]


def graph(operation: str, length: int, width: int) -> Workload:
    """The third array is there for its length."""
    return Workload(operation, f"{length} long", ((width, width), (width, width), (length,)))


# What grows, where it runs, which time counts, and the same at two sizes.
GROWTH = [
    ("Matmul, rows", "cpu", "seconds", matmul(400, 512, 512), matmul(4000, 512, 512)),
    ("Matmul, inner size", "cpu", "seconds", matmul(512, 400, 512), matmul(512, 4000, 512)),
    ("Matmul, every side", "cpu", "seconds", matmul(200, 200, 200), matmul(2000, 2000, 2000)),
    ("Convolution, batch", "cpu", "seconds", conv(2, 64, 64, 56), conv(20, 64, 64, 56)),
    ("Attention, length", "cpu", "seconds", attention(2, 400, 64), attention(2, 4000, 64)),
    ("Softmax, rows", "cpu", "seconds", streamed("softmax", (2000, 1024)), streamed("softmax", (20000, 1024))),
    ("Layer norm, rows", "cpu", "seconds", layer_norm(2000, 1024), layer_norm(20000, 1024)),
    ("Compiling distinct layers", "cpu", "first_seconds", graph("layers", 6, 32), graph("layers", 60, 32)),
    ("Tracing and planning a chain", "cpu", "first_seconds", graph("steps", 5000, 4), graph("steps", 50000, 4)),
    ("Emulated matmul, RDNA3", "mock:gfx1100", "seconds", matmul(256, 256, 256), matmul(2560, 256, 256)),
    ("Emulated matmul, CDNA3", "mock:gfx942", "seconds", matmul(256, 256, 256), matmul(2560, 256, 256)),
    ("Emulated matmul, PTX", "mock:ad102", "seconds", matmul(256, 256, 256), matmul(2560, 256, 256)),
]


def figure(value: float) -> str:
    """To three digits."""
    return f"{float(f'{value:.3g}'):,g}"


def times(ratio: float) -> str:
    return f"{ratio:.2f}×" if ratio < 10 else figure(ratio) + "×"


def named(package: str) -> str:
    return f"{package} {importlib.metadata.version(package)}"


class Comparison:
    def __init__(self, options: argparse.Namespace) -> None:
        self.build: Path = options.build
        self.checkout: Path | None = options.tinygrad
        self.match: str = options.match
        self.turns: int = max(options.turns, 1)

    def bench(self, device: str, *names: str) -> dict[str, float]:
        command = [str(self.build / "baregpu"), "bench", "--json", "--device", device]
        output = subprocess.check_output(command + [f"--only={name}" for name in names])
        results: dict[str, float] = json.loads(output)["results"]
        return results

    def basics(self) -> Rows:
        yield "Work", "baregpu", "Peer", "Ratio"
        ours = self.bench("cpu", "eager_add", "replay_100", "sgemm_1024")
        openblas = small_kernels.openblas_figures()
        tinygrad = small_kernels.tinygrad_figures()
        for work, key, peer, figures in [
            ("Add 4 floats: built, run and waited for", "eager_add_us", "tinygrad", tinygrad),
            ("The same", "eager_add_us", "torch", small_kernels.pytorch_figures()),
            ("Replay 100 dependent, unfused kernels", "replay_100_us", "tinygrad", tinygrad),
        ]:
            theirs = f"{named(peer)}: {figure(figures[key])} µs"
            yield work, f"{figure(ours[key])} µs", theirs, times(figures[key] / ours[key])
        rate, their_rate = ours["sgemm_1024_gflops"], openblas["sgemm_1024_gflops"]
        held_back = f", held to {core}'s kernels" if (core := os.environ.get("OPENBLAS_CORETYPE")) else ""
        theirs = f"OpenBLAS in {named('numpy')}{held_back}: {their_rate:.0f} GFLOPS"
        yield "f32 matmul, 1024³", f"{rate:.0f} GFLOPS", theirs, times(rate / their_rate)

    def beside_pytorch(self, table: str) -> Rows:
        yield "Work", "baregpu", named("torch"), "Ratio"
        for workload in TABLES[table]:
            if self.match not in workload.label:
                continue
            trial = Trial(workload)
            turns = [(trial.pytorch_seconds(), trial.ours(self.build)["seconds"]) for _ in range(self.turns)]
            theirs, ours = map(statistics.median, zip(*turns, strict=True))
            yield workload.label, workload.rate(ours), workload.rate(theirs), times(theirs / ours)

    def decoding(self) -> Rows:
        yield "Work", "baregpu", "llama.cpp", "Ratio"
        try:
            for label, ours, theirs in decoding.measure(self.build / "baregpu"):
                yield f"`{label}`", f"{ours:.0f} tokens/s", f"{theirs:.0f} tokens/s", times(ours / theirs)
        except FileNotFoundError as error:
            yield f"Skipped: {error}", "", "", ""

    def tinygrad_mock(self, processor: str, *arguments: str) -> str:
        # Its mock of the kernel driver starts sooner than that of a card, and fetches no firmware.
        settings = {
            "DEV": f"MOCKKFD+AMD:LLVM:{processor}",
            "LLVM_PATH": small_kernels.llvm_path(),
            "PYTHONPATH": str(self.checkout),
            "PYTHONPYCACHEPREFIX": str(self.build.resolve() / "pycache"),
            "PYTHONDONTWRITEBYTECODE": "",
        }
        command = [sys.executable, str(HERE / "tinygrad_mock.py"), *arguments]
        return subprocess.check_output(command, env=os.environ | settings, text=True)

    def tinygrad_cold_seconds(self) -> float:
        samples = []
        for _ in range(4):
            begun = time.perf_counter()
            self.tinygrad_mock("gfx1100")
            samples.append(time.perf_counter() - begun)
        # The first has filled its caches.
        return statistics.median(samples[1:])

    def mocks(self) -> Rows:
        def row(work: str, ours: float, theirs: float | None, why_not: str) -> Row:
            if theirs is None:
                return work, f"{figure(ours)} ms", why_not, ""
            return work, f"{figure(ours)} ms", f"{figure(theirs)} ms", times(theirs / ours)

        skipped = "Skipped: needs `--tinygrad`"
        yield "Work", "baregpu", "tinygrad's mock", "Ratio"
        for name, chip, processor in INSTRUCTION_SETS:
            work = f"Emulated f32 matmul of 256³, {name}"
            if self.match in work:
                ours = self.bench(f"mock:{chip}", "matmul_256")["matmul_256_ms"]
                theirs = 1e3 * float(self.tinygrad_mock(processor, "matmul")) if processor and self.checkout else None
                yield row(work, ours, theirs, skipped if processor else "Does not run")
        work = "Cold process to first result"
        if self.match in work:
            theirs = 1e3 * self.tinygrad_cold_seconds() if self.checkout else None
            amd, nvidia = self.bench("mock:gfx1100", "cold_start"), self.bench("mock:ad102", "cold_start")
            yield row(f"{work}, gfx1100", amd["cold_start_ms"], theirs, skipped)
            yield row("The same, with only our kernel cache empty", amd["cold_start_empty_cache_ms"], theirs, skipped)
            yield row(f"{work}, ad102", nvidia["cold_start_ms"], None, "Does not run")

    def launches(self) -> Rows:
        yield "Chip", "A launch", "Each of 200 on replay", "Reads of the card"
        for chip in ("gfx1100", "gfx1201", "gfx942", "gfx950", "ad102", "gh100", "gb202"):
            if self.match not in chip:
                continue
            runs = [self.bench(f"mock:{chip}", "launch") for _ in range(5)]
            keys = ("launch_us", "replay_launch_us", "bus_reads_per_launch")
            single, replayed, reads = (statistics.median(run[key] for run in runs) for key in keys)
            yield chip, f"{single:.2f} µs", f"{replayed:.3f} µs", f"{reads:.2f}"

    def growth(self) -> Rows:
        yield "Ten times the", "Work", "Time", "Data", "Memory"
        for name, device, key, small, large in GROWTH:
            if self.match not in name:
                continue
            before, after = (Trial(workload).ours(self.build, device) for workload in (small, large))
            work = large.flops / small.flops if large.flops and small.flops else 10
            data = 10 if key == "first_seconds" else large.data_bytes / small.data_bytes
            low, high = (figures["memory_bytes"] / 1e6 for figures in (before, after))
            taken = f"{figure(after[key] / before[key])}×: {figure(1e3 * before[key])} to {figure(1e3 * after[key])} ms"
            yield name, f"{figure(work)}×", taken, f"{figure(data)}×", f"{high / low:.1f}×: {low:.0f} to {high:.0f} MB"


def main() -> None:
    tables: dict[str, Callable[[Comparison], Rows]] = {
        "basics": Comparison.basics,
        "matmul": lambda comparison: comparison.beside_pytorch("matmul"),
        "conv": lambda comparison: comparison.beside_pytorch("conv"),
        "attention": lambda comparison: comparison.beside_pytorch("attention"),
        "memory": lambda comparison: comparison.beside_pytorch("memory"),
        "decoding": Comparison.decoding,
        "mocks": Comparison.mocks,
        "launches": Comparison.launches,
        "growth": Comparison.growth,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=tables, help="print just this table; may be repeated")
    parser.add_argument("--match", default="", help="in the longer tables, just the rows that hold this text")
    parser.add_argument("--turns", type=int, default=1, help="alternate with PyTorch this often, against noise")
    parser.add_argument("--build", type=Path, default=HERE.parent / "build", help="the build folder")
    parser.add_argument("--tinygrad", type=Path, help="a checkout of tinygrad, whose packages leave its mock out")
    options = parser.parse_args()
    if options.tinygrad and not (options.tinygrad / "test/mockgpu").is_dir():
        parser.error(f"{options.tinygrad} has no test/mockgpu")
    # Left alone, PyTorch would count cores where the others count the processors that this process may use.
    threads = str(len(os.sched_getaffinity(0)))
    os.environ.update(BAREGPU_THREADS=threads, OMP_NUM_THREADS=threads, MKL_NUM_THREADS=threads)

    for name in options.only or tables:
        rows = tables[name](Comparison(options))
        header = next(rows)
        print(f"<!-- {name} -->\n| {' | '.join(header)} |\n{'|---' * len(header)}|")
        for row in rows:
            print(f"| {' | '.join(row)} |", flush=True)
        print()


if __name__ == "__main__":
    main()
