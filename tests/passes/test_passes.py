"""Each rewrite keeps onnxruntime's results, fires where it should, and holds back elsewhere."""

import itertools
import re

import numpy as np
import onnx
import pytest

import nnkit
from rewriting import Net, primitives
from support import ROOT

NHWC, NCHW = [0, 2, 3, 1], [0, 3, 1, 2]


@pytest.fixture
def net():
    return Net()


# ---- Elementwise chains


def test_a_diamond_is_one_map(net):
    x = net.Exp(net.input(2, 5))
    assert net.rewritten(net.Mul(x, net.Sigmoid(x)), by="fuse-maps") == {"map": 1}


def test_an_iterated_curve_is_one_map(net):
    x, curve = net.Sigmoid(net.input(1, 3, 4, 4)), net.Tanh(net.input(1, 3, 4, 4))
    for _ in range(8):
        x = net.Add(x, net.Mul(curve, net.Sub(net.Mul(x, x), x)))
    assert net.rewritten(x) == {"map": 1}


def test_a_gate_is_not_recomputed_for_every_pixel(net):
    gate = net.Tanh(net.input(1, 4, 1, 1))
    wide = net.Expand(gate, [1, 4, 6, 6])
    assert net.rewritten(net.Mul(net.input(1, 4, 6, 6), wide)) == {"map": 2}
    net.graph.run_pass("fuse-maps")
    assert "broadcast" in str(net.graph.declined)


def test_a_chain_longer_or_wider_than_an_expression_is_cut(net):
    x = net.input(7)
    for _ in range(40):
        x = net.Tanh(net.Add(x, net.input(7)))
    assert 5 <= net.rewritten(x)["map"] <= 7


def test_a_stored_bool_is_0_or_1_after_fusion(net):
    x = net.input(3, 4)
    flag = net.Or(net.Greater(x, 0.0), net.Greater(x, -0.5))
    net.rewritten(net.Mul(net.Cast(flag, to=1), x), net.Cast(net.Cast(x, to=9), to=1), tolerance=0)


def test_a_mask_is_one_map(net):
    x = net.input(3, 4)
    assert net.rewritten(net.Mul(net.Cast(net.Greater(x, 0.5), to=1), x), tolerance=0) == {"map": 1}


def test_identities_vanish(net):
    x = net.Neg(net.Neg(net.Div(net.Mul(1.0, net.input(3, 4)), np.ones((3, 4), np.float32))))
    assert net.rewritten(net.Sub(net.Add(x, 0.0), 0.0), tolerance=0) == {}


def test_an_identity_that_broadcasts_keeps_its_shape(net):
    y = net.Add(net.input(4), np.zeros((2, 3, 4), np.float32))
    assert net.rewritten(y, tolerance=0) == {"expand": 1}


def test_division_and_multiplication_by_zero_stay_exact(net):
    x = net.input(1000)
    net.feeds["x0"][:2] = np.inf, np.nan
    net.rewritten(net.Div(x, 3.0), net.Mul(x, 0.0), net.Sub(x, x), tolerance=0)


BOUNDS = [(-1.0, 1.0), (0.5, 2.0), (-3.0, -2.0), (1.0, 0.0)]


@pytest.mark.parametrize(("first", "second"), list(itertools.product(BOUNDS, BOUNDS)))
def test_clamps_compose_even_when_disjoint(net, first, second):
    y = net.Clip(net.Clip(net.conv(net.input(1, 2, 5, 5), 3), *first), *second)
    assert net.rewritten(y).keys() <= {"conv", "map"}
    assert first[0] > first[1] or second[0] > second[1] or "map" not in primitives(net.graph)


def test_a_clamp_leaves_a_layer_with_another_reader(net):
    y = net.conv(net.input(1, 2, 5, 5), 3)
    assert net.rewritten(net.Relu(y), y, by="fuse-clamp") == {"conv": 1, "map": 1}
    assert "read elsewhere" in str(net.graph.declined)


# ---- Recognition

ROOT_2 = 2**0.5


def erf_gate(net, x):
    return net.Add(net.Erf(net.Div(x, ROOT_2)), 1.0)


