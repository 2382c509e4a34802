"""The fw commands, on containers packed here from the vendor's layouts and on Debian's files."""

import hashlib
import http.server
import lzma
import os
import pty
import re
import shutil
import struct
import subprocess
import threading
import zlib

import pytest

MEC = "amdgpu/gc_9_5_0_mec.bin"


def container(major, minor, words, payload, version=1):
    body = struct.pack(f"<{len(words)}I", *words).ljust(256 - 32, b"\0") + payload
    sizes = (32 + len(body), 32 + 4 * len(words))
    return struct.pack("<2I4H4I", *sizes, major, minor, 11, 0, version, len(payload), 256, zlib.crc32(body)) + body


def rs64_file():
    return container(2, 0, [29, 3000, 256, 1096, 3256, 0x3000, 0x70000], bytes(range(256)) * 16)


def zstd(data):
    return subprocess.run(["zstd", "-c"], input=data, capture_output=True, check=True).stdout


def place(tree, name, data):
    (tree / name).parent.mkdir(parents=True, exist_ok=True)
    (tree / name).write_bytes(data)
    return tree / name


def parts_of(report):
    return {part["name"]: (part["offset"], part["size"]) for part in report["parts"]}


def states_of(report):
    return {file["name"]: file["state"] for file in report["files"]}


def files_under(tree):
    return sorted(str(path.relative_to(tree)) for path in tree.rglob("*") if path.is_file())


@pytest.mark.parametrize("pack", [bytes, zstd, lzma.compress])
def test_inspect_goes_by_content(baregpu, tmp_path, pack):
    report = baregpu.json("fw", "inspect", place(tmp_path, 'smu "1".txt', pack(rs64_file())))
    assert report["format"] == "amd-gfx"
    assert parts_of(report) == {"ucode": (256, 3000), "data": (3256, 1096)}
    assert report["sha256"] == hashlib.sha256(rs64_file()).hexdigest()
    assert report["details"]["start_address"] == "0x7000000003000"
    assert not report["pinned"]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "no known firmware format"),
        (b"plain text that is long enough for a header", "no known firmware format"),
        (rs64_file()[:-1], "truncated"),
        (rs64_file() + b"\0", "too long"),
        (rs64_file()[:-1] + b"?", "checksum"),
        (container(2, 0, [29, 64, 256, 64, 0xFFFFFFF0, 0, 0], bytes(128)), "data part"),
        (lzma.compress(rs64_file())[:-9], "xz data is truncated"),
    ],
    ids=range(7),
)
def test_inspect_names_the_file_and_the_damage(baregpu, tmp_path, data, cause):
    error = baregpu.json("fw", "inspect", place(tmp_path, "broken.bin", data), status=2)["error"]
    assert error["kind"] == "firmware"
    assert "broken.bin" in error["message"] and cause in error["message"]


def test_inspect_refuses_what_it_cannot_read(baregpu, tmp_path):
    huge = place(tmp_path, "huge", b"")
    os.truncate(huge, 257 << 20)
    for path, cause in [(tmp_path / "absent", "No such file"), (tmp_path, "directory"), (huge, "limit")]:
        assert cause in baregpu.json("fw", "inspect", path, status=2)["error"]["message"]


def test_an_unknown_hash_is_a_notice_unless_strict(baregpu, tmp_path):
    place(tmp_path, MEC + ".zst", zstd(rs64_file()))
    verify = ("fw", "verify", "--firmware", tmp_path)
    assert states_of(baregpu.json(*verify)) == {MEC: "unpinned"}
    assert "notice" in baregpu.run(*verify).stdout
    assert MEC in baregpu.json(*verify, "--strict", status=2)["error"]["message"]
    baregpu.json(*verify, status=2, env=os.environ | {"BAREGPU_STRICT_FIRMWARE": "1"})


def test_verify_fails_on_an_empty_tree_a_missing_file_and_an_unknown_chip(baregpu, tmp_path):
    verify = ("fw", "verify", "--firmware", tmp_path)
    assert "no firmware" in baregpu.json(*verify, status=2)["error"]["message"]
    assert f"{MEC} is missing" in baregpu.json(*verify, "--chip", "gfx950", status=2)["error"]["message"]
    assert baregpu.json(*verify, "--chip", "gfx1", status=2)["error"]["kind"] == "usage"


