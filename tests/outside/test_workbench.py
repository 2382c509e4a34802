"""The commands that look into a card. Expected numbers are from the vendors' headers, or worked out here."""

import json
import random
import signal
import struct
import subprocess
import uuid

import pytest
from disguise import ForeignServer

AMD, NVIDIA = "mock:gfx1100", "mock:ad102"
DEVICES = [AMD, "mock:gfx1201", "mock:gfx942", "mock-usb:gfx1100", NVIDIA, "mock:gb202"]


def on(baregpu, device, *arguments, status=0):
    report = baregpu.json(*arguments, "--device", device, status=status)
    assert status != 0 or report["violations"] == []
    return report


def refusal(baregpu, *arguments):
    return baregpu.json(*arguments, status=2)["error"]["message"]


def everything_in(packets):
    for packet in packets:
        yield packet
        yield from everything_in(packet.get("packets", []))


def names_in(packets):
    return [packet["name"] for packet in everything_in(packets)]


def start_live_smi(baregpu, device):
    """A process that has booted the card, and holds it."""
    command = [baregpu.path, "smi", "--live", "--interval", "10", "--device", device]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
    assert any("core MHz" in line for line in iter(process.stdout.readline, ""))
    return process


@pytest.mark.parametrize(
    "chip", ["gfx1100", "gh100", *(pytest.param(chip, marks=pytest.mark.slow) for chip in ("gfx942", "ad102"))]
)
def test_a_boot_stops_at_each_stage_and_the_next_one_works(baregpu, serve, chip):
    stages = [stage["name"] for stage in on(baregpu, f"mock:{chip}", "boot")["stages"]]
    server = serve(chip, "--shm", uuid.uuid4().hex)
    for stage in stages:
        report = on(baregpu, server.address, "boot", "--until", stage)
        assert report["stopped_after"] == report["stages"][-1]["name"] == stage
        on(baregpu, server.address, "boot")
    server.stop()
    assert all(stage in refusal(baregpu, "boot", "--until", "nonsense", "--device", f"mock:{chip}") for stage in stages)


def test_stages_that_a_boot_lacks(baregpu):
    assert "fwsec" in refusal(baregpu, "boot", "--until", "psp", "--device", NVIDIA)
    assert "fmc" in refusal(baregpu, "boot", "--until", "booter", "--device", "mock:gh100")
    assert on(baregpu, AMD, "boot", "--until", "reset")["stopped_after"] == "soc"
    assert on(baregpu, AMD + ",start=amdgpu", "boot", "--until", "reset")["stopped_after"] == "reset"


@pytest.mark.parametrize("device", [AMD, "mock-usb:gfx1201", "mock:gfx942"])
def test_amd_registers(baregpu, device):
    report = on(baregpu, device, "reg", "read", "regCP_HQD_ACTIVE", "gc.cp_hqd_active", "--boot")
    first, second = report["registers"]
    assert first == second and first["fields"]["ACTIVE"] == 1
    assert on(baregpu, device, "reg", "read", hex(first["offset"]), "--boot")["registers"] == [first]
    other = on(baregpu, device, "reg", "read", "CP_HQD_ACTIVE", "--bank", "1.1.2", "--boot")
    assert other["registers"][0]["value"] == 0


def test_a_register_is_worth_a_boot_only_if_it_has_no_power(baregpu):
    assert on(baregpu, AMD, "reg", "read", "GRBM_STATUS")["booted"]
    cold = on(baregpu, AMD, "reg", "read", "MP0_SMN_C2PMSG_81")
    assert (cold["booted"], cold["registers"][0]["value"]) == (False, 0)
    assert on(baregpu, AMD, "reg", "read", "MP0_SMN_C2PMSG_81", "--until", "psp")["registers"][0]["value"] != 0
    assert "--force" in refusal(baregpu, "reg", "read", "GRBM_STATUS", "--device", AMD + ",start=amdgpu")
    assert not on(baregpu, AMD + ",start=amdgpu", "reg", "read", "GRBM_STATUS", "--force")["booted"]


