"""tinygrad's driver, which boots real cards, against the NVIDIA mocks."""

import pytest
from tinygrad_nvidia_peer import run_tinygrad
from tinygrad_peer import ServedMock

ARCHITECTURES = {"ga102": "sm_86", "ad102,start=wpr2": "sm_89", "gb202": "sm_120"}


@pytest.mark.slow
@pytest.mark.parametrize("card", ARCHITECTURES)
def test_tinygrad_boots_copies_and_signals(baregpu, real_firmware, card):
    with ServedMock(baregpu, card, real_firmware) as mock:
        assert run_tinygrad(mock, "copy") == ARCHITECTURES[card]
    assert mock.report["violations"] == []
