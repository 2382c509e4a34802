"""Runs tinygrad's instruction cases (test/amd/hw), which were written for comparison with cards, on our emulator.

They are not in its package, so this takes a checkout: python tests/outside/tinygrad_cases.py CHECKOUT
"""

import ctypes
import importlib
import sys
import unittest
from pathlib import Path

import amdgcn
import numpy as np

# Graphics instructions, RDNA3.5's, CDNA's DPP on RDNA3, and a scalar load that only tinygrad's emulator is given.
NOT_FOR_THESE_CHIPS = ("test_vinterp", "test_s_fmamk_f32", "test_row_bcast15", "test_cdna_")
# As the cases' kernel descriptors have it: f32 denormals flushed, DX10_CLAMP and IEEE.
FLOAT_MODE = 0xC << 16 | 1 << 21 | 1 << 23
OUTPUT_BYTES = 1 << 14
SCRATCH_BYTES = 1 << 16


def memory_at(address, size):
    return np.ctypeslib.as_array((ctypes.c_uint8 * size).from_address(address))


def run_asm(code, size, x, y, z, threads_x, threads_y, threads_z, arguments, rsrc2=0x19C, scratch_size=0, arch="rdna3"):
    chip = {"rdna3": "gfx1100", "rdna4": "gfx1200", "cdna": "gfx950"}[arch]
    wave_size = amdgcn.native_wave_size(chip)
    private = np.zeros((8, wave_size * SCRATCH_BYTES), np.uint8)
    dispatch = amdgcn.Dispatch(
        program=code,
        rsrc=(FLOAT_MODE | wave_size - 1, rsrc2 | 1, 63),
        user_data=(arguments & 0xFFFFFFFF, arguments >> 32),
        groups=(x, y, z),
        block=(threads_x, threads_y, threads_z),
        wave_size=wave_size,
        scratch_base=private.ctypes.data,
        scratch_wave_bytes=private.shape[1],
        scratch_waves=len(private),
        sh_mem_bases=0x0001_0002,
        die_count=1,
    )
    output = memory_at(ctypes.c_uint64.from_address(arguments).value, OUTPUT_BYTES)
    outcome = amdgcn.start(chip, dispatch, [memory_at(code, size), memory_at(arguments, 8), output, private], 10**7)
    assert outcome[0] == "finished", outcome
    return 0


def main(checkout):
    sys.path.insert(0, checkout)
    importlib.import_module("test.mockgpu.amd.emu").run_asm = run_asm
    modules = [f"test.amd.hw.{path.stem}" for path in sorted(Path(checkout, "test/amd/hw").glob("test_*.py"))]
    cases = [
        case for module in unittest.defaultTestLoader.loadTestsFromNames(modules) for group in module for case in group
    ]
    chosen = [case for case in cases if not any(part in case.id() for part in NOT_FOR_THESE_CHIPS)]
    print(f"{len(chosen)} of {len(cases)} cases apply")
    return 0 if chosen and unittest.TextTestRunner().run(unittest.TestSuite(chosen)).wasSuccessful() else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
