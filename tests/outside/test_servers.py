"""Mocks for other processes: serve, run, and drivers and servers that are killed."""

import fcntl
import json
import os
import random
import socket
import struct
import subprocess
import sys
import uuid
from pathlib import Path
from xml.etree import ElementTree

import pytest

CHIP = "gfx1100"


@pytest.fixture(params=["shm", "tcp"])
def front(request):
    return ("--shm", uuid.uuid4().hex) if request.param == "shm" else ("--tcp", "127.0.0.1:0")


def segments(name):
    return list(Path("/dev/shm").glob(f"*{name}*"))


def shared_buffers(server):
    return Path(f"/proc/{server.process.pid}/maps").read_text().count("baregpu-dma")


class HeldDriver:
    """A selftest that can go no further than its trace has been read, so that it can be stopped at a known place."""

    def __init__(self, baregpu, address):
        reader, writer = os.pipe()
        fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, 4096)
        command = [baregpu.path, "selftest", "--device", address, "--json", "--trace", f"/dev/fd/{writer}"]
        self.process = subprocess.Popen(command, pass_fds=[writer], stdout=subprocess.PIPE, text=True)
        os.close(writer)
        self.trace = os.fdopen(reader, "rb", buffering=1024)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.process.kill()
        self.process.communicate()
        self.trace.close()

    def run_to_line(self, count):
        for _ in range(count):
            self.trace.readline()


def test_selftest_runs_on_a_served_mock(baregpu, serve, front):
    server = serve(CHIP, *front)
    report = baregpu.json("selftest", "--device", server.address)
    assert (report["firmware"], report["violations"]) == ("stand-in", [])
    assert bool(segments(front[1])) == (front[0] == "--shm")
    for segment in segments(front[1]):
        assert segment.stat().st_mode & 0o077 == 0
    assert server.stop()["violations"] == []
    assert segments(front[1]) == []
    assert baregpu.json("boot", "--device", server.address, status=3)["error"]["kind"] == "unreachable"


def test_written_firmware_serves_both_sides(baregpu, serve, tmp_path):
    files = baregpu.json("mock", "firmware", CHIP, "--output", tmp_path)["files"]
    assert files and all((tmp_path / name).is_file() for name in files)
    server = serve(CHIP, "--tcp", "127.0.0.1:0", "--firmware", tmp_path)
    baregpu.json("boot", "--device", server.address, "--firmware", tmp_path)
    baregpu.json("mock", "serve", CHIP, "--tcp", "127.0.0.1:0", "--firmware", tmp_path / "amdgpu", status=2)


def test_a_second_driver_and_a_second_server_are_refused(baregpu, serve, front):
    server = serve(CHIP, *front)
    with HeldDriver(baregpu, server.address) as driver:
        driver.run_to_line(10)
        message = baregpu.json("boot", "--device", server.address, status=3)["error"]["message"]
        assert (f"process {driver.process.pid}" if front[0] == "--shm" else "held by the client at") in message
    baregpu.json("mock", "serve", CHIP, front[0], server.address.split(":", 1)[1], status=2)
    baregpu.json("boot", "--device", server.address)


def test_a_killed_server_is_a_lost_device_and_its_name_can_be_served_again(baregpu, serve, front):
    server = serve(CHIP, *front)
    with HeldDriver(baregpu, server.address) as driver:
        driver.run_to_line(100)
        server.process.kill()
        server.process.wait()
        driver.trace.read()
        assert driver.process.wait(timeout=60) == 3
        assert json.load(driver.process.stdout)["error"]["kind"] == "device_lost"
    baregpu.json("boot", "--device", server.address, status=3)
    again = serve(CHIP, front[0], server.address.split(":", 1)[1])
    baregpu.json("boot", "--device", again.address)
    again.stop()
    assert segments(front[1]) == []


def kill_drivers(baregpu, serve, front, chip, count):
    server = serve(chip, *front)
    with HeldDriver(baregpu, server.address) as driver:
        lines = driver.trace.readlines()
    booted = max(index for index, line in enumerate(lines) if b" stage " in line)
    moments = random.Random(1)
    for number in range(count):
        # Half of the moments fall in the boot, which is short beside the work but has the most states.
        line = moments.randrange(1, booted if number % 2 else len(lines))
        with HeldDriver(baregpu, server.address) as driver:
            driver.run_to_line(line)
        assert baregpu.json("selftest", "--device", server.address)["violations"] == [], line
    assert shared_buffers(server) == 0
    assert server.stop()["violations"] == []
    assert segments(front[1]) == []


