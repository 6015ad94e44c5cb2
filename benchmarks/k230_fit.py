"""A kmodel's estimated time beside the speeds that the vendor has published for its boards.

    python benchmarks/k230_fit.py

It rebuilds each network, estimates it at int8, and fits a factor for each constant in
csrc/vendors/nncase/plan/constants.h; those are up to date when all factors are near 1. It then
repeats the fit without each model in turn, at all its sizes and tasks, and without each family.
Exits 1 if an estimate, with or without its model in the fit, is outside the band that nnkit prints.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

import nnkit
from k230_networks import build
from nnkit._results.simulation import MEDIAN_ERROR, WORST_ERROR

# The model, its task, the side of its input, and its frames a second, all with uint8 weights and
# activations.

# From the tuning section of en/example/ai/YOLO_Battle.md in kendryte/k230_canmv_docs, at commit
# 7d126f4: the KPU's inference rate, with nncase 2.9 and 3 classes (1 for "obb").
CANMV = [
    ("yolov5n", "cls", 224, 350),
    ("yolov5s", "cls", 224, 186),
    ("yolov5l", "cls", 224, 48),
    ("yolov8n", "cls", 224, 198),
    ("yolov8s", "cls", 224, 95),
    ("yolov8l", "cls", 224, 21),
    ("yolo11s", "cls", 224, 83),
    ("yolo11m", "cls", 224, 50),
    ("yolov5n", "det", 320, 54),
    ("yolov5s", "det", 320, 38),
    ("yolov5l", "det", 320, 16),
    ("yolov8n", "det", 320, 44),
    ("yolov8s", "det", 320, 25),
    ("yolov8l", "det", 320, 8),
    ("yolo11n", "det", 320, 41),
    ("yolo11m", "det", 320, 14),
    ("yolov5n", "seg", 320, 18),
    ("yolov5m", "seg", 320, 12),
    ("yolov5l", "seg", 320, 9),
    ("yolov8s", "seg", 320, 22),
    ("yolov8l", "seg", 320, 7),
    ("yolo11s", "seg", 320, 21),
    ("yolo11m", "seg", 320, 12),
    ("yolov8n", "obb", 320, 44),
    ("yolov8m", "obb", 320, 13),
    ("yolo11n", "obb", 320, 40),
    ("yolo11s", "obb", 320, 24),
    ("yolo11l", "obb", 320, 12),
    ("yolov5n", "cls", 640, 53),
    ("yolov5n", "det", 640, 16),
    ("yolov8n", "cls", 320, 121),
    ("yolov8n", "cls", 640, 38),
    ("yolov8n", "det", 640, 14),
    ("yolov8n", "obb", 640, 13),
    ("yolo11n", "det", 640, 12),
    ("yolo11n", "obb", 640, 12),
]
# From the table in kendryte/nncase's README, at commit 99431d9, with ImageNet's and COCO's classes.
# It does not say what is timed. Its YOLOv5s is taken to end before the boxes are decoded: at 640 it
# is faster than YOLOv5n is above, with a tenth of the values to decode.
NNCASE = [
    ("mobilenetv2", "cls", 224, 600.24),
    ("resnet50v2", "cls", 224, 86.17),
    ("yolov8s", "cls", 224, 130.497),
    ("yolov5s", "maps", 640, 23.645),
    ("yolov8s", "det", 640, 9.373),
    ("yolov8n", "pose", 320, 36.066),
    ("yolov8s", "pose", 640, 5.568),
]


class Published(NamedTuple):
    model: str
    task: str
    side: int
    fps: float
    classes: int

    def __str__(self) -> str:
        return f"{self.model} {self.task} {self.side}"

    def estimate(self) -> nnkit.Simulation:
        graph = build(self.model, self.task, self.side, self.classes)
        return nnkit.compile(graph, target="k230", precision="int8").estimate()


PUBLISHED = [
    *(Published(*row, classes=1 if row[1] == "obb" else 3) for row in CANMV),
    *(Published(*row, classes={"cls": 1000, "pose": 1}.get(row[1], 80)) for row in NNCASE),
]

# The fitted constants. A share is to be divided by its factor, and the others multiplied.
CONSTANTS = [
    "CALL_CYCLES",
    "ARRAY_SHARE",
    "LANE_SHARE",
    "DRAM_SHARE",
    "SCALAR_OPS",
    "SHORT_ROW_CYCLES",
]
CALL, ARRAY, LANE, DRAM, SCALAR, SHORT_ROW, FIXED, WEIGHTS = range(8)
Floats = NDArray[np.float64]


def parts_of(result: nnkit.Simulation) -> Floats:
    """Return the seconds of each call, by the constant that they depend on."""
    parts = np.zeros((result.layers[-1].group + 1, WEIGHTS + 1))
    for layer in result.layers:
        call, cycles = parts[layer.group], layer.compute_cycles
        if layer.engine == "host":
            call[FIXED] += result.target.host_switch_cycles
            cycles -= result.target.host_switch_cycles
            operators = set(layer.op.split("+"))
            copies = operators & {"Concat", "Slice", "Split"}
            call[SCALAR if "Softmax" in operators else SHORT_ROW if copies else FIXED] += cycles
        else:
            call[{"conv": ARRAY, "dma": SHORT_ROW}.get(layer.engine, LANE)] += cycles
        call[DRAM] += layer.memory_cycles
    for lane, index, _, _, cycles in result._timing["events"]:
        layer = result.layers[index]
        if lane == "host" and layer.engine != "host":
            parts[layer.group, CALL] += cycles
        elif lane == "weights":
            parts[layer.group, [DRAM, WEIGHTS]] += (-cycles, cycles)
    return parts / result.target.clock_hz


def seconds(parts: Floats, factors: Floats) -> float:
    """Return a network's time with its constants scaled, as csrc/sim/planned.h adds it up."""
    scaled = parts[:, : len(factors)] * factors
    computing = scaled[:, [ARRAY, LANE, SCALAR, SHORT_ROW]].sum(1) + parts[:, FIXED]
    return float(scaled[:, [CALL, DRAM]].sum() + np.maximum(computing, parts[:, WEIGHTS]).sum())


