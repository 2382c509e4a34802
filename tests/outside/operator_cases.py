"""PyTorch's side of the operator table. Ours, under the same names, is tests/tensor_ops/operator_table.cpp.

`operator_cases.py FOLDER` writes each case's inputs, results and gradients.
"""

import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional

TYPES = {
    "bool": torch.bool, "i8": torch.int8, "u8": torch.uint8, "i16": torch.int16, "i32": torch.int32, "i64": torch.int64,
    "f16": torch.float16, "bf16": torch.bfloat16, "f32": torch.float32, "f64": torch.float64,
    "f8e4m3": torch.float8_e4m3fn, "f8e5m2": torch.float8_e5m2,
}  # fmt: skip
INF, NAN = float("inf"), float("nan")
SPECIAL = torch.tensor([0.0, -0.0, INF, -INF, NAN, 1, -1, 0.5, -2.5, 3, 1e-20, -1e-20, 50, -50, 89])
generator = torch.Generator().manual_seed(1)


@dataclass
class Case:
    operation: str
    function: object
    inputs: tuple
    float_type: str
    with_gradient: bool


CASES = []


def case(operation, function, *inputs, types=("f32",), gradient=True):
    CASES.extend(Case(operation, function, inputs, name, gradient) for name in types)


def normal(*shape):
    return torch.randn(shape, generator=generator)


def between(low, high, *shape):
    return torch.rand(shape or (5, 7), generator=generator) * (high - low) + low


def whole(low, high, *shape, dtype=torch.int64):
    return torch.randint(low, high, shape, generator=generator).to(dtype)


def real_functions():
    domains = dict.fromkeys(["sqrt", "rsqrt", "log", "log2"], (0.1, 9)) | {"log1p": (-0.9, 9), "acosh": (1.1, 9)}
    domains |= dict.fromkeys(["asin", "acos", "atanh", "tan"], (-0.95, 0.95))
    everywhere = (
        "abs exp expm1 sin cos atan sinh cosh tanh asinh erf floor ceil trunc round relu sigmoid silu softplus gelu"
    )
    for name in [*domains, *everywhere.split()]:
        function = getattr(torch, name, None) or getattr(functional, name)
        case(name, function, between(*domains.get(name, (-4, 4))))
        # PyTorch's own kernels disagree with each other on GELU of an infinity.
        case(name, function, SPECIAL[SPECIAL != INF] if name == "gelu" else SPECIAL, gradient=False)
    case(
        "gelu_tanh", lambda x: functional.gelu(x, approximate="tanh"), normal(5, 7), types=("f32", "f16", "bf16", "f64")
    )
    for name in ["sign", "isnan", "isinf"]:
        case(name, getattr(torch, name), SPECIAL, gradient=False)
    case("exp", torch.exp, whole(-3, 3, 9, dtype=torch.int32))
    case("scalar_powers", lambda x: x**3 + x**-2 + x**0.5 + x**1.7, between(0.5, 2))
    case("pow", torch.pow, between(0.2, 3), normal(7))
    case("pow", torch.pow, whole(-3, 4, 5, 7), whole(0, 9, 7))
    for name in ["atan2", "maximum", "minimum", "fmod", "remainder"]:
        case(name, getattr(torch, name), normal(5, 7) * 5, normal(7))
    for name in ["pow", "atan2", "maximum"]:
        case(name, getattr(torch, name), SPECIAL[:10, None], SPECIAL[:10], gradient=False)


