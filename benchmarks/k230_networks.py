"""The networks that the K230's vendor has timed, rebuilt from their published layouts.

The YOLO families have the operators of ultralytics' ONNX exports, whole heads included. The
weights are arbitrary.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

import nnkit


class Tensor(NamedTuple):
    value: Any
    channels: int
    side: int


class Network:
    """Layers on top of the graph builder, from one square RGB input."""

    def __init__(self, side: int, classes: int) -> None:
        self.graph = nnkit.Graph()
        self.op: Callable[..., Any] = self.graph.op
        self.image = Tensor(self.graph.input("image", (1, 3, side, side), "float32"), 3, side)
        self.classes = classes
        self._rng = np.random.default_rng(0)

    def weights(self, *shape: int) -> Any:
        uniform = self._rng.random(shape, dtype=np.float32) - np.float32(0.5)
        return self.graph.constant(uniform * np.float32(4 / math.sqrt(math.prod(shape[1:]))))

    def number(self, value: float) -> Any:
        return self.graph.constant(np.array(value, np.float32))

    def whole(self, *values: int) -> Any:
        return self.graph.constant(np.array(values, np.int64))

    def conv(
        self,
        x: Tensor,
        channels: int,
        size: int = 1,
        stride: int = 1,
        then: str | None = "SiLU",
        groups: int = 1,
    ) -> Tensor:
        weights = self.weights(channels, x.channels // groups, size, size)
        window = {"strides": [stride] * 2, "pads": [(size - 1) // 2] * 4, "group": groups}
        y = self.op("Conv", x.value, weights, self.weights(channels), **window)
        if then == "SiLU":
            y = self.op("Mul", y, self.op("Sigmoid", y))
        elif then:
            y = self.op(then, y)
        return Tensor(y, channels, -(-x.side // stride))

    def max_pool(self, x: Tensor, size: int, stride: int) -> Tensor:
        window = {"kernel_shape": [size] * 2, "strides": [stride] * 2, "pads": [size // 2] * 4}
        return Tensor(self.op("MaxPool", x.value, **window), x.channels, -(-x.side // stride))

    def add(self, a: Tensor, b: Tensor) -> Tensor:
        return a._replace(value=self.op("Add", a.value, b.value))

    def concat(self, *parts: Tensor) -> Tensor:
        joined = self.op("Concat", *(x.value for x in parts), axis=1)
        return Tensor(joined, sum(x.channels for x in parts), parts[0].side)

    def split(self, value: Any, axis: int, *sizes: int) -> Any:
        return self.op("Split", value, self.whole(*sizes), axis=axis, outputs=len(sizes))

    def halves(self, x: Tensor) -> list[Tensor]:
        half = x.channels // 2
        return [Tensor(part, half, x.side) for part in self.split(x.value, 1, half, half)]

    def reshape(self, value: Any, *shape: int) -> Any:
        return self.op("Reshape", value, self.whole(*shape))

    def doubled(self, x: Tensor) -> Tensor:
        scales = self.graph.constant(np.array([1, 1, 2, 2], np.float32))
        nearest = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        return Tensor(self.op("Resize", x.value, None, scales, **nearest), x.channels, 2 * x.side)

    def logits(self, x: Tensor) -> Any:
        pooled = self.op("Flatten", self.op("GlobalAveragePool", x.value))
        weights = self.weights(self.classes, x.channels)
        return self.op("Gemm", pooled, weights, self.weights(self.classes), transB=1)

    def finish(self, *outputs: Any) -> nnkit.Graph:
        for value in outputs:
            self.graph.output(value)
        return self.graph


def resnet50_v2(net: Network) -> nnkit.Graph:
    def normalized(x: Tensor) -> Tensor:
        ones = net.graph.constant(np.ones(x.channels, np.float32))
        scale, shift, mean = (net.weights(x.channels) for _ in range(3))
        y = net.op("BatchNormalization", x.value, scale, shift, mean, ones)
        return x._replace(value=net.op("Relu", y))

    x = net.max_pool(net.conv(net.image, 64, 7, 2, "Relu"), 3, 2)
    for width, blocks, stride in ((64, 3, 1), (128, 4, 2), (256, 6, 2), (512, 3, 2)):
        for block in range(blocks):
            step, ready = (1 if block else stride), normalized(x)
            y = net.conv(net.conv(ready, width, 1, 1, "Relu"), width, 3, step, "Relu")
            shortcut = x if block else net.conv(ready, 4 * width, 1, step, None)
            x = net.add(net.conv(y, 4 * width, then=None), shortcut)
    return net.finish(net.logits(normalized(x)))


def mobilenet_v2(net: Network) -> nnkit.Graph:
    x = net.conv(net.image, 32, 3, 2, "Relu")
    stages = (16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)
    for channels, blocks, stride in stages:
        for block in range(blocks):
            y = x if channels == 16 else net.conv(x, 6 * x.channels, then="Relu")
            y = net.conv(y, y.channels, 3, 1 if block else stride, "Relu", groups=y.channels)
            y = net.conv(y, channels, then=None)
            x = net.add(x, y) if block else y
    return net.finish(net.logits(net.conv(x, 1280, then="Relu")))


# ---- The blocks of YOLO


def bottleneck(net: Network, x: Tensor, size: int, hidden: int, shortcut: bool) -> Tensor:
    y = net.conv(net.conv(x, hidden, size), x.channels, 3)
    return net.add(x, y) if shortcut else y


def c3(
    net: Network, x: Tensor, channels: int, blocks: int, shortcut: bool, size: int = 1
) -> Tensor:
    y = net.conv(x, channels // 2)
    for _ in range(blocks):
        y = bottleneck(net, y, size, y.channels, shortcut)
    return net.conv(net.concat(y, net.conv(x, channels // 2)), channels)


def c2f(
    net: Network,
    x: Tensor,
    channels: int,
    hidden: int,
    blocks: Sequence[Callable[[Tensor], Tensor]],
) -> Tensor:
    parts = net.halves(net.conv(x, 2 * hidden))
    for block in blocks:
        parts.append(block(parts[-1]))
    return net.conv(net.concat(*parts), channels)


def sppf(net: Network, x: Tensor) -> Tensor:
    pools = [net.conv(x, x.channels // 2)]
    for _ in range(3):
        pools.append(net.max_pool(pools[-1], 5, 1))
    return net.conv(net.concat(*pools), x.channels)


def attention(net: Network, x: Tensor) -> Tensor:
    op, heads = net.op, x.channels // 64
    mixed = net.reshape(net.conv(x, 2 * x.channels, then=None).value, 1, heads, 128, -1)
    query, key, value = net.split(mixed, 2, 32, 32, 64)
    scores = op("MatMul", op("Transpose", query, perm=[0, 1, 3, 2]), key)
    shares = op("Softmax", op("Mul", scores, net.number(32**-0.5)), axis=-1)
    attended = op("MatMul", value, op("Transpose", shares, perm=[0, 1, 3, 2]))
    y, plain = (
        x._replace(value=net.reshape(each, 1, -1, x.side, x.side)) for each in (attended, value)
    )
    positions = net.conv(plain, x.channels, 3, then=None, groups=x.channels)
    return net.conv(net.add(y, positions), x.channels, then=None)


def c2psa(net: Network, x: Tensor, blocks: int) -> Tensor:
    kept, y = net.halves(net.conv(x, x.channels))
    for _ in range(blocks):
        y = net.add(y, attention(net, y))
        y = net.add(y, net.conv(net.conv(y, 2 * y.channels), y.channels, then=None))
    return net.conv(net.concat(kept, y), x.channels)


# ---- YOLOv5

MASKS = 32
SCALES = {"n": (0.33, 0.25), "s": (0.33, 0.5), "m": (0.67, 0.75), "l": (1.0, 1.0)}  # depth, width


def anchor_head(net: Network, x: Tensor, masks: int) -> Any:
    op, values = net.op, 5 + net.classes + masks
    y = net.reshape(net.conv(x, 3 * values, then=None).value, 1, 3, values, x.side, x.side)
    y = op("Transpose", y, perm=[0, 1, 3, 4, 2])
    if masks:
        *parts, mask = net.split(y, 4, 2, 2, net.classes + 1, masks)
        centre, size, *rest = [*(op("Sigmoid", part) for part in parts), mask]
    else:
        centre, size, *rest = net.split(op("Sigmoid", y), 4, 2, 2, net.classes + 1)
    grid, anchors = (net.weights(1, 3, x.side, x.side, 2) for _ in range(2))
    centre = op("Mul", op("Add", op("Mul", centre, net.number(2)), grid), net.number(8))
    size = op("Mul", op("Pow", op("Mul", size, net.number(2)), net.number(2)), anchors)
    return net.reshape(op("Concat", centre, size, *rest, axis=4), 1, -1, values)


def yolov5(net: Network, scale: str, task: str) -> nnkit.Graph:
    depth, width = SCALES[scale]
    unit, few = int(64 * width), round(3 * depth)
    levels = [net.conv(net.image, unit, 6, 2)]
    for times, blocks in ((2, 3), (4, 6), (8, 9), (16, 3)):
        x = net.conv(levels[-1], times * unit, 3, 2)
        levels.append(c3(net, x, x.channels, round(blocks * depth), True))
    if task == "cls":
        return net.finish(net.logits(net.conv(levels[4], 1280)))
    coarse = net.conv(sppf(net, levels[4]), 8 * unit)
    middle = c3(net, net.concat(net.doubled(coarse), levels[3]), 8 * unit, few, False)
    middle = net.conv(middle, 4 * unit)
    heads = [c3(net, net.concat(net.doubled(middle), levels[2]), 4 * unit, few, False)]
    for skip in (middle, coarse):
        x = net.concat(net.conv(heads[-1], skip.channels, 3, 2), skip)
        heads.append(c3(net, x, x.channels, few, False))
    if task == "maps":  # a detector that leaves decoding its boxes to the application
        return net.finish(*(net.conv(x, 3 * net.classes + 15, then="Sigmoid").value for x in heads))
    masks = MASKS if task == "seg" else 0
    found = net.op("Concat", *(anchor_head(net, x, masks) for x in heads), axis=1)
    if not masks:
        return net.finish(found)
    x = net.doubled(net.conv(heads[0], 4 * unit, 3))
    return net.finish(found, net.conv(net.conv(x, 4 * unit, 3), masks).value)


# ---- YOLOv8 and YOLO11


def branch(net: Network, x: Tensor, hidden: int, channels: int, separable: bool = False) -> Tensor:
    for _ in range(2):
        if separable:
            x = net.conv(net.conv(x, x.channels, 3, groups=x.channels), hidden)
        else:
            x = net.conv(x, hidden, 3)
    return net.conv(x, channels, then=None)


def in_a_row(net: Network, levels: Sequence[Tensor]) -> Any:
    return net.op("Concat", *(net.reshape(x.value, 1, x.channels, -1) for x in levels), axis=2)


def upright_boxes(net: Network, near: Any, far: Any, cells: int) -> Any:
    op, points = net.op, net.weights(1, 2, cells)
    low, high = op("Sub", points, near), op("Add", points, far)
    centre = op("Div", op("Add", low, high), net.number(2))
    return op("Concat", centre, op("Sub", high, low), axis=1)


def turned_boxes(net: Network, near: Any, far: Any, angle: Any, cells: int) -> Any:
    op = net.op
    cos, sin = op("Cos", angle), op("Sin", angle)
    u, v = net.split(op("Div", op("Sub", far, near), net.number(2)), 1, 1, 1)
    x = op("Sub", op("Mul", u, cos), op("Mul", v, sin))
    y = op("Add", op("Mul", u, sin), op("Mul", v, cos))
    centre = op("Add", op("Concat", x, y, axis=1), net.weights(1, 2, cells))
    return op("Concat", centre, op("Add", near, far), axis=1)


def keypoints(net: Network, raw: Any, cells: int) -> Any:
    op, points = net.op, net.reshape(raw, 1, 17, 3, cells)
    place, seen = (
        op("Slice", points, net.whole(begin), net.whole(end), net.whole(2))
        for begin, end in ((0, 2), (2, 3))
    )
    place = op("Add", op("Mul", place, net.number(2)), net.weights(2, cells))
    place = op("Mul", place, net.weights(1, cells))
    return net.reshape(op("Concat", place, op("Sigmoid", seen), axis=2), 1, 51, cells)


def prototypes(net: Network, x: Tensor) -> Any:
    y = net.conv(x, x.channels, 3)
    weights, bias = net.weights(x.channels, x.channels, 2, 2), net.weights(x.channels)
    larger = net.op("ConvTranspose", y.value, weights, bias, strides=[2, 2])
    return net.conv(net.conv(Tensor(larger, x.channels, 2 * x.side), x.channels, 3), MASKS).value


def free_head(net: Network, heads: Sequence[Tensor], task: str, separable: bool) -> nnkit.Graph:
    """The head without anchors, which gives each side of a box as a distribution over 16 bins."""
    op, finest, cells = net.op, heads[0].channels, sum(x.side**2 for x in heads)
    for_boxes, for_classes = max(64, finest // 4), max(finest, min(net.classes, 100))
    levels = [
        net.concat(
            branch(net, x, for_boxes, 64), branch(net, x, for_classes, net.classes, separable)
        )
        for x in heads
    ]
    bins, scores = net.split(in_a_row(net, levels), 1, 64, net.classes)
    bins = op("Transpose", net.reshape(bins, 1, 4, 16, cells), perm=[0, 2, 1, 3])
    sides = op("Conv", op("Softmax", bins, axis=1), net.weights(1, 16, 1, 1))
    near, far = net.split(net.reshape(sides, 1, 4, cells), 1, 2, 2)
    extra = []
    if count := {"seg": MASKS, "pose": 51, "obb": 1}.get(task):
        extra = [in_a_row(net, [branch(net, x, max(finest // 4, count), count) for x in heads])]
    if task == "pose":
        extra = [keypoints(net, extra[0], cells)]
    if task == "obb":
        turns = op("Sub", op("Sigmoid", extra[0]), net.number(0.25))
        extra = [op("Mul", turns, net.number(math.pi))]
        boxes = turned_boxes(net, near, far, extra[0], cells)
    else:
        boxes = upright_boxes(net, near, far, cells)
    boxes = op("Mul", boxes, net.weights(1, cells))
    found = op("Concat", boxes, op("Sigmoid", scores), *extra, axis=1)
    return net.finish(found, *([prototypes(net, heads[0])] if task == "seg" else []))


def pyramid(
    net: Network, levels: Sequence[Tensor], finest: int, mix: Callable[[Tensor, int, bool], Tensor]
) -> list[Tensor]:
    """The neck. `mix` takes a tensor, the channels to give, and whether it is the last."""
    fine, middle, coarse = levels
    middle = mix(net.concat(net.doubled(coarse), middle), middle.channels, False)
    heads = [mix(net.concat(net.doubled(middle), fine), finest, False)]
    for skip in (middle, coarse):
        x = net.concat(net.conv(heads[-1], heads[-1].channels, 3, 2), skip)
        heads.append(mix(x, skip.channels, skip is coarse))
    return heads


def probabilities(net: Network, x: Tensor) -> nnkit.Graph:
    return net.finish(net.op("Softmax", net.logits(net.conv(x, 1280)), axis=1))


def yolov8(net: Network, scale: str, task: str) -> nnkit.Graph:
    depth, width = SCALES[scale]
    most = 1024 if task == "cls" else {"m": 768, "l": 512}.get(scale, 1024)

    def mix(x: Tensor, channels: int, blocks: int = 3, shortcut: bool = False) -> Tensor:
        def block(y: Tensor) -> Tensor:
            return bottleneck(net, y, 3, y.channels, shortcut)

        return c2f(net, x, channels, channels // 2, [block] * round(blocks * depth))

    levels = [net.conv(net.image, int(64 * width), 3, 2)]
    for channels, blocks in ((128, 3), (256, 6), (512, 6), (most, 3)):
        x = net.conv(levels[-1], int(channels * width), 3, 2)
        levels.append(mix(x, x.channels, blocks, shortcut=True))
    if task == "cls":
        return probabilities(net, levels[4])
    levels[4] = sppf(net, levels[4])
    heads = pyramid(net, levels[2:], int(256 * width), lambda x, channels, _: mix(x, channels))
    return free_head(net, heads, task, separable=False)


def yolo11(net: Network, scale: str, task: str) -> nnkit.Graph:
    is_large = scale in "ml"
    width, most = (1.0, 512) if is_large else (SCALES[scale][1], 1024)
    blocks = 2 if scale == "l" else 1

    def mix(x: Tensor, channels: int, nested: bool, share: int = 2) -> Tensor:
        def block(y: Tensor) -> Tensor:
            if nested or is_large:
                return c3(net, y, y.channels, 2, True, size=3)
            return bottleneck(net, y, 3, y.channels // 2, True)

        return c2f(net, x, channels, channels // share, [block] * blocks)

    levels = [net.conv(net.image, int(64 * width), 3, 2)]
    for narrow, wide in ((128, 256), (256, 512), (512, 512), (most, most)):
        x = net.conv(levels[-1], int(narrow * width), 3, 2)
        levels.append(mix(x, int(wide * width), narrow == wide, 2 * wide // narrow))
    if task == "cls":
        return probabilities(net, c2psa(net, levels[4], blocks))
    levels[4] = c2psa(net, sppf(net, levels[4]), blocks)
    return free_head(net, pyramid(net, levels[2:], int(256 * width), mix), task, separable=True)


def build(model: str, task: str, side: int, classes: int) -> nnkit.Graph:
    """Return a network by its published name, such as "yolov8n" and "det"."""
    net = Network(side, classes)
    if plain := {"resnet50v2": resnet50_v2, "mobilenetv2": mobilenet_v2}.get(model):
        return plain(net)
    family = {"yolov5": yolov5, "yolov8": yolov8, "yolo11": yolo11}[model[:-1]]
    return family(net, model[-1], task)
