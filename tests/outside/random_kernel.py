"""Writes kernels of random arithmetic whose every result C defines, so that a GPU must match the host exactly."""

import random

INTEGERS = ["i8", "u8", "i16", "u16", "i32", "u32", "i32", "u32", "i64", "u64"]
FLOATS = ["f16", "f32", "f32", "f64"]
PRELUDE = """#include "portable.h"
#define MIN __builtin_elementwise_min
#define MAX __builtin_elementwise_max
// The sign and payload of a NaN are the machine's own.
#define FLOAT_BITS(x) ((x) != (x) ? 1 : __builtin_bit_cast(u64, (f64)(x)))
"""


def integer_expression(generator, kind, a, b, c):
    bits = int(kind[1:])
    shift = generator.choice([f"({b} & {bits - 1})", str(generator.randrange(bits))])
    unsigned = f"(u{bits})"
    return generator.choice(
        [
            *(f"{a} {operator} {b}" for operator in "+-*&|^"),
            *(f"({a} {first} {b}) {second} {c}" for first, second in ["*+", "++", "&|", "^+", "^^", "||", "-*", "&^"]),
            f"{a} >> {shift}",
            f"({unsigned}{a} << {shift}) {generator.choice('+|')} {c}",
            f"({a} >> {shift}) & {2 ** generator.randrange(1, bits) - 1}",
            f"({a} & {b}) | (~{a} & {c})",
            f"{a} {generator.choice('/%')} ({kind})(({b} | 2) & ~1)",
            f"{a} {generator.choice('/%')} {generator.randrange(2, 100)}",
            f"{generator.choice(['MIN', 'MAX'])}({generator.choice(['MIN', 'MAX'])}({a}, {b}), {c})",
            f"__builtin_elementwise_{generator.choice(['add', 'sub'])}_sat({a}, {b})",
            f"{a} < 0 ? -{a} : {a}",
            f"{a} > {b} ? {a} - {b} : {b} - {a}",
            f"__builtin_{generator.choice(['clzg', 'ctzg'])}({unsigned}{a}, {bits})",
            f"__builtin_popcountg({unsigned}{a}) + {b}",
            f"__builtin_bitreverse{bits}({a})",
            f"__builtin_rotateleft{bits}({a}, {shift})",
            # clang 22 miscompiles the 64-bit form of this for AMD at -O0.
            f"__builtin_bswap{min(max(bits, 16), 32)}({a})",
            f"((__int128){a} * {b}) >> {bits}" if kind != "u64" else f"((unsigned __int128){a} * {b}) >> 64",
            # And with a 64-bit product, it drops the first mask here.
            f"(u32)({a} & 0xffffff) * (u32)({b} & 0xffff) + {c}",
        ]
    )


def float_expression(generator, kind, a, b, c):
    suffix = {"f16": "f16", "f32": "f", "f64": ""}[kind]
    # Which zero is the smaller is open, so both become positive.
    return generator.choice(
        [
            *(f"{a} {operator} {b}" for operator in "+-*+-*/"),
            f"__builtin_fma{suffix}({a}, {b}, -{c})" if kind != "f16" else f"-{a} * {c}",
            f"__builtin_fabs{suffix}({a}) * -{b}",
            f"__builtin_copysign{suffix}({a}, {b} == {b} ? {b} : 0)",
            f"__builtin_{generator.choice(['floor', 'ceil', 'trunc', 'rint', 'round', 'sqrt'])}{suffix}({a})",
            f"__builtin_fmin{suffix}(__builtin_fmax{suffix}({a}, {b}), {c}) + 0",
            f"__builtin_fmin{suffix}(__builtin_fmax{suffix}({a} * {b}, 0), 1) + 0",
            f"__builtin_ldexp{suffix}({a}, (i32)(n >> {generator.randrange(24)} & 15) - 8)",
            f"__builtin_{generator.choice(['isnan', 'isinf', 'isnormal', 'isfinite'])}({a}) ? {b} : {c}",
        ]
    )


def vector_expression(generator, kind, a, b, c):
    vector = f"(VECTOR({kind}, 2))"
    x, y = f"{vector}{{{a}, {b}}}", f"{vector}{{{generator.choice([b, c])}, {generator.choice([a, c])}}}"
    first, second = generator.choice("+-*"), generator.choice("+-*")
    return f"({{ __auto_type v = ({x} {first} {y}).yx {second} {x}; v.x - v.y; }})"


def random_kernel(seed, statements=160):
    """Values that come from `n` or the workgroup's number are uniform, and so exercise the scalar unit."""
    generator = random.Random(seed)
    values = {(kind, uniform): [] for kind in INTEGERS + FLOATS for uniform in (False, True)}
    lines = []

    def define(kind, uniform, expression):
        name = f"v{len(lines)}"
        result = f"FLOAT_BITS({name})" if kind in FLOATS else name
        lines.append(f"const {kind} {name} = {expression}; out[{len(lines)} * 192 + INDEX(x)] = {result};")
        values[kind, uniform].append(name)

    def pick(kind, uniform):
        if generator.random() < 0.15:
            constants = (
                ["0.5", "1", "-2", "4", "0.3", "100"] if kind in FLOATS else ["1", "-1", "7", "64", "-16", "1000003"]
            )
            return f"(({kind}){generator.choice(constants)})"
        return generator.choice(values[kind, uniform or generator.random() < 0.2])

    for index, (kind, uniform) in enumerate(list(values) * 3):
        bits = f"a[{index * 192} + {'GROUP(x)' if uniform else 'INDEX(x)'}]"
        define(kind, uniform, f"(f32)(i16){bits} / 512" if kind in FLOATS else bits)
    for _ in range(statements):
        kind, other = generator.choices(INTEGERS + FLOATS * 2, k=2)
        uniform = generator.random() < 0.3
        a, b, c = (pick(kind, uniform) for _ in range(3))
        x, y = pick(other, uniform), pick(other, uniform)
        comparison = f"{x} {generator.choice(['<', '<=', '>', '>=', '==', '!='])} {y}"
        arithmetic = (float_expression if kind in FLOATS else integer_expression)(generator, kind, a, b, c)
        conversion = f"{x} > 0 && {x} < 127 ? {x} : 0" if other in FLOATS and kind in INTEGERS else x
        if kind == "f16" and other in ("f64", "i64", "u64"):
            conversion = f"(i16)({x} > 0 && {x} < 9999 ? {x} : 0)"
        loop = f"({{ {kind} s = {a}; for (u32 i = {pick('u8', uniform)} % 5; i > 0; --i) s = s * {b} + {c}; s; }})"
        choices = [
            arithmetic,
            f"{comparison} ? {a} : {b}",
            conversion,
            vector_expression(generator, kind, a, b, c),
            loop,
        ]
        define(kind, uniform, generator.choices(choices, weights=[12, 3, 3, 2, 1])[0])
    return PRELUDE + "KERNEL(random_kernel, u64, u64) {\n" + "\n".join(lines) + "\n}\n"
