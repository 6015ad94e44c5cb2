"""DRAM traffic on ethos-u65, beside that of Arm's compiler in the same 384 KiB.

    python benchmarks/vela.py

docs/targets.md says how Vela's figures were counted. Exits 1 if a ratio misses its goal.
"""

from __future__ import annotations

import math
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import helper

import nnkit
import workloads

# The bytes that Vela 5.2's commands move, and the goal for that over nnkit's.
VELA = {
    "se_block": (44_301_472, 0.99),
    "se_enhancer": (249_902_320, 1.9),
    "plain_sr": (30_704_624, 4),
    "curve_net": (234_137_344, 100),
    "unet": (13_478_960, 15),
    "mobilenet_v3_small": (2_916_568, 0.99),
    "resnet18": (16_302_824, 1.2),
}


def taking_bytes(path: Path) -> onnx.ModelProto:
    """Return the model with an input of 8-bit pixels, as Vela's has, which it divides by 255."""
    model = onnx.load(path)
    graph, (port,) = model.graph, model.graph.input
    graph.initializer.append(helper.make_tensor("white", onnx.TensorProto.FLOAT, [], [255]))
    graph.node.insert(0, helper.make_node("Div", ["reals", "white"], [port.name]))
    graph.node.insert(0, helper.make_node("Cast", ["pixels"], ["reals"], to=onnx.TensorProto.FLOAT))
    port.name, port.type.tensor_type.elem_type = "pixels", onnx.TensorProto.UINT8
    return model


def traffic(path: Path) -> int:
    """Return the bytes moved, with the float output counted at a byte an element."""
    model = taking_bytes(path)
    shape = [size.dim_value for size in model.graph.input[0].type.tensor_type.shape.dim]
    program = nnkit.compile(
        model,
        target="ethos-u65",
        optimize="traffic",
        calibration=[np.random.default_rng(0).integers(0, 256, shape, np.uint8)],
        precision="int8",
        min_psnr=1,
        ranges="minmax",
        rounding="nearest",
        equalize=False,
    )
    return program.estimate().dram_bytes - 3 * math.prod(program.outputs[0].shape)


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