def arithmetic():
    case(
        "arithmetic",
        lambda a, b: (a + b) * a - (-a / b),
        normal(3, 1, 5),
        between(1, 2, 4, 1),
        types=("f32", "f64", "f16", "bf16"),
    )
    case("arithmetic", lambda a, b: (a + b) * a - (-a / b), normal(0, 5), normal(5))
    for first, second in [("u8", "i8"), ("i16", "i64"), ("bool", "i32"), ("bool", "bool"), ("i64", "f32")]:
        case(
            "add",
            torch.add,
            whole(0, 120, 9, dtype=TYPES[first]),
            whole(0, 120, 9, dtype=TYPES[second]),
            types=("f16",),
        )
    for name in ["u8", "i16"]:
        case("scalars", lambda x: x * 3 - 1, whole(0, 120, 9, dtype=TYPES[name]))
    case("scalar_divide", lambda x: x / 2.5, normal(9), types=("f16", "bf16"))
    case("scalar_divide", lambda x: x / 2.5, whole(0, 99, 9))
    signs = torch.tensor([-3, 2, 7, -1])
    for name in ["floor_divide", "remainder", "fmod"]:
        case(name, getattr(torch, name), whole(-99, 99, 9, 1), signs)
    case("floor_divide", torch.floor_divide, normal(9, 1) * 9, signs * 0.3, gradient=False)
    case("compare", lambda a, b: torch.stack([a < b, a <= b, a > b, a >= b, a == b, a != b]), SPECIAL[:, None], SPECIAL)
    for name in ["bool", "u8", "i64"]:
        case(
            "bitwise",
            lambda a, b: (a & b) ^ (~a | b),
            *(whole(0, 2 if name == "bool" else 200, 9, dtype=TYPES[name]) for _ in "ab"),
        )
    case("shift_left", torch.bitwise_left_shift, whole(-99, 99, 9, 1), whole(0, 50, 5))
    case(
        "shift_right",
        torch.bitwise_right_shift,
        whole(-99, 99, 9, 1, dtype=torch.int8),
        whole(0, 7, 5, dtype=torch.int8),
    )
    case("where", lambda a, b: torch.where(a > 0, b, a * 2), normal(5, 7), normal(7))
    case("clamp", lambda x: x.clamp(-0.5, 1), normal(5, 7))
    case("to_i32", lambda x: x.int(), normal(9) * 99)
    case("bitcast", lambda x: x.view(torch.int32), normal(9))
    case("identity", lambda x: x, normal(64) * 20, types=("f8e4m3", "f8e5m2", "bf16", "f16"), gradient=False)


def assigned(x, index, values):
    x = x.clone()
    x[index] = values
    return x


def movement():
    x = normal(5, 6)
    case("reshape_permute", lambda x: x.reshape(2, -1, 3).permute(2, 0, 1).flatten(1), x)
    case("expand", lambda x: x[:, None].expand(2, -1, 3, -1), x)
    case("pad", lambda x: functional.pad(x, (-1, 3, 1, 2), value=7), x)
    for ours, theirs in [("edge", "replicate"), ("reflect", "reflect"), ("wrap", "circular")]:
        case(f"pad_{ours}", lambda x, mode=theirs: functional.pad(x[None], (2, 0, 1, 3), mode)[0], x)
    case("flip_roll", lambda x: x.flip(0, -1).roll(-9, 1), x)
    case("tile", lambda x: x.tile(2, 3), x)
    case("slice", lambda x: x[1:-1:2].flip(1)[:, 1::3], x)
    case("empty_slice", lambda x: x[3:1].sum(0), x)
    case("concatenate", lambda a, b: torch.cat([a, b, a], 1), x, normal(5, 2))
    case("split_stack", lambda x: torch.stack(x.split(3, 1), -1), x)
    case("triangles", lambda x: x.tril(1) - 2 * x.triu(-1), x)
    case("assign_slice", lambda x, v: assigned(x, (slice(1, None, 2), slice(2, 5)), v), x, normal(3))
    case("take", lambda x, i: x[:, i], x, whole(-6, 6, 2, 4))
    case("put", assigned, x, torch.tensor([3, -1, 0]), normal(3, 6))
    case("gather", lambda x, i: x.gather(1, i), x, whole(0, 6, 5, 9))
    case("scatter", lambda x, i, v: x.scatter(1, i, v), x, normal(5, 6).argsort()[:, :3], normal(5, 3))
    case("scatter_add", lambda x, i, v: x.scatter_add(1, i, v), x, whole(0, 6, 5, 9), normal(5, 9))
    case("one_hot", lambda i: functional.one_hot(i, 7), whole(0, 7, 2, 5))


