"""Inputs that rounding would turn into plausible nonsense are refused by name."""

import numpy as np
import pytest

import nnkit
from nets import SAME, kernel, net, pictures

STEMS = {
    "direct": ("float", "s = Identity(x)"),
    "half": ("float16", "s = Cast<to=1>(x)"),
    "gathered": ("float", "s = Gather<axis=1>(x, order)"),
    "transposed": ("float", "s = Transpose<perm=[0,1,3,2]>(x)"),
}


def quantized(rng, stem, precision="int8", **options):
    kind, body = STEMS[stem]
    model = net(
        f"({kind}[1,3,40,300] x) => (float[] y)",
        f"{body}  y = Conv {SAME} (s, w)",
        w=kernel(rng, 4, 3, 3, 3),
        order=np.array([2, 0, 1]),
    )
    samples = pictures(rng, 3, (1, 3, 40, 300))
    return nnkit.compile(model, calibration=samples, precision=precision, **options), samples[0]


@pytest.mark.parametrize("stem", STEMS)
@pytest.mark.parametrize("precision", ["int8", "int16"])
@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (-np.inf, "Inf")])
def test_nan_and_inf_are_refused_wherever_they_are(stem, precision, value, word, rng):
    program, x = quantized(rng, stem, precision)
    (before,) = program.run(x)
    for place in (0, x.size - 1, *rng.integers(x.size, size=4)):
        spoiled = x.copy()
        spoiled.flat[place] = value
        for call in (program.run, lambda x: program.run(x, threads=1), program.simulate):
            with pytest.raises(nnkit.InputError, match=f"'x' has {word} at element {place},"):
                call(spoiled)
    np.testing.assert_array_equal(program.run(x)[0], before)


@pytest.mark.parametrize("stem", ["direct", "half", "transposed"])
@pytest.mark.parametrize("target", ["cpu", "k230"])
@pytest.mark.parametrize("precision", ["int8", "int16"])
def test_a_picture_on_another_scale_is_refused(stem, target, precision, rng, tmp_path):
    program, x = quantized(rng, stem, precision, target=target)
    program.save(tmp_path / "model.nnk", strip=True)
    for call in (program.run, program.simulate, nnkit.load(tmp_path / "model.nnk").run):
        with pytest.raises(nnkit.InputError, match="'x' has values such as.*0-255 to 0-1"):
            call(255 * x)


@pytest.mark.parametrize(("gain", "shift"), [(8, 0), (2, -1)], ids=["dark bytes", "-1 to 1"])
def test_a_picture_that_would_mostly_be_clipped_is_refused(gain, shift, rng):
    program, x = quantized(rng, "direct")
    with pytest.raises(nnkit.InputError, match="'x' has values such as"):
        program.run(gain * x + shift)


def test_a_brighter_scene_and_a_hot_pixel_are_clipped(rng):
    program, x = quantized(rng, "direct")
    x *= 1.5
    x.flat[0] = 1e6
    low, high = program.scheme["x"].range
    np.testing.assert_array_equal(program.run(x)[0], program.run(x.clip(low, high))[0])


def test_a_float_program_takes_anything():
    program = nnkit.compile(net("(float[3] x) => (float[3] y)", "y = Neg(x)"))
    x = np.float32([np.nan, np.inf, 1e30])
    np.testing.assert_array_equal(program.run(x)[0], -x)
