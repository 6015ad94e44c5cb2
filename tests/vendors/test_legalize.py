"""Legalized graphs equal the originals in onnxruntime, and break none of nncase's rules."""

import numpy as np
import onnx
import onnx.parser
import pytest

import nnkit
from nnkit import cli
from support import assert_close, reference, se_input, zoo

IMAGE = (1, 4, 37, 50)


def model_of(shape, body, opset=20, **constants):
    model = onnx.parser.parse_model(
        f'<ir_version: 9, opset_import: ["": {opset}]> g (float{list(shape)} x) => (float[] y)'
        f"{{ {body} }}"
    )
    for name, value in constants.items():
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype.kind == "f" else array
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return onnx.shape_inference.infer_shapes(model)


def weights(*shape):
    return np.random.default_rng(len(shape)).normal(size=shape)


def faults(model):
    rules = {finding.rule for finding in nnkit.check(model, target="k230").findings}
    return {rule.removeprefix("nncase-") for rule in rules if rule.startswith("nncase-")}


def legalized(model, rule, tolerance=1e-5):
    """Check that `rule` is reported and mended, and return the new model's nodes."""
    shape = [size.dim_value for size in model.graph.input[0].type.tensor_type.shape.dim]
    x = np.random.default_rng(0).normal(size=shape).astype(np.float32) * 2
    legal = onnx.load_from_string(nnkit.legalize(model).to_onnx())
    onnx.checker.check_model(legal, full_check=True)
    assert_close(reference(legal, x), reference(model, x), tolerance)
    assert [x.name for x in (*legal.graph.input, *legal.graph.output)] == ["x", "y"]
    assert rule is None or rule in faults(model)
    assert_within_limits(legal)
    return [node.op_type for node in legal.graph.node]


def assert_within_limits(model):
    """The measured limits again, on the file itself."""
    graph = onnx.shape_inference.infer_shapes(model).graph
    shapes = {
        value.name: [size.dim_value for size in value.type.tensor_type.shape.dim]
        for value in (*graph.input, *graph.value_info, *graph.output)
    }
    for node in graph.node:
        has = {x.name: onnx.helper.get_attribute_value(x) for x in node.attribute}
        kind, shape = node.op_type, shapes.get(node.input[0] if node.input else "", [])
        assert kind not in ("Tanh", "Gelu", "Mish", "Gemm", "Reciprocal")
        assert "Normalization" not in kind or (kind, len(shape)) == ("InstanceNormalization", 4)
        if kind in ("AveragePool", "MaxPool"):
            assert max(has["kernel_shape"]) <= 16
            assert max(has.get("dilations", [1])) == 1
            assert not (has.get("count_include_pad") and any(has["pads"]))
        if kind in ("AveragePool", "MaxPool", "Conv"):
            assert max(has["strides"]) <= 31
        if kind.startswith(("Global", "Reduce")):
            assert len(shape) == 4
            assert max(shape[2:]) <= 16 or shapes[node.output[0]] == [1, 1, *shape[2:]]
        if kind == "Resize":
            assert shapes[node.output[0]][:2] == shape[:2]
            assert has["mode"] == b"nearest" or has["coordinate_transformation_mode"] in (
                b"asymmetric",
                b"align_corners",
            )
        if kind in ("Add", "Mul", "Sigmoid"):
            assert len(shapes[node.output[0]]) <= 4
            assert max(shapes[node.output[0]], default=1) <= 65535


@pytest.mark.parametrize("size", [(17, 16), (240, 320), (257, 263), (1, 1009), (289, 34)], ids=str)
@pytest.mark.parametrize("op", ["GlobalAveragePool", "GlobalMaxPool"])
def test_global_pool_goes_in_stages(op, size):
    legalized(model_of((2, 3, *size), f"y = {op}(x)"), "reduction")


@pytest.mark.parametrize("op", ["ReduceMean", "ReduceMax", "ReduceMin", "ReduceSum", "ReduceL2"])
@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        (IMAGE, [2]),
        (IMAGE, [3]),
        (IMAGE, [1, 2]),
        ((3, 5, 4, 6), [1]),
        ((3, 5, 4, 6), [0, 1, 2, 3]),
        ((1, 40, 50, 3), [3]),
        ((70002, 2), [1]),
        ((2, 3, 19, 2, 5), [0, 2, 4]),
        ((101,), [0]),
    ],
    ids=str,
)
def test_reduction_over_any_axes(op, shape, axes):
    legalized(model_of(shape, f"y = {op}<keepdims={axes[0] % 2}>(x, axes)", axes=axes), "reduction")