@pytest.mark.parametrize(("chip", "chip_id", "name"), [("ad102", 0x192, "AD100"), ("gb202", 0x1B2, "GB200")])
def test_nvidia_registers(baregpu, chip, chip_id, name):
    by_name, by_offset = on(baregpu, f"mock:{chip}", "reg", "read", "NV_PMC_BOOT_42", "0xa00")["registers"]
    assert by_name == by_offset
    assert (by_name["fields"]["CHIP_ID"], by_name["meanings"]["ARCHITECTURE"]) == (chip_id, name)
    stalled = baregpu.run("reg", "read", "NV_USABLE_FB_SIZE_IN_MB", "--device", f"mock:{chip},fault=boot-stall").stdout
    assert "0xbadf5108  poison" in stalled


@pytest.mark.parametrize(
    ("chip", "register", "field", "before", "after"),
    [
        ("gfx1100", "IH_MSI_STORM_CTRL", "DELAY=0x123", 0x10FFF, 0x10123),
        ("ad102", "sec2.NV_PFALCON_FBIF_TRANSCFG", "target=coherent_sysmem", 6, 5),
    ],
)
def test_a_write_stays_on_a_served_card(baregpu, serve, chip, register, field, before, after):
    card = serve(chip, "--tcp", "127.0.0.1:0").address
    assert on(baregpu, card, "reg", "write", register, before, "--read-back")["read_back"]["value"] == before
    assert on(baregpu, card, "reg", "write", register, field)["before"] == before
    assert on(baregpu, card, "reg", "read", register)["registers"][0]["value"] == after


def test_registers_are_found(baregpu):
    def find(device, pattern):
        return {(each["name"], each["offset"]) for each in on(baregpu, device, "reg", "find", pattern)["registers"]}

    # 0x1260 is the graphics core's first base.
    assert find(AMD, "gui_active") == find(AMD, hex(4 * (0x1260 + 0xDA4))) == {("GRBM_STATUS", 0x8010)}
    assert find(NVIDIA, "gsp.*MAILBOX?") == {
        ("NV_PFALCON_FALCON_MAILBOX0", 0x110040),
        ("NV_PFALCON_FALCON_MAILBOX1", 0x110044),
    }
    assert find(NVIDIA, "no such thing") == set()


@pytest.mark.parametrize("device", DEVICES)
def test_rings_lie_where_the_page_tables_say(baregpu, device):
    rings = on(baregpu, device, "ring")["rings"]
    assert [ring["name"].split()[0] for ring in rings] == ["compute", "copy"]
    ranges = on(baregpu, device, "vm")["ranges"]
    for ring in rings:
        assert any(0 <= ring["address"] - each["start"] < each["size"] for each in ranges)
        first = ring["packets"][0]
        walk = on(baregpu, device, "vm", first["address"], "--words", len(first["words"]))
        assert walk["mapped"] and walk["words"] == first["words"]
        assert [level["kind"] for level in walk["levels"]] == ["table"] * (len(walk["levels"]) - 1) + ["page"]
        assert walk["levels"][-1]["fields"]["VALID"] == 1
        assert walk["levels"][-1]["index"] == (first["address"] >> 12) % 512

    compute, copy = (list(everything_in(ring["packets"])) for ring in rings)
    if "gfx" in device:
        # The driver tests each queue by storing this word.
        assert [each["fields"]["DATA"] for each in compute if each["name"] == "RELEASE_MEM"] == [0x600D600D]
        assert [each["fields"]["data"] for each in copy if each["name"] == "FENCE"] == [0x600D600D]
    else:
        classes = {each["fields"]["SET_OBJECT"] for each in compute if each["name"] == "SET_OBJECT"}
        assert classes == ({0xC9C0, 0xC7B5} if device == NVIDIA else {0xCEC0, 0xCAB5})


@pytest.mark.parametrize(("device", "address"), [(AMD, 0x700000000000), (NVIDIA, 0x7EDEAD0000), ("mock:gh100", 0x1000)])
def test_an_unmapped_address_is_an_answer(baregpu, device, address):
    walk = on(baregpu, device, "vm", address)
    assert not walk["mapped"] and walk["levels"][-1]["kind"] == "invalid"
    assert "is not mapped" in baregpu.run("vm", address, "--device", device).stdout


@pytest.mark.slow
@pytest.mark.parametrize(
    ("device", "launch"),
    [(AMD, "DISPATCH_DIRECT"), ("mock:gfx942", "KERNEL_DISPATCH"), (NVIDIA, "QMD"), ("mock:gb202", "QMD")],
)
def test_all_that_selftest_submits_is_decoded(baregpu, device, launch):
    rings = on(baregpu, device, "ring", "--after-selftest", "--last", 12)["rings"]
    assert launch in names_in(rings[0]["packets"])
    assert not [each for ring in rings for each in everything_in(ring["packets"]) if "problem" in each]


