"""Fixtures for checks that drive the built programs from outside."""

import json
import os
import select
import subprocess
import tempfile
from pathlib import Path

import pytest

pytest.register_assert_rewrite("boot_comparison", "portable_kernels")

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


class Server:
    """`baregpu mock serve`, ready for clients at `address`."""

    def __init__(self, *arguments):
        command = [Program.path, "mock", "serve", *map(str, arguments), "--json"]
        self.output = tempfile.TemporaryFile("w+")
        self.process = subprocess.Popen(command, stdout=self.output, stderr=subprocess.PIPE, text=True)
        assert select.select([self.process.stderr], [], [], 60)[0], "the server did not start"
        greeting = self.process.stderr.readline()
        assert greeting.startswith("Serving"), greeting + self._output()
        self.address = greeting.rstrip("\n").split(" at ", 1)[1]

    def _output(self):
        self.process.wait(timeout=60)
        self.output.seek(0)
        return self.output.read()

    def stop(self, status=0):
        """Ends the server, checks its exit status unless that is None, and returns its report."""
        self.process.terminate()
        output = self._output()
        assert status in (None, self.process.returncode), output + self.process.stderr.read()
        return json.loads(output)


@pytest.fixture
def serve():
    """Starts servers that end with the test: serve("gfx1100", "--tcp", "127.0.0.1:0")."""
    servers = []

    def start(*arguments):
        servers.append(Server(*arguments))
        return servers[-1]

    yield start
    for server in servers:
        server.process.terminate()
        try:
            server.process.wait(timeout=60)
        finally:
            server.process.kill()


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