def relu6_gate(net, x, shift=3.0):
    return net.Clip(net.Add(x, shift), 0.0, 6.0)


@pytest.mark.parametrize(
    ("step", "form"),
    [
        ("gelu", lambda n, x: n.Mul(n.Mul(x, erf_gate(n, x)), 0.5)),
        ("gelu", lambda n, x: n.Mul(n.Mul(x, 0.5), erf_gate(n, x))),
        ("gelu", lambda n, x: n.Mul(n.Mul(0.5, n.Add(1.0, n.Erf(n.Mul(x, 0.707107)))), x)),
        ("hard_swish", lambda n, x: n.Div(n.Mul(x, relu6_gate(n, x)), 6.0)),
        ("hard_swish", lambda n, x: n.Mul(n.Mul(relu6_gate(n, x), 1 / 6), x)),
        ("hard_swish", lambda n, x: n.Mul(x, n.HardSigmoid(x, alpha=1 / 6))),
        ("hard_sigmoid", lambda n, x: n.Div(relu6_gate(n, x), 6.0)),
        ("clamp", lambda n, x: n.Sub(n.Relu(x), n.Relu(n.Sub(x, 1.0)))),
    ],
)
@pytest.mark.parametrize("gain", [1.0, 3.0])
def test_activations_are_recognised(net, step, form, gain):
    assert net.rewritten(form(net, net.Mul(net.input(200), gain))) == {"map": 1}
    text = str(net.graph).lower()
    assert text.count(f"{step}(") == 1
    assert text.count("clamp(") == (step == "clamp")


def test_near_misses_are_not_activations(net):
    x = net.Mul(net.input(200), 3.0)
    net.rewritten(
        net.Mul(x, net.HardSigmoid(x, alpha=0.2)),
        net.Mul(x, relu6_gate(net, x, shift=2.0)),
        net.Mul(x, net.Add(net.Erf(x), 1.0)),
        net.Mul(net.Add(x, 1.0), erf_gate(net, x)),
        net.Sub(net.Relu(x), net.Relu(net.Add(x, 1.0))),
    )
    assert not any(step in str(net.graph).lower() for step in ("gelu", "hard_swish"))


@pytest.mark.parametrize("centred", [True, False])
@pytest.mark.parametrize("divides", [True, False])
@pytest.mark.parametrize("axes", [[-1], [1], [1, 2]])
def test_normalisation_is_recognised(net, centred, divides, axes):
    x = net.Tanh(net.input(2, 6, 5, declared=("n", 6, 5)))
    if centred:
        x = net.Sub(x, net.ReduceMean(x, axes))
    root = net.Sqrt(net.Add(net.ReduceMean(net.Pow(x, 2.0), axes), 1e-3))
    y = net.Div(x, root) if divides else net.Mul(net.Reciprocal(root), x)
    assert net.rewritten(net.Mul(y, net.normal(5))) == {"normalize": 1, "map": 2}


def test_batch_normalisation_by_computed_statistics_is_recognised(net):
    x = net.Reshape(net.Transpose(net.conv(net.input(1, 2, 3, 4), 8), perm=NHWC), [1, 12, 8, 1])
    mean = net.ReduceMean(x, [0, 2, 3])
    variance = net.Div(net.ReduceSumSquare(net.Sub(x, mean), [0, 2, 3], keepdims=0), 8.0)
    ones, zeros = np.ones(12, np.float32), np.zeros(12, np.float32)
    y = net.BatchNormalization(x, ones, zeros, net.Squeeze(mean, [0, 2, 3]), variance)
    y = net.Transpose(net.Mul(net.Reshape(y, [1, 3, 4, 8]), net.normal(8)), perm=NCHW)
    assert net.rewritten(y) == {"conv": 1, "normalize": 1, "map": 1}


@pytest.mark.parametrize("scaled", [True, False])
def test_tensorflows_expanded_normalisation_is_recognised(net, scaled):
    x = net.input(2, 6, 5)
    mean = net.ReduceMean(x, [2])
    centred = net.Sub(x, mean)
    k = net.Reciprocal(net.Sqrt(net.Add(net.ReduceMean(net.Mul(centred, centred), [2]), 1e-12)))
    k = net.Mul(k, net.normal(5)) if scaled else k
    y = net.Add(net.Mul(x, k), net.Sub(net.normal(5), net.Mul(mean, k)))
    assert net.rewritten(y) == {"normalize": 1, "map": 1}


