"""Each primitive against onnxruntime: written back as ONNX, and folded by its own reference."""

import re

import numpy as np
import onnx
import pytest

import nnkit
from support import assert_close, parse, reference

IMAGE = (2, 4, 9, 10)


def ints(name, *numbers):
    return f"{name} = Constant<value = int64[{len(numbers)}] {{{','.join(map(str, numbers))}}}>()\n"


def floats(name, *numbers):
    return f"{name} = Constant<value = float[{len(numbers)}] {{{','.join(map(str, numbers))}}}>()\n"


def case(body, writes, x=IMAGE, **others):
    """`writes` lists the operators of the written file; None leaves that open."""
    return pytest.param(body, writes, {"x": x, **others}, id=" ".join(body.split("\n")[-1].split()))


def pool(op, attributes, writes):
    return case(f"y = {op}<kernel_shape=[3,3], strides=[2,2], {attributes}>(x)", writes)


def resize(attributes, *, scales=(), sizes=(), writes="Resize", x=IMAGE):
    if scales:
        return case(floats("s", *scales) + f"y = Resize<{attributes}>(x, , s)", writes, x)
    return case(ints("s", *sizes) + f"y = Resize<{attributes}>(x, , , s)", writes, x)


SAME = "Relu Sigmoid Tanh Erf Exp Abs Neg Sign Floor Ceil Round Softplus Sin Cos Atan HardSwish"
SAME += " HardSigmoid LeakyRelu GlobalAveragePool Softmax LogSoftmax"
MODE = "coordinate_transformation_mode"
WHOLE = floats("k", 40) + "m = Mul(x, k)\n i = Cast<to=6>(m)\n"
INDICES = "i = ArgMax<axis=2>(x)\n"
CASES = [
    *(case(f"y = {op}(x)", op) for op in SAME.split()),
    *(
        case(f"y = {op}(x, z)", op, z=(4, 1, 10))
        for op in ("Add", "Sub", "Mul", "Div", "Min", "Max", "Less", "PRelu")
    ),
    *(case(f"y = {op}(x)", None) for op in ("Elu", "Mish", "Gelu", "Softsign", "Reciprocal")),
    case(
        "a = Less(x, z)\n b = Greater(x, z)\n c = Not(b)\n y = And(a, c)", "Less Less Not And", z=()
    ),
    case("a = Less(x, z)\n y = Where(a, x, z)", "Less Where", z=(10,)),
    case("h = Cast<to=10>(x)\n y = Cast<to=1>(h)", "Cast Cast"),
    case("y = Conv<pads=[1,0,2,1], strides=[2,1], group=2>(x, w)", "Conv", w=(6, 2, 3, 2)),
    case("y = Conv<dilations=[2,3]>(x, w, b)", None, w=(3, 4, 2, 2), b=(3,)),
    case(
        "y = ConvTranspose<strides=[2,3], pads=[1,0,0,0], output_padding=[1,2], group=2>(x, w)",
        "ConvTranspose",
        w=(4, 3, 3, 2),
    ),
    case("y = MatMul(x, w)", None, w=(4, 10, 3)),
    case("y = MatMul(w, x)", None, w=(9,)),
    pool("MaxPool", "pads=[1,1,1,1], ceil_mode=1", "MaxPool"),
    pool("MaxPool", "dilations=[2,1]", "MaxPool"),
    pool("AveragePool", "pads=[1,1,1,1], ceil_mode=1", "AveragePool"),
    pool("AveragePool", "pads=[1,1,1,1], ceil_mode=1, count_include_pad=1", "AveragePool"),
    pool("AveragePool", "pads=[2,0,1,2], count_include_pad=1", "AveragePool"),
    pool("LpPool", "pads=[1,1,1,1], ceil_mode=1", None),
    *(
        case(ints("a", 0, 2) + f"y = Reduce{kind}<keepdims=0>(x, a)", f"Reduce{kind}")
        for kind in ("Sum", "Mean", "Max", "Min", "Prod")
    ),
    case(floats("s", *[1] * 10) + "y = LayerNormalization(x, s)", None),
    case("y = InstanceNormalization(x, s, b)", None, s=(4,), b=(4,)),
    case("y = MeanVarianceNormalization(x)", None),
    resize(f'mode="nearest", nearest_mode="floor", {MODE}="asymmetric"', scales=(1, 1, 2, 1.5)),
    resize('mode="linear"', scales=(1, 1, 0.75, 2.25)),
    resize(f'mode="linear", {MODE}="align_corners"', scales=(1, 1, 0.5, 2)),
    resize(f'mode="linear", {MODE}="half_pixel_symmetric"', scales=(1, 1, 0.75, 2.25)),
    resize(f'mode="cubic", {MODE}="pytorch_half_pixel", exclude_outside=1', sizes=(2, 4, 5, 17)),
    resize('mode="linear", antialias=1', sizes=(2, 4, 4, 3)),
    resize('mode="linear"', scales=(1, 2, 2, 1), writes=None),
    resize('mode="linear"', scales=(1, 1, 2), writes=None, x=(2, 3, 5)),
    case('y = DepthToSpace<blocksize=2, mode="CRD">(x)', "DepthToSpace", (2, 12, 3, 5)),
    case("y = DepthToSpace<blocksize=2>(x)", "DepthToSpace", (2, 12, 3, 5)),
    case("y = SpaceToDepth<blocksize=2>(x)", "SpaceToDepth", (2, 3, 4, 6)),
    case("y = Transpose<perm=[3,0,2,1]>(x)", "Transpose"),
    case(ints("s", 0, -1, 2) + "y = Reshape(x, s)", "Reshape"),
    case(
        ints("s", -1, 1)
        + ints("e", -99, -1)
        + ints("a", 2, 3)
        + ints("t", -2, 3)
        + "y = Slice(x, s, e, a, t)",
        "Slice",
    ),
    case(ints("s", 3, 1, 1, 1, 1) + "y = Expand(x, s)", "Expand"),
    case(ints("s", 1, 2, 1, 3) + "y = Tile(x, s)", "Tile"),
    case("y = Concat<axis=2>(x, x, x)", "Concat"),
    *(
        case(ints("p", 0, 0, 2, 3, 0, 0, 1, 4) + f'y = Pad<mode="{mode}">(x, p)', "Pad")
        for mode in ("constant", "edge", "reflect", "wrap")
    ),
    case("s = Shape(x)\n y = ConstantOfShape<value=float[1] {2}>(s)", "ConstantOfShape"),
    case("s = Shape(x)\n" + ints("k", 11, 3, 12, 4) + "d = Sub(s, k)\n y = Div(d, k)", None),
    case(WHOLE + "j = Mul(i, i)\n d = Sub(i, j)\n y = Max(d, i)", "Mul Cast Mul Sub Max"),
    case(WHOLE + "j = Neg(i)\n y = BitwiseXor(i, j)", "Mul Cast Neg BitwiseXor"),
    case(
        WHOLE + "j = Transpose<perm=[0,1,3,2]>(i)\n y = MatMul(i, j)", "Mul Cast Transpose MatMul"
    ),
    case(WHOLE + ints("a", 3) + "y = ReduceMean(i, a)", "Mul Cast ReduceMean"),
    case(WHOLE + "y = ArgMin<axis=1, select_last_index=1>(i)", "Mul Cast ArgMin"),
    case("y = ArgMax<axis=1>(x)", "ArgMax"),
    case(ints("k", 3) + "v, y = TopK<axis=2, largest=0>(x, k)", "TopK"),
    case(ints("i", 3, -1, 0) + "y = Gather<axis=1>(x, i)", "Gather"),
    case(INDICES + "y = GatherElements<axis=2>(x, i)", "ArgMax GatherElements"),
    case(
        INDICES + 'u = Cast<to=1>(i)\n y = ScatterElements<axis=2, reduction="add">(x, i, u)',
        "ArgMax Cast ScatterElements",
    ),
    case("a = Constant<value_int=2>()\n y = CumSum<exclusive=1, reverse=1>(x, a)", "CumSum"),
]


