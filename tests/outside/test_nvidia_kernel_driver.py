"""The route through NVIDIA's kernel driver, and the packed check that takes it to a card."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import ROOT


@pytest.mark.parametrize("branch", ["570", "580"])
@pytest.mark.parametrize("chip", ["ga102", "ad102", "gh100", "gb202"])
def test_selftest(baregpu, chip, branch):
    report = baregpu.json("selftest", "--device", f"mock-nvidia:{chip},start={branch}")
    assert report["checks"] and report["violations"] == report["warnings"] == []


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("unknown-version", "version 999.10.01; the branches 570 and 580"),
        ("no-nodes", "/dev/nvidiactl: No such file"),
        ("no-uvm", "/dev/nvidia-uvm: No such file"),
        ("denied", "/dev/nvidia3: Permission denied"),
    ],
)
def test_a_driver_that_cannot_be_used_names_the_cause(baregpu, fault, cause):
    assert cause in baregpu.json("boot", "--device", f"mock-nvidia:gh100,fault={fault}", status=3)["error"]["message"]


@pytest.mark.release
def test_the_packed_check_runs_from_an_empty_folder(tmp_path):
    archive, tools, folder = tmp_path / "check.tar.gz", tmp_path / "tools", tmp_path / "empty"
    packer = [sys.executable, "-B", ROOT / "tests/hardware/pack.py", "--output", archive]
    subprocess.run(packer, check=True, env=os.environ | {"PYTHONPATH": str(Path(__file__).parent)})
    tools.mkdir()
    for tool in "awk cat cmp date dirname mv rm tee uname wc".split():
        (tools / tool).symlink_to(shutil.which(tool))
    folder.mkdir()
    subprocess.run(["tar", "xf", archive], cwd=folder, check=True)

    def check(device):
        bare = {"PATH": str(tools), "BAREGPU_LLVM": "/absent", "BAREGPU_PTXAS": "/absent"}
        status = subprocess.run(["hardware-check/check", device], cwd=folder, env=bare).returncode
        return status, (folder / "hardware-check/report.txt").read_text()

    status, report = check("mock-nvidia:gh100,start=580")
    assert status == 0, report
    for line in ("conformance: passed", "agree with PyTorch, 0 differ", "conversions: same", "launch_us"):
        assert line in report
    status, report = check("mock-nvidia:gh100,fault=denied")
    assert status == 1 and "Permission denied" in report and "boot: FAILED" in report
