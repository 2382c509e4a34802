"""Loads a model with baregpu and reads its file with plain O_DIRECT reads, in turns, and prints median rates."""

import argparse
import json
import mmap
import os
import re
import statistics
import subprocess
import time
from pathlib import Path


def dd_rate(file: Path) -> float:
    """By dd's own clock, so that neither side pays for starting a process."""
    command = ["dd", f"if={file}", "of=/dev/null", "iflag=direct", "bs=4M"]
    report = subprocess.run(command, capture_output=True, text=True, check=True, env=os.environ | {"LC_ALL": "C"})
    size, seconds = re.findall(r"^(\d+) bytes .* copied, (\S+) s", report.stderr, re.MULTILINE)[0]
    return int(size) / float(seconds)


def huge_page_rate(file: Path) -> float:
    """The same reads into a reused buffer of huge pages, which a disk fills with far fewer requests."""
    buffer = mmap.mmap(-1, 4 << 20, mmap.MAP_PRIVATE)
    buffer.madvise(mmap.MADV_HUGEPAGE)
    buffer.write(bytes(len(buffer)))
    size = file.stat().st_size
    descriptor = os.open(file, os.O_RDONLY | os.O_DIRECT)
    begun = time.perf_counter()
    for offset in range(0, size, len(buffer)):
        os.preadv(descriptor, [buffer], offset)
    taken = time.perf_counter() - begun
    os.close(descriptor)
    return size / taken


def describe(rates: list[float]) -> str:
    return f"{statistics.median(rates) / 1e6:6.0f} MB/s ({min(rates) / 1e6:.0f} to {max(rates) / 1e6:.0f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a GGUF file, or a folder with model.safetensors")
    parser.add_argument("--program", type=Path, default=Path("build/baregpu"))
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--turns", type=int, default=9)
    parser.add_argument("--pause", type=float, default=0, help="seconds before each load, for a VM to reclaim memory")
    options = parser.parse_args()
    file = options.model / "model.safetensors" if options.model.is_dir() else options.model
    command = [options.program, "generate", options.model, "--prompt", "a", "--max-tokens", "0", "--json"]

    small, huge, ours = [], [], []
    for _ in range(options.turns):
        small.append(dd_rate(file))
        huge.append(huge_page_rate(file))
        time.sleep(options.pause)
        load = json.loads(subprocess.check_output([*command, "--device", options.device]))["load"]
        ours.append(load["bytes"] / load["seconds"])
    print(f"{'baregpu':28}{describe(ours)}, by {load['method']}")
    for name, rates in ("dd iflag=direct bs=4M", small), ("the same, into huge pages", huge):
        print(f"{name:28}{describe(rates)}; baregpu reaches {statistics.median(ours) / statistics.median(rates):.0%}")


if __name__ == "__main__":
    main()
