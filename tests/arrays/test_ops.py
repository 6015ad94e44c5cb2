"""nnkit.ops against NumPy, for every type and kind of view."""

import itertools
import logging
import warnings

import ml_dtypes
import numpy as np
import pytest
import torch

import nnkit
from nnkit import ops

TYPES = ["?", "u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8"]
ORACLES = {
    ops.add: np.add,
    ops.sub: np.subtract,
    ops.mul: np.multiply,
    ops.greater: np.greater,
    ops.greater_equal: np.greater_equal,
}


@pytest.fixture(params=["best", "scalar"])
def isa(request, monkeypatch):
    if request.param == "scalar":
        monkeypatch.setenv("NNKIT_ISA", "scalar")


def values(rng, shape, dtype):
    """Half are small, so that some are equal; the rest have any bits, NaN and extremes too."""
    dtype = np.dtype(dtype)
    small = rng.integers(-3, 4, shape).astype(dtype)
    if dtype.kind == "b":
        return np.asarray(small)
    bits = rng.integers(0, 256, (*shape, dtype.itemsize), np.uint8).view(dtype)[..., 0]
    return np.where(rng.random(shape) < 0.5, small, bits)


def random_view(rng, shape, dtype, broadcast=True):
    order, steps = rng.permutation(len(shape)), rng.choice([1, 1, 1, -1, 2, -3], len(shape))
    sizes = [1 if broadcast and rng.random() < 0.2 else size for size in shape]
    stored = values(rng, tuple(sizes[axis] * abs(steps[axis]) for axis in order), dtype)
    offset = bytes(rng.integers(2))  # misaligns it
    moved = np.frombuffer(bytearray(offset + stored.tobytes()), dtype, offset=len(offset))
    view = moved.reshape(stored.shape).transpose(np.argsort(order))
    return view[(*(slice(None, None, step) for step in steps), ...)]


def numpy_result(op, a, b):
    with np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return np.asarray(ORACLES[op](a, b))


@pytest.mark.parametrize("op", ORACLES, ids=lambda op: op.__name__)
def test_every_pair_of_types_gives_numpys_result(op, isa, rng):
    for left, right in itertools.product(TYPES, TYPES):
        if op is not ops.sub or (left, right) != ("?", "?"):
            a, b = values(rng, (203,), left), values(rng, (203,), right)
            np.testing.assert_array_equal(
                op(a, b), numpy_result(op, a, b), left + right, strict=True
            )


def test_random_views_give_numpys_result(isa, rng):
    for _ in range(600):
        shape = tuple(rng.choice([0, 1, 2, 3, 9, 33], rng.integers(4), p=[0.02, *[0.196] * 5]))
        op = list(ORACLES)[rng.integers(len(ORACLES))]
        left = rng.choice(TYPES[1:])
        right = left if rng.random() < 0.5 else rng.choice(TYPES)
        a, b = random_view(rng, shape, left), random_view(rng, shape[rng.integers(2) :], right)
        want = numpy_result(op, a, b)
        np.testing.assert_array_equal(op(a, b), want, strict=True)
        out = random_view(rng, shape, want.dtype, broadcast=False)
        assert op(a, b, out=out) is out
        np.testing.assert_array_equal(out, np.broadcast_to(want, shape))


@pytest.mark.parametrize("types", ["u1 u1", "f2 f2", "f4 f4", "f8 f8", "f2 f8", "i1 f4"])
def test_transposed_operands_that_span_many_tiles(types, rng):
    left, right = types.split()
    a, b = values(rng, (1100, 531), left), values(rng, (531, 1100), right)
    for x, y in ((a, b.T), (b, a.T), (a.T[::-1], b)):
        np.testing.assert_array_equal(ops.add(x, y), numpy_result(ops.add, x, y), strict=True)


