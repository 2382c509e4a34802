"""WMMA and MFMA against NumPy. Where each element lies is worked out from the register and lane, as AMD's matrix
instruction calculator prints it; the emulator goes the other way."""

import re

import amdgcn
import numpy as np
import pytest
from conftest import ROOT

# Exponent bits, fraction bits and bias. gfx942's 8-bit formats have a bias one larger.
SMALL_FLOATS = {"fp8": (4, 3, 7), "bf8": (5, 2, 15), "fp6": (2, 3, 1), "bf6": (3, 2, 3), "fp4": (2, 1, 1)}
SMALL_FLOATS |= {
    "f16": (5, 10, 15),
    "bf16": (8, 7, 127),
    "f32": (8, 23, 127),
    "xf32": (8, 23, 127),
    "f64": (11, 52, 1023),
}


def bits_in(kind):
    return int(re.search(r"\d+", kind)[0])


def encode(value, kind, chip):
    """Small whole numbers, which every format holds exactly."""
    if kind not in SMALL_FLOATS or value == 0:
        return value % 2 ** bits_in(kind)
    exponent_bits, fraction_bits, bias = SMALL_FLOATS[kind]
    bias += chip == "gfx942" and kind in ("fp8", "bf8")
    exponent = abs(value).bit_length() - 1
    fraction = (abs(value) << fraction_bits >> exponent) - (1 << fraction_bits)
    return ((value < 0) << exponent_bits | exponent + bias) << fraction_bits | fraction


