"""An allow-list of one AMD block's registers becomes a header with a column for each family of IP versions."""

import re
from pathlib import Path

from .allow_list import Directive, GeneratorError, select
from .trees import Tree

OFFSET = re.compile(r"^#define\s+(?:reg|mm)(\w+)\s+(0x[0-9a-fA-F]+|\d+)\b", re.MULTILINE)
MASK = re.compile(r"^#define\s+(\w+?)__(\w+)_MASK\s+(0x[0-9a-fA-F]+)", re.MULTILINE)


def is_padding(field: str) -> bool:
    """The memory hubs have a "reserved cache", whose fields are real."""
    return field.upper().startswith("RESERVED") and not field.startswith("RESERVED_CACHE_")


class Column:
    """What the headers of one family say. Earlier files win."""

    def __init__(self, tree: Tree, words: list[str]) -> None:
        self.versions = [word for word in words if word[0].isdigit()]
        self.files: list[Path] = []
        for name in words[len(self.versions) :]:
            self.files += map(tree.find, [name] if "." in name else [f"{name}_offset.h", f"{name}_sh_mask.h"])
        self.places: dict[str, str] = {}
        self.masks: dict[str, dict[str, int]] = {}
        for file in self.files:
            text = file.read_text(errors="replace")
            numbers = {name: int(value, 0) for name, value in OFFSET.findall(text)}
            for name, offset in numbers.items():
                if f"{name}_BASE_IDX" in numbers:
                    self.places.setdefault(name, f"{{{offset:#x}, {numbers[f'{name}_BASE_IDX']}}}")
            for register, name, mask in MASK.findall(text):
                self.masks.setdefault(register, {}).setdefault(name, int(mask, 16))

    def fields(self, register: str) -> dict[str, int]:
        masks = self.masks.get(register, {}) if register in self.places else {}
        return {name: mask for name, mask in masks.items() if mask and not is_padding(name)}

    def bits(self, register: str, name: str) -> str:
        mask = self.fields(register).get(name)
        if mask is None:
            return "{}"
        shift = (mask & -mask).bit_length() - 1
        if mask.bit_count() != mask.bit_length() - shift:
            raise GeneratorError(f"{register}__{name} has a broken mask")
        return f"{{{shift}, {mask.bit_count()}}}"


def register_files(block: str, directives: list[Directive], tree: Tree) -> tuple[list[str], list[str]]:
    """The header, and the lists that hw/amd_registers.cpp searches."""
    words: dict[str, list[str]] = {"registers": [], "without_fields": []}
    columns = []
    for directive in directives:
        if directive.name == "versions":
            columns.append(Column(tree, directive.words))
        elif directive.name in words:
            words[directive.name] += directive.words
        else:
            raise GeneratorError(f"unknown directive {directive.name}")
    known = sorted({name for column in columns for name in column.places})
    with_fields = set(select(known, words["registers"]))
    registers = sorted(with_fields.union(select(known, words["without_fields"])))

    header = ["#pragma once", "", '#include "hw/amd_registers.hpp"', ""]
    header += tree.notice([file for column in columns for file in column.files])
    header += ["// Columns: " + " | ".join(" ".join(column.versions) for column in columns)]
    header += [f"namespace baregpu::hw::amd::{block} {{"]
    fields = []
    for register in registers:
        places = ", ".join(column.places.get(register, "{}") for column in columns)
        header.append(f'inline constexpr Register reg{register}{{"{register}", Block::{block}, {{{places}}}}};')
        names = (name for column in columns for name in column.fields(register) if register in with_fields)
        for name in dict.fromkeys(names):
            bits = ", ".join(column.bits(register, name) for column in columns)
            header.append(f'  inline constexpr Field {register}__{name}{{&reg{register}, "{name}", {{{bits}}}}};')
            fields.append(f"{register}__{name}")

    versions = (
        f"{{{{{version.replace('.', ', ')}}}, {index}}}"
        for index, column in enumerate(columns)
        for version in column.versions
    )
    lists = [f"namespace {block} {{", f"constexpr VersionColumn versions[] = {{{', '.join(versions)}}};"]
    lists += ["constexpr const Register* registers[] = {", *(f"&reg{name}," for name in registers), "};"]
    lists += ["constexpr const Field* fields[] = {", *(f"&{name}," for name in fields), "};", "}"]
    return [*header, "}"], lists
