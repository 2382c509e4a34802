"""The ordinary program on a real kernel's VFIO and sysfs, with a mock as the guest's card."""

import os
import re

import pytest
from qemu_guest import AUDIO, CARD, files_under, run_guest

pytestmark = pytest.mark.slow

THROUGH_VFIO = f"""
step list baregpu list --json
step doctor baregpu doctor --firmware /firmware --json
step unbound baregpu boot --device pci:{CARD} --firmware /firmware --json
step bind baregpu bind {CARD} --force --user user --json
(ulimit -l 64; step starved as_user baregpu doctor --firmware /firmware --json)
ulimit -l $locked_kib
step ready as_user baregpu doctor --firmware /firmware --json
step selftest as_user baregpu selftest --device pci:{CARD} --firmware /firmware --json --trace /cache/trace
step replay baregpu selftest --device trace:/cache/trace --firmware /firmware --json
step wakings sh -c "grep -F ' interrupt-wait ' /cache/trace | grep -c ' 0x1$'"
# The first driver is held still by a trace that nobody reads.
mkfifo /pipe; exec 3<>/pipe
baregpu selftest --device pci:{CARD} --firmware /firmware --trace /pipe >/dev/null &
timeout 200 grep -qm1 ' staging-receive ' /pipe
step interrupts grep vfio-msi /proc/interrupts
step second baregpu boot --device pci:{CARD} --firmware /firmware --json
step busy baregpu release {CARD} --json
kill -9 $!; wait
step after_kill as_user baregpu boot --device pci:{CARD} --firmware /firmware --json
step release baregpu release {CARD} --json
"""

THROUGH_SYSFS = f"""
step doctor baregpu doctor --firmware /firmware --json
step bind baregpu bind {CARD} --force --sysfs --json
step movable baregpu boot --device pci:{CARD},via=sysfs --firmware /firmware --json
sysctl -qw vm.compact_unevictable_allowed=0 vm.nr_hugepages=16
step selftest baregpu selftest --device pci:{CARD},via=sysfs --firmware /firmware --json
step release baregpu release {CARD} --json
"""


@pytest.fixture
def guest(baregpu, serve, tmp_path):
    def run(chip, script, has_iommu):
        baregpu.run("mock", "firmware", chip, "--output", tmp_path / "firmware")
        # Kernels are compiled here and found in the cache there: a compiler under emulation takes minutes.
        cache = tmp_path / "cache"
        baregpu.run("selftest", "--device", f"mock:{chip}", env=os.environ | {"XDG_CACHE_HOME": str(cache)})
        files = files_under(tmp_path / "firmware", "/firmware") | files_under(cache, "/cache")
        # Otherwise the work is over before an emulated guest would sleep on an interrupt.
        options = ",fault=slow@5000" if has_iommu and chip.startswith("gfx") else ""
        server = serve(chip + options, "--vfio-user", tmp_path / "socket")
        steps = run_guest(tmp_path, server.address, script, files, has_iommu)
        return steps, server

    return run


def problems(report):
    return {problem["name"] for problem in report["problems"]}


def drivers(report):
    return {function["address"]: function["to"] for function in report["functions"]}


# The least locked memory that `doctor` accepts. For AMD that is Linux's default.
@pytest.mark.parametrize(("chip", "locked_mib"), [("gfx1100", 8), ("ad102", 128)])
def test_an_ordinary_user_runs_through_vfio(guest, chip, locked_mib):
    steps, server = guest(chip, f"locked_kib={locked_mib * 1024}" + THROUGH_VFIO, has_iommu=True)
    (card,) = steps.json("list")["devices"]
    assert (card["name"], card["chip"], card["driver"]) == (f"pci:{CARD}", chip, "pci-stub")
    assert card["iommu_group"] is not None
    assert "not-bound" in problems(steps.json("doctor"))
    assert "baregpu bind" in steps.json("unbound", 3)["error"]["message"]
    assert drivers(steps.json("bind")) == {CARD: "vfio-pci", AUDIO: "vfio-pci"}
    assert "locked-memory" in problems(steps.json("starved"))
    assert steps.json("ready")["ready"] == [f"pci:{CARD}"]
    assert steps.json("selftest")["checks"]
    assert steps.json("replay")["checks"]
    if chip == "gfx1100":
        assert int(steps.text("interrupts").split()[1]) > 0
        assert int(steps.text("wakings")) > 0
    for name in ("second", "busy"):
        assert re.search(r"held by process \d+ \(baregpu\)", steps.json(name, 3)["error"]["message"])
    assert steps.json("after_kill")["ok"]
    assert drivers(steps.json("release")) == {CARD: "pci-stub", AUDIO: "pci-stub"}
    assert server.stop()["violations"] == []


def test_root_runs_through_sysfs_with_no_iommu(guest):
    steps, server = guest("gfx1100", THROUGH_SYSFS, has_iommu=False)
    assert "iommu-off" in problems(steps.json("doctor"))
    assert drivers(steps.json("bind")) == {CARD: None, AUDIO: None}
    assert "compact_unevictable_allowed" in steps.json("movable", 3)["error"]["message"]
    assert steps.json("selftest")["checks"]
    assert drivers(steps.json("release")) == {CARD: "pci-stub", AUDIO: "pci-stub"}
    assert server.stop()["violations"] == []
