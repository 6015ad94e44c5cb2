"""A program for the K230 gives what its kmodel gives on nncase's simulator, for random networks."""

import numpy as np
import pytest

import nnkit
from nets import PLAIN, SAME, kernel, net, pictures
from support import psnr, reference

SEEDS = [*range(6), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(6, 40))]
SETTINGS = [{"precision": "int8"}, {"precision": "int16"}, {"min_psnr": 50}]


class Network:
    """Layers as image models have them. Each method is one kind, from x to its result."""

    def __init__(self, seed):
        self.random, self.graph = np.random.default_rng(seed), nnkit.Graph()
        self.op = self.graph.op

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def noise(self, spread, *shape):
        return self.graph.constant(np.float32(self.random.normal(0, spread, shape)))

    def conv(self, x, outputs=None, size=1, group=1, **window):
        outputs, depth = outputs or x.shape[1], x.shape[1] // group
        weights = self.noise(1.3 / size / depth**0.5, outputs, depth, size, size)
        pads = [size // 2 * window.get("dilations", [1])[0]] * 4
        return self.op(
            "Conv", x, weights, self.noise(0.2, outputs), group=group, pads=pads, **window
        )

    def layer(self, x):
        window = self.pick({}, {}, {"strides": [2, 2]}, {"dilations": [2, 2]})
        return self.conv(x, self.pick(4, 8, 28), self.pick(1, 3, 3, 5, 7), **window)

    def grouped(self, x):
        window = self.pick({}, {}, {"strides": [2, 2]})
        return self.conv(x, None, self.pick(3, 5), self.pick(2, x.shape[1]), **window)

    def activation(self, x):
        kind = self.pick("Relu", "LeakyRelu", "Sigmoid", "HardSwish", "HardSigmoid", "Abs")
        return self.op(kind, x)

    def normalized(self, x):
        x = self.op(self.pick("Relu", "HardSigmoid"), self.conv(x))
        return self.by_channel(self.by_channel(x))

    def silu(self, x):
        return self.op("Mul", x, self.op("Sigmoid", x))

    def by_channel(self, x):
        return self.op(self.pick("PRelu", "Mul", "Add", "Sub"), x, self.noise(1, x.shape[1], 1, 1))

    def residual(self, x):
        return self.op(self.pick("Add", "Sub", "Mul"), x, self.conv(x, size=3))

    def joined(self, x):
        return self.conv(self.op("Concat", x, self.activation(self.conv(x)), axis=1), 8)

    def gated(self, x):
        means = self.op(self.pick("GlobalAveragePool", "GlobalMaxPool"), x)
        gate = self.conv(self.op("Relu", self.conv(means, 4)), x.shape[1])
        return self.op("Mul", x, self.op("Sigmoid", gate))

    def pooled(self, x):
        kind, window = self.pick("MaxPool", "AveragePool"), {"kernel_shape": [3, 3]}
        halving = {"kernel_shape": [2, 2], "strides": [2, 2]}
        return self.op(kind, x, **self.pick(halving, {**window, "pads": [1] * 4}))

    def resized(self, x):
        scales = self.graph.constant(np.float32([1, 1, 2, 2]))
        return self.op("Resize", x, None, scales, mode=self.pick("nearest", "linear"))

    def unpooled(self, x):
        if self.pick(True, False):
            return self.op("DepthToSpace", self.conv(x, 16), blocksize=2, mode="CRD")
        size = self.pick(2, 4)
        weights, pads = self.noise(0.3, x.shape[1], 4, size, size), [size // 2 - 1] * 4
        return self.op("ConvTranspose", x, weights, strides=[2, 2], pads=pads)

    def on_cpu(self, x):
        return self.op("Softmax", x, axis=1) if self.pick(True, False) else self.op("Sin", x)

    def build(self, shape):
        x = self.layer(self.graph.input("x", shape))
        keeping = ["activation", "silu", "by_channel", "normalized", "residual", "joined", "gated"]
        for _ in range(5):
            shrinking = ["layer", "layer", "grouped", "pooled", "on_cpu"] * (min(x.shape[2:]) > 4)
            growing = ["resized", "unpooled"] * (max(x.shape[2:]) < 24)
            x = getattr(self, self.pick(*keeping, *shrinking, *growing))(x)
        self.graph.output(self.conv(x, 3))
        return self.graph


def agreement(model, x, **settings):
    """Return the PSNR of the program against the kmodel, which must be quantized and usable."""
    (ours,) = nnkit.compile(model, target="k230", **settings).run(x)
    (theirs,) = nnkit.build_kmodel(model, verify=False, **settings).simulate(x)
    assert 20 < psnr(theirs, nnkit.compile(model).run(x)[0]) < 90
    return psnr(ours, theirs)


@pytest.mark.parametrize("seed", SEEDS)
def test_program_gives_the_kmodels_values(real, seed):
    network, shape = Network(seed), (1, 3, 18, 20)
    graph = network.build(shape)
    x, *samples = np.float32(network.random.uniform(-1, 1, (5, *shape)))
    assert agreement(graph, x, calibration=samples, **SETTINGS[seed % len(SETTINGS)]) > 70


def test_attention_gives_the_kmodels_values(real, rng):
    body = """a = Conv(x, w)  q = Reshape(a, heads)  k = Transpose<perm=[0,1,3,2]>(q)
    scores = MatMul(q, k)  y = MatMul(scores, q)"""
    constants = {"w": kernel(rng, 4, 3, 1, 1), "heads": np.array([1, 2, 2, 64])}
    model = net("(float[1,3,8,8] x) => (float[] y)", body, **constants)
    x, *samples = rng.random((4, 1, 3, 8, 8), np.float32)
    assert agreement(model, x, calibration=samples, precision="int8") > 90


def test_one_resized_pixel_gives_the_kmodels_values(real, rng):
    body = """m = GlobalAveragePool(x)  a = Conv(m, w)
    r = Resize<mode="linear", coordinate_transformation_mode="align_corners">(a, , , sizes)
    c = Concat<axis=1>(r, x)  y = Conv(c, u)"""
    constants = {
        "w": kernel(rng, 4, 3, 1, 1),
        "u": kernel(rng, 4, 7, 1, 1),
        "sizes": np.array([1, 4, 9, 9]),
    }
    model = net("(float[1,3,9,9] x) => (float[] y)", body, **constants)
    x, *samples = rng.random((4, 1, 3, 9, 9), np.float32)
    assert agreement(model, x, calibration=samples, precision="int8") > 90


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(x, marks=pytest.mark.slow) for x in range(1, 12))]
)
def test_transposed_convolutions_give_the_kmodels_values(real, seed):
    network = Network(seed)
    sides = (
        (16, 16) if seed == 0 else (network.pick(3, 5, 7, 12, 16), network.pick(7, 8, 14, 16, 32))
    )
    x = network.graph.input("x", (1, 8, *sides))
    windows = [(4, 2, [1] * 4, 0), (3, 2, [1] * 4, 1), (2, 2, [0] * 4, 1), (2, 2, [0] * 4, 0)]
    for _ in range(5):
        size, stride = network.pick(3, 4, 5), network.pick(1, 2, 3)
        pads = network.pick([1] * 4, [2] * 4, [*map(int, network.random.integers(0, 3, 4))])
        windows.append((size, stride, pads, int(network.random.integers(stride))))
    for size, stride, pads, extra in windows:
        weights = network.noise(0.3, 8, 4, size, size)
        window = {"strides": [stride] * 2, "pads": pads, "output_padding": [extra] * 2}
        network.graph.output(network.op("ConvTranspose", x, weights, **window))
    x, *samples = np.float32(network.random.uniform(-1, 1, (4, *x.shape)))
    settings = {"calibration": samples, "precision": "int8"}
    ours = nnkit.compile(network.graph, target="k230", **settings).run(x)
    theirs = nnkit.build_kmodel(network.graph, verify=False, **settings).simulate(x)
    assert [w for w, a, b in zip(windows, ours, theirs, strict=True) if psnr(a, b) < 70] == []


