"""The README's two commands, and the Debian package, each in a new Debian 12 that has nothing else.

It needs root. BAREGPU_TEST_CCACHE may name a ccache folder that .ci/run has filled, which saves most of the build.
"""

import os
import shlex
import shutil
import subprocess

import pytest
from conftest import BUILD, ROOT
from doc_blocks import blocks_of

pytestmark = [pytest.mark.release, pytest.mark.skipif(os.geteuid() != 0, reason="debootstrap needs root")]

# Mounts exist only in a namespace that ends with the command, so removing a root cannot reach through them.
PRIVATELY = ["unshare", "--mount", "--propagation=private", "--pid", "--fork", "--kill-child", "--mount-proc"]
ENTER = """
set -e
root=$1 cache=$2
mount -t proc proc "$root/proc"
mount -t sysfs -o ro sysfs "$root/sys"
mount -t tmpfs tmpfs "$root/dev/shm"
mount -t devpts -o newinstance,ptmxmode=666 devpts "$root/dev/pts"
if [ -n "$cache" ]; then mount --bind "$cache" "$root/var/cache/ccache"; fi
exec chroot "$root" bash -ec "$3"
"""
PASSED_ON = ("http_proxy", "https_proxy", "no_proxy", "LANG", "LC_ALL", "LC_CTYPE", "LC_MESSAGES")


def output_of(script):
    return subprocess.run(["bash", "-c", script], cwd=ROOT, check=True, capture_output=True, text=True).stdout


class Root:
    def __init__(self, folder):
        self.folder = folder
        self.environment = {
            name: value for name, value in os.environ.items() if name.lower() in map(str.lower, PASSED_ON)
        }
        self.environment |= {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "HOME": "/root"}

    def use_the_hosts_network(self):
        """Its proxy, package index and certificates."""
        (self.folder / "etc/apt/apt.conf.d/proxy").write_text(output_of("apt-config dump | grep -i ::proxy || true"))
        shutil.copy("/etc/hosts", self.folder / "etc/hosts")
        for line in output_of("python3 -m pip config list || true").splitlines():
            name, _, value = line.partition("=")
            if name.endswith(".index-url"):
                self.environment["PIP_INDEX_URL"] = value.strip("'")
            if name.endswith(".cert"):
                shutil.copy(value.strip("'"), self.folder / "etc/pip-certificates")
                self.environment["PIP_CERT"] = "/etc/pip-certificates"

    def run(self, script, cache="", status=0):
        (self.folder / "var/cache/ccache").mkdir(exist_ok=True)
        command = [*PRIVATELY, "sh", "-c", ENTER, "-", self.folder, cache, script]
        result = subprocess.run(
            command, env=self.environment, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
        )
        assert result.returncode == status, result.stdout[-10000:] + result.stderr[-10000:]
        return result.stdout + result.stderr


def bootstrap(folder):
    mirror = output_of("source scripts/private-apt.sh; debian_mirror").strip()
    subprocess.run([*PRIVATELY, "debootstrap", "--variant=minbase", "bookworm", folder, mirror], check=True)


@pytest.fixture(scope="module")
def pristine(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pristine")
    folder.chmod(0o755)
    bootstrap(folder)
    yield folder
    shutil.rmtree(folder)


@pytest.fixture
def root(pristine, tmp_path):
    subprocess.run(["cp", "-a", pristine, tmp_path / "root"], check=True)
    root = Root(tmp_path / "root")
    root.use_the_hosts_network()
    yield root
    shutil.rmtree(root.folder)


def test_the_readmes_two_commands_pass(root):
    # At the same path, because ccache's keys hold the paths that a unity file includes.
    subprocess.run(["git", "clone", "--quiet", "--no-hardlinks", ROOT, f"{root.folder}{ROOT}"], check=True)
    enter = f"cd {shlex.quote(str(ROOT))}"
    if cache := os.environ.get("BAREGPU_TEST_CCACHE", ""):
        root.environment |= {"CCACHE_DIR": "/var/cache/ccache", "BAREGPU_MESON_OPTIONS": "-Dwerror=true"}
    quickstart, test = (step.command for step in blocks_of(ROOT / "README.md")[0].steps())
    assert "mock:gfx1100" in root.run(f"{enter}\n{quickstart}", cache)
    assert " passed, 0 failed" in root.run(f"{enter}\n{test}", cache)


def test_the_package_installs_and_passes_the_selftest(root):
    subprocess.run([ROOT / "scripts/build-deb", root.folder / "srv"], check=True)
    root.run("apt-get update; apt-get install -y --no-install-recommends /srv/baregpu_*.deb; getent group baregpu")

    as_nobody = "setpriv --reuid=65534 --regid=65534 --clear-groups env HOME=/tmp baregpu selftest --device"
    root.run(f"{as_nobody} mock:gfx1100; {as_nobody} cpu")
    # Without the security suite, APT takes LLVM 19.
    assert "needs LLVM 22" in root.run(f"{as_nobody} mock:gfx950", status=2)
    assert "pip install nvidia-cuda-nvcc" in root.run(f"{as_nobody} mock:ad102", status=2)
    shutil.copy(shutil.which("ptxas") or BUILD / "ptxas", root.folder / "usr/local/bin")
    root.run(f"PATH=$PATH:/usr/local/bin; {as_nobody} mock:ad102")

    root.run("dpkg --verify baregpu; dpkg --purge --force-depends $(dpkg -l 'libllvm*' | awk '/^ii/ { print $2 }')")
    assert "libllvm22" in root.run("baregpu selftest --device cpu", status=2)
    root.run("dpkg --purge baregpu; test -z \"$(find /usr -name '*baregpu*')\"")
