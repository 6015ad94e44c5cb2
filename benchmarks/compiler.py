"""Time the compiler and the simulator.

    python benchmarks/compiler.py

Each time is the least of several calls, on one thread. Prints Markdown tables.
"""

from __future__ import annotations

import functools
import tempfile
import timeit
from collections.abc import Callable
from importlib.resources import files
from pathlib import Path

import numpy as np

import nnkit
import workloads


def milliseconds(call: Callable[..., object], *args: object, **options: object) -> float:
    bound = functools.partial(call, *args, **options)
    return 1e3 * min(timeit.repeat(bound, number=1, repeat=3))


def residual_chain(nodes: int) -> bytes:
    """Return about that many nodes of convolution, ReLU, convolution and add."""
    graph, rng = nnkit.Graph(), np.random.default_rng(0)
    x = graph.input("x", (1, 16, 128, 128))
    for _ in range(nodes // 4):
        first, second = map(graph.constant, rng.random((2, 16, 16, 3, 3), np.float32))
        y = graph.op("Relu", graph.op("Conv", x, first, pads=[1] * 4))
        x = graph.op("Add", x, graph.op("Conv", y, second, pads=[1] * 4))
    graph.output(x)
    return graph.to_onnx()


def compile_times(model: object, **options: object) -> str:
    times = (milliseconds(nnkit.compile, model, target=t, **options) for t in ("cpu", "k230"))
    return " | ".join(f"{time:.0f}" for time in times)


def main() -> None:
    print("| ms | Compile for cpu | Compile for k230 | Run int8 | Simulate int8 |")
    print("|---|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        for name in workloads.WORKLOADS:
            model, x = workloads.export(name, Path(folder)), workloads.example_input(name).numpy()
            plain = {"ranges": "minmax", "rounding": "nearest", "min_psnr": 1}
            program = nnkit.compile(
                model, target="k230", calibration=[x], precision="int8", **plain
            )
            run, simulate = (
                milliseconds(program.run, x, threads=1),
                milliseconds(program.simulate, x),
            )
            print(f"| {name} | {compile_times(model)} | {run:.1f} | {simulate:.1f} |", flush=True)
    demo = files("nnkit") / "demo" / "enhancer.onnx"
    for height, width in ((360, 640), (4320, 7680)):
        times = compile_times(demo, shapes={"dark": (1, 3, height, width)})
        print(f"| the demo at {height}x{width} | {times} | | |", flush=True)
    for nodes in (1000, 10000):
        print(f"| {nodes:,} nodes | {compile_times(residual_chain(nodes))} | | |", flush=True)


if __name__ == "__main__":
    main()