@pytest.mark.parametrize("op", ["AveragePool", "MaxPool"])
@pytest.mark.parametrize(
    "attributes",
    [
        "kernel_shape=[8,32], strides=[8,16]",
        "kernel_shape=[17,19], strides=[3,5]",
        "kernel_shape=[35,2], strides=[1,37]",
        "kernel_shape=[18,18], strides=[9,9], pads=[2,3,4,5]",
        "kernel_shape=[20,20], strides=[20,20], ceil_mode=1",
        "kernel_shape=[3,2], dilations=[2,3], pads=[1,1,2,0], strides=[2,1]",
    ],
)
def test_large_or_dilated_pool(op, attributes):
    legalized(model_of(IMAGE, f"y = {op}<{attributes}>(x)"), "pool-window")


@pytest.mark.parametrize(
    "body",
    [
        "y = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1], count_include_pad=1>(x)",
        "y = AveragePool<kernel_shape=[3,4], strides=[4,3], pads=[1,1,1,1], count_include_pad=1,"
        " ceil_mode=1>(x)",
        "q = Pad(x, pads)\n y = AveragePool<kernel_shape=[8,8], strides=[8,8]>(q)",
        "y = LpPool<kernel_shape=[3,3], pads=[1,1,1,1]>(x)",
    ],
)
def test_padded_pool(body):
    nodes = legalized(model_of(IMAGE, body, pads=[0, 0, 0, 0, 0, 0, 3, 6]), "pool-padding")
    assert "AveragePool" not in nodes


PADDED_MAX = "MaxPool<kernel_shape=[3,3], pads=[1,1,1,1]>"


@pytest.mark.parametrize(
    ("before", "pads"),
    [
        ("a = Identity(x)", 1),
        ("a = HardSwish(x)", 0),
        ("s = Sigmoid(x)\n a = Mul(x, s)", 0),
        ("a = Clip(x, low)", 0),
    ],
)
def test_padded_maxima_need_a_pad_only_without_a_least_value(before, pads):
    body = f"{before}\n b = {PADDED_MAX}(a)\n c = {PADDED_MAX}(b)\n y = Concat<axis=1>(a, b, c)"
    model = model_of(IMAGE, body, low=-0.7)
    assert legalized(model, "max-padding").count("Pad") == 2 * pads
    legal = onnx.load_from_string(nnkit.legalize(model).to_onnx())
    padded = [n.input[0] for n in legal.graph.node if n.op_type == "MaxPool" and not pads]
    legal.graph.output.extend(onnx.ValueInfoProto(name=name) for name in padded)
    assert all(y.min() >= 0 for y in reference(legal, se_input(IMAGE) * 4 - 2)[1:])


def test_what_nncase_gets_right_is_left_alone():
    body = """c = Conv(x, w)\n r = Relu(c)
        m = MaxPool<kernel_shape=[3,3], pads=[1,1,1,1]>(r)
        a = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>(m)
        t = ConvTranspose<strides=[2,2]>(a, u)
        y = Resize<mode="linear", coordinate_transformation_mode="align_corners">(t, , scales)"""
    model = model_of(
        IMAGE, body, w=weights(4, 4, 3, 3), u=weights(4, 4, 2, 2), scales=[1.0, 1.0, 2.0, 2.0]
    )
    assert faults(model) == set()
    assert legalized(model, None) == [node.op_type for node in model.graph.node]


@pytest.mark.parametrize("stride", [32, 37])
def test_long_stride(stride):
    body = f"y = Conv<strides=[{stride},2], pads=[1,1,1,1]>(x, w)"
    legalized(model_of((1, 4, 100, 9), body, w=weights(5, 4, 3, 3)), "stride")


@pytest.mark.parametrize("attributes", ["group=2", "group=4", "dilations=[2,1]"])
def test_transposed_convolution(attributes):
    body = f"y = ConvTranspose<strides=[2,2], pads=[1,0,1,1], {attributes}>(x, w)"
    nodes = legalized(model_of((1, 4, 5, 6), body, w=weights(4, 2, 3, 3)), "transposed-conv")
    assert "ConvTranspose" not in nodes


