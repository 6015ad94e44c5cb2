"""Seeded random ONNX graphs that mix every kind of layer and layout."""

import math

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

MOST_ELEMENTS = 60_000


class RandomGraph:
    """Grows a graph one layer at a time. Each method returns None where it does not apply."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.nodes, self.constants, self.shapes, self.feeds = [], [], {}, {}
        sides = self.pick([(1, 6), (4, 24), (4, 24), (16, 48)])
        shape = (self.pick([1, 1, 2]), self.pick([1, 3, 4, 8, 12, 18, 33]))
        self.values = [self.input((*shape, self.number(*sides), self.number(*sides)))]

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    def number(self, least, most):
        return int(self.rng.integers(least, most + 1))

    def input(self, shape):
        name = f"x{len(self.feeds)}"
        self.feeds[name] = self.rng.standard_normal(shape, dtype=np.float32)
        self.shapes[name] = tuple(shape)
        return name

    def constant(self, array):
        name = f"c{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(array), name))
        self.shapes[name] = np.shape(array)
        return name

    def ints(self, values):
        return self.constant(np.array(values, np.int64))

    def weights(self, shape, fan_in=1):
        return self.constant(self.rng.normal(0, fan_in**-0.5, shape).astype(np.float32))

    def op(self, op_type, inputs, shape, **attributes):
        name = f"{op_type}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(op_type, inputs, [f"{name}_out"], name, **attributes))
        self.shapes[f"{name}_out"] = tuple(int(size) for size in shape)
        return f"{name}_out"

    def window(self, shape, dilate):
        """Return the attributes of a window over an image, and the output's sides."""
        kernel = self.pick([[1, 1], [3, 3], [3, 3], [2, 2], [5, 3], [1, 4]])
        strides = self.pick([[1, 1], [1, 1], [2, 2], [1, 3]])
        dilations = self.pick([[1, 1], [1, 1], [2, 1]]) if dilate else [1, 1]
        same = [size // 2 for size in kernel] * 2
        pads = self.pick([same, same, [self.number(0, size - 1) for size in kernel * 2]])
        sides = [
            (shape[2 + i] + pads[i] + pads[2 + i] - (kernel[i] - 1) * dilations[i] - 1)
            // strides[i]
            + 1
            for i in range(2)
        ]
        attributes = {"kernel_shape": kernel, "strides": strides, "pads": pads}
        return attributes | ({"dilations": dilations} if dilate else {}), sides

    def conv(self, x, shape):
        if len(shape) != 4:
            return None
        window, sides = self.window(shape, dilate=True)
        groups = self.pick([1, 1, 1, shape[1], 2 - shape[1] % 2])
        outputs = groups * self.pick([1, 1, 2] if groups > 2 else [1, 4, 8, 12, 20, 40])
        kernel = (outputs, shape[1] // groups, *window["kernel_shape"])
        if min(sides) < 1 or math.prod(kernel) > MOST_ELEMENTS:
            return None
        inputs = [x, self.weights(kernel, math.prod(kernel[1:])), self.weights([outputs])]
        inputs = inputs[: self.number(2, 3)]
        return self.op("Conv", inputs, (shape[0], outputs, *sides), group=groups, **window)

    def conv_transpose(self, x, shape):
        if len(shape) != 4:
            return None
        size, stride, pad = self.pick([(2, 2, 0), (3, 2, 1), (4, 2, 1), (3, 3, 0)])
        outputs = self.pick([1, 3, 8])
        sides = [(side - 1) * stride + size - 2 * pad for side in shape[2:]]
        inputs = [x, self.weights((shape[1], outputs, size, size), shape[1])]
        window = {"strides": [stride] * 2, "pads": [pad] * 4}
        return self.op("ConvTranspose", inputs, (shape[0], outputs, *sides), **window)

    def pool(self, x, shape):
        if len(shape) != 4:
            return None
        window, sides = self.window(shape, dilate=False)
        if any(size > side for size, side in zip(window["kernel_shape"], shape[2:], strict=True)):
            return None
        return self.op(self.pick(["MaxPool", "AveragePool"]), [x], (*shape[:2], *sides), **window)

    def resize(self, x, shape):
        if len(shape) != 4:
            return None
        mode = self.pick(["nearest", "linear", "linear", "cubic"])
        scaled = [side * self.pick([1, 2, 3]) for side in shape[2:]]
        sides = scaled if mode == "nearest" else self.pick([scaled, [self.number(2, 30), 17]])
        result = (*shape[:2], *sides)
        return self.op("Resize", [x, "", "", self.ints(result)], result, mode=mode)

    def shuffle(self, x, shape):
        if len(shape) != 4:
            return None
        n, c, h, w = shape
        if c % 4 == 0 and self.number(0, 2):
            mode = self.pick(["DCR", "CRD"])
            return self.op("DepthToSpace", [x], (n, c // 4, 2 * h, 2 * w), blocksize=2, mode=mode)
        if h % 2 or w % 2:
            return None
        return self.op("SpaceToDepth", [x], (n, 4 * c, h // 2, w // 2), blocksize=2)

    def unary(self, x, shape):
        return self.op(self.pick(["Relu", "Tanh", "Sigmoid", "HardSwish", "Neg"]), [x], shape)

    def binary(self, x, shape):
        thin = [self.pick([size, 1]) for size in shape][self.number(0, len(shape)) :]
        fitting = [
            value
            for value in self.values
            if len(self.shapes[value]) <= len(shape)
            and all(
                a in (1, b) for a, b in zip(self.shapes[value][::-1], shape[::-1], strict=False)
            )
        ]
        source = self.number(0, 5)
        if source < 4:
            other = self.pick(fitting)
        else:
            other = self.weights(thin) if source == 4 else self.input(thin)
        return self.op(self.pick(["Add", "Add", "Sub", "Mul", "Max"]), [x, other], shape)

    def reduce(self, x, shape):
        axes = [axis for axis in range(len(shape)) if self.number(0, 1)]
        axes = self.pick([axes, [2, 3]]) if len(shape) == 4 else axes
        if not axes:
            return None
        keep = self.pick([1, 1, 0])
        kept = [1 if axis in axes else size for axis, size in enumerate(shape)]
        result = [size for axis, size in enumerate(kept) if keep or axis not in axes]
        kind = self.pick(["ReduceMean", "ReduceMean", "ReduceMax", "ReduceMin"])
        reduced = self.op(kind, [x, self.ints(axes)], result, keepdims=keep)
        return self.op("Mul", [x, reduced], shape) if keep and self.number(0, 1) else reduced

    def softmax(self, x, shape):
        return (
            self.op("Softmax", [x], shape, axis=self.number(0, len(shape) - 1)) if shape else None
        )

    def normalize(self, x, shape):
        if len(shape) < 2:
            return None
        if len(shape) == 4 and self.number(0, 1):
            affine = [self.weights(shape[1:2]), self.weights(shape[1:2])]
            return self.op("InstanceNormalization", [x, *affine], shape, epsilon=0.1)
        axis = self.number(1, len(shape) - 1)
        scale = self.weights(shape[axis:])
        return self.op("LayerNormalization", [x, scale], shape, axis=axis, epsilon=0.1)

    def matmul(self, x, shape):
        if len(shape) < 2:
            return None
        if self.number(0, 1) or math.prod(shape[:-1]) * shape[-2] > MOST_ELEMENTS:
            batch = self.pick([(), (), shape[-3:-2]])
            weights = self.weights((*batch, shape[-1], self.pick([1, 5, 16])), shape[-1])
            return self.op("MatMul", [x, weights], (*shape[:-1], self.shapes[weights][-1]))
        order = [*range(len(shape) - 2), len(shape) - 1, len(shape) - 2]
        turned = self.op("Transpose", [x], [shape[axis] for axis in order], perm=order)
        scores = self.op("MatMul", [x, turned], (*shape[:-1], shape[-2]))
        scale = self.constant(np.float32(1 / shape[-1]))
        return self.op("Mul", [scores, scale], self.shapes[scores])

    def transpose(self, x, shape):
        order = self.rng.permutation(len(shape)).tolist()
        return self.op("Transpose", [x], [shape[i] for i in order], perm=order) if shape else None

    def reshape(self, x, shape):
        left, result = math.prod(shape), []
        for _ in range(self.pick([1, 2, 3, 3, 3, 4])):
            result.append(self.pick([d for d in range(1, min(left, 64) + 1) if left % d == 0]))
            left //= result[-1]
        result.insert(self.number(0, len(result)), left)
        return self.op("Reshape", [x, self.ints(result)], result)

    def slice(self, x, shape):
        if not shape:
            return None
        axis, step = self.number(0, len(shape) - 1), self.pick([1, 1, 1, 2, -1, -3])
        start = self.number(0, shape[axis] - 1)
        end = self.number(start + 1, shape[axis]) if step > 0 else -(2**40)
        size = len(range(shape[axis])[start:end:step])
        inputs = [x, *(self.ints([value]) for value in (start, end, axis, step))]
        return self.op("Slice", inputs, (*shape[:axis], size, *shape[axis + 1 :]))

    def concat(self, x, shape):
        if not shape:
            return None
        axis = self.pick([min(1, len(shape) - 1), self.number(0, len(shape) - 1)])

        def others(sizes):
            return len(sizes), sizes[:axis], sizes[axis + 1 :]

        fitting = [value for value in self.values if others(self.shapes[value]) == others(shape)]
        parts = [x, *(self.pick(fitting) for _ in range(self.number(1, 2)))]
        parts = [self.pick([part, self.unary(part, self.shapes[part])]) for part in parts]
        size = sum(self.shapes[part][axis] for part in parts)
        return self.op("Concat", parts, (*shape[:axis], size, *shape[axis + 1 :]), axis=axis)

    def pad(self, x, shape):
        if not shape:
            return None
        mode = self.pick(["constant", "edge", "reflect", "wrap"])
        first = self.pick([0, len(shape) - 2, len(shape) - 2])
        most = [min(size - 1, 3) if axis >= first else 0 for axis, size in enumerate(shape)]
        pads = [self.number(0, limit) for limit in most * 2]
        result = [size + pads[axis] + pads[len(shape) + axis] for axis, size in enumerate(shape)]
        value = self.constant(np.float32(self.pick([0, 0.5])))
        return self.op("Pad", [x, self.ints(pads), value], result, mode=mode)

    def tile(self, x, shape):
        repeats = [self.pick([1, 1, 2]) for _ in shape]
        result = np.multiply(shape, repeats)
        return self.op("Tile", [x, self.ints(repeats)], result) if shape else None

    def gather(self, x, shape):
        if not shape:
            return None
        axis = self.number(0, len(shape) - 1)
        indices = self.ints(self.rng.integers(-shape[axis], shape[axis], 4))
        return self.op("Gather", [x, indices], (*shape[:axis], 4, *shape[axis + 1 :]), axis=axis)

    def grow(self):
        layers = [self.conv] * 6 + [self.binary] * 4 + [self.unary, self.concat, self.reduce] * 2
        layers += [self.conv_transpose, self.pool, self.pool, self.resize, self.shuffle, self.pad]
        layers += [self.softmax, self.normalize, self.matmul, self.transpose, self.reshape]
        layers += [self.slice, self.tile, self.gather]
        x = self.pick([self.values[-1]] * 2 + [self.pick(self.values)])
        kept = len(self.nodes)
        result = self.pick(layers)(x, self.shapes[x])
        if result and math.prod(self.shapes[result]) <= MOST_ELEMENTS:
            self.values.append(result)
        else:
            del self.nodes[kept:]


def random_model(seed, grower=RandomGraph) -> tuple[onnx.ModelProto, dict[str, np.ndarray]]:
    """Return a model, whose outputs are its loose ends and one more tensor, and its inputs."""
    g = grower(seed)
    layers = g.number(1, 12)
    while len(g.values) <= layers:
        g.grow()
    read = {name for node in g.nodes for name in node.input}
    outputs = [v for v in g.values[1:] if v not in read] + [g.pick(g.values[1:])]

    def ports(names):
        return [helper.make_tensor_value_info(n, TensorProto.FLOAT, g.shapes[n]) for n in names]

    graph = helper.make_graph(
        g.nodes, "random", ports(g.feeds), ports(dict.fromkeys(outputs)), g.constants
    )
    opsets = [helper.make_opsetid("", 19)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=9), g.feeds
