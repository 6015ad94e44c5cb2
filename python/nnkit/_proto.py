"""One ONNX node as a serialized NodeProto, so that building a graph needs no onnx package."""

from __future__ import annotations

import numbers
import struct
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from nnkit._errors import InputError, UnsupportedError
from nnkit._inputs.arrays import Array, as_array, dense, is_tensor

_ELEMENT_TYPES = {
    "float32": 1,
    "uint8": 2,
    "int8": 3,
    "uint16": 4,
    "int16": 5,
    "int32": 6,
    "int64": 7,
    "bool": 9,
    "float16": 10,
    "float64": 11,
    "uint32": 12,
    "uint64": 13,
    "bfloat16": 16,
}
# For each kind of element: AttributeProto's field and type for one, then for a list.
_ATTRIBUTE_FORMS: list[tuple[Any, tuple[int, int], tuple[int, int]]] = [
    ((numbers.Integral, np.bool_), (3, 2), (8, 7)),
    (numbers.Real, (2, 1), (7, 6)),
    ((str, bytes), (4, 3), (9, 8)),
]


def node(
    op_type: str,
    name: str,
    inputs: Sequence[str],
    outputs: Sequence[str],
    attributes: Mapping[str, object],
) -> bytes:
    given = [_attribute(key, value) for key, value in attributes.items() if value is not None]
    fields = {1: inputs, 2: outputs, 3: [name], 4: [op_type], 5: given}
    return b"".join(_field(number, item) for number, items in fields.items() for item in items)


def _varint(value: int) -> bytes:
    value &= 2**64 - 1
    encoded = bytearray()
    while value > 127:
        encoded.append(value & 127 | 128)
        value >>= 7
    return bytes([*encoded, value])


def _field(number: int, value: Any) -> bytes:
    if isinstance(value, (str, bytes)):
        data = value.encode(errors="backslashreplace") if isinstance(value, str) else value
        return _varint(number << 3 | 2) + _varint(len(data)) + data
    if isinstance(value, float):
        return _varint(number << 3 | 5) + struct.pack("<f", np.float32(value))
    return _varint(number << 3) + _varint(int(value))


def _tensor(array: Array) -> bytes:
    if array.dtype.name not in _ELEMENT_TYPES:
        raise UnsupportedError(f"nnkit has no type {array.dtype}")
    dims = b"".join(_field(1, size) for size in array.shape)
    return dims + _field(2, _ELEMENT_TYPES[array.dtype.name]) + _field(9, dense(array).tobytes())


def _attribute(name: str, value: object) -> bytes:
    if isinstance(value, np.ndarray) or is_tensor(value):
        return _field(1, name) + _field(5, _tensor(as_array(value))) + _field(20, 4)
    items: list[Any] = list(value) if isinstance(value, (list, tuple, range)) else [value]
    for kind, one, many in _ATTRIBUTE_FORMS:
        if all(isinstance(item, kind) for item in items):
            number, code = many if isinstance(value, (list, tuple, range)) else one
            encoded = (_field(number, float(x) if kind is numbers.Real else x) for x in items)
            return _field(1, name) + b"".join(encoded) + _field(20, code)
    raise InputError(f"attribute {name!r} must be numbers, text or an array, not {value!r}")
