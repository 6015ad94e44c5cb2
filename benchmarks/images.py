"""Time a float tensor's way to a 1080p frame, beside the usual NumPy and OpenCV steps.

    python benchmarks/images.py

One thread; the least time of many calls. Exits 1 if nnkit is under three times as fast.
"""

from __future__ import annotations

import functools
import sys
import timeit
from collections.abc import Callable

import cv2
import numpy as np

import nnkit

HEIGHT, WIDTH, GOAL = 1080, 1920, 3.0


def usual_rgb(tensor: np.ndarray) -> np.ndarray:
    pixels = np.rint(np.clip(tensor[0], 0, 1) * 255).astype(np.uint8)
    return cv2.merge(list(pixels))


def usual_nv12(tensor: np.ndarray) -> np.ndarray:
    frame = cv2.cvtColor(usual_rgb(tensor), cv2.COLOR_RGB2YUV_I420)
    frame[HEIGHT:] = cv2.merge(list(frame[HEIGHT:].reshape(2, -1, WIDTH // 2))).reshape(-1, WIDTH)
    return frame


def milliseconds(call: Callable[[], object]) -> float:
    return 1e3 * min(timeit.repeat(call, number=1, repeat=40))


def main() -> int:
    cv2.setNumThreads(1)
    tensor = np.random.default_rng(0).uniform(-0.1, 1.1, (1, 3, HEIGHT, WIDTH)).astype(np.float32)
    print("| Float to | NumPy and OpenCV, ms | nnkit, ms | Faster by |\n|---|--:|--:|--:|")
    ratios = []
    for name, usual in (("rgb", usual_rgb), ("nv12", usual_nv12)):
        ours = functools.partial(nnkit.image.to_frame, tensor, nnkit.ImageSpec(name))
        # OpenCV takes each block's chroma from one pixel, so only the first rows compare.
        np.testing.assert_allclose(ours()[:HEIGHT], 1.0 * usual(tensor)[:HEIGHT], atol=1)
        theirs_ms, ours_ms = milliseconds(functools.partial(usual, tensor)), milliseconds(ours)
        ratios.append(theirs_ms / ours_ms)
        print(f"| {name} | {theirs_ms:.1f} | {ours_ms:.1f} | {ratios[-1]:.1f}x |")
    return int(min(ratios) < GOAL)


if __name__ == "__main__":
    sys.exit(main())
