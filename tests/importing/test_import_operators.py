"""Operators against onnxruntime, in combinations of attributes that ONNX's own tests leave out."""

import itertools

import numpy as np
import onnx
import pytest
import torch
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

import nnkit
from support import assert_close, reference


def one_node(op, x, *constants, opset=19, outputs=1, dynamic=(), **attributes):
    """Return a model of one node. Its first input is `x`; None among the constants is omitted."""
    names = ["" if value is None else f"c{i}" for i, value in enumerate(constants)]
    results = [f"y{i}" for i in range(outputs)]
    shape = [f"size{axis}" if axis in dynamic else size for axis, size in enumerate(x.shape)]
    graph = helper.make_graph(
        [helper.make_node(op, ["x", *names], results, **attributes)],
        op,
        [helper.make_tensor_value_info("x", helper.np_dtype_to_tensor_dtype(x.dtype), shape)],
        [onnx.ValueInfoProto(name=name) for name in results],
        [
            numpy_helper.from_array(np.asarray(c), n)
            for n, c in zip(names, constants, strict=True)
            if n
        ],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=9)


def agrees(op, x, *constants, **options):
    """Check one node. With `dynamic`, it is imported with symbolic sizes and bound afterwards."""
    model = one_node(op, x, *constants, **options)
    got = nnkit.compile(nnkit.Graph.load(model), x).run(x)
    try:
        assert_close(got, reference(model, x), 1e-5)
    except AssertionError as error:
        raise AssertionError(f"{op} of {x.shape} with {options}") from error


@pytest.fixture
def normal(rng):
    return lambda *shape: rng.standard_normal(shape, np.float32)


def random_window(rng, axes):
    kernel = rng.integers(1, 5, axes)
    window = {"kernel_shape": kernel.tolist(), "strides": rng.integers(1, 4, axes).tolist()}
    if rng.random() < 0.3:
        window["strides"] = np.minimum(window["strides"], kernel).tolist()
        return window | {"auto_pad": str(rng.choice(["SAME_UPPER", "SAME_LOWER", "VALID"]))}
    pads = rng.integers(0, np.tile(kernel, 2)).tolist()
    return window | {"pads": pads, "dilations": rng.integers(1, 3, axes).tolist()}


@pytest.mark.parametrize("axes", [1, 2])
def test_windows(axes, rng, normal):
    for _ in range(40):
        x, window = normal(2, 4, *rng.integers(8, 12, axes)), random_window(rng, axes)
        group, kernel = int(rng.choice([1, 2])), window["kernel_shape"]
        agrees("Conv", x, normal(6, 4 // group, *kernel), normal(6), group=group, **window)
        extra = rng.integers(0, window["strides"]).tolist()
        weights = normal(4, 3, *kernel)
        agrees("ConvTranspose", x, weights, group=group, output_padding=extra, **window)
        if "pads" in window:
            window["ceil_mode"] = int(rng.integers(2))
        agrees("MaxPool", x, outputs=2, **window)
        agrees("AveragePool", x, count_include_pad=int(rng.integers(2)), **window)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize(
    "coordinates",
    ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"],
)
def test_resize(mode, coordinates, normal):
    x, style = normal(1, 2, 10, 8), {"mode": mode, "coordinate_transformation_mode": coordinates}
    agrees("Resize", x, None, np.float32([1, 1, 2, 0.5]), dynamic=(2, 3), **style)
    agrees("Resize", x, None, np.float32([1, 1, 0.7, 1.25]), **style)
    agrees("Resize", x, None, None, [1, 2, 1, 13], **style)


@pytest.mark.parametrize("scale", [0.3, 1 / 3, 1.1, 1.2, 5 / 3])
def test_nearest_resize_by_a_scale_that_float32_rounds(scale, normal):
    style = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    agrees("Resize", normal(1, 1, 13, 15), None, np.float32([1, 1, scale, scale]), **style)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize("scales", [(0.6, 0.4), (0.75, 2.5), (1.5, 3)])
def test_resize_of_opset_ten(mode, scales, normal):
    agrees("Resize", normal(1, 2, 7, 9), np.float32([1, 1, *scales]), mode=mode, opset=10)


@pytest.mark.parametrize("dtype", [np.uint8, np.int32])
def test_nearest_resize_of_integers_is_exact(dtype, rng):
    x = rng.integers(0, np.iinfo(dtype).max, (1, 2, 3, 5), dtype)
    agrees("Resize", x, None, None, [1, 4, 7, 3])


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "wrap"])
def test_pads_wider_than_the_tensor(mode, normal):
    x = normal(1, 3, 4)
    got = nnkit.compile(one_node("Pad", x, [2, 7, 0, 0, 1, 9], mode=mode)).run(x)
    np.testing.assert_array_equal(got[0], np.pad(x, [(2, 0), (7, 1), (0, 9)], mode))


