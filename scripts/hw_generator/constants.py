"""Macros and enumerators as constants, bit fields and constexpr functions."""

import re

from .allow_list import GeneratorError, expand_braces, select
from .headers import Headers

NUMBER = re.compile(r"\b(?:0[xX][0-9a-fA-F]+|\d+)[uUlL]*\b")
CAST = re.compile(r"\( ?(?:uint|u|NvU)(32|64)(?:_t)? ?\)")


def integer(name: str, value: int, wide: bool) -> str:
    bits = 64 if wide or not -(2**31) <= value < 2**32 else 32
    if value < 0:
        return f"inline constexpr std::int{bits}_t {name} = {value};"
    return f"inline constexpr std::uint{bits}_t {name} = {value if value < 10 else hex(value)};"


def split_range(text: str) -> list[str]:
    """Both ends of NVIDIA's "hi:lo" or "MW(hi:lo)"; any other text alone."""
    if text.count(":") != 1 or "?" in text or '"' in text:
        return [text]
    text = text.strip().removeprefix("MW").strip()
    while text.partition(":")[0].count("(") > text.partition(":")[0].count(")"):
        text = text[1:-1].strip()
    return text.split(":")


def function(name: str, parameters: list[str], text: str) -> str | None:
    """A macro with parameters, if it is plain arithmetic on them."""
    text = CAST.sub(lambda cast: f"(std::uint{cast[1]}_t)", text)
    ends = split_range(text)
    plain = NUMBER.sub("", re.sub(r"std::\w+", "", " ".join(ends)))
    if not parameters or set(re.findall(r"\w+", plain)) != set(parameters) or re.search(r'[;{."\[]|->', plain):
        return None
    if len(ends) == 2:
        signature = ", ".join(f"unsigned {parameter}" for parameter in parameters)
        return f"constexpr Bits {name}({signature}) {{ return Bits::range({ends[0]}, {ends[1]}); }}"
    kind = "std::uint64_t" if re.search(r"\d\w*(LL|ll)|uint64_t", text) else "std::uint32_t"
    signature = ", ".join(f"{kind} {parameter}" for parameter in parameters)
    return f"constexpr {kind} {name}({signature}) {{ return static_cast<{kind}>({text}); }}"


def constants(headers: Headers, names: list[str], required: set[str]) -> list[str]:
    """Names that a wildcard caught are left out if they are not numbers; those in `required` must be."""
    parameters = {name: headers.macros.get(name) for name in names}
    calls = [name if listed is None else f"{name}({', '.join(listed)})" for name, listed in parameters.items()]
    texts = dict(zip(names, headers.expand(calls), strict=True))
    ends = {name: split_range(texts[name]) for name in names if parameters[name] is None}
    expressions = list({end: None for pair in ends.values() for end in pair if not re.search(r"[;{]", end)})
    values = dict(zip(expressions, headers.evaluate(expressions), strict=True))
    lines = []
    for name, listed in parameters.items():
        line = None
        if listed is not None:
            line = function(name, listed, texts[name])
        else:
            match [values.get(end) for end in ends[name]]:
                case [(value, wide)]:
                    line = integer(name, value, bool(wide))
                case [(high, _), (low, _)] if high >= low:
                    line = f"inline constexpr Bits {name}{{{low}, {high - low + 1}}};"
        if line is not None:
            lines.append(line)
        elif name in required:
            raise GeneratorError(f"{name} is not a number, a field or arithmetic: {texts[name]!r}")
    return lines


def selected_constants(headers: Headers, words: list[str], enums: list[str]) -> list[str]:
    names = select([*headers.macros, *headers.enumerators], words)
    names += [name for enum in select(headers.enums, enums) for name in headers.enums[enum]]
    return constants(headers, list(dict.fromkeys(names)), {name for word in words for name in expand_braces(word)})


def packet_fields(headers: Headers, words: list[str]) -> list[str]:
    """AMD's NAME_offset, NAME_shift and NAME_mask as one field, counted from the packet's first bit."""
    names = select((name.removesuffix("_mask") for name in headers.macros if name.endswith("_mask")), words)
    values = headers.evaluate([f"{name}_{part}" for name in names for part in ("offset", "shift", "mask")])
    lines = []
    for index, name in enumerate(names):
        match values[3 * index : 3 * index + 3]:
            case [(word, _), (shift, _), (mask, _)] if mask & (mask + 1) == 0:
                lines.append(f"inline constexpr Bits {name}{{{32 * word + shift}, {mask.bit_length()}}};")
            case _:
                raise GeneratorError(f"{name} lacks an offset, a shift or an unbroken mask")
    return lines


def address_ranges(headers: Headers, words: list[str]) -> list[str]:
    """NVIDIA's "last:first" for a block of addresses, as NAME_BASE and NAME_SIZE."""
    names = select(headers.macros, words)
    lines = []
    for name, text in zip(names, headers.expand(names), strict=True):
        match headers.evaluate(split_range(text)):
            case [(last, _), (first, _)]:
                lines += [integer(f"{name}_BASE", first, False), integer(f"{name}_SIZE", last - first + 1, False)]
            case _:
                raise GeneratorError(f"{name} is not a range: {text!r}")
    return lines
