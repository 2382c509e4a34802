"""Recording, showing, comparing, importing and replaying traces."""

import pytest

# In the formats of Linux's kernel/trace/trace_mmiotrace.c and amdgpu_trace.h.
MMIOTRACE = """VERSION 20070824
PCIDEV 0000 80861237 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 \n\
PCIDEV 0100 10de2684 10 f6000000 600000000c 0 680000000c 0 e001 c0002 1000000 800000000 0 2000000 0 80 20000 nvidia
MAP 474.360998 1 0xf6000000 0xffffc90001000000 0x1000000 0x0 0
R 4 474.361100 1 0xf6000000 0x192000a1 0x0 0
W 4 474.361200 2 0xfebf1000 0x1 0x0 0
MARK 474.361250 X is up
R 4 474.361300 1 0xf6110100 0x0 0x0 0
R 4 474.361400 1 0xf6110100 0x0 0x0 0
W 1 474.361500 3 0x6000000010 0x7f 0x0 0
UNMAP 474.400000 1 0x0 0
"""
AMDGPU = """# tracer: nop
#           TASK-PID     CPU#  |||||  TIMESTAMP  FUNCTION
        modprobe-1201    [003] .....    52.100000: amdgpu_device_rreg: 0x744c, 0x00000de3, 0x00005ff0
     Web Content-77      [001] d.h1.    52.100500: amdgpu_device_wreg: 0x744c, 0x00016282, 0x00000002
   kworker/u8:1-9        [000] .....    52.100600: amdgpu_device_wreg: 0x164e, 0x00000001, 0x00000001
          <idle>-0       [000] d.h1.    52.100700: amdgpu_iv: ih:0 client_id:20 src_id:181
"""


@pytest.fixture(scope="module", params=["gfx1100", "ad102"])
def boot(request, baregpu, tmp_path_factory):
    path = tmp_path_factory.mktemp("trace") / "boot"
    report = baregpu.json("boot", "--device", f"mock:{request.param}", "--trace", path)
    return request.param, path, [stage["name"] for stage in report["stages"]]


