"""Arrays as callers give them, and as the core takes them."""

from __future__ import annotations

import os
import sys
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, SupportsIndex, TypeAlias, overload

import numpy as np
from numpy.typing import DTypeLike, NDArray

from nnkit._errors import InputError, require

Array: TypeAlias = NDArray[Any]
#: One array, a list or tuple in input order, or a dict by name; NumPy or torch, with any strides.
Inputs: TypeAlias = Any


@dataclass(frozen=True)
class TensorInfo:
    """An input or an output. An open size is None, or in a graph a name or a formula."""

    name: str
    shape: tuple[Any, ...]
    dtype: np.dtype[Any]

    def __str__(self) -> str:
        return f"{self.name}: {describe(self.dtype, self.shape)}"


def tensor_infos(rows: Iterable[tuple[str, Sequence[int | str], str]]) -> tuple[TensorInfo, ...]:
    return tuple(TensorInfo(name, tuple(shape), dtype_named(dtype)) for name, shape, dtype in rows)


def state_links(
    sources: Sequence[int], inputs: Sequence[TensorInfo], outputs: Sequence[TensorInfo]
) -> dict[str, str]:
    """Return, for each input that is state, the output that feeds it back."""
    return {x.name: outputs[i].name for x, i in zip(inputs, sources, strict=True) if i >= 0}


def describe(dtype: np.dtype[Any], shape: Sequence[int | str | None]) -> str:
    return f"{dtype.name}[{','.join('?' if x is None else str(x) for x in shape)}]"


class Outputs(list[Array]):
    """A list of arrays that also indexes by output name."""

    def __init__(self, arrays: Iterable[Array], names: Sequence[str]) -> None:
        super().__init__(arrays)
        self.names = names

    @overload
    def __getitem__(self, key: SupportsIndex | str, /) -> Array: ...
    @overload
    def __getitem__(self, key: slice, /) -> list[Array]: ...
    def __getitem__(self, key: SupportsIndex | str | slice, /) -> Array | list[Array]:
        if not isinstance(key, str):
            return super().__getitem__(key)
        if key not in self.names:
            raise KeyError(f"no output is named {key!r}; there are {list(self.names)}")
        return super().__getitem__(self.names.index(key))


SHAPE_SUFFIX = "#shape"  # of an output that gives the true shape of another
STATE_SUFFIX = "#state"  # of a copy of an output, which is fed back while that becomes a frame


def own_outputs(infos: Sequence[TensorInfo]) -> tuple[TensorInfo, ...]:
    """Return the outputs without those that only give another's shape."""
    shapes = {TensorInfo(x.name + SHAPE_SUFFIX, (len(x.shape),), np.dtype(np.int64)) for x in infos}
    return tuple(x for x in infos if x not in shapes)


def true_outputs(arrays: Sequence[Array], infos: Sequence[TensorInfo]) -> Outputs:
    """Return the model's own outputs, cut to their true sizes where those depend on the data."""
    by_name = {info.name: x for info, x in zip(infos, arrays, strict=True)}
    names = [info.name for info in own_outputs(infos)]
    shapes = (by_name.get(name + SHAPE_SUFFIX) for name in names)
    pairs = zip(arrays, shapes, strict=False)
    return Outputs((x if n is None else x[tuple(map(slice, n))] for x, n in pairs), names)


def dtype_named(dtype: DTypeLike) -> np.dtype[Any]:
    """Return a NumPy type, given one, a torch type, or a name; "bfloat16" too."""
    if isinstance(dtype, str) or type(dtype).__module__ == "torch":
        dtype = str(dtype).removeprefix("torch.")
        if dtype == "bfloat16":
            dtype = require("ml_dtypes", "bfloat16", "torch").bfloat16
    try:
        return np.dtype(dtype)
    except (TypeError, ValueError) as error:
        raise InputError(f"{dtype!r} is not an element type") from error


def is_float(dtype: np.dtype[Any]) -> bool:
    return dtype.kind == "f" or dtype.name == "bfloat16"


def is_tensor(value: object) -> bool:
    """Return whether ``value`` is a torch tensor, without importing torch."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def as_array(value: Any) -> Array:
    """Return a NumPy view of an array, a torch tensor or a number; a copy only if it must be."""
    if is_tensor(value):
        bfloat16 = str(value.dtype) == "torch.bfloat16"
        if bfloat16:
            value = value.detach().view(sys.modules["torch"].int16)
        try:
            view: Array = value.numpy(force=True)
        except (TypeError, RuntimeError) as error:  # sparse, quantized, float8, without data
            raise InputError(f"expected a dense tensor of numbers: {error}") from error
        return view.view(dtype_named("bfloat16")) if bfloat16 else view
    try:
        array = np.asarray(value)
    except (ValueError, TypeError, RuntimeError) as error:  # the last two from tensors in a list
        raise InputError(f"expected an array of numbers: {error}") from error
    if array.dtype.kind not in "biu" and not is_float(array.dtype):
        found = f"one of {array.dtype}" if array is value else type(value).__name__
        if isinstance(value, (str, os.PathLike)):
            found += "; to read a picture's file, use nnkit.image.read"
        raise InputError(f"expected an array of numbers, not {found}")
    return array


def dense(array: Array) -> Array:
    """Return the values row-major, aligned and in the machine's byte order."""
    return np.require(array, array.dtype.newbyteorder("="), ["C", "A"])


