"""The AMD decoder against LLVM's disassembler, for every opcode."""

import random
import re
import subprocess
import sys

import amdgcn
import pytest
from conftest import ROOT

sys.path.insert(0, str(ROOT / "scripts"))
import amdgcn_opcodes  # noqa: E402

# What docs/amd-emulator.md lists as not emulated.
NOT_EMULATED = re.compile(
    r"format|gws|_gs_|bvh_|ordered_(count|add)|condxchg|_block$|_tr_|smfmac_\w+(x128|32x32x64|(16x16x64|32x32x32)_b?f16)|mqsad_u32|screen_partition|ld_scale"
    r"|scalef32_(\w*pk(16|32)|sr_pk)|^s_(\w*store_|\w*atomic|scratch|rfe|setvskip|subvector|alloc_vgpr|cbranch_\w*(fork|join))"
    r"|^s_(get_barrier|barrier_(init|join|leave))"
)
# Instructions that stop a wave, operands only for graphics or a trap handler, and matrix formats past the five.
REFUSED = re.compile(
    r"illegal|code_end|s_trap|halt|setkill|barrier_signal|movrel.*(dpp|, -?\d)|src_pops|lds_direct| gds| tfe"
    r"|f8f6f4 .*(cbsz|blgp):[5-7]"
)
# These have no effect, or use only the halves of an operand that they select.
OPERANDS_UNUSED = re.compile(
    r"v_pk_\w+32|prefetch|atc_probe|discard|s_waitcnt_|s_sleep_var|permlane64|s_barrier_signal|inv$|wb"
)
NAMED_REGISTERS = {"vcc": [106, 107], "vcc_lo": [106], "vcc_hi": [107], "m0": [125], "exec": [126, 127]}
NAMED_REGISTERS |= {"exec_lo": [126], "exec_hi": [127], "flat_scratch": [102, 103], "xnack_mask": [104, 105]}
NAMED_REGISTERS |= {"flat_scratch_lo": [102], "flat_scratch_hi": [103], "xnack_mask_lo": [104], "xnack_mask_hi": [105]}
IMPLICIT = {"s106", "s107", "s125", "s126", "s127"}


def registers_in(text):
    found = set()
    for kind, single, first, last in re.findall(r"\b(s|v|a|ttmp)(?:(\d+)\b|\[(\d+):(\d+)\])", text):
        for number in range(int(single or first), int(single or last) + 1):
            found.add(f"s{108 + number}" if kind == "ttmp" else f"{kind}{number}")
    for word in re.findall(r"\w+", text):
        found |= {f"s{number}" for number in NAMED_REGISTERS.get(word, [])}
    return found


def crashes_llvm(isa, format_name, encoding):
    """SDWA selectors that do not exist, and on CDNA constant matrices and literals where none may be."""
    v_accvgpr_mov = 0x52
    if isa.startswith("cdna") and format_name == "vop1" and encoding >> 9 & 255 == v_accvgpr_mov:
        return encoding & 511 < 256
    if isa.startswith("cdna") and format_name.startswith("vop3"):
        is_matrix = format_name == "vop3p" and encoding >> 16 & 127 > 0x33
        has_constant = any(128 <= encoding >> at & 511 < 256 for at in (32, 41, 50))
        return is_matrix and has_constant or any(encoding >> at & 255 == 255 for at in (0, 8, 32, 41, 50))
    return encoding & 511 == 249 and any(encoding >> at & 3 == 3 for at in (40, 43, 48, 56))


