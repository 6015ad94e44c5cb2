"""Any size compiles, schedules move little memory, and the cost model holds together."""

import dataclasses
import json
import re

import numpy as np
import pytest
import torch

import k230_networks
import nnkit
import vela
from support import ROOT, assert_close, parse, psnr, reference, se_input

K230 = nnkit.Target.get("k230-ideal")
SE_SHAPES = [(1, 32, 1, 1), (1, 32, 16, 17), (2, 20, 97, 131), (1, 8, 3, 70001), (1, 8, 540, 960)]


def small(scratchpad_bytes, **figures):
    return dataclasses.replace(K230, scratchpad_bytes=scratchpad_bytes, **figures)


def on_npu(program):
    return all(layer.engine != "host" for layer in program.layers)


def one_layer(op, shape, *constants, **attributes):
    g = nnkit.Graph()
    g.output(g.op(op, g.input("x", shape), *map(g.constant, constants), **attributes))
    return g.to_onnx()


@pytest.mark.parametrize("shape", SE_SHAPES, ids=str)
def test_se_block_matches_torch_at_any_size(se_block, shape):
    block, x = se_block(shape[1]), se_input(shape)
    want = block(torch.from_numpy(x)).numpy()
    assert_close(nnkit.compile(block, x, target="k230-ideal").simulate(x).outputs, [want], 2e-5)
    graph = nnkit.quantize(block, x, calibration=[x], precision="int8")
    program = nnkit.compile(graph, target="k230-ideal")
    result = program.simulate(x)
    np.testing.assert_array_equal(result.outputs[0], nnkit.compile(graph).run(x)[0])
    assert psnr(result.outputs[0], want) > 46 and on_npu(program)
    assert 2 * x.nbytes <= result.dram_bytes <= 3.1 * x.nbytes + 65536


def test_a_global_pool_counts_every_pixel_once_past_32_bits():
    x = np.ones((1, 1, 4320, 2001), np.float32)
    x[..., -1, :] = x[..., -1] = 0
    model = one_layer("GlobalAveragePool", x.shape)
    for options in ({}, {"calibration": [x], "precision": "int8"}):
        (mean,) = nnkit.compile(model, target="k230-ideal", **options).simulate(x).outputs
        assert mean.item() == pytest.approx(x.mean(dtype=np.float64), abs=2e-5)


@pytest.mark.parametrize(
    "op, shape, weights, attributes",
    [
        ("MatMul", (3, 20011), (20011, 5), {}),
        ("Conv", (1, 700, 5, 6), (7, 700, 3, 3), {"pads": [1] * 4}),
        ("Conv", (1, 16, 9, 9), (3000, 16, 1, 1), {}),
        ("Softmax", (2, 30011), None, {}),
        ("LayerNormalization", (2, 30011), (30011,), {}),
        ("MaxPool", (1, 2, 50, 90), None, {"kernel_shape": [20, 70]}),
    ],
)
def test_an_axis_longer_than_the_scratchpad_is_cut(op, shape, weights, attributes, rng):
    constants = [rng.normal(0, 0.1, weights).astype(np.float32)] if weights else []
    model, x = one_layer(op, shape, *constants, **attributes), rng.standard_normal(shape, "f")
    program = nnkit.compile(model, target=small(8192))
    assert on_npu(program)
    assert_close(program.simulate(x).outputs, reference(model, x), 1e-4)
    graph = nnkit.quantize(model, calibration=[x], precision="int8", min_psnr=1)
    cut = nnkit.compile(graph, target=small(4096))
    assert on_npu(cut)
    np.testing.assert_array_equal(cut.simulate(x).outputs[0], nnkit.compile(graph).run(x)[0])


@pytest.mark.parametrize(
    "target, reason",
    [
        (small(2**20, max_stride=2), "stride is at most 2. Here it is 3."),
        (small(2**20, max_kernel_area=49), "at most 49 pixels. Here it is 81."),
        (small(400), "400-byte scratchpad"),
    ],
)
def test_a_fallback_gives_the_rule_with_its_numbers(target, reason, rng):
    weights, x = rng.standard_normal((2, 1, 9, 9), "f"), rng.standard_normal((1, 1, 30, 30), "f")
    model = one_layer("Conv", x.shape, weights, strides=[3, 3])
    program = nnkit.compile(model, target=target)
    (layer,) = program.layers
    assert layer.engine == "host" and reason in layer.reason
    assert_close(program.simulate(x).outputs, reference(model, x), 1e-5)


