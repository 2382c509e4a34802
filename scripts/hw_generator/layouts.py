"""Structures as namespaces of offsets and sizes, which clang computes for x86-64."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from clang.cindex import TypeKind

from .allow_list import GeneratorError, select
from .headers import Headers

MAX_DIMENSIONS = 3  # As in hw/member.hpp.
RESERVED = {"class", "delete", "errno", "explicit", "export", "linux", "namespace", "new", "operator", "private"}
RESERVED |= {"protected", "public", "template", "this", "unix", "virtual", "whole", "size_of", "Member", "std"}


@dataclass
class Member:
    path: str
    initialiser: str
    is_record: bool


def walk(record: Any, prefix: str, start: int, outer: list[tuple[int, int]]) -> Iterator[Member]:  # noqa: ANN401
    """Every member at every depth. `start` is in bits; `outer` has the count and stride of enclosing arrays."""
    for field in record.get_fields():
        kind, dimensions = field.type.get_canonical(), list(outer)
        position = start + field.get_field_offsetof()
        while kind.kind in (TypeKind.CONSTANTARRAY, TypeKind.INCOMPLETEARRAY):
            count, kind = max(kind.get_array_size(), 0), kind.get_array_element_type().get_canonical()
            dimensions.append((count, kind.get_size()))
        is_record = kind.kind == TypeKind.RECORD
        if not field.spelling.isidentifier():
            yield from walk(kind, prefix, position, dimensions) if is_record else ()
            continue
        if len(dimensions) > MAX_DIMENSIONS:
            raise GeneratorError(f"{prefix}{field.spelling} has more than {MAX_DIMENSIONS} dimensions")
        parts = [str(position // 8), str(kind.get_size())]
        if dimensions or field.is_bitfield():
            parts.append("{" + ", ".join(f"{{{count}, {stride}}}" for count, stride in dimensions) + "}")
        if field.is_bitfield():
            # Only the bytes that hold it: the declared type may reach past the end of a packed structure.
            parts[1] = str((position % 8 + field.get_bitfield_width() + 7) // 8)
            parts.append(f"{{{position % 8}, {field.get_bitfield_width()}}}")
        yield Member(prefix + field.spelling, "{" + ", ".join(parts) + "}", is_record)
        if is_record:
            yield from walk(kind, f"{prefix}{field.spelling}.", position, dimensions)


def layout(headers: Headers, name: str, wanted: list[str]) -> list[str]:
    record = headers.types[name]
    if record.get_size() < 0 or any(field.get_field_offsetof() < 0 for field in record.get_fields()):
        raise GeneratorError("\n  ".join([f"{name} does not compile; include what it needs:", *headers.errors()[:12]]))
    members = list(walk(record, "", 0, []))
    if not members:
        raise GeneratorError("\n  ".join([f"{name} has no members; include what it needs:", *headers.errors()[:12]]))
    everything = [] if any(not word.startswith("!") for word in wanted) else ["*"]
    chosen = set(select((member.path for member in members), everything + wanted))
    parents = {path[:index] for path in chosen for index, letter in enumerate(path) if letter == "."}
    lines, depth = [f"namespace {name} {{", f"  inline constexpr std::uint32_t size_of = {record.get_size()};"], 1
    for member in (member for member in members if member.path in chosen or member.path in parents):
        while depth > member.path.count(".") + 1:
            depth -= 1
            lines.append("  " * depth + "}")
        identifier = member.path.rpartition(".")[2]
        identifier += "_" if identifier in RESERVED else ""
        if member.is_record:
            lines.append("  " * depth + f"namespace {identifier} {{")
            depth, identifier = depth + 1, "whole"
        lines.append("  " * depth + f"inline constexpr Member {identifier}{member.initialiser};")
    return lines + ["  " * level + "}" for level in reversed(range(depth))]


def layouts(headers: Headers, words: list[str], wanted: list[str]) -> list[str]:
    records = (name for name, kind in headers.types.items() if name.isidentifier())
    return [line for name in select(records, words) for line in layout(headers, name, wanted)]
