"""list, doctor, bind and release on a fake sysfs tree, with a thread that plays the kernel."""

import ctypes
import fcntl
import os
import resource
import threading
from pathlib import Path

import pytest

GPU, AUDIO, NIC = "0000:03:00.0", "0000:03:00.1", "0000:04:00.0"
MIB = 1 << 20


class Machine:
    def __init__(self, root, baregpu):
        self.root, self.baregpu = root, baregpu
        self.devices = root / "sys/bus/pci/devices"
        self.drivers = root / "sys/bus/pci/drivers"
        self.devices.mkdir(parents=True)
        self.refusals = set()
        self.unbound = []
        self.stop = threading.Event()
        for name in ("amdgpu", "snd_hda_intel", "igb", "vfio-pci"):
            self.write(self.drivers / name / "bind", "")
            self.write(self.drivers / name / "unbind", "")

    @staticmethod
    def write(path, text):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{text}\n" if text != "" else "")

    def add(self, address, vendor, device, kind, driver, group, **more):
        folder = self.root / "sys/devices/pci0000:00" / address
        bars = [(0x4000000000, 256 * MIB), None, (0x4010000000, 2 * MIB), None, None, (0xF0000000, MIB), None]
        lines = [(bar[0], sum(bar) - 1, 0x200) if bar else (0, 0, 0) for bar in bars]
        attributes = {
            "vendor": f"{vendor:#06x}",
            "device": f"{device:#06x}",
            "class": f"{kind:#08x}",
            "resource": "\n".join(" ".join(f"{value:#018x}" for value in line) for line in lines),
            "driver_override": "(null)",
            "reset_method": "flr bus",
            "current_link_speed": "16.0 GT/s PCIe",
            "current_link_width": 16,
            "max_link_width": 16,
            "config": "",
        }
        for name, text in (attributes | more).items():
            self.write(folder / name, text)
        (self.devices / address).symlink_to(folder)
        if driver:
            (folder / "driver").symlink_to(self.drivers / driver)
        if group is not None:
            members = self.root / f"sys/kernel/iommu_groups/{group}/devices"
            members.mkdir(parents=True, exist_ok=True)
            (members / address).symlink_to(folder)
            (folder / "iommu_group").symlink_to(members.parent)
            self.write(self.root / f"dev/vfio/{group}", "")

    def add_radeon(self, device=0x744C, group=7, **more):
        self.add(GPU, 0x1002, device, 0x030000, "amdgpu", group, **more)
        self.add(AUDIO, 0x1002, 0xAB30, 0x040300, "snd_hda_intel", group)

    def read(self, address, attribute):
        return (self.devices / address / attribute).read_text().strip()

    def driver(self, address):
        link = self.devices / address / "driver"
        return link.readlink().name if link.is_symlink() else None

    def play_kernel(self):
        while not self.stop.wait(0.001):
            for file in self.drivers.glob("*/*bind"):
                if not (address := file.read_text().strip()):
                    continue
                file.write_text("")
                link, driver = self.devices / address / "driver", file.parent.name
                if (file.name, driver, address) in self.refusals:
                    continue
                if file.name == "unbind":
                    self.unbound.append(address)
                    link.unlink()
                elif self.read(address, "driver_override") in ("", "(null)", driver):
                    link.symlink_to(file.parent)

    def contents(self):
        paths = (Path(folder, name) for folder, folders, files in os.walk(self.root) for name in folders + files)
        return {path: path.lstat().st_mtime_ns for path in paths}

    def json(self, *arguments, **options):
        environment = os.environ | {"BAREGPU_SYSTEM_ROOT": str(self.root)}
        environment.pop("SUDO_UID", None)
        return self.baregpu.json(*arguments, env=environment, **options)

    def refusal(self, *arguments, status):
        return self.json(*arguments, status=status)["error"]["message"]

    def problems(self, **options):
        before = self.contents()
        report = self.json("doctor", "--firmware", self.root, **options)
        assert self.contents() == before
        assert all(problem["remedy"] for problem in report["problems"])
        return {problem["name"] for problem in report["problems"]}


@pytest.fixture
def machine(tmp_path, baregpu):
    machine = Machine(tmp_path, baregpu)
    kernel = threading.Thread(target=machine.play_kernel)
    kernel.start()
    yield machine
    machine.stop.set()
    kernel.join()


def test_list_shows_owner_group_link_and_bars(machine):
    machine.add_radeon()
    machine.add(NIC, 0x8086, 0x1533, 0x020000, "igb", 8)
    machine.add("0000:00:02.0", 0x8086, 0x4680, 0x030000, None, None)
    other, radeon = machine.json("list")["devices"]
    assert (other["chip"], other["driver"], other["iommu_group"]) == (None, None, None)
    assert (radeon["name"], radeon["chip"], radeon["driver"]) == (f"pci:{GPU}", "gfx1100", "amdgpu")
    assert (radeon["iommu_group"], radeon["link"]["width"]) == (7, 16)
    assert {bar["index"]: bar["size"] for bar in radeon["bars"]} == {0: 256 * MIB, 2: 2 * MIB, 5: MIB}


