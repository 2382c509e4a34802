"""Runs libFuzzer on each target for some CPU time, and reports findings and line coverage."""

import argparse
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

COUNTED_FOLDERS = ("fw", "drivers/am", "drivers/nv")
REQUIRED_COVERAGE = 85
# In seconds on the wall, so it is generous.
LIMITS = ("-timeout=60", "-rss_limit_mb=4096")


@dataclass
class Result:
    target: str
    cpu_seconds: float
    executions: int
    finding: str | None


@contextmanager
def environment(profile: Path | None = None) -> Iterator[dict[str, str]]:
    """With a temporary folder and a cache that go even if the fuzzer crashes."""
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        yield os.environ | {
            "TMPDIR": folder,
            "XDG_CACHE_HOME": f"{folder}/cache",
            "BAREGPU_LOG": "error",
            "ASAN_SYMBOLIZER_PATH": "/usr/lib/llvm-22/bin/llvm-symbolizer",
            "UBSAN_OPTIONS": "print_stacktrace=1",
            "LLVM_PROFILE_FILE": str(profile or f"{folder}/unused.profraw"),
        }


def cpu_seconds_of(process: int) -> float:
    fields = Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


class Fuzzer:
    def __init__(self, program: Path, state: Path) -> None:
        self.program = program.resolve()
        self.state = state
        self.max_sizes = dict(line.split() for line in self.output_of().splitlines())

    def output_of(self, *arguments: str, profile: Path | None = None) -> str:
        with environment(profile) as variables:
            done = subprocess.run(
                [self.program, *arguments], env=variables, capture_output=True, text=True, errors="replace", check=False
            )
        if done.returncode != 0:
            sys.exit(f"{done.stderr[-8000:]}\n{self.program} {' '.join(arguments)} failed")
        return done.stdout

    def folder(self, *names: str) -> Path:
        path = self.state.joinpath(*names)
        path.mkdir(parents=True, exist_ok=True)
        return path

    def arguments(self, target: str) -> list[str]:
        """Also brings the seeds in the target's corpus up to date."""
        corpus = self.folder("corpus", target)
        self.output_of(f"--target={target}", f"--seeds={corpus}")
        return [
            f"--target={target}",
            f"-max_len={self.max_sizes[target]}",
            f"-artifact_prefix={self.folder('findings', target)}/",
            *LIMITS,
            str(corpus),
        ]

    def run(self, target: str, seconds: float) -> Result:
        log = self.folder("logs") / f"{target}.log"
        command = [str(self.program), "-print_final_stats=1", "-len_control=0", *self.arguments(target)]
        used = 0.0
        with environment() as variables, log.open("w") as output:
            process = subprocess.Popen(command, env=variables, stdout=output, stderr=output)
            while process.poll() is None:
                used = cpu_seconds_of(process.pid)
                if used >= seconds:
                    process.send_signal(signal.SIGUSR1)  # libFuzzer stops after the current input.
                time.sleep(0.5)
        text = log.read_text(errors="replace")
        executions = re.search(r"stat::number_of_executed_units: (\d+)", text)
        saved = re.search(r"Test unit written to (.+)", text)
        finding = None if process.returncode == 0 else f"{saved[1] if saved else 'no input was saved'}; see {log}"
        return Result(target, used, int(executions[1]) if executions else 0, finding)

    def coverage(self, targets: list[str]) -> dict[str, tuple[int, int]]:
        """The covered and the total lines of each counted folder, from running every kept input once."""
        profiles = [self.folder("profiles") / f"{target}.profraw" for target in targets]
        for target, profile in zip(targets, profiles, strict=True):
            self.output_of("-runs=0", *self.arguments(target), profile=profile)
        merged = self.state / "coverage.profdata"
        subprocess.run(["llvm-profdata-22", "merge", "-sparse", "-o", merged, *profiles], check=True)
        export = ["llvm-cov-22", "export", "-summary-only", f"-instr-profile={merged}", str(self.program)]
        files = json.loads(subprocess.run(export, check=True, stdout=subprocess.PIPE).stdout)["data"][0]["files"]
        counts = {}
        for folder in COUNTED_FOLDERS:
            lines = [each["summary"]["lines"] for each in files if Path(each["filename"]).match(f"{folder}/*")]
            counts[folder] = (sum(each["covered"] for each in lines), sum(each["count"] for each in lines))
        return counts


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/fuzz", description=__doc__)
    parser.add_argument("targets", nargs="*", help=f"by default all, which must cover {REQUIRED_COVERAGE}%% of lines")
    parser.add_argument("--seconds", type=float, default=600, help="CPU time for each target; 0 only measures coverage")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)), help="targets to run at once")
    parser.add_argument("--no-coverage", action="store_true", help="do not measure coverage")
    parser.add_argument("--state", type=Path, required=True, help="the folder for corpora, findings and logs")
    parser.add_argument("--fuzzer", type=Path, required=True, help=argparse.SUPPRESS)
    options = parser.parse_args()

    fuzzer = Fuzzer(options.fuzzer, options.state)
    targets = options.targets or list(fuzzer.max_sizes)
    if unknown := set(targets) - set(fuzzer.max_sizes):
        parser.error(f"no target {', '.join(unknown)}; the targets are {', '.join(fuzzer.max_sizes)}")

    has_findings = False
    with ThreadPoolExecutor(options.jobs) as pool:
        for result in pool.map(lambda target: fuzzer.run(target, options.seconds), targets if options.seconds else []):
            verdict = f"FINDING: {result.finding}" if result.finding else "no finding"
            print(f"{result.target:12} {result.cpu_seconds:5.0f} s {result.executions:9} runs  {verdict}", flush=True)
            has_findings |= result.finding is not None
    if has_findings or options.no_coverage:
        return int(has_findings)

    is_enough = True
    for folder, (covered, total) in fuzzer.coverage(targets).items():
        print(f"{folder:12} {covered:5} of {total:5} lines  {100 * covered / total:5.1f}%")
        is_enough &= 100 * covered >= REQUIRED_COVERAGE * total
    if is_enough or options.targets:
        return 0
    print(f"Each folder needs {REQUIRED_COVERAGE}%.")
    return 1


if __name__ == "__main__":
    sys.exit(main())
