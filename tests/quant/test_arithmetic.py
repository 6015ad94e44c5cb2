"""docs/arithmetic.md, written again in NumPy: a quantized program must give the same bits."""

from dataclasses import dataclass

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from onnx import numpy_helper

import nnkit
from nets import PLAIN, SAME, kernel, net, pictures
from support import assert_close, parse, reference

F = np.float32


@dataclass(frozen=True)
class Grid:
    scale: F
    zero_point: int
    least: int
    most: int

    @staticmethod
    def of(entry):
        low, high = entry.range
        if entry.bits == 16:
            return Grid(F(high / 32767), 0, -32768, 32767)
        scale = F((high - low) / 255)
        return Grid(scale, round(-low / scale), 0, 255)

    def steps(self, value):
        """Round and saturate a count of steps; the result counts from the zero point."""
        stored = np.clip(np.rint(value).astype(np.int64) + self.zero_point, self.least, self.most)
        return stored - self.zero_point

    def store(self, real):
        return self.steps(real * (F(1) / self.scale))

    def real(self, steps):
        return steps.astype(F) * self.scale


def convolve(x, x_grid, weights, bias, out_scale=1.0, weight_bits=8):
    """Return `value` for a convolution that keeps the size of its input."""
    most = 2 ** (weight_bits - 1) - 1
    scales = (np.abs(weights).max(axis=(1, 2, 3)).astype(np.float64) / most).astype(F)
    wholes = np.rint(weights / scales[:, None, None, None]).astype(np.int64)
    pad = weights.shape[-1] // 2
    padded = np.pad(x, [(0, 0), (0, 0), (pad, pad), (pad, pad)])
    patches = sliding_window_view(padded, weights.shape[2:], axis=(2, 3))
    sum_scales = (float(x_grid.scale) * scales.astype(np.float64))[:, None, None]
    sums = np.einsum("nchwij,mcij->nmhw", patches, wholes)
    sums += np.rint(bias[:, None, None] / sum_scales).astype(np.int64)
    return sums.astype(F) * (sum_scales / float(out_scale)).astype(F)


@pytest.mark.parametrize("target", ["cpu", "k230-ideal"])
@pytest.mark.parametrize(("precision", "weight_bits"), [("int8", 8), ("int16", 8), ("int8", 16)])
def test_a_residual_gated_block_has_the_documented_bits(precision, weight_bits, target, rng):
    model = net(
        "(float[1,3,24,32] x) => (float[] y)",
        f"""a0 = Conv {SAME} (x, w1, b1)  a = Relu(a0)
            b0 = Conv {SAME} (a, w2, b2)  b1_ = PRelu(b0, slope)  b = Add(b1_, a)
            mean = GlobalAveragePool(b)  g0 = Conv(mean, w3, b3)  gate = Abs(g0)
            top = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (b)
            low = AveragePool <kernel_shape = [2, 2], strides = [2, 2]> (b)
            c0 = Mul(top, gate)  c = Max(c0, low)
            y = Conv {SAME} (c, w4, b4)""",
        w1=kernel(rng, 19, 3, 3, 3),
        w2=kernel(rng, 19, 19, 3, 3),
        w3=kernel(rng, 19, 19, 1, 1),
        w4=kernel(rng, 5, 19, 3, 3),
        slope=rng.uniform(0.1, 0.5, (19, 1, 1)),
        **{f"b{i}": rng.normal(0, 0.1, size) for i, size in enumerate((19, 19, 19, 5), 1)},
    )
    k = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    *samples, x = pictures(rng, 3)
    x = F(1.3) * x - F(0.1)  # so that some values saturate
    program = nnkit.compile(
        model,
        calibration=samples,
        precision=precision,
        target=target,
        overrides={"b": {"weight_bits": weight_bits}},
        **PLAIN,
    )
    grid = {name: Grid.of(entry) for name, entry in program.scheme.items() if entry.range}
    assert set(grid) == {"x", "a", "b", "mean", "c"}

    a = convolve(grid["x"].store(x), grid["x"], k["w1"], k["b1"], grid["a"].scale)
    a = np.maximum(grid["a"].steps(a), 0)
    b = convolve(a, grid["a"], k["w2"], k["b2"], weight_bits=weight_bits)
    b = grid["b"].store(np.where(b < 0, b * k["slope"], b) + grid["a"].real(a))
    mean = (b.mean(axis=(2, 3), keepdims=True) * float(grid["b"].scale)).astype(F)
    gate = np.abs(convolve(grid["mean"].store(mean), grid["mean"], k["w3"], k["b3"]))
    blocks = b.reshape(1, 19, 12, 2, 16, 2)
    top = grid["b"].real(blocks.max(axis=(3, 5)))
    low = blocks.sum(axis=(3, 5)).astype(F) * (grid["b"].scale / F(4))
    c = grid["c"].store(np.maximum(top * gate, low))
    y = convolve(c, grid["c"], k["w4"], k["b4"])
    np.testing.assert_array_equal(program.simulate(x).outputs[0], y)


def test_a_product_of_activations_has_the_documented_bits(rng):
    model = net("(float[2,7,300] a, float[2,300,5] b) => (float[] y)", "y = MatMul(a, b)")
    a, b = rng.normal(1, 1, (2, 7, 300)).astype(F), rng.random((2, 300, 5), F) - F(0.1)
    program = nnkit.compile(model, calibration=[(a, b)], precision="int8", **PLAIN)
    left, right = (Grid.of(program.scheme[name]) for name in "ab")
    sums = left.store(a) @ right.store(b)
    want = sums.astype(F) * F(float(left.scale) * float(right.scale))
    np.testing.assert_array_equal(program.run((a, b))[0], want)


def test_min_max_grids_are_those_of_the_samples(rng):
    model = net("(float[1000] x) => (float[] y)", "y = Abs(x)")
    samples = [rng.normal(1, 1, 1000).astype(F) for _ in range(3)]
    program = nnkit.compile(model, calibration=samples, precision="int8", **PLAIN)
    low, high = float(np.min(samples)), float(np.max(samples))
    grid = Grid.of(program.scheme["x"])
    assert (grid.scale, grid.zero_point) == (F((high - low) / 255), round(-low / grid.scale))


@pytest.mark.parametrize(
    "body",
    [
        "s = Sigmoid(x)  y = Mul(x, s)",
        "n = Neg(x)  s = Sigmoid(n)  m = Mul(s, n)  a = Abs(x)  k = Mul(a, m)  y = Add(k, n)",
        "s = Sigmoid(x)  m = Mul(x, s)  y = Add(m, s)",
        "n = Neg(x)  s = Sigmoid(n)  y = Mul(x, s)",
    ],
)
def test_a_sigmoid_gate_is_right_whatever_else_reads_its_parts(body):
    model = parse("(float[203] x) => (float[203] y)", body)
    x = np.linspace(-12, 12, 203, dtype=F)
    assert_close(nnkit.compile(model).run(x), reference(model, x), 1e-6)
