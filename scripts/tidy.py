"""Runs clang-tidy on source files, skipping those that passed before with the same inputs."""

import argparse
import functools
import hashlib
import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

TIDY = "clang-tidy-22"
BUILD = Path("build")


def output_of(*command: str) -> str:
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def compile_commands() -> dict[str, dict[str, str]]:
    """The entry that compiles each source file, alone or in a unity file, by its path from the repository's root."""
    commands: dict[str, dict[str, str]] = {}
    for entry in json.loads((BUILD / "compile_commands.json").read_text()):
        file = BUILD / entry["file"]
        members = re.findall(r"#include<(.+)>", file.read_text()) if re.search(r"-unity\d+$", file.stem) else [file]
        commands |= {os.path.relpath(member): entry for member in members}
    return commands


def included_files() -> dict[str, list[str]]:
    """The files that the compiler read for each object, as Ninja recorded them."""
    records = (record.splitlines() for record in output_of("ninja", "-C", str(BUILD), "-t", "deps").split("\n\n"))
    return {lines[0].split(":")[0]: [line.strip() for line in lines[1:]] for lines in records if lines}


@functools.cache
def digest_of(path: str) -> bytes:
    return hashlib.sha256((BUILD / path).read_bytes()).digest()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cache", type=Path, required=True)
    parser.add_argument("sources", nargs="+")
    arguments = parser.parse_args()
    arguments.cache.mkdir(parents=True, exist_ok=True)
    commands, includes = compile_commands(), included_files()
    setup = output_of(TIDY, "--version").splitlines()[0] + Path(".clang-tidy").read_text()

    entries = {}
    for source in arguments.sources:
        entry = commands.get(source)
        if entry is None or entry["output"] not in includes:
            sys.exit(f"{source}: the build has not compiled it, so it cannot be checked")
        entries[entry["output"]] = entry

    def check(entry: dict[str, str]) -> bool:
        key = hashlib.sha256((setup + entry["command"]).encode())
        for path in includes[entry["output"]]:
            key.update(digest_of(path))
        stamp = arguments.cache / key.hexdigest()
        if stamp.exists():
            return True
        # The build's warning options are GCC's, and a build with clang checks clang's.
        command = [
            TIDY,
            "-p",
            str(BUILD),
            "--quiet",
            "--extra-arg=-w",
            "--removed-arg=-fvect-cost-model=dynamic",
            str(BUILD / entry["file"]),
        ]
        result = subprocess.run(command, capture_output=True, text=True)
        if result.returncode != 0:
            print(result.stdout or result.stderr, flush=True)
            return False
        stamp.touch()
        return True

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return 0 if all(list(pool.map(check, entries.values()))) else 1


if __name__ == "__main__":
    sys.exit(main())
