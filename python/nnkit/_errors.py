"""The exceptions, and the one map to them from the core's statuses."""

from __future__ import annotations

import importlib
from pathlib import Path
from types import ModuleType
from typing import NoReturn


class Error(Exception):
    """The base of nnkit's errors. ``node`` names the ONNX node or tensor at fault, if one is."""

    def __init__(self, message: str, node: str | None = None) -> None:
        super().__init__(message)
        self.node = node


class ModelError(Error):
    """The model is wrong."""


class UnsupportedError(Error):
    """The model is valid, and nnkit or the target cannot do it."""


class InputError(Error, ValueError):
    """An argument, a sample or an input tensor is wrong."""


class ProgramError(Error):
    """A ``.nnk`` file is damaged, or from a later release."""


class FileError(Error, OSError):
    """A file cannot be read or written."""


class VendorError(Error):
    """nncase failed, or is missing.

    ``log`` is all that it printed, and ``reproducer`` a small ONNX file that it fails on too.
    """

    def __init__(
        self, message: str, node: str | None = None, log: str = "", reproducer: Path | None = None
    ) -> None:
        super().__init__(message, node)
        self.log, self.reproducer = log, reproducer


for _kind in (Error, *Error.__subclasses__()):
    _kind.__module__ = "nnkit"  # so that a traceback shows the name to catch

_BY_STATUS = {1: ModelError, 2: UnsupportedError, 3: InputError, 4: ProgramError, 6: FileError}
_NO_MEMORY = 5


def raise_status(status: int, message: str, node: str) -> NoReturn:
    """Raise the exception for an ``nnk_status``."""
    if status == _NO_MEMORY:
        raise MemoryError(message)
    raise _BY_STATUS.get(status, Error)(message, node or None)


def require(module: str, purpose: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say which of nnkit's extras has it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        package = module.partition(".")[0]
        message = f'{purpose} needs {package}. In nnkit\'s folder, run: pip install ".[{extra}]"'
        raise UnsupportedError(message) from error
