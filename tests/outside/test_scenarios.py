"""The scenarios from the command line. What the drivers do in each is checked in tests/scenarios."""

import re

import pytest
from conftest import ROOT


def test_the_manual_has_every_scenario_that_is_listed(baregpu):
    listed = {each["name"]: each["report"] for each in baregpu.json("mock", "list")["scenarios"]}
    rows = re.findall(r"^\| (`.*?) \| (.*?) \|", (ROOT / "docs/scenarios.md").read_text(), re.MULTILINE)
    assert {name: report for names, report in rows for name in re.findall(r"`([a-z0-9-]+)", names)} == listed
    shown = baregpu.run("mock", "list", "ad102").stdout
    assert "wpr2-stuck" in shown and "tmr-zero" not in shown


@pytest.mark.parametrize("chip", ["gfx1201", "gb202"])
def test_a_scenario_is_its_options(baregpu, chip):
    options = {each["name"]: each["options"][chip] for each in baregpu.json("mock", "list", chip)["scenarios"]}
    errors = [
        baregpu.json("boot", "--device", f"mock:{chip},{text}", status=3)["error"]
        for text in ("scenario=dead-link", options["dead-link"])
    ]
    assert errors[0] == errors[1] and errors[0]["kind"] == "device_lost"


@pytest.mark.parametrize("chip", ["gfx1100", "ad102"])
def test_a_run_says_what_was_exact_approximate_or_unmodelled(baregpu, chip):
    fidelity = baregpu.json("boot", "--device", f"mock:{chip},scenario=fidelity")["fidelity"]
    assert all(fidelity[level] for level in ("exact", "approximate", "unmodelled"))
    lines = [f"{level}: {feature}" for level, features in fidelity.items() for feature in features]
    assert baregpu.run("boot", "--device", f"mock:{chip}", "--fidelity").stdout.splitlines()[-len(lines) :] == lines
