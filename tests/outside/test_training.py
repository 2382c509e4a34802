"""The Fashion-MNIST example: on one device, on two mock GPUs, and on two MPI ranks."""

import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from conftest import BUILD

pytestmark = pytest.mark.slow
EXAMPLE = BUILD / "examples/fashion_mnist"


@pytest.fixture(scope="module", autouse=True)
def dataset():
    if not Path("/usr/share/datasets/fashion-mnist").is_dir():
        pytest.skip("no dataset-fashion-mnist: run scripts/inputs")


def run(*command):
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result


def losses(*devices, launcher=()):
    output = run(*launcher, EXAMPLE, "--steps", "4", "--batch", "8", *devices).stdout
    values = [float(value) for value in re.findall(r"loss (\S+)", output)]
    assert len(set(values)) == 4
    return values


def test_two_mock_gpus_match_one_device():
    np.testing.assert_allclose(losses("mock:gfx1100", "mock:gfx1100"), losses("cpu"), rtol=1e-4)


def test_two_mpi_ranks_match_one_device():
    launcher = [
        "mpirun",
        "--allow-run-as-root",
        "--oversubscribe",
        "--mca",
        "btl",
        "self,vader",
        "--mca",
        "oob_tcp_if_include",
        "lo",
        "-n",
        "2",
    ]
    np.testing.assert_allclose(losses("cpu", launcher=launcher), losses("cpu"), rtol=1e-4)


@pytest.mark.release
def test_it_reaches_88_percent():
    result = run(EXAMPLE, "cpu")
    print(result.stdout)
    assert "####" in result.stderr
    assert float(re.search(r"test accuracy (\S+)%", result.stdout)[1]) >= 88