def reductions():
    x, holes = normal(5, 37), normal(4, 6) * (normal(4, 6) > -0.8)
    case("sum", lambda x: x.sum((0, 2), keepdim=True), normal(3, 5, 67), types=("f32", "f16", "f64"))
    case("sum_all", torch.sum, normal(70001))
    case("sum_all", torch.sum, whole(0, 250, 999, dtype=torch.uint8))
    case("mean", lambda x: x.mean(-1), x, types=("f32", "bf16"))
    case("mean", lambda x: x.mean(-1), normal(3, 0))
    case("max", lambda x: x.amax(1), x.round())
    case("min", lambda x: x.amin(0), SPECIAL.reshape(3, 5), gradient=False)
    case("prod", lambda x: x.prod(1), holes)
    case("any_all", lambda x: torch.stack([x.any(1), x.all(1)]), whole(0, 2, 20, 2))
    case("variance", lambda x: x.var(1), x + 3)
    case("logsumexp", lambda x: x.logsumexp(1), x * 50)
    case("argmax", lambda x: torch.stack([x.argmax(-1), x.argmin(-1)]), torch.cat([x.round()[:, :15], SPECIAL[None]]))
    case("cumsum", lambda x: x.cumsum(-1), x)
    case("cumsum", lambda x: x.cumsum(-1), whole(-9, 9, 2, 3001, dtype=torch.int8))
    case("cumprod", lambda x: x.cumprod(-1), holes)
    case("softmax", lambda x: x.softmax(-1), x * 9, types=("f32", "f16"))
    case("softmax_first", lambda x: x.softmax(0), x)
    case("log_softmax", lambda x: x.log_softmax(-1), x * 50)
    case("layer_norm", lambda x: functional.layer_norm(x, (37,)), x)
    case("rms_norm", lambda x: functional.rms_norm(x, (37,), eps=1e-5), x)
    case("group_norm", lambda x: functional.group_norm(x, 2), normal(3, 4, 5))
    case("sort", lambda x: x.sort().values, x)
    case("argsort_down", lambda x: x.argsort(dim=0, descending=True, stable=True), SPECIAL.repeat(3, 3).T)
    case("topk", lambda x: x.topk(3).values, x)


def contractions():
    case("matmul", torch.matmul, normal(33, 47), normal(47, 19), types=("f32", "f16", "bf16", "f64"))
    case("matmul", torch.matmul, normal(2, 1, 5, 7), normal(3, 7, 4))
    case("matmul", torch.matmul, normal(7), normal(2, 7, 3))
    case("matmul", torch.matmul, normal(3, 0), normal(0, 2))
    case("matmul", torch.matmul, whole(-9, 9, 5, 7), whole(-9, 9, 7))
    for name, equation, shapes in [
        ("batched", "b...ij,b...kj->b...ik", [(2, 3, 4, 5), (2, 1, 6, 5)]),
        ("chain", "ij,jk,kl", [(3, 4), (4, 5), (5, 2)]),
        ("diagonal", "iij,k->ki", [(4, 4, 3), (2,)]),
    ]:
        case(f"einsum_{name}", lambda *x, text=equation: torch.einsum(text, *x), *(normal(*shape) for shape in shapes))
    image = normal(2, 4, 9, 8)
    case("conv", functional.conv1d, normal(2, 3, 11), normal(5, 3, 4))
    case("conv", functional.conv2d, image, normal(5, 4, 3, 3), types=("f32", "f16"))
    case("conv", functional.conv3d, normal(1, 2, 4, 5, 4), normal(3, 2, 2, 3, 2))
    case(
        "conv_options", lambda x, w: functional.conv2d(x, w, None, (2, 1), (1, 2), (1, 2), 2), image, normal(6, 2, 3, 2)
    )
    case(
        "conv_transpose",
        lambda x, w: functional.conv_transpose2d(x, w, None, (2, 3), (1, 0), (1, 2), 2, (2, 1)),
        normal(2, 4, 4, 3),
        normal(4, 3, 3, 2),
    )
    case("max_pool", lambda x: functional.max_pool2d(x, 2), image)
    case("max_pool_options", lambda x: functional.max_pool2d(x, (3, 2), (2, 1), (1, 0), (1, 2)), image)
    case("avg_pool", lambda x: functional.avg_pool2d(x, 3, 2, 1), image)
    attend = functional.scaled_dot_product_attention
    case(
        "attention",
        lambda *x: attend(*x, is_causal=True, enable_gqa=True),
        normal(2, 4, 7, 8),
        normal(2, 2, 7, 8),
        normal(2, 2, 7, 5),
    )
    case(
        "attention_masked",
        lambda *x: attend(*x, scale=0.3),
        normal(3, 5, 8),
        normal(3, 9, 8),
        normal(3, 9, 8),
        normal(5, 9) > -0.5,
    )


