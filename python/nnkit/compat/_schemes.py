"""Telling which ONNX model one of nncase's quantization schemes was made for."""

from __future__ import annotations

from collections.abc import Iterator

_MODEL_GRAPH, _GRAPH_NODE, _NODE_INPUT, _NODE_OUTPUT = 7, 1, 1, 2  # ONNX's field numbers
_VARINT, _SIZED = 0, 2  # protobuf's wire types
_FIXED_SIZES = {1: 8, 5: 4}


def misfit(model: bytes, names: set[str]) -> tuple[int, int]:
    """Count the names that a valid model lacks, and then its results that are not named."""
    nodes = [
        x for graph in _fields(memoryview(model), _MODEL_GRAPH) for x in _fields(graph, _GRAPH_NODE)
    ]
    read, made = (
        {str(name, "utf-8", "replace") for node in nodes for name in _fields(node, field)}
        for field in (_NODE_INPUT, _NODE_OUTPUT)
    )
    return len(names - read - made), len(made - names)


def _fields(message: memoryview, number: int) -> Iterator[memoryview]:
    while message:
        key, message = _varint(message)
        field, wire_type = divmod(key, 8)
        if wire_type == _VARINT:
            message = _varint(message)[1]
        elif wire_type == _SIZED:
            size, message = _varint(message)
            if field == number:
                yield message[:size]
            message = message[size:]
        else:
            message = message[_FIXED_SIZES[wire_type] :]


def _varint(data: memoryview) -> tuple[int, memoryview]:
    size = next(place for place, byte in enumerate(data, 1) if byte < 0x80)
    return sum((data[i] & 0x7F) << 7 * i for i in range(size)), data[size:]
