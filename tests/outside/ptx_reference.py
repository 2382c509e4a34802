"""What PTX's arithmetic instructions yield, in exact arithmetic.

Each case is the instruction, the types of its result and sources, and a function of the sources' values. Floats are
Fractions, or Python floats where they are zero, infinite or NaN.
"""

import itertools
import math
import operator
from fractions import Fraction

LAYOUTS = {"f16": (5, 10), "bf16": (8, 7), "f32": (8, 23), "f64": (11, 52), "tf32": (8, 10)}
LAYOUTS |= {"e4m3": (4, 3), "e5m2": (5, 2)}
ROUNDINGS = ["rn", "rz", "rm", "rp"]
INTEGERS = ["s16", "u16", "s32", "u32", "s64", "u64"]
FLOATS = ["f16", "bf16", "f32", "f64"]


def width(kind):
    element, _, count = kind.partition("x")
    return int(count or 1) * (8 if element[0] == "e" else int(element.lstrip("subft")))


def signed(value, bits):
    return (value + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)


def clamp(value, kind):
    bits = width(kind)
    return (
        max(-(2 ** (bits - 1)), min(value, 2 ** (bits - 1) - 1)) if kind[0] == "s" else max(0, min(value, 2**bits - 1))
    )


def decode(bits, kind):
    if kind not in LAYOUTS:
        return signed(bits, width(kind)) if kind[0] == "s" else bits % 2 ** width(kind)
    exponent_bits, fraction_bits = LAYOUTS[kind]
    sign = -1 if bits >> (exponent_bits + fraction_bits) & 1 else 1
    field, fraction = divmod(bits % 2 ** (exponent_bits + fraction_bits), 2**fraction_bits)
    if field == 2**exponent_bits - 1 and (kind != "e4m3" or fraction == 7):
        return math.copysign(math.nan if fraction else math.inf, sign)
    significand = fraction + (2**fraction_bits if field else 0)
    return sign * math.ldexp(significand, max(field, 1) + 1 - 2 ** (exponent_bits - 1) - fraction_bits)


def to_integer(value, rounding):
    away = {"rna": lambda x: int(x + (Fraction(1, 2) if x > 0 else -Fraction(1, 2)))}
    return ({"rn": round, "rz": math.trunc, "rm": math.floor, "rp": math.ceil} | away)[rounding](value)


def rounded(value, kind, rounding="rn", finite=False):
    """The float of this kind that an exact value rounds to."""
    exponent_bits, fraction_bits = LAYOUTS[kind]
    bias = 2 ** (exponent_bits - 1) - 1
    largest = 448.0 if kind == "e4m3" else math.ldexp(2 - 2.0**-fraction_bits, bias)
    if isinstance(value, float) and (value == 0 or not math.isfinite(value)):
        return math.copysign(largest, value) if finite and math.isinf(value) else value
    value, sign = Fraction(value), -1 if value < 0 else 1
    exponent = abs(value.numerator).bit_length() - value.denominator.bit_length()
    exponent -= abs(value) < Fraction(2) ** exponent
    unit = Fraction(2) ** (max(exponent, 1 - bias) - fraction_bits)
    magnitude = abs(to_integer(value / unit, rounding)) * unit
    if magnitude > largest:
        overflows = rounding in ("rn", "rna", "rp" if sign > 0 else "rm") and not finite
        return sign * (math.inf if overflows else largest)
    return sign * float(magnitude)


def flushed(value, kind):
    return math.copysign(0, value) if abs(value) < 2.0 ** (2 - 2 ** (LAYOUTS[kind][0] - 1)) else value


def saturated(value):
    return min(value, 1.0) if value > 0 else 0.0


def exact_fma(a, b, c, rounding):
    if not all(map(math.isfinite, (a, b, c))):
        return c if math.isfinite(a) and math.isfinite(b) else a * b + c
    total = Fraction(a) * Fraction(b) + Fraction(c)
    signs = {math.copysign(1, a) * math.copysign(1, b), math.copysign(1, c)}
    return total or (-0.0 if signs == {-1} or (len(signs) == 2 and rounding == "rm") else 0.0)


