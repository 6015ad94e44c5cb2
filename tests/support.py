"""Oracles, metrics and data for the tests."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.parser
import onnxruntime as ort
import pytest
from PIL import Image, ImageOps

ROOT = Path(__file__).resolve().parent.parent
# The folder that holds zoo/ (pretrained models) and photos/, which are not in the repository.
DATA = Path(os.environ["NNKIT_TEST_DATA"]) if os.environ.get("NNKIT_TEST_DATA") else None
NO_DATA = "set NNKIT_TEST_DATA to the folder that holds zoo/ and photos/"

ort.set_default_logger_severity(4)


def parse(signature: str, body: str, opset: int = 18) -> onnx.ModelProto:
    """Return a model from ONNX's text form: parse("(float[2] x) => (float[2] y)", "y = Abs(x)")."""
    header = f'<ir_version: 9, opset_import: ["": {opset}]>'
    return onnx.parser.parse_model(f"{header} model {signature} {{ {body} }}")


def reference(
    model: Path | bytes | onnx.ModelProto, inputs: np.ndarray | Mapping[str, np.ndarray]
) -> list[np.ndarray]:
    """Run onnxruntime with its rewrites off: some of them change results."""
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    session = ort.InferenceSession(source, options)
    feeds = inputs if isinstance(inputs, Mapping) else {session.get_inputs()[0].name: inputs}
    return list(session.run(None, dict(feeds)))


def assert_close(got: Sequence[np.ndarray], want: Sequence[np.ndarray], tolerance: float) -> None:
    """Compare outputs; the tolerance is a fraction of each expected output's largest value."""
    assert len(got) == len(want)
    for actual, expected in zip(got, want, strict=True):
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
        if expected.dtype.kind != "f":
            np.testing.assert_array_equal(actual, expected)
            continue
        fraction = max(tolerance, 5e-3) if expected.dtype == np.float16 else tolerance
        scale = max(float(np.abs(expected).max(initial=0)), 1e-2)
        np.testing.assert_allclose(actual, expected, rtol=0, atol=fraction * scale)


def psnr(got: np.ndarray, want: np.ndarray, peak: float | None = None) -> float:
    """Return PSNR in dB; the peak defaults to the range of `want`."""
    assert got.shape == want.shape
    error = max(float(np.square(got - want).mean(dtype=np.float64)), 1e-30)
    return float(10 * np.log10((peak or float(np.ptp(want))) ** 2 / error))


def usual_psnr(got: np.ndarray, want: np.ndarray) -> float:
    """Return PSNR over the samples along the first axis, of an output that is no picture.

    A sample's peak is its own range or, if that is less, the range of all but the wildest quarter.
    """
    got, want = (np.float64(x).reshape(len(x), -1) for x in (got, want))
    wild = max(len(want) // 4, 1) if len(want) > 1 else 0
    usual = np.sort(want.max(1))[-1 - wild] - np.sort(want.min(1))[wild]
    peaks = np.maximum(np.ptp(want, axis=1, keepdims=True), usual)
    return float(-10 * np.log10(np.mean(((got - want) / peaks) ** 2)))


def se_input(shape: Sequence[int], seed: int = 0) -> np.ndarray:
    """Return noise on a tilted plane per channel, so that pooling only a part of it shows."""
    batch, channels, height, width = shape
    rng = np.random.default_rng(seed)
    x = rng.random(shape, dtype=np.float32)
    planes = np.random.default_rng(99).uniform(-1, 1, (3, batch, channels, 1, 1))
    offset, down, across = planes.astype(np.float32)
    x += offset + down * np.linspace(0, 1, height, dtype=np.float32)[:, None]
    x += across * np.linspace(0, 1, width, dtype=np.float32)
    return x


@dataclass(frozen=True)
class ZooModel:
    """A pretrained model and its entry in zoo.json."""

    folder: Path
    entry: dict[str, Any]

    def __str__(self) -> str:
        return self.path.stem

    @property
    def path(self) -> Path:
        return self.folder / "zoo" / str(self.entry["file"])

    def samples(self, split: str) -> list[np.ndarray]:
        """Return the "calibration" or "evaluation" photos as this model's input."""
        photos = json.loads((self.folder / "photos" / "images.json").read_text())["images"]
        files = [
            self.folder / "photos" / photo["file"] for photo in photos if photo["split"] == split
        ]
        assert files, f"no photos in split {split!r}"
        return [self._tensor(file) for file in files]

    def varied(self, third: int) -> list[np.ndarray]:
        """Return one third (0, 1 or 2) of the sixty varied photos as this model's input."""
        files = sorted((self.folder / "photos" / "varied").glob("*.jpg"))
        return [self._tensor(file) for file in files[third::3]]

    def picture_psnr(self, got: np.ndarray, want: np.ndarray) -> float:
        """Return the PSNR of two output pictures, each clipped to the displayable range."""
        low, high = self.entry["output_range"]
        return psnr(got.clip(low, high), want.clip(low, high), high - low)

    def _tensor(self, file: Path) -> np.ndarray:
        spec = self.entry["input"]
        planar = spec["layout"] == "NCHW"
        shape = spec.get("test_shape", spec["shape"])
        height, width = shape[2:] if planar else shape[1:3]
        photo = ImageOps.fit(Image.open(file).convert("RGB"), (width, height))
        if spec["colour_order"] == "Y":
            pixels = np.asarray(photo.convert("YCbCr"), np.float64)[..., :1]
        else:
            pixels = np.asarray(photo, np.float64)
        if spec.get("darken"):
            pixels = np.round(255 * 0.25 * (pixels / 255) ** 1.5)
        if spec["colour_order"] == "BGR":
            pixels = pixels[..., ::-1]
        x = (pixels - spec["mean"]) / spec["std"]
        return np.ascontiguousarray((x.transpose(2, 0, 1) if planar else x)[None], np.float32)


def zoo(*kinds: str) -> list[Any]:
    """Return, for parametrize, the zoo's models of the given kinds, or all of them."""
    if DATA is None:
        return [pytest.param(None, marks=pytest.mark.skip(reason=NO_DATA), id="zoo")]
    entries = json.loads((DATA / "zoo" / "zoo.json").read_text())["models"]
    return [ZooModel(DATA, entry) for entry in entries if not kinds or entry["kind"] in kinds]
