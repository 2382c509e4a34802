"""Builds by other compilers: clang, and GCC for AArch64, whose barriers are read from the disassembly."""

import os
import re
import subprocess

import pytest
from conftest import ROOT, need_input

pytestmark = pytest.mark.release

DRIVER_LIBRARIES = ["base", "hw", "fw", "hcq", *(f"drivers/{name}" for name in "bus pci usb mm cpu am nv nvk".split())]
# Apart, each file must also include all that it needs.
STRICT_AND_QUICK = ["-Doptimization=0", "-Dwerror=true", "-Dunity=off"]

# With the window's source inlined, each function is as straight as Linux's readl() and writel().
PROBE = """
#include "drivers/bus/window.cpp"
using baregpu::bus::Window;
#define PROBE extern "C" [[gnu::flatten]] void
#define AT(p) __builtin_assume_aligned(p, 8), 64
PROBE mmio_write32(void* p) { Window::over_mmio(AT(p)).write32(8, 0); }
PROBE mmio_write64(void* p) { Window::over_mmio(AT(p)).part(8, 8).write64(0, 0); }
PROBE dma_write32(void* p) { Window::over_memory(AT(p)).write32(8, 0); }
PROBE mmio_read32(void* p) { Window::over_mmio(AT(p)).read32(8); }
PROBE mmio_read64(void* p) { Window::over_mmio(AT(p)).part(8, 8).read64(0); }
PROBE dma_read32(void* p) { Window::over_memory(AT(p)).read32(8); }
"""


def test_clang_builds_everything(tmp_path):
    environment = os.environ | {"CXX": "ccache clang++-22"}
    subprocess.run(["meson", "setup", tmp_path, *STRICT_AND_QUICK], cwd=ROOT, env=environment, check=True)
    subprocess.run(["ninja", "-C", tmp_path, "-k", "0"], check=True)


def functions_in(path):
    """Each function's instructions and the names that it calls, as text."""
    command = ["aarch64-linux-gnu-objdump", "-drC", "--no-show-raw-insn", path]
    text = subprocess.run(command, check=True, capture_output=True, text=True).stdout.replace("\t", " ")
    return dict(re.findall(r"^[0-9a-f]+ <(.*)>:\n((?:.+\n)+)", text, re.MULTILINE))


@pytest.fixture(scope="module")
def aarch64(tmp_path_factory):
    """A build folder with the drivers' libraries, and every other file that asks which processor it is for."""
    sysroot, folder = need_input("arm64"), tmp_path_factory.mktemp("aarch64")
    (folder / "sysroot.ini").write_text(f"""[binaries]
pkgconfig = 'pkg-config'
[properties]
sys_root = '{sysroot}'
pkg_config_libdir = ['{sysroot}/usr/lib/aarch64-linux-gnu/pkgconfig', '{sysroot}/usr/share/pkgconfig']
[built-in options]
cpp_args = ['-isystem', '{sysroot}/usr/include/aarch64-linux-gnu']
""")
    files = ["--cross-file=packaging/aarch64-linux-gnu.ini", f"--cross-file={folder}/sysroot.ini"]
    options = ["-Dtests=false", "-Dmpi=disabled", "-Dcurl=disabled", *STRICT_AND_QUICK]
    subprocess.run(["meson", "setup", folder, *files, *options], cwd=ROOT, check=True)

    search = ["git", "grep", "-lE", "__(x86_64|aarch64)__", "--", "*.cpp", ":!tests", ":!bench"]
    sources = subprocess.run(search, cwd=ROOT, check=True, capture_output=True, text=True).stdout.split()
    targets = [f"{name}/libbaregpu-{os.path.basename(name)}.a" for name in DRIVER_LIBRARIES]
    targets += [os.path.relpath(ROOT / source, folder) + "^" for source in sources]
    subprocess.run(["ninja", "-C", folder, "-k", "0", "-j", str(os.cpu_count()), *targets], check=True)
    return folder


def test_each_mapped_access_has_the_barrier_that_linux_gives_it(tmp_path):
    compiler = ["aarch64-linux-gnu-g++", "-std=c++20", "-O2", "-fno-ipa-icf", f"-I{ROOT}", f"-I{ROOT}/include"]
    subprocess.run([*compiler, "-x", "c++", "-c", "-", "-o", tmp_path / "probe.o"], input=PROBE, text=True, check=True)
    functions = functions_in(tmp_path / "probe.o")
    for name in re.findall(r"^PROBE (\w+)", PROBE, re.MULTILINE):
        width = "x" if name.endswith("64") else "w"
        steps = re.findall(r"dmb \w+|(?:ld|st)\w+ [wx](?=.*\[x)", functions[name])
        assert steps == (["dmb oshst", f"str {width}"] if "write" in name else [f"ldr {width}", "dmb oshld"]), name


def steps_of(path, function):
    """The barriers, window writes and virtual calls of a function, in order."""
    functions = functions_in(path)
    assert "dsb sy" in functions["baregpu::bus::memory_barrier()"]
    assert "memory_barrier" in functions["baregpu::bus::release_barrier()"]
    (body,) = [body for name, body in functions.items() if name.startswith(function + "(") and "lambda" not in name]
    return " ".join(re.findall(r"(?:memory|release)_barrier|write32|write64|blr", body.partition("\n")[2]))


def test_a_full_barrier_comes_before_each_doorbell(aarch64):
    """Rings and write pointers may lie in write-combined memory, for which Linux's drivers use mb()."""
    amd = steps_of(aarch64 / "drivers/am/libbaregpu-am.a.p/ring.cpp.o", "baregpu::am::Ring::ring_doorbell")
    assert re.search(r"write64 release_barrier write64 blr$", amd), amd
    nvidia = steps_of(aarch64 / "drivers/nv/libbaregpu-nv.a.p/channel.cpp.o", "baregpu::nv::Channel::submit")
    assert re.search(r"memory_barrier write32 release_barrier blr", nvidia), nvidia