def exact_divide(a, b, _):
    if b == 0:
        return a * math.copysign(math.inf, b)
    return Fraction(a) / Fraction(b) if a and math.isfinite(a) and math.isfinite(b) else a / b


def exact_root(a, _):
    if not 0 < a < math.inf:
        return math.nan if a < 0 else a
    scaled = int(Fraction(a) * 4**700)
    root = math.isqrt(scaled)
    return Fraction(2 * root + (root * root != scaled), 2**701)


ARITHMETIC = {
    "add": (2, lambda a, b, rounding: exact_fma(a, 1.0, b, rounding)),
    "sub": (2, lambda a, b, rounding: exact_fma(-1.0, b, a, rounding)),
    "mul": (2, lambda a, b, _: Fraction(a) * Fraction(b) if a and b and math.isfinite(a + 0 * b) else a * b),
    "fma": (3, exact_fma),
    "div": (2, exact_divide),
    "rcp": (1, lambda a, rounding: exact_divide(1.0, a, rounding)),
    "sqrt": (1, exact_root),
}


def arithmetic(name, rounding, modifiers, kind):
    count, exact = ARITHMETIC[name]
    element = kind.partition("x")[0]

    def compute(*values):
        flush = (lambda value: flushed(value, element)) if "ftz" in modifiers else (lambda value: value)
        result = flush(rounded(exact(*map(flush, values), rounding), element, rounding))
        return saturated(result) if "sat" in modifiers else 0.0 if "relu" in modifiers and result <= 0 else result

    return f"{name}.{rounding}{modifiers}.{kind}", [kind] * (count + 1), compute


def extreme(name, modifiers, kind):
    def compute(*values):
        numbers = [abs(value) if "abs" in modifiers else value for value in values if not math.isnan(value)]
        if len(numbers) < (2 if "NaN" in modifiers else 1):
            return math.nan
        result = {"min": min, "max": max}[name](numbers, key=lambda value: (value, math.copysign(1, value)))
        return result * math.copysign(1, values[0]) * math.copysign(1, values[1]) if "abs" in modifiers else result

    return f"{name}{modifiers}.{kind}", [kind] * 3, compute


def float_cases():
    for name, rounding, kind in itertools.product(ARITHMETIC, ROUNDINGS, ["f32", "f64"]):
        yield arithmetic(name, rounding, "", kind)
    for name in ARITHMETIC:
        yield arithmetic(name, "rn", ".ftz", "f32")
    for name, kind in itertools.product(["add", "sub", "mul", "fma"], ["f16", "f16x2", "bf16", "bf16x2", "f32"]):
        for modifiers in [""] if "bf" in kind else ["", ".ftz.sat"]:
            yield arithmetic(name, "rn", modifiers, kind)
    yield arithmetic("fma", "rn", ".relu", "bf16x2")
    for name, kind in itertools.product(["min", "max"], [*FLOATS, "f16x2"]):
        for modifiers in [""] if kind == "f64" else ["", ".NaN", ".xorsign.abs"]:
            yield extreme(name, modifiers, kind)
    for kind in [*FLOATS, "bf16x2"]:
        yield f"neg.{kind}", [kind] * 2, operator.neg
        yield f"abs.{kind}", [kind] * 2, abs
    yield "neg.ftz.f32", ["f32"] * 2, lambda a: -flushed(a, "f32")
    for kind in ["f32", "f64"]:
        yield f"copysign.{kind}", [kind] * 3, lambda a, b: math.copysign(b, a)
        yield f"testp.finite.{kind}", ["pred", kind], math.isfinite
        yield f"testp.notanumber.{kind}", ["pred", kind], math.isnan
    yield "testp.subnormal.f32", ["pred", "f32"], lambda a: 0 < abs(a) < 2.0**-126


