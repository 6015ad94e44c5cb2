"""nncase's Python API, with ONNX models for the K230 legalized on the way in.

    import nnkit.compat.nncase as nncase

Every other name is nncase's own. It runs in this process, so a failure that legalizing does not
prevent still aborts; ``nnkit.build_kmodel`` turns that into an exception.

Importing this replaces ``nncase.Compiler`` too, for the whole process. So it stays in effect if
another import, such as ``from nncase_base_func import *``, rebinds the name ``nncase``.
"""

from __future__ import annotations

import importlib
import json
import os
from pathlib import Path
from typing import IO, Any

import nnkit
from nnkit._observer import logger
from nnkit._vendors.nncase.runner import environment
from nnkit.compat._schemes import misfit

os.environ.update(environment())
_nncase = importlib.import_module("nncase")

__all__ = [
    name
    for name, value in vars(_nncase).items()
    if getattr(value, "__module__", "") in ("nncase", "_nncase") and not name.startswith("_")
]


class Compiler(_nncase.Compiler):  # type: ignore[name-defined,misc]
    """nncase's compiler, which gets ONNX models legalized.

    A ``quant_scheme`` names the tensors of one model, and is given later. So nncase gets the model
    only when it first needs it: as it is, if the scheme was made for that.
    """

    def __init__(self, compile_options: Any) -> None:
        super().__init__(compile_options)
        self._legalizes = compile_options.target == "k230"
        self._waiting: tuple[bytes, Any] | None = None

    def import_onnx(self, model_content: bytes | IO[bytes], options: Any) -> None:
        model = model_content if isinstance(model_content, bytes) else model_content.read()
        if self._legalizes:
            self._waiting = model, options
        else:
            super().import_onnx(model, options)

    def use_ptq(self, ptq_dataset_options: Any) -> None:
        self._hand_over(ptq_dataset_options.quant_scheme)
        super().use_ptq(ptq_dataset_options)

    def compile(self) -> None:
        self._hand_over()
        super().compile()

    @property
    def module(self) -> Any:
        self._hand_over()
        return super().module

    def create_evaluator(self, stage: int) -> Any:
        self._hand_over()
        return super().create_evaluator(stage)

    def _hand_over(self, scheme: str = "") -> None:
        if self._waiting is not None:
            model, options = self._waiting
            super().import_onnx(_model_for(model, scheme), options)
            self._waiting = None


def _model_for(model: bytes, scheme: str) -> bytes:
    try:
        legal = nnkit.legalize(model).to_onnx()
    except nnkit.Error as error:  # such as dynamic sizes, which shape buckets need
        logger.warning("nncase gets the model as it is: %s", error)
        return model
    if not scheme:
        return legal
    names = {tensor["Name"] for tensor in json.loads(Path(scheme).read_bytes())["Outputs"]}
    if misfit(legal, names) <= misfit(model, names):
        return legal
    logger.warning(
        "nncase gets the model as it is, because %s was made for that. To have it legalized, "
        "export the scheme again through nnkit.compat",
        scheme,
    )
    return model


vars(_nncase)["Compiler"] = Compiler


def __getattr__(name: str) -> Any:
    return getattr(_nncase, name)
