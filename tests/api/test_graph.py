"""Building, loading, binding and checking graphs."""

import copy
import dataclasses
import gc

import ml_dtypes
import numpy as np
import onnx
import pytest

import nnkit
from support import assert_close, parse, reference

SCALED = parse("(float[n,3] gain, float[n,3] x) => (float[n,3] y)", "y = Mul(gain, x)")


def test_every_form_of_a_model_gives_the_same_program(tmp_path, rng):
    gain, x = rng.random((2, 5, 3), np.float32)
    path = tmp_path / "模型.onnx"
    onnx.save(SCALED, path)
    for model in (SCALED, path, str(path), path.read_bytes(), nnkit.Graph.load(path)):
        assert_close(nnkit.compile(model, [gain, x]).run([gain, x]), [gain * x], 0)
    with pytest.raises(nnkit.InputError, match="not dict"):
        nnkit.compile({"weight": gain})


@pytest.mark.parametrize("model", [lambda: SCALED, lambda: nnkit.Graph.load(SCALED)])
def test_shapes_and_constants_bind_a_copy(model, rng):
    model = model()
    before, (gain, x) = str(model), rng.random((2, 5, 3), np.float32)
    for examples, options, want in [
        (x, {"constants": {"gain": 2}}, 2 * x),
        ({"x": x}, {"constants": {"gain": gain[::-1]}}, gain[::-1] * x),
        (None, {"constants": {"gain": 0.5}, "shapes": {"x": (5, 3)}}, x / 2),
    ]:
        program = nnkit.compile(model, examples, **options)
        assert [info.name for info in program.inputs] == ["x"]
        assert_close(program.run(x), [want], 0)
    assert str(model) == before
    with pytest.raises(nnkit.Error, match=r"\bn\b"):
        nnkit.compile(model)
    for examples in ([gain, x, x], [gain, x[:2]], [gain, x.T], {"y": x}):
        with pytest.raises(nnkit.Error):
            nnkit.compile(model, examples)


def test_the_builder_takes_every_kind_of_attribute(rng):
    x = rng.standard_normal((1, 2, 4, 6), np.float32)
    g = nnkit.Graph()
    y = g.op("LeakyRelu", g.input("x", (1, 2, "height", None)), alpha=0.25)
    y = g.op("Resize", y, None, g.constant([1.0, 1.0, 2.0, 1.0]), mode="nearest")
    top, bottom = g.op("Split", y, axis=-3, num_outputs=np.int64(2), outputs=2)
    g.output(g.op("Transpose", g.op("Sub", top, bottom), perm=(0, 1, 3, 2)), "y")
    g.output(g.full_like(top, 1.5))
    assert g.inputs[0].shape == (1, 2, "height", "x_3")
    assert top.shape[:2] == (1, 1)

    leaky = np.maximum(x, x / 4).repeat(2, 2)
    want = [(leaky[:, :1] - leaky[:, 1:]).swapaxes(2, 3), np.full((1, 1, 8, 6), 1.5, np.float32)]
    assert_close(reference(g.to_onnx(), x), want, 1e-6)
    outputs = nnkit.compile(g, x).run(x)
    assert_close(outputs, want, 1e-6)
    assert outputs["y"] is outputs[0]


def test_a_whole_number_serves_as_a_float_attribute():
    g = nnkit.Graph()
    g.output(g.op("LeakyRelu", g.input("x", (2,)), alpha=2))
    assert nnkit.compile(g).run(np.array([-1.0, 1.0]))[0].tolist() == [-2, 1]


@pytest.mark.parametrize("dtype", ["float16", ml_dtypes.bfloat16, "float64", "int64", "uint8"])
def test_types_come_out_as_they_went_in(dtype):
    x = np.arange(6).reshape(2, 3).astype(dtype)
    g = nnkit.Graph()
    total = g.op("Add", g.input("x", x.shape, dtype), g.input("fixed", x.shape, dtype))
    g.output(g.op("Add", total, g.constant(x[::-1])))
    for fixed in (x, 3):
        (y,) = nnkit.compile(g, constants={"fixed": fixed}).run(x)
        assert y.dtype == x.dtype
        assert y.tolist() == (x + x[::-1] + fixed).tolist()


