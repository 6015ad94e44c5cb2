"""Random graphs match onnxruntime on every target, and tiling changes no bit.

NNKIT_RANDOM_GRAPHS sets how many are tried.
"""

import dataclasses
import os

import numpy as np
import pytest

import nnkit
from random_graphs import random_model
from support import assert_close, psnr, reference

SEEDS = range(int(os.environ.get("NNKIT_RANDOM_GRAPHS", "300")))
GOALS = ("time", "traffic", "memory")


def small_npu(seed):
    rng = np.random.default_rng(seed)
    return dataclasses.replace(
        nnkit.Target.get("k230-ideal"),
        scratchpad_bytes=int(2 ** rng.uniform(10, 17)),
        max_pool_width=int(rng.integers(2, 9)),
        max_pool_area=int(rng.integers(2, 30)),
    )


def slow_cpu(seed):
    """Return a CPU on which even a few rows are worth a thread, and its cache is small."""
    cache = int(2 ** np.random.default_rng(seed).uniform(10, 17))
    return dataclasses.replace(
        nnkit.Target.get("cpu"), scratchpad_bytes=cache, dram_bytes_per_second=1e5, launch_cycles=1
    )


def simulated(model, inputs, target, seed):
    program = nnkit.compile(model, target=target, optimize=GOALS[seed % 3])
    result, estimate = program.simulate(inputs), program.estimate()
    assert result.scratchpad_peak <= nnkit.Target.get(target).scratchpad_bytes
    assert (estimate.cycles, estimate.dram_bytes) == (result.cycles, result.dram_bytes)
    return result.outputs


def assert_same_bits(got, want):
    for actual, expected in zip(got, want, strict=True):
        np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("seed", SEEDS)
def test_float_matches_onnxruntime(seed):
    model, inputs = random_model(seed)
    want = reference(model, inputs)
    program = nnkit.compile(model)
    alone = program.run(inputs, threads=1)
    assert_close(alone, want, 3e-4)
    assert_same_bits(program.run(inputs, threads=3), alone)
    divided = nnkit.compile(model, target=slow_cpu(seed))
    assert_close(divided.run(inputs, threads=2 + seed % 6), want, 3e-4)
    assert_same_bits(divided.run(inputs, threads=2 + seed % 6), divided.run(inputs, threads=1))
    for target in ("k230-ideal", "ethos-u65", small_npu(seed)):
        assert_close(simulated(model, inputs, target, seed), want, 3e-4)


@pytest.mark.parametrize("seed", SEEDS)
def test_quantized_bits_do_not_depend_on_the_tiling(seed):
    model, inputs = random_model(seed)
    precision = "int8" if seed % 4 else "int16"
    graph = nnkit.quantize(
        model, calibration=[inputs], precision=precision, min_psnr=1, rounding="nearest"
    )
    untiled = dataclasses.replace(nnkit.Target.get("k230-ideal"), scratchpad_bytes=2**28)
    want = nnkit.compile(graph, target=untiled).run(inputs)
    assert_same_bits(nnkit.compile(graph).run(inputs, threads=2), want)
    divided = nnkit.compile(graph, target=slow_cpu(seed))
    assert_same_bits(divided.run(inputs, threads=2 + seed % 6), want)
    for target in ("ethos-u65", small_npu(seed)):
        assert_same_bits(simulated(graph, inputs, target, seed), want)


@pytest.mark.parametrize("seed", SEEDS)
def test_the_k230_takes_any_graph(seed):
    model, inputs = random_model(seed)
    precision = ("int8", "int16", "auto")[seed % 3]
    options = {"calibration": [inputs], "precision": precision, "min_psnr": 25}
    ours = nnkit.compile(model, target="k230", **options).simulate(inputs).outputs
    plain = nnkit.compile(model, **options).run(inputs)
    for got, other, want in zip(ours, plain, reference(model, inputs), strict=True):
        assert np.ptp(want) < 1e-3 or psnr(got, want) > min(psnr(other, want) - 8, 25)
