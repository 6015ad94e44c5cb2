"""Small seeded models and samples for the tests of quantization."""

from __future__ import annotations

import numpy as np
import onnx
from onnx import numpy_helper

from support import parse, psnr, reference

PLAIN = {"ranges": "minmax", "rounding": "nearest", "equalize": False}
SAME = "<pads = [1, 1, 1, 1]>"


def net(signature: str, body: str, **constants: np.ndarray) -> onnx.ModelProto:
    """Return a model in ONNX's text form, whose node that makes `y` is named "y_node"."""
    model = parse(signature, body)
    for name, value in constants.items():
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype.kind == "f" else array
        model.graph.initializer.append(numpy_helper.from_array(array, name))
    for node in model.graph.node:
        node.name = f"{node.output[0]}_node"
    return model


def kernel(rng: np.random.Generator, *shape: int) -> np.ndarray:
    """Return weights that keep the size of their input."""
    return rng.normal(0, np.prod(shape[1:]) ** -0.5, shape)


def pictures(rng: np.random.Generator, count: int, shape=(1, 3, 24, 32)) -> list[np.ndarray]:
    """Return smooth waves with a little noise, from 0 to 1: neighbours are alike, as in photos."""
    rows, columns = np.indices(shape[-2:])
    waves = rng.uniform(-0.4, 0.4, (count, 3, *shape[:-2], 1, 1))
    return [
        (0.45 + 0.45 * np.sin(a * rows + b * columns + 10 * c) + 0.1 * rng.random(shape)).astype(
            "f"
        )
        for a, b, c in waves
    ]


def three_layers(rng: np.random.Generator, uneven: float = 1.0) -> onnx.ModelProto:
    """Return a chain whose tensor `a` has one channel `uneven` times as large as the rest."""
    first, second = kernel(rng, 8, 3, 3, 3), kernel(rng, 8, 8, 3, 3)
    first[0] = np.abs(first[0]) * uneven
    second[:, 0] /= uneven
    return net(
        "(float[1,3,24,32] x) => (float[1,3,24,32] y)",
        f"""a0 = Conv {SAME} (x, w1, b1)  a = Relu(a0)
            b0 = Conv {SAME} (a, w2)  b = PRelu(b0, slope)
            y = Conv {SAME} (b, w3)""",
        w1=first,
        b1=rng.normal(0, 0.1, 8),
        w2=second,
        slope=rng.uniform(0.1, 0.5, (8, 1, 1)),
        w3=kernel(rng, 3, 8, 3, 3),
    )


def closeness(program, model: onnx.ModelProto, samples: list[np.ndarray]) -> float:
    """Return the PSNR of the worst output against onnxruntime, over all the samples together."""
    got = zip(*(program.run(x) for x in samples), strict=True)
    want = zip(*(reference(model, x) for x in samples), strict=True)
    return min(psnr(np.stack(a), np.stack(b)) for a, b in zip(got, want, strict=True))


def inner(model: onnx.ModelProto, x: np.ndarray, *names: str) -> list[np.ndarray]:
    """Return tensors from inside a model, as onnxruntime computes them."""
    opened = onnx.ModelProto()
    opened.CopyFrom(model)
    del opened.graph.output[:]
    opened.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    return reference(opened, x)
