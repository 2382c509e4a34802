"""Runs a build's doctest programs and the pytest checks side by side, and counts their cases."""

import argparse
import json
import os
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

# What each tier selects in doctest and in pytest.
TIERS = {
    "quick": ("--test-suite-exclude=slow,release", "not slow and not release"),
    "slow": ("--test-suite=slow", "slow and not release"),
    "release": ("--test-suite=release", "release"),
}
PYTEST_FOUND_NOTHING = 5


@dataclass
class Job:
    name: str
    command: list[str]
    environment: dict[str, str]


@dataclass
class Counts:
    passed: int = 0
    failed: int = 0
    skipped: int = 0


def doctest_jobs(build: Path, tier: str, suite: str | None) -> list[Job]:
    tests = json.loads((build / "meson-info/intro-tests.json").read_text())
    return [
        Job(test["name"], [*test["cmd"], TIERS[tier][0]], test["env"])
        for test in tests
        if suite is None or any(name.endswith(f":{suite}") for name in test["suite"])
    ]


def pytest_jobs(build: Path, tier: str) -> list[Job]:
    pytest = [sys.executable, "-m", "pytest", "-q", "-rs", "--tb=short", "-m", TIERS[tier][1]]
    files = sorted(Path("tests/outside").glob("test_*.py"))
    if tier != "quick":
        files = [path for path in files if f"mark.{tier}" in path.read_text()]
    return [Job(path.name, [*pytest, str(path)], {"BAREGPU_BUILD": str(build.resolve())}) for path in files]


def counts_in(output: str) -> Counts:
    if doctest := re.search(r"test cases: +\d+ \| +(\d+) passed \| +(\d+) failed", output):
        return Counts(int(doctest[1]), int(doctest[2]))
    summary = output.strip().rpartition("\n")[2]
    found = {word: int(count) for count, word in re.findall(r"(\d+) (passed|failed|error|skipped)", summary)}
    return Counts(found.get("passed", 0), found.get("failed", 0) + found.get("error", 0), found.get("skipped", 0))


def run(job: Job, time_limit: int) -> Counts:
    start = time.monotonic()
    result = subprocess.run(
        ["timeout", "--verbose", "--kill-after=10", str(time_limit), *job.command],
        env=os.environ | job.environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )
    counts = counts_in(result.stdout)
    # A crash or a leak leaves no failed case behind.
    if result.returncode not in (0, PYTEST_FOUND_NOTHING):
        counts.failed = max(counts.failed, 1)
    if counts.failed or counts.skipped:
        print(result.stdout[-20000:], flush=True)
    if counts != Counts():
        verdict = "FAILED" if counts.failed else "skipped" if counts.skipped else "ok"
        print(f"{verdict:7} {job.name:36} {counts.passed:4} cases {time.monotonic() - start:6.1f} s", flush=True)
    return counts


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tiers", nargs="+", choices=TIERS)
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--suite", help="run only the doctest programs of this Meson suite")
    arguments = parser.parse_args()

    jobs = []
    for tier in arguments.tiers:
        if arguments.suite is None:
            jobs += pytest_jobs(arguments.build, tier)
        jobs += doctest_jobs(arguments.build, tier, arguments.suite)
    time_limit = 4 * 3600 if "release" in arguments.tiers else 900
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(lambda job: run(job, time_limit), jobs))

    passed, failed = sum(each.passed for each in results), sum(each.failed for each in results)
    if skipped := sum(each.skipped for each in results):
        print(f"{skipped} skipped for want of their inputs" + (", which CI counts as failed" * ("CI" in os.environ)))
        failed += skipped * ("CI" in os.environ)
    print(f"{passed} passed, {failed} failed")
    return 1 if failed or not passed else 0


if __name__ == "__main__":
    sys.exit(main())
