"""Where in the user's model something happened: a module's path and a source line."""

from __future__ import annotations

import os
import sys
import traceback
from collections.abc import Iterable, Mapping
from pathlib import Path
from types import FrameType
from typing import NamedTuple

import torch

_LIBRARIES = (torch.__path__[0] + os.sep, str(Path(__file__).parents[2]) + os.sep, "<eval_with_key")
#: The key of a Place among the annotations of an fx node.
ANNOTATION = "nnkit.place"


class Place(NamedTuple):
    module: str = ""
    file: str = ""
    line: int = 0

    def __str__(self) -> str:
        module = f"module {self.module}" if self.module else "the module"
        return f"{module}, {Path(self.file).name}:{self.line}" if self.file else module


def place_in(frames: Iterable[tuple[FrameType, int]], paths: Mapping[int, str]) -> Place:
    """Return the innermost module and line of the user's. ``paths`` is by a module's id."""
    module, file, line = None, "", 0
    for frame, number in frames:
        code = frame.f_code
        generated = code.co_filename == "<string>" and frame.f_globals.get("__name__") != "__main__"
        if not file and is_users(code.co_filename) and not generated:
            file, line = code.co_filename, number
        if module is None and code.co_name == "_call_impl":
            module = paths.get(id(frame.f_locals.get("self")))
        if file and module is not None:
            break
    return Place(module or "", file, line)


def current_place(paths: Mapping[int, str]) -> Place:
    return place_in(traceback.walk_stack(sys._getframe()), paths)


def start_of(module: torch.nn.Module, path: str = "") -> Place:
    code = getattr(getattr(module, "forward", None), "__code__", None)
    if code is None or not is_users(code.co_filename):
        return Place(path)
    return Place(path, code.co_filename, code.co_firstlineno)


def is_users(file: str) -> bool:
    return not file.startswith(_LIBRARIES) and not file.endswith(f"{os.sep}contextlib.py")


def place_of(node: torch.fx.Node) -> Place:
    return Place(*node.meta.get("custom", {}).get(ANNOTATION, ()))


def recorded_place(node: torch.fx.Node) -> Place:
    """Return what torch.export itself noted, in a program that the user exported."""
    scopes = list(node.meta.get("nn_module_stack", {}).values())
    module = scopes[-1][0] if scopes else ""
    for text in reversed((node.meta.get("stack_trace") or "").splitlines()):
        file, found, rest = text.strip().removeprefix('File "').partition('", line ')
        if found and is_users(file) and "-packages/torch/" not in file:
            return Place(module, file, int(rest.partition(",")[0]))
    return Place(module)


def gist(error: BaseException) -> str:
    lines = str(error).strip().splitlines() or [type(error).__name__]
    return lines[-1] if "TorchScript" in lines[0] else lines[0]
