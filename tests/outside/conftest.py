"""Fixtures for checks that drive the built programs from outside."""

import json
import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("BAREGPU_BUILD", ROOT / "build"))
INPUTS = Path(os.environ.get("BAREGPU_TEST_INPUTS", Path.home() / ".cache/baregpu-dev"))


def need_input(name):
    """A folder that scripts/inputs provides. Without it the test is skipped, which CI counts as a failure."""
    if not (INPUTS / name).is_dir():
        pytest.skip(f"no {name} in {INPUTS}: run scripts/inputs")
    return INPUTS / name


class Program:
    path = BUILD / "baregpu"

    def run(self, *arguments, status=0, timeout=300, **options):
        """Runs baregpu and checks its exit status."""
        command = [self.path, *map(str, arguments)]
        result = subprocess.run(command, capture_output=True, text=True, timeout=timeout, **options)
        assert result.returncode == status, result.stdout + result.stderr
        return result

    def json(self, *arguments, status=0, **options):
        """Runs baregpu with --json and returns the one object that it printed."""
        report = json.loads(self.run(*arguments, "--json", status=status, **options).stdout)
        assert report["ok"] == (status == 0)
        return report


@pytest.fixture(scope="session", autouse=True)
def private_environment(tmp_path_factory):
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))
    os.environ.pop("BAREGPU_DEVICE", None)


@pytest.fixture(scope="session")
def baregpu():
    return Program()


@pytest.fixture(scope="session")
def real_firmware():
    return need_input("firmware")
