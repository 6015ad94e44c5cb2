"""Programs from Python: inputs and outputs, threads, files, simulations and their summaries."""

import concurrent.futures
import dataclasses
import json
import logging
import multiprocessing
import pickle
import signal
import subprocess
import sys

import ml_dtypes
import numpy as np
import onnx
import pytest

import nnkit
from nets import pictures
from nnkit.cli._demo import FILES
from support import assert_close, parse, reference

ENHANCER = FILES / "enhancer.onnx"
PAIR = parse(
    "(float[2,3,4] a, float[2,3,4] b) => (float[2,3,4] sum, float[2,3,4] product)",
    "sum = Add(a, b)\n product = Mul(a, b)",
)


@pytest.fixture(scope="module")
def pair():
    return nnkit.compile(PAIR)


@pytest.fixture(scope="module")
def picture():
    return np.random.default_rng(0).random((1, 3, 70, 90), np.float32) / 4


@pytest.fixture(scope="module")
def enhancer(picture):
    return nnkit.compile(ENHANCER, picture)


@pytest.fixture(scope="module")
def on_npu(picture):
    samples = [picture, *(x / 4 for x in pictures(np.random.default_rng(0), 5, picture.shape))]
    return nnkit.compile(ENHANCER, picture, target="k230", calibration=samples, precision="int8")


@pytest.fixture
def operands(rng):
    return list(rng.standard_normal((2, 2, 3, 4), np.float32))


def test_inputs_by_position_or_name_and_outputs_likewise(pair, operands):
    a, b = operands
    for inputs in ([a, b], (a, b), {"b": b, "a": a}):
        outputs = pair.run(inputs)
        assert_close(outputs, [a + b, a * b], 0)
        assert outputs["product"] is outputs[1]
    assert [str(info) for info in pair.inputs] == ["a: float32[2,3,4]", "b: float32[2,3,4]"]
    assert pickle.loads(pickle.dumps(outputs))["sum"].tolist() == outputs[0].tolist()
    with pytest.raises(KeyError, match="product"):
        outputs["difference"]


def unaligned(x):
    return np.frombuffer(b"?" + x.tobytes(), x.dtype, offset=1).reshape(x.shape)


@pytest.mark.parametrize(
    "view",
    [
        np.asfortranarray,
        unaligned,
        lambda x: x[::-1, :, ::-1],
        lambda x: np.broadcast_to(x[:1], x.shape),
        lambda x: x.astype(">f4"),
        lambda x: x.astype(np.float64),
        lambda x: x.astype(ml_dtypes.bfloat16),
    ],
)
def test_any_view_is_an_input(pair, operands, view):
    a, b = view(operands[0]), operands[1]
    np.testing.assert_array_equal(pair.run([a, b])[0], a.astype(np.float32) + b)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda a, b: a, "expected 2 input"),
        (lambda a, b: {"a": a, "c": b}, r"\['a', 'b'\].*\['a', 'c'\]"),
        (lambda a, b: [a, b[:1]], r"'b' must be float32\[2,3,4\], but is float32\[1,3,4\]"),
        (lambda a, b: [a.astype(np.uint8), b], "uint8"),
        (lambda a, b: ["photo.png", b], "array of numbers"),
        (lambda a, b: [None, b], "array of numbers"),
    ],
)
def test_a_wrong_input_is_named(pair, operands, change, message):
    with pytest.raises(nnkit.InputError, match=message):
        pair.run(change(*operands))


def test_an_integer_converts_only_if_it_fits():
    program = nnkit.compile(parse("(int32[2] x) => (int32[2] y)", "y = Neg(x)"))
    assert program.run(np.array([1, -2]))[0].tolist() == [-1, 2]
    with pytest.raises(nnkit.InputError, match="int64"):
        program.run(np.array([1, 2**40]))