@pytest.mark.parametrize("dtype", ["u1", "f4", "f8"])
def test_a_result_large_enough_to_be_streamed(dtype, isa, rng, caplog):
    shape = (9000 // np.dtype(dtype).itemsize, 1031)
    a, b = rng.integers(0, 99, (2, *shape), np.uint8).astype(dtype)
    whole = np.zeros((shape[0], 1040), dtype)
    with caplog.at_level(logging.DEBUG, "nnkit.ops"):
        ops.sub(a, b, out=whole[:, 3:1034])
    assert "the result is streamed" in caplog.text
    assert np.array_equal(whole, np.pad(a - b, ((0, 0), (3, 6))))


@pytest.mark.parametrize("dtype", ["u1", "f4", "f8"])
def test_a_row_larger_than_the_cache(dtype, isa, rng):
    a, b = rng.integers(0, 99, (2, 9_000_077 // np.dtype(dtype).itemsize), np.uint8).astype(dtype)
    for op, other in [(ops.sub, b[:-1]), (ops.greater, b[:-1]), (ops.mul, 2)]:
        assert np.array_equal(op(a[1:], other), numpy_result(op, a[1:], other))


@pytest.mark.parametrize("number", [True, 3, 0.1, np.float32(0.1), np.int64(3), np.float64(0.1)])
def test_numbers_promote_as_in_numpy(number, rng):
    for dtype, op in itertools.product(TYPES, (ops.add, ops.mul, ops.greater)):
        a = values(rng, (70,), dtype)
        np.testing.assert_array_equal(op(a, number), numpy_result(op, a, number), strict=True)
        np.testing.assert_array_equal(op(number, a), numpy_result(op, number, a), strict=True)


@pytest.mark.parametrize("number", [-1, 256, 2**63, -(2**70), 2**70])
@pytest.mark.parametrize("dtype", ["u1", "i8", "u8"])
def test_comparing_with_a_number_that_the_type_cannot_hold(number, dtype, rng):
    a = values(rng, (50,), dtype)
    assert ops.greater(a, number).tolist() == [x > number for x in a.tolist()]
    assert ops.greater_equal(number, a).tolist() == [number >= x for x in a.tolist()]


def test_signed_and_unsigned_64_bit_integers_compare_exactly():
    signed, unsigned = np.array([2**62 + 1, -1, 2**62]), np.array([2**62, 2**64 - 1, 2**62], "u8")
    assert ops.greater(signed, unsigned).tolist() == [True, False, False]
    assert ops.greater_equal(unsigned, signed).tolist() == [False, True, True]


@pytest.mark.parametrize(
    ("dtype", "alpha"), [("f4", 0.3), ("i2", -7), ("i4", 0.5), ("?", 2), ("?", False)]
)
def test_alpha_scales_the_second_operand(dtype, alpha, rng):
    a, b = (rng.uniform(-9e3, 9e3, (40, 40)).astype(dtype) for _ in range(2))
    np.testing.assert_array_equal(ops.add(a, b.T, alpha=alpha), a + alpha * b.T, strict=True)


def test_bfloat16_rounds_once_and_widens_beside_another_float(isa, rng):
    a, b = (values(rng, (300,), "u2").view(ml_dtypes.bfloat16) for _ in range(2))
    wide = a.astype("f4")
    with np.errstate(all="ignore"):
        want = (wide + 3 * b.astype("f4")).astype(a.dtype)
    got = ops.add(a, b, alpha=3)
    assert got.dtype == ops.mul(a, 0.5).dtype == a.dtype
    np.testing.assert_array_equal(got.astype("f4"), want.astype("f4"))
    for dtype in ("f2", "f4", "f8"):
        other = values(rng, (300,), dtype)
        np.testing.assert_array_equal(
            ops.sub(a, other), numpy_result(ops.sub, wide, other), strict=True
        )


def test_torch_tensors_are_read_and_written_in_place():
    a = torch.linspace(-9, 9, 600).reshape(20, 30).bfloat16().requires_grad_()
    b, out = torch.linspace(3, 4, 600).reshape(30, 20).bfloat16(), torch.empty(30, 20).bfloat16().T
    assert ops.mul(a, b.T, out=out) is out
    assert torch.equal(out, a * b.T)
    ops.fill(out[::2], 1.5)
    assert (out[::2] == 1.5).all() and torch.equal(out[1::2], (a * b.T)[1::2])


OVERLAPS = {
    "the same view": lambda x: (x, x, x),
    "shifted": lambda x: (x[:-1], x[1:], x[1:]),
    "transposed": lambda x: (x, x.T, x),
    "reversed": lambda x: (x[::-1], x, x[:, ::-1]),
    "a broadcast row": lambda x: (x, x[0], x),
    "interleaved": lambda x: (x[:, ::2], x[:, 1::2], x[:, ::2]),
}


@pytest.mark.parametrize("overlap", OVERLAPS)
def test_out_may_overlap_an_operand(overlap, rng):
    a, b, out = OVERLAPS[overlap](rng.standard_normal((70, 70), np.float32))
    want = a + b
    np.testing.assert_array_equal(ops.add(a, b, out=out), want)


def test_64_axes_and_other_byte_orders(rng):
    shape = (2,) * 10 + (1,) * 53 + (3,)
    a = rng.standard_normal(shape).astype(">f4")
    b = rng.standard_normal(shape[::-1]).astype("f4").T
    out = np.empty(shape, ">f8")
    ops.add(a, b, out=out)
    np.testing.assert_array_equal(out.ravel(), a.ravel() + b.ravel())


@pytest.mark.parametrize("dtype", [*TYPES, ">f4", ml_dtypes.bfloat16])
def test_fill_writes_the_view_and_nothing_else(dtype):
    for view in (np.s_[...], np.s_[1:, ::-2], np.s_[:, 3], np.s_[2, 2, ...], np.s_[:0]):
        got, want = np.zeros((2, 70, 5), dtype).transpose(0, 2, 1)
        ops.fill(got[view], 2.5)
        want[view].fill(2.5)
        assert got.tobytes() == want.tobytes()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: ops.add(x, x[:2]), r"\(3,\) and \(2,\) do not broadcast"),
        (lambda x: ops.add(x, 1, out=x[:1]), "whose shape is"),
        (lambda x: ops.add(x, 0.5, out=x), "cannot hold a result of type float64"),
        (lambda x: ops.add(x, 300), "300 does not fit in uint8"),
        (lambda x: ops.add(x, x, alpha=x), "alpha must be one number"),
        (lambda x: ops.sub(x > 0, True), "bools cannot be subtracted"),
        (lambda x: ops.mul(x, "two"), "array of numbers"),
        (lambda x: ops.mul(x, x, out=np.lib.stride_tricks.as_strided(x, strides=[0])), "overlap"),
        (lambda x: ops.fill(np.broadcast_to(x, (2, 3)), 0), "read-only"),
        (lambda x: ops.fill(x.tolist(), 0), "must be a NumPy array"),
        (lambda x: ops.fill(x, float("nan")), "nan does not fit"),
    ],
)
def test_bad_arguments_are_explained(call, message):
    with pytest.raises(nnkit.InputError, match=message):
        call(np.zeros(3, np.uint8))


def test_the_choice_of_access_is_logged(caplog):
    x = np.zeros((4, 64, 64), np.float32)
    with caplog.at_level(logging.DEBUG, "nnkit.ops"):
        ops.add(x, 1)
        ops.add(x[..., ::2], x[..., :32, :].transpose(0, 2, 1))
    assert (
        "1 axes" in caplog.messages[0] and "a is contiguous, b is broadcast" in caplog.messages[0]
    )
    assert "a is strided, b is packed" in caplog.messages[1]
