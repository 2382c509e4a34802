"""One table of operators, forward and gradient, against PyTorch, on the CPU and a mock of each instruction set."""

import importlib.util
import shutil
import subprocess
import sys

import numpy as np
import pytest
from conftest import BUILD, ROOT

pytestmark = pytest.mark.slow
OTHER_MOCKS = [
    pytest.param(f"mock:{chip}", marks=pytest.mark.release) for chip in ["gfx1201", "gfx942", "gfx950", "gb202"]
]


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    if importlib.util.find_spec("torch") is None:
        pytest.skip("no PyTorch: run scripts/inputs")
    folder = tmp_path_factory.mktemp("operators")
    subprocess.run([sys.executable, ROOT / "tests/outside/operator_cases.py", folder], check=True)
    return folder


def run_table(device, folder):
    return subprocess.run([BUILD / "tests/tensor_ops/operator_table", device, folder], capture_output=True, text=True)


@pytest.mark.parametrize("device", ["cpu", "mock:gfx1100", "mock:ad102", *OTHER_MOCKS])
def test_operators_agree_with_pytorch(cases, device):
    result = run_table(device, cases)
    assert result.returncode == 0, result.stdout + result.stderr
    assert result.stdout.startswith(f"{len((cases / 'cases').read_text().splitlines())} cases agree")


@pytest.mark.parametrize("name", ["result", "gradient0"])
def test_the_table_notices_a_small_difference(cases, tmp_path, name):
    line = (cases / "cases").read_text().splitlines()[0]
    (tmp_path / "cases").write_text(line)
    path = shutil.copytree(cases / line.split()[0], tmp_path / line.split()[0]) / f"{name}.npy"
    np.save(path, np.load(path) * 1.0001)
    result = run_table("cpu", tmp_path)
    assert result.returncode == 1 and f"{name}.npy: element" in result.stdout
