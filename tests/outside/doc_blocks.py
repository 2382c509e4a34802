"""Reads the fenced blocks of the documentation. docs/architecture.md says what their marks mean."""

import re
from dataclasses import dataclass
from pathlib import Path

from conftest import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("examples/*/README.md"))]
FENCED = re.compile(r"^((?:<!--(?:(?!-->).)*-->\n)*)```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


@dataclass
class Step:
    command: str
    # None where the page does not show it.
    output: str | None = None
    status: int = 0


@dataclass
class Block:
    page: Path
    line: int
    language: str
    text: str
    marks: dict[str, str]

    @property
    def place(self):
        return f"{self.page.relative_to(ROOT)}:{self.line}"

    def steps(self):
        text = self.text.replace("\\\n", " ")
        if self.language == "sh":
            return [Step(line) for line in text.splitlines() if line.strip() and not line.startswith("#")]
        if self.language != "console":
            return []
        before, *parts = re.split(r"^\$ ", text, flags=re.MULTILINE)
        assert not before, f"{self.place}: a console block starts with a command"
        steps = []
        for command, _, output in (part.partition("\n") for part in parts):
            if command == "echo $?":
                steps[-1].status = int(output)
            else:
                steps.append(Step(command, output))
        return steps


def blocks_of(page):
    text = page.read_text()
    blocks = []
    for match in FENCED.finditer(text):
        comments = (comment.partition(":") for comment in re.findall(r"<!--(.*?)-->", match[1], re.DOTALL))
        marks = {name.strip(): value.strip() for name, _, value in comments}
        blocks.append(Block(page, text.count("\n", 0, match.start(3)) + 1, match[2], match[3], marks))
    return blocks


def prose_of(page):
    return FENCED.sub("", page.read_text())


def matches(shown, printed):
    """In what a page shows, "..." stands for any text within a line, or alone on its line for any lines."""
    pattern = "".join(
        r"(?:.*\n)*?" if line.strip() == "..." else ".*".join(map(re.escape, line.rstrip().split("..."))) + r"\n"
        for line in shown.rstrip().splitlines()
    )
    return re.fullmatch(pattern, "".join(line.rstrip() + "\n" for line in printed.rstrip().splitlines())) is not None