def test_an_input_can_be_an_output_twice_and_another_unread():
    g = nnkit.Graph()
    x, _ = g.input("x", (3,)), g.input("unread", ())
    g.output(x)
    g.output(x)
    onnx.checker.check_model(g.to_onnx(), full_check=True)
    values = np.arange(3, dtype=np.float32)
    assert_close(nnkit.compile(g).run([values, 0.0]), [values, values], 0)


def test_mistakes_in_building_are_named():
    g = nnkit.Graph()
    x = g.input("x", (2, 3))
    for mistake, kind, message in [
        (lambda: g.input("x", (1,)), nnkit.InputError, "'x'"),
        (lambda: g.input("y", (-1,)), nnkit.InputError, "-1"),
        (lambda: g.input("y", (1,) * 9), nnkit.UnsupportedError, "8 axes"),
        (lambda: g.input("y", (1,), "complex64"), nnkit.UnsupportedError, "complex64"),
        (lambda: g.op("Add", x, 1.0), nnkit.InputError, "constant"),
        (lambda: g.op("Abs", nnkit.Graph().input("z", ())), nnkit.InputError, "another graph"),
        (lambda: g.op("Add", x, g.constant([1.0, 2.0]), name="bad"), nnkit.ModelError, "bad"),
        (lambda: g.op("Frobnicate", x), nnkit.Error, "Frobnicate"),
        (lambda: g.op("Elu", x, alpha={}), nnkit.InputError, "alpha"),
        (lambda: g.run_pass("fuse-map"), nnkit.InputError, "fuse-maps"),
        (lambda: nnkit.compile(g), nnkit.ModelError, "no outputs"),
    ]:
        with pytest.raises(kind, match=message):
            mistake()
    g.output(g.op("Neg", x))
    assert nnkit.compile(g).run(np.ones((2, 3)))[0].sum() == -6


def test_a_pass_changes_neither_copies_nor_programs():
    g = nnkit.Graph()
    x = g.input("x", (4,))
    inner = g.op("Add", x, g.constant(np.arange(4, dtype=np.float32)))
    g.output(g.op("Neg", inner))
    twin, program, before = copy.copy(g), nnkit.compile(g), str(g)
    assert "fuse-maps" in g.passes()
    assert g.run_pass("fuse-maps")
    assert str(twin) == before != str(g)
    with pytest.raises(nnkit.InputError, match="removed"):
        g.op("Abs", inner)
    g.output(g.op("Abs", x))
    assert len(nnkit.compile(g).outputs) == 2

    del g, x, inner
    gc.collect()
    for each in (program, nnkit.compile(twin)):
        assert each.run(np.ones(4))[0].tolist() == [-1, -2, -3, -4]


def test_check_lists_every_error_without_raising(tmp_path):
    model = parse("(float[2] x) => (float[2] a, float[2] b)", "[one] a = Foo(x)\n [two] b = Bar(x)")
    report = nnkit.check(model, target="k230")
    assert not report.ok
    assert [(x.node, x.severity) for x in report.findings] == [("one", "error"), ("two", "error")]
    assert "2 error(s)" in str(report)
    for broken in (tmp_path / "missing.onnx", b"", b"not a model", SCALED):
        assert [x.severity for x in nnkit.check(broken).findings] == ["error"]


def test_check_reports_fallbacks_and_what_does_not_fit():
    g = nnkit.Graph()
    weights = g.constant(np.ones((4, 4, 3, 3), np.float32))
    g.output(g.op("Conv", g.input("x", (1, 4, 32, 32)), weights, strides=[3, 3], name="wide"))
    npu = dataclasses.replace(nnkit.Target.get("ethos-u65"), max_stride=2)
    assert nnkit.check(g).findings == ()
    report = nnkit.check(g, target=npu)
    (finding,) = report.findings
    assert (report.ok, finding.node, finding.severity) == (True, "wide", "warning")
    assert "stride" in finding.rule
    cramped = dataclasses.replace(npu, max_stride=0, scratchpad_bytes=2)
    (finding,) = nnkit.check(g, target=cramped).findings
    assert finding.severity == "error"
    assert "scratchpad" in finding.message