def test_statistics_of_rows_applied_to_columns_are_not_a_normalisation(net):
    x = net.input(5, 5)
    power = net.ReduceMean(net.Mul(x, x), [1], keepdims=0)
    assert "normalize" not in net.rewritten(net.Div(x, net.Sqrt(net.Add(power, 1e-3))))


@pytest.mark.parametrize("op", ["AveragePool", "MaxPool"])
@pytest.mark.parametrize(("kernel", "left"), [([5, 7], "reduce"), ([4, 7], "pool")])
def test_a_pool_of_the_whole_image_is_a_reduction(net, op, kernel, left):
    y = getattr(net, op)(net.input(2, 3, 5, 7), kernel_shape=kernel, strides=kernel)
    assert net.rewritten(y) == {left: 1}


# ---- Folding into layers


def batch_norm(net, x):
    gamma, beta, mean, deviation = (net.normal(x.shape[1]) for _ in range(4))
    return net.BatchNormalization(x, gamma, beta, mean, deviation**2 + 1)


@pytest.mark.parametrize("group", [1, 2, 4])
def test_padding_normalisation_and_relu_join_a_convolution(net, group):
    x = net.Pad(net.input(1, 4, 6, 7), [0, 0, 1, 2, 0, 0, 3, 0])
    y = net.Relu(batch_norm(net, net.conv(x, 8, group=group, strides=[2, 1])))
    assert net.rewritten(y) == {"conv": 1}


@pytest.mark.parametrize("group", [1, 2])
def test_normalisation_joins_a_transposed_convolution(net, group):
    y = net.ConvTranspose(
        net.input(1, 4, 3, 3), net.normal(4, 3, 2, 2), strides=[2, 2], group=group
    )
    assert "map" not in net.rewritten(net.Relu(batch_norm(net, y)))


def test_what_a_layer_cannot_absorb_stays_outside(net):
    def conv():
        return net.conv(net.input(1, 2, 4, 4), 4)

    left = net.rewritten(
        net.Mul(conv(), net.normal(4)),  # along the columns
        net.Mul(net.Relu(conv()), -2.0),
        net.Div(1.0, net.Exp(conv())),
        net.Mul(conv(), np.inf),
        net.conv(net.Pad(net.input(1, 2, 4, 4), [0, 0, 1, 1] * 2, 1.0), 2),
    )
    assert left == {"conv": 5, "map": 4, "pad": 1}


@pytest.mark.parametrize("mode", ["DCR", "CRD"])
def test_a_bias_and_clamp_pass_a_pixel_shuffle(net, mode):
    y = net.DepthToSpace(net.conv(net.input(1, 2, 4, 5), 12), blocksize=2, mode=mode)
    assert "map" not in net.rewritten(net.Clip(net.Add(y, net.normal(3, 1, 1)), 0.0, 1.0))


def test_a_clamp_passes_a_maximum_or_concatenation_but_not_an_average(net):
    def conv():
        return net.conv(net.input(1, 2, 5, 5), 3)

    window = {"kernel_shape": [3, 3], "pads": [1, 1, 1, 1]}
    sources = net.MaxPool(conv(), **window), net.Concat(conv(), conv(), axis=1)
    outputs = [net.Clip(x, -0.5, 0.5) for x in (*sources, net.AveragePool(conv(), **window))]
    assert net.rewritten(*outputs)["map"] == 1


def test_an_activation_follows_its_layer_past_a_reshape(net):
    x = net.Reshape(net.MatMul(net.input(6, 4), net.normal(4, 4)), [2, 3, 4])
    assert net.rewritten(net.Mul(x, net.Sigmoid(x))) == {"matmul": 1, "map": 1, "reshape": 1}
    assert "= reshape" in str(net.graph).splitlines()[-2]


