"""Weights that many layers read are stored and packed once."""

import subprocess
import sys

import numpy as np
import onnx
import pytest

import nnkit
from support import assert_close, parse, psnr, reference

WIDTH = 192


def with_constants(model, **constants):
    for name, value in constants.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(value), name))
    return model


def recurrent(node, gates, steps, rng, width=WIDTH):
    signature = f"(float[{steps},1,{width}] x) => (float[{steps},1,1,{width}] y)"
    model = parse(signature, f"y = {node}hidden_size={width}>(x, w, r, b)")
    w, r = rng.standard_normal((2, 1, gates * width, width)) / width
    bias = rng.standard_normal((1, 2 * gates * width)) / 8
    x = rng.standard_normal((steps, 1, width), np.float32)
    return with_constants(model, w=w, r=r, b=bias), x


def repeated(layer, shape, weights, count, rng):
    """Each layer has its own bias `b` and scale `s`."""
    sizes = ",".join(map(str, shape))
    step = "a{i} = " + layer + "  m{i} = Mul(a{i}, s{i})  h{j} = Tanh(m{i})  "
    body = "".join(step.format(i=i, j=i + 1) for i in range(count))
    model = parse(f"(float[{sizes}] h0) => (float[{sizes}] h{count})", body)
    own = {f"s{i}": rng.uniform(0.9, 1.1) for i in range(count)}
    if "b{i}" in layer:
        own |= {f"b{i}": rng.standard_normal(shape[1]) / 2 for i in range(count)}
    w = rng.standard_normal(weights) / np.sqrt(np.prod(weights[1:])) / 2
    return with_constants(model, w=w, **own), rng.standard_normal(shape, np.float32)


CONV = "Conv<pads=[1,1,1,1], group=%d>(h{i}, w, b{i})"
MODELS = {
    "lstm": lambda rng: recurrent("LSTM<", 4, 16, rng),
    "gru": lambda rng: recurrent("GRU<", 3, 16, rng),
    "gru_linear": lambda rng: recurrent("GRU<linear_before_reset=1,", 3, 16, rng),
    "rnn": lambda rng: recurrent("RNN<", 1, 16, rng),
    "gemm": lambda rng: repeated("Gemm<transB=1>(h{i}, w, b{i})", (9, 256), (256, 256), 8, rng),
    "matmul": lambda rng: repeated("MatMul(h{i}, w)", (2, 3, 256), (256, 256), 8, rng),
    "conv": lambda rng: repeated(CONV % 1, (1, 72, 12, 12), (72, 72, 3, 3), 8, rng),
    "grouped": lambda rng: repeated(CONV % 2, (1, 128, 8, 8), (128, 64, 3, 3), 8, rng),
    "transposed": lambda rng: repeated(
        "ConvTranspose<pads=[1,1,1,1]>(h{i}, w, b{i})", (1, 72, 6, 6), (72, 72, 3, 3), 8, rng
    ),
}


@pytest.mark.parametrize("target", ["cpu", "k230-ideal"])
@pytest.mark.parametrize("precision", ["float32", "int8"])
@pytest.mark.parametrize("name", MODELS)
def test_shared_weights_are_stored_once(name, precision, target, rng, tmp_path):
    model, x = MODELS[name](rng)
    samples = [x] if precision == "int8" else None
    program = nnkit.compile(model, target=target, calibration=samples, precision=precision)
    path = tmp_path / "model.nnk"
    program.save(path)
    assert path.stat().st_size < 3.6 * model.ByteSize()
    program.save(path, strip=True)
    assert path.stat().st_size < (0.8 if samples else 1.2) * model.ByteSize()
    got, want = nnkit.load(path).run(x), reference(model, x)
    if samples:
        assert psnr(got[0], want[0]) > 35
    else:
        assert_close(got, want, 1e-4)


@pytest.mark.parametrize("name", ["lstm", "gemm", "conv"])
def test_the_k230_stores_shared_weights_once_too(name, rng, tmp_path):
    model, x = MODELS[name](rng)
    program = nnkit.compile(model, target="k230", calibration=[x], precision="int8")
    program.save(tmp_path / "model.nnk", strip=True)
    assert (tmp_path / "model.nnk").stat().st_size < 0.8 * model.ByteSize()


def test_a_float_layer_keeps_exact_weights_beside_quantized_ones(rng):
    model, x = MODELS["gemm"](rng)
    overrides = {"h0": {"bits": 32}}
    program = nnkit.compile(model, calibration=[x], precision="int8", overrides=overrides)
    model.graph.output.append(onnx.ValueInfoProto(name="a0"))
    got = program.simulate(x, keep=["a0"]).tensors["a0"]
    assert_close([got], reference(model, x)[1:], 1e-5)


MEASURE = """
import re, sys, numpy as np, nnkit
def peak():
    return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) << 10
x, before = np.ones((100, 1, 512), np.float32), peak()
samples = [x] if sys.argv[2] == "int8" else None
nnkit.compile(sys.argv[1], calibration=samples, precision=sys.argv[2]).run(x)
print(peak() - before)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("precision", ["float32", "int8"])
def test_memory_does_not_grow_by_the_weights_at_each_step(precision, rng, tmp_path):
    model, _ = recurrent("LSTM<", 4, 100, rng, width=512)
    onnx.save(model, tmp_path / "model.onnx")
    command = [sys.executable, "-c", MEASURE, tmp_path / "model.onnx", precision]
    grown = int(subprocess.run(command, check=True, capture_output=True).stdout)
    assert grown < 20 * model.ByteSize()  # a copy for each step is 50 times