WINDOWS = [(4, 2, 1, 0), (3, 2, 1, 1), (5, 2, 2, 1), (8, 4, 2, 0), (9, 3, 4, 2)]


def upsampler(side, size, stride, pad, extra):
    window = f"strides={[stride] * 2}, pads={[pad] * 4}, output_padding={[extra] * 2}"
    body = f"y = ConvTranspose<{window}>(x, w)"
    return model_of((1, 4, side, side + 1), body, w=weights(4, 2, size, size))


@pytest.mark.parametrize("window", [*WINDOWS, (3, 1, 0, 0), (3, 2, 0, 0)], ids=str)
def test_overhanging_transposed_convolution_gets_columns_of_zeros(window):
    assert legalized(upsampler(32, *window), "transposed-overhang") == ["Conv", "ConvTranspose"]


@pytest.mark.parametrize("window", WINDOWS, ids=str)
def test_large_transposed_convolution_needs_no_crop(window):
    nodes = legalized(upsampler(92, *window), "transposed-conv")
    assert set(nodes) == {"Conv", "Reshape", "Transpose"}


def test_residual_gets_its_own_copy_of_a_shared_input():
    body = """c = Conv<pads=[1,1,1,1]>(x, w)\n a = Add(c, x)\n d = Conv(x, v)\n e = Conv(a, v)
        y = Concat<axis=1>(d, e)"""
    model = model_of(IMAGE, body, w=weights(4, 4, 3, 3), v=weights(2, 4, 1, 1))
    assert legalized(model, "shared-input").count("Conv") == 4


@pytest.mark.parametrize(
    ("head", "side", "parted"),
    [
        ("d = Conv(x, u)", 3, True),
        ("c = Conv(x, u)\n d = Relu(c)", 3, True),
        ("c = Conv(x, u)\n d = PRelu(c, slopes)", 3, True),
        ("c = Conv(x, u)\n d = Relu(c)", 5, False),
        ("c = Conv(x, u)\n d = Add(c, x)", 3, False),
        ("d = Relu(x)", 3, False),
    ],
)
def test_dilated_depthwise_convolution_is_parted_from_the_one_before(head, side, parted):
    body = f"{head}\n y = Conv<group=4, dilations=[1,2], pads=[2,2,2,2]>(d, w)"
    constants = {"u": weights(4, 4, 1, 1), "slopes": weights(4, 1, 1)}
    model = model_of(IMAGE, body, w=weights(4, 1, side, side), **constants)
    assert ("dilation" in faults(model)) == parted
    assert legalized(model, None).count("Conv") == body.count("Conv") + parted


@pytest.mark.parametrize("shape", [(1, 24, 32, 3), (76800, 3), (2, 521, 3)], ids=str)
def test_tall_matmul_becomes_a_convolution(shape):
    body = "m = MatMul(x, w)\n a = Add(m, b)\n y = Relu(a)"
    nodes = legalized(model_of(shape, body, w=weights(3, 5), b=weights(5)), "matmul-rows")
    assert "MatMul" not in nodes


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize(
    "coordinates", ["half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners"]
)
@pytest.mark.parametrize(
    "scales", [(2, 2), (3, 4), (1, 8), (0.5, 0.25), (1.37, 2.0), (40, 1)], ids=str
)
def test_resize(mode, coordinates, scales):
    body = f'y = Resize<mode="{mode}", coordinate_transformation_mode="{coordinates}">(x, , s)'
    legalized(model_of((1, 2, 6, 12), body, s=np.array([1.0, 1.0, *scales])), None)


@pytest.mark.parametrize(
    ("shape", "attributes", "scales"),
    [
        ((1, 5, 6, 3), 'mode="linear"', (1, 2, 2, 1)),
        ((2, 3, 7), 'mode="linear"', (1, 1, 3)),
        ((1, 2, 1, 2), 'mode="cubic"', (1, 1, 2, 2)),
        ((1, 2, 5, 6), 'mode="cubic", exclude_outside=1, cubic_coeff_a=-0.5', (1, 1, 2, 2)),
        ((1, 2, 20, 30), 'mode="linear", antialias=1', (1, 1, 0.4, 0.5)),
    ],
)
def test_unusual_resize(shape, attributes, scales):
    body = f"y = Resize<{attributes}>(x, , s)"
    legalized(model_of(shape, body, s=np.array(scales, float)), "resize")


