"""baregpu as others get it: installed, as a Debian package, and as a Meson subproject."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from conftest import BUILD, ROOT
from doc_blocks import Step, blocks_of
from doc_shell import Shell

NOBODY = 65534
WARNINGS = ["-Wall", "-Wextra", "-Wpedantic", "-Wshadow", "-Wconversion", "-Wold-style-cast", "-Werror"]


def run(*command, status=0, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=3600, **options)
    assert result.returncode == status, result.stdout + result.stderr
    return result.stdout + result.stderr


@pytest.fixture(scope="module")
def public_folder():
    """One that other users can enter, which pytest's own are not."""
    with tempfile.TemporaryDirectory() as name:
        os.chmod(name, 0o755)
        yield Path(name)


@pytest.fixture(scope="module")
def prefix(public_folder):
    """An installation that has been moved from where it was configured to be."""
    run("meson", "install", "-C", BUILD, "--no-rebuild", "--destdir", public_folder / "staged", umask=0o022)
    (program,) = public_folder.glob("staged/**/bin/baregpu")
    return program.parents[1].rename(public_folder / "moved prefix")


@pytest.fixture(scope="module")
def libdir(prefix):
    return next(prefix.glob("**/libbaregpu.so")).parent


@pytest.fixture
def user(public_folder):
    """The shell of someone who is not root, has an empty home, and has ptxas."""
    home = Path(tempfile.mkdtemp(dir=public_folder))
    shell = Shell(home)
    (home / "bin").mkdir()
    shutil.copy(shutil.which("ptxas") or BUILD / "ptxas", home / "bin")
    no_cards = shell.environment["BAREGPU_SYSTEM_ROOT"]
    shell.environment = {"HOME": str(home), "PATH": f"{home}/bin:/usr/bin:/bin", "BAREGPU_SYSTEM_ROOT": no_cards}
    if os.geteuid() == 0:
        shell.wrapper = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
        for path in (home, home / ".state"):
            os.chown(path, NOBODY, NOBODY)
    shell.execute(Step('test "$(id -u)" != 0'), "set-up")
    yield shell
    shell.close()


def follow(shell, page, replacements):
    """Runs the commands that a page leaves to this file."""
    blocks = [block for block in blocks_of(ROOT / page) if block.marks.get("run by") == Path(__file__).name]
    assert blocks
    for block in blocks:
        for step in block.steps():
            for old, new in replacements.items():
                step.command = step.command.replace(old, new)
            shell.execute(step, block.place)


@pytest.mark.slow
def test_the_guide_leads_to_a_failing_test_that_names_the_bug(user, prefix):
    user.environment["CMAKE_PREFIX_PATH"] = str(prefix)
    follow(user, "docs/ci.md", {"/usr/share/doc/baregpu": f"'{prefix}'/share/doc/baregpu"})


@pytest.mark.slow
def test_cmake_refuses_a_version_that_is_too_old(prefix, tmp_path):
    wanted = {"0.1": 1, "0.1.0 EXACT": 1, "0.0.1...<0.1": 0, "99": 0}
    lines = ["cmake_minimum_required(VERSION 3.21)", "project(p CXX)"]
    for version in wanted:
        lines += [f"find_package(baregpu {version} QUIET)", f'message("{version}: ${{baregpu_FOUND}}")']
    (tmp_path / "CMakeLists.txt").write_text("\n".join(lines))
    output = run("cmake", "-S", tmp_path, "-B", tmp_path / "build", f"-DCMAKE_PREFIX_PATH={prefix}")
    assert all(f"{version}: {found}\n" in output for version, found in wanted.items()), output


