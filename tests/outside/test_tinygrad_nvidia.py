"""tinygrad's driver, which boots real cards, against the NVIDIA mocks."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

PEER = Path(__file__).parent / "peers/tinygrad_nvidia.py"
ARCHITECTURES = {"ga102": "sm_86", "ad102": "sm_89", "gb202": "sm_120"}


def run_tinygrad(server, firmware):
    environment = os.environ | {"REMOTE": server.address.removeprefix("remote:"), "DEV": "PCI+NV"}
    result = subprocess.run(
        [sys.executable, PEER, firmware], env=environment, capture_output=True, text=True, timeout=200
    )
    assert result.returncode == 0, result.stderr + str(server.stop(status=None))
    return result.stdout.strip()


@pytest.mark.slow
@pytest.mark.parametrize("card", ["ga102", "ad102,start=wpr2", "gb202"])
def test_tinygrad_boots_copies_and_signals(serve, real_firmware, card):
    server = serve(card, "--tcp", "127.0.0.1:0", "--firmware", real_firmware)
    assert run_tinygrad(server, real_firmware) == ARCHITECTURES[card.split(",")[0]]
    report = server.stop()
    assert report["violations"] == []
