"""An argument of the wrong kind is one of nnkit's errors, whichever call it is given to."""

import dataclasses

import numpy as np
import pytest
import torch

import nnkit
from nnkit import Graph, ImageSpec, Scheme, Target, backend, image, ops
from support import parse

MODEL = parse("(float[1,3,8,8] x) => (float[1,3,8,8] y)", "y = Tanh(x)")
X = np.linspace(0, 1, 192, dtype=np.float32).reshape(1, 3, 8, 8)
FRAME, RGB = np.zeros((8, 8, 3), np.uint8), ImageSpec()
STRAYS = [
    *(None, object(), len, True, -1, 2.5, 10**30, 10**400, "text", "a\0b", "\udc80", b"bytes"),
    *([], [None], [[1], 2], (1.5, "text"), {1: 2}, {"x": None}, {"x": "text"}, {"a\0b": (1,)}),
    *({"x": (-1, 3, 8, 8)}, {"input": (-1, 3, 8, 8)}),
    *(np.ones((2, 2)), np.array(["text"]), torch.ones(2)),
]

LOADING = {"model": MODEL, "example_inputs": X, "shapes": None, "constants": None}
FRAMED = LOADING | {"target": "k230", "preprocess": None, "postprocess": None}
QUANTIZING = FRAMED | {"calibration": [X], "precision": "int8", "min_psnr": 1, "percentile": 99}
QUANTIZING |= {"ranges": "minmax", "rounding": "nearest", "equalize": False}
QUANTIZING |= {"scheme": None, "overrides": None}
SCALED = {"scale": 0.5, "zero_point": 0}


def built(method):
    """Return a method of a new graph, with one of its values in place of each Ellipsis."""

    def call(**arguments):
        graph = Graph()
        value = graph.input("first", (2,))
        given = {name: value if x is ... else x for name, x in arguments.items()}
        leading = [given.pop(name) for name in ("op_type", "operand") if name in given]
        return getattr(graph, method)(*leading, **given)

    return call


