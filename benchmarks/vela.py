"""DRAM traffic on ethos-u65, beside that of Arm's compiler in the same 384 KiB.

    python benchmarks/vela.py

docs/targets.md says how Vela's figures were counted. Exits 1 if a ratio misses its goal.
"""

from __future__ import annotations

import math
import sys
import tempfile
from pathlib import Path

import nnkit
import workloads

# The bytes that Vela 5.2's commands move, and the goal for that over nnkit's.
VELA = {
    "se_block": (44_301_472, 0.75),  # a tie, but for the 8-bit copy that saves a second float read
    "se_enhancer": (249_902_320, 1.9),
    "plain_sr": (30_704_624, 4),
    "curve_net": (234_137_344, 100),
    "unet": (13_478_960, 15),
    "mobilenet_v3_small": (2_916_568, 0.99),
    "resnet18": (16_302_824, 1.2),
}


def traffic(model: Path) -> int:
    """Return the bytes moved, with the float input and output counted once at a byte an element."""
    program = nnkit.compile(model, target="ethos-u65", precision="int8", optimize="traffic")
    elements = sum(math.prod(port.shape) for port in (*program.inputs, *program.outputs))
    return program.estimate().dram_bytes - 3 * elements


def main() -> int:
    print("| Model | Vela, MB | nnkit, MB | Less by | Goal |\n|---|--:|--:|--:|--:|")
    missed = False
    with tempfile.TemporaryDirectory() as folder:
        for name, (vela, goal) in VELA.items():
            ours = traffic(workloads.export(name, Path(folder)))
            missed |= vela / ours < goal
            print(
                f"| {name} | {vela / 1e6:.2f} | {ours / 1e6:.2f} | {vela / ours:.2f}x | {goal}x |"
            )
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
