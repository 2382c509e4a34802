"""Weights, tokenizers, chat templates and greedy output, against transformers and the gguf package."""

import json
import subprocess
from pathlib import Path

import numpy as np
import pytest
from conftest import BUILD

PROMPTS = [
    "The quick brown fox isn't 12345 years old, and it's jumping over the lazy dog again and again and again.",
    "Naïve cafe\u0301 — 你好，世界! Привет 🙂",
    "  two  spaces\n\n\ttab \r\n I'LL x²³ ١٢٣ ",
    "a<s>b </s> c<|endoftext|>",
]
SPECIAL = ["<unk>", "<s>", "</s>"]
LLAMA3_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
LLAMA3_ROPE = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 32}
SIZES = {"vocab_size": 600, "num_hidden_layers": 2, "num_attention_heads": 4, "initializer_range": 0.3}
SIZES |= {"hidden_size": 32, "max_position_embeddings": 256, "bos_token_id": 1, "eos_token_id": 2}
LLAMA = SIZES | {"intermediate_size": 64, "num_key_value_heads": 2}
QUANTISED = {"Q8_0": [0], "Q4_0": [0], "Q5_0": [0], "Q4_K": [0, 2], "Q6_K": [208]}


def make_tokenizer(kind):
    """Trained on this file, in one of the layouts that real models have."""
    from tokenizers import Regex, Tokenizer, decoders, models, normalizers, processors, trainers
    from tokenizers import pre_tokenizers as pre

    is_bytes = kind in ("gpt2", "llama3")
    tokenizer = Tokenizer(models.BPE() if is_bytes else models.BPE(unk_token="<unk>", byte_fallback=True))
    tokenizer.pre_tokenizer = pre.ByteLevel(add_prefix_space=False) if is_bytes else pre.Metaspace()
    if kind == "llama3":
        tokenizer.pre_tokenizer = pre.Sequence(
            [pre.Split(Regex(LLAMA3_PATTERN), "isolated"), pre.ByteLevel(add_prefix_space=False, use_regex=False)]
        )
    fallback = [] if is_bytes else [f"<0x{byte:02X}>" for byte in range(256)]
    alphabet = pre.ByteLevel.alphabet() if is_bytes else []
    trainer = trainers.BpeTrainer(vocab_size=600, special_tokens=SPECIAL + fallback, initial_alphabet=alphabet)
    tokenizer.train_from_iterator(Path(__file__).read_text().encode("ascii", "ignore").decode().splitlines(), trainer)
    layout = json.loads(tokenizer.to_str())
    del layout["added_tokens"][len(SPECIAL) :]
    layout["model"]["ignore_merges"] = kind == "llama3"
    tokenizer = Tokenizer.from_str(json.dumps(layout))
    tokenizer.decoder = decoders.ByteLevel()
    if kind == "llama2":
        tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
        tokenizer.pre_tokenizer = pre.Sequence([])
    if kind == "metaspace":
        tokenizer.normalizer = normalizers.NFKC()
        tokenizer.pre_tokenizer = pre.Metaspace(prepend_scheme="first", split=False)
    if kind != "gpt2":
        tokenizer.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 1)])
    return tokenizer


def make_model(kind, **settings):
    import torch
    import transformers

    torch.manual_seed(1)
    model = transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.for_model(kind, **settings)).eval()
    for parameter in model.parameters():
        if parameter.ndim == 1:
            parameter.data += 0.2 * torch.randn_like(parameter)
    return model


def greedy(model, ids, count):
    import torch

    # On a busy machine, PyTorch's threads spend their time spinning for each other.
    torch.set_num_threads(1)
    ids = torch.tensor([ids])
    result = model.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=count, do_sample=False)
    return result[0, ids.shape[1] :].tolist()


def generate(baregpu, path, prompt, count, *more, device="cpu", **options):
    arguments = ["--prompt", prompt, "--max-tokens", count, "--temperature", 0, "--device", device]
    return baregpu.json("generate", path, *arguments, *more, **options)


def check_prompts(baregpu, path, model, tokenizer):
    for index, prompt in enumerate(PROMPTS):
        count = 12 if index < 2 else 0
        report = generate(baregpu, path, prompt, count)
        assert report["prompt_tokens"] == tokenizer.encode(prompt).ids
        assert report["tokens"] == (greedy(model, report["prompt_tokens"], count) if count else [])