def test_tensorflow_nearest_becomes_plain_nearest():
    body = """y = Resize<mode="nearest", nearest_mode="floor",
        coordinate_transformation_mode="tf_half_pixel_for_nn">(x, roi, s)"""
    model = model_of(IMAGE, body, 11, roi=np.zeros(0), s=[1.0, 1.0, 2.0, 8.0])
    assert legalized(model, "resize") == ["Resize"]


def test_layer_normalization():
    legalized(model_of(IMAGE, "y = LayerNormalization(x, g)", g=weights(50)), "normalize")


@pytest.mark.parametrize("shape", [IMAGE, (1, 4, 100)])
def test_instance_normalization_stays(shape):
    model = model_of(shape, "y = InstanceNormalization(x, b, b)", b=weights(4))
    assert "InstanceNormalization" in legalized(model, None)


@pytest.mark.parametrize(
    "op",
    [
        "Asin",
        "Acos",
        "Sinh",
        "Cosh",
        "Asinh",
        "Acosh",
        "Softsign",
        "Celu<alpha=2.0>",
        "Selu<gamma=3.0>",
    ],
)
def test_function_that_nncase_has_stays_whole(op):
    low, high = (1.0, 3.0) if op == "Acosh" else (-1.0, 1.0)
    model = model_of(IMAGE, f"a = Clip(x, low, high)\n y = {op}(a)", low=low, high=high)
    assert legalized(model, None) == ["Clip", op.partition("<")[0]]


def test_elu_is_written_as_selu():
    assert legalized(model_of(IMAGE, "y = Elu<alpha=0.5>(x)"), "activation") == ["Selu"]


def test_logic_stays_in_bools():
    body = "a = Less(x, high)\n b = Greater(x, low)\n c = And(a, b)\n y = Where(c, x, low)"
    nodes = legalized(model_of(IMAGE, body, low=-1.0, high=1.0), None, 0)
    assert nodes == ["Less", "Less", "And", "Where"]


@pytest.mark.parametrize(
    ("parts", "kind"),
    [
        ("a, b = Split<axis=1, num_outputs=2>(x)", "Split"),
        ("b, c, a, d = Split<axis=1, num_outputs=4>(x)", "Split"),
        ("a = Slice(x, two, four, one)\n b = Slice(x, zero, two, one)", "Slice"),
        ("a = Slice(x, one, two, one)\n b = Slice(x, zero, one, one)", "Slice"),
        ("a = Slice(x, one, four, one)\n b = Slice(x, zero, two, one)", "Slice"),
    ],
)
def test_splits_and_slices_stay_what_they_are(parts, kind):
    body = f"{parts}\n y = Concat<axis=1>(a, b)"
    nodes = legalized(model_of(IMAGE, body, zero=[0], one=[1], two=[2], four=[4]), None, 0)
    assert nodes == (["Split"] if kind == "Split" else ["Slice", "Slice"]) + ["Concat"]


@pytest.mark.parametrize(
    ("body", "nodes"),
    [
        ("y = Hardmax<axis=1>(x)", ["Hardmax"]),
        ("h = Hardmax(x)\n y = Mul(h, x)", ["Hardmax", "Mul"]),
        ("h = Hardmax(x)\n m = Mul(h, x)\n y = Sigmoid(m)", ["Hardmax", "Mul", "Sigmoid"]),
        ("i = Cast<to=7>(x)\n y = OneHot<axis=1>(i, depth, values)", ["Cast", "OneHot"]),
        ("i = Cast<to=7>(x)\n y = OneHot(i, depth, values)", ["Cast", "OneHot"]),
        ("y = LRN<size=3, alpha=0.5, beta=0.6, bias=2.0>(x)", ["LRN"]),
    ],
)
def test_operator_that_nncase_has_is_not_taken_apart(body, nodes):
    assert legalized(model_of(IMAGE, body, depth=3, values=[-1.0, 2.0]), None) == nodes


def test_comparing_with_positions_is_no_one_hot():
    """OneHot would count a negative index from the end."""
    body = "i = Cast<to=7>(x)\n e = Equal(i, positions)\n y = Cast<to=1>(e)"
    assert "OneHot" not in legalized(model_of((5, 40, 1), body, positions=[0, 1, 2]), None)


def test_response_norm_of_a_batch():
    model = model_of((2, 4, 5, 6), "y = LRN<size=3, alpha=0.5>(x)")
    assert "LRN" not in legalized(model, "response-norm")