def test_out_is_filled_whatever_its_strides(pair, operands):
    a, b = operands
    out = [np.zeros((2, 3, 4), np.float32), np.zeros((4, 3, 4), np.float32).T[::2]]
    outputs = pair.run(operands, out=out)
    assert all(got is given for got, given in zip(outputs, out, strict=True))
    assert_close(out, [a + b, a * b], 0)


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (lambda a, first: a, "shares memory"),
        (lambda a, first: first, "shares memory"),
        (lambda a, first: first[::-1], "shares memory"),
        (lambda a, first: first[:1].copy(), r"must be float32\[2,3,4\]"),
        (lambda a, first: first.astype(np.float64), "float64"),
        (lambda a, first: unaligned(first), "read-only"),
        (lambda a, first: first.tolist(), "not list"),
    ],
)
def test_a_wrong_out_is_named(pair, operands, second, message):
    first = np.zeros((2, 3, 4), np.float32)
    with pytest.raises(nnkit.InputError, match=message) as raised:
        pair.run(operands, out=[first, second(operands[0], first)])
    assert raised.value.node == "product"


def test_out_may_not_be_what_an_earlier_array_is_a_view_of(pair, operands):
    whole, other = np.zeros((2, 3, 4), np.float32), np.zeros((2, 3, 4), np.float32)
    with pytest.raises(nnkit.InputError, match="shares memory"):
        pair.run(operands, out=[whole[::-1], whole])
    with pytest.raises(nnkit.InputError, match="shares memory"):
        pair.run([whole[:], operands[1]], out=[other, whole])


@pytest.mark.parametrize("threads", [0, -1, 1.5, 10**6])
def test_a_wrong_thread_count_is_refused(pair, operands, threads):
    with pytest.raises(nnkit.InputError, match="threads"):
        pair.run(operands, threads=threads)


def test_concurrent_calls_do_not_share_memory(enhancer, picture):
    pictures = [picture * gain for gain in np.linspace(0.5, 1, 24, dtype=np.float32)]
    want = [enhancer.run(x)[0] for x in pictures]
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert_close(list(pool.map(lambda x: enhancer.run(x, threads=2)[0], pictures)), want, 0)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.posix
def test_a_forked_child_runs_on_threads(enhancer, picture):
    (want,) = enhancer.run(picture, threads=2)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: np.testing.assert_array_equal(enhancer.run(picture, threads=2)[0], want),
        daemon=True,
    )
    child.start()
    child.join(600)
    assert child.exitcode == 0


@pytest.mark.parametrize("strip", [False, True])
def test_a_saved_program_is_the_same_program(on_npu, picture, tmp_path, strip):
    on_npu.save(tmp_path / "model.nnk", strip=strip)
    loaded = nnkit.load(tmp_path / "model.nnk")
    for program in (loaded, pickle.loads(pickle.dumps(loaded))):
        assert (program.layers, program.target) == (on_npu.layers, on_npu.target)
        assert program.calibration_psnr == on_npu.calibration_psnr > 30
        assert_close(program.run(picture), on_npu.run(picture), 0)
    assert [path.name for path in tmp_path.iterdir()] == ["model.nnk"]


def test_a_stripped_file_is_smaller_and_says_what_it_lacks(enhancer, picture, tmp_path):
    whole, stripped = tmp_path / "whole.nnk", tmp_path / "stripped.nnk"
    enhancer.save(whole)
    nnkit.load(whole).save(stripped, strip=True)
    assert stripped.stat().st_size < 0.9 * whole.stat().st_size
    assert nnkit.compare(nnkit.load(whole), ENHANCER, picture).psnr > 80
    with pytest.raises(nnkit.InputError, match="saved without"):
        nnkit.load(stripped).simulate(picture, keep=["bright"])


def test_file_problems_are_errors(pair, tmp_path):
    with pytest.raises(nnkit.FileError, match="missing"):
        nnkit.load(tmp_path / "missing.nnk")
    with pytest.raises(OSError, match="nowhere"):
        pair.save(tmp_path / "nowhere" / "model.nnk")
    with pytest.raises(nnkit.ProgramError):
        nnkit.load(ENHANCER)


def test_errors_pickle_with_their_node():
    for kind in (nnkit.InputError, nnkit.FileError, nnkit.ModelError):
        error = pickle.loads(pickle.dumps(kind("wrong", "conv1")))
        assert (type(error), str(error), error.node) == (kind, "wrong", "conv1")