@pytest.mark.slow
@pytest.mark.parametrize(
    "kind, settings, dtype, tokenizer_kind",
    [
        ("gpt2", SIZES, "float32", "gpt2"),
        ("llama", LLAMA | {"rope_scaling": LLAMA3_ROPE | {"rope_type": "llama3"}}, "bfloat16", "llama3"),
        ("mistral", LLAMA | {"sliding_window": 5}, "bfloat16", "metaspace"),
        ("qwen2", LLAMA | {"rope_scaling": {"rope_type": "linear", "factor": 4.0}}, "float32", "llama3"),
        ("qwen3", LLAMA | {"head_dim": 8, "attention_bias": True, "tie_word_embeddings": True}, "float16", "llama2"),
    ],
)
def test_folder_agrees_with_transformers(baregpu, tmp_path, kind, settings, dtype, tokenizer_kind):
    import torch

    model, tokenizer = make_model(kind, **settings), make_tokenizer(tokenizer_kind)
    for parameter in model.parameters():
        parameter.data = parameter.data.to(getattr(torch, dtype))
    model.save_pretrained(tmp_path, max_shard_size="50KB")
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    check_prompts(baregpu, tmp_path, model.float(), tokenizer)


def random_blocks(name, shape, seed):
    """Any bytes are a block, once its scales are finite. The gguf package cannot make K-quants itself."""
    import gguf

    kind, random = gguf.GGMLQuantizationType[name], np.random.default_rng(seed)
    elements, size = gguf.GGML_QUANT_SIZES[kind]
    blocks = random.integers(0, 256, (*shape[:-1], shape[-1] // elements, size), np.uint8)
    scale = {"Q8_0": 2e-3, "Q4_K": 5e-4, "Q6_K": 1e-4}.get(name, 2e-2)
    for offset in QUANTISED[name]:
        blocks.view(np.float16)[..., offset // 2] = random.uniform(-scale, scale, blocks.shape[:-1])
    return blocks.reshape(*shape[:-1], -1), kind


def finish(writer):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def add_tokenizer(writer, tokenizer, kind):
    model = json.loads(tokenizer.to_str())["model"]
    pieces = sorted(model["vocab"], key=model["vocab"].get)
    writer.add_tokenizer_model("llama" if kind == "llama2" else "gpt2")
    writer.add_token_list(pieces)
    writer.add_token_types([3 if piece in SPECIAL else 1 for piece in pieces])
    writer.add_bos_token_id(1)
    writer.add_eos_token_id(2)
    if kind == "llama2":
        writer.add_token_scores([-float(index) for index in range(len(pieces))])
    else:
        writer.add_tokenizer_pre("llama-bpe" if kind == "llama3" else "gpt-2")
        writer.add_token_merges([" ".join(pair) for pair in model["merges"]])


def write_gguf(path, model, tokenizer, tokenizer_kind, encode=lambda index, array: (array, None)):
    """Writes a model as llama.cpp's converter does, and returns its parameters by their names there."""
    import gguf

    config, kind = model.config, model.config.model_type
    writer = gguf.GGUFWriter(path, kind)
    writer.add_context_length(256)
    writer.add_block_count(2)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(getattr(config, "intermediate_size", 128))
    writer.add_head_count(4)
    writer.add_head_count_kv(getattr(config, "num_key_value_heads", 4))
    writer.add_layer_norm_rms_eps(1e-6)
    scaling = (getattr(config, "rope_scaling", None) or {}).get("rope_type")
    if scaling == "linear":
        writer.add_rope_scaling_type(gguf.RopeScalingType.LINEAR)
        writer.add_rope_scaling_factor(config.rope_scaling["factor"])
    if scaling == "llama3":
        plain = 10000 ** -np.arange(0, 1, 1 / 32, np.float32)
        writer.add_tensor("rope_freqs.weight", plain / model.model.rotary_emb.inv_freq.numpy())
    add_tokenizer(writer, tokenizer, tokenizer_kind)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH[kind.upper()], 2)
    parameters = {
        names.get_name(name, try_suffixes=(".weight", ".bias")): value for name, value in model.named_parameters()
    }
    for index, (name, parameter) in enumerate(parameters.items()):
        array = parameter.detach().numpy()
        array, encoding = encode(index, np.ascontiguousarray(array.T) if kind == "gpt2" and "blk" in name else array)
        writer.add_tensor(name, array, raw_dtype=encoding)
    finish(writer)
    return parameters


def adopt_weights(path, model, parameters):
    """Gives a model the values that the gguf package reads from a file, and returns the types that were there."""
    import gguf
    import torch

    tensors = [tensor for tensor in gguf.GGUFReader(path).tensors if tensor.name in parameters]
    for tensor in tensors:
        array = gguf.dequantize(tensor.data, tensor.tensor_type)
        if model.config.model_type == "llama" and ("attn_q" in tensor.name or "attn_k" in tensor.name):
            array = array.reshape(-1, 32, 2, array.shape[1]).swapaxes(1, 2).reshape(array.shape)
        parameters[tensor.name].data = torch.tensor(array)
    return {tensor.tensor_type.name for tensor in tensors}


WIDE = LLAMA | {"hidden_size": 256, "intermediate_size": 512}


@pytest.mark.slow
@pytest.mark.parametrize(
    "kind, settings, tokenizer_kind",
    [
        ("llama", WIDE | {"rope_scaling": LLAMA3_ROPE | {"rope_type": "llama3"}}, "llama2"),
        ("qwen2", LLAMA | {"rope_scaling": {"rope_type": "linear", "factor": 4.0}}, "llama3"),
        ("gpt2", SIZES, "llama3"),
    ],
)
def test_gguf_agrees_with_transformers(baregpu, tmp_path, kind, settings, tokenizer_kind):
    def encode(index, array):
        if kind != "llama" or array.ndim == 1:
            return array, None
        return random_blocks(list(QUANTISED)[index % 9 % 5], array.shape, index)

    model, tokenizer = make_model(kind, **settings), make_tokenizer(tokenizer_kind)
    parameters = write_gguf(tmp_path / "model.gguf", model, tokenizer, tokenizer_kind, encode)
    if kind == "llama":
        adopt_weights(tmp_path / "model.gguf", model, parameters)
    check_prompts(baregpu, tmp_path / "model.gguf", model, tokenizer)


@pytest.mark.release
@pytest.mark.parametrize("kind", ["Q8_0", "Q4_0", "Q4_K_M", "Q5_0", "Q6_K"])
def test_files_from_llama_quantize_agree_with_transformers(baregpu, tmp_path, kind):
    from decoding import llama_cpp

    try:
        quantize = llama_cpp() / "llama-quantize"
    except FileNotFoundError as error:
        pytest.skip(str(error))
    model, tokenizer = make_model("llama", **WIDE), make_tokenizer("llama3")
    parameters = write_gguf(tmp_path / "f32.gguf", model, tokenizer, "llama3")
    subprocess.run([quantize, tmp_path / "f32.gguf", tmp_path / "model.gguf", kind], check=True, timeout=120)
    assert kind.removesuffix("_M") in adopt_weights(tmp_path / "model.gguf", model, parameters)
    check_prompts(baregpu, tmp_path / "model.gguf", model, tokenizer)


def convert(device, source, target):
    subprocess.run([BUILD / "tests/models/convert_weights", device, source, target], check=True, timeout=120)


@pytest.mark.slow
@pytest.mark.parametrize("device", ["cpu", "mock:gfx1100", "mock:ad102"])
def test_dequantisation_is_exactly_the_gguf_package(tmp_path, device):
    import gguf
    from safetensors.torch import load_file

    stored = {name: random_blocks(name, (2, 3, 512), 1) for name in QUANTISED}
    for kind in (gguf.GGMLQuantizationType[name] for name in ("F32", "F16", "BF16")):
        stored[kind.name] = gguf.quantize(np.random.default_rng(2).normal(size=(3, 5)).astype(np.float32), kind), kind
    writer = gguf.GGUFWriter(tmp_path / "in.gguf", "llama")
    for name, (array, kind) in stored.items():
        writer.add_tensor(name, array, raw_dtype=kind)
    finish(writer)
    convert(device, tmp_path / "in.gguf", tmp_path / "out.safetensors")
    result = load_file(tmp_path / "out.safetensors")
    for name, (array, kind) in stored.items():
        np.testing.assert_array_equal(result[name].float().numpy(), gguf.dequantize(array, kind), name)


@pytest.mark.slow
def test_safetensors_round_trip(tmp_path):
    from safetensors.numpy import load_file, save_file

    random = np.random.default_rng(3)
    arrays = {kind: (9 * random.random((3, 5))).astype(kind) for kind in "? i1 u1 i2 u2 i4 u4 i8 u8 f2 f4 f8".split()}
    arrays |= {'é "\\\n': np.array(1.5), "empty": np.zeros((0, 4)), "many chunks": random.random(2_500_001)}
    save_file(arrays, tmp_path / "w.safetensors")
    convert("cpu", tmp_path / "w.safetensors", tmp_path / "w.safetensors")
    result = load_file(tmp_path / "w.safetensors")
    assert result.keys() == arrays.keys()
    for name, array in arrays.items():
        np.testing.assert_array_equal(result[name], array, strict=True)


TEMPLATES = [
    """{{- bos_token }}
{%- if messages[0]['role'] == 'system' %}
    {%- set system = messages[0]['content']|trim %}
    {%- set messages = messages[1:] %}
{%- endif %}
{#- a comment #}
{% if tools is not none and not custom is defined %}tools{% elif system %}
  [{{ system }}]
  {% else %}none{% endif %}
{% for m in messages %}
  {% if (m.role == 'user') != (loop.index0 % 2 == 0) %}{{ raise_exception('order') }}{% endif %}
  {{ '<|' + m['role'] + '|>\\n' + m.content | trim + eos_token }}
{% endfor %}
{{ 'assistant' if add_generation_prompt }}
""",
    """{% set ns = namespace(last=messages|length - 1, seen=false) %}
{% macro tag(name, end="\\n") -%} <{{ name.upper() }}>{{ end }} {%- endmacro %}
{% for m in messages[::-1] if m.role not in ['tool', "x"] %}{% set ns.seen = loop.first or ns.seen %}{% set x = 1 %}
{{ tag(m.role) ~ m.content.split('é')[-1].lstrip(' ') ~ loop.revindex ~ m|tojson ~ m.content[1:-2] }}
{% for key, value in m.items() %}{{ key|capitalize }}={{ value is string }}{% break %}{% endfor %}
{% endfor %}{% set text %} a {{ -7 // 2 }} {{ -7 % 3 }} {% endset %}
{{ ns.seen }} {{ ns.last }} {{ x|default('no') }} {{ text.replace('a', '{{') }} {{ {'k': [1, none]}|tojson }}
{{ messages|selectattr('role', 'equalto', 'user')|map(attribute='role')|join(', ') }} {{ range(5, 0, -2)|join }}""",
]


@pytest.mark.slow
def test_chat_templates_agree_with_transformers(baregpu, tmp_path):
    from transformers import PreTrainedTokenizerFast

    make_model("gpt2", **SIZES | {"max_position_embeddings": 1024}).save_pretrained(tmp_path)
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=make_tokenizer("llama3"), bos_token="<s>", eos_token="</s>")
    messages = [{"role": "system", "content": " Be brief. "}, {"role": "user", "content": 'Café "{{ 1 }}"?\n'}]
    for index, template in enumerate(TEMPLATES):
        tokenizer.chat_template = template
        tokenizer.save_pretrained(tmp_path, save_jinja_files=index == 0)
        report = generate(baregpu, tmp_path, messages[1]["content"], 0, "--chat", "--system", messages[0]["content"])
        expected = tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
        assert tokenizer.decode(report["prompt_tokens"]) == expected
        (tmp_path / "chat_template.jinja").unlink(missing_ok=True)


def download(name):
    from huggingface_hub import snapshot_download

    files = ["config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"]
    return snapshot_download(name, allow_patterns=[*files, "vocab.json", "merges.txt"])


@pytest.mark.release
@pytest.mark.parametrize("name", ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"])
def test_real_model_agrees_with_transformers(baregpu, name):
    from transformers import AutoModelForCausalLM, AutoTokenizer

    folder = download(name)
    model, tokenizer = AutoModelForCausalLM.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
    cases = [(prompt, [], tokenizer.encode(prompt)) for prompt in PROMPTS]
    if tokenizer.chat_template:
        message = {"role": "user", "content": "Où est Zürich?"}
        cases += [
            (message["content"], ["--chat"], tokenizer.apply_chat_template([message], add_generation_prompt=True))
        ]
    for prompt, options, ids in cases:
        report = generate(baregpu, folder, prompt, 24, *options)
        assert report["prompt_tokens"] == ids
        assert report["tokens"] == greedy(model, ids, 24)
        assert report["text"] == tokenizer.decode(report["tokens"], True, clean_up_tokenization_spaces=False)


@pytest.mark.release
@pytest.mark.parametrize("device", ["mock:gfx1100", "mock:ad102"])
def test_real_model_on_a_mock_with_real_firmware(baregpu, real_firmware, device):
    arguments = (baregpu, download("HuggingFaceTB/SmolLM2-135M-Instruct"), "Once upon", 3)
    report = generate(*arguments, "--firmware", real_firmware, device=device, timeout=1800)
    assert report["tokens"] == generate(*arguments)["tokens"]
    assert report["violations"] == []
