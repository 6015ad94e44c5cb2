"""Torch modules, through torch's own ONNX exporters."""

from __future__ import annotations

import contextlib
import copy
import inspect
import io
import itertools
import logging
import threading
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any
from unittest import mock

import numpy as np
import torch

from nnkit._arrays import Inputs, as_array
from nnkit._errors import InputError, ModelError, UnsupportedError, require
from nnkit._model import Constants, Shapes, checked_shape
from nnkit._observer import logger
from nnkit._torch_values import lines_that_read_values

_OPSET = 20
_EXPORTING = threading.RLock()  # the exporters keep global state


def export(
    module: torch.nn.Module, examples: Inputs, shapes: Shapes, constants: Constants
) -> bytes:
    """Return the module, in evaluation mode, as ONNX whose inputs have ``forward``'s names.

    The tracing exporter takes milliseconds where the one built on torch.export takes seconds, so
    that one gets only the modules that the first cannot do.
    """
    onnx = require("onnx", "compiling a torch module", "torch")
    named = _named_examples(module, examples, shapes, constants)
    if any(map(torch.nn.parameter.is_lazy, (*module.parameters(), *module.buffers()))):
        raise ModelError("the module has lazy layers with no weights yet; run it once first")
    with _EXPORTING, _quiet(), evaluating(module):
        try:
            model = onnx.load_from_string(_trace(module, named))
            _warn_of_fixed_values(module, named)
        except Exception as error:
            logger.info("torch's tracing exporter failed (%s); trying torch.export", _gist(error))
            _expect_to_run(module, named)
            model = _capture(module, named)
    _restore_inputs(onnx, model.graph, named)
    _name_outputs(onnx, model.graph)
    return bytes(model.SerializeToString())


@contextlib.contextmanager
def evaluating(module: torch.nn.Module) -> Iterator[None]:
    """Put a module in evaluation mode, then give each part its own mode and buffers back."""
    modes = [(part, part.training, dict(part._buffers)) for part in module.modules()]
    contents = [(buffer, buffer.clone()) for buffer in module.buffers()]
    try:
        module.eval()
        with torch.no_grad():
            yield
    finally:
        for part, training, buffers in modes:
            part.training = training
            for name, buffer in buffers.items():
                part._buffers[name] = buffer
        for buffer, content in contents:
            if not torch.equal(buffer, content):
                buffer.detach().copy_(content)


def as_tensor(value: Any, module: torch.nn.Module) -> torch.Tensor:
    """Return a copy, which the module may overwrite, on its device and of its kind of float."""
    if isinstance(value, torch.Tensor):
        tensor = value.detach().clone(memory_format=torch.contiguous_format)
    elif (array := as_array(value)).dtype.name == "bfloat16":
        tensor = torch.from_numpy(array.astype(np.float32, order="C")).bfloat16()
    else:
        tensor = torch.from_numpy(array.astype(array.dtype.newbyteorder("="), order="C"))
    weight = next(module.parameters(), torch.empty(0))
    narrowed = tensor.dtype == torch.float64 and weight.is_floating_point()
    return tensor.to(weight.device, weight.dtype if narrowed else tensor.dtype)


def _parameters(module: torch.nn.Module) -> list[inspect.Parameter]:
    if isinstance(module, torch.jit.ScriptModule):
        return []
    parameters = inspect.signature(module.forward).parameters.values()
    return [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]


def _blank(name: str, shape: Sequence[int]) -> Any:
    sizes = checked_shape(name, shape)
    try:
        return np.zeros(sizes)
    except ValueError as error:
        raise InputError(f"{name!r} cannot have the shape {shape!r}: {error}", name) from error


def _named_examples(
    module: torch.nn.Module, examples: Inputs, shapes: Shapes, constants: Constants
) -> dict[str, Any]:
    """Return a value for each input that the caller speaks of, in ``forward``'s order."""
    names = [parameter.name for parameter in _parameters(module)]
    named = {name: _blank(name, shape) for name, shape in shapes.items()}
    if isinstance(examples, Mapping):
        named |= examples
    elif examples is not None:
        values = examples if isinstance(examples, (list, tuple)) else [examples]
        spare = (f"input_{index}" for index in itertools.count(len(names)))
        # Examples skip the constants, unless there are spare ones and a fill has no other shape.
        needed = [p.name for p in _parameters(module) if p.default is p.empty]
        spare_examples = len(values) > len(set(needed) - set(constants))
        shaped = {name for name, x in constants.items() if name in shapes or as_array(x).ndim}
        free = [name for name in names if name not in (shaped if spare_examples else constants)]
        named |= zip(itertools.chain(free, spare), values, strict=False)
    named |= {name: x for name, x in constants.items() if name not in named or as_array(x).ndim}
    if not named:
        raise InputError("a torch module needs example_inputs or shapes to be traced with")
    order = {name: index for index, name in enumerate(names)}
    return dict(sorted(named.items(), key=lambda item: order.get(item[0], len(order))))


def input_names(
    module: torch.nn.Module, count: int, shapes: Shapes, constants: Constants
) -> list[str]:
    """Return the names of the inputs that so many examples, given by position, stand for."""
    named = _named_examples(module, [None] * max(count, 1), shapes, constants)
    return [name for name, value in named.items() if value is None]


