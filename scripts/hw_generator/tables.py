"""Names together with their numbers, as arrays of hw::Symbol, for tools that decode."""

import re
from pathlib import Path

from .allow_list import GeneratorError, select
from .constants import split_range
from .headers import Headers

CONTROL = re.compile(r"#define\s+(\w+)\s+\(0x\w+\)\s*/\* finn: [^\n]*_INTERFACE_ID << 8\) \| (?:(\w+)_MESSAGE_ID)?")


def array(name: str, rows: list[str]) -> list[str]:
    if not rows:
        raise GeneratorError(f"the table {name} is empty")
    return [f"inline constexpr Symbol {name}[] = {{", *(f"  {{{row}}}," for row in rows), "};"]


def numbers(headers: Headers, texts: list[str]) -> dict[str, list[int]]:
    """The value of each text, or both ends of its range. Those that are neither are left out."""
    ends = {text: split_range(expanded) for text, expanded in zip(texts, headers.expand(texts), strict=True)}
    expressions = list({end: None for pair in ends.values() for end in pair if not re.search(r"[;{]", end)})
    results = zip(expressions, headers.evaluate(expressions), strict=True)
    values = {expression: result[0] for expression, result in results if result is not None and result[0] >= 0}
    return {text: [values[end] for end in pair] for text, pair in ends.items() if all(end in values for end in pair)}


def symbol_table(headers: Headers, table: str, words: list[str]) -> list[str]:
    names = select([*headers.macros, *headers.enumerators], words)
    expansions = dict(zip(names, headers.expand([f"{name}(x)" for name in names]), strict=True))
    probes = {}
    for name in names:
        match headers.macros.get(name):
            case None:
                probes[name] = [name]
            case ["x"]:  # AMD's macros that put a value in its place. Only one that masks it tells the width.
                if "&" in expansions[name]:
                    probes[name] = [f"{name}(0xffffffffU)"]
            case [_]:
                probes[name] = [f"{name}(0)", f"{name}(1)", f"{name}__SIZE_1"]
    found = numbers(headers, [text for texts in probes.values() for text in texts])
    rows = []
    for name, texts in probes.items():
        match [found.get(text) for text in texts]:
            case [[mask]] if headers.macros.get(name):
                shift = (mask & -mask).bit_length() - 1
                rows.append(f'"{name}", 0, {{{shift}, {mask.bit_count()}}}')
            case [[value]]:
                rows.append(f'"{name}", {value:#x}')
            case [[high, low]] if 0 <= high - low < 64:
                rows.append(f'"{name}", 0, {{{low}, {high - low + 1}}}')
            case [[first], [second], count]:
                rows.append(f'"{name}", {first:#x}, {{}}, {second - first}, {count[0] if count else 0}')
            case [[high, low], [_, next_low], _]:
                rows.append(f'"{name}", 0, {{{low}, {high - low + 1}}}, {next_low - low}')
    return array(table, rows)


def packet_table(headers: Headers, table: str, words: list[str]) -> list[str]:
    """AMD's NAME_offset, NAME_shift and NAME_mask as one field, counted from the packet's first bit."""
    names = select((name.removesuffix("_mask") for name in headers.macros if name.endswith("_mask")), words)
    found = numbers(headers, [f"{name}_{part}" for name in names for part in ("offset", "shift", "mask")])
    rows = []
    for name in names:
        [word], [shift], [mask] = (found[f"{name}_{part}"] for part in ("offset", "shift", "mask"))
        rows.append(f'"{name}", 0, {{{32 * word + shift}, {mask.bit_length()}}}')
    return array(table, rows)


def control_table(headers: Headers, files: list[Path], table: str, words: list[str]) -> list[str]:
    """NVIDIA's controls, each with the size of the parameters that the comment after its number names."""
    parameters = dict(pair for file in files for pair in CONTROL.findall(file.read_text(errors="replace")))
    sizes = {name: f"sizeof({parameters[name]})" if parameters[name] else "0" for name in select(parameters, words)}
    found = numbers(headers, [*sizes, *sizes.values()])
    rows = [f'"{name}", {found[name][0]:#x}, {{}}, {found[size][0]}' for name, size in sizes.items() if size in found]
    return array(table, rows)
