"""The commands and code in the README and docs/ do what the pages say."""

import re
import subprocess
import textwrap

import doc_inputs
import pytest
from conftest import BUILD, ROOT
from doc_blocks import PAGES, Step, blocks_of, matches, prose_of
from doc_shell import Shell, check_syntax

MARKS = {"parse only", "run by", "file", "from", "given", "slow"}


def is_slow(page):
    blocks = [block for block in blocks_of(page) if not {"parse only", "run by"} & set(block.marks)]
    commands = [step.command for block in blocks for step in block.steps()]
    return any("slow" in block.marks for block in blocks) or any(map(doc_inputs.is_slow, commands))


def name_of(page):
    return str(page.relative_to(ROOT).with_suffix("")).removeprefix("docs/")


def check_excerpt(block):
    def words(text):
        return " ".join(text.split())

    source = block.marks["from"]
    assert words(block.text) in words((ROOT / source).read_text()), f"{block.place} is not what {source} has"


@pytest.fixture
def shell(tmp_path):
    shell = Shell(tmp_path)
    yield shell
    shell.close()


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=name_of(page), marks=[pytest.mark.slow] if is_slow(page) else [])
        for page in PAGES
        if blocks_of(page)
    ],
)
def test_commands(page, shell):
    for block in blocks_of(page):
        assert set(block.marks) <= MARKS, f"{block.place} has an unknown mark"
        is_checked = block.language in ("sh", "console", "cpp", "text") or {"file", "from"} & set(block.marks)
        assert is_checked, f"nothing checks {block.place}"
        if "from" in block.marks:
            check_excerpt(block)
        if "file" in block.marks:
            (shell.folder / block.marks["file"]).write_text(block.text)
            continue
        if "run by" in block.marks:
            assert page.name in (ROOT / "tests/outside" / block.marks["run by"]).read_text()
        for step in block.steps():
            if {"parse only", "run by"} & set(block.marks):
                check_syntax(step.command)
            else:
                shell.run(step, block.place)


def program_of(blocks):
    """One program with a function for each block, so that the headers are compiled once."""
    includes = [f"#include <baregpu/{header.name}>" for header in sorted(ROOT.glob("include/baregpu/*.hpp"))]
    functions, calls = [], []
    for index, block in enumerate(blocks):
        body = f'{block.marks.get("given", "")}\n#line {block.line} "{block.page}"\n{block.text}'
        includes += re.findall(r"^#include.*", body, re.MULTILINE)
        functions.append(f"void block{index}() {{\n{re.sub(r'(?m)^#include.*', '', body)}}}")
        calls.append(f'std::puts("{block.place}"); std::fflush(stdout); block{index}();')
    parts = [*includes, "#include <cstdio>", "using namespace baregpu;", *functions, "int main() {", *calls, "}"]
    return "\n".join(parts)


@pytest.mark.slow
def test_cpp_blocks_compile_and_run(tmp_path):
    blocks = [block for page in PAGES for block in blocks_of(page) if block.language == "cpp"]
    (tmp_path / "blocks.cpp").write_text(
        program_of([block for block in blocks if not {"file", "from"} & set(block.marks)])
    )
    # The page on the hardware tables is for those who change baregpu, and uses what is not installed.
    libraries = [f"-L{BUILD}/packaging", "-lbaregpu", BUILD / "hw/libbaregpu-hw.a", BUILD / "base/libbaregpu-base.a"]
    options = ["-std=c++20", f"-I{ROOT}", f"-I{ROOT}/include", f"-Wl,-rpath,{BUILD}/packaging"]
    subprocess.run(
        ["c++", *options, "blocks.cpp", *libraries, "-lfmt", "-lcrypto", "-lz", "-o", "blocks"],
        cwd=tmp_path,
        check=True,
    )
    subprocess.run([tmp_path / "blocks"], cwd=tmp_path, check=True, timeout=300)


def test_the_api_page_names_all_that_is_exported():
    symbols = re.findall(r"_ZN\w+", "".join(path.read_text() for path in ROOT.glob("packaging/*.map")))
    functions = subprocess.run(["c++filt", "--no-params", *symbols], check=True, capture_output=True, text=True).stdout
    names = set(re.findall(r"::(?!operator)(\w+)", functions))
    assert len(names) > 100
    private = {"count_to_read", "read_as", "update"}
    assert (
        not names - private - set(re.findall(r"\w+", " ".join(re.findall("`(.*?)`", prose_of(ROOT / "docs/api.md")))))
    )


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_somewhere():
    broken = []
    for page in PAGES:
        for target, anchor in re.findall(r"\]\(([^():#\s]*)(?:#([^()\s]+))?\)", re.sub("`.*?`", "", prose_of(page))):
            path = page.parent / target if target else page
            if not path.exists() or (anchor and anchor not in anchors_of(path)):
                broken.append(f"{name_of(page)}: {target}#{anchor}")
    assert not broken


def test_no_code_escapes_by_being_indented():
    assert not [name_of(page) for page in PAGES if re.search(r"\n\n    \S", prose_of(page))]


def test_the_runner_notices_what_is_wrong(shell):
    shown = textwrap.dedent("""\
        one ... three
        ...
        last
    """)
    assert matches(shown, "one two three\nlast\n") and matches(shown, "one 2 three\na\nb\nlast")
    assert not matches(shown, "one two\nthree\nlast\n") and not matches(shown, "one two three\nlast\nmore\n")
    for step in (
        Step("baregpu --version", "baregpu 0.0\n"),
        Step("baregpu boot --device mock:gfx1"),
        Step("sudo baregpu bind"),
        Step("sudo baregpu bind 0000:03:00.0 --forse"),
        Step("scripts/no-such-script"),
    ):
        with pytest.raises(AssertionError):
            shell.run(step, "here")
