"""From a model to a program."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Literal, Unpack

from nnkit import _core
from nnkit._arguments import as_path, expect_one_of
from nnkit._arrays import Inputs
from nnkit._errors import FileError
from nnkit._frames import Specs, load_framed
from nnkit._model import Constants, Model, Shapes
from nnkit._program import Program
from nnkit._quantize import Tuning, expect_known, quantize_options, warn_if_quantized
from nnkit._samples import Calibration
from nnkit._target import Target, TargetLike

GOALS = ("time", "traffic", "memory")  # in nnk_optimize's order
PRECISIONS = ("float32", "int8", "int16", "auto")


def compile(
    model: Model,
    example_inputs: Inputs = None,
    *,
    target: TargetLike = "cpu",
    shapes: Shapes | None = None,
    constants: Constants | None = None,
    preprocess: Specs = None,
    postprocess: Specs = None,
    calibration: Calibration | None = None,
    precision: str | None = None,
    min_psnr: float = 40.0,
    optimize: Literal["time", "traffic", "memory"] = "time",
    dump_dir: str | os.PathLike[str] | None = None,
    **tuning: Unpack[Tuning],
) -> Program:
    """Compile a model for a target. The model is left unchanged.

    Args:
        model: A ``torch.nn.Module``, an ONNX path, ``bytes``, a ``ModelProto`` or a ``Graph``.
        example_inputs: Traces a torch module, and binds dynamic sizes.
        target: "cpu", "k230", "ethos-u65", the path of a TOML file, or a ``Target``.
        shapes: Input shapes by name.
        constants: Inputs to fix now, by name, to an array or a fill value.
        preprocess: An ``ImageSpec``, or a dict of them by input name: the program takes frames.
        postprocess: The same for outputs: the program gives frames.
        calibration: Samples, each in the form that ``Program.run`` takes, or a folder of pictures.
        precision: "float32", "int8", "int16" or "auto". The default is "auto" with calibration,
            and otherwise what the model already is. "int8" or "int16" without calibration gives a
            program that can only ``estimate``.
        min_psnr: The dB against float that "auto" must reach.
        optimize: Least "time", least DRAM "traffic", or least DRAM "memory".
        dump_dir: A folder for the graph after each pass, the tiling decisions and the commands.
        tuning: ``ranges``, ``percentile``, ``rounding``, ``equalize``, ``scheme`` and
            ``overrides``, as for ``quantize``.

    Raises:
        Error: Its ``node`` names the part of the model at fault.
    """
    machine = Target.get(target)
    expect_known(tuning)
    expect_one_of("optimize", optimize, GOALS)
    expect_one_of("precision", "auto" if precision is None else precision, PRECISIONS)
    graph = load_framed(model, example_inputs, shapes, constants, preprocess, postprocess)
    warn_if_quantized(graph, precision, tuning)
    quantize = None
    if precision != "float32" and any(
        x is not None for x in (precision, calibration, *tuning.values())
    ):
        quantize = quantize_options(graph, calibration, precision or "auto", min_psnr, tuning)
    final = graph._handle.copy()
    folder = None if dump_dir is None else os.fsencode(make_folder(dump_dir))
    handle = _core.compile(final, machine, GOALS.index(optimize), folder, quantize)
    return Program(handle, graph._handle, final)


def make_folder(path: str | os.PathLike[str]) -> Path:
    folder = as_path("dump_dir", path)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise FileError(f"cannot make the folder '{path}': {error.strerror}") from error
    return folder