@pytest.mark.slow
def test_the_libraries_export_exactly_what_the_headers_declare(prefix, libdir, tmp_path):
    run(sys.executable, ROOT / "scripts/exports.py", "--check")
    assert sorted(os.listdir(prefix / "include/baregpu")) == sorted(os.listdir(ROOT / "include/baregpu"))
    declared = []
    for name in ("baregpu", "baregpu-mpi"):
        listed = re.findall(r"_Z\w+", (ROOT / f"packaging/{name}.map").read_text())
        exported = run("nm", "-D", "--defined-only", "--format=just-symbols", libdir / f"lib{name}.so").split()
        assert {symbol.partition("@")[0] for symbol in exported} - {"BAREGPU_0"} == set(listed)
        assert f"[lib{name}.so.0]" in run("readelf", "-d", libdir / f"lib{name}.so")
        declared += listed

    # A program that refers to all of them links, through pkg-config alone, and starts.
    (tmp_path / "prefix").symlink_to(prefix)
    query = ["pkg-config", f"--define-variable=prefix={tmp_path}/prefix", "--cflags", "--libs", "baregpu-mpi"]
    options = run(*query, env=os.environ | {"PKG_CONFIG_LIBDIR": str(libdir / "pkgconfig")}).split()
    source = "".join(f'extern "C" void {symbol}();\n' for symbol in declared)
    source += f"void (*all[])() = {{{', '.join(declared)}}};\nint main() {{}}\n"
    run("c++", "-x", "c++", "-", *options, "-o", tmp_path / "all", input=source)
    run(tmp_path / "all", env={"LD_LIBRARY_PATH": str(libdir), "LD_BIND_NOW": "1"})


@pytest.mark.parametrize("compiler", ["g++", "clang++-22"])
@pytest.mark.release
def test_each_public_header_compiles_alone(prefix, compiler):
    headers = list(prefix.glob("include/baregpu/*"))
    assert headers
    for header in headers:
        options = ["-std=c++20", "-fsyntax-only", *WARNINGS, f"-I{prefix}/include"]
        run(compiler, *options, "-x", "c++", "-", input=f"#include <baregpu/{header.name}>\n")


def test_an_installed_program_says_what_to_install(prefix, tmp_path):
    def selftest(device, status=0, **variables):
        environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path)} | variables
        return run(prefix / "bin/baregpu", "selftest", "--device", device, status=status, env=environment)

    assert "libllvm22" in selftest("cpu", 2, BAREGPU_LLVM="/nonexistent")
    assert "pip install nvidia-cuda-nvcc" in selftest("mock:ad102", 2, BAREGPU_PTXAS="/nonexistent")
    selftest("cpu")


def commands_and_options(program, words=()):
    """Each command's words and options, as --help gives them."""
    text = run(program, *words, "--help")
    names = re.findall(r"^  ([a-z][\w-]*)", text.partition("Subcommands:")[2], re.MULTILINE)
    if not names:
        yield " ".join(words), set(re.findall(r"^  (?:-h,)?(--[\w-]+)", text, re.MULTILINE))
    for name in names:
        yield from commands_and_options(program, (*words, name))


def bash_completions(prefix, line):
    script = 'source "$1"; COMP_LINE=$2 COMP_POINT=${#2} COMP_WORDBREAKS=" :"; _baregpu; echo "${COMPREPLY[@]}"'
    return set(run("bash", "-c", script, "-", prefix / "share/bash-completion/completions/baregpu", line).split())


def test_the_man_page_and_completion_have_every_command_and_option(prefix):
    page = (prefix / "share/man/man1/baregpu.1").read_text().replace("\\-", "-")
    sections = dict(re.findall(r"^\.SS baregpu (.*)\n((?:(?!\.S[SH]).*\n)*)", page, re.MULTILINE))
    commands = dict(commands_and_options(prefix / "bin/baregpu"))
    assert "mock run" in commands and set(sections) == set(commands)
    for command, options in commands.items():
        assert set(re.findall(r"\\fB(--[\w-]+)", sections[command])) == options - {"--help", "--json"}
        assert bash_completions(prefix, f"baregpu {command} --") == options

    assert bash_completions(prefix, "baregpu self") == {"selftest"}
    assert bash_completions(prefix, "baregpu fw ") == {"inspect", "verify", "fetch", "--help"}
    assert bash_completions(prefix, "baregpu boot --device mock:gfx12") == {"gfx1200", "gfx1201"}
    assert bash_completions(prefix, "baregpu mock run ad") == {"ad102"}
    assert bash_completions(prefix, "baregpu boot --trace ") == set()


