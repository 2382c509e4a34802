"""Asks clang what a vendor's headers declare, and what their macros come to."""

import re
from pathlib import Path
from typing import Any

from clang.cindex import CursorKind, Diagnostic, Index, TranslationUnit

from .trees import Tree

KEEP_GOING = 0x200  # CXTranslationUnit_KeepGoing: a missing include spoils only what depends on it.
MAIN = "/hwgen.c"
PRELUDE = """
#define INTEGERS(n) typedef __UINT##n##_TYPE__ uint##n##_t, u##n, __u##n, __le##n; \\
                    typedef __INT##n##_TYPE__ int##n##_t, s##n, __s##n;
INTEGERS(8) INTEGERS(16) INTEGERS(32) INTEGERS(64)
typedef __SIZE_TYPE__ size_t;
#define HWGEN_QUOTE(...) #__VA_ARGS__
#define HWGEN_TEXT(...) HWGEN_QUOTE(__VA_ARGS__)
"""
KERNEL_PRELUDE = """
typedef _Bool bool;
#define LITTLEENDIAN_CPU
#define __LITTLE_ENDIAN 1234
#define __packed __attribute__((packed))
#define __aligned(n) __attribute__((aligned(n)))
#define __counted_by(member)
#define __counted_by_le(member)
#define DECLARE_FLEX_ARRAY(type, name) type name[0]
#define BIT(n) (1U << (n))
#define BIT_ULL(n) (1ULL << (n))
"""
DEFINE = re.compile(r"^[ \t]*#[ \t]*define[ \t]+(\w+)(?:\(([^)]*)\))?", re.MULTILINE)
INCLUDE = re.compile(r"^[ \t]*#[ \t]*include.*", re.MULTILINE)


class Headers:
    def __init__(self, tree: Tree, files: list[Path], prelude: list[str]) -> None:
        self.tree = tree
        self.text = PRELUDE + ("" if tree.follow_includes else KERNEL_PRELUDE) + "\n".join(prelude) + "\n"
        self.macros: dict[str, list[str] | None] = {}  # The parameters, or None for an object-like macro.
        for file in files:
            source = file.read_text(errors="replace")
            if file.suffix == ".txt":  # A manual: prose, with definitions in between.
                source = "\n".join(line for line in source.splitlines() if DEFINE.match(line))
            self.text += (f'#include "{file}"' if tree.follow_includes else INCLUDE.sub("", source)) + "\n"
            for match in DEFINE.finditer(source):
                self.macros[match[1]] = None if match[2] is None else re.findall(r"\w+", match[2])
        self.enumerators: dict[str, int] = {}
        self.enums: dict[str, list[str]] = {}
        self.types: dict[str, Any] = {}
        self.unit = self._parse("")
        for cursor in self.unit.cursor.get_children():
            self._note(cursor)

    def _parse(self, probes: str) -> Any:  # noqa: ANN401
        arguments = ["-target", "x86_64-linux-gnu", "-std=gnu11", "-nostdinc", "-ferror-limit=0", "-w"]
        if self.tree.follow_includes:
            arguments += [f"-I{self.tree.folder / folder}" for folder in self.tree.search]
        options = KEEP_GOING | TranslationUnit.PARSE_SKIP_FUNCTION_BODIES
        return Index.create().parse(MAIN, arguments, [(MAIN, self.text + probes)], options)

    def _note(self, cursor: Any) -> None:  # noqa: ANN401
        if cursor.kind == CursorKind.ENUM_DECL:
            values = {
                child.spelling: child.enum_value for child in cursor.get_children() if child.kind.is_declaration()
            }
            self.enumerators.update(values)
            self.enums[cursor.spelling] = list(values)
        elif cursor.kind == CursorKind.TYPEDEF_DECL:
            self.types[cursor.spelling] = cursor.type.get_canonical()
            target = cursor.type.get_canonical().get_declaration().spelling
            if target in self.enums:
                self.enums[cursor.spelling] = self.enums[target]
        elif cursor.kind in (CursorKind.STRUCT_DECL, CursorKind.UNION_DECL) and cursor.is_definition():
            self.types[cursor.spelling] = cursor.type
            for child in cursor.get_children():
                self._note(child)

    def errors(self) -> list[str]:
        found = (item.spelling for item in self.unit.diagnostics if item.severity >= Diagnostic.Error)
        return list(dict.fromkeys(found))

    def _probe(self, lines: list[str]) -> dict[int, Any]:
        """The declaration on each line that compiles, by the line's index."""
        first = self.text.count("\n") + 2
        unit = self._parse("#undef MW\n" + "\n".join(lines) + "\n")
        errors = (item.location for item in unit.diagnostics if item.severity >= Diagnostic.Error)
        failed = {place.line for place in errors if place.file and place.file.name == MAIN}
        cursors = (cursor for cursor in unit.cursor.get_children() if cursor.spelling.startswith("hwgen_"))
        return {cursor.location.line - first: cursor for cursor in cursors if cursor.location.line not in failed}

    def expand(self, texts: list[str]) -> list[str]:
        """Each text after preprocessing."""
        found = self._probe([f"char hwgen_{index}[] = HWGEN_TEXT({text});" for index, text in enumerate(texts)])
        literals = {index: list(cursor.walk_preorder())[-1].spelling for index, cursor in found.items()}
        return [literals.get(index, '""')[1:-1] for index in range(len(texts))]

    def evaluate(self, expressions: list[str]) -> list[tuple[int, bool] | None]:
        """Each integer expression's value and whether its type is 64 bits wide; None if it is not one."""
        lines = [
            f"enum hwgen_{index} : unsigned long long {{ hwgen_{index}v = (unsigned long long)(({text}) | 0),"
            f" hwgen_{index}s = sizeof(({text}) | 0), hwgen_{index}n = ({text}) < 0 }};"
            for index, text in enumerate(expressions)
        ]
        results: list[tuple[int, bool] | None] = [None] * len(expressions)
        for index, cursor in self._probe(lines).items():
            value, size, negative = (child.enum_value % 2**64 for child in cursor.get_children())
            results[index] = (value - 2**64 if negative else value, size == 8)
        return results
