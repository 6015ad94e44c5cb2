"""Files that each release wrote still open, and give what they gave then.

For a new release, `python tests/test_released_files.py` adds a folder. Older folders never change.
"""

import dataclasses
import json
from pathlib import Path

import numpy as np
import pytest

import nnkit
from support import assert_close, psnr, reference

RELEASED = Path(__file__).with_name("released")
each_release = pytest.mark.parametrize("folder", sorted(RELEASED.glob("*/")), ids=lambda x: x.name)


@each_release
def test_programs_give_the_same_outputs(folder):
    saved = np.load(folder / "arrays.npz")
    assert_close(nnkit.load(folder / "float32.nnk").run(saved["x"])[0], saved["float32"], 1e-5)
    for name, given in (("int8", "x"), ("int16", "x"), ("frames", "frame")):
        program = nnkit.load(folder / f"{name}.nnk")
        np.testing.assert_array_equal(program.run(saved[given])[0], saved[name])
        np.testing.assert_array_equal(program.simulate(saved[given]).outputs[0], saved[name])


@each_release
def test_a_stored_graph_still_compares(folder):
    program, x = nnkit.load(folder / "int8.nnk"), np.load(folder / "arrays.npz")["x"]
    assert nnkit.compare(program, folder / "model.onnx", x).psnr > 35


@each_release
def test_a_target_and_a_scheme_mean_the_same(folder):
    target = nnkit.Target.get(folder / "target.toml")
    assert target == nnkit.load(folder / "int8.nnk").target
    model, x = folder / "model.onnx", np.load(folder / "arrays.npz")["x"]
    program = nnkit.compile(model, target=target, scheme=folder / "scheme.json")
    assert dict(program.scheme) == dict(nnkit.Scheme.load(folder / "scheme.json"))
    assert psnr(program.run(x)[0], reference(model, x)[0]) > 35


def gated_upscaler(rng):
    g = nnkit.Graph()

    def conv(x, *shape):
        weights = rng.normal(0, np.prod(shape[1:]) ** -0.5, shape).astype(np.float32)
        return g.op("Conv", x, g.constant(weights), pads=[shape[-1] // 2] * 4)

    features = g.op("Relu", conv(g.input("x", (1, 3, 8, 12)), 6, 3, 3, 3))
    gate = g.op("Sigmoid", conv(g.op("GlobalAveragePool", features), 6, 6, 1, 1))
    g.output(g.op("DepthToSpace", conv(g.op("Mul", features, gate), 12, 6, 3, 3), blocksize=2), "y")
    return g


def add_release():
    folder, rng = RELEASED / nnkit.__version__, np.random.default_rng(0)
    folder.mkdir(parents=True)
    model, nv12 = folder / "model.onnx", nnkit.ImageSpec("nv12")
    gated_upscaler(rng).save(model)
    target = dataclasses.replace(nnkit.Target.get("k230"), name="small", scratchpad_bytes=2048)
    lines = [f"{key} = {json.dumps(value)}\n" for key, value in vars(target).items()]
    (folder / "target.toml").write_text("".join(lines))
    x, frame = rng.random((1, 3, 8, 12), np.float32), rng.integers(0, 256, (12, 12), np.uint8)
    arrays = {"x": x, "frame": frame}
    for name, given, options in (
        ("float32", x, {}),
        ("int8", x, {"target": target, "calibration": [x], "precision": "int8"}),
        ("int16", x, {"calibration": [x], "precision": "int16"}),
        ("frames", frame, {"calibration": [frame], "preprocess": nv12, "postprocess": nv12}),
    ):
        program = nnkit.compile(model, **options)
        program.save(folder / f"{name}.nnk", strip=name != "int8")
        (arrays[name],) = program.run(given)
        if name == "int8":
            program.scheme.save(folder / "scheme.json")
    np.savez_compressed(folder / "arrays.npz", **arrays)


if __name__ == "__main__":
    add_release()
