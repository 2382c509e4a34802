"""What the two vendors' comparisons with tinygrad's boot have in common."""

import re
import tomllib
from pathlib import Path

from tinygrad_peer import ServedMock


def record(baregpu, firmware, chip, run):
    """The log of a served mock that `run` has driven."""
    with ServedMock(baregpu, chip, firmware, log_accesses=True) as mock:
        run(mock)
        log = mock.log()
    assert mock.report["violations"] == []
    return log


def record_our_boot(baregpu, firmware, chip):
    def boot(mock):
        baregpu.run("boot", "--device", mock.device, "--firmware", firmware)

    return record(baregpu, firmware, chip, boot)


def check_listed(found, list_name, chip):
    """Each difference that was found must be in the list, and each in the list must have been found."""
    listed = tomllib.loads(Path(__file__).with_name(list_name).read_text())["difference"]
    patterns = [line for entry in listed if chip in entry.get("chips", [chip]) for line in entry["lines"]]
    assert [line for line in found if not any(re.fullmatch(pattern, line) for pattern in patterns)] == []
    assert [pattern for pattern in patterns if not any(re.fullmatch(pattern, line) for line in found)] == []