@pytest.mark.parametrize("precision", ["int8", pytest.param("int16", marks=pytest.mark.slow)])
def test_a_transposed_convolution_after_a_layer_is_right_and_on_the_kpu(real, rng, precision):
    body = "a = Conv(x, u)  b = Relu(a)  y = ConvTranspose<strides=[2,2], pads=[1,1,1,1]>(b, w)"
    weights = {"u": kernel(rng, 8, 3, 1, 1), "w": kernel(rng, 8, 4, 4, 4)}
    model = net("(float[1,3,32,32] x) => (float[] y)", body, **weights)
    x = rng.random((1, 3, 32, 32), np.float32)
    settings = {"calibration": [x], "precision": precision}
    kmodel = nnkit.build_kmodel(model, verify=False, **settings)
    (got,) = kmodel.simulate(x)
    assert psnr(got[..., -1], reference(model, x)[0][..., -1]) > 35
    assert psnr(got, nnkit.compile(model, target="k230", **settings).run(x)[0]) > 70
    assert all(layer.engine != "host" for layer in kmodel.estimate().layers)


@pytest.mark.parametrize("bits", [8, pytest.param(16, marks=pytest.mark.slow)])
def test_a_transposed_convolution_gets_wide_weights_where_it_needs_them(real, rng, bits):
    """Large weights on a dead channel leave the others few of 256 steps."""
    first, second = kernel(rng, 8, 3, 1, 1), kernel(rng, 8, 4, 4, 4)
    first[0] = 0
    second[0] *= 40
    body = "a = Conv(x, u)  y = ConvTranspose<strides=[2,2], pads=[1,1,1,1]>(a, w)"
    model = net("(float[1,3,32,32] x) => (float[] y)", body, u=first, w=second)
    x, *samples = rng.random((7, 1, 3, 32, 32), np.float32)
    (want,) = reference(model, x)
    rough = nnkit.compile(model, target="k230", calibration=samples, precision="int8")
    assert psnr(rough.run(x)[0], want) < 35
    settings = {"calibration": samples, "overrides": {"a": {"bits": bits}}}
    assert psnr(nnkit.compile(model, target="k230", **settings).run(x)[0], want) > 40
    assert agreement(model, x, **settings) > 70


