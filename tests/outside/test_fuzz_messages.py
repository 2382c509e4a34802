"""`baregpu fuzz --target messages`: its journal, its health check and its guard."""

import json
import subprocess
import time

import pytest
from disguise import NamelessCard


def fuzz(baregpu, journal, device, *more, status=0):
    return baregpu.json("fuzz", "--target", "messages", "--device", device, "--journal", journal, *more, status=status)


def entries(journal):
    return [json.loads(line) for line in journal.read_text().splitlines()]


def sent(journal):
    return [entry for entry in entries(journal) if entry.get("event") == "send"]


@pytest.mark.parametrize(
    ("device", "processors"),
    [("mock:gfx1100", {"smu", "psp"}), ("mock-usb:gfx1201", {"smu", "psp"}), ("mock:gb202", {"gsp"})],
)
def test_every_message_is_in_the_journal_and_a_seed_repeats_them(baregpu, tmp_path, device, processors):
    first, again, other = (tmp_path / name for name in ("first", "again", "other"))
    report = fuzz(baregpu, first, device, "--seed", 1, "--runs", 60)
    assert (report["runs"], report["findings"], report["violations"]) == (60, [], [])
    assert 0 < report["accepted"] < 60
    assert report["provoked"]

    assert entries(first)[0] == {"format": "baregpu-message-journal", "version": 1, "device": device, "seed": 1}
    assert entries(first)[-1] == {"event": "end", "messages": 60}
    assert [entry["number"] for entry in sent(first)] == list(range(1, 61))
    assert {entry["to"] for entry in sent(first)} == processors
    assert not [entry for entry in sent(first) if "RESET" in entry["name"].upper() or "BOOT_CFG" in entry["name"]]

    fuzz(baregpu, again, device, "--seed", 1, "--runs", 10)
    fuzz(baregpu, other, device, "--seed", 2, "--runs", 10)
    assert sent(again) == sent(first)[:10] != sent(other)


@pytest.mark.parametrize(("chip", "name"), [("gfx1100", "Mode1Reset"), ("ad102", "UNLOADING_GUEST_DRIVER")])
def test_the_message_that_stops_the_device_is_named(baregpu, tmp_path, chip, name):
    journal = tmp_path / "journal"
    harmless = "GetSmuVersion" if chip == "gfx1100" else "GET_GSP_STATIC_INFO"
    report = fuzz(baregpu, journal, f"mock:{chip}", "--only", name, "--only", harmless, status=3)
    last = entries(journal)[-1]
    assert last["event"] == "failure"
    assert last["name"].endswith(name)
    assert report["findings"][0]["number"] == last["number"] == report["runs"]
    assert name in report["error"]["message"]


def test_the_journal_outlives_a_killed_run_and_the_next_one(baregpu, tmp_path):
    journal = tmp_path / "journal"
    command = ["fuzz", "--target", "messages", "--device", "mock:gfx1100", "--journal", journal, "--seconds", "600"]
    with subprocess.Popen([baregpu.path, *command], stdout=subprocess.DEVNULL) as process:
        try:
            while process.poll() is None and not (journal.exists() and journal.read_text().count("\n") > 5):
                time.sleep(0.01)
        finally:
            process.kill()
    assert entries(journal)[-1]["event"] == "send"

    torn = journal.read_text() + '{"event": "se'
    journal.write_text(torn)
    fuzz(baregpu, journal, "mock:gfx1100", "--runs", 1)
    assert journal.read_text().startswith(torn + '\n{"format"')


def test_what_is_not_a_mock_needs_the_flag(baregpu, serve, tmp_path):
    baregpu.run("mock", "firmware", "--output", tmp_path / "firmware")
    address = serve("gfx1100", "--tcp", "127.0.0.1:0").address
    journal = tmp_path / "journal"
    options = ("--firmware", tmp_path / "firmware", "--runs", 3)
    with NamelessCard(address) as card:
        report = fuzz(baregpu, journal, card.device, *options, status=2)
    assert "--allow-writes" in report["error"]["message"]
    assert not journal.exists()
    assert card.bytes_to_card < 500, "more than the greeting reached the card"

    with NamelessCard(address) as card:
        report = fuzz(baregpu, journal, card.device, *options, "--allow-writes")
    assert len(sent(journal)) == 3
    assert "violations" not in report


def test_bad_usage(baregpu, tmp_path):
    journal = tmp_path / "journal"
    fuzz(baregpu, journal, "cpu", status=2)
    assert "Nonsense" in fuzz(baregpu, journal, "mock:gfx1100", "--only", "Nonsense", status=2)["error"]["message"]
    assert fuzz(baregpu, tmp_path / "no" / "folder", "mock:gfx1100", status=2)["error"]["kind"] == "io"
    baregpu.json("fuzz", "--target", "amd-boot", "--device", "mock:gfx1100", status=2)
