"""selftest, boot, launch and bench, as a user runs them."""

import io
import os
import shutil
import subprocess

import numpy as np
import pytest
from conftest import BUILD, ROOT

AMD = ["gfx1100", "gfx1200", "gfx1201", "gfx942", "gfx950"]
NVIDIA = ["ga102", "ad102", "gh100", "gb202"]
MOCKS = [f"mock:{chip}" for chip in AMD + NVIDIA] + ["mock-usb:gfx1100", "mock-usb:gfx1201"]
CHECKS = {"copies", "signals", "replay", "elementwise", "reduction", "softmax", "matmul f32", "matmul f16"}

COPY_KERNEL = """
#include <string.h>
void copy(const unsigned long* words) { memcpy((void*)words[0], (void*)words[1], words[2]); }
void keep(const unsigned long* words) { *(unsigned long*)words[0] = words[1]; }
"""


def assert_selftest_passes(baregpu, device, *options):
    report = baregpu.json("selftest", "--device", device, *options)
    assert CHECKS <= {check["name"] for check in report["checks"] if check["ok"]}
    if device != "cpu":
        assert report["violations"] == [] and len(report["stages"]) > 4
    return report


@pytest.mark.parametrize("device", ["cpu", *MOCKS])
def test_selftest(baregpu, device):
    report = assert_selftest_passes(baregpu, device)
    assert device == "cpu" or report["firmware"] == "stand-in"


@pytest.mark.slow
@pytest.mark.parametrize("start", ["cold", "warm", "dirty", "amdgpu"])
@pytest.mark.parametrize("device", [device for device in MOCKS if "gfx" in device])
def test_selftest_on_real_amd_firmware(baregpu, real_firmware, device, start):
    assert_selftest_passes(baregpu, f"{device},start={start}", "--firmware", real_firmware)


@pytest.mark.slow
@pytest.mark.parametrize("chip", NVIDIA)
def test_selftest_on_real_nvidia_firmware(baregpu, real_firmware, chip):
    assert_selftest_passes(baregpu, f"mock:{chip}", "--firmware", real_firmware)


@pytest.mark.release
@pytest.mark.parametrize("start", ["cold", "warm", "dirty", "amdgpu"])
@pytest.mark.parametrize("device", MOCKS)
def test_conformance_on_real_firmware(real_firmware, device, start):
    if "gfx" not in device:
        start = {"cold": "cold", "warm": "cold,seed=2", "dirty": "wpr2", "amdgpu": "wpr2,seed=2"}[start]
    environment = {
        "BAREGPU_DEVICE": f"{device},start={start}",
        "BAREGPU_TEST_FIRMWARE": str(real_firmware),
        "BAREGPU_TEST_KERNELS": str(ROOT / "tests/hcq/kernels.c"),
    }
    command = [BUILD / "tests/hcq/test_hcq", "--test-suite-exclude=release"]
    result = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout


def test_boot_prints_its_stages_and_says_that_the_firmware_is_a_stand_in(baregpu):
    text = baregpu.run("boot", env=os.environ | {"BAREGPU_DEVICE": "mock:gfx1100"}).stdout
    assert "stand-in" in text and text.count("\nboot ") > 4 and "closed cleanly" in text


@pytest.mark.parametrize(
    "name", ["gpu", "mock", "mock:gfx9999", "mock:gfx1100,colour=red", "usb:x", "cpu:0", "pci:nope"]
)
def test_a_bad_device_name_is_a_usage_error(baregpu, name):
    assert baregpu.json("boot", "--device", name, status=2)["error"]["kind"] == "usage"


def test_a_lost_link_is_exit_3(baregpu):
    report = baregpu.json("selftest", "--device", "mock:gfx1100,fault=link-drop@120", status=3)
    assert report["error"]["kind"] == "device_lost" and report["violations"] == []