@pytest.mark.parametrize("size", [(33, 33), (37, 1), (1, 37), (8, 12)], ids=str)
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_one_pixel_is_repeated_on_the_kpu(mode, size):
    model = model_of((1, 4, 1, 1), f'y = Resize<mode="{mode}">(x, , , sizes)', sizes=[1, 4, *size])
    assert legalized(model, "resize") == ["Conv", "Resize"]


def test_top_values_need_no_gather():
    assert legalized(model_of(IMAGE, "y, i = TopK(x, k)", k=[3]), None, 0) == ["TopK"]


@pytest.mark.parametrize(
    ("body", "places", "shape"),
    [
        ("y = ScatterND(x, places, u)", [[0, 3], [0, -3]], (2, 37, 50)),
        ("y = ScatterND(x, places, u)", [[0, 3, 1, 2], [0, 0, -1, 7]], (2,)),
        ("y = ScatterElements<axis=2>(x, places, u)", [[[[5, -1]], [[0, 9]]]], (1, 2, 1, 2)),
    ],
)
def test_scatter(body, places, shape):
    nodes = legalized(model_of(IMAGE, body, places=places, u=weights(*shape)), None, 0)
    assert nodes == ["Reshape", "ScatterND"]  # of the updates


def test_scatter_with_a_reduction_is_reported():
    body = 'y = ScatterND<reduction="add">(x, places, u)'
    legalized(model_of(IMAGE, body, places=[[0, 1]], u=weights(1, 37, 50)), "scatter")


@pytest.mark.parametrize("other", ["GlobalMaxPool(x)", "Identity(row)"])
def test_convolution_whose_only_reader_broadcasts(other):
    body = f"c = Conv(x, w)\n r = Relu(c)\n s = {other}\n y = Mul(s, r)"
    model = model_of((1, 4, 8, 12), body, w=weights(4, 4, 1, 1), row=weights(12))
    assert legalized(model, "broadcast")[-2:] == ["MaxPool", "Mul"]


@pytest.mark.parametrize("seed", range(60))
def test_transposes_around_a_reshape(seed):
    random = np.random.default_rng(seed)
    first, last = ([0, *random.permutation(3) + 1] for _ in range(2))
    sizes = [1, 1, 1]
    for factor in (2, 2, 2, 3, 3):
        sizes[random.integers(3)] *= factor
    body = "a = Transpose<perm={}>(x)\n b = Reshape(a, s)\n y = Transpose<perm={}>(b)".format(
        *(np.array(order).tolist() for order in (first, last))
    )
    legalized(model_of([(1, 4, 3, 6), (1, 12, 1, 6)][seed % 2], body, s=[1, *sizes]), None, 0)


def test_heads_of_attention_take_one_transpose():
    body = """a = Transpose<perm=[0,2,3,1]>(x)\n b = Reshape(a, s)
        y = Transpose<perm=[0,2,1,3]>(b)"""
    nodes = legalized(model_of((1, 8, 3, 5), body, s=[1, 15, 2, 4]), None, 0)
    assert nodes == ["Reshape", "Transpose"]


def test_uint16_input_is_reported():
    graph = nnkit.Graph()
    graph.output(graph.op("Cast", graph.input("x", IMAGE, "uint16"), to=1))
    assert faults(graph) == {"uint16"}


@pytest.mark.parametrize("op", ["Tanh", "Gelu", "Mish"])
def test_activation_is_written_with_sigmoid(op):
    nodes = legalized(model_of(IMAGE, f"y = {op}(x)"), "activation")
    assert "Sigmoid" in nodes
    assert not {"Erf", "Softplus", "Exp"}.intersection(nodes)


@pytest.mark.parametrize("before", ["Identity(x)", "Relu(x)", "Mul(x, many)"])
def test_tanh_form_of_gelu_is_reported_until_it_is_legalized(before):
    body = f'a = {before}\n g = Gelu<approximate="tanh">(a)\n y = Mul(g, g)'
    model = model_of(IMAGE, body, many=30.0)
    assert "Clip" in legalized(model, "activation")
    assert not faults(nnkit.legalize(model))