def without_a_write(path, folder):
    lines = path.read_text().splitlines(keepends=True)
    writes = [index for index, line in enumerate(lines) if " bar-write " in line and line.split()[4] == "4"]
    index = next(each for each in writes[len(writes) // 2 :] if lines[each].split()[1:] != lines[each + 1].split()[1:])
    (folder / "changed").write_text("".join(lines[:index] + lines[index + 1 :]))
    return folder / "changed", index + 1


def test_show_has_the_stages_and_folds_polling(baregpu, boot):
    _, path, stages = boot
    steps = baregpu.json("trace", "show", path)["steps"]
    assert [step["text"] for step in steps if step["kind"] == "stage"] == [f"stage {name}" for name in stages]
    assert {"config-read", "bar-read", "bar-write", "dma-allocate"} <= {step["kind"] for step in steps}
    assert any(step["repeats"] > 1 for step in steps)
    assert len(baregpu.run("trace", "show", path).stdout.splitlines()) == len(steps)


@pytest.mark.parametrize(
    ("chip", "decoded"),
    [
        ("gfx1100", "gc.CP_HQD_ACTIVE ACTIVE=1"),
        ("gfx1201,bar=256M", "gc.CP_HQD_ACTIVE ACTIVE=1"),
        ("ad102", "sec2.NV_PFALCON_FALCON_BOOTVEC"),
    ],
)
def test_show_names_registers(baregpu, tmp_path, chip, decoded):
    baregpu.run("boot", "--device", f"mock:{chip}", "--trace", tmp_path / "boot")
    shown = baregpu.run("trace", "show", tmp_path / "boot").stdout
    assert decoded in shown and "PCI_COMMAND" in shown


def test_diff_finds_one_missing_write(baregpu, boot, tmp_path):
    chip, path, _ = boot
    baregpu.run("boot", "--device", f"mock:{chip}", "--trace", tmp_path / "again")
    assert baregpu.json("trace", "diff", path, tmp_path / "again")["differences"] == []
    changed, line = without_a_write(path, tmp_path)
    (difference,) = baregpu.json("trace", "diff", path, changed, "--writes", status=1)["differences"]
    assert (difference["only_in"], difference["line"]) == ("first", line)


def test_a_boot_replays_and_a_changed_step_is_the_first_divergence(baregpu, boot, tmp_path):
    _, path, _ = boot
    report = baregpu.json("trace", "replay", path)
    assert report["calls"] > 100 and "violations" not in report
    changed, line = without_a_write(path, tmp_path)
    message = baregpu.json("trace", "replay", changed, status=1)["error"]["message"]
    found = int(message.split("at line ")[1].split(",")[0].split(":")[0])
    assert line <= found <= line + 2 and "the driver did write BAR" in message


def test_a_trace_that_windows_saved_again_replays(baregpu, boot, tmp_path):
    _, path, _ = boot
    (tmp_path / "saved").write_text(path.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert baregpu.json("trace", "replay", tmp_path / "saved") == baregpu.json("trace", "replay", path)


@pytest.mark.parametrize("bus", ["mock", "mock-usb"])
def test_any_command_can_take_a_trace_as_its_device(baregpu, tmp_path, bus):
    baregpu.run("selftest", "--device", f"{bus}:gfx1100", "--trace", tmp_path / "selftest")
    assert (" usb " in (tmp_path / "selftest").read_text()) == (bus == "mock-usb")
    assert baregpu.json("selftest", "--device", f"trace:{tmp_path}/selftest")["checks"]
    baregpu.json("boot", "--device", f"trace:{tmp_path}/selftest", status=1)


def test_a_failed_boot_fails_alike_on_replay(baregpu, tmp_path):
    failure = baregpu.json(
        "boot", "--device", "mock:gfx1100,fault=link-drop@60", "--trace", tmp_path / "lost", status=3
    )
    assert baregpu.json("trace", "replay", tmp_path / "lost", status=3)["error"]["kind"] == failure["error"]["kind"]


@pytest.mark.parametrize(
    ("text", "format", "accesses"),
    [
        (
            MMIOTRACE,
            "mmiotrace",
            [("bar-read", 0, 0, 0x192000A1, 1), ("bar-read", 0, 0x110100, 0, 2), ("bar-write", 1, 0x10, 0x7F, 1)],
        ),
        (AMDGPU, "amdgpu", [("bar-read", 5, 0xDE3 * 4, 0x5FF0, 1), ("bar-write", 5, 0x16282 * 4, 2, 1)]),
    ],
    ids=["mmiotrace", "amdgpu"],
)
def test_linux_traces_are_imported(baregpu, tmp_path, text, format, accesses):
    (tmp_path / "linux").write_text(text)
    assert baregpu.json("trace", "import", tmp_path / "linux", "--output", tmp_path / "ours")["format"] == format
    steps = baregpu.json("trace", "show", tmp_path / "ours")["steps"]
    fields = ("kind", "target", "offset", "value", "repeats")
    assert [tuple(step[field] for field in fields) for step in steps if "bar" in step["kind"]] == accesses
    assert steps[-1]["time_ns"] in (400_000, 500_000)
    baregpu.json("trace", "diff", tmp_path / "linux", tmp_path / "ours")
    baregpu.json("trace", "import", tmp_path / "linux", "--output", tmp_path / "linux", status=2)
    baregpu.json("trace", "replay", tmp_path / "ours", status=2)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "hello\n",
        "\0\1\n",
        "baregpu-trace 2\n",
        "baregpu-trace 1\n0 jump 0 0 0 0\n",
        "baregpu-trace 1\n0 open 0 0 0 1 zz\n",
    ],
)
def test_what_is_no_trace_is_refused(baregpu, tmp_path, text):
    (tmp_path / "bad").write_text(text)
    for command in ("show", "replay"):
        assert "bad" in baregpu.json("trace", command, tmp_path / "bad", status=2)["error"]["message"]
