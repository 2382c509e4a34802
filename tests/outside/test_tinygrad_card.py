"""Our driver and compiler on a mock that we did not write: tinygrad's gfx1200, with its own instruction emulator."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import need_input

REPAIRS = [
    "32-bit SDMA fences",
    "PCI identity and BAR addresses",
    "discovery sizes, checksums and signature",
    "the RLC's BOOTLOAD_COMPLETE",
    "the SMU's clock levels",
    "the SMU's second base address",
    "the on-board boot's ready flag",
]


# tinygrad's packages leave its mock out, so this needs a checkout: see docs/amd-driver.md.
@pytest.mark.release
def test_selftest_passes_on_tinygrads_mock(baregpu, real_firmware):
    command = [sys.executable, "-B", Path(__file__).with_name("tinygrad_card.py"), need_input("sources/tinygrad")]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:
        try:
            device = server.stdout.readline().strip()
            baregpu.json("selftest", "--device", device, "--firmware", real_firmware, timeout=1800)
            assert json.loads(server.communicate(timeout=60)[0]) == REPAIRS
        finally:
            server.kill()
