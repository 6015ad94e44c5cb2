"""Count the passes of nnkit and onnxruntime on ONNX's own operator tests.

python benchmarks/onnx_conformance.py [--target k230] [--match REGEX] [--list]
"""

from __future__ import annotations

import argparse
import re
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort

import nnkit
import nnkit.backend

Runner = Callable[[onnx.ModelProto, list[Any]], Sequence[Any]]
OUTCOMES = ("passed", "refused", "wrong")


def node_cases() -> list[Any]:
    """Return the cases that have one right answer, which leaves out those that draw at random."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        from onnx.backend.test.case.node import collect_testcases

        cases = collect_testcases(None)
    return [case for case in cases if not re.search("bernoulli|training_dropout", case.name)]


def run_onnxruntime(model: onnx.ModelProto, inputs: list[Any]) -> Sequence[Any]:
    session = ort.InferenceSession(model.SerializeToString())
    names = [port.name for port in model.graph.input]
    feeds = [np.asarray(x) if isinstance(x, np.generic) else x for x in inputs]
    return list(session.run(None, dict(zip(names, feeds, strict=False))))


def _arrays(values: Sequence[Any]) -> list[Any]:
    return [onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else x for x in values]


def _assert_matches(got: Any, want: Any, rtol: float) -> None:
    if not isinstance(want, (np.ndarray, np.generic)) or want.dtype.kind not in "fiub":
        np.testing.assert_equal(got, want)
        return
    assert (got.shape, got.dtype) == (want.shape, want.dtype)
    tolerance = 5e-3 if want.dtype == np.float16 else 1e-5
    np.testing.assert_allclose(got, want, max(rtol, tolerance), tolerance)


def judge(case: Any, run: Runner, refusal: type[Exception]) -> tuple[str, str]:
    """Return one of OUTCOMES and the reason. Any exception but `refusal` is wrong."""
    try:
        for inputs, outputs in case.data_sets:
            results = run(case.model, _arrays(inputs))
            assert len(results) == len(outputs)
            for got, want in zip(results, _arrays(outputs), strict=True):
                _assert_matches(got, want, case.rtol)
    except Exception as error:
        refused = isinstance(error, refusal) and not isinstance(error, AssertionError)
        return "refused" if refused else "wrong", " ".join(str(error).split())[:200]
    return "passed", ""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", default="cpu")
    parser.add_argument("--match", default="", help="run only the cases whose names match")
    parser.add_argument("--list", action="store_true", help="print each case that nnkit fails")
    args = parser.parse_args()
    ort.set_default_logger_severity(4)
    cases = [case for case in node_cases() if re.search(args.match, case.name)]

    def run_nnkit(model: onnx.ModelProto, inputs: list[Any]) -> Sequence[Any]:
        return nnkit.backend.run_model(model, inputs, target=args.target)

    print(f"{len(cases)} cases of onnx {onnx.__version__}")
    for name, run, refusal in (
        ("nnkit", run_nnkit, nnkit.UnsupportedError),
        (f"onnxruntime {ort.__version__}", run_onnxruntime, Exception),
    ):
        counts: Counter[str] = Counter()
        for case in cases:
            outcome, reason = judge(case, run, refusal)
            counts[outcome] += 1
            if args.list and run is run_nnkit and reason:
                print(f"  {case.name} {outcome}: {reason}")
        print(f"{name}: " + ", ".join(f"{counts[outcome]} {outcome}" for outcome in OUTCOMES))


if __name__ == "__main__":
    main()
