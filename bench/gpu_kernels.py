"""Prints what can be measured of GPU kernels without a card, beside tinygrad's code for the same shapes.

Needs build/bench/gpu_kernel, tinygrad, LLVM's tools and ptxas. The output is the tables of docs/gpu-kernels.md.
"""

import argparse
import importlib
import math
import os
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
CHIPS = {
    "gfx1100": "gfx1100",
    "gfx1200": "gfx1200",
    "gfx1201": "gfx1201",
    "gfx942": "gfx942",
    "gfx950": "gfx950",
    "ga102": "sm_86",
    "ad102": "sm_89",
    "gh100": "sm_90",
    "gb202": "sm_120",
}
WORKLOADS = ("matmul", "matvec", "attention")
MIB = 1 << 20


@dataclass
class Code:
    uses_tensor_cores: bool
    registers: int
    spilled_bytes: int
    local_bytes: int
    widest_load: int


def run(*command: str | Path, **environment: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        command, env=os.environ | environment, capture_output=True, text=True, check=True, timeout=600
    )


def largest(pattern: str, text: str) -> int:
    return max(map(int, re.findall(pattern, text)), default=0)


def amd_code(text: str) -> Code:
    """From assembly with its metadata."""
    bits = max(largest(r"global_load_[bu](\d+)", text), 32 * largest(r"global_load_dwordx(\d)", text))
    bits = bits or (32 if "global_load_dword" in text else 16)
    return Code(
        bool(re.search(r"v_(wmma|mfma)_", text)),
        largest(r"\.vgpr_count:\s+(\d+)", text),
        largest(r"\.private_segment_fixed_size:\s+(\d+)", text),
        largest(r"\.group_segment_fixed_size:\s+(\d+)", text),
        bits // 8,
    )


