"""Quantized pretrained models keep the quality that docs/quantization.md reports."""

import json
from pathlib import Path

import numpy as np
import pytest

import nnkit
from quality import scorer
from support import DATA, NO_DATA, ZooModel, psnr, reference, zoo

# The tenth percentile in dB, for "int8" and for "auto": 1 under the figure in the manual.
QUICK = {"espcn_x3": (50.3, 49.7), "sci_180x320": (55.2, 52.9)}
SLOW = {
    "lyt_net_lolv1_240x320": (31.9, 41.2),
    "mobileie_lolv1": (29.7, 48.3),
    "rfdn_x4": (44.4, 42.9),
    "realesr_animevideov3_x4": (41.6, 41.0),
    "tbefn_180x320": (40.1, 50.4),
    "ppocr_cls_mbv3": (22.2, 40.0),
    "minifasnet_v2_se": (21.7, 38.7),
    "yunet_n_dynamic": (25.9, 39.5),
    "deeplabv3_mnv2_257": (36.7, 43.3),
}
CASES = [
    pytest.param(name, precision, floor, marks=[pytest.mark.slow] if name in SLOW else [])
    for name, floors in (QUICK | SLOW).items()
    for precision, floor in zip(("int8", "auto"), floors, strict=True)
]


@pytest.mark.skipif(DATA is None, reason=NO_DATA)
@pytest.mark.parametrize(("name", "precision", "floor"), CASES)
def test_a_pretrained_model_keeps_its_quality(name, precision, floor):
    (model,) = (x for x in zoo() if str(x) == name)
    samples = model.varied(0)
    program = nnkit.compile(
        model.path, samples[0], target="k230", calibration=samples, precision=precision
    )
    median, tenth = scorer(model)(map(program.run, model.varied(1)))
    assert tenth >= floor
    assert program.calibration_psnr <= median + 3


@pytest.mark.slow
@pytest.mark.skipif(DATA is None, reason=NO_DATA)
@pytest.mark.parametrize("photos", range(3))
def test_a_dear_remedy_is_taken_where_nothing_else_keeps_a_detectors_scores(photos):
    entries = json.loads((DATA / "zoo/more/zoo.json").read_text())["models"]
    (entry,) = (x for x in entries if x["file"].startswith("yolox"))
    model = ZooModel(DATA, {**entry, "file": f"more/{entry['file']}"})
    samples, unseen = model.varied(photos), model.varied((photos + 1) % 3)
    program = nnkit.compile(model.path, samples[0], target="k230", calibration=samples)
    rows = np.array([(program.run(x)[0], reference(model.path, x)[0]) for x in unseen])
    got, want = np.moveaxis(rows[..., 4] * rows[..., 5:].max(-1), 1, 0)
    assert np.percentile(np.abs(got - want)[np.maximum(got, want) > 0.3], 95) <= 0.05


def test_the_demo_enhancer_keeps_its_quality():
    demo, rgb = Path(nnkit.__file__).with_name("demo"), nnkit.ImageSpec()
    x = nnkit.image.to_tensor(nnkit.image.read(demo / "astronaut.png", rgb), rgb)
    samples = [0.8 * np.flip(x, -1), 1.1 * np.flip(x, -2)]
    model = demo / "enhancer.onnx"
    program = nnkit.compile(model, x, target="k230-ideal", calibration=samples, precision="int8")
    assert psnr(program.run(x)[0], reference(model, x)[0], 1) >= 54
