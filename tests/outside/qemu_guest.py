"""Runs a shell script in QEMU on Debian's kernel, with a served mock as a PCI card."""

import json
import re
import stat
import subprocess
from pathlib import Path, PurePosixPath

from conftest import Program, need_input

CARD, AUDIO = "0000:01:00.0", "0000:01:00.1"
MODULES = ["irqbypass", "vfio", "vfio_iommu_type1", "vfio_virqfd", "vfio-pci-core", "vfio-pci", "pci-stub"]

# pci-stub plays the vendor's driver. `step NAME COMMAND...` sends a command's output and status to the host.
INIT = f"""#!/bin/busybox sh
/bin/busybox --install -s /bin
export PATH=/bin XDG_CACHE_HOME=/cache
mkdir -p /proc /sys /dev /run
mount -t proc proc /proc; mount -t sysfs sysfs /sys; mount -t devtmpfs dev /dev
chown -R user /cache
for module in {" ".join(MODULES)}; do insmod /$module.ko; done
for function in {CARD} {AUDIO}; do
  cat /sys/bus/pci/devices/$function/vendor /sys/bus/pci/devices/$function/device | xargs \\
    >/sys/bus/pci/drivers/pci-stub/new_id
done
step() {{ echo "<<<$1"; shift; "$@"; echo ">>>$? at $(cat /proc/uptime)"; }}
as_user() {{ su user -c "$*"; }}
. /script
poweroff -f
"""


def write_initramfs(path, files):
    """A cpio archive in the kernel's "newc" format."""
    folders = sorted({str(parent) for name in files for parent in PurePosixPath(name).parents} - {"/"})
    entries = [(name, stat.S_IFDIR, b"") for name in folders]
    entries += [(name, stat.S_IFREG, data) for name, data in files.items()] + [("/TRAILER!!!", 0, b"")]
    with open(path, "wb") as archive:
        for inode, (name, kind, data) in enumerate(entries, 1):
            fields = [inode, kind | 0o755, 0, 0, 1, 0, len(data), 0, 0, 0, 0, len(name), 0]
            header = "070701" + "".join(f"{field:08x}" for field in fields) + name[1:] + "\0"
            for piece in (header.encode(), data):
                archive.write(piece + bytes(-len(piece) % 4))


def libraries_of(program):
    listing = subprocess.run(["ldd", program], check=True, capture_output=True, text=True).stdout
    return {name: Path(name).read_bytes() for name in re.findall(r"(/\S+) \(0x", listing)}


def files_under(folder, guest_folder):
    paths = (path for path in Path(folder).rglob("*") if path.is_file())
    return {f"{guest_folder}/{path.relative_to(folder)}": path.read_bytes() for path in paths}


def qemu_command(socket, initramfs, has_iommu):
    root = need_input("qemu")
    libraries = root / "usr/lib/x86_64-linux-gnu"
    card = {"driver": "vfio-user-pci", "bus": "bridge0", "addr": "0.0", "multifunction": True}
    card["socket"] = {"type": "unix", "path": str(socket)}
    iommu = ["-device", "intel-iommu,intremap=on,caching-mode=on"] if has_iommu else []
    return [
        *(libraries / "ld-linux-x86-64.so.2", "--library-path", libraries, root / "usr/bin/qemu-system-x86_64"),
        *("-L", root / "usr/share/qemu", "-L", root / "usr/share/seabios"),
        *"-accel tcg -cpu max -M q35,memory-backend=ram -m 1G".split(),
        *"-object memory-backend-memfd,id=ram,size=1G,share=on".split(),
        *"-nodefaults -nic none -display none -serial stdio -no-reboot".split(),
        *("-kernel", need_input("guest") / "vmlinuz", "-initrd", initramfs),
        *(
            "-append",
            "console=ttyS0 loglevel=1 panic=-1 no_timer_check mitigations=off"
            + (" intel_iommu=on" if has_iommu else ""),
        ),
        *iommu,
        *("-device", "pcie-root-port,id=bridge0,chassis=1", "-device", json.dumps(card)),
        *("-device", "ich9-intel-hda,bus=bridge0,addr=0.1"),
    ]


class Steps:
    """What the script's steps printed."""

    def __init__(self, console):
        self.console = console
        found = re.findall(r"<<<(\S+)\n(.*?)>>>(\d+)", console, re.DOTALL)
        self.results = {name: (text, int(status)) for name, text, status in found}

    def text(self, name, status=0):
        assert name in self.results, self.console
        text, found = self.results[name]
        assert found == status, text
        return text

    def json(self, name, status=0):
        text = self.text(name, status)
        return json.loads(text[text.index("{\n") :])


def run_guest(folder, socket, script, files, has_iommu):
    guest = need_input("guest")
    files = (
        files | libraries_of(Program.path) | {f"/{name}.ko": (guest / f"{name}.ko").read_bytes() for name in MODULES}
    )
    files |= {
        "/init": INIT.encode(),
        "/script": script.encode(),
        "/bin/busybox": (guest / "busybox").read_bytes(),
        "/bin/baregpu": Program.path.read_bytes(),
        "/etc/passwd": b"root:x:0:0::/:/bin/sh\nuser:x:1000:1000::/:/bin/sh\n",
        "/etc/group": b"root:x:0:\nuser:x:1000:\n",
    }
    write_initramfs(folder / "initramfs", files)
    command = qemu_command(socket, folder / "initramfs", has_iommu)
    with open(folder / "console", "w") as console:
        result = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=console, stderr=console, timeout=900)
    (folder / "initramfs").unlink()
    text = (folder / "console").read_text(errors="replace")
    assert result.returncode == 0, text
    return Steps(text)
