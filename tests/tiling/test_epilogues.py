"""A run keeps a convolution's sums in registers for its epilogue, and a simulation does not."""

import numpy as np
import pytest

import nnkit
from nets import PLAIN, SAME, kernel, net, pictures
from support import psnr, reference

ENDS = {
    "residual": "s = Add(b, a)  c = Relu(s)",
    "residual first": "s = Mul(b, gains)  c = Add(a, s)",
    "silu": "s = Sigmoid(b)  c = Mul(b, s)",
    "read twice": "s = Add(b, a)  c = Mul(s, b)",
    "read later": f"s = Add(b, a)  t = Conv {SAME} (s, v)  c = Sub(t, b)",
    "joined": "s = PRelu(b, gains)  t = Concat<axis=1>(a, s)  c = Conv(t, halve)",
}


@pytest.mark.parametrize("size", [(9, 14), (5, 37), (70, 131)], ids=str)
@pytest.mark.parametrize("quantized", [False, True])
@pytest.mark.parametrize("end", ENDS)
def test_a_run_gives_the_bits_of_a_simulation(end, quantized, size, rng):
    shape = (1, 3, *size)
    model = net(
        f"(float{list(shape)} x) => (float[] y)",
        f"h = Conv(x, w)  a = Relu(h)  b = Conv(a, u)  {ENDS[end]}  y = Conv {SAME} (c, v)",
        w=kernel(rng, 48, 3, 1, 1),
        u=kernel(rng, 48, 48, 1, 1),
        v=kernel(rng, 48, 48, 3, 3),
        halve=kernel(rng, 48, 96, 1, 1),
        gains=rng.uniform(0.1, 1, (48, 1, 1)),
    )
    (x,) = pictures(rng, 1, shape)
    options = {"calibration": [x], "precision": "int8", **PLAIN} if quantized else {}
    program = nnkit.compile(model, **options)
    (want,) = program.simulate(x).outputs
    assert psnr(want, reference(model, x)[0]) > (30 if quantized else 100)
    for threads in (1, 3):
        np.testing.assert_array_equal(program.run(x, threads=threads)[0], want)