@pytest.mark.parametrize("precision", ["float32", "int8"])
@pytest.mark.parametrize("pads", [(0, 4), (3, 0), (2, 17)])
@pytest.mark.parametrize("channels", [1, 5])
def test_channels_are_padded_after_a_layer(channels, pads, precision, normal):
    x, weights = normal(2, 3, 6, 9), normal(channels, 3, 1, 1)
    model = one_node("Conv", x, weights)
    widths = [(0, 0), pads, (1, 0), (0, 0)]
    constants = {"pads": np.array(widths).T.ravel(), "value": np.float32(0.5)}
    model.graph.initializer.extend(numpy_helper.from_array(v, k) for k, v in constants.items())
    model.graph.node[0].output[0] = "unpadded"
    model.graph.node.append(helper.make_node("Pad", ["unpadded", *constants], ["y0"]))
    options = {} if precision == "float32" else {"calibration": [x]}
    got = nnkit.compile(nnkit.Graph.load(model), precision=precision, **options).run(x)[0]
    want = np.einsum("nchw,oc->nohw", x, weights[:, :, 0, 0])
    slack = 1e-5 if precision == "float32" else 0.04 * np.abs(want).max()
    np.testing.assert_allclose(got, np.pad(want, widths, constant_values=0.5), atol=slack)


@pytest.mark.parametrize("axis", [0, 1, 2])
@pytest.mark.parametrize("op", ["ArgMax", "ArgMin"])
def test_a_nan_wins_as_it_does_in_torch(op, axis, rng):
    x = rng.choice(np.float32([-np.inf, -1, 0, 1, 2, 3, 4, np.inf, np.nan]), (5, 7, 20))
    got = nnkit.compile(nnkit.Graph.load(one_node(op, x, axis=axis, keepdims=0))).run(x)[0]
    np.testing.assert_array_equal(got, getattr(torch.from_numpy(x), op.lower())(axis))


@pytest.mark.parametrize("dynamic", [(), (0,)])
def test_slices(dynamic, normal):
    x, positions = normal(5, 2), [-(2**62), -5, -2, 0, 3, 5, 2**63 - 1]
    for start, end, step in itertools.product(positions[1:], positions, [1, 2, -1, -3]):
        model = one_node("Slice", x, [start], [end], [0], [step], dynamic=dynamic)
        got = nnkit.compile(nnkit.Graph.load(model), x).run(x)
        np.testing.assert_array_equal(got[0], x[start:end:step], f"{start}:{end}:{step}")


@pytest.mark.parametrize("indices", [2, -1, [0, 2, 4], [-1, -2], [-1, 0], [1, 1], [[3], [0]]])
def test_gather_of_constant_indices(indices, normal):
    agrees("Gather", normal(2, 5, 3), indices, axis=1, dynamic=(1,))


@pytest.mark.parametrize("op", ["Softmax", "LogSoftmax", "Hardmax"])
@pytest.mark.parametrize("opset", [11, 13])
def test_softmax_axis_changed_its_meaning(op, opset, normal):
    agrees(op, normal(2, 3, 4), axis=1, opset=opset)


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bhqd,bhkd->bhqk", [(2, 3, 4, 5), (2, 3, 6, 5)]),
        ("nchw,oc->nohw", [(2, 3, 4, 5), (6, 3)]),
        ("...ij,...jk", [(2, 1, 3, 4), (5, 4, 2)]),
        ("ij,jk,kl->li", [(2, 3), (3, 4), (4, 5)]),
        ("ij,jk->ik", [(2, 1), (3, 4)]),
        ("iij,k->k", [(3, 3, 2), (4,)]),
        ("aB", [(2, 3)]),
    ],
)
def test_einsum(equation, shapes, normal):
    x, *others = (normal(*shape) for shape in shapes)
    got = nnkit.compile(one_node("Einsum", x, *others, equation=equation)).run(x)
    assert_close(got, [np.einsum(equation, x, *others)], 1e-5)


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(
    ("op", "gates", "options"),
    [
        ("RNN", 1, {"clip": 0.8}),
        ("GRU", 3, {}),
        ("GRU", 3, {"linear_before_reset": 1}),
        ("LSTM", 4, {"clip": 0.8}),
        ("LSTM", 4, {"input_forget": 1}),
    ],
)
def test_recurrent_layers_with_uneven_lengths(op, gates, options, direction, normal):
    ways, rows = 1 + (direction == "bidirectional"), gates * 3
    operands = [normal(ways, rows, 5), normal(ways, rows, 3), normal(ways, 2 * rows)]
    operands += [np.int32([4, 2]), normal(ways, 2, 3)]
    if op == "LSTM":
        operands += [normal(ways, 2, 3), normal(ways, 9)]
    options = options | {"direction": direction, "hidden_size": 3, "outputs": 2 + (op == "LSTM")}
    agrees(op, normal(4, 2, 5), *operands, **options)


