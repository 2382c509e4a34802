"""Writes mock/amdgcn/opcodes.cpp: the name of every opcode, as LLVM's disassembler gives it."""

import subprocess
import textwrap
from dataclasses import dataclass
from pathlib import Path

OUTPUT = Path(__file__).resolve().parents[1] / "mock/amdgcn/opcodes.cpp"
CHIPS = {"rdna3": "gfx1100", "rdna4": "gfx1200", "cdna3": "gfx942", "cdna4": "gfx950"}
SEPARATOR = 0xBF807777  # s_nop 0x7777


@dataclass
class Format:
    """An encoding: its fixed bits, where its opcode lies, and operand bits of which one set suits any opcode."""

    name: str
    bits: int
    shift: int
    count: int
    operands: tuple[int, ...] = (0,)


def sources(*codes: int) -> int:
    return sum(code << (32 + 9 * position) for position, code in enumerate(codes))


def formats(isa: str) -> list[Format]:
    vop3 = (sources(256), sources(256, 256), sources(256, 256, 256), 0, sources(256, 256) | 126)
    vop3p = tuple(each | high for each in (*vop3, sources(264, 272, 256)) for high in (0, 3 << 59 | 1 << 14))
    common = [
        Format("sop2", 0b10 << 30, 23, 96),
        Format("sopk", 0b1011 << 28, 23, 29),
        Format("sop1", 0b101111101 << 23, 8, 256, (0, 0xC1)),
        Format("sopc", 0b101111110 << 23, 16, 128),
        Format("sopp", 0b101111111 << 23, 16, 128),
        Format("vop2", 0, 25, 62, (256,)),
        Format("vopc", 0b0111110 << 25, 17, 256, (256,)),
        Format("vop1", 0b0111111 << 25, 9, 128, (256, 0)),
    ]
    if isa.startswith("cdna"):
        return [
            *common,
            Format("vop3", 0b110100 << 26, 16, 896, vop3),
            Format("vop3p", 0b110100111 << 23, 16, 128, vop3p),
            Format("smem", 0b110000 << 26, 18, 256, (0, 1 << 17)),
            Format("ds", 0b110110 << 26, 17, 256, (0, 1 << 16)),
            Format("flat", 0b110111 << 26, 18, 128),
            Format("scratch", 0b110111 << 26 | 1 << 14, 18, 128),
            Format("global", 0b110111 << 26 | 2 << 14, 18, 128),
            Format("buffer", 0b111000 << 26, 18, 128),
        ]
    common += [
        Format("vop3", 0b110101 << 26, 16, 1024, vop3),
        Format("vop3p", 0b11001100 << 24, 16, 128, vop3p),
        Format("vopd", 0b110010 << 26 | 8 << 22, 17, 32),
        Format("ds", 0b110110 << 26, 18, 256, (0, 1 << 17)),
    ]
    if isa == "rdna3":
        flat = (0, 124 << 48, 1 << 14)
        return [
            *common,
            Format("smem", 0b111101 << 26, 18, 256),
            Format("flat", 0b110111 << 26, 18, 128, flat),
            Format("scratch", 0b110111 << 26 | 1 << 16, 18, 128, flat),
            Format("global", 0b110111 << 26 | 2 << 16, 18, 128, flat),
            Format("buffer", 0b111000 << 26, 18, 256, (0, 1 << 14)),
        ]
    return [
        *common,
        Format("smem", 0b111101 << 26, 13, 64),
        Format("flat", 0xEC << 24, 14, 256, (124,)),
        Format("scratch", 0xED << 24, 14, 256, (0, 124)),
        Format("global", 0xEE << 24, 14, 256, (0, 124)),
        Format("buffer", 0b110001 << 26, 14, 128, (0, 1 << 55)),
    ]


def disassemble(chip: str, encodings: list[int], wave_size: int = 32) -> list[str]:
    """The first line that LLVM prints for each 16-byte encoding, or an empty one where it sees no instruction."""

    def group(value: int, size: int) -> str:
        return "[" + " ".join(hex(byte) for byte in value.to_bytes(size, "little")) + "]\n"

    features = [] if chip.startswith("gfx9") else ["-mattr=+real-true16", f"-mattr=+wavefrontsize{wave_size}"]
    text = "".join(group(encoding, 16) + group(SEPARATOR, 4) for encoding in encodings)
    command = ["llvm-mc-22", "-disassemble", "-show-encoding", "-triple=amdgcn", f"-mcpu={chip}", *features]
    listing = subprocess.run(command, input=text, capture_output=True, text=True, check=False).stdout
    lines = [""]
    for line in map(str.strip, listing.splitlines()):
        if line.startswith("s_nop 0x7777"):
            lines.append("")
        elif not lines[-1] and not line.startswith("."):
            lines[-1] = line
    assert len(lines) == len(encodings) + 1, "llvm-mc stopped early"
    return lines[:-1]


def mnemonic(line: str) -> str:
    name = line.split("::")[-1].split()[0]
    for suffix in ("_dpp", "_sdwa", "_e32", "_e64"):
        name = name.removesuffix(suffix)
    return name


def table(isa: str) -> str:
    probes = [
        (each.name, opcode, each.bits | opcode << each.shift | operands)
        for each in formats(isa)
        for opcode in range(each.count)
        for operands in each.operands
    ]
    names: dict[str, dict[int, str]] = {each.name: {} for each in formats(isa)}
    for (name, opcode, _), line in zip(probes, disassemble(CHIPS[isa], [probe[2] for probe in probes]), strict=True):
        if line and not line.startswith("v_illegal"):
            names[name].setdefault(opcode, mnemonic(line))
    lines = []
    for name, opcodes in names.items():
        words = [f"[{name}]"]
        for opcode, instruction in opcodes.items():
            words += [instruction] if opcode - 1 in opcodes else [str(opcode), instruction]
        lines += textwrap.wrap(" ".join(words), 120)
    return "\n".join(lines)


def source() -> str:
    text = "// Generated by scripts/amdgcn_opcodes.py from the disassembler of LLVM 22. Do not edit.\n"
    text += '#include "mock/amdgcn/opcodes.hpp"\n\nnamespace baregpu::amdgcn {\n'
    for isa in CHIPS:
        text += f'\nconst char* const {isa}_opcodes = R"(\n{table(isa)}\n)";\n'
    return text + "\n} // namespace baregpu::amdgcn\n"


if __name__ == "__main__":
    OUTPUT.write_text(source())