def _arguments(
    module: torch.nn.Module, tensors: Mapping[str, torch.Tensor]
) -> tuple[tuple[torch.Tensor, ...], dict[str, torch.Tensor]]:
    """Return the arguments of a call: by position, up to a parameter that is not given."""
    leading = len(tensors)
    for index, (parameter, name) in enumerate(zip(_parameters(module), tensors, strict=False)):
        if parameter.name != name or parameter.kind == parameter.KEYWORD_ONLY:
            leading = min(leading, index)
    return tuple(tensors.values())[:leading], dict(list(tensors.items())[leading:])


def _tensors(module: torch.nn.Module, named: Mapping[str, Any]) -> dict[str, torch.Tensor]:
    return {name: as_tensor(value, module) for name, value in named.items()}


def _taking_only(module: torch.nn.Module, names: Sequence[str]) -> torch.nn.Module:
    """Return a twin that takes just these inputs: the tracer makes an input of every default."""
    if isinstance(module, torch.jit.ScriptModule):
        return module
    twin = copy.copy(module)
    original = twin.forward

    def forward(*tensors: torch.Tensor) -> Any:
        args, kwargs = _arguments(module, dict(zip(names, tensors, strict=True)))
        return original(*args, **kwargs)

    twin.forward = forward
    return twin


def _trace(module: torch.nn.Module, named: Mapping[str, Any]) -> bytes:
    names, tensors = list(named), tuple(_tensors(module, named).values())
    file: Any = io.BytesIO()
    twin = _taking_only(module, names)
    # Only when it is verbose does it record each node's source line.
    torch.onnx.export(
        twin, tensors, file, input_names=names, opset_version=_OPSET, dynamo=False, verbose=True
    )
    return bytes(file.getvalue())


def _warn_of_fixed_values(module: torch.nn.Module, named: Mapping[str, Any]) -> None:
    """Takes a plain run: the tracer misses `.data`, and warns of sizes, which are fixed anyway."""
    tensors = list(_tensors(module, named).values())
    if lines := lines_that_read_values(_taking_only(module, list(named)), tensors):
        logger.warning(
            "%s: Python reads a tensor's values here, and the program keeps what the example gave "
            "for every input. Stay in tensors, as with torch.where in place of `if`",
            ", ".join(lines),
        )


def _expect_to_run(module: torch.nn.Module, named: Mapping[str, Any]) -> None:
    args, kwargs = _arguments(module, _tensors(module, named))
    try:
        module(*args, **kwargs)
    except Exception as error:
        shapes = {name: tuple(np.shape(value)) for name, value in named.items()}
        raise ModelError(f"torch cannot run the module on {shapes}: {_gist(error)}") from error


def _capture(module: torch.nn.Module, named: Mapping[str, Any]) -> Any:
    args, kwargs = _arguments(module, _tensors(module, named))
    try:
        program: Any = torch.onnx.export(
            module, args, kwargs=kwargs, input_names=list(named), dynamo=True, verbose=False
        )
    except Exception as error:
        message = f"torch cannot export the module to ONNX: {_gist(error.__cause__ or error)}"
        raise UnsupportedError(message) from error
    try:
        return program.model_proto
    except Exception as error:
        message = "torch cannot write the module as ONNX. If it returns `x.data`, use `x.detach()`"
        raise UnsupportedError(message) from error


def _gist(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0]


def _restore_inputs(onnx: Any, graph: Any, named: Mapping[str, Any]) -> None:
    """Put back the inputs that nothing reads, which the tracing exporter drops."""
    for index, (name, value) in enumerate(named.items()):
        if all(info.name != name for info in graph.input):
            array = as_array(value)
            dtype = np.dtype(np.float32) if array.dtype == np.float64 else array.dtype
            element = onnx.helper.np_dtype_to_tensor_dtype(dtype)
            graph.input.insert(
                index, onnx.helper.make_tensor_value_info(name, element, array.shape)
            )


def _name_outputs(onnx: Any, graph: Any) -> None:
    """Call them "output", or "output_0" and so on; the exporters give numbers or operators."""
    taken = {info.name for info in (*graph.input, *graph.initializer)}
    taken |= {name for node in graph.node for name in node.output}
    names: Sequence[str] = [f"output_{index}" for index in range(len(graph.output))]
    for info, name in zip(graph.output, names if len(names) > 1 else ["output"], strict=False):
        if name not in taken:
            _rename(onnx, graph, info.name, name)
            info.name = name


def _rename(onnx: Any, graph: Any, old: str, new: str) -> None:
    """Rename a tensor where it is made. Its readers, in subgraphs too, get an alias."""
    for index, node in enumerate(graph.node):
        if old in node.output:
            node.output[list(node.output).index(old)] = new
            graph.node.insert(index + 1, onnx.helper.make_node("Identity", [new], [old]))
            return
    graph.node.append(onnx.helper.make_node("Identity", [old], [new]))


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """Silence the exporters. The tracer's warnings are logged at the end."""
    loggers = [logging.getLogger(name) for name in ("torch.onnx", "torch.export", "onnxscript")]
    levels = [each.level for each in loggers]
    try:
        for each in loggers:
            each.setLevel(logging.CRITICAL)
        # The tracer prints its whole graph through this when it fails, whatever `verbose` says.
        muted = mock.patch.object(torch._C, "_jit_onnx_log", create=True)
        with muted, warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            yield
    finally:
        for each, level in zip(loggers, levels, strict=True):
            each.setLevel(level)
    for warning in caught:
        if warning.category.__name__ == "TracerWarning":
            logger.info("%s:%d: %s", warning.filename, warning.lineno, warning.message)
