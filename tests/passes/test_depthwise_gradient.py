"""DepthwiseConv2DBackpropInput, against torch.nn.grad.conv2d_input."""

import dataclasses

import numpy as np
import pytest
import torch

import nnkit
from rewriting import primitives
from support import assert_close, reference

OP, PASS = "DepthwiseConv2DBackpropInput", "decompose-depthwise-backprop"
NATIVE = dataclasses.replace(nnkit.Target.get("k230"), native_depthwise_gradient=True)


class Case:
    """A seeded problem, with its operands in the formats asked for and torch's answer."""

    def __init__(self, seed, layout="NCHW", data_format="NCHW", multiplier=2, dtype="float32"):
        rng = np.random.default_rng(seed)
        kernel, strides, dilations = rng.integers(1, 4, (3, 2)).tolist()
        top, left, bottom, right = pads = rng.integers(0, 3, 4).tolist()
        height, width = rng.integers(7, 12, 2).tolist()
        padded = [2, 3, top + height + bottom, left + width + right]
        w = torch.tensor(rng.standard_normal((3 * multiplier, 1, *kernel))).to(
            getattr(torch, dtype)
        )
        forward = torch.conv2d(torch.zeros(padded), w.float(), None, strides, 0, dilations, 3)
        grad = torch.tensor(rng.standard_normal(forward.shape)).to(w.dtype)
        want = torch.nn.grad.conv2d_input(padded, w.float(), grad.float(), strides, 0, dilations, 3)
        order = (0, 2, 3, 1) if data_format == "NHWC" else (0, 1, 2, 3)
        self.want = want[..., top : top + height, left : left + width].permute(order).numpy()
        self.size, self.grad, self.dtype = list(self.want.shape), grad.permute(order), dtype
        by_channel = w.reshape(3, multiplier, *kernel)
        self.filter = by_channel.permute((1, 0, 2, 3) if layout == "NCHW" else (2, 3, 0, 1))
        self.attrs = {"strides": strides, "dilations": dilations, "pads": pads, "groups": 3}
        self.attrs |= {"filter_format": layout, "data_format": data_format}

    def graph(self, grad_shape=None, size_input=False, filter_input=False, **attrs):
        g = nnkit.Graph()
        operands = [g.input("size", (4,), "int64")] if size_input else []
        if filter_input:
            operands.append(g.input("filter", self.filter.shape, self.dtype))
        else:
            operands.append(g.constant(self.filter))
        operands.append(g.input("grad", grad_shape or self.grad.shape, self.dtype))
        size = {} if size_input else {"input_size": self.size}
        g.output(g.op(OP, *operands, name="back", **(self.attrs | size | attrs)))
        return g


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("layout", ["NCHW", "HWCN"])
@pytest.mark.parametrize("data_format", ["NCHW", "NHWC"])
def test_every_format_and_window(seed, layout, data_format):
    case = Case(seed, layout, data_format, multiplier=1 + seed % 3)
    g = case.graph(filter_input=seed % 2)
    inputs = {"grad": case.grad.numpy()} | ({"filter": case.filter.numpy()} if seed % 2 else {})
    assert_close(reference(g.to_onnx(), inputs), [case.want], 1e-5)
    assert_close(nnkit.compile(g, target="k230").simulate(inputs).outputs, [case.want], 1e-5)
    assert g.run_pass(PASS)
    assert not g.run_pass(PASS)
    assert_close(nnkit.compile(g).run(inputs), [case.want], 1e-5)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_narrow_floats_keep_their_type(dtype):
    case = Case(0, dtype=dtype)
    g = case.graph()
    assert g.run_pass(PASS)
    assert g.outputs[0].dtype.name == dtype
    assert_close([nnkit.compile(g).run(case.grad)[0].astype(np.float32)], [case.want], 1e-2)


@pytest.mark.parametrize("mark", [{}, {"from_depthwise": True}])
def test_a_constant_filter_folds_and_the_mark_carries_over(mark):
    g = Case(0).graph(**mark)
    assert g.run_pass(PASS)
    assert primitives(g) == {"conv_transpose": 1}
    assert "as Conv2DBackpropInput" in str(g)
    assert ("from_depthwise" in str(g)) == bool(mark)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("rewritten", [False, True])
def test_sizes_may_be_unknown_until_compile_time(seed, rewritten):
    case = Case(seed, data_format="NHWC")
    g = case.graph(grad_shape=("n", "h", "w", "c"), size_input=True)
    assert not rewritten or g.run_pass(PASS)
    grad = {"grad": case.grad}
    program = nnkit.compile(g, grad, constants={"size": np.array(case.size)})
    assert_close(program.run(grad), [case.want], 1e-5)
    with pytest.raises(nnkit.UnsupportedError, match="constants"):
        nnkit.compile(g, shapes={"grad": tuple(case.grad.shape)})
    for wrong in ([0, -4, 0, 0], [0, 0, 0, 1], [1, 0, 0, 0]):
        with pytest.raises(nnkit.ModelError, match="back"):
            nnkit.compile(g, grad, constants={"size": np.add(case.size, wrong)})


@pytest.mark.parametrize(
    ("layout", "moves"), [("NCHW", {"transpose": 1, "reshape": 1}), ("HWCN", {"reshape": 1})]
)
def test_a_native_engine_gets_only_the_filter_rewrite(layout, moves):
    case = Case(1, layout)
    g = case.graph(filter_input=True)
    assert g.run_pass(PASS, NATIVE)
    assert primitives(g) == {"depthwise_gradient": 1} | moves
    assert not g.run_pass(PASS, NATIVE)
    program = nnkit.compile(g, target=NATIVE)
    assert_close(program.simulate([case.filter, case.grad]).outputs, [case.want], 1e-5)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"groups": 0}, "from 1 to 65535"),
        ({"groups": 65536}, "from 1 to 65535"),
        ({"groups": 4}, "do not divide"),
        ({"groups": 2}, "3 channels"),
        ({"filter": torch.zeros(6, 3, 3)}, "4-D"),
        ({"filter": torch.zeros(2, 3, 0, 3)}, "empty"),
        ({"filter_format": "NHWC"}, "NCHW or HWCN"),
        ({"output_format": "NHWC"}, "differ"),
        ({"grad_shape": (2, 6, 50, 50)}, "the gradient is"),
    ],
)
def test_invalid_forms_are_declined_and_then_refused(change, reason):
    case, attrs = Case(0), dict(change)
    case.filter = attrs.pop("filter", case.filter)
    g = case.graph(**attrs)
    before = str(g), g.to_onnx()
    assert not g.run_pass(PASS)
    assert (str(g), g.to_onnx()) == before
    assert reason in g.declined[0]
    for model in (g, g.to_onnx()):
        with pytest.raises(nnkit.Error, match=reason) as refusal:
            nnkit.compile(model)
        assert refusal.value.node == "back"