WORDS = {
    "pm4": (
        [0xC0027600, 0x20C, 0x1234, 0, 0xC0031500, 4, 2, 1, 1, 0xFFFF1000, 0xC0023F00, 0x1000, 0x20, 0x800010],
        [
            ("SET_SH_REG", {"COMPUTE_PGM_LO": 0x1234, "COMPUTE_PGM_HI": 0}),
            ("DISPATCH_DIRECT", {"DIM_X": 4, "DIM_Y": 2}),
            ("NOP", {}),
            ("INDIRECT_BUFFER", {"IB_BASE": 0x2000001000, "IB_SIZE": 16, "VALID": 1}),
        ],
    ),
    "sdma": (
        [1, 255, 0, 0x1000, 2, 0x3000, 4, 2, 0x10, 0, 1, 7, 8, 0x20000, 9, 9, 6, 0],
        [
            ("COPY_LINEAR", {"count": 255, "src_addr": 0x200001000, "dst_addr": 0x400003000}),
            ("WRITE_UNTILED", {"dst_addr": 0x10, "data0": 7}),
            ("NOP", {}),
            ("TRAP", {}),
        ],
    ),
    "aql": (
        [0x11502, 0x10040, 1, 640, 1, 1, 0, 128, 0x5000, 0, 0x6000, 0, 0, 0, 0x7000, 0],
        [("KERNEL_DISPATCH", {"workgroup_size_x": 64, "grid_size_x": 640, "completion_signal": 0x7000, "barrier": 1})],
    ),
    "pushbuffer": (
        [0x20016000, 0xC7B5, 0x20026100, 1, 0x2000, 0x818260C0],
        [
            ("SET_OBJECT", {"SUBCHANNEL": 3}),
            ("OFFSET_IN_UPPER", {"OFFSET_IN_UPPER": 1, "OFFSET_IN_LOWER": 0x2000}),
            ("LAUNCH_DMA", {"LAUNCH_DMA": 0x182, "LAUNCH_DMA.DATA_TRANSFER_TYPE": 2}),
        ],
    ),
}


@pytest.mark.parametrize("kind", WORDS)
def test_a_file_of_words_is_decoded(baregpu, tmp_path, kind):
    words, expected = WORDS[kind]
    (tmp_path / "binary").write_bytes(struct.pack(f"<{len(words)}I", *words))
    (tmp_path / "text").write_text("# a ring\r\n" + ", ".join(f"{word:08x}" for word in words), encoding="utf-8-sig")
    report = baregpu.json("ring", tmp_path / "binary", "--format", kind)
    assert report == baregpu.json("ring", tmp_path / "text")
    assert names_in(report["packets"]) == [name for name, _ in expected]
    for packet, (_, fields) in zip(report["packets"], expected, strict=True):
        assert fields.items() <= packet["fields"].items()

    (tmp_path / "short").write_bytes(struct.pack("<2I", *words[:2]) if kind != "pushbuffer" else b"\0\x60\x01\x20")
    assert names_in(baregpu.json("ring", tmp_path / "short", "--format", kind, status=2)["packets"]) == ["TRUNCATED"]


@pytest.mark.parametrize("kind", [*WORDS, "gpfifo"])
def test_every_word_of_noise_is_accounted_for(baregpu, tmp_path, kind):
    generator = random.Random(1)
    masks = [0xFFFFFFFF, 0xE007FFFF, 0xC007FF00, 0x1F, 0x3031F]
    words = [
        generator.getrandbits(32) & generator.choice(masks[1:] if index < 2000 else masks) for index in range(3001)
    ]
    (tmp_path / "noise").write_bytes(struct.pack(f"<{len(words)}I", *words))
    packets = baregpu.json("ring", tmp_path / "noise", "--format", kind, status=2)["packets"]
    assert [word for packet in packets for word in packet["words"]] == words