def test_a_killed_driver_is_followed_by_a_passing_run(baregpu, serve, front):
    kill_drivers(baregpu, serve, front, CHIP, 2)


@pytest.mark.slow
def test_drivers_killed_at_200_moments(baregpu, serve):
    kill_drivers(baregpu, serve, ("--shm", uuid.uuid4().hex), CHIP, 200)


def test_the_tcp_server_outlasts_bad_clients(baregpu, serve):
    server = serve(CHIP, "--tcp", "127.0.0.1:0")
    address = ("127.0.0.1", int(server.address.rsplit(":", 1)[1]))
    for command in (0, 6, 7, 8, 9, 10, 99):
        with socket.create_connection(address, timeout=60) as client:
            client.sendall(struct.pack("<BIIQQQ", command, 0, 0, 1 << 62, 1 << 62, 0))
            assert client.recv(1) == b"\x01"
    with socket.create_connection(address) as stalled:
        stalled.sendall(b"\x06half a request")
        baregpu.json("boot", "--device", server.address)
        server.stop()


def test_the_vfio_user_server_outlasts_bad_clients(serve, tmp_path):
    server = serve(CHIP, "--vfio-user", tmp_path / "socket")
    assert (tmp_path / "socket").stat().st_mode & 0o077 == 0

    def ask(command, body, size=None):
        with socket.socket(socket.AF_UNIX) as client:
            client.settimeout(60)
            client.connect(server.address)
            client.sendall(struct.pack("<HHIII", 1, command, size or 16 + len(body), 0, 0) + body)
            return client.recv(4096)

    assert ask(9, b"", size=0xFFFFFFFF) == b""
    for command, body in [
        (9, b""),
        (9, struct.pack("<QII", 0, 0, 1 << 31)),
        (10, struct.pack("<QII", 0, 5, 4)),
        (99, b""),
    ]:
        assert struct.unpack("<HHIII", ask(command, body))[4] != 0
    assert ask(9, struct.pack("<QII", 0, 7, 2))[-2:] == struct.pack("<H", 0x1002)
    server.stop()
    assert not (tmp_path / "socket").exists()


def test_bad_usage(baregpu):
    for arguments in (["nonesuch", "--shm", "x"], [CHIP], [CHIP, "--shm", "../x"], [CHIP, "--tcp", "127.0.0.1:99999"]):
        baregpu.json("mock", "serve", *arguments, status=2)
    assert CHIP in [chip["name"] for chip in baregpu.json("mock", "list")["chips"]]
    assert "fault=link-drop@N" in baregpu.run("mock", "list", CHIP).stdout


def run(baregpu, tmp_path, *command, status, chip=CHIP):
    result = baregpu.run("mock", "run", chip, "--json", "--junit", tmp_path / "x.xml", "--", *command, status=status)
    return json.loads(result.stdout), ElementTree.parse(tmp_path / "x.xml").find("testsuite"), result.stderr


def test_run_gives_a_program_a_card(baregpu, tmp_path):
    report, suite, printed = run(baregpu, tmp_path, baregpu.path, "boot", status=0)
    assert "closed cleanly" in printed
    assert (report["violations"], suite.get("failures")) == ([], "0")


def test_run_fails_on_a_violation_that_the_program_ignores(baregpu, tmp_path):
    command = ["sh", "-c", '"$0" boot; "$0" selftest; true', baregpu.path]
    report, suite, _ = run(baregpu, tmp_path, *command, chip=f"{CHIP},fault=dma-read-only", status=1)
    assert report["exit_status"] == 0
    assert "dma-denied" in [case.get("name") for case in suite.iter("testcase") if case.find("failure") is not None]


def test_run_passes_words_and_status_through_unchanged(baregpu, tmp_path):
    words = ["[a,b]", "--json", "--", "", '<&"]]>\n', "$HOME"]
    program = "import sys; print(sys.argv[1:-1]); sys.exit(7)"
    report, suite, printed = run(baregpu, tmp_path, sys.executable, "-c", program, *words, "\x01\udcff", status=7)
    assert printed.strip() == str(words)
    assert (report["ok"], suite.get("failures")) == (False, "1")
    assert " ".join(words) in suite.find("testcase").get("name")
    baregpu.run("mock", "run", CHIP, "--", tmp_path / "absent", status=2)
    baregpu.run("mock", "run", CHIP, status=2)
