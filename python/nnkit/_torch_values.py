"""Following tensors through a torch module's Python."""

from __future__ import annotations

import contextlib
import os
import traceback
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch

_TO_PYTHON = {"item", "tolist", "numpy", "__array__", "__bool__", "__float__", "__int__"}
_NOT_THE_USERS = (torch.__path__[0] + os.sep, __file__)


def tensors_in(value: Any) -> Iterator[torch.Tensor]:
    """Flatten lists, tuples and dicts as the exporters do."""
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, (list, tuple, Mapping)):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from tensors_in(item)


class _Follower(torch.overrides.TorchFunctionMode):
    def __init__(self, inputs: Sequence[torch.Tensor]) -> None:
        self.lines: dict[str, None] = {}
        self._from_inputs = weakref.WeakValueDictionary({id(x): x for x in inputs})
        # A tracer loses sight of what goes through `.data`, which is harmless for sizes alone.
        self._untraced = weakref.WeakValueDictionary[int, torch.Tensor]()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        name = getattr(func, "__name__", "")
        takes_sizes = name.startswith("new") or name.endswith("_like")  # of its first argument
        given = [id(x) for x in tensors_in((args[takes_sizes:], kwargs))]
        if any(x in self._from_inputs for x in given):
            made = {id(x): x for x in tensors_in(result)}
            self._from_inputs.update(made)
            is_data = getattr(func, "__self__", None) is torch.Tensor.data
            if is_data:
                self._untraced.update(made)
            untraced = (made or name == "__setitem__") and any(x in self._untraced for x in given)
            if untraced or name in _TO_PYTHON or (is_data and name == "__set__"):
                callers = reversed(traceback.extract_stack())
                caller = next(x for x in callers if not x.filename.startswith(_NOT_THE_USERS))
                self.lines[f"{caller.filename}:{caller.lineno}"] = None
        return result


def lines_that_read_values(module: Callable[..., Any], inputs: Sequence[torch.Tensor]) -> list[str]:
    """Run a module, and return each "file:line" where Python takes a value made from its inputs."""
    follower = _Follower(inputs)
    with contextlib.suppress(Exception), follower:  # one that runs only under a tracer is valid
        module(*inputs)
    return list(follower.lines)
