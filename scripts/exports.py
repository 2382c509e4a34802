"""Writes the shared libraries' lists of exported symbols from what include/baregpu declares.

Run it after adding to those headers. A line that it removes is a program that no longer starts.
"""

import argparse
import json
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
FUNCTIONS = {"FunctionDecl", "CXXMethodDecl", "CXXConstructorDecl", "CXXDestructorDecl", "CXXConversionDecl"}
MPI_PREFIX = "_ZN7baregpu3mpi"

Node = dict[str, Any]


def declarations() -> Iterator[Node]:
    """Clang's syntax tree of each block of namespace baregpu in the public headers."""
    source = "".join(f"#include <baregpu/{path.name}>\n" for path in sorted(ROOT.glob("include/baregpu/*.hpp")))
    command = ["clang++-22", "-std=c++20", "-fsyntax-only", f"-I{ROOT}/include", "-x", "c++", "-"]
    command += ["-Xclang", "-ast-dump=json", "-Xclang", "-ast-dump-filter=baregpu"]
    text = subprocess.run(command, input=source, check=True, capture_output=True, text=True).stdout
    while text := text.lstrip():
        node, end = json.JSONDecoder().raw_decode(text)
        text = text[end:]
        yield node


def is_defined_in_header(function: Node) -> bool:
    has_body = any(part["kind"] == "CompoundStmt" for part in function.get("inner", []))
    return has_body or any(
        key in function for key in ("isImplicit", "explicitlyDefaulted", "explicitlyDeleted", "pure")
    )


def symbols_in(node: Node, scope: str = "") -> Iterator[str]:
    if node["kind"] in FUNCTIONS and not is_defined_in_header(node):
        yield node["mangledName"]
        # Clang names the variant for a whole object. A derived class calls the one for its base.
        for letter, kind in (("C", "CXXConstructorDecl"), ("D", "CXXDestructorDecl")):
            if node["kind"] == kind:
                yield node["mangledName"].replace(f"{scope}{letter}1", f"{scope}{letter}2", 1)
    elif node["kind"] in ("NamespaceDecl", "CXXRecordDecl") and "name" in node:
        scope += f"{len(node['name'])}{node['name']}"
        if node.get("definitionData", {}).get("isPolymorphic"):
            yield from (f"_ZT{table}N{scope}E" for table in "VIS")
        for part in node.get("inner", []):
            yield from symbols_in(part, scope)


def version_script(symbols: set[str]) -> str:
    lines = ["/* Written by scripts/exports.py. */", "BAREGPU_0 {", "  global:"]
    return "\n".join([*lines, *(f"    {symbol};" for symbol in sorted(symbols)), "  local:", "    *;", "};", ""])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="change nothing, and fail if a list is stale")
    arguments = parser.parse_args()
    symbols = {symbol for node in declarations() for symbol in symbols_in(node)}
    mpi = {symbol for symbol in symbols if symbol.startswith(MPI_PREFIX)}
    for name, listed in (("baregpu.map", symbols - mpi), ("baregpu-mpi.map", mpi)):
        path, text = ROOT / "packaging" / name, version_script(listed)
        if path.exists() and path.read_text() == text:
            continue
        if arguments.check:
            print(f"packaging/{name} is stale: run python3 scripts/exports.py")
            return 1
        path.write_text(text)
    return 0


if __name__ == "__main__":
    sys.exit(main())
