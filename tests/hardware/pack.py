"""Packs the hardware check: programs, their libraries, inputs, and caches that a run on the mock has filled."""

import argparse
import random
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import test_ptx_instructions as instructions
from conftest import BUILD, ROOT
from portable_kernels import ARCHITECTURES, CASES, KERNELS, build_ptx, inputs_for, numpy_type

PROGRAMS = [BUILD / "baregpu", BUILD / "tests/hcq/test_hcq", BUILD / "tests/tensor_ops/operator_table"]
MAX_BYTES = 50_000_000


def add_programs(folder):
    for name in ("bin", "lib"):
        (folder / name).mkdir()
    for program in PROGRAMS:
        subprocess.run(["strip", program, "-o", folder / "bin" / program.name], check=True)
        listing = subprocess.run(["ldd", program], check=True, capture_output=True, text=True).stdout
        for name, path in re.findall(r"^\s*(?:(\S+) => )?(/\S+)", listing, re.MULTILINE):
            shutil.copy(path, folder / "lib" / (name or "loader"))


def add_launch(folder, name, labels, row_size, arguments):
    """The output is a row for each label, so that the report can say where it differs."""
    (folder / f"{name}.rows").write_text("".join(f"{label}\n" for label in labels))
    with (folder / "launches").open("a") as launches:
        print(name, row_size, arguments, file=launches)


def add_kernels(folder, chip):
    program = build_ptx(KERNELS / "varied.c", folder, chip, "-O2").name
    # The card may approximate otherwise than the engine.
    for name, case in ((name, case) for name, case in CASES.items() if not case.tolerance):
        for letter, values in zip("ab", inputs_for(case), strict=True):
            np.save(folder / f"{name}-{letter}.npy", values)
        dtype, row = case.output_dtype or case.dtype, case.outputs // 16
        grid, block = (",".join(map(str, size)) for size in (case.grid, case.block))
        add_launch(
            folder,
            name,
            [f"elements {start} to {start + row - 1}" for start in range(0, case.outputs, row)],
            row * numpy_type(dtype).itemsize,
            f"{program} --kernel {name} --grid {grid} --block {block} --arg in:{name}-a.npy --arg in:{name}-b.npy "
            f"--arg out:out.npy:{dtype}:{case.outputs} --arg u32:{case.n}",
        )


def add_instructions(folder):
    threads = instructions.THREADS
    for name, group in instructions.GROUPS.items():
        cases = list(group())
        (folder / f"{name}.ptx").write_text(instructions.kernel_text(cases))
        np.save(folder / f"{name}.npy", instructions.inputs_for(cases, random.Random(0)))
        add_launch(
            folder,
            name,
            [instruction for instruction, _, _ in cases],
            8 * threads,
            f"{name}.ptx --kernel cases --block {threads},1,1 --arg in:{name}.npy "
            f"--arg out:out.npy:u64:{len(cases)}x{threads}",
        )


def fill(folder, chip):
    shutil.copy(ROOT / "tests/hardware/check", folder)
    (folder / "chip").write_text(chip)
    add_programs(folder)
    build_ptx(ROOT / "tests/hcq/kernels.c", folder, chip, "-O2").rename(folder / "conformance.ptx")
    subprocess.run([sys.executable, ROOT / "tests/outside/operator_cases.py", folder / "operators"], check=True)
    (folder / "ptx").mkdir()
    add_kernels(folder / "ptx", chip)
    # The table of instructions has some that came with sm_90.
    if chip in ("gh100", "gb202"):
        add_instructions(folder / "ptx")
    if subprocess.run([folder / "check", f"mock-nvidia:{chip}"], stdout=subprocess.DEVNULL).returncode != 0:
        sys.exit((folder / "report.txt").read_text() + "The check fails on the mock, so nothing was packed.")
    (folder / "report.txt").unlink()


def main():
    parser = argparse.ArgumentParser(prog="pack-hardware-check", description=__doc__)
    parser.add_argument("--chip", choices=ARCHITECTURES, default="gh100", help="one of the card's generation")
    parser.add_argument("--output", type=Path, default=BUILD / "hardware-check.tar.gz")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name) / "hardware-check"
        folder.mkdir()
        fill(folder, options.chip)
        with tarfile.open(options.output, "w:gz", compresslevel=6) as archive:
            archive.add(folder, folder.name)
    size = options.output.stat().st_size
    print(f"{options.output}: {size / 1e6:.1f} MB")
    if size > MAX_BYTES:
        sys.exit(f"That is past the limit of {MAX_BYTES / 1e6:.0f} MB.")


if __name__ == "__main__":
    main()
