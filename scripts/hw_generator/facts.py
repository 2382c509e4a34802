"""An allow-list of constants and structures becomes one header."""

from dataclasses import dataclass, field

from .allow_list import Directive, GeneratorError, expand_braces
from .constants import address_ranges, packet_fields, selected_constants
from .headers import Headers
from .layouts import layouts
from .tables import control_table, packet_table, symbol_table
from .trees import Tree

TABLE_DIRECTIVES = {"table", "packet_table", "control_table"}
FACT_DIRECTIVES = {"constants", "enums", "packets", "ranges", "structs", "struct"}
SECTION_DIRECTIVES = {"include", "prelude"} | FACT_DIRECTIVES | TABLE_DIRECTIVES
PREPROCESSOR = ("define ", "include ", "pragma ")


@dataclass
class Section:
    """Headers that are compiled together, and the namespace for what is taken from them."""

    tree: Tree
    namespace: str
    directives: list[Directive] = field(default_factory=list)

    def lines_of(self, name: str) -> list[list[str]]:
        return [directive.words for directive in self.directives if directive.name == name]

    def words_of(self, name: str) -> list[str]:
        return [word for words in self.lines_of(name) for word in words]

    def render(self) -> list[str]:
        files = [self.tree.find(name) for word in self.words_of("include") for name in expand_braces(word)]
        prelude = [" ".join(words) for words in self.lines_of("prelude")]
        headers = Headers(self.tree, files, ["#" + line if line.startswith(PREPROCESSOR) else line for line in prelude])
        lines = ["", *self.tree.notice(files), f"namespace baregpu::hw::{self.namespace} {{"]
        lines += selected_constants(headers, self.words_of("constants"), self.words_of("enums"))
        lines += packet_fields(headers, self.words_of("packets"))
        lines += address_ranges(headers, self.words_of("ranges"))
        lines += layouts(headers, self.words_of("structs"), [])
        for name, *members in self.lines_of("struct"):
            lines += layouts(headers, [name], members)
        for name, *words in self.lines_of("table"):
            lines += symbol_table(headers, name, words)
        for name, *words in self.lines_of("packet_table"):
            lines += packet_table(headers, name, words)
        for name, *words in self.lines_of("control_table"):
            lines += control_table(headers, files, name, words)
        return [*lines, "}"]


def facts_header(directives: list[Directive], trees: dict[str, Tree]) -> list[str]:
    tree = None
    sections: list[Section] = []
    for directive in directives:
        if directive.name == "from" and directive.words[0] in trees:
            tree = trees[directive.words[0]]
        elif directive.name == "namespace" and tree is not None:
            sections.append(Section(tree, directive.words[0]))
        elif directive.name in SECTION_DIRECTIVES and sections:
            sections[-1].directives.append(directive)
        else:
            raise GeneratorError(f"unknown or misplaced: {directive.name} {' '.join(directive.words)}")
    body = [line for section in sections for line in section.render()]
    includes = ['#include "hw/member.hpp"']
    if any(directive.name in TABLE_DIRECTIVES for directive in directives):
        includes.append('#include "hw/symbol.hpp"')
    return ["#pragma once", "", *includes, "", "// NOLINTBEGIN", *body, "// NOLINTEND"]