@pytest.mark.parametrize("precision", ["int8", "int16"])
def test_an_uncalibrated_program_only_estimates(picture, precision, tmp_path):
    options = {"target": "k230", "precision": precision}
    calibrated = nnkit.compile(ENHANCER, picture, calibration=[picture], **options)
    program = pickle.loads(pickle.dumps(nnkit.compile(ENHANCER, picture, **options)))
    assert program.estimate().cycles == pytest.approx(calibrated.estimate().cycles, rel=0.1)
    assert "NOT CALIBRATED" in str(program)
    for call, argument in [
        (program.run, picture),
        (program.simulate, picture),
        (program.save, tmp_path / "m.nnk"),
    ]:
        with pytest.raises(nnkit.InputError, match="without calibration"):
            call(argument)


def test_a_simulation_adds_up(on_npu, picture, tmp_path):
    result = on_npu.simulate(picture)
    assert_close(result.outputs, on_npu.run(picture), 0)
    assert result.fps == pytest.approx(on_npu.target.clock_hz / result.cycles)
    assert sum(layer.dram_bytes for layer in result.layers) == result.dram_bytes
    assert 0 < max(result.engine_cycles.values()) <= result.cycles
    assert [layer.name for layer in result.layers] == [layer.name for layer in on_npu.layers]
    assert json.loads(json.dumps(result.to_dict())) == json.loads(
        json.dumps(on_npu.estimate().to_dict())
    )
    assert pickle.loads(pickle.dumps(result)).layers == result.layers
    result.save_trace(tmp_path / "trace.json")
    assert json.loads((tmp_path / "trace.json").read_text())["traceEvents"]


def test_slow_memory_makes_a_layer_memory_bound():
    def bounds(bandwidth):
        speeds = {"dram_bytes_per_second": bandwidth, "scratchpad_bytes_per_second": bandwidth}
        target = dataclasses.replace(nnkit.Target.get("k230"), dma_latency_cycles=0, **speeds)
        model = parse("(float[1,8,64,64] x) => (float[1,8,64,64] y)", "y = Tanh(x)")
        return max(nnkit.compile(model, target=target).estimate().layers, key=lambda x: x.cycles)

    assert (bounds(1e6).bound, bounds(1e14).bound) == ("memory", "compute")


def test_the_first_layer_to_give_nan_is_named():
    g = nnkit.Graph()
    weights = g.constant(np.ones((2, 2, 1, 1), np.float32))
    mixed = g.op("Conv", g.input("x", (1, 2, 8, 8)), weights, name="mix")
    root = g.op("Sqrt", g.op("MaxPool", mixed, kernel_shape=[2, 2]), name="root")
    g.output(g.op("Conv", root, weights, name="after"))
    program, x = nnkit.compile(g, target="k230"), np.ones((1, 2, 8, 8), np.float32)
    assert program.simulate(x, watch_finite=True).first_not_finite is None
    result = program.simulate(-x, watch_finite=True)
    assert "root" in result.first_not_finite.name
    assert "NaN" in str(result)


def test_summaries_state_their_limits(on_npu, picture):
    text = str(on_npu.estimate())
    assert all(word in text for word in ("fps", "DRAM", "scratchpad", "compute", "estimates"))
    assert "only checks the tiling" not in text
    assert "only checks the tiling" in str(nnkit.compile(ENHANCER, picture, target="k230"))
    assert f"{on_npu.calibration_psnr:.1f} dB" in str(on_npu)


def test_names_stay_text(tmp_path):
    name = '<b>[/x]"\x1b$\\q$'
    g = nnkit.Graph()
    g.output(g.op("Tanh", g.input("x", (1, 2, 8, 8)), name=name))
    program = nnkit.compile(g, target="k230")
    result = program.estimate()
    for shown in (program, result):
        assert '<b>[/x]"\\x1b' in str(shown)
        assert "&lt;b&gt;[/x]" in shown._repr_html_()
    result.save_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert any(name in event["name"] for event in events)
    result.plot().savefig(tmp_path / "plot.png", dpi=30)


