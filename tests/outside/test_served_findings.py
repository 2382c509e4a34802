"""A program under `mock run` meets the same checks as one with the mock in its own process."""

import os
import re

import pytest
from conftest import BUILD, ROOT


@pytest.mark.parametrize("chip", ["gfx1100", "ad102"])
def test_bugs_fail_the_run_though_the_program_swallows_them(baregpu, chip):
    environment = os.environ | {"BAREGPU_TEST_KERNELS": str(ROOT / "tests/hcq/kernels.c")}
    program = BUILD / "tests/hcq/test_buffer_checks"
    report = baregpu.run("mock", "run", chip, "--fidelity", "--", program, status=1, env=environment).stdout
    assert "Status: SUCCESS" in report
    rules = re.findall(r"^violation: ([a-z-]+): kernel step\b.*kernels\.c:27", report, re.MULTILINE)
    assert set(rules) == {"out-of-bounds", "use-after-free", "uninitialized-read", "page-fault"}
    for line in ("exact: page tables", "approximate: TLBs", "unmodelled: kernel timing"):
        assert f"\n{line}" in report
