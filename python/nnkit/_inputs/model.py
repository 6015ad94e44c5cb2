"""A model in any of its forms, with what the caller fixes about its inputs, for the core."""

from __future__ import annotations

import operator
import os
import sys
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from nnkit import _core
from nnkit._arguments import as_path, by_name
from nnkit._errors import InputError
from nnkit._inputs.arrays import Array, Inputs, as_array, dense, is_tensor

if TYPE_CHECKING:
    from nnkit._core import InputSpec, ModelSource

#: A ``torch.nn.Module``, an ``ExportedProgram``, the path of an ONNX or .pt2 file, ONNX ``bytes``,
#: a ``ModelProto`` or a ``Graph``.
Model: TypeAlias = Any
Shapes: TypeAlias = Mapping[str, Sequence[int]]
Constants: TypeAlias = Mapping[str, Any]


def is_module(model: Model) -> bool:
    """Return whether ``model`` is one of torch's, in any form, without importing torch."""
    if isinstance(model, (str, os.PathLike)):
        return as_path("model", model).suffix.lower() == ".pt2"
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(model, (torch.nn.Module, torch.export.ExportedProgram))


def checked_choices(
    examples: Inputs, shapes: Shapes | None, constants: Constants | None
) -> tuple[Shapes, Constants]:
    """Check the names in what a caller fixes about the inputs, and give dicts in place of None."""
    if isinstance(examples, Mapping):
        by_name("example_inputs", examples)
    return by_name("shapes", shapes), by_name("constants", constants)


def model_source(
    model: Model, examples: Inputs, shapes: Shapes | None, constants: Constants | None
) -> ModelSource:
    """Return what ``_core.load_graph`` and ``_core.check`` take."""
    shapes, constants = checked_choices(examples, shapes, constants)
    if is_module(model):
        from nnkit._inputs.torch import export

        exported = export(model, examples, shapes, constants)
        return None, exported, None, _input_specs(None, shapes, constants)
    specs = _input_specs(examples, shapes, constants)
    if isinstance(model, (str, os.PathLike)):
        return bytes(as_path("model", model)), None, None, specs
    if isinstance(model, (bytes, bytearray, memoryview)):
        return None, bytes(model), None, specs
    if isinstance(getattr(model, "_handle", None), _core.Graph):
        return None, None, model._handle, specs
    if hasattr(model, "SerializeToString"):
        return None, model.SerializeToString(), None, specs
    raise InputError(
        "a model is a torch.nn.Module, an ExportedProgram, the path of an ONNX or .pt2 file, "
        f"bytes, a ModelProto or a Graph, not {type(model).__name__}"
    )


def _input_specs(examples: Inputs, shapes: Shapes, constants: Constants) -> tuple[InputSpec, ...]:
    by_position: Sequence[Any] = ()
    sizes: dict[str, Array] = {}
    if isinstance(examples, Mapping):
        sizes = {name: _shape_of(value) for name, value in examples.items()}
    elif examples is not None:
        by_position = examples if isinstance(examples, (list, tuple)) else [examples]
    sizes |= {name: checked_shape(name, shape) for name, shape in shapes.items()}
    specs: list[InputSpec] = [(None, _shape_of(value), None, False) for value in by_position]
    for name, given in constants.items():
        value, shape = dense(as_array(given)), sizes.pop(name, None)
        fill = value.ndim == 0
        specs.append((name, shape if fill else _shape_of(value), value, fill))
    return (*specs, *((name, shape, None, False) for name, shape in sizes.items()))


def _shape_of(value: Any) -> Array:
    return np.array((value if is_tensor(value) else as_array(value)).shape, np.int64)


def checked_shape(name: str, shape: Sequence[int]) -> Array:
    try:
        return np.array([operator.index(size) for size in shape], np.int64)
    except (TypeError, OverflowError) as error:
        message = f"the shape of {name!r} must be a tuple of whole numbers, not {shape!r}"
        raise InputError(message, name) from error
