"""eliminate-broadcast-reduce, against NumPy."""

import itertools

import numpy as np
import onnx
import pytest

from rewriting import Net, assert_same, primitives
from support import reference

PASS = "eliminate-broadcast-reduce"
SUBSETS = [list(axes) for n in (1, 2, 3) for axes in itertools.combinations((0, -2, 2), n)]


def check(net, y, want):
    net.graph.output(y)
    changed = net.graph.run_pass(PASS)
    onnx.checker.check_model(net.graph.to_onnx(), full_check=True)
    assert_same(reference(net.graph.to_onnx(), net.feeds), [np.asarray(want)])
    return changed


@pytest.mark.parametrize("keepdims", [0, 1])
@pytest.mark.parametrize("axes", SUBSETS, ids=str)
@pytest.mark.parametrize(
    ("spread", "shape", "operand"),
    [
        ("Expand", (4,), [2, 3, 4]),
        ("Expand", (), [2, 3, 4]),
        ("Expand", (2, 1, 1), [1, 3, 4]),
        ("Tile", (2, 1, 4), [3, 5, 1]),
    ],
)
def test_every_overlap_of_repeated_and_reduced_axes(spread, shape, operand, axes, keepdims):
    net = Net()
    kind = ["Max", "Min", "Mean"][(len(axes) + keepdims) % 3]
    x = net.input(*shape, declared=("n", *shape[1:]) if len(shape) == 3 else None)
    data = net.feeds["x0"]
    wide = np.tile(data, operand) if spread == "Tile" else data * np.ones(operand, np.float32)
    y = getattr(net, f"Reduce{kind}")(getattr(net, spread)(x, operand), axes, keepdims=keepdims)
    changed = check(net, y, getattr(wide, kind.lower())(tuple(axes), keepdims=bool(keepdims)))
    source = (1,) * (3 - len(shape)) + shape
    assert changed == any(source[axis] != wide.shape[axis] for axis in axes)
    assert primitives(net.graph)["reduce"] == any(source[axis] != 1 for axis in axes)


def test_no_axes_means_all_of_them():
    net = Net()
    y = net.ReduceMean(net.Expand(net.input(1), [3, 5]), keepdims=0)
    assert check(net, y, net.feeds["x0"][0])
    assert primitives(net.graph) == {"reshape": 1}


def test_no_axes_can_mean_none():
    net = Net()
    y = net.ReduceMax(net.Expand(net.input(1), [3, 5]), noop_with_empty_axes=1)
    assert not check(net, y, np.broadcast_to(net.feeds["x0"], (3, 5)))


def test_no_copies_have_no_maximum():
    net = Net()
    net.graph.output(net.ReduceMax(net.Expand(net.input(2, 1), [2, 0]), [1]))
    assert not net.graph.run_pass(PASS)
    assert "empty" in str(net.graph.declined)


@pytest.mark.parametrize("kind", ["Sum", "Prod"])
def test_sums_and_products_are_left_alone(kind):
    net = Net()
    y = getattr(net, f"Reduce{kind}")(net.Expand(net.input(2, 1), [2, 7]), [1])
    assert net.rewritten(y, by=PASS) == {"expand": 1, "reduce": 1}
    assert "round" in str(net.graph.declined)


def test_a_broadcast_stays_for_its_other_readers():
    net = Net()
    wide = net.Expand(net.input(2, 1), [2, 7])
    assert net.rewritten(net.ReduceMin(wide, [1]), net.Exp(wide), by=PASS) == {
        "expand": 1,
        "map": 1,
    }


def test_a_fill_keeps_its_symbolic_size():
    net = Net()
    filled = net.graph.full_like(net.input(3, 4, 5, declared=("n", "m", 5)), 1.5)
    assert check(net, net.ReduceMean(filled, [1], keepdims=0), np.full((3, 5), 1.5, np.float32))
    assert primitives(net.graph) == {}