def in_order(values: Inputs, infos: Sequence[TensorInfo], role: str = "input") -> Sequence[Any]:
    """Return one value for each of ``infos``, from a lone one, a list or tuple, or a dict."""
    if isinstance(values, (list, tuple)):
        ordered = values
    elif isinstance(values, np.ndarray) or not isinstance(values, Mapping):
        ordered = () if values is None else (values,)
    else:
        names = [info.name for info in infos]
        if wrong := [name for name in (*names, *values) if (name in names) != (name in values)]:
            raise InputError(f"the {role}s are {names}, but got {list(values)}", str(wrong[0]))
        ordered = [values[name] for name in names]
    if len(ordered) != len(infos):
        expected = "; ".join(map(str, infos))
        raise InputError(f"expected {len(infos)} {role}(s) ({expected}), but got {len(ordered)}")
    return ordered


def conform(value: Any, info: TensorInfo) -> Array:
    """Return a dense array of the input's shape and type.

    A float converts to another float, and an integer to another that holds it. Pixels do not
    become floats: that would be a guess at the range that the model expects.
    """
    array = value if type(value) is np.ndarray and value.dtype is info.dtype else as_array(value)
    if array.shape == info.shape:
        if array.dtype == info.dtype:
            return array if array.flags.c_contiguous and array.flags.aligned else dense(array)
        if _converts(array, info.dtype):
            return array.astype(info.dtype, order="C")
    raise InputError(
        f"input {info.name!r} must be {describe(info.dtype, info.shape)}, "
        f"but is {describe(array.dtype, array.shape)}; {_advice(array, info)}",
        info.name,
    )


def _advice(array: Array, info: TensorInfo) -> str:
    """Return what to do with an array that does not fit an input."""
    have, want = array.shape, info.shape
    if array.dtype == np.uint8 and array.ndim < len(want) == 4 and is_float(info.dtype):
        return "to give it frames, compile with `preprocess`, or use nnkit.image.to_tensor"
    if info.dtype.kind == "u" and len(want) < array.ndim == 4 and is_float(array.dtype):
        return "with `preprocess` it takes frames, which nnkit.image.to_frame makes from tensors"
    if have == want:
        return "convert it with astype"
    if (1, *have) == want:
        return "add the batch axis, as in x[None]"
    if len(have) == len(want) and Counter(have) == Counter(want):
        return "its axes are in another order: transpose it, since reshaping would scramble it"
    return "resize or reshape the array, or compile for this shape or with None in `shapes`"


def _converts(array: Array, dtype: np.dtype[Any]) -> bool:
    if is_float(array.dtype):
        return is_float(dtype)
    if array.dtype.kind == "b" or dtype.kind not in "iu":
        return False
    limits = np.iinfo(dtype)
    return bool(limits.min <= array.min(initial=0) and array.max(initial=0) <= limits.max)


def bind_inputs(inputs: Inputs, infos: Sequence[TensorInfo]) -> tuple[Array, ...]:
    """Return the dense arrays that the core takes for a program's or a static graph's inputs."""
    return tuple(map(conform, in_order(inputs, infos), infos))


def new_outputs(infos: Sequence[TensorInfo]) -> tuple[Array, ...]:
    return tuple(np.empty(info.shape, info.dtype) for info in infos)


def check_outputs(out: Inputs, infos: Sequence[TensorInfo], inputs: Sequence[Array]) -> list[Array]:
    """Return the caller's arrays to fill, if they fit and share no memory with another."""
    arrays: list[Array] = []
    # Two arrays that own their memory share none, which spares a model of many outputs most pairs.
    seen, views = set(map(id, inputs)), [x for x in inputs if not x.flags.owndata]
    for value, info in zip(in_order(out, infos, "output"), infos, strict=True):
        array = as_array(value) if type(value) is not np.ndarray and _on_cpu(value) else value
        problem = _unfit(array, info)
        owns = not problem and array.flags.owndata and id(array) not in seen
        for other in () if problem else views if owns else (*inputs, *arrays):
            if np.may_share_memory(array, other) and np.shares_memory(array, other):
                problem = "shares memory with an input or another output"
        if problem:
            raise InputError(f"the `out` array for {info.name!r} {problem}", info.name)
        arrays.append(array)
        seen.add(id(array))
        if not owns:
            views.append(array)
    return arrays


def _on_cpu(value: Any) -> bool:
    return is_tensor(value) and bool(value.is_cpu)


def _unfit(array: object, info: TensorInfo) -> str | None:
    if not isinstance(array, np.ndarray):
        return f"must be a NumPy array or a CPU tensor, not {type(array).__name__}"
    if array.shape != info.shape or array.dtype != info.dtype:
        wanted, found = describe(info.dtype, info.shape), describe(array.dtype, array.shape)
        return f"must be {wanted}, but is {found}"
    if not array.flags.writeable:
        return "is read-only"
    if not array.flags.c_contiguous and any(
        size > 1 and stride == 0 for size, stride in zip(array.shape, array.strides, strict=True)
    ):
        return "is a broadcast, whose elements overlap"
    return None
