"""Simplifying a random graph keeps its outputs, and every tensor that keeps its name."""

import re

import numpy as np
import onnx
import pytest

import nnkit
from rewriting import Net, assert_same, primitives
from support import reference


def broadcastable(net, x):
    shape = [size if net.rng.random() < 0.4 else 1 for size in x.shape]
    return net.normal(*shape[net.rng.integers(len(shape)) :])


def arithmetic(net, x, earlier):
    peers = [y for y in earlier if y.shape == x.shape]
    choices = [peers[net.rng.integers(len(peers))], broadcastable(net, x), 1.0, 0.0, 0.5]
    operands = [x, choices[net.rng.integers(len(choices))]]
    op = net.rng.choice(["Add", "Sub", "Mul", "Max", "Min"])
    return getattr(net, op)(*operands[:: net.rng.choice([1, -1])])


def activation(net, x, _):
    return getattr(net, net.rng.choice(["Relu", "Tanh", "Neg", "HardSwish", "LeakyRelu"]))(x)


def layer(net, x, _):
    channels = x.shape[1]
    match net.rng.integers(4):
        case 0:
            return net.conv(x, 4, int(net.rng.choice([1, 3])))
        case 1:
            return net.conv(x, channels, group=channels)
        case 2:
            return net.ConvTranspose(x, net.normal(channels, 2, 3, 2) / 3, strides=[1, 2])
    return net.MatMul(x, net.normal(x.shape[3], 4) / 2)


def transpose(net, x, _):
    return net.Transpose(x, perm=net.rng.permutation(4).tolist())


def reshape(net, x, _):
    n, c, h, w = x.shape
    if c % 4 == 0:
        return net.DepthToSpace(x, blocksize=2, mode=str(net.rng.choice(["DCR", "CRD"])))
    shapes = [[n, c, 1, h * w], [1, n * c, h, w], [n, h, c, w], [n, c * h, w, 1]]
    return net.Reshape(x, shapes[net.rng.integers(4)])


def resize(net, x, earlier):
    axis = int(net.rng.integers(4))
    match net.rng.integers(6):
        case 0:
            return net.Slice(x, [x.shape[axis] // 2], [99], [axis])
        case 1:
            return net.Slice(x, [-1], [-99], [axis], [-2])
        case 2:
            return net.Pad(x, [0, 0, *net.rng.integers(0, 2, 2).tolist(), 0, 0, 1, 0])
        case 3:
            return net.Tile(x, [1 + (i == axis) for i in range(4)])
        case 4:
            return net.MaxPool(x, kernel_shape=[2, 2], pads=[1, 0, 0, 1], strides=[1, 2])
    return net.Concat(x, next(y for y in earlier if y.shape == x.shape), axis=axis)


def reduction(net, x, _):
    axes = net.rng.permutation(4)[: net.rng.integers(1, 3)].tolist()
    y = getattr(net, net.rng.choice(["ReduceMean", "ReduceMax", "ReduceSum"]))(x, axes)
    return net.Expand(y, list(x.shape)) if net.rng.random() < 0.6 else y


def normalisation(net, x, _):
    if net.rng.random() < 0.3:
        return net.Softmax(x, axis=int(net.rng.integers(4)))
    return net.LayerNormalization(x, net.normal(x.shape[3]), epsilon=0.1)


STEPS = [arithmetic] * 4 + [activation, layer, transpose, reshape, resize] * 2
STEPS += [reduction, normalisation]


def random_net(seed):
    net = Net(seed)
    values = [net.input(*net.rng.integers(1, 5, 4).tolist())]
    while len(values) < 16:
        x = values[-1 if net.rng.random() < 0.85 else net.rng.integers(len(values))]
        y = STEPS[net.rng.integers(len(STEPS))](net, x, values)
        if np.prod(y.shape) < 2000:
            values.append(y)
    net.graph.output(values[-1])
    net.graph.output(values[net.rng.integers(1, len(values))])
    return net


def tensors(net):
    model = onnx.load_from_string(net.graph.to_onnx())
    names = [node.output[0] for node in model.graph.node]
    outputs = {output.name for output in model.graph.output}
    model.graph.output.extend(onnx.ValueInfoProto(name=n) for n in names if n not in outputs)
    values = reference(model.SerializeToString(), net.feeds)
    return {output.name: value for output, value in zip(model.graph.output, values, strict=True)}


def labels(net):
    """Return the tensor names in the printed graph, and the origins of its computed nodes."""
    names, origins = set(), set()
    for line in str(net.graph).splitlines():
        name, _, sources = line.partition("#")[2].partition(" from ")
        names.update(re.findall(r'"(.*?)"', name))
        origins.update(re.findall(r'"(?!Constant)(.*?)"', sources))
    return names, origins


@pytest.mark.parametrize("seed", range(100))
def test_simplify_keeps_outputs_named_tensors_and_origins(seed):
    net = random_net(seed)
    before = tensors(net)
    needed = {node.name for node in onnx.load_from_string(net.graph.to_onnx()).graph.node}
    origins = labels(net)[1] & needed
    net.rewritten(tolerance=2e-4)
    names, kept = labels(net)
    assert origins <= kept
    after = tensors(net)
    named = names & before.keys() & after.keys()
    assert named or not primitives(net.graph)
    for name in named:
        assert_same([after[name]], [before[name]], 2e-4)


@pytest.mark.parametrize("seed", range(20))
def test_simplifying_a_quantized_graph_changes_no_bit(seed):
    net = random_net(seed)
    graph = nnkit.quantize(net.graph, calibration=[net.feeds], precision="int8")
    want = nnkit.compile(graph).run(net.feeds)
    graph.simplify()
    assert_same(nnkit.compile(graph).run(net.feeds), want, 0)
