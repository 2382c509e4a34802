"""`generate` on a small model that is written here byte by byte, whole and damaged."""

import ctypes
import errno
import json
import os
import struct
import subprocess

import numpy as np
import pytest
from conftest import BUILD

WORDS = ["a", "b", "ab", "Ġ", "Ã", "©", "<|endoftext|>", "c"]
CONFIG = {"model_type": "gpt2", "vocab_size": 8, "n_positions": 16, "n_embd": 8, "n_head": 2, "n_layer": 1}
SHAPES = {
    "wte": (8, 8),
    "wpe": (16, 8),
    "ln_f": (8,),
    "h.0.ln_1": (8,),
    "h.0.ln_2": (8,),
    "h.0.attn.c_attn": (8, 24),
    "h.0.attn.c_proj": (8, 8),
    "h.0.mlp.c_fc": (8, 32),
    "h.0.mlp.c_proj": (32, 8),
}


def write_weights(folder, change=lambda header: None, script="abab", scale=9):
    """The layers are zero, so position i predicts the token that its embedding points at: script[i]."""
    arrays = {name: np.full(shape, len(shape) == 1, np.float32) for name, shape in SHAPES.items()}
    arrays["wte"] = np.eye(8, dtype=np.float32)
    arrays["wpe"] = scale * arrays["wte"][[WORDS.index(script[i % len(script)]) for i in range(16)]]
    header, data = {}, b""
    for name, array in arrays.items():
        offsets = [len(data), len(data) + array.nbytes]
        header[f"{name}.weight"] = {"dtype": "F32", "shape": array.shape, "data_offsets": offsets}
        data += array.tobytes()
    change(header)
    text = json.dumps(header).encode()
    (folder / "model.safetensors").write_bytes(struct.pack("<Q", len(text)) + text + data)


@pytest.fixture
def model(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(CONFIG | {"eos_token_id": 6}, indent=1))
    (tmp_path / "vocab.json").write_text(json.dumps({word: i for i, word in enumerate(WORDS)}, indent=1))
    (tmp_path / "merges.txt").write_text("#version: 0.2\na b\n")
    write_weights(tmp_path)
    return tmp_path


def generate(baregpu, model, *more, prompt="a", **options):
    return baregpu.json("generate", model, "--prompt", prompt, "--device", "cpu", *more, **options)


def refusal(baregpu, model, *more, **options):
    return generate(baregpu, model, *more, status=2, timeout=120, **options)["error"]["message"]


def test_stops_at_the_count_the_end_token_and_the_context(baregpu, model):
    assert generate(baregpu, model, "--max-tokens", 0)["tokens"] == []
    assert generate(baregpu, model, "--max-tokens", 3)["tokens"] == [0, 1, 0]
    report = generate(baregpu, model, "--max-tokens", 2**64 - 1, prompt="c" * 13)
    assert (report["text"], report["stop"]) == ("abab", "context")
    assert "context limit of 16" in refusal(baregpu, model, prompt="c" * 17)
    write_weights(model, script=["c", "<|endoftext|>"])
    report = generate(baregpu, model)
    assert (report["tokens"], report["text"], report["stop"]) == ([7, 6], "c", "end_token")


def test_streams_whole_characters(baregpu, model):
    write_weights(model, script="Ã©©aÃ")
    assert (
        "\né\ufffda\ufffd\n"
        in baregpu.run("generate", model, "--prompt", "a", "--max-tokens", 5, "--device", "cpu").stdout
    )


def test_sampling_follows_the_seed_and_the_cut_offs(baregpu, model):
    (model / "config.json").write_text(json.dumps(CONFIG))

    def sample(*options):
        return generate(baregpu, model, "--temperature", 100, *options)["tokens"]

    assert sample("--seed", 1) == sample("--seed", 1) != sample("--seed", 2)
    assert sample("--top-k", 1) == sample("--top-p", 0.01) == [0, 1] * 8


def test_logits_that_are_not_numbers_are_refused(baregpu, model):
    write_weights(model, scale=np.nan)
    assert "not finite" in refusal(baregpu, model)


def refuse(call, error, flag=None):
    """Makes a system call fail in this process, as a container's seccomp profile does; given a flag, only when its
    third argument has that."""
    load, jump_if_equal, jump_if_set, finish = 0x20, 0x15, 0x45, 0x06
    check = [(load, 0, 0, 32), (jump_if_set, 0, 1, flag)] if flag else []
    rules = [(load, 0, 0, 0), (jump_if_equal, 0, len(check) + 1, call), *check]
    rules += [(finish, 0, 0, 0x50000 | error), (finish, 0, 0, 0x7FFF0000)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *rule) for rule in rules))
    prctl, no_new_privileges, set_seccomp = ctypes.CDLL(None).prctl, 38, 22
    assert prctl(no_new_privileges, *map(ctypes.c_ulong, (1, 0, 0, 0))) == 0
    assert prctl(set_seccomp, ctypes.c_ulong(2), struct.pack("HP", len(rules), ctypes.addressof(code))) == 0


