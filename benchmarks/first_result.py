"""The time and memory from an ONNX file to its first result, beside onnxruntime.

    python benchmarks/first_result.py FILE ...

Each figure is of a new process on Linux, on one thread, after its imports. The time is the least of
three, of that thread alone, as NumPy's spin for a while after they start. The last columns are of
the program's .nnk file, and of loading and running that. Prints a Markdown table.
"""

from __future__ import annotations

import multiprocessing
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np


def resident_mb(field: str) -> float:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024


def measure(engine: str, path: Path, shape: tuple[int, ...]) -> tuple[float, float]:
    import peers

    module, x = __import__(engine), np.ones(shape, np.float32)
    before, start = resident_mb("VmRSS"), time.thread_time()
    if engine == "nnkit":
        (module.load if path.suffix == ".nnk" else module.compile)(path).run(x, threads=1)
    else:
        peers.onnxruntime(path, x, 1)()
    return 1e3 * (time.thread_time() - start), resident_mb("VmHWM") - before


def measure_apart(engine: str, path: Path, shape: tuple[int, ...]) -> tuple[float, float]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(measure, engine, path, shape).result()


def row(path: Path, saved: Path) -> list[float]:
    import nnkit

    program = nnkit.compile(path)
    program.save(saved)
    cases = ("onnxruntime", path), ("nnkit", path), ("nnkit", saved)
    rounds = [[measure_apart(*x, program.inputs[0].shape) for x in cases] for _ in range(3)]
    peer, compiled, loaded = map(min, zip(*rounds, strict=True))
    return [peer[0], compiled[0], peer[1], compiled[1], saved.stat().st_size / 2**20, *loaded]


def main() -> None:
    print(
        "| Model | onnxruntime, ms | nnkit, ms | onnxruntime, MB | nnkit, MB "
        "| File, MB | Loaded, ms | Loaded, MB |"
    )
    print("|---|--:|--:|--:|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        for path in map(Path, sys.argv[1:]):
            cells = (f"{x:.0f}" for x in row(path, Path(folder, "program.nnk")))
            print(f"| `{path.stem}` | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