def fit(parts: Sequence[Floats], boards: Floats) -> Floats:
    """Return the factors with the least squared error of the logarithms, by Gauss-Newton."""

    def misses(logs: Floats) -> Floats:
        return np.log([seconds(each, np.exp(logs)) for each in parts] / boards)

    logs, nudges = np.zeros(len(CONSTANTS)), 1e-4 * np.eye(len(CONSTANTS))
    for _ in range(30):
        now = misses(logs)
        slopes = np.stack([(misses(logs + nudge) - now) / 1e-4 for nudge in nudges], 1)
        damped = slopes.T @ slopes + 0.01 * np.eye(len(logs))
        logs -= np.linalg.solve(damped, slopes.T @ now)
    return np.exp(logs)


def left_out(parts: Sequence[Floats], boards: Floats, key: Callable[[Published], str]) -> Floats:
    """Return each estimate over its board's time, when fitted to the networks of other keys."""
    keys, ratios = np.array([*map(key, PUBLISHED)]), np.zeros(len(parts))
    for each in set(keys):
        factors = fit([parts[i] for i in np.flatnonzero(keys != each)], boards[keys != each])
        for i in np.flatnonzero(keys == each):
            ratios[i] = seconds(parts[i], factors) / boards[i]
    return ratios


def main() -> int:
    results = [network.estimate() for network in PUBLISHED]
    parts, boards = [*map(parts_of, results)], np.array([1 / x.fps for x in PUBLISHED])
    ratios = {
        "as built": np.array([result.seconds for result in results]) / boards,
        "no model": left_out(parts, boards, lambda x: x.model),
        "no family": left_out(parts, boards, lambda x: x.model[:6]),
    }
    print(f"{'':22}{'calls':>6}{'board ms':>10}{'estimate':>10}", *(f"{x:>10}" for x in ratios))
    for i, (network, result) in enumerate(zip(PUBLISHED, results, strict=True)):
        times = f"{result.npu_calls:6}{1e3 * boards[i]:10.2f}{1e3 * result.seconds:10.2f}"
        print(f"{network!s:22}{times}", *(f"{each[i]:10.2f}" for each in ratios.values()))
    errors = {name: np.maximum(each, 1 / each) for name, each in ratios.items()}
    for name, each in errors.items():
        print(f"{name}: median error {np.median(each):.2f}x, worst {each.max():.2f}x")
    for name, factor in zip(CONSTANTS, fit(parts, boards), strict=True):
        print(f"factor for {name}: {factor:.2f}")
    held = (errors["as built"], errors["no model"])
    return int(any(x.max() > WORST_ERROR or np.median(x) > MEDIAN_ERROR for x in held))


if __name__ == "__main__":
    sys.exit(main())