def test_a_large_transposed_convolution_keeps_its_last_column(real, rng):
    body = "y = ConvTranspose<strides=[2,2], pads=[1,1,1,1]>(x, w)"
    model = net("(float[1,2,127,128] x) => (float[] y)", body, w=kernel(rng, 2, 3, 4, 4))
    x = rng.random((1, 2, 127, 128), np.float32)
    (got,) = nnkit.build_kmodel(model, calibration=[x], precision="int8", verify=False).simulate(x)
    assert psnr(got[..., -1], reference(model, x)[0][..., -1]) > 40


def test_a_tensor_in_two_parts_gives_the_kmodels_values(real, rng):
    """One channel is 3000 times the others, so a layer's 12 bits leave those little."""
    first, second = kernel(rng, 4, 3, 3, 3), kernel(rng, 3, 4, 3, 3)
    first[0] *= 3000
    second[:, 0] = 0
    body = "a = Conv(x, w)  y = Conv(a, u)"
    model = net("(float[1,3,18,20] x) => (float[] y)", body, w=first, u=second)
    x, *samples = rng.random((7, 1, 3, 18, 20), np.float32)
    settings = {"calibration": samples, "precision": "int16", "equalize": False, "min_psnr": 1}
    whole = nnkit.compile(model, target="k230", **settings).run(x)[0]
    assert psnr(whole, reference(model, x)[0]) < 20
    assert agreement(model, x, overrides={"a": {"bits": 24}}, **settings) > 70


def test_a_narrow_16_bit_range_gives_the_kmodels_values(real, rng):
    body = "a = Conv(x, w)  s = Sigmoid(a)  b = Sub(s, half)  y = Conv(b, u)"
    weights = {"w": kernel(rng, 4, 3, 1, 1) / 50, "u": kernel(rng, 3, 4, 1, 1)}
    model = net("(float[1,3,8,8] x) => (float[] y)", body, half=0.5, **weights)
    x, *samples = rng.random((7, 1, 3, 8, 8), np.float32)
    overrides = {"b": {"range": [-0.02, 0.02]}}
    assert agreement(model, x, calibration=samples, precision="int16", overrides=overrides) > 70


def test_a_slope_at_the_top_of_float16_gives_the_kmodels_values(real, rng):
    """With 30 bits of shift, the slope is 65530, which would round to infinity."""
    model = net("(float[1,4,8,8] x) => (float[] y)", "y = Conv(x, w)", w=np.eye(4)[..., None, None])
    x, overrides = (
        rng.random((1, 4, 8, 8), np.float32),
        {"x": {"range": [0, 65530 * 255**2 / 2**30]}},
    )
    settings = {"precision": "int8", "rounding": "nearest", "overrides": overrides}
    assert agreement(model, x, calibration=[x], **settings) > 90


def test_pools_of_a_tensor_in_float_give_the_kmodels_values(real, rng):
    body = """a = Conv(x, w)  p = AveragePool<kernel_shape=[2,2], strides=[2,2]>(a)
        q = MaxPool<kernel_shape=[2,2], strides=[2,2]>(a)  g = GlobalAveragePool(a)
        h = GlobalMaxPool(a)  m = ReduceMean(p, channels)  k = GlobalAveragePool(p)
        s = Sum(p, q, g, h, m, k)  y = Conv(s, u)"""
    weights = {"w": kernel(rng, 4, 3, 1, 1), "u": kernel(rng, 3, 4, 1, 1), "channels": [1]}
    model = net("(float[1,3,24,32] x) => (float[] y)", body, **weights)
    x, *samples = rng.random((7, 1, 3, 24, 32), np.float32)
    overrides = {"a": {"bits": 32}, "p": {"bits": 32}}
    assert agreement(model, x, calibration=samples, precision="int8", overrides=overrides) > 70