@pytest.mark.slow
@pytest.mark.parametrize(("damage", "cause"), [("missing", "missing"), ("cut", "truncated"), ("flipped", "CRC")])
@pytest.mark.parametrize("name", ["psp_13_0_0_sos.bin", "gc_11_0_0_mec.bin", "sdma_6_0_0.bin"])
def test_bad_firmware_is_refused_before_any_is_sent(baregpu, real_firmware, tmp_path, name, damage, cause):
    (tmp_path / "amdgpu").mkdir()
    for path in (real_firmware / "amdgpu").glob("*_0_0*"):
        shutil.copy(path, tmp_path / "amdgpu")
    victim = tmp_path / "amdgpu" / name
    data = bytearray(victim.read_bytes())
    victim.unlink()
    if damage != "missing":
        data[1000] ^= damage == "flipped"
        victim.write_bytes(data[: len(data) // 2] if damage == "cut" else data)
    trace = tmp_path / "boot.trace"
    report = baregpu.json("boot", "--device", "mock:gfx1100", "--firmware", tmp_path, "--trace", trace, status=2)
    assert name in report["error"]["message"] and cause in report["error"]["message"]
    records = [line.split() for line in trace.read_text().splitlines()]
    assert any("bar-read" in record for record in records)
    assert not any(record[1:3] == ["bar-write", "0"] for record in records)


@pytest.fixture(scope="module")
def host_program(tmp_path_factory):
    path = tmp_path_factory.mktemp("kernel") / "copy.o"
    subprocess.run(
        ["clang-22", "-O2", "-fPIC", "-c", "-x", "c", "-", "-o", path], input=COPY_KERNEL, text=True, check=True
    )
    return path


def copy_through_launch(baregpu, program, source, result, expected, status=0):
    kind = {"b": "bool"}.get(expected.dtype.kind, f"{expected.dtype.kind}{8 * expected.itemsize}")
    shape = "x".join(map(str, expected.shape or (1,)))
    arguments = [f"out:{result}:{kind}:{shape}", f"in:{source}", f"u64:{expected.nbytes}"]
    return baregpu.json("launch", program, "--kernel", "copy", *(f"--arg={each}" for each in arguments), status=status)


@pytest.mark.parametrize(
    "code", ["?", "i1", "u1", "<i2", ">u2", ">i4", "<u4", ">i8", "<u8", ">f2", "<f4", ">f4", ">f8"]
)
def test_npy_in_every_form_that_numpy_saves(baregpu, host_program, tmp_path, code):
    source, result = tmp_path / "a: ü.npy", tmp_path / "b: ü.npy"
    cube = np.random.default_rng(1).integers(0, 100, (3, 4, 5)).astype(code)
    forms = [
        (cube, (1, 0)),
        (np.asfortranarray(cube), (2, 0)),
        (cube.T[::2], (3, 0)),
        (cube[0, 0, 1:2].reshape(()), None),
        (cube[:, :0].T, None),
    ]
    for array, version in forms:
        with source.open("wb") as file:
            np.lib.format.write_array(file, array, version)
        copy_through_launch(baregpu, host_program, source, result, array)
        loaded = np.load(result)
        assert loaded.dtype == array.dtype.newbyteorder("<")
        np.testing.assert_array_equal(loaded.reshape(array.shape), array)


def saved(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (b"", "not a NumPy"),
        (b"PK\3\4", ".npz"),
        (saved(np.zeros(9))[:-1], "truncated"),
        (saved(np.zeros(9))[:40], "header"),
        (saved(np.zeros(9)).replace(b"(9,), }" + b" " * 22, b"(99999999999,9999999999999),}"), "limit"),
        (saved(np.zeros(9)).replace(b"(9,)", b"(-9)"), "expected a size"),
        (saved(np.zeros(2, complex)), "<c16"),
        (saved(np.zeros(2, "f4,i4")), "records"),
        (saved(np.array([None])), "|O"),
    ],
    ids=range(9),
)
def test_a_bad_npy_is_refused_by_name_and_cause(baregpu, host_program, tmp_path, contents, cause):
    source, result = tmp_path / "bad.npy", tmp_path / "kept.npy"
    source.write_bytes(contents)
    result.write_bytes(b"precious")
    message = copy_through_launch(baregpu, host_program, source, result, np.zeros(1), status=2)["error"]["message"]
    assert "bad.npy" in message and cause in message
    assert result.read_bytes() == b"precious"


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("i8:-128", np.int8(-128)),
        ("u32:0xffffffff", np.uint32(2**32 - 1)),
        ("i64:-5", np.int64(-5)),
        ("f16:0.1", np.float16(0.1)),
        ("f32:-1e-3", np.float32(-1e-3)),
        ("f64:+inf", np.float64("inf")),
    ],
)
def test_scalars_arrive_with_their_bits(baregpu, host_program, tmp_path, text, value):
    baregpu.run("launch", host_program, "--kernel", "keep", "--arg", f"out:{tmp_path}/v.npy:u8:8", text)
    assert np.load(tmp_path / "v.npy").tobytes()[: value.itemsize] == value.tobytes()


@pytest.mark.parametrize(
    "options",
    [
        "--arg=i8:128",
        "--arg=u32:-1",
        "--arg=i32:1.5",
        "--arg=f16:1e9",
        "--arg=q8:1",
        "--arg=5",
        "--arg=out:x.npy:f32",
        "--arg=out:x.npy:f32:2x-1",
        "--arg=out:/absent/x.npy:f32:1",
        "--grid=0",
        "--grid=1,1,1,1",
        "--block=2",
    ],
)
def test_bad_launch_options_are_exit_2(baregpu, host_program, options):
    assert baregpu.json("launch", host_program, "--kernel", "keep", options, status=2)["error"]["message"]


@pytest.mark.parametrize(
    ("device", "names"),
    [
        ("cpu", {"eager_add_us", "replay_100_us", "sgemm_1024_gflops", "matmul_256_ms"}),
        ("mock:gfx1100", {"eager_add_us", "replay_100_us", "matmul_256_ms", "cold_start_ms", "launch_us"}),
    ],
)
def test_bench_gives_its_results_by_name(baregpu, device, names):
    results = baregpu.json("bench", "--device", device)["results"]
    assert names <= set(results) and all(value > 0 for value in results.values())


def test_bench_labels_modelled_usb_rates(baregpu):
    report = baregpu.json("bench", "--device", "mock-usb:gfx1100", "--only", "usb")
    assert "modelled" in report["meanings"]["modelled_upload_mb_s"]
    # Virtual time, so this is a property of the protocol and not a timing.
    assert report["results"]["modelled_upload_mb_s"] >= 0.8 * 700
    assert report["results"]["usb_transfers_per_launch"] > 0


@pytest.mark.parametrize("words", [["list"], ["list", "--json"], ["mock", "list", "--json"]])
def test_output_that_cannot_be_written_is_an_error(words):
    with open("/dev/full", "w") as full:
        result = subprocess.run([BUILD / "baregpu", *words], stdout=full, stderr=subprocess.PIPE, text=True, timeout=60)
    assert result.returncode == 2 and "cannot write to standard output" in result.stderr