@pytest.mark.parametrize("device", [AMD, "mock-usb:gfx1201", "mock:gfx942"])
def test_the_smu_answers(baregpu, device):
    by_name = on(baregpu, device, "msg", "smu", "getsmuversion")
    assert by_name["message"] == {"name": "PPSMC_MSG_GetSmuVersion", "id": 2, "size": 4}
    assert by_name["reply"] == on(baregpu, device, "msg", "smu", 2)["reply"]
    detail = next(stage["detail"] for stage in by_name["stages"] if stage["name"] == "smu")
    assert hex(by_name["reply"]["words"][0]) in detail


def test_messages_to_a_card_that_persists(baregpu, serve):
    card = serve("gfx1201", "--shm", uuid.uuid4().hex).address
    assert on(baregpu, card, "msg", "smu", "SetPptLimit", 250)["booted"]
    again = on(baregpu, card, "msg", "smu", "GetPptLimit")
    assert (again["booted"], again["reply"]["words"]) == (False, [250])
    for _ in range(2):
        reply = on(baregpu, card, "msg", "psp", "FB_FW_RESERV_ADDR")["reply"]
        assert reply["accepted"] and reply["words"][18] != 0


@pytest.mark.parametrize("device", [NVIDIA, "mock:gh100"])
def test_gsp_answers(baregpu, device):
    def text(*message):
        words = on(baregpu, device, "msg", "gsp", *message)["reply"]["words"]
        return struct.pack(f"<{len(words)}I", *words)

    assert device.removeprefix("mock:").encode() in text("GET_GSP_STATIC_INFO")
    assert b"SOFTWARE" in text("NV2080_CTRL_CMD_FIFO_GET_DEVICE_INFO_TABLE") == text("0x20801112")


@pytest.mark.parametrize(
    ("device", "processor", "name"),
    [(AMD, "smu", "UnknownCmd"), (AMD, "psp", "UNKNOWN_COMMAND"), (NVIDIA, "gsp", "NOT_SUPPORTED")],
)
def test_a_refused_message_is_the_devices_failure(baregpu, device, processor, name):
    report = on(baregpu, device, "msg", processor, "0xeee", status=3)
    assert name in report["reply"]["status_name"] and name in report["error"]["message"]
    listed = on(baregpu, device, "msg", processor)
    assert len(listed["messages"]) > 20 and not listed["booted"]


@pytest.mark.parametrize("device", [*DEVICES, "mock:gh100"])
def test_smi_shows_what_the_chip_gives(baregpu, device):
    first, second = on(baregpu, device, "smi", "--count", 2, "--interval", 1)["samples"]
    assert 300 < first["shader_clock_mhz"] < 4000 and 20 < first["temperature_c"] < 110
    assert 0 < first["power_w"] <= first["power_limit_w"]
    assert 0 < first["memory_used_bytes"] == second["memory_used_bytes"] < first["memory_total_bytes"]
    assert (first["fan_rpm"] is not None) == ("gfx1" in device)
    assert (first["memory_temperature_c"] is None) == (device in (NVIDIA, "mock:gb202"))


def test_smi_invents_nothing_without_a_boot(baregpu):
    (sample,) = on(baregpu, NVIDIA + ",start=wpr2", "smi")["samples"]
    assert sample["memory_total_bytes"] > 20 << 30 and sample["temperature_c"] is sample["memory_used_bytes"] is None
    assert "temperature          absent" in baregpu.run("smi", "--no-boot", "--device", AMD).stdout


@pytest.mark.parametrize(("chip", "left"), [("gfx1100", "clean"), ("ad102", "cold")])
def test_live_smi_closes_the_card_when_interrupted(baregpu, serve, chip, left):
    server = serve(chip, "--shm", uuid.uuid4().hex)
    with start_live_smi(baregpu, server.address) as process:
        process.send_signal(signal.SIGINT)
        process.communicate(timeout=60)
    assert process.returncode == 0 and on(baregpu, server.address, "dump", "--no-boot")["state"] == left
    server.stop()


@pytest.mark.parametrize(
    ("device", "state", "method"),
    [
        (AMD + ",start=amdgpu", "foreign", "mode-1 reset"),
        (AMD + ",start=smu-hung", "foreign", "bus reset"),
        ("mock-usb:gfx1201,start=dirty", "dirty", "mode-1 reset"),
        ("mock:gfx942,start=warm", "clean", "mode-1 reset"),
        (NVIDIA + ",start=wpr2", "foreign", "function-level reset"),
        ("mock:gh100", "cold", "function-level reset"),
    ],
)
def test_reset_picks_its_method(baregpu, device, state, method):
    report = on(baregpu, device, "reset")
    assert (report["state"], report["method"], report["verified"]) == (state, method, True)


