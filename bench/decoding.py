"""Decodes SmolLM2-135M with baregpu and llama.cpp: the same GGUF files and threads, in turns, with checked text."""

import argparse
import json
import os
import shutil
import statistics
import subprocess
from pathlib import Path

INPUTS = Path(os.environ.get("BAREGPU_TEST_INPUTS", Path.home() / ".cache/baregpu-dev"))
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT = "One, two, three, four, five, six,"
TOKENS = 64
# llama.cpp rounds activations and its cache, so a long text may part from ours at a near tie.
CHECKED_TOKENS = 16


def output_of(*command: object) -> str:
    result = subprocess.run([str(word) for word in command], capture_output=True, text=True, timeout=900)
    if result.returncode != 0:
        raise SystemExit(f"{command[0]} failed: {result.stdout[-500:]}{result.stderr[-2000:]}")
    return result.stdout


def llama_cpp() -> Path:
    """The folder of llama.cpp's programs: $BAREGPU_LLAMA_CPP, or conda-forge's, installed on first use."""
    if folder := os.environ.get("BAREGPU_LLAMA_CPP"):
        return Path(folder)
    prefix = INPUTS / "llama.cpp"
    if not (prefix / "bin/llama-bench").exists():
        if not shutil.which("micromamba"):
            raise FileNotFoundError("no llama.cpp: install micromamba, or name its programs in BAREGPU_LLAMA_CPP")
        output_of("micromamba", "create", "-y", "-p", prefix, "-c", "conda-forge", "llama.cpp=*=cpu*")
    return prefix / "bin"


def write_f16(path: Path) -> None:
    """Converts the model as llama.cpp's converter does, which its packages leave out."""
    import gguf
    from huggingface_hub import snapshot_download
    from safetensors.torch import load_file

    folder = Path(snapshot_download(MODEL, allow_patterns=["config.json", "tokenizer.json", "model.safetensors"]))
    config = json.loads((folder / "config.json").read_text())
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])

    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    pieces = sorted(tokenizer["model"]["vocab"], key=tokenizer["model"]["vocab"].get)
    special = {token["content"] for token in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(pieces)
    writer.add_token_types([gguf.TokenType.CONTROL if piece in special else gguf.TokenType.NORMAL for piece in pieces])
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    pairs = config["hidden_size"] // config["num_attention_heads"] // 2
    for name, tensor in load_file(folder / "model.safetensors").items():
        if "q_proj" in name or "k_proj" in name:
            tensor = tensor.reshape(-1, 2, pairs, tensor.shape[1]).swapaxes(1, 2).reshape(tensor.shape)
        array = (tensor.half() if tensor.ndim == 2 else tensor.float()).numpy()
        writer.add_tensor(names.get_name(name, try_suffixes=(".weight",)), array)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def model_file(kind: str) -> Path:
    """The model in F16, or in one of llama-quantize's types. Made on first use."""
    path = INPUTS / "gguf" / f"SmolLM2-135M-{kind}.gguf"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(".partial")
        if kind == "F16":
            write_f16(partial)
        else:
            output_of(llama_cpp() / "llama-quantize", model_file("F16"), partial, kind)
        partial.rename(path)
    return path


def our_run(program: Path, model: Path, count: int) -> tuple[str, float]:
    arguments = ["--prompt", PROMPT, "--max-tokens", count, "--device", "cpu", "--json"]
    report = json.loads(output_of(program, "generate", model, *arguments))
    if len(report["tokens"]) != count:
        raise SystemExit(f"baregpu stopped after {len(report['tokens'])} tokens of {count}")
    return report["text"], report["tokens_per_second"]


def their_rate(model: Path, threads: int) -> float:
    """llama-bench leaves out sampling, which baregpu's figure includes."""
    arguments = ["-m", model, "-t", threads, "-p", 0, "-n", TOKENS, "-r", 1, "-o", "json"]
    return float(json.loads(output_of(llama_cpp() / "llama-bench", *arguments))[0]["avg_ts"])


def measure(program: Path, kinds: tuple[str, ...] = ("F16", "Q8_0"), turns: int = 3) -> list[tuple[str, float, float]]:
    """For each type: a label, then the median tokens a second of baregpu and of llama.cpp."""
    threads = int(os.environ.get("BAREGPU_THREADS", len(os.sched_getaffinity(0))))
    simple = llama_cpp() / "llama-simple"
    rows = []
    for kind in kinds:
        model = model_file(kind)
        expected = output_of(simple, "-m", model, "-n", CHECKED_TOKENS, PROMPT).removeprefix(PROMPT).removesuffix("\n")
        ours, theirs = [], []
        for _ in range(turns):
            text, rate = our_run(program, model, TOKENS)
            if not expected or not text.startswith(expected):
                raise SystemExit(f"in {kind}, baregpu wrote {text!r} and llama.cpp {expected!r}")
            ours.append(rate)
            theirs.append(their_rate(model, threads))
        rows.append((f"decode_{kind.lower()}", statistics.median(ours), statistics.median(theirs)))
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", default=["F16", "Q8_0"])
    parser.add_argument("--program", type=Path, default=Path("build/baregpu"))
    parser.add_argument("--turns", type=int, default=3)
    options = parser.parse_args()
    for label, ours, theirs in measure(options.program, tuple(options.kinds), options.turns):
        print(f"{label:16} baregpu {ours:6.1f}   llama.cpp {theirs:6.1f} tokens/s   {ours / theirs:.2f} times as fast")


if __name__ == "__main__":
    main()
