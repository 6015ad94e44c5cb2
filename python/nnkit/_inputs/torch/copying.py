"""A copy of a module that can be run and changed without a trace on the user's."""

from __future__ import annotations

import contextlib
import copy
import functools
import types
import warnings
from collections.abc import Iterator
from typing import Any

import torch
from torch.ao.quantization import FakeQuantizeBase

from nnkit._errors import ModelError
from nnkit._inputs.torch.places import gist
from nnkit._inputs.torch.sources import is_exported

_SHARED_FROM_BYTES = 1 << 20
_ATOMS = (str, bytes, int, float, type, type(None))


def evaluating_copy(module: torch.nn.Module) -> torch.nn.Module:
    """Return a deep copy in evaluation mode, whose fake quantizers keep the scales they have."""
    try:
        with warnings.catch_warnings(action="ignore"):
            twin = _deep_copy(module)
    except Exception as error:
        raise ModelError(f"the module cannot be copied: {gist(error)}") from error
    for part in twin.modules():
        if is_exported(part):  # its mode was fixed when it was exported, and `train` raises
            vars(part).update(train=lambda mode=True: None, eval=lambda: None)
    twin.eval()
    for part in twin.modules():
        if isinstance(part, FakeQuantizeBase):
            part.disable_observer()
    return twin


def lazy_clone(tensor: torch.Tensor) -> torch.Tensor:
    """Return a copy. A large one shares its memory until either side is written."""
    tensor = tensor.detach()
    if type(tensor) is torch.Tensor and tensor.layout == torch.strided and tensor.is_cpu:
        storage = tensor.untyped_storage()
        # Memory that NumPy can see is not resizable, and must stay where it is.
        if storage.nbytes() >= _SHARED_FROM_BYTES and storage.resizable():
            with contextlib.suppress(RuntimeError):
                return torch._lazy_clone(tensor)
    return tensor.clone()


def _deep_copy(module: torch.nn.Module) -> torch.nn.Module:
    """Copy as ``copy.deepcopy`` does, having first settled what it refuses or would share."""
    memo: dict[Any, Any] = {}
    storages: dict[int, torch.UntypedStorage] = {}
    by_attributes: list[Any] = []
    closures = []
    everything = list(_reachable(module))
    for value in everything:
        if isinstance(value, torch.Tensor):
            memo[id(value)] = _copy_tensor(value, storages)
            if type(value) in (torch.Tensor, torch.nn.Parameter):
                by_attributes.append(value)
        elif isinstance(value, types.FunctionType):
            if value.__closure__ or value.__defaults__:
                memo[id(value)] = _with_new_cells(value)
                closures.append(value)
        elif isinstance(value, torch.nn.Module):
            if not isinstance(value, (torch.jit.ScriptModule, torch.fx.GraphModule)):
                memo[id(value)] = object.__new__(type(value))
                by_attributes.append(value)
        elif not _parts(value) and not _can_copy(value):
            memo[id(value)] = value  # a lock, a file, a generator
    for value in reversed(by_attributes):  # a GraphModule looks at its parts as it copies them
        vars(memo[id(value)]).update(copy.deepcopy(vars(value), memo))
        vars(memo[id(value)]).pop("_compiled_call_impl", None)
    twin = copy.deepcopy(module, memo)
    for function in closures:
        _fill_cells(function, memo)
    return twin


def _reachable(value: Any) -> Iterator[Any]:
    seen: dict[int, Any] = {}
    pending = [value]
    while pending:
        value = pending.pop()
        if id(value) not in seen and not isinstance(value, _ATOMS):
            seen[id(value)] = value
            yield value
            pending += _parts(value)


def _parts(value: Any) -> list[Any]:
    if isinstance(value, (torch.jit.ScriptModule, torch.fx.Graph)):  # they copy themselves
        return [None]
    if isinstance(value, types.ModuleType):
        return []
    if isinstance(value, dict):
        return [None, *value.values()]
    if isinstance(value, (list, tuple, set)):
        return [None, *value]
    if isinstance(value, types.MethodType):
        return [value.__self__]
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, types.FunctionType):
        held = [*map(_content, value.__closure__ or ()), *(value.__defaults__ or ())]
        followed = (torch.nn.Module, torch.Tensor, types.FunctionType, types.MethodType)
        return [x for x in held if isinstance(x, followed)]
    if isinstance(value, (torch.nn.Module, torch.Tensor)):
        return list(vars(value).values())
    try:
        value.__reduce_ex__(4)
    except Exception:
        return []
    return list(getattr(value, "__dict__", {}).values())


def _can_copy(value: Any) -> bool:
    try:
        copy.deepcopy(value)
    except Exception:
        return False
    return True


def _copy_tensor(tensor: torch.Tensor, storages: dict[int, torch.UntypedStorage]) -> torch.Tensor:
    """Tensors that share memory still do. deepcopy refuses one that autograd computed."""
    if type(tensor) not in (torch.Tensor, torch.nn.Parameter):
        if isinstance(tensor, torch._subclasses.FakeTensor):  # an fx node's note of a shape
            return tensor
        return copy.deepcopy(tensor if tensor.is_leaf else tensor.detach())
    if tensor.layout != torch.strided or tensor.is_quantized or tensor.is_meta:
        twin = tensor.detach().clone()
    else:
        storage = tensor.untyped_storage()
        if storage._cdata not in storages:
            whole = torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(storage)
            storages[storage._cdata] = lazy_clone(whole).untyped_storage()
        layout = tensor.storage_offset(), tensor.shape, tensor.stride()
        twin = tensor.new_empty(0).set_(storages[storage._cdata], *layout)
    return torch.nn.Parameter(twin, False) if isinstance(tensor, torch.nn.Parameter) else twin


def _content(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # not assigned yet
        return None


def _with_new_cells(function: types.FunctionType) -> types.FunctionType:
    """deepcopy shares functions, and ``lambda x: self.norm(x)`` would run the user's module."""
    cells = tuple(types.CellType() for _ in function.__closure__ or ())
    twin = types.FunctionType(function.__code__, function.__globals__, closure=cells)
    twin.__kwdefaults__ = function.__kwdefaults__
    vars(twin).update(vars(function))
    return twin


def _fill_cells(function: types.FunctionType, memo: dict[Any, Any]) -> None:
    def copied(value: Any) -> Any:
        if isinstance(value, (types.MethodType, torch.nn.Module)):
            return copy.deepcopy(value, memo)
        return memo.get(id(value), value)

    twin = memo[id(function)]
    twin.__defaults__ = tuple(map(copied, function.__defaults__ or ())) or None
    for old, new in zip(function.__closure__ or (), twin.__closure__ or (), strict=True):
        new.cell_contents = copied(_content(old))