#: What finds the function, given a compiled program; and arguments with which it succeeds.
CALLS = {
    "compile": (lambda _: nnkit.compile, QUANTIZING | {"optimize": "time", "dump_dir": None}),
    "compile a module": (lambda _: nnkit.compile, FRAMED | {"model": torch.nn.Tanh()}),
    "compile for frames": (
        lambda _: nnkit.compile,
        LOADING | {"example_inputs": FRAME, "preprocess": RGB, "calibration": [FRAME]},
    ),
    "quantize": (lambda _: nnkit.quantize, QUANTIZING),
    "legalize": (lambda _: nnkit.legalize, FRAMED),
    "check": (lambda _: nnkit.check, LOADING | {"target": "k230"}),
    "compare": (
        lambda program: lambda **given: nnkit.compare(**{"program": program} | given),
        {"model": MODEL, "inputs": X, "samples": None, "constants": None},
    ),
    "compare with a module": (
        lambda program: lambda **given: nnkit.compare(program, torch.nn.Tanh(), **given),
        {"inputs": X, "constants": None},
    ),
    "load": (lambda _: nnkit.load, {"source": "model.nnk"}),
    "run": (lambda program: program.run, {"inputs": X, "threads": 1, "out": None}),
    "simulate": (lambda program: program.simulate, {"inputs": X, "keep": (), "watch_finite": 0}),
    "profile": (lambda program: program.profile, {"inputs": X, "repeats": 1}),
    "save": (lambda program: program.save, {"path": "saved.nnk", "strip": False}),
    "save_trace": (lambda program: program.estimate().save_trace, {"path": "trace.json"}),
    "worst": (lambda program: nnkit.compare(program, MODEL, X).worst, {"count": 1}),
    "Graph": (lambda _: lambda opset: Graph(opset).constant(1), {"opset": 18}),
    "Graph.load": (lambda _: Graph.load, LOADING),
    "Graph.save": (lambda _: Graph.load(MODEL).save, {"path": "saved.onnx"}),
    "run_pass": (lambda _: Graph.load(MODEL).run_pass, {"name": "fuse-maps", "target": None}),
    "input": (lambda _: built("input"), {"name": "x", "shape": (1,), "dtype": "float32"}),
    "constant": (lambda _: built("constant"), {"array": X, "name": None}),
    "full_like": (lambda _: built("full_like"), {"like": ..., "value": 0, "name": None}),
    "op": (
        lambda _: built("op"),
        {"op_type": "Elu", "operand": ..., "name": None, "outputs": 1, "alpha": 1.0},
    ),
    "output": (lambda _: built("output"), {"value": ..., "name": None}),
    "Target.get": (lambda _: Target.get, {"target": "k230"}),
    "Target": (lambda _: Target, dataclasses.asdict(Target.get("k230"))),
    "Scheme": (lambda _: Scheme, {"tensors": {}}),
    "an entry of a scheme": (
        lambda _: lambda **entry: nnkit.compile(MODEL, scheme={"x": entry}),
        {"bits": 8, "weight_bits": None, "range": (0, 1), "gains": None},
    ),
    "Scheme.load": (lambda _: Scheme.load, {"path": "scheme.json"}),
    "Scheme.save": (lambda program: program.scheme.save, {"path": "saved.json"}),
    "ImageSpec": (lambda _: ImageSpec, dataclasses.asdict(RGB)),
    "to_frame": (lambda _: image.to_frame, {"tensor": X.astype("u1"), "spec": RGB} | SCALED),
    "to_tensor": (
        lambda _: image.to_tensor,
        {"frame": FRAME, "spec": RGB, "size": None, "channels": 3, "dtype": "u1"} | SCALED,
    ),
    "read": (lambda _: image.read, {"path": "picture.png", "spec": RGB}),
    "write": (lambda _: image.write, {"path": "saved.png", "frame": FRAME, "spec": RGB}),
    "add": (lambda _: ops.add, {"a": X, "b": X, "alpha": 2, "out": None}),
    "greater": (lambda _: ops.greater, {"a": X, "b": X, "out": None}),
    "fill": (lambda _: ops.fill, {"array": X.copy(), "value": 1}),
    "run_model": (
        lambda _: backend.run_model,
        {"model": MODEL, "inputs": [X], "device": "CPU", "target": "cpu"},
    ),
    "run_node": (
        lambda _: backend.run_node,
        {"node": MODEL.graph.node[0], "inputs": [X], "opset_version": 18},
    ),
}


@pytest.fixture
def program(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    program = nnkit.compile(MODEL)
    program.save("model.nnk")
    program.scheme.save("scheme.json")
    image.write("picture.png", FRAME, RGB)
    return program


@pytest.mark.parametrize("name", CALLS)
def test_a_stray_argument_raises_only_nnkits_errors(name, program):
    find, arguments = CALLS[name]
    call, escaped = find(program), []
    call(**arguments)
    for argument in arguments:
        for stray in STRAYS:
            try:
                call(**arguments | {argument: stray})
            except nnkit.Error:
                pass
            except Exception as error:
                escaped.append(f"{argument}={stray!r}: {error!r}"[:200])
    assert not escaped, "\n".join(escaped)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda program: program.save(None), "`path` must be a path, not None"),
        (lambda program: program.simulate(X, keep=3), "`keep` must be names of tensors"),
        (lambda _: image.read("picture.png", "rgb"), "`spec` must be an ImageSpec"),
        (lambda _: nnkit.quantize(MODEL, calibration=[X], min_psnr="40"), "`min_psnr` must be a"),
        (lambda _: nnkit.quantize(MODEL, calibration=[X], equalize="no"), "`equalize` must be"),
    ],
)
def test_the_message_names_the_argument(call, message, program):
    with pytest.raises(nnkit.InputError, match=message):
        call(program)
