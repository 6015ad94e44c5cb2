"""Schemes on the K230: its own come back as they were, and another target's are obeyed."""

import numpy as np
import pytest

import nnkit
from nets import SAME, kernel, net, pictures
from support import psnr, reference


@pytest.fixture
def model(rng):
    """Legalizing splits its pool, and its maximum of channels takes only 8 bits."""
    return net(
        "(float[1,3,40,36] x) => (float[] y)",
        f"""a = Conv {SAME} (x, w)  m = GlobalAveragePool(a)  g = Sigmoid(m)  s = Mul(a, g)
        peak = ReduceMax(s, axes)  t = Mul(s, peak)  y = ConvTranspose<strides=[2,2]>(t, u)""",
        w=kernel(rng, 4, 3, 3, 3),
        u=kernel(rng, 4, 3, 2, 2),
        axes=np.array([1]),
    )


@pytest.mark.parametrize("precision", ["int8", "int16"])
@pytest.mark.parametrize("target", ["k230", "k230-ideal"])
def test_a_scheme_needs_no_samples(model, target, precision, rng):
    samples = pictures(rng, 3, (1, 3, 40, 36))
    scheme = nnkit.compile(model, target=target, calibration=samples, precision=precision).scheme
    again = nnkit.compile(model, target="k230", scheme=scheme)
    assert again.scheme["x"] == scheme["x"]
    assert target != "k230" or again.scheme == scheme
    assert psnr(again.run(samples[0])[0], reference(model, samples[0])[0]) > 35


def test_a_choice_that_legalizing_would_lose_is_measured_in_the_kpus_arithmetic(model, rng):
    samples = pictures(rng, 8, (1, 3, 40, 36))
    options = {"target": "k230", "calibration": samples, "precision": "int8"}
    program = nnkit.compile(model, overrides={"y_node": {"weight_bits": 16}}, **options)
    got, want = (
        np.stack([run(x)[0] for x in samples]) for run in (program.run, nnkit.compile(model).run)
    )
    worst = program.calibration.worst_sample
    assert program.calibration.least >= psnr(got[worst], want[worst]) - 0.2
    assert program.calibration_psnr == pytest.approx(psnr(got, want), abs=3)


@pytest.fixture
def faint_silu(rng):
    """The table's error near 0 is large beside these results."""
    body = "a = Conv(x, w)  s = Sigmoid(a)  y = Mul(a, s)"
    return net("(float[1,3,40,36] x) => (float[] y)", body, w=kernel(rng, 4, 3, 1, 1) / 10)


@pytest.mark.parametrize(("precision", "remedied"), [("auto", True), ("int8", False)])
def test_a_saved_scheme_keeps_its_remedies(faint_silu, precision, remedied, rng, tmp_path):
    x, *samples = pictures(rng, 7, (1, 3, 40, 36))
    (want,) = reference(faint_silu, x)
    first = nnkit.compile(faint_silu, target="k230", calibration=samples, precision=precision)
    first.scheme.save(tmp_path / "scheme.json")
    for calibration in (None, samples):
        options = {"calibration": calibration, "scheme": tmp_path / "scheme.json"}
        again = nnkit.compile(faint_silu, target="k230", **options)
        assert again.scheme == first.scheme
        assert again.scheme["y"].remedy == remedied
        assert (psnr(again.run(x)[0], want) > 40) == remedied
        assert again.estimate().seconds == first.estimate().seconds


def test_an_override_sets_a_remedy(faint_silu, rng):
    x, *samples = pictures(rng, 7, (1, 3, 40, 36))
    options = {"target": "k230", "calibration": samples, "precision": "int8"}
    program = nnkit.compile(faint_silu, overrides={"y": {"remedy": True}}, **options)
    assert psnr(program.run(x)[0], reference(faint_silu, x)[0]) > 40
    for overrides, message in (
        ({"x": {"remedy": True}}, "no remedy"),
        ({"y": {"remedy": 1}}, "true"),
    ):
        with pytest.raises(nnkit.InputError, match=message):
            nnkit.compile(faint_silu, overrides=overrides, **options)
