"""A model past a limit of docs/limits.md is refused, and takes little memory to refuse."""

import contextlib
import resource
from pathlib import Path

import numpy as np
import pytest
from onnx import helper

import nnkit
from support import parse

HEADROOM = 512 << 20
UNARY = "(float[2] x) => (y)"


@contextlib.contextmanager
def memory_cap(headroom):
    """Make allocations fail once the process has grown by this many bytes."""
    before = resource.getrlimit(resource.RLIMIT_AS)
    size = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (size + headroom, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)


def ints(name, *values):
    return f"{name} = Constant<value_ints = {list(values)}>()\n"


def many_nodes():
    model = parse(UNARY, "y = Neg(x)")
    model.graph.MergeFromString(
        helper.make_graph(model.graph.node, "", [], []).SerializeToString() * 200_000
    )
    return model


def many_names():
    model = parse(UNARY, "y = Sum(x)")
    model.graph.node[0].input.extend(["x"] * 2_000_000)
    return model


def many_attributes():
    return parse(UNARY, f"y = Neg<{', '.join(f'a{i} = 1' for i in range(257))}>(x)")


def long_attribute():
    model = parse(UNARY, "y = Transpose<perm = [0]>(x)")
    model.graph.node[0].attribute[0].ints.extend([0] * 2_000_000)
    return model


def deep_branches():
    """Protobuf's own parser stops short of this depth, so the bytes are put together here."""

    def field(number, content):
        length, size = b"", len(content)
        while size >= 128:
            length, size = length + bytes([size & 127 | 128]), size >> 7
        return bytes([number << 3 | 2]) + length + bytes([size]) + content

    graph = b""
    for _ in range(5000):
        branch = field(1, b"then_branch") + field(6, graph) + b"\xa0\x01\x05"  # of type GRAPH
        graph = field(1, field(4, b"If") + field(5, branch))
    model = parse(UNARY, "y = Neg(x)")
    model.ClearField("graph")
    return model.SerializeToString() + field(7, graph)


def many_primitives():
    signature = "(float[50000,1,2] x, float[1,8,2] w, float[1,8,2] r) => (y)"
    return parse(signature, "y = LSTM<hidden_size = 2>(x, w, r)")


def einsum_operands():
    equation = ",".join("i" * 17) + "->i"
    return parse(UNARY, f'y = Einsum<equation = "{equation}">({", ".join("x" * 17)})')


IMAGE = "(float[1,1,70000,4] x) => (y)"
CASES = {
    "nodes": (many_nodes, "200000"),
    "names": (many_names, "2000000"),
    "attributes": (many_attributes, "256"),
    "attribute length": (long_attribute, "2000000"),
    "nesting": (deep_branches, "32"),
    "primitives": (many_primitives, "200000"),
    "einsum": (einsum_operands, "16"),
    "made rank": (lambda: parse(UNARY, ints("a", *range(8)) + "y = Unsqueeze(x, a)"), "8"),
    "axis": (lambda: parse("(float[2147483648] x) => (y)", "y = Neg(x)"), "2147483647"),
    "made axis": (lambda: parse(UNARY, ints("r", 2**30) + "y = Tile(x, r)"), "2147483647"),
    "elements": (lambda: parse("(float[262145,262144] x) => (y)", "y = Neg(x)"), "68719476736"),
    "made elements": (
        lambda: parse(UNARY, ints("s", 2**18, 2**18, 2) + "y = Expand(x, s)"),
        "68719476736",
    ),
    "filter": (
        lambda: parse("(float[1,65536,256,256] x) => (y)", "y = Conv(x, x)"),
        "2147483647",
    ),
    "resized lines": (
        lambda: parse(
            "(float[65536,65536,4] x) => (y)",
            ints("s", 65536, 65536, 7) + 'y = Resize<mode = "linear">(x, "", "", s)',
        ),
        "2147483647",
    ),
    "kernel": (lambda: parse(IMAGE, "y = MaxPool<kernel_shape = [65536, 1]>(x)"), "65535"),
    "stride": (
        lambda: parse(IMAGE, "y = MaxPool<kernel_shape = [1, 1], strides = [65536, 1]>(x)"),
        "65535",
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_the_refusal_states_the_limit(name):
    build, limit = CASES[name]
    model = build()
    with memory_cap(HEADROOM), pytest.raises(nnkit.UnsupportedError, match=rf"\b{limit}\b"):
        nnkit.compile(model)


@pytest.mark.parametrize(("suffix", "read"), [("onnx", nnkit.compile), ("nnk", nnkit.load)])
def test_a_file_too_large_is_not_read(suffix, read, tmp_path):
    path = tmp_path / f"large.{suffix}"
    with path.open("wb") as file:
        file.truncate(2**31)
    with memory_cap(HEADROOM), pytest.raises(nnkit.UnsupportedError, match="2147483647"):
        read(path)


COUNTING = "a = Constant<value_float = 0.0>() b = Constant<value_float = {}.0>()"
COUNTING += " c = Constant<value_float = 1.0>() r = Range(a, b, c)\n"
LARGE_CONSTANTS = {
    "fill": ints("s", 2**16, 2**16) + "k = ConstantOfShape(s)",
    "expand": COUNTING.format(4096) + ints("s", 2**20, 4096) + "k = Expand(r, s)",
    "tile": COUNTING.format(4096) + ints("s", 2**18) + "k = Tile(r, s)",
    "outer": COUNTING.format(65536) + ints("s", -1, 1) + "t = Reshape(r, s) k = Mul(r, t)",
    "pad": COUNTING.format(4) + ints("s", 0, 2**30) + "k = Pad(r, s)",
}


@pytest.mark.parametrize("name", LARGE_CONSTANTS)
def test_a_constant_too_large_to_fold_is_left_to_run(name):
    model = parse(UNARY, LARGE_CONSTANTS[name] + " m = ReduceMax<keepdims = 0>(k) y = Add(x, m)")
    with memory_cap(HEADROOM):
        assert nnkit.compile(model).outputs[0].shape == (2,)


def test_a_range_too_large_to_make_is_refused():
    model = parse(UNARY, COUNTING.format(2**30) + "m = ReduceMax(r) y = Add(x, m)")
    with memory_cap(HEADROOM), pytest.raises(nnkit.UnsupportedError, match="1073741824"):
        nnkit.compile(model)


def test_running_without_the_memory_is_an_error():
    body = ints("s", 2**28, 2) + "e = Expand(x, s) k = Constant<value_int = 0>() c = CumSum(e, k)"
    program = nnkit.compile(parse(UNARY, body + " y = ReduceMax(c)"))
    with memory_cap(HEADROOM), pytest.raises(MemoryError):
        program.run(np.ones(2, np.float32))
