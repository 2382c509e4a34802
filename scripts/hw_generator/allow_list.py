"""The allow-list format: lines of a directive and its words. An indented line continues the one before."""

import fnmatch
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path


class GeneratorError(Exception):
    pass


@dataclass
class Directive:
    name: str
    words: list[str]


def read_directives(path: Path) -> list[Directive]:
    directives: list[Directive] = []
    for line in path.read_text().splitlines():
        words = line.partition("#")[0].split()
        if words and line[0].isspace() and directives:
            directives[-1].words += words
        elif words:
            directives.append(Directive(words[0], words[1:]))
    return directives


def expand_braces(word: str) -> list[str]:
    group = re.search(r"\{([^{}]*)\}", word)
    if group is None:
        return [word]
    before, after = word[: group.start()], word[group.end() :]
    return [result for choice in group[1].split(",") for result in expand_braces(before + choice + after)]


def select(names: Iterable[str], words: list[str]) -> list[str]:
    """The names that match a shell pattern and no "!pattern", in their own order. Each pattern must match."""
    candidates = list(dict.fromkeys(names))
    chosen: set[str] = set()
    excluded: set[str] = set()
    unmatched = []
    for pattern in (pattern for word in words for pattern in expand_braces(word)):
        matches = fnmatch.filter(candidates, pattern.removeprefix("!"))
        (excluded if pattern.startswith("!") else chosen).update(matches)
        if not matches and not pattern.startswith("!"):
            unmatched.append(pattern)
    if unmatched:
        raise GeneratorError(f"nothing matches {' '.join(unmatched)}")
    return [name for name in candidates if name in chosen and name not in excluded]