class Mirror(http.server.HTTPServer):
    """Serves on loopback whatever `answer` returns for a name: a status, headers and a body."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), MirrorHandler)
        self.requests = []
        self.answer = None
        self.url = f"http://127.0.0.1:{self.server_port}"


class MirrorHandler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path[1:])
        status, headers, body = self.server.answer(self.path[1:])
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        try:
            self.wfile.write(body)
        except ConnectionError:
            pass

    def log_message(self, *arguments):
        pass


@pytest.fixture
def mirror(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    with Mirror() as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        yield server
        server.shutdown()
        thread.join()


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ((404, {}, b"gone"), "404"),
        ((200, {}, rs64_file()), "SHA-256"),
        ((200, {"Content-Length": "9000"}, b"cut short"), "cannot download"),
        ((200, {}, bytes(8 << 20)), "longer than"),
        ((302, {"Location": "/again"}, b""), "redirects"),
    ],
    ids=range(5),
)
def test_a_failed_fetch_writes_nothing(baregpu, tmp_path, mirror, answer, cause):
    mirror.answer = lambda name: answer
    old = place(tmp_path, "amdgpu/psp_13_0_12_sos.bin", b"old")
    error = baregpu.json("fw", "fetch", "--url", mirror.url, "--output", tmp_path, "--chip", "gfx950", status=2)[
        "error"
    ]
    assert old.name in error["message"] and cause in error["message"]
    assert files_under(tmp_path) == ["amdgpu/psp_13_0_12_sos.bin"] and old.read_bytes() == b"old"


@pytest.mark.slow
def test_fetch_fills_and_repairs_the_cache(baregpu, tmp_path, mirror, real_firmware, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    cache = tmp_path / "baregpu/firmware"
    mirror.answer = lambda name: (200, {}, (real_firmware / name).read_bytes())
    fetch = ("fw", "fetch", "--url", mirror.url, "--chip", "gfx950")
    states = states_of(baregpu.json(*fetch))
    assert set(states.values()) == {"fetched"} and files_under(cache) == sorted(states)
    assert all((cache / name).read_bytes() == (real_firmware / name).read_bytes() for name in states)
    assert set(states_of(baregpu.json("fw", "verify", "--chip", "gfx950", "--strict")).values()) == {"pinned"}

    (cache / MEC).write_bytes(bytes((cache / MEC).stat().st_size))
    mirror.requests.clear()
    ours, terminal = pty.openpty()
    with open(ours, "rb", buffering=0) as screen, open(terminal, "wb") as stderr:
        subprocess.run([baregpu.path, *fetch], stdout=subprocess.DEVNULL, stderr=stderr, check=True, timeout=60)
        assert re.search(rb"\d+% of amdgpu/gc_9_5_0_mec", screen.read(4096))
    assert mirror.requests == [MEC]
    assert (cache / MEC).read_bytes() == (real_firmware / MEC).read_bytes()


@pytest.mark.slow
def test_verify_finds_damage_in_a_real_tree(baregpu, tmp_path, real_firmware):
    assert set(states_of(baregpu.json("fw", "verify", "--firmware", real_firmware)).values()) <= {"pinned", "unpinned"}
    names = states_of(baregpu.json("fw", "verify", "--firmware", real_firmware, "--chip", "gfx950"))
    (tmp_path / "amdgpu").mkdir()
    for name in names:
        shutil.copy(real_firmware / name, tmp_path / name)
    verify = ("fw", "verify", "--firmware", tmp_path)
    assert states_of(baregpu.json(*verify)) == names

    (tmp_path / MEC).write_bytes((real_firmware / MEC).read_bytes()[:-4] + b"oops")
    assert states_of(baregpu.json(*verify, status=2))[MEC] == "damaged"
    (tmp_path / MEC).unlink()
    assert states_of(baregpu.json(*verify, status=2))[MEC] == "missing"
