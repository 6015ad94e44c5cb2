"""Quantized models keep the quality that docs/quantization.md reports."""

from pathlib import Path

import numpy as np
import pytest

import nnkit
from quality import scorer
from support import DATA, NO_DATA, psnr, reference, zoo

# dB for "int8" and for "auto": 0.4 under the figure in the manual if quick, and 1 under it if slow.
QUICK = {
    "espcn_x3": (54.7, 54.7),
    "sci_180x320": (69.3, 69.3),
    "tbefn_180x320": (47.2, 47.2),
}
SLOW = {
    "lyt_net_lolv1_240x320": (41.5, 43.7),
    "mobileie_lolv1": (39.2, 40.1),
    "rfdn_x4": (46.2, 46.2),
    "realesr_animevideov3_x4": (43.0, 43.0),
    "yunet_n_dynamic": (41.8, 53.6),
    "deeplabv3_mnv2_257": (38.1, 38.6),
    "ppocr_cls_mbv3": (14.1, 34.1),
    "minifasnet_v2_se": (19.2, 31.2),
}
CASES = [
    pytest.param(name, precision, floor, marks=[pytest.mark.slow] if name in SLOW else [])
    for name, floors in (QUICK | SLOW).items()
    for precision, floor in zip(("int8", "auto"), floors, strict=True)
]


@pytest.fixture(scope="module")
def target():
    try:
        return nnkit.Target.get("k230-ideal")
    except nnkit.Error:
        return nnkit.Target.get("k230-ideal")


@pytest.mark.skipif(DATA is None, reason=NO_DATA)
@pytest.mark.parametrize(("name", "precision", "floor"), CASES)
def test_a_pretrained_model_keeps_its_quality(name, precision, floor, target):
    (model,) = (x for x in zoo() if str(x) == name)
    samples = model.samples("calibration")
    program = nnkit.compile(
        model.path, samples[0], target=target, calibration=samples, precision=precision
    )
    assert float(scorer(model)(program.run)) >= floor


def test_the_demo_enhancer_keeps_its_quality(target):
    demo, rgb = Path(nnkit.__file__).with_name("demo"), nnkit.ImageSpec()
    x = nnkit.image.to_tensor(nnkit.image.read(demo / "astronaut.png", rgb), rgb)
    samples = [0.8 * np.flip(x, -1), 1.1 * np.flip(x, -2)]
    model = demo / "enhancer.onnx"
    program = nnkit.compile(model, x, target=target, calibration=samples, precision="int8")
    assert psnr(program.run(x)[0], reference(model, x)[0], 1) >= 54