@pytest.mark.parametrize("cube", ["c = Pow(x, three)", "s = Mul(x, x)\n c = Mul(s, x)"])
def test_tanh_form_of_gelu_is_found_by_its_arithmetic(cube):
    body = f"""{cube}\n d = Mul(c, small)\n e = Add(x, d)\n f = Mul(e, root)\n t = Tanh(f)
        g = Add(t, one)\n h = Mul(x, half)\n y = Mul(h, g)"""
    numbers = {"three": 3.0, "root": 0.7978846, "one": 1.0, "half": 0.5}
    assert "Clip" in legalized(model_of(IMAGE, body, small=0.044715, **numbers), "activation")
    assert "Clip" not in legalized(model_of(IMAGE, body, small=-0.04, **numbers), "activation")


@pytest.mark.parametrize("layer", ["MatMul(x, w)", "Gemm(x, w, b)"])
def test_prelu_after_a_matrix_multiply(layer):
    constants = {"w": weights(32, 8), "b": weights(8), "slopes": np.linspace(-0.5, 2, 8)}
    model = model_of((5, 32), f"m = {layer}\n y = PRelu(m, slopes)", **constants)
    assert "PRelu" not in legalized(model, "activation")


def test_prelu_after_a_convolution_stays():
    constants = {"w": weights(4, 4, 1, 1), "slopes": weights(4, 1, 1)}
    model = model_of(IMAGE, "c = Conv(x, w)\n y = PRelu(c, slopes)", **constants)
    assert not faults(model)
    assert legalized(model, None) == ["Conv", "PRelu"]


@pytest.mark.parametrize(
    ("shape", "other"),
    [((1, 2, 4, 6, 8), (4, 1, 8)), ((2, 3, 2, 3, 2), (2, 1, 2, 1, 2)), ((70000, 3), (3,))],
)
def test_elementwise_shape(shape, other):
    legalized(model_of(shape, "y = Mul(x, c)", c=weights(*other)), "elementwise-shape")


@pytest.mark.parametrize("seed", range(12))
def test_transpose_of_many_axes(seed):
    order = np.random.default_rng(seed).permutation(6).tolist()
    model = model_of((6, 7, 1, 10, 11, 9), f"y = Transpose<perm={order}>(x)")
    legal = onnx.load_from_string(nnkit.legalize(model).to_onnx())
    assert all(len(n.attribute[0].ints) == 4 for n in legal.graph.node if n.op_type == "Transpose")
    legalized(model, None, 0)


@pytest.mark.parametrize("body", ['y = Pad<mode="wrap">(x, pads)', "y = Pad(x, pads, value)"])
def test_pad(body):
    model = model_of(IMAGE, body, pads=[0, 0, 2, 0, 0, 1, 3, 1], value=1.5)
    assert "Pad" not in legalized(model, "pad", 0)


def test_softmax_is_reported_and_kept():
    assert legalized(model_of(IMAGE, "y = Softmax(x)"), "cpu-only") == ["Softmax"]


def test_rules_hold_only_where_nncase_is_the_compiler():
    model = model_of(IMAGE, "y = Tanh(x)")
    assert not nnkit.check(model, target="ethos-u65").findings
    with pytest.raises(nnkit.InputError, match="not compiled by nncase"):
        nnkit.legalize(model, target="ethos-u65")


def test_dynamic_size_must_be_bound():
    graph = nnkit.Graph()
    graph.output(graph.op("GlobalAveragePool", graph.input("x", (1, 3, "height", 40))))
    with pytest.raises(nnkit.Error, match="height"):
        nnkit.legalize(graph)
    assert nnkit.legalize(graph, shapes={"x": (1, 3, 20, 40)}).inputs[0].shape == (1, 3, 20, 40)


@pytest.mark.parametrize("model", zoo(), ids=str)
def test_zoo_model(model):
    x = model.samples("evaluation")[0]
    legal = onnx.load_from_string(nnkit.legalize(model.path, x).to_onnx())
    tolerance = 5e-2 if model.entry["kind"] == "quantized" else 2e-4
    assert_close(reference(legal, x), reference(model.path, x), tolerance)
    assert_within_limits(legal)


def test_command(tmp_path):
    path, model = tmp_path / "net.onnx", model_of(IMAGE, "y = GlobalAveragePool(x)")
    onnx.save(model, path)
    assert cli.main(["legalize", str(path)]) == 0
    x = se_input(IMAGE)
    assert_close(reference(tmp_path / "net.legal.onnx", x), reference(model, x), 1e-5)
    assert cli.main(["legalize", str(path), "-o", str(path)]) == 1