def batch_norm_twice(x, weight, bias):
    running = torch.zeros_like(bias), torch.ones_like(bias)
    trained = functional.batch_norm(x, *running, weight, bias, training=True)
    return trained + functional.batch_norm(x, *(each.clone() for each in running), weight, bias)


def optimized(kind, **options):
    def run(start, scale):
        weights = start.clone().requires_grad_()
        optimizer = kind([weights], lr=0.05, **options)
        for _ in range(3):
            optimizer.zero_grad()
            (weights**4 * scale).sum().backward()
            optimizer.step()
        return weights.detach()

    return run


def gradient(value, x):
    return torch.autograd.grad(value.sum(), x, create_graph=True)[0]


def training():
    x, image = normal(5, 6), normal(3, 4, 5, 5)
    case("Linear", functional.linear, x, normal(3, 6), normal(3))
    case("Conv", lambda x, w, b: functional.conv2d(x, w, b, padding=1), image, normal(2, 4, 3, 3), normal(2))
    case("Embedding", functional.embedding, whole(0, 5, 3, 4), x)
    case("LayerNorm", lambda x, w, b: functional.layer_norm(x, (6,), w, b), x, normal(6), normal(6))
    case("RmsNorm", lambda x, w: functional.rms_norm(x, (6,), w, 1e-5), x, normal(6))
    case("GroupNorm", lambda x, w, b: functional.group_norm(x, 2, w, b), image, normal(4), normal(4))
    case("BatchNorm", batch_norm_twice, image, normal(4), normal(4))
    losses = functional.mse_loss, functional.l1_loss, functional.binary_cross_entropy_with_logits
    case("losses", lambda a, b: torch.stack([loss(a, b) for loss in losses]), x * 9, between(0, 1, 5, 6))
    case("cross_entropy", functional.cross_entropy, x * 9, whole(0, 6, 5))
    case(
        "Sgd",
        optimized(torch.optim.SGD, momentum=0.9, weight_decay=0.1, nesterov=True),
        x / 3,
        between(0, 1, 6),
        gradient=False,
    )
    case("AdamW", optimized(torch.optim.AdamW), x, between(0, 1, 6), gradient=False)
    # With the table's own gradient on top, these are third and second derivatives.
    case("second_derivative", lambda x: gradient(gradient(x.tanh() * x.softmax(-1), x) ** 2, x), normal(2, 5))
    case("gradient_of_matmul", lambda a, b: gradient((a @ b).sin(), a), x, normal(6, 4))


def write(case, folder):
    """Returns the case's line in the list of cases."""
    folder.mkdir(parents=True)
    for index, value in enumerate(case.inputs):
        np.save(folder / f"{index}.npy", value.numpy())
    inputs = [
        value.to(TYPES[case.float_type], copy=True) if value.is_floating_point() else value for value in case.inputs
    ]
    floats = [value.requires_grad_(case.with_gradient) for value in inputs if value.is_floating_point()]
    result = case.function(*inputs)
    np.save(folder / "result.npy", (result.double() if result.is_floating_point() else result.long()).detach().numpy())
    if result.requires_grad:
        cotangent = normal(result.numel()).reshape(result.shape)
        np.save(folder / "cotangent.npy", cotangent.numpy())
        for index, value in enumerate(torch.autograd.grad(result, floats, cotangent.to(result.dtype))):
            np.save(folder / f"gradient{index}.npy", value.double().numpy())
    result_type = next(name for name, dtype in TYPES.items() if dtype == result.dtype)
    return f"{folder.name} {case.operation} {len(inputs)} {case.float_type} {result_type}\n"


if __name__ == "__main__":
    for add_cases in (real_functions, arithmetic, movement, reductions, contractions, training):
        add_cases()
    root = Path(sys.argv[1])
    lines = [write(each, root / f"{index}-{each.operation}-{each.float_type}") for index, each in enumerate(CASES)]
    (root / "cases").write_text("".join(lines))