IO_URING_SETUP, IO_URING_ENTER = 425, 426
OPENAT = {"x86_64": 257, "aarch64": 56}[os.uname().machine]


@pytest.mark.parametrize(
    "rule, method",
    [
        ((IO_URING_SETUP, errno.EPERM), "read"),
        ((IO_URING_ENTER, errno.ENOSYS), "read"),
        # What a file system without O_DIRECT answers.
        ((OPENAT, errno.EINVAL, os.O_DIRECT), "io_uring"),
    ],
)
def test_fallbacks_where_io_uring_or_direct_reads_are_refused(baregpu, model, rule, method):
    if generate(baregpu, model, "--max-tokens", 0)["load"]["method"] == "read":
        method = "read"
    report = generate(baregpu, model, "--max-tokens", 3, preexec_fn=lambda: refuse(*rule))
    assert (report["load"]["method"], report["text"]) == (method, "aba")


@pytest.mark.parametrize("device", ["cpu", "mock:gfx1100", "mock:ad102", "mock-usb:gfx1100"])
def test_streaming_keeps_every_byte_and_copies_only_behind_usb(tmp_path, device):
    """Tensors of odd sizes lie at odd offsets, with gaps, and over more chunks than are in flight at once."""
    random = np.random.default_rng(1)
    sizes = [1, 4095, 7, 2**21 + 3, 16, 33, 40_000_001 if device == "cpu" else 2_000_001, 4096, 5]
    header, data = {}, b""
    for index, size in enumerate(sizes):
        data += random.bytes(9001 if index % 3 == 1 else 0)
        header[str(index)] = {"dtype": "U8", "shape": [size], "data_offsets": [len(data), len(data) + size]}
        data += random.bytes(size)
    text = json.dumps(header).encode()
    (tmp_path / "in").write_bytes(struct.pack("<Q", len(text)) + text + data)
    command = [BUILD / "tests/models/convert_weights", device, tmp_path / "in", tmp_path / "out"]
    result = subprocess.run(command, capture_output=True, timeout=120, env=os.environ | {"BAREGPU_LOG": "info"})
    assert result.returncode == 0, result.stderr
    assert (b"the host copies" in result.stderr) == ("usb" in device)
    saved = (tmp_path / "out").read_bytes()
    start = 8 + struct.unpack_from("<Q", saved)[0]
    entries, saved = json.loads(saved[8:start]), saved[start:]
    for name, entry in header.items():
        is_same = saved[slice(*entries[name]["data_offsets"])] == data[slice(*entry["data_offsets"])]
        assert is_same, name


def test_byte_order_marks_and_crlf(baregpu, model):
    for name in ("config.json", "vocab.json", "merges.txt"):
        (model / name).write_bytes(b"\xef\xbb\xbf" + (model / name).read_bytes().replace(b"\n", b"\r\n"))
    assert generate(baregpu, model, "--max-tokens", 1, prompt="ab é")["prompt_tokens"] == [2, 3, 4, 5]


def test_merges_with_stray_blanks_or_nothing(baregpu, model):
    for text in (b"#version: 0.2\ra b\r", b"#version: 0.2\n  \na b \n"):
        (model / "merges.txt").write_bytes(text)
        assert generate(baregpu, model, "--max-tokens", 0, prompt="ab")["prompt_tokens"] == [2]
    (model / "merges.txt").write_bytes(b"")
    assert "merges.txt is empty" in refusal(baregpu, model)


@pytest.mark.parametrize(
    "entry, cause",
    [
        ({"data_offsets": [4, 260]}, "overlap"),
        ({"data_offsets": [2**63 - 257, 2**63 - 1]}, "past the file's end"),
        ({"data_offsets": [2**64 - 256, 2**64]}, "offset"),
        ({"data_offsets": [256, 0]}, "do not span"),
        ({"shape": [2**32, 2**32]}, "overflows"),
        ({"shape": [-8, -8]}, "negative"),
        ({"shape": [4, 16]}, "the configuration needs [8, 8]"),
        ({"dtype": "F31"}, "F31"),
    ],
)
def test_bad_safetensors_entries(baregpu, model, entry, cause):
    write_weights(model, lambda header: header["wte.weight"].update(entry))
    assert cause in refusal(baregpu, model)