@pytest.mark.parametrize("target", ["cpu", "k230-ideal"])
@pytest.mark.parametrize("parts", ["fixed, varying", "varying, fixed"])
@pytest.mark.parametrize("start", [0, 2, 4])
def test_weights_cut_from_a_concatenation_are_not_its_constant_part(target, parts, start, rng):
    model = parse(
        "(float[5,2] x, float[2,2] w) => (float[5,4] y)",
        f"""
        fixed = Constant<value = float[2,4] {{1, -2, 3, -4, 5, -6, 7, -8}}>()
        varying = MatMul(w, fixed)
        joined = Concat<axis = 1>({parts})
        starts = Constant<value_ints = [0, {start}]>()
        ends = Constant<value_ints = [2, {start + 4}]>()
        weights = Slice(joined, starts, ends)
        y = MatMul(x, weights)
        """,
    )
    inputs = {"x": rng.standard_normal((5, 2), "f"), "w": rng.standard_normal((2, 2), "f")}
    assert_close(nnkit.compile(model, target=target).run(inputs), reference(model, inputs), 1e-5)


@pytest.mark.parametrize("target", ["cpu", "k230-ideal"])
def test_float_weights_that_many_layers_read_are_stored_once(target, rng, tmp_path):
    weights, x = rng.standard_normal((384, 384), "f") / 20, rng.standard_normal((2, 384), "f")
    g = nnkit.Graph()
    y, shared = g.input("x", x.shape), g.constant(weights)
    for _ in range(8):
        y = g.op("Tanh", g.op("MatMul", y, shared))
    g.output(y)
    program = nnkit.compile(g, target=target)
    assert_close(program.run(x), reference(g.to_onnx(), x), 1e-4)
    program.save(tmp_path / "model.nnk", strip=True)
    assert (tmp_path / "model.nnk").stat().st_size < 2 * weights.nbytes


