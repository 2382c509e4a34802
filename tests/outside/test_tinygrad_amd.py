"""tinygrad's driver boots real cards, so it checks that the AMD mocks accept what hardware accepts."""

import pytest
from tinygrad_peer import ServedMock

pytestmark = pytest.mark.slow

WORK = ["elementwise", "reduction", "softmax", "convolution", "f16 matmul", "replay"]


def passed(output):
    return [line.removeprefix("passed ") for line in output.splitlines() if line.startswith("passed ")]


@pytest.mark.parametrize(
    "chip",
    [
        "gfx1100",
        "gfx1201,bar=256M,start=amdgpu",
        "gfx942",
        pytest.param("gfx1102", marks=pytest.mark.release),
        pytest.param("gfx1200", marks=pytest.mark.release),
        pytest.param("gfx950", marks=pytest.mark.release),
    ],
)
def test_tinygrad_computes(baregpu, real_firmware, chip):
    with ServedMock(baregpu, chip, real_firmware) as mock:
        assert passed(mock.run_tinygrad("compute")) == WORK
    assert mock.report["violations"] == []


@pytest.mark.parametrize("chip", ["gfx1200,start=psp-only", "gfx950,fault=harvested"])
def test_tinygrad_boots(baregpu, real_firmware, chip):
    with ServedMock(baregpu, chip, real_firmware) as mock:
        assert f"booted {chip.split(',')[0]}" in mock.run_tinygrad("boot")
    assert mock.report["violations"] == []


@pytest.mark.release
def test_tinygrad_computes_through_aql_and_indirect_copies_on_rdna(baregpu, real_firmware):
    with ServedMock(baregpu, "gfx1100", real_firmware) as mock:
        assert passed(mock.run_tinygrad("compute", AMD_AQL="1", AMD_SDMA_BIND="1")) == WORK
    assert mock.report["violations"] == []


@pytest.mark.parametrize(
    "chip",
    [
        "gfx1100,fault=vm-fault,fault=stuck-waves",
        "gfx1201,fault=illegal-instruction,fault=stuck-waves",
        pytest.param("gfx942,fault=vm-fault", marks=pytest.mark.release),
    ],
)
def test_tinygrad_recovers_from_a_fault(baregpu, real_firmware, chip):
    with ServedMock(baregpu, chip, real_firmware) as mock:
        output = mock.run_tinygrad("recover")
    assert "failed: Device hang detected" in output
    assert passed(output) == ["add"]
    assert mock.report["violations"] == []


def test_each_driver_takes_over_from_the_other(baregpu, real_firmware):
    with ServedMock(baregpu, "gfx1100", real_firmware) as mock:

        def selftest():
            assert baregpu.json("selftest", "--device", mock.device, "--firmware", real_firmware)["violations"] == []

        selftest()
        assert passed(mock.run_tinygrad("add")) == ["add"]
        # tinygrad's own warm boot, and then its death.
        assert passed(mock.run_tinygrad("add", "die")) == ["add"]
        selftest()
        assert passed(mock.run_tinygrad("add")) == ["add"]
        selftest()
    assert mock.report["violations"] == []