def model_of(body, shapes):
    inputs = (
        f"float[{','.join(map(str, s))}] {name}" if s else f"float {name}"
        for name, s in shapes.items()
    )
    model = parse(f"({', '.join(inputs)}) => (float y)", body, 20)
    model.graph.output[0].ClearField("type")
    return model


def written(graph):
    model = onnx.load_from_string(graph.to_onnx())
    onnx.checker.check_model(model, full_check=True)
    names = [node.name for node in model.graph.node]
    assert len(set(names)) == len(names)
    return model


def operators(model):
    return " ".join(node.op_type for node in model.graph.node)


def feeds_for(rng, shapes):
    return {name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}


@pytest.mark.parametrize(("body", "writes", "shapes"), CASES)
def test_the_written_file_has_the_natural_operators_and_the_same_result(body, writes, shapes, rng):
    model, feeds = model_of(body, shapes), feeds_for(rng, shapes)
    result = written(nnkit.Graph.load(model))
    assert writes in (None, operators(result))
    assert_close(reference(result, feeds), reference(model, feeds), 1e-5)


@pytest.mark.parametrize(("body", "writes", "shapes"), CASES)
def test_folding_gives_the_same_result(body, writes, shapes, rng):
    model, feeds = model_of(body, shapes), feeds_for(rng, shapes)
    result = written(nnkit.Graph.load(model, constants=feeds))
    assert operators(result) in ("Identity", "Expand", "Tile", "ConstantOfShape")
    assert_close(reference(result, {}), reference(model, feeds), 1e-5)