# Completion works only in a terminal, so a second zsh gets one, and each line is typed there with a tab.
ZSH_TYPIST = r"""
zmodload zsh/zpty
zpty shell zsh -f -i
zpty -w shell "PS1=; fpath=(${(q)1} \$fpath); autoload -U compinit; compinit -u -D; baregpu() { print -r \"<\$*>\" }"
for line in $@[2,-1]; do
  zpty -w shell "baregpu $line"$'\t'
  zpty -r shell reply '*<[a-z]*>*'
  print -r -- $reply
done
"""


@pytest.mark.slow
def test_zsh_completes_and_groff_reads_the_man_page(prefix):
    typed = {"self": "selftest", "mock ru": "mock run", "boot --dev": "boot --device", "mock run ad": "mock run ad102"}
    typed["boot --device mock:gh"] = "boot --device mock:gh100"
    output = run("timeout", 60, "zsh", "-fc", ZSH_TYPIST, "-", prefix / "share/zsh/site-functions", *typed)
    assert re.findall(r"<([a-z].*)>", output) == list(typed.values())
    assert run("groff", "-man", "-ww", "-z", prefix / "share/man/man1/baregpu.1") == ""


def test_the_vfio_rule_picks_only_groups_with_a_gpu(prefix, tmp_path):
    (program,) = re.findall(r'PROGRAM="(.*?)"', (prefix / "lib/udev/rules.d/60-baregpu-vfio.rules").read_text())
    for group, (device_class, status) in enumerate({"0x030000": 0, "0x120000": 0, "0x020300": 1}.items()):
        device = tmp_path / f"kernel/iommu_groups/{group}/devices/0000:03:00.0"
        device.mkdir(parents=True)
        (device / "class").write_text(device_class + "\n")
        run("sh", "-c", program.replace("%S", str(tmp_path)).replace("%k", str(group)), status=status)


def publish(folder):
    """A git repository of the tracked files as they are now. Returns its address."""
    folder.mkdir()
    for name in run("git", "-C", ROOT, "ls-files").splitlines():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, folder / name)
    git = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for words in (["init"], ["add", "--force", "."], ["commit", "--message=baregpu"]):
        run(*git, *words)
    if os.geteuid() == 0:
        run("chown", "-R", NOBODY, folder)
    return f"file://{folder}"


@pytest.fixture
def outside_project(user):
    shutil.copytree(ROOT / "examples/ci", user.folder / "original")
    user.execute(Step("cp -r original scale && cd scale"), "set-up")
    return publish(user.folder / "published")


@pytest.mark.slow
def test_a_subproject_brings_no_tests_and_installs_nothing(user, outside_project):
    user.execute(Step(f"sed -i 's|^url = .*|url = {outside_project}|' subprojects/baregpu.wrap"), "set-up")
    user.execute(Step("meson setup build --force-fallback-for=baregpu --fatal-meson-warnings"), "set-up")
    information = user.folder / "scale/build/meson-info"
    targets = json.loads((information / "intro-targets.json").read_text())
    assert {target["name"] for target in targets if target["type"] == "executable"} == {"test_scale", "baregpu"}
    assert {test["name"] for test in json.loads((information / "intro-tests.json").read_text())} == {"gfx1100", "ad102"}
    assert json.loads((information / "intro-installed.json").read_text()) == {}


@pytest.mark.release
def test_the_example_builds_baregpu_from_a_git_address(user, outside_project):
    """It is a whole second build. So it is also the one by clang, and the one with no optional dependency."""
    user.environment["CXX"] = "clang++-22"
    setup = "meson setup build --force-fallback-for=baregpu -Doptimization=0 -Dwerror=true -Dauto_features=disabled"
    follow(user, "examples/ci/README.md", {"$BAREGPU_URL": outside_project, "meson setup build": setup})

    program = user.folder / "scale/build/subprojects/baregpu/baregpu"
    assert not re.search("libusb|libmpi", run("readelf", "-d", program))
    assert "-Dusb=enabled" in run(program, "boot", "--device", "usb:0", status=2)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused.getsockname()[1]}"
        assert "-Dcurl=enabled" in run(program, "fw", "fetch", "--url", url, "--output", user.folder, status=2)
    assert "no USB" in run(program, "list", env=user.environment)
