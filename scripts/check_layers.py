"""Checks that each layer includes only what docs/architecture.md allows it to."""

import re
import subprocess
import sys
from pathlib import Path

BELOW_DRIVERS = {"base", "hw", "fw", "hcq", "drivers/bus", "drivers/mm"}
MAY_INCLUDE = {
    "base": set(),
    "hw": {"base"},
    "fw": {"base", "hw"},
    "hcq": {"base", "drivers/bus"},
    "drivers/bus": {"base"},
    "drivers/pci": {"base", "drivers/bus"},
    "drivers/usb": {"base", "hw", "drivers/bus"},
    "drivers/mm": {"base", "drivers/bus"},
    "drivers/am": BELOW_DRIVERS,
    "drivers/nv": BELOW_DRIVERS,
    "drivers/nvk": {"base", "hw", "hcq", "drivers/bus", "drivers/mm", "drivers/nv"},
    "drivers/cpu": {"base", "hcq"},
    "mock": {"base", "hw", "drivers/bus"},
    "compiler": {"base"},
    "tensor": {"base", "compiler", "hcq"},
}
MAY_INCLUDE["runtime"] = set(MAY_INCLUDE)
MAY_INCLUDE["workbench"] = set(MAY_INCLUDE) - {"mock", "compiler", "tensor"}
MAY_INCLUDE["fuzz"] = set(MAY_INCLUDE)
CLIENTS = ("cli", "examples", "bench", "tests", "scripts", "packaging")

# Installed headers share one folder, but each belongs to a layer. Those not listed are the tensor library's.
PUBLIC_HEADERS = {
    "error.hpp": "base",
    "dtype.hpp": "base",
    "device.hpp": "hcq",
    "command_list.hpp": "hcq",
    "open.hpp": "runtime",
    "mock.hpp": "runtime",
}
INCLUDE = re.compile(r'^\s*#\s*include\s*(?:"([^"]+)"|<(baregpu/[^>]+)>)', re.MULTILINE)


def layer_of(path: str) -> str | None:
    if path.startswith(("include/baregpu/", "baregpu/")):
        return PUBLIC_HEADERS.get(Path(path).name, "tensor")
    return next((layer for layer in MAY_INCLUDE if path.startswith(layer + "/")), None)


def problems_in(path: str, text: str) -> list[str]:
    layer = layer_of(path)
    if layer is None:
        return [] if path.startswith(CLIENTS) else [f"{path}: belongs to no layer"]
    problems = []
    for private, public in INCLUDE.findall(text):
        header = private or public
        if private and path.startswith("include/"):
            problems.append(f"{path}: an installed header includes {header}, which is not installed")
        elif ".." in header or layer_of(header) not in MAY_INCLUDE[layer] | {layer}:
            problems.append(f"{path}: {layer} may not include {header}")
    return problems


def main() -> int:
    listing = subprocess.run(["git", "ls-files", "*.cpp", "*.hpp"], check=True, capture_output=True, text=True)
    problems = [
        problem for path in listing.stdout.splitlines() for problem in problems_in(path, Path(path).read_text())
    ]
    for problem in problems:
        print(problem)
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
