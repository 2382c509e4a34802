"""`baregpu run`, against the ONNX standard's own tests, ONNX Runtime and bad files."""

import os
import re
import subprocess
import sys
import warnings

import numpy as np
import pytest
from conftest import BUILD, ROOT

pytestmark = pytest.mark.slow

FLOAT = 1
# One of each family of operators.
SAMPLE = """
    add_bcast argmax_keepdims_random_select_last_index attention_4d_gqa_causal averagepool_2d_ceil cast_FLOAT_to_FLOAT16
    conv_with_strides_padding cumsum_2d_axis_1 gathernd_example_int32 gelu_default_1 gemm_all_attributes
    layer_normalization_4d_axis1 maxpool_with_argmax_2d_precomputed_pads quantizelinear reduce_l2_keep_dims_random
    reflect_pad resize_upsample_scales_cubic scatternd_add sce_mean_weight softmax_axis_1 top_k
""".split()


@pytest.fixture(scope="module")
def onnx():
    return pytest.importorskip("onnx")


@pytest.fixture(scope="module")
def node_tests(onnx, tmp_path_factory):
    """A folder with one for each of the standard's tests."""
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = collect_testcases(None)
    root = tmp_path_factory.mktemp("node")
    for case in cases:
        folder = root / case.name
        folder.mkdir()
        (folder / "model.onnx").write_bytes(case.model.SerializeToString())
        [(inputs, outputs)] = case.data_sets
        for kind, values in {
            "input": inputs,
            "output": outputs,
            "tolerances": [np.array([case.rtol, case.atol])],
        }.items():
            for index, value in enumerate(values):
                # Sequences and optionals are refused before their data is read.
                if isinstance(value, np.ndarray | np.generic):
                    value = onnx.numpy_helper.from_array(np.asarray(value))
                if isinstance(value, onnx.TensorProto):
                    (folder / f"{kind}_{index}.pb").write_bytes(value.SerializeToString())
    return root


def run_node_tests(device, folders):
    """The verdict and its detail, by test."""
    command = [BUILD / "tests/onnx/node_tests", device, *folders]
    result = subprocess.run(command, capture_output=True, text=True, timeout=1500)
    assert result.returncode == 0, result.stdout[-300:] + result.stderr
    rows = [line.split("\t") for line in result.stdout.splitlines()]
    assert len(rows) == len(folders)
    return {name: (verdict, detail) for name, verdict, detail in rows}


def test_each_node_test_passes_or_is_refused_by_name(node_tests):
    results = run_node_tests("cpu", sorted(node_tests.iterdir()))
    others = {name: result for name, result in results.items() if result[0] != "passed"}
    wrong = {
        name: (verdict, detail)
        for name, (verdict, detail) in others.items()
        if verdict != "unsupported" or not re.match(r"operator \w", detail)
    }
    assert wrong == {}
    passed = len(results) - len(others)
    assert passed >= 1000
    assert f"{passed:,} of the {len(results):,}" in (ROOT / "docs/onnx.md").read_text()


@pytest.mark.parametrize(
    "chip", ["gfx1100", "gfx1200", "gfx1201", "gfx942", "gfx950", "ga102", "ad102", "gh100", "gb202"]
)
def test_a_sample_passes_on_each_mock(node_tests, chip):
    results = run_node_tests(f"mock:{chip}", [node_tests / f"test_{name}" for name in SAMPLE])
    assert {name: result for name, result in results.items() if result[0] != "passed"} == {}


class Workshop:
    """Writes a model and its inputs to a folder, and runs them."""

    def __init__(self, onnx, baregpu, folder):
        self.onnx, self.baregpu, self.folder = onnx, baregpu, folder
        self.node = onnx.helper.make_node
        self.path = folder / "model/m.onnx"
        self.path.parent.mkdir()

    def graph(self, nodes, inputs=(), outputs=("y",), initializers=()):
        ports = [self.onnx.helper.make_tensor_value_info(name, FLOAT, ["n", 2]) for name in inputs]
        results = [self.onnx.ValueInfoProto(name=name) for name in outputs]
        return self.onnx.helper.make_graph(nodes, "g", ports, results, initializers)

    def write(self, graph, **options):
        opsets = [self.onnx.helper.make_opsetid("", 17)]
        self.path.write_bytes(self.onnx.helper.make_model(graph, opset_imports=opsets, **options).SerializeToString())

    def external(self, name="w", **entries):
        tensor = self.onnx.TensorProto(name=name, data_type=FLOAT, dims=[2], data_location=1)
        for key, value in entries.items():
            tensor.external_data.add(key=key, value=str(value))
        return tensor

    def run(self, status=0, **inputs):
        arguments = ["run", self.path, "--output-dir", self.folder / "out", "--device", "cpu"]
        for name, array in inputs.items():
            np.save(self.folder / f"{name}.npy", array)
            arguments += ["--input", f"{name}={self.folder / name}.npy"]
        return self.baregpu.json(*arguments, status=status)

    def results(self, **inputs):
        return {output["name"]: np.load(output["path"]) for output in self.run(**inputs)["outputs"]}

    def refusal(self, **inputs):
        # The folder is named after the test, so it may hold the very words that are looked for.
        return self.run(status=2, **inputs)["error"]["message"].replace(str(self.folder), "")


