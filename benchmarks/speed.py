"""Time nnkit on this CPU, beside onnxruntime and OpenVINO.

    python benchmarks/speed.py [SUITE ...] [--models NAME ...] [--threads N]

int8, float32   the models of workloads.py against both peers
zoo             pretrained models in float32, from the folder that NNKIT_TEST_DATA names
threads         two threads against one
scale           memory and time per pixel at 360p and at 4K

Each time is the least of many whole calls, from float input to float output, with the contenders
taking turns. In "int8" a peer gets the better of its float and int8 runs. Prints Markdown tables.
"""

from __future__ import annotations

import argparse
import functools
import json
import logging
import multiprocessing
import os
import platform
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import openvino as ov
from onnxruntime import quantization

import nnkit
import workloads

Call = Callable[[], object]
Row = Sequence[str]
ENHANCERS = ("se_enhancer", "plain_sr", "curve_net", "unet")
PRECISIONS = ("int8", "float32")
SIZES = ((360, 640), (2160, 3840))


@dataclass(frozen=True)
class Model:
    path: Path
    samples: list[np.ndarray]

    def compile(self, precision: str) -> nnkit.Program:
        calibration = self.samples if precision == "int8" else None
        return nnkit.compile(
            self.path, self.samples[0], calibration=calibration, precision=precision
        )


@dataclass(frozen=True)
class Options:
    names: Sequence[str]  # empty for all
    threads: int
    folder: Path

    def workloads(self, among: Iterable[str] = workloads.WORKLOADS) -> Iterator[Model]:
        for name in among:
            if not self.names or name in self.names:
                yield exported(name, self.folder)

    def zoo(self) -> Iterator[Model]:
        folder = Path(os.environ["NNKIT_TEST_DATA"], "zoo")
        for entry in json.loads((folder / "zoo.json").read_text())["models"]:
            path = folder / entry["file"]
            if entry["kind"] != "quantized" and (not self.names or path.stem in self.names):
                shape = entry["input"]["test_shape"]
                yield Model(path, [np.random.default_rng(0).random(shape, np.float32)])


@functools.cache
def exported(name: str, folder: Path) -> Model:
    samples = [workloads.example_input(name, seed).numpy() for seed in range(2)]
    return Model(workloads.export(name, folder), samples)


class Feeds(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, samples: list[np.ndarray]) -> None:
        self._feeds = ({"input": x} for x in samples)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self._feeds, None)


def quantize_for_peers(model: Model) -> Path:
    """Use unsigned activations: with signed ones onnxruntime is several times slower."""
    path, unsigned = model.path.with_suffix(".int8.onnx"), quantization.QuantType.QUInt8
    quantization.quantize_static(
        model.path, path, Feeds(model.samples), per_channel=True, activation_type=unsigned
    )
    return path


def onnxruntime_call(path: Path, x: np.ndarray, threads: int) -> Callable[[], list[np.ndarray]]:
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = ort.InferenceSession(path, options)
    return functools.partial(session.run, None, {session.get_inputs()[0].name: x})


def openvino_call(path: Path, x: np.ndarray, threads: int) -> Call:
    core = ov.Core()
    model = core.read_model(path)
    model.reshape(list(x.shape))
    config = {
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": "f32",
        "PERFORMANCE_HINT": "LATENCY",
        "ENABLE_CPU_PINNING": False,
    }
    request = core.compile_model(model, "CPU", config).create_infer_request()
    request.get_input_tensor().data[...] = x
    return functools.partial(request.infer, share_outputs=True)


def nnkit_call(program: nnkit.Program, x: np.ndarray, threads: int) -> Call:
    return functools.partial(program.run, x, threads=threads, out=program.run(x, threads=threads))


def least_ms(contenders: Sequence[Sequence[Call]], rounds: int = 5) -> list[float]:
    """Return each contender's least time over all of its calls."""
    best = [float("inf")] * len(contenders)
    for _ in range(rounds):
        for index, calls in enumerate(contenders):
            for call in calls:
                call()
                deadline = time.perf_counter() + 0.1
                while (start := time.perf_counter()) < deadline:
                    call()
                    best[index] = min(best[index], 1e3 * (time.perf_counter() - start))
    return best


def psnr(got: np.ndarray, want: np.ndarray) -> str:
    error = max(float(np.square(got - want).mean(dtype=np.float64)), 1e-30)
    return f"{10 * np.log10(float(np.ptp(want)) ** 2 / error):.0f}"


def against_peers(models: Iterable[Model], precision: str, threads: int) -> Iterator[Row]:
    """PSNR is against onnxruntime in float32, and shows that what was timed is right."""
    yield "model", "onnxruntime ms", "OpenVINO ms", "nnkit ms", "over the faster peer", "PSNR dB"
    for model in models:
        x, program = model.samples[0], model.compile(precision)
        files = [model.path, quantize_for_peers(model)] if precision == "int8" else [model.path]
        sessions = [onnxruntime_call(file, x, threads) for file in files]
        requests = [openvino_call(file, x, threads) for file in files]
        ms = least_ms([sessions, requests, [nnkit_call(program, x, threads)]])
        yield (
            model.path.stem,
            *(f"{each:.2f}" for each in ms),
            f"{min(ms[:2]) / ms[2]:.2f}x",
            psnr(program.run(x)[0], sessions[0]()[0]),
        )