def test_plots_draw_the_figures(on_npu):
    result = on_npu.estimate()
    timeline, scratchpad, roofline, layers = result.plot().axes
    longest = 1e3 * max(layer.cycles for layer in result.layers) / result.target.clock_hz
    assert layers.patches[0].get_width() == pytest.approx(longest)
    assert timeline.get_xlim()[1] == pytest.approx(1e3 * result.seconds)
    assert max(bar.get_height() for bar in scratchpad.patches) == result.scratchpad_peak / 1024
    (roof,) = roofline.lines
    assert roofline.collections
    for intensity, speed in (points.get_offsets()[0] for points in roofline.collections):
        assert speed <= np.interp(intensity, *roof.get_data())
    with pytest.raises(nnkit.InputError, match="roofline"):
        result.plot("pie")


def test_a_profile_has_every_layer(enhancer, picture):
    profile = enhancer.profile(picture, repeats=1)
    assert [layer.name for layer in profile.layers] == [layer.name for layer in enhancer.layers]
    largest = max(profile.layers, key=lambda layer: layer.macs)
    assert largest.gmacs == pytest.approx(largest.macs / largest.seconds / 1e9)
    assert largest.share_of_peak > 0
    assert "GMAC/s" in str(profile)


def test_dumps_follow_the_pipeline(picture, tmp_path, caplog):
    folder = tmp_path / "new" / "dump"
    with caplog.at_level(logging.INFO, "nnkit"):
        options = {"target": "k230", "calibration": [picture], "precision": "int8"}
        nnkit.compile(ENHANCER, picture, dump_dir=folder, **options)
    graphs = sorted(folder.glob("*.onnx"))
    assert (graphs[0].name, graphs[-1].name[2:]) == ("00-import.onnx", "-quantize.onnx")
    for path in graphs:
        onnx.checker.check_model(path)
        assert "se1" in path.with_suffix(".txt").read_text()
    assert_close(reference(graphs[1], picture), reference(ENHANCER, picture), 1e-5)
    assert all((folder / name).stat().st_size for name in ("tiling.txt", "commands.txt"))
    assert "compiling" in caplog.text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"optimize": "speed"}, "time, traffic, memory"),
        ({"precision": "int4"}, "int8, int16"),
        ({"target": "k210"}, "k230"),
        ({"shapes": (2, 3, 4)}, "dict"),
        ({"shapes": {"a": (2, 3.5, 4)}}, "whole numbers"),
        ({"shapes": {"c": (2, 3, 4)}}, "'c'"),
    ],
)
def test_a_wrong_option_is_named(options, message):
    with pytest.raises(nnkit.InputError, match=message):
        nnkit.compile(PAIR, **options)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.posix
def test_ctrl_c_stops_a_long_run(threads):
    graph = nnkit.Graph()
    x = graph.input("x", (1, 1, 4096, 4096), "float32")
    for shape in [(256, 1, 1, 1), (256, 256, 5, 5)]:  # 27 trillion products
        x = graph.op("Relu", graph.op("Conv", x, graph.constant(np.ones(shape, np.float32))))
    graph.output(graph.op("GlobalAveragePool", x))
    program, out = nnkit.compile(graph), [np.full((1, 256, 1, 1), -1, np.float32)]
    picture = np.ones((1, 1, 4096, 4096), np.float32)
    before = signal.signal(signal.SIGPROF, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_PROF, 0.3)
            program.run(picture, threads=threads, out=out)
    finally:
        signal.signal(signal.SIGPROF, before)
    assert (out[0] == -1).all()


DAEMON = """
import threading, time, numpy as np, nnkit
graph = nnkit.Graph()
x = graph.input("x", (1, 1, 2048, 2048))
for shape in [(256, 1, 1, 1), (256, 256, 5, 5)]:
    x = graph.op("Relu", graph.op("Conv", x, graph.constant(np.ones(shape, "f"))))
graph.output(graph.op("GlobalAveragePool", x))
program, x = nnkit.compile(graph), np.ones((1, 1, 2048, 2048), "f")
threading.Thread(target=program.run, args=[x], daemon=True).start()
time.sleep(0.3)
import ctypes  # so that the process outlives Python by a second
libc = ctypes.CDLL(None)
libc.__cxa_atexit(libc.sleep, ctypes.c_void_p(1), None)
"""


@pytest.mark.posix
def test_python_may_end_while_a_daemon_thread_runs():
    assert subprocess.run([sys.executable, "-c", DAEMON], check=False).returncode == 0