@pytest.fixture
def shop(onnx, baregpu, tmp_path):
    return Workshop(onnx, baregpu, tmp_path)


X = np.arange(6, dtype=np.float32).reshape(3, 2)


def test_external_data_and_a_dynamic_axis(shop):
    (shop.path.parent / "w.bin").write_bytes(np.float32([9, 10, 20]).tobytes())
    weight = shop.external(location="w.bin", offset=4, length=8)
    shop.write(shop.graph([shop.node("Add", ["x", "w"], ["y"])], ["x"], initializers=[weight]))
    for x in X, X[:1]:
        shop.run(x=x)
        np.testing.assert_array_equal(np.load(shop.folder / "out/y.npy"), x + [10, 20])


@pytest.mark.parametrize("place", ["inline", "external", "node"])
def test_weights_are_held_once(shop, place):
    def peak(rows):
        random = np.random.default_rng(1)
        arrays = {name: random.integers(-9, 9, (rows, 1023), np.int8).astype(np.float32) for name in "uvw"}
        weights = [shop.onnx.numpy_helper.from_array(array, name) for name, array in arrays.items()]
        nodes = [shop.node("Sum", list(arrays), ["all"]), shop.node("ReduceMax", ["all"], ["y"], axes=[1])]
        if place == "node":
            nodes, weights = [shop.node("Constant", [], [one.name], value=one) for one in weights] + nodes, []
        shop.write(shop.graph(nodes, initializers=weights))
        if place == "external":
            shop.onnx.save(shop.onnx.load(shop.path), shop.path, save_as_external_data=True, location=f"w{rows}")
        np.testing.assert_array_equal(shop.results()["y"][:, 0], sum(arrays.values()).max(1))
        # A small process starts it, because a child's peak begins at its parent's size.
        script = "import os, sys; print(os.wait4(os.spawnv(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0)[2].ru_maxrss)"
        command = [shop.baregpu.path, "run", shop.path, "--output-dir", shop.folder / "out", "--device", "cpu"]
        return 1024 * int(subprocess.check_output([sys.executable, "-S", "-c", script, *command]).split()[-1])

    assert peak(8194) - peak(2) < 1.2 * 3 * 8192 * 1023 * 4


