"""The values, while torch.export runs, of the tensors that do not depend on the inputs.

torch.export gives a module tensors with no values, weights too. Real models read theirs: a gain's
``item()``, a flag in a buffer, NumPy on anchors. So each such tensor has a real twin here.
"""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch._subclasses import FakeTensor
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_map_only
from torch.utils.weak import WeakIdKeyDictionary

from nnkit._inputs.torch.calls import tensors_in
from nnkit._inputs.torch.copying import lazy_clone

_FEW_ELEMENTS = 1 << 12
_MOST_ELEMENTS = 1 << 27
_RANDOM = re.compile("rand|bernoulli|multinomial|normal_?$|poisson|uniform")
_IN_PLACE = re.compile(r"[^_]_$|__setitem__|__i(add|sub|mul|\w*div|mod|pow|and|x?or|[lr]shift)__")
_LIKE_SECOND = {"to", "type_as", "expand_as", "view_as", "reshape_as"}


@contextlib.contextmanager
def untraced() -> Iterator[None]:
    with torch._C.DisableTorchFunction(), _disable_current_modes():
        yield


class Known:
    def __init__(self) -> None:
        self._values: Any = WeakIdKeyDictionary()
        self._given: set[int] = set()
        self._stand_ins: Any = WeakIdKeyDictionary()

    def add(self, traced: torch.Tensor, value: torch.Tensor, *, made: bool = False) -> None:
        """``made`` says that the module made the tensor, and torch.export did not give it."""
        if not isinstance(value, FakeTensor):
            with untraced():
                self._values[traced] = lazy_clone(value)
        if not made:
            self._given.add(id(traced))

    def make_real(self) -> None:
        """Give their values to the traced tensors that outlive the export.

        A global cache of grids, or one under ``functools.cache``, would break the user's module.
        """
        for traced, value in list(self._values.items()):
            if (
                isinstance(traced, FakeTensor)
                and value is not None
                and id(traced) not in self._given
            ):
                with untraced(), contextlib.suppress(RuntimeError):
                    torch._C._swap_tensor_impl(traced, value.detach())
                    traced.__class__ = torch.Tensor  # type: ignore[assignment]
                    vars(traced).clear()
        self._values.clear()

    def traced(self, tensor: torch.Tensor) -> torch.Tensor:
        """Return a traced copy for a real tensor, since torch.export lets none be written."""
        if isinstance(tensor, FakeTensor):
            return tensor
        if tensor not in self._stand_ins:
            self._stand_ins[tensor] = self.constants(self.get(tensor))
        return self._stand_ins[tensor]  # type: ignore[no-any-return]

    def get(self, tensor: torch.Tensor) -> torch.Tensor | None:
        if tensor not in self._values and not isinstance(tensor, FakeTensor):
            with untraced():
                self._values[tensor] = lazy_clone(tensor)
        value: torch.Tensor | None = self._values.get(tensor)
        return value

    def can_compute(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        read = [x for index, x in enumerate(args) if index != _only_shape(name)]
        known = all(self.get(x) is not None for x in tensors_in((read, kwargs)))
        return known and not _RANDOM.search(name)

    def compute(self, func: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        """Call a function on the values. Only where ``can_compute``."""

        def value(tensor: torch.Tensor) -> torch.Tensor:
            if (found := self.get(tensor)) is not None:
                return found
            return torch.zeros((), dtype=tensor.dtype, device=tensor.device).expand(tensor.shape)

        with untraced():
            args, kwargs = tree_map_only(torch.Tensor, value, (args, kwargs))
            return func(*args, **kwargs)

    def follow(
        self, name: str, func: Callable[..., Any], args: Any, kwargs: Any, result: Any
    ) -> Any:
        """Do to the values what was just done to the traced tensors, or forget them.

        Returns the result. One that is new and not much larger than its operands is a constant
        from here on, so ONNX need not have the operator that made it.
        """
        made = list(tensors_in(result))
        written = list(tensors_in((args[:1] if _IN_PLACE.search(name) else (), kwargs.get("out"))))
        if not made and not written:
            return result
        cheap = all(x in self._values or x._is_view() or _is_small(x) for x in made)
        if not (cheap and self.can_compute(name, args, kwargs)):
            for tensor in written:
                self._forget(tensor)
            return result
        computed = self.compute(func, args, kwargs)
        values = list(tensors_in(computed))
        operands = [y for x in tensors_in((args, kwargs)) if (y := self.get(x)) is not None]
        if values and not written and _are_worth_fixing(values, operands):
            return self.constants(computed)
        self._values.update(zip(made, values, strict=False))
        return result

    def constants(self, computed: Any) -> Any:
        """Return traced tensors, which the module may write to, for real ones."""

        def traced(value: torch.Tensor) -> torch.Tensor:
            with untraced():
                fixed = lazy_clone(value)
            tensor = fixed.clone()
            self._values[tensor] = value
            return tensor

        return tree_map_only(torch.Tensor, traced, computed)

    def _forget(self, tensor: torch.Tensor) -> None:
        """Forget its views too."""
        if (value := self.get(tensor)) is None:
            return
        with untraced():
            storage = _storage(value)
            for key, other in list(self._values.items()):
                if other is not None and _storage(other) == storage:
                    self._values[key] = None


def _storage(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage()._cdata if tensor.layout == torch.strided else id(tensor)


def _are_worth_fixing(values: list[torch.Tensor], operands: list[torch.Tensor]) -> bool:
    with untraced():
        if {*map(_storage, values)} & {*map(_storage, operands)}:
            return False  # a view, through which its operand may be written
        room = _FEW_ELEMENTS + sum(x.numel() for x in operands)
        return all(x.numel() <= room and x.layout == torch.strided for x in values)


def _is_small(tensor: torch.Tensor) -> bool:
    count = tensor.numel()
    return isinstance(count, int) and count <= _MOST_ELEMENTS


def _only_shape(name: str) -> int | None:
    """Return the position of an argument that gives just a shape or a type."""
    if name.startswith("new") or name.endswith("_like"):
        return 0
    return 1 if name in _LIKE_SECOND else None
