"""nncase's Python API, with ONNX models for the K230 legalized on the way in.

    import nnkit.compat.nncase as nncase

Every other name is nncase's own. It runs in this process, so a failure that legalizing does not
prevent still aborts; ``nnkit.build_kmodel`` turns that into an exception.
"""

from __future__ import annotations

import importlib
import os
from typing import IO, Any

import nnkit
from nnkit._observer import logger
from nnkit._vendors.nncase.runner import environment

os.environ.update(environment())
_nncase = importlib.import_module("nncase")

__all__ = [
    name
    for name, value in vars(_nncase).items()
    if getattr(value, "__module__", "") in ("nncase", "_nncase") and not name.startswith("_")
]


class Compiler(_nncase.Compiler):  # type: ignore[name-defined,misc]
    """nncase's compiler, whose ``import_onnx`` legalizes first."""

    def __init__(self, compile_options: Any) -> None:
        super().__init__(compile_options)
        self._legalizes = compile_options.target == "k230"

    def import_onnx(self, model_content: bytes | IO[bytes], options: Any) -> None:
        model = model_content if isinstance(model_content, bytes) else model_content.read()
        if self._legalizes:
            try:
                model = nnkit.legalize(model).to_onnx()
            except nnkit.Error as error:  # such as dynamic sizes, which shape buckets need
                logger.warning("nncase gets the model as it is: %s", error)
        super().import_onnx(model, options)


def __getattr__(name: str) -> Any:
    return getattr(_nncase, name)
