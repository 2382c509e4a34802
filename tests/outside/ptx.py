"""Compiles PTX and runs it on the NVIDIA mocks."""

import shutil
import subprocess
import sysconfig
from pathlib import Path

import numpy as np
import pytest


def nvcc():
    packaged = Path(sysconfig.get_path("purelib")) / "nvidia/cu13/bin/nvcc"
    return shutil.which("nvcc") or shutil.which(packaged) or pytest.skip("no nvcc: run scripts/inputs")


def compile_cuda(source, folder, flags):
    output = folder / "kernels.ptx"
    subprocess.run([nvcc(), "-ptx", "-w", "-std=c++17", *flags.split(), source, "-o", output], check=True)
    return output


class Output:
    def __init__(self, dtype, *shape):
        self.dtype, self.shape = np.dtype(dtype), shape


def launch(baregpu, program, kernel, grid, block, *arguments, chip="ga102", shared=0, status=0):
    """Arrays are inputs, and strings are scalars such as "u32:5". Returns the report and then each Output."""
    texts, outputs = [], []
    for index, argument in enumerate(arguments):
        path = program.parent / f"{kernel}{index}.npy"
        if isinstance(argument, Output):
            outputs.append(path)
            dtype = f"{argument.dtype.kind}{8 * argument.dtype.itemsize}"
            texts.append(f"out:{path}:{dtype}:{'x'.join(map(str, argument.shape))}")
        elif isinstance(argument, np.ndarray):
            np.save(path, argument)
            texts.append(f"in:{path}")
        else:
            texts.append(argument)
    grid, block = (",".join(map(str, (*np.atleast_1d(size), 1, 1)[:3])) for size in (grid, block))
    report = baregpu.json(
        *("launch", program, "--kernel", kernel, "--device", f"mock:{chip}"),
        *("--grid", grid, "--block", block, "--shared", shared),
        *(f"--arg={text}" for text in texts),
        status=status,
    )
    return [report, *(np.load(path) for path in outputs if status == 0)]


def run(*arguments, **options):
    """The only Output of a launch that must draw no complaint."""
    report, output = launch(*arguments, **options)
    assert report["violations"] == report["warnings"] == []
    return output
