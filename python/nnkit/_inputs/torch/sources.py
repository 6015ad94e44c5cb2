"""Each form of torch model, as a module."""

from __future__ import annotations

import os
import warnings
import zipfile
from typing import Any

import torch

from nnkit._arguments import as_path
from nnkit._errors import FileError, ModelError
from nnkit._inputs.model import Model
from nnkit._inputs.torch.places import gist


def opened(model: Model) -> tuple[torch.nn.Module, dict[str, Any]]:
    """Return a module, and by name the inputs that it was exported with, if it was."""
    with warnings.catch_warnings(action="ignore"):
        if isinstance(model, (str, os.PathLike)):
            model = _load(model)
        if isinstance(model, torch.export.ExportedProgram):
            return model.module(), _examples(model)
    weights = (*model.parameters(), *model.buffers())
    if any(map(torch.nn.parameter.is_lazy, weights)):
        raise ModelError("the module has lazy layers with no weights yet; run it once first")
    if any(x.is_meta for x in weights):
        raise ModelError("the module's weights are on the meta device, and have no values")
    return model, _blanks(model) if is_exported(model) else {}


def is_exported(module: torch.nn.Module) -> bool:
    """Return whether it is the ``module()`` of an ExportedProgram."""
    return isinstance(module, torch.fx.GraphModule) and hasattr(module, "_in_spec")


def drop_guards(module: Any) -> torch.nn.Module:
    """Let our copy of an exported module take other shapes than it was exported with."""
    for node in module.graph.find_nodes(op="call_module", target="_guards_fn"):
        module.graph.erase_node(node)
    module.validate_inputs = False
    module.recompile()
    return module  # type: ignore[no-any-return]


def _load(name: str | os.PathLike[str]) -> torch.export.ExportedProgram:
    path = as_path("model", name)
    try:
        file = path.open("rb")
    except OSError as error:
        raise FileError(f"cannot read '{path}': {error.strerror}") from error
    problem = f"'{path}' is not a program that torch.export.save wrote, or is damaged"
    with file:
        if not zipfile.is_zipfile(file):
            raise ModelError(problem)
        file.seek(0)
        try:
            return torch.export.load(file)
        except Exception as error:
            raise ModelError(f"{problem}: {gist(error)}") from error


def _examples(program: torch.export.ExportedProgram) -> dict[str, Any]:
    blanks = _blanks(program.module())
    if not program.example_inputs:
        return blanks
    args, kwargs = program.example_inputs
    return {**blanks, **dict(zip(blanks, args, strict=False)), **kwargs}


def _blanks(module: Any) -> dict[str, Any]:
    """Return zeros like the examples, of which the graph keeps the shapes and types."""

    def blank(like: Any) -> Any:
        if not isinstance(like, torch.Tensor):
            return like
        sizes = [x if isinstance(x, int) else x.node.hint for x in like.shape]
        return torch.zeros((), dtype=like.dtype).expand(sizes)

    leaves = [blank(node.meta.get("val")) for node in module.graph.find_nodes(op="placeholder")]
    args, kwargs = module._in_spec.unflatten(leaves)
    names = module.forward.__code__.co_varnames[1 : 1 + len(args)]
    return dict(zip(names, args, strict=True)) | dict(kwargs)