def test_a_machine_with_no_gpu(machine):
    assert machine.json("list")["devices"] == []
    assert machine.problems() == {"no-gpu"}
    assert "no PCI device" in machine.refusal("boot", "--device", f"pci:{GPU}", status=3)
    for address in ("../../x", "0000:03:00.8", "3", "", f"{GPU},via=magic"):
        machine.json("boot", "--device", f"pci:{address}", status=2)


def test_doctor_names_each_problem(machine):
    machine.add_radeon(current_link_width=4, **{"link/l1_aspm": 1})
    machine.add(NIC, 0x8086, 0x1533, 0x020000, "igb", 7)
    expected = {"shared-group", "not-bound", "small-bar", "aspm", "narrow-link", "missing-firmware"}
    assert machine.problems() - {"locked-memory"} == expected


def test_doctor_sees_a_small_locked_memory_limit(machine):
    def limit_locking():
        resource.setrlimit(resource.RLIMIT_MEMLOCK, (65536, 65536))
        # Root keeps CAP_IPC_LOCK (14) over exec unless it leaves the bounding set (PR_CAPBSET_DROP, 24).
        ctypes.CDLL(None).prctl(24, 14, 0, 0, 0)

    machine.add_radeon()
    assert "locked-memory" in machine.problems(preexec_fn=limit_locking)


def test_bind_takes_the_siblings_and_release_restores_them(machine):
    machine.add_radeon(resource0_resize="000000000000ff00")
    machine.add(NIC, 0x8086, 0x1533, 0x020000, "igb", 8)
    for _ in range(2):
        machine.json("bind", "03:00.0", "--user", os.getuid())
        assert [machine.driver(each) for each in (GPU, AUDIO, NIC)] == ["vfio-pci", "vfio-pci", "igb"]
    assert machine.unbound == [AUDIO, GPU]
    assert machine.read(GPU, "resource0_resize") == "15"
    assert "not-bound" not in machine.problems()

    machine.json("release", f"pci:{GPU}")
    assert [machine.driver(each) for each in (GPU, AUDIO)] == ["amdgpu", "snd_hda_intel"]
    assert machine.read(GPU, "driver_override") == ""
    assert "left alone" in machine.refusal("release", GPU, status=2)


def test_nothing_is_written_when_a_card_is_refused(machine):
    machine.add_radeon(boot_vga=1)
    machine.add(NIC, 0x8086, 0x1533, 0x020000, "igb", 7)
    before = machine.contents()
    for address in (NIC, AUDIO):
        assert "not a supported GPU" in machine.refusal("bind", address, "--force", status=2)
        assert "not a supported GPU" in machine.refusal("release", address, status=2)
    assert "boot display" in machine.refusal("bind", GPU, status=2)
    assert NIC in machine.refusal("bind", GPU, "--force", status=3)
    assert "no user" in machine.refusal("bind", GPU, "--force", "--user", "no such user", status=2)
    for options in ("", ",via=sysfs"):
        assert "amdgpu" in machine.refusal("selftest", "--device", f"pci:{GPU}{options}", status=3)
    assert machine.contents() == before


@pytest.mark.parametrize("refusal", [("unbind", "amdgpu", GPU), ("bind", "vfio-pci", AUDIO)])
def test_a_bind_that_fails_is_undone(machine, refusal):
    machine.add_radeon()
    machine.refusals.add(refusal)
    assert "did not" in machine.refusal("bind", GPU, status=3)
    assert [machine.driver(each) for each in (GPU, AUDIO)] == ["amdgpu", "snd_hda_intel"]
    machine.json("release", GPU, status=2)


def test_with_no_iommu_the_sysfs_route_must_be_asked_for(machine):
    machine.add_radeon(group=None, boot_vga=1)
    assert "iommu-off" in machine.problems()
    assert "no IOMMU" in machine.refusal("bind", GPU, "--force", status=3)
    assert machine.json("bind", GPU, "--force", "--sysfs")["device"] == f"pci:{GPU},via=sysfs"
    assert machine.driver(GPU) is None
    machine.json("boot", "--device", f"pci:{GPU}", status=3)
    machine.json("release", GPU)
    assert machine.driver(GPU) == "amdgpu"


def test_the_holder_of_a_card_is_named(machine):
    machine.add_radeon()
    machine.json("bind", GPU)
    holder = f"process {os.getpid()} "
    with open(machine.devices / GPU / "config") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert holder in machine.json("list")["devices"][0]["holder"]
        assert holder in machine.refusal("boot", "--device", f"pci:{GPU}", status=3)
        assert holder in machine.refusal("release", GPU, status=3)
    assert machine.driver(GPU) == "vfio-pci"


def test_a_card_that_a_reset_kills_is_not_opened_while_vfio_would_reset_it(machine):
    machine.add_radeon(device=0x74A1)
    boot = ("boot", "--device", f"pci:{GPU}")
    assert "on opening" in machine.refusal(*boot, status=3)
    machine.json("bind", GPU)
    assert machine.read(GPU, "reset_method") == ""
    assert "fatal-reset" not in machine.problems()

    machine.write(machine.root / "sys/devices/pci0000:00/class", "0x060400")
    assert "bus on closing" in machine.refusal(*boot, status=3)
    assert "fatal-reset" in machine.problems()
    machine.json("release", GPU)
    assert machine.read(GPU, "reset_method") == "flr bus"
