"""Each arithmetic instruction, which NVIDIA's assembler must also accept, against an exact reference."""

import math
import random

import numpy as np
import ptx
import pytest
from ptx_reference import GROUPS, LAYOUTS, decode, width

# The last warp is not full.
THREADS = 112
SLOTS = 5


def interesting_bits(generator, kind):
    element, _, count = kind.partition("x")
    if count:
        return sum(interesting_bits(generator, element) << shift for shift in range(0, width(kind), width(element)))
    if kind == "pred":
        return generator.getrandbits(1)
    bits = width(kind)
    if kind not in LAYOUTS:
        near_power = 2 ** generator.choice([0, 7, 15, 24, bits - 1, generator.randrange(bits)]) + generator.randint(
            -2, 2
        )
        choices = [generator.getrandbits(bits), generator.randrange(70), near_power, -near_power]
        return generator.choice(choices) % 2**bits
    exponent_bits, fraction_bits = LAYOUTS[kind]
    top = 2**exponent_bits - 1
    near_one = [top // 2 + generator.randint(-spread, spread) for spread in (1, 1, 3, 7, min(top // 2, 66))]
    exponent = generator.choice([0, 0, 1, top - 1, top, generator.randint(0, top), *near_one, *near_one])
    dropped = generator.randrange(fraction_bits)
    fraction = generator.choice([0, -1, *(generator.getrandbits(fraction_bits) << shift for shift in (0, 0, dropped))])
    return generator.getrandbits(1) << (bits - 1) | exponent << fraction_bits | fraction % 2**fraction_bits


def case_text(index, instruction, kinds):
    names = [f"v{slot}" for slot in range(len(kinds))]
    lines = ["{ .reg .b32 _0;"]
    for slot, (name, kind) in enumerate(zip(names, kinds, strict=True)):
        address = f"[in + {8 * THREADS * (SLOTS * index + slot)}]"
        size = "pred" if kind == "pred" else f"b{max(width(kind), 16)}"
        lines.append(f".reg .{size} {name};")
        if slot and kind == "pred":
            lines.append(f"ld.global.b32 _0, {address}; setp.ne.b32 {name}, _0, 0;")
        elif slot:
            lines.append(f"ld.global.{size} {name}, {address};")
    lines.append(instruction.format(*names) + ";" if " " in instruction else f"{instruction} {', '.join(names)};")
    address = f"[out + {8 * THREADS * index}]"
    if kinds[0] == "pred":
        return "\n".join([*lines, f"selp.b32 _0, 1, 0, v0; st.global.b32 {address}, _0; }}"])
    return "\n".join([*lines, f"st.global.b{max(width(kinds[0]), 16)} {address}, v0; }}"])


def kernel_text(cases):
    body = "\n".join(case_text(index, instruction, kinds) for index, (instruction, kinds, _) in enumerate(cases))
    return f""".version 8.5
.target sm_90
.address_size 64
.visible .entry cases(.param .u64 inputs, .param .u64 outputs) {{
.reg .b64 in, out; .reg .b32 thread;
ld.param.u64 in, [inputs]; ld.param.u64 out, [outputs]; mov.u32 thread, %tid.x;
mad.wide.u32 in, thread, 8, in; mad.wide.u32 out, thread, 8, out;
{body}
}}
"""


def inputs_for(cases, generator):
    inputs = np.zeros((len(cases), SLOTS, THREADS), np.uint64)
    for index, (_, kinds, _) in enumerate(cases):
        for slot, kind in enumerate(kinds[1:], 1):
            inputs[index, slot] = np.array([interesting_bits(generator, kind) for _ in range(THREADS)], np.uint64)
        if len(kinds) > 2 and kinds[1] == kinds[2]:
            inputs[index, 2, ::9] = inputs[index, 1, ::9]
    return inputs


def values(bits, kind):
    element, _, count = kind.partition("x")
    if kind == "pred":
        return [bool(bits)]
    return [decode(bits >> (index * width(element)), element) for index in range(int(count or 1))]


def is_same(actual, expected, kind):
    element = kind.partition("x")[0]
    if element in LAYOUTS:
        return repr(actual) == repr(float(expected)) or (math.isnan(actual) and math.isnan(expected))
    # None stands for a result that the ISA leaves open.
    return expected is None or actual == (expected if kind == "pred" else decode(expected, element))


@pytest.mark.parametrize("portable", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize("group", GROUPS)
def test_instructions(baregpu, tmp_path, monkeypatch, group, portable):
    if portable:
        monkeypatch.setenv("BAREGPU_PORTABLE", "1")
    cases, generator = list(GROUPS[group]()), random.Random(portable)
    inputs = inputs_for(cases, generator)
    (program := tmp_path / "cases.ptx").write_text(kernel_text(cases))
    outputs = ptx.run(
        baregpu, program, "cases", 1, THREADS, inputs, ptx.Output("u8", len(cases), THREADS), chip="gh100"
    )

    wrong = {}
    for (instruction, kinds, compute), sources, results in zip(cases, inputs, outputs, strict=True):
        for bits, result in zip(sources[1:].T.tolist(), results.tolist(), strict=True):
            operands = list(zip(*map(values, bits, kinds[1:]), strict=True))
            expected = [compute(*each) for each in operands]
            expected = expected[0] if isinstance(expected[0], tuple) else expected
            actual = values(result, kinds[0])
            if not all(is_same(*pair, kinds[0]) for pair in zip(actual, expected, strict=True)):
                wrong[instruction] = f"{operands} gave {actual}, not {expected}"
    assert not wrong, "\n".join(f"{instruction}: {text}" for instruction, text in wrong.items())