def test_a_reset_that_does_nothing_is_noticed(baregpu):
    report = on(baregpu, "mock:gfx942,start=amdgpu,fault=mode1-ignored", "reset", status=3)
    assert "outlived" in report["error"]["message"] and "verified" not in report


@pytest.mark.parametrize("device", DEVICES)
def test_dump_of_a_healthy_card(baregpu, tmp_path, device):
    report = on(baregpu, device, "dump", "--output", tmp_path / "dump.json")
    assert (report["dump_version"], report["faults"], report["problems"]) == (1, [], [])
    assert len(report["rings"]) == 2 and len(report["registers"]) > 8
    versions = {each["name"]: each["version"] for each in report["firmware_versions"]}
    assert any("_sos.bin" in name for name in versions) if "gfx" in device else "570.144" in versions.values()
    assert json.loads((tmp_path / "dump.json").read_text()).items() <= report.items()


@pytest.mark.parametrize("device", [AMD + ",fault=tmr-size@0", NVIDIA + ",fault=gsp-boot-error"])
def test_dump_of_a_failed_boot_shows_the_card_before_any_reset(baregpu, tmp_path, device):
    report = on(baregpu, device, "dump", "--output", tmp_path / "dump.json", status=3)
    registers = {each["name"]: each["value"] for each in report["registers"]}
    assert registers["MP0_SMN_C2PMSG_81" if "gfx" in device else "NV_PFB_PRI_MMU_WPR2_ADDR_HI"] != 0
    assert report["firmware_versions"] and json.loads((tmp_path / "dump.json").read_text())["error"] == report["error"]


@pytest.mark.parametrize("device", [AMD, NVIDIA])
def test_dump_of_a_card_that_has_gone(baregpu, device):
    for access in (1, 60):
        report = on(baregpu, f"{device},fault=link-drop@{access}", "dump", status=3)
        assert report["error"]["kind"] == "device_lost" and report["dump_version"] == 1


def test_dump_after_a_hung_channel(baregpu):
    report = on(baregpu, NVIDIA + ",fault=channel-hang@4", "dump", "--after-selftest", status=3)
    assert "Xid" in report["faults"][0]["description"]
    assert any(ring["read_word"] != ring["write_word"] for ring in report["rings"])


def test_a_fault_can_be_followed_after_its_process_has_gone(baregpu, serve):
    card = serve("gfx1100,fault=vm-fault@1", "--tcp", "127.0.0.1:0").address
    message = on(baregpu, card, "selftest", status=3)["error"]["message"]
    report = on(baregpu, card, "dump")
    assert report["state"] == "dirty" and hex(report["faults"][0]["address"]) in message
    assert "DISPATCH_DIRECT" in names_in(on(baregpu, card, "ring", "--last", 40)["rings"][0]["packets"])
    assert not on(baregpu, card, "vm", report["faults"][0]["address"])["mapped"]


@pytest.mark.parametrize(("chip", "processor", "message"), [("gfx1100", "psp", "LOAD_TOC"), ("ad102", "gsp", "NOP")])
def test_looking_at_a_dead_owners_card_does_not_change_it(baregpu, serve, chip, processor, message):
    # Only on a slow bus do AMD's rings lie in VRAM, where they outlast their owner.
    server = serve(chip, *(("--tcp", "127.0.0.1:0") if "gfx" in chip else ("--shm", uuid.uuid4().hex)))
    with start_live_smi(baregpu, server.address) as process:
        process.kill()
    first = on(baregpu, server.address, "dump")
    assert (first["state"], first["booted"]) == ("dirty", False)
    assert all(ring["active"] and ring["packets"] for ring in first["rings"])
    assert on(baregpu, server.address, "vm", first["rings"][0]["address"])["mapped"]
    on(baregpu, server.address, "smi")
    assert "--boot" in refusal(baregpu, "msg", processor, message, "--device", server.address)
    assert on(baregpu, server.address, "dump") == first
    on(baregpu, server.address, "reset")
    assert on(baregpu, server.address, "dump")["state"] == "cold"
    server.stop()