def test_a_warp_gives_the_kmodels_values(real, rng):
    body = "a = Conv(x, w)  g = Transpose<perm=[0,2,3,1]>(a)  y = GridSample(x, g)"
    model = net("(float[1,3,8,8] x) => (float[] y)", body, w=kernel(rng, 2, 3, 1, 1))
    x, *samples = rng.random((7, 1, 3, 8, 8), np.float32)
    assert agreement(model, x, calibration=samples, precision="int8") > 70


@pytest.mark.parametrize("weight_bits", [8, 16])
def test_the_last_bits_of_many_weights_give_the_kmodels_values(real, rng, weight_bits):
    """Among this many, some weights and slopes are near a tie. Depthwise ones over 1 are scaled."""
    body = "a = Conv(x, w)  y = Conv<group=2048>(a, u)"
    weights = {"w": kernel(rng, 2048, 64, 1, 1), "u": 9 * kernel(rng, 2048, 1, 3, 3)}
    model = net("(float[1,64,4,4] x) => (float[] y)", body, **weights)
    x, *samples = np.float32(rng.uniform(-1, 1, (7, 1, 64, 4, 4)))
    overrides = {name: {"weight_bits": weight_bits} for name in ("a_node", "y_node")}
    settings = {"precision": "int8", "overrides": overrides, **PLAIN}
    assert agreement(model, x, calibration=samples, **settings) > 140


@pytest.mark.parametrize("part", ["x", "c"])
def test_a_concat_of_a_tensor_with_other_readers_gives_the_kmodels_values(real, rng, part):
    """An input cannot be rounded ahead, and `c` is copied to the range that it is clipped to."""
    body = f"""a = Conv{SAME}(x, w)  s = Add(a, x)  c = Clip(s, zero, one)
        b = Conv{SAME}(c, u)  d = Clip(b, zero, one)
        j = Concat<axis=1>({part}, d)  y = Conv(j, v)"""
    weights = {name: kernel(rng, 3, 3, 3, 3) for name in "wu"}
    weights |= {"v": kernel(rng, 8, 6, 1, 1), "zero": 0.0, "one": 1.0}
    model = net("(float[1,3,24,32] x) => (float[] y)", body, **weights)
    x, *samples = rng.random((7, 1, 3, 24, 32), np.float32)
    unit = {"range": [0, 1], "bits": 8}
    overrides = {"c": {**unit, "bits": 16}, "d": unit, "j": unit, "x": unit}
    settings = {"precision": "int8", "overrides": overrides, **PLAIN}
    assert agreement(model, x, calibration=samples, **settings) > 140


@pytest.mark.parametrize("step", ["Mul", "Add"])
def test_a_step_with_two_readers_gives_the_kmodels_values(real, rng, step):
    body = f"""a = Conv(x, w)  h = HardSwish(a)  s = Mul(h, k)  t = {step}(s, m)
        p = Softmax<axis=1>(s)  q = Mul(t, p)  y = Conv(q, u)"""
    weights = {"w": kernel(rng, 8, 3, 1, 1), "u": kernel(rng, 3, 8, 1, 1)}
    weights |= {name: rng.uniform(0.5, 2, (8, 1, 1)) for name in "km"}
    model = net("(float[1,3,24,32] x) => (float[] y)", body, **weights)
    x, *samples = rng.random((7, 1, 3, 24, 32), np.float32)
    assert agreement(model, x, calibration=samples, precision="int16", **PLAIN) > 100


def test_a_wide_mean_of_16_bits_gives_the_kmodels_values(real, rng):
    body = "a = Conv(x, w)  m = GlobalAveragePool(a)  y = Conv(m, u)"
    weights = {"w": kernel(rng, 32, 3, 1, 1), "u": kernel(rng, 32, 32, 1, 1)}
    model = net("(float[1,3,33,33] x) => (float[] y)", body, **weights)
    x, *samples = pictures(rng, 7, (1, 3, 33, 33))
    assert agreement(model, x, calibration=samples, precision="int16") > 140


@pytest.mark.parametrize("before", ["Add(a, x)", "HardSwish(a)"])
def test_a_clip_between_two_float16_values_gives_the_kmodels_values(real, rng, before):
    body = f"a = Conv(x, w)  b = {before}  c = Clip(b, low, high)  y = Conv(c, u)"
    weights = {"w": 4 * kernel(rng, 3, 3, 1, 1), "u": kernel(rng, 3, 3, 1, 1)}
    model = net("(float[1,3,24,32] x) => (float[] y)", body, low=-0.30431, high=0.30431, **weights)
    x, *samples = rng.random((7, 1, 3, 24, 32), np.float32)
    assert agreement(model, x, calibration=samples, precision="int16", equalize=False) > 140