def comparison_cases():
    def comparison(name, kind):
        test = getattr(operator, name[:2])
        return (
            f"setp.{name}.{kind}",
            ["pred", kind, kind],
            lambda a, b: test(a, b) if a == a and b == b else len(name) == 3,
        )

    for name, kind in itertools.product(["eq", "ne", "lt", "le", "gt", "ge"], INTEGERS + FLOATS):
        yield comparison(name, kind)
        if kind in FLOATS:
            yield comparison(name + "u", kind)
    yield "setp.nan.f32", ["pred", "f32", "f32"], lambda a, b: a != a or b != b
    yield "setp.num.f64", ["pred", "f64", "f64"], lambda a, b: a == a and b == b
    yield "setp.hs.xor.u32", ["pred", "u32", "u32", "pred"], lambda a, b, c: (a >= b) != c
    yield "set.lt.and.f32.s32", ["f32", "s32", "s32", "pred"], lambda a, b, c: float(a < b and c)
    yield "set.gt.u32.f64", ["u32", "f64", "f64"], lambda a, b: -(a > b)
    yield "set.le.f16x2.f16x2", ["f16x2"] * 3, lambda a, b: float(a <= b)
    yield "set.le.u32.f16x2", ["u16x2", "f16x2", "f16x2"], lambda a, b: -(a <= b)
    for kind in ["u16", "u32", "u64"]:
        yield f"selp.{kind}", [kind, kind, kind, "pred"], lambda a, b, c: a if c else b
        yield f"slct.{kind}.f32", [kind, kind, kind, "f32"], lambda a, b, c: a if c >= 0 else b


def quotient(a, b):
    return int(Fraction(a, b)) if b else None


def integer_cases_of(kind):
    bits, untyped = width(kind), "b" + kind[1:]
    binary = {"add": operator.add, "sub": operator.sub, "mul.lo": operator.mul, "min": min, "max": max, "div": quotient}
    binary |= {"mul.hi": lambda a, b: a * b >> bits, "rem": lambda a, b: a - b * quotient(a, b) if b else None}
    for name, compute in binary.items():
        yield f"{name}.{kind}", [kind] * 3, compute
    yield f"mad.lo.{kind}", [kind] * 4, lambda a, b, c: a * b + c
    yield f"mad.hi.{kind}", [kind] * 4, lambda a, b, c: (a * b >> bits) + c
    yield f"sad.{kind}", [kind] * 4, lambda a, b, c: abs(a - b) + c
    yield f"shr.{kind}", [kind, kind, "u32"], operator.rshift
    if bits < 64:
        wide = f"{kind[0]}{2 * bits}"
        yield f"mul.wide.{kind}", [wide, kind, kind], operator.mul
        yield f"mad.wide.{kind}", [wide, kind, kind, wide], lambda a, b, c: a * b + c
    if bits > 16:
        extend = signed if kind[0] == "s" else lambda value, length: value % 2**length
        yield f"bfe.{kind}", [kind, kind, "u32", "u32"], lambda a, b, c: c % 256 and extend(a >> b % 256, c % 256)
        yield f"bfind.{kind}", ["u32", kind], lambda a: max(a, ~a).bit_length() - 1
    if kind[0] == "s":
        yield f"neg.{kind}", [kind] * 2, operator.neg
        yield f"abs.{kind}", [kind] * 2, abs
        return
    for name, compute in {"and": operator.and_, "or": operator.or_, "xor": operator.xor}.items():
        yield f"{name}.{untyped}", [kind] * 3, compute
    yield f"not.{untyped}", [kind] * 2, operator.invert
    yield f"cnot.{untyped}", [kind] * 2, operator.not_
    yield f"shl.{untyped}", [kind, kind, "u32"], lambda a, b: a << min(b, 64)
    if bits > 16:
        yield f"popc.{untyped}", ["u32", kind], int.bit_count
        yield f"clz.{untyped}", ["u32", kind], lambda a: bits - a.bit_length()
        yield f"brev.{untyped}", [kind] * 2, lambda a: int(f"{a:0{bits}b}"[::-1], 2)
        yield f"bfi.{untyped}", [kind, kind, kind, "u32", "u32"], insert_field


