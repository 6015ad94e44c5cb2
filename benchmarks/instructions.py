"""Count the instructions that small programs execute under qemu, with and without vectors.

    python benchmarks/instructions.py [riscv64 | aarch64] [--case NAME]

These are counts, not timings: a vector instruction may take many cycles. Each is for one whole run,
from float input to output, without loading. It needs the cross toolchain and qemu-user, and exits
with 1 if RVV misses a goal.
"""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import nnkit

ROOT = Path(__file__).resolve().parents[1]
SHAPE = (1, 32, 8, 24)
PLATFORMS = {  # the emulator, and the instruction sets to count
    "riscv64": (["qemu-riscv64", "-cpu", "rv64,v=true,vlen=128,vext_spec=v1.0"], ["scalar", "rvv"]),
    "aarch64": (["qemu-aarch64", "-cpu", "cortex-a76"], ["scalar", "neon", "neondot"]),
}


@dataclass(frozen=True)
class Case:
    """A program, and how many times fewer instructions than scalar RVV must take on it."""

    build: Callable[[], nnkit.Program]
    goal: float = 0


def random(*shape: int) -> np.ndarray:
    """Return seeded floats in [0, 1)."""
    return np.random.default_rng(0).random(shape, dtype=np.float32)


def layer(precision: str, op: str, *constants: np.ndarray, **attributes: Any) -> nnkit.Program:
    """Compile one ONNX operator applied to an input of SHAPE."""
    graph = nnkit.Graph()
    x = graph.input("x", SHAPE, "float32")
    graph.output(graph.op(op, x, *map(graph.constant, constants), **attributes))
    calibration = [random(*SHAPE)] if precision == "int8" else None
    return nnkit.compile(graph, calibration=calibration, precision=precision)


def layer_cases(precision: str) -> dict[str, Case]:
    """Return a case for each family of kernels."""

    def case(op: str, *constants: np.ndarray, goal: float = 0, **attributes: Any) -> Case:
        return Case(lambda: layer(precision, op, *constants, **attributes), goal)

    pads, goal = [1, 1, 1, 1], 5 if precision == "int8" else 0
    no_region, doubled = np.zeros(0, np.float32), np.array([1, 1, 2, 2], np.float32)
    cases = {
        "convolution 3x3": case("Conv", random(32, 32, 3, 3) - 0.5, pads=pads, goal=goal),
        "convolution 1x1": case("Conv", random(64, 32, 1, 1) - 0.5),
        "depthwise 3x3": case("Conv", random(32, 1, 3, 3) - 0.5, pads=pads, group=32),
        "max pool 3x3": case("MaxPool", kernel_shape=[3, 3], pads=pads),
        "sigmoid": case("Sigmoid"),
        "bilinear resize": case("Resize", no_region, doubled, mode="linear"),
    }
    return {f"{precision} {name}": each for name, each in cases.items()}


def encoder(kind: str) -> nnkit.Program:
    """Compile a program that only turns a float picture into a frame."""
    graph = nnkit.Graph()
    graph.output(graph.input("x", (1, 3, 8, 512), "float32"))
    return nnkit.compile(graph, postprocess=nnkit.ImageSpec(kind))


CASES = {
    **layer_cases("int8"),
    **layer_cases("float32"),
    "float to NV12": Case(lambda: encoder("nv12"), 5),
    "float to RGB": Case(lambda: encoder("rgb")),
}


def build_runner(platform: str, folder: Path) -> Path:
    """Cross-compile tests/c/run_program.c and the runtime."""
    options = ["--toolchain", f"cmake/{platform}.cmake", "-DNNK_TESTS=ON", "-DNNK_COMPILER=OFF"]
    for arguments in (["-B", folder, *options], ["--build", folder, "-j2", "-t", "run_program"]):
        subprocess.run(["cmake", *arguments], cwd=ROOT, stdout=subprocess.DEVNULL, check=True)
    return folder / "run_program"


def count_instructions(emulator: list[str], isa: str, command: list[str]) -> int:
    """Add up the lengths of the blocks that qemu runs; it lists each just before its first run."""
    lengths: dict[bytes, int] = {}
    count = listed = 0
    with subprocess.Popen(
        [*emulator, "-d", "in_asm,exec,nochain", *command],
        env=os.environ | {"NNKIT_ISA": isa},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
    ) as process:
        assert process.stderr
        for line in process.stderr:
            if line.startswith(b"0x"):
                listed += 1
            elif line.startswith(b"Trace"):
                if listed:
                    lengths[line], listed = listed, 0
                count += lengths[line]
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return count


def main() -> int:
    """Print a Markdown table of the counts."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("platform", nargs="?", choices=PLATFORMS, default="riscv64")
    parser.add_argument("--case", choices=CASES, action="append", help="the default is all")
    args = parser.parse_args()
    emulator, isas = PLATFORMS[args.platform]
    folder = ROOT / "build-instructions" / args.platform
    command = [str(build_runner(args.platform, folder)), str(folder / "case.nnk")]

    print("| Program |", " | ".join(isas), "| Fewer by |")
    print("|---|" + "--:|" * (len(isas) + 1))
    missed = []
    for name in args.case or CASES:
        CASES[name].build().save(command[1])
        counts = [
            count_instructions(emulator, isa, [*command, "1"])
            - count_instructions(emulator, isa, [*command, "0"])
            for isa in isas
        ]
        ratio = counts[0] / counts[-1]
        print(f"| {name} |", " | ".join(f"{n:,}" for n in counts), f"| {ratio:.1f}x |", flush=True)
        if args.platform == "riscv64" and ratio < CASES[name].goal:
            missed.append(f"{name} misses its goal of {CASES[name].goal}x")
    print(*missed, sep="\n", file=sys.stderr, end="")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
