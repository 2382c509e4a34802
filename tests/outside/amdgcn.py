"""Runs AMD machine code on the emulator alone, through tests/amdgcn/probe.cpp."""

import ctypes
import functools
import struct
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from conftest import BUILD

CHIPS = ["gfx1100", "gfx1200", "gfx942", "gfx950"]
U32, U64 = ctypes.c_uint32, ctypes.c_uint64


class Dispatch(ctypes.Structure):
    """As in mock/amdgcn/emulator.hpp."""

    _fields_ = [
        ("program", U64),
        ("rsrc", U32 * 3),
        ("user_data", U32 * 32),
        ("groups", U32 * 3),
        ("first_group", U32 * 3),
        ("block", U32 * 3),
        ("last_block", U32 * 3),
        ("wave_size", U32),
        ("scratch_base", U64),
        ("scratch_wave_bytes", U32),
        ("scratch_waves", U32),
        ("sh_mem_bases", U32),
        ("die", U32),
        ("die_count", U32),
    ]


@functools.cache
def probe():
    library = ctypes.CDLL(str(BUILD / "tests/amdgcn/libamdgcn_probe.so"))
    library.amdgcn_describe.restype = library.amdgcn_run.restype = ctypes.c_char_p
    return library


def native_wave_size(chip):
    return 64 if chip.startswith("gfx9") else 32


def describe(chip, encoding, wave_size):
    return probe().amdgcn_describe(CHIPS.index(chip), wave_size, encoding.to_bytes(16, "little")).decode().split()


def assemble(chip, source, wave_size=None):
    features = f"-mattr=+wavefrontsize{wave_size or native_wave_size(chip)}"
    features += "" if chip.startswith("gfx9") else ",+real-true16"
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "code.o"
        command = ["llvm-mc-22", "-triple=amdgcn", f"-mcpu={chip}", features, "-filetype=obj", "-o", path]
        subprocess.run(command, input=source, text=True, check=True)
        subprocess.run(["llvm-objcopy-22", "-O", "binary", "--only-section=.text", path], check=True)
        return path.read_bytes()


def run(chip, code, buffers, groups=1, threads=None, wave_size=None, shared=0, budget=10**8):
    """Runs `code` with the buffers' addresses in s[0:1], s[2:3] and so on, and the workgroup's number after them.

    Returns the outcome and then the findings.
    """
    wave_size = wave_size or native_wave_size(chip)
    program = np.frombuffer(code, np.uint8)
    scratch = np.zeros((4, wave_size * 1024), np.uint8)
    pointers = struct.pack(f"<{len(buffers)}Q", *(buffer.ctypes.data for buffer in buffers))
    keep_denormals = 0xF << 16
    shared_granules = -(-shared // (1280 if chip == "gfx950" else 512))
    dispatch = Dispatch(
        program=program.ctypes.data,
        rsrc=(
            keep_denormals | (31 if wave_size == 32 else 63),
            1 | 2 * len(buffers) << 1 | 1 << 7 | shared_granules << 15,
            63,
        ),
        user_data=(U32 * 32).from_buffer_copy(pointers.ljust(128, b"\0")),
        groups=(groups, 1, 1),
        block=(threads or wave_size, 1, 1),
        wave_size=wave_size,
        scratch_base=scratch.ctypes.data,
        scratch_wave_bytes=scratch.shape[1],
        scratch_waves=len(scratch),
        sh_mem_bases=0x0001_0002,
        die_count=1,
    )
    return start(chip, dispatch, [program, scratch, *buffers], budget)


def start(chip, dispatch, arrays, budget):
    regions = (U64 * (2 * len(arrays)))(*(value for each in arrays for value in (each.ctypes.data, each.nbytes)))
    report = probe().amdgcn_run(CHIPS.index(chip), ctypes.byref(dispatch), regions, len(arrays), U64(budget))
    return report.decode().splitlines()
