"""The ordinary program, and tinygrad, on the mock bridge through the real libusb."""

import json
import os
import subprocess
import sys

import pytest
import tinygrad_peer
from conftest import BUILD


def behind_bridge(chip, *command, firmware="-", status=0, env=None):
    """Runs a command with the mock bridge as its only USB device. Returns its output and the bridge's report."""
    server = ["umockdev-wrapper", BUILD / "tests/usb/usbfs_server", chip, firmware, *command]
    result = subprocess.run(server, capture_output=True, text=True, timeout=600, env=env)
    assert result.returncode == status, result.stdout + result.stderr
    output, _, report = result.stdout.strip().rpartition("\n")
    return output, json.loads(report)


def test_selftest_passes_through_libusb(baregpu, tmp_path):
    baregpu.run("mock", "firmware", "--output", tmp_path)
    output, bridge = behind_bridge(
        "gfx1100", baregpu.path, "selftest", "--device", "usb:0", "--firmware", tmp_path, "--json"
    )
    checks = json.loads(output)["checks"]
    assert len(checks) >= 10 and all(check["ok"] for check in checks)
    assert bridge["violations"] == ""


@pytest.mark.parametrize(
    ("fault", "kind", "text"),
    [
        ("stock-firmware", "unreachable", "stock firmware"),
        ("usb2", "unreachable", "USB 2"),
        ("usb-unplug@40", "device_lost", "unplugged"),
    ],
)
def test_trouble_is_named_through_libusb(baregpu, fault, kind, text):
    output, _ = behind_bridge(f"gfx1100,fault={fault}", baregpu.path, "boot", "--device", "usb:0", "--json", status=3)
    error = json.loads(output)["error"]
    assert error["kind"] == kind and text in error["message"]


def test_a_bridge_that_is_not_there(baregpu):
    output, _ = behind_bridge("gfx1100", baregpu.path, "boot", "--device", "usb:1", "--json", status=3)
    assert "there is no usb:1" in json.loads(output)["error"]["message"]


def tinygrad_behind_bridge(firmware, folder, *workloads):
    settings = {"DEV": "USB+AMD:LLVM", "LLVM_PATH": str(tinygrad_peer.LLVM), "TMPDIR": str(folder), "CACHELEVEL": "0"}
    command = [sys.executable, tinygrad_peer.__file__, firmware, *workloads]
    output, bridge = behind_bridge("gfx1100", *command, firmware=firmware, env=os.environ | settings)
    assert bridge["violations"] == ""
    return output, bridge["transfers"]


@pytest.mark.slow
def test_tinygrad_computes_behind_the_mock_bridge(real_firmware, tmp_path):
    output, _ = tinygrad_behind_bridge(real_firmware, tmp_path, "add")
    assert "passed add" in output


@pytest.mark.slow
def test_a_cold_boot_takes_at_most_half_of_tinygrads_transfers(baregpu, real_firmware, tmp_path):
    # Both counts are of a whole process: enumeration, boot and shutdown.
    _, theirs = tinygrad_behind_bridge(real_firmware, tmp_path, "boot")
    _, bridge = behind_bridge(
        "gfx1100", baregpu.path, "boot", "--device", "usb:0", "--firmware", real_firmware, firmware=real_firmware
    )
    print(f"USB transfers: baregpu {bridge['transfers']}, tinygrad {theirs}")
    assert bridge["violations"] == "" and 2 * bridge["transfers"] <= theirs