def input_coordinates(chip, shape, bits, lane, element):
    """The block, the row of A or column of B, and k."""
    size, depth, blocks = shape
    group = lane // 16
    if chip == "gfx1100":
        return 0, lane % 16, element
    if chip == "gfx1200" and bits == 16:
        return 0, lane % 16, 8 * (element // 4) + 4 * group + element % 4
    if chip == "gfx1200":
        quarter = depth // 4 * (group // 2) if depth * bits == 128 else 0
        return 0, lane % 16, depth // 2 * (group % 2) + quarter + element
    return lane // size % blocks, lane % size, depth * size * blocks // 64 * (lane // (size * blocks)) + element


def output_coordinates(chip, wave_size, shape, bits, lane, element):
    """The block, the row and the column."""
    size, _, blocks = shape
    if chip == "gfx1100":
        return 0, wave_size // 16 * element + lane // 16, lane % 16
    if chip == "gfx1200":
        return 0, 8 * (lane // 16 % 2) + 4 * (lane // 32) + element, lane % 16
    if bits == 64:
        return lane // 4 % blocks, 4 * element + lane // 16, lane % size
    if size == 4:
        return lane // 4, element, lane % 4
    rows = 8 * (element // 4) % 32 if size == 32 else 0
    return element // (size * size // 64), rows + 4 * (lane // size) + element % 4, lane % size


def registers_for(matrix, kind, chip, wave_size, elements, pitch, coordinates):
    """One line of dwords for each lane."""
    lanes = [
        sum(encode(int(matrix[coordinates(lane, each)]), kind, chip) << each * pitch for each in range(elements))
        for lane in range(wave_size)
    ]
    size = -(-elements * pitch // 32) * 4
    return np.frombuffer(b"".join(lane.to_bytes(size, "little") for lane in lanes), np.uint32).reshape(wave_size, -1)


def run_instruction(chip, wave_size, name, a, b, c, suffix, indices=None):
    accumulator = "a" if chip.startswith("gfx9") else "v"
    load, store = (
        ("global_load_dword", "global_store_dword") if accumulator == "a" else ("global_load_b32", "global_store_b32")
    )
    # As block scales, byte 0 of v2 is 8 and byte 1 of v3 is a half.
    lines, operands = ["v_mov_b32 v2, 130", "v_mov_b32 v3, 126 << 8"], []
    for index, (file, values) in enumerate(zip(["v", "v", accumulator], (a, b, c), strict=True)):
        first, count = 32 * (index + 1), values.shape[1]
        lines.append(f"v_mul_u32_u24 v1, {4 * count}, v0")
        lines += [
            f"{load} {file}{first + at}, v1, s[{2 * index}:{2 * index + 1}] offset:{4 * at}" for at in range(count)
        ]
        operands.append(f"{file}[{first}:{first + count - 1}]")
    if indices is not None:
        lines += ["v_lshlrev_b32 v4, 2, v0", f"{load} v4, v4, s[6:7]"]
    third = operands[2] if indices is None else "v4"
    lines += ["s_waitcnt 0", f"{name} {operands[2]}, {operands[0]}, {operands[1]}, {third} {suffix}"]
    lines += [f"{store} v1, {accumulator}{96 + at}, s[4:5] offset:{4 * at}" for at in range(c.shape[1])]
    result = c.copy()
    code = amdgcn.assemble(chip, "\n".join([*lines, "s_endpgm"]), wave_size)
    assert amdgcn.run(chip, code, [a, b, result, c if indices is None else indices], wave_size=wave_size) == [
        "finished"
    ]
    return result


def check(chip, wave_size, name, kinds=None, suffix="", factor=1):
    pattern = r"_(\w+?)_(\d+)x\d+x(\d+)_(?:(\d+)b_)?([a-z0-9]+)(?:_(\w+))?$"
    result, size, depth, blocks, first, second = re.search(
        pattern, name.split("ma", 1)[1].replace("_scale", "")
    ).groups()
    shape = size, depth, blocks = int(size), int(depth), int(blocks or 1)
    generator = np.random.default_rng(depth)
    a, b = generator.integers(-3, 4, (2, blocks, size, depth))
    c = generator.integers(-9, 10, (blocks, size, size))

    def inputs(matrix, kind):
        bits = bits_in(kind)
        elements = depth if chip == "gfx1100" else max(size * depth * blocks // wave_size, 32 // bits)

        def coordinates(lane, element):
            if first == "f8f6f4" and bits == 8:
                return 0, lane % size, 16 * (lane // size) + element % 16 + depth // 2 * (element // 16)
            return input_coordinates(chip, shape, bits, lane, element)

        return registers_for(matrix, kind, chip, wave_size, elements, bits, coordinates)

    def outputs(matrix):
        bits = bits_in(result)
        return registers_for(
            *(matrix, result, chip, wave_size, size * size * blocks // wave_size, 32 if chip == "gfx1100" else bits),
            lambda lane, element: output_coordinates(chip, wave_size, shape, bits, lane, element),
        )

    kinds = kinds or (first, second or first)
    suffix += "neg_lo:[1,1,0]" if "_iu" in name else ""
    actual = run_instruction(chip, wave_size, name, inputs(a, kinds[0]), inputs(b, kinds[1]), outputs(c), suffix)
    np.testing.assert_array_equal(actual, outputs(factor * a @ b.transpose(0, 2, 1) + c), err_msg=name)


@pytest.mark.parametrize(
    ("chip", "wave_size"), [*((chip, 64) for chip in amdgcn.CHIPS), ("gfx1100", 32), ("gfx1200", 32)]
)
def test_every_dense_matrix_instruction(chip, wave_size):
    table = (ROOT / "mock/amdgcn/opcodes.cpp").read_text().split('R"(')[1 + amdgcn.CHIPS.index(chip)]
    names = re.findall(r"\bv_(?:wmma|mfma)_\w+?_\d+x\w+", table)
    assert len(names) >= 6
    for name in names:
        check(chip, wave_size, name, ("fp8", "fp8") if name.endswith("f8f6f4") else None)


@pytest.mark.parametrize("shape", ["16x16x128", "32x32x64"])
def test_mixed_formats_and_block_scales(shape):
    check("gfx950", 64, f"v_mfma_f32_{shape}_f8f6f4", ("bf8", "fp6"), "cbsz:1 blgp:2")
    scales = ", v2, v3 op_sel:[0,1,0] op_sel_hi:[0,0,0] cbsz:4 blgp:3"
    check("gfx950", 64, f"v_mfma_scale_f32_{shape}_f8f6f4", ("fp4", "bf6"), scales, factor=4)


@pytest.mark.parametrize(
    ("chip", "name", "suffix"),
    [("gfx1200", "v_swmmac_f32_16x16x32_f16", "index_key:1"), ("gfx942", "v_smfmac_f32_16x16x32_f16", "abid:2")],
)
def test_sparse_matrices(chip, name, suffix):
    wave_size, shape = amdgcn.native_wave_size(chip), (16, 32, 1)
    generator = np.random.default_rng(1)
    a, b = generator.integers(1, 4, (2, 1, 16, 32))
    kept = np.sort(generator.random((16, 8, 4)).argsort()[..., :2])
    a *= (kept[..., None] == np.arange(4)).any(axis=2).reshape(a.shape)

    def dense(lane, element):
        return 0, lane % 16, 16 * (element // 8) + 8 * (lane // 16) + element % 8

    def choice(lane, element):
        return kept[lane % 16, dense(lane, element // 2 * 4)[2] // 4, element % 2]

    def sparse(lane, element):
        return dense(lane, element // 2 * 4 + choice(lane, element))

    def outputs(matrix):
        def coordinates(lane, element):
            return output_coordinates(chip, wave_size, shape, 32, lane, element)

        return registers_for(matrix, "f32", chip, wave_size, 256 // wave_size, 32, coordinates)

    count = 256 // wave_size
    indices = [sum(choice(lane, each) << 16 + 2 * each for each in range(count)) for lane in range(wave_size)]
    actual = run_instruction(
        *(chip, wave_size, name, registers_for(a, "f16", chip, wave_size, count, 16, sparse)),
        *(registers_for(b, "f16", chip, wave_size, 2 * count, 16, dense), outputs(b[..., :16]), suffix),
        indices=np.array(indices, np.uint32),
    )
    np.testing.assert_array_equal(actual, outputs(a @ b.transpose(0, 2, 1) + b[..., :16]))
