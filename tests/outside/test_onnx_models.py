"""Real models through `baregpu run`, against ONNX Runtime."""

import numpy as np
import pytest

pytestmark = pytest.mark.release


def compare_with_onnx_runtime(baregpu, folder, model, inputs):
    import onnxruntime

    arguments = ["run", model, "--output-dir", folder / "out", "--device", "cpu"]
    for name, array in inputs.items():
        np.save(folder / f"{name}.npy", array)
        arguments += ["--input", f"{name}={folder / name}.npy"]
    baregpu.json(*arguments)
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    for output, expected in zip(session.get_outputs(), session.run(None, inputs), strict=True):
        actual = np.load(folder / "out" / f"{output.name}.npy")
        print(f"{output.name}: largest difference {np.abs(actual - expected).max():.1e}")
        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4, strict=True)


def resnet18():
    import torch
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file
    from torch.nn import functional

    weights = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))

    def unit(x, conv, norm, stride=1):
        kernel = weights[f"{conv}.weight"]
        statistics = [weights[f"{norm}.{part}"] for part in ("running_mean", "running_var", "weight", "bias")]
        return functional.batch_norm(
            functional.conv2d(x, kernel, None, stride, int(kernel.shape[-1]) // 2), *statistics
        )

    def block(x, name, stride):
        y = unit(unit(x, f"{name}.conv1", f"{name}.bn1", stride).relu(), f"{name}.conv2", f"{name}.bn2")
        return (y + (x if stride == 1 else unit(x, f"{name}.downsample.0", f"{name}.downsample.1", stride))).relu()

    class ResNet(torch.nn.Module):
        def forward(self, x):
            x = functional.max_pool2d(unit(x, "conv1", "bn1", 2).relu(), 3, 2, 1)
            for layer in range(1, 5):
                x = block(block(x, f"layer{layer}.0", 1 if layer == 1 else 2), f"layer{layer}.1", 1)
            x = functional.adaptive_avg_pool2d(x, 1).flatten(1)
            return functional.linear(x, weights["fc.weight"], weights["fc.bias"])

    return ResNet()


def test_resnet18(baregpu, tmp_path):
    import torch

    images = np.random.default_rng(0).standard_normal((2, 3, 224, 224), dtype=np.float32)
    path = tmp_path / "resnet18.onnx"
    names = {"input_names": ["images"], "output_names": ["logits"], "dynamic_axes": {"images": {0: "batch"}}}
    torch.onnx.export(resnet18(), (torch.from_numpy(images[:1]),), path, **names)
    compare_with_onnx_runtime(baregpu, tmp_path, path, {"images": images})


def test_minilm(baregpu, tmp_path):
    from huggingface_hub import hf_hub_download

    tokens = np.random.default_rng(0).integers(1000, 30000, (2, 13))
    mask = (np.arange(13) < [[13], [8]]).astype(np.int64)
    inputs = {"input_ids": tokens, "attention_mask": mask, "token_type_ids": np.zeros_like(tokens)}
    compare_with_onnx_runtime(baregpu, tmp_path, hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), inputs)
