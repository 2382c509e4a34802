"""`baregpu fuzz`: on the real targets, and on those of tests/fuzz/broken_targets.cpp."""

import json
import os
import subprocess

import pytest
from conftest import BUILD, Program

PARSERS = ["firmware", "discovery", "vbios", "code-object", "ptx", "model", "trace", "protocol"]


class BrokenProgram(Program):
    path = BUILD / "tests/fuzz/broken_baregpu"


def repeat(command, folder):
    """Runs a printed command as a user would, in a shell."""
    (folder / "baregpu").symlink_to(BrokenProgram.path)
    variables = os.environ | {"PATH": f"{folder}:{os.environ['PATH']}"}
    result = subprocess.run(f"{command} --json", shell=True, cwd=folder, env=variables, capture_output=True, timeout=60)
    assert result.returncode == 1, result.stdout + result.stderr
    return json.loads(result.stdout)["findings"][0]


def test_every_target_passes_a_seeded_run(tmp_path):
    names = [target["name"] for target in Program().json("fuzz", "--list")["targets"]]
    assert names[: len(PARSERS)] == PARSERS
    for name in PARSERS:
        report = Program().json("fuzz", "--target", name, "--seed", 1, cwd=tmp_path, env=os.environ | {"TMPDIR": "."})
        assert (report["runs"], report["findings"]) == (1000, [])
        assert 0 < report["accepted"] < 1000
    assert not list(tmp_path.iterdir())


def test_a_seed_repeats_its_run():
    counts = [Program().json("fuzz", "--target", "code-object", "--seed", seed)["accepted"] for seed in (1, 1, 2)]
    assert counts[0] == counts[1] != counts[2]


def test_seconds_alone_lift_the_limit_on_runs():
    assert BrokenProgram().json("fuzz", "--target", "fitting", "--seconds", 1)["runs"] != 1000


@pytest.mark.parametrize(
    ("target", "kind", "text"),
    [
        ("crash", "crash", "Segmentation fault"),
        ("assertion", "crash", "seeds().empty()"),
        ("foreign", "exception", "range_check"),
        ("unfitting", "exception", "device_lost: gone"),
        ("descriptor", "leak", "descriptor open"),
        ("leak", "leak", "memory allocated"),
        ("memory", "memory", "allocation failed"),
    ],
)
def test_a_failure_is_found_shrunk_and_repeated(target, kind, text, tmp_path):
    folder = tmp_path / "it's here"
    report = BrokenProgram().json("fuzz", "--target", target, "--runs", 20000, "--output-dir", folder, status=1)
    (finding,) = report["findings"]
    assert report["error"]["kind"] == "check_failed"
    assert finding["kind"] == kind
    assert text in finding["message"] + finding["output"]
    (saved,) = folder.iterdir()
    assert (str(saved), saved.read_bytes()) == (finding["file"], b"size -")
    assert repeat(finding["command"], tmp_path) == finding


def test_a_hang_is_cut_short(tmp_path):
    (tmp_path / "input").write_bytes(b"x")
    result = BrokenProgram().run("fuzz", "--target", "hang", "--input", "input", "--timeout", 1, status=1, cwd=tmp_path)
    assert result.stdout == "To repeat it: baregpu fuzz --target hang --input input --timeout 1\n"
    assert result.stderr.startswith("baregpu: hang: ")


def test_a_failure_that_needs_earlier_inputs_is_repeated_by_its_seed(tmp_path):
    (finding,) = BrokenProgram().json("fuzz", "--target", "late", "--seed", 5, status=1, cwd=tmp_path)["findings"]
    assert "--seed 5 --runs" in finding["command"]
    assert repeat(finding["command"], tmp_path)["kind"] == "crash"


def test_one_input_that_is_refused_is_no_finding(tmp_path):
    (tmp_path / "empty").touch()
    assert "refused" in Program().run("fuzz", "--target", "vbios", "--input", tmp_path / "empty").stdout


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        ([], "--list"),
        (["--target", "nothing"], "firmware, discovery"),
        (["--target", "ptx", "--timeout", 0], "--timeout"),
        (["--target", "ptx", "--input", "/nonexistent"], "/nonexistent"),
    ],
)
def test_bad_usage(arguments, text):
    assert text in Program().json("fuzz", *arguments, status=2)["error"]["message"]