def test_truncated_safetensors(baregpu, model):
    whole = (model / "model.safetensors").read_bytes()
    for size in (0, 7, 20, len(whole) - 1):
        (model / "model.safetensors").write_bytes(whole[:size])
        assert "truncated" in refusal(baregpu, model).replace(str(model), "")
    (model / "model.safetensors").write_bytes(b"\xff" * 8 + whole[8:])
    assert "past the limit" in refusal(baregpu, model)
    (model / "model.safetensors").unlink()
    os.mkfifo(model / "model.safetensors")
    assert "not a regular file" in refusal(baregpu, model)


def test_shards_stay_in_the_folder(baregpu, model):
    shard = (model / "model.safetensors").rename(model / "shard")
    for path in (f"../{model.name}/shard", str(shard)):
        (model / "model.safetensors.index.json").write_text(json.dumps({"weight_map": {"wte.weight": path}}))
        assert "leaves the model's folder" in refusal(baregpu, model)


@pytest.mark.parametrize(
    "text, cause",
    [
        ("[" * 100_000, "nesting"),
        ('{"model_type": "gp', "invalid JSON"),
        (json.dumps(CONFIG | {"n_layer": 10**9}), "n_layer"),
        (json.dumps(CONFIG | {"n_layer": 2}), "h.1.ln_1.weight is missing"),
        (json.dumps(CONFIG | {"n_head": 0}), "n_head"),
        (json.dumps(CONFIG | {"n_head": 3}), "3 heads"),
        (json.dumps(CONFIG | {"model_type": "t5"}), "t5"),
    ],
    ids=range(7),
)
def test_bad_configurations(baregpu, model, text, cause):
    (model / "config.json").write_text(text)
    assert cause in refusal(baregpu, model)


def gguf(tensors, keys, body=b""):
    return b"GGUF" + struct.pack("<IQQ", 3, tensors, keys) + body


def gguf_name(name):
    return struct.pack("<Q", len(name)) + name


def gguf_vector(name, size=8, kind=0, offset=0):
    return gguf_name(name) + struct.pack("<IQIQ", 1, size, kind, offset)


@pytest.mark.parametrize(
    "contents, cause",
    [
        (b"GGML" + bytes(20), "magic"),
        (gguf(0, 0)[:12], "truncated"),
        (gguf(2**60, 0), "tensor count"),
        (gguf(0, 2**60), "key count"),
        (gguf(0, 1, b"\xff" * 8), "past the limit"),
        (gguf(0, 1, gguf_name(b"k") + struct.pack("<IIQ", 9, 0, 2**60)), "item count"),
        (gguf(0, 1, gguf_name(b"k") + struct.pack("<I", 9) + struct.pack("<IQ", 9, 1) * 10_000), "nesting"),
        (gguf(0, 1, gguf_name(b"general.alignment") + struct.pack("<II", 4, 0)), "power of two"),
        (gguf(1, 0, gguf_vector(b"x")), "truncated"),
        (gguf(1, 0, gguf_vector(b"x", size=2**62)), "overflows"),
        (gguf(1, 0, gguf_vector(b"x", offset=2**64 - 32)), "overflows"),
        (gguf(1, 0, gguf_vector(b"x", kind=8)), "whole blocks"),
        (gguf(1, 0, gguf_vector(b"x", kind=10)), "Q2_K"),
        (gguf(2, 0, gguf_vector(b"x") + gguf_vector(b"y") + bytes(99)), "overlap"),
    ],
    ids=range(14),
)
def test_bad_gguf(baregpu, tmp_path, contents, cause):
    (tmp_path / "m.gguf").write_bytes(contents)
    assert cause in refusal(baregpu, tmp_path / "m.gguf")


@pytest.mark.parametrize(
    "template, cause",
    [
        ("{{" + "(" * 10_000, "nesting"),
        ("{{ 1" + "+1" * 10_000 + " }}", "nesting"),
        ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "recursion"),
        ("{% for i in range(9999) %}{% for j in range(9999) %}{% endfor %}{% endfor %}", "steps"),
        ("{% set n = namespace(s='a') %}{% for i in range(99) %}{% set n.s = n.s + n.s %}{% endfor %}", "steps"),
        ("{% set n = namespace() %}{% set n.n = n %}", "holds a namespace"),
        ("{{ raise_exception('no ' + messages[0].role) }}", "no user"),
        ("{% if true %}", "endif"),
        ("{% include 'x' %}", "include"),
        (None, "no chat template"),
    ],
    ids=range(10),
)
def test_bad_chat_templates(baregpu, model, template, cause):
    (model / "tokenizer_config.json").write_text(json.dumps({"chat_template": template}))
    assert cause in refusal(baregpu, model, "--chat")


def test_bad_arguments(baregpu, model):
    assert "UTF-8" in refusal(baregpu, model, prompt="a\udcff")
    assert "empty" in refusal(baregpu, model, prompt="")
    assert "--temperature" in refusal(baregpu, model, "--temperature", "nan")
    assert "--chat" in refusal(baregpu, model, "--system", "a")