def test_attention_needs_no_elementwise_step(net):
    def head(part):
        part = net.Add(net.Reshape(part, [1, 5, 6, 8]), net.normal(8))
        return net.Transpose(net.Reshape(part, [1, 30, 2, 4]), perm=[0, 2, 1, 3])

    joint = net.MatMul(net.input(30, 8), net.normal(8, 24))
    q, k, v = map(head, net.Split(joint, [8, 8, 8], axis=1, outputs=3))
    scores = net.Div(net.MatMul(q, net.Transpose(k, perm=[0, 1, 3, 2])), 2.0)
    left = net.rewritten(net.MatMul(net.Softmax(scores), v))
    assert (left["map"], left["slice"], left["matmul"]) == (0, 0, 5)


@pytest.mark.parametrize("multiplier", [1, 2])
def test_a_depthwise_convolution_reads_the_parts_of_a_concatenation(net, multiplier):
    x = net.Concat(net.input(1, 2, 5, 5), net.input(1, 1, 5, 5), net.input(1, 3, 5, 5), axis=1)
    assert net.rewritten(net.Relu(net.conv(x, 6 * multiplier, group=6))) == {"conv": 3, "concat": 1}


# ---- Movement


def test_transposes_cancel_across_channels_last_arithmetic(net):
    x = net.Transpose(net.conv(net.input(2, 3, 4, 5), 6), perm=NHWC)
    y = net.Mul(net.Tanh(x), net.Sigmoid(net.ReduceMean(x, [1, 2])))
    assert "transpose" not in net.rewritten(net.Transpose(y, perm=NCHW))


def test_normalising_an_image_as_tokens_moves_nothing(net):
    x = net.Transpose(net.Reshape(net.conv(net.input(1, 2, 3, 4), 8), [1, 8, 12]), perm=[0, 2, 1])
    y = net.Transpose(net.LayerNormalization(x, net.normal(8), net.normal(8)), perm=[0, 2, 1])
    assert net.rewritten(net.Reshape(y, [1, 8, 3, 4])) == {"conv": 1, "normalize": 1, "map": 1}


def test_slices_merge(net):
    x = net.Slice(net.input(20, 9), [18, 1], [1, 9], [0, 1], [-2, 1])
    assert net.rewritten(net.Slice(x, [1, 7], [8, 0], [0, 1], [3, -2]), tolerance=0) == {"slice": 1}


@pytest.mark.parametrize(("start", "joins"), [(1, 1), (2, 0), (3, 0)])
def test_a_slice_within_one_part_skips_the_concatenation(net, start, joins):
    x = net.Concat(net.Concat(net.input(2, 3), net.input(3, 3), axis=0), net.input(1, 3), axis=0)
    assert net.rewritten(net.Slice(x, [start], [start + 2], [0]), tolerance=0)["concat"] == joins


@pytest.mark.parametrize(
    ("indices", "gathers"),
    [([2, 1, 0], 0), ([0, 2, 4], 0), (-1, 0), ([-2, 4], 0), ([0, 1, 3], 1), ([1, 1], 1)],
)
def test_an_evenly_spaced_gather_is_a_slice(net, indices, gathers):
    y = net.Gather(net.input(2, 5, 3), indices, axis=1)
    assert net.rewritten(y, tolerance=0)["gather"] == gathers


def test_only_equal_subexpressions_merge(net):
    x, w = net.input(1, 2, 4, 4), net.normal(2, 2, 1, 1)
    outputs = [
        net.Conv(x, w),
        net.Conv(x, w.copy()),
        net.Conv(x, -w),
        net.Conv(x, w, strides=[2, 2]),
    ]
    assert net.rewritten(*outputs, by="merge-duplicates") == {"conv": 3}


# ---- Decompositions


