"""`keep` finds every tensor of the model; `check` and `profile` take ordinary models."""

import numpy as np
import onnx
import pytest

import nnkit
from support import assert_close, parse, reference

BODY = """
    same_input = Identity(x)  turned = Transpose<perm=[1,0,2,3]>(stored)
    padded = Pad(same_input, pads)  raw = Conv(padded, turned)
    normal = BatchNormalization(raw, gain, shift, shift, gain)  h = Relu(normal)
    same = Identity(h)  dropped = Dropout(same)  cast = Cast<to=1>(dropped)  shape = Shape(cast)
    reshaped = Reshape(cast, shape)
    one = Constant<value_float=1.0>()  times_one = Mul(reshaped, one)
    first = Sigmoid(times_one)  second = Sigmoid(times_one)  both = Add(first, second)
    last = Conv(both, mix)  y = Identity(last)"""


@pytest.fixture
def model(rng):
    model = parse("(float[batch,3,8,8] x) => (float[batch,2,8,8] y)", BODY)
    constants = {
        "stored": rng.standard_normal((3, 8, 3, 3), np.float32) / 4,
        "pads": np.int64([0, 0, 1, 1, 0, 0, 1, 1]),
        "gain": rng.uniform(0.5, 2, 8).astype(np.float32),
        "shift": rng.standard_normal(8, np.float32),
        "mix": rng.standard_normal((2, 8, 1, 1), np.float32),
    }
    model.graph.initializer.extend(onnx.numpy_helper.from_array(v, k) for k, v in constants.items())
    return model


@pytest.mark.parametrize("route", ["direct", "loaded", "graph"])
@pytest.mark.parametrize("precision", ["float32", "int8"])
def test_every_tensor_can_be_kept(model, precision, route, rng, tmp_path):
    x = rng.standard_normal((1, 3, 8, 8), np.float32)
    samples = [x] if precision == "int8" else None
    source = nnkit.Graph.load(model) if route == "graph" else model
    program = nnkit.compile(source, x, target="k230", calibration=samples, precision=precision)
    if route != "direct":
        program.save(tmp_path / "model.nnk")
        program = nnkit.load(tmp_path / "model.nnk")
    names = ["y", *(node.output[0] for node in model.graph.node[:-1]), "stored", "gain"]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names[1:])
    want = dict(zip(names, reference(model, x), strict=True))
    for asked in [names, *([name] for name in names)]:
        for name, got in program.simulate(x, keep=asked).tensors.items():
            assert_close([got], [want[name]], 0.05 if samples else 1e-5)


def test_a_tensor_that_changes_nothing_has_the_programs_own_values(model, rng):
    x = rng.standard_normal((1, 3, 8, 8), np.float32)
    result = nnkit.compile(model, x, calibration=[x], precision="int8").simulate(
        x, keep=["x", "same_input", "last"]
    )
    np.testing.assert_array_equal(result.tensors["same_input"], result.tensors["x"])
    np.testing.assert_array_equal(result.tensors["last"], result.outputs[0])


@pytest.mark.parametrize("as_graph", [False, True])
@pytest.mark.parametrize("sizes", ["n,4,6", "4,batch_size,6"])
def test_check_takes_an_open_batch_as_one(sizes, as_graph):
    body = "axis = Constant<value_int=2>()  y = CumSum(x, axis)"
    model = parse(f"(float[{sizes}] x) => (float[{sizes}] y)", body)
    report = nnkit.check(nnkit.Graph.load(model) if as_graph else model, target="k230")
    assert [(x.severity, x.rule) for x in report.findings] == [
        ("warning", "no-engine"),
        ("error", "input"),
    ]
    assert "checked as 1" in report.findings[1].message


def test_check_assumes_no_other_size():
    model = parse("(float[n,3,h,8] x) => (float[n,3,h,8] y)", "y = Relu(x)")
    (finding,) = nnkit.check(model).findings
    assert "checked as" not in finding.message


def test_profile_times_layers_of_every_type(rng):
    signature = "(float[1,2,5,5] x, float[1,4,4,2] grid) => (int64[1,1,4,4] y, bool[1,1,4,4] z)"
    body = "s = GridSample(x, grid)  best = ArgMax<axis=1>(s)  y = Abs(best)  z = Less(y, best)"
    program = nnkit.compile(parse(signature, body))
    inputs = [rng.random(x.shape, np.float32) for x in program.inputs]
    profile = program.profile(inputs, repeats=1)
    assert len(profile.layers) == len(program.layers)
    assert "int64" in str(profile)