def encodings(isa, tries):
    """Each opcode with plain operands, with random bits set in them, and with each kind of extra dword."""
    generator = random.Random(isa)
    for each in amdgcn_opcodes.formats(isa):
        opcode_bits = ((1 << (each.count - 1).bit_length()) - 1) << each.shift
        fixed_from = {"sop1": 23, "sopc": 23, "sopp": 23, "vop1": 25, "vopc": 25, "vop3p": 23}.get(each.name, 26)
        free = ~(opcode_bits | 0xFFFFFFFF >> fixed_from << fixed_from)
        if each.name in ("flat", "scratch", "global"):
            free &= ~(3 << {"rdna3": 16, "rdna4": 24}.get(isa, 14))
        first_source = 32 if each.name.startswith("vop3") else 0
        for opcode in range(each.count):
            for operands in each.operands:
                plain = each.bits | opcode << each.shift | operands
                yield plain
                for _ in range(-(-tries // len(each.operands))):
                    encoding = plain
                    if each.name.startswith("vop") and generator.random() < 0.3:
                        marker = generator.choice([233, 249, 250, 255])
                        encoding = encoding & ~(511 << first_source) | marker << first_source
                    for _ in range(generator.randrange(2, 10)):
                        encoding |= 1 << generator.randrange(96) & free
                    if not crashes_llvm(isa, each.name, encoding):
                        yield encoding


def assembled(chip, lines):
    """The lines that the assembler accepts, with its encodings: the disassembler also prints impossible operands."""
    text = "".join(line.split(";")[0] + "\n" for line in lines if line and "/*" not in line)
    features = [] if chip.startswith("gfx9") else ["-mattr=+real-true16"]
    command = ["llvm-mc-22", "-show-encoding", "-triple=amdgcn", f"-mcpu={chip}", *features]
    listing = subprocess.run(command, input=text, capture_output=True, text=True).stdout
    for line, encoding in re.findall(r"\t(.*?) *; encoding: \[([0-9a-fx,]+)\]", listing):
        yield line, bytes(int(byte, 16) for byte in encoding.split(","))


def disagreement(chip, text, encoding):
    name = amdgcn_opcodes.mnemonic(text.split("::")[0])
    ours = amdgcn.describe(chip, int.from_bytes(encoding, "little"), amdgcn.native_wave_size(chip))
    if NOT_EMULATED.search(name):
        return ours[-1] not in ("unsupported", "illegal") and f"{text} is listed as not emulated"
    if ours[-1] in ("illegal", "unsupported"):
        return not REFUSED.search(text) and f"{text} is {ours[-1]}"
    if ours[:2] != [name, str(len(encoding))]:
        return f"{text} of {len(encoding)} bytes is decoded as {ours[:2]}"
    expected, actual = registers_in(text.split(maxsplit=1)[-1]), set(ours[2:])
    missed = not OPERANDS_UNUSED.search(name) and expected - actual - IMPLICIT
    return (missed or actual - expected - IMPLICIT) and f"{text} uses {sorted(actual)}"


@pytest.mark.parametrize(
    ("isa", "tries"),
    [
        ("rdna3", 4),
        *(pytest.param(isa, 4, marks=pytest.mark.slow) for isa in ("rdna4", "cdna3", "cdna4")),
        *(pytest.param(isa, 100, marks=pytest.mark.release) for isa in amdgcn_opcodes.CHIPS),
    ],
)
def test_names_sizes_and_registers_agree_with_llvm(isa, tries):
    chip = amdgcn_opcodes.CHIPS[isa]
    valid = list(assembled(chip, amdgcn_opcodes.disassemble(chip, list(encodings(isa, tries)))))
    assert len({text.split()[0] for text, _ in valid}) > 1000
    problems = {text.split()[0]: found for text, encoding in valid if (found := disagreement(chip, text, encoding))}
    assert not problems, "\n".join(problems.values())


@pytest.mark.parametrize("chip", amdgcn.CHIPS)
def test_random_bytes_never_crash_the_decoder(chip):
    generator = random.Random(chip)
    outcomes = {amdgcn.describe(chip, generator.getrandbits(128), 64)[-1] for _ in range(20000)}
    assert {"illegal", "unsupported", "v1"} <= outcomes


@pytest.mark.slow
def test_the_opcode_table_is_what_llvm_gives():
    assert amdgcn_opcodes.OUTPUT.read_text() == amdgcn_opcodes.source()
