"""Compares two boots of an NVIDIA mock, from the accesses and messages that it logs."""

import itertools
import re
from collections import Counter
from pathlib import Path

TABLES = Path(__file__).parents[2] / "hw/nv"
LINE = re.compile(r"mock (?:BAR0|GSP): (\w+) ?(.*)")
CONSTANT = re.compile(r"std::uint32_t (\w+) = (\w+);")
INDEXED = re.compile(r"std::uint32_t (\w+)\(std::uint32_t i\) .*?\(\((0x\w+) ?\+")
FALCONS = {0x110000: "gsp", 0x840000: "sec2"}
# Where each group of registers lies in a falcon.
FALCON_PARTS = {"PFALCON_FALCON_": 0, "PFALCON_FBIF_": 0x600, "PFALCON2_FALCON_": 0x1000, "PRISCV_RISCV_": 0x1000}


def names_in(table, pattern):
    """By value. A register comes before the values of its fields, whose names start with its own."""
    text = (TABLES / f"{table}.hpp").read_text()
    constants = dict.fromkeys(CONSTANT.findall(text) + INDEXED.findall(text))
    fields = tuple(f"{name}_" for name in re.findall(r"Bits (\w+)\{", text))
    names = {}
    for name, value in constants:
        if (found := re.fullmatch(pattern, name)) and not name.startswith(fields) and "__" not in name:
            names.setdefault(int(value, 0), found[1])
    return names


def register_names():
    names = names_in("registers", r"NV_(P\w+)")
    names |= {0xB80000 + offset: name for offset, name in names_in("registers", r"NV_VIRTUAL_FUNCTION_(\w+)").items()}
    names |= names_in("falcon", r"NV_P(?:GSP|SEC)_(?:FALCON_)?(ENGINE|QUEUE_HEAD)")
    for base, (prefix, part) in itertools.product(FALCONS, FALCON_PARTS.items()):
        names |= {base + part + offset: name for offset, name in names_in("falcon", f"NV_{prefix}(\\w+)").items()}
    return names


REGISTERS = register_names()
MESSAGES = {
    "rpc": names_in("gsp", r"NV_VGPU_MSG_FUNCTION_(\w+)"),
    "alloc": names_in("rm", r"(NV01_\w+|NV20_\w+|GT200_\w+|[A-Z]+_[A-Z_]+_[AB])"),
    "control": names_in("rm", r"NV\w{4}_CTRL_CMD_(\w+)"),
}


class Boot:
    """What a driver did: the last value that it wrote to each register, and its messages in order.

    A falcon's registers are used again for each program, so they are noted each time that one has run.
    """

    def __init__(self, log):
        self.written = {}
        self.messages = []
        falcon_registers = {}
        for kind, rest in LINE.findall(log):
            if kind == "write":
                address, value = (int(number, 0) for number in rest.split())
                name = REGISTERS.get(address, f"{address:#x}")
                if falcon := FALCONS.get(address & ~0x3FFF):
                    falcon_registers[f"{falcon} {name}"] = value
                else:
                    self.written[name] = value
            elif kind in MESSAGES:
                name = MESSAGES[kind].get(int(rest, 0), rest)
                # What these carry has a line of its own.
                if name not in ("GSP_RM_ALLOC", "GSP_RM_CONTROL"):
                    self.messages.append(f"{kind} {name}")
            elif kind in ("ran", "registry"):
                self.messages.append(f"{kind} {rest}")
            if kind == "ran":
                self.written |= {f"{rest}: {name}": value for name, value in falcon_registers.items()}
                falcon_registers = {}
        self.written |= {f"running: {name}": value for name, value in falcon_registers.items()}


def up_to_shutdown(log):
    """Our boot ends with a first command on each queue. What follows that is the shutdown."""
    return log[: log.index("\n", log.rindex("mock BAR0: write 0xbb0090 "))]


def register_differences(ours, theirs):
    for name in ours.written.keys() | theirs.written.keys():
        mine, other = ours.written.get(name), theirs.written.get(name)
        if mine is None:
            yield f"{name} only theirs={other:#x}"
        elif other is None:
            yield f"{name} only ours={mine:#x}"
        elif mine != other:
            yield f"{name} ours={mine:#x} theirs={other:#x}"


def message_differences(ours, theirs):
    """Messages that the drivers send a different number of times, and each pair first sent in opposite orders."""
    mine, other = Counter(ours.messages), Counter(theirs.messages)
    for message in mine | other:
        if mine[message] != other[message]:
            yield f"{message} ours={mine[message]} theirs={other[message]}"
    for first, second in itertools.combinations([message for message in mine if message in other], 2):
        if theirs.messages.index(first) > theirs.messages.index(second):
            yield f"order: {first} < {second}"


def differences(ours, theirs):
    return sorted({*register_differences(ours, theirs), *message_differences(ours, theirs)})
