"""The quality of quantized pretrained models, with nnkit and with onnxruntime, as a Markdown table.

  NNKIT_TEST_DATA=FOLDER python benchmarks/quality.py [NAME ...]

Each is calibrated on six photos, and judged on six others against onnxruntime's float result. A
figure is the mean PSNR of the pictures or, for other models, that of all their outputs together.
"""

from __future__ import annotations

import argparse
import contextlib
import functools
import logging
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import onnx
from onnxruntime import quantization

import nnkit

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))
from support import DATA, NO_DATA, ZooModel, psnr, reference, zoo

Run = Callable[[np.ndarray], Sequence[np.ndarray]]

PLAIN = {"ranges": "minmax", "rounding": "nearest", "equalize": False}
PEER_METHODS = ("MinMax", "Percentile")
COLUMNS = (
    "Model",
    *(f"onnxruntime {method}" for method in PEER_METHODS),
    "nnkit plain",
    "nnkit int8",
    "nnkit auto",
    "auto / int8 cycles",
    "auto CPU seconds",
)


class Reader(quantization.CalibrationDataReader):
    def __init__(self, name: str, samples: list[np.ndarray]) -> None:
        self._feeds = ({name: x} for x in samples)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self._feeds, None)


def peer(model: ZooModel, method: str) -> Run:
    """Quantize with onnxruntime: 8 bits, weights by channel, which needs opset 13."""
    source = onnx.load(model.path)
    if max(x.version for x in source.opset_import if not x.domain) < 13:
        source = onnx.version_converter.convert_version(source, 13)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        quantization.quantize_static(
            source,
            path,
            Reader(model.entry["input"]["name"], model.samples("calibration")),
            per_channel=True,
            activation_type=quantization.QuantType.QUInt8,
            calibrate_method=quantization.CalibrationMethod[method],
        )
        return functools.partial(reference, path.read_bytes())


def scorer(model: ZooModel) -> Callable[[Run], str]:
    photos = model.samples("evaluation")
    want = [reference(model.path, x) for x in photos]

    def score(run: Run) -> str:
        got = [run(x) for x in photos]
        if model.entry["kind"] == "enhance":
            scores = [model.picture_psnr(a[0], b[0]) for a, b in zip(got, want, strict=True)]
            return f"{np.mean(scores):.1f}"
        joined = (np.concatenate([y.ravel() for ys in side for y in ys]) for side in (got, want))
        return f"{psnr(*joined):.1f}"

    return score


def peer_cell(model: ZooModel, method: str, score: Callable[[Run], str]) -> str:
    try:
        with contextlib.redirect_stdout(sys.stderr):
            return score(peer(model, method))
    except Exception as error:
        print(f"{model}: onnxruntime's {method} failed: {error}", file=sys.stderr)
        return "fails"


def nnkit_cells(model: ZooModel, score: Callable[[Run], str]) -> list[str]:
    samples = model.samples("calibration")
    build = functools.partial(
        nnkit.compile, model.path, samples[0], target="k230-ideal", calibration=samples
    )
    plain, int8 = build(precision="int8", **PLAIN), build(precision="int8")
    start = time.process_time()
    auto = build()
    seconds = time.process_time() - start
    cost = auto.estimate().cycles / int8.estimate().cycles
    return [*(score(x.run) for x in (plain, int8, auto)), f"{cost:.2f}", f"{seconds:.0f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("names", nargs="*", help="parts of models' names (default: all)")
    parser.add_argument("--only", choices=("nnkit", "onnxruntime"), help="leave the other out")
    args = parser.parse_args()
    if DATA is None:
        sys.exit(NO_DATA)
    logging.disable(logging.WARNING)
    print(f"| {' | '.join(COLUMNS)} |\n|---|{'--:|' * (len(COLUMNS) - 1)}")
    for model in zoo("enhance", "classifier", "detector", "segmenter"):
        if args.names and not any(name in str(model) for name in args.names):
            continue
        score = scorer(model)
        cells = ["" if args.only == "nnkit" else peer_cell(model, x, score) for x in PEER_METHODS]
        cells += [""] * 5 if args.only == "onnxruntime" else nnkit_cells(model, score)
        print(f"| `{model}` | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
