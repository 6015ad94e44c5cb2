"""The k230 cost model beside the speeds that the vendor publishes.

    python benchmarks/k230_fit.py [figure=value ...]

The networks are rebuilt layer for layer from their papers and configuration files, with arbitrary
weights. The published speeds are from the table in kendryte/nncase's README (u8 weights and
activations). Exits 1 if a fitted network is off by more than 15%.
"""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

import nnkit

Tensor = tuple[Any, int]  # a value of the graph, and its channels


class Network:
    """Layers on top of the graph builder, from one RGB input."""

    def __init__(self, side: int) -> None:
        self.graph = nnkit.Graph()
        self.image: Tensor = (self.graph.input("image", (1, 3, side, side), "float32"), 3)
        self._rng = np.random.default_rng(0)

    def weights(self, *shape: int) -> Any:
        return self.graph.constant(self._rng.random(shape, dtype=np.float32))

    def activate(self, x: Tensor, kind: str | None) -> Tensor:
        op = self.graph.op
        if kind == "silu":
            return op("Mul", x[0], op("Sigmoid", x[0])), x[1]
        return (op("Relu", x[0]), x[1]) if kind else x

    def conv(
        self, x: Tensor, channels: int, size: int, stride: int, kind: str | None, groups: int = 1
    ) -> Tensor:
        weights = self.weights(channels, x[1] // groups, size, size)
        window = {"strides": [stride] * 2, "pads": [(size - 1) // 2] * 4, "group": groups}
        y = self.graph.op("Conv", x[0], weights, self.weights(channels), **window)
        return self.activate((y, channels), kind)

    def max_pool(self, x: Tensor, size: int, stride: int) -> Tensor:
        window = {"kernel_shape": [size] * 2, "strides": [stride] * 2, "pads": [size // 2] * 4}
        return self.graph.op("MaxPool", x[0], **window), x[1]

    def add(self, a: Tensor, b: Tensor) -> Tensor:
        return self.graph.op("Add", a[0], b[0]), a[1]

    def concat(self, *parts: Tensor) -> Tensor:
        return self.graph.op("Concat", *(x for x, _ in parts), axis=1), sum(c for _, c in parts)

    def normalize_relu(self, x: Tensor) -> Tensor:
        statistics = (self.weights(x[1]) for _ in range(4))
        return self.activate((self.graph.op("BatchNormalization", x[0], *statistics), x[1]), "relu")

    def classify(self, x: Tensor) -> nnkit.Graph:
        pooled = self.graph.op("GlobalAveragePool", x[0]), x[1]
        self.graph.output(self.conv(pooled, 1000, 1, 1, None)[0])
        return self.graph


def resnet50_v2() -> nnkit.Graph:
    net = Network(224)
    x = net.max_pool(net.conv(net.image, 64, 7, 2, "relu"), 3, 2)
    for width, blocks, stride in ((64, 3, 1), (128, 4, 2), (256, 6, 2), (512, 3, 2)):
        for block in range(blocks):
            step, ready = (1 if block else stride), net.normalize_relu(x)
            y = net.conv(net.conv(ready, width, 1, 1, "relu"), width, 3, step, "relu")
            shortcut = x if block else net.conv(ready, 4 * width, 1, step, None)
            x = net.add(net.conv(y, 4 * width, 1, 1, None), shortcut)
    return net.classify(net.normalize_relu(x))


def mobilenet_v2() -> nnkit.Graph:
    net = Network(224)
    x = net.conv(net.image, 32, 3, 2, "relu")
    stages = (16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)
    for channels, blocks, stride in stages:
        for block in range(blocks):
            y = x if channels == 16 else net.conv(x, 6 * x[1], 1, 1, "relu")
            y = net.conv(y, y[1], 3, 1 if block else stride, "relu", groups=y[1])
            y = net.conv(y, channels, 1, 1, None)
            x = net.add(x, y) if block else y
    return net.classify(net.conv(x, 1280, 1, 1, "relu"))


def yolov8s_cls() -> nnkit.Graph:
    net = Network(224)
    x = net.conv(net.image, 32, 3, 2, "silu")
    for channels, blocks in ((64, 1), (128, 2), (256, 2), (512, 1)):
        both = net.conv(net.conv(x, channels, 3, 2, "silu"), channels, 1, 1, "silu")
        halves = net.graph.op("Split", both[0], axis=1, num_outputs=2, outputs=2)
        parts = [(half, channels // 2) for half in halves]
        for _ in range(blocks):
            y = net.conv(parts[-1], channels // 2, 3, 1, "silu")
            parts.append(net.add(parts[-1], net.conv(y, channels // 2, 3, 1, "silu")))
        x = net.conv(net.concat(*parts), channels, 1, 1, "silu")
    return net.classify(net.conv(x, 1280, 1, 1, "silu"))


def yolov5s() -> nnkit.Graph:
    net = Network(640)

    def conv(x: Tensor, channels: int, size: int = 1, stride: int = 1) -> Tensor:
        return net.conv(x, channels, size, stride, "silu")

    def c3(x: Tensor, channels: int, blocks: int = 1, *, shortcut: bool = False) -> Tensor:
        y = conv(x, channels // 2)
        for _ in range(blocks):
            z = conv(conv(y, channels // 2), channels // 2, 3)
            y = net.add(y, z) if shortcut else z
        return conv(net.concat(y, conv(x, channels // 2)), channels)

    def doubled(x: Tensor) -> Tensor:
        scales = net.graph.constant(np.array([1, 1, 2, 2], np.float32))
        return net.graph.op("Resize", x[0], None, scales), x[1]

    levels = [conv(net.image, 32, 6, 2)]
    for channels, blocks in ((64, 1), (128, 2), (256, 3), (512, 1)):
        levels.append(c3(conv(levels[-1], channels, 3, 2), channels, blocks, shortcut=True))
    pools = [conv(levels[4], 256)]
    for _ in range(3):
        pools.append(net.max_pool(pools[-1], 5, 1))
    coarse = conv(conv(net.concat(*pools), 512), 256)
    middle = conv(c3(net.concat(doubled(coarse), levels[3]), 256), 128)
    heads = [c3(net.concat(doubled(middle), levels[2]), 128)]
    for skip in (middle, coarse):
        heads.append(c3(net.concat(conv(heads[-1], skip[1], 3, 2), skip), 2 * skip[1]))
    for head in heads:
        net.graph.output(net.graph.op("Sigmoid", net.conv(head, 255, 1, 1, None)[0]))
    return net.graph


# The network, its published frames a second, and whether the target was fitted to it.
PUBLISHED: list[tuple[Callable[[], nnkit.Graph], float, bool]] = [
    (resnet50_v2, 86.17, True),
    (mobilenet_v2, 600.24, True),
    (yolov8s_cls, 130.5, False),
    (yolov5s, 23.645, False),
]


def main(settings: list[str]) -> int:
    figures: dict[str, Any] = {k: int(float(v)) for k, v in (s.split("=") for s in settings)}
    target = dataclasses.replace(nnkit.Target.get("k230"), **figures)
    missed = False
    print(f"{'':14}{'GMAC':>6}{'published':>11}{'estimated':>11}{'error':>8}")
    for build, published, fitted in PUBLISHED:
        program = nnkit.compile(build(), target=target, precision="int8")
        fps, gmac = program.estimate().fps, sum(layer.macs for layer in program.layers) / 1e9
        error = fps / published - 1
        missed |= fitted and abs(error) > 0.15
        note = "fitted" if fitted else "not fitted"
        print(f"{build.__name__:14}{gmac:6.2f}{published:11.1f}{fps:11.1f}{error:+8.0%}  {note}")
    return int(missed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
