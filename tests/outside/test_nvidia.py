"""The NVIDIA driver and its firmware, from the command line."""

import os
import struct
from pathlib import Path

import numpy as np
import pytest

CHIPS = ["ga102", "ad102", "gh100", "gb202"]
PTX = """
.version 7.0
.target sm_80
.address_size 64
.visible .entry iota(.param .u64 out) {
  .reg .u32 %i, %n, %t; .reg .u64 %out;
  ld.param.u64 %out, [out];
  mov.u32 %i, %ctaid.x; mov.u32 %n, %ntid.x; mov.u32 %t, %tid.x;
  mad.lo.u32 %i, %i, %n, %t;
  mad.wide.u32 %out, %i, 4, %out;
  st.global.u32 [%out], %i;
  ret;
}
"""


@pytest.mark.parametrize("chip", CHIPS)
def test_stand_in_firmware_on_disk_is_pinned(baregpu, tmp_path, chip):
    baregpu.run("mock", "firmware", "--output", tmp_path)
    baregpu.json("boot", "--device", f"mock:{chip}", "--firmware", tmp_path)


@pytest.fixture
def launch(baregpu, tmp_path):
    """Runs a kernel with a cache of its own."""
    (tmp_path / "iota.ptx").write_text(PTX)

    def run(status=0, **environment):
        (tmp_path / "out.npy").unlink(missing_ok=True)
        report = baregpu.json(
            *["launch", tmp_path / "iota.ptx", "--kernel", "iota", "--grid", "3,1,1", "--block", "5,1,1"],
            *["--arg", f"out:{tmp_path}/out.npy:u32:15", "--device", "mock:ad102"],
            status=status,
            env=os.environ | {"XDG_CACHE_HOME": str(tmp_path / "cache")} | environment,
        )
        if status == 0:
            assert np.load(tmp_path / "out.npy").tolist() == list(range(15))
        return report

    return run


def test_without_an_assembler_boot_works_and_compute_says_what_to_install(baregpu, launch):
    baregpu.json("boot", "--device", "mock:ad102", env=os.environ | {"BAREGPU_PTXAS": "/absent"})
    assert "pip install nvidia-cuda-nvcc" in launch(status=2, BAREGPU_PTXAS="/absent")["error"]["message"]


def test_the_cache_stands_in_for_the_assembler_unless_it_is_damaged(launch, tmp_path):
    launch()
    launch(BAREGPU_PTXAS="/absent")
    (entry,) = (tmp_path / "cache/baregpu/cubins-v1").iterdir()
    entry.write_bytes(entry.read_bytes()[:-1])
    launch(status=2, BAREGPU_PTXAS="/absent")
    launch()
    launch(BAREGPU_PTXAS="/absent")


@pytest.mark.slow
def test_nvjitlink_serves_as_the_assembler(launch):
    packages = Path(np.__file__).parents[1]
    launch(BAREGPU_PTXAS=str(next(packages.glob("nvidia/*/lib/libnvJitLink.so.*"))))


def firmware_copy(real_firmware, folder, chip):
    """A tree of links to a chip's real files."""
    target = folder / "nvidia" / chip / "gsp"
    target.mkdir(parents=True)
    for path in (real_firmware / "nvidia" / chip / "gsp").glob("*-570.144.bin"):
        (target / path.name).symlink_to(path.resolve())
    return target


def flip_a_late_byte(data):
    return data[:-2000] + bytes([data[-2000] ^ 1]) + data[-1999:]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("chip", "stem"),
    [("ga102", "gsp"), ("ga102", "booter_unload"), ("ad102", "scrubber"), ("gh100", "fmc"), ("gb202", "bootloader")],
)
@pytest.mark.parametrize(
    "damage", [flip_a_late_byte, lambda data: data[:5000], None], ids=["flipped", "cut", "missing"]
)
def test_damaged_firmware_names_the_file_and_the_version(baregpu, real_firmware, tmp_path, chip, stem, damage):
    path = firmware_copy(real_firmware, tmp_path, chip) / f"{stem}-570.144.bin"
    data = path.read_bytes()
    path.unlink()
    if damage:
        path.write_bytes(damage(data))
    for command in (["boot", "--device", f"mock:{chip}"], ["fw", "verify", "--chip", chip]):
        error = baregpu.json(*command, "--firmware", tmp_path, status=2)["error"]
        assert error["kind"] == "firmware"
        assert path.name in error["message"]
    path.unlink(missing_ok=True)