def insert_field(a, b, start, length):
    mask = (2 ** (length % 256) - 1) << start % 256
    return b & ~mask | a << start % 256 & mask


def pieces(value, kind):
    return [decode(value >> shift, kind) for shift in range(0, 32, width(kind))]


def distance(a, b):
    return abs(a - b)


def permute(a, b, c):
    chosen = [(pieces(a, "u8") + pieces(b, "u8"))[selector & 7] for selector in pieces(c, "u4")[:4]]
    return sum((255 * (byte >> 7) if c >> (4 * at) & 8 else byte) << (8 * at) for at, byte in enumerate(chosen))


def integer_cases():
    for kind in INTEGERS:
        yield from integer_cases_of(kind)
    s32, u32 = ["s32"] * 4, ["u32"] * 4
    yield "add.sat.s32", s32[:3], lambda a, b: clamp(a + b, "s32")
    yield "sub.sat.s32", s32[:3], lambda a, b: clamp(a - b, "s32")
    yield "mad.hi.sat.s32", s32, lambda a, b, c: clamp((a * b >> 32) + c, "s32")
    yield "mul24.lo.s32", s32[:3], lambda a, b: signed(a, 24) * signed(b, 24)
    yield "mad24.hi.u32", u32, lambda a, b, c: (a % 2**24 * (b % 2**24) >> 16) + c
    yield "add.u16x2", ["u16x2"] * 3, operator.add
    yield "min.relu.s16x2", ["s16x2"] * 3, lambda a, b: max(min(a, b), 0)
    yield "dp4a.s32.u32", s32, lambda a, b, c: c + sum(map(operator.mul, pieces(a, "s8"), pieces(b, "u8")))
    yield "dp2a.hi.u32.s32", s32, lambda a, b, c: c + sum(map(operator.mul, pieces(a, "u16"), pieces(b, "s8")[2:]))
    yield "vabsdiff4.u32.u32.u32.add", u32, lambda a, b, c: c + sum(map(distance, pieces(a, "u8"), pieces(b, "u8")))
    yield "vadd2.s32.s32.u32.sat", ["s16x2", "s16x2", "u16x2", "u16x2"], lambda a, b, _: clamp(a + b, "s16")
    yield "vavrg4.u32.u32.u32", ["u8x4"] * 4, lambda a, b, _: (a + b + 1) // 2
    yield "vset2.s32.s32.le", ["s16x2"] * 4, lambda a, b, _: a <= b
    yield "vshr.u32.u32.u32.clamp.add", u32, lambda a, b, c: (a >> b) + c
    yield "shf.l.wrap.b32", u32, lambda a, b, c: (b << 32 | a) << c % 32 >> 32
    yield "shf.r.clamp.b32", u32, lambda a, b, c: (b << 32 | a) >> min(c, 32)
    yield "prmt.b32", u32, permute
    yield "prmt.b32.f4e", u32, lambda a, b, c: (b << 32 | a) >> (8 * (c % 4))
    yield "lop3.b32 {0}, {1}, {2}, {3}, (0xf0 & ~0xcc ^ 0xaa) & 0xff", u32, lambda a, b, c: a & ~b ^ c
    yield "szext.clamp.s32", [*s32[:2], "u32"], lambda a, b: b and signed(a, min(b, 32))
    yield "bmsk.wrap.b32", u32[:3], lambda a, b: (2 ** (b % 32) - 1) << a % 32
    yield "bfind.shiftamt.u32", u32[:2], lambda a: 32 - a.bit_length() if a else -1
    yield "fns.b32 {0}, {1}, 3, 2", u32[:2], lambda a: [*(bit for bit in range(3, 32) if a >> bit & 1), -1, -1][1]
    yield "add.cc.u32 _0, {1}, {2}; addc.u32 {0}, {3}, 0", u32, lambda a, b, c: c + (a + b >> 32)
    yield "sub.cc.u64 {0}, {1}, {2}; subc.u64 {0}, {3}, 0", ["u64"] * 4, lambda a, b, c: c - (a < b)
    chain = "mad.lo.cc.u32 _0, {1}, {2}, {3}; madc.hi.u32 {0}, {1}, {2}, 0"
    yield chain, u32, lambda a, b, c: a * b + c >> 32
    yield "mov.b64 {0}, {{{1}, {2}}}", ["u64", "u32", "u32"], lambda a, b: b << 32 | a
    yield "mov.b64 {0}, {{{1}, {2}, {3}, {1}}}", ["u64", *["u16"] * 3], lambda a, b, c: a << 48 | c << 32 | b << 16 | a
    yield "mov.b64 {{_, _, _, {0}}}, {1}", ["u16", "u64"], lambda a: a >> 48


