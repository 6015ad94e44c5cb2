"""Time nnkit.ops beside NumPy, on one thread: python benchmarks/ops.py [--side 2000] [name ...].

Both write into the same `out`. Each figure is the least CPU time of the calls, which alternate.
"""

from __future__ import annotations

import argparse
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from nnkit import ops

Call = Callable[[], object]
NUMPY = {ops.add: np.add, ops.sub: np.subtract, ops.mul: np.multiply, ops.greater: np.greater}


def pair(op: Any, a: Any, b: Any) -> tuple[Call, Call]:
    out = np.ascontiguousarray(NUMPY[op](a, b))
    return partial(op, a, b, out=out), partial(NUMPY[op], a, b, out=out)


def cases(side: int) -> Iterator[tuple[str, tuple[Call, Call]]]:
    rng = np.random.default_rng(0)
    a, b = rng.uniform(0, 100, (2, side, side)).astype(np.float32)
    wide = np.tile(a, (1, 2))
    yield "float32 add", pair(ops.add, a, b)
    yield "float32 greater", pair(ops.greater, a, b)
    yield "float32 times a scalar", pair(ops.mul, a, 0.5)
    yield "float32 add, a row broadcast", pair(ops.add, a, b[0])
    yield "float32 add, a column broadcast", pair(ops.add, a, b[:, :1].copy())
    yield "float32 add, one stepped", pair(ops.add, a, wide[:, ::2])
    yield "float32 add, one reversed", pair(ops.add, a, b[::-1, ::-1])
    yield "float32 add, one transposed", pair(ops.add, a, b.T)
    yield "float32 greater, one transposed", pair(ops.greater, a, b.T)
    planes = b[: side // 3 * 3].reshape(3, -1, side)
    pixels = planes.transpose(1, 2, 0).copy()
    yield "float32 HWC pixels minus a mean", pair(ops.sub, pixels, a[0, :3])
    yield "float32 CHW plus transposed HWC", pair(ops.add, planes, pixels.transpose(2, 0, 1))
    yield "float16 plus float32", pair(ops.add, a.astype(np.float16), b)
    yield "uint8 plus float32", pair(ops.add, a.astype(np.uint8), b)
    for name in ("float16", "float64", "int32", "uint8"):
        x, y = a.astype(name), b.astype(name)
        yield f"{name} add", pair(ops.add, x, y)
        yield f"{name} add, one transposed", pair(ops.add, x, y.T)
    yield "float32 fill", (partial(ops.fill, a, 1.5), partial(a.fill, 1.5))
    yield (
        "float32 fill, stepped",
        (partial(ops.fill, wide[:, ::2], 1.5), partial(wide[:, ::2].fill, 1.5)),
    )


def least_seconds(calls: tuple[Call, Call], repeats: int) -> list[float]:
    best = [float("inf")] * len(calls)
    for _ in range(repeats):
        for index, call in enumerate(calls):
            start = time.thread_time()
            call()
            best[index] = min(best[index], time.thread_time() - start)
    return best


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="run only the cases that contain one of these")
    parser.add_argument("--side", type=int, default=2000, help="operands are side x side")
    parser.add_argument("--repeats", type=int, default=15)
    arguments = parser.parse_args()
    print("| Case | nnkit (ms) | NumPy (ms) | Speed-up |\n|---|--:|--:|--:|")
    for name, calls in cases(arguments.side):
        if not arguments.names or any(word in name for word in arguments.names):
            ours, theirs = least_seconds(calls, arguments.repeats)
            print(f"| {name} | {ours * 1e3:.2f} | {theirs * 1e3:.2f} | {theirs / ours:.2f} |")


if __name__ == "__main__":
    main()