@pytest.mark.slow
def test_another_release_under_the_right_name_is_refused(baregpu, real_firmware, tmp_path):
    path = firmware_copy(real_firmware, tmp_path, "ga102") / "gsp-570.144.bin"
    path.unlink()
    path.symlink_to(real_firmware / "nvidia/ga102/gsp/gsp-535.113.01.bin")
    message = baregpu.json("boot", "--device", "mock:ga102", "--firmware", tmp_path, status=2)["error"]["message"]
    assert "is of version 535.113.01" in message
    assert "version 570.144 is needed" in message


@pytest.mark.slow
def test_every_real_gsp_file_is_recognised(baregpu, real_firmware):
    formats = {"gsp": "gsp", "bootloader": "bootloader", "fmc": "fmc"}
    paths = {path.resolve() for path in real_firmware.glob("nvidia/[ag][adhb][12]0?/gsp/*.bin")}
    assert len(paths) > 25
    for path in paths:
        stem = path.name.partition("-")[0]
        if stem != "gen_bootloader":
            assert baregpu.json("fw", "inspect", path)["format"] == "nvidia-" + formats.get(stem, "booter"), path


def pci_image(magic, signature, code_type, blocks, last):
    image = bytearray(512 * blocks)
    struct.pack_into("<H22xH", image, 0, magic, 0x40)
    struct.pack_into("<4sHH2xH4xH2xBB", image, 0x40, signature, 0x10DE, 0x2204, 0x18, blocks, code_type, 0x80 * last)
    return image


def build_vbios(payload):
    """A base image, an EFI image that the falcon pointers skip, and the extension with FWSEC."""
    base = pci_image(0xAA55, b"PCIR", 0, 4, False)
    header = struct.pack("<H4sHBBB", 0xB8FF, b"BIT\0", 0x100, 12, 6, 1)
    base[0x1B0:0x1C2] = header + bytes([-sum(header) % 256]) + struct.pack("<BBHH", 0x70, 2, 4, 0x300)
    struct.pack_into("<I", base, 0x300, len(base) + 0x100)
    extension = pci_image(0x4E56, b"NPDS", 0xE0, 8, True)
    struct.pack_into("<6B BBI BBI", extension, 0x100, 1, 6, 6, 2, 0, 0, 0x45, 0, 0, 0x85, 0, len(base) + 0x200)
    first_word = 0x301 | (44 + 2 * 384) << 16
    struct.pack_into("<9IHBBH", extension, 0x200, first_word, len(payload), 0, 0, 0, 512, 0, 0, 512, 0x400, 9, 2, 3)
    start = 0x200 + 44 + 2 * 384
    extension[start : start + len(payload)] = payload
    return base + pci_image(0xAA55, b"PCIR", 3, 3, False) + extension


@pytest.mark.parametrize("prefix", [b"", b"NVGI" + bytes(0x9200 - 4), b"\xff" * 0x640], ids=["bare", "flash", "erased"])
def test_fwsec_is_found_in_a_saved_vbios(baregpu, tmp_path, prefix):
    payload = np.random.default_rng(1).bytes(1024)
    rom = prefix + build_vbios(payload)
    (tmp_path / "card.rom").write_bytes(rom)
    report = baregpu.json("fw", "inspect", tmp_path / "card.rom")
    (fwsec,) = (part for part in report["parts"] if part["name"] == "fwsec")
    assert report["format"] == "nvidia-vbios"
    assert rom[fwsec["offset"] : fwsec["offset"] + fwsec["size"]] == payload


@pytest.mark.parametrize(
    ("offset", "value", "cause"),
    [
        (0x1BB, 0, "checksum"),
        (0x840, 0, "chain"),
        (0x50, 0, "empty"),
        (0xF0C, 0, "no FWSEC"),
        (0x1006, 9, "past the end"),
    ],
)
def test_a_damaged_vbios_names_the_damage(baregpu, tmp_path, offset, value, cause):
    rom = build_vbios(bytes(1024))
    rom[offset] = value
    (tmp_path / "card.rom").write_bytes(rom)
    assert cause in baregpu.json("fw", "inspect", tmp_path / "card.rom", status=2)["error"]["message"]
