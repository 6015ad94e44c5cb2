"""What a .kmodel file says of itself. The layout is that of nncase's open runtime/model.h."""

from __future__ import annotations

import struct
from dataclasses import dataclass
from typing import Any

import numpy as np

from nnkit._errors import ProgramError
from nnkit._inputs.arrays import TensorInfo

_IDENTIFIER, _VERSION = b"LDMK", 7
_MODEL = "<4s7I"  # identifier, version, flags, alignment, modules, entry module, entry function
_MODULE = "<16s4IQ"  # kind, version, sections, functions, reserved, size
_FUNCTION = "<2I3Q"  # parameters, sections, entry point, size of its text, size
_TENSOR, _TUPLE, _END = 2, 3, 0xFF
_FIXED = 1  # of a size
_TYPE_NAMES = "bool - int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64"
_TYPES = {code: name for code, name in enumerate(_TYPE_NAMES.split()) if name != "-"}

_Tensor = tuple[tuple[int, ...], np.dtype[Any]]


@dataclass(frozen=True)
class Header:
    """A kmodel keeps no names, so its ports are "input" and "output", or numbered."""

    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]


class _Reader:
    def __init__(self, data: bytes) -> None:
        self.data, self.at = data, 0

    def take(self, layout: str) -> tuple[Any, ...]:
        values = struct.unpack_from(layout, self.data, self.at)
        self.at += struct.calcsize(layout)
        return values

    def skip(self, layout: str, count: int) -> None:
        """Pass parts whose headers end in their whole size."""
        for _ in range(count):
            start, size = self.at, self.take(layout)[-1]
            self.at = max(start + size, self.at)

    def at_end(self) -> bool:
        """Take the mark that ends a list, if it is next."""
        found = self.data[self.at] == _END
        self.at += found
        return found

    def tensors(self) -> list[_Tensor]:
        """Take a type, which is a tensor's or a tuple's."""
        (token,) = self.take("B")
        if token == _TUPLE:
            fields = []
            while not self.at_end():
                fields += self.tensors()
            return fields
        code, has_axes = self.take("BB")
        if token != _TENSOR or code not in _TYPES:
            raise ProgramError("the kmodel has an input or output that is no tensor of numbers")
        shape: list[int] = []
        while has_axes and not self.at_end():
            if self.take("B") != (_FIXED,):
                raise ProgramError("the kmodel has dynamic sizes; nnkit runs only fixed ones")
            shape += self.take("<I")
        return [(tuple(shape), np.dtype(_TYPES[code]))]


def read_header(data: bytes) -> Header:
    """Raise ProgramError for what is not a whole kmodel of nncase 2."""
    if not data.startswith(_IDENTIFIER):
        raise ProgramError("not a kmodel; nnkit kmodel makes one from an ONNX or .pt2 file")
    try:
        return _parse(data)
    except (struct.error, IndexError, OverflowError, RecursionError):
        raise ProgramError("damaged kmodel: it is truncated or garbled; copy it again") from None


def _parse(data: bytes) -> Header:
    reader = _Reader(data)
    _, version, _, _, modules, entry_module, entry_function, _ = reader.take(_MODEL)
    if version != _VERSION:
        raise ProgramError(f"the kmodel has version {version}, and nncase 2 reads {_VERSION}")
    first_module = reader.at
    reader.skip(_MODULE, modules)
    if reader.at > len(data):
        raise IndexError
    reader.at = first_module
    reader.skip(_MODULE, entry_module)
    reader.take(_MODULE)
    reader.skip(_FUNCTION, entry_function)
    parameters = reader.take(_FUNCTION)[0]
    inputs = [tensor for _ in range(parameters) for tensor in reader.tensors()]
    return Header(_named("input", inputs), _named("output", reader.tensors()))


def _named(role: str, tensors: list[_Tensor]) -> tuple[TensorInfo, ...]:
    names = [role] if len(tensors) == 1 else [f"{role}{i}" for i in range(len(tensors))]
    return tuple(TensorInfo(name, *tensor) for name, tensor in zip(names, tensors, strict=True))
