"""From a model to a checked .kmodel, by way of nncase."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, Unpack

import numpy as np

from nnkit import _core
from nnkit._arguments import as_flag, as_path
from nnkit._compile import compile, sources_of
from nnkit._errors import InputError, VendorError
from nnkit._files import Sources
from nnkit._inputs.arrays import Array, Inputs, Outputs, TensorInfo, bind_inputs
from nnkit._inputs.frames import Specs, load_framed
from nnkit._inputs.listing import listed
from nnkit._inputs.model import Constants, Model, Shapes
from nnkit._inputs.samples import Calibration, Samples
from nnkit._observer import logger
from nnkit._quantize import Tuning, calibration_samples, quantize_options
from nnkit._results.display import Summarized, Summary, quantity
from nnkit._target import Target, TargetLike
from nnkit._vendors.nncase.runner import Handoff, Runner, handoff_files

_LEAST_USABLE_PSNR = 30.0


@dataclass(frozen=True, repr=False)
class KModel(Summarized):
    """A program for the K230, made by nncase.

    ``psnr`` is that of its worst output for the most varied calibration sample, on nncase's
    simulator against nnkit in float32; None if it was not verified.
    """

    data: bytes
    psnr: float | None
    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]
    _sources: Sources = field(default=Sources(), compare=False)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write ``data``, replacing the file in one step, unless it was made from that."""
        self._sources.write(path, self.data, _core.KMODEL_FILE)

    def simulate(self, inputs: Inputs, *, timeout: float = 3600.0) -> Outputs:
        """Run it on nncase's simulator, in a child process. That takes seconds to minutes."""
        arrays = Runner(timeout).simulate(self.data, bind_inputs(inputs, self.inputs))
        return _shaped(arrays, self.outputs)

    def _summary(self) -> Summary:
        ports = [("input", self.inputs), ("output", self.outputs)]
        return Summary(
            f"K230 kmodel of {quantity(len(self.data), 'B')}",
            [
                "Not verified"
                if self.psnr is None
                else f"{self.psnr:.1f} dB against float, on nncase's simulator"
            ],
            ["port", "name", "type", "shape"],
            [[kind, x.name, x.dtype.name, str(x.shape)] for kind, infos in ports for x in infos],
        )


def build_kmodel(
    model: Model,
    example_inputs: Inputs = None,
    *,
    calibration: Calibration,
    legalize: bool = True,
    verify: bool = True,
    precision: Literal["auto", "int8", "int16"] = "auto",
    min_psnr: float = 40.0,
    target: TargetLike = "k230",
    shapes: Shapes | None = None,
    constants: Constants | None = None,
    preprocess: Specs = None,
    postprocess: Specs = None,
    timeout: float = 3600.0,
    dump_dir: str | os.PathLike[str] | None = None,
    **tuning: Unpack[Tuning],
) -> KModel:
    """Compile a model for the real K230, with nncase in a child process.

    The other arguments are as for ``quantize``, whose choices nncase is made to follow.

    Args:
        legalize: False gives nncase the model as it is, to calibrate at 8 bits by itself.
        verify: Whether to run the result on nncase's simulator, which enforces the chip's limits.
        timeout: Seconds that nncase may take in all.
        dump_dir: A folder that gets the files given to nncase.

    Raises:
        VendorError: nncase is missing, or failed; then it has the node, the log and a reproducer.
            Or "auto" gave a kmodel that is under both 30 dB and ``min_psnr``.
    """
    machine, verify = Target.get(target), as_flag("verify", verify)
    legalize = as_flag("legalize", legalize)
    runner = Runner(timeout)
    graph = load_framed(model, example_inputs, shapes, constants, preprocess, postprocess)
    calibration = listed(calibration)
    sources = sources_of(model, graph, target, calibration, tuning, tunes=True)
    folder = None if dump_dir is None else as_path("dump_dir", dump_dir)
    sources.expect_room(handoff_files(folder, legalize), make_folders=True)
    reference = compile(graph)
    samples = calibration_samples(graph, calibration)
    chosen = _most_varied(samples)
    probe = samples.read(chosen)
    if probe is None:
        raise InputError("`calibration` has no samples")
    expected = reference.run(probe)
    options = quantize_options(graph, samples, precision, min_psnr, tuning)
    if legalize:
        onnx, scheme = _core.hand_off(_core.quantize(graph._handle, machine, options))
        handoff = Handoff(onnx, [probe], scheme)
    elif unheeded := [*tuning, *["precision"] * (precision == "int16")]:
        raise InputError(f"`{unheeded[0]}` needs legalizing: without it, nncase quantizes alone")
    else:
        handoff = Handoff(
            graph.to_onnx(), [probe, *(x for i, x in enumerate(samples) if i != chosen)]
        )
    if folder is not None:
        handoff.write(folder)
    data, outputs = runner.build(handoff, simulate=verify)
    if outputs is None:
        return KModel(data, None, graph.inputs, graph.outputs, sources)
    psnr = _worst_psnr(_shaped(outputs, graph.outputs), expected)
    is_automatic = legalize and precision == "auto" and tuning.get("scheme") is None
    if is_automatic and not psnr >= min(min_psnr, _LEAST_USABLE_PSNR):
        raise VendorError(
            f"the kmodel reaches only {psnr:.1f} dB on nncase's simulator, short of {min_psnr:g} "
            'dB. To accept less, lower min_psnr (--min-psnr) or name a precision, such as "int16"'
        )
    if not psnr >= min_psnr:
        logger.warning("the kmodel reaches %.1f dB, short of %g dB", psnr, min_psnr)
    return KModel(data, psnr, graph.inputs, graph.outputs, sources)


def _most_varied(samples: Samples) -> int:
    """Return the index of the sample to verify with: one that shows errors, in any order."""
    spreads = [sum(float(x.std(dtype=np.float64)) for x in each if x.size) for each in samples]
    return int(np.argmax(spreads)) if spreads else 0


def _shaped(arrays: Sequence[Array], infos: Sequence[TensorInfo]) -> Outputs:
    shapes = [tuple(map(int, info.shape)) for info in infos]
    if [x.size for x in arrays] != list(map(math.prod, shapes)):
        raise VendorError(f"nncase gives outputs of {[x.shape for x in arrays]}, not {shapes}")
    arrays = [  # nncase has int16 in place of uint16
        x.view(np.uint16) if info.dtype == np.uint16 else x
        for x, info in zip(arrays, infos, strict=True)
    ]
    return Outputs(map(np.reshape, arrays, shapes), [info.name for info in infos])


def _worst_psnr(got: Sequence[Array], want: Sequence[Array]) -> float:
    worst = math.inf
    for actual, expected in zip(got, want, strict=True):
        exact = expected.astype(np.float64).ravel()
        error = float(np.nan_to_num(np.square(actual.ravel() - exact).mean(), nan=math.inf))
        peak = float(np.ptp(exact) or np.abs(exact).max() or 1)
        if error > 0:
            worst = min(worst, 20 * math.log10(peak) - 10 * math.log10(error))
    return worst