@pytest.mark.parametrize("cache_bytes", [4096, 65536, 1 << 20])
@pytest.mark.parametrize("shape", [(1, 13, 5, 3), (2, 8, 37, 50), (1, 20, 150, 131)], ids=str)
def test_a_cpu_runs_float_epilogues_in_place(shape, cache_bytes, rng, tmp_path):
    g, channels = nnkit.Graph(), shape[1]

    def constant(*dims):
        return g.constant(rng.normal(0, 0.2, dims).astype(np.float32))

    def conv(x, size, groups=1):
        weights = constant(channels, channels // groups, size, size)
        return g.op("Conv", x, weights, group=groups, pads=[size // 2] * 4)

    a = g.op("PRelu", conv(g.input("x", shape), 1), constant(channels, 1, 1))
    b = g.op("HardSwish", conv(a, 3, channels))
    too_long_for_one_map = conv(b, 3)
    for _ in range(12):
        too_long_for_one_map = g.op("Add", too_long_for_one_map, constant(channels, 1, 1))
        too_long_for_one_map = g.op("Sin", too_long_for_one_map)
    read_twice = conv(g.op("Add", too_long_for_one_map, a), 1)
    g.output(conv(g.op("Add", conv(g.op("Tanh", read_twice), 3), read_twice), 3))
    model, x = g.to_onnx(), rng.standard_normal(shape, "f")
    target = dataclasses.replace(nnkit.Target.get("cpu"), scratchpad_bytes=cache_bytes)
    program = nnkit.compile(model, target=target, dump_dir=tmp_path)
    for threads in (1, 3):
        assert_close(program.run(x, threads=threads), reference(model, x), 2e-5)

    (listing,) = tmp_path.glob("*commands.txt")
    in_place = 0
    for group in listing.read_text().split("\ngroup "):
        offsets = dict(re.findall(r"(b\d+) +ring buffer .* at (\d+)", group))
        for result, operands in re.findall(r"(b\d+) = map (.*?)  ", group):
            in_place += offsets.get(result, "") in map(offsets.get, operands.split())
    assert in_place >= 1


def test_an_impossible_scratchpad_is_an_error():
    model = parse("(float[1,4,8,8] x) => (float[1,4,8,8] y)", "y = Tanh(x)")
    with pytest.raises(nnkit.UnsupportedError, match="Tanh.*scratchpad"):
        nnkit.compile(model, target=small(2))


def enhancer_at(height, width, **options):
    model = ROOT / "python" / "nnkit" / "demo" / "enhancer.onnx"
    return nnkit.compile(model, shapes={"dark": (1, 3, height, width)}, **options)


def test_neither_the_program_nor_its_trace_grows_with_the_image(tmp_path):
    sizes = []
    for program in (
        enhancer_at(540, 960, target="k230-ideal"),
        enhancer_at(4320, 7680, target="k230-ideal"),
    ):
        program.save(tmp_path / "model.nnk", strip=True)
        program.estimate().save_trace(tmp_path / "trace.json")
        sizes.append((tmp_path / "model.nnk").stat().st_size)
        assert (tmp_path / "trace.json").stat().st_size < 2e6
    assert sizes[1] < 1.2 * sizes[0]
    lanes = {}
    for event in json.loads((tmp_path / "trace.json").read_text())["traceEvents"]:
        if event["ph"] == "X":
            assert event["ts"] >= lanes.get(event["tid"], 0) - 0.002, "one command at a time"
            lanes[event["tid"]] = event["ts"] + event["dur"]
    assert len(lanes) >= 4


@pytest.mark.parametrize(("top", "transfers"), [(255, 2), (100, 3)])
def test_bytes_that_are_already_on_their_grid_are_not_copied(top, transfers, rng):
    model = parse(
        "(uint8[1,8,400,640] bytes) => (float[1,8,400,640] y)",
        "r = Cast<to=1>(bytes) k = Constant<value_float=255.0>() x = Div(r, k)"
        " m = GlobalAveragePool(x) y = Mul(x, m)",
    )
    x = rng.integers(0, top + 1, (1, 8, 400, 640), np.uint8)
    program = nnkit.compile(
        model, target=small(2**16), calibration=[x], precision="int8", ranges="minmax"
    )
    result = program.simulate(x)
    assert round(result.dram_bytes / x.size) == transfers + 4
    assert psnr(result.outputs[0], reference(model, x)[0]) > 50


@pytest.mark.parametrize("name", vela.VELA)
def test_less_traffic_than_vela(exported, name):
    theirs, goal = vela.VELA[name]
    assert theirs / vela.traffic(exported(name)[0]) >= goal


@pytest.mark.parametrize("name", ["se_enhancer", "unet", "resnet18"])
def test_each_goal_wins_at_its_own_measure(exported, name):
    time, traffic, memory = (
        nnkit.compile(
            exported(name)[0], target="ethos-u65", precision="int8", optimize=goal
        ).estimate()
        for goal in ("time", "traffic", "memory")
    )
    assert time.cycles <= 1.03 * min(traffic.cycles, memory.cycles)
    assert traffic.dram_bytes <= 1.01 * min(time.dram_bytes, memory.dram_bytes)
    assert memory.dram_footprint <= min(time.dram_footprint, traffic.dram_footprint)


def test_transfers_overlap_compute_and_nothing_beats_the_hardware(exported):
    program = nnkit.compile(exported("se_enhancer")[0], target="k230-ideal", precision="int8")
    result = program.estimate()
    computing = sum(x.macs for x in program.layers) / (K230.array_inputs * K230.array_outputs)
    moving = result.dram_bytes / K230.dram_bytes_per_second * K230.clock_hz
    assert (
        max(computing, moving)
        <= result.cycles
        < sum(x.compute_cycles for x in result.layers) + moving / 2
    )


def test_few_input_channels_do_not_fill_the_array():
    def macs_a_cycle(channels):
        model = one_layer("Conv", (1, channels, 64, 64), np.ones((48, channels, 3, 3), np.float32))
        (layer,) = nnkit.compile(model, target="k230-ideal", precision="int8").estimate().layers
        return layer.macs / layer.compute_cycles

    assert macs_a_cycle(3) < 0.4 * 576 < 0.9 * 576 < macs_a_cycle(48) <= 576


@pytest.mark.parametrize(("model", "published"), [("resnet50v2", 86.17), ("mobilenetv2", 600.24)])
def test_k230_ideal_matches_the_speeds_that_it_was_fitted_to(model, published):
    graph = k230_networks.build(model, "cls", 224, 1000)
    fps = nnkit.compile(graph, target="k230-ideal", precision="int8").estimate().fps
    assert fps == pytest.approx(published, rel=0.15)


def test_every_figure_is_in_the_manual():
    page = (ROOT / "docs" / "targets.md").read_text("utf-8")
    assert [f.name for f in dataclasses.fields(K230) if f"`{f.name}`" not in page] == []