@pytest.mark.parametrize("mode", ["bilinear", "nearest", "bicubic"])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("corners", [False, True])
def test_grid_sample_is_torchs(mode, padding, corners, normal):
    x, grid = normal(2, 3, 4, 5), 1.5 * normal(2, 6, 7, 2)
    style = {"mode": mode, "padding_mode": padding, "align_corners": corners}
    want = torch.nn.functional.grid_sample(torch.tensor(x), torch.tensor(grid), **style)
    assert_close(
        nnkit.compile(one_node("GridSample", x, grid, **style)).run(x), [want.numpy()], 1e-5
    )


@pytest.mark.parametrize(
    ("op", "function", "values"),
    [
        ("Asin", np.arcsin, [-1, -1e-6, 0, 0.999999, 1]),
        ("Acos", np.arccos, [-1, 0, 0.999999, 1]),
        ("Sinh", np.sinh, [-80, -1e-6, 0, 3]),
        ("Asinh", np.arcsinh, [-1e30, -1e-30, 0, 1e-4, 2]),
        ("Acosh", np.arccosh, [1, 1.000001, 1e30]),
        ("Atanh", np.arctanh, [-0.999999, 0, 1e-8]),
    ],
)
def test_composed_functions_keep_their_digits(op, function, values):
    x = np.float32(values)
    got = nnkit.compile(one_node(op, x)).run(x)[0]
    np.testing.assert_allclose(got, function(x.astype(np.float64)), rtol=2e-6)


def test_group_normalization_with_a_scale_for_each_group(normal):
    x, scale, bias = normal(2, 6, 5), normal(2), normal(2)
    groups = x.reshape(2, 2, -1)
    groups = (groups - groups.mean(2, keepdims=True)) / np.sqrt(groups.var(2, keepdims=True) + 1e-5)
    got = nnkit.compile(one_node("GroupNormalization", x, scale, bias, num_groups=2)).run(x)
    assert_close(got, [(groups * scale[:, None] + bias[:, None]).reshape(x.shape)], 1e-5)


def test_deformable_convolution(normal):
    operands = [normal(6, 2, 3, 2), 2 * normal(2, 24, 4, 5), normal(6), normal(2, 12, 4, 5)]
    window = {"strides": [2, 1], "dilations": [1, 2], "pads": [1, 0, 1, 1]}
    x = normal(2, 4, 7, 6)
    model = one_node("DeformConv", x, *operands, group=2, offset_group=2, **window)
    assert_close(nnkit.compile(model).run(x), ReferenceEvaluator(model).run(None, {"x": x}), 1e-5)


@pytest.mark.parametrize("opset", [13, 16])
def test_roi_align(opset, normal):
    regions = np.float32([[1, 2, 9, 7], [-6, -3, 4, 30], [3, 3, 3.5, 3.2]])
    style = {"output_height": 2, "output_width": 3, "sampling_ratio": 2, "spatial_scale": 0.5}
    agrees("RoiAlign", normal(2, 3, 6, 7), regions, [1, 0, 1], opset=opset, **style)


def test_col2im_with_pixels_that_no_block_covers(normal):
    window = {"strides": [2, 3], "pads": [1, 0, 0, 1], "dilations": [1, 2]}
    agrees("Col2Im", normal(2, 12, 6), [7, 7], [3, 2], **window)
