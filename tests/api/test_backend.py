"""The ONNX backend interface, and ONNX's own operator tests through it."""

import numpy as np
import onnx
import pytest

import nnkit
from nnkit import backend
from onnx_conformance import judge, node_cases
from support import parse


def test_onnx_node_tests_pass_or_are_refused():
    verdicts = {
        case.name: judge(case, backend.run_model, nnkit.UnsupportedError) for case in node_cases()
    }
    assert {name: why for name, (outcome, why) in verdicts.items() if outcome == "wrong"} == {}
    assert sum(outcome == "passed" for outcome, _ in verdicts.values()) >= 1755


def test_only_inputs_that_must_be_constant_are_fixed(monkeypatch):
    fixed = []

    def spy(model, **options):
        program = nnkit.compile(model, **options)
        fixed.append(set(options["constants"]))
        return program

    monkeypatch.setattr(backend, "compile", spy)
    signature = "(float[N] x, int64[1] rows, int64[1] columns) => (float[A,B] y)"
    prepared = backend.prepare(
        parse(signature, "s = Concat<axis=0>(rows, columns) y = Reshape(x, s)")
    )
    for start, rows, columns in ((0, 2, 3), (7, 2, 3), (0, 3, 2), (0, 4, 2)):
        x = np.arange(start, start + rows * columns, dtype=np.float32)
        (y,) = prepared.run([x, np.array([rows]), np.array([columns])])
        np.testing.assert_array_equal(y, x.reshape(rows, columns))
    assert fixed == [{"rows", "columns"}] * 3


def test_run_node(rng):
    x = rng.standard_normal((2, 5), np.float32)
    node = onnx.helper.make_node("Clip", ["x", "", "high"], ["y"])
    np.testing.assert_array_equal(backend.run_node(node, [x, np.float32(0.5)])[0], x.clip(max=0.5))


def test_only_the_cpu_is_a_device():
    assert backend.supports_device("CPU")
    with pytest.raises(nnkit.UnsupportedError, match="CUDA"):
        backend.prepare(parse("(float[1] x) => (float[1] y)", "y = Abs(x)"), "CUDA")
