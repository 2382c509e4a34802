"""--profile, held to the Trace Event Format's specification and to the order in which things must have happened."""

import json
import subprocess

import pytest
from conftest import ROOT


def nanoseconds(microseconds):
    return round(1000 * microseconds)


def read_slices(path):
    """Checks the format. Each slice gets its track's names, and its begin and end in nanoseconds."""
    profile = json.loads(path.read_bytes().decode("utf-8"))
    assert profile["otherData"] == {"format": "baregpu-profile", "version": 1}
    processes, threads, slices = {}, {}, []
    for event in profile["traceEvents"]:
        assert type(event["pid"]) is int and type(event["tid"]) is int and type(event["name"]) is str
        if event["ph"] == "M":
            names, key = {"process_name": (processes, "pid"), "thread_name": (threads, "tid")}[event["name"]]
            assert event[key] not in names
            names[event[key]] = event["args"]["name"]
            continue
        assert event["ph"] == "X" and event["ts"] >= 0 and event["dur"] >= 0
        begin = nanoseconds(event["ts"])
        place = {"process": processes[event["pid"]], "track": threads[event["tid"]]}
        slices.append(event | place | {"begin": begin, "end": begin + nanoseconds(event["dur"])})

    # Perfetto drops a slice that overlaps another of its track without nesting in it.
    open_ends = {tid: [] for tid in threads}
    for each in sorted(slices, key=lambda each: (each["begin"], -each["end"])):
        ends = open_ends[each["tid"]]
        while ends and ends[-1] <= each["begin"]:
            ends.pop()
        assert not ends or each["end"] <= ends[-1], each
        ends.append(each["end"])
    return slices


def of(slices, *categories):
    return [each for each in slices if each["cat"] in categories]


@pytest.mark.parametrize(
    "device",
    [
        "cpu",
        "mock:gfx1100",
        "mock:ad102",
        *(
            pytest.param(each, marks=pytest.mark.slow)
            for each in ("mock:gfx942", "mock-usb:gfx1201", "mock-nvidia:gb202")
        ),
    ],
)
def test_host_and_queues_share_one_time_axis(baregpu, tmp_path, device):
    report = baregpu.json("selftest", "--device", device, "--profile", tmp_path / "profile.json")
    slices = read_slices(tmp_path / "profile.json")
    assert [each["name"] for each in of(slices, "boot")] == [stage["name"] for stage in report["stages"]] + ["boot"]
    assert {each["process"] for each in of(slices, "boot", "compile", "load", "submit", "wait")} == {"host"}
    kernels = of(slices, "kernel")
    assert {each["track"] for each in kernels} == {"compute"}
    assert {each["track"] for each in of(slices, "copy")} == {"copy"}
    assert all(each["args"]["bytes"] > 0 for each in of(slices, "copy"))
    assert any(each["name"].startswith("matmul") and each["dur"] > 0 for each in kernels)

    loaded = {each["name"]: each["end"] for each in reversed(of(slices, "load"))}
    assert {each["name"] for each in of(slices, "compile")} >= set(loaded)
    assert all(loaded[each["name"]] <= each["begin"] for each in kernels)
    submitted = {(each["name"], each["args"]["submission"]): each["begin"] for each in of(slices, "submit")}
    last_wait = max(each["end"] for each in of(slices, "wait"))
    for each in of(slices, "kernel", "copy"):
        assert submitted[each["track"], each["args"]["submission"]] <= each["begin"] <= each["end"] <= last_wait
        assert each["end"] - each["begin"] <= each["args"]["device_ns"]


def test_a_kernels_name_stays_text(baregpu, tmp_path):
    name = b'a"b\\c</script>\n\x01\xc3\xa9\xff'
    label = "".join(f"\\{byte:02x}" for byte in name)
    (tmp_path / "k.ll").write_text(f'define void @"{label}"() {{ ret void }}')
    subprocess.run(["clang-22", "-w", "-c", "-fPIC", "k.ll"], cwd=tmp_path, check=True)
    command = [baregpu.path, "launch", "k.o", "--kernel", name, "--device", "cpu", "--profile", "profile.json"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True, timeout=60)
    slices = read_slices(tmp_path / "profile.json")
    assert [each["name"] for each in of(slices, "load", "kernel")] == [name.decode(errors="replace")] * 2


@pytest.mark.parametrize(
    "options", ["scenario=kernel-fault@2", "scenario=surprise-removal@2", "scenario=dead-link@300"]
)
def test_a_run_that_fails_leaves_a_whole_profile(baregpu, tmp_path, options):
    baregpu.json("selftest", "--device", f"mock:gfx1100,{options}", "--profile", tmp_path / "profile.json", status=3)
    slices = read_slices(tmp_path / "profile.json")
    assert of(slices, "boot")[0]["name"] == "discovery"
    assert len(of(slices, "kernel")) <= 1


@pytest.mark.parametrize("path", ["/dev/full", ROOT / "README.md/profile.json"])
def test_a_profile_that_cannot_be_written_fails_the_command(baregpu, path):
    error = baregpu.json("boot", "--device", "cpu", "--profile", path, status=2)["error"]
    assert error["kind"] == "io" and str(path) in error["message"]