@pytest.mark.parametrize("seed", range(60))
def test_a_transposed_convolution_is_a_plain_one(seed):
    net = Net(seed)
    kernel, strides, dilations = net.rng.integers(1, 5, (3, 2))
    group, inputs, outputs = net.rng.integers(1, 4, 3).tolist()
    size = (2, group * inputs, 7, 8)
    x = net.input(*size, declared=("n", size[1], "h", "w") if seed % 4 == 0 else None)
    shape = (group * inputs, outputs, *kernel.tolist())
    y = net.ConvTranspose(
        x,
        net.input(*shape) if seed % 3 == 0 else net.normal(*shape),
        net.normal(group * outputs),
        group=group,
        strides=strides.tolist(),
        dilations=dilations.tolist(),
        pads=net.rng.integers(0, 4, 4).tolist(),
        output_padding=net.rng.integers(0, strides).tolist(),
    )
    left = net.rewritten(y, by="decompose-conv-transpose")
    assert (left["conv"], left["conv_transpose"]) == (1, 0)


@pytest.mark.parametrize("op", ["Softmax", "LogSoftmax"])
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_softmax_decomposes_without_overflow(net, op, axis):
    y = getattr(net, op)(net.Add(net.input(3, 1, 9), 500.0), axis=axis)
    assert "softmax" not in net.rewritten(y, by="decompose-softmax")


@pytest.mark.parametrize(("axis", "columns", "left"), [(2, 3, 0), (1, 3, 1), (2, 9, 1)])
def test_attention_divides_the_smaller_tensor(net, axis, columns, left):
    y = net.MatMul(net.Softmax(net.input(2, 5, 7), axis=axis), net.input(2, 7, columns))
    assert net.rewritten(y, by="decompose-attention")["softmax"] == left


@pytest.mark.parametrize("op", ["LayerNormalization", "RMSNormalization"])
def test_normalisation_decomposes(op):
    net = Net(opset=23)
    y = getattr(net, op)(net.Add(net.input(3, 4, 9), 2.0), net.normal(4, 9), axis=1)
    assert "normalize" not in net.rewritten(y, by="decompose-normalize")


# ---- Rounding points, names and origins


def test_rounding_joins_its_producer_and_stops_every_fusion(net):
    y = net.rounded(net.conv(net.rounded(net.input(1, 2, 6, 6)), 3))
    y = net.rounded(net.Mul(net.rounded(net.Relu(y), 0.25, 0), 0.7))
    assert net.rewritten(net.Tanh(y), tolerance=0) == {"conv": 1, "map": 3}


def test_quantized_weights_are_not_rescaled(net):
    codes = net.rng.integers(-127, 128, (3, 2, 1, 1), np.int8)
    w = net.DequantizeLinear(codes, np.array([0.5, 0.25, 1], np.float32), axis=0)
    y = net.Conv(net.rounded(net.input(1, 2, 6, 6)), w)
    assert net.rewritten(net.Mul(y, 0.3), tolerance=0) == {"conv": 1, "map": 1}


def test_rounding_passes_up_through_moves(net):
    x = net.Concat(net.Tanh(net.input(2, 3)), net.Exp(net.input(2, 3)), axis=0)
    y = net.rounded(net.Transpose(x))
    assert net.rewritten(y, tolerance=0) == {"map": 2, "concat": 1, "transpose": 1}


def test_a_fused_layer_remembers_every_node(net):
    x = net.Pad(net.input(1, 2, 4, 4), [0, 0, 1, 1] * 2, name="border")
    y = net.Mul(net.conv(x, 2, name="stem"), 2.0, name="gain")
    net.graph.output(net.Relu(net.Identity(y), name="rectify"))
    (layer,) = nnkit.compile(net.graph).layers
    assert all(name in layer.name for name in ("border", "stem", "gain", "rectify"))


# ---- Size


@pytest.mark.parametrize("op", ["Relu", "Tanh", "Transpose"])
def test_a_chain_of_ten_thousand_nodes_settles(net, op):
    x = net.input(2, 3)
    for _ in range(10_000):
        x = getattr(net, op)(x)
    net.graph.output(x)
    net.graph.simplify()
    assert primitives(net.graph).total() == {"Relu": 1, "Tanh": 157, "Transpose": 0}[op]
    onnx.checker.check_model(net.graph.to_onnx())


def test_the_manual_describes_every_pass():
    manual = (ROOT / "docs" / "passes.md").read_text()
    described = set(re.findall(r"^\| `([a-z]+-[a-z-]+)` \|", manual, re.MULTILINE))
    assert described == {name for name in nnkit.Graph.passes() if not name.startswith("legalize-")}