def test_a_bad_index_in_a_large_constant_is_refused(shop):
    indices = shop.onnx.numpy_helper.from_array(np.arange(1000) // 333, "i")
    shop.write(shop.graph([shop.node("Gather", ["x", "i"], ["y"])], ["x"], initializers=[indices]))
    assert "index" in shop.refusal(x=X)


def test_the_logarithm_of_a_sum_keeps_its_digits(shop):
    x = np.float32([[1, 1e-9], [1e-9, 1e-12], [1, 1], [1, -0.5], [0, 0], [np.inf, 1], [1, -3]])
    axes = shop.onnx.numpy_helper.from_array(np.int64([1]), "axes")
    nodes = [shop.node("ReduceSum", ["x", "axes"], ["s"], keepdims=0), shop.node("Log", ["s"], ["y"])]
    shop.write(shop.graph(nodes, ["x"], initializers=[axes]))
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(shop.results(x=x)["y"], np.log(x.astype(np.float64).sum(1)), rtol=1e-6)


def test_output_names_stay_in_the_folder_and_apart(shop):
    names = ["../up", "..%2Fup", "/a/b", "..", "größe:0"]
    nodes = [shop.node("Sum", ["x"] * (index + 1), [name]) for index, name in enumerate(names)]
    shop.write(shop.graph(nodes, ["x"], names))
    results = shop.results(x=X)
    for index, name in enumerate(names):
        np.testing.assert_array_equal(results[name], X * (index + 1))
    assert len(os.listdir(shop.folder / "out")) == len(names)


def test_functions_take_attributes_and_cannot_recurse(shop):
    def write(body):
        opsets = [shop.onnx.helper.make_opsetid("", 17)]
        function = shop.onnx.helper.make_function("mine", "F", ["a"], ["b"], [body], opsets, ["slope"])
        shop.write(shop.graph([shop.node("F", ["x"], ["y"], domain="mine", slope=0.5)], ["x"]), functions=[function])

    body = shop.node("LeakyRelu", ["a"], ["b"])
    body.attribute.add(name="alpha", ref_attr_name="slope", type=FLOAT)
    write(body)
    np.testing.assert_array_equal(shop.results(x=-X)["y"], -X / 2)
    write(shop.node("F", ["a"], ["b"], domain="mine"))
    assert "nested past the limit" in shop.refusal(x=X)


def test_an_unknown_operator_in_a_default_graph_is_refused(shop):
    helper = shop.onnx.helper
    branch = shop.graph([shop.node("Novel", [], ["y"])])
    body = shop.node("If", ["a"], ["b"])
    for name in ("then_branch", "else_branch"):
        body.attribute.add(name=name, ref_attr_name="branch", type=shop.onnx.AttributeProto.GRAPH)
    defaults = [helper.make_attribute("branch", branch)]
    function = helper.make_function("mine", "F", ["a"], ["b"], [body], [helper.make_opsetid("", 17)], [], defaults)
    condition = shop.onnx.numpy_helper.from_array(np.array(True), "c")
    shop.write(
        shop.graph([shop.node("F", ["c"], ["y"], domain="mine")], initializers=[condition]), functions=[function]
    )
    assert "operator Novel" in shop.refusal()


def test_a_scatter_past_an_inner_axis_leaves_the_next_row_alone(shop):
    place = shop.onnx.numpy_helper.from_array(np.int64([[0, 3]]), "i")
    update = shop.onnx.numpy_helper.from_array(np.float32([99]), "u")
    shop.write(shop.graph([shop.node("ScatterND", ["x", "i", "u"], ["y"])], ["x"], initializers=[place, update]))
    np.testing.assert_array_equal(shop.results(x=X)["y"], X)


def test_wrong_inputs_are_named(shop):
    shop.write(shop.graph([shop.node("Relu", ["x"], ["y"])], ["x"]))
    assert "'x' is missing" in shop.refusal()
    assert "no input 'z'" in shop.refusal(x=X, z=X)
    assert "is f64" in shop.refusal(x=X.astype(np.float64))
    assert "takes [?, 2]" in shop.refusal(x=X.T)


def test_unknown_operators_and_attributes_are_named(shop):
    shop.write(shop.graph([shop.node("Novel", ["x"], ["y"])], ["x"]))
    assert "operator Novel" in shop.refusal(x=X)
    shop.write(shop.graph([shop.node("Relu", ["x"], ["y"], novel=1)], ["x"]))
    assert "operator Relu: the attribute novel" in shop.refusal(x=X)


@pytest.mark.parametrize(
    ("entries", "cause"),
    [
        ({"location": "../other.bin"}, "leaves the model's folder"),
        ({"location": "{folder}/other.bin"}, "leaves the model's folder"),
        ({"location": "link.bin"}, "leaves the model's folder"),
        ({"location": "fifo"}, "not a regular file"),
        ({"location": "absent.bin"}, "absent.bin"),
        ({"location": "w.bin", "offset": 12}, "truncated"),
        ({"location": "w.bin", "offset": 2**64 - 4}, "truncated"),
        ({"location": "w.bin", "offset": -1}, "offset"),
        ({"location": "w.bin", "offset": 8, "length": 4}, "length"),
        ({"location": "w.bin", "offset": 4}, "overlaps"),
    ],
)
def test_bad_external_data_is_refused(shop, entries, cause):
    (shop.folder / "other.bin").write_bytes(bytes(8))
    (shop.path.parent / "w.bin").write_bytes(bytes(16))
    (shop.path.parent / "link.bin").symlink_to("../other.bin")
    os.mkfifo(shop.path.parent / "fifo")
    bad = shop.external(**entries | {"location": entries["location"].format(folder=shop.folder)})
    weights = [shop.external("v", location="w.bin"), bad]
    shop.write(shop.graph([shop.node("Add", ["v", "w"], ["y"])], initializers=weights))
    assert cause in shop.refusal()


@pytest.mark.parametrize(
    ("sizes", "cause"), [([2**40], "shape needs"), ([2**62, 4], "'w'"), ([-1], "'w'"), ([1] * 33, "32 axes")]
)
def test_absurd_shapes_are_refused(shop, sizes, cause):
    weight = shop.onnx.TensorProto(name="w", data_type=FLOAT, dims=sizes, raw_data=bytes(4))
    shop.write(shop.graph([shop.node("Relu", ["w"], ["y"])], initializers=[weight]))
    assert cause in shop.refusal()


def test_truncated_files_are_refused(shop):
    shop.write(shop.graph([shop.node("Relu", ["x"], ["y"])], ["x"]))
    whole = shop.path.read_bytes()
    for length in range(0, len(whole), 3):
        shop.path.write_bytes(whole[:length])
        assert "truncated" in shop.refusal(x=X)


def test_absurd_nesting_and_counts_are_refused(shop):
    def field(number, payload):
        size = len(payload)
        return (
            bytes([number << 3 | 2, size & 127 | 128, size >> 7 & 127 | 128, size >> 14 & 127 | 128, size >> 21])
            + payload
        )

    graph = b""
    for _ in range(1000):
        graph = field(1, field(5, field(6, graph)))
    shop.path.write_bytes(field(7, graph))
    assert "nested past the limit" in shop.refusal()
    shop.path.write_bytes(field(7, field(1, b"\x0a\x00" * 5_000_000)))
    assert "4000000 fields" in shop.refusal()