def conversion(to, source, rounding, modifiers=""):
    def compute(a):
        if to not in LAYOUTS and source not in LAYOUTS:
            return clamp(a, to) if modifiers else a
        if to not in LAYOUTS and math.isnan(a):
            return 2 ** (width(to) - 1) if 64 in (width(to), width(source)) else 0
        if to not in LAYOUTS:
            return clamp(to_integer(max(-1e30, min(a, 1e30)), rounding[:2]), to)
        if rounding.endswith("i"):
            return math.copysign(to_integer(a, rounding[:2]), a) if math.isfinite(a) else a
        result = rounded(a, to, rounding or "rn", "satfinite" in modifiers)
        return saturated(result) if modifiers == ".sat" else 0.0 if "relu" in modifiers and result <= 0 else result

    return f"cvt{'.' * bool(rounding)}{rounding}{modifiers}.{to}.{source}", [to, source], compute


def conversion_cases():
    for to, source in itertools.product(["s8", "u8", *INTEGERS], repeat=2):
        yield conversion(to, source, "")
        if clamp(clamp(2**64, source), to) != clamp(2**64, source) or (source[0], to[0]) == ("s", "u"):
            yield conversion(to, source, "", ".sat")
    for kind, rounding in itertools.product(FLOATS, ROUNDINGS):
        yield conversion(kind, kind, rounding + "i")
        for integer in ["s16", "s32", "u32", "s64", "u64"]:
            yield conversion(kind, integer, rounding)
            yield conversion(integer, kind, rounding + "i")
        for source in FLOATS:
            if width(source) > width(kind):
                yield conversion(kind, source, rounding)
            elif width(source) < width(kind) and rounding == "rn":
                yield conversion(kind, source, "")
    yield conversion("u8", "f32", "rni")
    yield conversion("f32", "f32", "", ".sat")
    yield conversion("bf16", "f32", "rn", ".relu.satfinite")
    yield "cvt.rna.tf32.f32", ["f32", "f32"], lambda a: rounded(a, "tf32", "rna")
    yield "cvt.rn.f16x2.f32", ["f16x2", "f32", "f32"], lambda a, b: (rounded(b, "f16"), rounded(a, "f16"))
    for kind in ["e4m3", "e5m2"]:
        yield f"cvt.rn.f16x2.{kind}x2", ["f16x2", f"{kind}x2"], lambda a: a
        yield f"cvt.rn.satfinite.{kind}x2.f16x2", [f"{kind}x2", "f16x2"], lambda a, to=kind: rounded(a, to, finite=True)
    yield "cvt.pack.sat.s16.s32", ["s16x2", "s32", "s32"], lambda a, b: (clamp(b, "s16"), clamp(a, "s16"))


GROUPS = {
    "integers": integer_cases,
    "floats": float_cases,
    "comparisons": comparison_cases,
    "conversions": conversion_cases,
}