@pytest.mark.parametrize(
    ("body", "writes", "shapes"), [c for c in CASES if len(c.values[2]["x"]) == 4]
)
def test_sizes_stay_symbolic_and_bind_later(body, writes, shapes, rng):
    x = shapes["x"]
    fixed_image = "LayerNorm" in body or (len(shapes) > 1 and "Conv" not in body)
    model = model_of(body, {**shapes, "x": ("n", *(x[1:] if fixed_image else (x[1], "h", "w")))})
    graph = nnkit.Graph.load(model)
    result = written(graph)
    assert result.graph.input[0].type.tensor_type.shape.dim[0].dim_param == "n"
    for shape in (x, (2, *(x[1:] if fixed_image else (x[1], 12, 14)))):
        feeds = feeds_for(rng, {**shapes, "x": shape})
        want = reference(model, feeds)
        assert_close(reference(result, feeds), want, 1e-5)
        bound = nnkit.Graph.load(graph, shapes={"x": shape})
        assert bound.outputs[0].shape == want[0].shape
        assert_close(reference(written(bound), feeds), want, 1e-5)


def test_names_survive_and_every_output_keeps_its_place(rng):
    source = parse(
        "(float[2,3] x) => (float[2,3] result, float[2,3] copy, float[2,3] again, float two)",
        """[first] hidden = Relu(x)
           [second] result = Exp(hidden)
           copy = Identity(x)
           again = Identity(result)
           two = Constant<value_float=2.0>()""",
    )
    model = written(nnkit.Graph.load(source))
    assert [(n.name, n.output[0]) for n in model.graph.node[:2]] == [
        ("first", "hidden"),
        ("second", "result"),
    ]
    assert [port.name for port in model.graph.output] == ["result", "copy", "again", "two"]
    data = rng.standard_normal((2, 3), np.float32)
    grown = np.exp(np.maximum(data, 0))
    assert_close(reference(model, data), [grown, data, grown, np.array(2, np.float32)], 1e-6)


@pytest.mark.parametrize(
    ("precision", "opset", "stored"), [("int8", 17, "UINT8"), ("int16", 21, "INT16")]
)
def test_a_quantized_graph_is_standard_qdq(precision, opset, stored, rng):
    g = nnkit.Graph()
    y = g.input("x", IMAGE)
    for _ in range(2):
        w, b = (
            g.constant(rng.standard_normal(shape, np.float32)) for shape in ((4, 4, 3, 3), (4,))
        )
        y = g.op("MaxPool", g.op("Relu", g.op("Conv", y, w, b, pads=[1] * 4)), kernel_shape=[2, 2])
    g.output(y)
    x = rng.standard_normal(IMAGE, np.float32)
    model = written(nnkit.quantize(g, calibration=[x], precision=precision))
    assert model.opset_import[0].version == opset
    makers = {node.output[0]: node for node in model.graph.node}
    tensors = {tensor.name: tensor for tensor in model.graph.initializer}
    layers = [node for node in model.graph.node if node.op_type == "Conv"]
    assert len(layers) == 2
    for layer in layers:
        zero_points = [tensors[makers[name].input[2]] for name in layer.input]
        assert [onnx.TensorProto.DataType.Name(t.data_type) for t in zero_points] == [
            stored,
            "INT8",
            "INT32",
        ]
        assert [list(t.dims) for t in zero_points] == [[], [4], [4]]
    assert_close(reference(model, x), reference(g.to_onnx(), x), 0.03)
    again = written(nnkit.Graph.load(model))
    assert_close(reference(again, x), reference(model, x), 1e-6)


def test_a_graph_prints_one_node_a_line():
    g = nnkit.Graph()
    w = g.constant(np.ones((8, 3, 3, 3), np.float32))
    g.output(g.op("Conv", g.input("x", ("n", 3, "h", 32)), w, strides=[2, 2], name="a\nb"))
    line = repr(g).splitlines()[-2]
    assert re.match(r"%\d+ = conv\(%\d+, %\d+\) kernel=\[3,3\] stride=\[2,2\] ", line)
    assert ": float32[n,8,(h+1)//2-1,15]  # " in line
    assert line.endswith('from "a\\u000ab"')