@pytest.mark.parametrize("device", [AMD, NVIDIA])
def test_a_recorded_command_replays(baregpu, tmp_path, device):
    live = on(baregpu, device, "dump", "--trace", tmp_path / "trace")
    replayed = baregpu.json("dump", "--device", f"trace:{tmp_path / 'trace'}")
    assert all(replayed[key] == live[key] for key in ("registers", "rings", "sensors"))


def test_traces_decode_nvidias_fields(baregpu, tmp_path):
    on(baregpu, NVIDIA, "boot", "--until", "fwsec", "--trace", tmp_path / "trace")
    shown = baregpu.run("trace", "show", tmp_path / "trace").stdout
    assert "ARCHITECTURE=AD100" in shown and "gsp.NV_PFALCON_FALCON_CPUCTL STARTCPU=1" in shown


CHANGES = [
    ("reg", "write", "SCRATCH_REG0", "1"),
    ("msg", "smu", "GetSmuVersion"),
    ("reset",),
    ("smi",),
    ("dump", "--boot"),
    ("ring", "--after-selftest"),
    ("vm", "--until", "gmc"),
]


@pytest.fixture
def seemingly_real_card(serve):
    with ForeignServer(serve("ad102", "--tcp", "127.0.0.1:0").address) as relay:
        yield relay.device


def test_a_card_that_may_be_real_is_changed_only_on_request(baregpu, seemingly_real_card, tmp_path):
    card = seemingly_real_card
    for command in CHANGES:
        assert "--allow-writes" in refusal(baregpu, *command, "--device", card, "--trace", tmp_path / "trace")
        assert (tmp_path / "trace").read_text().splitlines()[1:] == []
    assert "--allow-writes" in refusal(baregpu, "ring", "--device", card)
    report = baregpu.json("dump", "--device", card, "--trace", tmp_path / "trace")
    assert not report["booted"] and "violations" not in report
    assert not {"bar-write", "bar-resize", "reset"} & set((tmp_path / "trace").read_text().split())

    baregpu.json("reg", "write", "sec2.MAILBOX0", "0x1234", "--device", card, "--allow-writes")
    assert baregpu.json("reg", "read", "sec2.MAILBOX0", "--device", card)["registers"][0]["value"] == 0x1234


@pytest.mark.parametrize(
    ("arguments", "device", "cause"),
    [
        ("reg read GRBM_STATU", AMD, "GRBM_STATUS"),
        ("reg read MAILBOX0", NVIDIA, "could be any of"),
        ("reg read 0x3", NVIDIA, "bytes"),
        ("reg read 0x7ffffffc", NVIDIA, "past the end"),
        ("reg read CP_HQD_ACTIVE --bank 1.9.0", AMD, "pipes"),
        ("reg read CP_HQD_ACTIVE --bank one", AMD, "ME.PIPE.QUEUE"),
        ("reg read", AMD, "name a register"),
        ("reg write SCRATCH_REG0 0x100000000", AMD, "32 bits"),
        ("reg write CP_HQD_ACTIVE ACTIVE=2", AMD, "0 to 0x1"),
        ("reg write CP_HQD_ACTIVE COLOUR=1", AMD, "BUSY_GATE"),
        ("vm nowhere", AMD, "address"),
        ("vm 0 --vmid 16", AMD, "VMID"),
        ("vm 0 --vmid 3", AMD, "no page tables"),
        ("vm 0 --no-boot", NVIDIA, "no channels"),
        ("vm 0x1000 --words 1", NVIDIA, "not mapped"),
        ("vm --boot --no-boot", AMD, "contradicts"),
        ("ring --format pm5", AMD, "sdma"),
        ("ring --queue video", NVIDIA, "compute"),
        ("ring /no/such/file", AMD, "/no/such/file"),
        ("ring /dev/null", AMD, "0 words"),
        ("msg gsp NOP", AMD, "has no gsp"),
        ("msg pmu NOP", AMD, "not a processor"),
        ("msg smu Version", AMD, "GetSmuVersion"),
        ("msg smu 2 1 2", AMD, "at most 4"),
        ("smi --count 0", AMD, "at least 1"),
        ("dump", "cpu", "not a card"),
        ("dump", "mock-nvidia:ad102", "not a card on a bus"),
    ],
)
def test_bad_input_is_refused(baregpu, arguments, device, cause):
    assert cause in refusal(baregpu, *arguments.split(), "--device", device)
