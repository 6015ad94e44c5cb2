"""Helpers for the tests of passes: a terse graph builder, and onnxruntime as the oracle."""

from __future__ import annotations

import functools
import re
from collections import Counter
from typing import Any

import numpy as np

import nnkit
from support import reference

Arrays = dict[str, np.ndarray]


def assert_same(got: Any, want: Any, tolerance: float = 2e-5) -> None:
    """Infinities and NaNs must match; the tolerance is a fraction of the largest other value."""
    for actual, expected in zip(got, want, strict=True):
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
        values = expected.astype(np.float64)
        peak = np.abs(values[np.isfinite(values)]).max(initial=0.01)
        np.testing.assert_allclose(actual.astype(np.float64), values, rtol=0, atol=tolerance * peak)


def primitives(graph: nnkit.Graph) -> Counter[str]:
    """Count the primitives in a graph's printed form, leaving out inputs and constants."""
    found = re.findall(r"^%\d+ = (\w+)", str(graph), re.MULTILINE)
    return Counter(name for name in found if name not in ("input", "constant", "fill", "dims"))


class Net:
    """Builds a graph as `net.Relu(x)`; numbers, lists and arrays become constants."""

    def __init__(self, seed: int = 0, opset: int = 18) -> None:
        self.graph = nnkit.Graph(opset=opset)
        self.rng = np.random.default_rng(seed)
        self.feeds: Arrays = {}

    def __getattr__(self, op: str) -> Any:
        return lambda *operands, **attrs: self.graph.op(op, *map(self._value, operands), **attrs)

    def _value(self, operand: Any) -> Any:
        if isinstance(operand, float):
            operand = np.array(operand, np.float32)
        if isinstance(operand, (int, list)):
            operand = np.array(operand, np.int64)
        return self.graph.constant(operand) if isinstance(operand, np.ndarray) else operand

    def normal(self, *shape: int) -> np.ndarray:
        return np.asarray(self.rng.standard_normal(shape), np.float32)

    def input(self, *shape: int, declared: tuple[int | str, ...] | None = None) -> Any:
        name = f"x{len(self.feeds)}"
        self.feeds[name] = self.normal(*shape)
        return self.graph.input(name, declared or shape, "float32")

    def conv(self, x: Any, channels: int, kernel: int = 3, group: int = 1, **attrs: Any) -> Any:
        w = self.normal(channels, x.shape[1] // group, kernel, kernel)
        w /= np.float32(np.sqrt(w[0].size))
        attrs.setdefault("pads", [kernel // 2] * 4)
        return self.Conv(x, w, self.normal(channels), group=group, **attrs)

    def rounded(self, x: Any, scale: float = 0.0625, zero_point: int = 128) -> Any:
        zero = np.array(zero_point, np.uint8)
        return self.DequantizeLinear(self.QuantizeLinear(x, scale, zero), scale, zero)

    def rewritten(self, *outputs: Any, by: str = "", tolerance: float = 2e-5) -> Counter[str]:
        """Run one pass, or all; check that the outputs stay the same, and count what is left."""
        for output in outputs:
            self.graph.output(output)
        want = reference(self.graph.to_onnx(), self.feeds)
        rewrite = functools.partial(self.graph.run_pass, by) if by else self.graph.simplify
        rewrite()
        assert_same(reference(self.graph.to_onnx(), self.feeds), want, tolerance)
        printed = str(self.graph)
        rewrite()
        assert str(self.graph) == printed, "it did not settle"
        return primitives(self.graph)