def together(pool: ThreadPoolExecutor, calls: Sequence[Call]) -> None:
    for future in [pool.submit(call) for call in calls]:
        future.result()


def thread_scaling(options: Options) -> Iterator[Row]:
    """Two separate runs at once show what a second core is worth on this machine."""
    yield "model", "precision", "1 thread ms", "2 threads ms", "gain", "gain of two separate runs"
    for model in options.workloads(ENHANCERS):
        for precision in PRECISIONS:
            program, x = model.compile(precision), model.samples[0]
            separate = [nnkit_call(program, x, 1) for _ in range(2)]
            with ThreadPoolExecutor(2) as pool:
                at_once = functools.partial(together, pool, separate)
                one, two, both = least_ms(
                    [separate[:1], [nnkit_call(program, x, 2)], [at_once]], 20
                )
            gains = f"{one / two:.2f}x", f"{2 * one / both:.2f}x"
            yield model.path.stem, precision, f"{one:.2f}", f"{two:.2f}", *gains


def resident_mb(field: str) -> float:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024


def measure_alone(saved: Path, threads: int) -> tuple[float, float]:
    """In a fresh process: the ms of a run, and the peak MB beyond its input and output."""
    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
    before = resident_mb("VmRSS")
    program = nnkit.load(saved)
    x = np.random.default_rng(0).random(program.inputs[0].shape, np.float32)
    out = program.run(x, threads=threads)
    (ms,) = least_ms([[functools.partial(program.run, x, threads=threads, out=out)]], rounds=2)
    return ms, resident_mb("VmHWM") - before - (x.nbytes + out[0].nbytes) / 2**20


def at_any_size(model: Model) -> onnx.ModelProto:
    proto = onnx.load(model.path)
    del proto.graph.value_info[:]
    for port in (proto.graph.input[0], proto.graph.output[0]):
        for axis in (2, 3):
            port.type.tensor_type.shape.dim[axis].dim_param = f"{port.name}{axis}"
    return proto


def size_scaling(options: Options) -> Iterator[Row]:
    yield "model", "precision", "size", "ns a pixel", "MB beyond input and output"
    saved, spawn = options.folder / "scale.nnk", multiprocessing.get_context("spawn")
    for model in options.workloads(("plain_sr", "curve_net")):
        for precision in PRECISIONS:
            for height, width in SIZES:
                x = np.resize(model.samples[0], (1, 3, height, width))
                calibration = [x] if precision == "int8" else None
                proto = at_any_size(model)
                nnkit.compile(proto, x, calibration=calibration, precision=precision).save(saved)
                with ProcessPoolExecutor(1, spawn) as process:
                    ms, mb = process.submit(measure_alone, saved, options.threads).result()
                size, ns = f"{width}x{height}", 1e6 * ms / (height * width)
                yield model.path.stem, precision, size, f"{ns:.0f}", f"{mb:.1f}"


SUITES: dict[str, Callable[[Options], Iterator[Row]]] = {
    "int8": lambda options: against_peers(options.workloads(), "int8", options.threads),
    "float32": lambda options: against_peers(options.workloads(), "float32", options.threads),
    "zoo": lambda options: against_peers(options.zoo(), "float32", options.threads),
    "threads": thread_scaling,
    "scale": size_scaling,
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("suites", nargs="*", metavar="SUITE", help="default: all")
    parser.add_argument("--models", nargs="+", default=[], metavar="NAME")
    parser.add_argument("--threads", type=int, default=1)
    args = parser.parse_args()
    if unknown := set(args.suites) - set(SUITES):
        parser.error(f"unknown suite {', '.join(unknown)}; choose from {', '.join(SUITES)}")
    logging.disable(logging.WARNING)

    cpu = ov.Core().get_property("CPU", "FULL_DEVICE_NAME").strip()
    print(f"{cpu} ({platform.machine()}), {args.threads} thread(s)")
    print(f"onnxruntime {ort.__version__}, OpenVINO {ov.__version__.split('-')[0]}")
    with tempfile.TemporaryDirectory() as folder:
        options = Options(args.models, args.threads, Path(folder))
        for suite in args.suites or SUITES:
            print(f"\n{suite}\n")
            if suite == "zoo" and not os.environ.get("NNKIT_TEST_DATA"):
                print("Skipped: set NNKIT_TEST_DATA to the folder that holds zoo/.")
                continue
            for index, row in enumerate(SUITES[suite](options)):
                print(f"| {' | '.join(row)} |", flush=True)
                if index == 0:
                    print("|---" * len(row) + "|")


if __name__ == "__main__":
    main()
