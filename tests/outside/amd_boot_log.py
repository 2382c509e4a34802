"""Compares two boots of an AMD mock, from the accesses that it logs."""

import itertools
import re
from collections import Counter

ACCESS = re.compile(r"access: (\w+) (.*)")
ADDRESS_MESSAGES = ("SetDriverDramAddrHigh", "SetDriverDramAddrLow")
# What passes through these is compared as messages, or as the registers that it reaches.
MAILBOXES_AND_PORTS = {
    *(f"{prefix}_SMN_C2PMSG_67" for prefix in ("MP0", "MPASP")),
    *(f"MP1_SMN_C2PMSG_{number}" for number in (66, 82)),
    *(f"BIF_BX_PF0_RSMU_{name}" for name in ("INDEX", "DATA")),
    *(f"BIF_BX0_PCIE_{name}" for name in ("INDEX2", "INDEX2_HI", "DATA2")),
}


class Boot:
    """What a driver did: the last value that it wrote to each register, and its messages in order."""

    def __init__(self, log):
        self.written = {}
        self.found = {}
        self.messages = []
        for kind, rest in ACCESS.findall(log):
            if kind in ("read", "write"):
                self._note_access(kind, *rest.split())
            elif kind in ("psp", "smu"):
                name = rest.split()[0]
                self.messages.append(f"{kind} {name if name in ADDRESS_MESSAGES else rest}")

    def _note_access(self, kind, block, register, value, *fields):
        contents = {name: int(number, 0) for name, number in (field.split("=") for field in fields)}
        # Each driver sets up one compute queue, and any will do.
        if register.startswith(("CP_HQD_", "CP_MQD_")):
            register = register.split("[")[0]
        entry = (int(value, 0), contents)
        if register in MAILBOXES_AND_PORTS:
            return
        if kind == "write":
            self.written[block, register] = entry
        elif (block, register) not in self.written:
            self.found.setdefault((block, register), entry)


def up_to_shutdown(log):
    """Our boot ends by marking the card as ours. What follows that is the shutdown."""
    return log[: log.index("\n", log.rindex("write gc.0 SCRATCH_REG7"))]


def register_differences(ours, theirs):
    """Lines like "gc CP_HQD_QUANTUM.QUANTUM_EN ours=0x1 theirs=0x0", the same for every instance and bank."""
    for key in ours.written.keys() | theirs.written.keys():
        name = f"{key[0].split('.')[0]} {key[1].split('[')[0]}"
        # A register that one driver leaves alone keeps the value that the other found there.
        untouched = ours.found.get(key) or theirs.found.get(key)
        mine, other = ours.written.get(key, untouched), theirs.written.get(key, untouched)
        if mine is None or other is None:
            yield f"{name} only {'ours' if mine else 'theirs'}={(mine or other)[0]:#x}"
            continue
        if mine[0] == other[0]:
            continue
        fields = [field for field in mine[1].keys() | other[1].keys() if mine[1].get(field) != other[1].get(field)]
        for field in fields:
            yield f"{name}.{field} ours={mine[1].get(field, 0):#x} theirs={other[1].get(field, 0):#x}"
        if not fields:
            yield f"{name} ours={mine[0]:#x} theirs={other[0]:#x}"


def message_differences(ours, theirs):
    """Messages that one driver sends more often, and each pair that the two send in opposite orders."""
    for who, more, fewer in (("ours", ours, theirs), ("theirs", theirs, ours)):
        for message in Counter(more.messages) - Counter(fewer.messages):
            yield f"{message} only {who}"
    common = [message for message in dict.fromkeys(ours.messages) if message in theirs.messages]
    for first, second in itertools.combinations(common, 2):
        if theirs.messages.index(first) > theirs.messages.index(second):
            yield f"order: {first} < {second}"


def differences(ours, theirs):
    return sorted({*register_differences(ours, theirs), *message_differences(ours, theirs)})