def nvidia_code(ptx: str, architecture: str, folder: Path) -> Code:
    (folder / "kernel.ptx").write_text(ptx)
    report = run("ptxas", "-v", f"-arch={architecture}", folder / "kernel.ptx", "-o", folder / "kernel.cubin").stderr
    loads = re.findall(r"ld\.global(?:\.nc)?(?:\.v(\d))?\.[a-z](\d+)", ptx)
    return Code(
        "mma.sync" in ptx,
        largest(r"Used (\d+) registers", report),
        largest(r"(\d+) bytes spill stores", report),
        largest(r"(\d+) bytes smem", report),
        max(int(lanes or 1) * int(bits) // 8 for lanes, bits in loads),
    )


def waves(architecture: str, registers: int) -> int:
    """How many waves the registers of one SIMD hold, up to the most that it schedules."""
    if architecture.startswith("sm_"):
        total, step, most = 512, 8, 16 if architecture == "sm_90" else 12
    else:
        total, step, most = (512, 8, 8) if architecture.startswith("gfx9") else (1536, 24, 16)
    return min(most, total // (math.ceil(registers / step) * step))


def describe(kernels: list[Code], architecture: str) -> str:
    registers = max(code.registers for code in kernels)
    cells = [
        len(kernels),
        "yes" if any(code.uses_tensor_cores for code in kernels) else "no",
        registers,
        waves(architecture, registers),
        max(code.spilled_bytes for code in kernels),
        max(code.local_bytes for code in kernels),
        max(code.widest_load for code in kernels),
    ]
    return " | ".join(map(str, cells))


def least_traffic(workload: str, loops: str) -> tuple[float, float]:
    """The global and shared bytes read if each tile, and each wave's block of it, reads its operands once."""
    if workload == "matvec":
        return 2 * (2048 * 2048 + 2048), 0
    if workload == "attention":
        # Tiles of 64 queries by 32 keys, of which a wave takes 16 queries.
        operand = 2 * 4 * 512 * 64
        return operand * (1 + 2 * 512 / 64), operand * (1 + 2 * 512 / 16)

    def per_product(transform: str) -> float:
        return sum(1 / largest(rf"{transform} {side} (\d+)", loops) for side in (0, 1))

    return 2 * 1024**3 * per_product("stage"), 2 * 1024**3 * per_product("block")


def ours(program: Path, chip: str, workload: str, folder: Path) -> str:
    architecture = CHIPS[chip]
    result = run(program, f"mock:{chip}", workload, BAREGPU_LOG="info")
    loops, assembly, _ = result.stdout.split("\f")
    code = nvidia_code(assembly, architecture, folder) if architecture.startswith("sm_") else amd_code(assembly)
    traffic = []
    for kind, least in zip(("global", "shared"), least_traffic(workload, loops), strict=True):
        counted = sum(map(int, re.findall(rf"{kind}_read=(\d+)", result.stderr)))
        traffic.append(f"{counted / MIB:.1f} ({least / MIB:.1f})")
    return " | ".join([describe([code], architecture), *traffic])


def save_tinygrad_kernels(workload: str, folder: Path) -> None:
    """Runs in a process of its own, because tinygrad chooses its target when it is imported."""
    tinygrad = importlib.import_module("tinygrad")
    compiler = importlib.import_module("tinygrad.device").Compiler
    compile_cached = compiler.compile_cached

    def save(self: object, source: str) -> bytes:
        binary: bytes = compile_cached(self, source)
        path = folder / f"{len(list(folder.iterdir()))}.kernel"
        path.write_bytes(source.encode() if ".entry" in source else binary)
        return binary

    def operand(*shape: int) -> object:
        return tinygrad.Tensor.empty(*shape, dtype=tinygrad.dtypes.half)

    compiler.compile_cached = save
    if workload == "attention":
        tinygrad.Tensor.scaled_dot_product_attention(*(operand(4, 512, 64) for _ in range(3))).realize()
    else:
        size = 1024 if workload == "matmul" else 2048
        tinygrad.Tensor.matmul(
            operand(size, size), operand(size, size) if workload == "matmul" else operand(size)
        ).realize()


def tinygrads(architecture: str, workload: str, folder: Path) -> str:
    is_nvidia = architecture.startswith("sm_")
    library = next(Path("/usr/lib").glob("*/libLLVM.so.22*"))
    device = f"NULL:{'PTX' if is_nvidia else 'AMDLLVM'}:{architecture}"
    settings = {"DEV": device, "LLVM_PATH": str(library), "CACHELEVEL": "0", "PARALLEL": "0"}
    run(sys.executable, __file__, "--tinygrad", workload, folder, **settings)
    kernels = []
    for path in sorted(folder.glob("*.kernel")):
        if is_nvidia:
            ptx = path.read_text().replace("TARGET", architecture).replace("VERSION", "8.7")
            kernels.append(nvidia_code(ptx, architecture, folder))
        else:
            kernels.append(
                amd_code(run("llvm-objdump-22", "-d", path).stdout + run("llvm-readelf-22", "-n", path).stdout)
            )
    return describe(kernels, architecture)


def main() -> None:
    if sys.argv[1:2] == ["--tinygrad"]:
        return save_tinygrad_kernels(sys.argv[2], Path(sys.argv[3]))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", type=Path, default=ROOT / "build/bench/gpu_kernel")
    parser.add_argument("--chips", nargs="+", choices=CHIPS, default=list(CHIPS))
    options = parser.parse_args()
    for workload in WORKLOADS:
        print(f"\n## {workload}\n")
        print("| Chip | Code | Kernels | Tensor cores | Registers | Waves | Spills | Local | Load | Global | Shared |")
        print("|---" * 11 + "|")
        for chip in options.chips:
            with tempfile.TemporaryDirectory() as folder:
                print(f"| {chip} | baregpu | {ours(options.program, chip, workload, Path(folder))} |")
                print(f"| | tinygrad | {tinygrads(CHIPS[chip], workload, Path(folder))} | | |", flush=True)


if __name__ == "__main__":
    main()
